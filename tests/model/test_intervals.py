from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._base.rows import flat
from fairbayes._model.fit import state_of
from fairbayes._projection import replicates
from fairbayes._projection.influence import influence
from fairbayes._sampling import Target

RATES = fb.DemographicParity(max_gap=0.08)
MEANS = fb.MeanPredictionParity(max_gap=0.2)
QUICK = dict(n_bootstrap=39, progressbar=False)


def people(n, seed):
    rng = np.random.default_rng(seed)
    group = rng.integers(2, size=n)
    a, b = rng.normal(group - 0.5), rng.normal(size=n)
    amount = a + b + rng.normal(size=n)
    return pd.DataFrame(dict(a=a, b=b, group=group, amount=amount, y=amount > 0))


def sampled(rows, outcome="y", loss="logistic", draws=250, **options):
    model = fb.Model(f"{outcome} ~ a + b", rows, sensitive="group", loss=loss, **options)
    return model.sample(draws, random_seed=1, progressbar=False, cores=1)


def own(fit):
    values = fit.idata.posterior["direction" if fit.loss.scale_free else "coefficients"]
    return np.quantile(flat(values.values), [0.025, 0.975], axis=0).T


def widths(table):
    return (table["upper"] - table["lower"]).to_numpy()


def constrained_least_squares(rows):
    X = np.column_stack([np.ones(len(rows)), rows["a"], rows["b"]])
    inverse, group = np.linalg.inv(X.T @ X), rows["group"].to_numpy()
    best = inverse @ X.T @ rows["amount"].to_numpy()
    face = X[group == 1].mean(axis=0) - X[group == 0].mean(axis=0)
    return best - inverse @ face * (face @ best - MEANS.max_gap) / (face @ inverse @ face)


@pytest.fixture(scope="module")
def fit():
    return sampled(people(1500, 0))


@pytest.fixture(scope="module")
def fair(fit):
    return fit.project(RATES)


def test_without_an_estimated_set_they_are_the_draws_quantiles(fit):
    capped = fit.project(fb.ConvexSet(lambda t: [t[1] <= 1.5]), var_name="coefficients")
    for one in (fit, capped):
        np.testing.assert_allclose(one.intervals()[["lower", "upper"]], own(one))
        assert "leave out" not in repr(one)


def test_the_display_says_what_the_quantiles_leave_out(fair):
    assert "fit.intervals()" in repr(fair)


@pytest.mark.parametrize("layout", ["plain", "thinned", "weighted", "split"])
def test_widths_match_the_spread_of_constrained_least_squares(layout, monkeypatch):
    rows, options = people(3000, 0), {}
    if layout == "thinned":
        monkeypatch.setattr(replicates, "_MOST_ROWS", 1000)
    if layout == "weighted":
        rows, options = rows[:1000].assign(w=3), dict(weights="w")
    if layout == "split":
        rows, options = people(6000, 0), dict(split=0.5)
    fair = sampled(rows, "amount", "squared", 1000, **options).project(MEANS)
    needed = 3.92 * np.std([constrained_least_squares(people(3000, s)) for s in range(400)], axis=0)
    found = widths(fair.intervals(n_bootstrap=399, progressbar=False))
    # The two widths have Monte Carlo errors of 4% and 5%, and the sample's own noise adds some.
    np.testing.assert_allclose(found[1:], needed[1:], rtol=0.25)
    assert np.ptp(own(fair)[1]) < 0.5 * needed[1]


@pytest.mark.parametrize("strength", [0, 0.3])
def test_influence_foresees_the_mean_under_other_weights(strength):
    rows = people(400, 0)
    penalty = fb.Penalty(fb.DemographicParity(), strength=strength) if strength else None
    state = state_of(sampled(rows, draws=2000, learning_rate=1.0, penalty=penalty))
    theta, given = flat(state.sample.theta), state.training.rows
    target = Target(given, state.recipe.loss, 1.0, penalty)
    other = replace(given, weights=1 + 0.02 * np.random.default_rng(0).normal(size=400))

    def energy(rows):
        scores, w, codes = rows.scores(theta), rows.weights, rows.groups.codes
        rates = [(scores > 0) @ (w * (codes == g)) / w[codes == g].sum() for g in (0, 1)]
        return target.loss(scores, rows.y) @ w + w.sum() * strength * np.abs(rates[0] - rates[1])

    tilt = np.exp(energy(given) - energy(other))
    exact = tilt @ theta / tilt.sum() - theta.mean(axis=0)
    found = (other.weights - 1) @ influence(target, theta, theta - theta.mean(axis=0), given)
    assert np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact)


def test_the_executor_changes_nothing_and_the_seed_does(fair):
    alone = fair.intervals(**QUICK)
    afresh = fb.Fit(replace(state_of(fair)))
    with ThreadPoolExecutor(2) as pool:
        pd.testing.assert_frame_equal(
            afresh.intervals(executor=pool, **QUICK), alone, check_exact=True
        )
    assert not fair.intervals(random_seed=1, **QUICK).equals(alone)


def test_they_stay_in_the_users_set(fair):
    floor = fair.intervals(**QUICK).loc["a", "estimate"] - 0.01
    both = fair.project(fb.ConvexSet(lambda t: [t[1] >= floor]), var_name="coefficients")
    assert both.intervals(**QUICK).loc["a", "lower"] == pytest.approx(floor)


@pytest.mark.parametrize("kind", ["zero_one", "ratio", "meet", "meet means", "euclidean"])
def test_they_are_wider_than_the_draws_own(fit, kind):
    def zero_one():
        with pytest.warns(fb.errors.FairbayesWarning, match="nearly one model"):
            return sampled(people(1500, 0), loss="zero_one").project(RATES)

    validation = people(4000, 1)
    fair = {
        "zero_one": zero_one,
        "ratio": lambda: fit.project(fb.DemographicParity(min_ratio=0.85)),
        "meet": lambda: fit.meet(RATES, validation, progressbar=False),
        "meet means": lambda: sampled(people(1500, 0), "amount", "squared").meet(
            MEANS, validation, progressbar=False
        ),
        "euclidean": lambda: fit.project(RATES, norm="euclidean"),
    }[kind]()
    table, draws = fair.intervals(**QUICK), own(fair)
    assert (table["lower"] <= draws[:, 0] + 1e-12).all()
    assert (table["upper"] >= draws[:, 1] - 1e-12).all()
    assert 1.2 * np.ptp(draws[1]) < widths(table)[1] < 1


def test_a_loaded_fit_needs_its_rows(fair, tmp_path):
    fair.save(tmp_path / "fit.nc")
    with pytest.raises(fb.errors.TrainingDataError):
        fb.load(tmp_path / "fit.nc").intervals(**QUICK)
    loaded = fb.load(tmp_path / "fit.nc", data=people(1500, 0))
    pd.testing.assert_frame_equal(loaded.intervals(**QUICK), fair.intervals(**QUICK))


def test_what_cannot_be_repeated_is_refused(fit, fair):
    with pytest.raises(fb.errors.ParameterError, match="matrix"):
        fit.project(RATES, norm=np.eye(3)).intervals(**QUICK)
    for other in (fair, fit.project(fb.MeanScoreParity(c=0.01))):
        with pytest.raises(fb.errors.ParameterError, match="another fit"):
            fit.project(other.convex_set, var_name="theta").intervals(**QUICK)
    with pytest.raises(fb.errors.ParameterError, match="at least 19"):
        fair.intervals(n_bootstrap=18)
