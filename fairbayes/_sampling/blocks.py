"""A table as blocks of rows, which is all that the sampler of smooth losses sees of it."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._losses.base import Loss

_Result = TypeVar("_Result")
_BLOCK_VALUES = 2**17  # a block and its products stay in the processor's cache
_LEAST_ROWS = 2048


class Blocks(Protocol):
    """Rows that may lie elsewhere. Tasks can be pickled, and return totals or a few rows."""

    @property
    def most_fetched(self) -> float:
        """The rows that one pass may return."""

    def __len__(self) -> int:
        """The number of rows."""

    def map(self, task: Callable[[int, Rows], _Result]) -> list[_Result]:
        """``task(index, block)`` for each block in order: one pass. Blocks must never change."""


@dataclass(frozen=True, eq=False)
class BlockTarget:
    """The factor exp(-learning_rate * summed loss), for a loss that has a concordance.

    Blocks that lie elsewhere come with the posterior's ``mode``, and a root of its covariance.
    """

    blocks: Blocks
    n: float  # the sum of the weights
    loss: Loss
    learning_rate: float
    mode: tuple[np.ndarray, np.ndarray] | None = None


class InMemory:
    """Slices of one design. Their bounds do not depend on the threads, so neither do any sums."""

    most_fetched = np.inf

    def __init__(self, rows: Rows, pool: Executor) -> None:
        self._rows, self._pool = replace(rows, groups=None), pool

    def __len__(self) -> int:
        return len(self._rows)

    def map(self, task: Callable[[int, Rows], _Result]) -> list[_Result]:
        step = max(_LEAST_ROWS, _BLOCK_VALUES // self._rows.X.shape[1])
        blocks = [self._rows.take(slice(at, at + step)) for at in range(0, len(self), step)]
        return list(self._pool.map(task, range(len(blocks)), blocks))


def join(parts: list[Rows]) -> Rows:
    """Rows laid end to end, without their groups."""
    offsets = [part.offset for part in parts if part.offset is not None]
    return Rows(
        np.concatenate([part.X for part in parts]),
        np.concatenate([part.y for part in parts]),
        np.concatenate([part.weights for part in parts]),
        offset=np.concatenate(offsets) if offsets else None,
    )
