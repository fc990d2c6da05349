"""``project``: any ArviZ posterior onto any convex set."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fairbayes._base import stacks
from fairbayes._base.messages import listed, warn
from fairbayes._base.progress import show_if_slow
from fairbayes._base.types import NormLike
from fairbayes._convex.norms import resolve_norm
from fairbayes._fairness.binding import BoundNotion
from fairbayes._fairness.policy import as_list
from fairbayes._projection.draws import project_draws
from fairbayes._pymc.derived import Derived, refresh
from fairbayes._pymc.graphs import on_all_rows
from fairbayes._pymc.groups import posterior_groups
from fairbayes._pymc.model_score import check_scores
from fairbayes._pymc.vectors import coefficient_names, flatten, unflatten
from fairbayes.errors import ParameterError, StaleVariableWarning

if TYPE_CHECKING:
    import xarray as xr
    from arviz import InferenceData
    from pymc import Model

    from fairbayes._convex.convex_set import ConvexSet


def _names(option: str, given: str | Sequence[str], posterior: xr.Dataset) -> list[str]:
    names = [given] if isinstance(given, str) else list(given or ())
    unknown = [name for name in names if name not in posterior.data_vars]
    if unknown:
        raise ParameterError(
            f"{option} names {listed(unknown)}, but the posterior holds "
            f"{listed(list(posterior.data_vars))}. Use those names."
        )
    if len(set(names)) < len(names):
        raise ParameterError(f"{option} is {names!r}. Name each variable once.")
    return names


def _is_named(bound: BoundNotion, known: list[list[str]]) -> bool:
    """Whether each coefficient has a column of X under one of its ``known`` names."""
    columns = {str(column).casefold() for column in bound.columns}
    return all(columns & {alias.casefold() for alias in aliases} for aliases in known)


def _is_scale_free(
    constraints: Sequence[ConvexSet | BoundNotion], groups: dict[str, xr.Dataset]
) -> bool:
    """What the notions say, or else the mark that a scale-free Gibbs loss leaves."""
    bound = [one for one in constraints if isinstance(one, BoundNotion)]
    stated = {one.scale_free for one in bound} - {None}
    if len(stated) > 1:
        raise ParameterError("The notions disagree about scale_free. Give them the same value.")
    shifted = any(one.rows.offset is not None and one.rows.offset.any() for one in bound)
    if stated == {True} and shifted:
        raise ParameterError(
            "With an offset, decisions depend on the scale of the coefficients. Pass "
            "scale_free=False, or leave the offset out."
        )
    if stated:
        return bool(stated.pop())
    marks = [groups["posterior"].attrs.get("scale_free", 0)]
    if "scale_free" in groups.get("sample_stats", ()):
        marks.append(groups["sample_stats"]["scale_free"].values.all())
    return any(marks) and not shifted


def _model(model: Model | None, names: list[str]) -> Model | None:
    """The given model; or the one in context, if it holds the variables."""
    if model is None:
        # Without PyMC imported there can be no model in context.
        pymc = sys.modules.get("pymc")
        model = None if pymc is None else pymc.Model.get_context(error_if_none=False)
        return model if model is not None and set(names) <= set(model.named_vars) else None
    if not set(names) <= set(getattr(model, "named_vars", ())):
        raise ParameterError(
            f"model is not a pm.Model that holds {listed(names)}. Pass the model that was sampled."
        )
    return model


def project(
    idata: InferenceData | xr.DataTree | xr.Dataset,
    constraint: ConvexSet | BoundNotion | Sequence[ConvexSet | BoundNotion],
    *,
    var_names: str | Sequence[str],
    norm: NormLike = "posterior",
    solver: str = "auto",
    model: Model | None = None,
    keep: str | Sequence[str] = (),
) -> InferenceData | xr.DataTree:
    """Move each posterior draw to its nearest point in one convex set (Sen, Patra and Dunson).

    Parameters
    ----------
    idata : InferenceData or DataTree
        Any ArviZ posterior. It is not changed.
    constraint : ConvexSet, notion.on(...), or a list of them
        A list means the intersection.
    var_names : str or sequence of str
        The variables to project, flattened in C order and joined in the order given.
    norm : {"posterior", "euclidean"} or matrix
        The Mahalanobis norm of the draws, the Euclidean norm, or v'Mv for a matrix M.
    solver : {"auto", "cvxpy"}
        ``"auto"`` projects onto polyhedra in a batch, checks the optimality conditions, and leaves
        the rest to cvxpy.
    model : pymc.Model, optional
        The sampled model, by default the one in context. With it, deterministic variables and the
        log-likelihood are recomputed, and the other free variables are kept, except those from
        which a projected deterministic was computed. A notion is refused if the model's score is
        not its X times the variables.
    keep : str or sequence of str
        Without a model: the other posterior variables that are not computed from ``var_names``.

    Returns
    -------
    InferenceData or DataTree
        ``posterior`` holds the projected draws, ``unprojected_posterior`` the original ones, and
        ``projection`` each draw's ``distance`` and whether it ``moved``. That group's attribute
        ``achieved`` is a JSON list of the real gaps reached on the bound rows.

    Warns
    -----
    StaleVariableWarning
        Naming what was dropped because it may depend on the projected variables.

    Notes
    -----
    Affine constraints, and bounds on ``cp.abs`` or the maximum norm, go to a dual active-set
    method. Other sets take cvxpy a few milliseconds a draw, at an accuracy of about 1e-5. Every
    result's feasibility is checked again. Under a scale-free loss, the posterior norm is that of
    the draws' directions, since shrinking to 0 would otherwise be the cheapest move.

    Once a draw moves, predictive groups are dropped; data, priors and ``sample_stats`` stay. A
    quantity is recomputed only if the model reproduces its stored values. Projecting a result again
    starts from its projected draws, so pass a list to hold several constraints.

    In ``achieved``, ``stage`` is "already met", or names a ``smooth`` or ``counted`` anchor and
    ``open`` or ``confining`` faces. ``start`` is "posterior mean", "binned rule", "lower threshold"
    or "higher threshold". ``loss`` and ``yardstick`` are the 0-1 losses of the vote and of the best
    fair rule on bins of the score. The yardstick is no bound, but a vote that is behind it by over
    0.025 plus 1.5 over the root of the rows gives a warning.

    Examples
    --------
    >>> import cvxpy as cp, xarray as xr
    >>> from fairbayes import ConvexSet
    >>> draws = xr.Dataset({"theta": (("chain", "draw", "level"), [[[1.0, 3.0, 2.0]]])})
    >>> ordered = ConvexSet(lambda t: [cp.diff(t) >= 0])
    >>> project(draws, ordered, var_names="theta", norm="euclidean").posterior["theta"].values
    array([[[1. , 2.5, 2.5]]])
    """
    import xarray as xr

    groups = posterior_groups(idata)
    groups.pop("projection", None)
    posterior = groups["posterior"]
    original = groups.pop("unprojected_posterior", posterior)
    names, keep = _names("var_names", var_names, posterior), _names("keep", keep, posterior)
    if not names:
        raise ParameterError("var_names is empty. Name the variables to project.")
    constraints: list[ConvexSet | BoundNotion] = as_list(constraint)
    model, theta = _model(model, names), flatten(posterior, names)
    derived = None if model is None else Derived(on_all_rows(model), names, groups)
    if any(isinstance(one, BoundNotion) for one in constraints):
        known = coefficient_names(posterior, names)
        is_named = all(_is_named(c, known) for c in constraints if isinstance(c, BoundNotion))
        constraints = [c.matched(known) if isinstance(c, BoundNotion) else c for c in constraints]
        if derived is not None:
            notions = [one for one in constraints if isinstance(one, BoundNotion)]
            is_in_order = is_named or known == coefficient_names(derived.before, names)
            check_scores(derived, notions, theta, is_in_order=is_in_order)
    scale_free = _is_scale_free(constraints, groups)
    # Projected draws lie flat on a boundary, so the norm always comes from the original ones.
    metric = resolve_norm(
        norm, theta if original is posterior else flatten(original, names), scale_free
    )
    with show_if_slow("Projecting the draws"):
        result = project_draws(
            theta, constraints, norm=metric, scale_free=scale_free, solver=solver
        )

    if result.moved.any():
        groups, dropped = refresh(
            groups, unflatten(posterior, names, result.theta), names, keep, derived
        )
        if dropped:
            remedy = (
                "Pass model= to recompute what the model determines, or keep= for variables that "
                "are not computed from the projected ones. "
            )
            warn(
                f"Dropped {', '.join(dropped)}, which may depend on the unprojected draws. "
                f"{remedy if model is None else ''}Draw predictions again from the result; the "
                "original variables stay in unprojected_posterior.",
                StaleVariableWarning,
            )
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    groups["unprojected_posterior"] = original
    groups["projection"] = xr.Dataset(
        {
            name: (("chain", "draw"), getattr(result, name).reshape(shape))
            for name in ("distance", "moved")
        },
        coords={name: posterior[name].values for name in ("chain", "draw")},
        attrs={
            "norm": metric.name,
            "convex_set": result.region.description,
            "achieved": json.dumps(result.achieved),
        },
    )
    return stacks.make_idata(groups, getattr(idata, "attrs", None))
