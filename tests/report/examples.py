"""A small table whose names would do harm if they were ever taken for markup."""

from functools import cache

import numpy as np
import pandas as pd

import fairbayes as fb

GROUP = "<img src=x onerror=alert(1)>"
SCRIPT, MONEY = "<script>alert(1)</script>", r"$5 \frac $6 {{7*7}}"
NOTION = fb.FalsePositiveRateParity(max_gap=0.05)


def people(seed, n=1200):
    rng = np.random.default_rng(seed)
    favoured = rng.random(n) < 0.5
    skill, proxy = rng.normal(size=n), rng.normal(2.0 * favoured - 1)
    hired = skill + 0.7 * proxy + rng.logistic(size=n) * 0.6 > 0
    return pd.DataFrame(
        {
            "skill": skill.round(4),
            "proxy": proxy.round(4),
            GROUP: np.where(favoured, SCRIPT, MONEY),
            "hired": np.where(hired, "yes", "no"),
        }
    )


def model(**options):
    return fb.Model("hired ~ skill + proxy", people(0), sensitive=GROUP, positive="yes", **options)


@cache
def fit():
    return model().sample(500, cores=1, random_seed=0, progressbar=False)


@cache
def fair():
    return fit().project(NOTION)


@cache
def met():
    policy = fb.FalsePositiveRateParity(max_gap=0.12)
    return fit().meet(policy, people(2, 4000), progressbar=False)


def audit_of(counts):
    """An audit with these (false positives, negatives) in each group, and five true positives."""
    rows = []
    for group, (wrong, negatives) in counts.items():
        rows += [(0, int(i < wrong), group) for i in range(negatives)] + [(1, 1, group)] * 5
    y_true, y_pred, groups = zip(*rows, strict=True)
    return fb.audit(y_true, y_pred, sensitive_features=groups)
