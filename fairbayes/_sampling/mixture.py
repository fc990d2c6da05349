"""A Gaussian mixture fitted to pilot draws. A rough posterior in few dimensions is mostly a few
thin ridges, and proposing straight from them is accepted far more often than any single Gaussian.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._sampling import tuning
from fairbayes._sampling.tuning import BROAD_WEIGHT, COMPONENTS


class Mixture(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray

    def mapped(self, matrix: np.ndarray, shift: np.ndarray) -> Mixture:
        """The mixture of matrix @ x + shift."""
        return Mixture(self.weights, self.means @ matrix.T + shift, matrix @ self.roots)

    def quadratics(self) -> np.ndarray:
        """Q with ln(weight * density of part k) = v' Q[:, :, k] v + constant, for v = (1, x)."""
        inverses = np.linalg.inv(self.roots)
        whiten = np.concatenate([-inverses @ self.means[..., None], inverses], axis=2)
        forms = -0.5 * whiten.transpose(0, 2, 1) @ whiten
        forms[:, 0, 0] += np.log(self.weights) - np.linalg.slogdet(self.roots)[1]
        return np.ascontiguousarray(forms.transpose(1, 2, 0))


def fit_mixture(x: np.ndarray, rng: np.random.Generator) -> Mixture:
    """Expectation-maximisation on whitened points."""
    x = x[:: -(-len(x) // tuning.MIXTURE_POINTS)]
    m = x.shape[1]
    lifted = np.column_stack([np.ones(len(x)), x])
    products = (lifted[:, :, None] * lifted[:, None]).reshape(len(x), -1)
    roots = np.tile(tuning.FIRST_DEVIATION * np.eye(m), (COMPONENTS, 1, 1))
    mixture = Mixture(np.ones(COMPONENTS), x[rng.integers(len(x), size=COMPONENTS)], roots)
    for _ in range(tuning.MIXTURE_ITERATIONS):
        mixture.means[0], mixture.roots[0] = 0, tuning.BROAD_DEVIATION * np.eye(m)
        logits = products @ mixture.quadratics().reshape(-1, COMPONENTS)
        shares = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -50))
        shares /= shares.sum(axis=1, keepdims=True)
        sums = (shares.T @ products).reshape(COMPONENTS, m + 1, m + 1)
        counts = sums[:, 0, 0]
        means = sums[:, 0, 1:] / counts[:, None]
        scatter = sums[:, 1:, 1:] - counts[:, None, None] * means[:, :, None] * means[:, None]
        scatter += tuning.IMAGINED_SCATTER * np.eye(m)
        covariances = scatter / (counts[:, None, None] + tuning.IMAGINED_POINTS)
        weights = np.r_[
            BROAD_WEIGHT, (1 - BROAD_WEIGHT) * (counts[1:] + 1) / (counts[1:] + 1).sum()
        ]
        mixture = Mixture(weights, means, tuning.WIDENING * np.linalg.cholesky(covariances))
    mixture.means[0], mixture.roots[0] = 0, tuning.BROAD_DEVIATION * np.eye(m)
    return mixture
