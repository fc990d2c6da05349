"""The one reader: anything that users call a table, as a pandas DataFrame."""

from __future__ import annotations

import os
from typing import Any

import pandas as pd


def read_table(source: Any) -> pd.DataFrame:
    """``source`` as a DataFrame."""
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, str | os.PathLike):
        return pd.read_csv(source, sep=None, engine="python")
    if type(source).__module__.startswith("polars"):
        return source.to_pandas()
    return pd.DataFrame(source)
