"""How often does the interval for actual over expected cover, for counts of claims and their cost?

    python -m benchmarks.exposure [--policies FILE] [--repeats N]

A table of policies is the population, and samples are drawn from it with replacement. FILE has the
columns expo, nclaims, amount and sex of beMTPL97, in Dutang and Charpentier's CASdatasets. By
default the policies are simulated.
"""

from __future__ import annotations

import argparse

import numpy as np
import pandas as pd

import fairbayes as fb
from benchmarks.evidence.population import data_rng

ACTUAL = "actual_over_expected"
SIZES = (100, 1000, 10_000)


def simulated(n: int = 200_000) -> pd.DataFrame:
    """About one claim in seven years, of a log-normal size with a log scale of 1.5."""
    rng = data_rng(0)
    expo = rng.uniform(0.2, 1, n)
    claims = rng.poisson(0.14 * expo)
    amount = np.bincount(np.repeat(np.arange(n), claims), rng.lognormal(6, 1.5, claims.sum()), n)
    sex = rng.choice(["female", "male"], n)
    return pd.DataFrame({"expo": expo, "nclaims": claims, "amount": amount, "sex": sex})


def coverage(table: pd.DataFrame, outcome: str, size: int, repeats: int) -> np.ndarray:
    """Of each group's value, and of their difference, with ``size`` policies in each."""
    table = table.assign(expected=table.expo * table[outcome].sum() / table.expo.sum())
    groups = table.groupby("sex")
    truth, covered = groups[outcome].sum() / groups.expected.sum(), []
    for seed in range(repeats):
        rng = data_rng(seed)
        rows = table.iloc[np.concatenate([rng.choice(at, size) for at in groups.indices.values()])]
        audit = fb.audit_scores(
            rows[outcome], rows.expected, sensitive_features=rows.sex, exposure=rows.expo
        )
        rates, (_, lower, upper) = audit.rate(ACTUAL), audit.difference(ACTUAL, *truth.index)
        between = lower <= truth.iloc[0] - truth.iloc[1] <= upper
        covered.append([*truth.between(rates.lower, rates.upper), between])
    return np.mean(covered, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", metavar="FILE")
    parser.add_argument("--repeats", type=int, default=400)
    options = parser.parse_args()
    table = simulated() if options.policies is None else pd.read_csv(options.policies)
    print("| policies in a group | number of claims | their cost |\n|---|---|---|")
    for size in SIZES:
        found = (coverage(table, one, size, options.repeats) for one in ("nclaims", "amount"))
        cells = (" / ".join(f"{share:.1%}" for share in own) for own in found)
        print(f"| {size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
