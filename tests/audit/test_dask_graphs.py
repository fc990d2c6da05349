"""Any Dask graph audits and predicts as its computed frame does."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes.errors import DataError

RANDOMIZED = {"rule": "randomized", "random_seed": 1}


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    g, x = rng.choice(["a", "b"], n), rng.normal(size=n)
    return pd.DataFrame(
        {
            "id": np.arange(n),
            "g": g,
            "h": rng.choice(["u", "v", "w"], n),
            "x": x,
            "y": (rng.random(n) < 1 / (1 + np.exp(-x))).astype(int),
            "p": (rng.random(n) < np.where(g == "a", 0.6, 0.3)).astype(int),
            "w": rng.integers(1, 4, n),
            **{f"unused{i}": rng.normal(size=n) for i in range(4)},
        }
    )


def as_folder(table, folder, files):
    folder.mkdir()
    for i, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        table.iloc[rows].to_parquet(folder / f"part.{i:02}.parquet", index=False)
    return folder


@pytest.fixture(scope="module")
def fit():
    """So few rows that the draws often disagree."""
    model = fb.Model("y ~ x", people(40, seed=9), sensitive=["g", "h"], learning_rate=0.05)
    return model.sample(400, chains=2, cores=1, random_seed=0, progressbar=False)


def random_graph(rng, folder):
    table = people(600, seed=rng.integers(1000))

    def source(part, name):
        count = int(rng.integers(2, 8))
        if rng.random() < 0.6:
            return dd.read_parquet(as_folder(part, folder / name, count))
        return dd.from_pandas(part.reset_index(drop=True), npartitions=count)

    if rng.random() < 0.6:
        right = table[["id", "p", "h", "unused0"]].sample(frac=0.9, random_state=0)
        frame = source(table.drop(columns=["p", "h", "unused0"]), "left")
        frame = frame.merge(source(right, "right"), on="id")
    else:
        frame = source(table, "whole")
    steps = [
        lambda f: f[f.x > -1],
        lambda f: f[(f.id < 100) | (f.id > 350)],
        lambda f: f.shuffle("id", ignore_index=True),
        lambda f: f.repartition(npartitions=3),
        lambda f: f.assign(x=f.x + 0.1 * f.w),
        lambda f: f[["id", "g", "h", "x", "y", "p", "w"]],
        lambda f: f.drop_duplicates(subset=["id"]),
        lambda f: f.reset_index(drop=True),
    ]
    for step in rng.permutation(len(steps))[: rng.integers(4)]:
        frame = steps[step](frame)
    return frame


def same(ours, expected):
    assert ours.groups == expected.groups
    for metric in ("false_positive_rate", "true_positive_rate"):
        pd.testing.assert_frame_equal(ours.rate(metric), expected.rate(metric))


@pytest.mark.parametrize("seed", range(10))
def test_a_random_graph_audits_and_predicts_as_its_computed_frame(seed, fit, tmp_path):
    frame = random_graph(np.random.default_rng(seed), tmp_path)
    table = frame.compute()
    for call in (
        lambda t: fb.audit(t.y, t.p, sensitive_features=t[["g", "h"]], weights=t.w),
        lambda t: fb.audit(t.y, t.x > t.p, sensitive_features=[t.g, t.h]),
        lambda t: fb.audit(t.y, fit.predict(t), sensitive_features=t.g),
        lambda t: fit.audit(t, rule="vote"),
    ):
        same(call(frame), call(table))
    for options in ({}, RANDOMIZED):
        decided = frame.assign(decision=fit.predict(frame, **options))
        rows = decided.compute()
        np.testing.assert_array_equal(rows.decision, fit.predict(rows, **options))
        rows = decided[["id", "decision"]].compute()
        expected = fit.predict(table.set_index("id").loc[rows.id], **options)
        np.testing.assert_array_equal(rows.decision, expected)
    decided = frame.assign(decision=fit.predict(frame))
    same(
        fb.audit(decided.y, decided.decision, sensitive_features=decided.g),
        fb.audit(table.y, fit.predict(table), sensitive_features=table.g),
    )


def merged(table):
    left = dd.from_pandas(table[["id", "y", "g"]], npartitions=8)
    right = table[["id", "p"]].sample(frac=1, random_state=0, ignore_index=True)
    return left.merge(dd.from_pandas(right, npartitions=8), on="id")


def test_the_columns_of_a_merge_stay_paired():
    table = people(20_000)
    joined = merged(table)
    ours = fb.audit(joined.y, joined.p, sensitive_features=joined.g)
    rates = table.groupby("g").p.mean()
    assert ours.gap("selection_rate").estimate == pytest.approx(rates["a"] - rates["b"])
    same(ours, fb.audit(table.y, table.p, sensitive_features=table.g))


def test_predictions_from_every_column_of_a_shuffle_stay_beside_their_rows():
    table = people(600)
    fit = fb.Model("y ~ x + id", table, sensitive="g").sample(
        400, chains=2, cores=1, progressbar=False, random_seed=0
    )
    frame = dd.from_pandas(table[["x", "id"]], npartitions=6).shuffle("id", ignore_index=True)
    rows = frame.assign(share=fit.vote_share(frame))[["id", "share"]].compute()
    np.testing.assert_array_equal(rows.share, fit.vote_share(table)[rows.id])


def test_arrays_that_were_each_shuffled_apart_are_refused():
    joined = merged(people(200))
    y, p, g = (joined[name].to_dask_array(lengths=True) for name in ("y", "p", "id"))
    with pytest.raises(DataError, match="order of its own"):
        fb.audit(y, p, sensitive_features=g)


def test_columns_read_apart_from_one_folder_stay_paired(tmp_path):
    table = people(600)
    folder = as_folder(table, tmp_path / "t", 12)
    most, one = dd.read_parquet(folder), dd.read_parquet(folder, columns=["p"])
    ours = fb.audit(most.y, one.p, sensitive_features=most[["g", "h"]])
    same(ours, fb.audit(table.y, table.p, sensitive_features=table[["g", "h"]]))


@pytest.mark.parametrize("columns", [None, ["id", "x"]])
def test_randomized_decisions_are_the_same_however_they_are_computed(fit, tmp_path, columns):
    table = people(600)
    frame = dd.read_parquet(as_folder(table, tmp_path / "t", 12), columns=columns)
    expected, lazy = fit.predict(table, **RANDOMIZED), fit.predict(frame, **RANDOMIZED)
    assert (expected != fit.predict(table)).mean() > 0.1
    for decisions in (
        lazy.compute(),
        frame.assign(decision=lazy).compute().decision,
        frame.assign(decision=fit.predict(frame[["x"]], **RANDOMIZED)).compute().decision,
        pd.concat(dask.compute(*lazy.to_delayed())),
        pd.concat(lazy.partitions[i].compute() for i in range(12)),
        pd.concat(frame.assign(d=lazy).get_partition(i).compute().d for i in range(12)),
    ):
        np.testing.assert_array_equal(decisions, expected)
    np.testing.assert_array_equal(lazy.head(7), expected[:7])
    np.testing.assert_array_equal(lazy.partitions[1:].compute(), expected[50:])


def test_a_dask_that_would_misplace_randomized_decisions_is_refused(fit, monkeypatch):
    frame = dd.from_pandas(people(20), npartitions=2)
    monkeypatch.setattr(dask, "__version__", "2025.4.0")
    with pytest.raises(ImportError, match=r"2025\.4\.1 or later"):
        fit.predict(frame, **RANDOMIZED)
    assert len(fit.predict(frame).compute()) == 20
