"""The exact coverage of one rate's 95% interval, over a grid of 2,000 true rates.

python -m benchmarks.evidence.exact
"""

import numpy as np
from scipy.stats import binom

import fairbayes as fb


def coverage(n: int) -> np.ndarray:
    """For each true rate, the chance that the interval from ``n`` rows holds it."""
    hits, truth = np.arange(n + 1), np.linspace(0.0005, 0.9995, 2000)
    # One group for each possible count.
    audit = fb.audit(
        None,
        np.tile([1, 0], n + 1),
        sensitive_features=np.repeat(hits, 2),
        weights=np.column_stack([hits, n - hits]).ravel(),
    )
    ends = audit.rate("selection_rate").loc[hits.astype(str), ["lower", "upper"]].to_numpy()
    holds = (ends[:, :1] <= truth) & (truth <= ends[:, 1:])
    return (binom.pmf(hits[:, None], n, truth) * holds).sum(axis=0)


if __name__ == "__main__":
    print("| rows | mean coverage | least coverage | true rates covered under 93% |")
    print("|---|---|---|---|")
    for n in (5, 10, 20, 30, 100, 500):
        found = coverage(n)
        print(f"| {n} | {found.mean():.1%} | {found.min():.1%} | {(found < 0.93).mean():.1%} |")
