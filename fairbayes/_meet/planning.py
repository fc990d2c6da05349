"""What validation rows of some number could show, from the training rows alone."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fairbayes._base import bisection
from fairbayes._base.progress import Bar
from fairbayes._fairness.policy import tolerances_of, with_tolerances
from fairbayes._losses.traits import Traits
from fairbayes._meet.candidates import Request, build_candidates
from fairbayes._meet.forecast import LIKELY, Forecast
from fairbayes._projection.projector import Projector
from fairbayes._projection.totals import Cells
from fairbayes.errors import InsufficientEvidenceError

# Candidates built for one tolerance tell the chances of another within this factor of it.
_NEAR = 1.4
# Each costs as much as `meet`, and the tightest tolerance has settled by then.
_MOST_REBUILDS = 3
# These many place a group's mean prediction and its variance to a few percent, as a plan needs.
_MOST_ROWS, _MOST_DRAWS = 10_000, 200


class Planner:
    """A *stretch* multiplies the excess that every tolerance allows."""

    def __init__(self, request: Request, delta: float, bar: Bar) -> None:
        self.request, self.claims = _thinned(request), request.claims
        self.delta, self.bar = delta, bar
        self.forecasts: dict[float, Forecast | None] = {}
        # The excess of a rate, or of a ratio, is at most 1.
        bounded = (c.tolerance.allowed for c in self.claims if c.share or c.tolerance.is_relative)
        self.most = 0.99 / max(bounded, default=1e-6)

    def chance(self, built: float, n: int, stretch: float | None = None) -> float:
        """At ``stretch``, of the candidates built for the stretch ``built``."""
        if built not in self.forecasts:
            self.forecasts[built] = self._build(built)
        if (forecast := self.forecasts[built]) is None:
            return 0.0
        return forecast.best_order(forecast.counted(n), self.delta, (stretch or built) / built)[1]

    def tightest(self, n: int) -> float:
        """The first notion's tolerance at the least stretch that is likely to be shown."""
        built = 1.0
        for _ in range(_MOST_REBUILDS + 1):
            stretch = self._least_stretch(built, n)
            if stretch is None and self.forecasts[built] is None and built < self.most:
                built = min(3 * built, self.most)  # No fit was found there, so try further out.
            elif stretch is None or 1 / _NEAR < stretch / built < _NEAR:
                break
            else:
                near = [one for one in self.forecasts if 1 / _NEAR < stretch / one < _NEAR]
                built = near[0] if near and self.forecasts[near[0]] else stretch
        return math.nan if stretch is None else self.claims[0].tolerance.scaled(stretch).value

    def _least_stretch(self, built: float, n: int) -> float | None:
        return bisection.least_factor(
            lambda stretch: self.chance(built, n, stretch) >= LIKELY, built / 100, self.most
        )

    def _build(self, stretch: float) -> Forecast | None:
        request = self.request
        if stretch != 1:
            notions = [
                with_tolerances(notion, *(one.scaled(stretch) for one in tolerances_of(notion)))
                for notion in request.notions
            ]
            request = replace(request, notions=notions)
        try:
            return build_candidates(request, self.bar).forecast
        except InsufficientEvidenceError:
            return None


def _thinned(request: Request) -> Request:
    """For a regression with a link, on some of the rows and draws.

    Its search predicts every row under every draw, hundreds of times over. Decisions need no such
    help, since most rows are far from the cut, and neither do means that are linear in the draws.
    """
    full, criterion = request.projector, request.criterion
    if criterion.classifies or not Traits(criterion.loss).has_link:
        return request
    count = min(len(full.theta), max(_MOST_DRAWS, 2 * full.theta.shape[1]))
    theta = full.theta[np.linspace(0, len(full.theta) - 1, count).astype(int)]
    theta += full.theta.mean(axis=0) - theta.mean(axis=0)
    rows = Cells(request.rows, criterion).sample(_MOST_ROWS)[0]
    return replace(
        request, projector=Projector(theta, rows=rows, criterion=criterion, norm=full.norm)
    )
