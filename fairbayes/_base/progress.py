"""A progress bar on standard error, or in the notebook."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_OPEN: ContextVar[Bar | None] = ContextVar("bar", default=None)


class Bar:
    """A context manager that shows one phase at a time, and does nothing if not ``shown``."""

    def __init__(self, shown: bool) -> None:
        self._progress: Any = None
        self._description = ""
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
            )
            self._task = self._progress.add_task("", total=None)

    def __enter__(self) -> Bar:
        self._token = _OPEN.set(self)
        if self._progress is not None:
            self._progress.start()
        return self

    def __exit__(self, *error: object) -> None:
        _OPEN.reset(self._token)
        if self._progress is not None:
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
