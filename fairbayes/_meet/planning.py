"""What validation rows of some number could show, from the training rows alone."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from itertools import compress

import numpy as np

from fairbayes._base import bisection
from fairbayes._base.progress import Bar
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import tolerances_of, with_tolerances
from fairbayes._losses.traits import Traits
from fairbayes._meet.candidates import Request, build_candidates
from fairbayes._meet.forecast import LIKELY, Forecast
from fairbayes._projection.margins import MOST_PAST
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
    """A *stretch* multiplies the excess that every gap and ratio allows.

    Floors and ceilings stay as they are, unless the policy has nothing else.
    """

    def __init__(self, request: Request, bar: Bar) -> None:
        self.request, self.bar = _thinned(request), bar
        self.forecasts: dict[int, dict[float, Forecast | None]] = defaultdict(dict)
        compares = np.array([claim.tolerance.is_pairwise for claim in request.claims])
        self.is_stretched = compares | ~compares.any()
        self.claims = list(compress(request.claims, self.is_stretched))
        # The excess of a rate, or of a ratio, is at most 1.
        bounded = (c.tolerance.allowed for c in self.claims if c.share or c.tolerance.is_relative)
        self.most = 0.99 / max(bounded, default=1e-6)

    def chance(self, built: float, n: int, stretch: float | None = None) -> float:
        """At ``stretch``, of the candidates built for the stretch ``built``."""
        if (forecast := self._forecast(built, n)) is None:
            return 0.0
        factors = np.where(self.is_stretched, (stretch or built) / built, 1.0)
        return forecast.best_order(forecast.counted(n), self.request.level, factors)[1]

    def tightest(self, n: int) -> float:
        """The first stretched tolerance, at the least stretch that is likely to be shown."""
        request, built, stretch = self.request.for_rows(n), 1.0, self._least_stretch(1.0, n)
        if forecast := self._forecast(1.0, n):
            # Start where these rows would call for candidates that go as far as any can.
            wanted = forecast.widest_margins(request.n, request.level)[self.is_stretched]
            built = min(float(wanted.max()) / (1 + MOST_PAST), self.most)
        for _ in range(_MOST_REBUILDS):
            near = (b for b, made in self.forecasts[request.n].items() if made and _near(b, built))
            built = next(near, built)
            if (found := self._least_stretch(built, n)) is None:
                # No fit was found there, so try further out.
                built = math.sqrt(built * stretch) if stretch else min(3 * built, self.most)
            elif _near(found, built):
                stretch = found
                break
            else:
                built = stretch = found
        return math.nan if stretch is None else self.claims[0].tolerance.scaled(stretch).value

    def _least_stretch(self, built: float, n: int) -> float | None:
        return bisection.least_factor(
            lambda stretch: self.chance(built, n, stretch) >= LIKELY, built / 100, self.most
        )

    def _forecast(self, stretch: float, n: int) -> Forecast | None:
        request = self.request.for_rows(n)
        if stretch not in (made := self.forecasts[request.n]):
            if stretch != 1:
                notions = [self._stretched(notion, stretch) for notion in request.notions]
                request = replace(request, notions=notions)
            try:
                made[stretch] = build_candidates(request, self.bar).forecast
            except InsufficientEvidenceError:
                made[stretch] = None
        return made[stretch]

    def _stretched(self, notion: Notion, stretch: float) -> Notion:
        moving = {claim.tolerance for claim in self.claims}
        tolerances = (t.scaled(stretch) if t in moving else t for t in tolerances_of(notion))
        return with_tolerances(notion, *tolerances)


def _near(first: float, second: float) -> bool:
    return 1 / _NEAR < first / second < _NEAR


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
    rows = Cells(request.rows, criterion).sample(_MOST_ROWS)
    return replace(
        request, projector=Projector(theta, rows=rows, criterion=criterion, norm=full.norm)
    )
