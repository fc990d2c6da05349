"""The fixed sequences on candidates whose true rates are known, with controls that must fail."""

import numpy as np
import pytest

import fairbayes as fb
from fairbayes._base.rows import Groups, Rows
from fairbayes._fairness.claims import claims_of
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.cutoff import Criterion
from fairbayes._meet.forecast import Forecast
from fairbayes._meet.sequence import Order, run_tests
from fairbayes._meet.validation import weighting_of

NAMES, SIZE, DELTA = ("a", "b"), 400, 0.1
CLAIMS = claims_of([fb.DemographicParity(max_gap=0.1)], NAMES)
FORWARD = [np.array([[False, True], [False, False]])]


def trial(gaps, order, rng):
    """Each candidate has its own noise, which is the worst case for picking a lucky one."""
    rows = np.array([[SIZE, 0.0]] * 2)
    hits = rng.binomial(SIZE, [[0.3 + gap, 0.3] for gap in gaps])
    totals = [Counts(NAMES, rows, np.array([[[a, 0.0], [b, 0.0]]])) for a, b in hits]
    return run_tests(totals, CLAIMS, order, DELTA)


@pytest.mark.parametrize("backward", [0.0, 0.5])
def test_a_false_candidate_seldom_passes_though_one_is_often_lucky(backward):
    gaps = np.array([0.0, *[0.1001] * 5] if not backward else [*[-0.1001] * 3, *[0.1001] * 3])
    rng, order, repeats = np.random.default_rng(0), Order(0, backward, FORWARD), 200
    trials, false = [trial(gaps, order, rng) for _ in range(repeats)], np.flatnonzero(gaps)
    wrong = np.mean([(one.misses[false] <= 0).any() for one in trials])
    lucky = np.mean([any(one.of(k)[0].miss <= 0 for k in false) for one in trials])
    limit = DELTA + 2 * np.sqrt(DELTA * (1 - DELTA) / repeats)
    assert wrong <= limit < lucky


def test_two_sequences_get_past_a_candidate_that_is_corrected_too_far():
    forward, backward = np.array([-3.0, -2, -1, 1, -1]), np.array([1.0, -1, -2, -3, -4])
    passed = [Order(0, share, FORWARD).reach(forward, backward) <= 0 for share in (0.0, 0.25)]
    assert not passed[0].any() and passed[1].tolist() == [False, True, True, False, False]


def test_the_forecast_foretells_how_often_a_candidate_passes():
    rng, n = np.random.default_rng(0), 200_000
    codes, cuts = np.arange(n) % 2, 0.3 + np.array([0.0, 0.03, 0.06])[:, None] * [1, 0]
    rows = Rows(np.zeros((n, 0)), np.zeros(n), np.ones(n), Groups(codes, NAMES))
    decisions = 1.0 * (rng.random(n) < cuts[:, codes])
    forecast = Forecast(
        rows,
        decisions,
        np.array([1, 1.1, 1.2]),
        CLAIMS,
        Criterion(fb.losses.ZeroOne()),
        "vote",
        weighting_of(rows),
    )
    order, chance = forecast.best_order(forecast.counted(400), DELTA)
    found = []
    for _ in range(300):
        hits = (rng.random((200, 1, 2)) < cuts).sum(axis=0)
        sizes = np.array([[200, 0.0]] * 2)
        totals = [Counts(NAMES, sizes, np.array([[[a, 0.0], [b, 0.0]]])) for a, b in hits]
        found.append(run_tests(totals, CLAIMS, order, DELTA).misses.min() <= 0)
    error = np.sqrt(chance * (1 - chance) * (1 / 300 + 1 / 2000))
    assert 0.3 < chance < 0.9 and np.mean(found) == pytest.approx(chance, abs=3 * error)
