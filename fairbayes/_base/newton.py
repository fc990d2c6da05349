"""Newton's method for a convex function, with steps that are halved if they overshoot."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

_ROUNDING = 1e-12  # Near the minimum, a step gains less than this share of the value.


class Iterate(Protocol):
    """A point on the way to the minimum."""

    @property
    def step(self) -> np.ndarray:
        """Minus the inverse Hessian times the gradient."""

    @property
    def decrement(self) -> float:
        """The step's squared length in the Hessian's norm: for a posterior, in its deviations."""

    def moved(self, step: np.ndarray) -> Self | None:
        """The point at the end of a step; None if it overshoots."""


_Iterate = TypeVar("_Iterate", bound=Iterate)


def newton(
    point: _Iterate, *, within: float, most_steps: int = 100, most_halvings: int = 2000
) -> tuple[_Iterate, bool]:
    """The last point, and whether its step is shorter than ``within``.

    The limits are for the whole run. The default halvings are ample, since a loss that grows
    exponentially can need hundreds in one step.
    """
    for _ in range(most_steps):
        if not point.decrement > within**2:
            break
        step = point.step
        while (moved := point.moved(step)) is None:
            if not most_halvings:
                return point, False
            step, most_halvings = step / 2, most_halvings - 1
        point = moved
    return point, point.decrement <= within**2


class Quadratic(NamedTuple):
    """A function to second order."""

    value: float
    gradient: np.ndarray
    hessian: np.ndarray

    @classmethod
    def total(cls, parts: list[Quadratic]) -> Quadratic:
        values, gradients, hessians = zip(*parts, strict=True)
        return cls(sum(values), np.sum(gradients, axis=0), np.sum(hessians, axis=0))

    def at(self, u: np.ndarray) -> np.ndarray:
        return self.value + ((self.gradient + u @ self.hessian / 2) * u).sum(axis=1)


@dataclass(frozen=True, eq=False)
class SmoothIterate:
    """For a function that ``expand`` gives to second order. A step overshoots if the value rises.

    For minus a log density, N(mode, root @ root') is the Laplace approximation.
    """

    expand: Callable[[np.ndarray], Quadratic]
    theta: np.ndarray
    step: np.ndarray
    root: np.ndarray
    value: float = np.inf
    decrement: float = np.inf

    @classmethod
    def before(
        cls, expand: Callable[[np.ndarray], Quadratic], guess: np.ndarray, safe: np.ndarray
    ) -> Self:
        """A start whose first step goes to ``guess``, or nearer to ``safe`` if that overflows."""
        return cls(expand, safe, guess - safe, np.eye(len(safe)))

    @property
    def mode(self) -> np.ndarray:
        return self.theta + self.step

    def moved(self, step: np.ndarray) -> Self | None:
        theta = self.theta + step
        value, gradient, hessian = self.expand(theta)
        if not (value < self.value + _ROUNDING * abs(self.value) and np.isfinite(hessian).all()):
            return None
        root = inverse_root(hessian)
        white = gradient @ root
        return replace(
            self, theta=theta, step=-root @ white, root=root, value=value, decrement=white @ white
        )


def inverse_root(precision: np.ndarray) -> np.ndarray:
    """R with R R' the inverse of a precision, whose columns may differ hugely in scale."""
    scale = 1 / np.sqrt(np.diag(precision))
    values, vectors = np.linalg.eigh(precision * np.outer(scale, scale))
    return scale[:, None] * vectors / np.sqrt(np.maximum(values, 1e-15))
