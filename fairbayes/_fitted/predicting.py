"""Scores, decisions and probabilities for a table, wherever it lies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairbayes._base.progress import show_if_slow
from fairbayes._base.types import TableLike
from fairbayes._design.design import refuse_beyond_memory
from fairbayes._design.new_levels import count_new_levels
from fairbayes._design.schema import narrowed
from fairbayes._fairness.linear import vote
from fairbayes._fairness.scores import (
    Scores,
    linked_blocks,
    mean_prediction,
    mean_through,
    vote_share,
)
from fairbayes._fitted.probabilities import Spread
from fairbayes._losses.base import Loss
from fairbayes._sources.draws import Posterior
from fairbayes._sources.link import ProbabilityLink
from fairbayes._tables.hashing import mix
from fairbayes._tables.table import Lazy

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

    def __call__(self, data: TableLike) -> np.ndarray | pd.DataFrame | Lazy:
        schema = self.posterior.schema
        with show_if_slow("Predicting"):
            table = narrowed(schema.table(data), schema.predictor_roles)
            return table.map(self._values, self._empty(), counting=self.output == "randomized")

    def _values(self, frame: pd.DataFrame, first: int) -> np.ndarray | pd.DataFrame:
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
        return vote_share(scores) if self.output == "vote_share" else labels.decode(vote(scores))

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


def _with_intervals(scores: Scores, link: ProbabilityLink, spread: Spread) -> np.ndarray:
    """Each row's mean probability, and the two ends of its interval."""
    parts, shares = [np.empty((0, 3))], ((1 - spread.prob) / 2, (1 + spread.prob) / 2)
    for rows, block, chances in linked_blocks(scores, link):
        if scores.unknown is None:
            ends = spread.ends(block)
        else:
            # The learning rate narrows only what the rows inform, so only that part is widened.
            centre, unknown = block.mean(axis=0), scores.unknown.take(rows)
            widened = centre + spread.stretch(centre) * (block - centre)
            ends = np.array([unknown.quantile(widened, share) for share in shares])
        parts.append(np.column_stack([chances.mean(axis=0), link(ends).T]))
    return np.vstack(parts)
