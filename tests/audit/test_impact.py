"""Impact ratios, against pandas, fairlearn and a simulation."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_ratio

import fairbayes as fb
from fairbayes.errors import ParameterError

COLUMNS = {"sex": ["sex"], "race": ["race"], "sex & race": ["sex", "race"]}


def applicants(seed, n=1000):
    rng = np.random.default_rng(seed)
    sex = rng.choice(["F", "M", None], n, p=[0.45, 0.5, 0.05])
    race = rng.choice(["a", "b", "c", None], n, p=[0.6, 0.29, 0.01, 0.1])
    score = (rng.normal(size=n) + 0.3 * (sex == "M") + 2 * (race == "c")).round(seed % 3)
    table = pd.DataFrame({"sex": sex, "race": race, "score": score, "hired": score > 0.5})
    return table.assign(job=rng.integers(0, 3, n), w=rng.integers(1, 4, n))


def assert_recounted(found, table, selected):
    assert found.index.unique("attribute").tolist() == list(COLUMNS)
    for attribute, by in COLUMNS.items():
        known = table.assign(selected=selected).dropna(subset=by)
        groups = known.groupby(known[by].agg(" & ".join, axis=1)).selected
        own, rates = found.loc[attribute].sort_index(), groups.mean()
        small = groups.size() < 0.02 * len(table)
        np.testing.assert_array_equal(own[["n", "selected"]], groups.agg(["size", "sum"]))
        np.testing.assert_array_equal(own.small, small)
        np.testing.assert_allclose(own.impact_ratio, rates / rates[~small].max())
        assert (own.unknown == len(table) - len(known)).all()
    assert (found.lower <= found.impact_ratio).all() and (found.impact_ratio <= found.upper).all()


@pytest.mark.parametrize("seed", range(3))
def test_decisions_and_scores_with_ties_weights_and_strata(seed):
    table = applicants(seed)
    copies = table.loc[table.index.repeat(table.w)].reset_index()
    given = {"sensitive_features": table[["sex", "race"]], "unknown": [None], "weights": table.w}
    decided = fb.audit(None, table.hired, control_features=table.job, **given).impact_ratios()
    assert_recounted(decided, copies, copies.hired)
    scored = fb.audit_scores(table.hired, table.score, **given).impact_ratios()
    assert_recounted(scored, copies, copies.score > copies.score.median())
    assert scored.attrs["median"] == pytest.approx(copies.score.median())


def test_a_dask_table():
    table = applicants(1)
    lazy = dd.from_pandas(table, npartitions=3)
    groups = lazy[["sex", "race"]]
    found = fb.audit_scores(None, lazy.score, sensitive_features=groups, unknown=[None])
    assert_recounted(found.impact_ratios(), table, table.score > table.score.median())


def test_without_small_groups_the_least_is_fairlearns():
    table = applicants(0).dropna()
    found = fb.audit(None, table.hired, sensitive_features=table.race).impact_ratios(min_share=0)
    expected = demographic_parity_ratio(table.hired, table.hired, sensitive_features=table.race)
    assert found.impact_ratio.min() == pytest.approx(expected) and found.upper.max() == 1


def test_copies_in_a_cluster_add_no_evidence_and_sampling_weights_weight_the_rates():
    table = applicants(2).dropna()
    copies = table.loc[table.index.repeat(5)]
    once = fb.audit_scores(None, table.score, sensitive_features=table.sex).impact_ratios()
    often = fb.audit_scores(
        None, copies.score, sensitive_features=copies.sex, clusters=copies.index
    )
    np.testing.assert_allclose(often.impact_ratios().lower, once.lower, atol=0.01)
    audit = fb.audit(None, table.hired, sensitive_features=table.sex, sampling_weights=table.w)
    found, sums = (
        audit.impact_ratios(),
        table.eval("x = w * hired").groupby("sex")[["x", "w"]].sum(),
    )
    np.testing.assert_allclose(found.rate, sums.x / sums.w)
    assert found.n.sum() == len(table) and "weighted" in found.attrs["notes"][-1]


def test_the_interval_covers_when_the_most_selected_group_is_in_doubt():
    rng, rates, runs = np.random.default_rng(0), np.array([0.4, 0.4, 0.4, 0.3]), 120
    covered = []
    for hits in rng.binomial(150, rates, (runs, 4)):
        rows = {"sensitive_features": list("abcd") * 2, "weights": [*hits, *(150 - hits)]}
        found = fb.audit(None, np.repeat([1, 0], 4), **rows).impact_ratios()
        covered.append((found.lower <= rates / 0.4) & (rates / 0.4 <= found.upper))
    assert np.mean(covered, axis=0).min() > 0.95 - 3 * np.sqrt(0.05 * 0.95 / runs)


def test_nobody_selected_gives_no_ratio_and_what_has_none_is_refused():
    table = applicants(0).dropna()
    nobody = fb.audit(None, table.hired & False, sensitive_features=table.sex)
    assert nobody.impact_ratios().impact_ratio.isna().all()
    with pytest.raises(ParameterError, match=r"such as 0\.02"):
        nobody.impact_ratios(min_share=2)
    with pytest.raises(ParameterError, match="y_true=None"):
        fb.audit_scores(table.w, table.score, sensitive_features=table.sex).impact_ratios()
    within = fb.audit(None, table.hired, sensitive_features=table.sex, control_features=table.job)
    with pytest.raises(ParameterError, match="before adjusted"):
        within.adjusted().impact_ratios()
