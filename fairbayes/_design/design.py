"""The design matrix: products of factors' columns, standardised, and the way back to raw units."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, groupby
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fairbayes._base.executors import map_in_threads
from fairbayes._base.matrices import Matrix, dense
from fairbayes._design.expressions import Columns, columns_in, labels_told_apart
from fairbayes._design.factors import MAX_LEVELS, Factor
from fairbayes._design.formula import MAX_COEFFICIENTS
from fairbayes.errors import DataError

_BLOCK_CELLS = 2**19
_THREAD_ROWS = 200_000  # Fewer do not repay a thread.
Atom = tuple[int, int]


@dataclass(frozen=True)
class Part:
    """``(column index of a factor - centre) / scale``."""

    factor: int
    index: int
    centre: float = 0.0
    scale: float = 1.0

    @property
    def atom(self) -> Atom:
        return self.factor, self.index


@dataclass(frozen=True)
class Column:
    """A column of the design: the product of its parts. The intercept has none."""

    name: str
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Effect:
    """A term's coefficients, one for each level of a grouping, which share a scale."""

    name: str  # such as "1|region"
    grouping: str
    levels: tuple[str, ...]
    columns: slice

    @property
    def scale_name(self) -> str:
        return f"{self.name}_sigma"


def level_of(parts: Sequence[Part], factors: Sequence[Factor]) -> str:
    """The name of the level that some parts of groupings pick out together."""
    return ":".join(factors[part.factor].state["levels"][part.index] for part in parts)


@dataclass(frozen=True)
class Design:
    """A frozen map from a table's row to the design's row, whatever rows come with it.

    ``learned`` says in words what was taken from the rows it was fitted on; empty if nothing.
    """

    factors: tuple[Factor, ...]
    columns: tuple[Column, ...]
    learned: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def sources(self) -> list[str]:
        """The table's columns that it reads."""
        return list(dict.fromkeys(c for factor in self.factors for c in columns_in(factor.tree)))

    @property
    def text_columns(self) -> dict[str, list[str]]:
        """The columns that hold labels, with the known ones, for a file's reader."""
        labels: dict[str, list[str]] = {}
        for factor in self.factors:
            for column, label in labels_told_apart(factor.tree):
                labels[column] = list(dict.fromkeys([*labels.get(column, ()), label]))
        for factor in self.factors:
            if factor.has_levels and "column" in factor.tree:
                labels[factor.tree["column"]] = [*factor.state["levels"], *factor.state["pooled"]]
        return labels

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        """The group effects. Their columns follow the common ones."""
        by = self._grouping_parts

        def term(column: Column) -> tuple[list[int], list[Part]] | None:
            own = by(column)
            rest = [part for part in column.parts if part not in own]
            return ([part.factor for part in own], rest) if own else None

        effects: list[Effect] = []
        stop = 0
        for key, run in groupby(self.columns, term):
            columns = list(run)
            start, stop = stop, stop + len(columns)
            if key is None and effects:
                raise ValueError("its group effects are not its last columns")
            if key is not None:
                levels = tuple(level_of(by(column), self.factors) for column in columns)
                name = columns[0].name.removesuffix(f"[{levels[0]}]")
                grouping = ":".join(self.factors[i].name for i in key[0])
                effects.append(Effect(name, grouping, levels, slice(start, stop)))
        return tuple(effects)

    @property
    def owners(self) -> np.ndarray:
        """For each column after the common ones, its place in ``effects``."""
        sizes = [len(effect.levels) for effect in self.effects]
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def effect_columns(self) -> list[np.ndarray]:
        """Those of each group effect."""
        return [np.arange(len(self.columns))[effect.columns] for effect in self.effects]

    @property
    def n_common(self) -> int:
        return self.effects[0].columns.start if self.effects else len(self.columns)

    @cached_property
    def wide(self) -> np.ndarray | None:
        """Marks the largest grouping's columns, if the design is too wide to be held dense."""
        largest = max(self.effects, key=lambda effect: len(effect.levels), default=None)
        if largest is None or not is_wide(len(self.columns), len(largest.levels)):
            return None
        mask = np.zeros(len(self.columns), dtype=bool)
        for effect in self.effects:
            mask[effect.columns] = effect.grouping == largest.grouping
        return mask

    def matrix(self, table: Columns, n: int) -> Matrix:
        """The (n, coefficients) design. A ``wide`` one is sparse."""
        if self.wide is None:
            refuse_beyond_memory(n * len(self.columns), "The design matrix")
        if not self.effects:
            return self._products(self.columns, table, n)
        first, levels = self.n_common, self._levels_in(table)
        values = self._products([*self.columns[:first], *self._predictors], table, n)
        places = np.column_stack([levels[effect.grouping] for effect in self.effects])
        rows, terms = np.nonzero(places >= 0)
        starts = np.array([effect.columns.start - first for effect in self.effects])
        entries = values[rows, first + terms], (rows, starts[terms] + places[rows, terms])
        effects = sparse.csr_array(entries, shape=(n, len(self.columns) - first))
        if self.wide is None:
            return np.hstack([values[:, :first], dense(effects)])
        return sparse.hstack([sparse.csr_array(values[:, :first]), effects], format="csr")

    def _products(self, columns: Sequence[Column], table: Columns, n: int) -> np.ndarray:
        """Columns that have no part of a grouping, filled block by block."""
        factors = {i: f for i, f in enumerate(self.factors) if f.kind != "grouping"}
        values = {i: factor.values(table) for i, factor in factors.items()}
        X = np.empty((n, len(columns)))
        step = max(2048, _BLOCK_CELLS // len(columns))

        def fill(start: int) -> None:
            rows = slice(start, min(start + step, n))
            block = np.ones((len(columns), rows.stop - start))
            with np.errstate(over="ignore", invalid="ignore"):
                bases = {i: factor.expand(values[i][rows]) for i, factor in factors.items()}
                for out, column in zip(block, columns, strict=True):
                    for part in column.parts:
                        raw = bases[part.factor][part.index]
                        plain = part.centre == 0 and part.scale == 1
                        out *= raw if plain else (raw - part.centre) / part.scale
            # Squares of the design must be finite too.
            too_large = ~(np.maximum(block.max(axis=1), -block.min(axis=1)) < 1e150)
            if too_large.any():
                raise DataError(
                    f"The term {columns[int(np.argmax(too_large))].name} has values too large to "
                    "compute with. Correct the rows that hold them, or rescale the column."
                )
            X[rows] = block.T

        map_in_threads(fill, range(0, n, step), "Building the design", 1 + n // _THREAD_ROWS)
        return X

    @property
    def takes_new_levels(self) -> bool:
        """Whether ``new_levels`` has anything to count. Otherwise such a level is refused."""
        return any(f.kind == "grouping" or f.state.get("pooled") for f in self.factors)

    def new_levels(self, table: Columns) -> dict[str, int]:
        """How many rows have a level without a coefficient of its own, even if none do.

        It counts for each grouping, and for each category of which a split left levels out.
        """
        masks = {
            factor.name: factor.is_pooled(table)
            for factor in self.factors
            if factor.kind == "category" and factor.state["pooled"]
        }
        for grouping, is_new in self._of_new_level(table).items():
            masks[grouping] = is_new | masks.get(grouping, False)
        return {name: int(mask.sum()) for name, mask in masks.items()}

    @property
    def groupings(self) -> list[tuple[str, ...]]:
        """The table's columns of each grouping that has effects, from fewest levels to most."""
        return list(self._by_sources)

    def has_new_level(self, table: Columns) -> dict[tuple[str, ...], np.ndarray]:
        """For each of ``groupings``, the rows whose level has no effect."""
        masks = self._of_new_level(table)
        return {sources: masks[name] for sources, name in self._by_sources.items()}

    @property
    def _by_sources(self) -> dict[tuple[str, ...], str]:
        found = {}
        for effect in sorted(self.effects, key=lambda effect: len(effect.levels)):
            parts = self._grouping_parts(self.columns[effect.columns.start])
            trees = (self.factors[part.factor].tree for part in parts)
            found[tuple(name for tree in trees for name in columns_in(tree))] = effect.grouping
        return found

    def unknown_effects(self, table: Columns, n: int) -> np.ndarray | None:
        """What multiplies each group effect in the rows whose level is new, and 0 in the others.

        The shape is (n, effects). It is None if no level is new.
        """
        is_new = self._of_new_level(table)
        if not any(mask.any() for mask in is_new.values()):
            return None
        masks = np.column_stack([is_new[effect.grouping] for effect in self.effects])
        return masks * self._products(self._predictors, table, n)

    @property
    def _predictors(self) -> list[Column]:
        """What multiplies each group effect."""
        firsts = [(effect.name, self.columns[effect.columns.start]) for effect in self.effects]
        return [
            Column(name, tuple(p for p in column.parts if p not in self._grouping_parts(column)))
            for name, column in firsts
        ]

    @property
    def effect_units(self) -> np.ndarray:
        """What each group effect's predictor was divided by. It is never centred."""
        return np.array([math.prod(part.scale for part in one.parts) for one in self._predictors])

    def _of_new_level(self, table: Columns) -> dict[str, np.ndarray]:
        """By grouping, the rows whose level, or combination of levels, has no effect."""
        return {grouping: places < 0 for grouping, places in self._levels_in(table).items()}

    def _levels_in(self, table: Columns) -> dict[str, np.ndarray]:
        """By grouping, each row's place among the levels that have effects, or -1."""
        return {
            grouping: known.get_indexer(
                pd.MultiIndex.from_arrays([self.factors[i].values(table) for i in known.names])
            )
            for grouping, known in self._levels.items()
        }

    @cached_property
    def _levels(self) -> dict[str, pd.MultiIndex]:
        """By grouping, its levels as codes, under the numbers of their factors."""
        found = {}
        for grouping, effect in {effect.grouping: effect for effect in self.effects}.items():
            levels = [self._grouping_parts(column) for column in self.columns[effect.columns]]
            codes = [tuple(part.index for part in level) for level in levels]
            found[grouping] = pd.MultiIndex.from_tuples(codes, names=[p.factor for p in levels[0]])
        return found

    def _grouping_parts(self, column: Column) -> list[Part]:
        return [part for part in column.parts if self.factors[part.factor].kind == "grouping"]

    @property
    def common(self) -> Design:
        """The design without its group effects."""
        return Design(self.factors, self.columns[: self.n_common], self.learned)

    def in_units(self, theta: np.ndarray) -> np.ndarray:
        """The coefficients in the user's units, for thetas along the last axis."""
        if not self.effects:
            return theta @ self.transform().T
        first = self.n_common
        values = theta / np.r_[np.ones(first), self.effect_units[self.owners]]
        values[..., :first] = self.common.in_units(theta[..., :first])
        return values

    def transform(self) -> Matrix:
        """T, such that ``T @ theta`` multiplies the design's columns in the user's units."""
        if self.effects:
            own = sparse.diags_array(1 / self.effect_units[self.owners])
            whole = sparse.block_diag([sparse.coo_array(self.common.transform()), own])
            return whole.toarray() if self.wide is None else sparse.csr_array(whole)
        space = ColumnSpace(self)
        T = np.zeros((len(self.columns),) * 2)
        for j, column in enumerate(self.columns):
            scale = math.prod(part.scale for part in column.parts)
            for left_out in subsets([part for part in column.parts if part.centre]):
                rest = space.express(frozenset(p.atom for p in column.parts if p not in left_out))
                if rest is None:
                    raise ValueError(f"its column {column.name!r} is centred outside the design")
                for k, weight in rest.items():
                    T[k, j] += weight * math.prod(-part.centre for part in left_out) / scale
        return T


def is_wide(coefficients: int, levels: int) -> bool:
    """Whether a design whose largest grouping has so many ``levels`` needs sparse algebra."""
    return levels > MAX_LEVELS or (levels > 0 and coefficients > MAX_COEFFICIENTS)


def subsets(items: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    return (subset for size in range(len(items) + 1) for subset in combinations(items, size))


class ColumnSpace:
    """Writes a product of factors' columns as a sum of the design's unscaled columns."""

    def __init__(self, design: Design) -> None:
        self.widths = {i: f.width for i, f in enumerate(design.factors) if f.sums_to_one}
        self.columns = {
            frozenset(part.atom for part in column.parts): j
            for j, column in enumerate(design.columns)
        }
        self.answers: dict[frozenset[Atom], dict[int, float] | None] = {}

    def express(self, atoms: frozenset[Atom]) -> dict[int, float] | None:
        """The weight of each column in the sum, or None if no sum was found."""
        if atoms not in self.answers:
            self.answers[atoms] = self._find(atoms, {})
        return self.answers[atoms]

    def _find(
        self, atoms: frozenset[Atom], tried: dict[frozenset[Atom], dict[int, float] | None]
    ) -> dict[int, float] | None:
        if atoms in self.columns:
            return {self.columns[atoms]: 1.0}
        if atoms not in tried:
            tried[atoms] = None  # Stops a derivation from leaning on itself.
            tried[atoms] = self._derive(atoms, tried)
        return tried[atoms]

    def _derive(
        self, atoms: frozenset[Atom], tried: dict[frozenset[Atom], dict[int, float] | None]
    ) -> dict[int, float] | None:
        used = {factor for factor, _ in atoms}
        for factor, width in self.widths.items():
            rest = atoms - {(factor, 0)}
            levels = [rest | {(factor, index)} for index in range(width)]
            if (factor, 0) in atoms:  # The reference level is one minus the others.
                signed = [(1.0, rest), *((-1.0, level) for level in levels[1:])]
            elif factor not in used and any(levels[0] <= column for column in self.columns):
                signed = [(1.0, level) for level in levels]
            else:
                continue
            total: dict[int, float] = {}
            for sign, term in signed:
                found = self._find(term, tried)
                if found is None:
                    break
                for k, weight in found.items():
                    total[k] = total.get(k, 0.0) + sign * weight
            else:
                return total
        return None


def refuse_beyond_memory(values: int, what: str) -> None:
    try:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return
    if 0 < memory < 8 * values:
        raise DataError(
            f"{what} needs {8 * values / 1e9:,.0f} GB, and "
            f"this machine has {memory / 1e9:,.0f} GB. Pass fewer rows at a time."
        )
