"""Calibration against a closed form, its evidence in small, and where it runs."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import fairbayes as fb
from fairbayes._kernels.tempering import advance
from fairbayes._learning_rate import calibration
from fairbayes._losses.traits import resolve_loss
from fairbayes.errors import ConvergenceWarning, ParameterError

QUIET = {"random_seed": 1, "progressbar": False}


def simulate(kind, rng, n):
    x, z = rng.normal(size=(2, n))
    if kind == "zero_one":
        y = 0.6 + 2.0 * x + -1.2 * z + rng.logistic(size=n) > 0
        return pd.DataFrame({"y": y, "x": x, "z": z})
    skewed = 2 * (rng.exponential(size=n) - np.log(2)) if kind == "skewed" else None
    noise = (1.5 + 1.5 * np.abs(x)) * z if skewed is None else skewed
    return pd.DataFrame({"y": 1.0 + 0.5 * x + noise, "x": x})


def model_of(setting="skewed", loss="absolute", **options):
    data = simulate(setting, np.random.default_rng(0), 300)
    return fb.Model("y ~ .", data, sensitive=None, loss=loss, **options)


@pytest.mark.parametrize("region", ["marginal", "joint"])
def test_the_chosen_rate_calibrates_the_conjugate_posteriors(region):
    """For the squared loss each bootstrap posterior is Gaussian, so its region is known."""
    rng = np.random.default_rng(0)
    data = simulate("heteroscedastic", rng, 300)
    model = fb.Model("y ~ x", data, sensitive=None, loss="squared", standardize=False)
    result = model.calibrate(0.8, region=region, n_bootstrap=600, **QUIET).calibration
    X, y = np.column_stack([np.ones(300), data["x"]]), data["y"].to_numpy()
    weights = rng.multinomial(300, np.full(300, 1 / 300), 6000)
    best = np.linalg.solve(X.T @ X + np.eye(2) / (2 * model.learning_rate), X.T @ y)

    def coverage(rate):
        precision = 2 * rate * np.einsum("bn,ni,nj->bij", weights, X, X) + np.eye(2)
        miss = np.linalg.solve(precision, (2 * rate * weights * y @ X)[..., None])[..., 0] - best
        if region == "joint":
            return (
                np.einsum("bi,bij,bj->b", miss, precision, miss) < stats.chi2(2).ppf(0.8)
            ).mean()
        spread = np.sqrt(np.diagonal(np.linalg.inv(precision), axis1=1, axis2=2))
        return (np.abs(miss) < stats.norm.ppf(0.9) * spread).mean()

    assert result.converged
    for step in result.path.itertuples():
        assert abs(step.coverage - coverage(step.learning_rate)) < 4 * step.se
    last = result.path.iloc[-1]
    assert last.learning_rate == result.learning_rate and abs(last.coverage - 0.8) <= 0.01 + 1e-9
    assert abs(last.coverage - coverage(2 * last.learning_rate)) > 4 * last.se


@pytest.mark.parametrize("loss", ["hinge", "logistic", "zero_one", "huber", "pinball", "poisson"])
def test_every_built_in_loss(loss):
    classify = resolve_loss(loss).task == "classification"
    data = simulate("zero_one" if classify else "skewed", np.random.default_rng(0), 300)
    if loss == "poisson":
        data["y"] = np.round(np.abs(data["y"]))
    model = fb.Model("y ~ .", data, sensitive=None, loss=loss)
    region = "joint" if loss == "zero_one" else "marginal"
    tuned = model.calibrate(region=region, n_bootstrap=100, **QUIET)
    assert tuned.calibration.converged and model.calibration is None
    assert tuned.learning_rate == tuned.calibration.learning_rate
    assert 0.3 < tuned.learning_rate / model.learning_rate < 10
    assert "converged" in repr(tuned.calibration)


def test_a_prior_that_shuts_the_minimiser_out_does_not_converge():
    model = model_of(prior=pm.Normal.dist(3, 0.02))
    with pytest.warns(ConvergenceWarning, match="did not converge.*prior"):
        result = model.calibrate(n_bootstrap=50, **QUIET).calibration
    assert not result.converged


def test_bad_requests_are_named():
    data = simulate("zero_one", np.random.default_rng(0), 200).assign(g=[0, 1] * 100)
    penalised = fb.Model("y ~ x", data, sensitive="g", penalty=fb.Penalty(fb.EqualizedOdds(), 1))
    with pytest.raises(ParameterError, match="without the penalty"):
        penalised.calibrate()
    for options, message in [({"n_bootstrap": 5}, "50 or more"), ({"executor": 2}, "Executor")]:
        with pytest.raises(ParameterError, match=message):
            model_of().calibrate(**options)


@pytest.fixture(scope="module")
def local():
    model = model_of()
    return model, model.calibrate(**QUIET).calibration.path, model.sample(**QUIET)


def assert_same(local, executor):
    model, path, fit = local
    pd.testing.assert_frame_equal(
        model.calibrate(executor=executor, **QUIET).calibration.path, path, check_exact=True
    )
    elsewhere = model.sample(executor=executor, **QUIET)
    np.testing.assert_array_equal(elsewhere.idata.posterior["theta"], fit.idata.posterior["theta"])


def compilations():
    return len(advance.signatures)


def test_threads_and_processes_give_the_same_results(local):
    with ThreadPoolExecutor(3) as threads:
        assert_same(local, threads)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        assert_same(local, processes)
        assert processes.submit(compilations).result() == 1


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_results(local, monkeypatch):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        sent, scatter = [], client.scatter
        monkeypatch.setattr(client, "scatter", lambda *a, **k: sent.append(a) or scatter(*a, **k))
        assert_same(local, client)
        assert len(sent) == 2  # once for the calibration, once for the chains

        stopped = threading.Event()

        def stop_a_worker(self, amount):
            if not stopped.is_set():  # the first task is back, and others are under way
                stopped.set()
                cluster.sync(next(iter(cluster.workers.values())).kill)

        monkeypatch.setattr(calibration.Bar, "advance", stop_a_worker)
        before = set(client.nthreads())
        assert_same(local, client)
        assert before - set(client.nthreads())
