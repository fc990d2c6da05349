"""How often an audit clears identical groups, at a rate of 0.2 and a tolerance of 0.05.

python -m benchmarks.evidence.clearing
"""

import numpy as np

import fairbayes as fb


def cleared(groups: int, rows: int, repeats: int) -> float:
    """The share of the verdicts that are "met"."""
    rng, policy, met = np.random.default_rng([groups, rows]), fb.DemographicParity(max_gap=0.05), 0
    for hits in rng.binomial(rows, 0.2, (repeats, groups)):
        audit = fb.audit(
            None,
            np.tile([1, 0], groups),
            sensitive_features=np.repeat(np.arange(groups), 2),
            weights=np.column_stack([hits, rows - hits]).ravel(),
        )
        met += audit.verdict(policy) == "met"
    return met / repeats


if __name__ == "__main__":
    print("| groups | rows in each | cleared, of 1,000 |\n|---|---|---|")
    for groups, rows in ((3, 1500), (5, 2000), (8, 2000)):
        print(f"| {groups} | {rows:,} | {cleared(groups, rows, 1000):.1%} |")
