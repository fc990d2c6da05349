"""From a file's cells to typed columns, with one decimal mark settled for each."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fairbayes._base.executors import map_in_threads
from fairbayes._base.messages import warn
from fairbayes._tables.files.layout import Grid, characters_among
from fairbayes._tables.files.numbers import Reading, read_number
from fairbayes._tables.spelling import spelling_key, tidy
from fairbayes._tables.values import parse_numbers, text_of
from fairbayes.errors import DataError

KnownLabels = Mapping[str, Collection[str]]
ArrowText: TypeAlias = pa.Array | pa.ChunkedArray

_MOST_LEVELS_WITH_UNITS = 15
_MISSING = ["", "#N/A", "<NA>", "NaN", "nan"]
# Among words these may be levels: NA is also North America, and Namibia.
_MISSING_NUMBER = ["na", "n/a", "n.a.", "nan", "null", "\\n"]
_LONGEST_MISSING = max(map(len, _MISSING + _MISSING_NUMBER))
_SPREADSHEET_ERRORS = ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]
_FRACTION = r"[0-9][.,][0-9]"
_COULD_BE_THOUSANDS = r"^\s*[-+]?[1-9][0-9]{0,2}\.[0-9]{3}\s*$"
_INFINITE = [sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")]
# How names, identifiers and dates start, and no number does, unless it is infinite.
_WORD = r"^(\pL|[!-~]*([A-DF-Za-df-z]|[0-9][-/:][0-9]))"
_MOST_DIGITS = 18
# By the number of characters: 09, 099, and so on.
_LARGEST_PADDED = np.array([-1, -1, *(10**power - 1 for power in range(1, _MOST_DIGITS))])
_GLANCE = 1000  # cells that show what most columns are


@dataclass(eq=False)
class _CodedColumn:
    """A column as its cells, null for a missing one, and each row's index into them."""

    name: str
    codes: np.ndarray
    cells: pa.Array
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
        line = grid.lines[np.argmax(self.codes == cell)]
        return f"{self.cells[cell].as_py()!r} in {grid.unit} {line}"


def typed_table(
    grid: Grid, text_columns: KnownLabels, decimal: str | None, na_values: Collection[str]
) -> pd.DataFrame:
    """The grid with numbers, booleans and tidy text, indexed by position in the file.

    A column of numbers with some other text stays text, its numbers in Python's notation, so that
    whatever uses it can name the stray cell, and an unused column does no harm. Columns of one
    name become one if their cells are the same; otherwise whatever uses the name refuses them.
    """
    labels = {spelling_key(name): known for name, known in text_columns.items()}
    known = [labels.get(spelling_key(name)) for name in grid.names]

    def read(position: int) -> tuple[np.ndarray, str] | tuple[_CodedColumn, pa.Array]:
        cells = grid.columns[position]
        may_be_plain = known[position] is None and decimal != ","
        if may_be_plain and (plain := _plain_numbers(cells, na_values)) is not None:
            return plain, _points(cells, plain, _stored_numbers(grid, position))
        return _classify(grid, position, na_values)

    columns: dict[int, Any] = {}
    marks: set[str] = set()
    doubtful, positions = [], list(_distinct_named(grid))
    found = map_in_threads(read, positions, "Reading the columns")
    for position, (column, detail) in zip(positions, found, strict=True):
        columns[position] = column
        if isinstance(column, _CodedColumn):
            marks.update(mark for mark in ".," if column.votes(mark))
            if (own := known[position]) is not None:
                columns[position] = _as_labels(column, detail, own, grid)
        elif detail == "decimal":
            marks.add(".")
        elif detail == "doubtful":
            doubtful.append(position)
    if not decimal and marks != {"."} and (marks or grid.separator != ","):
        # Nothing says that the points in 1.234 and the like are decimal points.
        columns |= {position: _classify(grid, position, na_values)[0] for position in doubtful}
    coded = {position: one for position, one in columns.items() if isinstance(one, _CodedColumn)}
    values = [
        (_values(column, grid, decimal or _decimal_mark(column, grid, marks)), column.codes)
        for column in coded.values()
    ]
    spread = map_in_threads(lambda pair: pair[0][pair[1]], values, "Filling the columns")
    columns.update(zip(coded, spread, strict=True))
    table = pd.DataFrame(columns, index=pd.Index(grid.lines, name=grid.unit), copy=False)
    table.columns = pd.Index([grid.names[position] for position in columns])
    table.attrs["other_sheets"] = grid.other_sheets
    return table


def _distinct_named(grid: Grid) -> Iterator[int]:
    """The positions of the columns that have a name and do not repeat an earlier one."""
    first: dict[str, int] = {}
    for position, name in enumerate(grid.names):
        earlier = first.setdefault(name, position)
        if not name:
            warn(f"Column {position + 1} of {grid.source} has no name, and was left out.")
        elif earlier == position or not grid.columns[position].equals(grid.columns[earlier]):
            yield position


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


def with_truth_values(frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """With only the stray cells left as text, in those of these columns that are true or false."""
    frame, wanted = frame.copy(deep=False), set(map(spelling_key, names))
    for position, (name, column) in enumerate(frame.items()):
        if column.dtype.kind == "O" and spelling_key(str(name)) in wanted:
            words = column.astype(str).str.lower()
            is_truth = words.isin(["true", "false"]).to_numpy()
            if 2 * is_truth.sum() >= column.count():
                cells = column.to_numpy(dtype=object, copy=True)
                cells[is_truth] = (words[is_truth] == "true").tolist()
                frame.isetitem(position, cells)
    return frame


def _is_in(cells: ArrowText, texts: list[str]) -> np.ndarray:
    return np.array(pc.is_in(cells, pa.array(texts, cells.type)))


def _matches(cells: ArrowText, pattern: str) -> np.ndarray:
    return np.array(pc.match_substring_regex(cells, pattern).fill_null(False))


def _without(cells: ArrowText, missing: np.ndarray) -> ArrowText:
    return pc.if_else(missing, None, cells) if missing.any() else cells


def _is_missing_number(cells: ArrowText) -> np.ndarray:
    return _is_in(pc.ascii_lower(cells), _MISSING_NUMBER)


def _has_code(cells: ArrowText) -> bool:
    """Whether some cell is digits with a leading zero, or too many for a whole number."""
    sizes = pc.binary_length(cells)
    padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(sizes, 1))
    suspect = cells.filter(pc.or_(padded, pc.greater(sizes, _MOST_DIGITS)))
    return bool(pc.any(pc.ascii_is_decimal(suspect)).as_py())


def _stored_numbers(grid: Grid, position: int) -> np.ndarray:
    """The rows in which a workbook has a number, which is never in doubt as text may be."""
    if grid.stored is None:
        return np.zeros(len(grid.lines), dtype=bool)
    return np.array([not isinstance(cell, str) for cell in grid.stored[:, position]])


def _unmarked(cells: ArrowText, na_values: Collection[str]) -> ArrowText:
    """With the cells emptied that the user calls missing: by their text, or as -99.0 is -99."""
    if not na_values:
        return cells
    distinct = cells.unique().to_pylist()
    texts, markers = [tidy(cell) for cell in distinct], [tidy(text) for text in na_values]
    equal = np.isin(parse_numbers(texts), parse_numbers(markers))
    marked = [distinct[i] for i, text in enumerate(texts) if equal[i] or text in markers]
    return pc.if_else(_is_in(cells, marked), "", cells)


def _tidied(cells: pa.Array) -> pa.Array:
    odd = pc.invert(pc.ascii_is_printable(cells))
    cells = pc.ascii_trim(cells, " ")
    mended = pa.array([tidy(cell) for cell in cells.filter(odd).tolist()], cells.type)
    return pc.replace_with_mask(cells, odd, mended) if len(mended) else cells


def _as_labels(
    column: _CodedColumn, distinct: pa.Array, known: Collection[str], grid: Grid
) -> _CodedColumn | np.ndarray:
    """Labels as they were written. They become numbers only where that changes none."""
    texts = pc.if_else(_is_in(distinct, list(known)), distinct, column.cells)
    cells = texts.tolist()
    written = list({cell for cell in cells if cell is not None})
    if column.readings and _are_plain(written):
        if _are_plain(list(known)):
            return _as_numbers(cells)[column.codes]
    elif column.readings and known and _are_plain(list(known)):
        # A model that knows the number 1.5 takes 1.50 or 1,5 for it, unless the file has both.
        numbers = {float(read.point or read.comma or "nan") for read in column.readings if read}
        if len(numbers) == len(written):
            return column
    return _words(replace(column, cells=texts), grid)[column.codes]


def _are_plain(labels: list[str]) -> bool:
    """Whether these are different numbers, each written as Python writes it."""
    numbers = parse_numbers(labels).tolist()
    pairs = zip(labels, numbers, strict=True)
    plain = all(label in (text_of(number), repr(number)) for label, number in pairs)
    return plain and len(set(numbers)) == len(labels)


def _plain_numbers(cells: pa.ChunkedArray, na_values: Collection[str]) -> np.ndarray | None:
    """The values of a column that has only numbers in Python's notation and missing cells."""
    if len(cells) > _GLANCE and _plain_numbers(cells[:_GLANCE], na_values) is None:
        return None
    cells = _unmarked(cells, na_values)
    has = characters_among(cells, " .eEnNxX")
    cells = pc.ascii_trim(cells, " ") if " " in has else cells
    sizes = pc.binary_length(cells).to_numpy()
    missing = sizes == 0
    if has & set("nN"):  # as every word for a missing number has
        worded = sizes <= _LONGEST_MISSING
        words = cells.filter(worded)
        missing[worded] = _is_in(words, _MISSING) | _is_missing_number(words)
        if missing.all():
            return None
    if has & set("xX"):  # Arrow would read hexadecimal numbers.
        return None
    is_whole = not (missing.any() or has & set(".eEnN"))
    try:
        values = np.array(_without(cells, missing).cast(pa.int64() if is_whole else pa.float64()))
    except pa.ArrowInvalid:
        return None
    # Arrow also reads inf and -nan.
    if not np.array_equal(np.isfinite(values), ~missing):
        return None
    # Only a whole number with more characters than it needs, or with very many, can be a code.
    suspect = (sizes > _MOST_DIGITS) | (values <= _LARGEST_PADDED.take(sizes, mode="clip"))
    suspect &= (values >= 0) & (is_whole or values == np.floor(values))
    return None if suspect.any() and _has_code(cells.filter(suspect)) else values


def _points(cells: pa.ChunkedArray, values: np.ndarray, is_number: np.ndarray) -> str:
    """What the points in these numbers are: "decimal", "doubtful", or "" if there are none."""
    if values.dtype.kind != "f":
        return ""
    written = ~np.isnan(values) & ~is_number
    for part in (slice(_GLANCE), slice(None)):
        pointed = written[part] & np.array(pc.match_substring(cells[part], "."))
        if not _matches(cells[part].filter(pointed), _COULD_BE_THOUSANDS).all():
            return "decimal"
    return "doubtful" if pointed.any() else ""


def _as_numbers(cells: list[str | None]) -> np.ndarray:
    try:
        return np.array([int(cell or "") for cell in cells], dtype=np.int64)
    except (ValueError, OverflowError):
        return np.array([float(cell or "nan") for cell in cells])


def _classify(
    grid: Grid, position: int, na_values: Collection[str], *, merge: bool = False
) -> tuple[_CodedColumn, pa.Array]:
    """The column, with readings only if it mostly holds numbers; and its cells, with none null."""
    written, is_number = grid.columns[position], _stored_numbers(grid, position)
    # Identifiers gain nothing from merging equal cells, until they turn out to be numbers.
    merge = merge or len(written[:_GLANCE].unique()) < _GLANCE
    if not merge:
        codes, written = np.arange(len(written)), written.cast(pa.large_string()).combine_chunks()
    else:
        encoded = written.dictionary_encode().combine_chunks()
        codes, written = encoded.indices.to_numpy(), encoded.dictionary.cast(pa.large_string())
        keys = 2 * np.arange(len(written))
        if is_number.any():
            codes, keys = pd.factorize(2 * codes + is_number)
        written, is_number = written.take(keys // 2), keys % 2 == 1
    written = _tidied(_unmarked(written, na_values))
    missing = _is_in(written, _MISSING)
    text = _CodedColumn(grid.names[position], codes, _without(written, missing), [])
    texts = _without(written, is_number)
    if _has_code(texts) and not _matches(texts, _FRACTION).any():
        return text, written
    cells = _without(written, missing | _is_missing_number(written))
    counts = np.bincount(codes)
    if _are_mostly_words(cells, counts * np.array(cells.is_valid())):
        return text, written
    if not merge:
        return _classify(grid, position, na_values, merge=True)
    return _with_readings(replace(text, cells=cells), counts, is_number) or text, written


def _are_mostly_words(cells: pa.Array, rows: np.ndarray) -> bool:
    """Whether half of the rows show by their start that they are no numbers."""
    half, rows = rows.sum() / 2, rows * ~_is_in(pc.ascii_lower(cells), _INFINITE)
    lettered = pc.and_(pc.greater_equal(cells, "A"), pc.less(cells, "{")).fill_null(False)
    return bool(rows @ np.array(lettered) >= half or rows @ _matches(cells, _WORD) >= half)


def _with_readings(
    column: _CodedColumn, counts: np.ndarray, is_number: np.ndarray
) -> _CodedColumn | None:
    """The column with its readings, if most of its cells are numbers."""
    cells = column.cells.tolist()
    filled = counts[[cell is not None for cell in cells]].sum()
    readings = [
        None if cell is None else Reading(cell, cell) if own else read_number(cell)
        for cell, own in zip(cells, is_number, strict=True)
    ]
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
        return None  # levels such as "1 year", "2 years" and "10+ years"
    return replace(column, readings=readings) if numbers > filled / 2 else None


def _is_currency(unit: str) -> bool:
    return len(unit) == 1 and unit != "%" and not unit.isalpha()


def _decimal_mark(column: _CodedColumn, grid: Grid, marks: set[str]) -> str:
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
    if all("," not in column.cells[i].as_py() for i in doubtful) and "," not in marks:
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


def _values(column: _CodedColumn, grid: Grid, mark: str) -> Any:
    """The value of each of the column's cells, which its codes spread over the rows."""
    if not column.readings:
        return _words(column, grid)
    numbers = [reading and reading.under(mark) for reading in column.readings]
    pairs = list(zip(numbers, column.cells.tolist(), strict=True))
    stray = [i for i, (number, cell) in enumerate(pairs) if number is None and cell is not None]
    for i in stray:
        if column.readings[i] is not None and column.readings[i].point:  # type: ignore[union-attr]
            # Left as text, such a cell would pass for a number in Python's notation.
            raise DataError(
                f"Column {column.name!r} of {grid.source} is read with a decimal comma, but has "
                f"{column.quote(i, grid)}. Use one decimal mark throughout."
            )
    if stray:
        return np.array([number or cell for number, cell in pairs], dtype=object)
    unit = max(reading.unit for reading in column.readings if reading)
    if unit and unit != "%" and not _is_currency(unit):
        warn(f"Column {column.name!r} of {grid.source} was read as numbers, without {unit!r}.")
    return _as_numbers(numbers)


def _words(column: _CodedColumn, grid: Grid) -> Any:
    cells, lower = column.cells, pc.ascii_lower(column.cells)
    if _is_in(lower, ["true", "false"]).sum() == len(cells) - cells.null_count:
        return np.array(pc.equal(lower, "true").tolist())
    for word in cells.filter(_is_in(lower, _MISSING_NUMBER)).unique():
        i = cells.index(word).as_py()
        warn(
            f"Column {column.name!r} of {grid.source} has {column.quote(i, grid)}, which was "
            "kept as text. If it means a missing value, empty those cells."
        )
    cells = _without(cells, _is_in(cells, _SPREADSHEET_ERRORS))
    # pandas picks its own type for text, which is quicker on the distinct cells.
    words = cells.to_pandas() if cells.null_count < len(cells) else pd.Series(cells.tolist())
    return words.to_numpy() if words.dtype == object else words.array
