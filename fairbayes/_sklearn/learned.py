"""Fitting a learner to the outcome and to the groups, for the columns of a posterior."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError

from fairbayes._base.messages import counted
from fairbayes._sklearn import pretrained, settings
from fairbayes._sklearn.crossfit import FOLDS, Folds, deal_folds, no_classifier
from fairbayes._sklearn.monotone import constrained_columns
from fairbayes._sklearn.naming import NamedTable
from fairbayes._sklearn.observed import Observed
from fairbayes._sources.learners.columns import LearnedColumns, LearnerScores
from fairbayes._tables.hashing import hash_rows

# A smaller group gets no model and no slope: a learner's own inner folds would lack members of it.
_LEAST_MEMBERS = 2 * FOLDS
# The threshold's pieces in one group's chance, and in all. Each is a coefficient for the search.
_MOST_PIECES, _ALL_PIECES = 6, 18
# With fewer rows for each piece, the search closes a gap by fitting their noise.
_ROWS_PER_PIECE = 1000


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
    if rows.clusters is not None:
        units = rows.clusters
    elif rows.are_entangled:
        units = hash_rows(named.features.for_hashing(table).values(), len(table))
    dealt = deal_folds(is_second * len(rows.group_names) + rows.ranks, units, rng)
    folds = Folds(named.features.for_learner(table), rows.learning_weights, dealt)
    with _learning("the outcome"):
        of_outcome, outcome = folds.cross_fit(estimator, classes[is_second], classes[positive], rng)
        if not learner.rows_are_new and pretrained.has_foreign_parts(estimator):
            folds.check_learns(estimator, of_outcome, classes[is_second])

    members = {name: rows.ranks == rank for rank, name in enumerate(rows.group_names) if rank}
    large = tuple(name for name in members if members[name].sum() >= _LEAST_MEMBERS)
    # Where X holds the groups, their chances would only repeat the groups' own columns.
    are_known = use_groups and named.group_reader().in_features is not None
    monotone = constrained_columns(of_outcome.copies, folds.X)
    folds, held = replace(folds, X=monotone.hold(folds.X)), None
    if 0 < len(monotone.values) < len(named.features.names) and large and not use_groups:
        held = folds.scores(of_outcome)
    if learner.rows_are_new:
        estimator = pretrained.group_learner(folds.X)
    else:
        estimator = settings.for_groups(estimator)
    of_groups, scores = {}, {}
    tells_nothing = len(monotone.values) == len(named.features.names)
    for name in () if are_known or tells_nothing else large:
        # It has y's labels, so whatever can learn y can learn it.
        labels = classes[members[name].astype(int)]
        with _learning(f"who is in the group {name!r}, of {counted(members[name].sum(), 'row')}"):
            of_groups[name], scores[name] = folds.cross_fit(estimator, labels, classes[1], rng)
    affordable = min(_ALL_PIECES // max(len(scores), 1), len(table) // _ROWS_PER_PIECE)
    pieces = np.clip(affordable, 2, _MOST_PIECES)
    learned = LearnedColumns(
        features=named.features,
        outcome=named.outcome,
        sensitive=named.sensitive,
        group_names=rows.group_names,
        large_groups=large,
        use_groups=use_groups,
        of_outcome=of_outcome,
        of_groups=of_groups,
        knots={name: _knots(of_groups[name].chance(scores[name]), pieces) for name in scores},
        monotone=monotone,
        has_monotone_part=held is not None and not np.array_equal(held, outcome),
        n_rows=len(table),
    )
    held = held if learned.has_monotone_part else None
    return learned, learned.from_scores(LearnerScores(outcome, held, scores), table)


def _knots(chances: np.ndarray, pieces: int) -> np.ndarray:
    """Some of the chances, halfway between evenly spaced and quantiles.

    Even spacing would leave a rare group's pieces without rows. Quantiles alone would spend them
    on chances that are all but equal, where X gives the group away.
    """
    ordered = np.sort(chances)
    place = np.linspace(0, 1, len(ordered)) + (ordered - ordered[0]) / (np.ptp(ordered) or 1.0)
    found = np.searchsorted(place, np.linspace(0, place[-1], pieces + 1))
    return np.unique(ordered[np.minimum(found, len(ordered) - 1)])


@contextmanager
def _learning(what: str) -> Iterator[None]:
    try:
        yield
    except NotFittedError as error:
        raise pretrained.refusal("A part of it is still not fitted after fit") from error
    except Exception as error:
        error.add_note(f"This came from estimator=, while it learned {what}.")
        raise
