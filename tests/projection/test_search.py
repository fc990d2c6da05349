"""Each stage of the search does its own job, and the seed does not pick the model."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import fairbayes as fb
from fairbayes._convex.norms import posterior_norm
from fairbayes._convex.region import intersection
from fairbayes._projection.margins import Margin, Tightening
from fairbayes._projection.projector import Projector
from fairbayes._projection.search.anchor import Anchors
from fairbayes._projection.search.search import SEARCH
from fairbayes._projection.search.shortlist import Shortlist
from fairbayes._projection.search.surrogate import SurrogateSettings, laplace_draws, surrogate
from fairbayes._projection.search.trial import beyond_cone
from tests.projection.helpers import assert_promise, laplace, meets, rates, table


def rough(n=1500):
    """Four small groups, and predictors with ties: real rates with many local optima."""
    X, y, groups = table(n=n, groups=4)
    return X.round(1), y, groups


def anchors_for(notion, X, y, groups, theta):
    requirements = Projector(theta).demands([notion.on(X, y, groups)]).requirements
    return Anchors(
        requirements, (), theta, posterior_norm(theta, False), intersection([], X.shape[1])
    )


def vote(theta, X):
    return (theta @ X.T > 0).mean(axis=0) > 0.5


def most_differing(notion, X, y, groups):
    votes = []
    for seed in range(4):
        with threadpool_limits(1 + seed % 2, "blas"):
            found = Projector(laplace(X, y, 1000, seed=seed)).project([notion.on(X, y, groups)])
        assert_promise(notion, found.theta, X, y, groups)
        votes.append(vote(found.theta, X))
    return max(np.mean(a != b) for a in votes for b in votes)


def test_the_seed_changes_few_decisions_and_would_change_more_without_the_surrogate(monkeypatch):
    notion = fb.EqualizedOdds(max_gap=0.03)
    steady = most_differing(notion, *rough())
    monkeypatch.setattr(f"{surrogate.__module__}.SURROGATE", SurrogateSettings(long_move=2.0))
    assert steady <= 0.02 < most_differing(notion, *rough())


def test_the_surrogate_is_the_weighted_logistic_regression():
    X, y, groups = table(n=20_000)
    loss = fb.losses.Logistic(false_negative_cost=3)
    onto = fb.DemographicParity(max_gap=0.1).on(X, y, groups, loss=loss)
    draws = laplace_draws(Projector(laplace(X, y)).demands([onto]).requirements[0].cells)
    peer = LogisticRegression(C=1e9, fit_intercept=False, class_weight={0: 1, 1: 3}).fit(X, y)
    np.testing.assert_allclose(draws.mean(axis=0), peer.coef_[0], atol=2e-3)


def test_a_strong_prior_is_not_overruled_by_the_surrogate():
    X, y, groups = table()
    theta, notion = laplace(X, y), fb.DemographicParity(max_gap=0.05)
    own = anchors_for(notion, X, y, groups, theta)
    assert surrogate(own, False)[0] is not own
    theta[:, 4] = np.random.default_rng(0).normal(0.8, 1e-3, len(theta))
    own = anchors_for(notion, X, y, groups, theta)
    assert surrogate(own, False)[0] is own
    fair = Projector(theta).project([notion.on(X, y, groups)]).theta
    assert fair[:, 4].mean() == pytest.approx(0.8, abs=0.01)


def test_sharpening_mends_the_real_rates_with_a_short_move():
    X, y, groups = table(n=800, d=12)
    notion = fb.TruePositiveRateParity(max_gap=0.02)
    anchors = anchors_for(notion, X, y, groups, laplace(X, y))
    point = start = anchors.solve(anchors.centre, [np.array([0.02, -0.02])])
    assert not meets(notion, X @ start > 0, y, groups)
    fair = []
    for share in SEARCH.narrowings:
        point = anchors.sharpened(point, share, 0.5, polish=False)
        fair.append(meets(notion, X @ point > 0, y, groups))
    assert any(fair) and anchors.norm(point - start) < anchors.norm(start - anchors.centre) / 2


def test_counting_finds_a_fair_classifier_with_no_gradient():
    (X, y, groups), notion = table(), fb.DemographicParity(max_gap=0.05)
    anchors = anchors_for(notion, X, y, groups, laplace(X, y))
    start = (3 * anchors.first + anchors.centre) / 4
    decisions = X @ Shortlist(anchors, False).find(start) > 0
    assert meets(notion, decisions, y, groups) and not meets(notion, X @ start > 0, y, groups)
    assert np.mean(decisions == y) > np.mean((X @ anchors.first > 0) == y) - 0.01


@pytest.mark.parametrize(
    ("n", "max_gap", "faces", "spread"),
    [(20_000, 0.2, "open faces", (0.7, 1.0)), (600, 0.01, "confining faces", (0.0, 0.5))],
)
def test_the_stage_is_recorded_and_only_noisy_rates_confine_the_draws(n, max_gap, faces, spread):
    X, y, groups = table(n=n)
    onto = fb.DemographicParity(max_gap=max_gap).on(X, y, groups)
    [record] = Projector(laplace(X, y)).project([onto]).achieved
    assert record["stage"].endswith(faces) and spread[0] < record["spread_kept"] < spread[1]


def test_a_target_moves_the_vote_past_equality_and_leaves_the_draws_their_spread():
    X, y, groups = table(n=10_000)
    notion = fb.DemographicParity(max_gap=0.08)
    bound = notion.on(X, y, groups)
    for share in (0.5, -0.5):
        found = Projector(laplace(X, y)).project([bound], Tightening([Margin(notion, share)]))
        low, high = rates("selection_rate", vote(found.theta, X), y, groups)
        assert high - low == pytest.approx(share * 0.08, abs=0.012)
        assert found.achieved[0]["spread_kept"] > 0.7
        assert_promise(notion, found.theta, X, y, groups)


@pytest.mark.parametrize(("size", "others"), [(5, 0), (5, 2), (12, 8), (4, 9)])
def test_faces_that_are_opposite_but_for_rounding_steer_as_exact_opposites_do(size, others):
    rng = np.random.default_rng(0)
    for _ in range(20):
        normals, way = rng.standard_normal((1 + others, size)), 10 * rng.standard_normal(size)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        rest = cp.Variable(size)
        polar = [normals[0] @ rest == 0, normals @ rest <= 0]
        cp.Problem(cp.Minimize(cp.sum_squares(rest - way)), polar).solve(cp.CLARABEL)
        opposite = 4e-16 * rng.standard_normal(size) - normals[0]
        found = beyond_cone(np.vstack([normals, opposite]), way)
        np.testing.assert_allclose(found, rest.value, atol=1e-3)
