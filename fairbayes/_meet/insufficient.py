"""Why no candidate passed, and how many more rows would do."""

from __future__ import annotations

from fairbayes._base import bisection, messages
from fairbayes._fairness.cells import in_stratum
from fairbayes._fairness.rate import rows_counted
from fairbayes._fairness.totals import PredictorTotals
from fairbayes._meet.forecast import LIKELY, Forecast
from fairbayes._meet.sequence import Findings, Order, run_tests
from fairbayes.errors import InsufficientEvidenceError

_VERY_MANY = 1000  # times the validation rows: enough to leave their estimates nearly no margin


def insufficient(
    findings: Findings, totals: list[PredictorTotals], forecast: Forecast, level: float, n: int
) -> InsufficientEvidenceError:
    """The error for these findings on ``n`` validation rows."""
    claim, excess = findings.limiting[:2]
    counted = forecast.counted_in(totals[0], n)

    def would_pass(factor: float, order: Order) -> bool:
        larger = [one.scaled(factor) for one in totals]
        return bool(run_tests(larger, forecast.claims, order, level).misses.min() <= 0)

    # Far too few rows may put every estimate beyond the tolerance. Then those are only noise.
    are_noise = forecast.best_order(counted, level)[1] < 1 - LIKELY and not would_pass(
        _VERY_MANY, findings.order
    )

    def is_enough(factor: float) -> bool:
        """Whether so many rows would probably do, and would if the estimates stayed as they are."""
        order, chance = forecast.best_order([factor * sizes for sizes in counted], level)
        return chance >= LIKELY and (are_noise or would_pass(factor, order))

    sizes = totals[findings.limiting_candidate].estimates(claim)[1]
    # No rate's excess is above 1, even if a group has none.
    bound = claim.tolerance.figure_at(min(excess, 1.0) if claim.share else excess)
    groups = sorted(findings.limiting.groups.values(), key=lambda group: sizes[group])
    small, where = groups[0], in_stratum(claim.stratum)
    names = " and ".join(repr(claim.groups[group]) for group in groups)
    clusters = totals[0].clusters and totals[0].clusters.count
    found = (
        f"These {n:,} validation rows{f' in {clusters:,} clusters' if clusters else ''} do not "
        f"show {claim.notion!r} for any fit"
        f"{' that keeps the other clauses' * (len(forecast.claims) > 1)}. "
    )
    effective = totals[findings.limiting_candidate].effective(claim)
    cell, counts = repr(claim.groups[small]), rows_counted(claim.metric)
    if effective is not None and effective.too_few[small]:
        few = messages.counted(round(effective.clusters[small]), "cluster")
        found += (
            f"The {counts} of {cell}{where} lie in {few}: too few, or too unequal, to show how "
            "clusters differ."
        )
    else:
        found += (
            f"At best they bound {claim.tolerance.phrase.format(claim.label.replace('_', ' '))} by "
            f"{bound:.3g}, {'between' if groups[1:] else 'in'} {names}{where}. The limiting cell "
            f"is {cell}, with {'the evidence of ' * bool(effective)}{sizes[small]:,.0f} {counts}."
        )
    more = bisection.more_rows(is_enough, clusters or n) if sizes[small] else None
    units = "clusters" if clusters else "rows"
    remedy = f"About {more:,} more {units} like these would probably do" if more else ""
    if more is None:
        remedy = f"More {units} like these are unlikely to do: " + (
            "add training rows" if sizes[small] else "add some of that cell"
        )
    small_ones = "strata or groups" if where else "groups or leave them out with exclude="
    return InsufficientEvidenceError(
        f"{found} {remedy}; or loosen the tolerance, merge small {small_ones}. "
        "Count a further try on these rows in n_candidates=.",
        bound,
        more,
    )
