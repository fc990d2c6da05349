"""One projection on its way: before the search for faces, and after."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from fairbayes._convex.region import Region
from fairbayes._projection.guarantee import Ending, Reached
from fairbayes._projection.requirements import Requirement
from fairbayes.errors import ConstraintError, ProjectionError

Failure = ConstraintError | ProjectionError
_T = TypeVar("_T")
_R = TypeVar("_R")


@dataclass(frozen=True, eq=False)
class Pending:
    """The draws on the ``fixed`` set, and what they reach. Any faces are to be near ``targets``."""

    fixed: Region
    theta: np.ndarray
    reached: Reached
    targets: list[Requirement]

    def is_met(self, start: Reached) -> bool:
        short = (target.shortfall(start.values(target)[-1]) > 0 for target in self.targets)
        return not start.requirements or (start.kept and not any(short))


class Found(NamedTuple):
    """A set with faces, the draws on it, what they reach, and how the search ended."""

    region: Region
    theta: np.ndarray
    reached: Reached
    ending: Ending


class Outcome(NamedTuple):
    """What all the rows say of the pending draws, and ``found`` unless those needed no faces.

    If the search saw a sample of the rows, ``sample`` is what that says of the final draws.
    """

    pending: Pending
    start: Reached
    found: Found | None
    sample: Reached | None = None


def attempt(task: Callable[[_T], _R], argument: _T | Failure) -> _R | Failure:
    """The result, or the reason why there is no projection."""
    if isinstance(argument, ConstraintError | ProjectionError):
        return argument
    try:
        return task(argument)
    except (ConstraintError, ProjectionError) as error:
        return error
