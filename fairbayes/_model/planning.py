"""What validation rows of some number could show, from the training rows alone."""

from __future__ import annotations

import math
from collections.abc import Iterable

import pandas as pd

from fairbayes._base import bisection, checks
from fairbayes._base.progress import Bar
from fairbayes._base.types import NormLike
from fairbayes._certify.outlook import LIKELY, Outlook
from fairbayes._certify.sequence import claims_of
from fairbayes._fairness.notions import Notion, Rate
from fairbayes._fairness.tolerances import Notions, with_tolerance
from fairbayes._model.candidates import build_candidates, check_request
from fairbayes._model.state import FitState
from fairbayes.errors import InsufficientEvidenceError, ParameterError

# Candidates built for one tolerance tell the chances of another within this factor of it.
_NEAR = 1.4
_MOST_REBUILDS = 3


def plan(
    fit: FitState,
    constraint: Notions,
    rows: int | Iterable[int],
    *,
    prob: float = 0.95,
    norm: NormLike = "posterior",
    progressbar: bool = True,
) -> pd.DataFrame:
    """The work of ``Fit.plan``."""
    delta = 1 - checks.fraction("prob", prob)
    if hasattr(rows, "columns") or isinstance(rows, str):
        raise ParameterError("rows is a table. Pass numbers of rows, such as [2_000, 5_000].")
    sizes = [checks.count("rows", n) for n in (rows if isinstance(rows, Iterable) else [rows])]
    notions = check_request(fit, constraint, "plan")
    with Bar(progressbar) as bar:
        planner = _Planner(fit, notions, norm, delta, bar)
        records = [(planner.chance(1.0, n), planner.tightest(n)) for n in sizes]
    index = pd.Index(sizes, name="rows")
    table = pd.DataFrame(records, index=index, columns=["chance", "tightest"])
    table.attrs = {"notion": ", ".join(map(repr, notions)), "prob": prob}
    return table


class _Planner:
    """A *stretch* multiplies what every tolerance allows: a gap, or a ratio's distance from 1."""

    def __init__(
        self, fit: FitState, notions: list[Notion], norm: NormLike, delta: float, bar: Bar
    ) -> None:
        self.fit, self.norm, self.delta, self.bar = fit, norm, delta, bar
        self.claims = claims_of(notions, fit.recipe.schema.group_names)
        self.outlooks: dict[float, Outlook | None] = {}
        # A rate's gap is at most 1, and a ratio at least 0.
        bounded = (
            claim.allowed
            for claim in self.claims
            if isinstance(claim.metric, Rate) or claim.tolerance.measure == "ratio"
        )
        self.most = 0.99 / max(bounded, default=1e-6)

    def chance(self, built: float, n: int, stretch: float | None = None) -> float:
        """At ``stretch``, of the candidates built for the stretch ``built``."""
        if built not in self.outlooks:
            self.outlooks[built] = self._build(built)
        if (outlook := self.outlooks[built]) is None:
            return 0.0
        return outlook.best_order(outlook.counted(n), self.delta, (stretch or built) / built)[1]

    def tightest(self, n: int) -> float:
        """The first notion's tolerance at the least stretch that is likely to be shown."""
        built = 1.0
        for _ in range(_MOST_REBUILDS + 1):
            stretch = self._least_stretch(built, n)
            if stretch is None and self.outlooks[built] is None and built < self.most:
                built = min(3 * built, self.most)  # No fit was found there, so try further out.
            elif stretch is None or 1 / _NEAR < stretch / built < _NEAR:
                break
            else:
                near = [one for one in self.outlooks if 1 / _NEAR < stretch / one < _NEAR]
                built = near[0] if near and self.outlooks[near[0]] else stretch
        first = self.claims[0]
        return math.nan if stretch is None else first.in_its_terms(first.allowed * stretch)

    def _least_stretch(self, built: float, n: int) -> float | None:
        return bisection.least_factor(
            lambda stretch: self.chance(built, n, stretch) >= LIKELY, built / 100, self.most
        )

    def _build(self, stretch: float) -> Outlook | None:
        notions = {
            claim.notion: with_tolerance(
                claim.notion,
                claim.tolerance._replace(value=claim.in_its_terms(claim.allowed * stretch)),
            )
            for claim in self.claims
        }
        try:
            chosen = list(notions.values() if stretch != 1 else notions)
            return build_candidates(self.fit, chosen, self.norm, "vote", self.bar).outlook
        except InsufficientEvidenceError:
            return None
