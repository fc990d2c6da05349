"""Fair Gibbs posteriors for PyMC: projection, credible intervals and PAC-Bayes certificates.

Names are imported on first use, so that an audit never pays for PyMC or cvxpy.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from fairbayes._version import __version__

_MODULES = ("bounds", "datasets", "errors", "losses")
_NAMES = {
    "_notions": (
        "DemographicParity",
        "EqualizedOdds",
        "ErrorRateParity",
        "FalsePositiveRateParity",
        "MeanPredictionParity",
        "MeanScoreParity",
        "Penalty",
        "Rate",
        "RateParity",
        "TruePositiveRateParity",
    ),
    "_projection": ("ConvexSet", "project"),
    "_pymc": ("GibbsLoss",),
    "_audit": ("Audit", "Interval", "audit"),
    "_certify": ("Certificate",),
    "_model": ("Fit", "Model", "load"),
    "_plots": (
        "plot_calibration",
        "plot_certificate",
        "plot_frontier",
        "plot_gap",
        "plot_projection",
        "plot_rates",
    ),
    "_sklearn": ("FairGibbsClassifier",),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

# A star import must work without the scikit-learn extra.
__all__ = ["__version__", *_MODULES, *(name for name in _HOMES if _HOMES[name] != "_sklearn")]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"fairbayes.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fairbayes' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"fairbayes.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})
