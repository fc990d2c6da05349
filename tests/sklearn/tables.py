"""Simulated people, and the ways in which users rebalance them. A copy keeps its index label."""

import numpy as np
import pandas as pd

import fairbayes as fb

COLUMNS = ["x1", "x2", "x3"]
QUICK = {"draws": 400, "cores": 1, "random_state": 0}


def simulated(n, seed):
    rng = np.random.default_rng(seed)
    g = rng.integers(0, 2, n)
    x1, x2, x3 = rng.normal(size=(3, n)) + np.outer([1.5, 0, 0.7], g)
    y = 1 * (x1 + x2 - 0.7 + rng.logistic(size=n) > 0)
    return pd.DataFrame({"x1": x1, "x2": x2, "x3": x3, "g": g, "y": y})


def fitted(table, constraint=None, **options):
    weights = table["w"] if "w" in table.columns else None
    classifier = fb.FairGibbsClassifier(constraint, **QUICK, **options)
    return classifier.fit(table[COLUMNS], table["y"], weights, sensitive_features=table["g"])


def _oversampled(table):
    positives = table[table.y == 1]
    return pd.concat([table, positives.sample(frac=2, replace=True, random_state=0)])


REBALANCED = {
    "weights": lambda table: table.assign(w=1 + 3 * table.y),
    "fractions": lambda table: table.assign(w=0.7 + 1.2 * table.y),
    "repeats": lambda table: pd.concat([table, *[table[table.y == 1]] * 3]),
    "oversampled": _oversampled,
    "a few duplicates": lambda table: pd.concat([table, table[:20]]),
    "random weights": lambda table: table.assign(
        w=np.random.default_rng(0).integers(1, 5, len(table))
    ),
}
