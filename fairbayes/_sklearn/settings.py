"""Copies of a learner, with its settings put to their proper use."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from inspect import Parameter, signature
from typing import TypeGuard

import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from fairbayes.errors import ParameterError

MONOTONE = ("monotonic_cst", "monotone_constraints", "monotone_constraint", "mc")
# What says how the outcome behaves, or what its errors cost, in scikit-learn, XGBoost, LightGBM,
# CatBoost and imbalanced-learn.
_ABOUT_THE_OUTCOME = frozenset(
    {
        *MONOTONE,
        *("interaction_cst", "interaction_constraints"),
        *("class_weight", "class_weights", "auto_class_weights", "scale_pos_weight"),
        *("is_unbalance", "sampling_strategy", "priors", "class_prior", "base_score"),
    }
)
# A search's scores that treat both classes alike, and so suit any target.
_EVEN_SCORES = (None, "loss", "accuracy", "roc_auc", "neg_log_loss", "neg_brier_score")


def is_estimator(value: object) -> TypeGuard[BaseEstimator]:
    return hasattr(value, "get_params") and not isinstance(value, type)


def parts_of(value: object) -> Iterator[object]:
    """It and all that its settings hold: steps, members, splitters and grids, unless frozen."""
    yield value
    inner: list[object] = []
    if isinstance(value, dict | list | tuple):
        inner = list(value.values() if isinstance(value, dict) else value)
    elif is_estimator(value) and not isinstance(value, FrozenEstimator):
        inner = list(_own_settings(value).values())
    for one in inner:
        yield from parts_of(one)


def _own_settings(estimator: BaseEstimator) -> dict[str, object]:
    return estimator.get_params(deep=False)


def estimators_in(estimator: BaseEstimator) -> list[BaseEstimator]:
    parts = parts_of(estimator)
    return [one for one in parts if is_estimator(one) and not isinstance(one, FrozenEstimator)]


def shares_parts(estimator: BaseEstimator, copy: BaseEstimator) -> bool:
    """Whether fitting ``copy`` would change ``estimator`` too."""
    return not set(map(id, estimators_in(estimator))).isdisjoint(map(id, estimators_in(copy)))


def seeded(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """A copy, in which each ``random_state`` that the user left open is set."""
    copy = clone(estimator)
    if shares_parts(estimator, copy):
        copy = deepcopy(copy)
    for part in estimators_in(copy):
        if _own_settings(part).get("random_state", seed) is None:
            part.set_params(random_state=seed)
    for part in parts_of(copy):
        if hasattr(part, "get_n_splits") and getattr(part, "random_state", seed) is None:
            vars(part)["random_state"] = seed
    return copy


def for_groups(estimator: BaseEstimator) -> BaseEstimator:
    """A copy for learning who is in a group, without the settings that are about the outcome."""
    copy = clone(estimator)
    for part in estimators_in(copy):
        settings = _own_settings(part)
        names = set(settings) & _ABOUT_THE_OUTCOME
        if settings.get("scoring") not in _EVEN_SCORES:
            names |= set(settings) & {"scoring", "refit"}
        declared = signature(type(part)).parameters
        defaults = {name: one.default for name, one in declared.items()}
        defaults = {name: one for name, one in defaults.items() if one is not Parameter.empty}
        part.set_params(**{name: defaults.get(name) for name in names})
    for grid in parts_of(copy):
        if isinstance(grid, dict):
            for key in [one for one in grid if str(one).rpartition("__")[2] in _ABOUT_THE_OUTCOME]:
                del grid[key]
    return copy


def check_splitters(estimator: BaseEstimator) -> None:
    """Refuse inner folds that go by the rows' places, which cross-fitting changes."""
    for part in estimators_in(estimator):
        cv = _own_settings(part).get("cv")
        if isinstance(cv, PredefinedSplit | TimeSeriesSplit | list | tuple):
            raise ParameterError(
                f"The cv of {type(part).__name__} picks rows by their place in X, but each copy of "
                "the learner gets some of the rows, in another order. Pass a number of folds as "
                "its cv; or run it by itself, and pass a learner with the settings that it chose."
            )


def fit_weighted(
    copy: BaseEstimator, X: pd.DataFrame | np.ndarray, y: np.ndarray, weights: np.ndarray
) -> None:
    """Whole weights are given as repeated rows, which every learner takes."""
    if not (weights % 1).any():
        rows = np.repeat(np.arange(len(y)), weights.astype(int))
        copy.fit(X if len(rows) == len(y) else X.take(rows, axis=0), y[rows])
    elif _asks_for_weights(copy):
        copy.fit(X, y, sample_weight=weights)
    elif names := _weight_arguments(copy):
        with config_context(enable_metadata_routing=False):
            copy.fit(X, y, **dict.fromkeys(names, weights))
    else:
        raise ParameterError(
            f"{type(copy).__name__} takes no sample_weight, so it cannot learn from fractional "
            "weights. Round them to whole numbers, which it gets as repeated rows."
        )


def _asks_for_weights(copy: BaseEstimator) -> bool:
    """Whether the user has said, by metadata routing, which of its parts get the weights."""
    is_routed = get_config()["enable_metadata_routing"]
    return is_routed and bool(get_routing_for_object(copy).consumes("fit", ["sample_weight"]))


def _weight_arguments(estimator: BaseEstimator, *, is_last: bool = True) -> list[str]:
    """The arguments of ``fit`` that bring weights to each step that takes them."""
    if isinstance(estimator, Pipeline):
        steps = [(name, step) for name, step in estimator.steps if is_estimator(step)]
        found = {
            name: _weight_arguments(step, is_last=is_last and name == steps[-1][0])
            for name, step in steps
        }
        if is_last and not found[steps[-1][0]]:
            return []
        return [f"{name}__{argument}" for name in found for argument in found[name]]
    if has_fit_parameter(estimator, "sample_weight"):
        return ["sample_weight"]
    kinds = [one.kind for one in signature(estimator.fit).parameters.values()]
    if not is_last or Parameter.VAR_KEYWORD not in kinds:
        return []
    # A search, or another wrapper, passes its arguments on.
    inner = _own_settings(estimator).get("estimator")
    return _weight_arguments(inner) if is_estimator(inner) else ["sample_weight"]
