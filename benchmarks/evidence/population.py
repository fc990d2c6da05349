"""A population in which every linear classifier's rates have a closed form."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

import fairbayes as fb


@dataclass(frozen=True)
class Population:
    """Two equal groups with even odds, and unit normal predictors.

    The outcome moves the first two predictors by ``signal``, and the group moves the first by
    ``shift``. The other predictors are noise.
    """

    predictors: int
    signal: float = 1.0
    shift: float = 0.6

    @property
    def means(self) -> np.ndarray:
        """By group, outcome and predictor."""
        means = np.zeros((2, 2, self.predictors))
        means[:, :, :2] = self.signal * np.array([[-0.5], [0.5]])
        means[:, :, 0] += self.shift * np.array([[-0.5], [0.5]])
        return means

    def sample(self, n: int, rng: np.random.Generator) -> pd.DataFrame:
        group, y = rng.integers(0, 2, (2, n))
        x = self.means[group, y] + rng.normal(size=(n, self.predictors))
        return pd.DataFrame(x).add_prefix("x").assign(y=y, group=group)

    def positive_rates(self, fit: fb.Fit) -> np.ndarray:
        """Each draw's chance of a positive decision, by draw, group and outcome."""
        beta = fit.idata["posterior"]["coefficients"].to_numpy().reshape(-1, self.predictors + 1)
        scores = beta[:, 0] + self.means @ beta[:, 1:].T
        return np.moveaxis(ndtr(scores / np.linalg.norm(beta[:, 1:], axis=1)), -1, 0)


def risk_of(rates: np.ndarray) -> float:
    """The error, from the chances of a positive decision by group and outcome."""
    return float((rates[:, 0] + 1 - rates[:, 1]).mean() / 2)


def data_rng(seed: int) -> np.random.Generator:
    """A stream for the rows, apart from those that ``seed`` gives the sampler and the audit."""
    return np.random.default_rng([seed, 1000])


def fit_small(train: pd.DataFrame, seed: int, method: str = "mcmc", **options: Any) -> fb.Fit:
    """A fit of 200 draws on one core. Call it under ``quiet``: so few draws warn."""
    model = fb.Model("y ~ .", train, sensitive="group", **{"standardize": False, **options})
    return model.sample(100, chains=2, cores=1, method=method, random_seed=seed, progressbar=False)


def quiet() -> warnings.catch_warnings:
    return warnings.catch_warnings(action="ignore", category=fb.errors.FairbayesWarning)
