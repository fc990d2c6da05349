"""One pass over delayed partitions: each is summarised, and the workers merge the summaries."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from fairbayes._base.progress import show_step
from fairbayes.errors import DataError

if TYPE_CHECKING:
    from dask.delayed import Delayed

_Result = TypeVar("_Result")
_FAN_IN = 8  # summaries that one task merges: few enough to hold, and enough for a shallow tree
_CONFIGURING = threading.Lock()  # Dask's settings are the whole process's.


def reduce_parts(
    parts: Sequence[Delayed],
    summarise: Callable[..., _Result | None],
    merge: Callable[[list[_Result]], _Result],
    what: str,
    *,
    shown: bool = False,
) -> _Result:
    """``merge`` of ``summarise(number, *part)`` over the partitions, in their order.

    Those without a summary are skipped, and it is an error if there are no others. Progress goes
    to the bar that is open, or else to one of its own if ``shown``.
    """
    import dask

    # As one node of the graph, what the function holds is sent once and not with every task.
    shared = dask.delayed(summarise, traverse=False, pure=False)
    level = leaves = [dask.delayed(_summarise)(shared, i, part) for i, part in enumerate(parts)]
    while len(level) > 1:
        batches = (level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN))
        level = [dask.delayed(_merge)(merge, *batch) for batch in batches]
    with show_step(what, shown=shown) as show:
        result = _compute(level[0], leaves, show)
    if result is None:
        raise DataError("The Dask collection has no rows. Check its filters.")
    return result


def _summarise(
    summarise: Callable[..., _Result], number: int, part: tuple[pd.DataFrame | pd.Series, ...]
) -> _Result:
    try:
        return summarise(number, *part)
    except DataError as error:
        raise DataError(f"In partition {number}: {error}") from None


def _merge(merge: Callable[[list[_Result]], _Result], *summaries: _Result | None) -> _Result | None:
    present = [summary for summary in summaries if summary is not None]
    return merge(present) if present else None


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
    with _CONFIGURING, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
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
