"""People by group, sex, grade and branch, whom a plain fit treats unequally."""

import numpy as np
import pandas as pd

LABELS = {"group": ["a", "b", "c"], "sex": ["f", "m"], "grade": ["01", "02"]}
BRANCHES = [f"{number:03}" for number in range(11, 17)]


def people(n: int, seed: int) -> pd.DataFrame:
    """``y`` is a label and ``amount`` a number. A count ``n`` depends on the group and on x2.

    An ``id`` holds two rows that are alike in x1, and a sampling weight ``w`` depends on x2.
    """
    rng = np.random.default_rng(seed)
    group, sex, branch = (rng.integers(count, size=n) for count in (3, 2, 6))
    x1, x2, x3 = rng.normal(size=(3, n)) + np.array([0.4 * group, 0.5 * sex - 0.25, 0.5 * group])
    score = x1 + x2 + 0.3 * branch - 1.2
    table = pd.DataFrame(
        {
            "y": np.where(score + rng.logistic(size=n) > 0, "yes", "no"),
            "amount": 6 + score + rng.normal(size=n),
            **{"x1": x1, "x2": x2, "x3": x3},
            "group": np.take(LABELS["group"], group),
            "sex": np.take(LABELS["sex"], sex),
            "grade": rng.choice(LABELS["grade"], n),
            "branch": np.take(BRANCHES, branch),
            "n": 1 + rng.binomial(1, np.where((group == 2) & (x2 > 0), 0.6, 0.2)),
        }
    ).round(6)
    places = table.sort_values(["group", "sex", "x1"]).index.argsort()
    return table.assign(id=10**6 * seed + places // 2, w=np.where(x2 > 0, 150.0, 100.0))


def declining(table: pd.DataFrame) -> pd.DataFrame:
    """With the group missing in one row of twenty, and declined in another."""
    place = table.index % 20
    return table.assign(group=table["group"].mask(place == 0, "").mask(place == 1, "declined"))


TRAIN, VALIDATION, FRESH = people(1500, 1), people(8000, 2), people(1800, 3)
