"""A fit's draws onto its accumulated constraints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from fairbayes._base import checks
from fairbayes._base.rows import flat
from fairbayes._base.types import NormLike
from fairbayes._convex.convex_set import ConvexSet, as_convex_set, is_from_projection, region_of
from fairbayes._design.ratios import why_no_ratio
from fairbayes._fairness.notions import Notion, RateParity
from fairbayes._fairness.tolerances import as_list, refuse_ratios
from fairbayes._model.cutoffs import find_cutoff, quota_cutoff, warn_if_one_sided
from fairbayes._model.external.telling import warn_if_dear
from fairbayes._model.projected import Projection
from fairbayes._model.state import FitState, Recipe
from fairbayes._projection.draws import Projected, apply_projection, measure_draws, project_draws
from fairbayes.errors import ParameterError

Constraints: TypeAlias = Notion | ConvexSet | Sequence[Notion | ConvexSet]


def _in_theta(given: list[Any], var_name: str | None, recipe: Recipe) -> list[Any]:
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


def other_constraints(projection: Projection | None, *notions: Notion) -> list[Any]:
    """A fit's constraints, but for those that bound the same rates as one of ``notions``."""

    def subject(one: object) -> Any:
        return getattr(one, "rates", type(one))

    constraints = () if projection is None else projection.constraints
    return [one for one in constraints if subject(one) not in map(subject, notions)]


def project_fit(
    fit: FitState,
    constraint: Constraints,
    *,
    norm: NormLike = "posterior",
    var_name: str | None = None,
    solver: str = "auto",
) -> FitState:
    """Add ``constraint`` to the fit's earlier ones. Only a notion needs the training rows."""
    earlier, given = fit.projection, as_list(constraint)
    added = _in_theta(given, var_name, fit.recipe)
    constraints = list(dict.fromkeys([*(earlier.constraints if earlier else ()), *added]))
    reuses_set = any(isinstance(one, ConvexSet) and is_from_projection(one) for one in given)
    reuses_set = reuses_set or bool(earlier and earlier.reuses_set)
    return _projected(fit, constraints, reuses_set, norm, solver)


def cut_fit(fit: FitState, probability: float | None, selection_rate: float | None) -> FitState:
    """The work of ``Fit.with_cutoff``. A set for rates at another cut-off is built again."""
    earlier, cut = fit.projection, replace(fit, projection=None)
    if earlier is not None and not _holds_rates(earlier.constraints):
        cut, earlier = fit, None
    cut = replace(cut, cutoff=find_cutoff(cut, probability, selection_rate))
    if selection_rate is None:
        warn_if_one_sided(cut)
    if earlier is None:
        return cut
    fit.rows_for("A new cut-off repeats the projection, and that", or_dask=True)
    if earlier.norm == "matrix":
        raise ParameterError(
            "A new cut-off repeats the projection, and a fit does not keep the matrix of its norm. "
            "Call with_cutoff() on the unprojected fit, and then project."
        )
    return _projected(cut, earlier.constraints, earlier.reuses_set, earlier.norm, "auto")


def _holds_rates(constraints: Sequence[Notion | ConvexSet]) -> bool:
    """Whether their set depends on where the scores are cut."""
    return any(isinstance(one, RateParity) for one in constraints)


def _projected(
    fit: FitState,
    constraints: Sequence[Notion | ConvexSet],
    reuses_set: bool,
    norm: NormLike,
    solver: str,
) -> FitState:
    recipe, sample = fit.recipe, fit.sample
    notions = [one for one in constraints if isinstance(one, Notion)]
    rows = aside = whole = None
    if notions:
        fit.require_groups("A fairness notion")
        training = fit.rows_for("Projecting onto a fairness notion", or_dask=True)
        rows, aside, whole = training.rows, training.aside, training.whole
    loss, theta = fit.decision_loss, flat(sample.theta)
    project = partial(
        project_draws,
        loss=loss,
        norm=recipe.norm_for(norm),
        scale_free=loss.scale_free,
        solver=solver,
    )
    if sample.aside is None:
        result = project(theta, constraints, rows=rows, whole=whole)
        achieved = [{**record, "rows": "training"} for record in result.achieved]
    else:
        frozen = project(flat(sample.aside), constraints, rows=aside)
        result = apply_projection(theta, frozen, solver=solver)
        reached = [] if rows is None else measure_draws(result.theta, notions, rows=rows, loss=loss)
        achieved = [{**record, "rows": "training"} for record in reached]
        achieved += [{**record, "rows": "set aside"} for record in frozen.achieved]
    fit = with_projection(fit, result, constraints, achieved, reuses_set)
    if fit.cutoff and fit.cutoff.quota and not _holds_rates(constraints):
        # No search has kept the quota, and no promise forbids moving the cut-off to keep it.
        return replace(fit, cutoff=quota_cutoff(fit, fit.cutoff.quota.share))
    return fit


def with_projection(
    fit: FitState,
    result: Projected,
    constraints: Sequence[Notion | ConvexSet],
    achieved: list[dict[str, Any]],
    reuses_set: bool,
) -> FitState:
    """The fit, with ``result`` in place of any earlier projection and its evidence."""
    shape = fit.sample.theta.shape
    projection = Projection(
        theta=result.theta.reshape(shape),
        distance=result.distance.reshape(shape[:2]),
        moved=result.moved.reshape(shape[:2]),
        constraints=tuple(constraints),
        convex_set=as_convex_set(result.region),
        norm=result.norm.name,
        achieved=achieved,
        reuses_set=reuses_set,
    )
    fit = replace(fit, projection=projection)
    warn_if_dear(fit)
    return fit
