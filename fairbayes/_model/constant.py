"""Warnings for a fit that has learned little more than a constant, which meets any parity."""

from __future__ import annotations

import numpy as np

from fairbayes._base.messages import warn
from fairbayes._base.rows import Rows
from fairbayes._fairness.cells import least_rarer_share
from fairbayes._fairness.linear import LinearScores
from fairbayes._fairness.scores import vote_share
from fairbayes._fitted.state import Recipe
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes.errors import FairbayesWarning, TrivialClassifierWarning

_LOGISTIC = 'use loss="logistic", which learns from fewer rows'


def warn_if_constant(recipe: Recipe, rows: Rows, theta: np.ndarray) -> None:
    """``theta`` holds the draws, with their chains laid end to end."""
    if not any(column.parts for column in recipe.schema.design.columns):
        return  # A formula without predictors asks for a constant.
    if recipe.loss.task == "regression":
        _warn_of_quantile(recipe, rows, theta)
    elif warning := _about_vote(recipe, rows, theta):
        warn(warning)


def _about_vote(recipe: Recipe, rows: Rows, theta: np.ndarray) -> FairbayesWarning | None:
    loss, d = recipe.loss, theta.shape[1]
    positives = float(np.average(rows.y, weights=rows.weights))
    least = least_rarer_share(positives)

    def rarer(part: Rows, decisions: np.ndarray) -> float:
        return 0.5 - abs(np.average(decisions, weights=part.weights) - 0.5)

    # Most fits are cleared by a glance at some rows and draws.
    some = rows.take(slice(None, None, -(-len(rows) // max(5000, 200 * d))))
    vote = vote_share(LinearScores(some.X, theta[:: -(-len(theta) // 200)])) > 0.5
    logistic = _logistic_decisions(some, loss) if Traits(loss).is_step else None
    if rarer(some, vote) < 3 * least:
        decisions = vote_share(LinearScores(rows.X, theta)) > 0.5
        if rarer(rows, decisions) < least:
            logistic_helps = logistic is not None and rarer(some, logistic) > 2 * least
            called = float(np.average(decisions, weights=rows.weights))
            return _constant_vote(loss, called, positives, logistic_helps)
    # A rate, prior or penalty of the user's may hold the vote back on purpose.
    if logistic is None or recipe.rate_source != "auto" or recipe.prior or recipe.penalty:
        return None
    # The prior's pull shows in how seldom the rarer decision is made, before it shows in the loss.
    ours, theirs = rarer(some, vote), rarer(some, logistic)
    worse = some.weights @ (loss(vote, some.y) - loss(logistic, some.y)) >= 0
    if not worse or theirs - ours < max(theirs / 3, 0.03):
        return None
    return FairbayesWarning(
        "These rows are too few for the 0-1 loss at its default rate, and the vote leans towards "
        f"a constant: it makes the rarer decision for {ours:.1%} of them, and a logistic fit for "
        f"{theirs:.1%}. For better decisions, {_LOGISTIC}; or pass a learning_rate above "
        f"{recipe.learning_rate:.2g}, which samples more slowly."
    )


def _logistic_decisions(rows: Rows, loss: Loss) -> np.ndarray:
    from fairbayes._sampling.optimum import minimise

    d = rows.X.shape[1]
    smooth = Traits(loss).surrogate
    return rows.scores(minimise(rows, smooth, 1.0, np.zeros(d), np.eye(d)).theta) > 0


def _constant_vote(
    loss: Loss, called: float, positives: float, logistic_helps: bool
) -> FairbayesWarning:
    error, missed = ("negative", positives) if called < 0.5 else ("positive", 1 - positives)
    remedies = [_LOGISTIC] if logistic_helps else []
    # What it costs to call each label wrongly. The classes weigh the same if the totals agree.
    labels = np.array([0.0, 1.0])
    totals = loss(1 - 2 * labels, labels) * [1 - positives, positives]
    if totals[int(called < 0.5)] < 0.45 * totals.sum():
        cost = float(f"{(1 - missed) / missed:.2g}")
        remedies.append(
            f"weigh the classes equally with loss=fb.losses.Logistic(false_{error}_cost={cost:g})"
        )
    return TrivialClassifierWarning(
        f"The vote is close to a constant classifier, which meets any parity: it calls "
        f"{called:.1%} of the training rows positive, and {positives:.1%} are. To tell rows "
        f"apart, {'; or '.join([*remedies, 'add predictors'])}."
    )


def _warn_of_quantile(recipe: Recipe, rows: Rows, theta: np.ndarray) -> None:
    from fairbayes._sampling.ties import find_ties

    loss = recipe.loss
    ties = find_ties(rows, loss) if Traits(loss).is_convex else None
    if ties is None or ties.share < 0.5:
        return
    fitted = rows.weights @ loss(rows.scores(theta.mean(axis=0)), rows.y)
    if fitted > 0.98 * rows.weights @ loss(np.full(len(rows), ties.value), rows.y):
        warn(
            f"{recipe.schema.outcome.name!r} is {ties.value:g} in {ties.share:.0%} of the rows, "
            f"and under {loss!r} the fit is hardly better than predicting {ties.value:g} for all. "
            'To tell rows apart, predict the mean with loss="squared", or with "poisson" for '
            "amounts of 0 or more."
        )
