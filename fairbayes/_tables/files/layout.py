"""Where the table lies among a file's records: under a title, beside empty columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fairbayes._base.messages import warn
from fairbayes._tables.files.numbers import looks_numeric
from fairbayes._tables.spelling import tidy
from fairbayes.errors import DataError

NumberedCells = tuple[int, list[Any]]

MAX_COLUMNS = 16_384  # as in a worksheet
_SAMPLE = 200
_WIDE = 2000  # With this many columns, three rows show enough and more would take seconds.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
_TOTAL = re.compile(r"(grand |sub)?totals?:?|(sum|summe|gesamt|totaal|totale):?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Grid:
    """A table's cells as text, where an empty one is "". ``stored`` has a workbook's own cells."""

    source: str
    separator: str | None
    header: list[str]
    columns: list[pa.ChunkedArray]
    lines: np.ndarray
    stored: np.ndarray | None = None
    other_sheets: str = ""  # for a message: which sheet was read, and how to read another

    @cached_property
    def names(self) -> list[str]:
        return [tidy(name) for name in self.header]

    @property
    def unit(self) -> str:
        """What ``lines`` counts."""
        return _unit(self.separator)

    def written(self, position: int) -> list[object]:
        """A column's cells as the file holds them."""
        if self.stored is None:
            return self.columns[position].to_pylist()
        return self.stored[:, position].tolist()


class Header(NamedTuple):
    """The record of column names. ``names`` lacks the empty cells at its end."""

    source: str
    separator: str | None
    line: int
    cells: list[Any]
    names: list[str]
    usual_width: int  # of the first records


class NumberedRows(NamedTuple):
    """Some rows of data, and the line of each."""

    cells: pa.Table
    lines: np.ndarray


def _unit(separator: str | None) -> str:
    return "row" if separator is None else "line"


def find_header(records: Iterable[NumberedCells], source: str, separator: str | None) -> Header:
    """The column names among ``records``, of which none is blank.

    A workbook has no ``separator``.
    """
    unit = _unit(separator)
    sample = []
    for line, cells in islice(records, _SAMPLE):
        if len(cells) > MAX_COLUMNS:
            raise DataError(
                f"{unit.capitalize()} {line} of {source} has {len(cells):,} cells; the limit is "
                f"{MAX_COLUMNS:,} columns. Save only the columns that you need, or use Parquet."
            )
        sample.append((line, cells))
    if len(sample) < 2:
        raise DataError(f"{source} has no rows of data. It needs column names and rows under them.")
    position = _header_position(sample, source, unit)
    header_line, header = sample[position]
    names = [str(cell) for cell in header]
    while not tidy(names[-1]) and len(names) > 1:
        names.pop()
    for line, cells in sample[:position]:
        if len(_filled(cells)) > len(names) / 2 and not str(cells[0]).startswith("#"):
            warn(
                f"The column names of {source} were taken from {unit} {header_line}, and {unit} "
                f"{line} was skipped. If that is wrong, delete what lies above the names.",
            )
    widths = Counter(max(len(cells), len(names)) for _, cells in sample)
    return Header(source, separator, header_line, header, names, widths.most_common(1)[0][0])


def characters_among(cells: pa.ChunkedArray, wanted: str) -> set[str]:
    """Those of these ASCII characters that are in the cells, found without a look at each cell."""
    found: set[str] = set()
    for chunk in filter(len, cells.chunks):
        _, offsets, text = chunk.buffers()
        start, stop = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
        held = text[start:stop].to_pybytes()
        found |= {character for character in set(wanted) - found if ord(character) in held}
    return found


def is_blank(cells: pa.ChunkedArray) -> np.ndarray:
    return pc.binary_length(pc.utf8_trim(cells, _SPACES)).to_numpy() == 0


def _filled(cells: list[Any]) -> set[int]:
    return {column for column, cell in enumerate(cells) if str(cell).strip()}


def _numeric(cells: list[Any]) -> set[int]:
    return {column for column, cell in enumerate(cells) if looks_numeric(cell)}


def _usual(sets: list[set[int]]) -> set[int]:
    counts = Counter(chain.from_iterable(sets))
    return {column for column, count in counts.items() if count > len(sets) / 2}


def _header_position(sample: list[NumberedCells], source: str, unit: str) -> int:
    """The first record, above the data, that names the most of the columns in use."""
    rows = [cells for _, cells in sample]
    later = rows[len(rows) // 2 :][-25 if len(rows[-1]) < _WIDE else -3 :]
    used = _usual([_filled(cells) for cells in later])
    numeric = _usual([_numeric(cells) for cells in later])
    if not numeric:
        # pandas and R leave the column of row labels, the first, without a name.
        needed = used - {min(used)} if len(used) > 1 else used
        return next((i for i, cells in enumerate(rows[:-1]) if needed <= _filled(cells)), 0)

    def is_data(cells: list[Any]) -> bool:
        mostly_numbers = len(_numeric(cells) & numeric) > len(numeric) / 2
        return mostly_numbers and len(_filled(cells) & used) > len(used) / 2

    def merit(position: int) -> tuple[int, bool]:
        cells = rows[position]
        names = {cells[column] for column in (_filled(cells) - _numeric(cells)) & used}
        return len(names), not str(cells[0]).startswith("#")

    start = next((i for i, cells in enumerate(rows) if is_data(cells)), len(rows) - 1)
    best = max(range(start), key=merit, default=None)
    if best is not None and (merit(best)[0] > 1 or len(used) <= 2):
        return best
    if _counts_up([str(rows[start][column]) for column in sorted(_numeric(rows[start]))]):
        return start
    raise DataError(
        f"The data in {source} starts on {unit} {sample[start][0]}, with no column names above "
        "it. Add a row of names that are not numbers."
    )


def _counts_up(cells: list[str]) -> bool:
    """Whether these are names such as 0, 1, 2 or 2019, 2020, 2021."""
    if len(cells) < 3 or not all(cell.isdecimal() for cell in cells):
        return False
    return bool((np.diff([int(cell) for cell in cells]) == 1).all())


def data_rows(records: Iterable[NumberedCells], header: Header) -> Iterator[NumberedCells]:
    """The records under the header, each with one cell for each name."""
    source, separator, width = header.source, header.separator, len(header.names)
    for line, cells in records:
        # Files that were joined end to end repeat their header.
        if line <= header.line or cells == header.cells:
            continue
        if _filled(cells[width:]) or (len(cells) < width and separator is not None):
            remedy = (
                "Give each column a name, and delete notes beside the table."
                if separator is None
                else "Complete or delete it if it is cut short or a note, and put quotation marks "
                f"around a cell that holds {separator!r}."
            )
            raise DataError(
                f"{_unit(separator).capitalize()} {line} of {source} has {len(cells)} "
                f"{'cell' if len(cells) == 1 else 'cells'}, but {width} columns are named. {remedy}"
            )
        yield line, cells[:width] + [""] * (width - len(cells))


def gather(records: list[NumberedCells], header: Header) -> NumberedRows:
    """Records of the header's width, as columns of text."""
    columns = {
        str(position): pa.array([str(cells[position]) for _, cells in records], pa.string())
        for position in range(len(header.names))
    }
    return NumberedRows(pa.table(columns), np.array([line for line, _ in records], dtype=np.int64))


def make_grid(header: Header, parts: list[NumberedRows], stored: np.ndarray | None = None) -> Grid:
    """The table, without columns that have neither a name nor a value."""
    source, names = header.source, header.names
    if not any(len(part.lines) for part in parts):
        raise DataError(f"{source} has column names but no rows of data. Export it again.")
    columns = pa.concat_tables([part.cells for part in parts]).columns
    lines = np.concatenate([part.lines for part in parts])
    kept = [i for i, name in enumerate(names) if tidy(name) or not is_blank(columns[i]).all()]
    names, columns = [names[i] for i in kept], [columns[i] for i in kept]
    stored = None if stored is None else stored[:, kept]
    grid = Grid(source, header.separator, names, columns, lines, stored)
    _refuse_totals(grid)
    return grid


def _refuse_totals(grid: Grid) -> None:
    last = [column[-1].as_py() for column in grid.columns]
    column = min(_filled(last), default=0)
    label = last[column].strip()
    is_total = _TOTAL.fullmatch(label) and len(grid.lines) > 2 and _numeric(last)
    if is_total and grid.columns[column][:-1].index(last[column]).as_py() < 0:
        raise DataError(
            f"{grid.unit.capitalize()} {grid.lines[-1]} of {grid.source} starts with {label!r}, "
            "so it looks like a row of totals. Delete it; if it is data, move it up."
        )
