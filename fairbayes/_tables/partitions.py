"""Dask collections, a partition at a time. Only totals and a few rows leave the workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from fairbayes._base.progress import show_step
from fairbayes._base.rows import Rows
from fairbayes.errors import DataError, SamplingError

if TYPE_CHECKING:
    from dask.delayed import Delayed

_Result = TypeVar("_Result")
_FAN_IN = 8
_MOST_FETCHED = 1_000_000  # rows that may leave the workers in a pass


@dataclass(frozen=True, eq=False)
class Passes:
    """Collections that were cut into partitions once, so that every pass meets the same ones.

    Given their ``stamps``, it checks that they have not changed. Progress goes to the bar that
    is open, or else to one of its own if ``shown``.
    """

    parts: list[Delayed]
    shown: bool = False
    stamps: Mapping[int, np.ndarray] | None = None

    @classmethod
    def over(cls, *collections: Any, shown: bool = False) -> Passes:
        return cls(_side_by_side(collections), shown)

    def reduce(
        self,
        summarise: Callable[..., _Result | None],
        merge: Callable[[list[_Result]], _Result],
        what: str = "Reading the rows",
    ) -> _Result:
        """``merge`` of ``summarise(number, *parts)`` over the partitions, in their order.

        Partitions without rows or a summary are skipped, and it is an error if there are no others.
        """
        import dask

        # As one node of the graph, what the function holds is sent once and not with every task.
        shared = dask.delayed(summarise, traverse=False, pure=False)
        level = leaves = [
            dask.delayed(_summarise)(shared, i, part, self._stamp(i))
            for i, part in enumerate(self.parts)
        ]
        while len(level) > 1:
            batches = (level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN))
            level = [dask.delayed(_merge)(merge, *batch) for batch in batches]
        with show_step(what, shown=self.shown) as show:
            result = _compute(level[0], leaves, show)
        if result is None:
            raise DataError("The Dask collection has no rows. Check its filters.")
        return result

    def _stamp(self, number: int) -> np.ndarray | None:
        return None if self.stamps is None else self.stamps.get(number, np.zeros(1))


@dataclass(frozen=True, eq=False)
class Partitions:
    """A Dask DataFrame, with what turns one partition into rows whose groups have fixed names.

    ``sizes`` are the usable rows of each partition that has any, once they have been counted. With
    them, these are ``Blocks`` for the sampler.
    """

    passes: Passes
    to_rows: Callable[[pd.DataFrame], Rows]
    sizes: Mapping[int, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(self.sizes.values())

    @property
    def most_fetched(self) -> float:
        return _MOST_FETCHED if len(self) > _MOST_FETCHED else np.inf

    def map(
        self, task: Callable[[int, Rows], _Result], what: str = "Reading the rows to sample"
    ) -> list[_Result]:
        """``task(index, rows)`` for each partition with usable rows, in their order."""
        places = {number: index for index, number in enumerate(self.sizes)}
        return self.passes.reduce(partial(_listed, task, self.to_rows, places), _chained, what)

    def total(
        self, task: Callable[[Rows], _Result], merge: Callable[[list[_Result]], _Result], what: str
    ) -> _Result:
        """``merge`` of ``task`` of the usable rows, which the workers add up among themselves."""
        return self.passes.reduce(partial(_of_rows, task, self.to_rows), merge, what)

    def sum(self, task: Callable[[Rows], np.ndarray], what: str) -> np.ndarray:
        return self.total(task, partial(reduce, np.add), what)

    def changed(self, change: Callable[[Rows], Rows]) -> Partitions:
        """With ``change`` applied to each partition's rows."""
        return replace(self, to_rows=partial(_changed, change, self.to_rows))


def _listed(
    task: Callable[[int, Rows], _Result],
    to_rows: Callable[[pd.DataFrame], Rows],
    places: Mapping[int, int],
    number: int,
    frame: pd.DataFrame,
) -> list[_Result]:
    return _chained([[task(places[number], to_rows(frame))]]) if number in places else []


def _chained(lists: list[list[_Result]]) -> list[_Result]:
    results = list(chain.from_iterable(lists))
    parts = chain.from_iterable(one if isinstance(one, tuple) else [one] for one in results)
    if sum(len(part) for part in parts if isinstance(part, Rows)) > _MOST_FETCHED:
        raise SamplingError(
            f"Sampling would take more than {_MOST_FETCHED:,} rows from the workers, since so many "
            "each bear on the posterior by themselves. Rare levels, very rare outcomes or classes "
            "that a predictor separates can cause this. Use fewer or coarser predictors."
        )
    return results


def _of_rows(
    task: Callable[[Rows], _Result],
    to_rows: Callable[[pd.DataFrame], Rows],
    number: int,
    frame: pd.DataFrame,
) -> _Result | None:
    return task(rows) if len(rows := to_rows(frame)) else None


def _changed(
    change: Callable[[Rows], Rows], to_rows: Callable[[pd.DataFrame], Rows], frame: pd.DataFrame
) -> Rows:
    return change(to_rows(frame))


def is_dask(values: object) -> bool:
    """Whether ``values`` is a Dask DataFrame or Series. It does not import Dask."""
    return hasattr(type(values), "__dask_graph__") and hasattr(type(values), "map_partitions")


def reduce_partitions(
    collections: Sequence[Any], summarise: Callable[..., Any], merge: Callable[[list[Any]], Any]
) -> Any:
    """One pass: ``merge`` of ``summarise`` of each partition's part of every collection."""
    return Passes.over(*collections).reduce(partial(unnumbered, summarise), merge)


def unnumbered(summarise: Callable[..., _Result], number: int, *parts: Any) -> _Result:
    """For a summary that does not depend on which partition it is of."""
    return summarise(*parts)


@np.errstate(over="ignore", invalid="ignore")
def stamp(frame: pd.DataFrame) -> np.ndarray:
    """Its length and its numbers' sums of squares, which are quick and ignore the rows' order."""
    numeric = (column for _, column in frame.items() if column.dtype.kind in "biuf")
    values = (column.to_numpy(np.float64, na_value=np.nan) for column in numeric)
    return np.array([len(frame), *(one @ one for one in values)] if len(frame) else [0])


def _compute(root: Delayed, leaves: list[Delayed], show: Callable[[float], None]) -> Any:
    """On the scheduler in force, showing the share of the ``leaves`` that is done."""
    import dask

    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    if not hasattr(client, "compute"):
        waiting = {leaf.key for leaf in leaves}

        def finished(key: object, *state: object) -> None:
            waiting.discard(key)
            show(1 - len(waiting) / len(leaves))

        return root.compute(callbacks=[(None, None, None, finished, None)])
    from dask.distributed import as_completed

    # Draws and hashes are sent once, in the graph: scattered, they would be lost with a worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        # A future of a leaf itself would keep its summary in a worker's memory.
        result, *marks = client.compute([root, *map(dask.delayed(id), leaves)])
    try:
        for done, mark in enumerate(as_completed(marks), 1):
            if mark.status != "finished":
                break
            show(done / len(leaves))
        return result.result()
    finally:
        for future in (result, *marks):
            future.release()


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


def _summarise(
    summarise: Callable[..., Any], number: int, parts: tuple[Any, ...], before: np.ndarray | None
) -> Any:
    try:
        if before is not None:
            now = stamp(*parts)
            if now.shape != before.shape or not np.allclose(now, before, 1e-9, 0, equal_nan=True):
                raise DataError(
                    "The rows have changed since the model first read them. Train on files that "
                    "stay as they are, or on table.persist()."
                )
        return summarise(number, *parts) if any(len(part) for part in parts) else None
    except DataError as error:
        raise DataError(f"In partition {number}: {error}") from None


def _merge(merge: Callable[[list[Any]], Any], *summaries: Any) -> Any:
    present = [summary for summary in summaries if summary is not None]
    return merge(present) if present else None
