"""Ordinary ways to give groups, weights and seeds, and verdicts that could mislead."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._base.rows import Groups, Rows
from fairbayes._fairness.linear import LinearSource
from fairbayes.errors import DataError, DataWarning, ParameterError
from tests.audit.tables import audit_draws
from tests.model.tables import fit_of, people

RNG = np.random.default_rng(0)
Y, DECISIONS = RNG.integers(2, size=(2, 2000))
SEX, AGE = RNG.choice(["f", "m"], 2000), RNG.uniform(18, 57, 2000).round(1)
PARITY = fb.DemographicParity(max_gap=0.15)


@pytest.mark.parametrize("row", [tuple, list, lambda pair: np.array(pair, dtype=object)])
def test_groups_given_row_by_row_are_their_intersections(row):
    rows = [row(pair) for pair in zip(SEX, AGE > 40, strict=True)]
    ours = fb.audit(Y, DECISIONS, sensitive_features=rows).rate("selection_rate")
    assert list(ours.index) == ["f & False", "f & True", "m & False", "m & True"]
    np.testing.assert_allclose(ours.estimate, pd.Series(DECISIONS).groupby([SEX, AGE > 40]).mean())
    assert PARITY.on(np.ones((2000, 1)), Y, rows).rows.groups.names == tuple(ours.index)
    with pytest.raises(DataError, match=r"different lengths\. Pass a DataFrame"):
        fb.audit(Y, DECISIONS, sensitive_features=[*rows[1:], row(["f"])])


def test_a_dict_of_groups_is_paired_by_its_index_too():
    with pytest.raises(DataError, match="different indexes"):
        fb.audit(pd.Series(Y), DECISIONS, sensitive_features={"sex": pd.Series(SEX)[::-1]})


def test_raw_ages_get_advice_and_a_few_notes():
    with pytest.warns(DataWarning, match="cut it into bands"):
        audit = fb.audit(Y, DECISIONS, sensitive_features=AGE)
    assert len(audit.groups) > 380 and len(audit.notes) < 10
    assert len(audit.verdict(fb.EqualizedOdds(max_gap=0.1)).reason) < 1500


def test_an_ordered_categorical_keeps_its_order():
    order = ("young", "middle", "elder")
    table = pd.DataFrame({"y": Y, "sex": SEX, "band": pd.cut(AGE, [0, 30, 45, 99], labels=order)})
    table["d"] = (AGE < 35).astype(int)
    for t in (table, dd.from_pandas(table, npartitions=3)):
        rates = fb.audit(t.y, t.d, sensitive_features=t.band).rate("selection_rate")
        assert tuple(rates.index) == order
        np.testing.assert_allclose(rates.estimate, table.groupby("band", observed=True).d.mean())
    both = fb.audit(Y, DECISIONS, sensitive_features=table[["sex", "band"]])
    assert both.groups == tuple(f"{sex} & {band}" for sex in "fm" for band in order)


def test_a_fit_keeps_the_order_of_its_groups_when_saved(tmp_path):
    table = people(300).astype({"group": pd.CategoricalDtype(["m", "f"], ordered=True)})
    fit_of(data=table).save(tmp_path / "fit.nc")
    assert fb.load(tmp_path / "fit.nc").audit(people(100, seed=1)).groups == ("m", "f")


def test_a_random_state_is_a_seed():
    first, again, other = (
        fb.audit(Y, DECISIONS, sensitive_features=SEX, random_seed=np.random.RandomState(seed))
        for seed in (1, 1, 2)
    )
    assert first.gap("accuracy") == again.gap("accuracy") != other.gap("accuracy")


def test_weights_that_count_as_one_row_warn_and_the_remedy_works():
    weights = np.full(2000, 1 / 2000)
    with pytest.warns(DataWarning, match="about one row"):
        fb.audit(Y, DECISIONS, sensitive_features=SEX, weights=weights)
    audit = fb.audit(Y, DECISIONS, sensitive_features=SEX, weights=weights / weights.mean())
    assert audit.n == pytest.approx(2000)


def test_a_report_of_met_says_that_the_rows_must_be_new(tmp_path):
    audit = fb.audit(Y, DECISIONS, sensitive_features=SEX)
    verdict = json.loads(audit.report(tmp_path / "a.json", constraint=PARITY).read_text())[
        "verdict"
    ]
    assert verdict["outcome"] == "met" and "new to the model" in verdict["reason"]
    assert "new to the model" in audit.report(tmp_path / "a.html", constraint=PARITY).read_text()
    assert "constant" not in verdict["reason"]


@pytest.mark.parametrize("outcomes", [Y, None])
@pytest.mark.parametrize("usual", [0, 1])
def test_the_verdict_on_nearly_constant_decisions_says_so(outcomes, usual):
    decisions = np.where(np.arange(2000) < 4, 1 - usual, usual)
    audit = fb.audit(outcomes, decisions, sensitive_features=SEX)
    said = f"nearly constant: 99.8% of the rows are called {'positive' if usual else 'negative'}"
    assert audit.verdict(PARITY) == "met" and said in audit.verdict(PARITY).reason
    assert any(said in note for note in audit.notes)


@pytest.mark.parametrize("rule", ["posterior", "vote", "randomized"])
def test_a_constant_vote_is_named_under_every_rule(rule):
    theta = np.where(np.arange(100) < 30, 1.0, -1.0).reshape(2, 50, 1)
    groups = Groups((SEX == "m").astype(int), ("f", "m"))
    rows = Rows(np.ones((2000, 1)), Y.astype(float), np.ones(2000), groups)
    audit = audit_draws(LinearSource(theta), rows, loss=fb.losses.ZeroOne(), rule=rule)
    assert "100.0% of the rows are called negative" in audit.verdict(PARITY).reason


def test_rare_decisions_for_a_rare_outcome_are_not_called_constant():
    rare = np.arange(2000) < 10
    assert "constant" not in fb.audit(rare, rare, sensitive_features=SEX).verdict(PARITY).reason


def pay_fit(outcome):
    table = people(400)
    table["pay"] = np.exp(10 + 0.01 * table["x"] + 0.1 * table["z"])
    options = {"loss": "squared", "positive": None, "learning_rate": "auto"}
    return fit_of(f"{outcome} ~ x", table, **options)


@pytest.mark.parametrize(
    "outcome", ["log(pay)", "np.log10(pay / size)", "sqrt(pay)", "I(pay + 100000)", "I(1 / pay)"]
)
def test_a_ratio_of_a_transformed_outcome_is_refused(outcome):
    fit, ratio = pay_fit(outcome), fb.MeanPredictionParity(min_ratio=0.95)
    for call in (fit.project, fit.audit().verdict):
        for constraint in (ratio, [ratio]):
            with pytest.raises(ParameterError, match=r"not a ratio of 'pay'.*max_gap="):
                call(constraint)


def test_a_gap_of_logarithms_holds_the_ratio_of_geometric_means():
    fair = pay_fit("log(pay)").project(fb.MeanPredictionParity(max_gap=-np.log(0.95)))
    table = people(400)
    means = np.exp(pd.Series(fair.predict(table)).groupby(table["group"]).mean())
    assert 0.95 - 1e-6 <= means.min() / means.max() < 0.96


@pytest.mark.parametrize("outcome", ["pay", "I(pay / 1000)"])
def test_a_ratio_of_the_outcome_in_any_unit_is_held(outcome):
    fair = pay_fit(outcome).project(fb.MeanPredictionParity(min_ratio=0.95))
    assert fair.audit(rule="vote").gap("mean_prediction", measure="ratio").estimate >= 0.95 - 1e-6
