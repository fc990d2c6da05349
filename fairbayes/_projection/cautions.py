"""What a projection warns of: small cells, a constant or poor classifier, nearly equal draws."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fairbayes._fairness.cells import in_stratum, least_rarer_share
from fairbayes._fairness.rate import rows_counted
from fairbayes._projection.guarantee import Ending, Reached
from fairbayes._projection.requirements import Requirement, named
from fairbayes._projection.totals import Cells, DrawTotals
from fairbayes.errors import DataWarning, FairbayesWarning, TrivialClassifierWarning

# In a cell with fewer rows, one row moves a rate by more than most tolerances allow.
SMALL_CELL = 30
_MOST_NAMED = 20
# With less of their spread left, the draws are nearly one model.
_LEAST_SPREAD = 0.1
# A binned rule may lead by this share of the decisions, since it need not be linear, and by this
# much more over the root of the rows, since it fits their noise.
_USUAL_LEAD, _FITTED_LEAD = 0.025, 1.5


def cautions(
    start: Reached, reached: Reached, spread: float, ending: Ending
) -> tuple[FairbayesWarning, ...]:
    """For draws that went from ``start`` to ``reached``, and kept ``spread`` of their spread."""
    found: list[FairbayesWarning] = []
    if sentence := small_cells(reached.requirements, reached.totals):
        found.append(DataWarning(sentence))
    for cells, totals in reached.totals.items():
        if cells.classifies and (sentence := triviality(cells, start.totals[cells], totals)):
            message = (
                f"The classifier that meets {named(reached.requirements)} is close to a constant "
                f"one: {sentence}. Loosen the tolerance, add predictors, or give the two errors "
                "unequal costs."
            )
            return (*found, TrivialClassifierWarning(message))
    if sentence := _behind_yardstick(reached, ending):
        found.append(FairbayesWarning(sentence))
    if spread < _LEAST_SPREAD:
        message = (
            f"The set leaves the draws {100 * spread:.2g}% of their spread, so they are nearly one "
            "model, and the coefficients' intervals describe the set, not the data. Audits still "
            "carry the rows' noise. For more spread, loosen the tolerance or merge small groups."
        )
        found.append(FairbayesWarning(message))
    return tuple(found)


def is_far_behind(cells: Cells, loss: float, yardstick: float) -> bool:
    """Whether the best fair rule on binned rows leads by more than it usually does."""
    lead = (loss - yardstick) / cells.usual_cost
    return bool(lead > _USUAL_LEAD + _FITTED_LEAD * cells.sizes.sum() ** -0.5)


def _behind_yardstick(reached: Reached, ending: Ending) -> str:
    """A sentence, if the vote is far less accurate than a fair rule that is known; else empty."""
    if "yardstick" not in ending:
        return ""
    cells = next(cells for cells in reached.totals if cells.classifies)
    if not is_far_behind(cells, ending["loss"], ending["yardstick"]):
        return ""
    return (
        f"The classifier that meets {named(reached.requirements)} has a 0-1 loss of "
        f"{ending['loss']:.4f} on the training rows, but {ending['yardstick']:.4f} can be reached: "
        "by the same scores, with a threshold that varies with the groups' chances. The model's "
        "terms, your own sets or the norm may rule that out, or the search may have missed it. "
        "Add splines or interactions, or use a learner."
    )


def small_cells(
    requirements: list[Requirement], totals: Mapping[Cells, DrawTotals] | None = None
) -> str:
    """A sentence that names the cells too small for a rate to mean much; empty if none is.

    Cells that the decisions make are those of the vote in ``totals``.
    """
    found: dict[str, str] = {}
    claims = {one: one.claim for one in requirements if one.claim}
    for one, claim in claims.items():
        if one.cells.classifies and (totals or one.counting is None):
            sizes = one.counted(totals[one.cells].vote) if totals else one.sizes
            for name, size in zip(claim.groups, sizes, strict=True):
                if size < SMALL_CELL:
                    cell = f"{name!r}{in_stratum(claim.stratum)}"
                    found[f"{cell} ({rows_counted(claim.metric)}: {size:g})"] = name
    if not found:
        return ""
    already = (group for claim in claims.values() for group in claim.notion.exclude)
    excluded = dict.fromkeys([*already, *found.values()])
    cells = list(found)[:_MOST_NAMED]
    if len(found) > _MOST_NAMED:
        cells.append(f"and {len(found) - _MOST_NAMED:,} more")
    remedy = f"Merge groups, or pass exclude={list(excluded)!r}."
    if any(claim.stratum is not None for claim in claims.values()):
        remedy = "Merge strata or groups."
    return (
        f"These cells have fewer than {SMALL_CELL} rows, too few to constrain a rate: "
        f"{', '.join(cells)}. A single row moves the rate a long way, so holding it fits noise. "
        f"{remedy}"
    )


def triviality(cells: Cells, before: DrawTotals, after: DrawTotals) -> str:
    """A sentence, if the vote is all but a constant classifier; otherwise empty."""
    n = cells.sizes.sum()
    negative, positive = cells.risk(np.array([np.zeros(cells.count), cells.sizes]))
    constant, risk = min(negative, positive), float(cells.risk(after.vote))
    called, positives = after.vote.sum() / n, cells.sizes @ cells.labels / n
    rarer = min(called, 1 - called)
    one_sided = rarer < least_rarer_share(float(positives))
    if cells.criterion.cutoff:  # It may ask for a rare decision.
        one_sided = one_sided and rarer <= least_rarer_share(float(before.vote.sum() / n))
    gain_before = constant - float(cells.risk(before.vote))
    gain_lost = gain_before > 0.1 * constant and constant - risk < 0.1 * gain_before
    if not (one_sided or gain_lost):
        return ""
    return (
        f"it calls {called:.1%} of the training rows positive, and its 0-1 loss is {risk:.4f}, "
        f"against {constant:.4f} for the constant classifier that calls every row "
        f"{'negative' if negative <= positive else 'positive'}"
    )
