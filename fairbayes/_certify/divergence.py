"""The K of the kl inequality, by the two routes that need no held-out rows."""

from __future__ import annotations

import math

import numpy as np

from fairbayes import _bounds
from fairbayes._certify.samples import GroupMean
from fairbayes._certify.subject import Subject
from fairbayes._losses.traits import Traits
from fairbayes.errors import CertificateError


def particle_kl(subject: Subject, n: float) -> float:
    """K-hat = -gamma * (the particles' mean energy) - ln Z-hat, averaged over the runs.

    For a run whose Z-hat is unbiased, E[Z-hat * mean psi(particle)] is the prior's integral of
    psi exp(-gamma H). With psi = exp(gamma H + m kl) the energy cancels, whatever data it used, and
    the expectation over the rows is at most 2 sqrt(m). Markov's inequality and then Jensen's, over
    particles and runs, give the kl inequality with K-hat for K.
    """
    assert subject.energy is not None and subject.log_evidence is not None
    gamma = subject.learning_rate * n
    estimate = -gamma * float(np.mean(subject.energy)) - float(np.mean(subject.log_evidence))
    if not math.isfinite(estimate):
        raise CertificateError(
            "A particle run has no finite estimate of the normalising constant. Refit with more "
            "draws or a lower learning rate."
        )
    # Noise in Z-hat can make it negative. A larger K only weakens the bound.
    return max(estimate, 0.0)


def boltzmann_kl(
    subject: Subject, n: float, penalised: list[GroupMean], delta: float
) -> tuple[float, float]:
    """Theorem 2, or with a penalty Theorem 4, and the delta to which each event is then held.

    A loss in [0, B] is divided by B, which multiplies gamma by B and divides lambda by B.
    """
    bound = Traits(subject.loss).bound
    assert bound is not None
    gamma, strength, cell_weight = subject.learning_rate * n * bound, 0.0, 0.0
    if subject.penalty is not None and penalised:
        n_rates = len(subject.penalty.notion.rates)
        strength = subject.penalty.strength / bound
        cell_weight = _bounds.sensitivity(subject.penalty.measure, len(penalised) // n_rates)
        cell_weight /= n_rates
    slack = 0.0
    if subject.rate_tuned:
        # A tuned gamma lies on no grid that was fixed in advance. So compare with the prior at the
        # next whole number j, giving it the share 1 / (j (j + 1)) of delta; these sum to 1. The
        # mismatch adds at most (j - gamma) times the range of the energy.
        whole = math.ceil(gamma)
        gamma, slack = whole, (whole - gamma) * (1 + strength)
        delta /= whole * (whole + 1)
    sizes = [cell.n for cell in penalised]
    terms = _bounds.kl_terms(gamma, strength * cell_weight, n, sizes, delta)
    return _bounds.solve_for_kl(terms, slack), delta
