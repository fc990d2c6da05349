"""What the fit of another model says of itself: its draws, its facts, and a dear correction."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from fairbayes._base.messages import warn
from fairbayes._base.rows import flat
from fairbayes._fairness.cells import mean_cost
from fairbayes._fairness.cutoff import judged_scores
from fairbayes._fairness.scores import vote_share
from fairbayes._losses.traits import Traits
from fairbayes._model.external.design import ExternalDesign
from fairbayes._model.external.scorers import AffineScorer
from fairbayes._model.state import FitState
from fairbayes.errors import FairbayesWarning

if TYPE_CHECKING:
    import xarray as xr

# A projection is dear if it gives up this share of the model's lead over a constant prediction,
# and in classification also this many errors a row.
_DEAR_SHARE = 0.2
_DEAR_ERRORS = 0.01


def posterior_of(fit: FitState, theta: np.ndarray) -> xr.Dataset:
    """The model's own variables at ``theta``; or, where scores move, what describes those."""
    import xarray as xr

    design = cast(ExternalDesign, fit.recipe.external)
    coords = {"chain": np.arange(theta.shape[0]), "draw": np.arange(theta.shape[1])}
    if design.span is None:
        scorer = cast(AffineScorer, design.scorer)
        own = scorer.posterior if theta is fit.sample.theta else scorer.moved(flat(theta))
        return cast("xr.Dataset", own).drop_attrs(deep=False).assign_coords(coords).copy(deep=True)
    means = design.group_means
    posterior = xr.Dataset(
        {"mean_score": (("chain", "draw", "group"), theta @ means[:, :-1].T + means[:, -1])},
        {**coords, "group": list(fit.recipe.schema.group_names or ["all"])},
    )
    if design.correction is None:
        return posterior
    added = theta[..., design.span.directions :] @ design.correction.transform().T
    posterior = posterior.assign_coords(term=design.correction.names)
    return posterior.assign(correction=(("chain", "draw", "term"), added))


def meaningful(fit: FitState) -> slice:
    """The coefficients that mean something to the user. Directions among the draws do not."""
    span = fit.recipe.span
    if span is None:
        return slice(None)
    return slice(span.directions, None) if fit.projection else slice(0)


def what_moves(design: ExternalDesign) -> str:
    span = design.span
    if span is None:
        return f"the model's own {', '.join(design.scorer.var_names)}"
    words = f"the scores, in a space of {span.directions:,} directions"
    words += f" that holds their mean and {np.floor(1000 * span.kept) / 10:g}% of their variance"
    return f"{words}, and along {span.formula}" if span.formula else words


def warn_if_dear(fit: FitState) -> None:
    """The draws' own directions are rough, so a long move along them may waste accuracy."""
    span, loss = fit.recipe.span, fit.decision_loss
    if span is None or span.correction is not None or fit.training is None:
        return
    rows, classifies = fit.training.rows, loss.task == "classification"
    costs = Traits(loss).costs
    if classifies:
        outcomes = rows.y.astype(np.intp)
        sizes = np.bincount(outcomes, rows.weights, 2)
        constant = float(mean_cost(sizes, np.outer([0, 1], sizes), costs).min())
    else:
        level = np.average(rows.scores(fit.sample.theta.mean(axis=(0, 1))), weights=rows.weights)
        constant = float(np.average(loss(np.full(len(rows), level), rows.y), weights=rows.weights))

    def risk(theta: np.ndarray) -> float:
        scores = judged_scores(rows, flat(theta), loss)
        if not classifies:
            return float(np.average(loss(scores.mean(), rows.y), weights=rows.weights))
        called = np.bincount(outcomes, rows.weights * (vote_share(scores) > 0.5), 2)
        return float(mean_cost(sizes, called, costs))

    before, after = risk(fit.sample.theta), risk(fit.theta)
    least = _DEAR_ERRORS * float(np.mean(costs)) if classifies else 0.0
    if after - before > max(_DEAR_SHARE * abs(constant - before), least):
        what = "loss" if not classifies else "error rate" if costs == (1, 1) else "mean cost"
        warn(
            f"The projection takes the training {what} from {before:.3g} to {after:.3g}, and a "
            f"constant has {constant:.3g}. Fairness may cost that much, but the draws' own "
            "directions are poor for a long move. Compare a fit made with correction=, the right "
            "side of a formula whose columns tell the groups apart.",
            FairbayesWarning,
        )
