"""A column's periods, and their order in time."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed
from fairbayes._tables.values import text_of
from fairbayes.errors import DataError

# Over five years of days. More are probably the times of single rows.
MOST_PERIODS = 2000
_DIGITS = re.compile(r"[0-9]+")
_YEAR_FIRST = re.compile(r"[^0-9]*[0-9]{4}[^0-9]")
_DECIMAL = re.compile(r"[0-9]+\.[0-9]+")
_REMEDY = 'Pass dates, numbers, text such as "2025-03", or an ordered categorical.'


def rows_by_period(column: pd.Series, name: str) -> dict[Hashable, np.ndarray]:
    """The positions of each period's rows, in a column without missing values."""
    codes, periods = pd.factorize(column)
    _refuse_many(len(periods), name)
    members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return dict(zip(periods.tolist(), members, strict=False))


def _refuse_many(count: int, name: str) -> None:
    if count > MOST_PERIODS:
        raise DataError(
            f"{name} has over {MOST_PERIODS:,} different values, and each would be a period. Round "
            'them, as with dates.dt.to_period("M").'
        )


def in_time_order(periods: Iterable[Hashable], dtype: object, name: str) -> list[Hashable]:
    """The distinct values of a column of this type, earliest first."""
    values: list[Any] = list(periods)
    _refuse_many(len(values), name)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        return sorted(values, key=dtype.categories.get_loc)
    if len(values) > 1 and all(isinstance(value, str) for value in values):
        return _texts_in_order(values, name)
    try:
        return sorted(values)
    except TypeError:
        raise DataError(f"{name} mixes kinds of value: {listed(values)}. {_REMEDY}") from None


def _texts_in_order(texts: list[str], name: str) -> list[Hashable]:
    """Only text that counts upwards is taken: "Feb" and "02/2025" would sort wrongly."""
    numbers = {text: tuple(map(int, _DIGITS.findall(text))) for text in texts}
    ordered = sorted(texts, key=numbers.__getitem__)
    are_alike = len({_DIGITS.sub("0", text) for text in texts}) == 1
    counts_up = all(len(numbers[text]) == 1 or _YEAR_FIRST.match(text) for text in texts)
    # 2025.10 may be October, or come before 2025.2.
    in_doubt = all(map(_DECIMAL.fullmatch, texts)) and ordered != sorted(texts, key=float)
    are_signed = any(text.startswith("-") for text in texts)
    are_distinct = len(set(numbers.values())) == len(texts)
    if in_doubt or are_signed or not (are_alike and counts_up and are_distinct):
        raise DataError(f"{name} holds {listed(texts)}, whose order in time is not sure. {_REMEDY}")
    return list(ordered)


def period_name(period: Hashable) -> str:
    """A period as text. A date has no time of day, and a whole number no decimals."""
    return text_of(period).removesuffix(" 00:00:00")
