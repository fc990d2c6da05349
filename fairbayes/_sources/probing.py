"""What can be learned of a user's code by trying it on a few rows."""

from __future__ import annotations

import io

import numpy as np
import pandas as pd

from fairbayes._base.messages import plain
from fairbayes._base.warning_filters import ignore_warnings
from fairbayes._sources.scorers import Scorer, run
from fairbayes.errors import ParameterError

_TRIED_ROWS = 48
MADE_UP_ROWS = 16
_TOLERANCE = 1e-5  # of the largest value: a model may compute in single precision


def agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    allowed = _TOLERANCE * np.abs(theirs).max()
    return ours.shape == theirs.shape and bool((np.abs(ours - theirs) <= allowed).all())


def spread_rows(n: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, n - 1, most).astype(int))


def some_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows from all over the table, among which every column varies that varies at all."""
    chosen = spread_rows(len(frame), _TRIED_ROWS)
    more = []
    for _, column in frame.items():
        if column.iloc[chosen].astype(str).nunique() <= 1:
            more.append(np.argmax(~column.astype(str).duplicated().to_numpy()[1:]) + 1)
    return frame.iloc[np.union1d(chosen, more).astype(int)]


def check_rows_are_separate(scorer: Scorer, rows: pd.DataFrame, scores: np.ndarray) -> None:
    """Refuse code whose results would change with the blocks into which a table is cut."""
    for part in (slice(-1, None), slice(len(rows) // 3, None, -1)):
        if not agree(run(scorer, rows.iloc[part], scores.shape[:2]), scores[..., part]):
            raise ParameterError(
                "A row's scores changed when it was scored again with other rows. They must follow "
                "from the row's own cells: fix any random draws beforehand, and take centres, "
                "scales and the codes of levels from the training table, not from the table given."
            )


def columns_read(scorer: Scorer, rows: pd.DataFrame, scores: np.ndarray) -> tuple[str, ...]:
    """The columns without which the code fails or gives other scores."""
    needed = list(dict.fromkeys(rows.columns))
    for name in needed[::-1]:
        rest = [other for other in needed if other != name]
        try:
            with ignore_warnings():
                needed = rest if agree(run(scorer, rows[rest]), scores) else needed
        except Exception:  # The user's code may miss its column in any way.
            continue
    if not needed:
        raise ParameterError("The scores depend on no column. Compute them from the table given.")
    return tuple(needed)


def made_up_rows(frame: pd.DataFrame) -> str:
    """Rows that a saved fit may hold, as JSON: each column's quantiles or common values, mixed."""
    rng, columns = np.random.default_rng(0), {}
    for name, column in frame.items():
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            places = np.linspace(0.05, 0.95, MADE_UP_ROWS) * (len(column) - 1)
            values = column.sort_values().iloc[places.astype(int)]
        else:
            counts = column.value_counts().head(MADE_UP_ROWS)
            values = counts.index[counts > 0].to_series()
            values = values.iloc[np.arange(MADE_UP_ROWS) % len(values)]
            if isinstance(values.dtype, pd.CategoricalDtype):
                values = values.cat.rename_categories(plain)
            elif values.dtype.kind != "M":  # Text has another type in each version of pandas.
                values = values.map(plain).astype(bool if values.dtype.kind == "b" else object)
        columns[name] = values.iloc[rng.permutation(MADE_UP_ROWS)].reset_index(drop=True)
    return pd.DataFrame(columns).to_json(orient="table", index=False, double_precision=15)


def read_made_up(text: str) -> pd.DataFrame:
    return pd.read_json(io.StringIO(text), orient="table")
