"""Checks of scalar arguments, shared so that the same mistake gets the same message."""

from __future__ import annotations

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import TypeGuard

from fairbayes.errors import ParameterError

# Far beyond any use, so that a slip of the keyboard is refused before it takes the machine.
_MOST = {
    "draws": 10**7,
    "tune": 10**7,
    "sweeps": 10**6,
    "chains": 10**4,
    "cores": 10**4,
    "n_bootstrap": 10**5,
}


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def finite(name: str, value: object) -> float:
    """``value`` as a finite float."""
    if not _is_number(value):
        raise ParameterError(f"{name} is {value!r}. Pass a finite number.")
    return float(value)


def positive(name: str, value: object, *, allow_zero: bool = False) -> float:
    """``value`` as a finite float above 0, or at least 0."""
    if not _is_number(value) or value < 0 or (value == 0 and not allow_zero):
        least = "of 0 or more" if allow_zero else "above 0"
        raise ParameterError(f"{name} is {value!r}. Pass a finite number {least}.")
    return float(value)


def fraction(name: str, value: object) -> float:
    """``value`` as a float strictly between 0 and 1."""
    if not _is_number(value) or not 0 < value < 1:
        raise ParameterError(f"{name} is {value!r}. Pass a number strictly between 0 and 1.")
    return float(value)


def count(name: str, value: object, *, least: int = 1) -> int:
    """``value`` as an int of at least ``least``, and within any limit for that name."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ParameterError(f"{name} is {value!r}. Pass a whole number of {least} or more.")
    if name in _MOST and int(value) > _MOST[name]:
        raise ParameterError(f"{name} is {int(value):,}. Pass {_MOST[name]:,} or fewer.")
    return int(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    """``value``, if it is one of ``options``."""
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(repr(option) for option in options)
        raise ParameterError(f"{name} is {value!r}. Pass one of {listed}.")
    return value
