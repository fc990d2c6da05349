"""Is a verdict's probability calibrated, when the truth is drawn from the prior?

    python -m benchmarks.probability [--only SETTING ...] [--repeats N]

Each repeat draws a population, samples rows from it, and notes the probability that the policy
holds and whether it really does. The control multiplies the clauses' own probabilities.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import fairbayes as fb
from benchmarks._parallel import run_repeats
from benchmarks.evidence.population import data_rng, quiet

CELLS = pd.DataFrame(product("FM", "ab", (0, 1), (0, 1)), columns=["sex", "race", "y", "said"])
EDGES = [0, 0.05, 0.35, 0.65, 0.95, 1.001]
# In standard errors, for the worst of the twenty bins.
LIMIT = 3.0
Repeat = tuple[float, float, bool]


def _judged(audit: fb.Audit, policy: list, holds: bool) -> Repeat:
    apart = np.prod([audit.verdict(one).probability for one in policy])
    return audit.verdict(policy).probability, apart, bool(holds)


def odds(seed: int) -> Repeat:
    """Two rates in three groups and two strata, each from Jeffreys' prior, on 8 rows each."""
    rng = data_rng(seed)
    rates = rng.beta(0.5, 0.5, (2, 3, 2))
    job, group, y, _ = np.indices((*rates.shape, 8)).reshape(4, -1)
    said = (rng.random(len(y)) < rates[job, group, y]) * 1
    audit = fb.audit(y, said, sensitive_features=group, control_features=job, random_seed=seed)
    policy = [fb.EqualizedOdds(max_gap=0.93), fb.FalsePositiveRateParity(max_rate=0.99)]
    holds = np.ptp(rates, axis=1).max() <= 0.93 and rates[..., 0].max() <= 0.99
    return _judged(audit, policy, holds)


def _policy(seed: int, prior: float, copies: int, limit: float) -> Repeat:
    """Three clauses on two attributes, with a Dirichlet prior on the sixteen cells."""
    rng = data_rng(seed)
    alike = CELLS["sex"].eq("F") == CELLS["race"].eq("a")
    mass = rng.dirichlet(prior * np.where(alike, 1.9, 0.1) * np.where(CELLS["y"], 1.6, 0.4))
    rows = CELLS.loc[np.repeat(rng.choice(len(CELLS), 300, p=mass), copies)].reset_index()
    clusters = rows.index // copies if copies > 1 else None
    groups = rows[["sex", "race"]]
    if groups.nunique().min() < 2:
        return np.nan, np.nan, False
    audit = fb.audit(
        rows.y, rows.said, sensitive_features=groups, clusters=clusters, random_seed=seed
    )

    def rates(by: str, counted: np.ndarray) -> pd.Series:
        return (counted * CELLS.said).groupby(CELLS[by]).sum() / np.bincount(
            CELLS[by].factorize()[0], counted
        )

    sex, race, recall = rates("sex", mass), rates("race", mass), rates("sex", mass * CELLS.y)
    policy = [
        fb.DemographicParity(max_gap=limit, by="sex"),
        fb.DemographicParity(min_ratio=1 - 1.8 * limit, by="race"),
        fb.TruePositiveRateParity(max_gap=limit, min_rate=0.1, by="sex"),
    ]
    holds = max(np.ptp(sex), np.ptp(recall)) <= limit and recall.min() >= 0.1
    return _judged(audit, policy, holds and race.min() / race.max() >= 1 - 1.8 * limit)


def policy(seed: int) -> Repeat:
    """The selection rates have Jeffreys' prior."""
    return _policy(seed, 1 / 8, 1, 0.35)


def clustered(seed: int) -> Repeat:
    """Each row is there three times, as a cluster, and the rates' prior is flat."""
    return _policy(seed, 1 / 4, 3, 0.35)


def fitted(seed: int) -> Repeat:
    """Coefficients from a logistic model's prior. Their own decisions must keep two gaps."""
    rng = data_rng(seed)
    theta, cells = rng.normal(size=3), np.array(list(product((0, 1), repeat=2)))
    centres = (cells - 0.5) @ [[0.5, 0.1], [0.4, 0.3]]

    def sample(n: int) -> pd.DataFrame:
        cell = rng.integers(0, 4, n)
        x = centres[cell] + rng.normal(size=(n, 2))
        y = rng.random(n) < expit(theta[0] + x @ theta[1:])
        return pd.DataFrame(np.c_[x, cells[cell]], columns=["u", "v", "sex", "race"]).assign(y=y)

    options = {"standardize": False, "learning_rate": 1.0}
    with quiet():
        model = fb.Model("y ~ u + v", sample(60), sensitive=["sex", "race"], **options)
        fit = model.sample(250, chains=2, cores=1, random_seed=seed, progressbar=False)
    audit = fit.audit(sample(4000), with_scores=False, random_seed=seed)
    rates = ndtr((theta[0] + centres @ theta[1:]) / np.linalg.norm(theta[1:])).reshape(2, 2)
    holds = max(np.ptp(rates.mean(axis=0)), np.ptp(rates.mean(axis=1))) <= 0.12
    return _judged(
        audit, [fb.DemographicParity(max_gap=0.12, by=by) for by in ("sex", "race")], holds
    )


SETTINGS: dict[str, tuple[Callable[[int], Repeat], int]] = {
    "odds": (odds, 1000),
    "policy": (policy, 1500),
    "clustered": (clustered, 800),
    "fitted": (fitted, 600),
}


def binned(said: pd.Series, held: pd.Series) -> pd.DataFrame:
    """By bin of the probability: its mean, how often the policy held, and their distance in se."""
    table = pd.DataFrame({"said": said, "held": held, "variance": said * (1 - said)})
    bins = table.groupby(pd.cut(said, EDGES, right=False), observed=True)
    found = bins.mean().assign(repeats=bins.size())
    # One miss more or less is no evidence, however sure the probabilities were.
    error = np.sqrt(found.pop("variance") * found["repeats"] + 0.25) / found["repeats"]
    return found.assign(z=(found["held"] - found["said"]) / error)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--repeats", type=int, help="for every setting, in place of its own")
    options, worst = parser.parse_args(), 0.0
    print("| setting | repeats | probability: how often the policy held | largest z | control's |")
    print("|---|---|---|---|---|")
    for name in options.only:
        function, repeats = SETTINGS[name]
        found = run_repeats(function, range(options.repeats or repeats))
        table = pd.DataFrame(found, columns=["joint", "product", "held"]).dropna()
        joint, control = (binned(table[one], table["held"]) for one in ("joint", "product"))
        pairs = ", ".join(f"{row.said:.2f}: {row.held:.2f}" for row in joint.itertuples())
        z = [one["z"].abs().max() for one in (joint, control)]
        print(f"| `{name}` | {len(table):,} | {pairs} | {z[0]:.1f} | {z[1]:.1f} |", flush=True)
        worst = max(worst, z[0])
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
