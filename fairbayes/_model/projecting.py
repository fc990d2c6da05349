"""A fit's draws onto its accumulated constraints."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fairbayes import _checks
from fairbayes._model.ratios import why_no_ratio
from fairbayes._model.state import Projection, Recipe, Sample, flat
from fairbayes._notions import Notion, refuse_ratios
from fairbayes._tables.training import Training
from fairbayes.errors import ParameterError


def _in_theta(given: list[Any], var_name: str | None, recipe: Recipe) -> list[Any]:
    """Notions as they are, and the user's sets in terms of theta."""
    from fairbayes._constraints import ConvexSet

    if not given:
        raise ParameterError("There is nothing to project onto. Pass a notion or an fb.ConvexSet.")
    if var_name is not None:
        _checks.choice("var_name", var_name, ("theta", "coefficients"))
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
            transform = design.transform() if var_name == "coefficients" else None
            one = one._sized(len(design.columns), transform)
        elif not isinstance(one, Notion):
            raise ParameterError(
                f"Cannot project a fit onto {one!r}. Pass an fb.ConvexSet, or a notion such as "
                "fb.DemographicParity(max_gap=0.02) without .on(): the fit has its own rows."
            )
        constraints.append(one)
    return constraints


def other_constraints(projection: Projection | None, notion: Any) -> list[Any]:
    """A fit's constraints, but for those that bound the same rates as ``notion``."""

    def subject(one: Any) -> Any:
        return getattr(one, "rates", type(one))

    constraints = () if projection is None else projection.constraints
    return [one for one in constraints if subject(one) != subject(notion)]


def project_sample(
    recipe: Recipe,
    sample: Sample,
    earlier: Projection | None,
    given: Any,
    training: Callable[[], Training],
    *,
    norm: Any,
    var_name: str | None,
    solver: str,
) -> Projection:
    """Add ``given`` to the earlier constraints. Only a notion calls ``training``."""
    from fairbayes._projection import apply_projection, measure_draws, project_draws

    given = list(given) if isinstance(given, list | tuple) else [given]
    added = _in_theta(given, var_name, recipe)
    constraints = list(dict.fromkeys([*(earlier.constraints if earlier else ()), *added]))
    reuses_set = any(not isinstance(one, Notion) and one._function is None for one in given)
    notions = [one for one in constraints if isinstance(one, Notion)]
    rows, aside = (training().rows, training().aside) if notions else (None, None)
    loss, theta = recipe.loss, flat(sample.theta)
    options = {"loss": loss, "norm": norm, "scale_free": loss.scale_free, "solver": solver}
    if sample.aside is None:
        result = project_draws(theta, constraints, rows=rows, **options)
        achieved = [{**record, "rows": "training"} for record in result.achieved]
    else:
        frozen = project_draws(flat(sample.aside), constraints, rows=aside, **options)
        result = apply_projection(theta, frozen, solver=solver)
        reached = [] if rows is None else measure_draws(result.theta, notions, rows=rows, loss=loss)
        achieved = [{**record, "rows": "training"} for record in reached]
        achieved += [{**record, "rows": "set aside"} for record in frozen.achieved]
    shape = sample.theta.shape
    return Projection(
        theta=result.theta.reshape(shape),
        distance=result.distance.reshape(shape[:2]),
        moved=result.moved.reshape(shape[:2]),
        constraints=tuple(constraints),
        convex_set=result.convex_set,
        norm=norm if isinstance(norm, str) else "matrix",
        achieved=achieved,
        reuses_set=reuses_set or bool(earlier and earlier.reuses_set),
    )
