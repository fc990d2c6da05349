"""The columns that a learner gives a posterior: the outcome's log odds, and the groups' chances.

With e = P(positive | x) and p = P(group | x), the most accurate fair rule that does not read the
group compares e with a threshold that moves with p. So the score is a slope times logit(e), less a
piecewise-linear function of each p. Where the group may be read, each has its own slope instead.
While the slopes are not negative, a row never loses to a worse one that looks alike as to group.

A threshold that moved with a monotone column could undo its constraint. So p is learned with those
columns held fixed, and their part of logit(e) gets a slope of its own, which may only shrink to 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairbayes._design.schema import read_groups, select
from fairbayes._sources.learners.features import FeatureColumns, unused
from fairbayes._sources.learners.held import HeldColumns
from fairbayes._sources.learners.scores import CrossFit

_LOG_ODDS, _MONOTONE_PART = "log odds", "log odds, monotone part"


class LearnerScores(NamedTuple):
    """Of the outcome; of that with any monotone columns held; and of the groups."""

    outcome: np.ndarray
    held: np.ndarray | None
    groups: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class LearnedColumns:
    """The cross-fitted learners of the outcome and of the groups, and what they make of a row.

    Attributes
    ----------
    group_names : tuple of str
        The others are measured against the first: the largest, or the rows without a known group.
    large_groups : tuple of str
        Those of the others that have the rows for a slope of their own.
    knots : dict
        For each group's chance, where the threshold may bend.
    n_rows : int
        The rows that were dealt into the folds.
    """

    features: FeatureColumns
    outcome: str
    sensitive: tuple[str, ...]
    group_names: tuple[str, ...]
    large_groups: tuple[str, ...]
    use_groups: bool
    of_outcome: CrossFit
    of_groups: dict[str, CrossFit]
    knots: dict[str, np.ndarray]
    monotone: HeldColumns
    has_monotone_part: bool
    n_rows: int

    def of(self, table: pd.DataFrame) -> pd.DataFrame:
        """The learned columns of new rows."""
        X = self.features.for_learner(table)
        held = self.monotone.hold(X)
        scores = LearnerScores(
            self.of_outcome.scores(X),
            self.of_outcome.scores(held) if self.has_monotone_part else None,
            {name: one.scores(held) for name, one in self.of_groups.items()},
        )
        return self.from_scores(scores, table)

    def from_scores(self, scores: LearnerScores, table: pd.DataFrame) -> pd.DataFrame:
        odds = self.of_outcome.log_odds(scores.outcome)
        columns = {_LOG_ODDS: odds}
        if scores.held is not None:
            columns[_MONOTONE_PART] = odds - self.of_outcome.log_odds(scores.held)
        if self.use_groups:
            codes = self.group_codes(table)
            for code, name in enumerate(self.group_names[1:], 1):
                columns[f"is {name}"] = 1.0 * (codes == code)
                if name in self.large_groups:
                    columns[f"{_LOG_ODDS}, if {name}"] = odds * (codes == code)
        for name, own in scores.groups.items():
            chance = self.of_groups[name].chance(own)
            if self.use_groups:
                columns[f"P({name})"] = chance
                columns[f"P({name}), if {name}"] = chance * columns[f"is {name}"]
                continue
            for piece, (low, high) in enumerate(pairwise(self.knots[name]), 1):
                columns[f"P({name}), piece {piece}"] = np.clip(chance, low, high) - low
        return pd.DataFrame({self._named(k): v for k, v in columns.items()}, index=table.index)

    @property
    def group_roles(self) -> dict[str, str]:
        """The groups' columns, if the decisions read them."""
        return dict.fromkeys(self.sensitive if self.use_groups else (), "use_groups=True")

    def group_codes(self, table: pd.DataFrame) -> np.ndarray:
        found = select(table, self.group_roles, None).table
        return read_groups(found, self.sensitive, self.group_names).codes

    def inputs(self, table: pd.DataFrame) -> pd.DataFrame:
        """The columns that the decisions read, under the names that they had in training."""
        groups = select(table, self.group_roles, None).table
        X = self.features.of(table).set_axis(list(self.features.names), axis=1)
        return X.assign(**{name: column.array for name, column in groups.items()})

    @property
    def terms(self) -> dict[str, list[str]]:
        """Those columns by term. The groups' are one, since a mixture of them may be no group."""
        groups = list(self.group_roles)
        terms = {name: [name] for name in self.features.names if name not in groups}
        return terms | ({unused(" & ".join(groups), terms): groups} if groups else {})

    @property
    def slopes(self) -> list[list[str]]:
        """The columns whose coefficients add up to each slope on the learner's log odds."""
        added = [f"{_LOG_ODDS}, if {name}" for name in self.large_groups if self.use_groups]
        added += [_MONOTONE_PART] * self.has_monotone_part
        first = self._named(_LOG_ODDS)
        return [[first], *([first, self._named(name)] for name in added)]

    def _named(self, column: str) -> str:
        return unused(column, [*self.features.names, self.outcome, *self.sensitive])
