"""``fairbayes predict``."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from fairbayes._base.atomic import write_whole
from fairbayes._base.messages import counted, warn
from fairbayes._cli import shared
from fairbayes._cli.messages import tell
from fairbayes._cli.reasons import ranking_of, reason_columns
from fairbayes._design.new_levels import describe_new_levels
from fairbayes._fitted.probabilities import require_link
from fairbayes._fitted.reasons import Ranking
from fairbayes._fitted.rejecting import rejections
from fairbayes._model.fit import Fit, state_of
from fairbayes._model.loading import load
from fairbayes._sources.learners.features import unused
from fairbayes._tables.files.passing import arrow_table, cell_columns
from fairbayes._tables.files.read import TableFile
from fairbayes._tables.files.typed import with_truth_values
from fairbayes._tables.files.write import (
    Columns,
    check_table_destination,
    delimited,
    parquet,
    table_bytes,
)
from fairbayes.errors import DataError, ParameterError

_ENDS = ("", "_lower", "_upper")
_SOME_REJECTED = 5


def run(options: Namespace) -> int:
    target, rejected_target = _check(options)
    fit = load(options.fit, trusted=options.trust or ())
    state = state_of(fit)
    if options.probabilities:
        require_link(state, "--probabilities")
    ranking = ranking_of(state, options) if options.reasons else None
    schema, file = state.recipe.schema, shared.open_file(options.file, options)
    table = file.frame(schema.text_columns).rename(columns=str)
    as_numbers = set(schema.predictor_roles) - set(schema.text_columns)
    kept, rejected, files = np.arange(len(table)), pd.Series([], dtype="string"), {}
    if rejected_target:
        rejected = rejections(state.recipe.source, with_truth_values(table, as_numbers))
        files[rejected_target] = _rejected_file(file, rejected, rejected_target)
    if len(rejected):
        kept = np.delete(kept, rejected.index.to_numpy())
        file = file.take(kept)
        # The rest are read again, since one stray cell makes a column of numbers text.
        table = file.frame(schema.text_columns).rename(columns=str) if len(kept) else table[:0]
    if note := describe_new_levels(state.recipe.source.new_levels(table), len(table)):
        warn(note)

    added = _added(fit, table, kept, ranking, options)
    if taken := [name for name in added if name in table.columns]:
        raise DataError(f"The table has a column {taken[0]!r} already. Pass --column NAME.")
    if target:
        files[target] = _content(file, table, as_numbers, added, target)
    for path, content in files.items():
        write_whole(path, content)
    if target:
        tell(f"wrote {len(table):,} rows to {options.output}")
    else:
        columns = cell_columns(file, table, as_numbers, typed=False) + _as_cells(added)
        sys.stdout.flush()
        sys.stdout.buffer.write(delimited(columns, shown=sys.stdout.isatty()).encode())
    if rejected.empty:
        return 0
    tell(f"rejected {counted(len(rejected), 'row')}, in {options.rejected}. {rejected.iloc[0]}")
    return _SOME_REJECTED


def _check(options: Namespace) -> list[Path | None]:
    """Refuse options that cannot be honoured. Return where the two tables go."""
    outputs = [options.output, options.rejected]
    inputs = [options.file, options.fit, options.reference, options.names]
    shared.refuse_overwriting(outputs, inputs)
    targets = [check_table_destination(path) if path else None for path in outputs]
    if options.prob and not options.probabilities:
        raise ParameterError("--prob is for the intervals of --probabilities. Pass that too.")
    for name in ("reference", "adverse", "names"):
        if getattr(options, name) and not options.reasons:
            raise ParameterError(f"--{name} is for --reasons. Pass that too.")
    if "seed" in dict(options.typed) and options.rule != "randomized":
        warn("--seed has no effect without --rule randomized: the vote draws nothing.")
    return targets


def _added(
    fit: Fit, table: pd.DataFrame, places: np.ndarray, ranking: Ranking | None, options: Namespace
) -> dict[str, pd.Series]:
    """The new columns of rows that have these ``places`` in the file."""
    predictions, more = _predictions(fit, table, places, options), {}
    if state_of(fit).recipe.schema.labels is not None:
        more["vote_share"] = pd.Series(fit.vote_share(table))
    if options.probabilities:
        chances = fit.predict_proba(table, prob=options.prob or 0.95)
        for end, values in zip(_ENDS, chances.to_numpy().T, strict=True):
            more[f"probability{end}"] = pd.Series(values)
    if ranking:
        more |= reason_columns(state_of(fit), ranking, table, predictions)
    prefix = "" if options.column == "prediction" else f"{options.column}_"
    first = {options.column: pd.Series(predictions, dtype=predictions.dtype)}
    return first | {f"{prefix}{name}": column for name, column in more.items()}


def _predictions(
    fit: Fit, table: pd.DataFrame, places: np.ndarray, options: Namespace
) -> np.ndarray:
    if options.rule == "vote":
        return fit.predict(table)
    # A row's draw goes by its place in the file, so a neighbour holds that of a rejected row.
    spaced = table.iloc[np.searchsorted(places, np.arange(places.max(initial=-1) + 1))]
    return fit.predict(spaced, rule="randomized", random_seed=options.seed)[places]


def _rejected_file(file: TableFile, rejected: pd.Series, target: Path) -> bytes:
    """Their cells as they were written, and under the same separator, which says what 1.234 is."""
    own, added = (
        file.take(rejected.index.to_numpy(int)),
        {unused("rejection", file.names): rejected},
    )
    return _content(own, pd.DataFrame(), (), added, target, file.separator or ",")


def _content(
    file: TableFile,
    table: pd.DataFrame,
    as_numbers: Collection[str],
    added: dict[str, pd.Series],
    target: Path,
    separator: str = ",",
) -> bytes:
    suffix = target.suffix.lower()
    if suffix == ".parquet":
        return parquet(arrow_table(file, table, as_numbers), added)
    columns = cell_columns(file, table, as_numbers, typed=suffix == ".xlsx")
    return table_bytes(columns + _as_cells(added), suffix, separator)


def _as_cells(added: dict[str, pd.Series]) -> Columns:
    return [(k, one.astype(object).where(one.notna(), None).tolist()) for k, one in added.items()]
