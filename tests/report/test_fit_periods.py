"""A fit is monitored as its own predictions are, with or without their outcomes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes.errors import DataError, ParameterError
from tests.report import examples
from tests.report.examples import GROUP, NOTION, people

POLICY = [fb.DemographicParity(max_gap=0.05), NOTION]


def later():
    """The last month has a new group, and half of its outcomes."""
    table = people(1, 2000).assign(month=lambda t: t.index % 4)
    table.loc[(table.month == 3) & (table.index % 3 == 0), GROUP] = "new"
    return table.assign(hired=table.hired.mask((table.month == 3) & (table.index < 1000)))


def of_predictions(fit, table, outcomes):
    given = {"sensitive_features": table[GROUP], "period": table.month, "positive": "yes"}
    return fb.audit(outcomes, fit.predict(table), **given)


@pytest.mark.parametrize("container", ["pandas", "dask", "file"])
def test_the_vote_is_monitored_as_its_decisions_are(container, tmp_path):
    fit, table = examples.fit(), later()
    table.to_csv(tmp_path / "t.csv", index=False)
    data = {"pandas": table, "dask": dd.from_pandas(table, 3), "file": tmp_path / "t.csv"}
    audit = fit.audit(data[container], period="month", rule="vote")
    expected = of_predictions(fit, table, table.hired)
    found = audit.monitor(POLICY).table
    pd.testing.assert_frame_equal(found, expected.monitor(POLICY).table, atol=0.01)
    np.testing.assert_allclose(found.evidence, expected.monitor(POLICY).table.evidence)
    assert found.loc[3].note.tolist() == ["new: 'new'", "waits for 250 outcomes"]
    pd.testing.assert_frame_equal(audit.rate("accuracy"), expected.rate("accuracy"))


def test_a_table_without_outcomes_has_selection_rates():
    fit, table = examples.fair(), later().drop(columns="hired")
    audit = fit.audit(table, period="month", rule="vote")
    expected = of_predictions(fit, table, None)
    assert audit.metrics == ("selection_rate",) and audit.constraints == (NOTION,)
    pd.testing.assert_frame_equal(audit.rate("selection_rate"), expected.rate("selection_rate"))
    evidence = (one.monitor(POLICY[0]).table.evidence for one in (audit, expected))
    np.testing.assert_allclose(*evidence)
    assert 'rule="vote"' in fit.audit(table, period="month").monitor(POLICY[0]).notes[0]


def test_a_regression():
    model = fb.Model("proxy ~ skill", people(0), sensitive=GROUP, loss="squared")
    fit, table = model.sample(500, cores=1, random_seed=0, progressbar=False), later()
    table = table.assign(skill=table.skill + (table[GROUP] == "new"))
    waiting, notion = table.proxy.mask(table.month > 1), fb.MeanPredictionParity(max_gap=0.01)
    found = fit.audit(table.assign(proxy=waiting), period="month", rule="vote").monitor(notion)
    means = table.assign(p=fit.predict(table)).groupby(["month", GROUP]).p.mean().groupby("month")
    np.testing.assert_allclose(found.table.estimate, means.max() - means.min())
    assert found.first_alarm == 3
    with pytest.raises(DataError, match="audit_scores"):
        fit.audit(table.drop(columns="proxy"), period="month")


def test_mistakes_are_named():
    fit, table = examples.fit(), later()
    with pytest.raises(DataError, match="week"):
        fit.audit(table, period="week")
    with pytest.raises(ParameterError, match="column's name"):
        fit.audit(table, period=table.month)
    with pytest.raises(DataError, match="Rows repeat"):
        fit.audit(pd.concat([table] * 4), period="month")
