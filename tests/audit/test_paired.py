"""The cost's paired intervals, against scikit-learn, SciPy and populations with a known change."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import fairbayes as fb
from fairbayes._audit.paired import PairedMetric
from tests.report import examples
from tests.report.examples import GROUP, people
from tests.report.test_report import both


def test_the_auc_is_scikit_learns_with_ties_and_weights():
    rng = np.random.default_rng(0)
    y, weights = rng.integers(2, size=300), rng.integers(4, size=300)
    old, new = (np.round(size * y + rng.normal(size=300)) for size in (1.5, 0.7))
    found = PairedMetric.of_auc(y, old, new, weights).change("auc", 0.95)
    expected = [roc_auc_score(y, one, sample_weight=weights) for one in (old, new)]
    assert [found.before, found.after] == pytest.approx(expected)
    copies = [np.repeat(one, weights) for one in (y, old, new)]
    repeated = PairedMetric.of_auc(*copies, np.ones(weights.sum()))
    assert found[1:] == pytest.approx(repeated.change("auc", 0.95)[1:])
    assert np.isnan(PairedMetric.of_auc(0 * y, old, new, weights).change("auc", 0.95).change)


def test_the_change_in_mean_loss_has_scipys_paired_interval():
    rng = np.random.default_rng(0)
    (old, new), weights = rng.exponential(size=(2, 40)), rng.integers(1, 4, size=40)
    expected = stats.ttest_rel(np.repeat(new, weights), np.repeat(old, weights))
    found = PairedMetric.of_mean(old, new, weights).change("mean_loss", 0.9)
    assert (found.lower, found.upper) == pytest.approx(tuple(expected.confidence_interval(0.9)))


@pytest.mark.parametrize(("n", "angle"), [(100, 0.15), (1000, 0.15), (300, 0.8)])
def test_the_intervals_cover(n, angle):
    # The classes lie at -1/2 and 1/2 on one axis, and the new score turns away from that axis.
    rng, repeats, signal = np.random.default_rng(n), 1000, np.array([1, np.cos(angle)])
    truth = np.diff(stats.norm.cdf([signal / 2, signal / np.sqrt(2)])).ravel()
    ends = np.empty((repeats, 2, 2))
    for repeat in range(repeats):
        y, weights = rng.random(n) < 0.3, np.ones(n)
        old = y - 0.5 + rng.normal(size=n)
        new = np.cos(angle) * old + np.sin(angle) * rng.normal(size=n)
        right = [1.0 * ((one > 0) == y) for one in (old, new)]
        ends[repeat, 0] = PairedMetric.of_mean(*right, weights).change("accuracy", 0.95)[-2:]
        ends[repeat, 1] = PairedMetric.of_auc(y, old, new, weights).change("auc", 0.95)[-2:]
    coverage = ((ends[..., 0] <= truth) & (truth <= ends[..., 1])).mean(axis=0)
    print(n, angle, coverage)
    assert (coverage > 0.95 - 3 * np.sqrt(0.95 * 0.05 / repeats)).all()
    needed = 2 * 1.96 * ends.mean(axis=2).std(axis=0)
    assert (np.diff(ends).mean(axis=0).ravel() < 1.3 * needed).all()


def overall(cost):
    (row,) = [row for row in cost["changes"] if row["quantity"] == "all rows"]
    return row["before"], row["after"]


@pytest.mark.parametrize("rule", ["posterior", "vote"])
def test_the_report_pairs_the_audits_own_figures(rule, tmp_path):
    test = people(1)
    content, page = both(examples.fair(), tmp_path, test, rule=rule)
    accuracy, auc = content["cost"]["paired"]
    assert (accuracy["before"], accuracy["after"]) == pytest.approx(overall(content["cost"]))
    for stage, fit in (("before", examples.fit()), ("after", examples.fair())):
        scores = fit.scores(test).values.mean(axis=(0, 1))
        assert auc[stage] == pytest.approx(roc_auc_score(test["hired"] == "yes", scores))
    assert f"The AUC went from {auc['before']:.4g} to {auc['after']:.4g} (95%" in page.text

    model = fb.Model("proxy ~ skill + hired", people(0), sensitive=GROUP, loss="squared")
    fit = model.sample(400, cores=1, random_seed=0, progressbar=False)
    fair = fit.project(fb.MeanPredictionParity(max_gap=0.05))
    cost = both(fair, tmp_path, test, rule=rule)[0]["cost"]
    (loss,) = cost["paired"]
    assert (loss["before"], loss["after"]) == pytest.approx(overall(cost))


def test_a_change_of_sign_is_marked_and_a_convex_set_prevents_it(tmp_path):
    notion, fit = fb.DemographicParity(max_gap=0.1), examples.fit()
    reversed_proxy = fit.project(fb.ConvexSet(lambda b: [b[2] <= -0.1]), var_name="coefficients")
    content, page = both(reversed_proxy, tmp_path)
    table = content["coefficients"]["table"]
    assert [row["sign_changed"] for row in table[1:]] == [False, True]
    means = reversed_proxy.idata.posterior["coefficients"].mean(("chain", "draw"))
    assert [row["after"] for row in table] == pytest.approx(means.values)
    assert "'proxy'" in content["coefficients"]["summary"] in page.text
    signs = fb.ConvexSet(lambda b: [b[[1, 2]] >= 0])
    kept = fit.project([signs, notion], var_name="coefficients")
    assert not any(
        row["sign_changed"] for row in both(kept, tmp_path)[0]["coefficients"]["table"][1:]
    )


def test_the_coefficients_intervals_allow_for_the_set_or_say_that_they_do_not(tmp_path):
    notion, fit = fb.DemographicParity(max_gap=0.1), examples.fit()
    fair = fit.project(notion)
    content, page = both(fair, tmp_path)
    ends = [[row["after_lower"], row["after_upper"]] for row in content["coefficients"]["table"]]
    np.testing.assert_allclose(ends, fair.intervals(progressbar=False)[["lower", "upper"]])
    assert "include the uncertainty of the set" in page.text
    assert "too narrow" in both(fit.project(notion, norm=np.eye(3)), tmp_path)[1].text
