"""Columns of a design that tell the model nothing new."""

from __future__ import annotations

import numpy as np

from fairbayes._base.messages import listed, warn
from fairbayes._base.rows import Rows
from fairbayes._design.design import Design

_UNEXPLAINED = 1e-11


def warn_of_redundant_columns(design: Design, rows: Rows) -> None:
    """Name constant and collinear columns. They stay: the prior keeps the posterior proper."""
    from scipy.linalg import solve_triangular

    # Group effects are meant to overlap the other columns.
    names, X = design.names[: design.n_common], rows.X[:, : design.n_common]
    gram = X.T @ X
    lengths = np.sqrt(np.diag(gram))
    unit = np.where(lengths > 0, lengths, 1)
    gram = gram / np.outer(unit, unit)
    constant = [f.name for f in design.factors if f.kind == "category" and f.width == 1]
    collinear: list[str] = []
    # A Cholesky factorisation in the formula's order, which blames the later of two columns.
    root = np.zeros_like(gram)
    kept: list[int] = []
    for j in range(len(names)):
        k = len(kept)
        if k == len(rows):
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
