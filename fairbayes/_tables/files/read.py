"""The one reader: anything that users call a table, as a pandas DataFrame."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairbayes._base import checks
from fairbayes._base.progress import show_if_slow
from fairbayes._base.types import TableLike
from fairbayes._tables.files.arrow import LARGEST_EXACT, arrow_frame, exact_integers, read_parquet
from fairbayes._tables.files.compression import unpacked
from fairbayes._tables.files.layout import Grid
from fairbayes._tables.files.text import read_delimited
from fairbayes._tables.files.typed import KnownLabels, typed_table, without_markers
from fairbayes._tables.files.workbook import adding_to_errors, read_workbook
from fairbayes._tables.table import is_lazy
from fairbayes.errors import DataError

if TYPE_CHECKING:
    import polars as pl

_NOT_TABLES = {
    rb"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook",
    rb"\x89HDF": "an HDF5 or netCDF file, such as a saved fit",
    rb"%PDF": "a PDF",
    rb"ARROW1": "an Arrow file",
    rb"(?s).{257}ustar(\0|  \0)|7z\xbc\xaf|Rar!\x1a": "an archive of files, to be unpacked first",
}


@dataclass(frozen=True, eq=False)
class TableFile:
    """A file's cells as they were written, before anyone has said which columns are labels."""

    content: Grid | pa.Table
    decimal: str | None = None
    na_values: Collection[str] = ()

    def frame(self, text_columns: KnownLabels) -> pd.DataFrame:
        if isinstance(self.content, Grid):
            with show_if_slow("Reading the file"):
                return typed_table(self.content, text_columns, self.decimal, self.na_values)
        return without_markers(self.stored, text_columns, self.na_values)

    def take(self, rows: np.ndarray) -> TableFile:
        """The file with only the rows at these positions."""
        if not isinstance(grid := self.content, Grid):
            return replace(self, content=grid.take(rows))
        columns = [column.take(rows) for column in grid.columns]
        stored = None if grid.stored is None else grid.stored[rows]
        lines = grid.lines[rows]
        return replace(self, content=replace(grid, columns=columns, lines=lines, stored=stored))

    @property
    def separator(self) -> str | None:
        return self.content.separator if isinstance(self.content, Grid) else None

    @property
    def names(self) -> list[str]:
        if isinstance(self.content, Grid):
            return [name for name in self.content.names if name]
        return [str(name) for name in self.stored]

    @property
    def unused_options(self) -> tuple[str, ...]:
        """The options for reading that mean nothing in this file's format."""
        if not isinstance(self.content, Grid):
            return ("decimal", "encoding", "sheet")
        return ("encoding",) if self.content.separator is None else ("sheet",)

    @cached_property
    def stored(self) -> pd.DataFrame:
        """A Parquet file's frame, before any value is marked as missing."""
        return arrow_frame(self.content)


def read_table(
    source: TableLike | io.IOBase | TableFile,
    *,
    text_columns: KnownLabels | None = None,
    **options: Any,
) -> pd.DataFrame:
    """``source`` as a DataFrame.

    Parameters
    ----------
    source
        A pandas frame, which is returned as it is; a polars or Arrow table; a dict of columns; an
        array, whose columns are named x0, x1, ...; or a CSV, TSV, Parquet or xlsx file, as a path
        or a binary stream. A file's kind is told from its content.
    text_columns
        The columns that hold labels, each with any that a model knows already. In a text file or
        a workbook, a label that would change as a number, such as 4.10, keeps its column text.
    **options
        As for ``open_table``.

    Returns
    -------
    pandas.DataFrame
        Rows from a text file are indexed by their ``line``, and from a workbook by their ``row``,
        so that a message can say where a cell is.
    """
    table = open_table(source, **options)
    return table.frame(text_columns or {}) if isinstance(table, TableFile) else table


def open_table(
    source: TableLike | io.IOBase | TableFile,
    *,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    na_values: Collection[str] = (),
) -> TableFile | pd.DataFrame:
    """A file's cells, or the frame of a table in memory.

    The options give what a file does not settle: its decimal mark, its text encoding, its
    worksheet, and further ways in which it writes a missing value.
    """
    if not isinstance(source, str | os.PathLike | io.IOBase):
        return source if isinstance(source, TableFile) else _from_memory(source)
    if decimal is not None:
        checks.choice("decimal", decimal, (".", ","))
    with show_if_slow("Reading the file"):
        return TableFile(_read_file(source, encoding, sheet), decimal, na_values)


def naming_other_sheets(table: TableFile | pd.DataFrame) -> AbstractContextManager[None]:
    """Wrap a search for columns in this: the sheet that was read may be only a cover."""
    if isinstance(table, pd.DataFrame):
        return adding_to_errors(table.attrs.get("other_sheets", ""))
    return adding_to_errors(table.content.other_sheets if isinstance(table.content, Grid) else "")


def _read_file(
    source: str | os.PathLike[str] | io.IOBase, encoding: str | None, sheet: str | None
) -> Grid | pa.Table:
    if isinstance(source, io.IOBase):
        name, content = str(getattr(source, "name", "the stream")), source.read()
        if isinstance(content, str):
            content, encoding = content.encode(), "utf-8"
    else:
        name, path = os.fspath(source), Path(source).expanduser()
        if os.path.isdir(path) and any(path.glob("**/*.parquet")):
            return read_parquet(path, name)
        content = _read_bytes(path, name)
    content = unpacked(content, name)
    if not content or content.isspace():
        raise DataError(f"{name} is empty. Export the table again.")
    if content.startswith(b"PAR1") and b"\x00" in content[:4096]:
        return read_parquet(io.BytesIO(content), name)
    if content.startswith(b"PK\x03\x04"):
        return read_workbook(content, name, sheet)
    for signature, kind in _NOT_TABLES.items():
        if re.match(signature, content):
            raise DataError(f"{name} is {kind}. Pass a table saved as CSV, TSV, Parquet or xlsx.")
    return read_delimited(content, name, encoding)


def _read_bytes(path: Path, name: str) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        remedy = "Download it first." if "://" in name else "Check the path."
        raise DataError(f"There is no file {name}. {remedy}") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {name[:200]}: {cause}. Check the path.") from None


def _from_memory(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    library = type(source).__module__.partition(".")[0]
    if library == "polars" and hasattr(source, "collect_schema"):
        return _from_polars(source.lazy().collect())
    if library == "pyarrow" and hasattr(source, "schema"):
        return arrow_frame(source)
    if is_lazy(source):
        raise DataError("This step needs the whole table in memory. Pass table.compute().")
    if isinstance(source, Mapping):
        return _from_columns(source)
    if isinstance(source, np.ndarray | list | tuple | pd.Series):
        return _from_rows(source)
    raise DataError(
        f"Cannot use a {type(source).__name__} as a table. Pass a pandas or polars frame, a dict "
        "of columns, an array, or the path of a CSV, TSV, Parquet or xlsx file."
    )


def _from_polars(frame: pl.DataFrame) -> pd.DataFrame:
    """Column by column, so that levels keep their order and long whole numbers their digits."""
    columns = {}
    for column in frame.get_columns():
        kind = type(column.dtype).__name__
        if kind == "Enum":
            columns[column.name] = pd.Categorical(column.to_list(), list(column.dtype.categories))
        elif column.dtype.is_integer() and column.null_count() and _has_long_numbers(column):
            columns[column.name] = exact_integers(column.to_list())
        else:
            columns[column.name] = (column.cast(float) if kind == "Decimal" else column).to_numpy()
    return pd.DataFrame(columns)


def _has_long_numbers(column: pl.Series) -> bool:
    return bool((column.cast(float).abs() >= LARGEST_EXACT).any())


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    # pandas would align Series on their indexes, and pair arrays with them by position.
    series = [(name, values) for name, values in columns.items() if isinstance(values, pd.Series)]
    for name, values in series[1:]:
        if not values.index.equals(series[0][1].index):
            raise DataError(
                f"Columns {series[0][0]!r} and {name!r} have different indexes. Align them, or "
                "pass arrays to pair their rows by position."
            )
    try:
        return pd.DataFrame(dict(columns))
    except (ValueError, TypeError) as error:
        raise DataError(
            f"These columns do not make a table ({error}). Pass vectors of one length."
        ) from None


def _from_rows(rows: np.ndarray | Sequence[object] | pd.Series) -> pd.DataFrame:
    try:
        table = pd.DataFrame(rows).infer_objects()
    except (ValueError, TypeError) as error:
        raise DataError(f"The array is not a table ({error}). Pass rows by columns.") from None
    if isinstance(table.columns, pd.RangeIndex):
        table.columns = [f"x{position}" for position in table.columns]
    return table
