"""How rates, mean loss and the AUC differ between two predictors of the same rows.

Each change is a mean of one term for each row, exactly or to first order. The noise that the two
predictors share cancels within a row, so the interval is far narrower than either one's own.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fairbayes._audit.moments import row_values
from fairbayes._base.rows import Rows, flat
from fairbayes._fairness.cutoff import cutoff_of, judged_scores
from fairbayes._fairness.rates import Share
from fairbayes._fairness.scores import Scores, vote_share
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import row_costs
from fairbayes._losses.traits import Traits


class Change(NamedTuple):
    """A metric over all rows, with an interval for its change in the population."""

    metric: str
    before: float
    after: float
    change: float
    lower: float
    upper: float


def paired_changes(
    rows: Rows,
    before: np.ndarray,
    after: np.ndarray,
    loss: Loss,
    rule: str,
    prob: float,
    *,
    exact: Scores | None = None,
) -> list[Change]:
    """The changes from the draws ``before`` to those ``after``.

    Unless the rule is the vote, a row counts by its mean over the draws. ``exact`` holds the
    scores before, if they are not linear in the draws.
    """
    stages = [flat(before), flat(after)]
    scores: list[Scores] = [judged_scores(rows, theta, loss) for theta in stages]
    if exact is not None:
        scores[0] = exact
    if loss.task != "classification":
        rule = "vote" if rule == "vote" else "randomized"
        old, new = (
            np.concatenate([part["mean_loss"][0] for _, part in row_values(rows, one, loss, rule)])
            for one in scores
        )
        return [mean_change("mean_loss", old, new, rows.weights, prob)]
    said = [vote_share(one) > 0.5 if rule == "vote" else vote_share(one) for one in scores]
    old, new = (1 - np.abs(rows.y - one) for one in said)
    if loss.scale_free:
        stages = [theta / np.linalg.norm(theta, axis=1, keepdims=True) for theta in stages]
    ranks = [rows.scores(theta.mean(axis=0)) for theta in stages]
    changes = [
        mean_change("accuracy", old, new, rows.weights, prob),
        auc_change(rows.y, ranks[0], ranks[1], rows.weights, prob),
    ]
    if cutoff_of(loss):  # There the most accurate decisions are not the best.
        costs = row_costs(Traits(loss).costs, rows.y)
        old, new = (costs * np.abs(rows.y - one) for one in said)
        changes.append(mean_change("mean_cost", old, new, rows.weights, prob))
    return changes


def mean_change(
    metric: str, old: np.ndarray, new: np.ndarray, weights: np.ndarray, prob: float
) -> Change:
    """Student's paired interval, for frequency weights."""
    before, after = (float(np.average(one, weights=weights)) for one in (old, new))
    terms = new - old
    if metric == "accuracy":
        # Few rows may differ. One more each way keeps the coverage (Bonett and Price, 2012).
        terms, weights = np.append(terms, [1, -1]), np.append(weights, [1, 1])
    return _change(metric, before, after, [(terms, weights)], prob)


def share_terms(joint: np.ndarray, share: Share) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two classifiers' rates, each as a mean of terms, from counts with a little added.

    ``joint`` ends in the axes (outcome, first decision, second decision). The results are the
    counts, of shape (..., 8); the two rates on them, (2, ...); and the terms, (2, ..., 8), whose
    means are 0 and which say how each kind of row moves each rate.

    Few rows may differ, so some are added where the two disagree, and where they agree, as in
    Agresti and Min (2005) and Bonett and Price (2012).
    """
    outcome, *said = np.unravel_index(np.arange(8), (2, 2, 2))
    hit, miss = (np.isin(2 * outcome + np.array(said), one) for one in (share.hits, share.misses))
    counted = (hit | miss).any(axis=0)
    added = 0.5 * counted
    if share.is_linear:  # One row each way, and half a row of each agreement, over the outcomes.
        added = np.where(said[0] == said[1], 0.5, 1.0) * counted * 4 / counted.sum()
    counts = joint.reshape(*joint.shape[:-3], 8) * counted + added
    shape = (2, *[1] * (counts.ndim - 1), 8)
    hit, either = hit.reshape(shape), (hit | miss).reshape(shape)
    n = (counts * either).sum(axis=-1, keepdims=True)
    rates = (counts * hit).sum(axis=-1, keepdims=True) / n
    terms = (hit - rates * either) * counts.sum(axis=-1, keepdims=True) / n
    return counts, rates[..., 0], terms


def share_change(metric: str, joint: np.ndarray, share: Share, prob: float) -> Change:
    """The change in a rate from the first classifier of ``joint`` to the second."""
    before, after = (float(one) for one in observed_rates(joint, share)[0])
    counts, _, terms = share_terms(joint, share)
    return _change(metric, before, after, [(terms[1] - terms[0], counts)], prob)


def observed_rates(joint: np.ndarray, share: Share) -> tuple[np.ndarray, np.ndarray]:
    """Each classifier's rate, and the rows that it counts, both of shape (2, ...)."""
    called = np.stack([joint[..., 1, :].sum(axis=-1), joint[..., 1].sum(axis=-1)])
    hits, n = share.observed(np.broadcast_to(joint.sum(axis=(-2, -1)), called.shape), called)
    return hits / np.where(n > 0, n, np.nan), n


def auc_change(
    y: np.ndarray, old: np.ndarray, new: np.ndarray, weights: np.ndarray, prob: float
) -> Change:
    """The interval of DeLong, DeLong and Clarke-Pearson (1988). A tie counts as half."""
    positive = y > 0
    of_positives, of_negatives = weights[positive], weights[~positive]
    if not of_positives.any() or not of_negatives.any():
        return Change("auc", *[np.nan] * 5)
    beats = [_share_below(one[positive], one[~positive], of_negatives) for one in (old, new)]
    beaten = [_share_below(-one[~positive], -one[positive], of_positives) for one in (old, new)]
    before, after = (float(np.average(one, weights=of_positives)) for one in beats)
    samples = [(beats[1] - beats[0], of_positives), (beaten[1] - beaten[0], of_negatives)]
    return _change("auc", before, after, samples, prob)


def _share_below(values: np.ndarray, others: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(others)
    ordered, below = others[order], np.append(0, np.cumsum(weights[order]))
    first, last = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
    return (below[first] + below[last]) / (2 * below[-1])


def _change(
    metric: str,
    before: float,
    after: float,
    samples: list[tuple[np.ndarray, np.ndarray]],
    prob: float,
) -> Change:
    """``samples`` are independent, each with its terms and their weights."""
    change, least = after - before, min(weights.sum() for _, weights in samples)
    if least < 2:
        return Change(metric, before, after, change, np.nan, np.nan)
    variance = sum(
        np.average((terms - np.average(terms, weights=weights)) ** 2, weights=weights)
        / (weights.sum() - 1)
        for terms, weights in samples
    )
    half = float(stdtrit(least - 1, (1 + prob) / 2) * np.sqrt(variance))
    return Change(metric, before, after, change, change - half, change + half)
