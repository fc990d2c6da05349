"""Parity of precision, whose cells the decisions make, from a verdict to a saved fit."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import precision_score

import fairbayes as fb
from fairbayes._cli import main
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.pairwise import bound_rates, chernoff_tail
from fairbayes._fairness.tolerance import Gap
from fairbayes._meet import choosing
from fairbayes._meet.forecast import Forecast
from fairbayes._projection.demands import Demands
from fairbayes._projection.draws import project_draws
from fairbayes._projection.totals import Cells
from fairbayes.errors import (
    CertificateError,
    ConvergenceWarning,
    DataWarning,
    InsufficientEvidenceError,
    ParameterError,
    UnreachableToleranceError,
)

NPV = fb.Rate("negative_predictive_value", among="predicted_negatives", event="correct")
QUIET = {"progressbar": False}


def people(n, seed):
    """Group b's scores are more spread, so its decisions are right more often."""
    rng = np.random.default_rng(seed)
    b = rng.random(n) < 0.5
    x, z = rng.normal(size=n) * (0.6 + 1.2 * b), rng.normal(size=n)
    y = rng.random(n) < expit(x + 0.5 * z - 0.3)
    return pd.DataFrame({"x": x, "z": z, "g": np.where(b, "b", "a"), "y": y.astype(int)})


TRAIN, TEST, EVERYONE = people(8000, 0), people(8000, 1), people(100_000, 2)


def precisions(table, decisions, label=1):
    decisions = np.asarray(decisions)
    return np.array(
        [
            precision_score(table.y[own], decisions[own], pos_label=label, zero_division=np.nan)
            for own in (table.g == "a", table.g == "b")
        ]
    )


@pytest.fixture(scope="module")
def fit():
    model = fb.Model("y ~ x + z + g", TRAIN, sensitive="g")
    with pytest.warns(ConvergenceWarning, match="ESS"):  # So few draws keep the tests quick.
        return model.sample(100, chains=2, cores=1, random_seed=0, **QUIET)


@pytest.fixture(scope="module")
def met(fit):
    return fit.meet(fb.PredictiveParity(max_gap=0.06), TEST, **QUIET)


def test_both_predictive_values_are_scikit_learns():
    decisions, weights = (TEST.x > 0.2).astype(int), np.arange(len(TEST)) % 3 + 1
    audit = fb.audit(TEST.y, decisions, sensitive_features=TEST.g, weights=weights)
    repeated = TEST.assign(decisions=decisions).loc[TEST.index.repeat(weights)].reset_index()
    for metric, label in (("precision", 1), ("negative_predictive_value", 0), (NPV, 0)):
        expected = precisions(repeated, repeated.decisions, label)
        np.testing.assert_allclose(audit.rate(metric)["estimate"], expected)
    wrong = fb.Rate("false_discovery_rate", among="predicted_positives", event="error")
    np.testing.assert_allclose(
        audit.rate(wrong)["estimate"], 1 - precisions(repeated, repeated.decisions)
    )
    assert audit.verdict(fb.PredictiveParity(max_gap=0.03)) == "violated"
    assert audit.verdict(fb.PredictiveParity(max_gap=0.3)) == "met"


def test_slopes_of_a_tightened_precision_are_its_differences():
    notion = fb.PredictiveParity(max_gap=0.05)
    bound = notion.on(np.column_stack([np.ones(len(TRAIN)), TRAIN.x, TRAIN.z]), TRAIN.y, TRAIN.g)
    cells, theta = Cells(bound.rows, Criterion(bound.loss)), np.array([-0.3, 1.0, 0.5])
    [plain] = Demands.of([(notion, cells)]).requirements
    factor, shift = np.array([1.1, 0.9]), np.array([0.1, 0])
    requirement = plain.mapped(plain.tolerance, factor, shift)

    def at(point):
        return requirement.linearised(*cells.smoothed.totals(point, 0.2))

    differences = [(at(theta + step)[0] - at(theta - step)[0]) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(at(theta)[1], np.transpose(differences), atol=1e-6)
    real = precisions(TRAIN, bound.rows.scores(theta) > 0)
    np.testing.assert_allclose(
        requirement.values(cells.real(theta[None]).vote), factor * real + shift
    )


@pytest.mark.parametrize(
    ("notion", "label"),
    [
        (fb.PredictiveParity(max_gap=0.03), 1),
        (fb.PredictiveParity(min_ratio=0.95), 1),
        (fb.RateParity(NPV, max_gap=0.03), 0),
    ],
)
def test_the_promise_is_kept_in_real_rates(fit, notion, label):
    def keeps(decisions):
        right = decisions * (TRAIN.y.to_numpy() == label)
        a, b = (right[..., own].sum(-1) / decisions[..., own].sum(-1) for own in members)
        low, high = np.minimum(a, b), np.maximum(a, b)
        return high - low <= notion.max_gap if notion.max_gap else low / high >= notion.min_ratio

    members, fair = [TRAIN.g == "a", TRAIN.g == "b"], fit.project(notion)
    each = (np.asarray(fair.scores(TRAIN)).reshape(-1, len(TRAIN)) > 0) == label
    assert not keeps(np.asarray(fit.predict(TRAIN)) == label)
    assert keeps(each).mean() >= 0.95
    assert keeps(each.mean(axis=0))
    assert keeps(np.asarray(fair.predict(TRAIN)) == label)
    assert (fair.predict(TRAIN) == TRAIN.y).mean() > (fit.predict(TRAIN) == TRAIN.y).mean() - 0.04


def never_b(table):
    """Scores under which group b never gets a yes."""
    noise = np.random.default_rng(0).normal(1, 0.05, (2, 50, 1))
    return noise * np.where(table.g == "b", -1.0, table.x)


def test_a_group_that_is_never_called_is_never_fair():
    fit = fb.from_scores(never_b, TRAIN, outcome="y", sensitive="g")
    anything = fb.PredictiveParity(max_gap=1)
    verdict = fit.audit(TEST, rule="vote").verdict(anything)
    assert verdict == "inconclusive"
    assert "'b' has no rows predicted positive" in verdict.reason
    certificate = fit.certify(TEST, notion=anything)
    assert certificate.vacuous
    assert np.isnan(certificate.gap.estimate)
    assert any("precision of 'b'" in note for note in certificate.notes)


def test_projection_gives_every_group_a_precision_or_says_that_it_cannot():
    table = TRAIN.assign(x=np.where(TRAIN.g == "b", TRAIN.x / 10 - 2, TRAIN.x))
    notion, draws = fb.PredictiveParity(max_gap=0.2), np.random.default_rng(0).normal(size=(99, 2))
    X = np.column_stack([table.x, table.g == "b"])
    theta = [1, 0] + 0.05 * draws
    assert np.isnan(precisions(table, X @ theta.mean(axis=0) > 0)[1])
    moved = project_draws(theta, [notion.on(X, table.y, table.g)]).theta
    assert np.ptp(precisions(table, (X @ moved.T > 0).mean(axis=1) > 0.5)) <= 0.2
    # Here no coefficient reaches group b.
    X = np.where(table.g == "b", 0, table.x)[:, None]
    with pytest.raises(UnreachableToleranceError, match="precision"):
        project_draws(theta[:, :1], [notion.on(X, table.y, table.g)])


def test_few_yeses_are_a_small_cell():
    X = np.column_stack([np.ones(len(TRAIN)), TRAIN.x])
    theta = [-1, 1] + 0.01 * np.random.default_rng(0).normal(size=(99, 2))
    rows = np.s_[:600]
    bound = fb.PredictiveParity(max_gap=0.2).on(X[rows], TRAIN.y[rows], TRAIN.g[rows])
    with pytest.warns(DataWarning, match=r"'a' \(predicted positives: \d+\)"):
        project_draws(theta, [bound])


def test_meet_holds_in_the_population(fit, met):
    assert np.ptp(precisions(EVERYONE, fit.predict(EVERYONE))) > 0.1
    assert np.ptp(precisions(EVERYONE, met.predict(EVERYONE))) <= 0.06
    rates, decisions = met.evidence.rates, met.predict(TEST)
    np.testing.assert_allclose(rates["estimate"], precisions(TEST, decisions))
    assert rates["n"].tolist() == [decisions[TEST.g == g].sum() for g in "ab"]
    assert "gap in precision is at most 0.06" in met.evidence.statement


def test_meet_names_a_group_without_a_yes(fit):
    rows = TEST[(TEST.g == "b") | (TEST.x + 0.5 * TEST.z < -1.5)]
    with pytest.raises(InsufficientEvidenceError, match="'a', with 0 predicted positives") as error:
        fit.meet(fb.PredictiveParity(max_gap=1), rows, **QUIET)
    assert error.value.best_bound == 1


@pytest.mark.parametrize("kind", [fb.PredictiveParity, fb.DemographicParity])
def test_the_order_of_the_tests_does_not_read_outcomes(fit, monkeypatch, kind):
    seen, best_order = [], Forecast.best_order
    monkeypatch.setattr(
        Forecast, "best_order", lambda self, *a: seen.append(a[0]) or best_order(self, *a)
    )
    notions = [kind(max_gap=0.5), fb.FalsePositiveRateParity(max_gap=0.5)]
    for rows in (TEST, TEST.assign(y=TEST.y * (TEST.index % 9 > 0), x=TEST.x + 0.2)):
        fit.meet(notions, rows, **QUIET)
    np.testing.assert_array_equal(*seen)


def test_a_plan_counts_only_the_rows_that_get_a_yes(fit, monkeypatch):
    policy, built, build = fb.PredictiveParity(max_gap=0.06), [], choosing.build_candidates
    few, many = fit.plan(policy, [300, 6000], **QUIET)["chance"]

    def build_once(request, bar):
        built.append(built[0] if built else build(request, bar))
        return built[0]

    monkeypatch.setattr(choosing, "build_candidates", build_once)
    repeats, passed = 60, 0
    for seed in range(10, 10 + repeats):
        with suppress(InsufficientEvidenceError):
            passed += fit.meet(policy, people(6000, seed), **QUIET).evidence is not None
    assert few < 0.05
    assert many == pytest.approx(passed / repeats, abs=2 * np.sqrt(many * (1 - many) / repeats))


def test_a_certificate_of_the_vote_is_clopper_and_pearsons(fit):
    certificate, decisions = fit.certify(TEST, notion=fb.PredictiveParity()), fit.predict(TEST) == 1
    for row in certificate.rates.itertuples():
        outcomes = TEST.y[decisions & (TEST.g == row.group)]
        ends = stats.binomtest(outcomes.sum(), len(outcomes)).proportion_ci(1 - 0.05 / 3 / 2)
        np.testing.assert_allclose([row.n, row.lower, row.upper], [len(outcomes), *ends])


def test_a_certificate_of_the_randomised_rule_holds_its_expected_precision(fit):
    found = fit.certify(TEST, notion=fb.PredictiveParity(), rule="randomized")

    def expected(table):
        shares = (np.asarray(fit.scores(table)) > 0).mean(axis=(0, 1))
        sums = table.assign(yes=shares, right=shares * table.y).groupby("g")[["yes", "right"]].sum()
        return sums.yes.to_numpy(), (sums.right / sums.yes).to_numpy()

    np.testing.assert_allclose(found.rates[["n", "estimate"]].T, expected(TEST))
    assert found.gap.lower <= np.ptp(expected(EVERYONE[:30_000])[1]) <= found.gap.upper
    n, mean, upper = found.rates.loc[0, ["n", "estimate", "upper"]]
    divergence = n * stats.entropy([mean, 1 - mean], [upper, 1 - upper])
    assert divergence == pytest.approx(1 - np.log(0.05 / 3 / 4))


@pytest.mark.parametrize("whole", [True, False])
def test_the_bound_is_wrong_no_more_often_than_its_level(whole):
    rng, repeats, level = np.random.default_rng(0), 200, 0.2
    # Of 60 rows a group, a few get a yes. Positives get one three times as often as negatives.
    y = rng.random((repeats, 2, 60)) < np.array([[0.5], [0.25]])
    shares = np.where(y, 0.6, 0.2) * rng.beta(0.3, 0.3, y.shape)
    decisions = rng.random(y.shape) < shares if whole else shares
    tail = level if whole else chernoff_tail(level, fb.PredictiveParity().rates[0])
    hits, n = (decisions * y).sum(axis=2) * 1.0, decisions.sum(axis=2) * 1.0
    bounds = [bound_rates(*one, Gap(1), tail, whole=whole)[0] for one in zip(hits, n, strict=True)]
    assert np.mean(np.less(bounds, 0.75 - 0.5)) <= level + 2 * np.sqrt(level * 0.8 / repeats)
    assert np.median(bounds) < 0.85


def test_what_cannot_work_is_refused_with_its_reason():
    with pytest.raises(ParameterError, match="no predicted positives in a group has no precision"):
        fb.Penalty(fb.PredictiveParity(), 1)
    with pytest.raises(ParameterError, match="event='correct'"):
        fb.Rate("yes", among="predicted_positives")
    model = fb.Model("y ~ x", TRAIN[:300], sensitive="g", loss="zero_one", standardize=False)
    with pytest.warns(ConvergenceWarning, match="A particle certificate stays valid"):
        fit = model.sample(50, chains=1, method="particles", random_seed=0, **QUIET)
    assert fit.certify().method == "particles"
    with pytest.raises(CertificateError, match="change with the classifier"):
        fit.certify(notion=fb.PredictiveParity())


def test_the_frontier_and_the_intervals_follow_precision(fit):
    frontier = fit.frontier(fb.PredictiveParity(), [0.03, 0.5], TEST, rule="vote")
    fair = fit.project(fb.PredictiveParity(max_gap=0.03))
    assert frontier["status"].tolist() == ["projected"] * 2 + ["already met"] * 2
    np.testing.assert_allclose(frontier["rate"][:2], precisions(TEST, fair.predict(TEST)))
    ends = fair.intervals(n_bootstrap=19, **QUIET)
    draws = fair.idata.posterior["coefficients"].quantile([0.025, 0.975], ("chain", "draw"))
    assert (ends["upper"] - ends["lower"]).sum() > 1.2 * np.diff(draws, axis=0).sum()


def test_evidence_survives_saving(met, tmp_path):
    met.save(tmp_path / "fit.nc")
    again = fb.load(tmp_path / "fit.nc")
    assert again.evidence.notions == (fb.PredictiveParity(max_gap=0.06),)
    pd.testing.assert_frame_equal(again.evidence.table, met.evidence.table)
    again.report(tmp_path / "report.html", EVERYONE[:3000])
    assert "gap in precision" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_command_line_names_it(tmp_path):
    TEST.assign(decisions=(TEST.x > 0).astype(int)).to_csv(
        path := tmp_path / "rows.csv", index=False
    )
    arguments = [
        "audit",
        str(path),
        "--outcome",
        "y",
        "--prediction",
        "decisions",
        "--sensitive",
        "g",
    ]
    arguments += ["--notion", "predictive-parity", "--check", "--max-gap"]
    assert [main([*arguments, gap]) for gap in ("0.03", "0.3")] == [3, 0]
