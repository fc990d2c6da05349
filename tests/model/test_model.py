"""Model: the posterior that it defines, and the input that it refuses."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from scipy import optimize, stats

import fairbayes as fb
from fairbayes._model.model import check_notions_early
from fairbayes.errors import ConstraintError, DataError, DataWarning, ParameterError
from tests.model.tables import QUICK, draws_of, fit_of, model_of, people, policies

DATA = people()


def assert_mean_is(fit, expected, name="theta"):
    import arviz as az

    error = az.mcse(fit.idata, var_names=[name])[name].to_numpy()
    assert (np.abs(draws_of(fit, name).mean(axis=0) - expected) < 4.5 * error).all()


@pytest.mark.parametrize("prior_sd", [None, 0.05])
def test_weighted_squared_loss_gives_the_conjugate_posterior(prior_sd):
    data = people(200).assign(w=np.tile([0, 1, 2, 3], 50))
    prior = None if prior_sd is None else pm.Normal.dist(0, prior_sd)
    options = dict(positive=None, loss="squared", learning_rate=0.3, weights="w", prior=prior)
    fit = fit_of("z ~ x + job", data, **options)
    repeated = data.loc[data.index.repeat(data.w)]
    X = fit.design(repeated).to_numpy()
    mean = np.array([0 if prior_sd else repeated.z.mean(), 0, 0, 0])
    sd = prior_sd or 2.5 * repeated.z.std(ddof=0)
    precision = 0.6 * X.T @ X + np.eye(4) / sd**2
    assert_mean_is(fit, np.linalg.solve(precision, 0.6 * X.T @ repeated.z + mean / sd**2))


def test_poisson_coefficients_recover_the_likelihoods_maximum_with_exposure():
    data = policies()
    options = dict(positive=None, loss="poisson", learning_rate=0.5, exposure="years")
    fit = fit_of("claims ~ x + z", data, **options)
    raw = np.c_[np.ones(len(data)), data.x, data.z]
    best = optimize.root(
        lambda b: raw.T @ (data.years * np.exp(raw @ b) - data.claims), [-2, 0.04, 0.3]
    ).x
    draws = draws_of(fit, "coefficients")
    assert (np.abs(draws.mean(axis=0) - best) < 0.25 * draws.std(axis=0)).all()
    expected = np.exp(draws @ raw.T).mean(axis=0) * data.years
    np.testing.assert_allclose(fit.predict(data), expected, rtol=1e-9)
    with pytest.raises(DataError, match=r"no column 'years'.*set it to 1"):
        fit.predict(data.drop(columns="years"))


def test_the_pymc_model_has_the_same_density():
    model = model_of("y ~ x + z", learning_rate=0.7)
    theta = np.array([0.2, -0.4, 1.0])
    score = np.c_[np.ones(len(DATA)), stats.zscore(DATA[["x", "z"]])] @ theta
    losses = np.logaddexp(0, np.where(DATA.y == "yes", -score, score))
    expected = stats.norm.logpdf(theta).sum() - 0.7 * losses.sum()
    assert isinstance(model.pymc_model, pm.Model)
    assert model.pymc_model.compile_logp()({"theta": theta}) == pytest.approx(expected)


def test_every_kind_of_table_gives_the_same_draws(fit, tmp_path):
    DATA.to_parquet(tmp_path / "people.parquet")
    columns = {name: DATA[name].tolist() for name in DATA}
    for data in (pl.DataFrame(columns), columns, tmp_path / "people.parquet"):
        np.testing.assert_array_equal(draws_of(fit_of(data=data)), draws_of(fit))


def test_a_seed_fixes_the_draws_on_any_executor_and_a_drawn_seed_is_shown(fit):
    with ThreadPoolExecutor(2) as pool:
        again = model_of().sample(random_seed=1, executor=pool, **QUICK)
    np.testing.assert_array_equal(draws_of(again), draws_of(fit))
    first = model_of().sample(random_seed=np.random.default_rng(0), **QUICK)
    seed = int(repr(first).split("seed ")[1].split()[0])
    np.testing.assert_array_equal(
        draws_of(model_of().sample(random_seed=seed, **QUICK)), draws_of(first)
    )


def test_changing_the_table_afterwards_changes_nothing():
    data = people(200).assign(w=2.0)
    options = dict(positive=None, loss="squared", weights="w")
    before = fit_of("z ~ x", data.copy(), **options)
    model = model_of("z ~ x", data, **options)
    data.loc[:, ["z", "x", "w"]] = 1.0
    np.testing.assert_array_equal(draws_of(model.sample(random_seed=1, **QUICK)), draws_of(before))


def cell(column, value):
    data = DATA.astype({column: object if isinstance(value, str) else DATA[column].dtype})
    data.loc[17, column] = value
    return data


NO_NEGATIVES = DATA.assign(y=DATA.y.where(DATA.group == "m", "yes"))
PENALTY = fb.Penalty(fb.FalsePositiveRateParity(), 1.0)
REGRESSION = dict(formula="size ~ x", positive=None, loss="poisson")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        (dict(formula="y ~ age"), DataError, "no column 'age'"),
        (dict(sensitive="sex"), DataError, "no column 'sex'"),
        (dict(weights="w"), DataError, "no column 'w'"),
        (dict(data=cell("x", np.nan)), DataError, "'x' has 1 missing value .first in row 17.*drop"),
        (dict(data=cell("y", None)), DataError, "'y' has 1 missing"),
        (dict(data=cell("z", np.inf)), DataError, "'z' has 1 infinite value .first in row 17"),
        (dict(data=cell("z", np.inf), missing="drop"), DataError, "infinite"),
        (dict(data=cell("y", "maybe")), DataError, "3 different values"),
        (dict(data=DATA.assign(y="yes")), DataError, "one class"),
        (dict(data=DATA.assign(group="f")), DataError, "one group"),
        (dict(data=DATA[:0]), DataError, "no rows"),
        (dict(data=DATA.assign(z=np.nan), missing="drop"), DataError, "most often in 'z'"),
        (dict(data=DATA.assign(w=0), weights="w"), DataError, "0 in every row"),
        (dict(data=DATA.assign(w=DATA.z), weights="w"), DataError, "negative weight"),
        (dict(weights=DATA["size"][::-1]), DataError, "different indexes"),
        (dict(sensitive="y"), DataError, "both the outcome and sensitive"),
        (dict(sensitive=DATA.group), ParameterError, "column's name"),
        (dict(positive=["yes"]), DataError, "one label"),
        (dict(REGRESSION, data=cell("size", 1e200)), DataError, "too large.*row 17"),
        (dict(positive="oui"), DataError, "'oui'"),
        (dict(learning_rate=0), ParameterError, "learning_rate"),
        (dict(learning_rate=-1.0), ParameterError, "learning_rate"),
        (dict(learning_rate=np.nan), ParameterError, "learning_rate"),
        (dict(learning_rate="fast"), ParameterError, "'auto'"),
        (dict(loss="log"), ParameterError, "'logistic'"),
        (dict(missing="fill"), ParameterError, "'drop'"),
        (dict(split=1), ParameterError, "between 0 and 1"),
        (dict(split=1e-4), DataError, "almost empty"),
        (dict(prior="normal"), ParameterError, "PyMC distribution"),
        (dict(penalty=0.5), ParameterError, "fb.Penalty"),
        (dict(penalty=PENALTY, sensitive=None), ParameterError, "sensitive="),
        (dict(exposure="size"), ParameterError, "poisson"),
        (dict(loss="squared"), ParameterError, "positive is for classification"),
        (dict(loss="squared", positive=None), DataError, "'y' must hold numbers"),
        (dict(REGRESSION, exposure="z"), DataError, "above 0"),
        (dict(REGRESSION, data=cell("size", -1.0)), DataError, "row 17"),
    ],
)
def test_bad_input_is_named_before_sampling(options, error, words):
    with pytest.raises(error, match=words):
        model_of(**options)


def test_a_group_with_no_negatives_is_named_before_sampling():
    with pytest.raises(DataError, match="no negatives in 'f'"):
        model_of(data=NO_NEGATIVES)
    # With two other groups to compare, a notion can still leave it out.
    three = NO_NEGATIVES.assign(group=DATA.group.where((DATA.group == "f") | (DATA.z > 0), "x"))
    with pytest.warns(DataWarning, match=r"no negatives.*'f'"):
        model = model_of(data=three)
        with pytest.raises(ConstraintError, match="'f': no negatives"):
            model_of(data=three, penalty=PENALTY)
    with pytest.raises(ConstraintError, match="'f': no negatives"):
        check_notions_early(model, [fb.FalsePositiveRateParity(max_gap=0.1)])
    check_notions_early(model, [fb.FalsePositiveRateParity(max_gap=0.1, exclude=["f"])])


@pytest.mark.parametrize(
    "options",
    [
        dict(draws=0),
        dict(chains=0),
        dict(method="nuts"),
        dict(random_seed=-1),
        dict(method="particles", tune=9),
    ],
)
def test_bad_sampling_options(options):
    with pytest.raises(ParameterError, match=list(options)[-1]):
        model_of().sample(**options)


def test_dropped_rows_are_counted_and_only_needed_columns_drop_them(fit):
    extra = DATA[:3].assign(x=[np.nan, 1, 1], group=["f", None, "f"], job=["clerk", "clerk", " "])
    data = pd.concat([DATA, extra]).assign(size=np.nan)
    model = model_of(data=data, missing="drop")
    assert model.dropped == 3 and "3 more dropped" in repr(model)
    dropping = model.sample(random_seed=1, **QUICK)
    np.testing.assert_array_equal(draws_of(dropping), draws_of(fit))
    assert dropping.audit().dropped == 3
    assert dropping.audit(pd.concat([people(seed=5), extra[:2]])).dropped == 2
    with pytest.raises(DataError, match="missing"):
        dropping.predict(extra)


def test_an_outcome_that_the_prior_would_shrink_warns_with_a_prior_that_works():
    # The outcome is the small difference of two predictors, so its coefficients are large.
    data = people(300).assign(near=lambda t: t.z + np.log(t["size"]) / 100)
    data["pay"] = 1000 * (5 + np.log(data["size"]) + stats.zscore(data.x) / 2)
    options = dict(data=data, positive=None, loss="squared", learning_rate="auto")
    with pytest.warns(DataWarning, match=r"shrink predictions of 'pay'") as caught:
        model_of("pay ~ z + near", **options)
    width = float(re.search(r"Normal.dist\(0, (.+?)\)", str(caught[0].message))[1])
    widened = fit_of("pay ~ z + near", prior=pm.Normal.dist(0, width), **options).predict(data)
    X = np.c_[np.ones(300), data.z, data.near]
    least_squares = X @ np.linalg.lstsq(X, data.pay, rcond=None)[0]
    assert np.abs(widened - least_squares).mean() < 500 / np.sqrt(300) / 4


def test_raw_predictors_that_the_prior_does_not_suit_warn():
    data = DATA.assign(tiny=DATA.z / 1000, year=2000 + DATA.x / 10, wide=DATA["size"] * 1e4)
    with pytest.warns(DataWarning, match="for 'tiny', 'year'\\."):
        model_of("y ~ tiny + year + wide", data, standardize=False)
    with pytest.warns(DataWarning, match="for 'wide'"):
        model_of("y ~ z + wide", data, standardize=False, loss="zero_one")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model_of("y ~ tiny + year", data, standardize={"tiny": (0, 0.001), "year": (2004, 1)})


def test_a_measurement_offered_as_groups_warns_at_the_users_line():
    with pytest.warns(DataWarning, match="pd.cut") as caught:
        model_of("z ~ size", DATA.round({"x": 0}), sensitive="x", positive=None, loss="squared")
    assert caught[0].filename.endswith("tables.py")


def test_a_penalty_narrows_the_gap():
    def gap(strength):
        penalty = fb.Penalty(fb.FalsePositiveRateParity(), strength)
        fit = fit_of("y ~ x + z", people(400), loss="zero_one", learning_rate=0.2, penalty=penalty)
        return fit.audit().gap("false_positive_rate").estimate

    assert gap(1.0) < gap(0.0) / 2


def test_calibration_returns_a_new_model_near_the_likelihoods_rate():
    data = people(300)
    model = model_of("z ~ x", data, positive=None, loss="squared", learning_rate=9.0)
    calibrated = model.calibrate(prob=0.9, random_seed=0, progressbar=False)
    assert (model.learning_rate, model.calibration) == (9.0, None)
    assert calibrated.learning_rate == calibrated.calibration.learning_rate
    # 200 bootstrap samples fix a 90% interval's width to about 5%, and so the rate to about 10%.
    assert calibrated.learning_rate == pytest.approx(0.5 / data.z.var(), rel=0.4)
    assert "(calibrated)" in repr(calibrated.sample(random_seed=1, **QUICK))
