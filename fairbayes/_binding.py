"""A notion together with the rows on which it is to hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairbayes import losses
from fairbayes._notions import MeanPredictionParity, MeanScoreParity, Notion, RateParity
from fairbayes._rows import Rows
from fairbayes._tables import columns
from fairbayes.errors import DataError, ParameterError


@dataclass(frozen=True, eq=False, repr=False)
class BoundNotion:
    """What ``notion.on(X, y, groups)`` returns. ``loss`` gives the task, link and error costs."""

    notion: Notion
    rows: Rows
    loss: losses.Loss
    scale_free: bool | None = None

    def __repr__(self) -> str:
        return f"{self.notion!r} on {len(self.rows):,} rows"


def _design(X: Any) -> np.ndarray:
    try:
        design = np.array(X, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"X is not a matrix of numbers ({error}). Pass the design matrix, with categories "
            "coded as the model codes them."
        ) from error
    if design.ndim != 2 or not design.size:
        raise DataError(f"X has shape {design.shape}. Pass a matrix of (rows, coefficients).")
    if not np.isfinite(design).all():
        row, column = np.argwhere(~np.isfinite(design))[0]
        raise DataError(
            f"X has a missing or infinite value (first in row {row}, column {column}). "
            "Fill it, or drop the row."
        )
    return design


def _assumed_loss(notion: Notion, y: Any) -> losses.Loss:
    """A loss of the right task, for a user who named none."""
    if isinstance(notion, MeanPredictionParity):
        raise ParameterError(
            "MeanPredictionParity must know what a score predicts. Pass loss='poisson' to on() "
            "for a log link, or loss='squared' if the score is the prediction."
        )
    if isinstance(notion, MeanScoreParity):
        many = pd.Series(np.ravel(np.asarray(y, dtype=object))).nunique() > 2
        if many and notion.among in (None, "all"):
            return losses.Squared()
    return losses.Logistic()


def bind(
    notion: Notion,
    X: Any,
    y: Any,
    groups: Any,
    positive: Any,
    weights: Any,
    offset: Any,
    scale_free: bool | None,
    loss: Any,
) -> BoundNotion:
    """Check and copy the arguments of ``Notion.on``."""
    if scale_free is not None and not isinstance(scale_free, bool | np.bool_):
        raise ParameterError(f"scale_free is {scale_free!r}. Pass True, False or None.")
    if loss is None:
        loss = _assumed_loss(notion, y)
    else:
        loss = losses._resolve(loss)
        scale_free = loss.scale_free if scale_free is None else scale_free
    design = _design(X)
    coded = columns.as_groups(groups, "groups")
    listed = isinstance(groups, list | tuple) and len(groups) and np.ndim(groups[0]) == 1
    indexed = [one for one in (groups if listed else [groups]) if isinstance(one, pd.Series)]
    if isinstance(groups, pd.DataFrame):
        indexed = [groups.iloc[:, 0]]
    columns.check_aligned(
        X=X.iloc[:, 0] if isinstance(X, pd.DataFrame) else design[:, 0],
        y=y,
        groups=indexed[0] if indexed else coded.codes,
        weights=weights,
        offset=offset,
    )
    if loss.task == "classification" or isinstance(notion, RateParity):
        outcome = columns.find_labels(y, positive, "y").encode(y, "y")
    else:
        outcome = np.array(columns.as_numbers(y, "y"))
    rows = Rows(
        design,
        outcome,
        np.array(columns.as_weights(weights, len(design), "weights")),
        coded,
        None if offset is None else np.array(columns.as_numbers(offset, "offset")),
    )
    return BoundNotion(notion, rows, loss, None if scale_free is None else bool(scale_free))
