"""The design matrix: products of factors' columns, standardised, and the way back to raw units."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import numpy as np

from fairbayes._base import checks
from fairbayes._base.messages import listed
from fairbayes._design.expressions import columns_in, moments
from fairbayes._design.factors import Factor, Table, fit_factor
from fairbayes._design.formula import MAX_COEFFICIENTS, ParsedFormula, find_column
from fairbayes._design.meaning import check_meaning
from fairbayes.errors import DataError, ParameterError

_BLOCK_CELLS = 2**17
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

    def matrix(self, table: Table, n: int) -> np.ndarray:
        """The (n, coefficients) design, filled block by block."""
        refuse_beyond_memory(n * len(self.columns), "The design matrix")
        values = [factor.values(table) for factor in self.factors]
        X = np.empty((n, len(self.columns)))
        step = max(2048, _BLOCK_CELLS // len(self.columns))
        for start in range(0, n, step):
            rows = slice(start, min(start + step, n))
            block = np.ones((len(self.columns), rows.stop - start))
            with np.errstate(over="ignore", invalid="ignore"):
                bases = [f.expand(v[rows]) for f, v in zip(self.factors, values, strict=True)]
                for out, column in zip(block, self.columns, strict=True):
                    for part in column.parts:
                        raw = bases[part.factor][part.index]
                        plain = part.centre == 0 and part.scale == 1
                        out *= raw if plain else (raw - part.centre) / part.scale
            # Squares of the design must be finite too.
            too_large = ~(np.abs(block).max(axis=1) < 1e150)
            if too_large.any():
                raise DataError(
                    f"The term {self.names[int(np.argmax(too_large))]} has values too large to "
                    "compute with. Correct the rows that hold them, or rescale the column."
                )
            X[rows] = block.T
        return X

    def transform(self) -> np.ndarray:
        """T, such that ``T @ theta`` multiplies the design's columns in the user's units."""
        span = _Span(self)
        T = np.zeros((len(self.columns),) * 2)
        for j, column in enumerate(self.columns):
            scale = math.prod(part.scale for part in column.parts)
            for left_out in _subsets([part for part in column.parts if part.centre]):
                rest = span.express(frozenset(p.atom for p in column.parts if p not in left_out))
                if rest is None:
                    raise ValueError(f"its column {column.name!r} is centred outside the design")
                for k, weight in rest.items():
                    T[k, j] += weight * math.prod(-part.centre for part in left_out) / scale
        return T


def _subsets(items: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    return (subset for size in range(len(items) + 1) for subset in combinations(items, size))


class _Span:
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


def fit_design(
    formula: ParsedFormula,
    table: Table,
    weights: np.ndarray,
    whole: Table,
    standardize: bool | Mapping[str, tuple[float, float]],
) -> Design:
    """Freeze the formula on ``table``, which is ``whole`` or the part that a split set aside."""
    check_meaning(formula.outcome.written, whole, formula.outcome.name)
    fitted = [fit_factor(spec, table, weights, whole) for spec in formula.factors]
    factors = tuple(factor for factor, _ in fitted)
    learned = tuple(what for _, what in fitted if what)
    design = Design(factors, _lay_out(formula.terms, factors), learned)
    if isinstance(standardize, Mapping):
        return _with_fixed_scaling(design, standardize)
    if not isinstance(standardize, bool | np.bool_):
        raise ParameterError(
            f"standardize is {standardize!r}. Pass True, False or {{column: (centre, scale)}}."
        )
    scaling = {}
    for i, factor in enumerate(factors):
        if standardize and factor.scalable:
            for index, values in enumerate(factor.expand(factor.values(table))):
                mean, sd = moments(values, weights)
                scaling[i, index] = (mean, sd or abs(mean) or 1.0)
    if scaling:
        design = replace(design, learned=("the predictors' means and scales", *learned))
    return _scaled(design, scaling)


def _codings(terms: Sequence[tuple[int, ...]], factors: Sequence[Factor]) -> list[dict[int, bool]]:
    """For each block of columns, its factors and whether each leaves out its first column.

    This is the rule of patsy and formulaic: a term spans every subset of its categories, and
    brings only the subsets that no earlier term brought.
    """
    spanned: set[frozenset[int]] = set()
    codings = []
    for term in terms:
        summing = [i for i in term if factors[i].sums_to_one]
        if 2 ** len(summing) > MAX_COEFFICIENTS:
            raise DataError(f"A term crosses {len(summing)} categories. Cross at most 10.")
        blocks: list[dict[int, bool]] = []
        for subset in _subsets(summing):
            block = {i: i in subset for i in term if i in subset or i not in summing}
            if frozenset(block) not in spanned:
                spanned.add(frozenset(block))
                blocks.append(_absorb(block, blocks))
        codings += blocks
    return codings


def _absorb(block: dict[int, bool], blocks: list[dict[int, bool]]) -> dict[int, bool]:
    """Merge a reduced factor's block with the same block without it, giving the full coding."""
    for other in blocks:
        extra = [i for i in block if i not in other]
        if len(extra) == 1 and block == {**other, extra[0]: True}:
            blocks.remove(other)
            return _absorb({**block, extra[0]: False}, blocks)
    return block


def _lay_out(terms: Sequence[tuple[int, ...]], factors: Sequence[Factor]) -> tuple[Column, ...]:
    codings = _codings(terms, factors)
    sizes = [math.prod(factors[i].width - cut for i, cut in coding.items()) for coding in codings]
    if sum(sizes) > MAX_COEFFICIENTS:
        widest = ":".join(factors[i].name for i in codings[int(np.argmax(sizes))])
        blame = f", {max(sizes):,} of them for {widest}" if max(sizes) > 1 else ""
        raise DataError(
            f"The formula makes {sum(sizes):,} coefficients{blame}; the limit is "
            f"{MAX_COEFFICIENTS:,}. Drop terms, or merge rare levels."
        )
    columns = []
    for coding in codings:
        choices = [[Part(i, k) for k in range(cut, factors[i].width)] for i, cut in coding.items()]
        for backwards in product(*reversed(choices)):
            parts = backwards[::-1]
            labels = (factors[p.factor].label(p.index, reduced=coding[p.factor]) for p in parts)
            columns.append(Column(":".join(labels) if parts else "Intercept", parts))
    repeated = [name for name, count in Counter(c.name for c in columns).items() if count > 1]
    if repeated:
        raise DataError(f"Two coefficients would be named {repeated[0]!r}. Rename that column.")
    if not columns:
        raise DataError("The formula makes no coefficients. Name a predictor that varies.")
    return tuple(columns)


def _scaled(design: Design, scaling: Mapping[Atom, tuple[float, float]]) -> Design:
    """Scale every part, and centre it where that only renames the coefficients.

    Centring x in x:z adds a multiple of z, so it would be another model unless z is in the design.
    """
    span = _Span(design)
    columns = []
    for column in design.columns:
        atoms = frozenset(part.atom for part in column.parts)
        centred: list[Atom] = []
        for atom in (part.atom for part in column.parts if part.atom in scaling):
            lower = (atoms - {atom, *others} for others in _subsets(centred))
            if all(span.express(rest) is not None for rest in lower):
                centred.append(atom)
        parts = []
        for part in column.parts:
            centre, scale = scaling.get(part.atom, (0.0, 1.0))
            parts.append(Part(*part.atom, centre if part.atom in centred else 0.0, scale))
        columns.append(Column(column.name, tuple(parts)))
    return replace(design, columns=tuple(columns))


def _with_fixed_scaling(design: Design, given: Mapping[str, tuple[float, float]]) -> Design:
    atoms = {
        factor.label(index): (i, index)
        for i, factor in enumerate(design.factors)
        for index in range(factor.width if factor.scalable else 0)
    }
    scaling = {}
    for key, pair in given.items():
        name = find_column(str(key), atoms)
        if name is None:
            raise ParameterError(
                f"standardize names {key!r}, which is not a numeric term of the formula. Its "
                f"numeric terms are: {listed(atoms, 20) or 'none'}."
            )
        try:
            centre, scale = pair
            valid = math.isfinite(centre)
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise ParameterError(f"standardize[{key!r}] is {pair!r}. Pass (centre, scale).")
        scaling[atoms[name]] = (float(centre), checks.positive(f"The scale of {key!r}", scale))
    scaled = _scaled(design, scaling)
    centred = {part.atom for column in scaled.columns for part in column.parts if part.centre}
    for name, atom in atoms.items():
        if scaling.get(atom, (0.0,))[0] and atom not in centred:
            raise ParameterError(
                f"Centring {name!r} would change the model, because the formula lacks the "
                "intercept or lower-order term that absorbs the shift. Add that term, pass a "
                "centre of 0, or write the shift in the formula with I(x - centre)."
            )
    return scaled
