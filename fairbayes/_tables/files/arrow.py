"""Parquet files, and Arrow tables as frames."""

from __future__ import annotations

import re
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa

from fairbayes.errors import DataError

# Beyond this, a float does not hold every whole number.
LARGEST_EXACT = 2**53


def read_parquet(source: Path | BinaryIO, name: str) -> pa.Table:
    from pyarrow import parquet

    try:
        return parquet.read_table(
            source, partitioning=_partitioning(source), page_checksum_verification=True
        )
    except (OSError, ValueError, TypeError, NotImplementedError) as error:
        raise DataError(f"{name} is not readable as Parquet ({error}). Export it again.") from None


def _partitioning(source: Path | BinaryIO) -> pa.dataset.PartitioningFactory | str:
    """How to read the columns that folders' names hold. Left to itself, Arrow makes zip=007 a 7."""
    folders = source.glob("**/*=*/") if isinstance(source, Path) else ()
    keys = [folder.name.split("=", 1) for folder in sorted(folders)]
    coded = {key for key, value in keys if re.fullmatch("-?0[0-9x].*", value)}
    if not coded:
        return "hive"
    from pyarrow.dataset import HivePartitioning

    worded = {key for key, value in keys if not re.fullmatch("-?[0-9]{1,9}|__HIVE.*", value)}
    kinds = {key: pa.string() if key in coded | worded else pa.int32() for key, _ in keys}
    fields = [(key, pa.dictionary(pa.int32(), kind)) for key, kind in kinds.items()]
    return HivePartitioning.discover(schema=pa.schema(fields))


def exact_integers(values: list[int | None]) -> pd.api.extensions.ExtensionArray:
    """Whole numbers with gaps. Left to itself, pandas 2.2 overflows on those from 2**63."""
    is_unsigned = max(filter(None, values)) >= 2**63
    return pd.array(values, dtype="UInt64" if is_unsigned else "Int64")


def arrow_frame(table: pa.Table) -> pd.DataFrame:
    """The table as pandas reads it, with long whole numbers exact and a named index a column."""
    try:
        frame = table.to_pandas()
    except (ValueError, TypeError, NotImplementedError) as error:
        raise DataError(f"pandas cannot hold this table ({error}). Export it again.") from None
    named = [level for level in frame.index.names if level and level not in frame.columns]
    named = [level for level in named if not str(level).startswith("__")]
    frame = frame.reset_index(named) if named else frame
    for position, name in enumerate(map(str, frame.columns)):
        values, field = frame.iloc[:, position], table.schema.get_field_index(name)
        was_whole = field >= 0 and pa.types.is_integer(table.schema.types[field])
        if was_whole and values.dtype.kind == "f" and values.abs().max() >= LARGEST_EXACT:
            frame.isetitem(position, exact_integers(table[field].to_pylist()))
    return frame
