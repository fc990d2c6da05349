"""Who gains and who loses under one fit's predictions, against another's on the same rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
import pandas as pd

from fairbayes._audit.mean_scores import RankedMeans
from fairbayes._audit.ranked import by_outcome
from fairbayes._audit.weighting import Weighting, as_counts
from fairbayes._base.rows import Rows, is_known
from fairbayes._base.types import TableLike
from fairbayes._design.schema import narrowed
from fairbayes._evaluation.evaluation import Evaluation
from fairbayes._fairness.scores import Scores, mean_prediction, vote_share
from fairbayes._fitted.state import FitState
from fairbayes._losses.base import Loss
from fairbayes._sources.draws import Posterior
from fairbayes._tables.columns import Labels
from fairbayes._tables.files.read import read_table
from fairbayes._tables.levels import position_of
from fairbayes._tables.table import as_table
from fairbayes._tables.values import text_of
from fairbayes.errors import DataError, ParameterError

_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_PASS = "Comparing the predictions"


@dataclass(frozen=True, eq=False)
class Moves:
    """How some rows' predictions moved. Those of separate rows add up.

    Attributes
    ----------
    weighting : Weighting
        By group, and then by whether the prediction fell, stayed or rose.
    weights : ndarray
        The same cells' totals, with any sampling weights.
    sizes : RankedMeans or None
        For a regression, how far each moved.
    """

    names: tuple[str, ...]
    weighting: Weighting
    weights: np.ndarray
    sizes: RankedMeans | None

    @classmethod
    def total(cls, parts: list[Moves]) -> Moves:
        sizes = [part.sizes for part in parts if part.sizes is not None]
        weighting = reduce(add, (part.weighting for part in parts))
        weights = np.sum([part.weights for part in parts], axis=0)
        return cls(parts[0].names, weighting, weights, RankedMeans.joined(sizes) if sizes else None)

    def table(self) -> pd.DataFrame:
        """A row for each group. Counts are of rows; shares and quantiles are weighted."""
        table = self._table()
        return table[(table["n"] > 0) | np.array([is_known(name) for name in self.names])]

    def _table(self) -> pd.DataFrame:
        counts = as_counts(self.weighting.counts.reshape(-1, 3))
        n, index = counts.sum(axis=1), pd.Index(self.names, name="group")
        if self.sizes is not None:
            found = map(_quantiles, self.sizes.ranked.by_group(), n)
            table = pd.DataFrame(list(found), index, [f"{share:.0%}" for share in _QUANTILES])
            table.insert(0, "n", n)
            return table
        weights = self.weights.reshape(-1, 3)
        shares = weights / np.where(n > 0, weights.sum(axis=1), np.nan)[:, None]
        columns = {"n": n, "gained": counts[:, 2], "lost": counts[:, 0]}
        shown = {"share_gained": shares[:, 2], "share_lost": shares[:, 0]}
        return pd.DataFrame(columns | shown, index)


def _quantiles(ranked: tuple[np.ndarray, np.ndarray], n: int) -> np.ndarray:
    """Those of ``n`` rows, interpolated as NumPy's are, from distinct values and their weights."""
    values, weights = ranked[0], ranked[1].sum(axis=1)
    if not n:
        return np.full(len(_QUANTILES), np.nan)
    places, through = np.multiply(_QUANTILES, n - 1), np.cumsum(weights) * n / weights.sum()
    # The row at a place is the one that holds the middle of that place's weight.
    low, high = (values[through.searchsorted(end(places) + 0.5)] for end in (np.floor, np.ceil))
    return low + (high - low) * (places % 1)


@dataclass(frozen=True, eq=False)
class FitPair:
    """What a worker needs in order to set a fit's predictions against those of a reference."""

    own: Posterior
    own_loss: Loss
    reference: Posterior
    reference_loss: Loss

    @classmethod
    def of(cls, fit: FitState, reference: FitState) -> FitPair:
        return cls(fit.posterior, fit.recipe.loss, reference.posterior, reference.recipe.loss)

    def of_rows(self, rows: Rows) -> Moves:
        """For two fits with one design."""
        return self._moves(rows, self.reference.of_rows(rows))

    def of_frame(self, number: int, frame: pd.DataFrame) -> tuple[list[Moves], int]:
        """For any two fits: the moves of any usable rows, and the number of the others."""
        schema = self.own.schema
        schema.labelled(frame)  # A missing value is refused here, by the name of its row.
        selection, weights = schema.labelled(frame.reset_index(drop=True))
        if not len(selection):
            return [], selection.dropped
        before, _ = self.reference.of_table(frame.iloc[selection.index])
        return [self._moves(schema.rows(selection, weights), before)], selection.dropped

    def _moves(self, rows: Rows, before: Scores) -> Moves:
        assert rows.groups is not None
        groups, after = rows.groups.pooled(), self.own.of_rows(rows)
        change = _predicted(after, self.own_loss) - _predicted(before, self.reference_loss)
        cells = 3 * groups.codes.astype(np.intp) + np.sign(change).astype(np.intp) + 1
        size = 3 * len(groups.names)
        weighting, sizes = Weighting.of(rows.copies, cells, size), None
        if self.own_loss.task != "classification":
            sizes = RankedMeans.of_values(groups, by_outcome(None, rows.weights), change)
        return Moves(groups.names, weighting, np.bincount(cells, rows.weights, size), sizes)


def _predicted(scores: Scores, loss: Loss) -> np.ndarray:
    """What ``predict`` gives: the vote as 0 or 1, or a regression's posterior mean."""
    if loss.task == "classification":
        return (vote_share(scores) > 0.5).astype(float)
    values = mean_prediction(scores, loss)
    if not np.isfinite(values).all():
        raise DataError(
            "Some predictions on these rows are too large to compare. Look for a predictor far "
            "outside its training range, or in other units."
        )
    return values


def changes_table(evaluation: Evaluation, moves: Moves) -> pd.DataFrame:
    """The table of ``moves`` of the evaluation's rows."""
    table = replace(moves, weighting=evaluation.origin.weighting(moves.weighting)).table()
    table.attrs.update(dropped=evaluation.origin.dropped, notes=evaluation.origin.notes)
    return table


def fit_changes(fit: FitState, data: TableLike | None, reference: FitState | None) -> pd.DataFrame:
    """The work of ``Fit.changes``."""
    fit.require_groups("A table of changes")
    if reference is None:
        if fit.projection is None:
            raise ParameterError(
                "This fit has not been projected, so nothing has changed. Call changes() on the "
                "result of project or meet, or pass another fit as reference=."
            )
        reference = replace(fit, projection=None)
    pair = FitPair.of(fit, reference)
    if reference.recipe.schema is not fit.recipe.schema:
        return _across_designs(pair, data)
    evaluation = Evaluation(fit, data)
    return changes_table(evaluation, evaluation.total(pair.of_rows, Moves.total, _PASS))


def _across_designs(pair: FitPair, data: TableLike | None) -> pd.DataFrame:
    """Against a fit that reads the table in its own way, and perhaps other columns of it."""
    own, other = pair.own.schema, pair.reference.schema
    predicts = [
        f"the number {one.outcome.name!r}"
        if one.labels is None
        else f"the label {text_of(one.labels.positive)!r}"
        for one in (own, other)
    ]
    if predicts[0] != predicts[1] and not _same_label(own.labels, other.labels):
        raise ParameterError(
            f"This fit predicts {predicts[0]}, but the reference predicts {predicts[1]}. Pass a "
            "reference with the same outcome and the same positive label."
        )
    if data is None:
        raise ParameterError("The reference is another model, so pass the table as data.")
    table = as_table(data, partial(read_table, text_columns=other.text_columns | own.text_columns))
    table = narrowed(table, other.predictor_roles | own.reader().roles)
    moves, dropped = table.reduce(pair.of_frame, _merge, _PASS)
    if not moves:
        raise DataError("The table has no complete rows with a weight above 0. Pass some.")
    result = moves[0].table()
    result.attrs["dropped"] = dropped
    return result


def _same_label(own: Labels | None, other: Labels | None) -> bool:
    """As True and 1 are."""
    return bool(own and other and position_of(other.positive, [text_of(own.positive)]) == 0)


def _merge(parts: list[tuple[list[Moves], int]]) -> tuple[list[Moves], int]:
    moves = [one for own, _ in parts for one in own]
    return [Moves.total(moves)] if moves else [], sum(dropped for _, dropped in parts)
