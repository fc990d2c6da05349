"""Dask collections give the in-memory results, on a cluster that the tests start on loopback."""

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import fairbayes as fb
from fairbayes.errors import DataError
from tests.audit.tables import random_table

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        yield


@pytest.fixture(scope="module")
def table():
    """Sorted, so that most partitions hold one group and one class."""
    table = random_table(1200, seed=1).sort_values(["sex", "y", "weight"], ignore_index=True)
    return table.assign(word=table.y.map({0: "no", 1: "yes"}))


@pytest.fixture(scope="module")
def frame(table):
    parts = [*(table[start : start + 130] for start in range(0, len(table), 130)), table[:0]]
    return dd.concat([dd.from_pandas(part, npartitions=1) for part in parts])


@pytest.mark.parametrize(
    "call",
    [
        lambda t: fb.audit(t.y, t.decision, sensitive_features=t.sex),
        lambda t: fb.audit(None, t.decision, sensitive_features=[t.sex, t.region]),
        lambda t: fb.audit(
            t.word,
            t.x > 0.5,
            sensitive_features=t[["sex", "region"]],
            positive="yes",
            weights=t.weight,
        ),
        lambda t: fb.audit(
            t.y, t.decision, sensitive_features=t.sex.where(t.sex == "F", "f").astype("category")
        ),
    ],
)
def test_an_audit_of_predictions_is_the_in_memory_one(table, frame, call):
    ours, expected = call(frame), call(table)
    pd.testing.assert_frame_equal(ours.summary(), expected.summary(), check_exact=True)
    assert repr(ours) == repr(expected)


def test_the_columns_of_a_merge_on_a_cluster_stay_paired(table):
    rows = table.reset_index(names="id")
    left = dd.from_pandas(rows[["id", "y", "sex"]], npartitions=4)
    joined = left.merge(dd.from_pandas(rows[["id", "decision"]], npartitions=3), on="id")
    ours, expected = (fb.audit(t.y, t.decision, sensitive_features=t.sex) for t in (joined, table))
    pd.testing.assert_frame_equal(ours.summary(), expected.summary())


def test_a_mistake_names_its_partition_and_row(frame, table):
    holed = frame.sex.mask(frame.x == table.x[150])
    with pytest.raises(DataError, match=r"partition 1: .*row 150"):
        fb.audit(frame.y, frame.decision, sensitive_features=holed)
    with pytest.raises(DataError, match="If they are scores"):
        fb.audit(frame.y, frame.x, sensitive_features=frame.sex)


def test_columns_that_cannot_be_paired_are_refused(table, frame):
    with pytest.raises(DataError, match="y_pred is not"):
        fb.audit(frame.y, table.decision, sensitive_features=frame.sex)
    with pytest.raises(DataError, match="numbers of partitions"):
        fb.audit(frame.y, frame.decision.repartition(npartitions=2), sensitive_features=frame.sex)
    nothing = frame[frame.y > 1]
    with pytest.raises(DataError, match="no rows"):
        fb.audit(nothing.y, nothing.decision, sensitive_features=nothing.sex)


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_an_audit_of_a_fit_is_the_in_memory_one(table, frame, loss):
    model = fb.Model("y ~ x + region", random_table(300), sensitive="sex", loss=loss)
    fit = model.sample(600, chains=2, cores=1, random_seed=0, progressbar=False)
    if loss == "logistic":
        lazy, decisions = (fit.predict(t, rule="randomized", random_seed=1) for t in (frame, table))
        assert lazy.compute().tolist() == decisions.tolist()
        assert lazy.partitions[2].compute().tolist() == decisions[260:390].tolist()
    for rule in ("posterior", "vote", "randomized"):
        ours, expected = fit.audit(frame, rule=rule), fit.audit(table, rule=rule)
        pd.testing.assert_frame_equal(
            ours.summary(), expected.summary(), check_exact=loss == "logistic"
        )
