"""The part of a saved fit that stands for the user's code, and the check of the code given back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fairbayes._base.messages import listed, plain
from fairbayes._base.rows import Rows
from fairbayes._design.design import Design
from fairbayes._design.schema import Schema
from fairbayes._model.state import FitState, Recipe
from fairbayes._model.storage.manifest import each, get, require
from fairbayes._sources.design import (
    ExternalDesign,
    ExternalSchema,
    Subspace,
    columns_named,
    group_means,
    with_design,
)
from fairbayes._sources.probing import agree, read_made_up
from fairbayes._sources.scorers import FunctionScorer, ScoreFunction, Scorer, run
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    import bambi
    import pymc
    import xarray as xr

    from fairbayes._pymc.scorer import Inputs

_NEEDS = {"scores": ("scores",), "pymc": ("model", "inputs"), "bambi": ("model",)}
_SAME_CODE = "Pass the code that the fit was made with, with the same draws and constants."


@dataclass(frozen=True)
class Code:
    """What ``load`` was given."""

    scores: ScoreFunction | None
    model: pymc.Model | bambi.Model | None
    inputs: Inputs | None

    def require(self, kind: str | None) -> None:
        given = tuple(name for name, value in vars(self).items() if value is not None)
        if kind is None and given:
            raise ParameterError(f"This fit is of a formula, and needs no code. Drop {given[0]}=.")
        if kind is not None and given != _NEEDS[kind]:
            arguments = ", ".join(f"{name}=..." for name in _NEEDS[kind])
            raise ParameterError(
                f"This fit came from fb.from_{kind}, and a saved fit holds no code. Give it back "
                f"in Python, with fb.load(path, {arguments})."
            )


def _coords(dataset: xr.Dataset) -> dict[str, list[Any]]:
    """Each dimension's labels, as the text and numbers that JSON and netCDF both hold."""
    labelled = (str(dim) for dim in dataset.dims if dim in dataset.coords)
    return {dim: [plain(label) for label in dataset[dim].to_numpy()] for dim in labelled}


def _storable(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.drop_vars(list(dataset.coords)).assign_coords(_coords(dataset))


def write_source(
    fit: FitState, design: ExternalDesign, groups: dict[str, xr.Dataset]
) -> tuple[dict[str, Any], dict[str, xr.Dataset]]:
    """The manifest's ``source``, and the file's groups with those that it adds."""
    import xarray as xr

    scorer, span, draws = design.scorer, design.span, ("chain", "draw", "coef")
    arrays: dict[str, Any] = {
        "unprojected": (draws, fit.sample.theta),
        "theta": (draws, fit.theta),
        "group_means": (("group", "coef_or_offset"), design.group_means),
    }
    try:
        example = run(scorer, design.example, design.shape)
        arrays["example"] = (("example_chain", "example_draw", "example_row"), example)
    except Exception:  # The code may refuse values that no real row combines. Then rows check it.
        pass
    if span is not None:
        arrays["combinations"] = (("sample", "direction_or_offset"), span.combinations)
        arrays["steps"] = (("coef",), span.steps)
    stored: dict[str, object] = {
        "kind": scorer.kind,
        "options": dict(scorer.options),
        "var_names": list(scorer.var_names),
        "inputs": list(design.inputs),
        "shape": list(design.shape),
        "names": design.names,
        "made_up_rows": design.made_up,
        "span": span and {"correction": span.formula, "variance_kept": span.kept},
        "variables": None,
    }
    if (own := scorer.posterior) is not None:
        groups = {**groups, "model_posterior": own.drop_attrs(deep=False)}
        stored["variables"] = {name: list(values.dims) for name, values in own.items()}
        stored["coords"] = _coords(own)
    groups = {name: _storable(dataset) for name, dataset in groups.items()}
    return stored, {**groups, "source": xr.Dataset(arrays)}


@dataclass(frozen=True, eq=False)
class StoredSource:
    """A file's ``source``, checked. Nothing of the user's is called until :meth:`attach`."""

    kind: str
    options: dict[str, str]
    var_names: tuple[str, ...]
    posterior: xr.Dataset | None
    example: np.ndarray | None
    fields: dict[str, Any]

    @property
    def size(self) -> int:
        return len(self.fields["columns"])

    def attach(self, recipe: Recipe, code: Code, has_rows: bool) -> Recipe:
        """The recipe with the user's code in it, if that gives the stored scores."""
        design = ExternalDesign(scorer=self._scorer(code, recipe.schema), **self.fields)
        if self.example is not None:
            if not agree(run(design.scorer, design.example), self.example):
                raise ParameterError(
                    f"This code does not give the fit's stored scores. {_SAME_CODE}"
                )
        elif not has_rows:
            raise ParameterError(
                "This fit's code could not score the made-up rows by which it would be known "
                "again. Also pass the training rows, as data=, to check it on those."
            )
        return replace(recipe, schema=with_design(ExternalSchema, recipe.schema, design))

    def _scorer(self, code: Code, schema: Schema) -> Scorer:
        if code.scores is not None:
            return FunctionScorer(code.scores)
        from fairbayes._pymc.bambi_scorer import BambiScorer
        from fairbayes._pymc.scorer import PyMCScorer

        assert self.posterior is not None
        if code.inputs is not None:
            score, names = self.options["score"], self.var_names
            return PyMCScorer(
                code.model, self.posterior, score=score, inputs=code.inputs, var_names=names
            )
        positive = schema.labels.positive if schema.labels else None
        scorer = BambiScorer(code.model, self.posterior, positive=positive)
        if (scorer.var_names, scorer.options) != (self.var_names, self.options):
            raise ParameterError(
                f"The fit has the terms {listed(self.var_names, 12)} and the "
                f"{self.options['link']} link, and this model differs. {_SAME_CODE}"
            )
        return scorer


def read_source(
    stored: dict[str, Any], arrays: dict[str, np.ndarray], schema: Schema
) -> StoredSource:
    """``schema`` holds the correction's design, or an intercept."""
    import xarray as xr

    kind, names = get(stored, "kind", str), each(stored, "names", str)
    shape, inputs = each(stored, "shape", int), each(stored, "inputs", str)
    require(kind in _NEEDS and len(shape) == 2 and inputs, "its source is unknown")
    made_up, means = get(stored, "made_up_rows", str), arrays["source/group_means"]
    require(tuple(read_made_up(made_up).columns) == inputs, "its made-up rows lack a column")
    require(means.shape == (len(schema.group_names) or 1, len(names) + 1), "its means are ragged")
    about, posterior = get(stored, "span", dict, type(None)), None
    if kind != "scores":
        variables = get(stored, "variables", dict).items()
        posterior = xr.Dataset(
            {name: (dims, arrays[f"model_posterior/{name}"]) for name, dims in variables},
            get(stored, "coords", dict),
        )
    options, var_names = get(stored, "options", dict), each(stored, "var_names", str)
    require(bool(var_names) == (about is None), "it does not say what a projection moves")
    for key in {"pymc": ["score"], "bambi": ["link"]}.get(kind, ()):
        get(options, key, str)
    fields = {
        "factors": schema.design.factors,
        "columns": columns_named(list(names)),
        "inputs": inputs,
        "shape": shape,
        "made_up": made_up,
        "subspace": about
        and _read_span(about, arrays, schema.design, shape[0] * shape[1], len(names)),
        "group_means": means,
    }
    return StoredSource(kind, options, var_names, posterior, arrays.get("source/example"), fields)


def _read_span(
    stored: dict[str, Any], arrays: dict[str, np.ndarray], design: Design, draws: int, size: int
) -> Subspace:
    formula = get(stored, "correction", str, type(None))
    span = Subspace(
        combinations=arrays["source/combinations"],
        correction=None if formula is None else design,
        formula=formula,
        steps=arrays["source/steps"],
        kept=get(stored, "variance_kept", float),
    )
    directions = size - (0 if formula is None else len(design.columns))
    fits = span.combinations.shape == (draws, directions + 1) and span.steps.shape == (size,)
    finite = np.isfinite(span.combinations).all() and (span.steps > 0).all()
    require(fits and finite, "its directions do not suit its draws")
    return span


def check_on_rows(design: ExternalDesign, rows: Rows) -> None:
    if not agree(group_means(rows), design.group_means):
        raise ParameterError(
            f"This code does not score the training rows as the fit's did. {_SAME_CODE}"
        )
