"""The records of delimited text.

Arrow splits all the text. The few rows that may need dropping, mending or refusing are then looked
at one by one, by the rules that the first rows meet when the header is sought.
"""

from __future__ import annotations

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
    NumberedCells,
    NumberedRows,
    characters_among,
    data_rows,
    find_header,
    gather,
    is_blank,
    make_grid,
)
from fairbayes._tables.files.quotes import QUOTED_CELL, unclosed_quote, with_standard_quotes

# An apostrophe before = + - or @ only tells a spreadsheet that the cell is no formula.
FORMULA = re.compile(r"'*\s*[=+\-@]")
_GUARDED = re.compile(f"'{FORMULA.pattern}")
_BLOCK = 2**21  # bytes; passes over so many stay in the processor's cache
_HEADER_BLOCK = 2**13  # bytes at a time while the header is sought, which needs few rows
# Arrow would drop a byte-order mark at the start of the next block.
_END_OF_BLOCK = re.compile(rb"(\n|\r(?!\n))(?!\xef\xbb\xbf)")
_BREAK = re.compile(r"\r\n|\r|\n")
_UNIT_SEPARATOR = "\x1f"


class _SplitText(NamedTuple):
    """Some lines of the text, split into cells."""

    table: pa.Table  # the records of the usual width
    unusual: np.ndarray  # those of them that need a closer look
    others: dict[int, list[str]]  # the rest, by their place among all


def read_records(data: bytes, separator: str, name: str) -> Grid:
    """The table in UTF-8 text."""
    delimiter = separator
    if not "\0" < separator < "\x7f":  # Arrow splits at no other character.
        delimiter, mark = _UNIT_SEPARATOR, re.escape(separator)
        outside_quotes = rf"((?<![^{mark}\r\n]) *{QUOTED_CELL})|{mark}"
        data = re.sub(outside_quotes, lambda found: found[1] or delimiter, data.decode()).encode()
    data = with_standard_quotes(data, delimiter, name)
    header = find_header(_kept(_records(data, delimiter), separator, name), name, separator)
    blocks = map_in_threads(
        lambda span: _split(data[span], delimiter, header),
        list(_spans(data, _BLOCK)),
        "Splitting the text",
    )
    return make_grid(header, list(_numbered(blocks, separator, header)))


def record_widths(data: bytes, separator: str) -> list[int]:
    """How many cells each record has that is not blank, in no particular order."""
    singles, others = _parse(data, separator, 1)
    filled = [row.actual_columns for row in others if row.text.strip(f'{separator}" \t')]
    return filled + [1] * np.count_nonzero(~is_blank(singles[0]))


def _parse(data: bytes, delimiter: str, width: int) -> tuple[pa.Table, list[pa.csv.InvalidRow]]:
    """The records that have ``width`` cells, and the others unsplit."""
    others = []

    def set_aside(row: pa.csv.InvalidRow) -> str:
        others.append(row)
        return "skip"

    names = [str(position) for position in range(width)]
    table = pa.csv.read_csv(
        # Arrow's own copy: its threads may outlive Python, and could then not release ours.
        pa.array([data], pa.large_binary()).buffers()[2],
        # Records are numbered only on one thread.
        pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pa.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
    )
    return table, others


def _cells_by_place(rows: list[pa.csv.InvalidRow], delimiter: str) -> dict[int, list[str]]:
    """The cells of records of any widths.

    Arrow needs one width. With delimiters and line feeds exchanged, each cell is a record of one.
    """
    if not rows:
        return {}
    exchange = bytes.maketrans(f"{delimiter}\n".encode(), f"\n{delimiter}".encode())
    # The blank first record keeps Arrow from dropping a byte-order mark.
    text = "".join(f"{delimiter}{row.text}" for row in rows) + delimiter
    table, _ = _parse(text.encode().translate(exchange), delimiter, 1)
    cells = table[0].to_numpy().tolist()[1:]
    if '"' in text:  # Only a quoted cell can hold either character.
        cells = [cell.encode().translate(exchange).decode() for cell in cells]
    remaining = iter(cells)
    return {row.number - 1: list(islice(remaining, row.actual_columns)) for row in rows}


def _spans(data: bytes, size: int) -> Iterator[slice]:
    """Blocks of whole records, of about ``size`` bytes."""
    start, text = 0, np.frombuffer(data, np.uint8)
    while start < len(data):
        counted, quotes, stop = start, 0, len(data)
        for end in _END_OF_BLOCK.finditer(data, start + size):
            if data.find(b'"', counted, end.end()) >= 0:
                quotes += int(np.count_nonzero(text[counted : end.end()] == ord('"')))
            counted = end.end()
            if quotes % 2 == 0:  # The line does not end inside a cell.
                stop = end.end()
                break
        yield slice(start, stop)
        start = stop


def _records(data: bytes, delimiter: str) -> Iterator[NumberedCells]:
    """Each record in turn, with the line on which it starts."""
    line = 1
    for span in _spans(data, _HEADER_BLOCK):
        table, rows = _parse(data[span], delimiter, 1)
        singles, others = iter(table[0].to_pylist()), _cells_by_place(rows, delimiter)
        for place in range(len(table) + len(others)):
            cells = others.get(place) or [next(singles)]
            yield line, cells
            line += _height(cells)


def _height(cells: list[str]) -> int:
    """How many lines a record takes."""
    return 1 + len(_BREAK.findall(" ".join(cells)))


def _split(block: bytes, delimiter: str, header: Header) -> _SplitText:
    table, others = _parse(block, delimiter, header.usual_width)
    return _SplitText(table, _unusual(table, header), _cells_by_place(others, delimiter))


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


def _numbered(blocks: list[_SplitText], separator: str, header: Header) -> Iterator[NumberedRows]:
    line = 1
    for block in blocks:
        rows, line = _block_rows(block, line, separator, header)
        yield rows


def _block_rows(
    block: _SplitText, line: int, separator: str, header: Header
) -> tuple[NumberedRows, int]:
    """The rows of a block that starts on this line, and the line after it."""
    table, unusual, others = block
    heights = np.ones(len(table) + len(others), dtype=np.int64)
    places = np.delete(np.arange(len(heights)), list(others))
    if unusual.any():
        picked = zip(*(column.to_pylist() for column in table.filter(unusual).columns), strict=True)
        others.update(zip(places[unusual].tolist(), map(list, picked), strict=True))
    for place, cells in others.items():
        heights[place] = _height(cells)
    lines = line + np.cumsum(heights) - heights
    ordinary = ~unusual & (lines[places] > header.line)
    table = table.select(range(len(header.names)))
    table = table if ordinary.all() else table.filter(ordinary)
    rows = NumberedRows(table, lines[places[ordinary]])
    records = ((int(lines[place]), others[place]) for place in sorted(others))
    if mended := list(data_rows(_kept(records, separator, header.source), header)):
        more = gather(mended, header)
        both = np.concatenate([rows.lines, more.lines])
        order = np.argsort(both)
        rows = NumberedRows(pa.concat_tables([rows.cells, more.cells]).take(order), both[order])
    return rows, line + int(heights.sum())


def _kept(records: Iterable[NumberedCells], separator: str, name: str) -> Iterator[NumberedCells]:
    """The records that are not blank, without the apostrophes that guard against formulas."""
    for line, cells in records:
        joined = "".join(cells)
        if "'" in joined:
            cells = [cell[1:] if _GUARDED.match(cell) else cell for cell in cells]
        if _BREAK.search(joined) and _swallows_rows(cells, separator):
            raise unclosed_quote(line, name, "a quoted cell runs over whole rows")
        if joined.strip() and not (len(cells) == 1 and cells[0].startswith("```")):
            yield line, cells


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether two stray quotes joined rows: each line break then hides a row's separators."""
    hidden = max(len(cells) - 1, 2)
    breaks = ((cell, len(_BREAK.findall(cell))) for cell in cells)
    return any(count and cell.count(separator) == count * hidden for cell, count in breaks)
