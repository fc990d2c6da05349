"""The errors and warnings that fairbayes raises on purpose."""

from __future__ import annotations

__all__ = [
    "CertificateError",
    "ConstraintError",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "FairbayesError",
    "FairbayesWarning",
    "FileFormatError",
    "InsufficientEvidenceError",
    "ParameterError",
    "ProjectionError",
    "SamplingError",
    "StaleVariableWarning",
    "TrainingDataError",
    "TrivialClassifierWarning",
    "UnreachableToleranceError",
]


class FairbayesError(Exception):
    """Base of every error below. The message names the cause and the remedy."""


class DataError(FairbayesError, ValueError):
    """A table, column, label, group or formula cannot be used as it is."""


class TrainingDataError(DataError):
    """A loaded fit needs its training rows, and they are absent or differ."""


class ParameterError(FairbayesError, ValueError):
    """An argument is out of range, or does not go with another."""


class FileFormatError(FairbayesError, ValueError):
    """A saved fit is truncated, foreign, unsafe, or from a newer release."""


class SamplingError(FairbayesError, RuntimeError):
    """The posterior cannot be sampled."""


class ConstraintError(FairbayesError, ValueError):
    """A set is empty or not convex, or a notion does not suit the data."""


class UnreachableToleranceError(ConstraintError):
    """No set was found that keeps the tolerance.

    Attributes
    ----------
    best_gap : float
        The closest value reached: a gap for ``max_gap``, a ratio for ``min_ratio``.
    """

    def __init__(self, message: str, best_gap: float = float("nan")) -> None:
        super().__init__(message)
        self.best_gap = best_gap


class ProjectionError(FairbayesError, RuntimeError):
    """A draw has no usable projection."""


class CertificateError(FairbayesError, ValueError):
    """The requested certificate would not be valid."""


class InsufficientEvidenceError(FairbayesError, RuntimeError):
    """The validation rows show the tolerance for no fit.

    Attributes
    ----------
    best_bound : float
        The bound that stopped the nearest fit: a gap for ``max_gap``, a ratio for ``min_ratio``.
        NaN if there was no fit to test.
    more_rows : int or None
        Roughly how many more validation rows would do, or clusters if they have any. None if no
        number is likely to.
    """

    def __init__(
        self, message: str, best_bound: float = float("nan"), more_rows: int | None = None
    ) -> None:
        super().__init__(message)
        self.best_bound, self.more_rows = best_bound, more_rows


class FairbayesWarning(UserWarning):
    """Base of every warning below."""


class ConvergenceWarning(FairbayesWarning):
    """Chains, a calibration or importance weights cannot be trusted yet."""


class DataWarning(FairbayesWarning):
    """The data can be used, but part of it is probably a mistake."""


class TrivialClassifierWarning(FairbayesWarning):
    """The classifier is nearly constant: as fitted, or once it meets a tolerance."""


class StaleVariableWarning(FairbayesWarning):
    """Quantities computed from unprojected draws were dropped."""
