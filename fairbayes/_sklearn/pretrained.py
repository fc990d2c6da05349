"""Learners that bring knowledge with them, and so may know the rows that they are judged on."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from inspect import getclosurevars, unwrap
from types import FunctionType, MethodType, ModuleType

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fairbayes._sklearn.settings import estimators_in, is_estimator, shares_parts
from fairbayes.errors import ParameterError

# The chance that a learner which has only noise to learn from is taken to remember the outcomes.
_FALSE_ALARM = 1e-5


def check_starts_afresh(estimator: BaseEstimator) -> None:
    """Refuse a learner whose clone still holds something that was fitted."""
    copy = clone(estimator)
    for part in _reachable(copy, {}):
        if isinstance(part, FrozenEstimator):
            raise refusal(f"It holds a frozen {type(part.estimator).__name__}")
        if is_estimator(part) and _has_learned(part):
            raise refusal(f"Its clone holds a {type(part).__name__} that is fitted already")
    if shares_parts(estimator, copy):
        raise refusal("Its clones share one object")


def has_foreign_parts(estimator: BaseEstimator) -> bool:
    """Whether some part is not scikit-learn's, so that only its behaviour shows what it does."""
    return not all(map(_is_own, estimators_in(estimator)))


def check_follows_labels(scores: np.ndarray, contrary: np.ndarray, truth: np.ndarray) -> None:
    """Refuse a learner that scores held-out rows as before when it is taught the opposite labels.

    ``scores`` are from the copy that learned the true labels, and ``contrary`` from the other.
    """
    if np.ptp(contrary) == 0:
        return
    still_ranks = truth.any() and not truth.all()
    if still_ranks:
        test = mannwhitneyu(contrary[truth], contrary[~truth], alternative="greater")
        still_ranks = test.pvalue < _FALSE_ALARM
    if still_ranks or np.array_equal(scores, contrary):
        raise refusal("It ranks rows as before when it is fitted to the opposite labels")


def group_learner(X: pd.DataFrame | np.ndarray) -> BaseEstimator:
    """What learns the groups for a pretrained learner, which cannot: small boosted trees."""
    trees = HistGradientBoostingClassifier(max_iter=60, max_depth=3, early_stopping=False)
    if not isinstance(X, pd.DataFrame):
        return trees
    numbers = ["number", "bool"]
    indicators = OneHotEncoder(handle_unknown="ignore", max_categories=50, sparse_output=False)
    encoder = make_column_transformer(
        ("passthrough", make_column_selector(dtype_include=numbers)),
        (indicators, make_column_selector(dtype_exclude=[*numbers, "datetime", "datetimetz"])),
    )
    return make_pipeline(encoder, trees)


def refusal(cause: str) -> ParameterError:
    return ParameterError(
        f"estimator does not learn afresh in each fold. {cause}, so it may know the rows that its "
        "fairness is measured on. Pass a learner that is not fitted. Or, if it has seen none of "
        "these rows, wrap what is fitted in sklearn.frozen.FrozenEstimator, and pass "
        "rows_are_new=True."
    )


def _is_own(part: object) -> bool:
    return type(part).__module__.startswith("sklearn.")


def _has_learned(part: BaseEstimator) -> bool:
    """By scikit-learn's sign, a name that ends in "_", unless the constructor sets it too."""
    learned = [
        name
        for name, value in vars(part).items()
        if name.endswith("_") and not name.startswith("_") and value is not None
    ]
    if not learned:
        return False
    new = type(part)(**part.get_params(deep=False))
    return any(vars(new).get(name) is None for name in learned)


def _reachable(value: object, seen: dict[int, object]) -> Iterator[object]:
    """All that it holds, also by way of a function that closes over a model, or is its method."""
    if id(value) in seen or isinstance(value, type | ModuleType | pd.DataFrame | pd.Series):
        return
    seen[id(value)] = value
    yield value
    for inner in _held_by(value):
        yield from _reachable(inner, seen)


def _held_by(value: object) -> list[object]:
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        names = getclosurevars(unwrap(value))
        # Other functions would lead through whole libraries.
        used = [*names.nonlocals.values(), *names.globals.values(), *(value.__defaults__ or ())]
        return [one for one in used if not isinstance(one, FunctionType)]
    held = list(getattr(value, "__dict__", {}).values())
    if is_estimator(value) and not _is_own(value):
        # Its class, or one of its methods, may name a model that no parameter holds.
        members = list(vars(type(value)).values())
        named = [one for own in members if isinstance(own, FunctionType) for one in _held_by(own)]
        held += filter(is_estimator, [*members, *named])
    return held
