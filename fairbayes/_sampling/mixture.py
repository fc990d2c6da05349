"""A Gaussian mixture fitted to pilot draws. A rough posterior in few dimensions is mostly a few
thin ridges, and proposing straight from them is accepted far more often than any single Gaussian.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# More components follow more ridges, but a proposal evaluates them all.
COMPONENTS = 16
# These bound the fit's work. A rough fit only lowers the rate of acceptance.
_MIXTURE_POINTS = 1500
_MIXTURE_ITERATIONS = 15
# Components begin narrower than the whitened points, so that each takes a part of them.
_FIRST_DEVIATION = 0.5
# The first component keeps this weight and stays wide, so that no region is shut out.
_BROAD_WEIGHT = 0.1
_BROAD_DEVIATION = 1.2
# A few imagined points, with this scatter, keep a component from collapsing onto a chain's repeats.
_IMAGINED_POINTS = 2
_IMAGINED_SCATTER = 0.3
# Components are widened, because a chain sticks where an independent proposal is too thin.
_WIDENING = 1.1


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
    x = x[:: -(-len(x) // _MIXTURE_POINTS)]
    m = x.shape[1]
    lifted = np.column_stack([np.ones(len(x)), x])
    products = (lifted[:, :, None] * lifted[:, None]).reshape(len(x), -1)
    roots = np.tile(_FIRST_DEVIATION * np.eye(m), (COMPONENTS, 1, 1))
    mixture = Mixture(np.ones(COMPONENTS), x[rng.integers(len(x), size=COMPONENTS)], roots)
    for _ in range(_MIXTURE_ITERATIONS):
        mixture.means[0], mixture.roots[0] = 0, _BROAD_DEVIATION * np.eye(m)
        logits = products @ mixture.quadratics().reshape(-1, COMPONENTS)
        shares = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -50))
        shares /= shares.sum(axis=1, keepdims=True)
        sums = (shares.T @ products).reshape(COMPONENTS, m + 1, m + 1)
        counts = sums[:, 0, 0]
        means = sums[:, 0, 1:] / counts[:, None]
        scatter = sums[:, 1:, 1:] - counts[:, None, None] * means[:, :, None] * means[:, None]
        scatter += _IMAGINED_SCATTER * np.eye(m)
        covariances = scatter / (counts[:, None, None] + _IMAGINED_POINTS)
        weights = np.r_[
            _BROAD_WEIGHT, (1 - _BROAD_WEIGHT) * (counts[1:] + 1) / (counts[1:] + 1).sum()
        ]
        mixture = Mixture(weights, means, _WIDENING * np.linalg.cholesky(covariances))
    mixture.means[0], mixture.roots[0] = 0, _BROAD_DEVIATION * np.eye(m)
    return mixture
