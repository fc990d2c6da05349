"""The kinds of value that users pass."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike


class Frame(Protocol):
    """A table of pandas, polars or another library. None of those libraries need be installed."""

    @property
    def columns(self) -> object: ...


FilePath: TypeAlias = str | os.PathLike[str]
Vector: TypeAlias = ArrayLike | Iterable[object]
"""One value for each row."""
GroupColumns: TypeAlias = Vector | Frame | Mapping[str, Vector]
"""Each row's group, or several columns for their intersections."""
Chances: TypeAlias = Frame | Mapping[str, Vector]
"""Each row's chance of each group, in a column named after that group."""
TableLike: TypeAlias = Frame | Mapping[str, Vector] | Sequence[object] | np.ndarray | FilePath
Label: TypeAlias = bool | int | float | str | np.generic
GroupName: TypeAlias = Label | tuple[Label, ...]
"""A tuple names an intersection."""
UnknownValues: TypeAlias = Label | Sequence[Label | None] | None
"""The groups' values that mean "not known". None among them stands for a missing one."""
NormLike: TypeAlias = str | ArrayLike
