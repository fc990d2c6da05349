"""The calibrated sets keep their promise in real 0-1 rates, counted independently."""

import tracemalloc
import warnings

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fairbayes as fb
from fairbayes._projection.totals import SmoothingSettings
from fairbayes.errors import (
    ConstraintError,
    DataWarning,
    FairbayesWarning,
    UnreachableToleranceError,
)
from tests.projection.helpers import (
    NOTIONS,
    achieved,
    as_idata,
    assert_promise,
    draws_of,
    laplace,
    meets,
    project,
    rates,
    table,
)

X, Y, GROUPS = table()
THETA = laplace(X, Y)
RADII = np.random.default_rng(5).uniform(0.3, 3, (len(THETA), 1))


@pytest.mark.parametrize("scale_free", [False, True])
@pytest.mark.parametrize("groups", [2, 4])
@pytest.mark.parametrize("by_ratio", [False, True])
@pytest.mark.parametrize("kind", NOTIONS)
def test_every_notion(kind, by_ratio, groups, scale_free):
    X, y, codes = table(groups=groups, intercept=-1.2 if kind is fb.ErrorRateParity else -0.3)
    theta = laplace(X, y) * (RADII if scale_free else 1)
    notion = kind(min_ratio=0.9) if by_ratio else kind(max_gap=0.04)
    assert meets(notion, 1.0 * (theta @ X.T > 0), y, codes).mean() < 0.5
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "The set leaves the draws|.* can be reached")
        onto = notion.on(X, y, codes, scale_free=scale_free)
        found = fb.project(as_idata(theta), onto, var_names="theta")
    narrowed = [one for one in caught if "nearly one model" in str(one.message)]
    record = achieved(found)[0]
    assert len(narrowed) == (record["spread_kept"] < 0.1)
    lead = record["loss"] - record["yardstick"]
    assert len(caught) - len(narrowed) == (lead > 0.025 + 1.5 / len(y) ** 0.5)
    # Only there does the best fair rule need a threshold that no straight line comes near.
    assert len(caught) == len(narrowed) or (kind is fb.EqualizedOdds and groups == 4)
    fair = draws_of(found)
    assert_promise(notion, fair, X, y, codes)
    assert np.mean((fair @ X.T > 0) == y) > max(y.mean(), 1 - y.mean()) + 0.02


@pytest.mark.parametrize("norm", ["posterior", "euclidean", np.diag([1.0, 2, 3, 4, 5])])
def test_the_faces_move_no_further_than_needed_and_the_record_is_true(norm):
    notion = fb.DemographicParity(max_gap=0.1003)  # no draw's gap can tie with it
    fair = fb.project(as_idata(THETA), notion.on(X, Y, GROUPS), var_names="theta", norm=norm)
    share = assert_promise(notion, draws_of(fair), X, Y, GROUPS)
    said = 1.0 * (draws_of(fair) @ X.T > 0)
    gaps = np.ptp(rates("selection_rate", said, Y, GROUPS), axis=0)
    assert np.quantile(gaps, 0.95) > 0.097
    [record] = achieved(fair)
    assert record["share_of_draws"] == share and record["spread_kept"] > 0.7
    for name, decisions in (("gibbs", said.mean(axis=0)), ("vote", said.mean(axis=0) > 0.5)):
        assert record[name] == pytest.approx(np.ptp(rates("selection_rate", decisions, Y, GROUPS)))


def test_a_posterior_that_keeps_the_promise_is_returned_as_it_is():
    loose = fb.DemographicParity(max_gap=0.6).on(X, Y, GROUPS)
    np.testing.assert_array_equal(project(THETA, loose), THETA)
    tight = fb.EqualizedOdds(max_gap=0.04).on(X, Y, GROUPS)
    once = project(THETA, tight)
    np.testing.assert_array_equal(project(once, tight), once)
    np.testing.assert_array_equal(project(THETA, tight), once)


def test_a_tolerance_that_barely_binds_barely_moves_the_draws():
    X, y, groups = table(n=20_000)
    theta = laplace(X, y)
    gaps = np.ptp(rates("selection_rate", theta @ X.T > 0, y, groups), axis=0)
    onto = fb.DemographicParity(max_gap=np.quantile(gaps, 0.7)).on(X, y, groups)
    result = fb.project(as_idata(theta), onto, var_names="theta").projection
    assert 0.1 < result["moved"].mean() < 0.6
    assert result["distance"].mean() < 0.5


def test_a_scale_free_posterior_lands_on_a_cone_without_shrinking():
    onto, theta = fb.DemographicParity(max_gap=0.15).on(X, Y, GROUPS), THETA * RADII
    marked = draws_of(fb.project(as_idata(theta, scale_free=1), onto, var_names="theta"))
    assert (np.linalg.norm(marked, axis=1) > 0.8 * np.linalg.norm(theta, axis=1)).all()
    # The map is positively homogeneous, as only projections onto cones are.
    shuffled = fb.project(as_idata(THETA * RADII[::-1], scale_free=1), onto, var_names="theta")
    np.testing.assert_allclose(draws_of(shuffled) / RADII[::-1], marked / RADII, atol=1e-4)


def test_a_wide_scale_free_posterior_keeps_a_direction_for_every_draw():
    X, y, groups = table(n=300)
    theta = laplace(X, y).mean(axis=0) + np.random.default_rng(0).normal(0, 1.2, (1000, 5))
    notion = fb.FalsePositiveRateParity(max_gap=0.1)
    with pytest.warns(FairbayesWarning, match="nearly one model"):
        fair = project(theta, notion.on(X, y, groups, scale_free=True))
    assert np.linalg.norm(fair, axis=1).min() > 1e-3
    assert_promise(notion, fair, X, y, groups)
    assert np.mean(((fair @ X.T > 0).mean(axis=0) > 0.5) == y) > 0.65


def test_draws_confined_to_nearly_one_model_warn():
    X, y, groups = table(n=600)
    theta = laplace(X, y)
    with pytest.warns(FairbayesWarning, match="nearly one model"):
        fair = project(theta, fb.EqualizedOdds(max_gap=0.005).on(X, y, groups))
    assert (fair.std(axis=0) < 0.3 * theta.std(axis=0)).all()


def test_several_notions_and_a_notion_of_ones_own():
    missed = fb.Rate("false_negative_rate", among="positives", event="negative")
    notions = [fb.RateParity(missed, min_ratio=0.8), fb.DemographicParity(max_gap=0.08)]
    fair = project(THETA, [notion.on(X, Y, GROUPS) for notion in notions])
    for notion in notions:
        assert_promise(notion, fair, X, Y, GROUPS)


def test_intersections_and_notions_on_different_columns():
    other, notion = (X[:, 3] > 0).astype(int), fb.DemographicParity(max_gap=0.05)
    crossed = project(THETA, notion.on(X, Y, [GROUPS, other]))
    assert_promise(notion, crossed, X, Y, 2 * GROUPS + other)
    apart = project(THETA, [notion.on(X, Y, GROUPS), notion.on(X, Y, other)])
    for groups in (GROUPS, other):
        assert_promise(notion, apart, X, Y, groups)


def test_many_groups_share_one_band():
    X, y, groups = table(n=12_000, groups=24)
    notion = fb.DemographicParity(max_gap=0.15)
    assert_promise(notion, project(laplace(X, y), notion.on(X, y, groups)), X, y, groups)


def test_weights_count_rows_and_an_offset_is_part_of_the_score():
    weights, offset = (
        np.random.default_rng(0).integers(4, size=len(Y)) * (1 + Y * GROUPS),
        0.4 * GROUPS,
    )
    notion = fb.DemographicParity(max_gap=0.03)
    # The draws were fitted without either, so they move far.
    with pytest.warns(fb.errors.FairbayesWarning, match="of their spread"):
        fair = project(THETA, notion.on(X, Y, GROUPS, weights=weights, offset=offset))
    repeated = (np.repeat(one, weights, axis=0) for one in (X, Y, GROUPS, offset))
    assert_promise(notion, fair, *repeated)


# Under the equal costs that are assumed, the right threshold is no better than a constant.
@pytest.mark.filterwarnings("ignore::fairbayes.errors.TrivialClassifierWarning")
def test_the_threshold_of_unstated_costs_is_kept():
    X, y, groups = table(n=10_000)
    costs = np.where(y > 0, 5.0, 1.0)
    theta = laplace(X, y, weights=costs)
    onto = fb.DemographicParity(max_gap=0.03)
    stated = onto.on(X, y, groups, loss=fb.losses.Logistic(false_negative_cost=5))
    for bound in (stated, onto.on(X, y, groups)):
        said = project(theta, bound) @ X.T > 0
        assert said.mean() > (theta @ X.T > 0).mean() - 0.03
        assert np.mean(costs * (said != y)) < np.mean(y == 0) - 0.025


def test_steering_by_the_risk_beats_the_nearest_fair_point():
    X, y, groups = table(n=20_000, intercept=-1.5)
    theta = laplace(X, y)
    onto = fb.EqualizedOdds(max_gap=0.02).on(X, y, groups)
    steered, nearest = (
        np.mean((project(theta, onto, norm=norm) @ X.T > 0) != y)
        for norm in ("posterior", np.linalg.inv(np.cov(theta.T)))
    )
    assert steered < nearest


def test_with_a_curved_set_and_with_cvxpy():
    notion, theta = fb.DemographicParity(max_gap=0.1), THETA[:60]
    onto = notion.on(X, Y, GROUPS)
    fair = project(theta, [onto, fb.ConvexSet(lambda t: [cp.norm(t) <= 0.8])])
    assert_promise(notion, fair, X, Y, GROUPS)
    assert np.linalg.norm(fair, axis=1).max() == pytest.approx(0.8)
    np.testing.assert_allclose(
        project(theta, onto, solver="cvxpy"), project(theta, onto), atol=1e-6
    )


def test_an_unreachable_tolerance_reports_the_best_gap():
    # Without an intercept there are just two classifiers, with the same gap.
    x = X[:, 1:2]
    gap = np.ptp(rates("selection_rate", x[:, 0] > 0, Y, GROUPS))
    onto = [fb.DemographicParity(max_gap=0.01).on(x, Y, GROUPS), fb.ConvexSet(lambda t: [t >= 0.1])]
    with pytest.raises(UnreachableToleranceError, match=f"{gap:.4g}") as caught:
        project(laplace(x, Y), onto)
    assert caught.value.best_gap == pytest.approx(gap)


def test_small_and_empty_cells_are_named_and_can_be_left_out():
    groups = np.array(["a", "b"], dtype=object)[GROUPS]
    groups[np.flatnonzero(Y == 1)[:7]] = "rare"
    with pytest.warns(DataWarning, match=r"'rare' \(positives: 7\).*exclude=\['rare'\]"):
        project(THETA, fb.TruePositiveRateParity(max_gap=0.2).on(X, Y, groups))
    with pytest.raises(ConstraintError, match=r"'rare': no negatives.*exclude=\['rare'\]"):
        project(THETA, fb.EqualizedOdds(max_gap=0.05).on(X, Y, groups))
    notion, kept = fb.EqualizedOdds(max_gap=0.05, exclude="rare"), groups != "rare"
    assert_promise(notion, project(THETA, notion.on(X, Y, groups)), X[kept], Y[kept], groups[kept])
    for exclude, message in (("rear", "'rear'"), (["rare", "a"], "fewer than two")):
        with pytest.raises(ConstraintError, match=message):
            project(THETA, fb.EqualizedOdds(max_gap=0.05, exclude=exclude).on(X, Y, groups))


def test_a_large_table_is_sampled_for_the_search_and_never_held_for_every_draw(monkeypatch):
    monkeypatch.setattr(
        "fairbayes._projection.totals.SMOOTHING", SmoothingSettings(most_smoothed_rows=5000)
    )
    X, y, groups = table(n=60_000)
    theta, notion = laplace(X, y, draws=1000), fb.FalsePositiveRateParity(max_gap=0.02)
    project(THETA, fb.ConvexSet(lambda t: [t <= 0]))  # loads the kernel
    tracemalloc.start()
    fair = project(theta, notion.on(X, y, groups))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(y) * len(theta) / 2
    met = [meets(notion, block @ X.T > 0, y, groups) for block in np.split(fair, 10)]
    assert np.mean(met) >= 0.95


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10_000),
    n=st.sampled_from([40, 150, 600]),
    groups=st.integers(2, 5),
    d=st.integers(3, 8),
    kind=st.sampled_from(NOTIONS),
    tolerance=st.sampled_from(
        [{"max_gap": gap} for gap in (0, 0.01, 0.05, 0.2)] + [{"min_ratio": r} for r in (0.8, 1)]
    ),
    shape=st.sampled_from(["plain", "rare", "ties", "collinear", "units"]),
    scale_free=st.booleans(),
    norm=st.sampled_from(["posterior", "euclidean"]),
)
def test_the_promise_holds_or_a_named_error_is_raised(
    seed, n, groups, d, kind, tolerance, shape, scale_free, norm
):
    X, y, codes = table(n, groups, d, seed, intercept=-2.5 if shape == "rare" else 0.0)
    X = {"ties": X.round(), "collinear": np.column_stack([X, X[:, 1]])}.get(shape, X)
    theta, notion = laplace(X, y, 100, seed=seed), kind(**tolerance)
    if shape == "units":
        units = np.geomspace(1, 1e5, d)
        X, theta = X * units, theta / units
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FairbayesWarning)
        try:
            fair = project(theta, notion.on(X, y, codes, scale_free=scale_free), norm=norm)
        except UnreachableToleranceError as error:
            # A constant classifier meets every other notion.
            assert kind is fb.ErrorRateParity
            assert (notion.max_gap or 0) < error.best_gap < (
                notion.min_ratio or 1
            ) + 1e-9 or not error.best_gap
        except ConstraintError:
            assert min(np.bincount(2 * codes + y, minlength=2 * groups)) == 0
        else:
            assert_promise(notion, fair, X, y, codes)
