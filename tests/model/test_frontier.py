"""The frontier agrees with projecting and auditing one tolerance at a time."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import fairbayes as fb
from fairbayes.errors import ParameterError
from tests.projection.helpers import table

SAMPLING = dict(cores=1, random_seed=1, progressbar=False)


def frame(seed, **options):
    X, y, groups = table(n=2500, d=4, seed=seed, **options)
    return pd.DataFrame(X[:, 1:], columns=list("abc")).assign(
        y=y, group=np.array(["f", "m"])[groups]
    )


TRAIN, TEST = frame(0), frame(1)


@pytest.fixture(scope="module")
def fit():
    loss = fb.losses.Logistic(false_negative_cost=2)
    return fb.Model("y ~ a + b + c", TRAIN, sensitive="group", loss=loss).sample(500, **SAMPLING)


@pytest.mark.parametrize("rule", ["posterior", "vote", "randomized"])
def test_a_point_is_a_projection_and_its_audit(fit, rule):
    frontier = fit.frontier(fb.EqualizedOdds(), [0.08, 0.9], TEST, rule=rule)
    assert list(frontier.status.unique()) == ["projected", "already met"]
    assert set(frontier.rows) == {"held-out"} and frontier.attrs["loss_name"] == "mean_cost"
    point, fair = frontier[frontier.max_gap == 0.08], fit.project(fb.EqualizedOdds(max_gap=0.08))
    audit = fair.audit(TEST, rule=rule)
    np.testing.assert_allclose(
        point[["gap", "gap_lower", "gap_upper"]].iloc[0], audit.gap("equalized_odds")
    )
    for metric, part in point.groupby("metric"):
        expected = audit.rate(metric)[["estimate", "lower", "upper"]]
        np.testing.assert_allclose(part[["rate", "rate_lower", "rate_upper"]], expected)
    said = np.asarray(fair.vote_share(TEST))
    said = 1.0 * (said > 0.5) if rule == "vote" else said
    costs = pd.Series(np.where(TEST.y, 2 * (1 - said), said))
    assert point.loss.iloc[0] == pytest.approx(costs.mean())
    np.testing.assert_allclose(point.group_loss[:2], costs.groupby(TEST.group).mean())
    width = point.loss_upper.iloc[0] - point.loss_lower.iloc[0]
    assert width == pytest.approx(2 * 1.96 * costs.sem(), rel=0.12)


def test_fairness_costs_more_as_the_tolerance_tightens(fit):
    points = fit.frontier(fb.DemographicParity(), [0.03, 0.12, 0.25]).drop_duplicates("max_gap")
    assert points.loss.is_monotonic_decreasing and set(points.rows) == {"training"}
    assert (points.gap <= points.max_gap).all()
    np.testing.assert_allclose(points.gap, points.training_gap)


def test_threads_give_the_same_frontier(fit, monkeypatch):
    arguments = fb.EqualizedOdds(), [0.03, 0.05, 0.08, 0.9], TEST
    serial = fit.frontier(*arguments)
    monkeypatch.setattr("fairbayes._projection.projector._THREADED_SCORES", 0)
    pd.testing.assert_frame_equal(fit.frontier(*arguments), serial)


def test_unreachable_and_constant_points_are_marked():
    fit = fb.Model(
        "y ~ a", TRAIN.assign(a=TRAIN.a + 9.0 * (TRAIN.group == "m")), sensitive="group"
    ).sample(500, **SAMPLING)
    assert set(fit.frontier(fb.DemographicParity(), [0.001]).status) == {"near-constant"}
    fixed = fit.project(fb.ConvexSet(lambda t: [t == np.array([0.0, 1.0])]), var_name="theta")
    frontier = fixed.frontier(fb.DemographicParity(), [0.1])
    assert set(frontier.status) == {"unreachable"} and frontier.loss.isna().all()
    assert (frontier.training_gap > 0.9).all()


@pytest.mark.parametrize("notion", [fb.MeanPredictionParity(), fb.MeanScoreParity()])
def test_regression(notion):
    data = TRAIN.assign(y=TRAIN.a + TRAIN.c)
    fit = fb.Model("y ~ a + b", data, sensitive="group", loss="squared").sample(500, **SAMPLING)
    points = fit.frontier(notion, [0.5, 9], rule="vote").drop_duplicates("max_gap")
    assert list(points.status) == ["projected", "already met"]
    assert points.gap.iloc[0] == pytest.approx(0.5)
    assert points.loss.iloc[1] == pytest.approx(np.mean((fit.predict(data) - data.y) ** 2))
    assert points.loss_lower.iloc[0] > points.loss_upper.iloc[1]


def test_mistakes_get_named_errors(fit):
    for notion, gaps in (
        (fb.DemographicParity(), []),
        (fb.DemographicParity(), [0.1, -1]),
        (fb.DemographicParity(), [5]),
        (fb.MeanScoreParity(), [0.1]),
        ("demographic parity", [0.1]),
    ):
        with pytest.raises(ParameterError):
            fit.frontier(notion, gaps)


def test_values_are_ratios_for_a_notion_with_a_ratio(fit):
    frontier = fit.frontier(fb.DemographicParity(min_ratio=0.5), [0.05, 0.9], rule="vote")
    points = frontier.drop_duplicates("min_ratio")
    assert points["status"].tolist() == ["already met", "projected"] and "max_gap" not in frontier
    fits = fit, fit.project(fb.DemographicParity(min_ratio=0.9))
    for point, one in zip(points.itertuples(), fits, strict=True):
        rates = TRAIN.assign(yes=one.predict(TRAIN)).groupby("group")["yes"].mean()
        ratio = rates.min() / rates.max()
        assert point.ratio == point.training_ratio == pytest.approx(ratio)
        assert point.ratio_lower < ratio < point.ratio_upper and ratio >= point.min_ratio
    ax = fb.plot_frontier(frontier, ax=Figure().subplots())
    assert ax.get_xlabel().startswith("smallest selection rate over the largest")
    assert sorted(text.xy[0] for text in ax.texts) == points["ratio"].tolist()
    with pytest.raises(ParameterError, match="min_ratio is 80"):
        fit.frontier(fb.DemographicParity(min_ratio=0.8), [80])
