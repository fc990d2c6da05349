"""The projections that ``Fit.meet`` chooses among. They come from the training rows alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fairbayes._base.progress import Bar
from fairbayes._base.rows import Rows, flat
from fairbayes._base.types import NormLike
from fairbayes._certify.outlook import Outlook
from fairbayes._certify.sequence import Claim, claims_of
from fairbayes._convex.convex_set import ConvexSet
from fairbayes._design.ratios import why_no_ratio
from fairbayes._fairness.cells import mean_cost
from fairbayes._fairness.cutoff import judged_scores
from fairbayes._fairness.notions import Notion, Parity
from fairbayes._fairness.scores import Scores, mean_prediction, vote_share
from fairbayes._fairness.tolerances import Notions, as_list, refuse_ratios, tolerance_of
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._model.projecting import other_constraints
from fairbayes._model.state import FitState
from fairbayes._projection.draws import (
    Leaning,
    Projected,
    Projector,
    check_notions,
    map_projections,
)
from fairbayes._projection.leaning import Subject
from fairbayes._projection.optimism import Optimism
from fairbayes.errors import (
    InsufficientEvidenceError,
    ParameterError,
    TrivialClassifierWarning,
)

# How far the highest group may lead the lowest, in tolerances. Validation rows can place a gap to
# about a third of the tolerance that they can show, so finer steps would gain little.
_EDGES = (-0.55, -0.35, -0.2, -0.05, 0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0)


@dataclass(frozen=True, eq=False)
class Candidates:
    """From the most corrected to the least, with each one's mean loss on the training rows."""

    projections: list[Projected]
    losses: np.ndarray
    constraints: list[Notion | ConvexSet]
    outlook: Outlook


def check_request(fit: FitState, constraint: Notions, what: str) -> list[Notion]:
    """The notions, if validation rows can show them for this fit."""
    notions = list(dict.fromkeys(as_list(constraint)))
    if wrong := [one for one in notions if not isinstance(one, Parity)]:
        raise ParameterError(
            f"{what} needs a notion of rates or of mean predictions, not {wrong[0]!r}. Pass one "
            "such as fb.FalsePositiveRateParity(max_gap=0.05); project onto other sets beforehand."
        )
    if not notions:
        raise ParameterError("The list of constraints is empty. Pass a notion with a tolerance.")
    for notion in notions:
        measure, value = tolerance_of(notion, "meet")
        if value == (measure == "ratio"):
            raise ParameterError(
                f"No number of rows can show {notion!r}: rows are noisy. Allow a gap above 0, or a "
                "ratio below 1."
            )
    fit.require_groups(what)
    refuse_ratios(notions, why_no_ratio(fit.recipe.schema))
    check_notions(notions, fit.rows_for(what, or_dask=True).rows, fit.recipe.loss)
    return notions


def said_by(scores: Scores, loss: Loss, rule: str) -> np.ndarray:
    """Each row's decision, its chance of a yes under the randomised rule, or its prediction."""
    if loss.task != "classification":
        return mean_prediction(scores, loss)
    return (vote_share(scores) > 0.5).astype(float) if rule == "vote" else vote_share(scores)


def mean_loss(rows: Rows, said: np.ndarray, scores: Scores, loss: Loss) -> float:
    """The mean cost of wrong decisions; in regression, the loss of the mean score."""
    if loss.task != "classification":
        return float(np.average(Traits(loss).row_losses(scores.mean(), rows), weights=rows.weights))
    outcomes = rows.y.astype(np.intp)
    sizes, called = (np.bincount(outcomes, rows.weights * part, 2) for part in (1, said))
    return float(mean_cost(sizes, called, Traits(loss).costs))


def build_candidates(
    fit: FitState, notions: list[Notion], norm: NormLike, rule: str, bar: Bar
) -> Candidates:
    """Project at each edge. A nearly constant classifier passes any test, so it is left out."""
    training = fit.rows_for("A tolerance for new rows", or_dask=True)
    rows, loss, theta = training.rows, fit.decision_loss, flat(fit.sample.theta)
    others = other_constraints(fit.projection, *notions)
    projector = Projector(
        theta, rows=rows, loss=loss, norm=norm, scale_free=loss.scale_free, whole=training.whole
    )
    constraints = [*others, *notions]
    bar.phase("Projecting candidates", len(_EDGES))
    optimism = Optimism(projector, constraints, notions, rule, in_threads=not others)

    leanings = [Leaning(dict.fromkeys(notions, e), optimism.pulls_at(e)) for e in _EDGES]
    found = projector.project_each(
        constraints, leanings, in_threads=not others, on_done=bar.advance
    )

    def candidate(edge: float) -> tuple[Projected, np.ndarray, float, float] | str:
        if isinstance(projected := found[_EDGES.index(edge)], Exception):
            return str(projected)
        for caution in projected.cautions:
            if isinstance(caution, TrivialClassifierWarning):
                return str(caution)
        scores = judged_scores(rows, projected.theta, loss)
        vote = projected.vote if rule == "vote" else None
        said = said_by(scores, loss, rule) if vote is None else vote.astype(float)
        return projected, said, mean_loss(rows, said, scores, loss), edge

    made = map_projections(projector, candidate, _EDGES, in_threads=not others)
    # An edge that the draws already keep gives them back as they are.
    usable = {one[0].theta.tobytes(): one for one in made if not isinstance(one, str)}
    if not usable:
        raise InsufficientEvidenceError(f"There is no fit to test. {made[-1]}")
    projections, said, losses, edges = zip(*usable.values(), strict=True)
    assert rows.groups is not None
    claims = claims_of(notions, rows.groups.names, rows.groups.strata)
    gains = [optimism.gains_at(edge) for edge in edges]
    rises = [
        np.array([_rise(claim, *pair) for pair in zip(gains, projections, strict=True)])
        for claim in claims
    ]
    worth = _worth(rows, np.array(losses), loss)
    outlook = Outlook(rows, np.array(said), worth, claims, loss, rule, rises)
    return Candidates(list(projections), np.array(losses), constraints, outlook)


def _rise(claim: Claim, gains: Mapping[Subject, np.ndarray], projected: Projected) -> np.ndarray:
    """What the groups' values will gain on new rows, over those of the rows that the search saw."""
    key, none = (claim.notion, claim.label, claim.stratum), 0.0 * claim.groups
    return gains.get(key, none) + np.nan_to_num(projected.missed.get(key, none))


def _worth(rows: Rows, losses: np.ndarray, loss: Loss) -> np.ndarray:
    """Each candidate's lead over having no model. Even the worst is worth more than none."""
    floor = losses.max() + (np.ptp(losses) or 1.0) / 10
    if loss.task != "classification":
        return floor + np.ptp(losses) - losses
    sizes = np.bincount(rows.y.astype(np.intp), rows.weights, 2)
    constant = mean_cost(sizes, np.outer([0, 1], sizes), Traits(loss).costs).min()
    return max(constant, floor) - losses
