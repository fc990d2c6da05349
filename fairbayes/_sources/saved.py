"""The part of a saved fit that stands for the user's code.

docs/reference/file-format.md defines it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from msgspec import Meta

from fairbayes._base.messages import plain
from fairbayes._base.records import Arrays, Finite, Positive, Record, require
from fairbayes._design.design import Design
from fairbayes._sources.design import ExternalDesign, Subspace
from fairbayes._sources.levels import Level
from fairbayes._sources.link import LinkName
from fairbayes._sources.probing import read_made_up
from fairbayes._sources.scorers import ScorerKind, run

if TYPE_CHECKING:
    import xarray as xr


class SavedSubspace(Record, frozen=True):
    correction: str | None
    variance_kept: Finite


class SavedReading(Record, frozen=True):
    """How the model's score is read. ``link`` is None if it gives no probabilities."""

    sign: Literal[1, -1]
    link: LinkName | None
    tilt: Positive


class SavedSource(Record, frozen=True):
    """``reading`` and ``levels`` are None in a file of format 2, and are found on loading it."""

    kind: ScorerKind
    options: dict[str, str]
    var_names: tuple[str, ...]
    inputs: Annotated[tuple[str, ...], Meta(min_length=1)]
    shape: tuple[int, int]
    names: tuple[str, ...]
    made_up_rows: str
    span: SavedSubspace | None
    variables: dict[str, tuple[str, ...]] | None
    coords: dict[str, list[Level]] | None = None
    reading: SavedReading | None = None
    levels: dict[str, tuple[Level, ...]] | None = None

    def __post_init__(self) -> None:
        columns = tuple(read_made_up(self.made_up_rows).columns)
        require(columns == self.inputs, "its made-up rows lack a column")
        is_affine = self.span is None
        require(bool(self.var_names) == is_affine, "it does not say what a projection moves")
        if self.kind != "scores":
            option = "score" if self.kind == "pymc" else "link"
            require(option in self.options, f"its source lacks its {option}")
            require(self.variables is not None, "it lacks the model's variables")


def _coords(dataset: xr.Dataset) -> dict[str, list[Level]]:
    """Each dimension's labels, as the text and numbers that JSON and netCDF both hold."""
    labelled = (str(dim) for dim in dataset.dims if dim in dataset.coords)
    return {dim: [plain(label) for label in dataset[dim].to_numpy()] for dim in labelled}


def _storable(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.drop_vars(list(dataset.coords)).assign_coords(_coords(dataset))


def write_source(
    design: ExternalDesign,
    unprojected: np.ndarray,
    theta: np.ndarray,
    groups: dict[str, xr.Dataset],
) -> tuple[SavedSource, dict[str, xr.Dataset]]:
    """The manifest's ``source``, and the file's groups with those that it adds."""
    import xarray as xr

    scorer, space, link = design.scorer, design.subspace, design.reading.link
    arrays: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
        "unprojected": (("chain", "draw", "coef"), unprojected),
        "theta": (("chain", "draw", "coef"), theta),
        "group_means": (("group", "coef_or_offset"), design.group_means),
    }
    try:
        example = design.reading.sign * run(scorer, design.example, design.shape)
        arrays["example"] = (("example_chain", "example_draw", "example_row"), example)
    except Exception:  # The code may refuse values that no real row combines. Then rows check it.
        pass
    if space is not None:
        arrays["combinations"] = (("sample", "direction_or_offset"), space.combinations)
        arrays["steps"] = (("coef",), space.steps)
    variables = coords = None
    if (own := scorer.posterior) is not None:
        groups = {**groups, "model_posterior": own.drop_attrs(deep=False)}
        variables = {str(name): tuple(map(str, values.dims)) for name, values in own.items()}
        coords = _coords(own)
    saved = SavedSource(
        kind=scorer.kind,
        options=dict(scorer.options),
        var_names=scorer.var_names,
        inputs=design.inputs,
        shape=design.shape,
        names=tuple(design.names),
        made_up_rows=design.made_up,
        span=SavedSubspace(space.formula, space.kept) if space else None,
        variables=variables,
        coords=coords,
        reading=SavedReading(
            design.reading.sign, link.name if link else None, link.tilt if link else 1.0
        ),
        levels=dict(design.levels),
    )
    groups = {name: _storable(dataset) for name, dataset in groups.items()}
    return saved, {**groups, "source": xr.Dataset(arrays)}


def read_posterior(saved: SavedSource, arrays: Arrays) -> xr.Dataset | None:
    """The model's own variables, as they were sampled."""
    import xarray as xr

    if saved.variables is None:
        return None
    variables = saved.variables.items()
    return xr.Dataset(
        {name: (dims, arrays[f"model_posterior/{name}"]) for name, dims in variables}, saved.coords
    )


def read_subspace(saved: SavedSource, arrays: Arrays, design: Design) -> Subspace | None:
    """``design`` is the manifest's: the correction's, or an intercept."""
    if saved.span is None:
        return None
    formula, size = saved.span.correction, len(saved.names)
    space = Subspace(
        combinations=arrays["source/combinations"],
        correction=None if formula is None else design,
        formula=formula,
        steps=arrays["source/steps"],
        kept=saved.span.variance_kept,
    )
    directions = size - (0 if formula is None else len(design.columns))
    shape = saved.shape[0] * saved.shape[1], directions + 1
    fits = space.combinations.shape == shape and space.steps.shape == (size,)
    finite = np.isfinite(space.combinations).all() and (space.steps > 0).all()
    require(fits and finite, "its directions do not suit its draws")
    return space
