"""When two pieces of text are the same word, number or time, and what exports make of them."""

from __future__ import annotations

import ast
import re
import unicodedata
from collections.abc import Hashable
from datetime import UTC, date, datetime, time
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal
from typing import NamedTuple

import numpy as np

# Terminal colours, NUL padding, zero-width spaces, soft hyphens and stray byte-order marks.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\u00ad\u200b\ufeff]")
# An exponent needs its sign, as programs write it: 12e3 is more often a code.
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(?P<exponent>e[-+][0-9]{1,3})?")
# As pd.cut names a band: its ends are written 20 or 20.0, by the type of the bins.
_BAND = re.compile(r"([(\[])([^,]+), ?([^,]+)([)\]])")
_BYTES = re.compile(r"""b(['"]).*\1""")
_ISO_TIME = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}([t ].+)?)?")
_WRITTEN_DATE = re.compile(r"([0-9]{1,4})([-/.])([0-9]{1,2})\2([0-9]{1,4})")
_TRUTH_WORDS = {
    "true": {"yes", "y", "t"},
    "false": {"no", "n", "f"},
}
# A spreadsheet keeps 15 digits of a number. From 12 digits on it shows and exports only 6, or 3.
_KEPT_DIGITS = 15
_SHOWN_IN_FULL = 11
_SPREADSHEET_DIGITS = {
    "cut": Context(_KEPT_DIGITS, ROUND_DOWN),
    "rounded": Context(_KEPT_DIGITS, ROUND_HALF_UP),
    "general": Context(6, ROUND_HALF_UP),
    "scientific": Context(3, ROUND_HALF_UP),
}
_SPREADSHEET_DAY_0 = date(1899, 12, 30)


def tidy(text: str) -> str:
    """``text`` without outer spaces or invisible marks, and with its accents composed."""
    if text.isascii() and text.isprintable():
        return text.strip()
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).strip()


def spelling_key(text: str) -> str:
    """A key shared by spellings that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().split())


class Meaning(NamedTuple):
    """What a piece of text stands for.

    ``key`` is shared by all the ways of writing it. ``exports`` has, for each export that changes
    it, the key of the result. Different things can have one export, so these prove no match.
    """

    key: Hashable
    exports: dict[str, Hashable]


def meaning_of(text: str) -> Meaning:
    """The number, truth value, time, band or word in ``text``."""
    word = spelling_key(_decoded(text))
    if word in _TRUTH_WORDS:
        return Meaning(Decimal(word == "true"), {other: other for other in _TRUTH_WORDS[word]})
    if number := _NUMBER.fullmatch(word):
        # With an exponent it was a float, whose digits go on beyond those written.
        key, exports = _of_number(Decimal(float(word) if number["exponent"] else word))
    elif moment := _time_in(word):
        key, exports = _of_time(moment)
    elif written := _WRITTEN_DATE.fullmatch(word):
        key, exports = tuple(map(int, written.group(1, 3, 4))), {}
    elif band := _BAND.fullmatch(word):
        key, exports = (band[1], meaning_of(band[2]).key, meaning_of(band[3]).key, band[4]), {}
    else:
        key, exports = word, {}
    return Meaning(key, {name: export for name, export in exports.items() if export != key})


def _decoded(text: str) -> str:
    """Bytes reach a level's name as Python prints them."""
    try:
        return ast.literal_eval(text).decode() if _BYTES.fullmatch(text) else text
    except (AttributeError, SyntaxError, ValueError):
        return text


@np.errstate(over="ignore")
def _of_number(number: Decimal) -> Meaning:
    if number != number.to_integral_value():
        single = np.float32(float(number))
        shortest = Decimal(str(single))
        if float(single) == float(number):
            return Meaning(shortest, {})
        return Meaning(_SPREADSHEET_DIGITS["rounded"].plus(number), {"float32": shortest})
    if number.adjusted() < _SHOWN_IN_FULL:
        return Meaning(number, {})
    return Meaning(number, {name: way.plus(number) for name, way in _SPREADSHEET_DIGITS.items()})


def _time_in(word: str) -> datetime | None:
    if not _ISO_TIME.fullmatch(word):
        return None
    try:
        return datetime.fromisoformat(word.upper() if word.count("-") > 1 else f"{word}-01")
    except ValueError:
        return None


def _of_time(moment: datetime) -> Meaning:
    """A time without a zone counts as UTC, which is what most stores make of it."""
    clock = moment.replace(tzinfo=UTC)
    exports: dict[str, Hashable] = {"no zone": clock}
    for digits in (0, 3, 6, 9):
        exports[f"epoch {digits}"] = Decimal(int(clock.timestamp()) * 10**digits)
    if clock.time() == time.min:
        year, month, day = clock.year, clock.month, clock.day
        exports |= {
            "year first": (year, month, day),
            "day first": (day, month, year),
            "month first": (month, day, year),
            "day first, short": (day, month, year % 100),
            "month first, short": (month, day, year % 100),
            "digits": Decimal(f"{clock:%Y%m%d}"),
            "serial": Decimal((clock.date() - _SPREADSHEET_DAY_0).days),
        }
    return Meaning(moment if moment.tzinfo else clock, exports)
