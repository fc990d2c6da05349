"""From a file's cells to typed columns, with one decimal mark settled for each."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._tables.files.layout import Grid
from fairbayes._tables.files.numbers import Reading, read_number
from fairbayes._tables.spelling import spelling_key, tidy
from fairbayes._tables.values import parse_numbers, text_of
from fairbayes.errors import DataError, DataWarning

KnownLabels = Mapping[str, Collection[str]]

_MOST_LEVELS_WITH_UNITS = 15
_MISSING = frozenset({"", "#N/A", "<NA>", "NaN", "nan"})
# Among words these may be levels: NA is also North America, and Namibia.
_MISSING_NUMBER = frozenset({"na", "n/a", "n.a.", "nan", "null", "\\n"})
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")
_PLAIN_CHARACTERS = re.compile(r"[-+0-9.eE\n]*")
_FRACTION = re.compile(r"[0-9][.,][0-9]")
_CODE = re.compile(r"^(0[0-9]+|[0-9]{19,})$", re.MULTILINE)
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")


@dataclass(eq=False)
class _Column:
    """A column as its distinct cells, None for a missing one, and each row's index into them."""

    name: str
    codes: np.ndarray
    cells: list[Any]
    readings: list[Reading | None]

    def votes(self, mark: str) -> list[int]:
        """The cells that are numbers only with this decimal mark."""
        other = "," if mark == "." else "."
        return [i for i, read in enumerate(self.readings) if read and read.under(other) is None]

    def doubtful(self) -> list[int]:
        """The cells that are different numbers under the two marks."""
        return [
            i
            for i, read in enumerate(self.readings)
            if read and read.point and read.comma and read.point != read.comma
        ]

    def quote(self, cell: int, grid: Grid) -> str:
        return f"{self.cells[cell]!r} in {grid.unit} {grid.lines[np.argmax(self.codes == cell)]}"


def typed_table(
    grid: Grid, text_columns: KnownLabels, decimal: str | None, na_values: Collection[str]
) -> pd.DataFrame:
    """The grid with numbers, booleans and tidy text, indexed by position in the file.

    A column of numbers with some other text stays text, its numbers in Python's notation, so that
    whatever uses it can name the stray cell, and an unused column does no harm. Columns of one
    name become one if their cells are the same; otherwise whatever uses the name refuses them.
    """
    labels = {spelling_key(name): known for name, known in text_columns.items()}
    columns: dict[int, Any] = {}
    first: dict[str, int] = {}
    marks: set[str] = set()
    for position, name in enumerate(grid.names):
        if not name:
            _warn(f"Column {position + 1} of {grid.source} has no name, and was left out.")
            continue
        cells, earlier = grid.cells[:, position], first.setdefault(name, position)
        if earlier < position and (cells == grid.cells[:, earlier]).all():
            continue
        codes, distinct = _distinct(cells)
        distinct[_marked(distinct, na_values)] = ""
        known = labels.get(spelling_key(name))
        plain = None if known is not None or decimal == "," else _plain_numbers(distinct)
        if plain is not None:
            columns[position] = plain[codes]
            if any(isinstance(cell, str) and "." in cell for cell in distinct):
                marks.add(".")
            continue
        column = _classify(name, codes, distinct)
        marks.update(mark for mark in ".," if column.votes(mark))
        columns[position] = column if known is None else _as_labels(column, distinct, known, grid)
    for position, column in columns.items():
        if isinstance(column, _Column):
            columns[position] = _values(column, grid, decimal or _decimal_mark(column, grid, marks))
    table = pd.DataFrame(columns, index=pd.Index(grid.lines, name=grid.unit), copy=False)
    table.columns = pd.Index([grid.names[position] for position in columns])
    table.attrs["source"] = grid.source
    return table


def without_markers(
    frame: pd.DataFrame, labels: Collection[str], na_values: Collection[str]
) -> pd.DataFrame:
    """A typed table with ``na_values`` missing, and as numbers where only they made it text."""
    if not na_values:
        return frame
    frame = frame.copy(deep=False)
    kept_as_text = {spelling_key(name) for name in labels}
    for position, (name, column) in enumerate(frame.items()):
        marked = column.isin(parse_numbers(list(na_values))) | column.isin(list(na_values))
        if (marked & column.notna()).any():
            rest = column.mask(marked)
            if rest.dtype.kind == "O" and spelling_key(str(name)) not in kept_as_text:
                numbers = pd.to_numeric(rest.astype(object), errors="coerce")
                rest = numbers if numbers.count() == rest.count() else rest
            frame.isetitem(position, rest.array)
    return frame


def _distinct(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's index into the distinct cells. An array of pure text would end each at a NUL."""
    codes, distinct = pd.factorize(np.append(cells.astype(object), np.array([None])))
    return codes[:-1], distinct


def _marked(distinct: np.ndarray, na_values: Collection[str]) -> list[int]:
    """The cells that the user calls missing: by their text, or as -99.0 is -99."""
    if not na_values:
        return []
    texts, markers = [tidy(str(cell)) for cell in distinct], [tidy(text) for text in na_values]
    equal = np.isin(parse_numbers(texts), parse_numbers(markers))
    return [i for i, text in enumerate(texts) if equal[i] or text in markers]


def _as_labels(
    column: _Column, distinct: np.ndarray, known: Collection[str], grid: Grid
) -> _Column | np.ndarray:
    """Labels as they were written. They become numbers only where that changes none."""
    cells = [
        text if text in known else None if cell is None else text
        for cell, text in zip(column.cells, (tidy(str(cell)) for cell in distinct), strict=True)
    ]
    written = list({cell for cell in cells if cell is not None})
    if column.readings and _are_plain(written):
        if _are_plain(list(known)):
            return _as_numbers(cells)[column.codes]
    elif column.readings and known and _are_plain(list(known)):
        # A model that knows the number 1.5 takes 1.50 or 1,5 for it, unless the file has both.
        numbers = {float(read.point or read.comma or "nan") for read in column.readings if read}
        if len(numbers) == len(written):
            return column
    return _words(_Column(column.name, column.codes, cells, []), grid)


def _are_plain(labels: list[str]) -> bool:
    """Whether these are different numbers, each written as Python writes it."""
    numbers = parse_numbers(labels).tolist()
    pairs = zip(labels, numbers, strict=True)
    plain = all(label in (text_of(number), repr(number)) for label, number in pairs)
    return plain and len(set(numbers)) == len(labels)


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)


def _plain_numbers(distinct: np.ndarray) -> np.ndarray | None:
    """The common case, quickly: cells in Python's notation that can be read in only one way."""
    cells = [str(cell).strip(" ") for cell in distinct]
    joined = "\n".join(cells)
    if not _PLAIN_CHARACTERS.fullmatch(joined) or _CODE.search(joined):
        return None
    pointed = (cell.strip() for cell in distinct if isinstance(cell, str) and "." in cell)
    first = next(pointed, "")
    if _COULD_BE_THOUSANDS.fullmatch(first) and all(map(_COULD_BE_THOUSANDS.fullmatch, pointed)):
        return None
    try:
        return _as_numbers([cell or None for cell in cells])
    except ValueError:
        return None


def _as_numbers(cells: list[str | None]) -> np.ndarray:
    try:
        return np.array([int(cell or "") for cell in cells], dtype=np.int64)
    except (ValueError, OverflowError):
        return np.array([float(cell or "nan") for cell in cells])


def _classify(name: str, codes: np.ndarray, distinct: np.ndarray) -> _Column:
    """The column, with readings only if it mostly holds numbers."""
    cells = [tidy(cell) if isinstance(cell, str) else cell for cell in distinct]
    cells = [None if cell in _MISSING else cell for cell in cells]
    text = _Column(name, codes, cells, [])
    written = [cell for cell in cells if isinstance(cell, str)]
    if any(map(_CODE.fullmatch, written)) and not any(map(_FRACTION.search, written)):
        return text
    kept = [None if str(cell).lower() in _MISSING_NUMBER else cell for cell in cells]
    readings = [None if cell is None else read_number(cell) for cell in kept]
    counts = np.bincount(codes)
    filled = counts[[cell is not None for cell in kept]].sum()
    units = {reading.unit for reading in readings if reading}
    if len(units) > 1:
        # Only a currency sign may be left off some cells. Anything else makes the cell stray.
        rows = dict.fromkeys(sorted(units), 0)
        for reading, count in zip(readings, counts, strict=True):
            if reading:
                rows[reading.unit] += int(count)
        usual = max(rows, key=lambda unit: rows[unit])
        allowed = {usual, ""} if _is_currency(usual) else {usual}
        readings = [read if read and read.unit in allowed else None for read in readings]
    numbers = counts[[reading is not None for reading in readings]].sum()
    has_words = any(read and read.unit.isalpha() for read in readings)
    if has_words and numbers < filled and len(cells) <= _MOST_LEVELS_WITH_UNITS:
        return text  # levels such as "1 year", "2 years" and "10+ years"
    return _Column(name, codes, kept, readings) if numbers > filled / 2 else text


def _is_currency(unit: str) -> bool:
    return len(unit) == 1 and unit != "%" and not unit.isalpha()


def _decimal_mark(column: _Column, grid: Grid, marks: set[str]) -> str:
    """The mark that the column shows, or else the one that the rest of the file shows."""
    points, commas, doubtful = column.votes("."), column.votes(","), column.doubtful()
    if points or commas:
        # Cells that need the rarer mark stay text, and are named as stray if the column is used.
        return "." if len(points) >= len(commas) else ","
    if not doubtful:
        return "."
    # Between commas, a cell such as "1,2" may be a list, and says little about other columns.
    if len(marks) == 1 and (grid.separator, marks) != (",", {","}):
        return next(iter(marks))
    if all("," not in column.cells[i] for i in doubtful) and "," not in marks:
        has_whole_numbers = len(doubtful) < sum(map(bool, column.readings))
        if grid.separator == "," or (grid.separator != ";" and not has_whole_numbers):
            return "."
    reading = column.readings[doubtful[0]]
    assert reading is not None
    raise DataError(
        f"Column {column.name!r} of {grid.source} has {column.quote(doubtful[0], grid)}, which "
        f"may mean {reading.point} or {reading.comma}. Save it without thousands separators and "
        "with a decimal point, or give the decimal mark (--decimal on the command line; in "
        "Python, pass a frame from pandas.read_csv with decimal= and thousands=)."
    )


def _values(column: _Column, grid: Grid, mark: str) -> Any:
    if not column.readings:
        return _words(column, grid)
    numbers = [reading and reading.under(mark) for reading in column.readings]
    pairs = list(zip(numbers, column.cells, strict=True))
    stray = [i for i, (number, cell) in enumerate(pairs) if number is None and cell is not None]
    for i in stray:
        if column.readings[i] is not None and column.readings[i].point:  # type: ignore[union-attr]
            # Left as text, such a cell would pass for a number in Python's notation.
            raise DataError(
                f"Column {column.name!r} of {grid.source} is read with a decimal comma, but has "
                f"{column.quote(i, grid)}. Use one decimal mark throughout."
            )
    if stray:
        return np.array([number or cell for number, cell in pairs], dtype=object)[column.codes]
    unit = max(reading.unit for reading in column.readings if reading)
    if unit and unit != "%" and not _is_currency(unit):
        _warn(f"Column {column.name!r} of {grid.source} was read as numbers, without {unit!r}.")
    return _as_numbers(numbers)[column.codes]


def _words(column: _Column, grid: Grid) -> Any:
    cells = [cell if cell is None else str(cell) for cell in column.cells]
    words = {cell.lower() for cell in cells if cell is not None}
    if words and words <= {"true", "false"}:
        return np.array([cell and cell.lower() == "true" for cell in cells])[column.codes]
    for i, cell in enumerate(cells):
        if cell is not None and _SPREADSHEET_ERROR.fullmatch(cell):
            cells[i] = None
        elif cell is not None and cell.lower() in _MISSING_NUMBER:
            _warn(
                f"Column {column.name!r} of {grid.source} has {column.quote(i, grid)}, which was "
                "kept as text. If it means a missing value, empty those cells."
            )
    return np.array(cells, dtype=object)[column.codes]
