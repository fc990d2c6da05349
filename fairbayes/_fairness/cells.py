"""A cell is the rows of one group with one outcome. Its number is ``2 * group + outcome``."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fairbayes._base.messages import listed
from fairbayes._base.rows import Groups, Rows, is_known
from fairbayes._fairness.notions import Notion, group_names
from fairbayes.errors import ConstraintError, FairbayesError, ParameterError


def cell_codes(groups: Groups, y: np.ndarray | None) -> np.ndarray:
    """Each row's cell. Without outcomes, every row counts under the outcome 0."""
    return 2 * groups.codes.astype(np.intp) + (0 if y is None else y > 0)


def cell_sums(groups: Groups, y: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    """The sum of ``values`` in each cell, of shape (groups, 2)."""
    return np.bincount(cell_codes(groups, y), values, 2 * len(groups.names)).reshape(-1, 2)


def group_ranks(rows: Rows) -> np.ndarray:
    """Each group's place by its mean outcome, and then by its first row.

    Whatever is random goes by these, so that a group's name changes no result.
    """
    assert rows.groups is not None
    codes, count = rows.groups.codes, len(rows.groups.names)
    sizes, first = np.bincount(codes, rows.weights, count), np.full(count, len(rows))
    np.minimum.at(first, codes, np.arange(len(rows)))
    means = np.bincount(codes, rows.weights * rows.y, count) / np.where(sizes > 0, sizes, 1)
    return np.argsort(np.lexsort([first, means]))


def mean_cost(sizes: np.ndarray, called: np.ndarray, costs: tuple[float, float]) -> np.ndarray:
    """The mean cost of the wrong decisions over the cells along the last axis.

    ``called`` is the part of ``sizes`` called positive. ``costs`` are as in ``Traits.costs``.
    """
    positive = np.arange(sizes.shape[-1]) % 2
    wrong = (sizes - called) @ (costs[1] * positive) + called @ (costs[0] * (1 - positive))
    return wrong / sizes.sum(axis=-1)


def least_rarer_share(positives: float) -> float:
    """Decisions are nearly constant if the rarer one has less than this share of the rows."""
    return 0.1 * min(positives, 1 - positives)


def kept_groups(
    names: Sequence[str], exclude: object, error: type[FairbayesError] = ParameterError
) -> np.ndarray:
    """The positions of the known groups that ``exclude`` leaves in; there must be two."""
    left_out = group_names(exclude)
    if unknown := [name for name in left_out if name not in names]:
        raise error(f"exclude names {listed(unknown)}, but the groups are {listed(names, 12)}.")
    kept = np.flatnonzero([is_known(name) and name not in left_out for name in names])
    if len(kept) < 2:
        raise error(
            f"There are fewer than two groups to compare, of {listed(names)}. Exclude fewer, or "
            "use a column with two or more groups."
        )
    return kept


def in_stratum(stratum: str | None) -> str:
    """The words that place something in its stratum; none without strata."""
    return "" if stratum is None else f" in stratum {stratum!r}"


def refuse_empty(
    notion: Notion,
    groups: Sequence[str],
    counted: np.ndarray,
    among: str,
    stratum: str | None = None,
) -> None:
    """Raise unless each of these groups has some of the rows that the notion counts."""
    if empty := [name for name, count in zip(groups, counted, strict=True) if count == 0]:
        rows = "rows" if among == "all" else among
        remedies = ["Merge groups"]
        if stratum is not None:
            remedies = ["Merge strata or groups", "leave that stratum's rows out"]
        if len(groups) - len(empty) > 1 or stratum is None:
            remedies.append(f"pass exclude={[*notion.exclude, *empty]!r}")
        raise ConstraintError(
            f"{notion!r} is undefined for {listed(empty)}{in_stratum(stratum)}: no {rows} "
            f"there. {', '.join(remedies[:-1])}, or {remedies[-1]}."
        )
