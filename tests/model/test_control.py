"""``control=``: groups are compared within each stratum only, by everything that a fit does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from fairlearn import metrics
from scipy import stats
from scipy.special import expit
from sklearn.metrics import precision_score

import fairbayes as fb
from fairbayes._base.stacks import make_idata
from fairbayes._cli import main
from fairbayes.errors import (
    CertificateError,
    ConstraintError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    InsufficientEvidenceError,
    ParameterError,
)

QUIET = {"progressbar": False}
STRATA = ["high", "low"]
FORMULA = "y ~ x + sex * job"


def people(n, seed):
    """Men mostly have the job that is mostly accepted. Within a job, the lead changes sides."""
    rng = np.random.default_rng(seed)
    high = rng.random(n) < 0.5
    male = rng.random(n) < np.where(high, 0.7, 0.3)
    x = rng.normal(size=n) + 0.4 * (male == high)
    score = 1.5 * x + np.where(high, 0.6, -1.2)
    return pd.DataFrame(
        {
            "x": x,
            "sex": np.where(male, "m", "f"),
            "job": np.where(high, "high", "low"),
            "y": (rng.random(n) < expit(score)).astype(int),
            "pay": 10 + score + rng.normal(size=n),
            "claims": rng.poisson(np.exp(score / 2)),
        }
    )


TRAIN, TEST, EVERYONE = people(5000, 0), people(8000, 1), people(100_000, 2)
POLICY = fb.DemographicParity(max_gap=0.06)


def frame(table, said, metric=metrics.selection_rate):
    return metrics.MetricFrame(
        metrics=metric,
        y_true=table.y,
        y_pred=np.asarray(said),
        sensitive_features=table.sex,
        control_features=table.job,
    )


def means(table, said):
    """Of shape (jobs, sexes)."""
    return pd.Series(np.asarray(said), table.index).groupby([table.job, table.sex]).mean().unstack()


def gaps(table, said):
    return np.ptp(means(table, said).to_numpy(), axis=1)


def sampled(formula=FORMULA, table=TRAIN, **options):
    model = fb.Model(formula, table, **{"sensitive": "sex", "control": "job", **options})
    with pytest.warns(ConvergenceWarning, match="ESS"):  # So few draws keep the tests quick.
        return model.sample(100, chains=2, cores=1, random_seed=0, **QUIET)


@pytest.fixture(scope="module")
def fit():
    return sampled()


@pytest.fixture(scope="module")
def met(fit):
    return fit.meet(fb.DemographicParity(max_gap=0.09), TEST, **QUIET)


def test_a_fits_audit_is_fairlearns_with_control_features(fit):
    audit, theirs = fit.audit(TEST, rule="vote"), frame(TEST, fit.predict(TEST))
    np.testing.assert_allclose(audit.rate("selection_rate")["estimate"], theirs.by_group)
    assert audit.gap("selection_rate").estimate == pytest.approx(theirs.difference().max())
    assert "job: 'high', 'low'" in repr(fit)


@pytest.mark.parametrize(
    ("notion", "metric"),
    [
        (fb.DemographicParity(max_gap=0.03), metrics.selection_rate),
        (fb.TruePositiveRateParity(min_ratio=0.95), metrics.true_positive_rate),
        (fb.PredictiveParity(max_gap=0.01), precision_score),
    ],
)
def test_projection_holds_each_stratum_and_leaves_the_strata_apart(fit, notion, metric):
    fair = fit.project(notion)
    theirs, achieved = frame(TRAIN, fair.predict(TRAIN), metric), fair.achieved
    reached = theirs.difference() if notion.max_gap else theirs.ratio()
    assert achieved["stratum"].tolist() == STRATA
    np.testing.assert_allclose(achieved["vote"], reached)
    assert all(reached <= notion.max_gap if notion.max_gap else reached >= notion.min_ratio)
    assert achieved["share_of_draws"].min() >= 0.95
    assert means(TRAIN, fair.predict(TRAIN)).diff().loc["low"].max() < -0.2
    assert "in stratum 'low'" in repr(fair)


def test_most_draws_keep_all_the_strata_at_once(fit):
    said = np.asarray(fit.project(POLICY).scores(TRAIN)).reshape(-1, len(TRAIN)) > 0
    rates = pd.DataFrame(said.T).groupby([TRAIN.job, TRAIN.sex]).mean().to_numpy()
    assert gaps(TRAIN, fit.predict(TRAIN)).min() > 0.1
    assert (np.ptp(rates.reshape(2, 2, -1), axis=1).max(axis=0) <= 0.06).mean() >= 0.95


@pytest.mark.parametrize(("outcome", "loss"), [("pay", "squared"), ("claims", "poisson")])
def test_mean_predictions_are_held_within_strata(outcome, loss):
    fit = sampled(f"{outcome} ~ x + sex * job", loss=loss)
    fair = fit.project(fb.MeanPredictionParity(max_gap=0.1))
    assert gaps(TRAIN, fit.predict(TRAIN)).min() > 0.15
    np.testing.assert_allclose(fair.achieved["vote"], gaps(TRAIN, fair.predict(TRAIN)))
    assert fair.achieved["vote"].max() <= 0.1
    assert fair.convex_set.description.count("MeanPredictionParity") == 1
    assert np.isfinite(fair.intervals(n_bootstrap=19, **QUIET)).all(axis=None)
    met = fit.meet(fb.MeanPredictionParity(max_gap=0.2), TEST, **QUIET)
    np.testing.assert_allclose(met.evidence.table["estimate"], gaps(TEST, met.predict(TEST)))
    assert gaps(EVERYONE, met.predict(EVERYONE)).max() <= 0.2


def test_meet_shows_every_stratum(met):
    evidence, theirs = met.evidence, frame(TEST, met.predict(TEST))
    assert gaps(EVERYONE, met.predict(EVERYONE)).max() <= 0.09
    assert evidence.table["stratum"].tolist() == STRATA
    np.testing.assert_allclose(evidence.table["estimate"], theirs.difference())
    rates = evidence.rates.set_index(["stratum", "group"])["estimate"]
    assert rates.to_dict() == pytest.approx(theirs.by_group.to_dict())
    assert evidence.gap.estimate == pytest.approx(theirs.difference().max())
    assert evidence.statement.count("at most 0.09") == 1
    assert "in each stratum of the population" in evidence.statement


def test_strata_need_more_rows(fit):
    pooled = sampled(control=None).plan(POLICY, 4000, **QUIET)
    within = fit.plan(POLICY, [4000, 40_000], **QUIET)
    assert pooled["chance"].iloc[0] > within["chance"].iloc[0] + 0.2
    assert within["chance"].iloc[1] > 0.8


def test_a_certificate_pays_for_every_cell_and_bounds_the_worst_stratum(fit):
    certificate, said = fit.certify(TEST, notion=POLICY), fit.predict(TEST)
    for row in certificate.rates.itertuples():
        own = said[(TEST.job == row.stratum) & (TEST.sex == row.group)]
        ends = stats.binomtest(own.sum(), len(own)).proportion_ci(1 - 0.05 / 3 / 4)
        np.testing.assert_allclose([row.lower, row.upper], ends)
    estimate, lower, upper = certificate.gap
    assert estimate == pytest.approx(frame(TEST, said).difference().max())
    assert 0.05 < lower <= gaps(EVERYONE, fit.predict(EVERYONE)).max() <= upper < 0.25
    assert "stratum" in repr(certificate)


def test_a_bound_on_the_training_rows_is_within_strata_too():
    model = fb.Model(FORMULA, TRAIN, sensitive="sex", control="job", split=0.4)
    with pytest.warns(ConvergenceWarning, match="A particle certificate stays valid"):
        fit = model.sample(50, chains=1, method="particles", random_seed=0, **QUIET)
    fair = fit.project(POLICY)
    within = fair.achieved.query("rows == 'training'")["randomized"]
    assert fair.certify().gap.estimate == pytest.approx(within.max())


def test_held_out_rows_that_lack_a_group_in_a_stratum_show_nothing(fit):
    rows, anything = TEST.query("job == 'low' or sex == 'm'"), fb.DemographicParity(max_gap=0.99)
    assert fit.audit(rows, rule="vote").verdict(anything) == "inconclusive"
    with pytest.raises(InsufficientEvidenceError, match=r"stratum 'high'.* 'f', with 0 rows"):
        fit.meet(anything, rows, **QUIET)
    certificate = fit.certify(rows, notion=anything)
    assert certificate.gap.upper == 1
    assert any("'f' in stratum 'high'" in note for note in certificate.notes)


def test_training_rows_that_lack_a_group_in_a_stratum_are_named():
    with pytest.warns(DataWarning, match="no rows of 'f in high'"):
        fit = sampled("y ~ x + job", TRAIN.query("job == 'low' or sex == 'm'"))
    attempts = (fit.project, lambda one: fit.meet(one, TEST), lambda one: fit.plan(one, 100))
    for attempt in attempts:
        with pytest.raises(ConstraintError, match="'f' in stratum 'high': no rows"):
            attempt(POLICY)


def test_exclude_names_a_group_in_every_stratum():
    table = TRAIN.assign(sex=TRAIN.sex.mask((TRAIN.index < 40) & (TRAIN.job == "low"), "x"))
    with pytest.warns(DataWarning, match="'x in high'"):
        fit = sampled("y ~ x + job * I(sex == 'm')", table)
    with pytest.raises(ConstraintError, match=r"exclude=\['x'\]"):
        fit.project(POLICY)
    said, kept = (
        fit.project(fb.DemographicParity(max_gap=0.06, exclude="x")).predict(table),
        table.sex != "x",
    )
    assert gaps(table[kept], said[kept]).max() <= 0.06


def test_mistakes_are_refused(fit):
    penalty = fb.Penalty(fb.DemographicParity(), 1)
    mistakes = {
        "both sensitive and control": {"control": "sex"},
        "both the outcome and control": {"control": "y"},
        "Name the groups' column": {"sensitive": None},
        "takes a column's name": {"control": TRAIN.job},
        "only within strata": {"penalty": penalty},
    }
    for message, options in mistakes.items():
        with pytest.raises(ParameterError, match=message):
            sampled(**options)
    with pytest.raises(CertificateError, match="within strata"):
        fit.certify(TEST, notion=penalty)
    blind = sampled("y ~ x")
    assert len(blind.predict(TEST[["x"]])) == len(TEST)
    with pytest.raises(DataError, match="control="):
        blind.certify(TEST.drop(columns="job"))
    with pytest.raises(DataError, match="'new'"):
        blind.certify(TEST.assign(job="new"))


def test_the_frontier_has_a_row_for_each_stratum_and_group(fit, met):
    frontier = fit.frontier(fb.DemographicParity(), [0.06, 0.5], TEST, rule="vote")
    theirs = frame(TEST, fit.project(POLICY).predict(TEST))
    first = frontier.query("max_gap == 0.06").set_index(["stratum", "group"])
    assert first["rate"].to_dict() == pytest.approx(theirs.by_group.to_dict())
    assert first["gap"].iloc[0] == pytest.approx(theirs.difference().max())
    assert len(fb.plot_frontier(frontier, kind="rates").lines) == 4
    star = fb.plot_frontier(frontier, chosen=met).lines[-1]
    assert star.get_xdata()[0] == pytest.approx(met.evidence.gap.estimate)


def test_strata_survive_saving(met, tmp_path):
    met.save(path := tmp_path / "fit.nc")
    again = fb.load(path, data=TRAIN)
    pd.testing.assert_frame_equal(again.achieved, met.achieved)
    for name in ("table", "rates"):
        pd.testing.assert_frame_equal(getattr(again.evidence, name), getattr(met.evidence, name))
    assert again.certify(EVERYONE[:3000]).gap == met.certify(EVERYONE[:3000]).gap
    again.report(tmp_path / "report.html", EVERYONE[:3000])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    tests = page.partition('<section id="evidence">')[2].partition("</table>")[0]
    assert all(stratum in tests.partition("<tbody>")[2] for stratum in STRATA)


def test_a_file_that_is_never_written_again_keeps_its_strata():
    folder = Path(__file__).parent / "version_2"
    fit, rows = fb.load(folder / "strata.nc"), pd.read_csv(folder / "strata.csv")
    assert fit.predict(rows).tolist() == rows["predicted"].tolist()
    assert fit.evidence.table["stratum"].tolist() == STRATA
    assert fit.certify(rows).gap.estimate == pytest.approx(gaps(rows, rows["predicted"]).max())


def design(table):
    male, high = table.sex == "m", table.job == "high"
    return np.column_stack([np.ones(len(table)), table.x, male, high, male & high])


THETA = [-1.2, 1.5, 0, 1.8, 0] + 0.08 * np.random.default_rng(0).normal(size=(2, 100, 5))


def posterior():
    return make_idata({"posterior": xr.Dataset({"b": (("chain", "draw", "b_dim_0"), THETA)})})


def test_a_bound_notion_takes_strata():
    idata = posterior()
    notion = POLICY.on(design(TRAIN), TRAIN.y, TRAIN.sex, control=TRAIN.job)
    moved = fb.project(idata, notion, var_names=["b"]).posterior["b"].values.reshape(-1, 5)
    assert gaps(TRAIN, (design(TRAIN) @ moved.T > 0).mean(axis=1) > 0.5).max() <= 0.06
    with pytest.raises(DataError, match="control has 10"):
        POLICY.on(design(TRAIN), TRAIN.y, TRAIN.sex, control=TRAIN.job[:10])


def test_other_models_take_strata(tmp_path):
    def scores(table):
        return THETA @ design(table).T

    with pm.Model() as model:
        pm.Deterministic("eta", pm.Data("X", design(TRAIN)) @ pm.Normal("b", shape=5))
    idata = posterior()
    roles = {"outcome": "y", "sensitive": "sex", "control": "job"}
    reading = {"score": "eta", "inputs": lambda table: {"X": design(table)}, "var_names": "b"}
    for fit in (
        fb.from_pymc(model, idata, TRAIN, **reading, **roles),
        fb.from_scores(scores, TRAIN, **roles),
    ):
        fair = fit.project(POLICY)
        np.testing.assert_allclose(fair.achieved["vote"], gaps(TRAIN, fair.predict(TRAIN)))
    fair.save(tmp_path / "fit.nc")
    again = fb.load(tmp_path / "fit.nc", scores=scores, data=TRAIN)
    assert again.certify(TEST).gap == fair.certify(TEST).gap


def test_the_command_line_fits_within_strata(tmp_path):
    high = TRAIN.job == "high"
    table = TRAIN.assign(grade=1 + high, area=np.where(high, "02", "01"))
    table[["y", "x", "sex", "grade", "area"]].to_csv(rows := tmp_path / "rows.csv", index=False)
    arguments = ["fit", str(rows), "--formula", "y ~ x + sex * grade", "--sensitive", "sex"]
    arguments += ["--control", "grade", "--control", "area", "--validation", "0.5", "--draws", "50"]
    arguments += [
        "--notion",
        "demographic-parity",
        "--max-gap",
        "0.15",
        "--cores",
        "1",
        "--seed",
        "0",
    ]
    assert main([*arguments, "--output", str(tmp_path / "fit.nc")]) == 0
    fit = fb.load(tmp_path / "fit.nc")
    assert sorted(fit.achieved["stratum"]) == ["1 & 01", "2 & 02"]
    assert "grade" in fit.idata.posterior["coef"]
