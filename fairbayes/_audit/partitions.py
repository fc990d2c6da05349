"""Dask collections, a partition at a time. Only totals leave the workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fairbayes._rows import Rows
from fairbayes.errors import DataError

_FAN_IN = 8


@dataclass(frozen=True, eq=False)
class Partitions:
    """A Dask DataFrame, with what turns one partition into rows whose groups have fixed names."""

    frame: Any
    to_rows: Callable[[pd.DataFrame], Rows]


def is_dask(values: Any) -> bool:
    """Whether ``values`` is a Dask DataFrame or Series. It does not import Dask."""
    return hasattr(type(values), "__dask_graph__") and hasattr(type(values), "map_partitions")


def reduce_partitions(
    collections: Sequence[Any], summarise: Callable[..., Any], merge: Callable[[list[Any]], Any]
) -> Any:
    """``merge`` of ``summarise`` of each partition's part of every collection.

    Partitions without rows are skipped, and it is an error if there are no others.
    """
    import dask

    if len({collection.npartitions for collection in collections}) > 1:
        raise DataError(
            "The Dask collections have different numbers of partitions, so their rows cannot be "
            "paired. Take them all from one Dask DataFrame."
        )
    # As one node of the graph, whatever the function holds is sent once and not with every task.
    shared = dask.delayed(summarise, traverse=False, pure=False)
    parts = zip(*(collection.to_delayed() for collection in collections), strict=True)
    level = [dask.delayed(_summarise)(shared, i, *part) for i, part in enumerate(parts)]
    while len(level) > 1:
        batches = (level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN))
        level = [dask.delayed(_merge)(merge, *batch) for batch in batches]
    result = level[0].compute()
    if result is None:
        raise DataError("The Dask collection has no rows. Check its filters.")
    return result


def _summarise(summarise: Callable[..., Any], number: int, *parts: Any) -> Any:
    if not any(len(part) for part in parts):
        return None
    try:
        return summarise(*parts)
    except DataError as error:
        raise DataError(f"In partition {number}: {error}") from None


def _merge(merge: Callable[[list[Any]], Any], *summaries: Any) -> Any:
    present = [summary for summary in summaries if summary is not None]
    return merge(present) if present else None
