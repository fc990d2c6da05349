"""A formula's design as a part of a saved fit's manifest, and back."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from fairbayes._base.records import Count, Finite, Positive, Record, require
from fairbayes._design.bases import EXTRAPOLATIONS, MAX_DEGREE
from fairbayes._design.design import Column, Design, Part
from fairbayes._design.expressions import check_tree, columns_in
from fairbayes._design.factors import MAX_EFFECTS, Factor
from fairbayes._design.formula import MAX_COEFFICIENTS

_Degree = Annotated[int, Meta(ge=0, le=MAX_DEGREE)]


class _Number(Record, frozen=True, tag_field="kind", tag="number"):
    """A factor. The fields that the other kinds add are its ``state``."""

    name: str
    expression: dict[str, Any]

    def __post_init__(self) -> None:
        check_tree(self.expression)
        require(columns_in(self.expression), "a term uses no column")


class _Indicator(_Number, frozen=True, tag="indicator"):
    pass


class _Category(_Number, frozen=True, tag="category"):
    levels: list[str]
    pooled: list[str]


class _Grouping(_Category, frozen=True, tag="grouping"):
    pass


class _NaturalSpline(_Number, frozen=True, tag="cr"):
    knots: Annotated[list[Finite], Meta(min_length=2)]
    extrapolation: Literal[EXTRAPOLATIONS]  # type: ignore[valid-type]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(all(a < b for a, b in pairwise(self.knots)), "a spline's knots are not in order")


class _CyclicSpline(_NaturalSpline, frozen=True, tag="cc"):
    pass


class _BSpline(_NaturalSpline, frozen=True, tag="bs"):
    degree: _Degree
    complete: bool


class _Polynomial(_Number, frozen=True, tag="poly"):
    degree: _Degree
    shifts: list[Finite] | None
    norms: list[Finite] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shifts is not None:
            sizes = len(self.shifts), len(self.norms or ())
            require(sizes == (self.degree, self.degree + 1), "a polynomial is incomplete")


SavedFactor = (
    _Number
    | _Indicator
    | _Category
    | _Grouping
    | _NaturalSpline
    | _CyclicSpline
    | _BSpline
    | _Polynomial
)
_KINDS = {kind.__struct_config__.tag: kind for kind in SavedFactor.__args__}


class SavedPart(Record, frozen=True):
    factor: Count
    index: Count
    centre: Finite
    scale: Positive


class SavedColumn(Record, frozen=True):
    name: str
    parts: list[SavedPart]


class SavedDesign(Record, frozen=True):
    factors: list[SavedFactor]
    columns: Annotated[
        list[SavedColumn], Meta(min_length=1, max_length=MAX_COEFFICIENTS + MAX_EFFECTS)
    ]
    learned: tuple[str, ...]


def write_factor(factor: Factor) -> SavedFactor:
    return _KINDS[factor.kind](factor.name, factor.tree, **factor.state)


def read_factor(saved: SavedFactor) -> Factor:
    state = msgspec.structs.asdict(saved)
    name, tree = state.pop("name"), state.pop("expression")
    factor = Factor(name, str(saved.__struct_config__.tag), tree, state)
    most = MAX_EFFECTS if factor.kind == "grouping" else MAX_COEFFICIENTS + 1
    require(factor.width <= most, "a term is too wide")
    return factor


def write_design(design: Design) -> SavedDesign:
    columns = [
        SavedColumn(one.name, [SavedPart(p.factor, p.index, p.centre, p.scale) for p in one.parts])
        for one in design.columns
    ]
    return SavedDesign([write_factor(one) for one in design.factors], columns, design.learned)


def read_design(saved: SavedDesign) -> Design:
    factors = tuple(map(read_factor, saved.factors))

    def part(p: SavedPart) -> Part:
        in_range = p.factor < len(factors) and p.index < factors[p.factor].width
        require(in_range, "a column of its design is out of range")
        return Part(p.factor, p.index, p.centre, p.scale)

    columns = tuple(Column(one.name, tuple(map(part, one.parts))) for one in saved.columns)
    design = Design(factors, columns, saved.learned)
    require(design.n_common <= MAX_COEFFICIENTS, "its design is too wide")
    design.transform()  # Raises if the coefficients cannot be put in the user's units.
    require(all(effect.name for effect in design.effects), "a group effect has no name")
    return design
