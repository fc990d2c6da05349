"""``fairbayes predict``."""

from __future__ import annotations

import sys
from argparse import Namespace

import pandas as pd

from fairbayes._atomic import write_whole
from fairbayes._cli import shared, tables
from fairbayes._cli.messages import tell
from fairbayes._model import load
from fairbayes._tables.read import read_file
from fairbayes._tables.read_values import typed_table
from fairbayes.errors import DataError


def run(options: Namespace) -> int:
    shared.refuse_overwriting([options.output], [options.file, options.fit])
    target = tables.check_table_destination(options.output) if options.output else None
    suffix = target.suffix.lower() if target else ".csv"
    fit = load(options.fit)
    schema = fit._recipe.schema
    source = shared.source_of(options.file)
    content = read_file(source, encoding=options.encoding, sheet=options.sheet)
    if isinstance(content, pd.DataFrame):
        table = result = content.rename(columns=str)
    else:
        table = typed_table(content, text_columns=schema.text_columns, decimal=options.decimal)
        result = tables.as_written(content, table, suffix)

    seed = {"random_seed": options.seed} if options.rule == "randomized" else {}
    added = {options.column: fit.predict(table, rule=options.rule, **seed)}
    if schema.labels is not None:
        prefix = "" if options.column == "prediction" else f"{options.column}_"
        added[f"{prefix}vote_share"] = fit.vote_share(table)
    if taken := [name for name in added if name in result.columns]:
        raise DataError(f"The table has a column {taken[0]!r} already. Pass --column NAME.")
    result = pd.concat([result, pd.DataFrame(added, index=result.index)], axis=1)

    if target is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(tables.delimited(result).encode())
    else:
        write_whole(target, tables.table_bytes(result, suffix))
        tell(f"wrote {len(result):,} rows to {options.output}")
    return 0
