"""The Gamma and Tweedie losses, whose exposure is a weight: no offset, and no frequency."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from sklearn import linear_model, metrics

import fairbayes as fb
from fairbayes._cli import main
from fairbayes.errors import DataError, ParameterError
from tests.model.tables import QUICK, draws_of
from tests.sampling.exact import FORMULAS, Exact, normal_points, summed

SAVED = Path(__file__).with_name("version_2")
LOSSES = {"gamma": fb.losses.Gamma(), "tweedie": fb.losses.Tweedie(power=1.3)}
EXPOSURES = {"gamma": "claims", "tweedie": "years"}
POWERS = {"gamma": 2, "tweedie": 1.3}
both = pytest.mark.parametrize("name", LOSSES)


def book(n=1500, seed=0):
    """Policies and fleets. Large ones cost less a year, so it matters how they are weighted."""
    rng = np.random.default_rng(seed)
    sex, years = rng.choice(["f", "m"], n), rng.lognormal(0, 1, n)
    x, region = rng.normal(size=n) + (sex == "m"), rng.integers(8, size=n)
    claims = rng.poisson(0.3 * years * np.exp(0.3 * x))
    cost = rng.gamma(2 * claims, 1500 * np.exp(0.2 * x + 0.15 * region) * years**-0.3)
    columns = {"sex": sex, "x": x, "region": region, "years": years, "claims": claims}
    return pd.DataFrame({**columns, "cost": cost, "w": rng.integers(1, 3, n)})


BOOK = book()


def model_of(name, data=BOOK, formula="cost ~ x", **options):
    options = {"loss": LOSSES[name], "exposure": EXPOSURES[name], **options}
    return fb.Model(formula, data, sensitive="sex", **options)


def fit_of(*arguments, **options):
    return model_of(*arguments, **options).sample(random_seed=1, **QUICK)


def exposed(name, data=BOOK):
    data = data[data[EXPOSURES[name]] > 0]
    return data, data[EXPOSURES[name]]


def scikit_learn(name, data, weights):
    peer = linear_model.TweedieRegressor(power=POWERS[name], alpha=0, solver="newton-cholesky")
    peer.fit(data[["x"]], data["cost"] / data[EXPOSURES[name]], sample_weight=weights)
    return np.array([peer.intercept_, *peer.coef_])


@pytest.mark.parametrize("power", [1.001, 1.2, 1.5, 1.999, 2])
def test_the_losses_are_scikit_learns_deviances(power):
    loss = fb.losses.Gamma() if power == 2 else fb.losses.Tweedie(power=power)
    rng = np.random.default_rng(0)
    score, y = rng.normal(7, 2, 20), rng.lognormal(7, 2, 20)
    y[:5] *= power == 2
    pairs = zip(y, np.exp(score), strict=True)
    theirs = [metrics.mean_tweedie_deviance([a], [b], power=power) for a, b in pairs]
    np.testing.assert_allclose(loss(score, y), theirs, rtol=1e-7)
    slopes = (loss(score + 1e-4, y) - loss(score - 1e-4, y)) / 2e-4
    np.testing.assert_allclose(loss.derivative(score, y), slopes, rtol=1e-5)


@both
def test_the_estimate_is_that_of_cost_per_exposure_weighted_by_exposure(name):
    draws = draws_of(fit_of(name, weights="w"), "coefficients")
    data, exposure = exposed(name)

    def distance(weights):
        return np.max(abs(draws.mean(axis=0) - scikit_learn(name, data, weights)) / draws.std(0))

    assert distance(data["w"] * exposure) < 0.2
    # These weights give the estimate of the total cost with the offset ln(exposure).
    assert distance(data["w"] * exposure ** (2 - POWERS[name])) > 2


@both
def test_the_posterior_is_exact_and_the_pymc_model_is_the_same(name):
    data = BOOK[:40].assign(cost=BOOK["cost"] / 5000)
    options = {"prior": pm.Normal.dist(0, 1), "learning_rate": 0.05, "standardize": False}
    model = model_of(name, data, weights="w", **options)
    theta = model.sample(cores=1, random_seed=1, progressbar=False).idata["posterior"]["theta"]
    data, exposure = exposed(name, data)
    X, rates = np.column_stack([np.ones(len(data)), data["x"]]), data["cost"] / exposure
    energy = summed(FORMULAS[name], X, rates.to_numpy(), (data["w"] * exposure).to_numpy())
    Exact(normal_points(2, 14), energy, 0.05).check(theta)
    point = np.array([0.3, -0.2])
    logp = model.pymc_model.compile_logp(mode="FAST_COMPILE")({"theta": point})
    assert logp == pytest.approx(stats.norm.logpdf(point).sum() - 0.05 * energy(point[None])[0])


@pytest.mark.parametrize("formula", ["cost ~ x", "cost ~ x + (1|region)"])
def test_units_do_not_matter_and_a_weight_is_a_repeated_row(formula):
    def rate(data, **options):
        return model_of("tweedie", data, formula, **options).learning_rate

    usual = rate(BOOK, weights="w")
    assert rate(BOOK.loc[BOOK.index.repeat(BOOK["w"])]) == pytest.approx(usual, rel=0.01)
    # The loss goes as cost^(2 - power) times exposure^(power - 1).
    other = BOOK.assign(cost=100 * BOOK["cost"], years=365 * BOOK["years"])
    assert rate(other, weights="w") * 100**0.7 * 365**0.3 == pytest.approx(usual, rel=0.01)


@both
def test_the_automatic_and_calibrated_spreads_are_those_of_a_bootstrap(name):
    data, exposure = exposed(name)
    rng = np.random.default_rng(0)
    refits = [scikit_learn(name, data, exposure * rng.poisson(1, len(data))) for _ in range(150)]
    auto = model_of(name)
    calibrated = auto.calibrate(0.8, n_bootstrap=100, random_seed=1, progressbar=False)
    for model in (auto, calibrated):
        draws = draws_of(model.sample(random_seed=1, **QUICK), "coefficients")
        ratio = np.trace(np.linalg.solve(np.cov(draws.T), np.cov(np.transpose(refits)))) / 2
        assert abs(np.log(ratio)) < 0.45  # three standard errors of the two bootstraps


def test_a_gibbs_loss_takes_an_offset_as_a_part_of_the_score():
    def rate(offset, y):
        with pm.Model() as model:
            score = pm.Normal("b", shape=2) @ [np.ones(len(data)), data["x"]] + offset
            fb.GibbsLoss("risk", score, observed=y, loss="gamma")
        return model["risk"].tag.fairbayes_term.learning_rate

    data, claims = exposed("gamma")
    shifted = rate(np.log(claims.to_numpy()), data["cost"])
    assert shifted == pytest.approx(rate(0.0, data["cost"] / claims), rel=1e-3)


@both
def test_audits_and_leave_one_out_charge_the_loss_that_was_fitted(name, monkeypatch):
    # Only a sampler that reads every row reports its energy without an error.
    monkeypatch.setattr("fairbayes._sampling.expansion.WHOLE_ROWS", len(BOOK))
    fit, (new, exposure) = fit_of(name), exposed(name, book(seed=1))
    said, audit = fit.predict(new), fit.audit(book(seed=1), rule="vote")
    for sex, part in new.groupby("sex"):
        own, e = said[new["sex"] == sex], exposure[part.index]
        deviance = metrics.mean_tweedie_deviance(
            part["cost"] / e, own / e, sample_weight=e, power=POWERS[name]
        )
        expected = {
            "mean_loss": deviance * e.mean(),
            "mean_prediction": own.sum() / e.sum(),
            "mean_residual": (part["cost"] - own).sum() / e.sum(),
        }
        for metric, value in expected.items():
            assert audit.rate(metric).loc[sex, "estimate"] == pytest.approx(value)
    _, exposure = exposed(name)
    risk = fit.idata["sample_stats"]["risk"].mean() * exposure.mean()
    assert fit.loo_risk().training_risk == pytest.approx(float(risk))


@both
def test_a_fit_with_group_effects_is_projected_and_meets_a_ratio(name):
    def ratio(fit, data):
        totals = data.assign(said=fit.predict(data)).groupby("sex")[["said", EXPOSURES[name]]].sum()
        rates = totals["said"] / totals[EXPOSURES[name]]
        return rates.min() / rates.max()

    fit = fit_of(name, formula="cost ~ x + (1|region)")
    notion, population = fb.MeanPredictionParity(min_ratio=0.9), book(20_000, 2)
    assert np.corrcoef(draws_of(fit).mean(axis=0)[2:], np.arange(8))[0, 1] > 0.9
    assert ratio(fit, BOOK) < 0.87 and 0.9 <= ratio(fit.project(notion), BOOK) < 0.93
    met = fit.meet(notion, book(4000, 1), progressbar=False)
    assert ratio(met, population) >= 0.9


def test_intervals_after_projection_do_not_depend_on_the_unit_of_exposure():
    def width(unit):
        fit = fit_of("tweedie", BOOK.assign(years=unit * BOOK["years"]))
        fair = fit.project(fb.MeanPredictionParity(min_ratio=0.9))
        ends = fair.intervals(n_bootstrap=40, random_seed=1, progressbar=False)
        return ends["upper"] - ends["lower"]

    np.testing.assert_allclose(width(1 / 365), width(1), rtol=0.2)


def test_the_fit_that_is_set_aside_weighs_its_rows_too():
    fit = fit_of("gamma", book(4000), split=0.5)
    own, aside = (one.reshape(-1, 2) for one in (draws_of(fit), fit._state.sample.aside))
    np.testing.assert_allclose(aside.mean(axis=0), own.mean(axis=0), atol=4 * own.std(0).max())
    np.testing.assert_allclose(aside.std(axis=0), own.std(axis=0), rtol=0.3)


def test_outcomes_outside_the_support_are_refused():
    zeros = (BOOK["cost"] == 0).sum()
    assert model_of("gamma").dropped == zeros
    with pytest.raises(DataError, match=rf"above 0, but {zeros:,} are not.*exposure=.*tweedie"):
        model_of("gamma", exposure=None)
    refund = BOOK.assign(cost=BOOK["cost"].mask(BOOK.index == 3, -50))
    with pytest.raises(DataError, match=r"0 or more, but 1 is not \(the lowest is -50\)"):
        model_of("tweedie", refund)
    with pytest.raises(DataError, match="0 or more"):
        fit_of("tweedie").audit(refund)
    with pytest.raises(DataError, match="Every outcome is 0"):
        model_of("tweedie", BOOK.assign(cost=0.0))


@pytest.mark.parametrize("power", [0, 1, 2, 3, np.nan, "1.5"])
def test_a_power_outside_the_range_is_refused(power):
    with pytest.raises(ParameterError, match="power is"):
        fb.losses.Tweedie(power=power)


def test_a_bound_does_not_survive_an_exposure():
    class Capped(fb.losses.Gamma):
        upper_bound = 9.0

        def __call__(self, score, y):
            return np.minimum(super().__call__(score, y), 9.0)

    with pytest.raises(ParameterError, match="upper_bound would not hold"):
        model_of("gamma", loss=Capped())


def test_the_command_line_saves_a_file_that_the_first_format_does_not_claim(tmp_path, capsys):
    BOOK.to_csv(tmp_path / "book.csv", index=False)
    command = ["fit", f"{tmp_path}/book.csv", "--formula", "cost ~ x", "--sensitive", "sex"]
    command += ["--exposure", "years", "--power", "1.3", "--cores", "1", "-o", f"{tmp_path}/f.nc"]
    assert main([*command, "--loss", "gamma"]) and "--power is for" in capsys.readouterr().err
    assert main([*command, "--loss", "tweedie"]) == 0
    assert fb.load(tmp_path / "f.nc").loss == LOSSES["tweedie"]


def test_the_sample_file_still_predicts():
    fit, rows = fb.load(SAVED / "tweedie.nc"), pd.read_csv(SAVED / "tweedie.csv")
    assert fit.loss == LOSSES["tweedie"]
    np.testing.assert_allclose(fit.predict(rows), rows["predicted"])
