"""Run tasks side by side: in threads, on an executor or on a cluster."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, Protocol, TypeAlias, TypeGuard, TypeVar

from fairbayes._base import checks
from fairbayes._base.progress import tracked
from fairbayes.errors import ParameterError

_T = TypeVar("_T")
_R = TypeVar("_R")
_MOST_THREADS = 4


class ClusterClient(Protocol):
    """An executor that can keep data on its workers, such as a ``distributed.Client``."""

    def scatter(self, data: list[object], *, broadcast: bool, hash: bool) -> list[object]: ...

    def submit(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any: ...


ExecutorLike: TypeAlias = Executor | ClusterClient | None


def count_cores(cores: int | None) -> int:
    """``cores``, or every core that this process may use."""
    if cores is not None:
        return checks.count("cores", cores)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_in_threads(
    task: Callable[[_T], _R], arguments: Sequence[_T], what: str, most: int = _MOST_THREADS
) -> list[_R]:
    """``task`` of each argument, in order, for tasks that mostly run outside the interpreter."""
    threads = min(count_cores(None), _MOST_THREADS, most, len(arguments))
    if threads < 2:
        return [task(argument) for argument in tracked(arguments, what)]
    pool = ThreadPoolExecutor(threads, "fairbayes")
    try:
        return list(tracked(pool.map(task, arguments), what, len(arguments)))
    finally:
        pool.shutdown(cancel_futures=True)


def _is_cluster(executor: object) -> TypeGuard[ClusterClient]:
    return hasattr(executor, "scatter") and hasattr(executor, "submit")


def check_executor(executor: ExecutorLike) -> None:
    if not (executor is None or isinstance(executor, Executor) or _is_cluster(executor)):
        raise ParameterError(
            f"executor is {executor!r}. Pass a concurrent.futures.Executor or a Dask Client, "
            "or leave it out to use the local cores."
        )


class Remote:
    """Calls ``function(shared, argument)`` elsewhere. A cluster is sent ``shared`` once."""

    def __init__(self, executor: Executor | ClusterClient, shared: object) -> None:
        check_executor(executor)
        self._executor = executor
        self._shared = shared
        if _is_cluster(executor):
            # A copy on every worker lets the tasks of a lost worker run again on another.
            [self._shared] = executor.scatter([shared], broadcast=True, hash=False)

    def map(
        self,
        function: Callable[[Any, Any], Any],
        arguments: Iterable[Any],
        on_result: Callable[[], None] = lambda: None,
    ) -> list[Any]:
        """The results, in the order of ``arguments``."""
        options = {"pure": False} if _is_cluster(self._executor) else {}
        futures = [
            self._executor.submit(function, self._shared, argument, **options)
            for argument in arguments
        ]
        results = []
        try:
            for future in futures:
                results.append(future.result())
                on_result()
        except BaseException:
            for future in futures:
                future.cancel()
            raise
        return results
