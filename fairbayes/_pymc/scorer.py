"""The score of a sampled PyMC model on any rows, and its design if it is affine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Final, TypeAlias

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed
from fairbayes._pymc.consistency import made_consistent
from fairbayes._pymc.forests import Forests, is_forest, places_name
from fairbayes._pymc.graphs import (
    SHAPE_ERRORS,
    Batched,
    by_draw,
    is_random,
    on_all_rows,
    random_inputs,
)
from fairbayes._pymc.vectors import flatten, unflatten
from fairbayes.errors import DataError, ParameterError

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import ArrayLike
    from pymc import Model
    from pytensor.graph.basic import Variable

Inputs: TypeAlias = Callable[[pd.DataFrame], Mapping[str, "ArrayLike"]]

_CHUNK_SCORES = 1 << 16  # A hidden layer holds this many values for each of its units.
_FAR = 30  # posterior standard deviations: about as far as a projection moves a draw
IN_SCORES = "leave var_names out, to project the scores themselves"


def named_variable(model: Model, name: object, option: str) -> Variable:
    known = getattr(model, "named_vars", None)
    if known is None:
        raise ParameterError(
            f"model is a {type(model).__name__}. Pass the pm.Model that you sampled."
        )
    if not isinstance(name, str) or name not in known:
        raise ParameterError(
            f"{option} names {name!r}, but the model has {listed(known, 12)}. Use one of those "
            "names; pm.Deterministic gives a name to an expression."
        )
    return known[name]


def read_inputs(model: Model, inputs: Inputs, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """``inputs`` of the rows, in the types of the model's data."""
    given, data = inputs(frame), {}
    if not isinstance(given, Mapping):
        raise ParameterError(
            f"inputs returned a {type(given).__name__}. Return what pm.set_data takes: a dict from "
            "the name of each pm.Data to its values for these rows."
        )
    for name, values in given.items():
        variable, values = named_variable(model, name, "inputs"), np.asarray(values)
        if not hasattr(variable, "get_value"):
            raise ParameterError(f"inputs names {name!r}, which is no pm.Data. Leave it out.")
        with np.errstate(invalid="ignore"):
            data[name] = values.astype(variable.dtype)
        if data[name].dtype.kind in "iu" and (data[name] != values).any():
            raise DataError(
                f"The model's {name!r} holds whole numbers, but inputs gives it "
                f"{values[data[name] != values].flat[0]}. If that stands for a level that the "
                "model has not seen, recode or remove those rows."
            )
    return data


class PyMCScorer:
    """Each draw's scores or, with ``var_names``, the columns that multiply them and an offset."""

    kind: Final = "pymc"

    def __init__(
        self,
        model: Model,
        posterior: xr.Dataset,
        *,
        score: str,
        inputs: Inputs,
        var_names: Sequence[str],
    ) -> None:
        named_variable(model, score, "score")
        self.model = model = on_all_rows(model)
        self.posterior, self.inputs = posterior, inputs
        self.var_names, self.options = tuple(var_names), {"score": score}
        self.about = f"{score!r} of a PyMC model"
        self._score = model[score]
        named = [named_variable(model, name, "var_names") for name in var_names]
        self._variables = random_inputs(model, [self._score], named)
        if named:
            self._check_names(named)
        self._forests = {one: Forests(one) for one in self._variables if is_forest(one)}
        stored = [places_name(one) if is_forest(one) else one.name for one in self._variables]
        if lacking := [name for name in stored if name not in posterior]:
            raise ParameterError(
                f"{score!r} is computed from {listed(lacking)}, which the posterior lacks. Name "
                "the score before its link and likelihood, and pass the draws of that model."
            )
        if not stored:
            raise ParameterError(f"{score!r} is the same in every draw. Name the model's score.")
        if is_random([self._score], self._variables):
            raise ParameterError(
                f"{score!r} draws random numbers of its own, so a row has no one score under a "
                "draw. Name a score that follows from the model's variables and data alone."
            )
        self._draws = [by_draw(posterior[name]) for name in stored]
        self._function = Batched([self._score], self._variables)
        graphs = [self._function, *(one.predictors for one in self._forests.values())]
        self.held = {name: values for one in graphs for name, values in one.graph.held.items()}
        self._indices = {
            name
            for name, values in self.held.items()
            if values.dtype.kind == "i" and (values >= 0).all()
        }

    def _check_names(self, named: list[Variable]) -> None:
        score = self._score.name
        if others := [one.name for one in self._variables if one not in named]:
            raise ParameterError(
                f"{score!r} also depends on {listed(others)}, so it is not affine in var_names "
                "alone. Name every coefficient of the score: for one such as sigma * z, name "
                f'pm.Deterministic("u", sigma * z). Or {IN_SCORES}.'
            )
        if unused := [one.name for one in named if one not in self._variables]:
            raise ParameterError(
                f"Given the rest of var_names, {score!r} does not depend on {listed(unused)}. "
                "Name only its coefficients."
            )

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        data = read_inputs(self.model, self.inputs, frame)
        for name in self._indices & set(data):
            # NumPy would read it as the last level.
            if (data[name] < 0).any():
                raise DataError(
                    f"inputs gives {name!r} the value {data[name].min()}, which pandas gives a "
                    "level that it does not know. Recode or remove those rows. If it is no index, "
                    "make that pm.Data of floats."
                )
        if self.var_names:
            return self._design(data, len(frame))[None]
        draws = [
            self._forests[one](values, data) if one in self._forests else values
            for one, values in zip(self._variables, self._draws, strict=True)
        ]
        scores = self._scores(draws, data, len(frame))
        return scores.reshape(self.posterior.sizes["chain"], -1, len(frame))

    def _scores(self, draws: list[np.ndarray], data: dict[str, np.ndarray], n: int) -> np.ndarray:
        scores, step = np.empty((len(draws[0]), n)), max(1, _CHUNK_SCORES // n)
        for start in range(0, len(scores), step):
            chunk = slice(start, start + step)
            try:
                [values] = self._function([one[chunk] for one in draws], data)
                if values.shape[1:] not in ((n,), (n, 1)):
                    raise ValueError(f"it has the shape {values.shape[1:]}")
            except SHAPE_ERRORS as error:
                raise DataError(
                    f"The model gives no {self._score.name!r} for these {n:,} rows: "
                    f"{str(error).partition(chr(10))[0]}. Whatever varies by row must be a pm.Data "
                    "that inputs sets, with levels that the model knows."
                ) from error
            scores[chunk] = values.reshape(-1, n)
        return scores

    def _design(self, data: dict[str, np.ndarray], n: int) -> np.ndarray:
        """The score's change with each value, then the score at 0. Other points must agree."""
        theta = np.hstack([one.reshape(len(one), -1) for one in self._draws])
        size, some = theta.shape[1], theta[[0, len(theta) // 2, -1]]
        far = _FAR * theta.std(axis=0) * np.random.default_rng(0).normal(size=(3, size))
        tried = np.vstack([some, some + far, -some - far])
        points = np.vstack([np.eye(size), np.zeros(size), tried])
        ends = np.cumsum([one[0].size for one in self._draws])[:-1]
        pieces = zip(np.split(points, ends, axis=1), self._draws, strict=True)
        scores = self._scores([p.reshape(-1, *one.shape[1:]) for p, one in pieces], data, n)
        offset, real = scores[size], scores[size + 1 :]
        with np.errstate(invalid="ignore"):
            X = scores[:size] - offset
            precision = np.finfo(self._score.dtype).eps ** 0.5
            rounding = precision * (np.abs(tried) @ np.abs(X) + np.abs(offset) + np.abs(real))
            agrees = np.abs(tried @ X + offset - real) <= rounding
        # A row without a real score is reported by the caller, which can name it.
        if not agrees[:, np.isfinite(real[:3]).all(axis=0)].all():
            raise ParameterError(
                f"{self._score.name!r} is not affine in {listed(self.var_names)}, so their "
                "projection would keep no promise. Name the score before its link, and for a "
                f'product such as sigma * z, name pm.Deterministic("u", sigma * z). '
                f"Or {IN_SCORES}."
            )
        return np.vstack([X, offset])

    def theta(self) -> np.ndarray:
        return flatten(self.posterior, [one.name for one in self._variables])

    def moved(self, theta: np.ndarray) -> xr.Dataset:
        names = [one.name for one in self._variables]
        return made_consistent(self.model, names, unflatten(self.posterior, names, theta))
