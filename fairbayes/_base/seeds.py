"""Random seeds."""

from __future__ import annotations

from numbers import Integral
from typing import TypeAlias

import numpy as np

from fairbayes.errors import ParameterError

Seed: TypeAlias = int | np.integer | np.random.Generator | np.random.RandomState | None


def as_seed(random_seed: Seed) -> int:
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
