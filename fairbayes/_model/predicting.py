"""Predictions for a table in memory, or for a Dask table partition by partition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairbayes._base.progress import show_if_slow
from fairbayes._base.types import TableLike
from fairbayes._design.design import refuse_beyond_memory
from fairbayes._design.new_levels import count_new_levels
from fairbayes._design.schema import needed_columns
from fairbayes._fairness.scores import (
    Scores,
    mean_prediction,
    mean_through,
    vote_share,
)
from fairbayes._losses.base import Loss
from fairbayes._model.probabilities import Spread
from fairbayes._sources.draws import Posterior
from fairbayes._sources.link import ProbabilityLink
from fairbayes._tables.fingerprints import mix
from fairbayes._tables.partitions import is_dask
from fairbayes.errors import DataError

if TYPE_CHECKING:
    import xarray as xr

_ENDS = ["estimate", "lower", "upper"]


def score_draws(posterior: Posterior, data: TableLike) -> xr.DataArray:
    """Every draw's score for every row, without any exposure."""
    import xarray as xr

    frame = posterior.schema.read(data)
    scores, index = posterior.of_table(frame, exposure=False)
    refuse_beyond_memory(scores.n_draws * len(index), "Every draw's score for every row")
    values = np.empty((scores.n_draws, len(index)))
    with show_if_slow("Scoring the rows"):
        for rows, block in scores.blocks():
            values[:, rows] = block
    chains, draws = map(np.arange, posterior.shape)
    coords = {"chain": chains, "draw": draws, "row": index.to_flat_index().to_numpy()}
    # One number each, since netCDF stores no dict.
    counts = count_new_levels(posterior.schema.design, frame)
    attrs = {f"new_levels[{name}]": count for name, count in counts.items()}
    shaped = values.reshape(*posterior.shape, len(index))
    return xr.DataArray(shaped, coords, list(coords), name="score", attrs=attrs)


@dataclass(frozen=True, eq=False)
class Predictor:
    """What a worker needs in order to predict. ``output`` is a rule, or ``"vote_share"``.

    With ``link`` it is ``"probability"``, and with ``spread`` too there are intervals.
    """

    posterior: Posterior
    loss: Loss
    output: str
    seed: int = 0
    link: ProbabilityLink | None = None
    spread: Spread | None = None

    def __call__(self, data: TableLike) -> Any:
        with show_if_slow("Predicting"):
            return self._lazily(data) if is_dask(data) else self._values(data, 0)

    def _values(self, data: TableLike, first: int) -> np.ndarray | pd.DataFrame:
        frame = self.posterior.schema.read(data)
        scores, index = self.posterior.of_table(frame)
        new_levels = count_new_levels(self.posterior.schema.design, frame)
        if self.link is not None:
            if self.spread is None:
                return mean_through(scores, self.link)
            table = pd.DataFrame(_with_intervals(scores, self.link, self.spread), index, _ENDS)
            table.attrs.update(prob=self.spread.prob, new_levels=new_levels)
            return table
        labels = self.posterior.schema.labels
        if labels is None:
            return mean_prediction(scores, self.loss)
        if self.output == "randomized":
            return labels.decode(scores.decide(self._draws(first, len(index), scores.n_draws)))
        share = vote_share(scores)
        return share if self.output == "vote_share" else labels.decode(share > 0.5)

    def _draws(self, first: int, n_rows: int, n_draws: int) -> np.ndarray:
        """A row's draw follows from the seed and its position, however the table is divided."""
        key = np.random.SeedSequence(self.seed).generate_state(1, np.uint64)
        noise = mix(mix(np.arange(first, first + n_rows, dtype=np.uint64)) ^ key)
        return noise % np.uint64(n_draws)

    def _empty(self) -> pd.Series | pd.DataFrame:
        labels = self.posterior.schema.labels
        if self.spread is not None:
            return pd.DataFrame(columns=_ENDS, dtype=float)
        if labels is None or self.output in ("vote_share", "probability"):
            name = self.output if labels else self.posterior.schema.outcome.name
            return pd.Series([], dtype=float, name=name)
        empty = labels.decode(np.zeros(0, dtype=bool))
        return pd.Series(empty, dtype=empty.dtype, name=self.posterior.schema.outcome.name)

    def _lazily(self, table: Any) -> Any:
        from fairbayes._tables.dask_steps import map_rows, partition_bounds

        needed = needed_columns(table, self.posterior.schema.predictor_roles)
        meta = self._empty().set_axis(table._meta.index)
        if self.output != "randomized":
            return map_rows(needed, _predict_partition, None, self, meta=meta)
        # With fewer columns Dask would join small files, and the rows' bounds could be lost.
        return map_rows(table, _predict_partition, partition_bounds(table), self, meta=meta)


def _with_intervals(scores: Scores, link: ProbabilityLink, spread: Spread) -> np.ndarray:
    """Each row's mean probability, and the two ends of its interval."""
    parts = [np.empty((0, 3))]
    for _, block in scores.blocks():
        parts.append(np.column_stack([link(block).mean(axis=0), link(spread.ends(block)).T]))
    return np.vstack(parts)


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
