"""A notion together with the rows on which it is to hold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fairbayes._base.messages import listed
from fairbayes._base.rows import Rows
from fairbayes._base.types import Frame, GroupColumns, Label, Vector
from fairbayes._losses.base import Loss
from fairbayes._tables import columns
from fairbayes.errors import DataError

N = TypeVar("N")  # the notion, whose own module builds on this one


@dataclass(frozen=True, eq=False, repr=False)
class BoundNotion(Generic[N]):
    """What ``notion.on(X, y, groups)`` returns. ``loss`` gives the task, link and error costs."""

    notion: N
    rows: Rows
    loss: Loss
    scale_free: bool | None = None
    columns: tuple[Any, ...] = ()

    def matched(self, names: list[list[str]]) -> BoundNotion[N]:
        """With X's columns in the coefficients' order, if they are named as those are.

        ``names`` holds the names by which each coefficient goes, its fullest first.
        """
        if len(names) != len(self.columns):
            return self
        places: dict[str, set[int]] = {}
        for place, aliases in enumerate(names):
            for alias in aliases:
                places.setdefault(alias.casefold(), set()).add(place)
        found = [
            places.get(column.casefold(), set()) if isinstance(column, str) else set()
            for column in self.columns
        ]
        astray = [i for i, options in enumerate(found) if options and i not in options]
        if not astray:
            return self
        order = [min(options) for options in found if len(options) == 1]
        if len(set(order)) < len(names):
            raise DataError(
                f"Column {self.columns[astray[0]]!r} of X is named as one coefficient, but stands "
                f"in the place of {names[astray[0]][0]!r}. Name or order the columns as "
                f"{listed([aliases[0] for aliases in names])}, or pass X.to_numpy() to "
                "pair them by position."
            )
        rows = replace(self.rows, X=self.rows.X[:, np.argsort(order)])
        return replace(self, rows=rows, columns=())

    def __repr__(self) -> str:
        return f"{self.notion!r} on {len(self.rows):,} rows"


def _design(X: ArrayLike | Frame) -> np.ndarray:
    try:
        design = np.array(X, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"X is not a matrix of numbers ({error}). Pass the design matrix, with categories "
            "coded as the model codes them."
        ) from error
    if design.ndim != 2 or not design.size:
        raise DataError(f"X has shape {design.shape}. Pass a matrix of (rows, coefficients).")
    if not np.isfinite(design).all():
        row, column = np.argwhere(~np.isfinite(design))[0]
        raise DataError(
            f"X has a missing or infinite value (first in row {row}, column {column}). "
            "Fill it, or drop the row."
        )
    return design


def read_rows(
    X: ArrayLike | Frame,
    y: Vector,
    groups: GroupColumns,
    positive: Label | None,
    weights: Vector | None,
    offset: Vector | None,
    *,
    control: GroupColumns | None,
    binary: bool,
) -> Rows:
    """Check and copy the arguments of ``Notion.on``."""
    design = _design(X)
    columns.check_aligned(
        X=X if hasattr(X, "shape") else design,
        y=y,
        groups=groups,
        control=control,
        weights=weights,
        offset=offset,
    )
    coded = columns.in_strata(columns.as_groups(groups, "groups"), control, "control")
    if binary:
        outcome = columns.find_labels(y, positive, "y").encode(y, "y")
    else:
        outcome = np.array(columns.as_numbers(y, "y"))
    return Rows(
        design,
        outcome,
        np.array(columns.as_weights(weights, len(design), "weights")),
        coded,
        None if offset is None else np.array(columns.as_numbers(offset, "offset")),
    )
