"""Small tables, posteriors made without fairbayes, and real rates counted the slow way."""

import json

import numpy as np
import xarray as xr
from scipy.special import expit

import fairbayes as fb
from fairbayes._base.stacks import make_idata

NOTIONS = (
    fb.FalsePositiveRateParity,
    fb.TruePositiveRateParity,
    fb.EqualizedOdds,
    fb.DemographicParity,
    fb.ErrorRateParity,
)


def as_idata(theta, **attrs):
    values = np.reshape(theta, (2, len(theta) // 2, -1))
    coords = {"chain": [0, 1], "draw": np.arange(values.shape[1])}
    data = xr.Dataset({"theta": (("chain", "draw", "coef"), values)}, coords, attrs)
    return make_idata({"posterior": data})


def draws_of(idata):
    values = idata.posterior["theta"].values
    return values.reshape(-1, values.shape[-1])


def project(theta, onto, **options):
    return draws_of(fb.project(as_idata(theta), onto, var_names="theta", **options))


def achieved(idata):
    return json.loads(idata.projection.attrs["achieved"])


def table(n=3000, groups=2, d=5, seed=0, intercept=-0.3):
    """A design, outcomes and groups. The first predictor differs between the groups."""
    rng = np.random.default_rng(seed)
    codes = np.arange(n) % groups
    X = np.column_stack([np.ones(n), rng.standard_normal((n, d - 1))])
    X[:, 1] += 1.6 * (codes / (groups - 1) - 0.5)
    truth = np.append([intercept, 1.0, 1.3], rng.normal(0, 0.3, d - 3))
    return X, (rng.random(n) < expit(X @ truth)).astype(int), codes


def laplace(X, y, draws=400, weights=1.0, seed=0):
    """Draws from the normal approximation of a logistic posterior under N(0, I)."""
    mode = np.zeros(X.shape[1])
    for _ in range(20):
        p = expit(X @ mode)
        hessian = (X.T * (weights * p * (1 - p))) @ X + np.eye(len(mode))
        mode -= np.linalg.solve(hessian, X.T @ (weights * (p - y)) + mode)
    return np.random.default_rng(seed).multivariate_normal(mode, np.linalg.inv(hessian), draws)


def rates(name, said, y, groups):
    """Shape (groups, ...), for decisions or shares whose last axis is rows."""
    values, rows = {
        "false_positive_rate": (said, y == 0),
        "true_positive_rate": (said, y == 1),
        "false_negative_rate": (1.0 - said, y == 1),
        "selection_rate": (said, y >= 0),
        "error_rate": (np.abs(said - y), y >= 0),
    }[name]
    return np.array([values[..., rows & (groups == g)].mean(axis=-1) for g in np.unique(groups)])


def meets(notion, said, y, groups):
    met = True
    for rate in notion.rates:
        values = rates(rate.name, said, y, groups)
        low, high = values.min(axis=0), values.max(axis=0)
        met = met & ((notion.min_ratio or 1) * high - low <= (notion.max_gap or 0) + 1e-12)
    return met


def assert_promise(notion, theta, X, y, groups, offset=0.0):
    """Checks all three parts, and returns the share of the draws that meet the tolerance."""
    said = (theta @ X.T + offset > 0).astype(float)
    share = meets(notion, said, y, groups).mean()
    assert share >= 0.95
    assert meets(notion, said.mean(axis=0), y, groups)
    assert meets(notion, (said.mean(axis=0) > 0.5).astype(float), y, groups)
    return share
