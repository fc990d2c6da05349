"""One statement in one repeat, checked against the truth."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import fairbayes as fb

FPR = "false_positive_rate"


class Finding(NamedTuple):
    kind: str
    statement: str
    wrong: bool
    width: float = math.nan
    is_control: bool = False


def interval(statement: str, ends: Sequence[float], truth: float, control: bool = False) -> Finding:
    """``ends`` finishes with the lower and the upper end. A NaN end counts as a miss."""
    lower, upper = ends[-2:]
    return Finding("interval", statement, not lower <= truth <= upper, upper - lower, control)


def verdict(statement: str, audit: fb.Audit, notion: Any, true_gap: float) -> Finding:
    """The hardest case for a verdict: tolerances a hair to either side of the true gap."""
    wrongly_met = true_gap > 1e-9 and audit.verdict(notion(max_gap=true_gap - 1e-9)) == "met"
    wrongly_violated = audit.verdict(notion(max_gap=true_gap + 1e-9)) == "violated"
    return Finding("verdict", statement, wrongly_met or wrongly_violated)
