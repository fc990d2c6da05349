"""A fit's draws onto its accumulated constraints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fairbayes._base import checks
from fairbayes._base.rows import Rows, flat
from fairbayes._base.types import NormLike
from fairbayes._convex.convex_set import ConvexSet, as_convex_set, region_of
from fairbayes._convex.region import intersection
from fairbayes._design.ratios import why_no_ratio
from fairbayes._fairness.linear import LinearSource
from fairbayes._fairness.notions import Notion, rates_of
from fairbayes._fairness.policy import as_list, left_after, refuse_ratios, tolerances_of
from fairbayes._fitted.cutoffs import find_cutoff, quota_cutoff, warn_if_one_sided
from fairbayes._fitted.projected import AS_NEW, Projection
from fairbayes._fitted.state import FitState, Recipe, Sample
from fairbayes._projection.draws import apply_projection, measure_draws, warned
from fairbayes._projection.guarantee import Achieved
from fairbayes._projection.margins import Margin
from fairbayes._projection.projector import Projected, Projector
from fairbayes._tables.partitions import Partitions
from fairbayes._tables.recognition import Seen
from fairbayes.errors import ParameterError

Constraints: TypeAlias = Notion | ConvexSet | Sequence[Notion | ConvexSet]


@dataclass(frozen=True)
class Obligations:
    """What a projection must keep: constraints, and the margins that ``meet`` chose for some.

    ``chosen_on`` are the validation rows that chose those margins.
    """

    constraints: tuple[Notion | ConvexSet, ...] = ()
    margins: tuple[Margin, ...] = ()
    chosen_on: tuple[Seen, ...] = ()

    @classmethod
    def of_fit(cls, fit: FitState) -> Obligations:
        """Those of its projection, which began with the sets that its source requires."""
        if (projection := fit.projection) is None:
            return cls(fit.recipe.source.required_sets)
        return cls(projection.constraints, projection.margins, projection.chosen_on)

    @property
    def notions(self) -> list[Notion]:
        return [one for one in self.constraints if isinstance(one, Notion)]

    @property
    def holds_rates(self) -> bool:
        """Whether the set depends on where the scores are cut."""
        return any(map(rates_of, self.constraints))

    @property
    def all(self) -> list[Notion | ConvexSet | Margin]:
        return [*self.constraints, *self.margins]

    def adding(
        self, constraints: Sequence[Notion | ConvexSet], margins: Sequence[Margin] = ()
    ) -> Obligations:
        joined = tuple(dict.fromkeys([*self.constraints, *constraints]))
        return Obligations(joined, (*self.margins, *margins), self.chosen_on)

    def without(self, notions: Sequence[Notion]) -> Obligations:
        margins = tuple(one for one in self.margins if one.notion not in notions)
        constraints = tuple(one for one in self.constraints if one not in notions)
        return Obligations(constraints, margins, self.chosen_on if margins else ())

    def giving_way_to(self, notions: Sequence[Notion]) -> Obligations:
        """Without the clauses whose place one of these notions takes."""
        left = {one: left_after(one, notions) for one in self.notions}
        constraints = (left[one] if isinstance(one, Notion) else one for one in self.constraints)
        margins = tuple(
            replace(margin, notion=rest)
            for margin in self.margins
            if (rest := left[margin.notion])
            and (not margin.clause or margin.clause[1] in [t.option for t in tolerances_of(rest)])
        )
        kept = tuple(dict.fromkeys(filter(None, constraints)))
        return Obligations(kept, margins, self.chosen_on if margins else ())


def _in_theta(given: list[Any], var_name: str | None, recipe: Recipe) -> list[Notion | ConvexSet]:
    """Notions as they are, and the user's sets in terms of theta."""
    if not given:
        raise ParameterError("There is nothing to project onto. Pass a notion or an fb.ConvexSet.")
    if var_name is not None:
        checks.choice("var_name", var_name, ("theta", "coefficients"))
    refuse_ratios(given, why_no_ratio(recipe.schema))
    design = recipe.schema.design
    constraints = []
    for one in given:
        if isinstance(one, ConvexSet):
            if one in recipe.source.required_sets:
                continue  # Every projection keeps it already.
            if var_name is None:
                raise ParameterError(
                    'Say which units the set is in: var_name="coefficients" for your own, or '
                    'var_name="theta" for the standardised design.'
                )
            region = region_of(one, len(design.columns))
            in_theta = region if var_name == "theta" else region.pulled_back(design.transform())
            one = as_convex_set(in_theta)
        elif not isinstance(one, Notion):
            raise ParameterError(
                f"Cannot project a fit onto {one!r}. Pass an fb.ConvexSet, or a notion such as "
                "fb.DemographicParity(max_gap=0.02) without .on(): the fit has its own rows."
            )
        constraints.append(one)
    return constraints


def project_fit(
    fit: FitState,
    constraint: Constraints,
    *,
    norm: NormLike = "posterior",
    var_name: str | None = None,
    solver: str = "auto",
) -> FitState:
    """Add ``constraint`` to the fit's earlier ones. Only a notion needs the training rows."""
    added = _in_theta(as_list(constraint), var_name, fit.recipe)
    if (same := _already_kept(fit, added, norm, solver)) is not None:
        return same
    return _projected(fit, Obligations.of_fit(fit).adding(added), norm, solver)


def cut_fit(fit: FitState, probability: float | None, selection_rate: float | None) -> FitState:
    """The work of ``Fit.with_cutoff``. A set for rates at another cut-off is built again."""
    earlier, owed = fit.projection, Obligations.of_fit(fit)
    cut = replace(fit, projection=None) if owed.holds_rates else fit
    quota = fit.cutoff and fit.cutoff.quota
    if owed.holds_rates and quota and probability is None and quota.share == selection_rate:
        return fit
    cut = replace(cut, cutoff=find_cutoff(cut, probability, selection_rate))
    if owed.holds_rates and cut.criterion.decides_as(fit.criterion):
        return fit
    if selection_rate is None:
        warn_if_one_sided(cut)
    if earlier is None or not owed.holds_rates:
        return cut
    fit.rows_for("A new cut-off repeats the projection, and that", or_sample=True)
    if earlier.norm == "matrix":
        raise ParameterError(
            "A new cut-off repeats the projection, and a fit does not keep the matrix of its norm. "
            "Call with_cutoff() on the unprojected fit, and then project."
        )
    return _projected(cut, owed, earlier.norm, "auto")


def with_sample(fit: FitState, sample: Sample) -> FitState:
    """The fit that other draws give, with the same quota, constraints and margins."""
    other = replace(fit, sample=sample, projection=None)
    if fit.cutoff and fit.cutoff.quota:
        other = replace(other, cutoff=quota_cutoff(other, fit.cutoff.quota.share))
    if fit.projection is None:
        return other
    return _projected(other, Obligations.of_fit(fit), fit.projection.norm, "auto")


def source_for(fit: FitState, theta: np.ndarray) -> LinearSource:
    """The scores that would decide, if the fit's draws were projected to the stack ``theta``."""
    scales = fit.recipe.source.effect_scales(fit.sample.scales)
    return LinearSource(
        _restored(fit, theta).reshape(fit.sample.theta.shape), cut=fit.criterion.cut, scales=scales
    )


def _restored(fit: FitState, theta: np.ndarray) -> np.ndarray:
    """A stack from ``projector_of``, with any coefficients that it left out."""
    return theta if fit.moving is None else fit.moving.restored(theta, flat(fit.sample.theta))


def projector_of(
    fit: FitState,
    theta: np.ndarray,
    norm: NormLike,
    *,
    rows: Rows | None = None,
    whole: Partitions | None = None,
    solver: str = "auto",
    keeping: Sequence[object] = (),
) -> Projector:
    """For draws by (chain, draw, coefficient), which are judged as the fit's own are.

    No people's own effects count in ``rows``. The projector has only the fit's ``moving``
    coefficients, unless the norm or a set that it is ``keeping`` is in terms of all, and can be.
    """
    theta, norm, moving = flat(theta), fit.recipe.source.norm(norm), fit.moving
    rows, has_matrix = None if rows is None else fit.as_new(rows), not isinstance(norm, str)
    needs_all = rows is None or has_matrix or any(isinstance(one, ConvexSet) for one in keeping)
    columns = None
    if moving is not None and (moving.is_wide or not needs_all):
        moving.check(has_matrix_norm=has_matrix)
        rows = None if rows is None else moving.narrowed(rows, theta)
        theta, columns = theta[:, moving.mask], moving.mask
    return Projector(
        theta,
        rows=rows,
        whole=whole,
        columns=columns,
        criterion=fit.criterion,
        norm=norm,
        scale_free=fit.recipe.loss.scale_free,
        solver=solver,
    )


def _training(
    fit: FitState, owed: Obligations
) -> tuple[Rows | None, Rows | None, Partitions | None]:
    """The rows of the loss, those set aside and the whole table, if a notion needs them."""
    if not owed.notions:
        return None, None, None
    fit.require_groups("A fairness notion")
    training = fit.rows_for("Projecting onto a fairness notion", or_sample=True)
    return training.rows, training.aside, training.whole


def _already_kept(
    fit: FitState, added: list[Notion | ConvexSet], norm: NormLike, solver: str
) -> FitState | None:
    """The fit with these constraints too, if its projected draws keep them as they are.

    Those are then also the nearest points of the smaller set, and any evidence is still theirs.
    """
    if (earlier := fit.projection) is None:
        return None
    # Without a margin to keep, another norm asks for other points, and a split for other rows.
    is_same_map = isinstance(norm, str) and norm == earlier.norm and fit.sample.aside is None
    if not (earlier.margins or is_same_map):
        return None
    new = Obligations().adding([one for one in added if one not in earlier.constraints])
    rows, _, whole = _training(fit, new)
    original = projector_of(fit, fit.sample.theta, norm, rows=rows, solver=solver, keeping=new.all)
    if not new.constraints:
        return fit
    projector = projector_of(
        fit, earlier.theta, "euclidean", rows=rows, whole=whole, keeping=new.all
    )
    if (result := projector.unmoved(new.all)) is None:
        return None
    size = earlier.theta.shape[-1]
    region = intersection(
        [region_of(earlier.convex_set, size), _widened(fit, warned(result)).region], size
    )
    listed = {record["notion"] for record in earlier.achieved}
    spread = original.spread_kept(result.theta)
    achieved = [
        {**record, "spread_kept": spread, "rows": _rows_label(fit)}
        for record in result.achieved
        if record["notion"] not in listed
    ]
    projection = replace(
        earlier,
        constraints=(*earlier.constraints, *new.constraints),
        convex_set=as_convex_set(region),
        achieved=[*earlier.achieved, *achieved],
    )
    return replace(fit, projection=projection)


def _projected(fit: FitState, owed: Obligations, norm: NormLike, solver: str) -> FitState:
    sample, (rows, aside, whole) = fit.sample, _training(fit, owed)
    projector_for = partial(projector_of, fit, norm=norm, solver=solver, keeping=owed.all)
    # Margins were chosen on the rows of the loss, even if others were set aside.
    if sample.aside is None or owed.margins:
        projector = projector_for(sample.theta, rows=rows, whole=whole)
        fit = with_projection(fit, warned(projector.project(owed.all)), owed)
    else:
        frozen = warned(projector_for(sample.aside, rows=aside).project(owed.all))
        main = projector_for(sample.theta, rows=rows)
        result, own = apply_projection(main.theta, frozen, solver=solver), []
        if main.rows is not None:
            own = measure_draws(result.theta, owed.notions, main.rows, fit.criterion)
        fit = with_projection(fit, replace(result, achieved=own), owed, frozen.achieved)
    if fit.cutoff and fit.cutoff.quota and not owed.holds_rates:
        # No search has kept the quota, and no guarantee forbids moving the cut-off to keep it.
        return replace(fit, cutoff=quota_cutoff(fit, fit.cutoff.quota.share))
    return fit


def _widened(fit: FitState, result: Projected) -> Projected:
    """``result`` in terms of every coefficient."""
    if fit.moving is None or result.theta.shape[1] == len(fit.moving.mask):
        return result
    region = fit.moving.widened(result.region)
    return replace(result, theta=_restored(fit, result.theta), region=region)


def _rows_label(fit: FitState) -> str:
    return "training" if fit.people is None else AS_NEW


def with_projection(
    fit: FitState, result: Projected, owed: Obligations, set_aside: Sequence[Achieved] = ()
) -> FitState:
    """The fit, with ``result`` in place of any earlier projection and its evidence."""
    shape, result = fit.sample.theta.shape, _widened(fit, result)
    projection = Projection(
        theta=result.theta.reshape(shape),
        distance=result.distance.reshape(shape[:2]),
        moved=result.moved.reshape(shape[:2]),
        constraints=owed.constraints,
        convex_set=as_convex_set(result.region),
        norm=result.norm.name,
        achieved=[{**record, "rows": _rows_label(fit)} for record in result.achieved]
        + [{**record, "rows": "set aside"} for record in set_aside],
        margins=owed.margins,
        earlier_validation=owed.chosen_on,
    )
    fit = replace(fit, projection=projection)
    if fit.training is not None:
        rows, source = fit.training.rows, fit.recipe.source
        source.warn_if_costly(rows, fit.sample.theta, fit.theta, fit.criterion)
    return fit
