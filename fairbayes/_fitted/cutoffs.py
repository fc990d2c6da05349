"""Where a fit's scores are cut, for a probability or a selection rate, and the words for it."""

from __future__ import annotations

import numpy as np

from fairbayes._base import checks
from fairbayes._base.messages import warn
from fairbayes._fairness.cutoff import Cutoff, Quota
from fairbayes._fairness.scores import median_score, vote_share
from fairbayes._fitted.probabilities import probability_link, require_link
from fairbayes._fitted.state import FitState
from fairbayes.errors import DataError, ParameterError, TrivialClassifierWarning

# Equal rows must tie, though a matrix product's last bits depend on the rows around them.
_TIED = 1e-9
# However many the rows, a projection may miss a quota by this share of the rarer decision.
_LEAST_SLACK = 0.01
# Without a link, the chance at the cut is read from this share of the rows, those nearest to it.
_NEAR_CUT = 0.1
_LEAST_CHANCE = 1e-6


def find_cutoff(fit: FitState, probability: float | None, selection_rate: float | None) -> Cutoff:
    """The cut-off that ``Fit.with_cutoff`` was asked for."""
    if (probability is None) == (selection_rate is None):
        raise ParameterError(
            "Say where to decide: pass either probability= or selection_rate=, such as "
            "probability=0.2."
        )
    if selection_rate is not None:
        return quota_cutoff(fit, checks.fraction("selection_rate", selection_rate))
    chance = checks.fraction("probability", probability)
    score = require_link(fit, "A cut-off at a probability").score_at(chance)
    return Cutoff(score=score, probability=chance)


def quota_cutoff(fit: FitState, share: float) -> Cutoff:
    """Where the vote calls as many training rows positive as it can, up to ``share`` of them."""
    what, loss = "A cut-off at a selection rate", fit.recipe.loss
    fit.require_classifier(what)
    if loss.scale_free:
        raise ParameterError(
            f"{what} ranks rows by their scores, but {loss!r} learns only which side of 0 they "
            'are on. Fit with loss="logistic", or move the decision with the costs of this loss.'
        )
    rows = fit.as_new(fit.rows_for(what).rows)
    medians = median_score(fit.own_posterior.of_rows(rows))
    order = np.argsort(-medians)
    scores, weights = medians[order], rows.weights[order]
    ends = np.flatnonzero(-np.diff(scores) > _TIED * np.abs(scores).max())
    shares = np.append(np.cumsum(weights)[ends] / rows.n, 1.0)
    at = min(int(shares.searchsorted(share * (1 + 1e-12), "right")), len(ends)) - 1
    if at < 0:
        raise DataError(
            f"No cut-off selects at most {share:g} of the training rows: the highest score alone "
            f"has {shares[0]:.4g} of them. Raise selection_rate, or add predictors."
        )
    slack = _LEAST_SLACK * min(share, 1 - share)
    if share - shares[at] > max(slack, 1 / rows.n):
        warn(
            f"Rows with equal scores are decided alike, so the cut-off selects {shares[at]:.4g} of "
            f"the training rows, not {share:g}. The next selects {shares[at + 1]:.4g}."
        )
    score = float(scores[ends[at]] + scores[ends[at] + 1]) / 2
    if (link := probability_link(fit)) is not None:
        chance = link(np.array([score]))[0]
    else:
        distances = np.abs(medians - score)
        near = rows.weights * (distances <= np.quantile(distances, _NEAR_CUT))
        chance = (near @ rows.y + 0.5) / (near.sum() + 1)
    return Cutoff(
        score=score,
        probability=float(np.clip(chance, _LEAST_CHANCE, 1 - _LEAST_CHANCE)),
        quota=Quota(share=share, slack=max(slack, float(shares[at + 1] - shares[at]))),
    )


def warn_if_one_sided(fit: FitState) -> None:
    """A cut-off beyond every training row makes a constant classifier, which meets any parity."""
    if fit.training is None:
        return
    positive = vote_share(fit.posterior.of_rows(fit.training.rows)) > 0.5
    if positive.all() or not positive.any():
        which = f"{'every' if positive.any() else 'no'}{' sampled' if fit.has_sampled_rows else ''}"
        warn(
            f"With {fit.cutoff!r}, the vote calls {which} training row "
            "positive. Choose a probability within the range of predict_proba().",
            TrivialClassifierWarning,
        )
