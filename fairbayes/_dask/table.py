"""A Dask DataFrame as a ``Table``, whose blocks are its partitions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np
import pandas as pd

from fairbayes._dask.graphs import Collection, side_by_side
from fairbayes._dask.passes import reduce_parts
from fairbayes._dask.stamps import check_stamp, stamp
from fairbayes.errors import DataError

if TYPE_CHECKING:
    import dask.dataframe as dd
    from dask.delayed import Delayed

_Result = TypeVar("_Result")
_Stamps = dict[int, np.ndarray]


@dataclass(frozen=True, eq=False)
class DaskTable:
    """Some ``columns`` of ``frame``, or all. Its passes are ``shown`` even if no bar is open."""

    frame: dd.DataFrame
    shown: bool = False
    columns: Sequence[Hashable] = ()
    # A first pass fixes the partitions, so that every later one meets the same, and checks them.
    fixed: list[Delayed] | None = None
    stamps: Mapping[int, np.ndarray] | None = None

    in_memory: ClassVar[bool] = False
    name: ClassVar[str] = "a Dask table"

    @property
    def empty(self) -> pd.DataFrame:
        return self._narrowed._meta

    @property
    def n_blocks(self) -> int:
        return len(self._parts)

    def with_columns(self, columns: Sequence[Hashable]) -> DaskTable:
        return DaskTable(self.frame, self.shown, columns)

    def reduce(
        self,
        summarise: Callable[[int, pd.DataFrame], _Result | None],
        merge: Callable[[list[_Result]], _Result],
        what: str = "Reading the rows",
    ) -> _Result:
        each = partial(_checked, summarise, self.stamps)
        return reduce_parts(self._parts, each, merge, what, shown=self.shown)

    def first_pass(
        self,
        summarise: Callable[[int, pd.DataFrame], _Result],
        merge: Callable[[list[_Result]], _Result],
        what: str,
    ) -> tuple[_Result, DaskTable]:
        each, merged = partial(_stamped, summarise), partial(_merge_stamped, merge)
        result, stamps = self.reduce(each, merged, what)
        return result, replace(self, fixed=self._parts, stamps=stamps)

    def map(
        self,
        function: Callable[[pd.DataFrame, int], np.ndarray | pd.DataFrame],
        like: pd.Series | pd.DataFrame,
        *,
        counting: bool = False,
        one_to_one: bool = True,
    ) -> Collection:
        from fairbayes._dask.steps import map_rows, partition_bounds

        meta = like.set_axis(self.frame._meta.index)
        each = _OfPartition(function, meta)
        if not one_to_one:
            return self._narrowed.map_partitions(each, meta=meta)
        if not counting:
            return map_rows(self._narrowed, each, meta=meta)
        # With fewer columns Dask would join small files, and the rows' bounds could be lost.
        return map_rows(self.frame, each, partition_bounds(self.frame), meta=meta)

    @staticmethod
    def joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
        from dask.dataframe.dispatch import concat

        # As in compute(), it unites the partitions' categories, where pandas would make them text.
        return concat(frames, uniform=True)

    @property
    def _narrowed(self) -> dd.DataFrame:
        return self.frame[list(self.columns)] if self.columns else self.frame

    @cached_property
    def _parts(self) -> list[Delayed]:
        return self.fixed or side_by_side([self._narrowed])


def reduce_collections(
    collections: Sequence[Collection],
    summarise: Callable[..., _Result | None],
    merge: Callable[[list[_Result]], _Result],
) -> _Result:
    """One pass: ``merge`` of ``summarise`` of each partition's part of every collection."""
    each = partial(_unnumbered, summarise)
    return reduce_parts(side_by_side(collections), each, merge, "Reading the rows")


def _unnumbered(
    summarise: Callable[..., _Result], number: int, *parts: pd.DataFrame | pd.Series
) -> _Result | None:
    return summarise(*parts) if any(map(len, parts)) else None


def _checked(
    summarise: Callable[[int, pd.DataFrame], _Result | None],
    stamps: Mapping[int, np.ndarray] | None,
    number: int,
    frame: pd.DataFrame,
) -> _Result | None:
    if stamps is not None:
        check_stamp(frame, stamps.get(number, np.zeros(1)))
    return summarise(number, frame) if len(frame) else None


def _stamped(
    summarise: Callable[[int, pd.DataFrame], _Result], number: int, frame: pd.DataFrame
) -> tuple[_Result, _Stamps]:
    return summarise(number, frame), {number: stamp(frame)}


def _merge_stamped(
    merge: Callable[[list[_Result]], _Result], parts: list[tuple[_Result, _Stamps]]
) -> tuple[_Result, _Stamps]:
    stamps = {number: one for _, own in parts for number, one in own.items()}
    return merge([result for result, _ in parts]), stamps


@dataclass(frozen=True, eq=False)
class _OfPartition:
    """``function`` of a partition, in the form of ``meta``."""

    function: Callable[[pd.DataFrame, int], np.ndarray | pd.DataFrame]
    meta: pd.Series | pd.DataFrame

    def __call__(
        self, frame: pd.DataFrame, bounds: pd.Series | None = None
    ) -> pd.Series | pd.DataFrame:
        first, end = (0, len(frame)) if bounds is None else bounds.iloc[[0, -1]]
        if end - first != len(frame):
            raise DataError(
                "Dask divided the table in two ways, so these rows' positions in it are not known. "
                "Compute all the decisions, or one partition at a time."
            )
        if not len(frame):
            return self.meta.set_axis(frame.index)
        values = self.function(frame, first)
        if isinstance(values, pd.DataFrame):
            return values
        return pd.Series(values, index=frame.index, name=self.meta.name, dtype=self.meta.dtype)
