"""Delimited text: its encoding, its separator and its records."""

from __future__ import annotations

import csv
import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from charset_normalizer import from_bytes

from fairbayes._tables.files.layout import Grid, Record, find_table
from fairbayes.errors import DataError, DataWarning, ParameterError

# On a tie the earlier wins: commas occur inside cells far more often than the others do.
_SEPARATORS = ("\t", ";", "|", ",")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# An apostrophe before = + - or @ only tells a spreadsheet that the cell is no formula.
_GUARDED = re.compile(r"''*\s*[=+\-@]")
_ASCII = re.compile("[ -~]{2}")
_ENCODING_REMEDY = "Save it as UTF-8, or give its encoding (--encoding on the command line)."


def read_delimited(content: bytes, name: str, encoding: str | None) -> Grid:
    """The table in a CSV or TSV file."""
    text = _decode(content, name, encoding).removeprefix("\ufeff").rstrip("\x1a")
    if re.match(r'\s*(\[\s*[\[{]|\{\s*"|<\?xml|<!doctype|<html|<table)', text, re.IGNORECASE):
        raise DataError(f"{name} holds JSON, XML or HTML. Save the table as CSV, Parquet or xlsx.")
    if declared := re.match(r'"?sep=([^\r\n"])"?(?=[\r\n])', text, re.IGNORECASE):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = _find_separator(text)
    # Spaces around a quoted cell are stray, but the strict parser would keep or refuse them.
    if '" ' in text or ' "' in text:
        text = re.sub(rf'(^|[{re.escape(separator)}\r\n]) *("(?:[^"]++|"")*+") *', r"\1\2", text)
    limit = csv.field_size_limit(2**31 - 1)
    try:
        return find_table(_records(text, separator, name), name, separator)
    finally:
        csv.field_size_limit(limit)


def _decode(content: bytes, name: str, encoding: str | None) -> str:
    if encoding is None:
        return _guess_text(content, name)
    try:
        return content.decode(encoding)
    except LookupError:
        raise ParameterError(f"encoding is {encoding!r}. Pass one such as 'cp1252'.") from None
    except UnicodeError as error:
        raise DataError(f"{name} is not {encoding} text ({error}). {_ENCODING_REMEDY}") from None


def _guess_text(content: bytes, name: str) -> str:
    # The library scores a reading by its likeness to prose, which a table need not have. So none is
    # ruled out by its score, and one without plain characters, or in Windows-1252, comes last.
    found = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    ranked = sorted(found, key=lambda one: (not _ASCII.search(str(one)), one.encoding == "cp1252"))
    if not ranked:
        raise DataError(f"{name} is not UTF-8, UTF-16 or Windows-1252 text. {_ENCODING_REMEDY}")
    text = str(ranked[0])
    if ranked[0].encoding == "cp1252" and (word := re.search(r"\w{0,9}[^\0-\x7f]\w{0,9}", text)):
        warnings.warn(
            f"{name} is not UTF-8, and was read as Windows-1252, which gives {word[0]!r}. Is that "
            f"wrong? {_ENCODING_REMEDY}",
            DataWarning,
            stacklevel=2,
        )
    return text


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
    reader = csv.reader(lines, delimiter=separator, strict=True)
    line, guarded = 1, "'" in text
    try:
        for cells in reader:
            if guarded:
                cells = [
                    cell[1:] if "'" in cell and _GUARDED.match(cell) else cell for cell in cells
                ]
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
