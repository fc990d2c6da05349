"""The formulas against reference values, SciPy's root finder, and the inequalities behind them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import rel_entr

from fairbayes import bounds
from fairbayes._bounds import solve_for_kl
from fairbayes.errors import ParameterError

N, CELLS, DELTA = 32_561, [6662, 1179], 0.05
quick = settings(derandomize=True, deadline=None, max_examples=60)


def kl(q, p):
    return rel_entr(q, p) + rel_entr(1 - q, 1 - p)


@pytest.mark.parametrize(
    ("gamma", "strength", "expected"),
    [
        (100, 0.5, (25.70099, 13.78499, 2.64314, 2.48959)),
        (1000, 1, (2182.39732, 1284.08607, 54.07187, 38.71608)),
        (10, 0, (0.27302, 0.23514, 0.23667, 0.23514)),
    ],
)
def test_theorems_2_and_4_match_the_reference(gamma, strength, expected):
    found = (
        bounds.fair_prior_kl(gamma, strength, N, CELLS, DELTA, published=True),
        bounds.fair_prior_kl(gamma, strength, N, CELLS, DELTA),
        bounds.boltzmann_kl(gamma, N, DELTA, published=True),
        bounds.boltzmann_kl(gamma, N, DELTA),
    )
    assert found == pytest.approx(expected, abs=5e-6)


def test_theorems_1_and_3_match_the_reference():
    assert bounds.deviation(20, N, DELTA) == pytest.approx(0.021060, abs=5e-7)
    assert bounds.gap_deviation(20, CELLS, DELTA) == pytest.approx(0.153368, abs=5e-7)
    halved = bounds.gap_deviation(20, np.array(CELLS), DELTA, measure="mean_deviation")
    assert halved == pytest.approx(0.153368 / 2, abs=5e-7)
    assert bounds.kl_interval(0.18, 20, N, DELTA) == pytest.approx((0.164201, 0.196556), abs=5e-7)


@quick
@given(rate=st.floats(0, 1), divergence=st.floats(0, 1e4), n=st.integers(1, 10**9))
def test_the_kl_interval_is_rounded_outwards_and_within_theorem_1(rate, divergence, n):
    budget = (divergence + np.log(2 * np.sqrt(n) / DELTA)) / n
    lower, upper = bounds.kl_interval(rate, divergence, n, DELTA)
    assert 0 <= lower <= rate <= upper <= 1
    assert lower == 0 or kl(rate, lower) >= budget
    assert upper == 1 or kl(rate, upper) >= budget
    assert max(rate - lower, upper - rate) <= bounds.deviation(divergence, n, DELTA) + 1e-9


def test_the_kl_interval_of_no_errors_has_its_closed_form():
    budget = (3 + np.log(2 * np.sqrt(100) / DELTA)) / 100
    assert bounds.kl_interval(0, 3, 100, DELTA) == pytest.approx((0, 1 - np.exp(-budget)))
    assert bounds.kl_interval(1, 3, 100, DELTA) == pytest.approx((np.exp(-budget), 1))


@quick
@given(
    gamma=st.floats(0.1, 1e4),
    strength=st.floats(0, 5),
    sizes=st.lists(st.integers(1, 5000), min_size=2, max_size=6),
    slack=st.sampled_from([0.0, 2.0]),
)
def test_theorem_4_bounds_the_root_of_its_inequality(gamma, strength, sizes, slack):
    n = np.array([sum(sizes), *sizes])
    a = gamma * np.array([1] + [strength] * len(sizes)) / np.sqrt(2 * n)
    c = np.log(2 * np.sqrt(n) / DELTA)
    root = optimize.brentq(lambda k: slack + a @ (np.sqrt(k + c) + np.sqrt(c)) - k, 0, 1e13)

    solved = solve_for_kl(list(zip(a, c, strict=True)), slack)
    assert root * (1 - 1e-9) <= solved <= root * 1.02
    if not slack:
        arguments = gamma, strength, n[0], sizes, DELTA
        assert bounds.fair_prior_kl(*arguments) == pytest.approx(solved)
        assert solved <= bounds.fair_prior_kl(*arguments, published=True)


@pytest.mark.parametrize("m", [*range(1, 9), 50, 1000])
def test_maurers_constant_holds_for_small_cells_too(m):
    hits = np.arange(m + 1)
    assert stats.binom.pmf(hits, m, hits / m).sum() <= 2 * np.sqrt(m)


@pytest.mark.parametrize("k", [2, 3, 7])
def test_rho_is_what_one_group_can_move_the_mean_deviation(k):
    rates = np.eye(k)[0]
    rho = bounds.gap_deviation(0, [50] * k, DELTA, measure="mean_deviation")
    rho /= bounds.gap_deviation(0, [50] * k, DELTA)
    assert rho == pytest.approx(np.abs(rates - rates.mean()).mean())


@pytest.mark.parametrize(
    "call",
    [
        lambda: bounds.deviation(-1, 10, 0.05),
        lambda: bounds.deviation(1, 0, 0.05),
        lambda: bounds.deviation(1, 10, 1),
        lambda: bounds.kl_interval(1.2, 1, 10, 0.05),
        lambda: bounds.kl_interval(np.nan, 1, 10, 0.05),
        lambda: bounds.gap_deviation(1, [10], 0.05),
        lambda: bounds.gap_deviation(1, [10, 0], 0.05),
        lambda: bounds.gap_deviation(1, 10, 0.05),
        lambda: bounds.gap_deviation(1, [10, 10], 0.05, measure="max"),
        lambda: bounds.fair_prior_kl(10, 1, 100, [], 0.05),
        lambda: bounds.boltzmann_kl(-1, 100, 0.05),
    ],
)
def test_bad_arguments_are_named(call):
    with pytest.raises(ParameterError, match="Pass"):
        call()
