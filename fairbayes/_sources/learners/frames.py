"""A small frame as bytes that keep its columns' types, in Arrow's file format."""

from __future__ import annotations

import io

import numpy as np
import pandas as pd
import pyarrow as pa

from fairbayes._base.records import Arrays
from fairbayes.errors import ParameterError


def write_frame(frame: pd.DataFrame) -> tuple[dict[str, bool], Arrays]:
    """Whether each categorical column has an order, and the arrays.

    Categories are stored apart from their codes: Arrow cannot read back a dictionary of intervals.
    """
    ordered: dict[str, bool] = {}
    arrays: Arrays = {}
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            categories = column.cat.categories.to_frame(index=False, name=name)
            arrays[f"categories_{len(ordered)}"] = _as_bytes(categories)
            ordered[str(name)] = bool(column.cat.ordered)
    codes = {name: frame[name].cat.codes for name in ordered}
    return ordered, {"made_up": _as_bytes(frame.assign(**codes)), **arrays}


def read_frame(ordered: dict[str, bool], arrays: Arrays) -> pd.DataFrame:
    frame = _from_bytes(arrays["made_up"])
    for number, name in enumerate(ordered):
        categories = pd.Index(_from_bytes(arrays[f"categories_{number}"])[name].array)
        frame[name] = pd.Categorical.from_codes(frame[name].to_numpy(), categories, ordered[name])
    return frame


def _as_bytes(frame: pd.DataFrame) -> np.ndarray:
    try:
        table = pa.Table.from_pandas(frame, preserve_index=False)
    except pa.ArrowException as error:
        raise ParameterError(
            f"A column of X cannot be saved ({error.args[-1]}). Give its cells one type, such as "
            "text, and fit again; or keep this fit with pickle."
        ) from error
    stream = io.BytesIO()
    with pa.ipc.new_file(stream, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(stream.getvalue(), np.uint8)


def _from_bytes(content: np.ndarray) -> pd.DataFrame:
    table = pa.ipc.open_file(content.tobytes()).read_all()
    table.validate(full=True)
    return table.to_pandas()
