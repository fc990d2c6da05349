"""Who gains and who loses, against a plain recount of two fits' predictions."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fairbayes as fb
from fairbayes._model.fit import state_of
from fairbayes._report.terminal import as_summary
from fairbayes._reporting.changes import changes_content
from fairbayes._reporting.content import fit_content
from fairbayes.errors import ParameterError
from tests.report import examples
from tests.report.examples import GROUP, people
from tests.report.test_report import both

QUICK = {"draws": 500, "cores": 1, "random_seed": 0, "progressbar": False}
COUNTS = ["n", "gained", "lost"]


def recount(after, before, table, weights=1):
    new, old = (fit.predict(table) == "yes" for fit in (after, before))
    moves = pd.DataFrame({"n": True, "gained": new & ~old, "lost": old & ~new}, table.index)
    return moves.mul(weights, axis=0).groupby(table[GROUP]).sum()


@pytest.mark.parametrize(
    "container", [pd.DataFrame.copy, pl.from_pandas, lambda t: dd.from_pandas(t, npartitions=3)]
)
def test_counts_are_those_of_the_two_fits_predictions(container):
    table, fair = people(1), examples.fair()
    found, expected = fair.changes(container(table)), recount(fair, examples.fit(), table)
    assert expected["gained"].sum() > 20 < expected["lost"].sum()
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_array_equal(found[COUNTS], expected)
    np.testing.assert_allclose(found["share_lost"], expected["lost"] / expected["n"])


def test_without_data_they_are_the_training_rows():
    expected = recount(examples.fair(), examples.fit(), people(0))
    np.testing.assert_array_equal(examples.fair().changes()[COUNTS], expected)


def test_the_reference_keeps_its_own_cutoff():
    table, strict = people(1), examples.fit().with_cutoff(probability=0.8)
    found = examples.fair().changes(table, reference=strict)
    np.testing.assert_array_equal(found[COUNTS], recount(examples.fair(), strict, table))


@pytest.mark.parametrize("lazy", [False, True])
def test_the_reference_may_be_another_model_of_other_columns(lazy):
    train, table = (people(seed).eval("other = skill - proxy") for seed in (0, 1))
    table = table.sample(frac=1, random_state=0).set_axis(np.arange(len(table)) // 2)
    rival = fb.Model("hired ~ other", train, sensitive=GROUP, positive="yes").sample(**QUICK)
    data = dd.from_pandas(table, npartitions=3) if lazy else table
    found = examples.fair().changes(data, reference=rival)
    np.testing.assert_array_equal(found[COUNTS], recount(examples.fair(), rival, table))
    with pytest.raises(ParameterError, match="pass the table as data"):
        examples.fair().changes(None, reference=rival)


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(ParameterError, match="has not been projected"):
        examples.fit().changes(people(1))
    opposite = fb.Model("hired ~ skill", people(0), sensitive=GROUP, positive="no").sample(**QUICK)
    with pytest.raises(ParameterError, match="reference predicts the label 'no'"):
        examples.fair().changes(people(1), reference=opposite)


def test_frequencies_are_counted_and_other_weights_only_weight_the_shares():
    model = fb.Model(
        "hired ~ skill + proxy", people(0).assign(w=1), sensitive=GROUP, positive="yes", weights="w"
    )
    fit, table = model.sample(**QUICK), people(1)
    other, whole = fit.with_cutoff(probability=0.7), np.arange(len(table)) % 4
    weighted = recount(other, fit, table, whole)
    found = other.changes(table.assign(w=whole), reference=fit)
    np.testing.assert_array_equal(found[COUNTS], weighted)
    found = other.changes(table.assign(w=whole * 10.7), reference=fit)
    np.testing.assert_array_equal(found[COUNTS], recount(other, fit, table, whole > 0))
    np.testing.assert_allclose(found["share_lost"], weighted["lost"] / weighted["n"])


def test_a_regression_gives_quantiles_of_the_change(tmp_path):
    train, table = people(0).assign(w=1), people(1).assign(w=lambda t: t.index % 3)
    fit = fb.Model("skill ~ proxy + hired", train, sensitive=GROUP, loss="squared", weights="w")
    fit = fit.sample(**QUICK)
    fair = fit.project(fb.MeanPredictionParity(max_gap=0.01))
    copies = table.loc[table.index.repeat(table.w)]
    moved = pd.Series(fair.predict(copies) - fit.predict(copies)).groupby(copies[GROUP].to_numpy())
    expected = moved.describe(percentiles=[0.05, 0.25, 0.5, 0.75, 0.95])
    for data in (table, dd.from_pandas(table, npartitions=3)):
        found = fair.changes(data).rename(columns={"n": "count"})
        np.testing.assert_allclose(found, expected[found.columns], rtol=1e-8)
    content, page = both(fair, tmp_path, table)
    assert content["changes"]["summary"] in page.text
    assert content["changes"]["table"][0]["95%"] == pytest.approx(expected["95%"].iloc[0])


def test_the_report_shows_the_table_in_every_form(tmp_path):
    content, page = both(examples.fair(), tmp_path, people(1))
    expected = recount(examples.fair(), examples.fit(), people(1))
    np.testing.assert_array_equal(pd.DataFrame(content["changes"]["table"])[COUNTS], expected)
    said = f"{expected['gained'].sum()} gain a positive decision"
    terminal = as_summary(fit_content(state_of(examples.fair()), people(1)))
    assert said in page.text
    assert said in " ".join(terminal.split())


def levelling_down(before, after, notion, outcome):
    """From each group's positive decisions in 100 rows."""
    audit = partial(fb.audit, [outcome] * 4, [1, 0] * 2, sensitive_features=list("aabb"))
    audits = [audit(weights=[a, 100 - a, b, 100 - b]) for a, b in (before, after)]
    table = pd.DataFrame(1, ["a"], [*COUNTS, "share_gained", "share_lost"])
    return changes_content(table, *audits, [notion])["levelling_down"]


@pytest.mark.parametrize(
    ("after", "of_recall", "of_false_positives"),
    [((62, 60), 1, 0), ((80, 78), 0, 1), ((60, 80), 0, 0), ((70, 69), 0, 0), ((50, 48), 1, 0)],
)
def test_levelling_down_is_named_when_the_best_off_group_gave_most(
    after, of_recall, of_false_positives
):
    recall = levelling_down((80, 60), after, fb.TruePositiveRateParity(max_gap=0.05), 1)
    errors = levelling_down((80, 60), after, fb.FalsePositiveRateParity(max_gap=0.05), 0)
    assert (len(recall), len(errors)) == (of_recall, of_false_positives)
    assert all("highest rate, of 'a', went from 0.800" in text for text in recall)
    assert all("lowest rate, of 'b', went from 0.600" in text for text in errors)
