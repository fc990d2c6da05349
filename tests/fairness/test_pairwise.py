"""The bounds on a pair's gap, against SciPy's integrals and by enumerating every outcome."""

import itertools

import numpy as np
import pytest
from scipy import integrate, stats

from fairbayes._fairness.pairwise import bound_range, bound_rates, chernoff, melded
from fairbayes._fairness.tolerance import Gap, Ratio

GAP, RATIO = Gap(1.0), Ratio(1.0)


@pytest.mark.parametrize("kind", [GAP, RATIO])
@pytest.mark.parametrize("tail", [0.05, 1e-4])
@pytest.mark.parametrize(
    "counts",
    [(3, 10, 1, 7), (0, 5, 4, 5), (200, 1000, 2, 12), (1, 9, 5000, 40_000), (70, 600, 50, 500)],
)
def test_the_melded_bound_is_a_quantile(counts, tail, kind):
    x1, m1, x2, m2 = counts
    bound = melded(*counts, kind, tail)
    upper, lower = stats.beta(x1 + 1, m1 - x1), stats.beta(x2, m2 - x2 + 1)

    def beyond(q):
        low = lower.ppf(q)
        return upper.sf(low + bound if kind == GAP else low / (1 - bound))

    chance = integrate.quad(beyond, 0, 1, points=[1e-6, 1e-4, 1e-2, 0.5], limit=200)[0]
    assert chance == pytest.approx(tail, rel=0.02)


def test_a_count_at_an_end_leaves_the_other_groups_exact_bound():
    exact = stats.binomtest(3, 20).proportion_ci(0.9)
    assert melded(3, 20, 0, 9, GAP, 0.05) == pytest.approx(exact.high)
    assert melded(9, 9, 3, 20, GAP, 0.05) == pytest.approx(1 - exact.low)
    assert melded(0, 0, 0, 0, GAP, 0.05) == melded(3, 20, 0, 9, RATIO, 0.05) == 1


@pytest.mark.parametrize("kind", [GAP, RATIO])
@pytest.mark.parametrize(
    ("bound", "m1", "m2"), [(melded, 5, 5), (melded, 8, 60), (melded, 40, 30), (chernoff, 8, 12)]
)
def test_the_exact_size_is_within_the_level_at_every_pair_of_rates(bound, m1, m2, kind):
    bounds = np.array(
        [[bound(a, m1, b, m2, kind, 0.05) for b in range(m2 + 1)] for a in range(m1 + 1)]
    )
    sizes = [
        stats.binom.pmf(np.arange(m1 + 1), m1, p1)
        @ (bounds < (p1 - p2 if kind == GAP else 1 - p2 / p1))
        @ stats.binom.pmf(np.arange(m2 + 1), m2, p2)
        for p1, p2 in itertools.product(np.linspace(0.01, 0.99, 40), repeat=2)
    ]
    assert (0.03 if bound is melded else 0.001) < max(sizes) <= 0.05


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("kind", [GAP, RATIO])
@pytest.mark.parametrize("seed", range(3))
def test_passing_over_pairs_changes_no_bound(seed, kind, whole):
    rng = np.random.default_rng(seed)
    n = rng.integers(20, 500, 7).astype(float)
    hits, among = rng.binomial(n.astype(int), 0.3).astype(float), rng.random((7, 7)) < 0.5
    pairs = [(a, b) for a, b in itertools.permutations(range(7), 2) if among[a, b]]
    bound = melded if whole else chernoff
    expected = max((bound(hits[a], n[a], hits[b], n[b], kind, 0.05), a, b) for a, b in pairs)
    assert bound_rates(hits, n, kind, 0.05, whole=whole, among=among) == pytest.approx(expected)


def test_a_scaled_count_is_not_rounded_past_its_rows():
    hits, n = np.array([3.6, 1.2]), np.array([3.6, 7.2])
    exact = stats.beta(1, 7.2).ppf(0.05)
    assert bound_rates(hits, n, GAP, 0.05, whole=True).excess == pytest.approx(1 - exact)


def test_identical_groups_are_seldom_shown_to_differ():
    rng, n = np.random.default_rng(0), np.full(6, 200.0)
    wrong = [bound_range(rng.binomial(200, 0.3, 6), n, 0.2, 1, True) > 0 for _ in range(300)]
    assert 0 < np.mean(wrong) <= 0.2
