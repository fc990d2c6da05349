"""Checked rows that stay where their table lies, to be read a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from typing import TypeVar

import numpy as np
import pandas as pd

from fairbayes._base.rows import Rows
from fairbayes._tables.table import Table
from fairbayes.errors import SamplingError

_Result = TypeVar("_Result")
_MOST_FETCHED = 1_000_000  # rows that may leave the workers in a pass


@dataclass(frozen=True, eq=False)
class Partitions:
    """A table, with what turns one partition into rows whose groups have fixed names.

    ``sizes`` are the usable rows of each partition that has any, once they have been counted. With
    them, these are ``Blocks`` for the sampler.
    """

    table: Table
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
        return self.table.reduce(partial(_listed, task, self.to_rows, places), _chained, what)

    def total(
        self, task: Callable[[Rows], _Result], merge: Callable[[list[_Result]], _Result], what: str
    ) -> _Result:
        """``merge`` of ``task`` of the usable rows, which the workers add up among themselves."""
        return self.table.reduce(partial(_of_rows, task, self.to_rows), merge, what)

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
