"""A model with group effects, through everything that a fit can be asked."""

import json
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import fairbayes as fb
from fairbayes._cli import main
from fairbayes.errors import CertificateError, DataError, ParameterError
from tests.model.tables import QUICK, draws_of, fit_of, model_of

FORMULA = "y ~ x + z + (z|region)"
SHIFTS = np.linspace(-1.5, 1.5, 12)
POLICY = fb.FalsePositiveRateParity(max_gap=0.03)
SAVED = Path(__file__).with_name("version_2")


def regions(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    group, region = rng.choice(["f", "m"], n), rng.integers(12, size=n)
    x, z = rng.normal(size=n) + 0.9 * (group == "m"), rng.normal(size=n)
    score = 1.2 * x + (1 + SHIFTS[(5 * region) % 12] / 2) * z + SHIFTS[region] - 0.8
    y = np.where(score + rng.logistic(size=n) > 0, "yes", "no")
    columns = {"y": y, "x": 40 + 10 * x, "z": 3 * z, "group": group}
    return pd.DataFrame({**columns, "region": [f"r{k:02}" for k in region]})


def pairs(levels=150, each=3):
    """Few rows a level, where a fitted effect takes up much of its rows' noise."""
    rng = np.random.default_rng(3)
    g = np.repeat(np.arange(levels), each)
    return pd.DataFrame({"g": g, "y": 50 + rng.normal(0, 4, levels)[g] + rng.normal(0, 2, len(g))})


TRAIN = regions()


@pytest.fixture(scope="module")
def fit():
    return fit_of(FORMULA, TRAIN)


@pytest.fixture(scope="module")
def fair(fit):
    return fit.project(POLICY)


@pytest.mark.parametrize("which", ["fit", "fair"])
def test_the_named_effects_give_the_scores_in_the_users_units(which, request):
    fit = request.getfixturevalue(which)
    new = regions(20, 1).assign(region=lambda t: t["region"].where(t.index > 4, "elsewhere"))
    posterior = fit.idata["posterior"]
    by_level = {"region__factor_dim": new["region"].to_numpy()}
    intercepts, slopes = (
        np.nan_to_num(posterior[name].to_series().unstack().reindex(columns=new["region"]))
        for name in ("1|region", "z|region")
    )
    assert posterior["1|region"].dims == ("chain", "draw", *by_level)
    common = draws_of(fit, "coefficients")[:, :3] @ np.c_[np.ones(20), new[["x", "z"]]].T
    expected = common + intercepts + slopes * new["z"].to_numpy()
    assert not intercepts[:, :5].any()
    np.testing.assert_allclose(fit.scores(new).to_numpy().reshape(-1, 20), expected, atol=1e-9)
    np.testing.assert_array_equal(fit.predict(new) == "yes", (expected > 0).mean(axis=0) > 0.5)


def test_the_effects_and_scales_that_made_the_rows_are_found(fit):
    assert fit.converged
    posterior = fit.idata["posterior"]
    means = posterior["1|region"].mean(["chain", "draw"]).to_numpy()
    assert np.corrcoef(means, SHIFTS)[0, 1] > 0.95
    for name, truth in (("1|region_sigma", SHIFTS.std()), ("z|region_sigma", SHIFTS.std() / 6)):
        assert abs(posterior[name].mean() - truth) < 2.5 * posterior[name].std()
    assert "1|region[r00]" in az.summary(fit.idata, var_names=["1|region"]).index
    assert "z|region_sigma" in repr(fit) and "HalfNormal(1)" in repr(fit)


@pytest.mark.parametrize("common", [None, stats.t(4, 0, 2)])
def test_the_pymc_model_has_the_stated_density(common):
    prior = common and pm.StudentT.dist(4, sigma=2)
    model = model_of(FORMULA, TRAIN[:200], learning_rate=0.7, prior=prior)
    X = fit_of(FORMULA, TRAIN[:200]).design(TRAIN[:200]).to_numpy()
    rng, logp = np.random.default_rng(0), model.pymc_model.compile_logp(jacobian=False)
    b, s, e = rng.normal(size=3), rng.uniform(0.2, 2, 2), rng.normal(size=24)
    score = X @ np.r_[b, np.repeat(s, 12) * e]
    loss = np.logaddexp(0, score) - (TRAIN["y"][:200] == "yes") * score
    known = (common or stats.norm).logpdf(b).sum() + stats.halfnorm.logpdf(s).sum()
    known += stats.norm.logpdf(e).sum() - 0.7 * loss.sum()
    assert logp({"common": b, "scales_log__": np.log(s), "offsets": e}) == pytest.approx(known)


def test_pymc_samples_the_same_posterior():
    model = model_of("y ~ x + (1|region)", TRAIN[:150])
    with model.pymc_model:
        options = {"chains": 2, "cores": 1, "progressbar": False, "nuts_sampler": "pymc"}
        theirs = pm.sample(700, tune=400, random_seed=0, target_accept=0.9, **options).posterior
    ours = model.sample(random_seed=0, progressbar=False).idata.posterior
    for name in ("theta", "scales"):
        for a, b in zip(ours[name].T, theirs[name].T, strict=True):
            error = np.hypot(az.mcse(a.T.to_numpy()), az.mcse(b.T.to_numpy()))
            assert abs(float(a.mean() - b.mean())) < 4.5 * error


def test_the_auto_rate_is_the_restricted_likelihoods():
    table = pairs()
    model = fb.Model("y ~ (1|g)", table, sensitive=None, loss="squared")
    # For balanced levels, the restricted likelihood's variance is the mean square within them.
    assert model.learning_rate == pytest.approx(0.5 / table.groupby("g")["y"].var().mean(), 0.02)


@pytest.mark.parametrize("noise", [1.0, 0.01])
def test_the_auto_rate_at_a_kink_sees_the_noise_that_effects_take_up(noise):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(200), 3)
    table = pd.DataFrame({"g": g, "y": rng.normal(0, 3, 200)[g] + rng.normal(0, noise, 600)})
    model = fb.Model("y ~ (1|g)", table, sensitive=None, loss="absolute")
    # Twice the noise's density at 0, of which 400 free residuals give a kernel estimate.
    assert model.learning_rate == pytest.approx(2 * stats.norm.pdf(0, scale=noise), rel=0.2)


@pytest.mark.parametrize("cut", [0.6, 0.9, 1.2, 1.5])
def test_tied_outcomes_get_the_heavier_of_two_modes_or_a_warning(cut):
    rng, g = np.random.default_rng(1), np.repeat(np.arange(30), 10)
    y = np.maximum(rng.normal(0, 3, 30)[g] + rng.normal(size=300) - cut, 0)
    table, width = pd.DataFrame({"g": g, "y": y}), 2.5 * y.std()
    model = fb.Model("y ~ 0 + (1|g)", table, sensitive=None, loss="absolute", learning_rate=1.0)
    # Given the scale, the levels are independent integrals.
    nodes, scales = np.linspace(-6, 6, 1201), np.geomspace(1e-4, 5, 100)
    losses = (np.abs(y.reshape(30, 10, 1) - scale * nodes).sum(axis=1) for scale in scales)
    logs = np.array([logsumexp(-loss - nodes**2 / 2, axis=1).sum() for loss in losses])
    logs += np.log(scales) + stats.halfnorm.logpdf(scales, scale=width)
    chances = np.exp(logs - logsumexp(logs))
    lesser = min(chances[scales < 0.1].sum(), chances[scales >= 0.1].sum())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = model.sample(random_seed=0, progressbar=False)
        model.sample(20, method="particles", random_seed=0, progressbar=False)
    said = " ".join(str(one.message) for one in caught)
    assert fit.converged != ("weigh about the same" in said)
    peaks = (np.diff(np.sign(np.diff(logs))) < 0).sum()
    assert ("Particles can settle" in said) == (peaks == 2)
    assert fit.converged or lesser > 1e-6
    if fit.converged:
        seen = fit.idata["posterior"]["1|g_sigma"].to_numpy()
        assert abs(seen.mean() - chances @ scales) < 4.5 * az.mcse(seen)


def test_a_regressions_default_prior_follows_the_outcomes_units():
    table = pairs(20)
    fits = [
        fb.Model("y ~ (1|g)", data, sensitive=None, loss="squared").sample(random_seed=1, **QUICK)
        for data in (table, table.assign(y=1000 * table["y"]))
    ]
    small, large = (one.idata["posterior"]["1|g_sigma"].to_numpy() for one in fits)
    assert abs(large.mean() / 1000 - small.mean()) < 4.5 * 2**0.5 * az.mcse(small)
    assert f"HalfNormal({2.5 * table['y'].std(ddof=0):.4g})" in repr(fits[0])


def test_an_exact_fit_has_no_auto_rate():
    table = pairs(10).assign(y=lambda t: t["g"] ** 2)
    with pytest.raises(DataError, match="fits every row exactly"):
        fb.Model("y ~ (1|g)", table, sensitive=None, loss="squared")


def test_the_leave_one_out_risk_against_quadrature():
    table = pairs(8, 6).assign(y=lambda t: t["y"] - 50)
    model = fb.Model("y ~ 0 + (1|g)", table, sensitive=None, loss="squared", learning_rate=0.025)
    y, same = table["y"].to_numpy(), np.equal.outer(*[table["g"].to_numpy()] * 2)
    width, scales = np.hypot(y.mean(), 2.5 * y.std()), np.linspace(0.05, 30, 300)
    logs, risks = [], []
    for scale in scales:
        covariance = scale**2 * same + 20 * np.eye(48)
        precision = np.linalg.inv(covariance)
        variance, miss = 1 / np.diag(precision), precision @ y / np.diag(precision)
        whole = stats.multivariate_normal.logpdf(y, cov=covariance) - 0.5 * (scale / width) ** 2
        logs.append(whole - stats.norm.logpdf(miss, 0, np.sqrt(variance)))
        risks.append(miss**2 + variance - 20)
    truth = (np.exp(logs - logsumexp(logs, axis=0)) * risks).sum(axis=0).mean()
    found = [model.sample(random_seed=k, progressbar=False).loo_risk().estimate for k in range(8)]
    assert abs(np.mean(found) - truth) < 4.5 * stats.sem(found)


def test_projection_moves_the_effects_and_keeps_the_scales(fit, fair):
    said, negative = fair.predict(TRAIN) == "yes", TRAIN["y"] == "no"
    assert np.ptp(pd.Series(said)[negative].groupby(TRAIN["group"]).mean()) <= 0.03
    before, after = fair.idata["unprojected_posterior"], fair.idata["posterior"]
    np.testing.assert_array_equal(before["1|region"], fit.idata["posterior"]["1|region"])
    np.testing.assert_array_equal(before["scales"], after["scales"])
    assert not np.allclose(before["1|region"], after["1|region"])


def test_meet_frontier_intervals_and_the_report(fit, fair, tmp_path):
    held_out = regions(6000, 2).assign(region=lambda t: t["region"].where(t.index > 50, "new"))
    met = fit.meet(fb.FalsePositiveRateParity(max_gap=0.08), held_out, progressbar=False)
    assert met.evidence.gap.upper <= 0.08
    assert len(fit.frontier(POLICY, [0.02, 0.1], held_out)["max_gap"].unique()) == 2
    table = fair.intervals(n_bootstrap=20, progressbar=False)
    lower, upper = np.quantile(draws_of(fair, "coefficients"), [0.025, 0.975], axis=0)
    assert (table["lower"] <= lower + 1e-9).all() and (table["upper"] >= upper - 1e-9).all()
    report = json.loads(fit.report(tmp_path / "report.json", held_out).read_text("utf-8"))
    assert report["certificate"]["issued"] and "HalfNormal" in report["model"]["facts"]["prior"]


def test_training_rows_certify_only_levels_that_were_fixed_in_advance():
    options = {"loss": "zero_one", "learning_rate": 0.05, "standardize": False}
    with pytest.raises(CertificateError, match="the levels of region"):
        fit_of("y ~ I(z / 3) + (1|region)", TRAIN, **options).certify()
    levels = sorted(set(TRAIN["region"]))
    model = model_of(f"y ~ I(z / 3) + (1|C(region, levels={levels}))", TRAIN, **options)
    fit = model.sample(500, method="particles", random_seed=0, progressbar=False)
    certificate, population = fit.certify(), regions(20_000, 5)
    wrong = np.abs(fit.vote_share(population) - (population["y"] == "yes")).mean()
    assert certificate.risk.lower < wrong < certificate.risk.upper < 0.5


def test_the_certificates_divergence_is_from_the_hierarchical_prior():
    table, rng = TRAIN[:60].assign(region=np.arange(60) % 3), np.random.default_rng(0)
    formula = "y ~ I(z / 3) + (1|C(region, levels=[0, 1, 2]))"
    model = model_of(formula, table, loss="zero_one", learning_rate=0.4, standardize=False)
    fits = [model.sample(method="particles", random_seed=k, progressbar=False) for k in range(6)]
    theta = rng.normal(size=(200_000, 5))
    theta[:, 2:] *= np.abs(rng.normal(size=(200_000, 1)))
    said = theta @ fits[0].design(table).to_numpy().T > 0
    logs = -0.4 * (said != (table["y"] == "yes").to_numpy()).sum(axis=1)
    logs -= logsumexp(logs, b=1 / len(logs))
    terms, found = np.exp(logs) * logs, [one.certify().kl for one in fits]
    assert abs(np.mean(found) - terms.mean()) < 4.5 * np.hypot(stats.sem(found), stats.sem(terms))


def test_a_split_fit_projects_and_has_intervals():
    fit = fit_of("y ~ x + (1|region)", TRAIN, split=0.4, learning_rate="auto")
    fair = fit.project(fb.DemographicParity(max_gap=0.1))
    assert "1|region" in fair.idata["split_posterior"]
    assert len(fair.intervals(n_bootstrap=20, progressbar=False)) == 14


def test_what_cannot_be_done_is_refused():
    with pytest.raises(ParameterError, match="shrunk away from it on purpose"):
        model_of(FORMULA, TRAIN).calibrate()
    with pytest.raises(ParameterError, match="3 coefficients besides its group effects"):
        model_of(FORMULA, TRAIN, prior=pm.Normal.dist(shape=27))
    with pytest.raises(ParameterError, match="simplex"):
        model_of(FORMULA, TRAIN, prior=pm.Dirichlet.dist(np.ones(3)))
    with pytest.raises(ParameterError, match="the formula has none"):
        model_of("y ~ 0 + (1|region)", TRAIN, prior=pm.Normal.dist())


def test_the_draws_do_not_depend_on_where_the_chains_run(fit):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, task, *arguments):
            return super().submit(task, *pickle.loads(pickle.dumps(arguments)))

    with Elsewhere(2) as pool:
        other = model_of(FORMULA, TRAIN).sample(random_seed=1, executor=pool, **QUICK)
    np.testing.assert_array_equal(draws_of(other, "scales"), draws_of(fit, "scales"))


def test_a_saved_fit_comes_back_whole(tmp_path):
    table = TRAIN.rename(columns={"region": "area/zone"})
    fair = fit_of("y ~ x + (I(z / 2)|`area/zone`)", table).project(POLICY)
    fair.save(tmp_path / "fit.nc")
    loaded = fb.load(tmp_path / "fit.nc", table)
    for group in ("posterior", "unprojected_posterior"):
        assert loaded.idata[group].equals(fair.idata[group])
    assert repr(loaded) == repr(fair)
    assert "1|area\N{DIVISION SLASH}zone" in az.from_netcdf(tmp_path / "fit.nc")["posterior"]


def test_the_sample_file_of_format_2_still_predicts():
    fit, expected = fb.load(SAVED / "effects.nc"), pd.read_csv(SAVED / "effects.csv")
    np.testing.assert_allclose(fit.scores(expected).mean(["chain", "draw"]), expected["score"])
    assert fit.idata["posterior"]["z|region_sigma"].shape == (2, 10)


def test_the_command_line(tmp_path):
    TRAIN.to_csv(tmp_path / "train.csv", index=False)
    new = regions(30, 1).assign(region=lambda t: t["region"].where(t.index > 4, "elsewhere"))
    new.to_csv(tmp_path / "new.csv", index=False)
    fit, out = str(tmp_path / "fit.nc"), str(tmp_path / "out.csv")
    options = ["--formula", FORMULA, "--sensitive", "group", "--positive", "yes", "--seed", "1"]
    assert main(["fit", str(tmp_path / "train.csv"), *options, "--output", fit]) == 0
    assert main(["predict", fit, str(tmp_path / "new.csv"), "--output", out]) == 0
    assert list(pd.read_csv(out)["prediction"]) == list(fb.load(fit).predict(new))


def test_the_0_1_loss_converges_on_adult():
    train, test = fb.datasets.load_adult()
    formula = "income ~ age + education_num + hours_per_week + marital_status + (1|occupation)"
    model = fb.Model(formula, train, sensitive="sex", positive=">50K", loss="zero_one")
    fit = model.sample(random_seed=0, progressbar=False)
    assert fit.converged
    assert (fit.predict(test) == test["income"]).mean() > 0.82
