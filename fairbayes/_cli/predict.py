"""``fairbayes predict``."""

from __future__ import annotations

import sys
from argparse import Namespace

import numpy as np
import pandas as pd

from fairbayes._base.atomic import write_whole
from fairbayes._base.messages import warn
from fairbayes._cli import shared
from fairbayes._cli.messages import tell
from fairbayes._design.new_levels import count_new_levels, describe_new_levels
from fairbayes._fitted.explaining import Explainer
from fairbayes._fitted.probabilities import require_link
from fairbayes._fitted.state import FitState
from fairbayes._model.fit import state_of
from fairbayes._model.loading import load
from fairbayes._tables.files.passing import arrow_table, cell_columns
from fairbayes._tables.files.write import check_table_destination, delimited, parquet, table_bytes
from fairbayes.errors import DataError, ParameterError

_ENDS = ("", "_lower", "_upper")


def run(options: Namespace) -> int:
    shared.refuse_overwriting([options.output], [options.file, options.fit, options.reference])
    target = check_table_destination(options.output) if options.output else None
    suffix = target.suffix.lower() if target else ".csv"
    if options.prob and not options.probabilities:
        raise ParameterError("--prob is for the intervals of --probabilities. Pass that too.")
    if options.reference and not options.reasons:
        raise ParameterError("--reference is for --reasons. Pass that too.")
    if "seed" in dict(options.typed) and options.rule != "randomized":
        warn("--seed has no effect without --rule randomized: the vote draws nothing.")
    fit = load(options.fit)
    if options.probabilities:
        require_link(state_of(fit), "--probabilities")
    schema = state_of(fit).recipe.schema
    file = shared.open_file(options.file, options)
    table = file.frame(schema.text_columns).rename(columns=str)
    if note := describe_new_levels(count_new_levels(schema.design, table), len(table)):
        warn(note)

    seed = {"random_seed": options.seed} if options.rule == "randomized" else {}
    added = {options.column: fit.predict(table, rule=options.rule, **seed)}
    prefix = "" if options.column == "prediction" else f"{options.column}_"
    if schema.labels is not None:
        added[f"{prefix}vote_share"] = fit.vote_share(table)
    if options.probabilities:
        chances = fit.predict_proba(table, prob=options.prob or 0.95)
        for end, values in zip(_ENDS, chances.to_numpy().T, strict=True):
            added[f"{prefix}probability{end}"] = values
    if options.reasons:
        reasons = _reasons(state_of(fit), table, options)
        added |= {f"{prefix}{name}": values for name, values in reasons.items()}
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


def _reasons(fit: FitState, table: pd.DataFrame, options: Namespace) -> dict[str, np.ndarray]:
    """The names and contributions of each row's largest terms, whatever their sign."""
    reference = None
    if options.reference:
        file = shared.open_file(options.reference, options)
        reference = file.frame(fit.recipe.schema.text_columns)
    _, names, figures = Explainer.of(fit, reference, None).figures(table)
    order = np.argsort(-np.abs(figures[..., 0]), axis=1, kind="stable")[:, : options.reasons]
    columns = {}
    for rank, terms in enumerate(order.T, 1):
        columns[f"reason_{rank}"] = np.array(names, dtype=object)[terms]
        columns[f"contribution_{rank}"] = figures[np.arange(len(terms)), terms, 0]
    return columns
