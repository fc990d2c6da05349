"""Who uses the cores: the matrix library's threads, or ours in their place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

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


@contextmanager
def one_blas_thread(*, sharing: bool = False) -> Iterator[None]:
    """Idle BLAS threads spin, which takes cores from our own; their number also alters sums.

    With ``sharing``, :func:`share_out` may still use as many as BLAS had.
    """
    token = _TAKEN.set(_allowed() if sharing else 1)
    try:
        with _blas().limit(limits=1):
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
