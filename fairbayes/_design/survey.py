"""A lazy table as its census and a bounded sample of its rows, in two passes.

The sample holds every level, group and label, each number's two ends, and enough of each cell to
steer by. Its weights are the rows' own over their chances, and add up to each cell's real total.
So the code for tables in memory can learn a schema from it, given all the rows' means and scales.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairbayes._design.census import CELLS, Census, Questions, Summary, Values, key_of
from fairbayes._design.factors import Factor, measure_rows
from fairbayes._design.schema import Reader, Selection, narrowed
from fairbayes._tables.hashing import hash_table
from fairbayes._tables.memory import RowMemory
from fairbayes._tables.table import Table
from fairbayes._tables.values import spelling_key, text_of
from fairbayes.errors import DataError

# The sample has about so many rows in proportion to the table, and as many shared among the cells.
SAMPLE_ROWS = 100_000
# Of each level and cell it has about so many or more, so that the chance of none is below e^-50.
_LEAST_ROWS = 50


@dataclass(frozen=True, eq=False)
class Survey:
    """``sample`` with its ``weights`` stands for the table, and ``memory`` recognises its rows."""

    table: Table
    reader: Reader
    census: Census
    sample: Selection
    weights: np.ndarray
    memory: RowMemory

    @classmethod
    def of(cls, table: Table, questions: Questions) -> Survey:
        table, count = narrowed(table, questions.reader.roles), partial(Census.of, questions)
        census, table = table.first_pass(count, Census.total, "Checking the rows")
        if not census.sizes:
            raise DataError(census.why_no_rows)
        draw = partial(_Sampled.of, questions, census, SAMPLE_ROWS)
        merge = partial(_Sampled.total, table.joined)
        frame, weights, memory = table.reduce(draw, merge, "Drawing a sample of the rows")
        columns = {name: frame[name] for name in frame.columns}
        codes, cells = questions.classes(columns)[CELLS]
        if len(frame) < memory.sums.rows:
            totals = np.array([census.counts[CELLS][cell][1] for cell in cells])
            weights = weights * (totals / np.bincount(codes, weights))[codes]
            for name in columns.keys() & census.counts.keys():
                columns[name] = _as_usually_spelled(columns[name], census.counts[name])
        sample = Selection(columns, frame.index)
        return cls(table, questions.reader, census, sample, weights * census.scale, memory)

    @property
    def is_whole(self) -> bool:
        return len(self.sample) == self.memory.sums.rows

    def measure(self, factors: Sequence[Factor]) -> list[list[tuple[float, float]]]:
        """The ``Measure`` of all the rows. It takes a pass only for what the census lacks."""
        known = self.census.summaries
        found = {
            i: [known[key_of(factor.tree)]]
            for i, factor in enumerate(factors)
            if factor.kind == "number" and key_of(factor.tree) in known
        }
        if others := {i: factor for i, factor in enumerate(factors) if i not in found}:
            each = partial(_summaries, self.reader, list(others.values()))
            totals = self.table.reduce(each, _total_summaries, "Scaling the predictors")
            found |= dict(zip(others, totals, strict=True))
        return [[(one.mean, one.sd) for one in found[i]] for i in range(len(factors))]

    @contextmanager
    def in_messages(self) -> Iterator[None]:
        """Say of an error that arises here that any numbers of rows in it are the sample's."""
        try:
            yield
        except DataError as error:
            if self.is_whole or str(error).startswith("In partition"):
                raise
            raise DataError(f"In a sample of {len(self.sample):,} rows: {error}") from None


class _Sampled(NamedTuple):
    frame: pd.DataFrame
    weights: np.ndarray
    memory: RowMemory

    @classmethod
    def of(
        cls, questions: Questions, census: Census, size: int, number: int, frame: pd.DataFrame
    ) -> _Sampled | None:
        if number not in census.sizes:
            return None
        selection, weights = questions.reader(frame)
        table, n_rows = selection.table, sum(census.sizes.values())
        classes = questions.classes(table)
        # A heavy row is more likely to be drawn, and a class of few rows is taken whole.
        chances = size * np.maximum(1 / n_rows, weights / census.n)
        for name, (codes, values) in classes.items():
            counts = census.counts.get(name, {})
            if not counts.keys() >= set(values):
                raise DataError(
                    "The labels have changed since the model first read them. Train on files "
                    "that stay as they are, or on table.persist()."
                )
            wanted = max(_LEAST_ROWS, size / len(counts) if name == CELLS else 0)
            per_row, per_weight = wanted / np.array([counts[one] for one in values]).T
            chances = np.maximum(chances, np.maximum(per_row[codes], weights * per_weight[codes]))
        for key, x in questions.numbers(table, classes):
            if (summary := census.summaries.get(key)) and summary.least[1] == number:
                chances[x.argmin()] = 1
            if summary and summary.most[1] == number:
                chances[x.argmax()] = 1
        # Not the user's seed: a model is the same whenever it is built.
        rng = np.random.default_rng([number, size])
        drawn = np.flatnonzero(rng.random(len(weights)) < chances)
        rows = pd.DataFrame({name: one.array[drawn] for name, one in table.items()})
        reader = questions.reader
        own = {name: table[name] for name in reader.own_roles}
        hashes = hash_table(own, len(selection), reader.weights)
        return cls(
            rows.set_axis(selection.index[drawn]),
            weights[drawn] / np.minimum(chances[drawn], 1),
            reader.remember(selection, hashes, weights).sampled(n_rows),
        )

    @classmethod
    def total(
        cls, join: Callable[[list[pd.DataFrame]], pd.DataFrame], parts: list[_Sampled]
    ) -> _Sampled:
        frames, weights, memories = zip(*parts, strict=True)
        return cls(join(list(frames)), np.concatenate(weights), RowMemory.total(memories))


def _as_usually_spelled(column: pd.Series, counts: dict[Values, np.ndarray]) -> pd.Series:
    """With one row left of each rarer spelling, so that the table's usual one names the level."""
    if column.dtype == "category":
        return column
    variants = defaultdict(list)
    for (value,) in sorted(counts, key=lambda one: (-counts[one][0], text_of(one[0]))):
        variants[spelling_key(value)].append(value)
    for usual, *others in variants.values():
        if others:
            column = column.mask(column.isin(others).to_numpy() & column.duplicated().values, usual)
    return column


def _summaries(
    reader: Reader, factors: list[Factor], number: int, frame: pd.DataFrame
) -> list[list[Summary]] | None:
    selection, weights = reader(frame)
    if not len(selection):
        return None
    measured = measure_rows(selection.table, weights, factors)
    return [[Summary(weights.sum(), *pair) for pair in columns] for columns in measured]


def _total_summaries(parts: list[list[list[Summary]]]) -> list[list[Summary]]:
    by_factor = zip(*parts, strict=True)
    return [[Summary.total(one) for one in zip(*own, strict=True)] for own in by_factor]
