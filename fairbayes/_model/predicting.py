"""Predictions for a table in memory, or for a Dask table partition by partition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairbayes import _blocks
from fairbayes._audit import is_dask
from fairbayes._tables.fingerprints import mix
from fairbayes._tables.schema import Schema, select
from fairbayes.errors import DataError
from fairbayes.losses import Loss

_BLOCK_CELLS = 2**20


@dataclass(frozen=True, eq=False)
class Predictor:
    """What a worker needs in order to predict. ``output`` is a rule, or ``"vote_share"``."""

    schema: Schema
    loss: Loss
    theta: np.ndarray
    output: str
    seed: int = 0

    def __call__(self, data: Any) -> Any:
        return self._lazily(data) if is_dask(data) else self._values(data, 0)

    def _values(self, data: Any, first: int) -> np.ndarray:
        X, offset, _ = self.schema.features(data)
        labels = self.schema.labels
        if labels is None:
            return _blocks.mean_prediction(X, self.theta, self.loss, offset)
        if self.output == "randomized":
            return labels.decode(self._randomized(X, first))
        share = _blocks.vote_share(X, self.theta, offset)
        return share if self.output == "vote_share" else labels.decode(share > 0.5)

    def _randomized(self, X: np.ndarray, first: int) -> np.ndarray:
        """A row's draw follows from the seed and its position, however the table is divided."""
        key = np.random.SeedSequence(self.seed).generate_state(1, np.uint64)
        noise = mix(mix(np.arange(first, first + len(X), dtype=np.uint64)) ^ key)
        chosen = noise % np.uint64(len(self.theta))
        positive = np.empty(len(X), dtype=bool)
        step = max(1, _BLOCK_CELLS // X.shape[1])
        for start in range(0, len(X), step):
            rows = slice(start, start + step)
            positive[rows] = _blocks.decide_paired(X[rows], self.theta[chosen[rows]])
        return positive

    def _meta(self) -> pd.Series:
        labels = self.schema.labels
        if labels is None or self.output == "vote_share":
            name = self.output if labels else self.schema.outcome.name
            return pd.Series([], dtype=float, name=name)
        empty = labels.decode(np.zeros(0, dtype=bool))
        return pd.Series(empty, dtype=empty.dtype, name=self.schema.outcome.name)

    def _lazily(self, table: Any) -> Any:
        from fairbayes._model.dask_steps import map_rows, partition_bounds

        needed = needed_columns(table, self.schema.predictor_roles)
        meta = self._meta().set_axis(table._meta.index)
        if self.output != "randomized":
            return map_rows(needed, _predict_partition, None, self, meta=meta)
        # With fewer columns Dask would join small files, and the rows' bounds could be lost.
        return map_rows(table, _predict_partition, partition_bounds(table), self, meta=meta)


def _predict_partition(
    frame: pd.DataFrame, bounds: pd.Series | None, predictor: Predictor
) -> pd.Series:
    meta = predictor._meta()
    first, end = (0, len(frame)) if bounds is None else bounds.iloc[[0, -1]]
    if end - first != len(frame):
        raise DataError(
            "Dask divided the table in two ways, so these rows' positions in it are not known. "
            "Compute all the decisions, or one partition at a time."
        )
    values = predictor._values(frame, first) if len(frame) else meta.to_numpy()
    return pd.Series(values, index=frame.index, name=meta.name, dtype=meta.dtype)


def needed_columns(table: Any, roles: dict[str, str]) -> Any:
    """A Dask table cut to the columns in ``roles``, so that no others are read from disk."""
    found = select(table._meta, roles, None).table.values()
    return table[[series.name for series in found]] if found else table
