"""Writing a table so that a spreadsheet shows its text as text."""

from __future__ import annotations

import io
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._atomic import check_destination
from fairbayes._display import printable
from fairbayes._tables.read_layout import Grid
from fairbayes.errors import DataError, ParameterError

TEXT_SUFFIXES = (".csv", ".tsv")
_NEEDS = {".parquet": "pyarrow", ".xlsx": "openpyxl"}
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?\s*")
# Phone numbers, card numbers and serial numbers parse as numbers, and would not survive as such.
_IDENTIFIER = re.compile(r"\+[0-9]{7,}|[0-9]{16,}|[0-9]+[eE][0-9]+")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_575, 16_384, 32_767


def check_table_destination(path: str) -> Path:
    """``path``, if a table can be written there."""
    target = check_destination(path, (*TEXT_SUFFIXES, *_NEEDS))
    package = _NEEDS.get(target.suffix.lower())
    if package and find_spec(package) is None:
        raise ParameterError(f"Writing {path} needs {package}. Run: pip install {package}")
    return target


def as_written(grid: Grid, typed: pd.DataFrame, suffix: str) -> pd.DataFrame:
    """The user's columns, to pass on: text as it was written, and numbers in plain notation."""
    columns = {}
    for position, name in enumerate(grid.names):
        cells = pd.Series(grid.cells[:, position].astype(object), index=typed.index, dtype=object)
        kind = typed[name].dtype.kind if name in typed else "O"
        if kind in "if" and not any(_IDENTIFIER.fullmatch(str(cell)) for cell in cells.unique()):
            plain = pd.to_numeric(cells, errors="coerce")
            unchanged = np.allclose(plain, typed[name], rtol=1e-12, atol=0, equal_nan=True)
            columns[position] = cells if unchanged and suffix in TEXT_SUFFIXES else typed[name]
        elif kind == "b" and suffix not in TEXT_SUFFIXES:
            columns[position] = typed[name]
        else:
            cells = cells.astype(str) if suffix == ".parquet" else cells
            columns[position] = cells.where(cells != "")
    table = pd.DataFrame(columns)
    table.columns = [name or f"column_{i + 1}" for i, name in enumerate(grid.names)]
    return table


def table_bytes(table: pd.DataFrame, suffix: str) -> bytes:
    """The table as a file of the kind that ``suffix`` names."""
    if suffix == ".parquet":
        return table.to_parquet(index=False)
    if suffix == ".xlsx":
        return _workbook(table)
    text = delimited(table, "\t" if suffix == ".tsv" else ",")
    # Without the mark, Excel takes UTF-8 for the system's own encoding.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _inert(cell: Any) -> Any:
    """Spreadsheets run text that starts with = + - or @, unless an apostrophe comes first."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def delimited(table: pd.DataFrame, separator: str = ",") -> str:
    """The table as CSV or TSV text."""
    safe = table.copy()
    for name, column in table.items():
        if column.dtype.kind == "O":
            cells = [_inert(cell) for cell in column.tolist()]
            safe[name] = pd.Series(cells, index=table.index, dtype=object)
    header = [_inert(str(name)) for name in table.columns]
    return safe.to_csv(sep=separator, index=False, header=header, lineterminator="\n")


def _workbook(table: pd.DataFrame) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    rows = [[str(name) for name in table.columns], *table.astype(object).to_numpy().tolist()]
    longest = max(len(value) for row in rows for value in row if isinstance(value, str))
    if len(table) > _SHEET_ROWS or table.shape[1] > _SHEET_COLUMNS or longest > _CELL_LENGTH:
        raise DataError(
            f"A worksheet holds {_SHEET_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and "
            f"{_CELL_LENGTH:,} characters a cell, and this table has more. Write CSV or Parquet."
        )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if pd.isna(value) is True:
            return None
        # Excel keeps 15 digits, and has no infinity.
        if isinstance(value, int | float) and abs(value) < 1e15:
            return value
        text = ILLEGAL_CHARACTERS_RE.sub(lambda match: printable(match[0]), str(value))
        written = WriteOnlyCell(sheet, text)
        written.data_type = "s"
        return written

    for row in rows:
        sheet.append([cell(value) for value in row])
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()
