"""Columns of a design that tell the model nothing new."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fairbayes._base.matrices import dense
from fairbayes._base.messages import listed, warn
from fairbayes._base.rows import Rows
from fairbayes._design.design import Design
from fairbayes._tables.partitions import Partitions

_UNEXPLAINED = 1e-11


class _CrossProducts(NamedTuple):
    """What some rows say about the common columns: group effects are meant to overlap them."""

    rows: int
    gram: np.ndarray
    ends: np.ndarray  # any rows that hold each column's least and greatest value

    @classmethod
    def of(cls, n_common: int, rows: Rows) -> _CrossProducts:
        X = dense(rows.X[:, :n_common])
        return cls(len(X), X.T @ X, X)

    @classmethod
    def brief(cls, n_common: int, rows: Rows) -> _CrossProducts:
        return cls.total([cls.of(n_common, rows)])

    @classmethod
    def total(cls, parts: list[_CrossProducts]) -> _CrossProducts:
        counts, grams, ends = zip(*parts, strict=True)
        X = np.vstack(ends)
        return cls(sum(counts), np.sum(grams, axis=0), np.array([X.min(axis=0), X.max(axis=0)]))


def warn_of_redundant_columns(design: Design, rows: Rows, whole: Partitions | None = None) -> None:
    """Name constant and collinear columns. They stay: the prior keeps the posterior proper.

    If ``rows`` are a sample of ``whole``, they can clear the columns, but not blame any.
    """
    constant, collinear = _redundant(design, _CrossProducts.of(design.n_common, rows))
    if (constant or collinear) and whole is not None and len(rows) < len(whole):
        each = partial(_CrossProducts.brief, design.n_common)
        columns = whole.total(each, _CrossProducts.total, "Looking for collinear predictors")
        constant, collinear = _redundant(design, columns)
    constant[:0] = [f.name for f in design.factors if f.kind == "category" and f.width == 1]
    if single := [effect.name for effect in design.effects if len(effect.levels) == 1]:
        warn(
            f"These group effects have one level, so nothing in them varies: {listed(single)}. "
            "Remove them from the formula, or add rows of other levels."
        )
    if constant:
        warn(
            f"These predictors are constant in the training rows: {listed(constant)}. The data "
            "says nothing about their coefficients; remove them from the formula."
        )
    if collinear:
        warn(
            f"Some predictors are collinear: {'; '.join(collinear)}. Only the prior tells their "
            "coefficients apart; remove one of each from the formula."
        )


def _redundant(design: Design, columns: _CrossProducts) -> tuple[list[str], list[str]]:
    """The names of the constant columns, and a phrase for each of the first collinear ones."""
    from scipy.linalg import solve_triangular

    names, (n_rows, gram, X) = design.names[: design.n_common], columns
    lengths = np.sqrt(np.diag(gram))
    unit = np.where(lengths > 0, lengths, 1)
    gram = gram / np.outer(unit, unit)
    constant: list[str] = []
    collinear: list[str] = []
    # A Cholesky factorisation in the formula's order, which blames the later of two columns.
    root = np.zeros_like(gram)
    kept: list[int] = []
    for j in range(len(names)):
        k = len(kept)
        if k == n_rows:
            break  # With more coefficients than rows, every further column is a combination.
        along = (gram[j, j:] - root[j, :k] @ root[j:, :k].T) if lengths[j] else np.zeros(1)
        if along[0] > _UNEXPLAINED:
            root[j:, k] = along / np.sqrt(along[0])
            kept.append(j)
        elif X[:, j].min() == X[:, j].max():
            constant.append(names[j])
        elif len(collinear) < 4:
            shares = solve_triangular(root[kept, :k].T, root[j, :k])
            others = [names[kept[i]] for i in np.flatnonzero(np.abs(shares) > 1e-6)]
            collinear.append(f"{names[j]!r} is a combination of {listed(others, 4)}")
        else:
            collinear[4:] = ["and more"]
    return constant, collinear
