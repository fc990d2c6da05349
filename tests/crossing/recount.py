"""What a fit says of some rows, against a plain count of its decisions. It uses only pandas."""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product

import numpy as np
import pandas as pd

from tests.crossing.population import LABELS

# A verdict at 95% needs a gap that is at least so many standard errors from the tolerance, and
# must be reached at the second number.
LEAST_ERRORS, AMPLE_ERRORS = 1.3, 4.5
_AMONG = {"false_positive_rate": "no", "true_positive_rate": "yes"}


@dataclass(frozen=True)
class Recount:
    """``cells`` has the ``n``, ``estimate`` and ``variance`` of each stratum and group.

    With clusters or sampling weights, ``n`` is an effective number, which is only approximate.
    """

    metric: str
    cells: pd.DataFrame
    n: float
    is_effective: bool

    @classmethod
    def of(cls, metric, rows, decisions, *, by, weighted, stratified, sample):
        """``decisions`` are each row's chance of a positive one, or its predicted number."""
        rows = rows.assign(value=np.asarray(decisions, dtype=float))
        rows = rows.loc[rows.index.repeat(rows["n"])] if weighted else rows
        counted = rows[rows["y"] == _AMONG[metric]] if metric in _AMONG else rows
        stratum = counted["grade"].to_numpy() if stratified else np.full(len(counted), "")
        group = reduce(lambda a, b: a + " & " + b, (counted[name] for name in by)).to_numpy()
        cells = counted.groupby([stratum, group]).apply(_figures, sample)
        groups = [" & ".join(labels) for labels in product(*(LABELS[name] for name in by))]
        every = pd.MultiIndex.from_product([LABELS["grade"] if stratified else [""], groups])
        cells = cells.reindex(every).fillna({"n": 0}).rename_axis(["stratum", "group"])
        return cls(metric, cells, len(rows), bool(sample.keys() - {"unknown"}))

    def _pairs(self):
        for _, stratum in self.cells.dropna().groupby("stratum"):
            yield from combinations(stratum.sort_values("estimate").itertuples(), 2)

    def worst(self, measure):
        """The worst rate, or gap or ratio within a stratum, among the groups with rows."""
        if measure in ("min_rate", "max_rate"):
            return self.cells["estimate"].agg(measure.removesuffix("_rate"))
        if measure == "max_gap":
            return max(high.estimate - low.estimate for low, high in self._pairs())
        return min(low.estimate / high.estimate for low, high in self._pairs())

    def excess(self, clause):
        """By how many standard errors the worst group or pair breaks it; below 0 if none does."""
        if clause.measure in ("min_rate", "max_rate"):
            beyond = clause.sign * (self.cells["estimate"] - clause.value)
            return (beyond / np.sqrt(self.cells["variance"])).max()
        ratio, gap = (1, clause.value) if clause.measure == "max_gap" else (clause.value, 0)
        return max(
            (ratio * high.estimate - low.estimate - gap)
            / np.sqrt(ratio**2 * high.variance + low.variance)
            for low, high in self._pairs()
        )

    def verdicts(self, clause, *, is_fresh):
        """Those that the count allows."""
        excess = self.excess(clause)
        may_be_met = is_fresh and self.cells["n"].all()
        allowed = {
            "met": may_be_met and excess < -LEAST_ERRORS,
            "violated": excess > LEAST_ERRORS,
            "inconclusive": excess < AMPLE_ERRORS and (excess > -AMPLE_ERRORS or not may_be_met),
        }
        return {verdict for verdict, is_allowed in allowed.items() if is_allowed}

    def check_rates(self, rates, what, *, may_be_fewer=False):
        """``rates`` has a line for each group, or stratum and group, with its n and estimate."""
        rates = rates[rates["metric"] == self.metric] if "metric" in rates else rates
        rates = rates.assign(stratum=rates.get("stratum", "")).set_index(["stratum", "group"])
        theirs, ours = (t[t["n"] > 0][["n", "estimate"]].sort_index() for t in (rates, self.cells))
        assert list(theirs.index) == list(ours.index), f"{what} has other groups"
        np.testing.assert_allclose(theirs["estimate"], ours["estimate"], rtol=1e-9, err_msg=what)
        # An effective number is lowered where few clusters show how they differ.
        least, most = (0.75, 1.02) if self.is_effective else (1 - 1e-9, 1 + 1e-9)
        shares = theirs["n"].astype(float) / ours["n"]
        assert shares.between(0 if may_be_fewer else least, most).all(), f"{what} has other n"


def _figures(rows, sample):
    """A weighted mean with its linearised variance, and the independent rows that have as much."""
    weights = rows["w"] if "sampling_weights" in sample else np.ones(len(rows))
    shares = np.asarray(weights / weights.sum())
    residuals = rows["value"].to_numpy() - (estimate := shares @ rows["value"])
    units = rows["id"].to_numpy() if "clusters" in sample else np.arange(len(rows))
    variance = (pd.Series(shares * residuals).groupby(units).sum() ** 2).sum()
    n = min(len(rows), shares @ residuals**2 / variance) if variance > 1e-20 else len(rows)
    return pd.Series({"n": n, "estimate": estimate, "variance": variance})


def overall(verdicts):
    """The verdicts that a policy may have, from those that each of its clauses may."""
    return {min(each, key=["violated", "inconclusive", "met"].index) for each in product(*verdicts)}
