"""The prior of the group effects' scales: half-normal, unless the user gave one another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fairbayes._kernels.scales import FLOOR, KNOTS, REACH, ScaleTables

_GRID = np.linspace(-REACH, REACH, KNOTS)
# Slopes are taken over this share of a prior's spread, which spans many knots.
_DIFFERENCE = 0.05


@dataclass(frozen=True, eq=False)
class Tabulated:
    """The log density of a scale's logarithm at some knots, between which it is a line."""

    centre: float
    spread: float
    values: np.ndarray

    @classmethod
    def of(cls, log_density: Callable[[np.ndarray], np.ndarray], draws: np.ndarray) -> Tabulated:
        """From the scale's own ``log_density``, and some ``draws`` that say where to look."""
        low, centre, high = np.quantile(np.log(draws), [0.16, 0.5, 0.84])
        blank = cls(float(centre), float(high - low) / 2, np.zeros(0))
        with np.errstate(all="ignore"):
            values = log_density(np.exp(blank.knots)) + blank.knots
        return replace(blank, values=np.where(np.isfinite(values), values, FLOOR).clip(FLOOR))

    @property
    def knots(self) -> np.ndarray:
        return self.centre + self.spread * np.sinh(_GRID)

    @property
    def limits(self) -> np.ndarray:
        """Of the logarithms around which it has slopes."""
        ends = self.knots[self.values > FLOOR][[0, -1]]
        return ends + 2 * _DIFFERENCE * self.spread * np.array([1, -1])

    def __call__(self, logs: np.ndarray) -> np.ndarray:
        places = np.arcsinh((logs - self.centre) / self.spread)
        return np.interp(places, _GRID, self.values, FLOOR, FLOOR)

    def slopes(self, log: float) -> tuple[float, float]:
        """The first derivative, and how far the second is below 0."""
        step = _DIFFERENCE * self.spread
        low, middle, high = self(np.clip(log, *self.limits) + step * np.array([-1, 0, 1]))
        return (high - low) / (2 * step), max((2 * middle - low - high) / step**2, 0)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Scales, by the inverse of the distribution function."""
        logs = (self.values[1:] + self.values[:-1]) / 2
        shares = np.r_[0, np.cumsum(np.exp(logs - logs.max()) * np.diff(self.knots))]
        return np.exp(np.interp(rng.random(count) * shares[-1], shares, self.knots))

    def powered(self, power: float) -> Tabulated:
        """With the density of the scale itself raised to ``power``."""
        values = (power * (self.values - self.knots) + self.knots).clip(FLOOR)
        return replace(self, values=np.where(self.values > FLOOR, values, FLOOR))


@dataclass(frozen=True, eq=False)
class Scales:
    """Half-normal of this ``width``, wherever ``given`` has None. All is in the units of theta."""

    width: float
    given: tuple[Tabulated | None, ...]

    @property
    def own(self) -> dict[int, Tabulated]:
        return {k: table for k, table in enumerate(self.given) if table is not None}

    def log_density(self, scales: np.ndarray) -> np.ndarray:
        """Of each scale, along the last axis."""
        logs = np.log(2 / np.pi) / 2 - np.log(self.width) - (scales / self.width) ** 2 / 2
        for k, table in self.own.items():
            logs[..., k] = table(np.log(scales[..., k])) - np.log(scales[..., k])
        return logs

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        scales = np.abs(rng.normal(0, self.width, (count, len(self.given))))
        for k, table in self.own.items():
            scales[:, k] = table.draw(rng, count)
        return scales

    def powered(self, power: float) -> Scales:
        given = tuple(table and table.powered(power) for table in self.given)
        return Scales(self.width / power**0.5, given)

    def start(self, share: float) -> np.ndarray:
        """In widths: this ``share`` of one, or of the given prior's median."""
        usual = [np.exp(one.centre) / self.width if one else 1.0 for one in self.given]
        return self.within(share * np.array(usual))

    def within(self, shares: np.ndarray) -> np.ndarray:
        """Scales in widths, moved into their priors' support."""
        shares = shares.copy()
        for k, table in self.own.items():
            log = np.clip(np.log(self.width * shares[..., k]), *table.limits)
            shares[..., k] = np.exp(log) / self.width
        return shares

    def pulls(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """On the logarithms of scales in widths: upwards, downwards, and the curvature."""
        up, down, curvature = np.ones(len(shares)), shares**2, 2 * shares**2
        for k, table in self.own.items():
            slope, curvature[k] = table.slopes(np.log(self.width * shares[k]))
            up[k], down[k] = np.maximum([slope, -slope], 0) + max(curvature[k], 1) / 2
        return up, down, curvature

    @property
    def tables(self) -> ScaleTables:
        """For the kernels, whose scales are in widths."""
        count = len(self.given)
        found = ScaleTables(np.zeros(count), np.zeros(count), np.zeros((count, KNOTS)))
        for k, table in self.own.items():
            found.centres[k], found.spreads[k] = table.centre - np.log(self.width), table.spread
            found.values[k] = table.values
        return found
