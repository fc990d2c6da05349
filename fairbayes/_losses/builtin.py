"""The built-in losses. Each states all that is known of it, and is listed in ``BUILT_IN``.

A loss whose ``Kernel`` is of a new kind also needs that kind in ``_kernels/table.py``.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy  # It loads scipy.special on first use, which keeps --help quick.

from fairbayes._base import checks
from fairbayes._losses.base import Loss
from fairbayes.errors import DataError, ParameterError

LinkKind: TypeAlias = Literal["identity", "log", "logit", "other"]
_Rate: TypeAlias = float | np.ndarray
# A vague prior can ask for more events than NumPy can count.
_MOST_EVENTS = 1e18


class Maths(NamedTuple):
    """The functions of NumPy or of PyTensor, so that one formula serves both."""

    maximum: Callable[..., Any]
    minimum: Callable[..., Any]
    not_equal: Callable[..., Any]
    exp: Callable[..., Any]
    softplus: Callable[..., Any]


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


_NUMPY = Maths(np.maximum, np.minimum, np.not_equal, np.exp, _softplus)


class Kernel(NamedTuple):
    """A loss as ``factor`` times its costs times a compiled function, of one ``shape``."""

    kind: str
    shape: float = 0.0
    factor: float = 1.0


class BuiltIn(Loss):
    """A loss with a name and a compiled form. A subclass's fields are its saved options."""

    _key: ClassVar[str]
    # The score is this function of what the loss estimates. A classifier's margin has none.
    _link: ClassVar[LinkKind | None] = "identity"
    _estimates_mean: ClassVar[bool] = False
    _smooth: ClassVar[bool] = False  # whether it has a second derivative everywhere
    # If it has a third: a k for which |third| <= k * second, at every score (Bach, 2010).
    _concordance: ClassVar[float | None] = None
    _per_unit: ClassVar[bool] = False  # whether it is of outcome / exposure, weighted by exposure
    _long_tailed: ClassVar[bool] = False  # whether a few large outcomes carry most of the variance

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._formula(_NUMPY, score, y)

    def prediction(self, score: np.ndarray) -> np.ndarray:
        return np.exp(score) if self._link == "log" else score

    @abstractmethod
    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The loss of scores in NumPy or PyTensor. ``y`` is in NumPy."""

    @abstractmethod
    def _kernel(self) -> Kernel: ...

    def _curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The second derivative, of a loss that states its ``_concordance``."""
        raise NotImplementedError

    def _check_outcome(self, y: np.ndarray) -> None:
        """Raise if some outcome is outside the loss's domain."""

    def _simulate(self, score: np.ndarray, rate: _Rate, rng: np.random.Generator) -> np.ndarray:
        """Outcomes, if a regression loss times ``rate`` is a negative log-likelihood."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class _Classification(BuiltIn):
    """A loss whose rows are weighed by what an error on their label costs."""

    task: ClassVar[str] = "classification"
    _link: ClassVar[LinkKind | None] = None
    false_positive_cost: float = 1.0
    false_negative_cost: float = 1.0

    def __post_init__(self) -> None:
        for name in ("false_positive_cost", "false_negative_cost"):
            object.__setattr__(self, name, checks.positive(name, getattr(self, name)))

    def _cost(self, y: np.ndarray) -> np.ndarray | float:
        if self.false_positive_cost == self.false_negative_cost:
            return self.false_positive_cost
        return row_costs((self.false_positive_cost, self.false_negative_cost), y)

    def _kernel(self) -> Kernel:
        return Kernel(self._key)


def row_costs(costs: tuple[float, float], y: np.ndarray) -> np.ndarray:
    """What an error costs on each outcome, given the costs of a false positive and negative."""
    return np.take(costs, np.asarray(y) > 0)


@dataclass(frozen=True, kw_only=True)
class ZeroOne(_Classification):
    """The cost of a wrong decision, and 0 for a right one. A score of 0 predicts negative.

    Examples
    --------
    >>> ZeroOne(false_negative_cost=5)(np.array([0.0, 2.0]), np.array([1, 0]))
    array([5., 1.])
    """

    _key: ClassVar[str] = "zero_one"
    scale_free: ClassVar[bool] = True

    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._cost(y) * xp.not_equal(score > 0, y > 0)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.zeros(np.broadcast(score, y).shape)

    @property
    def upper_bound(self) -> float:
        return max(self.false_positive_cost, self.false_negative_cost)


@dataclass(frozen=True, kw_only=True)
class Logistic(_Classification):
    """cost * ln(1 + exp(-margin)), where the margin is the score signed by the label."""

    _key: ClassVar[str] = "logistic"
    _link = "logit"
    _smooth: ClassVar[bool] = True
    _concordance: ClassVar[float | None] = 1.0

    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._cost(y) * xp.softplus((1 - 2 * y) * score)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._cost(y) * (scipy.special.expit(score) - y)

    def _curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        small = np.exp(-np.abs(score))
        return self._cost(y) * small / (1 + small) ** 2


@dataclass(frozen=True, kw_only=True)
class Hinge(_Classification):
    """cost * max(0, 1 - margin), where the margin is the score signed by the label."""

    _key: ClassVar[str] = "hinge"

    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._cost(y) * xp.maximum(0, 1 - (2 * y - 1) * score)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        sign = 2 * y - 1
        return -self._cost(y) * sign * (sign * score < 1)


@dataclass(frozen=True)
class Squared(BuiltIn):
    """(y - score)^2, whose minimiser is the mean."""

    _key: ClassVar[str] = "squared"
    _estimates_mean = True
    _smooth: ClassVar[bool] = True
    _concordance: ClassVar[float | None] = 0.0

    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (y - score) ** 2

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (score - y)

    def _curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.full(np.broadcast(score, y).shape, 2.0)

    def _kernel(self) -> Kernel:
        return Kernel("huber", np.inf, factor=2.0)

    def _simulate(self, score: np.ndarray, rate: _Rate, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(score, (2 * rate) ** -0.5)


@dataclass(frozen=True)
class Absolute(BuiltIn):
    """abs(y - score), whose minimiser is the median."""

    _key: ClassVar[str] = "absolute"

    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return abs(y - score)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.sign(score - y)

    def _kernel(self) -> Kernel:
        return Kernel("pinball", 0.5, factor=2.0)

    def _simulate(self, score: np.ndarray, rate: _Rate, rng: np.random.Generator) -> np.ndarray:
        return rng.laplace(score, 1 / rate)


@dataclass(frozen=True, kw_only=True)
class Pinball(BuiltIn):
    """max(q r, (q - 1) r) for the residual r = y - score, whose minimiser is the q-quantile."""

    _key: ClassVar[str] = "pinball"

    quantile: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantile", checks.fraction("quantile", self.quantile))

    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        residual = y - score
        return xp.maximum(self.quantile * residual, (self.quantile - 1) * residual)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (score > y) - self.quantile

    def _kernel(self) -> Kernel:
        return Kernel("pinball", self.quantile)

    def _simulate(self, score: np.ndarray, rate: _Rate, rng: np.random.Generator) -> np.ndarray:
        above, below = rng.standard_exponential((2, *score.shape))
        return score + (above / self.quantile - below / (1 - self.quantile)) / rate


@dataclass(frozen=True, kw_only=True)
class Huber(BuiltIn):
    """r^2 / 2 for a residual r within ``delta``, in the outcome's units, and linear beyond."""

    _key: ClassVar[str] = "huber"

    delta: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", checks.positive("delta", self.delta))

    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        size = abs(y - score)
        inner = xp.minimum(size, self.delta)
        return inner * (size - inner / 2)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.clip(score - y, -self.delta, self.delta)

    def _kernel(self) -> Kernel:
        return Kernel("huber", self.delta)


@dataclass(frozen=True)
class Poisson(BuiltIn):
    """The deviance 2 (y ln(y / mu) - y + mu) with mu = exp(score).

    The score includes ln(exposure). ``learning_rate=0.5`` gives the Poisson likelihood.
    """

    _key: ClassVar[str] = "poisson"
    _link = "log"
    _estimates_mean = True
    _smooth: ClassVar[bool] = True
    _concordance: ClassVar[float | None] = 1.0

    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (scipy.special.xlogy(y, y) - y * score - y + xp.exp(score))

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (np.exp(score) - y)

    def _curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * np.exp(score)

    def _kernel(self) -> Kernel:
        return Kernel("poisson", factor=2.0)

    def _simulate(self, score: np.ndarray, rate: _Rate, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.minimum(np.exp(score), _MOST_EVENTS))

    def _check_outcome(self, y: np.ndarray) -> None:
        if (y < 0).any():
            row = int(np.argmax(y < 0))
            raise DataError(
                f"The Poisson loss needs outcomes of 0 or more, but row {row} holds {y[row]:g}. "
                'Correct it, or use loss="squared".'
            )


class _Amount(BuiltIn):
    """A deviance of the mean exp(score), for amounts that are totals over an exposure."""

    _link = "log"
    _estimates_mean = True
    _smooth: ClassVar[bool] = True
    _concordance: ClassVar[float | None] = 1.0
    _per_unit: ClassVar[bool] = True
    _long_tailed: ClassVar[bool] = True


def _refuse(y: np.ndarray, wrong: np.ndarray, need: str, remedy: str) -> None:
    # Rows without exposure are gone by now, so a position would not be the table's.
    if count := int(wrong.sum()):
        found = "1 is not" if count == 1 else f"{count:,} are not"
        raise DataError(f"{need}, but {found} (the lowest is {y.min():g}). {remedy}.")


@dataclass(frozen=True)
class Gamma(_Amount):
    """The deviance 2 (ln(mu / y) + y / mu - 1) with mu = exp(score), for the size of a claim.

    With ``Model(exposure=)``, the outcome is the total of that many claims. The loss is then that
    of their average, times their number. ``learning_rate`` is half the Gamma likelihood's shape.

    Examples
    --------
    >>> Gamma()(np.log([1000.0, 2000.0]), np.array([2000.0, 1000.0])).round(3)
    array([0.614, 0.386])
    """

    _key: ClassVar[str] = "gamma"

    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        excess = np.log(y) - score
        return 2 * (xp.exp(excess) - excess - 1)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (1 - y * np.exp(-score))

    def _curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * y * np.exp(-score)

    def _kernel(self) -> Kernel:
        return Kernel("gamma", factor=2.0)

    def _simulate(self, score: np.ndarray, rate: _Rate, rng: np.random.Generator) -> np.ndarray:
        return rng.gamma(2 * rate, np.exp(score) / (2 * rate))

    def _check_outcome(self, y: np.ndarray) -> None:
        remedy = (
            "Correct or remove such rows. For policies without claims, name the number of claims "
            'in exposure=, which leaves them out; or keep them with loss="tweedie"'
        )
        _refuse(y, y <= 0, "The Gamma loss needs outcomes above 0", remedy)


@dataclass(frozen=True, kw_only=True)
class Tweedie(_Amount):
    """The Tweedie deviance of the mean mu = exp(score), for costs that are often 0.

    It is 2 (y^(2-p) / ((1-p)(2-p)) - y mu^(1-p) / (1-p) + mu^(2-p) / (2-p)), and suits a variance
    of phi * mu^p. Any power estimates the mean. ``learning_rate`` is 1 / (2 phi).

    With ``Model(exposure=)``, the outcome is a total cost. The loss is then that of
    cost / exposure, times the exposure, and mu is the pure premium.

    Parameters
    ----------
    power : float
        p, between the Poisson loss's 1 and the Gamma loss's 2.

    Examples
    --------
    >>> Tweedie(power=1.5)(np.log([100.0, 100.0]), np.array([0.0, 400.0])).round(3)
    array([40., 40.])
    """

    _key: ClassVar[str] = "tweedie"

    power: float = 1.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "power", checks.finite("power", self.power))
        # Nearer to either end, the formula's terms grow without limit and cancel.
        if not 1.001 <= self.power <= 1.999:
            raise ParameterError(
                f"power is {self.power!r}. Pass a number from 1.001 to 1.999; for 1 use "
                'loss="poisson", and for 2 use loss="gamma".'
            )

    def _formula(self, xp: Maths, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        up, down = 2 - self.power, 1 - self.power
        return 2 * (y**up / (up * down) - y * xp.exp(down * score) / down + xp.exp(up * score) / up)

    def derivative(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (np.exp((2 - self.power) * score) - y * np.exp((1 - self.power) * score))

    def _curvature(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        up, down = 2 - self.power, 1 - self.power
        return 2 * (up * np.exp(up * score) - down * y * np.exp(down * score))

    def _kernel(self) -> Kernel:
        return Kernel("tweedie", self.power, factor=2.0)

    def _simulate(self, score: np.ndarray, rate: _Rate, rng: np.random.Generator) -> np.ndarray:
        """A Poisson number of Gamma claims."""
        up, down = 2 - self.power, self.power - 1
        claims = rng.poisson(np.minimum(2 * rate * np.exp(up * score) / up, _MOST_EVENTS))
        return rng.gamma(claims * up / down, down * np.exp(down * score) / (2 * rate))

    def _check_outcome(self, y: np.ndarray) -> None:
        remedy = 'Set net recoveries to 0, correct any errors, or use loss="squared"'
        _refuse(y, y < 0, "The Tweedie loss needs outcomes of 0 or more", remedy)


BUILT_IN: dict[str, type[BuiltIn]] = {
    kind._key: kind
    for kind in (
        Logistic,
        ZeroOne,
        Hinge,
        Squared,
        Absolute,
        Pinball,
        Huber,
        Poisson,
        Gamma,
        Tweedie,
    )
}
