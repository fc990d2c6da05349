"""Which of a model's levels a cell is, whatever a file or a column's type has made of it.

A cell is matched by its text, then by its spelling, and then by the number, truth value or time
that it stands for. It is in doubt if it could be several levels, or what is left of one that lost
digits. No cell's answer depends on the others, so a table may be read in any parts.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairbayes._base.messages import plain
from fairbayes._tables.spelling import meaning_of
from fairbayes._tables.values import (
    factorize,
    first_row,
    parse_numbers,
    refuse_missing,
    spelling_key,
    text_of,
)
from fairbayes.errors import DataError

# From here on a float no longer holds every whole number.
_EXACT_FLOATS = 2**53
_DECIMALS = re.compile(r"^[^:]*\.([0-9]+)\s*$")


def level_codes(
    series: pd.Series, levels: Sequence[str], name: str, *, may_be_new: bool = True
) -> np.ndarray:
    """Each row's position in ``levels``, or -1 for a new value. One in doubt is refused.

    Where no value ``may_be_new``, the caller refuses every -1, and one in doubt is -1 too.
    """
    codes, matches = _match_rows(series, levels, name)
    refuse_missing(series, codes < 0, name)
    for code, match in enumerate(matches):
        if may_be_new and match.places and match.position < 0:
            raise _in_doubt(series, codes == code, [levels[i] for i in match.places], name)
    return np.array([match.position for match in matches], dtype=np.intp)[codes]


def is_among(
    series: pd.Series, wanted: Sequence[str], others: Sequence[str], name: str
) -> np.ndarray:
    """Whether each row is one of the ``wanted`` levels, and not one of the ``others``.

    It is 1 or 0, and NaN for a missing value. A value that may be either is refused.
    """
    levels = [*wanted, *others]
    codes, matches = _match_rows(series, levels, name)
    answers = []
    for code, (places, is_sure) in enumerate(matches):
        is_wanted = [place < len(wanted) for place in places]
        if any(is_wanted) and not (is_sure and all(is_wanted)):
            raise _in_doubt(series, codes == code, [levels[i] for i in places], name)
        answers.append(any(is_wanted))
    return np.append(answers, np.nan)[codes]


def lookalikes(series: pd.Series, levels: Sequence[str], name: str) -> list[str]:
    """The column's texts that could be taken for one of ``levels``, but are spelled otherwise."""
    index, spellings = _index_of(tuple(levels)), set(map(spelling_key, levels))
    texts = (value for value in factorize(series, name)[1] if isinstance(value, str))
    return sorted(t for t in texts if spelling_key(t) not in spellings and index.match(t).places)


def position_of(value: object, levels: Sequence[str]) -> int:
    """The position of an option's value in ``levels``; -1 if it is none, or is in doubt."""
    return _index_of(tuple(levels)).match(value).position


class _Match(NamedTuple):
    """The levels that a value may be, and whether it is surely one of them."""

    places: list[int]
    is_sure: bool

    @property
    def position(self) -> int:
        return self.places[0] if self.is_sure and len(self.places) == 1 else -1


def _match_rows(
    series: pd.Series, levels: Sequence[str], name: str
) -> tuple[np.ndarray, list[_Match]]:
    """Each row's index into the matches of the distinct values; -1 where it is missing."""
    codes, values = factorize(series, name)
    if getattr(series.dtype, "numpy_dtype", series.dtype) == np.float32:
        values = [np.float32(x) if _has_lost_digits(np.float32(x)) else x for x in values]
    return codes, list(map(_index_of(tuple(levels)).match, values))


def _in_doubt(series: pd.Series, rows: np.ndarray, levels: list[str], name: str) -> DataError:
    return DataError(
        f"{name} holds {plain(series.iloc[int(np.argmax(rows))])!r} (first in "
        f"{first_row(series, rows)}), which may be the model's "
        f"{' or '.join(map(repr, levels[:3]))}, changed by a spreadsheet or by the column's type. "
        "Write it as text, exactly as the model has it (pandas keeps text with dtype=str). If it "
        "is really a new value, rename it."
    )


class _LevelIndex:
    """Levels, by each way in which a cell can be one of them."""

    def __init__(self, levels: Sequence[str]) -> None:
        self.levels, self.numbers = levels, parse_numbers(levels)
        self.by_text = {text: i for i, text in enumerate(levels)}
        self.by_number: dict[float, list[int]] = defaultdict(list)
        self.by_spelling: dict[str, list[int]] = defaultdict(list)
        self.by_meaning: dict[Hashable, list[int]] = defaultdict(list)
        self.by_export: dict[Hashable, list[int]] = defaultdict(list)
        self.exports: set[str] = set()
        for i, (text, number) in enumerate(zip(levels, self.numbers.tolist(), strict=True)):
            key, exports = meaning_of(text)
            self.by_number[number].append(i)
            self.by_spelling[spelling_key(text)].append(i)
            self.by_meaning[key].append(i)
            for export in set(exports.values()):
                self.by_export[export].append(i)
            self.exports.update(exports)
        # As where 1.1 and 1.10, or 1 and 01, are different levels.
        self.zeros_matter = len(self.by_meaning) < len(self.by_spelling)
        pairs = zip(levels, self.numbers, strict=True)
        self.were_floats = all(text == text_of(x) for text, x in pairs if abs(x) >= _EXACT_FLOATS)

    def match(self, value: object) -> _Match:
        text = text_of(value)
        if equal := self._equal_numbers(value):
            return _Match(equal, self.levels[equal[0]] == text or not _has_lost_digits(value))
        if text in self.by_text:
            return _Match([self.by_text[text]], True)
        if alike := self.by_spelling.get(spelling_key(text)):
            return _Match(alike, True)
        key, exports = meaning_of(text)
        if same := self.by_meaning.get(key):
            return self._rewritten(text, same) if isinstance(value, str) else _Match(same, True)
        # The levels can have been through an export only if it would change none of them.
        undone = (exports[way] for way in exports if way not in self.exports)
        damaged = [i for export in undone for i in self.by_meaning.get(export, ())]
        return _Match(self.by_export.get(key) or damaged or self._as_a_float(text), False)

    def _equal_numbers(self, value: object) -> list[int]:
        """A number has no spelling, so 1 is "01" as much as it is "1"."""
        if isinstance(value, np.float32):
            with np.errstate(over="ignore"):
                return np.flatnonzero(self.numbers.astype(np.float32) == value).tolist()
        number = plain(value)
        if type(number) is float or (type(number) is int and abs(number) < _EXACT_FLOATS):
            return self.by_number.get(number, [])
        return []

    def _rewritten(self, text: str, same: list[int]) -> _Match:
        """Text with the meaning of some levels, which may yet be a code of its own."""
        if self.zeros_matter:
            # Zeros are lost on the way, and seldom gained.
            return _Match([i for i in same if len(self.levels[i]) >= len(text)], False)
        return _Match(same, not _differ_in_last_zeros(text, self.levels[same[0]]))

    def _as_a_float(self, text: str) -> list[int]:
        """The levels that a long number equals once a float has held one of the two."""
        [number] = parse_numbers([text]).tolist()
        if abs(number) >= _EXACT_FLOATS and (self.were_floats or "+" in text):
            return self.by_number.get(number, [])
        return []


# Each partition and each prediction asks for the same few.
_index_of = lru_cache(maxsize=64)(_LevelIndex)


def _has_lost_digits(number: object) -> bool:
    """Whether it is a float too long to tell one whole number from the next."""
    return isinstance(number, float | np.floating) and bool(abs(np.spacing(number)) > 1)


def _differ_in_last_zeros(one: str, other: str) -> bool:
    """As 1.1 and 1.10 do, which are one number but may be two codes."""
    first, second = _DECIMALS.search(one), _DECIMALS.search(other)
    if first is None or second is None:
        return False
    return first[1] != second[1] and first[1].rstrip("0") == second[1].rstrip("0")
