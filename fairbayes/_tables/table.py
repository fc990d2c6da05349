"""Rows wherever they lie: in memory as one block, or with Dask's workers as many."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd

from fairbayes._base.types import TableLike
from fairbayes._dask import graphs
from fairbayes._dask.table import DaskTable, reduce_collections
from fairbayes.errors import DataError

_Result = TypeVar("_Result")
Lazy: TypeAlias = graphs.Collection
"""A table or a column that is not in memory."""
ELSEWHERE = DaskTable.name
"""What messages call such a table."""


class Table(Protocol):
    """Rows in blocks. Tasks may be sent to where the blocks are, so they must pickle."""

    in_memory: ClassVar[bool]

    @property
    def empty(self) -> pd.DataFrame:
        """Its columns and their types, without rows."""

    @property
    def n_blocks(self) -> int: ...

    def with_columns(self, columns: Sequence[Hashable]) -> Table:
        """A table that need read no other columns than these."""

    def reduce(
        self,
        summarise: Callable[[int, pd.DataFrame], _Result | None],
        merge: Callable[[list[_Result]], _Result],
        what: str = ...,
    ) -> _Result:
        """One pass: ``merge`` of ``summarise(number, block)``, in the blocks' order.

        Blocks without rows or a summary are skipped, and it is an error if there are no others.
        ``merge`` may be given its own results. ``what`` names the pass in a progress bar.
        """

    def first_pass(
        self,
        summarise: Callable[[int, pd.DataFrame], _Result],
        merge: Callable[[list[_Result]], _Result],
        what: str,
    ) -> tuple[_Result, Table]:
        """:meth:`reduce`, and a table whose passes refuse rows that have changed since."""

    def map(
        self,
        function: Callable[[pd.DataFrame, int], np.ndarray | pd.DataFrame],
        like: pd.Series | pd.DataFrame,
        *,
        counting: bool = False,
        one_to_one: bool = True,
    ) -> np.ndarray | pd.DataFrame | Lazy:
        """``function(block, first)`` of each block: at once in memory, and otherwise lazily.

        ``like`` is a lazy result without rows. If ``counting``, ``first`` is the position of the
        block's first row. A result that is ``one_to_one`` can be assigned back to the table.
        """

    @staticmethod
    def joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
        """Rows that were taken from its blocks, as one frame."""


@dataclass(frozen=True, eq=False)
class MemoryTable:
    frame: pd.DataFrame

    in_memory: ClassVar[bool] = True
    n_blocks = 1

    @property
    def empty(self) -> pd.DataFrame:
        return self.frame.iloc[:0]

    def with_columns(self, columns: Sequence[Hashable]) -> MemoryTable:
        return self

    def reduce(
        self,
        summarise: Callable[[int, pd.DataFrame], _Result | None],
        merge: Callable[[list[_Result]], _Result],
        what: str = "",
    ) -> _Result:
        result = summarise(0, self.frame) if len(self.frame) else None
        if result is None:
            raise DataError("The table has no rows. Check the file, or the filter that made it.")
        return result

    def first_pass(
        self,
        summarise: Callable[[int, pd.DataFrame], _Result],
        merge: Callable[[list[_Result]], _Result],
        what: str,
    ) -> tuple[_Result, MemoryTable]:
        return self.reduce(summarise, merge, what), self

    def map(
        self,
        function: Callable[[pd.DataFrame, int], np.ndarray | pd.DataFrame],
        like: pd.Series | pd.DataFrame,
        *,
        counting: bool = False,
        one_to_one: bool = True,
    ) -> np.ndarray | pd.DataFrame:
        return function(self.frame, 0)

    @staticmethod
    def joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(frames)


def is_lazy(values: object) -> bool:
    """Whether a table or a column stays where it is, to be read a block at a time."""
    return graphs.is_collection(values)


def has_no_fixed_order(values: object) -> bool:
    """Whether a column's rows may come in another order each time that it is computed."""
    return graphs.is_shuffled(values)


def as_table(
    data: TableLike, read: Callable[[TableLike], pd.DataFrame], *, shown: bool = False
) -> Table:
    """``data`` where it lies, if it is lazy; otherwise what ``read`` makes of it."""
    return DaskTable(cast(Lazy, data), shown) if is_lazy(data) else MemoryTable(read(data))


def reduce_columns(
    columns: Sequence[Lazy],
    summarise: Callable[..., _Result | None],
    merge: Callable[[list[_Result]], _Result],
) -> _Result:
    """One pass over lazy columns: ``merge`` of ``summarise`` of each block's part of them all."""
    return reduce_collections(columns, summarise, merge)
