"""What the validation rows can show: with weights, missing values or absent groups."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes.errors import InsufficientEvidenceError, ParameterError
from tests.model.tables import fit_of, people

TRAIN, VALIDATION = people(3000).assign(w=1.0), people(3000, seed=1).assign(w=1.0)
POLICY = fb.DemographicParity(max_gap=0.15)
QUIET = {"progressbar": False}


@pytest.fixture(scope="module")
def fit():
    return fit_of("y ~ x + z", TRAIN, weights="w", missing="drop")


def test_the_scale_of_weights_that_are_no_frequencies_adds_nothing(fit):
    plain, heavy = (fit.meet(POLICY, VALIDATION.assign(w=w), **QUIET).evidence for w in (1, 1523.7))
    pd.testing.assert_frame_equal(heavy.table, plain.table)
    assert heavy.n == 3000 and "add no evidence" in " ".join(heavy.notes)
    with pytest.raises(InsufficientEvidenceError, match="These 60 validation rows"):
        fit.meet(POLICY, VALIDATION[:60].assign(w=1523.7), **QUIET)


def test_unequal_ones_weight_the_estimates_and_count_for_fewer_rows(fit):
    rows = VALIDATION.assign(w=np.random.default_rng(0).uniform(500, 1000, 3000))
    fair = fit.meet(POLICY, rows, **QUIET)
    yes = (fair.predict(rows) == "yes") * rows["w"]
    by_group = rows.assign(yes=yes, square=rows["w"] ** 2).groupby("group")[["yes", "w", "square"]]
    sums, rates = by_group.sum(), fair.evidence.rates
    np.testing.assert_allclose(rates["estimate"], sums["yes"] / sums["w"])
    assert (rates["n"].to_numpy() < sums["w"] ** 2 / sums["square"]).all()


def test_nor_do_they_make_a_plan_surer(fit):
    weights = np.random.default_rng(0).uniform(0.2, 1.8, 3000)
    weighted = fit_of("y ~ x + z", TRAIN.assign(w=weights), weights="w")
    plain, unequal = (one.plan(POLICY, 400, **QUIET).loc[400] for one in (fit, weighted))
    assert unequal["chance"] < plain["chance"] and unequal["tightest"] > plain["tightest"]


def test_a_plan_refuses_more_than_its_limit_without_reading_them_all(fit):
    with pytest.raises(ParameterError, match="over 100 numbers"):
        fit.plan(POLICY, range(1, 10**18))


@pytest.mark.parametrize("lazy", [False, True])
def test_rows_that_were_dropped_are_in_the_evidence(fit, lazy, tmp_path):
    rows = VALIDATION.assign(z=VALIDATION["z"].mask(VALIDATION.index < 70))
    fair = fit.meet(POLICY, dd.from_pandas(rows, npartitions=2) if lazy else rows, **QUIET)
    fair.save(tmp_path / "fair.nc")
    for evidence in (fair.evidence, fb.load(tmp_path / "fair.nc").evidence):
        assert evidence.n == 2930 and "70 validation rows" in " ".join(evidence.notes)


def test_so_are_levels_that_training_never_saw():
    def sited(table, first):
        return table.assign(site=[f"s{first + row % 10}" for row in range(len(table))])

    fit = fit_of("y ~ x + z + (1|site)", sited(TRAIN, 0))
    evidence = fit.meet(POLICY, sited(VALIDATION, 1), **QUIET).evidence
    assert any("'site'" in note and "300" in note for note in evidence.notes)


@pytest.mark.parametrize("control", ["group", None])
@pytest.mark.parametrize("regression", [False, True])
def test_a_group_that_is_absent_is_never_shown_to_be_treated_fairly(control, regression):
    options = {"sensitive": "job", "control": control}
    notion, formula = fb.DemographicParity(max_gap=0.3), "y ~ z"
    if regression:
        options |= {"loss": "squared", "positive": None}
        notion, formula = fb.MeanPredictionParity(max_gap=5), "x ~ z"
    fit, rows = fit_of(formula, TRAIN, **options), VALIDATION.query("job != 'smith'")
    assert fit.audit(VALIDATION).verdict(notion) == "met"
    within = fit.audit(rows, control="group")
    for audit in (fit.audit(rows), fit.audit(rows, control=[]), within, within.adjusted()):
        verdict = audit.verdict(notion)
        assert verdict == "inconclusive" and "smith" in verdict.reason
    with pytest.raises(InsufficientEvidenceError, match="'smith', with 0 rows"):
        fit.meet(notion, rows, **QUIET)
    if not regression:
        assert fit.certify(rows, notion).gap.upper > 0.5
