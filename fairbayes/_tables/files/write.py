"""Writing a table so that a spreadsheet shows its text as text."""

from __future__ import annotations

import datetime
import io
import json
import math
import re
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairbayes._base.atomic import check_destination
from fairbayes._base.display import printable
from fairbayes._base.progress import show_if_slow, tracked
from fairbayes._tables.files.layout import MAX_COLUMNS
from fairbayes._tables.files.records import FORMULA
from fairbayes.errors import DataError, ParameterError

# Names and cells, None for a missing one. A list, because a name may occur twice.
Columns = list[tuple[str, list[object]]]

_NUMBER = re.compile(r"\s*[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?\s*")
# Every separator is quoted, so that whoever reads the file cannot mistake which one it has.
_NEEDS_QUOTES = re.compile(r'[,;|\t"\r\n]|^ | $|^$')
_NOT_XML = r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
# A workbook spells those as _x001B_, and so too an underscore that would seem to start an escape.
_TO_ESCAPE = re.compile(rf"{_NOT_XML}|_(?=x[0-9A-Fa-f]{{4}}(?:_|{_NOT_XML}))")
_SHEET_ROWS, _CELL_LENGTH = 1_048_575, 32_767


def check_table_destination(path: str) -> Path:
    """``path``, if a table can be written there."""
    target = check_destination(path, (".csv", ".tsv", ".parquet", ".xlsx"))
    if target.suffix.lower() == ".xlsx" and find_spec("openpyxl") is None:
        raise ParameterError(f"Writing {path} needs openpyxl. Run: pip install openpyxl")
    return target


def widened(column: pd.Series) -> pd.Series:
    """Short floats as the decimals that they stand for: a cast would make 0.7 into 0.699999988."""
    size = getattr(column.dtype, "itemsize", 8)
    if column.dtype.kind != "f" or size >= 8:
        return column
    short = column.to_numpy(f"f{size}", na_value=np.nan)
    distinct, codes = np.unique(short, return_inverse=True)
    return pd.Series(distinct.astype(str).astype(float)[codes], column.index, name=column.name)


def parquet(table: pa.Table, added: Mapping[str, pd.Series]) -> bytes:
    """The table with more columns, as a Parquet file."""
    import pyarrow.parquet as pq

    for name, values in added.items():
        table = table.append_column(name, pa.array(values))
    if about := table.schema.pandas_metadata:
        # pandas would try to make the new names numbers, if the old ones were.
        about = json.dumps({**about, "column_indexes": []})
        table = table.replace_schema_metadata({**table.schema.metadata, b"pandas": about})
    stream = io.BytesIO()
    pq.write_table(table, stream)
    return stream.getvalue()


def table_bytes(columns: Columns, suffix: str, separator: str = ",") -> bytes:
    """The table as a CSV file with that separator, or as a TSV or xlsx file."""
    if suffix == ".xlsx":
        with show_if_slow("Writing the table"):
            return _workbook(columns)
    text = delimited(columns, "\t" if suffix == ".tsv" else separator)
    # Without the mark, Excel takes UTF-8 for the system's own encoding.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def delimited(columns: Columns, separator: str = ",", *, shown: bool = False) -> str:
    """The table as CSV or TSV text; without control characters, if ``shown`` in a terminal."""

    def field(cell: object) -> str:
        if cell is None or isinstance(cell, int | float):
            return "" if cell is None else str(cell)
        text = printable(cell) if shown else str(cell)
        # Spreadsheets run text that starts with = + - or @, unless an apostrophe comes first.
        if FORMULA.match(text) and not _NUMBER.fullmatch(text):
            text = f"'{text}"
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text

    rows = zip(*(map(field, [name, *cells]) for name, cells in columns), strict=True)
    with show_if_slow("Writing the table"):
        each = tracked(rows, "Writing the rows", len(columns[0][1]) + 1)
        return "".join(separator.join(row) + "\n" for row in each)


def _workbook(columns: Columns) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import WriteOnlyCell

    stored = [[_stored(cell) for cell in [name, *cells]] for name, cells in columns]
    longest = max(len(cell) for cells in stored for cell in cells if isinstance(cell, str))
    if len(columns[0][1]) > _SHEET_ROWS or len(columns) > MAX_COLUMNS or longest > _CELL_LENGTH:
        raise DataError(
            f"A worksheet holds {_SHEET_ROWS:,} rows, {MAX_COLUMNS:,} columns and "
            f"{_CELL_LENGTH:,} characters a cell, and this table has more. Write CSV or Parquet."
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: object) -> object:
        if not isinstance(value, str | float):
            return value
        # Left to itself, openpyxl makes some text a formula, and rounds a float to 16 digits.
        written = WriteOnlyCell(sheet, str(value))
        written.data_type = "s" if isinstance(value, str) else "n"
        return written

    stream = io.BytesIO()
    try:
        for row in tracked(zip(*stored, strict=True), "Filling the sheet", len(stored[0])):
            sheet.append([cell(value) for value in row])
        sheet.close()
        book.save(stream)
    except Exception as error:  # An OSError, or one of lxml, if openpyxl writes with that.
        with suppress(Exception):  # Left open, it would fail again when it is collected.
            sheet.close()
        raise OSError(
            f"Cannot write the workbook, which is drafted in {tempfile.gettempdir()}: {error}. Any "
            "earlier file is unchanged; free some space there, set TMPDIR to another folder, or "
            "write CSV or Parquet."
        ) from None
    has_returns = any("\r" in one for cells in stored for one in cells if isinstance(one, str))
    return _with_carriage_returns(stream) if has_returns else stream.getvalue()


def _with_carriage_returns(book: io.BytesIO) -> bytes:
    """XML reads a bare one as a line feed, and pandas does not know Excel's _x000D_."""
    stream = io.BytesIO()
    with zipfile.ZipFile(book) as source, zipfile.ZipFile(stream, "w") as target:
        for part in source.infolist():
            content = source.read(part)
            is_sheet = part.filename.startswith("xl/worksheets/")
            target.writestr(part, content.replace(b"\r", b"&#13;") if is_sheet else content)
    return stream.getvalue()


def _stored(value: object) -> object:
    """The value if a worksheet holds it exactly, and otherwise its text."""
    if isinstance(value, float):
        exact = math.isfinite(value)
    elif isinstance(value, int):
        exact = abs(value) < 10**15  # Excel keeps 15 digits.
    elif type(value) in (datetime.datetime, datetime.time):
        exact = value.tzinfo is None and not value.microsecond % 1000  # type: ignore[attr-defined]
    else:
        exact = value is None or type(value) is datetime.timedelta
    return value if exact else _TO_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
