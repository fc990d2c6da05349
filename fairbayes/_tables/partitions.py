"""Dask collections, a partition at a time. Only totals leave the workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fairbayes._base.rows import Rows
from fairbayes.errors import DataError

_FAN_IN = 8


@dataclass(frozen=True, eq=False)
class Partitions:
    """A Dask DataFrame, with what turns one partition into rows whose groups have fixed names."""

    frame: Any
    to_rows: Callable[[pd.DataFrame], Rows]


def is_dask(values: object) -> bool:
    """Whether ``values`` is a Dask DataFrame or Series. It does not import Dask."""
    return hasattr(type(values), "__dask_graph__") and hasattr(type(values), "map_partitions")


def reduce_partitions(
    collections: Sequence[Any], summarise: Callable[..., Any], merge: Callable[[list[Any]], Any]
) -> Any:
    """``merge`` of ``summarise`` of each partition's part of every collection.

    Partitions without rows are skipped, and it is an error if there are no others.
    """
    import dask

    # As one node of the graph, whatever the function holds is sent once and not with every task.
    shared = dask.delayed(summarise, traverse=False, pure=False)
    parts = _side_by_side(collections)
    level = [dask.delayed(_summarise)(shared, i, part) for i, part in enumerate(parts)]
    while len(level) > 1:
        batches = (level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN))
        level = [dask.delayed(_merge)(merge, *batch) for batch in batches]
    result = level[0].compute()
    if result is None:
        raise DataError("The Dask collection has no rows. Check its filters.")
    return result


def _side_by_side(collections: Sequence[Any]) -> list[Any]:
    """For each partition, a delayed tuple of every collection's part of it.

    Dask's optimiser may give each column a shuffle of its own, and so its own order of rows. So
    only the table that they share is optimised, and what takes them from it runs as written.
    """
    first, *others = _from_one_table(collections)
    if any(other.npartitions != first.npartitions for other in others):
        raise DataError(
            "The Dask collections have different numbers of partitions, so their rows cannot be "
            "paired. Take them all from one Dask DataFrame."
        )
    options = {"meta": (None, object), "enforce_metadata": False, "align_dataframes": False}
    return first.map_partitions(_together, *others, **options).to_delayed(optimize_graph=False)


def _together(*parts: Any) -> tuple[Any, ...]:
    return parts


def _from_one_table(collections: Sequence[Any]) -> Sequence[Any]:
    """The collections, taken from one optimised copy of the last step that all come through."""
    from dask.dataframe.dask_expr import new_collection
    from dask.dataframe.dask_expr._expr import Projection

    ends = [collection.expr for collection in collections]
    for source in _steps(ends[:1]):
        later = _steps(ends, stop=source._name)
        if all(step.dependencies() for step in later):
            break
    else:
        return collections
    table = new_collection(source)
    readers = [s for s in later if any(d._name == source._name for d in s.dependencies())]
    is_whole = any(end._name == source._name for end in ends)
    if table.ndim == 2 and not is_whole and all(isinstance(s, Projection) for s in readers):
        needed = {column for reader in readers for column in reader.columns}
        table = table[[column for column in table.columns if column in needed]]
    fixed = table.optimize().expr
    return [new_collection(end.substitute(source, fixed)) for end in ends]


def _steps(ends: list[Any], stop: str | None = None) -> list[Any]:
    """The Dask expressions that lead to ``ends``, the nearest first, back to the one named."""
    found, queue = {}, list(ends)
    for step in queue:
        if step._name != stop and step._name not in found:
            found[step._name] = step
            queue.extend(step.dependencies())
    return list(found.values())


def _summarise(summarise: Callable[..., Any], number: int, parts: tuple[Any, ...]) -> Any:
    if not any(len(part) for part in parts):
        return None
    try:
        return summarise(*parts)
    except DataError as error:
        raise DataError(f"In partition {number}: {error}") from None


def _merge(merge: Callable[[list[Any]], Any], *summaries: Any) -> Any:
    present = [summary for summary in summaries if summary is not None]
    return merge(present) if present else None
