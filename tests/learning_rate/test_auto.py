"""``learning_rate="auto"`` against its population values."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairbayes as fb


def rate(loss, outcome, seed, n=3000):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    data = pd.DataFrame({"x": x, "y": outcome(x, rng)})
    return fb.Model("y ~ x", data, sensitive=None, loss=loss).learning_rate


def line(x, rng):
    return 1 + x + 2 * rng.normal(size=len(x))


def labels(x, rng):
    return x + rng.logistic(size=len(x)) > 0


INSIDE = 2 * stats.norm.cdf(0.5) - 1


@pytest.mark.parametrize(
    ("loss", "outcome", "expected"),
    [
        ("logistic", labels, 1.0),
        ("squared", line, 1 / (2 * 2**2)),
        ("absolute", line, 2 * stats.norm(0, 2).pdf(0)),
        (fb.losses.Pinball(quantile=0.8), line, stats.norm.pdf(stats.norm.ppf(0.8)) / 2 / 0.16),
        ("huber", line, INSIDE / stats.norm(0, 2).expect(lambda r: min(r * r, 1))),
        ("poisson", lambda x, rng: rng.poisson(np.exp(0.3 * x)), 0.5),
    ],
)
def test_the_rate_is_curvature_over_gradient_variance(loss, outcome, expected):
    rates = [rate(loss, outcome, seed) for seed in range(8)]
    # A kernel estimate of a density is also biased, by about 1% here.
    assert abs(np.mean(rates) - expected) < 4.5 * stats.sem(rates) + 0.01 * expected


def test_the_zero_one_rate():
    assert rate("zero_one", labels, 0, n=1000) == pytest.approx(0.1)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_separated_classes_still_have_a_rate(loss):
    assert 0.5 < rate(loss, lambda x, rng: x > 0, 0, n=200) < 100


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_tall_table_gives_the_rate_of_its_distinct_rows_with_their_counts(loss):
    """Only the first is added up in blocks."""
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, 150_000) / 2
    tall = pd.DataFrame(
        {"x": x, "y": labels(x, rng) if loss == "logistic" else rng.poisson(np.exp(x))}
    )
    short = tall.value_counts().reset_index()
    rates = [
        fb.Model("y ~ x", table, sensitive=None, loss=loss, weights=weights).learning_rate
        for table, weights in ((tall, None), (short, "count"))
    ]
    assert rates[0] == pytest.approx(rates[1], rel=1e-3)
