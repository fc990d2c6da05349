"""A model on a Dask table is the in-memory one, though it sees only totals and a sample of rows."""

import json
import os
import re
import warnings
from itertools import pairwise

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from distributed import Client, LocalCluster

import fairbayes as fb
from fairbayes._dask import passes as dask_passes
from fairbayes._dask.table import DaskTable
from fairbayes._design import survey
from fairbayes._model.fit import state_of
from fairbayes._model.model import recipe_of
from fairbayes._tables import memory, partitions
from fairbayes.errors import (
    CertificateError,
    DataError,
    DataWarning,
    ParameterError,
    SamplingError,
    TrainingDataError,
)

FORMULA = "y ~ x + z + job"
POLICY = fb.FalsePositiveRateParity(max_gap=0.05)
QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module", autouse=True)
def small_sample():
    """Passes run here, with functions that have been sent as a cluster would send them."""
    reduce = DaskTable.reduce

    def sent(self, *arguments):
        return reduce(self, *cloudpickle.loads(cloudpickle.dumps(arguments)))

    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="sync"):
        patch.setattr(survey, "SAMPLE_ROWS", 1000)
        patch.setattr(memory, "_REMEMBERED", 2000)
        patch.setattr(DaskTable, "reduce", sent)
        yield


def simulate(n, seed):
    rng = np.random.default_rng(seed)
    sex, job = rng.choice(["F", "M"], n, p=[0.3, 0.7]), rng.choice(["a", "b", "c"], n)
    x, z, years = rng.normal(3 + 0.6 * (sex == "M")), rng.lognormal(0, 0.5, n), rng.random(n) + 0.2
    score = x - 4 + np.log(z) + 0.5 * (job == "a")
    claims = rng.poisson(years * np.exp(score / 3))
    table = pd.DataFrame({"x": x, "z": z, "job": job, "sex": sex, "years": years})
    return table.assign(
        y=(score + rng.logistic(size=n) > 0).astype(int),
        claims=claims,
        cost=claims * rng.gamma(2, 100, n),
        count=rng.integers(0, 3, n),
    )


def spread(table):
    """In partitions of unequal sizes, one of them empty."""
    ends = [0, len(table) // 10, len(table) // 10, len(table) // 2, len(table)]
    parts = [table.iloc[start:end] for start, end in pairwise(ends)]
    return dd.from_map(lambda k: parts[k], range(4), meta=table[:0], enforce_metadata=False)


def build(formula, data, **options):
    return fb.Model(formula, data, **{"sensitive": "sex", "progressbar": False, **options})


def draws_of(fit):
    theta = state_of(fit).theta
    return theta.reshape(-1, theta.shape[-1])


@pytest.fixture(scope="module")
def table():
    """Sorted, so that partitions lack groups and labels. One alone has the rare level."""
    table = simulate(12_000, seed=1).sort_values(["sex", "y"], ignore_index=True)
    table.loc[7000:7005, ["job", "count"]] = ["rare", 1]
    return table


@pytest.fixture(scope="module")
def fit(table):
    return build(FORMULA, spread(table)).sample(300, **QUIET)


@pytest.fixture(scope="module")
def fair(fit):
    return fit.project(POLICY)


@pytest.fixture
def passes(monkeypatch):
    made, compute = [], dask_passes._compute
    monkeypatch.setattr(dask_passes, "_compute", lambda *a: made.append(1) or compute(*a))
    return made


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ center(x) + np.log(z) + job", {"weights": "count"}),
        ("claims ~ scale(x) + job", {"loss": "poisson", "exposure": "years"}),
        ("cost ~ x + I(z > 2)", {"loss": "tweedie", "exposure": "years", "control": "count"}),
        ("cost ~ x * job", {"loss": "squared", "prior": pm.Normal.dist(10, 50)}),
    ],
)
def test_the_posterior_is_the_in_memory_one(table, formula, options):
    models = [build(formula, data, **options) for data in (spread(table), table)]
    ours, expected = map(recipe_of, models)
    for name in ("n", "n_rows", "dropped", "checksum", "notes"):
        assert getattr(ours, name) == getattr(expected, name)
    assert ours.schema.design.names == expected.schema.design.names
    assert ours.learning_rate == pytest.approx(expected.learning_rate, rel=0.005)
    fits = [model.sample(500, random_seed=i, progressbar=False) for i, model in enumerate(models)]
    assert len(state_of(fits[0]).training.rows) < len(table) / 4
    np.testing.assert_allclose(*(one.design(table[::100]) for one in fits), atol=1e-10)
    (a, b), ess = map(draws_of, fits), min(state_of(f).sample.attrs["ess_bulk"] for f in fits)
    assert np.abs((a.mean(axis=0) - b.mean(axis=0)) / b.std(axis=0)).max() < 4 * np.sqrt(2 / ess)
    assert np.abs(np.log(a.std(axis=0) / b.std(axis=0))).max() < 5 / np.sqrt(ess)


def test_knots_from_the_sample_are_noted_and_span_all_the_rows(table):
    recipe = recipe_of(build("y ~ bs(z, df=4)", spread(table), learning_rate=1))
    knots = recipe.schema.design.factors[0].state["knots"]
    assert (knots[0], knots[-1]) == (table.z.min(), table.z.max())
    assert "come from a sample" in recipe.notes[0]


def outcome_of(data, formula, options):
    """The schema and warnings, or the error without its partition."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        try:
            recipe = recipe_of(build(formula, data, learning_rate=1, **options))
        except DataError as error:
            return re.sub(r"^In (partition \d+|a sample of [\d,]+ rows): ", "", str(error))
    schema = recipe.schema
    said = [re.sub(r"reading .* as", "", str(one.message)) for one in caught]
    return schema.design.names, schema.group_names, schema.labels, recipe.n, recipe.dropped, said


def changed(table, rows, **values):
    table = table.copy()
    for name, value in values.items():
        table.loc[rows, name] = value
    return table


@pytest.mark.parametrize(
    ("change", "formula", "options"),
    [
        (lambda t: changed(t, [2500, 2600], x=np.nan), FORMULA, {}),
        (lambda t: changed(t, slice(0, 450), x=np.nan), FORMULA, {"missing": "drop"}),
        (lambda t: t.assign(x=np.nan), FORMULA, {"missing": "drop"}),
        (lambda t: changed(t, [2500], count=-1), FORMULA, {"weights": "count"}),
        (lambda t: t.assign(count=0), FORMULA, {"weights": "count"}),
        (lambda t: t.assign(count=0.125), FORMULA, {"weights": "count"}),
        (lambda t: changed(t, [2500], y=2), FORMULA, {}),
        (lambda t: t.assign(y=1), FORMULA, {}),
        (lambda t: t.assign(y=t.y.map({0: "no", 1: "yes"})), FORMULA, {"positive": "yes"}),
        (lambda t: changed(t, [2500], z=0), "y ~ np.log(z)", {}),
        (lambda t: changed(t, [9], years=-1), "z ~ x", {"loss": "gamma", "exposure": "years"}),
        (lambda t: changed(t, [3000], sex="X", job="alone"), FORMULA, {}),
        (lambda t: changed(t, t.index[t.job == "a"][:500], job="A"), FORMULA, {}),
        (lambda t: t.astype({"job": pd.CategoricalDtype(list("cdab"))}), FORMULA, {}),
        (lambda t: t.assign(z=2 * t.x), FORMULA, {}),
        # The sample lacks the one row in which these two differ.
        (lambda t: changed(t.assign(z=t.x), [1234], z=3.5), FORMULA, {}),
    ],
)
def test_the_checks_are_those_in_memory(change, formula, options):
    table = change(simulate(4000, seed=2))
    assert outcome_of(spread(table), formula, options) == outcome_of(table, formula, options)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"loss": "zero_one"}, "third derivative"),
        ({"loss": "huber"}, "third derivative"),
        ({"prior": pm.Laplace.dist(0, 1)}, "normal prior"),
        ({"penalty": fb.Penalty(fb.DemographicParity(), 1.0)}, "penalty counts decisions"),
        ({"formula": "y ~ x + (1|job)"}, "Group effects"),
        ({"weights": np.ones(12_000)}, "by position"),
        ({"split": 0.5}, "by their position"),
    ],
)
def test_what_cannot_work_is_refused_before_any_pass(table, passes, options, reason):
    with pytest.raises(ParameterError, match=reason):
        build(**{"formula": FORMULA, "data": spread(table), **options})
    assert not passes


def test_nothing_takes_the_sample_for_all_the_rows(table, fit, fair):
    model = build("y ~ x", spread(table), learning_rate=1)
    for call in (
        model.calibrate,
        lambda: model.pymc_model,
        lambda: model.sample(method="particles"),
        fit.loo_risk,
        fair.intervals,
        lambda: fit.frontier(fb.FalsePositiveRateParity(), [0.05]),
        lambda: fit.with_cutoff(selection_rate=0.2),
    ):
        with pytest.raises(ParameterError, match="every training row in memory"):
            call()
    with pytest.raises(CertificateError, match="Dask"):
        fit.certify()


def test_reasons_are_measured_from_all_the_rows(table, fit, tmp_path):
    expected = fit.explain(table[:5], reference=table, prob=None)
    pd.testing.assert_frame_equal(fit.explain(table[:5], prob=None), expected, rtol=1e-9)
    fit.save(tmp_path / "fit.nc")
    loaded = fb.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.explain(table[:5], prob=None), expected, rtol=1e-9)


def test_rows_that_change_or_are_too_many_to_fetch_are_refused(table, monkeypatch):
    parts = [table[:6000], table[6000:]]
    frame = dd.from_map(lambda i: parts[i], [0, 1], meta=table[:0])
    model = build(FORMULA, frame, learning_rate=1)
    monkeypatch.setattr(partitions, "_MOST_FETCHED", 3)
    with pytest.raises(SamplingError, match="more than 3 rows"):
        model.sample(**QUIET)
    parts[1] = changed(parts[1], [9000], x=0.0)
    with pytest.raises(DataError, match="partition 1: The rows have changed"):
        model.sample(**QUIET)


def rates_by_pandas(table, said, among):
    """Each classifier's rate in each group, of shape (groups, classifiers)."""
    return pd.DataFrame(said[among]).groupby(table.sex[among].to_numpy()).mean().to_numpy()


def test_the_promise_is_counted_on_all_the_rows(table, fair):
    each = fair.design(table).to_numpy() @ draws_of(fair).T > 0
    said = np.column_stack([each, each.mean(axis=1) > 0.5])
    *gaps, vote = np.ptp(rates_by_pandas(table, said, table.y.to_numpy() == 0), axis=0)
    [record] = fair.achieved.to_dict("records")
    assert record["vote"] == pytest.approx(vote, abs=1e-12)
    assert record["share_of_draws"] == np.mean(np.array(gaps) <= 0.05) >= 0.95
    assert 0.02 < vote <= 0.05


def test_a_tolerance_that_all_the_rows_meet_moves_no_draw(fit, passes):
    assert np.array_equal(draws_of(fit.project(fb.DemographicParity(max_gap=0.5))), draws_of(fit))
    assert len(passes) == 1


@pytest.mark.filterwarnings("ignore:The set leaves the draws")
def test_precision_at_a_cutoff_is_counted_on_all_the_rows(table, fit):
    fair = fit.with_cutoff(probability=0.4).project(fb.PredictiveParity(min_ratio=0.95))
    precision = table.y[fair.predict(table) == 1].groupby(table.sex).mean()
    assert fair.achieved.vote[0] == pytest.approx(precision.min() / precision.max(), abs=1e-12)
    assert fair.achieved.vote[0] >= 0.95


@pytest.mark.parametrize("options", [{"loss": "squared"}, {"loss": "poisson", "exposure": "years"}])
def test_mean_predictions_are_those_of_all_the_rows(table, options):
    fit = build("claims ~ x + z", spread(table), **options).sample(250, **QUIET)
    fair = fit.project(fb.MeanPredictionParity(max_gap=0.05))
    sums = table.assign(said=fair.predict(table), rows=1).groupby("sex").sum(numeric_only=True)
    gap = np.ptp(sums.said / sums[options.get("exposure", "rows")])
    assert fair.achieved.vote[0] == pytest.approx(gap, abs=1e-9)
    assert 0.03 < gap <= 0.05


def test_meet_counts_dask_validation_rows_and_knows_them_again(table, fit, passes):
    policy, new = fb.FalsePositiveRateParity(max_gap=0.12), simulate(6000, seed=3)
    for seen in (spread(table), spread(table).partitions[2], table[:500]):
        with pytest.raises(CertificateError, match="training rows"):
            fit.meet(policy, seen, progressbar=False)
    passes.clear()
    met = fit.meet(policy, spread(new), progressbar=False)
    assert len(passes) <= 6
    wrong = new.assign(wrong=met.predict(new) != new.y)
    rates = wrong[new.y == 0].groupby("sex").wrong.mean()
    assert met.evidence.gap.estimate == pytest.approx(np.ptp(rates))
    assert met.evidence.risk.estimate == pytest.approx(wrong.wrong.mean())
    with pytest.raises(CertificateError, match="chosen on these rows"):
        met.certify(new[:1500])


@pytest.mark.parametrize("changing", ["x", "sex"])
def test_a_missing_value_does_not_hide_rows_that_change(table, changing):
    reads = []

    def read(_):
        reads.append(1)
        frame = changed(table, [0], x=np.nan)
        if len(reads) > 1:
            frame.loc[5, changing] = {"x": 50.0, "sex": "M"}[changing]
        return frame

    frame = dd.from_map(read, [0], meta=table[:0], enforce_metadata=False)
    with pytest.raises(DataError, match="rows have changed"):
        build(FORMULA, frame, missing="drop")


def test_it_saves_loads_audits_and_reports(table, fair, tmp_path):
    fair.save(tmp_path / "fit.nc")
    on_dask, in_memory = (fb.load(tmp_path / "fit.nc", data) for data in (spread(table), table))
    expected = in_memory.audit(with_scores=False).summary()
    for one in (fair, on_dask):
        pd.testing.assert_frame_equal(one.audit(with_scores=False).summary(), expected)
    with pytest.raises(TrainingDataError, match="values differ"):
        fb.load(tmp_path / "fit.nc", spread(changed(table, [5], x=0.0)))
    report = json.loads(fair.report(tmp_path / "report.json").read_text())
    assert report["model"]["training_rows"] == len(table)
    assert not report["certificate"]["issued"]


def test_a_report_reads_its_rows_once(fair, passes, tmp_path):
    new = simulate(3000, seed=4)
    lazy, whole = (
        json.loads(fair.report(tmp_path / "report.json", rows).read_text())
        for rows in (spread(new), new)
    )
    assert len(passes) == 1
    assert (
        lazy["data"] == whole["data"] and lazy["verdict"]["outcome"] == whole["verdict"]["outcome"]
    )
    assert lazy["cost"]["paired"][0] == pytest.approx(whole["cost"]["paired"][0])


def test_the_loss_of_a_worker_changes_nothing(table, tmp_path):
    def dies_once(frame, flag):
        """The first worker to meet the flag takes it away, and ends at once."""
        if os.path.exists(flag):
            os.remove(flag)
            os._exit(1)
        return frame

    dd.from_pandas(table, npartitions=4).to_parquet(tmp_path / "table")
    flag, files = tmp_path / "flag", dd.read_parquet(tmp_path / "table")
    frame = files.map_partitions(dies_once, str(flag), meta=files._meta)
    expected = build(FORMULA, frame).sample(300, **QUIET)
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, memory_limit="2GB", **options)
    with cluster, Client(cluster) as client, dask.config.set(scheduler="dask.distributed"):
        model, workers = build(FORMULA, frame), set(client.nthreads())
        flag.touch()
        ours = model.sample(300, **QUIET)
        assert not flag.exists() and set(client.nthreads()) != workers
    np.testing.assert_allclose(draws_of(ours), draws_of(expected), atol=1e-9)
