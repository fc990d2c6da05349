"""A progress bar on standard error, or in the notebook."""

from __future__ import annotations

from typing import Any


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
        if self._progress is not None:
            self._progress.start()
        return self

    def __exit__(self, *error: object) -> None:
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
