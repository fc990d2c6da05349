"""Delimited text: its encoding, its separator and its records."""

from __future__ import annotations

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from fairbayes._tables.read_layout import Grid, Record, find_table
from fairbayes.errors import DataError, DataWarning, ParameterError

# On a tie the earlier wins: commas occur inside cells far more often than the others do.
_SEPARATORS = ("\t", ";", "|", ",")
# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# An apostrophe before = + - or @ only tells a spreadsheet that the cell is no formula.
_GUARDED = re.compile(r"''*\s*[=+\-@]")
_ENCODING_REMEDY = "Save it as UTF-8, or give its encoding (--encoding on the command line)."


def read_delimited(content: bytes, name: str, encoding: str | None) -> Grid:
    """The table in a CSV or TSV file."""
    text = _decode(content, name, encoding).rstrip("\x1a")
    if re.match(r'\s*(\[\s*[\[{]|\{\s*"|<\?xml|<!doctype|<html|<table)', text, re.IGNORECASE):
        raise DataError(f"{name} holds JSON, XML or HTML. Save the table as CSV, Parquet or xlsx.")
    if declared := re.match(r'"?sep=([^\r\n"])"?(?=[\r\n])', text, re.IGNORECASE):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = _find_separator(text)
    # Spaces after a closing quote are stray, but the strict parser would refuse them.
    if '" ' in text:
        text = re.sub(rf'((?:^|[{re.escape(separator)}\r\n]) *"(?:[^"]++|"")*+") *', r"\1", text)
    return find_table(_records(text, separator, name), name, separator)


def _decode(content: bytes, name: str, encoding: str | None) -> str:
    encoding = encoding or _evident_encoding(content)
    try:
        return content.decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise ParameterError(f"encoding is {encoding!r}. Pass one such as 'cp1252'.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
    if encoding is not None:
        raise DataError(f"Line {line} of {name} is not {encoding} text. {_ENCODING_REMEDY}")
    # Western text has few accents in a row, and none that make up a UTF-8 character.
    other = re.search(rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]|[\xc2\xc3][\x80-\xbf]", content)
    if other:
        raise DataError(
            f"{name} is neither UTF-8 (see line {line}) nor Windows-1252 throughout. "
            + _ENCODING_REMEDY
        )
    warnings.warn(
        f"{name} is not UTF-8 (see line {line}), and was read as Windows-1252. If its accents "
        "look wrong, save it as UTF-8.",
        DataWarning,
        stacklevel=2,
    )
    return content.decode("cp1252")


def _evident_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    start = content[:400]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 > 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _find_separator(text: str) -> str:
    """The separator under which the most records have the same number of fields."""

    def agreement(separator: str) -> float:
        start = io.StringIO(text[:130_000], newline="")
        records = islice(csv.reader(start, delimiter=separator, skipinitialspace=True), 200)
        widths = [len(cells) for cells in records if "".join(cells).strip()]
        split = Counter(width for width in widths if width > 1)
        return max(split.values()) / len(widths) if split else 0.0

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def _records(text: str, separator: str, name: str) -> Iterator[Record]:
    """Each record that is not blank, with the line on which it starts."""
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line, guarded = 1, _GUARDED.search(text)
    try:
        for cells in reader:
            if guarded:
                cells = [cell[1:] if _GUARDED.match(cell) else cell for cell in cells]
            if reader.line_num > line and _swallows_rows(cells, separator):
                raise csv.Error("a quoted cell runs over whole rows")
            if "".join(cells).strip() and not (len(cells) == 1 and cells[0].startswith("```")):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"Line {line} of {name} has a quotation mark that is not closed properly ({error}). "
            'Close it; inside a quoted cell, write a quotation mark as "".'
        ) from None


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether two stray quotes joined rows: each line break then hides a row's separators."""
    hidden = max(len(cells) - 1, 2)
    breaks = ((cell, len(re.findall(r"\r\n|\r|\n", cell))) for cell in cells)
    return any(count and cell.count(separator) == count * hidden for cell, count in breaks)
