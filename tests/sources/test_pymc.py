import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile import Mode

import fairbayes as fb
from fairbayes.errors import DataError, DataWarning, ParameterError
from tests.sources.people import (
    NAMES,
    PARITY,
    REGIONS,
    TEST,
    TRAIN,
    assert_promise,
    container,
    features,
    flat_scores,
    laplace,
    network,
    network_draws,
    people,
    report_of,
)

UNCOMPILED = {"mode": Mode("py", None)}
COORDS = {"region": REGIONS, "term": ["x", "z"]}


def inputs(table):
    codes = table["region"].map({name: code for code, name in enumerate(REGIONS)}).fillna(-1)
    return {"X": table[["x", "z"]], "g": codes}


def hierarchical(score=lambda X, g, b, u: X @ b + u[g]):
    with pm.Model(coords=COORDS) as model:
        X, g = pm.Data("X", inputs(TRAIN)["X"]), pm.Data("g", inputs(TRAIN)["g"].astype(int))
        b, mu = pm.Normal("b", dims="term"), pm.Normal("mu")
        sigma, z = pm.HalfNormal("sigma"), pm.Normal("z", dims="region")
        u = pm.Deterministic("u", mu + sigma * z, dims="region")
        pm.Deterministic("odds", pt.exp(b), dims="term")
        eta = pm.Deterministic("eta", score(X, g, b, u))
        pm.Bernoulli("y", logit_p=eta, observed=TRAIN["y"], shape=X.shape[0])
    return model


def design(table):
    return np.column_stack([table[["x", "z"]], table[["region"]].to_numpy() == REGIONS])


RNG = np.random.default_rng(0)
THETA = laplace(design(TRAIN), TRAIN["y"].to_numpy(), RNG, (2, 150))
B, U = THETA[..., :2], THETA[..., 2:]
MU, SIGMA = RNG.normal(0, 0.2, (2, 150)), RNG.lognormal(-0.5, 0.3, (2, 150))
DRAWS = {
    "b": (["term"], B),
    "mu": ([], MU),
    "sigma": ([], SIGMA),
    "z": (["region"], (U - MU[..., None]) / SIGMA[..., None]),
    "odds": (["term"], np.exp(B)),
}
IDATA = container(COORDS, **DRAWS, u=(["region"], U), eta=(["row"], THETA @ design(TRAIN).T))


def fit_of(model, idata=IDATA, table=TRAIN, **options):
    options = {"score": "eta", "inputs": inputs, "var_names": ["b", "u"], **options}
    return fb.from_pymc(model, idata, table, **NAMES, **options)


def recomputed(model, fit, data):
    """The model's score on other rows, by PyMC itself and from the free variables alone."""
    model, free = model.copy(), [one.name for one in model.free_RVs]
    posterior = az.extract(fit.idata, var_names=free, combined=False)
    pm.set_data(data, model=model)
    found = pm.compute_deterministics(
        posterior, var_names=["eta"], model=model, progressbar=False, compile_kwargs=UNCOMPILED
    )
    return found["eta"].to_numpy()


@pytest.fixture(scope="module")
def model():
    return hierarchical()


@pytest.fixture(scope="module")
def fit(model):
    return fit_of(model)


@pytest.fixture(scope="module")
def fair(fit):
    return fit.project(PARITY)


def test_a_non_centred_posterior_stays_a_posterior_of_its_model(model, fit, fair):
    np.testing.assert_allclose(fit.scores(TEST), THETA @ design(TEST).T, atol=1e-10)
    assert_promise(fair)
    posterior = fair.idata.posterior
    assert np.abs(posterior["u"].to_numpy() - U).mean() > 1e-3
    np.testing.assert_allclose(recomputed(model, fair, inputs(TEST)), fair.scores(TEST), atol=1e-9)
    np.testing.assert_allclose(posterior["odds"], np.exp(posterior["b"]))
    np.testing.assert_array_equal(posterior["sigma"], SIGMA)
    assert "eta" not in posterior and "eta" in IDATA.posterior
    np.testing.assert_array_equal(fair.idata.unprojected_posterior["u"], U)
    np.testing.assert_array_equal(model["X"].get_value(), TRAIN[["x", "z"]])


def test_it_is_the_projection_of_the_bare_draws(model, fair):
    bound = PARITY.on(design(TRAIN), TRAIN["y"], TRAIN["sex"])
    bare = container(theta=(["coef"], THETA))
    expected = fb.project(bare, bound, var_names="theta").posterior["theta"].to_numpy()
    np.testing.assert_allclose(fair.idata.posterior["b"], expected[..., :2], atol=1e-5)


def test_a_deterministic_that_was_named_after_sampling(model, fit):
    later = fit_of(model, container(COORDS, **DRAWS))
    np.testing.assert_allclose(later.scores(TEST), fit.scores(TEST), atol=1e-10)


def test_correlated_effects_are_solved_for_together():
    with pm.Model(coords=COORDS) as model:
        X, g = pm.Data("X", inputs(TRAIN)["X"]), pm.Data("g", inputs(TRAIN)["g"].astype(int))
        z, tie = pm.Normal("z", shape=(2, 4)), pm.Uniform("tie", -1, 1)
        both = pt.stack([[1, 0], [tie, pt.sqrt(1 - tie**2)]]) @ z
        a, slope = pm.Deterministic("a", both[0]), pm.Deterministic("slope", both[1])
        pm.Deterministic("eta", a[g] + slope[g] * X[:, 0] + X[:, 1])
    rng = np.random.default_rng(1)
    z = rng.normal([[0], [1.2]], 0.1, (2, 60, 2, 4))
    idata = container(z=(["part", "level"], z), tie=([], rng.uniform(0.3, 0.6, (2, 60))))
    fair = fit_of(model, idata, var_names=["a", "slope"]).project(fb.MeanScoreParity(0.01))
    assert fair.idata.projection["moved"].all()
    np.testing.assert_allclose(recomputed(model, fair, inputs(TEST)), fair.scores(TEST), atol=1e-8)


@pytest.mark.parametrize(
    ("score", "names", "message"),
    [
        (lambda X, g, b, u: X @ b + u[g], ["b", "z"], "also depends on 'mu', 'sigma'"),
        (lambda X, g, b, u: X @ b + u[g], ["b", "mu", "sigma", "z"], "not affine"),
        (lambda X, g, b, u: X @ b + u[g], ["b", "u", "sigma"], "does not depend on 'sigma'"),
        (lambda X, g, b, u: pt.sigmoid(X @ b + u[g]), ["b", "u"], "not affine"),
        # Every draw of this one is positive: only a projection would find the kink.
        (lambda X, g, b, u: X @ abs(b) + u[g], ["b", "u"], "not affine"),
        (lambda X, g, b, u: X @ b + u[g], ["b", "v"], "var_names names 'v'"),
        (lambda X, g, b, u: X @ b - u[g], ["b", "u"], "does not give the 'eta' that idata holds"),
    ],
)
def test_a_score_that_is_not_affine_in_the_names_is_refused(score, names, message):
    with pytest.raises(ParameterError, match=message):
        fit_of(hierarchical(score), var_names=names)


def test_faulty_inputs(model, fit):
    for wrong in (lambda t: 2 * t[["x", "z"]], lambda t: t[["z", "x"]]):
        with pytest.raises(DataError, match="same columns, centres and scales"):
            fit_of(model, inputs=lambda t, wrong=wrong: {**inputs(t), "X": wrong(t)})
    with pytest.raises(DataError, match=r"must be a pm\.Data that inputs sets"):
        fit_of(model, inputs=lambda t: {"X": t[["x", "z"]]})
    with pytest.warns(DataWarning, match="sampled with 'X' of shape"):
        fit_of(model, table=TRAIN.head(500))
    with pytest.raises(DataError, match="level that it does not know"):
        fit.predict(TEST.assign(region="abroad"))
    with pytest.raises(ParameterError, match="Leave out one of the two"):
        fit_of(model, correction="sex")


def test_a_bounded_coefficient_warns():
    with pm.Model(coords=COORDS) as model:
        X, b = pm.Data("X", inputs(TRAIN)["X"]), pm.HalfNormal("b", dims="term")
        pm.Deterministic("eta", X @ b)
    with pytest.warns(DataWarning, match="'b' has bounds"):
        fit_of(
            model,
            container(COORDS, b=DRAWS["b"]),
            var_names="b",
            inputs=lambda t: {"X": t[["x", "z"]]},
        )


def test_intervals_and_report(fit, fair, tmp_path):
    assert fit.intervals().loc["b[x]", "lower"] == pytest.approx(np.quantile(B[..., 0], 0.025))
    with pytest.raises(ParameterError, match="refits the model"):
        fair.intervals()
    report = report_of(fair, tmp_path, TEST)
    assert "too narrow" in report["coefficients"]["intervals"]
    assert report["coefficients"]["table"][2]["coefficient"] == "u[east]"
    assert report["model"]["learning_rate"] is None


@pytest.mark.parametrize("names", [["b", "u"], None])
def test_saving(model, names, tmp_path):
    fair, path = fit_of(model, var_names=names).project(fb.MeanScoreParity(0.01)), tmp_path / "f.nc"
    fair.save(path)
    loaded = fb.load(path, TRAIN, model=hierarchical(), inputs=inputs)
    np.testing.assert_array_equal(loaded.scores(TEST), fair.scores(TEST))
    for name, values in fair.idata.posterior.data_vars.items():
        assert loaded.idata.posterior[name].equals(values)
        np.testing.assert_array_equal(az.from_netcdf(path).posterior[name], values)
    with pytest.raises(ParameterError, match=r"model=\.\.\., inputs=\.\.\."):
        fb.load(path, model=model)
    with pytest.raises(ParameterError, match="stored scores"):
        fb.load(path, model=hierarchical(lambda X, g, b, u: X @ b - u[g]), inputs=inputs)


def test_a_neural_network():
    first, last = network_draws(60)
    with pm.Model() as model:
        X = pm.Data("X", features(TRAIN))
        hidden = pt.tanh(X @ pm.Normal("first", shape=(3, 8)))
        pm.Deterministic("eta", hidden @ pm.Normal("last", shape=8))
    idata = container(first=(["input", "unit"], first), last=(["unit"], last))
    fit = fit_of(model, idata, inputs=lambda t: {"X": features(t)}, var_names=None)
    np.testing.assert_allclose(fit.scores(TEST), network(first, last)(TEST), atol=1e-10)
    assert_promise(fit.project(PARITY))


def test_a_hilbert_space_gaussian_process():
    def data(table):
        return {"x": table["x"], "z": table[["z"]]}

    with pm.Model() as model:
        x, z = pm.Data("x", TRAIN["x"]), pm.Data("z", TRAIN[["z"]])
        kernel = pm.gp.cov.ExpQuad(1, ls=pm.LogNormal("length", 0, 0.2))
        process = pm.gp.HSGP(m=[12], c=2.0, cov_func=kernel)
        eta = pm.Deterministic("eta", pm.Normal("b") * x + process.prior("f", X=z))
    # For each of a few lengths, the other variables are those of a logistic regression.
    variables = [model[name] for name in ("length", "b", "f_hsgp_coeffs")]
    score = pytensor.function(variables, eta, **UNCOMPILED)
    rng, lengths, parts = np.random.default_rng(0), np.linspace(0.8, 1.3, 6), []
    for length in lengths:
        X = np.column_stack([score(length, unit[0], unit[1:]) for unit in np.eye(13)])
        parts.append(laplace(X, TRAIN["y"].to_numpy(), rng, (2, 20)))
    theta = np.concatenate(parts, axis=1)
    idata = container(
        length=([], np.tile(np.repeat(lengths, 20), (2, 1))),
        b=([], theta[..., 0]),
        f_hsgp_coeffs=(["basis"], theta[..., 1:]),
    )
    fit = fb.from_pymc(model, idata, TRAIN, score="eta", inputs=data, **NAMES)
    np.testing.assert_allclose(fit.scores(TRAIN)[:, -1], theta[:, -1] @ X.T, atol=1e-9)
    fair = fit.project(PARITY)
    assert_promise(fair)
    many = people(30_000, 3)  # for a standard error of 0.0025
    assert np.mean(fair.predict(many) == many["y"]) > 0.75


def test_bart(tmp_path):
    pmb = pytest.importorskip("pymc_bart")
    with pm.Model() as model:
        X = pm.Data("X", TRAIN[["x", "z"]])
        trees = pmb.BART("trees", X, TRAIN["y"].to_numpy(), m=5, shape=(2, len(TRAIN)))
        pm.Bernoulli(
            "y", logit_p=pm.Deterministic("eta", trees[0] + 2 * trees[1]), observed=TRAIN["y"]
        )
        idata = pm.sample(
            120, tune=60, chains=1, random_seed=1, quiet=True, compute_convergence_checks=False
        )
    # Draws in another order than the model's forests, as when a later chain finishes first.
    idata = idata.isel(draw=slice(None, None, -1))
    options = {"score": "eta", "inputs": lambda t: {"X": t[["x", "z"]]}, **NAMES}
    fit = fb.from_pymc(model, idata, TRAIN, **options, correction="sex")
    np.testing.assert_allclose(fit.scores(TRAIN), idata.posterior["eta"], atol=1e-9)
    fair = fit.project(PARITY)
    assert_promise(fair)
    fair.save(tmp_path / "fit.nc")
    loaded = fb.load(tmp_path / "fit.nc", model=model, inputs=options["inputs"])
    np.testing.assert_array_equal(flat_scores(loaded, TEST), flat_scores(fair, TEST))
    idata.posterior["trees"] += 0.1
    with pytest.raises(ParameterError, match="120 forests do not give the 60 draws"):
        fb.from_pymc(model, idata.isel(draw=slice(60)), TRAIN, **options)
    with pytest.warns(DataWarning, match="The fit uses the trees"):
        inexact = fb.from_pymc(model, idata.isel(draw=slice(None, None, -1)), TRAIN, **options)
    np.testing.assert_allclose(inexact.scores(TEST)[:, ::-1], fit.scores(TEST))


def test_reasons_take_an_indexed_variable_as_one_term_and_name_what_is_left():
    new = TEST[:5]
    for rest in (0, 1):
        model = hierarchical(lambda X, g, b, u, rest=rest: X @ b + u[g] + rest * X[:, 0] ** 2)
        fit = fit_of(model, container(COORDS, **DRAWS, u=(["region"], U)))
        found = fit.explain(new)
        assert found["term"][0].tolist() == ["b[x]", "b[z]", "u", *["(the rest)"] * rest]
        expected = flat_scores(fit, new).mean(axis=0) - flat_scores(fit, TRAIN).mean()
        np.testing.assert_allclose(found.groupby(level=0)["estimate"].sum(), expected)
