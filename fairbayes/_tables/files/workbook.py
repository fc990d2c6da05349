"""Excel workbooks: the sheet that holds the table, and its records."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from fairbayes._base.messages import warn
from fairbayes._tables.files.layout import (
    MAX_UNPACKED,
    Grid,
    Record,
    data_rows,
    find_header,
    gather,
    make_grid,
    too_large,
)
from fairbayes.errors import DataError, DataWarning

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet

# How a workbook spells what XML cannot hold, and an underscore that would be taken for that.
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")


class Shown(str):
    """The text of a date, a time or a truth value, which remembers the cell's own ``value``."""

    value: object


def read_workbook(content: bytes, name: str, sheet: str | None) -> Grid:
    """The table in an xlsx file. Formulas give the values that were saved with them."""
    try:
        import openpyxl
    except ImportError:
        raise DataError(f"Reading {name} needs openpyxl. Run: pip install openpyxl") from None
    with warnings.catch_warnings():
        # These concern styles and extensions, which do not affect the values.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
            if sum(part.file_size for part in parts) > MAX_UNPACKED:
                raise too_large(name)
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            records = list(_records(_choose_sheet(book, name, sheet)))
        except (DataError, DataWarning, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
            raise DataError(
                f"{name} is not a readable xlsx workbook ({error}). If it is a zip archive, unpack "
                "it; otherwise save it again as xlsx or CSV."
            ) from None
    header = find_header(records, name, None)
    rows = list(data_rows(records, header))
    stored = np.array([cells for _, cells in rows], dtype=object)
    return make_grid(header, [gather(rows, header)], stored)


def _choose_sheet(book: Workbook, name: str, wanted: str | None) -> Worksheet:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if wanted is not None:
        if wanted not in sheets:
            raise DataError(f"{name} has no sheet {wanted!r}. Pass one of {list(sheets)}.")
        return sheets[wanted]
    tables = [title for title, sheet in sheets.items() if _holds_table(sheet)]
    if len(tables) > 1:
        warn(
            f"{name} has tables on the sheets {tables}, and only {tables[0]!r} was read. For "
            "another, pass --sheet on the command line, or a frame from pandas.read_excel.",
        )
    return sheets[tables[0]] if tables else book.worksheets[0]


def _holds_table(sheet: Worksheet) -> bool:
    start = islice(_records(sheet), 50)
    wide = sum(sum(cell != "" for cell in cells) > 1 for _, cells in start)
    return sheet.sheet_state == "visible" and wide > 1


def _records(sheet: Worksheet) -> Iterator[Record]:
    # Some programs record a wrong size, which would cut the table short.
    sheet.reset_dimensions()
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        cells = [_cell(value) for value in values]
        if any(str(cell).strip() for cell in cells):
            yield number, cells


def _cell(value: object) -> str | int | float:
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        shown = Shown(str(value).upper())
    elif isinstance(value, int | float):
        return value
    else:
        shown = Shown(str(value).removesuffix(" 00:00:00"))
    shown.value = value
    return shown
