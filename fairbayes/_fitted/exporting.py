"""The groups that ArviZ's checks read: outcomes, pointwise densities and simulated outcomes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import numpy as np

from fairbayes._base import checks
from fairbayes._base.display import variable_name
from fairbayes._base.messages import warn
from fairbayes._base.rows import Rows, flat
from fairbayes._base.units import cluster_codes, cluster_sums
from fairbayes._fairness.linear import LinearScores
from fairbayes._fitted import containers
from fairbayes._fitted.probabilities import probability_link
from fairbayes._fitted.state import FitState
from fairbayes._learning_rate.auto import auto_rate
from fairbayes._losses.traits import Traits
from fairbayes._sampling.target import Hierarchy
from fairbayes._sources.draws import draws_dataset
from fairbayes.errors import FairbayesWarning, ParameterError

if TYPE_CHECKING:
    import xarray as xr

_MOST_VALUES = 250_000_000  # in one pointwise array: 2 GB
_DENSITIES = ("log_likelihood", "log_prior")
_PROJECTED = (
    "Projected draws are not from the prior times the likelihood, so reweighting them means "
    "nothing. Use the fit before projection for az.loo and az.compare, and fit.sensitivity for "
    "the verdict."
)
_PENALISED = "A penalty is no sum over the rows. For the leave-one-out risk, use fit.loo_risk."
NO_DENSITY = (
    "The prior's density is not at hand: a saved fit keeps only a normal one, and one on a simplex "
    "has none for each coefficient. Sample the Model again, with another prior if need be."
)
# Each log-likelihood that is still in use, by its outcomes and by its loss and learning rate.
_EXPORTED: WeakValueDictionary[tuple[int, str], np.ndarray] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Export:
    """ArviZ's groups, and why any of them are left out."""

    groups: dict[str, xr.Dataset]
    left_out: dict[str, str]

    @property
    def attrs(self) -> dict[str, str]:
        return {f"no_{group}": reason for group, reason in self.left_out.items()}


def export(fit: FitState, draws: int | None, seed: int) -> Export:
    """The work of ``Fit.to_arviz``."""
    import xarray as xr

    count = fit.theta.shape[1]
    wanted = count if draws is None else min(checks.count("draws", draws), count)
    kept = slice(None) if wanted == count else np.linspace(0, count - 1, wanted).astype(int)
    groups = {
        name: group.isel(draw=kept) if "draw" in group.dims else group
        for name, group in containers.with_inherited(fit).items()
    }
    if not fit.recipe.source.allows("leave one out"):
        why = _PROJECTED if _is_moved(fit) else "Add it to the posterior, as its own library does."
        return Export(groups, {name: why for name in _DENSITIES if name not in groups})
    rows = _observations(fit, len(fit.theta) * wanted)
    theta, left_out = flat(fit.theta[:, kept]), _left_out(fit)
    name = variable_name(fit.recipe.schema.outcome.name)
    coords = {dim: groups["posterior"][dim].to_numpy() for dim in ("chain", "draw")}

    def by_draw(values: np.ndarray, dim: str = "row") -> xr.Dataset:
        shaped = values.reshape(len(fit.theta), wanted, -1)
        labels = {**coords, dim: np.arange(shaped.shape[2])}
        return xr.Dataset({name: (("chain", "draw", dim), shaped)}, labels)

    y = rows.y if fit.recipe.schema.labels is None else rows.y.astype(np.int8)
    groups["observed_data"] = xr.Dataset({name: ("row", y.copy())}, {"row": np.arange(len(y))})
    if "posterior_predictive" not in left_out:
        simulated = _simulated(fit, rows, theta, np.random.default_rng(seed))
        groups["posterior_predictive"] = by_draw(simulated)
    if fit.is_prior:
        names = {"posterior": "prior", "posterior_predictive": "prior_predictive"}
        shown = {
            names.get(one, one): groups[one] for one in (*names, "observed_data") if one in groups
        }
        return Export(shown, {names[one]: left_out[one] for one in names if one in left_out})
    if "log_likelihood" not in left_out:
        values, codes = _log_likelihood(fit, rows, theta), cluster_codes(rows)
        groups["log_likelihood"] = by_draw(values, "row" if codes is None else "cluster")
        _warn_if_incomparable(fit, rows, values)
    if "log_prior" not in left_out:
        groups["log_prior"] = draws_dataset(log_prior(fit)).isel(draw=kept)
    if reason := left_out.get("log_likelihood"):
        absent = " and ".join(one for one in _DENSITIES if left_out.get(one) == reason)
        warn(f"The result has no {absent}. {reason}", FairbayesWarning)
    return Export(groups, left_out)


def _is_moved(fit: FitState) -> bool:
    return fit.projection is not None and bool(fit.projection.moved.any())


def _left_out(fit: FitState) -> dict[str, str]:
    recipe, found = fit.recipe, {}
    if probability_link(fit) is None and not Traits(recipe.loss).simulates:
        found["posterior_predictive"] = f"{recipe.loss!r} is no likelihood of the outcome."
    if not has_density(fit):
        found["log_prior"] = NO_DENSITY
    if recipe.penalty is not None and recipe.penalty.strength > 0:
        found["log_likelihood"] = _PENALISED
    return found | dict.fromkeys(_DENSITIES if _is_moved(fit) else (), _PROJECTED)


def _observations(fit: FitState, draws: int) -> Rows:
    """The rows of the loss, each as often as its frequency says, so that one copy is left out."""
    rows = fit.rows_for("to_arviz").rows
    copies = rows.copies if not (rows.copies % 1).any() else np.ones(len(rows))
    if (count := copies.sum()) * draws > _MOST_VALUES:
        fitting = int(_MOST_VALUES / count / len(fit.theta))
        remedy = f"Thin them with to_arviz(draws={fitting})" if fitting else "Use fit.loo_risk"
        raise ParameterError(
            f"{draws:,} draws of {count:,.0f} rows are more than the limit of {_MOST_VALUES:,} "
            f"values in one array. {remedy}."
        )
    if count == len(rows):
        return rows
    sampling = rows.sampling and replace(rows.sampling, copies=np.ones(len(rows)))
    single = replace(rows, weights=rows.weights / copies, sampling=sampling)
    return single.take(np.repeat(np.arange(len(rows)), copies.astype(int)))


def _log_likelihood(fit: FitState, rows: Rows, theta: np.ndarray) -> np.ndarray:
    """By draw and row; with clusters, by draw and cluster."""
    codes, traits = cluster_codes(rows), Traits(fit.recipe.loss)
    values = np.zeros((len(theta), len(rows) if codes is None else codes.max() + 1))
    for block, scores in LinearScores(rows.X, theta, rows.offset).blocks():
        losses = traits.row_losses(scores, rows.take(block))
        weights = -fit.recipe.learning_rate * rows.weights[block]
        if codes is None:
            values[:, block] = weights * losses
        else:
            clusters, places = np.unique(codes[block], return_inverse=True)
            values[:, clusters] += cluster_sums(places, weights, losses.T).T
    return values


def _warn_if_incomparable(fit: FitState, rows: Rows, values: np.ndarray) -> None:
    """ArviZ would rank two fits by their learning rates, and could not know it."""
    outcomes = hash((rows.y.tobytes(), fit.recipe.n_rows))
    own = f"{fit.recipe.loss!r} at the learning rate {fit.recipe.learning_rate:.6g}"
    if others := [kind for key, kind in list(_EXPORTED) if key == outcomes and kind != own]:
        warn(
            f"This log_likelihood is of {own}, and another of the same outcomes is of {others[0]}. "
            "az.compare would rank them by that difference. Give both models one learning_rate, or "
            "compare fit.loo_risk().",
            FairbayesWarning,
        )
    _EXPORTED[outcomes, own] = values


def has_density(fit: FitState) -> bool:
    """Whether its prior can be evaluated at the draws."""
    return fit.recipe.density is not None and getattr(fit.recipe.density, "is_theta", True)


def log_prior(fit: FitState) -> dict[str, np.ndarray]:
    """By chain and draw: that of the common coefficients, and that of any scales.

    The effects' own normals are left out, as power-scaling needs (Kallioinen et al., 2024).
    """
    prior, sample, found = fit.recipe.density, fit.sample, {}
    assert prior is not None
    common = prior.common if isinstance(prior, Hierarchy) else prior
    if count := fit.recipe.schema.design.n_common:
        logs = common.log_density(flat(sample.theta[..., :count]))
        found["theta"] = logs.reshape(sample.theta.shape[:2])
    if isinstance(prior, Hierarchy) and sample.scales is not None:
        found["scales"] = prior.scales.log_density(sample.scales).sum(axis=-1)
    return found


def _simulated(
    fit: FitState, rows: Rows, theta: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """An outcome for each draw and row."""
    link, traits = probability_link(fit), Traits(fit.recipe.loss)
    rate = _noise_rate(fit) if link is None else np.nan
    values = np.empty((len(theta), len(rows)), np.float64 if link is None else np.int8)
    for block, scores in LinearScores(rows.X, theta, rows.offset).blocks():
        if link is None:
            values[:, block] = traits.simulated(scores, rows.take(block), rate, rng)
        else:
            values[:, block] = rng.random(scores.shape) < link(scores)
    return values


def _noise_rate(fit: FitState) -> float:
    """The learning rate that says how far outcomes scatter.

    Clusters, sampling weights and calibration lower it for the coefficients' sake alone.
    """
    recipe, rows = fit.recipe, fit.rows_for("to_arviz").rows
    if recipe.rate_source == "given" or (recipe.rate_source == "auto" and rows.sampling is None):
        return recipe.learning_rate
    plain = replace(rows, weights=rows.copies, sampling=None)
    return auto_rate(plain, recipe.loss, recipe.schema.design.owners)
