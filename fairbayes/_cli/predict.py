"""``fairbayes predict``."""

from __future__ import annotations

import sys
from argparse import Namespace

from fairbayes._base.atomic import write_whole
from fairbayes._cli import shared
from fairbayes._cli.messages import tell
from fairbayes._model.fit import state_of
from fairbayes._model.storage.loading import load
from fairbayes._tables.files.passing import arrow_table, cell_columns
from fairbayes._tables.files.write import check_table_destination, delimited, parquet, table_bytes
from fairbayes.errors import DataError


def run(options: Namespace) -> int:
    shared.refuse_overwriting([options.output], [options.file, options.fit])
    target = check_table_destination(options.output) if options.output else None
    suffix = target.suffix.lower() if target else ".csv"
    fit = load(options.fit)
    schema = state_of(fit).recipe.schema
    file = shared.open_file(options.file, options)
    table = file.frame(schema.text_columns).rename(columns=str)

    seed = {"random_seed": options.seed} if options.rule == "randomized" else {}
    added = {options.column: fit.predict(table, rule=options.rule, **seed)}
    if schema.labels is not None:
        prefix = "" if options.column == "prediction" else f"{options.column}_"
        added[f"{prefix}vote_share"] = fit.vote_share(table)
    if taken := [name for name in added if name in table.columns]:
        raise DataError(f"The table has a column {taken[0]!r} already. Pass --column NAME.")
    as_numbers = set(schema.predictor_roles) - set(schema.text_columns)
    if suffix == ".parquet":
        content = parquet(arrow_table(file, table, as_numbers), added)
    else:
        columns = cell_columns(file, table, as_numbers, typed=suffix == ".xlsx")
        columns += [(name, values.tolist()) for name, values in added.items()]
        if target is None:
            sys.stdout.flush()
            sys.stdout.buffer.write(delimited(columns, shown=sys.stdout.isatty()).encode())
            return 0
        content = table_bytes(columns, suffix)
    assert target is not None
    write_whole(target, content)
    tell(f"wrote {len(table):,} rows to {options.output}")
    return 0
