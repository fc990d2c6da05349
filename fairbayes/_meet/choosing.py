"""The most accurate candidate that the validation rows show to keep every claim."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairbayes._audit.basis import Basis
from fairbayes._audit.weighting import Weighting
from fairbayes._base.progress import Bar
from fairbayes._certify.certificate import with_attributes, with_strata
from fairbayes._certify.evidence import CLAIM_COLUMNS, RATE_COLUMNS
from fairbayes._fairness.claims import Claim
from fairbayes._fairness.totals import PredictorTotals
from fairbayes._meet.candidates import Request, build_candidates, margins_of
from fairbayes._meet.insufficient import insufficient
from fairbayes._meet.sequence import ClaimBound, run_tests
from fairbayes._meet.validation import ValidationRows, validate
from fairbayes._projection.margins import Margin
from fairbayes._projection.projector import Projected


@dataclass(frozen=True, eq=False)
class Chosen:
    """A candidate that passed, its margins, and what the validation rows show of it."""

    projected: Projected
    margins: list[Margin]
    tests: pd.DataFrame
    rates: pd.DataFrame
    risk: float
    weighting: Weighting
    basis: Basis | None


def choose(request: Request, validation: ValidationRows, bar: Bar) -> Chosen:
    """The chance that the result breaks a claim in the population is at most the level."""
    candidates, level = build_candidates(request, bar), request.level
    stacks, forecast = [one.theta for one in candidates.projections], candidates.forecast
    validated = validate(stacks, validation, request.criterion, request.rule, bar)
    # The order may depend on the sizes of the cells, since each test is conditional on them.
    counted = forecast.counted_in(validated.totals[0], validated.weighting.n)
    order = forecast.best_order(counted, level)[0]
    findings = run_tests(validated.totals, forecast.claims, order, level)
    if findings.misses.min() > 0:
        raise insufficient(findings, validated.totals, forecast, level, validated.weighting.n)
    pooled = request.weighting.total.sum() * candidates.losses + validated.losses
    best = int(np.argmin(np.where(findings.misses <= 0, pooled, np.inf)))
    projected = candidates.projections[best]
    return Chosen(
        projected,
        margins_of(candidates, best),
        *_tables(findings.of(best), validated.totals[best]),
        risk=float(validated.losses[best] / validated.weighting.total.sum()),
        weighting=validated.weighting,
        basis=validated.basis,
    )


def _tables(bounds: list[ClaimBound], totals: PredictorTotals) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each claim, and one for each metric and group."""
    tests, rates = [], []
    for bound in bounds:
        claim, tolerance = bound.claim, bound.claim.tolerance
        (values, n), names = totals.estimates(claim), claim.groups
        about = repr(claim.notion), claim.label, tolerance.label
        figures = tolerance.value, float(tolerance.of(values)), tolerance.figure_at(bound.excess)
        pair = {"high": "", "low": ""} | {side: names[at] for side, at in bound.groups.items()}
        tests.append((claim, (*about, *figures, *pair.values())))
        rates += [(claim, (claim.label, *row)) for row in zip(names, n, values, strict=True)]
    by_group = _table(rates, RATE_COLUMNS).drop_duplicates(ignore_index=True)
    return _table(tests, CLAIM_COLUMNS), by_group


def _table(rows: Sequence[tuple[Claim, tuple]], columns: Sequence[str]) -> pd.DataFrame:
    """With the attribute and the stratum of each row's claim, if any has one."""
    claims, values = zip(*rows, strict=True)
    table = with_strata(pd.DataFrame(values, columns=columns), [one.stratum for one in claims])
    return with_attributes(table, [one.by for one in claims])
