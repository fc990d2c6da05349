"""Each row's chances of being in each group, checked and matched with the known groups."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed
from fairbayes._base.rows import UNKNOWN, Groups, is_known
from fairbayes._base.types import Chances
from fairbayes._tables.columns import as_numbers, group_columns
from fairbayes._tables.levels import position_of
from fairbayes._tables.values import first_row, text_of
from fairbayes.errors import DataError

_NAME = "group_probabilities"
# What rounding to two decimals can do to each chance.
_ROUNDING = 0.005 + 1e-9


def read_chances(values: Chances) -> pd.DataFrame:
    """A column for each group, named as text, whose rows sum to 1."""
    keys = values if isinstance(values, Mapping) else getattr(values, "column_names", None)
    names = [text_of(key) for key in (getattr(values, "columns", ()) if keys is None else keys)]
    if len(names) < 2 or len(set(names)) < len(names):
        raise DataError(
            f"{_NAME} must be a DataFrame with one column for each group, named as the groups are."
        )
    columns = group_columns(values, _NAME)
    chances = np.column_stack([as_numbers(series, label) for label, series in columns])
    for (label, series), own in zip(columns, chances.T, strict=True):
        if (wrong := (own < 0) | (own > 1 + _ROUNDING)).any():
            raise DataError(
                f"{label} is {own[wrong][0]:g} in {first_row(series, wrong)}. Pass chances between "
                "0 and 1; divide percentages by 100."
            )
    sums, first = chances.sum(axis=1), columns[0][1]
    if (wrong := np.abs(sums - 1) > _ROUNDING * len(names)).any():
        raise DataError(
            f"{_NAME} sums to {sums[wrong][0]:.6g} in {first_row(first, wrong)}, and not to 1. "
            "Add a column for the remaining groups, or divide each row by its sum."
        )
    return pd.DataFrame(chances / sums[:, None], first.index, names)


def matched(groups: Groups, chances: pd.DataFrame) -> tuple[Groups, np.ndarray]:
    """The groups, and the chances with a column for each known one, in their order.

    If no row's group is known, the chances name the groups.
    """
    known = [name for name in groups.names if is_known(name)]
    if not known:
        names = (*sorted(chances.columns), UNKNOWN)
        codes = np.full(len(chances), len(names) - 1)
        return replace(groups, codes=codes, names=names), chances[list(names[:-1])].to_numpy()
    places = [position_of(column, known) for column in chances.columns]
    for place, name in enumerate(known):
        if places.count(place) != 1:
            rows = groups.codes == groups.names.index(name)
            where = f" (first in {first_row(chances.iloc[:, 0], rows)})" if rows.any() else ""
            raise DataError(
                f"{_NAME} needs one column for the group {name!r}{where}, but its columns are "
                f"{listed(chances.columns, 12)}. Rename them, or list that value in unknown=."
            )
    if -1 in places:
        raise DataError(
            f"{_NAME} has the column {chances.columns[places.index(-1)]!r}, but no row is known to "
            f"be in that group. The groups are {listed(known, 12)}: add its chances to one of "
            "those, or pass rows that are known to be in it."
        )
    return groups, chances.to_numpy()[:, np.argsort(places)]
