"""The records of delimited text.

Arrow splits the text. The few rows that may need dropping, mending or refusing are then looked at
one by one, by the rules that the first rows meet when the header is sought.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fairbayes._base.executors import map_in_threads
from fairbayes._tables.files.layout import (
    Grid,
    Header,
    Record,
    Rows,
    characters_among,
    data_rows,
    find_header,
    gather,
    is_blank,
    make_grid,
)
from fairbayes.errors import DataError

# An apostrophe before = + - or @ only tells a spreadsheet that the cell is no formula.
_GUARDED = re.compile(r"''*\s*[=+\-@]")
_BLOCK = 2**21  # bytes
_ROWS = 5000  # in a block, where Python splits the text
# Arrow would drop a byte-order mark at the start of the next block.
_END_OF_BLOCK = re.compile(rb"(\n|\r(?!\n))(?!\xef\xbb\xbf)")
_BREAK = re.compile(r"\r\n|\r|\n")


class _Block(NamedTuple):
    """Some lines of the text, split into cells."""

    table: pa.Table  # the records of the usual width
    unusual: np.ndarray  # those of them that need a closer look
    others: dict[int, list[str]]  # the rest, by their place among all


def read_records(data: bytes, separator: str, name: str) -> Grid:
    """The table in UTF-8 text."""
    is_standard = _is_standard(data, separator)
    if not is_standard and (b'" ' in data or b' "' in data):
        # Spaces around a quoted cell are stray, but the strict parser would keep or refuse them.
        spaced = rf'(^|[{re.escape(separator)}\r\n]) *("(?:[^"]++|"")*+") *'
        data = re.sub(spaced, r"\1\2", data.decode()).encode()
        is_standard = _is_standard(data, separator)
    header = find_header(_kept(_records(data, separator, name), separator, name), name, separator)
    if is_standard:
        blocks = map_in_threads(
            lambda span: _split(data[span], separator, header), _spans(data), "Splitting the text"
        )
        parts = list(_numbered(blocks, separator, header))
    else:  # Arrow would guess at a stray quote, and not say where it is.
        rows = data_rows(_kept(_records(data, separator, name), separator, name), header)
        parts = [gather(some, header) for some in iter(lambda: list(islice(rows, _ROWS)), [])]
    return make_grid(header, parts)


def _is_standard(data: bytes, separator: str) -> bool:
    """Whether the separator is ASCII, and each quote is around a cell or doubled (RFC 4180)."""
    if not "\0" < separator < "\x7f":
        return False
    if b'"' not in data:
        return True
    text, count = np.frombuffer(data, np.uint8), 0
    may_adjoin = f'"\r\n{separator}'.encode()
    for start in range(0, len(text), _BLOCK):
        quotes = np.flatnonzero(text[start : start + _BLOCK] == ord('"'))
        # Quotes open and close in turn. Look before the first kind, and after the second.
        quotes[count % 2 :: 2] += start - 1
        quotes[1 - count % 2 :: 2] += start + 1
        if text.take(quotes, mode="clip").tobytes().translate(None, may_adjoin):
            return False
        count += len(quotes)
    return count % 2 == 0


def _spans(data: bytes) -> list[slice]:
    """Blocks of whole records of standard text. Passes over a block stay in the cache."""
    start, spans, text = 0, [], np.frombuffer(data, np.uint8)
    while start < len(data):
        counted, quotes, stop = start, 0, len(data)
        for end in _END_OF_BLOCK.finditer(data, start + _BLOCK):
            quotes += int(np.count_nonzero(text[counted : end.end()] == ord('"')))
            counted = end.end()
            if quotes % 2 == 0:  # The line does not end inside a cell.
                stop = end.end()
                break
        spans.append(slice(start, stop))
        start = stop
    return spans


def _numbered(blocks: list[_Block], separator: str, header: Header) -> Iterator[Rows]:
    line = 1
    for block in blocks:
        rows, line = _block_rows(block, line, separator, header)
        yield rows


def _block_rows(block: _Block, line: int, separator: str, header: Header) -> tuple[Rows, int]:
    """The rows of a block that starts on this line, and the line after it."""
    table, unusual, others = block
    heights = np.ones(len(table) + len(others), dtype=np.int64)
    places = np.delete(np.arange(len(heights)), list(others))
    if unusual.any():
        picked = zip(*(column.to_pylist() for column in table.filter(unusual).columns), strict=True)
        others.update(zip(places[unusual].tolist(), map(list, picked), strict=True))
    for place, cells in others.items():
        heights[place] += len(_BREAK.findall(" ".join(cells)))
    lines = line + np.cumsum(heights) - heights
    ordinary = ~unusual & (lines[places] > header.line)
    table = table.select(range(len(header.names)))
    rows = Rows(table if ordinary.all() else table.filter(ordinary), lines[places[ordinary]])
    records = ((int(lines[place]), others[place]) for place in sorted(others))
    if mended := list(data_rows(_kept(records, separator, header.source), header)):
        more = gather(mended, header)
        both = np.concatenate([rows.lines, more.lines])
        order = np.argsort(both)
        rows = Rows(pa.concat_tables([rows.cells, more.cells]).take(order), both[order])
    return rows, line + int(heights.sum())


def _split(block: bytes, separator: str, header: Header) -> _Block:
    others: dict[int, list[str]] = {}

    def set_aside(row: pa.csv.InvalidRow) -> str:
        others[row.number - 1] = next(csv.reader([row.text], delimiter=separator))
        return "skip"

    names = [str(position) for position in range(header.usual_width)]
    table = pa.csv.read_csv(
        # Arrow's own copy: its threads may outlive Python, and could then not release ours.
        pa.array([block], pa.large_binary()).buffers()[2],
        # Records are numbered only on one thread.
        pa.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
        pa.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    )
    return _Block(table, _unusual(table, header), others)


def _unusual(table: pa.Table, header: Header) -> np.ndarray:
    """The rows that ``_kept`` or ``data_rows`` may drop, change or refuse."""
    first, width = table[0], len(header.names)
    found = np.array(pc.or_(pc.equal(first, header.cells[0]), pc.starts_with(first, "```")))
    blank = np.flatnonzero(is_blank(first))
    for position, column in enumerate(table.columns):
        if len(blank):
            blank = blank[is_blank(column.take(blank))]
        if position >= width:
            found |= ~is_blank(column)
        if characters_among(column, "'\r\n"):
            found |= np.array(pc.match_substring_regex(column, r"^'|[\r\n]"))
    found[blank] = True
    return found


def _records(data: bytes, separator: str, name: str) -> Iterator[Record]:
    """Each record, with the line on which it starts."""
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    reader, line = csv.reader(lines, delimiter=separator, strict=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _unclosed(line, name, str(error)) from None


def _kept(records: Iterable[Record], separator: str, name: str) -> Iterator[Record]:
    """The records that are not blank, without the apostrophes that guard against formulas."""
    for line, cells in records:
        joined = "".join(cells)
        if "'" in joined:
            cells = [cell[1:] if _GUARDED.match(cell) else cell for cell in cells]
        if _BREAK.search(joined) and _swallows_rows(cells, separator):
            raise _unclosed(line, name, "a quoted cell runs over whole rows")
        if joined.strip() and not (len(cells) == 1 and cells[0].startswith("```")):
            yield line, cells


def _unclosed(line: int, name: str, cause: str) -> DataError:
    return DataError(
        f"Line {line} of {name} has a quotation mark that is not closed properly ({cause}). "
        'Close it; inside a quoted cell, write a quotation mark as "".'
    )


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether two stray quotes joined rows: each line break then hides a row's separators."""
    hidden = max(len(cells) - 1, 2)
    breaks = ((cell, len(_BREAK.findall(cell))) for cell in cells)
    return any(count and cell.count(separator) == count * hidden for cell, count in breaks)
