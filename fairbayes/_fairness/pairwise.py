"""One-sided bounds on the gap of an ordered pair of groups, with no large-sample approximation.

"No pair's excess is above t" is shown when each pair's own bound is at most t, with no correction:
if the claim is false, it is false of one pair, whose own bound must fail. Of a tolerance, only the
kind matters here.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, betainccinv, betaincinv, gammainccinv, ndtr

from fairbayes._bounds import invert_kl
from fairbayes._fairness.intervals import clopper_pearson
from fairbayes._fairness.pairs import largest
from fairbayes._fairness.rate import Rate, follows_decisions
from fairbayes._fairness.tolerance import Gap, Tolerance

# Normal scores for integrating over a Beta's quantiles. The tails beyond weigh 1e-12.
_SCORES = np.linspace(-7, 7, 113)
_WEIGHTS = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
_MOST_PAIRS = 200
_BUDGET_STEPS = 48

Terms: TypeAlias = Literal["decisions", "shares", "weighted"]
"""What a row adds to the hits: 0 or 1; a share between; or one times a weight of at most 1."""


class Bound(NamedTuple):
    """The largest excess that is not ruled out, and the pair of groups that has it."""

    excess: float
    high: int
    low: int


def melded(x1: float, m1: float, x2: float, m2: float, kind: Tolerance, tail: float) -> float:
    """The bound of Fay, Proschan and Brittain (2015), for x1 hits of m1 against x2 of m2.

    It is the upper ``tail`` quantile of the excess of U ~ Beta(x1 + 1, m1 - x1) over
    L ~ Beta(x2, m2 - x2 + 1), the two distributions that give Clopper and Pearson's ends.
    """
    upper, lower = (x1 + 1, m1 - x1), (x2, m2 - x2 + 1)
    if x1 == m1 or x2 == 0:  # One of them is a constant.
        high = 1.0 if x1 == m1 else betainccinv(*upper, tail)
        return float(kind.excess(high, betaincinv(*lower, tail) if x2 else 0.0))
    # The integrand is smooth if the quantiles are those of the one that moves the excess less.
    means = [a / (a + b) for a, b in (upper, lower)]
    variances = [a * b / (a + b) ** 2 / (a + b + 1) for a, b in (upper, lower)]
    usual = kind.allowing(float(kind.excess(*means))).inequality
    over_upper = usual.high**2 * variances[0] < usual.low**2 * variances[1]
    nodes = betaincinv(*(upper if over_upper else lower), ndtr(_SCORES))

    def beyond(t: float) -> float:
        high, low, limit = kind.allowing(t).inequality
        if over_upper:
            chances = betainc(*lower, np.clip((high * nodes - limit) / max(low, 1e-300), 0, 1))
        else:
            least = np.clip((low * nodes + limit) / max(high, 1e-300), 0, 1)
            chances = betainc(*upper[::-1], 1 - least)
        return float(_WEIGHTS @ chances) - tail

    # At one end the excess is surely larger, and at the other surely smaller.
    least = kind.excess(betaincinv(*upper, 1e-9), betainccinv(*lower, 1e-9))
    return float(brentq(beyond, float(least), 1.0, xtol=1e-9))


def chernoff_budget(tail: float) -> float:
    """c with (1 + c) exp(-c) = ``tail``: the upper quantile of a sum of two exponentials."""
    return float(gammainccinv(2, tail))


def chernoff_tail(tail: float, metric: Rate | str, terms: Terms = "shares") -> float:
    """The tail at which Chernoff's bounds on a randomised classifier's ``metric`` err by ``tail``.

    If the rows counted are themselves a sum of shares, as in precision or under weights,
    Hoeffding's inequality does not apply. It would to decisions that were really drawn, and to rows
    that were each kept with the chance of their weight. The shares are their expectations, and
    m kl is convex in the hits and m, so it is below an exponential in the increasing convex order.
    Markov's inequality then gives the same bounds at e times the tail, for one group or a pair.
    """
    return tail / math.e if follows_decisions(metric) or terms == "weighted" else tail


def chernoff(x1: float, m1: float, x2: float, m2: float, kind: Tolerance, tail: float) -> float:
    """The same for sums of values in [0, 1], such as the shares of the draws that vote yes.

    By Hoeffding's inequality, each group's one-sided m kl(mean || truth) is stochastically below
    an exponential. So their sum is below ``chernoff_budget``, however it divides between them.
    """
    budgets = chernoff_budget(tail) * np.linspace(0, 1, _BUDGET_STEPS + 1)[1:]
    high = invert_kl(x1 / m1, budgets / m1)[1] if m1 else 1.0
    low = invert_kl(x2 / m2, budgets[::-1] / m2)[0] if m2 else 0.0
    return float(kind.excess(high, low).max())


def bound_rates(
    hits: np.ndarray,
    n: np.ndarray,
    kind: Tolerance,
    tail: float,
    *,
    whole: bool,
    among: np.ndarray | None = None,
) -> Bound:
    """The largest of the pairs' bounds. ``whole`` says that each row is a hit or a miss.

    ``among`` is a square that marks the ordered pairs (high, low) to bound; by default all.
    """
    if whole:
        hits = _rounded(hits, n)
        lower, upper = clopper_pearson(hits, n, tail)
    else:
        rows = np.where(n > 0, n, 1)
        lower, upper = invert_kl(hits / rows, np.where(n > 0, chernoff_budget(tail), np.inf) / rows)
    # These ends bound every pair's own bound from above, so most pairs need no other.
    rough = kind.excess(upper[:, None], lower)
    pairs = largest(rough if among is None else np.where(among, rough, -np.inf), _MOST_PAIRS)
    best = Bound(-np.inf, 0, 1)
    for rank, (a, b, figure) in enumerate(zip(*(part.tolist() for part in pairs), strict=True)):
        if figure <= best.excess or not (among is None or among[a, b]):
            break
        if rank + 1 < _MOST_PAIRS:
            figure = (melded if whole else chernoff)(hits[a], n[a], hits[b], n[b], kind, tail)
        best = max(best, Bound(figure, a, b))
    return best


def _rounded(hits: np.ndarray, n: np.ndarray) -> np.ndarray:
    """Whole numbers, unless that would pass ``n``, which is not whole once it has been scaled."""
    return np.minimum(np.round(hits), n)


def unbounded(n: np.ndarray) -> Bound:
    """For groups of these sizes, of which the smallest has no value."""
    return Bound(np.inf, int(n.argmin()), int(np.argsort(n, kind="stable")[-1]))


def bound_range(hits: np.ndarray, n: np.ndarray, tail: float, claims: int, whole: bool) -> float:
    """A lower bound on the largest rate minus the smallest, corrected for every pair and claim."""
    each = tail / claims / (len(n) * (len(n) - 1))
    hits = _rounded(hits, n) if whole else hits
    with np.errstate(invalid="ignore"):  # A group without rows shows nothing.
        lower, upper = clopper_pearson(hits, n, 2 * each)
    high, low, _ = largest(lower[:, None] - upper, 3)
    bound = melded if whole else chernoff
    return max(
        0.0,
        *(
            -bound(hits[b], n[b], hits[a], n[a], Gap(1.0), each)
            for a, b in zip(high, low, strict=True)
        ),
    )
