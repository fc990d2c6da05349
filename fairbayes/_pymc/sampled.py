"""A PyMC model with its draws and its training table, checked against one another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed, warn
from fairbayes._pymc.consistency import Parents, warn_of_bounds
from fairbayes._pymc.forests import Forests, is_forest, places_name
from fairbayes._pymc.graphs import Batched, beneath, by_draw, on_all_rows, random_inputs
from fairbayes._pymc.groups import check_labels, dims_of, in_model_order, sampled_data
from fairbayes._pymc.own_predictions import (
    AtDraws,
    Data,
    ModelAccount,
    few_draws,
    own_predictions,
)
from fairbayes._pymc.scorer import IN_SCORES, Inputs, PyMCScorer, named_variable, read_inputs
from fairbayes._pymc.vectors import flatten, unflatten
from fairbayes.errors import DataError, ParameterError

if TYPE_CHECKING:
    import xarray as xr
    from pymc import Model
    from pytensor.graph.basic import Variable

_TRIED_ROWS = 200
_TOLERANCE = 1e-4  # of the largest value: a model may compute in single precision


def from_sampled(
    model: Model,
    groups: Mapping[str, xr.Dataset],
    frame: pd.DataFrame,
    *,
    score: str,
    inputs: Inputs,
    var_names: Sequence[str],
) -> tuple[PyMCScorer, ModelAccount]:
    """The scorer of a model that was sampled on ``frame``. It keeps no variable of the rows."""
    if not callable(inputs):
        raise ParameterError('inputs must be a function, such as lambda t: {"X": t[columns]}.')
    named_variable(model, score, "score")
    whole = on_all_rows(model)
    named = [named_variable(whole, name, "var_names") for name in var_names]
    given, sampled = in_model_order(whole, groups["posterior"]), sampled_data(whole, groups)
    data = read_inputs(whole, inputs, frame.copy(deep=False))
    is_same = _check_rows(sampled, data, len(frame))
    posterior = _without_rows(whole, given, named, sampled, set(data), len(frame))
    for one in whole.free_RVs:
        if is_forest(one) and one.name in given and not named:
            places = Forests(one).places(given[one.name], sampled)
            posterior[places_name(one)] = ("chain", "draw"), places
    scorer = PyMCScorer(whole, posterior, score=score, inputs=inputs, var_names=var_names)
    read = [one.name for one in random_inputs(whole, [whole[score]], named) if not is_forest(one)]
    check_labels(whole, posterior, read)
    _check_unchanged({k: v for k, v in scorer.held.items() if k not in data}, sampled)
    if named:
        scorer(frame.head(_TRIED_ROWS).copy())
        _check_parents(whole, list(var_names), posterior)
        warn_of_bounds(whole, var_names)
    at = AtDraws(whole, few_draws(posterior), named)
    # Other rows than the sampled ones may be all that is left of the model's data.
    as_sampled = sampled if is_same or "constant_data" in groups else sampled | data
    on_table = None
    if is_same and not any(map(is_forest, whole.free_RVs)):
        on_table = at(whole[score], data)
        _check_together(at(whole[score], sampled), on_table)
        _check_stored(at, whole[score], few_draws(given), sampled)
    elif is_same and all(_are_close(values, sampled[name]) for name, values in data.items()):
        # A tree may split on noise that only the sampled data has.
        on_table = at(whole[score], sampled)
    observed = in_model_order(whole, groups.get("observed_data", given[[]]))
    terms = own_predictions(at, whole[score], as_sampled, observed)
    return scorer, ModelAccount(terms, on_table)


def account_of_model(scorer: PyMCScorer) -> ModelAccount:
    """What the model says of the data that it holds now, whichever rows those are."""
    model, posterior = scorer.model, scorer.posterior
    at = AtDraws(model, few_draws(posterior), [model[name] for name in scorer.var_names])
    return ModelAccount(own_predictions(at, model[scorer.options["score"]], {}, posterior[[]]))


def _without_rows(
    model: Model,
    given: xr.Dataset,
    named: Sequence[Variable],
    sampled: Data,
    by_rows: set[str],
    n: int,
) -> xr.Dataset:
    """The variables that are not by row, with any deterministic that was named after sampling."""
    of_rows = {model[name] for name in by_rows}
    kept = [one for one in model.free_RVs if not is_forest(one)]
    for one in model.deterministics:
        by_row = one.name in given and n in given[one.name].shape[2:]
        if one in named or not (by_row or of_rows & beneath([one], model.free_RVs)):
            kept.append(one)
    posterior = given[[one.name for one in kept if one.name in given]]
    posterior = posterior.assign_coords(chain=given["chain"], draw=given["draw"]).copy(deep=True)
    for one in named:
        inputs = random_inputs(model, [one])
        if one.name in posterior or not inputs or any(v.name not in posterior for v in inputs):
            continue
        [values] = Batched([one], inputs)([by_draw(posterior[v.name]) for v in inputs], sampled)
        values = values.reshape(given.sizes["chain"], -1, *values.shape[1:])
        posterior[one.name] = ("chain", "draw", *dims_of(model, one.name)), values
    return posterior


def _are_close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return np.allclose(ours, theirs, rtol=1e-5, atol=1e-5, equal_nan=True)


def _check_rows(sampled: Data, data: Data, n: int) -> bool:
    """Whether ``data`` is what was sampled, in any order. As many other rows are a fault."""
    for name, values in data.items():
        original = sampled[name]
        if original.shape != values.shape:
            warn(
                f"The model was sampled with {name!r} of shape {original.shape}, but inputs(data) "
                f"has {values.shape}. The fit takes data for its training rows, and cannot refuse "
                "any others that are offered as held out. Pass the rows that were sampled on."
            )
            return False
        axis = values.shape.index(n) if n in values.shape else None
        ours, theirs = (np.sort(one.astype(float), axis=axis) for one in (values, original))
        if not _are_close(ours, theirs):
            raise DataError(
                f"inputs(data) does not give the {name!r} that the model was sampled with. Pass "
                "the training rows, with the same columns, centres and scales."
            )
    return True


def _check_unchanged(held: Data, sampled: Data) -> None:
    for name, values in held.items():
        original = sampled.get(name, values)
        if original.shape != values.shape or not np.allclose(original, values, 1e-6, 0, True):
            raise DataError(
                f"The score reads the pm.Data {name!r}, which has changed since sampling, and "
                f"which inputs does not set. Return it from inputs, or restore it with "
                f"pm.set_data({{{name!r}: idata.constant_data[{name!r}].values}})."
            )


def _differ(ours: np.ndarray, theirs: np.ndarray) -> bool:
    size = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return not np.allclose(ours, theirs, rtol=0, atol=_TOLERANCE * size, equal_nan=True)


def _check_together(sampled: np.ndarray | None, on_table: np.ndarray | None) -> None:
    if (
        sampled is not None
        and on_table is not None
        and _differ(np.sort(on_table), np.sort(sampled))
    ):
        raise DataError(
            "inputs(data) has the values that were sampled, but not in the same rows. Make it "
            "keep each row's values together."
        )


def _check_stored(at: AtDraws, score: Variable, stored: xr.Dataset, sampled: Data) -> None:
    """The model must give again what it stored of the score's variables."""
    model, variables = at.model, set(random_inputs(at.model, [score]))
    for one in sorted(model.deterministics, key=lambda one: one is not score):
        if one.name not in stored or not variables & set(random_inputs(model, [one])):
            continue
        ours, theirs = at(one, sampled), by_draw(stored[one.name])
        # A minibatch, or a later prediction, stores other rows.
        if ours is not None and ours.size == theirs.size and _differ(ours.ravel(), theirs.ravel()):
            raise ParameterError(
                f"The model does not give the {one.name!r} that idata holds. Pass the model that "
                "was sampled, with the data that it had then, and its draws as they came."
            )


def _check_parents(model: Model, names: list[str], posterior: xr.Dataset) -> None:
    """Refuse deterministics that the free variables could not follow, by trying a small move."""
    theta, few = flatten(posterior, names), posterior.isel(chain=[0], draw=slice(3))
    count = few.sizes["draw"]
    parents = Parents(model, names, posterior)
    if parents.solved(unflatten(few, names, 2 * theta[:count] - theta[-count:])) is None:
        raise ParameterError(
            f"No values of the model's free variables give every value of "
            f"{listed(one.name for one in parents.targets)}, so projected draws would not be draws "
            f"of this model. Name the coefficients that they are computed from, or {IN_SCORES}."
        )
