"""What a fit is made of, apart from its training rows. All of it is saved."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from fairbayes._notions import Notion, Penalty
from fairbayes._tables.schema import Schema
from fairbayes.errors import ParameterError
from fairbayes.losses import Loss

if TYPE_CHECKING:
    from fairbayes._constraints import ConvexSet


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model without its rows.

    Attributes
    ----------
    rate_source : {"given", "auto", "calibrated", "calibration not converged"}
    prior : str or None
        A description of the prior; None for N(0, I).
    n, n_aside : float
        The sums of the weights in the loss, and in the part that ``split`` set aside.
    n_rows, dropped : int
        The table's rows that were used, and those left out as incomplete.
    data_hash, checksum
        Of the used rows: in their order, and regardless of it.
    """

    formula: str
    schema: Schema
    loss: Loss
    learning_rate: float
    rate_source: str
    penalty: Penalty | None
    prior: str | None
    proper_prior: bool
    split: float | None
    n: float
    n_aside: float
    n_rows: int
    dropped: int
    data_hash: str
    checksum: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """The unprojected draws, of shape (chain, draw, coef), and how they were made.

    ``aside`` holds the draws of the separate fit on the rows that ``split`` set aside.
    """

    theta: np.ndarray
    stats: dict[str, np.ndarray]
    attrs: dict[str, Any]
    log_evidence: np.ndarray | None
    aside: np.ndarray | None
    method: str
    random_seed: int
    versions: dict[str, str]


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection:
    """The draws after one map. ``constraints`` holds notions, and sets in terms of theta.

    ``reuses_set`` is whether one of those came from a projection, and so perhaps from the rows.
    """

    theta: np.ndarray
    distance: np.ndarray
    moved: np.ndarray
    constraints: tuple[Any, ...]
    convex_set: ConvexSet
    norm: str
    achieved: list[dict[str, Any]]
    reuses_set: bool

    @property
    def notions(self) -> tuple[Notion, ...]:
        return tuple(one for one in self.constraints if isinstance(one, Notion))


def flat(theta: np.ndarray) -> np.ndarray:
    """Chains laid end to end."""
    return theta.reshape(-1, theta.shape[-1])


def as_seed(random_seed: Any) -> int:
    """A whole number that can be recorded: the user's, or one drawn for them."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**32))
    if isinstance(random_seed, np.random.RandomState):
        return int(random_seed.randint(2**32, dtype=np.int64))
    if (
        isinstance(random_seed, Integral)
        and not isinstance(random_seed, bool)
        and int(random_seed) >= 0
    ):
        return int(random_seed)
    raise ParameterError(
        f"random_seed is {random_seed!r}. Pass a whole number of 0 or more, or a NumPy Generator."
    )
