"""The PAC-Bayes bounds of Oneto, Donini and Pontil (2019), as plain functions.

The loss lies in [0, 1], and c(m) = ln(2 sqrt(m) / delta). Everything follows from Maurer's
inequality: with probability 1 - delta over a sample of m rows, for every posterior Q at once,

    E_Q kl(empirical risk || risk) <= (KL(Q || P) + c(m)) / m.

That is one *event*, and ``delta`` here is per event: a statement that uses the whole sample and two
cells fails with probability at most 3 delta. ``Fit.certify`` divides one total delta for you.
"""

from fairbayes._bounds import boltzmann_kl, deviation, fair_prior_kl, gap_deviation, kl_interval

__all__ = ["boltzmann_kl", "deviation", "fair_prior_kl", "gap_deviation", "kl_interval"]
