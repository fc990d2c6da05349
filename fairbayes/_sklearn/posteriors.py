"""The classifier's unprojected posterior, on X or on a learner, and what must be said of it."""

from __future__ import annotations

from dataclasses import replace
from keyword import iskeyword
from typing import Protocol

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed, warn
from fairbayes._base.types import Label
from fairbayes._model.state import FitState
from fairbayes._sklearn.learned import Learner, learn_columns
from fairbayes._sklearn.naming import NamedTable
from fairbayes._sklearn.observed import Observed
from fairbayes._sklearn.raw_rows import on_raw_rows

_USES_GROUPS = (
    "The decisions use each row's group. Some laws forbid that, even where it closes a gap."
)
_PROXIES = (
    "The decisions do not read the group, but the correction works through proxies of it: the "
    "learner estimates each row's group from the predictors, and the score uses that estimate. A "
    "law that forbids deciding by group may forbid this too."
)
_LEARNER_IS_FIXED = (
    "The intervals and bounds are for the learner as it was fitted. They do not include the "
    "learner's own uncertainty: other training rows would give another learner."
)
_ROWS_ARE_NEW = (
    "The learner was fitted beforehand. The results rest on the statement, in rows_are_new=True, "
    "that it had seen none of these rows; nor can a later table be checked for rows that it saw."
)


class SampleFormula(Protocol):
    """Samples the posterior of a formula, with the classifier's own settings."""

    def __call__(
        self,
        formula: str,
        table: pd.DataFrame,
        sensitive: tuple[str, ...],
        positive: Label | None,
        weights: np.ndarray,
    ) -> FitState: ...


def sample_linear(
    sample: SampleFormula, named: NamedTable, rows: Observed, *, use_groups: bool
) -> FitState:
    """The posterior on the columns of X."""
    table, terms = rows.table, ["."]
    if use_groups:
        # The groups' own intercepts say all that these columns do.
        table = table.drop(columns=named.group_features)
        terms = ["."] * (len(named.features.names) > len(named.group_features))
        terms += named.sensitive
    formula = f"{named.outcome} ~ {' + '.join(terms)}"
    fit = sample(formula, table, named.sensitive, None, rows.weights)
    return noting(fit, _USES_GROUPS) if use_groups else fit


def sample_on_learner(
    sample: SampleFormula,
    learner: Learner,
    named: NamedTable,
    rows: Observed,
    *,
    classes: np.ndarray,
    positive: int,
    use_groups: bool,
    seed: int,
) -> FitState:
    """The posterior on a learner's columns. ``rows`` must be one by one."""
    notes = [_USES_GROUPS] if use_groups else [_PROXIES] * bool(named.sensitive)
    if named.group_features and not use_groups:
        where = listed(named.group_features)
        warn(
            f"X holds the group, in {where}, so the decisions use it. Remove that from X, or pass "
            "use_groups=True."
        )
        notes = [f"The predictors hold the group, in {where}. {_USES_GROUPS}"]
    learned, columns = learn_columns(
        learner, named, rows, classes=classes, positive=positive, use_groups=use_groups, seed=seed
    )
    labels = {name: rows.table[name].array for name in (named.outcome, *named.sensitive)}
    is_plain = named.outcome.isidentifier() and not iskeyword(named.outcome)
    formula = f"{named.outcome} ~ ." if is_plain else f"`{named.outcome}` ~ ."
    table = columns.assign(**labels)
    fit = sample(formula, table, named.sensitive, classes[positive], rows.weights)
    fit = on_raw_rows(fit, learned, rows.table, columns, learner.in_words)
    return noting(fit, *notes, _LEARNER_IS_FIXED, *[_ROWS_ARE_NEW] * learner.rows_are_new)


def noting(fit: FitState, *notes: str) -> FitState:
    return replace(fit, recipe=replace(fit.recipe, notes=(*fit.recipe.notes, *notes)))
