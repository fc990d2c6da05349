"""What is sampled, and what comes back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._fairness.penalty import Penalty
from fairbayes._losses.base import Loss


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


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A prior whose last coefficients are group effects: N(0, scale^2), with half-normal scales.

    ``owners`` gives each effect's scale, in ascending order, and ``width`` is the half-normal's.
    """

    common: Gaussian | General
    owners: np.ndarray
    width: float


Prior = Gaussian | General | Hierarchy


@dataclass(frozen=True, eq=False)
class Draws:
    """``stats["risk"]`` is H; ``log_evidence`` is each particle run's ln Z-hat for that H."""

    theta: np.ndarray
    stats: dict[str, np.ndarray]
    attrs: dict[str, Any]
    log_evidence: np.ndarray | None = None
    scales: np.ndarray | None = None  # of any group effects
