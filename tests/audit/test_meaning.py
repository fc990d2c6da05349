"""Arguments and outputs that could be taken for something else."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit

import fairbayes as fb
from fairbayes.errors import DataError, ParameterError
from tests.audit.tables import FPR, random_table

BOTH = ["sex", "region"]


@pytest.fixture(scope="module")
def table():
    table = random_table(2000)
    return table.assign(p=expit(table.x))


def audit_of(table, scores, **options):
    return fb.audit_scores(table.y, scores, sensitive_features=table.sex, **options)


@pytest.mark.parametrize(
    "form",
    [
        pd.MultiIndex.from_frame,
        lambda frame: pd.MultiIndex.from_frame(frame).to_flat_index(),
        lambda frame: pd.MultiIndex.from_frame(frame).to_numpy(),
        lambda frame: [pd.MultiIndex.from_frame(frame)],
        lambda frame: frame.apply(tuple, axis=1),
        lambda frame: frame.to_records(index=False),
        lambda frame: pl.from_pandas(frame).to_struct(),
        lambda frame: pa.table(frame),
        lambda frame: [pa.array(frame[name]) for name in frame],
    ],
)
def test_every_form_of_several_attributes_gives_their_intersections(table, form):
    expected = table[table.y == 0].groupby(BOTH).decision.mean()
    audit = fb.audit(table.y, table.decision, sensitive_features=form(table[BOTH]))
    assert audit.groups == tuple(" & ".join(key) for key in expected.index)
    np.testing.assert_allclose(audit.rate(FPR)["estimate"], expected)
    within = fb.audit(None, table.y, sensitive_features=table.y, control_features=form(table[BOTH]))
    assert within.strata == audit.groups


def test_tuples_on_dask_are_intersections_too(table):
    lazy = dd.from_pandas(table, npartitions=2)
    pairs = lazy[BOTH].apply(tuple, axis=1, meta=(None, object))
    audit = fb.audit(lazy.y, lazy.decision, sensitive_features=pairs)
    expected = fb.audit(table.y, table.decision, sensitive_features=table[BOTH])
    pd.testing.assert_frame_equal(audit.rate(FPR), expected.rate(FPR))


def test_a_missing_part_of_a_tuple_is_no_group():
    with pytest.raises(DataError, match="missing value"):
        fb.audit(None, [0, 1], sensitive_features=pd.Series([("a", np.nan), ("b", "c")]))


def test_a_multiindex_keeps_the_order_of_its_categories(table):
    ordered = table[BOTH].astype({"sex": pd.CategoricalDtype(["M", "F"], ordered=True)})
    audit = fb.audit(None, table.y, sensitive_features=pd.MultiIndex.from_frame(ordered))
    assert audit.groups[0] == "M & east"


def test_booleans_that_are_all_true_are_not_the_opposite_of_a_positive_word():
    with pytest.raises(DataError, match="positive is 'yes', but y_pred holds False, True"):
        fb.audit(None, [True] * 4, sensitive_features=list("abab"), positive="yes")


@pytest.mark.parametrize("tie", [0.0, 0.5, 1.0])
def test_the_scores_beside_a_large_tie_get_their_bins(table, tie):
    scores = table.p.where(table.index >= 1840, tie)
    audit = audit_of(table, scores)
    sizes = audit.reliability().groupby("from_score")["n"].sum()
    assert len(sizes) == 10
    assert sizes.sum() == 2000
    assert sizes[tie] == 1840
    assert sizes.drop(tie).max() <= 2 * 160 / 9
    assert audit.thresholds(FPR)["threshold"].nunique() == 161


@pytest.mark.parametrize("seed", range(10))
def test_there_are_as_many_bins_as_were_asked_for_however_scores_tie(table, seed):
    rng = np.random.default_rng(seed)
    scores = rng.choice(rng.random(60), len(table), p=rng.dirichlet(np.full(60, 0.2)))
    bins = int(rng.integers(2, 20))
    found = audit_of(table, scores).reliability(bins=bins)
    assert found["from_score"].nunique() == min(bins, len(set(scores)))


@pytest.mark.parametrize("rounded", [1 + 2e-16, -1e-17, float(np.float32(1) + np.float32(2e-7))])
def test_a_probability_that_is_off_by_rounding_is_forgiven(table, rounded):
    scores = table.p.where(table.index > 0, rounded)
    expected = ((table.y - scores) ** 2).groupby(table.sex).mean()
    np.testing.assert_allclose(audit_of(table, scores).rate("brier")["estimate"], expected, 1e-6)


def test_a_real_excess_is_named(table):
    audit = audit_of(table, table.p.where(table.index > 0, 1.02))
    assert "brier" not in audit.metrics
    assert "not read as probabilities, since they reach 1.02" in " ".join(audit.notes)
    with pytest.raises(ParameterError, match=r"probabilities, but they reach 1\.02"):
        audit.rate("brier")
    assert not audit_of(table, 100 * table.p).notes


def test_a_threshold_is_read_in_the_precision_of_categorical_scores(table):
    scores = pd.Series(np.full(len(table), 0.7, dtype=np.float32)).astype("category")
    rates = audit_of(table, scores, threshold=0.7).rate("selection_rate")
    assert rates["estimate"].tolist() == [1, 1]


def test_an_outcome_of_decimals_is_a_number(table):
    amounts = table.x.map(lambda x: Decimal(f"{x:.2f}"))
    audit = fb.audit_scores(amounts, table.p, sensitive_features=table.sex)
    expected = (amounts.astype(float) - table.p).groupby(table.sex).mean()
    np.testing.assert_allclose(audit.rate("mean_residual")["estimate"], expected)


def test_a_million_thresholds_give_what_each_gives_alone(table):
    audit, at = audit_of(table, table.p), np.linspace(0, 1, 1_000_000)
    found = audit.thresholds("precision", at=at)
    some = found[found["threshold"].isin(at[::99_999])].reset_index(drop=True)
    pd.testing.assert_frame_equal(some, audit.thresholds("precision", at=at[::99_999]))


def test_a_table_that_is_too_large_is_refused(table):
    with pytest.raises(ParameterError, match=r"2,000,000,000 rows .* the limit is 10,000,000"):
        audit_of(table, table.p).thresholds(FPR, at=range(10**9))
    scores = np.linspace(0, 1, 210_000)
    audit = fb.audit_scores(None, scores, sensitive_features=np.arange(len(scores)) % 2)
    with pytest.raises(ParameterError, match=r"different intervals .* the limit is 200,000"):
        audit.thresholds("selection_rate", at=scores)


@pytest.mark.parametrize("form", [lambda t: t[BOTH], lambda t: [t.sex, t.region]])
def test_lazy_columns_keep_the_names_that_a_notion_is_by(table, form):
    lazy, notion = dd.from_pandas(table, npartitions=2), fb.DemographicParity(max_gap=0.1, by="sex")
    verdict = fb.audit(None, lazy.decision, sensitive_features=form(lazy)).verdict(notion)
    rates = table.groupby("sex").decision.mean()
    assert verdict.table["estimate"][0] == pytest.approx(np.ptp(rates))
