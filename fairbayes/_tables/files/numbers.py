"""Numbers as people write them: 1,234.5 and 1.234,5, (12) and 12-, $5 and 5 kg."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

_CURRENCY = "[$€£¥₹₩₽₺₪]"
_WRITTEN = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])?(?:(?P<before>{_CURRENCY}) ?)?(?P<inner>[-+])?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+)?(?P<minus>-)?"
    rf"(?: ?(?P<after>%|{_CURRENCY})| (?P<word>(?:[^\W\d]|°)[^\s,;]{{0,9}}))?(?(open)\))"
)
_DIGITS = {
    mark: re.compile(
        rf"(?P<whole>[0-9]*|[1-9][0-9]{{0,2}}(?P<by>[{other}' ])[0-9]{{3}}(?:(?P=by)[0-9]{{3}})*"
        rf"|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})(?:[{mark}](?P<part>[0-9]*))?"
    )
    for mark, other in (".,", ",.")
}
_LOOKALIKES = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_INFINITE = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)


class Reading(NamedTuple):
    """A cell in Python's notation under each decimal mark, or None where it is no number."""

    point: str | None
    comma: str | None
    unit: str = ""

    def under(self, mark: str) -> str | None:
        return self.point if mark == "." else self.comma


def read_number(cell: object) -> Reading | None:
    """The ways to read ``cell`` as a number, or None if there are none."""
    if not isinstance(cell, str):
        return Reading(repr(cell), repr(cell))
    if _INFINITE.fullmatch(cell):
        return Reading(cell, cell)
    if not cell.isascii():
        # NFKC mends full-width digits and no-break spaces, but would turn 10² into 102.
        if any(unicodedata.category(char) == "No" for char in cell.partition(" ")[0]):
            return None
        cell = unicodedata.normalize("NFKC", cell).translate(_LOOKALIKES)
    match = _WRITTEN.fullmatch(cell)
    if match is None or (match["digits"].endswith(".") and "," in match["digits"]):
        return None
    signs = [sign for sign in match.group("open", "sign", "inner", "minus") if sign]
    if len(signs) > 1:
        return None
    sign = "-" if signs and signs != ["+"] else ""
    unit = "".join(part or "" for part in match.group("before", "after", "word"))
    exponent = match["exponent"] or ""
    if unit == "%":
        exponent = f"e{int(exponent[1:] or 0) - 2}"
    point, comma = (_plain(match["digits"], mark) for mark in ".,")
    if match["exponent"] and point and comma and point != comma:
        # A mantissa has no thousands.
        point, comma = (point, None) if "." in match["digits"] else (None, comma)
    if point is None and comma is None:
        return None
    return Reading(point and sign + point + exponent, comma and sign + comma + exponent, unit)


def _plain(digits: str, mark: str) -> str | None:
    match = _DIGITS[mark].fullmatch(digits)
    if match is None:
        return None
    whole = re.sub("[^0-9]", "", match["whole"])
    return whole if match["part"] is None else f"{whole}.{match['part']}"


def looks_numeric(cell: object) -> bool:
    """Whether ``cell`` is a number under either decimal mark."""
    return read_number(cell.strip() if isinstance(cell, str) else cell) is not None
