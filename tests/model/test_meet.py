"""Fit.meet and Fit.plan, against rates counted with pandas and a known population."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairbayes as fb
from fairbayes.errors import (
    CertificateError,
    InsufficientEvidenceError,
    ParameterError,
    TrainingDataError,
)
from tests.model.tables import draws_of, fit_of, people, policies

# Sizes at which the tolerance is all but sure to be shown. At 3,000 training rows, it is not shown
# for about one table in fifty.
TRAIN, VALIDATION, EVERYONE = people(8000), people(4000, seed=1), people(100_000, seed=2)
PLENTY = people(16_000, seed=1)  # for a smaller delta, or a fit with less freedom
POLICY = fb.FalsePositiveRateParity(max_gap=0.06)
QUIET = {"progressbar": False}


@pytest.fixture(scope="module")
def fit():
    return fit_of(data=TRAIN)


@pytest.fixture(scope="module")
def fair(fit):
    return fit.meet(POLICY, VALIDATION, **QUIET)


def rates(fit, table, name, rule="vote", by="group"):
    said = fit.vote_share(table)
    said, y = (said > 0.5) * 1.0 if rule == "vote" else said, (table["y"] == "yes").to_numpy()
    values, kept = {
        "false_positive_rate": (said, ~y),
        "true_positive_rate": (said, y),
        "selection_rate": (said, y | ~y),
        "error_rate": (abs(said - y), y | ~y),
    }[name]
    return pd.Series(values[kept]).groupby(table[by].to_numpy()[kept]).mean()


def test_the_evidence_states_the_tolerance_and_what_was_seen(fit, fair):
    evidence, seen = fair.evidence, rates(fair, VALIDATION, "false_positive_rate")
    assert fit.evidence is None and np.ptp(rates(fit, EVERYONE, "false_positive_rate")) > 0.1
    assert isinstance(evidence, fb.Certificate) and not evidence.approximate
    assert (evidence.method, evidence.delta, evidence.n) == ("validation", 0.05, 4000)
    assert evidence.gap == pytest.approx((np.ptp(seen), 0, 0.06))
    assert evidence.risk.estimate == pytest.approx(
        (fair.predict(VALIDATION) != VALIDATION.y).mean()
    )
    [claim] = evidence.table.itertuples()
    error = np.sqrt((seen * (1 - seen) / evidence.rates["n"].to_numpy()).sum())
    assert claim.estimate + stats.norm.isf(0.05) * error < claim.bound <= 0.06
    assert "at most 0.06" in repr(fair) and "at most 0.06" in evidence._repr_html_()
    assert fair.convex_set.contains(draws_of(fair)).all()
    assert fair.achieved["share_of_draws"].min() >= 0.95


def test_more_rows_buy_a_looser_correction_and_a_slack_tolerance_costs_nothing(fit, fair):
    looser = fit.meet(POLICY, people(60_000, seed=3), **QUIET)
    assert looser.achieved["vote"][0] > fair.achieved["vote"][0]
    untouched = fit.meet(fb.FalsePositiveRateParity(max_gap=0.5), VALIDATION, **QUIET)
    np.testing.assert_array_equal(draws_of(untouched), draws_of(fit))


@pytest.mark.parametrize(
    ("notions", "options"),
    [
        ([fb.EqualizedOdds(max_gap=0.08)], {}),
        ([fb.DemographicParity(min_ratio=0.8)], {}),
        ([fb.ErrorRateParity(max_gap=0.04), fb.TruePositiveRateParity(min_ratio=0.85)], {}),
        ([fb.DemographicParity(max_gap=0.1)], {"rule": "randomized"}),
        ([fb.DemographicParity(max_gap=0.1)], {"norm": "euclidean", "prob": 0.99}),
    ],
    ids=str,
)
def test_every_kind_of_tolerance_holds_in_the_population(fit, notions, options):
    # Two clauses that pull apart have an even chance on the smaller table, as plan() says.
    fair = fit.meet(notions, VALIDATION if len(notions) == 1 else PLENTY, **options, **QUIET)
    assert fair.evidence.notions == tuple(notions)
    for notion in notions:
        for rate in notion.rates:
            true = rates(fair, EVERYONE, rate.name, options.get("rule", "vote"))
            assert (notion.min_ratio or 1) * true.max() - true.min() <= (notion.max_gap or 0)


@pytest.mark.parametrize("loss", ["zero_one", "hinge", fb.losses.Logistic(false_negative_cost=2)])
def test_every_classification_loss(loss):
    fit = fit_of(data=TRAIN, loss=loss, learning_rate="auto")
    fair = fit.meet(fb.DemographicParity(max_gap=0.08), VALIDATION, **QUIET)
    assert np.ptp(rates(fair, EVERYONE, "selection_rate")) <= 0.08


def test_many_groups_with_one_left_out():
    def both(table):
        return table.assign(both=table["group"] + " & " + table["job"])

    fit = fit_of(data=TRAIN, sensitive=["group", "job"])
    policy = fb.DemographicParity(max_gap=0.15, exclude="m & nurse")
    fair = fit.meet(policy, VALIDATION, **QUIET)
    true = rates(fair, both(EVERYONE), "selection_rate", by="both").drop("m & nurse")
    assert np.ptp(true) <= 0.15 and len(fair.evidence.rates) == 5
    assert "leaving out 'm & nurse'" in fair.evidence.statement


def test_a_whole_weight_counts_as_so_many_rows():
    fit = fit_of(data=TRAIN.assign(w=1), weights="w")
    some = PLENTY[:8000].assign(w=np.arange(8000) % 3 + 1)
    fair, repeated = fit.meet(POLICY, some, **QUIET), some.loc[some.index.repeat(some.w)]
    found = fair.evidence.rates
    np.testing.assert_allclose(found["estimate"], rates(fair, repeated, "false_positive_rate"))
    assert found["n"].tolist() == repeated.query("y == 'no'").groupby("group").size().tolist()
    assert fair.evidence.n == len(repeated)


@pytest.mark.parametrize(
    ("loss", "policy"),
    [
        ("poisson", fb.MeanPredictionParity(min_ratio=0.9)),
        ("squared", fb.MeanPredictionParity(max_gap=0.1)),
        ("squared", fb.MeanPredictionParity(min_ratio=0.9)),
    ],
)
def test_mean_predictions_are_met_approximately(loss, policy):
    exposure = "years" if loss == "poisson" else None
    options = {"positive": None, "loss": loss, "learning_rate": "auto", "exposure": exposure}
    fit, everyone = fit_of("claims ~ x + z", policies(), **options), policies(30_000, seed=2)
    fair = fit.meet(policy, policies(3000, seed=1), **QUIET)
    totals = (
        everyone.assign(p=fair.predict(everyone), rows=1).groupby("group").sum(numeric_only=True)
    )
    true = totals["p"] / totals[exposure or "rows"]
    assert (policy.min_ratio or 1) * true.max() - true.min() <= (policy.max_gap or 0)
    assert fair.evidence.approximate and "approximate" in repr(fair.evidence)


def test_too_few_rows_name_the_bound_the_cell_and_a_number_that_does(fit):
    few = VALIDATION[:200]
    with pytest.raises(InsufficientEvidenceError, match="limiting cell is 'm'") as caught:
        fit.meet(POLICY, few, **QUIET)
    error = pickle.loads(pickle.dumps(caught.value))
    assert f"{((few.group == 'm') & (few.y == 'no')).sum()} negatives" in str(error)
    assert error.best_bound > 0.06 and f"{error.more_rows:,} more rows" in str(error)
    assert fit.plan(POLICY, 200 + error.more_rows, **QUIET)["chance"].iloc[0] > 0.7


def test_a_cell_without_rows_is_never_met(fit):
    lacking = VALIDATION[(VALIDATION.group == "f") | (VALIDATION.y == "yes")]
    with pytest.raises(InsufficientEvidenceError, match="'m', with 0 negatives") as caught:
        fit.meet(POLICY, lacking, **QUIET)
    assert caught.value.more_rows is None


def test_a_nearly_constant_classifier_never_passes():
    def apart(n, seed):
        rng, group = np.random.default_rng(seed), np.where(np.arange(n) % 10, "f", "m")
        x = 5 * (group == "m") + rng.random(n)
        return pd.DataFrame({"x": x, "group": group, "y": np.where(x > 5.5, "yes", "no")})

    with pytest.warns(fb.errors.DataWarning, match="no positives"):
        fit = fit_of("y ~ x", apart(2000, 0))
    with pytest.raises(InsufficientEvidenceError, match="close to a constant"):
        fit.meet(fb.DemographicParity(max_gap=0.01), apart(50_000, 1), **QUIET)


def test_further_tries_are_paid_for(fit):
    fair = fit.meet(POLICY, PLENTY, **QUIET)
    careful = fit.meet(POLICY, PLENTY, n_candidates=20, **QUIET)
    surer = fit.meet(POLICY, PLENTY, prob=1 - 0.05 / 20, **QUIET)
    pd.testing.assert_frame_equal(careful.evidence.table, surer.evidence.table)
    margins = [np.ptp(one.evidence.table[["estimate", "bound"]].values) for one in (careful, fair)]
    assert margins[0] > margins[1] and "20 models" in careful.evidence.assumptions[-1]


@pytest.mark.parametrize(
    ("constraint", "rows", "options", "error", "message"),
    [
        (POLICY, TRAIN, {}, CertificateError, "training rows"),
        (
            POLICY,
            pd.concat([VALIDATION, TRAIN[:500]]),
            {},
            CertificateError,
            "equal a training row",
        ),
        (POLICY, VALIDATION, {"rule": "posterior"}, ParameterError, "'vote', 'randomized'"),
        (POLICY, VALIDATION, {"prob": 95}, ParameterError, "between 0 and 1"),
        ([], VALIDATION, {}, ParameterError, "empty"),
        (fb.EqualizedOdds(), VALIDATION, {}, ParameterError, "no tolerance"),
        (fb.EqualizedOdds(max_gap=0), VALIDATION, {}, ParameterError, "No number of rows"),
        (fb.MeanScoreParity(0.1), VALIDATION, {}, ParameterError, "beforehand"),
        (fb.MeanPredictionParity(max_gap=1), VALIDATION, {}, ValueError, "does not suit"),
    ],
)
def test_what_cannot_be_shown_is_refused(fit, constraint, rows, options, error, message):
    with pytest.raises(error, match=message):
        fit.meet(constraint, rows, **options, **QUIET)


def test_the_validation_rows_cannot_judge_the_fit_again(fair):
    lax = fb.FalsePositiveRateParity(max_gap=0.5)
    for rows in (VALIDATION, VALIDATION[::2], dd.from_pandas(VALIDATION, npartitions=3)):
        audit = fair.audit(rows)
        assert audit.verdict(lax) == "inconclusive" and "chosen" in audit.notes[0]
    assert fair.audit(EVERYONE[:4000]).verdict(lax) == "met"
    with pytest.raises(CertificateError, match="chosen on these rows"):
        fair.certify(VALIDATION)


def test_other_constraints_are_kept_and_a_further_projection_drops_the_evidence(fit, fair):
    capped = fit.project(fb.ConvexSet(lambda t: [t[2] <= 0.8]), var_name="theta")
    assert draws_of(capped.meet(POLICY, PLENTY, **QUIET))[:, 2].max() <= 0.8 + 1e-9
    further = fair.project(fb.DemographicParity(max_gap=0.05))
    assert further.evidence is None and "fit.meet()" in repr(further)


def test_a_split_fit_cannot_certify_its_training_rows_afterwards():
    fit = fit_of(data=TRAIN, loss="zero_one", learning_rate=0.1, split=0.3)
    fair = fit.meet(fb.DemographicParity(max_gap=0.1), VALIDATION, **QUIET)
    with pytest.raises(CertificateError, match="built on the rows"):
        fair.certify()


def test_the_evidence_survives_saving(fair, tmp_path):
    fair.save(tmp_path / "fit.nc")
    loaded = fb.load(tmp_path / "fit.nc")
    assert repr(loaded.evidence) == repr(fair.evidence) and loaded.evidence.notion == POLICY
    pd.testing.assert_frame_equal(loaded.evidence.rates, fair.evidence.rates)
    assert "chosen" in loaded.audit(VALIDATION[::-1]).notes[0]
    with pytest.raises(TrainingDataError):
        loaded.meet(POLICY, VALIDATION, **QUIET)


def test_it_shows_progress(fit, capsys):
    fit.meet(POLICY, VALIDATION)
    assert "Testing" in capsys.readouterr().err


def test_a_plan_grows_with_the_rows_and_agrees_with_itself():
    fit = fb.Model("y ~ x + z", people(6000), sensitive="group", positive="yes").sample(
        250, random_seed=1, **QUIET
    )
    plan = fit.plan(POLICY, [300, 1500, 20_000], **QUIET)
    assert plan["chance"].is_monotonic_increasing and plan["tightest"].is_monotonic_decreasing
    assert plan.loc[300, "chance"] < 0.1 and plan.loc[20_000, "chance"] > 0.95
    tightest = fb.FalsePositiveRateParity(max_gap=plan.loc[300, "tightest"])
    assert fit.plan(tightest, 300, **QUIET)["chance"].iloc[0] == pytest.approx(0.8, abs=0.12)
    with pytest.raises(ParameterError, match="numbers of rows"):
        fit.plan(POLICY, VALIDATION)
