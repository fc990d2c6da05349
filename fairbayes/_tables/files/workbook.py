"""Excel workbooks: the sheet that holds the table, and its records."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from fairbayes._base.messages import listed, warn
from fairbayes._base.warning_filters import ignore_warnings
from fairbayes._tables.files.compression import MAX_UNPACKED, too_large
from fairbayes._tables.files.layout import (
    Grid,
    NumberedCells,
    data_rows,
    find_header,
    gather,
    make_grid,
)
from fairbayes.errors import DataError

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet

# How a workbook spells what XML cannot hold, and an underscore that would be taken for that.
_ESCAPED = re.compile(r"(?:_x[0-9A-Fa-f]{4}_)+")
# openpyxl warns of each part that it would lose if it saved the workbook.
_NOT_ABOUT_VALUES = (
    ".*(style|extension|conditional formatting|header or footer|print area|defined name|"
    "unknown type for|dependency definitions|title is more than)"
)


class TextOfValue(str):
    """The text of a date, a time or a truth value, which remembers the cell's own ``value``."""

    value: object


def read_workbook(content: bytes, name: str, sheet: str | None) -> Grid:
    """The table in an xlsx file. Formulas give the values that were saved with them."""
    if find_spec("openpyxl") is None:
        raise DataError(f"Reading {name} needs openpyxl. Run: pip install openpyxl")
    with ignore_warnings(_NOT_ABOUT_VALUES, module="openpyxl"):
        try:
            parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
            if sum(part.file_size for part in parts) > MAX_UNPACKED:
                raise too_large(name)
            sheets = {one.title: one for one in _open(content).worksheets}
            if sheet is not None and sheet not in sheets:
                raise DataError(f"{name} has no sheet {sheet!r}. Pass one of {list(sheets)}.")
            tables = [sheet] if sheet else [key for key in sheets if _holds_table(sheets[key])]
            title = (tables or list(sheets))[0]
            records = list(_records(sheets[title]))
        except (DataError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
            raise DataError(
                f"{name} is not a readable xlsx workbook ({error}). If it is a zip archive, unpack "
                "it; otherwise save it again as xlsx or CSV."
            ) from None
    other_sheets = ""
    if others := [key for key in dict.fromkeys([*tables, *sheets]) if key != title]:
        other_sheets = (
            f"In {name}, only {title!r} was read; the other sheets are {listed(others, 20)}. For "
            "one of them, pass --sheet NAME on the command line, or in Python a frame from "
            "pandas.read_excel(path, sheet_name=NAME)."
        )
    with adding_to_errors(other_sheets):
        header = find_header(records, name, None)
        rows = list(data_rows(records, header))
        stored = np.array([cells for _, cells in rows], dtype=object)
        grid = make_grid(header, [gather(rows, header)], stored)
    if len(tables) > 1:
        warn(f"Several sheets hold tables. {other_sheets}")
    return replace(grid, other_sheets=other_sheets)


@contextmanager
def adding_to_errors(remedy: str) -> Iterator[None]:
    """End the message of any ``DataError`` with ``remedy``."""
    try:
        yield
    except DataError as error:
        if remedy not in str(error):
            error.args = (f"{error} {remedy}",)
        raise


def _open(content: bytes) -> Workbook:
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    class Unaltered(ExcelReader):
        """openpyxl deletes "x005F_" from Excel's text, after which text looks like an escape."""

        def read_strings(self) -> None:
            if (part := self.package.find(SHARED_STRINGS)) is None:
                return
            with self.archive.open(part.PartName[1:]) as source:
                for _, node in iterparse(source):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()

    reader = Unaltered(io.BytesIO(content), read_only=True, data_only=True)
    reader.read()
    return reader.wb


def _holds_table(sheet: Worksheet) -> bool:
    start = islice(_records(sheet), 50)
    wide = sum(sum(cell != "" for cell in cells) > 1 for _, cells in start)
    return sheet.sheet_state == "visible" and wide > 1


def _records(sheet: Worksheet) -> Iterator[NumberedCells]:
    # Some programs record a wrong size, which would cut the table short.
    sheet.reset_dimensions()
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        cells = [_cell(value) for value in values]
        if any(str(cell).strip() for cell in cells):
            yield number, cells


def _unescaped(escapes: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("[_x]", "", escapes[0])).decode("utf-16-be", errors="replace")


def _cell(value: object) -> str | int | float:
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPED.sub(_unescaped, value)
    if isinstance(value, bool):
        shown = TextOfValue(str(value).upper())
    elif isinstance(value, int | float):
        return value
    else:
        shown = TextOfValue(str(value).removesuffix(" 00:00:00"))
    shown.value = value
    return shown
