"""Seeds, warnings, Ctrl-C, the cache, and the Adult references."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import arviz as az
import numba
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._base.progress import Bar
from fairbayes._kernels import jit
from fairbayes._kernels.compiling import KernelCompiler
from fairbayes._model.drawing import target_of
from fairbayes._sampling import Gaussian, chains, tempered
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.threads import COMPILING, Threads
from fairbayes.errors import ConvergenceWarning, ParameterError, SamplingError
from tests.sampling.exact import LIMIT, table

QUIET = {"random_seed": 1, "progressbar": False}
FOUR = "income ~ age + capital_gain + education_num + hours_per_week"


def small(loss="zero_one", **options):
    X, _, y = table(200)
    data = pd.DataFrame({"a": X[:, 1], "b": X[:, 2], "y": y})
    return fb.Model("y ~ a + b", data, sensitive=None, loss=loss, **options)


def adult(**options):
    train = fb.datasets.load_adult()[0]
    return fb.Model(FOUR, train, sensitive="sex", positive=">50K", loss="zero_one", **options)


def theta(fit):
    return fit.idata.posterior["theta"].values


def assert_converged(draws):
    for column in np.moveaxis(draws, -1, 0):
        assert az.rhat(column) <= 1.01
        assert az.ess(column, method="bulk") >= 400


def test_adult_at_rate_one_agrees_with_a_long_run():
    fit = adult(learning_rate=1.0).sample(**QUIET)
    direction = fit.idata.posterior["direction"].values
    assert_converged(direction)
    means = [-0.4400, 0.1003, 0.7869, 0.3887, 0.1607]
    deviations = [0.0109, 0.0035, 0.0099, 0.0077, 0.0031]
    for column, mean, deviation in zip(
        np.moveaxis(direction, -1, 0), means, deviations, strict=True
    ):
        # The reference is rounded to four places.
        assert abs(column.mean() - mean) < LIMIT * az.mcse(column, method="mean") + 5e-5
        error = az.mcse((column - column.mean()) ** 2, method="mean") / (2 * column.std())
        assert abs(column.std() - deviation) < LIMIT * error + 5e-5
    errors = fit.idata.sample_stats["risk"].values * 32561
    assert abs(errors.mean() - 6041.1) < LIMIT * az.mcse(errors, method="mean") + 0.05


def test_the_gap_on_adult_falls_as_the_penalty_grows():
    train, gaps = fb.datasets.load_adult()[0], []
    negatives = train[train["income"] != ">50K"]
    for strength in (0.0, 0.3, 3.0):
        fit = adult(penalty=fb.Penalty(fb.FalsePositiveRateParity(), strength)).sample(**QUIET)
        assert_converged(fit.idata.posterior["direction"].values)
        said = theta(fit).reshape(-1, 5)[::10] @ fit.design(negatives).to_numpy().T > 0
        male = (negatives["sex"] == "Male").to_numpy()
        gaps.append(np.abs(said[:, male].mean(axis=1) - said[:, ~male].mean(axis=1)).mean())
    assert gaps[0] > 1.2 * gaps[1] > 2 * gaps[2]


@pytest.mark.parametrize("method", ["mcmc", "particles"])
def test_a_seed_repeats_on_any_number_of_cores(method):
    model = small()
    one, two = (theta(model.sample(method=method, cores=cores, **QUIET)) for cores in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert not np.array_equal(
        one, theta(model.sample(method=method, random_seed=2, progressbar=False))
    )
    assert not np.array_equal(one[0], one[1])


@pytest.mark.parametrize(("cores", "machine", "threads"), [(1, 1, 1), (2, 8, 2), (3, 3, 4)])
def test_chains_take_spare_threads_only_when_given_the_whole_machine(
    monkeypatch, cores, machine, threads
):
    monkeypatch.setattr("fairbayes._sampling.threads.count_cores", lambda _: machine)
    seen, together, run_segment = (
        set(),
        threading.Barrier(threads, timeout=60),
        tempered._run_segment,
    )

    def watched(*arguments):
        seen.add(threading.get_ident())
        together.wait()
        return run_segment(*arguments)

    monkeypatch.setattr(tempered, "_run_segment", watched)
    small("hinge").sample(cores=cores, **QUIET)
    assert len(seen) == threads


def test_short_sweeps_warn_with_the_remedy():
    with pytest.warns(ConvergenceWarning, match="direction.*sweeps=4.*lower learning_rate"):
        fit = adult(learning_rate=1.0).sample(sweeps=1, **QUIET)
    assert not fit.converged


@pytest.mark.parametrize(
    ("method", "names"), [("mcmc", {"risk"}), ("particles", {"risk", "log_evidence"})]
)
def test_no_statistic_takes_a_name_that_arviz_reserves(method, names):
    fit = small("logistic").sample(method=method, **QUIET)
    assert set(fit.idata.sample_stats.data_vars) == names
    with pytest.raises((TypeError, ValueError, KeyError), match=r"(?i)energy"):
        az.bfmi(fit.idata)


def test_few_draws_warn_with_the_remedy():
    with pytest.warns(ConvergenceWarning, match="more than 50 draws"):
        small("logistic").sample(50, **QUIET)


def test_few_particles_warn_with_the_remedy():
    with pytest.warns(ConvergenceWarning, match="bulk ESS.*raise draws"):
        fit = small("logistic").sample(50, method="particles", **QUIET)
    assert not fit.converged


def test_chains_run_on_until_they_converge(monkeypatch):
    monkeypatch.setattr(chains, "choose_sweeps", lambda *_: 1)
    model, options = small(learning_rate=2.0), QUIET | {"random_seed": 0}
    with pytest.warns(ConvergenceWarning):
        model.sample(sweeps=1, **options)
    fit = model.sample(**options)
    assert fit.idata.posterior.attrs["sweeps"] > 1
    assert_converged(fit.idata.posterior["direction"].values)


def test_the_progress_bar_goes_to_stderr(capsys):
    small().sample(random_seed=1)
    printed = capsys.readouterr()
    assert "100%" in printed.err and not printed.out


def test_compiling_is_announced_only_while_it_happens(monkeypatch):
    said = []
    monkeypatch.setattr(Bar, "interject", lambda self, text: said.append(text))

    def twice(x):
        return 2 * x

    fresh, model = numba.njit(pipeline_class=KernelCompiler)(twice), small()
    with Threads(Problem(target_of(model._recipe, model._training), Gaussian.standard(3)), 1):
        numba.njit(twice)(1)  # a user's own function
        assert not said
        assert fresh(1) + fresh(2) == 6
    assert said == [COMPILING, None]


def test_ctrl_c_keeps_the_draws_so_far(monkeypatch, request):
    def interrupt(self, completed):
        if completed > 1200:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Bar, "reach", interrupt)
    model = small()
    # A process started in the background inherits a SIGINT that is ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    with pytest.warns(ConvergenceWarning, match="interrupted"):
        kept = theta(model.sample(100_000, sweeps=300, cores=2, **QUIET))
    assert 100 < kept.shape[1] < 50_000
    assert np.isfinite(kept).all() and np.abs(kept).max() < 7


def test_an_error_in_a_users_loss_comes_through():
    class Fragile(fb.losses.Loss):
        def __call__(self, score, y):
            if np.abs(score).max() > 3:
                raise OverflowError("too large")
            return (score - y) ** 2

    with pytest.raises(OverflowError, match="too large"):
        small(Fragile(), learning_rate=1.0).sample(**QUIET)


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        ({"__call__": lambda self, s, y: np.sum(s - y)}, ParameterError, "without summing"),
        ({"__call__": lambda self, s, y: s * np.nan}, SamplingError, "every starting point"),
        ({"__call__": lambda self, s, y: s**2, "scale_free": True}, ParameterError, "scale_free"),
    ],
)
def test_a_faulty_loss_is_named(members, error, message):
    loss = type("Faulty", (fb.losses.Loss,), {"task": "classification", **members})()
    with pytest.raises(error, match=message):
        small(loss, learning_rate=1.0).sample(**QUIET)


def test_a_new_process_loads_the_kernels_from_the_cache():
    small().sample(**QUIET)
    code = (
        "import sys, fairbayes as fb\n"
        "from fairbayes._kernels.tempering import advance\n"
        "data = {'x': range(60), 'y': [0, 1, 1] * 20}\n"
        "fb.Model('y ~ x', data, sensitive=None).sample(progressbar=False)\n"
        "assert not advance.signatures  # a smooth loss needs no compiler\n"
        "fb.Model('y ~ x', data, sensitive=None, loss='zero_one').sample(progressbar=False)\n"
        "stats = advance.stats\n"
        "print(len(stats.cache_hits), len(stats.cache_misses), 'pymc' in sys.modules)"
    )
    environment = {**os.environ, "PYTHONPATH": str(Path(fb.__file__).parents[1])}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == ["1", "0", "False"]


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_kernels_work_from_a_read_only_install(tmp_path, home_is_writable):
    # Files stand where the cache folders would go, which blocks the superuser too.
    (tmp_path / "__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if home_is_writable else home.touch()
    (tmp_path / "module.py").write_text(
        "from fairbayes._kernels.jit import kernel\n@kernel\ndef twice(x):\n    return 2 * x\n"
    )
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home),
        "PYTHONPATH": str(Path(jit.__file__).parents[2]),
    }
    command = [sys.executable, "-c", "import module; print(module.twice(21))"]
    assert subprocess.check_output(command, cwd=tmp_path, env=environment).strip() == b"42"
    assert bool(list(tmp_path.rglob("*.nbc"))) == home_is_writable
