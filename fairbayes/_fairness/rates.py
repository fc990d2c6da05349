"""The algebra of rates. Each is hits / (hits + misses), over entries of the confusion table.

Arrays of ``sizes`` and ``called`` end in the axes (group, outcome): the weight of each cell's rows,
and the part of it that is called positive.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairbayes._fairness.cells import kept_groups, refuse_empty
from fairbayes._fairness.notions import RateParity
from fairbayes._fairness.rate import Rate
from fairbayes.errors import ConstraintError

# An entry's number is 2 * outcome + decision.
_TN, _FP, _FN, _TP = range(4)
_OUTCOMES, _DECISIONS = np.divmod(np.arange(4), 2)
_LACKING: dict[tuple[int, ...], str] = {
    (_TN, _FP): "no rows whose outcome is negative",
    (_FN, _TP): "no rows whose outcome is positive",
    (_FP, _TP): "no rows predicted positive",
    (_TN, _FN): "no rows predicted negative",
}


def confusion(sizes: np.ndarray, called: np.ndarray) -> np.ndarray:
    """The four entries, along the last axis."""
    called = np.clip(called, 0, sizes)
    return np.stack([sizes - called, called], axis=-1).reshape(*called.shape[:-1], 4)


@dataclass(frozen=True)
class Share:
    """One rate, as the entries that count as its hits and as its misses."""

    hits: tuple[int, ...]
    misses: tuple[int, ...]

    @property
    def event(self) -> tuple[int, ...]:
        """The same for a rate and its complement, which one bound covers."""
        return min(self.hits, self.misses)

    @property
    def lacking(self) -> str:
        """What a group that has rows lacks, if the rate is undefined in it."""
        return _LACKING[tuple(sorted(self.hits + self.misses))]

    @property
    def is_linear(self) -> bool:
        """Whether the rows counted are the same whatever the decisions."""
        return not self.counting.any()

    @property
    def slopes(self) -> np.ndarray:
        """What calling one more row of each outcome positive adds to the hits."""
        return _slopes(self.hits)

    @property
    def counting(self) -> np.ndarray:
        """What it adds to the rows counted."""
        return _slopes(self.hits + self.misses)

    @property
    def ratio(self) -> tuple[np.ndarray, np.ndarray]:
        """What each entry adds to the hits, and to the rows counted."""
        hits, misses = (np.isin(np.arange(4), one) * 1.0 for one in (self.hits, self.misses))
        return hits, hits + misses

    def observed(self, sizes: np.ndarray, called: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's hits, and the rows counted."""
        table = confusion(sizes, called)
        found = table[..., self.hits].sum(axis=-1)
        if not self.is_linear:
            return found, found + table[..., self.misses].sum(axis=-1)
        n = sizes[..., sorted({entry // 2 for entry in self.hits + self.misses})].sum(axis=-1)
        return np.minimum(found, n), n


def _slopes(entries: tuple[int, ...]) -> np.ndarray:
    return np.diff(np.isin(np.arange(4), entries).reshape(2, 2).astype(float))[:, 0]


METRICS = {
    "selection_rate": Share((_FP, _TP), (_TN, _FN)),
    "false_positive_rate": Share((_FP,), (_TN,)),
    "true_positive_rate": Share((_TP,), (_FN,)),
    "false_negative_rate": Share((_FN,), (_TP,)),
    "true_negative_rate": Share((_TN,), (_FP,)),
    "precision": Share((_TP,), (_FP,)),
    "accuracy": Share((_TN, _TP), (_FP, _FN)),
    "error_rate": Share((_FP, _FN), (_TN, _TP)),
    "negative_predictive_value": Share((_TN,), (_FN,)),
}
# An audit does not list the others, but a user's own ``Rate`` can ask for them.
SHARES = {
    **METRICS,
    "rejection_rate": Share((_TN, _FN), (_FP, _TP)),
    "false_discovery_rate": Share((_FP,), (_TP,)),
    "false_omission_rate": Share((_FN,), (_TN,)),
}


def builtin_name(rate: Rate) -> str:
    """The name in ``SHARES`` of what ``rate`` counts."""
    counted, hit = rate.mask(_OUTCOMES, _DECISIONS), rate.value(_DECISIONS, _OUTCOMES) > 0
    share = Share(tuple(np.flatnonzero(counted & hit)), tuple(np.flatnonzero(counted & ~hit)))
    return next(name for name, known in SHARES.items() if known == share)


@dataclass(frozen=True, eq=False)
class GroupRates:
    """One rate of a penalty: ``(constant + called @ share.slopes) / counted`` in ``groups``."""

    share: Share
    groups: np.ndarray
    constant: np.ndarray
    counted: np.ndarray


def rates_on(notion: RateParity, names: Sequence[str], sizes: np.ndarray) -> list[GroupRates]:
    """What a penalty's notion compares, on rows with these cells."""
    groups, made = kept_groups(names, notion.exclude, ConstraintError), []
    for rate in notion.rates:
        share = SHARES[builtin_name(rate)]
        constant, counted = share.observed(sizes[groups], np.zeros((len(groups), 2)))
        refuse_empty(notion, [names[group] for group in groups], counted, rate.among)
        made.append(GroupRates(share, groups, constant, counted))
    return made
