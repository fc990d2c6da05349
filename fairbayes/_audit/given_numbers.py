"""Anyone's predictions of a number, with any exposure, as those of a fit with one draw."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from fairbayes._audit.given_periods import TallyRows
from fairbayes._audit.inputs import Inputs
from fairbayes._audit.moments import sum_draws
from fairbayes._audit.tallies import Tallies
from fairbayes._base.messages import warn
from fairbayes._base.rows import Rows
from fairbayes._fairness.linear import LinearScores
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits, resolve_loss
from fairbayes._tables.columns import as_numbers
from fairbayes._tables.values import as_series, first_row
from fairbayes.errors import DataError, ParameterError

# On logarithmic scales, totals rise with the exposure at a slope near 1, and prices for one unit at
# a slope near 0. Scores are suspected if theirs is so many standard errors below the middle.
_MIDDLE_SLOPE = 0.5
_STANDARD_ERRORS = 3


def read_predictions(
    inputs: Inputs,
    y: np.ndarray,
    column: pd.Series,
    predictions: np.ndarray,
    loss: str | Loss | None,
) -> tuple[np.ndarray, TallyRows]:
    """A column of scores, one of any offsets beside it, and what tallies some rows of them."""
    is_exposed = "exposure" in inputs.vectors
    loss = resolve_loss(("poisson" if is_exposed else "squared") if loss is None else loss)
    inputs.require_identified("An audit of a number")
    traits, scores = Traits(loss), predictions
    if loss.task != "regression" or (traits.has_link and not traits.has_log_link):
        raise ParameterError(
            f"{loss!r} cannot judge predictions of a number. Pass a regression loss with the "
            "identity or the log link; for two labels, give no loss."
        )
    if is_exposed and not traits.has_log_link:
        raise ParameterError(
            f"An exposure multiplies a prediction, so it needs a log link, which {loss!r} lacks. "
            'Pass loss="poisson", "gamma" or "tweedie".'
        )
    traits.check_outcome(y)
    offsets = [np.log(_exposure(inputs))] if is_exposed else []
    if traits.has_link:
        if (wrong := predictions <= 0).any():
            raise DataError(
                f"{loss!r} needs predictions above 0, but scores is not in "
                f"{first_row(column, wrong)}. Pass predictions in the outcome's units."
            )
        scores = traits.score_of(predictions, predictions)
    if is_exposed:
        _warn_of_unit_prices(scores, offsets[0])
    return np.column_stack([scores, *offsets]), partial(_tally, loss)


def _exposure(inputs: Inputs) -> np.ndarray:
    column = as_series(inputs.vectors["exposure"], "exposure")
    exposure = as_numbers(column, "exposure")
    if (wrong := exposure <= 0).any():
        raise DataError(
            f"exposure must be above 0, but is not in {first_row(column, wrong)}. Correct or "
            "remove such rows."
        )
    return exposure


def _warn_of_unit_prices(scores: np.ndarray, offsets: np.ndarray) -> None:
    if len(scores) < 3 or not np.ptp(offsets):
        return
    x, y = offsets - offsets.mean(), scores - scores.mean()
    slope = x @ y / (x @ x)
    error = np.sqrt(np.sum((y - slope * x) ** 2) / (len(x) - 2) / (x @ x))
    if slope + _STANDARD_ERRORS * error < _MIDDLE_SLOPE:
        warn(
            "The scores do not grow with the exposure, so they seem to be for one unit of it. They "
            "are read as totals over each row's exposure: multiply them by it."
        )


def _tally(loss: Loss, inputs: Inputs, y: np.ndarray | None, columns: np.ndarray) -> Tallies:
    assert y is not None
    inputs, offset = inputs.corrected(), columns[:, 1] if columns.shape[1] > 1 else None
    rows = Rows(columns[:, :1], y, inputs.weights, offset=offset, sampling=inputs.sampling)
    source = LinearScores(rows.X, np.ones((1, 1)))
    moments = sum_draws(rows, inputs.groups, source, loss, "vote", given=True)
    over = "" if offset is None else " over each row's exposure"
    return inputs.tally_predictions(
        moments, f"predictions of a number{over}, with the loss {loss!r}"
    )
