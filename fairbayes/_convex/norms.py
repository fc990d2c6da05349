"""The norm of a projection, as the change of variables that makes it Euclidean."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from fairbayes._base import checks
from fairbayes._base.types import NormLike
from fairbayes.errors import ParameterError, ProjectionError

# A direction along which no draw varies, as off a simplex, is costly to move along but possible.
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Norm:
    """The norm |v| = |inverse @ v|, whose matrix is M = inverse' inverse = (root root')^-1."""

    name: str
    root: np.ndarray
    inverse: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return np.linalg.norm(vectors @ self.inverse.T, axis=-1)


def at_one_radius(theta: np.ndarray) -> np.ndarray:
    """The draws' directions, all at the draws' mean length."""
    lengths = np.linalg.norm(theta, axis=1, keepdims=True)
    return theta * (lengths.mean() / np.where(lengths > 0, lengths, 1))


def _from_covariance(covariance: np.ndarray, centre: np.ndarray) -> Norm:
    deviation = np.sqrt(np.diag(covariance))
    varies = deviation > 1e-14 * np.abs(centre)
    if not varies.any():
        return Norm("posterior", np.eye(len(centre)), np.eye(len(centre)))
    # Factoring the correlations keeps the accuracy whatever the coordinates' units are.
    scale = np.where(varies, deviation, np.maximum(np.abs(centre), deviation[varies].min()))
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    lengths = np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
    return Norm("posterior", scale[:, None] * axes * lengths, (axes / lengths).T / scale)


def posterior_norm(theta: np.ndarray, scale_free: bool) -> Norm:
    """The Mahalanobis norm of the draws.

    A scale-free posterior's variance is nearly all radial, so its own norm would make shrinking to
    0 the cheapest way into any cone. It gets the covariance of the directions, with the least of
    their variances as the radial one.
    """
    if scale_free and theta.shape[1] > 1:
        theta = at_one_radius(theta)
    centre = theta.mean(axis=0)
    deviations = theta - centre
    if scale_free and len(centre) > 1 and centre.any():
        radial = centre / np.linalg.norm(centre)
        deviations = deviations - np.outer(deviations @ radial, radial)
        covariance = deviations.T @ deviations / max(1, len(theta) - 1)
        variances = np.linalg.eigvalsh(covariance)
        least = variances[variances >= 1e-14 * variances[-1]].min()
        return _from_covariance(covariance + least * np.outer(radial, radial), centre)
    return _from_covariance(deviations.T @ deviations / max(1, len(theta) - 1), centre)


def _from_matrix(given: NormLike, size: int) -> Norm:
    remedy = f"Pass 'posterior', 'euclidean' or a positive definite {size} by {size} matrix."
    try:
        matrix = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise ParameterError(f"norm is {given!r}. {remedy}") from error
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise ParameterError(f"norm has shape {matrix.shape}, or a missing value. {remedy}")
    scale = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > 1e-6 * np.outer(scale, scale)).any():
        raise ParameterError(f"The norm's matrix is not symmetric. {remedy}")
    try:
        upper = np.linalg.cholesky((matrix + matrix.T) / 2).T
    except np.linalg.LinAlgError as error:
        raise ParameterError(f"The norm's matrix is not positive definite. {remedy}") from error
    return Norm("matrix", solve_triangular(upper, np.eye(size)), upper)


def resolve_norm(norm: NormLike | Norm, theta: np.ndarray, scale_free: bool) -> Norm:
    """The norm that a ``norm=`` argument means for these draws."""
    draws, size = theta.shape
    if isinstance(norm, Norm):
        return norm
    if not isinstance(norm, str):
        return _from_matrix(norm, size)
    if checks.choice("norm", norm, ("posterior", "euclidean")) == "euclidean":
        return Norm("euclidean", np.eye(size), np.eye(size))
    if draws <= size:
        raise ProjectionError(
            f"The posterior norm needs more draws than values, but there are {draws} draws of "
            f"{size}. Sample more draws, or pass norm='euclidean'."
        )
    return posterior_norm(theta, scale_free)
