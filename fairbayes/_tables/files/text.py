"""Delimited text: its encoding and its separator."""

from __future__ import annotations

import re
from collections import Counter

import chardet

from fairbayes._base.messages import warn
from fairbayes._tables.files.layout import Grid
from fairbayes._tables.files.records import read_records, record_widths
from fairbayes.errors import DataError, ParameterError

# On a tie the earlier wins: commas occur inside cells far more often than the others do.
_SEPARATORS = ("\t", ";", "|", ",")
# A table has too little prose to tell one code page from another.
_ENCODINGS = ["ascii", "utf8", "utf-8-sig", "utf16", "utf-16le", "utf-16be", "utf32", "cp1252"]
_ENCODING_REMEDY = "Save it as UTF-8, or give its encoding (--encoding on the command line)."
_ACCENTED_WORD = re.compile(r"\w{0,9}[^\0-\x7f]\w{0,9}")
_BYTE_ORDER_MARKS = re.compile(rb"(?:\xef\xbb\xbf)+")
# So many bytes, or else lines, show the separator even under a long title.
_START_BYTES, _START_LINES = 2**17, 200


def read_delimited(content: bytes, name: str, encoding: str | None) -> Grid:
    """The table in a CSV or TSV file."""
    data = _as_utf8(content, name, encoding).rstrip(b"\x1a")
    if marks := _BYTE_ORDER_MARKS.match(data):
        data = data[marks.end() :]
    start = data[:_START_BYTES].decode(errors="ignore")
    if re.match(r'\s*(\[\s*[\[{]|\{\s*"|<\?xml|<!doctype|<html|<table)', start, re.IGNORECASE):
        raise DataError(f"{name} holds JSON, XML or HTML. Save the table as CSV, Parquet or xlsx.")
    if declared := re.match(r'"?sep=([^\r\n"])"?(?=[\r\n])', start, re.IGNORECASE):
        return read_records(data[len(declared[0].encode()) :], declared[1], name)
    return read_records(data, _find_separator(start), name)


def _as_utf8(content: bytes, name: str, encoding: str | None) -> bytes:
    codec = encoding or chardet.detect(
        content, max_bytes=len(content), include_encodings=_ENCODINGS, compat_names=False
    ).get("encoding")
    # chardet has checked all but a last character that is cut short, so no copy is needed.
    if not encoding and codec in ("ascii", "utf-8") and content[-1:].isascii():
        return content
    try:
        text = content.decode(codec or "utf-8")
        data = text.encode()
    except LookupError:
        raise ParameterError(f"encoding is {encoding!r}. Pass one such as 'cp1252'.") from None
    except UnicodeError as error:
        expected = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise DataError(f"{name} is not {expected} text ({error}). {_ENCODING_REMEDY}") from None
    if not encoding and codec == "cp1252" and (word := _ACCENTED_WORD.search(text)):
        warn(
            f"{name} is not UTF-8, and was read as Windows-1252, which gives {word[0]!r}. Is that "
            f"wrong? {_ENCODING_REMEDY}",
        )
    return data


def _find_separator(start: str) -> str:
    """The separator under which the most records have the same number of cells."""
    lines = "\n".join(re.split("[\r\n]+", start, maxsplit=_START_LINES)[:_START_LINES]) + "\n"

    def agreement(separator: str) -> float:
        unspaced = re.sub(f'(^|[{separator}\n]) +"', r'\1"', lines)
        widths = record_widths(unspaced.encode(), separator)
        split = Counter(width for width in widths if width > 1)
        return max(split.values()) / len(widths) if split else 0.0

    shares = {separator: agreement(separator) for separator in _SEPARATORS if separator in lines}
    return max(shares, key=shares.__getitem__) if any(shares.values()) else ","
