"""Predictions for a table in memory, or for a Dask table partition by partition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._base.progress import show_if_slow
from fairbayes._base.types import TableLike
from fairbayes._design.schema import needed_columns
from fairbayes._fairness.scores import Scores, mean_prediction, mean_through, vote_share
from fairbayes._losses.base import Loss
from fairbayes._model.probabilities import Link, Spread
from fairbayes._model.source import Source
from fairbayes._tables.fingerprints import mix
from fairbayes._tables.partitions import is_dask
from fairbayes.errors import DataError

_ENDS = ["estimate", "lower", "upper"]


@dataclass(frozen=True, eq=False)
class Predictor:
    """What a worker needs in order to predict. ``output`` is a rule, or ``"vote_share"``.

    With ``link`` it is ``"probability"``, and with ``spread`` too there are intervals.
    """

    source: Source
    loss: Loss
    output: str
    seed: int = 0
    link: Link | None = None
    spread: Spread | None = None

    def __call__(self, data: TableLike) -> Any:
        with show_if_slow("Predicting"):
            return self._lazily(data) if is_dask(data) else self._values(data, 0)

    def _values(self, data: TableLike, first: int) -> np.ndarray | pd.DataFrame:
        scores, index = self.source.of_table(data)
        if self.link is not None:
            if self.spread is None:
                return mean_through(scores, self.link)
            return self._with_intervals(scores, index)
        labels = self.source.schema.labels
        if labels is None:
            return mean_prediction(scores, self.loss)
        if self.output == "randomized":
            return labels.decode(scores.decide(self._draws(first, len(index), scores.n_draws)))
        share = vote_share(scores)
        return share if self.output == "vote_share" else labels.decode(share > 0.5)

    def _with_intervals(self, scores: Scores, index: pd.Index) -> pd.DataFrame:
        assert self.link is not None and self.spread is not None
        values = np.empty((len(index), 3))
        for rows, block in scores.blocks():
            values[rows, 0] = self.link(block).mean(axis=0)
            values[rows, 1:] = self.link(self.spread.ends(block)).T
        table = pd.DataFrame(values, index=index, columns=_ENDS)
        table.attrs["prob"] = self.spread.prob
        return table

    def _draws(self, first: int, n_rows: int, n_draws: int) -> np.ndarray:
        """A row's draw follows from the seed and its position, however the table is divided."""
        key = np.random.SeedSequence(self.seed).generate_state(1, np.uint64)
        noise = mix(mix(np.arange(first, first + n_rows, dtype=np.uint64)) ^ key)
        return noise % np.uint64(n_draws)

    def _empty(self) -> pd.Series | pd.DataFrame:
        labels = self.source.schema.labels
        if self.spread is not None:
            return pd.DataFrame(columns=_ENDS, dtype=float)
        if labels is None or self.output in ("vote_share", "probability"):
            name = self.output if labels else self.source.schema.outcome.name
            return pd.Series([], dtype=float, name=name)
        empty = labels.decode(np.zeros(0, dtype=bool))
        return pd.Series(empty, dtype=empty.dtype, name=self.source.schema.outcome.name)

    def _lazily(self, table: Any) -> Any:
        from fairbayes._tables.dask_steps import map_rows, partition_bounds

        needed = needed_columns(table, self.source.schema.predictor_roles)
        meta = self._empty().set_axis(table._meta.index)
        if self.output != "randomized":
            return map_rows(needed, _predict_partition, None, self, meta=meta)
        # With fewer columns Dask would join small files, and the rows' bounds could be lost.
        return map_rows(table, _predict_partition, partition_bounds(table), self, meta=meta)


def _predict_partition(
    frame: pd.DataFrame, bounds: pd.Series | None, predictor: Predictor
) -> pd.Series | pd.DataFrame:
    meta = predictor._empty()
    first, end = (0, len(frame)) if bounds is None else bounds.iloc[[0, -1]]
    if end - first != len(frame):
        raise DataError(
            "Dask divided the table in two ways, so these rows' positions in it are not known. "
            "Compute all the decisions, or one partition at a time."
        )
    values = predictor._values(frame, first) if len(frame) else meta.to_numpy()
    if isinstance(meta, pd.DataFrame):
        return pd.DataFrame(np.asarray(values), index=frame.index, columns=meta.columns)
    return pd.Series(values, index=frame.index, name=meta.name, dtype=meta.dtype)
