"""The ways to a fit. Each gives the fit, and the arguments that ``fb.load`` needs for it.

The outside models' draws come from a Laplace approximation, since nothing here depends on how
they were sampled.
"""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

import fairbayes as fb
from fairbayes._base.stacks import make_idata
from tests.crossing.population import BRANCHES, TRAIN

PREDICTORS = ["x1", "x2", "x3"]
SAMPLING = {"draws": 300, "chains": 4, "cores": 1, "random_seed": 1, "progressbar": False}


def formula(train, outcome, terms="x1 + x2 + x3 + C(branch)", **options):
    model = fb.Model(f"{outcome} ~ {terms}", train, progressbar=False, **options)
    return model.sample(**SAMPLING), {}


def group_effects(train, outcome, **options):
    return formula(train, outcome, "x1 + x2 + x3 + (1|branch)", **options)


def from_scores(train, outcome, **options):
    draws = _draws(_design(TRAIN), outcome)

    def scores(table):
        return draws @ _design(table).T

    return fb.from_scores(scores, train, outcome=outcome, **options), {"scores": scores}


def from_pymc(train, outcome, **options):
    import pymc as pm

    def inputs(table):
        return {"X": _design(table)}

    with pm.Model() as model:
        score = pm.Deterministic("score", pm.Data("X", _design(TRAIN)) @ pm.Normal("b", shape=4))
        pm.Bernoulli("y", logit_p=score, observed=TRAIN["y"] == "yes")
    idata = _idata({"b": (("chain", "draw", "b_dim_0"), _draws(_design(TRAIN), outcome))})
    code = {"inputs": inputs, "score": "score", "var_names": ["b"], "outcome": outcome}
    return fb.from_pymc(model, idata, train, **code, **options), {"model": model, "inputs": inputs}


def from_bambi(train, outcome, **options):
    import bambi

    model = bambi.Model(
        "y['yes'] ~ 0 + x1 + x2 + x3 + (1|branch)", train, family="bernoulli", noncentered=False
    )
    draws = _draws(np.c_[TRAIN[PREDICTORS], pd.get_dummies(TRAIN["branch"])].astype(float), outcome)
    by_draw = {name: draws[..., i] for i, name in enumerate(PREDICTORS)}
    by_draw["1|branch_sigma"] = draws[..., 3:].std(axis=-1)
    variables = {name: (("chain", "draw"), values) for name, values in by_draw.items()}
    variables["1|branch"] = ("chain", "draw", "branch__factor_dim"), draws[..., 3:]
    idata = _idata(variables, branch__factor_dim=BRANCHES)
    return fb.from_bambi(model, idata, **options), {"model": model}


def learner(
    train, outcome, *, sensitive, control, weights, positive, loss, unknown=None, **columns
):
    from sklearn.naive_bayes import GaussianNB

    classifier = fb.FairGibbsClassifier(
        estimator=GaussianNB(),
        loss=loss,
        pos_label=positive,
        draws=300,
        cores=1,
        random_state=1,
        unknown=unknown,
    )
    counts = None if weights is None else train["n"]
    given = {option: train[name] for option, name in columns.items()}
    classifier.fit(
        train[PREDICTORS], train[outcome], counts, sensitive_features=train[sensitive], **given
    )
    return classifier.fit_, {}


def _design(table):
    return np.c_[np.ones(len(table)), table[PREDICTORS].to_numpy(dtype=float)]


def _draws(X, outcome):
    """Coefficients by chain and draw, of a logistic regression of y or a linear one of amount."""
    mode, is_label = np.zeros(X.shape[1]), outcome == "y"
    y = TRAIN[outcome] == "yes" if is_label else TRAIN[outcome]
    for _ in range(8):
        mean = expit(X @ mode) if is_label else X @ mode
        covariance = np.linalg.inv(X.T * (mean * (1 - mean) if is_label else 1) @ X)
        mode += covariance @ X.T @ (y.to_numpy() - mean)
    return np.random.default_rng(1).multivariate_normal(mode, covariance, (2, 100))


def _idata(variables, **coords):
    coords |= {"chain": range(2), "draw": range(100)}
    return make_idata({"posterior": xr.Dataset(variables, coords)})
