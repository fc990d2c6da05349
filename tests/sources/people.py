"""A population with a bend and group effects, and posteriors for it that need no sampler."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit

import fairbayes as fb
from fairbayes._base.stacks import make_idata

REGIONS = ["east", "north", "south", "west"]
NAMES = {"outcome": "y", "sensitive": "sex"}
PARITY = fb.DemographicParity(max_gap=0.1)


def people(n, seed):
    rng = np.random.default_rng(seed)
    male, region = rng.random(n) < 0.5, rng.integers(4, size=n)
    x, z = rng.normal(0.6 * male - 0.3), rng.normal(size=n)
    score = 1.2 * x + 2 * np.sin(1.3 * z) + np.array([-0.6, 0.5, 0.2, -0.1])[region]
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "region": np.array(REGIONS)[region],
            "sex": np.where(male, "m", "f"),
            "y": (rng.random(n) < expit(score)).astype(int),
            "unused": rng.normal(size=n),
        }
    )


TRAIN, TEST = people(800, 1), people(3000, 2)


def laplace(X, y, rng, size):
    """Draws from the normal approximation to a logistic regression with N(0, 4) priors."""
    mode = np.zeros(X.shape[1])
    for _ in range(8):
        p = expit(X @ mode)
        precision = (X.T * (p * (1 - p))) @ X + np.eye(len(mode)) / 4
        mode += np.linalg.solve(precision, X.T @ (y - p) - mode / 4)
    return rng.multivariate_normal(mode, np.linalg.inv(precision), size)


def network_draws(draws=150, hidden=8):
    """Each draw has first-layer weights of its own, and output weights fitted to those."""
    rng = np.random.default_rng(3)
    first = rng.normal(size=(3, hidden)) + 0.3 * rng.normal(size=(2 * draws, 3, hidden))
    last = [
        laplace(np.tanh(features(TRAIN) @ one), TRAIN["y"].to_numpy(), rng, ()) for one in first
    ]
    return first.reshape(2, draws, 3, hidden), np.reshape(last, (2, draws, hidden))


def features(table):
    return np.column_stack([np.ones(len(table)), table["x"], table["z"]])


def network(first, last):
    return lambda table: (np.tanh(features(table) @ first) @ last[..., None])[..., 0]


def container(coords=None, **variables):
    """Each variable is its dimensions after chain and draw, and its values."""
    arrays = {
        name: (("chain", "draw", *dims), values) for name, (dims, values) in variables.items()
    }
    chains, draws = next(iter(arrays.values()))[1].shape[:2]
    coords = {"chain": range(chains), "draw": range(draws), **(coords or {})}
    return make_idata({"posterior": xr.Dataset(arrays, coords)})


def flat_scores(fit, table):
    return fit.scores(table).to_numpy().reshape(-1, len(table))


def selection_gap(decisions, table):
    male = (table["sex"] == "m").to_numpy()
    return decisions[..., male].mean(axis=-1) - decisions[..., ~male].mean(axis=-1)


def assert_promise(fair, table=TRAIN, tolerance=PARITY.max_gap):
    """Count the three parts of the promise from the scores themselves."""
    positive = flat_scores(fair, table) > 0
    each, vote = selection_gap(positive, table), selection_gap(positive.mean(axis=0) > 0.5, table)
    assert abs(vote) <= tolerance + 1e-12 and abs(each.mean()) <= tolerance + 1e-12
    assert np.mean(np.abs(each) <= tolerance + 1e-12) >= 0.95
    reached = fair.achieved.iloc[0]
    assert (reached["vote"], reached["randomized"]) == pytest.approx((abs(vote), abs(each.mean())))


def report_of(fit, folder, data=None):
    assert fit.report(folder / "report.html", data).stat().st_size
    return json.loads(fit.report(folder / "report.json", data).read_text(encoding="utf-8"))
