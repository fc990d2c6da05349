"""``GibbsLoss`` as a PyMC term: its density, the path that it takes, and bad input."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.sampling.mcmc import assign_step_methods
from scipy import stats

import fairbayes as fb
from fairbayes._pymc.structure import ValueLayout, find_terms, is_fast, read_affine
from fairbayes.errors import DataError, ParameterError
from tests.kernels.test_kernels import LOSSES
from tests.sampling.exact import FORMULAS, summed, table
from tests.sampling.test_exact_arrays import LogCosh, penalised

X, SCORE, Y = table()
THETA = np.array([0.2, 0.9, -0.4])
INDEX = np.arange(len(Y)) % 3
pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")


def make(score=lambda theta: X @ theta, **options):
    with pm.Model() as model:
        theta = pm.Normal("theta", shape=3)
        options = {"observed": Y, "loss": "zero_one", "learning_rate": 0.7, **options}
        fb.GibbsLoss("risk", score(theta), **options)
    return model


def term_at(model, theta):
    total = model.compile_logp(mode="FAST_COMPILE")({"theta": theta})
    return total - stats.norm.logpdf(theta).sum()


def steps_of(model):
    return [step.__name__ for step in assign_step_methods(model, None)[1]]


@pytest.mark.parametrize("name", sorted(FORMULAS))
def test_the_term_is_minus_omega_times_the_summed_loss(name):
    y = Y + 0.5 * (name == "gamma")  # whose outcomes are positive
    model = make(loss=LOSSES[name], observed=y, weights=INDEX)
    expected = -0.7 * summed(FORMULAS[name], X, y, INDEX)(THETA[None])[0]
    assert term_at(model, THETA) == pytest.approx(expected)


@pytest.mark.parametrize("measure", ["range", "mean_deviation"])
def test_the_penalised_term(measure):
    penalty = fb.Penalty(fb.EqualizedOdds(), 2.0, measure=measure)
    model = make(penalty=penalty, sensitive_features=INDEX)
    expected = -0.7 * penalised("zero_one", INDEX, [0, 1], measure, 2.0)(THETA[None])[0]
    assert term_at(model, THETA) == pytest.approx(expected)


def test_a_users_loss_has_its_value_and_gradient():
    model = make(loss=LogCosh(), observed=SCORE)
    assert term_at(model, THETA) == pytest.approx(-0.7 * LogCosh()(X @ THETA, SCORE).sum())
    gradient = model.compile_dlogp(mode="FAST_COMPILE")({"theta": THETA})
    np.testing.assert_allclose(gradient, -THETA - 0.7 * np.tanh(X @ THETA - SCORE) @ X, rtol=1e-6)


@pytest.mark.parametrize(
    "score",
    [
        lambda t: pm.math.dot(X, t),
        lambda t: (X * t).sum(axis=1) / 2 - 1,
        lambda t: t[0] + t[INDEX] * X[:, 1],
        lambda t: X @ pt.concatenate([t[1:], -t[:1]]),
        lambda t: pm.Deterministic("score", pm.Data("X", X) @ t),
    ],
)
def test_affine_scores_take_the_fast_kernel(score):
    model = make(score)
    assert is_fast(model)
    with pm.Model():
        expected = score(pt.as_tensor(THETA)).eval(mode="FAST_COMPILE")
    design, offset = read_affine(
        model, find_terms(model)[0][2], ValueLayout(model, {"theta": THETA})
    )
    np.testing.assert_allclose(design @ THETA + (0 if offset is None else offset), expected)


@pytest.mark.parametrize(
    "score",
    [
        lambda t: X @ t + t[0] * t[1],
        lambda t: X @ pt.clip(t, -50, 50),  # affine wherever a probe would look
        lambda t: X @ t / (1 + t[0]),
        lambda t: X @ t.astype("int64"),
        lambda t: X @ pt.cumprod(t),
    ],
)
def test_other_scores_do_not(score):
    assert not is_fast(make(score))


def test_nuts_never_gets_a_step_loss():
    model = make()
    assert steps_of(model) == steps_of(model.copy()) == ["GibbsLossStep"]
    model["theta"].tag.fairbayes_step = None
    assert "NUTS" not in steps_of(model)


def test_a_smooth_loss_goes_to_nuts_only_in_a_general_model():
    assert steps_of(make(loss="logistic")) == ["GibbsLossStep"]
    assert steps_of(make(lambda t: X @ t**3, loss="logistic")) == ["NUTS"]


def test_a_seed_repeats_in_one_process_or_several():
    options = {"tune": 10, "chains": 2, "random_seed": 3, "progressbar": False}
    with make():
        runs = [
            pm.sample(100, cores=n, compute_convergence_checks=False, **options) for n in (1, 2)
        ]
    np.testing.assert_array_equal(*(run.posterior["theta"] for run in runs))
    assert runs[0].sample_stats["scale_free"].all()


def test_new_data_is_seen():
    with make(lambda t: pm.Data("X", X) @ t):
        pm.set_data({"X": -X})
        idata = pm.sample(200, tune=10, chains=1, random_seed=3, progressbar=False)
    assert idata.posterior["theta"].values[..., 1].mean() < -0.5


@pytest.mark.parametrize(
    ("loss", "link"), [("zero_one", pt.neg), ("logistic", pt.neg), ("logistic", pt.tanh)]
)
def test_data_of_another_length_is_named(loss, link):
    with make(lambda t: pm.Data("X", X) @ link(t), loss=loss) as model:
        pm.set_data({"X": X[:9]})
        with pytest.raises(DataError, match="40 rows"):
            model.compile_logp(mode="FAST_COMPILE")({"theta": THETA})
        with pytest.raises(DataError, match=r"40 rows of observed, which pm\.set_data"):
            pm.sample(100, tune=10, chains=1, progressbar=False)


@pytest.mark.parametrize("loss", ["zero_one", "logistic"])
def test_a_nested_model_is_the_flat_one(loss):
    with pm.Model() as model:
        a = pm.Normal("a")
        with pm.Model("inner"):
            fb.GibbsLoss("risk", a + X[:, 1:] @ pm.Normal("b", shape=2), observed=Y, loss=loss)
    assert steps_of(model) == ["GibbsLossStep"]
    point = {"a": THETA[0], "inner::b": THETA[1:]}
    term = model.compile_logp(mode="FAST_COMPILE")(point) - stats.norm.logpdf(THETA).sum()
    assert term == pytest.approx(term_at(make(loss=loss, learning_rate="auto"), THETA))


def test_the_auto_rate_is_that_of_a_formula_model():
    data = pd.DataFrame({"a": X[:, 1], "b": X[:, 2], "y": Y})
    model = fb.Model("y ~ a + b", data, sensitive=None, standardize=False)
    expected = -model.learning_rate * summed(FORMULAS["logistic"], X, Y)(THETA[None])[0]
    assert term_at(make(loss="logistic", learning_rate="auto"), THETA) == pytest.approx(expected)
    assert term_at(model.pymc_model, THETA) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"learning_rate": 0}, ParameterError, "above 0"),
        ({"observed": np.ones(40)}, DataError, "observed"),
        ({"observed": np.r_[np.nan, Y[1:]]}, DataError, "missing"),
        ({"observed": Y[1:]}, DataError, "39 rows"),
        ({"observed": Y + 1}, DataError, "positive"),
        ({"observed": pt.as_tensor(Y)}, ParameterError, "as an array"),
        ({"observed": -Y, "loss": "poisson"}, DataError, "0 or more"),
        ({"score": lambda t: np.where(INDEX[:, None] == 2, np.nan, X) @ t}, DataError, "row 2"),
        ({"score": lambda t: SCORE}, ParameterError, "none of the model's variables"),
        ({"loss": "01"}, ParameterError, "'zero_one'"),
        ({"sensitive_features": INDEX}, ParameterError, "go together"),
        (
            {"score": lambda t: X @ t**3, "loss": "hinge", "learning_rate": "auto"},
            ParameterError,
            "Pass a number",
        ),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        make(**options)
