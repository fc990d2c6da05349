"""Actual over expected, against sums, Poisson's exact interval and scikit-learn's deviance."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mean_tweedie_deviance

import fairbayes as fb
from fairbayes.errors import DataError, DataWarning, ParameterError

ACTUAL = "actual_over_expected"


def policies(n=6000):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.choice(["F", "M"], n), "years": rng.uniform(0.1, 2, n)})
    table["expected"] = table.years * rng.lognormal(-2, 0.4, n)
    claims = rng.poisson(table.expected * np.where(table.sex == "F", 0.8, 1.1))
    return table.assign(claims=claims, w=rng.integers(1, 4, n), id=np.arange(n))


def audit_of(table, **options):
    given = {"sensitive_features": table.sex, "exposure": table.years}
    return fb.audit_scores(table.claims, table.expected, **given, **options)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("option", ["weights", "sampling_weights"])
def test_estimates_are_ratios_of_weighted_sums(lazy, option):
    table = policies()
    data = dd.from_pandas(table, npartitions=3) if lazy else table
    audit = audit_of(data, **{option: data.w})
    sums = table[["claims", "expected", "years"]].mul(table.w, axis=0).groupby(table.sex).sum()
    np.testing.assert_allclose(audit.rate(ACTUAL).estimate, sums.claims / sums.expected)
    np.testing.assert_allclose(audit.rate("mean_prediction").estimate, sums.expected / sums.years)


def test_the_interval_of_counts_is_near_poissons_and_copies_in_a_cluster_do_not_narrow_it():
    table = policies()
    sums = table.groupby("sex")[["claims", "expected"]].sum()
    exact = stats.gamma.ppf([[0.025], [0.975]], sums.claims.to_numpy() + np.array([[0], [1]]))
    copies = pd.concat([table] * 3, ignore_index=True)
    for audit in (audit_of(table), audit_of(copies, clusters=copies.id)):
        ends = audit.rate(ACTUAL)[["lower", "upper"]]
        np.testing.assert_allclose(ends, (exact / sums.expected.to_numpy()).T, rtol=0.02)
        assert audit.difference(ACTUAL, "F", "M").upper < 0


def test_the_loss_is_weighted_by_the_exposure():
    table = policies()
    own = table[table.sex == "F"]
    rates = own.claims / own.years, own.expected / own.years
    expected = mean_tweedie_deviance(*rates, sample_weight=own.years, power=1.5) * own.years.mean()
    found = audit_of(table, loss="tweedie").rate("mean_loss").estimate["F"]
    assert found == pytest.approx(expected)


def test_a_group_without_claims_is_not_shown_to_cost_nothing():
    table = policies().eval("claims = claims * (sex == 'M')")
    assert audit_of(table).rate(ACTUAL).upper["F"] == np.inf


def test_mistakes_are_named():
    table = policies()
    with pytest.warns(DataWarning, match="multiply them by it"):
        audit_of(table.eval("expected = expected / years"))
    with pytest.raises(DataError, match="above 0, but is not in row 3"):
        audit_of(table.assign(years=table.years.mask(table.index == 3, 0)))
    with pytest.raises(ParameterError, match="log link"):
        audit_of(table, loss="squared")
    with pytest.raises(ParameterError, match="Pass y_true"):
        fb.audit_scores(None, table.expected, sensitive_features=table.sex, exposure=table.years)
