"""Blocked decisions against the whole matrix of scores."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from threadpoolctl import threadpool_limits

from fairbayes import losses
from fairbayes._fairness.linear import LinearScores
from fairbayes._fairness.scores import mean_prediction, mean_through, vote_share


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    seed=st.integers(0, 10_000),
    n_rows=st.integers(0, 400) | st.just(1000),
    n_draws=st.sampled_from([1, 3, 7, 300, 3000]),
    spread=st.sampled_from([0.0, 0.01, 0.3, 10.0]),
    shifted=st.booleans(),
    stretched=st.booleans(),
)
def test_tally_equals_the_whole_matrix(seed, n_rows, n_draws, spread, shifted, stretched):
    rng = np.random.default_rng(seed)
    units = np.array([1, 1e6, 1e-6, 1])
    X = rng.normal(size=(n_rows, 4)) * units
    theta = rng.normal(size=4) + spread * rng.standard_t(3, size=(n_draws, 4)) * [1, 1, 1, 0]
    theta *= rng.lognormal(0, stretched, (n_draws, 1)) / units
    offset = rng.normal(size=n_rows) if shifted else None
    cells, weights = rng.integers(0, 3, n_rows), rng.integers(0, 4, n_rows).astype(float)

    found = LinearScores(X, theta, offset).tally(cells, 4, weights)

    positive = theta @ X.T + (offset if shifted else 0) > 0
    np.testing.assert_array_equal(found.votes, positive.sum(axis=0))
    np.testing.assert_array_equal(found.counts, (positive * weights) @ np.eye(4)[cells])


def test_rows_shared_among_threads_give_the_same_totals_to_the_last_bit():
    rng = np.random.default_rng(0)
    X, theta = rng.normal(size=(5000, 4)), rng.normal(size=(3000, 4))
    cells, weights, scores = rng.integers(0, 3, 5000), rng.random(5000), LinearScores(X, theta)
    found = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            tally = scores.tally(cells, 3, weights)
            found.append([tally.votes, tally.counts, mean_through(scores, expit)])
    whole = theta @ X.T
    expected = (whole > 0).sum(0), (whole > 0) * weights @ np.eye(3)[cells], expit(whole).mean(0)
    for one, two, plain in zip(*found, expected, strict=True):
        np.testing.assert_array_equal(one, two)
        np.testing.assert_allclose(one, plain, rtol=1e-12)


@pytest.mark.parametrize("n_draws", [1, 3, 150])
def test_a_score_at_rounding_level_gets_one_decision_in_any_company(n_draws):
    rng = np.random.default_rng(0)
    direction = rng.normal(size=30)
    X = rng.normal(size=(200, 30))
    X -= np.outer(X @ direction, direction) / (direction @ direction)
    theta = direction * rng.uniform(0.5, 2, size=(n_draws, 1))

    together = vote_share(LinearScores(X, theta))

    assert 0.2 < together.mean() < 0.8
    np.testing.assert_array_equal(together, vote_share(LinearScores(X[::-1], theta))[::-1])
    np.testing.assert_array_equal(
        together, [vote_share(LinearScores(x[None], theta))[0] for x in X]
    )


def test_a_score_of_zero_is_negative():
    assert not vote_share(LinearScores(np.ones((50, 2)), np.tile([1.0, -1.0], (50, 1)))).any()


@pytest.mark.parametrize("loss", [losses.Squared(), losses.Poisson()])
def test_mean_prediction_averages_the_draws_predictions(loss):
    rng = np.random.default_rng(1)
    X, theta, offset = rng.normal(size=(500, 3)), rng.normal(size=(900, 3)), rng.normal(size=500)
    expected = loss.prediction(theta @ X.T + offset).mean(axis=0)
    np.testing.assert_allclose(mean_prediction(LinearScores(X, theta, offset), loss), expected)


def test_memory_is_far_below_rows_times_draws():
    rng = np.random.default_rng(2)
    X, theta = rng.normal(size=(20_000, 3)), rng.normal(size=(2000, 3))
    tracemalloc.start()
    vote_share(LinearScores(X, theta))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * len(theta) / 4


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([1, 4, 40, 201]), st.booleans(), st.floats(0.01, 3))
def test_the_vote_by_one_deviation_is_the_counted_one(seed, draws, has_offset, spread):
    """Skewed draws put the median as far from the mean as they can."""
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(size=(500, 3)), rng.normal(size=500) if has_offset else None
    theta = rng.normal(size=3) + spread * (rng.random((draws, 1)) < 0.45) * rng.normal(size=3)
    scores = theta @ X.T + (offset if has_offset else 0)
    wanted = 2 * (scores > 0).sum(axis=0) > draws
    np.testing.assert_array_equal(LinearScores(X, theta, offset).vote(), wanted)
