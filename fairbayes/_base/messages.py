"""How warnings and errors name things."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from fairbayes.errors import DataWarning


def warn(message: str | Warning, category: type[Warning] = DataWarning) -> None:
    """A warning that points at the user's own line, however deep it arises."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fairbayes."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listed(values: Iterable[Any], most: int = 6) -> str:
    """The first few values, quoted, for a message."""
    values = list(values)
    shown = ", ".join(repr(plain(value)) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def plain(value: object) -> Any:
    """A cell as a Python bool, int, float or str."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    return value if type(value) in (bool, int, float, str) else str(value)
