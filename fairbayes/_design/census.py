"""The first pass over a lazy table: its rows are checked, and counted by level and by cell."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed
from fairbayes._design.expressions import (
    Columns,
    Tree,
    evaluate,
    fixed_parts,
    learns,
    moments,
    numbers_of,
)
from fairbayes._design.factors import MAX_LEVELS, fit_factor, measure_rows
from fairbayes._design.formula import FactorSpec
from fairbayes._design.meaning import check_meaning
from fairbayes._design.schema import Reader, read_groups
from fairbayes._tables.columns import MAX_GROUPS, find_labels
from fairbayes._tables.values import factorize, spelling_key
from fairbayes.errors import DataError

# The name of the classes that cross the groups, the strata and the outcome's label or sign.
CELLS = ""
Values: TypeAlias = tuple[object, ...]


class Classes(NamedTuple):
    """Each row's index into the ``values`` that some columns take together, as they are spelled."""

    codes: np.ndarray
    values: list[Values]

    @classmethod
    def of(cls, series: pd.Series, name: str) -> Classes:
        codes, distinct = factorize(series, f"Column {name!r}")
        return cls(codes, [(value,) for value in distinct])

    def crossed(self, other: Classes) -> Classes:
        size = len(other.values)
        codes, pairs = pd.factorize(self.codes * size + other.codes)
        return Classes(codes, [self.values[p // size] + other.values[p % size] for p in pairs])


class Summary(NamedTuple):
    """Of a number in rows of total weight ``n``. Each end comes with a partition that holds it."""

    n: float
    mean: float
    sd: float
    least: tuple[float, int] = (0.0, 0)
    most: tuple[float, int] = (0.0, 0)

    @classmethod
    def total(cls, parts: Sequence[Summary]) -> Summary:
        sizes, means, sds = np.array([part[:3] for part in parts]).T
        shares, unit = sizes / sizes.sum(), max(sds.max(), np.ptp(means))
        mean, sd = means[0] + shares @ (means - means[0]), 0.0
        if unit:  # In which no value is too large or too small to square.
            sd = unit * math.sqrt(shares @ ((sds / unit) ** 2 + ((means - mean) / unit) ** 2))
        ends = min(part.least for part in parts), max(part.most for part in parts)
        return cls(float(sizes.sum()), float(mean), float(sd), *ends)


def key_of(tree: Tree) -> str:
    return json.dumps(tree, sort_keys=True)


@dataclass(frozen=True, eq=False)
class Questions:
    """What a model wants to know of a table. ``groups`` are the columns of groups and strata."""

    reader: Reader
    outcome: FactorSpec
    factors: Sequence[FactorSpec]
    groups: tuple[str, ...]
    classify: bool
    check_outcome: Callable[[np.ndarray], None] | None = None

    def classes(self, table: Columns) -> dict[str, Classes]:
        """The ways in which rows are told apart: by each column or term of labels, and by cell."""
        found = {name: Classes.of(table[name], name) for name in self.groups}
        for spec in self.factors:
            if spec.basis in (None, "C") and not learns(spec.tree):
                series = evaluate(spec.tree, table)
                if spec.basis or series.dtype.kind not in "iuf":
                    own = Classes.of(series, spec.name)
                    if spec.basis or series.dtype == "category" or _has_labels(own):
                        found[_name_of(spec)] = own
        name, outcome = self.outcome.name, evaluate(self.outcome.tree, table)
        if self.classify:
            cells = found[_name_of(self.outcome)] = Classes.of(outcome, name)
        else:  # Claims or events may be rare.
            cells = Classes.of(pd.Series(numbers_of(self.outcome.tree, table, name) > 0), name)
        for name in self.groups:
            cells = cells.crossed(found[name])
        return {**found, CELLS: cells}

    def numbers(
        self, table: Columns, classes: dict[str, Classes]
    ) -> Iterator[tuple[str, np.ndarray]]:
        """The numbers whose means, scales and ranges a design may ask for, each with its key."""
        specs = [*self.factors, *([] if self.classify else [self.outcome])]
        trees = {
            key_of(tree): (tree, spec.name)
            for spec in specs
            if spec.basis not in (None, "C") or _name_of(spec) not in classes
            for tree in fixed_parts(spec.tree)
        }
        if self.reader.exposure is not None:
            tree = {"column": self.reader.exposure}
            trees[key_of(tree)] = tree, self.reader.exposure
        return ((key, numbers_of(tree, table, name)) for key, (tree, name) in trees.items())

    def check(self, table: Columns, weights: np.ndarray, classes: dict[str, Classes]) -> None:
        """Raise what the same rows would in memory, unless other rows could make it right."""
        outcome = self.outcome
        for spec in (outcome, *self.factors):
            if not learns(spec.tree):
                check_meaning(spec.written, table, spec.name)
        if not self.classify and self.check_outcome is not None:
            self.check_outcome(numbers_of(outcome.tree, table, outcome.name))
        if self.classify and _exceed(classes[_name_of(outcome)].values, 2):
            find_labels(evaluate(outcome.tree, table), None, f"The outcome {outcome.name!r}")
        for name in self.groups:
            if _exceed(classes[name].values, MAX_GROUPS):
                read_groups(table, (name,), None)
        for spec in self.factors:
            if _name_of(spec) in classes and _exceed(classes[_name_of(spec)].values, MAX_LEVELS):
                measure = partial(measure_rows, table, weights)
                fit_factor(spec, table, weights, table, measure)[0].values(table)


def _name_of(spec: FactorSpec) -> str:
    return spec.tree.get("column", spec.name)


def _has_labels(classes: Classes) -> bool:
    return any(isinstance(value, str | bool) for (value,) in classes.values)


def _exceed(values: Sequence[Values], most: int) -> bool:
    """Whether there are more than so many, however they are spelled."""
    return len(values) > most and len({tuple(map(spelling_key, one)) for one in values}) > most


@dataclass(frozen=True, eq=False)
class Census:
    """What is known of all the rows of some partitions.

    Attributes
    ----------
    sizes : dict
        The usable rows of each partition that has any.
    counts : dict
        For each name of :meth:`Questions.classes` and each of its values, the rows and weight.
    summaries : dict
        Of those of :meth:`Questions.numbers` that every partition holds as numbers.
    odd_weights : ndarray
        The largest weight, and the one that is furthest from a whole number.
    why_no_rows : str
        Of the first partition, if it has no usable row.
    squares : float
        Under sampling weights, the sum of every observation's squared weight.
    unknown : int
        The rows whose group is not known.
    """

    dropped: int
    sizes: dict[int, int] = field(default_factory=dict)
    counts: dict[str, dict[Values, np.ndarray]] = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)
    odd_weights: np.ndarray = field(default_factory=lambda: np.zeros(2))
    why_no_rows: str = ""
    squares: float = 0.0
    unknown: int = 0

    @property
    def n(self) -> float:
        """The sum of the weights."""
        return float(sum(weight for _, weight in self.counts[CELLS].values()))

    @property
    def scale(self) -> float:
        """What makes sampling weights add up to the effective number of rows; otherwise 1."""
        return self.n / self.squares if self.squares else 1.0

    @classmethod
    def of(cls, questions: Questions, number: int, frame: pd.DataFrame) -> Census:
        selection, weights = questions.reader(frame)
        table = selection.table
        if not len(selection):
            return cls(selection.dropped, why_no_rows=questions.reader.why_no_rows(frame))
        classes = questions.classes(table)
        questions.check(table, weights, classes)
        counts = {}
        for name, (codes, values) in classes.items():
            totals = np.column_stack([np.bincount(codes), np.bincount(codes, weights)])
            counts[name] = dict(zip(values, totals, strict=True))
        summaries = {
            key: Summary(weights.sum(), *moments(x, weights), (x.min(), number), (x.max(), number))
            for key, x in questions.numbers(table, classes)
        }
        sizes = {number: len(selection)}
        part = cls(selection.dropped, sizes, counts, summaries, odd_weights(weights))
        reader = questions.reader
        if reader.sample.weights and (sampling := reader.sampling(selection)):
            part = replace(part, squares=float(sampling.squares(weights).sum()))
        return cls.total([replace(part, unknown=reader.count_unknown(selection))])

    @classmethod
    def total(cls, parts: list[Census]) -> Census:
        counts: dict[str, dict[Values, np.ndarray]] = {}
        for part in parts:
            for name, own in part.counts.items():
                known = counts.setdefault(name, {})
                known |= {values: known.get(values, 0) + total for values, total in own.items()}
        for name, known in counts.items():
            _refuse_many(name, list(known))
        filled = [part.summaries for part in parts if part.sizes]
        shared = [key for first in filled[:1] for key in first if all(key in s for s in filled)]
        return cls(
            sum(part.dropped for part in parts),
            {number: size for part in parts for number, size in part.sizes.items()},
            counts,
            {key: Summary.total([summaries[key] for summaries in filled]) for key in shared},
            odd_weights(np.concatenate([part.odd_weights for part in parts])),
            parts[0].why_no_rows,
            sum(part.squares for part in parts),
            sum(part.unknown for part in parts),
        )


def odd_weights(weights: np.ndarray) -> np.ndarray:
    """Two weights that show whether any is above 1, and whether all are whole numbers."""
    return np.array([weights.max(), weights[np.abs(weights - weights.round()).argmax()]])


def _refuse_many(name: str, values: list[Values]) -> None:
    """Stop early what a model would refuse, since each class brings rows into the sample."""
    if name != CELLS and _exceed(values, MAX_LEVELS):
        raise DataError(
            f"Column {name!r} has more than {MAX_LEVELS:,} different values "
            f"({listed([value for (value,) in values[:3]])}, ...), which is the limit on levels "
            "and on groups. Leave it out, or merge its rare levels."
        )
    if name == CELLS and _exceed([one[1:] for one in values], MAX_GROUPS):
        raise DataError(
            f"sensitive and control make more than {MAX_GROUPS:,} groups, which is the limit. If "
            "one is a measurement, cut it into bands; otherwise merge the small groups."
        )
