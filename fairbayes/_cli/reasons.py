"""The columns that ``fairbayes predict --reasons`` adds."""

from __future__ import annotations

from argparse import Namespace

import numpy as np
import pandas as pd

from fairbayes._cli import shared
from fairbayes._design.schema import select
from fairbayes._fitted.reasons import Ranking, adverse_sign
from fairbayes._fitted.state import FitState
from fairbayes._tables.values import text_of
from fairbayes.errors import DataError

_NAMES = ("term", "reason")


def ranking_of(fit: FitState, options: Namespace) -> Ranking:
    sign = 0 if options.adverse is None else adverse_sign(fit, options.adverse)
    reference = None
    if options.reference:
        file = shared.open_file(options.reference, options)
        reference = file.frame(fit.recipe.schema.text_columns)
    names = _read_names(options) if options.names else None
    return Ranking.of(fit, options.reasons, names, reference, sign)


def _read_names(options: Namespace) -> dict[str, str]:
    table = shared.open_file(options.names, options).frame(dict.fromkeys(_NAMES, ()))
    columns = select(table, dict.fromkeys(_NAMES, "--names"), None).table
    names: dict[str, str] = {}
    for term, words in zip(*(columns[name].map(text_of) for name in _NAMES), strict=True):
        if names.setdefault(term, words) != words:
            raise DataError(f"{options.names} gives the term {term!r} two reasons. Keep one.")
    return names


def reason_columns(
    fit: FitState, ranking: Ranking, table: pd.DataFrame, predictions: np.ndarray
) -> dict[str, pd.Series]:
    """With an adverse label, they are empty in the rows whose prediction is the other."""
    rows, labels = np.arange(len(table)), fit.recipe.schema.labels
    if ranking.sign and labels:
        rows = rows[(predictions == labels.positive) == (ranking.sign > 0)]
    reasons, values = ranking(table.iloc[rows])
    columns = {}
    for rank in range(values.shape[1]):
        columns[f"reason_{rank + 1}"] = pd.Series(reasons[:, rank], rows, "string")
        columns[f"contribution_{rank + 1}"] = pd.Series(values[:, rank], rows)
    return {name: column.reindex(range(len(table))) for name, column in columns.items()}
