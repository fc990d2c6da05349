"""The formulas behind ``fairbayes.bounds``, with the steps that certificates share."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from fairbayes._base import checks
from fairbayes.errors import ParameterError


def deviation(kl: float, n: float, delta: float) -> float:
    """How far the Gibbs classifier's risk can lie from its empirical risk.

    It is Theorem 1 of Oneto, Donini and Pontil (2019).

    Parameters
    ----------
    kl : float
        KL(Q || P), or a bound on it, for a prior P that does not depend on the rows.
    n : float
        The number of rows.
    delta : float
        The probability that the one event fails.

    Returns
    -------
    float
        sqrt((kl + c(n)) / (2 n)).

    Examples
    --------
    >>> round(deviation(20, 32561, 0.05), 6)
    0.02106
    """
    return math.sqrt(_budget(kl, n, delta) / 2)


def kl_interval(rate: float, kl: float, n: float, delta: float) -> tuple[float, float]:
    """Every true rate p with kl(rate || p) <= (kl + c(n)) / n, rounded outwards.

    It rests on the same event as :func:`deviation`, and is never wider.

    Parameters
    ----------
    rate : float
        The Gibbs classifier's empirical rate, in [0, 1].
    kl, n, delta : float
        As in :func:`deviation`.

    Returns
    -------
    lower, upper : float

    Examples
    --------
    >>> [round(end, 6) for end in kl_interval(0.18, 20, 32561, 0.05)]
    [0.164201, 0.196556]
    """
    if checks.positive("rate", rate, allow_zero=True) > 1:
        raise ParameterError(f"rate is {rate!r}. Pass a share: divide a loss in [0, B] by B.")
    lower, upper = invert_kl(rate, _budget(kl, n, delta))
    return float(lower), float(upper)


def gap_deviation(
    kl: float, cell_sizes: Iterable[float], delta: float, *, measure: str = "range"
) -> float:
    """How far the Gibbs classifier's gap can lie from its empirical gap.

    It is Theorem 3 of Oneto, Donini and Pontil (2019).

    Parameters
    ----------
    kl : float
        As in :func:`deviation`.
    cell_sizes : sequence of float
        For each of the k groups, the number of rows that its rate counts. Each is one event.
    delta : float
        The probability that one event fails.
    measure : {"range", "mean_deviation"}
        The largest rate minus the smallest (rho = 1), or the paper's DEOp, the rates' mean
        absolute deviation (rho = 2 (k - 1) / k^2).

    Returns
    -------
    float
        rho times the sum of the cells' deviations.

    Examples
    --------
    >>> round(gap_deviation(20, [6662, 1179], 0.05), 6)
    0.153368
    """
    sizes = _sizes(cell_sizes)
    if len(sizes) < 2:
        raise ParameterError("A gap needs two groups or more. Pass each one's size in cell_sizes.")
    return sensitivity(measure, len(sizes)) * sum(deviation(kl, size, delta) for size in sizes)


def boltzmann_kl(gamma: float, n: float, delta: float, *, published: bool = False) -> float:
    """A bound on KL(Q || P) that needs no estimate: Theorem 2 of Oneto, Donini and Pontil (2019).

    Q is proportional to exp(-gamma * empirical risk) and P to exp(-gamma * risk), on one proper
    base prior. Neither that prior nor gamma may depend on the rows.

    Parameters
    ----------
    gamma : float
        The learning rate times ``n``.
    n, delta : float
        As in :func:`deviation`, whose event this shares.
    published : bool
        Whether to give the paper's gamma^2 / n + gamma sqrt(2 c(n) / n). By default the first
        term is halved.

    Returns
    -------
    float

    Examples
    --------
    >>> round(boltzmann_kl(100, 32561, 0.05), 5)
    2.48959
    >>> round(boltzmann_kl(100, 32561, 0.05, published=True), 5)
    2.64314
    """
    tightened = fair_prior_kl(gamma, 0.0, n, (), delta)
    return tightened + gamma**2 / (2 * n) if published else tightened


def fair_prior_kl(
    gamma: float,
    strength: float,
    n: float,
    cell_sizes: Iterable[float],
    delta: float,
    *,
    cell_weight: float = 1.0,
    published: bool = False,
) -> float:
    """Theorem 4 of Oneto, Donini and Pontil (2019): the same for a penalised posterior.

    Q is proportional to exp(-gamma * (risk + strength * gap)).

    Over the whole sample (w = 1) and each cell (w = strength * cell_weight), let
    a_j = gamma w_j / sqrt(2 n_j) and a = sum a_j.

    Parameters
    ----------
    gamma, strength : float
        The learning rate times ``n``, and the paper's lambda. Both are fixed in advance.
    n : float
        The number of rows: one event.
    cell_sizes : sequence of float
        The size of each cell that the penalty compares: one event each.
    delta : float
        The probability that one event fails.
    cell_weight : float
        The rho of :func:`gap_deviation`, over the number of rates that the penalty averages.
    published : bool
        Whether to give the paper's (a + sqrt(2 sum a_j sqrt(c(n_j))))^2, or the tighter
        a^2 + 2 sqrt(a sum a_j c(n_j)).

    Returns
    -------
    float

    Examples
    --------
    >>> round(fair_prior_kl(100, 0.5, 32561, [6662, 1179], 0.05), 5)
    13.78499
    """
    gamma = checks.positive("gamma", gamma, allow_zero=True)
    strength = checks.positive("strength", strength, allow_zero=True)
    cell_weight = checks.positive("cell_weight", cell_weight, allow_zero=True)
    sizes = _sizes(cell_sizes)
    if strength > 0 and not sizes:
        raise ParameterError("cell_sizes is empty. Pass the size of each cell in the penalty.")
    terms = kl_terms(gamma, strength * cell_weight, n, sizes, delta)
    if not published:
        return solve_for_kl(terms)
    b = 2 * sum(a * math.sqrt(c) for a, c in terms)
    return (sum(a for a, _ in terms) + math.sqrt(b)) ** 2


def kl_terms(
    gamma: float, weight: float, n: float, sizes: list[float], delta: float
) -> list[tuple[float, float]]:
    """a_j and c(n_j), for the whole sample and then for each cell."""
    samples = [(1.0, _size("n", n)), *((weight, size) for size in sizes)]
    return [(gamma * w / math.sqrt(2 * m), _confidence(m, delta)) for w, m in samples]


def solve_for_kl(terms: list[tuple[float, float]], slack: float = 0.0) -> float:
    """A bound on any K with K <= slack + sum a_j (sqrt(K + c_j) + sqrt(c_j)).

    The root is concave, so each c_j may be replaced by their mean c under the weights a_j. That
    leaves a quadratic in sqrt(K + c).
    """
    a = sum(a_j for a_j, _ in terms)
    if a == 0:
        return slack
    root_c = math.sqrt(sum(a_j * c_j for a_j, c_j in terms) / a)
    middle = root_c + a / 2
    excess = a + slack / (math.sqrt(middle**2 + slack) + middle)
    return excess * (excess + 2 * root_c)


def sensitivity(measure: str, n_groups: int) -> float:
    """The most that a gap changes for a unit change in one group's rate."""
    checks.choice("measure", measure, ("range", "mean_deviation"))
    return 1.0 if measure == "range" else 2 * (n_groups - 1) / n_groups**2


def invert_kl(rate: ArrayLike, budget: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The ends of {p: kl(rate || p) <= budget}, by bisection that keeps the outer point."""
    rate, budget = np.broadcast_arrays(np.asarray(rate, float), np.asarray(budget, float))
    inner, outer = np.array([rate, rate]), np.array([0 * rate, 0 * rate + 1])
    for _ in range(64):
        middle = (inner + outer) / 2
        divergence = rel_entr(rate, middle) + rel_entr(1 - rate, 1 - middle)
        # The margin is more than the rounding in the two logarithms.
        beyond = divergence > budget * (1 + 1e-12) + 1e-15
        inner, outer = np.where(beyond, inner, middle), np.where(beyond, middle, outer)
    return outer[0], outer[1]


def _budget(kl: float, n: float, delta: float) -> float:
    n = _size("n", n)
    return (checks.positive("kl", kl, allow_zero=True) + _confidence(n, delta)) / n


def _confidence(n: float, delta: float) -> float:
    return math.log(2 * math.sqrt(n)) - math.log(checks.fraction("delta", delta))


def _size(name: str, value: object) -> float:
    size = checks.positive(name, value)
    if size < 1:
        raise ParameterError(f"{name} is {value!r}. Pass a number of rows: 1 or more.")
    return size


def _sizes(cell_sizes: Iterable[float]) -> list[float]:
    if not isinstance(cell_sizes, Iterable) or isinstance(cell_sizes, str | dict):
        raise ParameterError(f"cell_sizes is {cell_sizes!r}. Pass a list with each cell's size.")
    return [_size("A size in cell_sizes", size) for size in cell_sizes]
