"""The columns of X that a learner's monotone constraints are about."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from fairbayes._sklearn.settings import MONOTONE, is_estimator, parts_of
from fairbayes._sources.learners.features import Features
from fairbayes._sources.learners.held import HeldColumns, with_column
from fairbayes.errors import ParameterError

_TRACED_ROWS = 1000  # that go through a pipeline, once for each column, to see what it feeds


def constrained_columns(copies: list[BaseEstimator], X: Features) -> HeldColumns:
    """Those that a monotone constraint of any of these fitted learners is about."""
    some = X.take(np.arange(0, len(X), len(X) // _TRACED_ROWS + 1), axis=0)
    places = set[int]().union(*(_constrained(copy, some) for copy in copies))
    return HeldColumns({at: _typical(pd.DataFrame(X).iloc[:, at]) for at in sorted(places)})


def _typical(column: pd.Series) -> object:
    if column.dtype.kind in "iuf":
        return column.quantile(0.5, interpolation="lower")
    return column.mode().iloc[0]


def _has_constraints(estimator: object) -> bool:
    for part in parts_of(estimator):
        if isinstance(part, FrozenEstimator) and _has_constraints(part.estimator):
            return True
        settings = part.get_params(deep=False) if is_estimator(part) else part
        for name, value in settings.items() if isinstance(settings, dict) else ():
            if str(name).rpartition("__")[2] in MONOTONE and value is not None:
                return True
    return False


def _constrained(estimator: BaseEstimator, X: Features) -> set[int]:
    if not _has_constraints(estimator):
        return set()
    if isinstance(estimator, FrozenEstimator):
        return _constrained(estimator.estimator, X)
    if hasattr(estimator, "best_estimator_"):
        return _constrained(estimator.best_estimator_, X)
    if isinstance(estimator, Pipeline):
        return _through(estimator, X)
    settings = estimator.get_params(deep=False)
    for name in MONOTONE:
        if settings.get(name) is not None:
            return _places(settings[name], X)
    # A calibrator or an ensemble hands X to its members as it is.
    return set[int]().union(*(_constrained(one, X) for one in _members(list(settings.values()))))


def _members(value: object) -> list[BaseEstimator]:
    if isinstance(value, list | tuple):
        return [member for one in value for member in _members(one)]
    return [value] if is_estimator(value) else []


def _places(setting: object, X: Features) -> set[int]:
    """A direction for each column, as a sequence or as XGBoost's text; or some by name or place."""
    names = list(pd.DataFrame(X).columns)
    if isinstance(setting, Mapping):
        keys = [key for key, direction in setting.items() if direction]
        if all(key in names or key in range(len(names)) for key in keys):
            return {names.index(key) if key in names else key for key in keys}
    else:
        given = re.findall(r"[^\s,()\[\]]+", setting) if isinstance(setting, str) else setting
        directions = pd.to_numeric(pd.Series(given), errors="coerce")
        if len(directions) <= len(names) and directions.notna().all():
            return set(np.flatnonzero(directions).tolist())
    raise _untraceable(f"The constraints {setting!r} do not match its {len(names):,} columns")


def _through(pipeline: Pipeline, X: Features) -> set[int]:
    """The columns that feed a constrained one of the last step: moving them moves that."""
    *steps, last = (step for _, step in pipeline.steps if is_estimator(step))
    if _has_constraints(steps):
        raise _untraceable("They are in a step before the last")
    if not hasattr(last, "classes_"):
        raise _untraceable("They are in a Pipeline inside another estimator")

    def transformed(rows: Features) -> Features:
        for step in steps:
            # A resampler acts in fit alone.
            rows = step.transform(rows) if hasattr(step, "transform") else rows
        return rows.toarray() if hasattr(rows, "toarray") else rows

    inner = transformed(X)
    places = sorted(_constrained(last, inner))
    before, found = pd.DataFrame(inner).iloc[:, places], set()
    for place in range(X.shape[1]):
        moved = with_column(X, place, np.roll(pd.DataFrame(X).iloc[:, place].to_numpy(), 1))
        if not pd.DataFrame(transformed(moved)).iloc[:, places].equals(before):
            found.add(place)
    return found


def _untraceable(cause: str) -> ParameterError:
    return ParameterError(
        "The final decision must keep the learner's monotone constraints, but the columns of X "
        f"that they are about cannot be found. {cause}. Give them to the last step of the "
        "outermost Pipeline, as a list of -1, 0 and 1 or a dict by column."
    )
