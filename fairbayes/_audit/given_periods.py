"""The audit of anyone's predictions from their tallies: of all the rows, and of any periods."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from fairbayes._audit.gathering import PERIOD
from fairbayes._audit.inputs import Inputs
from fairbayes._audit.periods import Period, left_waiting
from fairbayes._audit.result import Audit
from fairbayes._audit.tallies import Tallies, audit_tallies, period_of
from fairbayes._base.types import Label
from fairbayes._tables.periods import in_time_order, rows_by_period

# From some rows' groups and weights, any outcomes, and their predictions.
TallyRows: TypeAlias = Callable[[Inputs, np.ndarray | None, np.ndarray], Tallies]


def audit_given(
    inputs: Inputs,
    y: np.ndarray | None,
    predictions: np.ndarray,
    tally: TallyRows,
    *,
    prob: float,
    random_seed: int,
    positive: Label | None = None,
) -> Audit:
    """If only some rows have their outcomes, all but the periods is about those."""
    audit_of = partial(
        audit_tallies, rule="given", prob=prob, random_seed=random_seed, positive=positive
    )
    if y is None or inputs.waiting is None or not inputs.waiting.any():
        whole = audit_of(tally(inputs, y, predictions))
    else:
        kept, left = np.flatnonzero(~inputs.waiting), inputs.weighting.counts[inputs.waiting].sum()
        tallies = tally(inputs.take(kept), y[kept], predictions[kept])
        whole = audit_of(tallies, cautions=left_waiting(round(left)))
    if inputs.period is None:
        return whole
    if y is None and inputs.waiting is not None:
        y = np.zeros(len(predictions))
    return replace(whole, _periods=_periods(inputs.as_sampled(), y, predictions, tally))


def _periods(
    inputs: Inputs, y: np.ndarray | None, predictions: np.ndarray, tally: TallyRows
) -> tuple[Period, ...]:
    assert inputs.period is not None
    counted = np.flatnonzero(inputs.weights)
    members = rows_by_period(inputs.period.iloc[counted], PERIOD)
    periods = []
    for label in in_time_order(members, inputs.period.dtype, PERIOD):
        at = counted[members[label]]
        tallies = tally(inputs.take(at), None if y is None else y[at], predictions[at])
        waiting = (
            0 if inputs.waiting is None else inputs.weighting.counts[at[inputs.waiting[at]]].sum()
        )
        periods.append(period_of(label, tallies, "given", round(waiting)))
    return tuple(periods)
