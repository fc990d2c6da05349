"""The notions that compare mean scores and mean predictions."""

import numpy as np
import pytest

import fairbayes as fb
from fairbayes.errors import (
    ConstraintError,
    FairbayesWarning,
    ParameterError,
    UnreachableToleranceError,
)
from tests.projection.helpers import achieved, as_idata, draws_of, laplace, project, table

X, Y, GROUPS = table()
THETA = laplace(X, Y)


@pytest.mark.parametrize("norm", ["posterior", "euclidean"])
@pytest.mark.parametrize(
    ("among", "rows"), [(None, Y == 0), ("positives", Y == 1), ("all", Y >= 0)]
)
def test_the_mean_score_set_is_a_slab(among, rows, norm):
    u = X[rows & (GROUPS == 1)].mean(axis=0) - X[rows & (GROUPS == 0)].mean(axis=0)
    step = np.cov(THETA.T) @ u if norm == "posterior" else u
    half_width = np.median(THETA @ u)
    expected = THETA - np.outer(np.maximum(THETA @ u - half_width, 0), step / (u @ step))
    onto = fb.MeanScoreParity(half_width**2, among=among).on(X, Y, GROUPS)
    np.testing.assert_allclose(project(THETA, onto, norm=norm), expected, atol=1e-10)


def test_mean_scores_in_regression_with_weights_an_offset_and_many_groups():
    X, _, groups = table(groups=4)
    y, weights, offset = X[:, 1] + 5, 1 + np.arange(len(X)) % 3, 0.2 * groups
    fair = project(THETA, fb.MeanScoreParity(0).on(X, y, groups, weights=weights, offset=offset))
    scores = fair @ X.T + offset
    means = [np.average(scores[:, groups == g], 1, weights[groups == g]) for g in range(4)]
    assert np.ptp(means, axis=0).max() < 1e-9
    with pytest.raises(ConstraintError, match="regression"):
        project(THETA, fb.MeanScoreParity(0.1, among="negatives").on(X, y, groups, loss="squared"))


def test_a_ratio_of_linear_predictions_is_held_exactly():
    theta = THETA + np.array([3, 0, 0, 0, 0])
    onto = fb.MeanPredictionParity(min_ratio=0.9).on(X, X[:, 1], GROUPS, loss="squared")
    fair = fb.project(as_idata(theta), onto, var_names="theta")
    low, high = (draws_of(fair) @ X[g == GROUPS].mean(axis=0) for g in (0, 1))
    assert (low / high >= 0.9).all() and (low / high < 0.900001).all()
    assert achieved(fair)[0]["vote"] == pytest.approx(0.9)
    with pytest.raises(ConstraintError, match="positive means"):
        project(THETA, onto)


def policies(groups):
    rng = np.random.default_rng(0)
    X, _, codes = table(n=4000, groups=groups)
    # Unequal variances set the ratio of mean rates apart from the ratio of geometric means.
    X[:, 2] *= 1 + codes / (groups - 1)
    exposure, truth = rng.uniform(0.1, 1 + codes), np.array([-2, 0.4, 0.4, 0.1, 0])
    mean = exposure * np.exp(X @ truth)
    theta = rng.multivariate_normal(truth, np.linalg.inv((X.T * mean) @ X), 300)
    return X, rng.poisson(mean), codes, exposure, theta


@pytest.mark.parametrize("groups", [2, 3])
def test_the_real_ratio_of_poisson_rates_is_held_by_every_draw(groups):
    X, y, codes, exposure, theta = policies(groups)
    onto = fb.MeanPredictionParity(min_ratio=0.9)
    fair = project(theta, onto.on(X, y, codes, offset=np.log(exposure), loss="poisson"))
    predicted = np.exp(fair @ X.T)
    means = np.array(
        [np.average(predicted[:, codes == g], 1, exposure[codes == g]) for g in range(groups)]
    )
    ratios = means.min(axis=0) / means.max(axis=0)
    assert 0.9 <= ratios.min() < 0.905 and np.median(ratios) < 0.93


@pytest.mark.parametrize("tolerance", [{"min_ratio": 1}, {"max_gap": 0}])
def test_equal_poisson_rates_are_reached_within_rounding(tolerance):
    X, y, codes, exposure, theta = policies(3)
    onto = fb.MeanPredictionParity(**tolerance)
    with pytest.warns(FairbayesWarning, match="nearly one model"):
        fair = project(theta, onto.on(X, y, codes, offset=np.log(exposure), loss="poisson"))
    predicted = np.exp(fair @ X.T)
    means = [np.average(predicted[:, codes == g], 1, exposure[codes == g]) for g in range(3)]
    np.testing.assert_allclose(means[1:], [means[0]] * 2, rtol=2e-9)


class OwnPoisson(fb.losses.Loss):
    def __call__(self, score, y):
        return np.exp(score) - y * score

    def prediction(self, score):
        return np.exp(score)


@pytest.mark.parametrize(
    "notion", [fb.MeanPredictionParity(min_ratio=0.9), fb.MeanScoreParity(0.01)], ids=repr
)
def test_any_log_link_leaves_the_exposure_out_of_the_means(notion):
    X, y, codes, exposure, theta = policies(2)
    own, built_in = (
        project(theta, notion.on(X, y, codes, offset=np.log(exposure), loss=loss))
        for loss in (OwnPoisson(), "poisson")
    )
    assert not np.allclose(built_in, theta)
    np.testing.assert_allclose(own, built_in)


def test_an_unreachable_ratio_reports_the_best():
    X, y, codes, _, theta = policies(2)
    onto = fb.MeanPredictionParity(min_ratio=0.9).on(X, y, codes, loss="poisson")
    with pytest.raises(UnreachableToleranceError, match="best ratio") as caught:
        project(theta, [onto, fb.ConvexSet(lambda t: [t[1:] == np.array([0.4, 0, 0, 0])])])
    low, high = (np.exp(0.4 * X[codes == g, 1]).mean() for g in (0, 1))
    assert caught.value.best_gap == pytest.approx(low / high)


def test_a_notion_must_suit_the_loss():
    with pytest.raises(ParameterError, match="loss='poisson'"):
        fb.MeanPredictionParity(min_ratio=0.9).on(X, Y, GROUPS)
    for notion, loss in (
        (fb.MeanPredictionParity(min_ratio=0.9), "logistic"),
        (fb.DemographicParity(max_gap=0.1), "squared"),
    ):
        with pytest.raises(ConstraintError, match="does not suit"):
            project(THETA, notion.on(X, Y, GROUPS, loss=loss))
