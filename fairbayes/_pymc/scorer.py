"""The score of a sampled PyMC model on any rows, and its design if it is affine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed, warn
from fairbayes._pymc.consistency import Parents, made_consistent, warn_of_bounds
from fairbayes._pymc.forests import Forests, is_forest, places_name
from fairbayes._pymc.graphs import Batched, beneath, by_draw, random_inputs
from fairbayes._pymc.posterior import flatten, unflatten
from fairbayes.errors import DataError, ParameterError

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import ArrayLike
    from pymc import Model
    from pytensor.graph.basic import Variable

Inputs: TypeAlias = Callable[[pd.DataFrame], Mapping[str, "ArrayLike"]]

_CHUNK_SCORES = 1 << 16  # A hidden layer holds this many values for each of its units.
_TRIED_ROWS = 200
_FAR = 30  # posterior standard deviations: about as far as a projection moves a draw
_IN_SCORES = "leave var_names out, to project the scores themselves"


def _variable(model: Model, name: object, option: str) -> Variable:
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


def _read_inputs(model: Model, inputs: Inputs, frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """``inputs`` of the rows, in the types of the model's data."""
    given, data = inputs(frame), {}
    if not isinstance(given, Mapping):
        raise ParameterError(
            f"inputs returned a {type(given).__name__}. Return what pm.set_data takes: a dict from "
            "the name of each pm.Data to its values for these rows."
        )
    for name, values in given.items():
        variable, values = _variable(model, name, "inputs"), np.asarray(values)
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

    kind = "pymc"
    columns = None

    def __init__(
        self,
        model: Model,
        posterior: xr.Dataset,
        *,
        score: str,
        inputs: Inputs,
        var_names: Sequence[str],
    ) -> None:
        self.model, self.posterior, self.inputs = model, posterior, inputs
        self.var_names, self.options = tuple(var_names), {"score": score}
        self.about = f"{score!r} of a PyMC model"
        self._score = _variable(model, score, "score")
        named = [_variable(model, name, "var_names") for name in var_names]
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
        self._draws = [by_draw(posterior[name]) for name in stored]
        self._function = Batched([self._score], self._variables)
        graphs = [self._function, *(one.predictors for one in self._forests.values())]
        self._indices = {
            name
            for graph in graphs
            for name, values in graph.data
            if values.dtype.kind == "i" and (values >= 0).all()
        }

    def _check_names(self, named: list[Variable]) -> None:
        score = self._score.name
        if others := [one.name for one in self._variables if one not in named]:
            raise ParameterError(
                f"{score!r} also depends on {listed(others)}, so it is not affine in var_names "
                "alone. Name every coefficient of the score: for one such as sigma * z, name "
                f'pm.Deterministic("u", sigma * z). Or {_IN_SCORES}.'
            )
        if unused := [one.name for one in named if one not in self._variables]:
            raise ParameterError(
                f"Given the rest of var_names, {score!r} does not depend on {listed(unused)}. "
                "Name only its coefficients."
            )

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        data = _read_inputs(self.model, self.inputs, frame)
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
            except (ValueError, IndexError, TypeError, AssertionError) as error:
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
                f"Or {_IN_SCORES}."
            )
        return np.vstack([X, offset])

    def theta(self) -> np.ndarray:
        return flatten(self.posterior, [one.name for one in self._variables])

    def moved(self, theta: np.ndarray) -> xr.Dataset:
        names = [one.name for one in self._variables]
        return made_consistent(self.model, names, unflatten(self.posterior, names, theta))


def from_sampled(
    model: Model,
    groups: Mapping[str, xr.Dataset],
    frame: pd.DataFrame,
    *,
    score: str,
    inputs: Inputs,
    var_names: Sequence[str],
) -> PyMCScorer:
    """The scorer of a model that was sampled on ``frame``. It keeps no variable of the rows."""
    if not callable(inputs):
        raise ParameterError('inputs must be a function, such as lambda t: {"X": t[columns]}.')
    given, output = groups["posterior"], _variable(model, score, "score")
    named = [_variable(model, name, "var_names") for name in var_names]
    data = _read_inputs(model, inputs, frame.copy(deep=False))
    constant = dict(groups["constant_data"]) if "constant_data" in groups else {}
    sampled = {
        name: np.asarray(constant.get(name, model[name].get_value()), values.dtype)
        for name, values in data.items()
    }
    is_same = _check_rows(sampled, data, len(frame))
    of_rows = {model[name] for name in data}
    kept = [one for one in model.free_RVs if not is_forest(one)]
    for one in model.deterministics:
        by_row = one.name in given and len(frame) in given[one.name].shape[2:]
        if one in named or not (by_row or of_rows & beneath([one], model.free_RVs)):
            kept.append(one)
    posterior = given[[one.name for one in kept if one.name in given]]
    posterior = posterior.assign_coords(chain=given["chain"], draw=given["draw"]).copy(deep=True)
    shape = given.sizes["chain"], given.sizes["draw"]
    for one in named:
        posterior = _with_variable(model, one, posterior, shape)
    for one in random_inputs(model, [output]):
        if is_forest(one) and one.name in given and not named:
            places = Forests(one).places(given[one.name], sampled)
            posterior[places_name(one)] = ("chain", "draw"), places
    scorer = PyMCScorer(model, posterior, score=score, inputs=inputs, var_names=var_names)
    if named:
        scorer(frame.head(_TRIED_ROWS).copy())
        _check_parents(model, list(var_names), posterior)
        warn_of_bounds(model, var_names)
    if is_same and score in given and not any(map(is_forest, model.free_RVs)):
        _check_stored(model, output, given, data)
    return scorer


def _with_variable(
    model: Model, variable: Variable, posterior: xr.Dataset, shape: tuple[int, int]
) -> xr.Dataset:
    """The posterior, with a deterministic that was named only after sampling."""
    inputs = random_inputs(model, [variable])
    if variable.name in posterior or not inputs or any(v.name not in posterior for v in inputs):
        return posterior
    [values] = Batched([variable], inputs)([by_draw(posterior[one.name]) for one in inputs])
    named = model.named_vars_to_dims.get(variable.name) or [None] * variable.ndim
    dims = [dim or f"{variable.name}_dim_{axis}" for axis, dim in enumerate(named)]
    values = values.reshape(*shape, *values.shape[1:])
    return posterior.assign({variable.name: (("chain", "draw", *dims), values)})


def _check_rows(original: dict[str, np.ndarray], data: dict[str, np.ndarray], n: int) -> bool:
    """Whether ``data`` is what was sampled, in any order. As many other rows are a fault."""
    for name, values in data.items():
        sampled = original[name]
        if sampled.shape != values.shape:
            warn(
                f"The model was sampled with {name!r} of shape {sampled.shape}, but inputs(data) "
                f"has {values.shape}. The fit takes data for its training rows, and cannot refuse "
                "any others that are offered as held out. Pass the rows that were sampled on."
            )
            return False
        axis = values.shape.index(n) if n in values.shape else None
        ours, theirs = (np.sort(one.astype(float), axis=axis) for one in (values, sampled))
        if not np.allclose(ours, theirs, rtol=1e-5, atol=1e-5, equal_nan=True):
            raise DataError(
                f"inputs(data) does not give the {name!r} that the model was sampled with. Pass "
                "the training rows, with the same columns, centres and scales."
            )
    return True


def _check_stored(
    model: Model, score: Variable, posterior: xr.Dataset, data: dict[str, np.ndarray]
) -> None:
    inputs, first = random_inputs(model, [score]), posterior.isel(chain=[0], draw=[0])
    if any(one.name not in posterior for one in inputs):
        return
    [ours] = Batched([score], inputs)([by_draw(first[one.name]) for one in inputs], data)
    ours, theirs = (np.sort(one, axis=None) for one in (ours, first[score.name].to_numpy()))
    if ours.shape != theirs.shape or np.abs(ours - theirs).max() > 1e-4 * np.abs(theirs).max():
        raise ParameterError(
            f"The model does not give the {score.name!r} that idata holds. Pass the model that was "
            "sampled, and check that inputs keeps each row's values together."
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
            f"of this model. Name the coefficients that they are computed from, or {_IN_SCORES}."
        )
