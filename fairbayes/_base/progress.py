"""A progress bar on standard error, or in the notebook."""

from __future__ import annotations

import multiprocessing
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any, TypeVar, cast

_T = TypeVar("_T")
_OPEN: ContextVar[Bar | None] = ContextVar("bar", default=None)
_QUIET_SECONDS = 2.0  # that a step may take without a word


class Bar:
    """A context manager that shows one phase at a time, and does nothing if not ``shown``.

    One that is ``late`` appears only after a wait, and leaves no trace.
    """

    def __init__(self, shown: bool, *, late: bool = False) -> None:
        self._progress: Any = None
        self._description = ""
        self._timer: threading.Timer | None = None
        if shown:
            from rich import progress
            from rich.console import Console

            self._progress = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                redirect_stdout=False,
                transient=late,
            )
            self._task = self._progress.add_task("", total=None)
            self._timer = threading.Timer(_QUIET_SECONDS, self._progress.start) if late else None

    def __enter__(self) -> Bar:
        self._token = _OPEN.set(self)
        if self._timer is not None:
            self._timer.start()
        elif self._progress is not None:
            self._progress.start()
        return self

    def __exit__(self, *error: object) -> None:
        _OPEN.reset(self._token)
        if self._timer is not None:
            self._timer.cancel()
            self._timer.join()
        if self._progress is not None and self._progress.live.is_started:
            self._progress.stop()

    def phase(self, description: str, total: float | None = None) -> None:
        self._description = description
        if self._progress is not None:
            self._progress.update(self._task, description=description, total=total, completed=0)
            self._progress.tasks[0].finished_time = None

    def interject(self, description: str | None) -> None:
        """Show this in place of the phase's description, until it is None."""
        if self._progress is not None:
            self._progress.update(self._task, description=description or self._description)

    def reach(self, completed: float) -> None:
        if self._progress is not None:
            self._progress.update(self._task, completed=completed)

    def advance(self, amount: float = 1) -> None:
        if self._progress is not None:
            self._progress.advance(self._task, amount)


@contextmanager
def show_step(what: str, *, shown: bool) -> Iterator[Callable[[float], None]]:
    """What shows the share of a step that is done: on the open bar, or else on one of its own."""
    if (outer := _OPEN.get()) is not None:
        yield lambda share: outer.interject(f"{what}: {share:.0%}")
        outer.interject(None)
        return
    with Bar(shown) as bar:
        bar.phase(what, 1)
        yield bar.reach


@contextmanager
def show_if_slow(what: str) -> Iterator[None]:
    """A late bar, if someone is watching and no other bar is open, even a hidden one."""
    if _OPEN.get() is not None or not _is_watched():
        yield
        return
    with Bar(True, late=True) as bar:
        bar.phase(what)
        yield


def tracked(items: Iterable[_T], what: str, total: int | None = None) -> Iterator[_T]:
    """The items. If the loop over them is slow, the open bar says what share of them is done."""
    if (bar := _OPEN.get()) is None:
        yield from items
        return
    total = len(cast(Sized, items)) if total is None else total
    due, is_shown = time.monotonic() + _QUIET_SECONDS / 2, False
    for done, item in enumerate(items):
        if (now := time.monotonic()) >= due:
            bar.interject(f"{bar._description} ({what.lower()}: {done / total:.0%})")
            due, is_shown = now + _QUIET_SECONDS / 20, True
        yield item
    if is_shown:
        bar.interject(None)


def _is_watched() -> bool:
    """Workers stay silent, since their bars would write over each other."""
    if threading.current_thread() is not threading.main_thread():
        return False
    if multiprocessing.parent_process() is not None:
        return False
    if "ipykernel" in sys.modules and find_spec("ipywidgets"):
        return True
    return bool(getattr(sys.stderr, "isatty", bool)())
