"""Steps that keep predictions beside their rows under Dask's optimiser. This imports Dask."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr._cumulative import CumSum
from dask.dataframe.dask_expr._expr import Expr, MapPartitions, Partitions


class _OfEveryColumn(MapPartitions):
    """A map that tells the optimiser which columns it reads.

    Otherwise a table's other readers may get a narrower copy, with a shuffle of its own.
    """

    @property
    def _projection_columns(self) -> list[Any]:
        return list(self.frame.columns)


def map_rows(
    table: dd.DataFrame,
    function: Callable[..., pd.Series | pd.DataFrame],
    *args: Any,
    meta: pd.Series | pd.DataFrame,
) -> dd.Series | dd.DataFrame:
    """``function`` of each partition, as columns that can be assigned back to the table."""
    mapped = table.map_partitions(function, *args, meta=meta, align_dataframes=False)
    return type(mapped)(_OfEveryColumn(*mapped.expr.operands))


class _Bounds(CumSum):
    """A running total that still has the table's partitions when only some are asked for.

    Dask picks partitions of the table before it joins small files, but of a total afterwards.
    """

    def _simplify_up(self, parent: Expr, dependents: Any) -> Expr | None:
        if not isinstance(parent, Partitions):
            return None
        pieces = dd.Series(self).to_delayed(optimize_graph=False)
        return dd.from_delayed([pieces[i] for i in parent.partitions], meta=self._meta).expr


def _extent(frame: pd.DataFrame) -> pd.Series:
    return pd.Series([0, len(frame)], dtype="int64")


def partition_bounds(table: dd.DataFrame) -> dd.Series:
    """For each partition, the positions in the table of its first row and of the next one's.

    They are counted in the same computation as the rows, since Dask divides a table anew for each.
    """
    # Dask is optional, so nothing holds it at the declared version, and an older one miscounts.
    if [int(part) for part in re.findall(r"\d+", dask.__version__)] < [2025, 4, 1]:
        raise ImportError(
            f"Randomized decisions need Dask 2025.4.1 or later, and this is {dask.__version__}. "
            "Run: pip install 'fairbayes[dask]'"
        )
    extents = map_rows(table, _extent, meta=pd.Series([], dtype="int64"))
    return dd.Series(_Bounds(*extents.cumsum().expr.operands))
