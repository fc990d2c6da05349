"""From a formula and its training rows to a design: which columns it has, and their scaling."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from fairbayes._base import checks
from fairbayes._base.messages import listed
from fairbayes._design.design import (
    Atom,
    Column,
    ColumnSpace,
    Design,
    Part,
    is_wide,
    level_of,
    subsets,
)
from fairbayes._design.expressions import Columns
from fairbayes._design.factors import MAX_EFFECTS, Factor, Measure, fit_factor
from fairbayes._design.formula import MAX_COEFFICIENTS, ParsedFormula, find_column
from fairbayes.errors import DataError, ParameterError

# Beside a grouping of very many levels, each sweep of the sampler factorises a matrix of these.
MAX_BESIDE_WIDE = 500
# A coding, and the levels that it is repeated for. A common term has the one empty level.
_Block = tuple[dict[int, bool], list[tuple[Part, ...]]]


def fit_design(
    formula: ParsedFormula,
    table: Columns,
    weights: np.ndarray,
    whole: Columns,
    standardize: bool | Mapping[str, tuple[float, float]],
    measure: Measure,
) -> Design:
    """Freeze the formula on ``table``, which is ``whole`` or the part that a split set aside."""
    fitted = [fit_factor(spec, table, weights, whole, measure) for spec in formula.factors]
    factors = tuple(factor for factor, _ in fitted)
    learned = tuple(what for _, what in fitted if what)
    blocks: list[_Block] = [(coding, [()]) for coding in _codings(formula.terms, factors)]
    for grouping, terms in formula.varying.items():
        is_listed = not any(fitted[i][1] for i in grouping)
        levels = _levels(grouping, factors, None if is_listed else table)
        blocks += [(coding, levels) for coding in _codings(terms, factors)]
    design = Design(factors, _lay_out(blocks, factors), learned)
    if isinstance(standardize, Mapping):
        return _with_fixed_scaling(design, standardize)
    check_standardize(standardize)
    scalable = {i: factor for i, factor in enumerate(factors) if standardize and factor.scalable}
    scaling = {
        (i, index): (mean, sd or abs(mean) or 1.0)
        for i, columns in zip(scalable, measure(list(scalable.values())), strict=True)
        for index, (mean, sd) in enumerate(columns)
    }
    if scaling:
        design = replace(design, learned=("the predictors' means and scales", *learned))
    return _scaled(design, scaling)


def check_standardize(standardize: object) -> None:
    if not isinstance(standardize, bool | np.bool_ | Mapping):
        raise ParameterError(
            f"standardize is {standardize!r}. Pass True, False or {{column: (centre, scale)}}."
        )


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
        for subset in subsets(summing):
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


def _levels(
    grouping: tuple[int, ...], factors: Sequence[Factor], table: Columns | None
) -> list[tuple[Part, ...]]:
    """The combinations of a grouping's factors that ``table`` holds; without one, all of them."""
    if table is None:
        widths = [factors[i].width for i in grouping]
        _refuse_many(
            [math.prod(widths)], [":".join(factors[i].name for i in grouping)], MAX_EFFECTS
        )
        codes = np.argwhere(np.ones(widths))
    else:
        codes = np.column_stack([factors[i].values(table) for i in grouping])
        codes = pd.DataFrame(codes).drop_duplicates().to_numpy()
    known = sorted(codes[(codes >= 0).all(axis=1)].tolist())
    return [tuple(map(Part, grouping, row)) for row in known]


def _refuse_many(sizes: list[int], names: list[str], most: int, beside: str = "") -> None:
    if sum(sizes) > most:
        widest = names[int(np.argmax(sizes))]
        blame = f", {max(sizes):,} of them for {widest}" if max(sizes) > 1 else ""
        raise DataError(
            f"The formula makes {sum(sizes):,} coefficients{beside}{blame}; the limit is "
            f"{most:,}. Drop terms, or merge rare levels."
        )


def _bar(levels: list[tuple[Part, ...]], factors: Sequence[Factor]) -> str:
    names = [factors[part.factor].name for level in levels[:1] for part in level]
    return f"|{':'.join(names)}" if names else ""


def _check_size(blocks: Sequence[_Block], factors: Sequence[Factor]) -> None:
    bars = [_bar(levels, factors) for _, levels in blocks]
    sizes = [
        len(levels) * math.prod(factors[i].width - cut for i, cut in coding.items())
        for coding, levels in blocks
    ]
    terms = (":".join(factors[i].name for i in coding) or "1" for coding, _ in blocks)
    names = [term + bar for term, bar in zip(terms, bars, strict=True)]
    counts = {bar: len(levels) for bar, (_, levels) in zip(bars, blocks, strict=True) if bar}
    if not is_wide(sum(sizes), max(counts.values(), default=0)):
        _refuse_many(sizes, names, MAX_COEFFICIENTS)
        return
    largest = max(counts, key=counts.__getitem__)
    own = np.array(bars) == largest
    _refuse_many((own * sizes).tolist(), names, MAX_EFFECTS, f" for {largest[1:]}")
    _refuse_many((~own * sizes).tolist(), names, MAX_BESIDE_WIDE, f" beside {largest[1:]}'s")


def _lay_out(blocks: Sequence[_Block], factors: Sequence[Factor]) -> tuple[Column, ...]:
    _check_size(blocks, factors)
    columns = []
    for coding, levels in blocks:
        bar = _bar(levels, factors)
        choices = [[Part(i, k) for k in range(cut, factors[i].width)] for i, cut in coding.items()]
        for backwards in product(*reversed(choices)):
            parts = backwards[::-1]
            labels = (factors[p.factor].label(p.index, reduced=coding[p.factor]) for p in parts)
            name = ":".join(labels) if parts else "1" if bar else "Intercept"
            for level in levels:
                suffix = f"{bar}[{level_of(level, factors)}]" if level else ""
                columns.append(Column(name + suffix, parts + level))
    repeated = [name for name, count in Counter(c.name for c in columns).items() if count > 1]
    if repeated:
        raise DataError(f"Two coefficients would be named {repeated[0]!r}. Rename that column.")
    if not columns:
        raise DataError("The formula makes no coefficients. Name a predictor that varies.")
    return tuple(columns)


def _scaled(design: Design, scaling: Mapping[Atom, tuple[float, float]]) -> Design:
    """Scale every part, and centre it where that only renames the coefficients.

    Centring x in x:z adds a multiple of z, so it would be another model unless z is in the design.
    In (x|g) it always would: the intercepts and slopes are independent at one value of x only.
    """
    space = ColumnSpace(design)
    columns = []
    for j, column in enumerate(design.columns):
        atoms = frozenset(part.atom for part in column.parts)
        centred: list[Atom] = []
        for atom in (part.atom for part in column.parts if part.atom in scaling):
            lower = (atoms - {atom, *others} for others in subsets(centred))
            if j < design.n_common and all(space.express(rest) is not None for rest in lower):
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
