"""The search's optimism, against what a large table shows it to be."""

import numpy as np

import fairbayes as fb
from fairbayes._base.rows import Groups, Rows
from fairbayes._fairness.cutoff import Criterion
from fairbayes._projection.margins import EVEN, Margin
from fairbayes._projection.optimism import Optimism, _halves
from fairbayes._projection.projector import Projector
from tests.projection.helpers import laplace, rates, table

NOTION = fb.FalsePositiveRateParity(max_gap=0.06)


def lead(theta, X, y, codes):
    first, second = rates("false_positive_rate", (theta @ X.T > 0).mean(axis=0) > 0.5, y, codes)
    return second - first


def test_the_estimate_is_what_new_rows_add_to_the_gap():
    everyone, estimates, truths = table(40_000, d=30), [], []
    even, loose = Margin(NOTION, EVEN), Margin(NOTION, 10.0)
    for start in range(0, 16_000, 1000):
        X, y, codes = (part[start : start + 1000] for part in everyone)
        rows = Rows(X, 1.0 * y, np.ones(len(y)), Groups(codes, ("a", "b")))
        projector = Projector(
            laplace(X, y, 100), rows=rows, criterion=Criterion(fb.losses.Logistic())
        )
        optimism = Optimism(projector, [NOTION], [even], "vote", in_threads=False)
        [gains], [slack] = (optimism.gains_at([one]).values() for one in (even, loose))
        theta = projector.project([NOTION, even]).theta
        estimates.append(gains[1] - gains[0])
        truths.append(lead(theta, *everyone) - lead(theta, X, y, codes))
        assert not slack.any()
    error = np.std(np.subtract(estimates, truths), ddof=1) / np.sqrt(len(truths))
    assert abs(np.mean(estimates) - np.mean(truths)) < 3 * error < np.mean(truths)


def test_the_halves_share_out_each_row_and_each_cell():
    rng = np.random.default_rng(0)
    codes, places = rng.integers(5, size=600), np.arange(600.0)[:, None]
    for weights in (np.ones(600), rng.integers(1, 9, 600) * 1.0, rng.uniform(0.1, 4, 600)):
        halves = _halves(Rows(places, codes * 1.0, weights), codes)
        first, second = (np.bincount(h.X[:, 0].astype(int), h.weights / 2, 600) for h in halves)
        np.testing.assert_allclose(first + second, weights)
        uneven = np.abs(np.bincount(codes, first - second))
        assert (
            uneven <= (1 if weights.max() == 1 else 4 * np.bincount(codes, weights) ** 0.5)
        ).all()
