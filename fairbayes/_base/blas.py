"""Who uses the cores: the matrix library's threads, or ours in their place."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import LibController, ThreadpoolController

from fairbayes._base.executors import map_in_threads

_T = TypeVar("_T")
_R = TypeVar("_R")
# The threads that share_out may use, as known only to the thread that took them from BLAS.
_TAKEN: ContextVar[int] = ContextVar("taken", default=0)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _allowed() -> int:
    return _TAKEN.get() or max((one.num_threads for one in _blas().lib_controllers), default=1)


def _above_one() -> list[LibController]:
    return [library for library in _blas().lib_controllers if library.num_threads > 1]


def _lower(before: dict[LibController, int]) -> None:
    for library in _above_one():
        before[library] = library.num_threads
        library.set_num_threads(1)


def _restore(before: dict[LibController, int]) -> None:
    for library, count in before.items():
        if library.num_threads == 1:  # any other limit is somebody else's, and newer
            library.set_num_threads(count)
    before.clear()


class _SharedLimit:
    """For libraries with one limit for the process: the first in lowers it, the last restores it.

    Both are done in a thread that then ends. That leaves other libraries as they are, and
    threadpoolctl would ignore the last thread for as long as the first one lived.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: set[object] = set()
        self._before: dict[LibController, int] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        holder = object()
        try:
            with self._lock:
                self._holders.add(holder)
                if _above_one():
                    self._in_new_thread(_lower)
            yield
        finally:
            with self._lock:
                self._holders.discard(holder)
                if self._before and not self._holders:
                    self._in_new_thread(_restore)

    def _in_new_thread(self, change: Callable[[dict[LibController, int]], None]) -> None:
        with ThreadPoolExecutor(1, "fairbayes") as pool:
            pool.submit(change, self._before).result()


_SHARED = _SharedLimit()


@contextmanager
def _own_limit() -> Iterator[None]:
    """For libraries with a limit for each thread, and for one that this thread alone may change."""
    before: dict[LibController, int] = {}
    try:
        _lower(before)
        yield
    finally:
        _restore(before)


@contextmanager
def one_blas_thread(*, sharing: bool = False) -> Iterator[None]:
    """Idle BLAS threads spin, which takes cores from our own; their number also alters sums.

    With ``sharing``, :func:`share_out` may still use as many as BLAS had.
    """
    token = _TAKEN.set(_allowed() if sharing else 1)
    try:
        with _SHARED.held(), _own_limit():
            yield
    finally:
        _TAKEN.reset(token)


def share_out(task: Callable[[_T], _R], arguments: Sequence[_T], what: str) -> list[_R]:
    """``task`` of each argument, in order, for matrix products too small to use several cores.

    It takes no more threads than BLAS may, so a user's limit holds, and a task's own tasks run in
    turn.
    """
    threads = min(_allowed(), len(arguments))
    if threads < 2:
        return map_in_threads(task, arguments, what, 1)
    with one_blas_thread():
        return map_in_threads(task, arguments, what, threads)
