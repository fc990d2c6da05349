"""Small tables and draws for the tests of audits and certificates."""

import numpy as np
import pandas as pd

import fairbayes as fb
from fairbayes._audit.fitted import tally_block
from fairbayes._audit.tallies import audit_tallies
from fairbayes._base.rows import Groups, Rows

FPR = "false_positive_rate"


def random_table(n, seed=0):
    rng = np.random.default_rng(seed)
    sex, y = rng.choice(["F", "M"], n), rng.integers(0, 2, n)
    x = y + 0.4 * (sex == "M") + rng.normal(size=n)
    return pd.DataFrame(
        {
            "x": x,
            "y": y,
            "decision": (x > 0.7).astype(int),
            "sex": sex,
            "region": rng.choice(["east", "south", "west"], n, p=[0.3, 0.5, 0.2]),
            "weight": rng.integers(0, 4, n),
        }
    )


def from_false_positives(**cells):
    """The audit of negatives only, from each group's (false positives, rows)."""
    weights = [count for hits, n in cells.values() for count in (hits, n - hits)]
    groups = np.repeat(list(cells), 2)
    return fb.audit(
        [0] * len(groups), [1, 0] * len(cells), sensitive_features=groups, weights=weights
    )


def rows_of(table):
    X = np.column_stack([np.ones(len(table)), table.x])
    groups = Groups((table.sex == "M").to_numpy(dtype=int), ("F", "M"))
    return Rows(X, table.y.to_numpy(dtype=float), np.ones(len(table)), groups)


def audit_draws(source, rows, *, loss, rule="posterior", **options):
    return audit_tallies(tally_block(rows, source=source, loss=loss, rules=[rule]), rule, **options)


def some_draws(spread=0.2, draws=200, seed=0):
    return np.random.default_rng(seed).normal([-0.7, 1.0], spread, size=(2, draws, 2))
