"""What is sampled, and what comes back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._fairness.penalty import Penalty
from fairbayes._losses.base import Loss
from fairbayes._sampling.scales import Scales, Tabulated


@dataclass(frozen=True, eq=False)
class Target:
    """The factor exp(-learning_rate * n * H), with H = mean loss + strength * gap."""

    rows: Rows
    loss: Loss
    learning_rate: float
    penalty: Penalty | None = None

    @property
    def penalised(self) -> bool:
        return self.penalty is not None and self.penalty.strength > 0


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The prior theta = mean + root @ N(0, I)."""

    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def standard(cls, d: int) -> Gaussian:
        return cls(np.zeros(d), np.eye(d))

    @property
    def precision(self) -> np.ndarray:
        inverse = np.linalg.inv(self.root)
        return inverse.T @ inverse

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, bool]:
        return self.mean + rng.standard_normal((count, len(self.mean))) @ self.root.T, True

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """Of each of a stack of thetas."""
        white = np.linalg.solve(self.root, (theta - self.mean).T)
        volume = np.linalg.slogdet(self.root)[1] + len(self.mean) * np.log(2 * np.pi) / 2
        return -(white**2).sum(axis=0) / 2 - volume

    def powered(self, power: float) -> Gaussian:
        return Gaussian(self.mean, self.root / power**0.5)


class General(Protocol):
    """Any other model, on a vector x, with the density base(x) * exp(-rate * energy(x)).

    Beside a :class:`Target` it is a prior, and its own energy is 0.
    """

    size: int
    cost: float  # modelled nanoseconds for one value
    has_gradient: bool
    is_theta: bool  # False if x must pass through `coefficients` before it meets a design

    def value(self, x: np.ndarray) -> tuple[float, float]:
        """ln base and the energy."""

    def gradient(self, x: np.ndarray, rate: float, width: float) -> np.ndarray:
        """Of ln base - rate * energy, with 0-1 steps blurred by ``width``."""

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, bool]:
        """Starting points, and whether they are exact draws from the base."""

    def step_scores(self, points: np.ndarray) -> np.ndarray | None:
        """The scores (points, rows) that ``width`` applies to; None without a 0-1 loss."""

    def coefficients(self, points: np.ndarray) -> np.ndarray:
        """Points in the model's own, constrained, terms."""


class GeneralPrior(General, Protocol):
    """A :class:`General` that is the prior of a formula's coefficients."""

    def log_density(self, theta: np.ndarray) -> np.ndarray:
        """Of each of a stack of thetas."""

    def powered(self, power: float) -> GeneralPrior:
        """With its density raised to ``power``."""


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A prior whose last coefficients are group effects: N(0, scale^2).

    ``owners`` gives each effect's scale, in ascending order. A scale is half-normal of this
    ``width``, unless it has a prior in ``given``.
    """

    common: Gaussian | GeneralPrior
    owners: np.ndarray
    width: float
    given: tuple[Tabulated | None, ...] = ()

    @property
    def scales(self) -> Scales:
        return Scales(self.width, self.given or (None,) * (self.owners[-1] + 1))

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, bool]:
        """Whole parameters, theta and then the scales, and whether they are exact draws."""
        (common, exact), scales = self.common.draw(rng, count), self.scales.draw(rng, count)
        return np.column_stack([common, rng.normal(0, scales[:, self.owners]), scales]), exact

    def powered(self, power: float) -> Hierarchy:
        """The effects' own normals stay: they are the hierarchy, and no belief about it."""
        scales = self.scales.powered(power)
        return Hierarchy(self.common.powered(power), self.owners, scales.width, scales.given)


Prior = Gaussian | General | Hierarchy
FormulaPrior = Gaussian | GeneralPrior | Hierarchy


@dataclass(frozen=True, eq=False)
class Draws:
    """``stats["risk"]`` is H; ``log_evidence`` is each particle run's ln Z-hat for that H."""

    theta: np.ndarray
    stats: dict[str, np.ndarray]
    attrs: dict[str, Any]
    log_evidence: np.ndarray | None = None
    scales: np.ndarray | None = None  # of any group effects
