"""The classifier's unprojected posterior, on X or on a learner, and what must be said of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from keyword import iskeyword

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from fairbayes._base.messages import listed, warn
from fairbayes._base.types import Label
from fairbayes._model.fit import Fit, state_of
from fairbayes._sklearn.learners import Layout, fit_learners, unused
from fairbayes._sklearn.stacked import on_raw_rows
from fairbayes._sklearn.tables import Named, merge_copies, repeat_copies
from fairbayes._tables.splitting import hold_out
from fairbayes.errors import DataError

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


@dataclass(frozen=True)
class Job:
    """``sample`` takes a formula, a table, its groups' columns, the positive label and weights."""

    sample: Callable[
        [str, pd.DataFrame, tuple[str, ...], Label | None, str | np.ndarray | None], Fit
    ]
    use_groups: bool
    validation: float | None
    seed: int


def sample_linear(job: Job, named: Named, weights: np.ndarray) -> tuple[Fit, pd.DataFrame | None]:
    """The posterior on the columns of X, and any validation rows."""
    table, weights = merge_copies(named, weights)
    validation = column = None
    if job.validation is not None:
        # Held-out rows carry their weights in a column.
        column = unused("weight", table)
        table = table.assign(**{column: weights})
        table, validation = hold_out(table, weights, column, job.validation, job.seed)
    formula = f"{named.outcome} ~ ." + (f" + {named.sensitive[0]}" if job.use_groups else "")
    fit = job.sample(formula, table, named.sensitive, None, column or weights)
    return (_noting(fit, _USES_GROUPS) if job.use_groups else fit), validation


def sample_on_learner(
    job: Job,
    estimator: BaseEstimator,
    table: pd.DataFrame,
    layout: Layout,
    weights: np.ndarray,
    classes: np.ndarray,
    positive: int,
) -> tuple[Fit, pd.DataFrame | None]:
    """The posterior on a learner's columns, and any validation rows, which no learner has seen."""
    table, fractions = repeat_copies(table, layout, weights)
    notes = [_USES_GROUPS] if job.use_groups else [_PROXIES] * bool(layout.sensitive)
    copies = [one for name in layout.sensitive for one in layout.copies_of(name, table)]
    if copies and not job.use_groups:
        warn(
            f"X holds the group, in {listed(copies)}, so the decisions use it. Remove that from X, "
            "or pass use_groups=True."
        )
        notes = [f"The predictors hold the group, in {listed(copies)}. {_USES_GROUPS}"]
    validation = None
    if job.validation is not None:
        if fractions is not None:
            raise DataError(
                "validation= counts independent rows, so sample_weight must hold whole numbers. "
                "Leave out one or the other."
            )
        table, validation = hold_out(table, np.ones(len(table)), None, job.validation, job.seed)
    learners, learned = fit_learners(
        estimator,
        layout,
        table,
        classes=classes,
        positive=positive,
        weights=fractions,
        use_groups=job.use_groups,
        seed=job.seed,
    )
    for name in (layout.outcome, *layout.sensitive):
        learned[name] = table[name].array
    is_plain = layout.outcome.isidentifier() and not iskeyword(layout.outcome)
    formula = f"{layout.outcome} ~ ." if is_plain else f"`{layout.outcome}` ~ ."
    fit = job.sample(formula, learned, layout.sensitive, classes[positive], fractions)
    fit = on_raw_rows(fit, learners, table, " ".join(repr(estimator).split()))
    return _noting(fit, *notes, _LEARNER_IS_FIXED), validation


def _noting(fit: Fit, *notes: str) -> Fit:
    state = state_of(fit)
    return Fit(replace(state, recipe=replace(state.recipe, notes=notes)))
