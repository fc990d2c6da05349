"""A design's terms, and the part of a score that belongs to each.

What a product's coefficient means depends on where its factors have their zero, and so on the
scaling and on each category's first level. To be free of both, each factor is measured from its
mean. Then x z = (x - mx)(z - mz) + mz (x - mx) + mx (z - mz) + a constant, and the two middle
pieces go to the terms x and z: the functional ANOVA of Hoeffding (1948).
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fairbayes._design.design import Atom, Column, ColumnSpace, Design, subsets


@dataclass(eq=False)
class Term:
    """Some ``columns`` of the design, and the pieces of products that it gains or loses.

    A piece ``(j, v)`` adds ``theta[j] * (row @ v)`` to the term's part of a row's score.
    """

    name: str
    columns: list[int] = field(default_factory=list)
    pieces: list[tuple[int, np.ndarray]] = field(default_factory=list)

    def share(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns that it reads, and their coefficients for each row of ``theta``.

        Over all the terms, these coefficients add up to ``theta``.
        """
        if not self.pieces:
            return np.array(self.columns), theta[:, self.columns]
        sources, vectors = zip(*self.pieces, strict=True)
        own = theta[:, sources] @ np.array(vectors)
        own[:, self.columns] += theta[:, self.columns]
        read = np.flatnonzero(own.any(axis=0))
        return read, own[:, read]


def terms_of(design: Design, means: np.ndarray) -> list[Term]:
    """The terms of a formula's design, for reference rows whose columns have these ``means``."""
    terms: dict[frozenset[int], Term] = {}
    for j, column in enumerate(design.columns):
        if column.parts:
            term = terms.setdefault(_factors(column), Term(_term_name(design, column)))
            term.columns.append(j)
    # A wide design's group effects are too many to share out, and each stays whole.
    split = design if design.wide is None else design.common
    shared = [factors for factors, term in terms.items() if term.columns[0] < len(split.columns)]
    if any(len(factors) > 1 for factors in shared):
        splitter = _Splitter(split, means[: len(split.columns)])
        for factors in shared:
            term = terms[factors]
            for lower in (
                one for one in shared if one < factors and splitter.is_lower(one, factors)
            ):
                for j, vector in splitter.pieces(term.columns, lower):
                    terms[lower].pieces.append((j, vector))
                    term.pieces.append((j, -vector))
    return list(terms.values())


def columns_by_term(design: Design) -> dict[str, list[int]]:
    """The common columns of each term, under its name."""
    found = defaultdict(list)
    for j, column in enumerate(design.columns[: design.n_common]):
        found[_term_name(design, column) or column.name].append(j)
    return dict(found)


def _factors(column: Column) -> frozenset[int]:
    return frozenset(part.factor for part in column.parts)


def _term_name(design: Design, column: Column) -> str:
    names = defaultdict(list)
    for factor in (design.factors[part.factor] for part in column.parts):
        names[factor.kind == "grouping"].append(factor.name)
    common = ":".join(names[False])
    return f"{common or 1}|{':'.join(names[True])}" if names[True] else common


class _Splitter:
    """Writes products of factors, each less its mean, as sums of the design's columns."""

    def __init__(self, design: Design, means: np.ndarray) -> None:
        self.design, self.space = design, ColumnSpace(design)
        self.from_raw = np.linalg.inv(design.transform())
        self.raw_means = means @ self.from_raw

    def is_lower(self, lower: frozenset[int], factors: frozenset[int]) -> bool:
        """A crossed grouping is one grouping, so (1|a) is no part of (1|a:b)."""
        groupings = {i for i in factors if self.design.factors[i].kind == "grouping"}
        return groupings <= lower or not groupings & lower

    def pieces(self, columns: list[int], lower: frozenset[int]) -> Iterator[tuple[int, np.ndarray]]:
        """What each column holds of the term ``lower``, if the design has the columns to say."""
        for j in columns:
            parts = self.design.columns[j].parts
            means = {part.atom: self._mean(part.atom) for part in parts}
            vector = self._centred([part.atom for part in parts if part.factor in lower], means)
            rest = (means[part.atom] - part.centre for part in parts if part.factor not in lower)
            vector *= math.prod(rest) / math.prod(part.scale for part in parts)
            if np.isfinite(vector).all():
                yield j, vector

    def _mean(self, atom: Atom) -> float:
        found = self.space.express(frozenset([atom]))
        if found is None:
            return math.nan
        return float(sum(weight * self.raw_means[k] for k, weight in found.items()))

    def _centred(self, atoms: list[Atom], means: dict[Atom, float]) -> np.ndarray:
        """The product of the atoms less their means, up to a constant."""
        vector = np.zeros(len(self.raw_means))
        for kept in filter(None, subsets(atoms)):
            found = self.space.express(frozenset(kept))
            if found is None:
                return vector + math.nan
            factor = math.prod(-means[atom] for atom in atoms if atom not in kept)
            for k, weight in found.items():
                vector += factor * weight * self.from_raw[:, k]
        return vector
