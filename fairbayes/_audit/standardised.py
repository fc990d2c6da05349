"""Each group's values averaged over one common mix of strata (direct standardisation)."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairbayes._audit.comparison import Comparison
from fairbayes._audit.moments import Moments, Noise
from fairbayes._base.rows import Strata
from fairbayes._fairness.intervals import Metric
from fairbayes._fairness.pooling import Pooling

# Its estimate is biased in a small cell, and averaging many cells would keep only the bias.
_NOT_AVERAGED = ("calibration_slope",)
# A cell with fewer rows says too little about its own variance.
_OWN_VARIANCE = 5
_ABOVE_ZERO = 1e-12


@dataclass(frozen=True, eq=False)
class Standardised:
    """The totals of ``within`` at the positions ``blocks``, of shape (strata, groups).

    A stratum weighs as the rows that the metric counts there, in all these groups together. If the
    metric is undefined in any of them, it weighs nothing.
    """

    within: Comparison
    blocks: np.ndarray

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(self.within.layout.group, self.blocks[0]))

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(one for one in self.within.metrics if one not in _NOT_AVERAGED)

    @property
    def sizes(self) -> np.ndarray:
        return self.within.totals.sizes[self.blocks].sum(axis=0)

    def scaled(self, factor: float) -> Standardised:
        return replace(self, within=self.within.scaled(factor))

    def pooled(self, pooling: Pooling) -> Standardised:
        """Pooled within each stratum, and then standardised."""
        within = self.within.pooled(self.in_strata(pooling))
        return Standardised(
            within, np.arange(len(within.layout.names)).reshape(len(self.blocks), -1)
        )

    def in_strata(self, pooling: Pooling) -> Pooling:
        """What pools the groups in that way within each stratum."""
        assert self.within.layout.strata is not None
        strata = Strata(self.within.layout.strata.names, pooling.names)
        codes = np.full(len(self.within.layout.names), -1)
        codes[self.blocks] = strata.positions[:, pooling.codes]
        return Pooling(tuple(codes.tolist()), strata.crossed, strata)

    def table(self) -> pd.DataFrame:
        table = self.within.totals.table()
        summed = table.to_numpy()[self.blocks].sum(axis=0)
        return pd.DataFrame(summed, pd.Index(self.names, name="group"), table.columns)

    def arrays(self) -> list[np.ndarray]:
        return [self.blocks, *(one for part in self.within.parts for one in part.arrays())]

    def lacking(self, metric: str, group: int) -> str:
        return "no stratum in which every group has this metric"

    def shared(self, metric: str) -> np.ndarray:
        """Whether each stratum is in the mix."""
        return ~np.isnan(self.within[metric].estimate[self.blocks]).any(axis=1)

    def omitted(self, metric: str) -> list[str]:
        """Why strata are missing from the mix."""
        compared = set(self.blocks.ravel().tolist())
        return [why for at, why in self.within.undefined(metric).items() if at in compared]

    def mixed(self, metric: str, draws: np.ndarray) -> np.ndarray:
        """The standardised draws that some draws of ``within`` give."""
        values, blocks = replace(self.within[metric], draws=draws), self.blocks[self.shared(metric)]
        return _mixed_draws(values, blocks, _mix(values, blocks))

    def measure(self, metric: str, seed: int) -> Metric:
        values, blocks = self.within[metric], self.blocks[self.shared(metric)]
        n = values.n[blocks]
        if not len(blocks):
            draws = np.full((len(values.draws), len(self.names)), np.nan)
            return Metric(n.sum(axis=0), draws[0], draws, is_share=values.is_share)
        mix, source = _mix(values, blocks), self.within.source(metric)
        if isinstance(source, Moments) and source.clusters is None:
            rng = np.random.default_rng([seed, len(blocks), source.metrics.index(metric)])
            draws = _mixed_noise(source.noise(metric), n, blocks, mix).draws(rng)
        else:
            draws = _mixed_draws(values, blocks, mix)
        estimate = mix @ values.estimate[blocks]
        too_few = None if values.too_few is None else values.too_few[blocks].any(axis=0)
        return Metric(
            n.sum(axis=0),
            estimate,
            draws,
            values.is_share,
            weight=values.sizes[blocks].sum(axis=0),
            too_few=too_few,
        )


def _mix(values: Metric, blocks: np.ndarray) -> np.ndarray:
    sizes = values.sizes[blocks]
    return sizes.sum(axis=1) / sizes.sum()


def _mixed_draws(values: Metric, blocks: np.ndarray, mix: np.ndarray) -> np.ndarray:
    """The mix of draws that each hold half a row at either extreme.

    Those half rows pull a cell towards the middle, and over many small cells the pulls add up while
    the noise cancels. So each cell is centred on its estimate, and only the pull of the cell whose
    rows weigh most is kept.
    """
    n, draws = values.n[blocks], values.draws[:, blocks]
    estimate, centre = values.estimate[blocks], draws.mean(axis=0)
    # This makes the variance of Jeffreys' posterior unbiased at a rate of one half.
    rows = np.maximum(n, 1)
    widen = np.sqrt((rows + 2) / rows / (1 - rows / (rows + 1) ** 2))
    noise = np.einsum("dsg,sg->dg", draws - centre, mix[:, None] * widen)
    heaviest = (mix[:, None] / n).argmax(axis=0)
    pull = mix[heaviest] * (centre - estimate)[heaviest, np.arange(n.shape[1])]
    mixed = mix @ estimate + pull + noise
    return np.clip(mixed, _ABOVE_ZERO, 1) if values.is_share else mixed


def _mixed_noise(noise: Noise, n: np.ndarray, blocks: np.ndarray, mix: np.ndarray) -> Noise:
    """The noise of a mix of means, with Satterthwaite's degrees of freedom."""
    spread = np.nan_to_num(noise.error[:, blocks] ** 2 * n)
    df = np.where(n >= 2, n - 1, 0.0)

    def pooled(axes: tuple[int, ...]) -> np.ndarray:
        total = np.broadcast_to(df, spread.shape).sum(axis=axes, keepdims=True)
        return (spread * df).sum(axis=axes, keepdims=True) / np.where(total > 0, total, np.nan)

    least = _OWN_VARIANCE - 1
    borrowed = np.where(df.sum(axis=1, keepdims=True) >= least, pooled((2,)), pooled((1, 2)))
    spread = np.where(n < _OWN_VARIANCE, np.maximum(spread, borrowed), spread)
    parts = mix[:, None] ** 2 * spread / n
    variance = parts.sum(axis=1)
    shares = parts / np.where(variance > 0, variance, np.inf)[:, None]
    inverse = (shares**2 / np.maximum(df, least)).sum(axis=1)
    return Noise(
        np.einsum("psg,s->pg", noise.mean[:, blocks], mix),
        np.sqrt(variance),
        (shares**1.5 * noise.skew[:, blocks]).sum(axis=1),
        1 / np.maximum(np.nan_to_num(inverse), 1 / max(df.sum(), 1)),
        noise.is_loss,
    )
