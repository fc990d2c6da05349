"""What projection costs a neural network, a Gaussian process and BART, on Adult.

python -m benchmarks.any_model [--rows 4000] [network hsgp bart]
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import pymc as pm

import fairbayes as fb

NUMBERS = ["age", "education_num", "hours_per_week", "capital_gain"]
NOTIONS = (fb.FalsePositiveRateParity(max_gap=0.03), fb.DemographicParity(max_gap=0.03))
METRICS = ("false_positive_rate", "selection_rate")
CORRECTIONS = (None, "relationship + marital_status", "sex")


def inputs_of(train: pd.DataFrame) -> Callable[[pd.DataFrame], dict[str, np.ndarray]]:
    centre, scale = train[NUMBERS].mean(), train[NUMBERS].std()

    def inputs(table: pd.DataFrame) -> dict[str, np.ndarray]:
        married = table["marital_status"] == "Married-civ-spouse"
        more = [married, table["relationship"] == "Wife", table["relationship"] == "Own-child"]
        return {"X": np.column_stack([(table[NUMBERS] - centre) / scale, *more])}

    return inputs


def network(X, y):
    hidden = pm.math.tanh(X @ pm.Normal("first", shape=(7, 6)) + pm.Normal("bias", shape=6))
    return hidden @ pm.Normal("last", shape=6) + pm.Normal("level")


def hsgp(X, y):
    kernel = pm.gp.cov.ExpQuad(2, ls=pm.LogNormal("length", 0.3, 0.2))
    curved = pm.gp.HSGP(m=[7, 7], c=1.5, cov_func=kernel).prior("f", X=X[:, :2])
    return curved + X[:, 2:] @ pm.Normal("b", shape=5) + pm.Normal("level", -2)


def bart(X, y):
    import pymc_bart

    return pymc_bart.BART("trees", X, y.astype(float), m=50)


MODELS = {"network": network, "hsgp": hsgp, "bart": bart}


def sampled(name: str, train: pd.DataFrame) -> tuple[pm.Model, object]:
    y, values = (train["income"] == ">50K").to_numpy(), inputs_of(train)(train)["X"]
    with pm.Model() as model:
        # pymc-bart's trees give its sampled values only if no predictor is as coarse as 0 and 1.
        X = pm.Data("X", values + np.random.default_rng(0).normal(0, 1e-7, values.shape))
        pm.Bernoulli("y", logit_p=pm.Deterministic("eta", MODELS[name](X, y)), observed=y)
        free = [one.name for one in model.free_RVs]
        return model, pm.sample(1000, tune=500, chains=1, var_names=free, random_seed=1, quiet=True)


def measured(model: pm.Model, idata: object, train: pd.DataFrame, test: pd.DataFrame) -> None:
    options = {"score": "eta", "inputs": inputs_of(train), "outcome": "income", "positive": ">50K"}
    for correction in CORRECTIONS:
        start = time.process_time()
        fit = fb.from_pymc(model, idata, train, sensitive="sex", correction=correction, **options)
        if correction is None:
            accuracy = np.mean(fit.predict(test) == test["income"])
            print(f"  unprojected: accuracy {accuracy:.4f}")
            print(" ", " ".join(repr(fit).partition("projects")[2].partition("draws")[0].split()))
        for notion, metric in zip(NOTIONS, METRICS, strict=True):
            with warnings.catch_warnings(record=True, action="always") as caught:
                fair = fit.project(notion)
            accuracy = np.mean(fair.predict(test) == test["income"])
            gap = fair.audit(test, rule="vote").gap(metric).estimate
            warned = any("correction=" in str(one.message) for one in caught)
            print(
                f"  {correction or 'no correction':30} {metric:20} accuracy {accuracy:.4f}, "
                f"test gap {gap:.3f}{', warned' * warned}"
            )
        print(f"  {time.process_time() - start:.0f} s of CPU", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--rows", type=int, default=4000)
    options = parser.parse_args()
    train, test = fb.datasets.load_adult()
    train = train.head(options.rows)
    for name in options.names:
        print(name, flush=True)
        measured(*sampled(name, train), train, test)


if __name__ == "__main__":
    main()
