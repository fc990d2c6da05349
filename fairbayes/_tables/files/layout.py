"""Where the table lies among a file's records: under a title, beside empty columns."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from fairbayes._tables.files.numbers import looks_numeric
from fairbayes._tables.spelling import tidy
from fairbayes.errors import DataError, DataWarning

Record = tuple[int, list[Any]]

MAX_UNPACKED = 2**30
MAX_COLUMNS = 16_384  # as in a worksheet
_SAMPLE = 200
_WIDE = 2000  # With this many columns, three rows show enough and more would take seconds.
_BLOCK = 500
_TOTAL = re.compile(r"(grand |sub)?totals?:?|(sum|summe|gesamt|totaal|totale):?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Grid:
    """A table's cells as written: text, or in a workbook also numbers. An empty cell is ""."""

    source: str
    separator: str | None
    header: list[str]
    cells: np.ndarray
    lines: np.ndarray

    @cached_property
    def names(self) -> list[str]:
        return [tidy(name) for name in self.header]

    @property
    def unit(self) -> str:
        """What ``lines`` counts."""
        return _unit(self.separator)


def too_large(source: str) -> DataError:
    return DataError(
        f"{source} unpacks to more than {MAX_UNPACKED / 2**30:g} GB, the limit for a compressed "
        "file or a workbook. Save the table as Parquet, or as CSV without compression."
    )


def _unit(separator: str | None) -> str:
    return "row" if separator is None else "line"


def find_table(records: Iterator[Record], source: str, separator: str | None) -> Grid:
    """The table among ``records``, none of which is blank. A workbook has no ``separator``."""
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
    position = _find_header(sample, source, unit)
    header_line, header = sample[position]
    names = [str(cell) for cell in header]
    while not tidy(names[-1]) and len(names) > 1:
        names.pop()
    for line, cells in sample[:position]:
        if len(_filled(cells)) > len(names) / 2 and not str(cells[0]).startswith("#"):
            warnings.warn(
                f"The column names of {source} were taken from {unit} {header_line}, and {unit} "
                f"{line} was skipped. If that is wrong, delete what lies above the names.",
                DataWarning,
                stacklevel=2,
            )
    # Files that were joined end to end repeat their header.
    body = (record for record in chain(sample[position + 1 :], records) if record[1] != header)
    grid = _gather(body, names, source, separator)
    _refuse_totals(grid)
    return grid


def _filled(cells: list[Any]) -> set[int]:
    return {column for column, cell in enumerate(cells) if str(cell).strip()}


def _numeric(cells: list[Any]) -> set[int]:
    return {column for column, cell in enumerate(cells) if looks_numeric(cell)}


def _usual(sets: list[set[int]]) -> set[int]:
    counts = Counter(chain.from_iterable(sets))
    return {column for column, count in counts.items() if count > len(sets) / 2}


def _find_header(sample: list[Record], source: str, unit: str) -> int:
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


def _gather(body: Iterator[Record], names: list[str], source: str, separator: str | None) -> Grid:
    width = len(names)
    kind: Any = object if separator is None else np.dtypes.StringDType()

    def fitted(line: int, cells: list[Any]) -> list[Any]:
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
        return cells[:width] + [""] * (width - len(cells))

    blocks, lines = [], []
    while block := list(islice(body, _BLOCK)):
        rows = [cells if len(cells) == width else fitted(line, cells) for line, cells in block]
        blocks.append(np.array(rows, dtype=kind))
        lines.append(np.array([line for line, _ in block]))
    if not blocks:
        raise DataError(f"{source} has column names but no rows of data. Export it again.")
    cells = np.concatenate(blocks)
    kept = [i for i, name in enumerate(names) if tidy(name) or _filled(cells[:, i].tolist())]
    if len(kept) < width:
        names, cells = [names[i] for i in kept], cells[:, kept]
    return Grid(source, separator, names, cells, np.concatenate(lines))


def _refuse_totals(grid: Grid) -> None:
    last = grid.cells[-1].tolist()
    column = min(_filled(last), default=0)
    label = str(last[column]).strip()
    is_total = _TOTAL.fullmatch(label) and len(grid.cells) > 2 and _numeric(last)
    if is_total and not (grid.cells[:-1, column] == last[column]).any():
        raise DataError(
            f"{grid.unit.capitalize()} {grid.lines[-1]} of {grid.source} starts with {label!r}, "
            "so it looks like a row of totals. Delete it; if it is data, move it up."
        )
