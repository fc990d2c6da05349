"""Delimited text: its encoding and its separator."""

from __future__ import annotations

import codecs
import csv
import io
import math
import re
from collections import Counter
from itertools import islice

import pyarrow as pa
from charset_normalizer import from_bytes

from fairbayes._base.messages import warn
from fairbayes._tables.files.layout import Grid
from fairbayes._tables.files.records import read_records
from fairbayes.errors import DataError, ParameterError

# On a tie the earlier wins: commas occur inside cells far more often than the others do.
_SEPARATORS = ("\t", ";", "|", ",")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_START = 130_000  # characters that show the separator
_ASCII = re.compile("[ -~]{2}")
_ENCODING_REMEDY = "Save it as UTF-8, or give its encoding (--encoding on the command line)."


def read_delimited(content: bytes, name: str, encoding: str | None) -> Grid:
    """The table in a CSV or TSV file."""
    data = _as_utf8(content, name, encoding).removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a")
    start = data[: 4 * _START].decode(errors="ignore")[:_START]
    if re.match(r'\s*(\[\s*[\[{]|\{\s*"|<\?xml|<!doctype|<html|<table)', start, re.IGNORECASE):
        raise DataError(f"{name} holds JSON, XML or HTML. Save the table as CSV, Parquet or xlsx.")
    if declared := re.match(r'"?sep=([^\r\n"])"?(?=[\r\n])', start, re.IGNORECASE):
        separator, data = declared[1], data[len(declared[0].encode()) :]
    else:
        separator = _find_separator(start)
    limit = csv.field_size_limit(2**31 - 1)
    try:
        return read_records(data, separator, name)
    finally:
        csv.field_size_limit(limit)


def _as_utf8(content: bytes, name: str, encoding: str | None) -> bytes:
    if encoding is None:
        return content if _is_utf8(content) else _guess_text(content, name)
    try:
        return content.decode(encoding).encode()
    except LookupError:
        raise ParameterError(f"encoding is {encoding!r}. Pass one such as 'cp1252'.") from None
    except UnicodeError as error:
        raise DataError(f"{name} is not {encoding} text ({error}). {_ENCODING_REMEDY}") from None


def _is_utf8(content: bytes) -> bool:
    """Found without making a copy. In UTF-16 and UTF-32, a separator or line end holds a NUL."""
    ends = pa.array([0, len(content)], pa.int64()).buffers()[1]
    try:
        pa.LargeStringArray.from_buffers(1, ends, pa.py_buffer(content)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return b"\0" not in content


def _guess_text(content: bytes, name: str) -> bytes:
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
        warn(
            f"{name} is not UTF-8, and was read as Windows-1252, which gives {word[0]!r}. Is that "
            f"wrong? {_ENCODING_REMEDY}",
        )
    return text.encode()


def _find_separator(text: str) -> str:
    """The separator under which the most records have the same number of fields."""

    def agreement(separator: str) -> float:
        start = io.StringIO(text, newline="")
        records = islice(csv.reader(start, delimiter=separator, skipinitialspace=True), 200)
        widths = [len(cells) for cells in records if "".join(cells).strip()]
        split = Counter(width for width in widths if width > 1)
        return max(split.values()) / len(widths) if split else 0.0

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) else ","
