"""A harness that the search must pass and a weaker one must fail, and what the search reports."""

import re
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import fairbayes as fb
from fairbayes._convex.norms import posterior_norm
from fairbayes._convex.polyhedral import Polyhedron
from fairbayes._convex.region import intersection
from fairbayes._projection.margins import Margin, Tightening
from fairbayes._projection.projector import Projector
from fairbayes._projection.search import anchor, descent, search, surrogate
from fairbayes._projection.search.trial import beyond_cone
from fairbayes.errors import FairbayesWarning, UnreachableToleranceError
from tests.projection.helpers import assert_promise, laplace, meets, project, rates, table


def rough(n=1500):
    """Four small groups, and predictors with ties: real rates with many local optima."""
    X, y, groups = table(n=n, groups=4)
    return X.round(1), y, groups


def descent_for(notion, X, y, groups, theta):
    requirements = Projector(theta).demands([notion.on(X, y, groups)]).requirements
    return descent.Descent(
        requirements, (), theta, posterior_norm(theta, False), intersection([], X.shape[1])
    )


def vote(theta, X):
    return (theta @ X.T > 0).mean(axis=0) > 0.5


def two_predictors(n=4000):
    """The outcome depends on both, and the first all but gives the group away."""
    rng, groups = np.random.default_rng(0), np.arange(n) % 2
    X = np.column_stack([np.ones(n), rng.normal(2.0 * groups - 1), rng.normal(size=n)])
    return X, (rng.random(n) < expit(X @ [-0.5, 1.2, 1.0])).astype(int), groups


def most_accurate(policy, X, y, groups):
    """By trying every threshold at every degree."""
    best, cells = 0.0, np.eye(4)[2 * groups + y]
    for angle in np.linspace(0, 2 * np.pi, 360):
        called = cells[np.argsort(X[:, 1:] @ [np.cos(angle), np.sin(angle)])].cumsum(axis=0)
        sizes = called[-1]
        selected = (called[:, ::2] + called[:, 1::2]) / (sizes[::2] + sizes[1::2])
        recalls = called[:, 1::2] / sizes[1::2]
        is_fair = selected.min(axis=1) >= policy[0].min_ratio * selected.max(axis=1)
        is_fair &= np.ptp(recalls, axis=1) <= policy[1].max_gap
        right = called @ [-1, 1, -1, 1] + sizes[::2].sum()
        best = max(best, right[is_fair].max() / len(y))
    return best


@pytest.fixture(scope="module")
def most_lost():
    """The harness: the most accuracy that the search loses to an exhaustive one, over a grid."""
    X, y, groups = two_predictors()
    policies = [
        (fb.DemographicParity(min_ratio=ratio), fb.TruePositiveRateParity(max_gap=gap))
        for ratio in (0.6, 0.8, 0.9)
        for gap in (0.1, 0.04)
    ]
    best = np.array([most_accurate(policy, X, y, groups) for policy in policies])

    def run():
        projector, found = Projector(laplace(X, y)), []
        for policy in policies:
            theta = projector.project([one.on(X, y, groups) for one in policy]).theta
            for one in policy:
                assert_promise(one, theta, X, y, groups)
            found.append(np.mean(vote(theta, X) == y))
        # In standard errors of an accuracy.
        return np.max(best - found) / np.sqrt(0.25 / len(y))

    return run


def test_two_clauses_lose_little_to_an_exhaustive_search(most_lost):
    assert most_lost() < 2


def test_the_harness_fails_a_search_from_one_start_that_ignores_accuracy(most_lost, monkeypatch):
    monkeypatch.setattr(search, "first_round", lambda _, first, starts: {anchor.CENTRE: first})
    monkeypatch.setattr(descent, "DESCENT", replace(descent.DESCENT, risk_weight=0))
    assert most_lost() > 2


def test_a_result_far_below_the_binned_rule_is_not_returned_in_silence():
    X, y, groups = table(n=10_000)
    # Under this norm the cheapest way to parity is to weigh a weak predictor heavily.
    onto, norm = fb.DemographicParity(max_gap=0.1).on(X, y, groups), np.diag([30] * 4 + [1])
    [good] = Projector(laplace(X, y)).project([onto]).achieved
    with pytest.warns(FairbayesWarning, match="can be reached") as caught:
        poor = project(laplace(X, y), onto, norm=norm)
    loss, reachable = map(float, re.findall(r"0\.\d{4}", str(caught[0].message)))
    assert loss == pytest.approx(np.mean(vote(poor, X) != y), abs=1e-4)
    assert reachable == pytest.approx(good["loss"], abs=0.005) and loss > good["loss"] + 0.03


def test_the_error_names_the_clauses_that_conflict_and_what_each_could_reach():
    X, y, groups = table()
    floor, ceiling = fb.TruePositiveRateParity(min_rate=0.9), fb.DemographicParity(max_rate=0.4)
    policy = [fb.ErrorRateParity(max_gap=0.5), floor, ceiling]
    with pytest.raises(UnreachableToleranceError, match="these 2 clauses") as caught:
        project(laplace(X, y), [one.on(X, y, groups) for one in policy])
    message, reachable = str(caught.value), caught.value.best_gap
    assert repr(floor) in message and repr(ceiling) in message and "ErrorRate" not in message
    # The remedy works, and a clearly higher floor does not.
    looser = replace(floor, min_rate=reachable - 0.02)
    fair = Projector(laplace(X, y)).project([one.on(X, y, groups) for one in (looser, ceiling)])
    assert rates("true_positive_rate", vote(fair.theta, X), y, groups).min() >= looser.min_rate
    higher = replace(floor, min_rate=reachable + 0.03)
    with pytest.raises(UnreachableToleranceError):
        project(laplace(X, y), [one.on(X, y, groups) for one in (higher, ceiling)])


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
    monkeypatch.setattr(surrogate, "SURROGATE", replace(surrogate.SURROGATE, long_move=2.0))
    # Counting rescues the worst of those optima, so the control goes without that too.
    monkeypatch.setattr(search, "is_far_behind", lambda *_: False)
    assert steady <= 0.02 < most_differing(notion, *rough())


def test_the_surrogate_is_the_weighted_logistic_regression():
    X, y, groups = table(n=20_000)
    loss = fb.losses.Logistic(false_negative_cost=3)
    onto = fb.DemographicParity(max_gap=0.1).on(X, y, groups, loss=loss)
    draws = surrogate.laplace_draws(Projector(laplace(X, y)).demands([onto]).requirements[0].cells)
    peer = LogisticRegression(C=1e9, fit_intercept=False, class_weight={0: 1, 1: 3}).fit(X, y)
    np.testing.assert_allclose(draws.mean(axis=0), peer.coef_[0], atol=2e-3)


def test_a_strong_prior_is_not_overruled_by_the_surrogate():
    X, y, groups = table()
    theta, notion = laplace(X, y), fb.DemographicParity(max_gap=0.05)
    own = descent_for(notion, X, y, groups, theta)
    assert surrogate.guide(own, False)[0] is not own
    theta[:, 4] = np.random.default_rng(0).normal(0.8, 1e-3, len(theta))
    own = descent_for(notion, X, y, groups, theta)
    assert surrogate.guide(own, False)[0] is own
    fair = Projector(theta).project([notion.on(X, y, groups)]).theta
    assert fair[:, 4].mean() == pytest.approx(0.8, abs=0.01)


def test_counting_finds_a_fair_classifier_with_no_gradient():
    (X, y, groups), notion = table(), fb.DemographicParity(max_gap=0.05)
    problem = descent_for(notion, X, y, groups, laplace(X, y))
    smooth = anchor.first_look(problem, problem.centre)
    start = (3 * smooth + problem.centre) / 4
    decisions = X @ anchor.counted(problem, {"start": start}, ())[1] > 0
    assert meets(notion, decisions, y, groups) and not meets(notion, X @ start > 0, y, groups)
    assert np.mean(decisions == y) > np.mean((X @ smooth > 0) == y) - 0.01


@pytest.mark.parametrize(
    ("n", "max_gap", "faces", "spread"),
    [(20_000, 0.2, "open faces", (0.7, 1.0)), (600, 0.01, "confining faces", (0.0, 0.5))],
)
def test_the_ending_is_recorded_and_only_noisy_rates_confine_the_draws(n, max_gap, faces, spread):
    X, y, groups = table(n=n)
    onto = fb.DemographicParity(max_gap=max_gap).on(X, y, groups)
    found = Projector(laplace(X, y)).project([onto])
    [record] = found.achieved
    assert record["stage"].endswith(faces) and spread[0] < record["spread_kept"] < spread[1]
    assert record["loss"] == pytest.approx(np.mean(vote(found.theta, X) != y))
    # The groups' chances are linear here, so the binned rule gains only what it fits of the noise.
    assert record["yardstick"] == pytest.approx(record["loss"], abs=n**-0.5)


def test_a_wide_table_is_confined_by_faces_that_mostly_act_alone():
    X, y, groups = table(n=2000, d=80)
    theta, notion = laplace(X, y), fb.EqualizedOdds(max_gap=0.02)
    found = Projector(theta).project([notion.on(X, y, groups)])
    assert found.achieved[0]["stage"].endswith("confining faces")
    assert_promise(notion, found.theta, X, y, groups)
    (A, b), point = found.region.faces, cp.Variable(80)
    assert len(Polyhedron(A, b, found.norm).coupled) < len(b) / 5
    distance = cp.sum_squares(found.norm.inverse @ (point - theta[0]))
    cp.Problem(cp.Minimize(distance), [A @ point <= b]).solve(cp.CLARABEL)
    np.testing.assert_allclose(found.theta[0], point.value, atol=1e-5)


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
