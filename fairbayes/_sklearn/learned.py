"""The columns that a learner gives a posterior: the outcome's log odds, and the groups' chances.

With e = P(positive | x) and p = P(group | x), the most accurate fair rule that does not read the
group compares e with a threshold that moves with p. So the design is logit(e), each p, and their
products. Where the group may be read, each group gets those coefficients for itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError

from fairbayes._base.messages import counted
from fairbayes._design.schema import read_groups, select
from fairbayes._sklearn import pretrained, settings
from fairbayes._sklearn.crossfit import FOLDS, CrossFit, Folds, deal_folds, no_classifier
from fairbayes._sklearn.features import FeatureColumns
from fairbayes._sklearn.naming import NamedTable, unused
from fairbayes._sklearn.observed import Observed
from fairbayes._tables.hashing import hash_rows

# A smaller group gets no model and no slope: a learner's own inner folds would lack members of it.
_LEAST_MEMBERS = 2 * FOLDS


@dataclass(frozen=True)
class Learner:
    """The user's classifier. If ``rows_are_new``, parts of it may have been fitted to others."""

    estimator: BaseEstimator
    rows_are_new: bool

    def check(self) -> None:
        estimator = self.estimator
        if not settings.is_estimator(estimator) or isinstance(estimator, RegressorMixin):
            raise no_classifier(estimator)
        settings.check_splitters(estimator)
        if not self.rows_are_new:
            pretrained.check_starts_afresh(estimator)

    @property
    def in_words(self) -> str:
        fitted = "pretrained on other rows, " * self.rows_are_new
        return f"{' '.join(repr(self.estimator).split())}, {fitted}cross-fitted in {FOLDS} folds"


@dataclass(frozen=True, eq=False)
class LearnedColumns:
    """The cross-fitted learners of the outcome and of the groups, and what they make of a row.

    Attributes
    ----------
    group_names : tuple of str
        The first is the largest, which the others are measured against.
    large_groups : tuple of str
        Those of the others that have the rows for a slope of their own.
    """

    features: FeatureColumns
    outcome: str
    sensitive: tuple[str, ...]
    group_names: tuple[str, ...]
    large_groups: tuple[str, ...]
    use_groups: bool
    of_outcome: CrossFit
    of_groups: dict[str, CrossFit]

    def of(self, table: pd.DataFrame) -> pd.DataFrame:
        """The learned columns of new rows."""
        X = self.features.for_learner(table)
        groups = {name: one.scores(X) for name, one in self.of_groups.items()}
        return self.from_scores(self.of_outcome.scores(X), groups, table)

    def from_scores(
        self, outcome: np.ndarray, groups: dict[str, np.ndarray], table: pd.DataFrame
    ) -> pd.DataFrame:
        odds = self.of_outcome.log_odds(outcome)
        columns = {"log odds": odds}
        if self.use_groups:
            found = select(table, dict.fromkeys(self.sensitive, "use_groups=True"), None).table
            codes = read_groups(found, self.sensitive, self.group_names).codes
            for code, name in enumerate(self.group_names[1:], 1):
                columns[f"is {name}"] = 1.0 * (codes == code)
                if name in self.large_groups:
                    columns[f"log odds, if {name}"] = odds * (codes == code)
        for name, scores in groups.items():
            columns[f"P({name})"] = chance = self.of_groups[name].chance(scores)
            if self.use_groups:
                columns[f"P({name}), if {name}"] = chance * columns[f"is {name}"]
            else:
                columns[f"log odds * P({name})"] = odds * chance
        taken = [*self.features.names, self.outcome, *self.sensitive]
        return pd.DataFrame({unused(k, taken): v for k, v in columns.items()}, index=table.index)


def learn_columns(
    learner: Learner,
    named: NamedTable,
    rows: Observed,
    *,
    classes: np.ndarray,
    positive: int,
    use_groups: bool,
    seed: int,
) -> tuple[LearnedColumns, pd.DataFrame]:
    """The learners, and the learned columns of ``rows``, each row's from copies that lacked it."""
    table, rng, estimator = rows.table, np.random.default_rng([seed, 1]), learner.estimator
    is_second = (table[named.outcome].to_numpy() == classes[1]).astype(int)
    units = np.arange(len(table))
    if rows.are_entangled:
        units = hash_rows(named.features.for_hashing(table).values(), len(table))
    dealt = deal_folds(is_second * len(rows.group_names) + rows.ranks, units, rng)
    folds = Folds(named.features.for_learner(table), rows.sizes, dealt)
    with _learning("the outcome"):
        of_outcome, outcome = folds.cross_fit(estimator, classes[is_second], classes[positive], rng)
        if not learner.rows_are_new and pretrained.has_foreign_parts(estimator):
            folds.check_learns(estimator, of_outcome, classes[is_second])

    members = {name: rows.ranks == rank for rank, name in enumerate(rows.group_names) if rank}
    large = tuple(name for name in members if members[name].sum() >= _LEAST_MEMBERS)
    # Where X holds the groups, their chances would only repeat the groups' own columns.
    are_known = use_groups and named.group_reader().in_features is not None
    if learner.rows_are_new:
        estimator = pretrained.group_learner(folds.X)
    else:
        estimator = settings.for_groups(estimator)
    of_groups, scores = {}, {}
    for name in () if are_known else large:
        # It has y's labels, so whatever can learn y can learn it.
        labels = classes[members[name].astype(int)]
        with _learning(f"who is in the group {name!r}, of {counted(members[name].sum(), 'row')}"):
            of_groups[name], scores[name] = folds.cross_fit(estimator, labels, classes[1], rng)
    learned = LearnedColumns(
        named.features,
        named.outcome,
        named.sensitive,
        rows.group_names,
        large,
        use_groups,
        of_outcome,
        of_groups,
    )
    return learned, learned.from_scores(outcome, scores, table)


@contextmanager
def _learning(what: str) -> Iterator[None]:
    try:
        yield
    except NotFittedError as error:
        raise pretrained.refusal("A part of it is still not fitted after fit") from error
    except Exception as error:
        error.add_note(f"This came from estimator=, while it learned {what}.")
        raise
