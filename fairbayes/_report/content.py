"""What a report holds: plain values that JSON can carry."""

from __future__ import annotations

import math
import platform
from collections.abc import Iterable, Mapping
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._version import __version__

Content = dict[str, Any]

# Some thousands of draws say little about a probability nearer than this to 0 or 1.
_LEAST_SHOWN = 0.01


def jsonable(value: object) -> Any:
    """``value`` in JSON's types. A table becomes its rows, and a number that is not finite None."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [jsonable(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)


def in_words(metric: str) -> str:
    """A metric's name within a sentence."""
    return {"auc": "AUC", "brier": "Brier score"}.get(metric, metric.replace("_", " "))


def probability_in_words(value: float) -> str:
    """A share of draws, to the precision that it has."""
    if value < _LEAST_SHOWN:
        return f"under {_LEAST_SHOWN}"
    return f"over {1 - _LEAST_SHOWN}" if value > 1 - _LEAST_SHOWN else f"{value:.2f}"


def evidence_title(evidence: Content) -> str:
    """The heading of a fit's evidence, with what qualifies it."""
    marks = ", ".join(mark for mark in ("approximate", "withdrawn") if evidence[mark])
    return f"Evidence ({marks})" if marks else "Evidence"


def versions(packages: Iterable[str]) -> dict[str, str]:
    """The installed versions, read without importing anything."""
    found = {"fairbayes": __version__, "python": platform.python_version()}
    for package in packages:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            continue
    return found
