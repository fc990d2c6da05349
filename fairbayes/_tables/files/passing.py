"""A file's own columns, to be written beside the predictions with every value as it was."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from fairbayes._base.progress import show_if_slow, tracked
from fairbayes._tables.files.arrow import LARGEST_EXACT
from fairbayes._tables.files.layout import Grid
from fairbayes._tables.files.read import TableFile
from fairbayes._tables.files.workbook import TextOfValue
from fairbayes._tables.files.write import Columns, widened
from fairbayes._tables.spelling import spelling_key
from fairbayes._tables.values import parse_numbers

# A number without a unit, or a usual word for none.
_BARE = re.compile(r"\s*([-+]?[0-9.,][0-9.,' ]*([eE][-+]?[0-9]+)?|NA|NaN|nan|-?inf|)\s*")
# Phone, card and serial numbers parse as numbers, and would not survive as such.
_IDENTIFIER = re.compile(r"\s*(\+[0-9]{7,}|-?[0-9]{16,}|-?0[0-9]+|[0-9]+[eE][0-9]+)\s*")


def cell_columns(
    file: TableFile, table: pd.DataFrame, as_numbers: Collection[str], *, typed: bool
) -> Columns:
    """The cells of ``file``, which was read as ``table``. The model computes with ``as_numbers``.

    ``typed`` says whether they go to a format in which a number differs from its text.
    """
    if not isinstance(file.content, Grid):
        return [(str(name), _arrow_cells(file.content, one)) for name, one in file.stored.items()]
    grid, used = file.content, {spelling_key(name) for name in as_numbers}
    columns: Columns = []
    with show_if_slow("Copying the file"):
        for position, name in enumerate(tracked(grid.names, "Copying the columns")):
            written = grid.written(position)
            cells = [
                cell.value if typed and isinstance(cell, TextOfValue) else cell for cell in written
            ]
            values = table.get(name)
            if isinstance(values, pd.Series) and values.dtype.kind in "bif":
                is_used = spelling_key(name) in used
                if _passes_as_values(grid, written, values, is_used=is_used, typed=typed):
                    cells = _plain_cells(values, written)
            heading = grid.header[position] if name else f"column_{position + 1}"
            columns.append((heading, [None if cell == "" else cell for cell in cells]))
    return columns


def arrow_table(file: TableFile, table: pd.DataFrame, as_numbers: Collection[str]) -> pa.Table:
    """The same for Parquet, where a column has one type and a name of its own."""
    if not isinstance(file.content, Grid):
        return file.content
    columns: dict[str, pa.Array] = {}
    for name, cells in cell_columns(file, table, as_numbers, typed=True):
        kinds = {type(cell) for cell in cells if cell is not None}
        long = int in kinds and any(
            type(cell) is int and abs(cell) > LARGEST_EXACT for cell in cells
        )
        if long or (len(kinds) > 1 and kinds != {int, float}):
            cells = [None if cell is None else str(cell) for cell in cells]
        while name in columns:
            name += "_again"
        columns[name] = pa.array(cells)
    return pa.table(columns)


def _passes_as_values(
    grid: Grid, written: list[object], values: pd.Series, *, is_used: bool, typed: bool
) -> bool:
    """Whether the column is written from the values that were read in it, not from its cells."""
    if grid.separator is None and not is_used:
        return False  # A workbook says itself which cells are numbers.
    if values.dtype.kind == "b":
        return typed
    read = dict(zip(map(str, written), values.tolist(), strict=True))
    # The output has a decimal point, so text is rewritten only if it would then mean another value.
    if not typed and np.array_equal(parse_numbers(list(read)), list(read.values()), equal_nan=True):
        return False
    return is_used or _are_just_numbers(read, grid.separator)


def _are_just_numbers(read: dict[str, float], separator: str | None) -> bool:
    """Whether these cells say no more than the numbers that were read in them."""

    def digits(text: str) -> str:
        return re.sub("[eE].*|[^0-9]", "", text).strip("0")

    numbers = {text: value for text, value in read.items() if not math.isnan(value)}
    return (
        all(_BARE.fullmatch(text) and not _IDENTIFIER.fullmatch(text) for text in read)
        # No digit is lost, and no cell that the user calls missing, such as -99.
        and all(digits(text) == digits(repr(value)) for text, value in read.items())
        # 4.1 beside 4.10 shows that they are codes, and between commas "1,2" may be a list.
        and len(set(numbers.values())) == len(numbers)
        and not (separator == "," and any("," in text for text in numbers))
    )


def _plain_cells(values: pd.Series, written: list[object]) -> list[object]:
    """Python values. Whole numbers stay whole beside a missing one."""
    cells = values.astype(object).where(values.notna(), None).tolist()
    if values.dtype.kind == "f" and (values.dropna() % 1 == 0).all():
        marks = any(re.search(r"[.,eE]", str(cell)) for cell in set(written))
        return cells if marks else [None if cell is None else int(cell) for cell in cells]
    return cells


def _arrow_cells(table: pa.Table, column: pd.Series) -> list[object]:
    field = table.schema.get_field_index(str(column.name))
    kind = table.schema.types[field] if field >= 0 else pa.null()
    if pa.types.is_integer(kind):
        return table[field].to_pylist()
    if pa.types.is_nested(kind):
        return [
            None if cell is None else json.dumps(cell, default=str, ensure_ascii=False)
            for cell in table[field].to_pylist()
        ]
    if column.dtype.kind == "M" and column.dropna().dt.normalize().equals(column.dropna()):
        column = column if column.dt.tz else column.dt.date
    return widened(column).astype(object).where(column.notna(), None).tolist()
