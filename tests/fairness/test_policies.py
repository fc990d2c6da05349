"""``by=``, floors and ceilings, against recounts and against audits of one column by itself."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairbayes as fb
from fairbayes.errors import ConstraintError, DataError, ParameterError
from tests.model.tables import draws_of, fit_of, people
from tests.projection.helpers import as_idata

BOTH = ["group", "job"]
TRAIN, TEST = (
    people(4000, seed).assign(
        z=lambda t: t["z"] + 0.6 * (t["job"] == "nurse"), site=np.arange(4000) % 2
    )
    for seed in (0, 1)
)
POLICY = [
    fb.DemographicParity(min_ratio=0.7, by="group"),
    fb.DemographicParity(max_gap=0.1, by="job"),
    fb.TruePositiveRateParity(max_gap=0.2, min_rate=0.6, by="group"),
]


@pytest.fixture(scope="module")
def fit():
    return fit_of(data=TRAIN, sensitive=BOTH)


@pytest.fixture(scope="module")
def fair(fit):
    return fit.project(POLICY)


def rates(fit, table, by):
    return table.assign(yes=fit.predict(table) == "yes").groupby(by)["yes"].mean()


def test_a_projection_keeps_each_clause_by_its_own_column(fit, fair):
    def figures(one):
        by_group, recall = (
            rates(one, TRAIN, "group"),
            rates(one, TRAIN.query("y == 'yes'"), "group"),
        )
        by_job = rates(one, TRAIN, "job")
        return [by_group.min() / by_group.max(), np.ptp(by_job), np.ptp(recall), recall.min()]

    ratio, gap, recall_gap, recall = figures(fair)
    assert ratio >= 0.7 and gap <= 0.1 and recall_gap <= 0.2 and recall >= 0.6
    assert figures(fit)[0] < 0.7 and figures(fit)[1] > 0.1
    np.testing.assert_allclose(fair.achieved["vote"], figures(fair))
    assert fair.achieved["measure"].tolist() == ["ratio", "gap", "gap", "lowest"]


def test_a_ceiling_holds_in_every_intersection(fit):
    fair = fit.project(fb.DemographicParity(max_rate=0.5))
    assert 0.47 < rates(fair, TRAIN, BOTH).max() <= 0.5 < rates(fit, TRAIN, BOTH).max()


def test_a_bound_notion_finds_its_column_by_name(fit):
    X, notion = fit.design(TRAIN).to_numpy(), POLICY[1]
    onto = notion.on(X, TRAIN["y"], TRAIN[BOTH], positive="yes")
    theta = fb.project(as_idata(draws_of(fit)), onto, var_names="theta").posterior["theta"]
    votes = (theta.to_numpy().reshape(-1, X.shape[1]) @ X.T > 0).mean(axis=0) > 0.5
    assert 0.07 < np.ptp(pd.Series(votes).groupby(TRAIN["job"]).mean()) <= 0.1


@pytest.mark.parametrize("control", [[], "site"])
@pytest.mark.parametrize("rule", ["vote", "posterior", "randomized"])
def test_a_verdict_is_that_of_an_audit_of_the_column_alone(fair, rule, control):
    rows = TEST.query("group == 'f' or job != 'smith'")  # An intersection may be absent.
    both, alone = (fair.audit(rows, sensitive=s, control=control, rule=rule) for s in (BOTH, "job"))
    options = {"max_gap": 0.1, "min_rate": 0.3, "exclude": "clerk"}
    for view in (lambda audit: audit, *([fb.Audit.adjusted] if control else [])):
        pooled = view(both).verdict(fb.DemographicParity(by="job", **options)).table
        assert pooled["by"].tolist() == ["job", "job"]
        own = view(alone).verdict(fb.DemographicParity(**options)).table
        pd.testing.assert_frame_equal(pooled.drop(columns="by"), own)


def test_so_is_that_of_given_scores_and_of_a_lazy_table(fit):
    chances, y = fit.predict_proba(TEST), TEST["y"] == "yes"
    for outcome, scores in ((y, chances), (TEST["x"], 40 + TEST["z"])):
        both, alone = (
            fb.audit_scores(outcome, scores, sensitive_features=TEST[s]) for s in (BOTH, "job")
        )
        pooled = both.verdict(fb.MeanPredictionParity(max_gap=0.1, by="job")).table
        own = alone.verdict(fb.MeanPredictionParity(max_gap=0.1)).table
        pd.testing.assert_frame_equal(pooled.drop(columns="by"), own)
    lazy, held = (fit.audit(t, rule="vote") for t in (dd.from_pandas(TEST, npartitions=3), TEST))
    pd.testing.assert_frame_equal(lazy.verdict(POLICY).table, held.verdict(POLICY).table)


def test_a_floor_is_judged_by_the_lowest_groups_own_interval():
    groups, yes = np.repeat(["a", "b"], 500), np.arange(1000) % 500 < np.repeat([300, 400], 500)
    audit = fb.audit(None, yes, sensitive_features=groups)
    verdicts = [audit.verdict(fb.DemographicParity(min_rate=low)) for low in (0.55, 0.58, 0.66)]
    assert verdicts == ["met", "inconclusive", "violated"]
    assert "a group's rate is too low" in verdicts[2].reason
    # Only the end that could show it broken allows for there being two groups.
    ends = stats.beta(300.5, 200.5).ppf([0.025, 1 - 0.0125])
    np.testing.assert_allclose(verdicts[0].table[["lower", "upper"]].iloc[0], ends)
    ceilings = [audit.verdict(fb.DemographicParity(max_rate=high)) for high in (0.85, 0.81, 0.7)]
    assert ceilings == ["met", "inconclusive", "violated"]


def test_a_certificate_and_a_frontier_are_those_of_the_column_alone(fit):
    alone = fit_of(data=TRAIN, sensitive="job")
    pooled, own = fit.certify(TEST, POLICY[1]), alone.certify(TEST, fb.DemographicParity())
    pd.testing.assert_frame_equal(pooled.rates.drop(columns="by"), own.rates)
    assert pooled.gap == own.gap
    frontier = fit.frontier(POLICY[1], [0.1], TEST, rule="vote").set_index("group")
    expected = rates(fit.project(POLICY[1]), TEST, "job")
    np.testing.assert_allclose(frontier["rate"][expected.index], expected)


def test_a_certificate_of_a_policy_bounds_every_clause_under_one_delta(fair):
    certificate, found = fair.certify(TEST, POLICY), rates(fair, TEST, "job")
    assert certificate.rates["by"].tolist() == ["group"] * 2 + ["job"] * 3 + ["group"] * 2
    # A third of delta goes to the rates, and is divided among the seven.
    for row in certificate.rates.query("by == 'job'").itertuples():
        ends = stats.binomtest(round(found[row.group] * row.n), row.n).proportion_ci(1 - 0.05 / 21)
        np.testing.assert_allclose([row.lower, row.upper], ends)
    gaps = [fair.certify(TEST, one).gap for one in POLICY]
    assert certificate.gap.estimate == max(one.estimate for one in gaps)
    assert "by='job'" in repr(certificate)


def test_a_frontier_replaces_only_the_clause_that_it_varies(fair):
    gaps = fair.frontier(fb.TruePositiveRateParity(by="group"), [0.3], rule="vote")
    assert gaps["rate"].min() >= 0.6
    by_group = fair.frontier(POLICY[0], [0.5], rule="vote")
    assert by_group["status"].tolist() == ["already met"] * 2
    floors = fair.frontier(fb.TruePositiveRateParity(min_rate=0.6, by="group"), [0.75], rule="vote")
    assert floors["lowest"].iloc[0] == floors["rate"].min() >= 0.75
    assert np.ptp(floors["rate"]) <= 0.2


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_means_are_pooled_by_their_rows(loss):
    table = TRAIN.assign(count=np.random.default_rng(0).poisson(np.exp(0.5 * TRAIN["z"])))
    table = table.query("group == 'f' or job != 'nurse' or site == 0")
    fit = fit_of("count ~ z + x", table, sensitive=BOTH, loss=loss, positive=None)
    fair = fit.project(fb.MeanPredictionParity(max_gap=0.15, by="job"))
    means = table.assign(mean=fair.predict(table)).groupby("job")["mean"].mean()
    assert 0.13 < np.ptp(means) <= 0.15
    assert fair.achieved["vote"].iloc[0] == pytest.approx(np.ptp(means))


@pytest.mark.parametrize("columns", [["sex", "race"], ["race", "sex"]])
def test_a_label_may_hold_an_ampersand(columns):
    table = pd.DataFrame({"sex": ["F", "M"] * 30, "race": ["Asian & Pacific", "White", "X"] * 20})
    yes = np.random.default_rng(0).random(60) < 0.5
    audit = fb.audit(None, yes, sensitive_features=table[columns])
    for by in columns:
        found = audit.verdict(fb.DemographicParity(max_gap=0.1, by=by)).table["estimate"]
        assert found[0] == pytest.approx(np.ptp(pd.Series(yes).groupby(table[by]).mean()))
    once = table.assign(race=table["race"].mask(table.index == 0, "A & B"))
    with pytest.raises(DataError, match="Rename that label"):
        fb.audit(None, yes, sensitive_features=once[columns]).verdict(
            fb.DemographicParity(max_gap=0.1, by="sex")
        )


def test_mistakes_are_refused(fit):
    with pytest.raises(ParameterError, match="sensitive columns are 'group', 'job'"):
        fit.project(fb.DemographicParity(max_gap=0.1, by="site"))
    with pytest.raises(ConstraintError, match="the groups are 'f', 'm'"):
        fit.project(fb.DemographicParity(max_gap=0.1, by="group", exclude="smith"))
    with pytest.raises(ParameterError, match="have no names"):
        fb.audit(None, TEST["z"] > 0, sensitive_features=TEST[BOTH].to_numpy()).verdict(POLICY[0])
    for options in ({"by": 3}, {"by": []}, {"min_rate": 60}, {"min_rate": 0.6, "max_rate": 0.5}):
        with pytest.raises(ParameterError):
            fb.DemographicParity(**options)
    for options in ({"by": "group"}, {"min_rate": 0.5}):
        with pytest.raises(ParameterError, match="project onto it afterwards"):
            fb.Penalty(fb.DemographicParity(**options), 1)


def test_a_column_is_found_whatever_its_case(fit):
    audit = fit.audit(TEST, rule="vote")
    loud, plain = (audit.verdict(fb.DemographicParity(max_gap=0.1, by=by)) for by in ("JOB", "job"))
    assert loud.table["estimate"][0] == plain.table["estimate"][0]


def test_one_column_means_the_same_however_it_is_given():
    notion = fb.DemographicParity(max_gap=0.1, min_rate=0.2, by=["sex"])
    assert repr(notion) == "DemographicParity(max_gap=0.1, min_rate=0.2, by='sex')"
    assert {notion} == {fb.DemographicParity(max_gap=0.1, min_rate=0.2, by="sex")}
