"""The audit of anyone's scores."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from fairbayes._audit.given_numbers import read_predictions
from fairbayes._audit.given_periods import audit_given
from fairbayes._audit.inputs import Inputs, read_inputs, read_outcomes
from fairbayes._audit.members import Members
from fairbayes._audit.ranked import by_outcome, rank
from fairbayes._audit.result import Audit
from fairbayes._audit.tallies import GivenScores, Tallies
from fairbayes._base import checks
from fairbayes._base.progress import show_if_slow
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import Chances, GroupColumns, Label, UnknownValues, Vector
from fairbayes._losses.base import Loss
from fairbayes._tables.columns import as_numbers
from fairbayes._tables.values import as_series, first_row
from fairbayes.errors import DataError, ParameterError

# Squares and cubes of anything larger would overflow.
_LARGEST = 1e100
# Eight steps of single precision at 1: what a softmax or a mean of some models can be off by.
_ROUNDING = 1e-6
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


def audit_scores(
    y_true: Vector | None,
    scores: Vector,
    *,
    sensitive_features: GroupColumns | None,
    control_features: GroupColumns | None = None,
    threshold: float | None = None,
    loss: str | Loss | None = None,
    exposure: Vector | None = None,
    positive: Label | None = None,
    weights: Vector | None = None,
    clusters: Vector | None = None,
    sampling_weights: Vector | None = None,
    unknown: UnknownValues = None,
    group_probabilities: Chances | None = None,
    period: Vector | None = None,
    prob: float = 0.95,
    random_seed: Seed = 0,
) -> Audit:
    """Compare any model's scores between groups, with intervals.

    For an outcome with two labels the metrics are ``auc`` and ``mean_score``. If every score lies
    in [0, 1], but for rounding, they are read as probabilities, which adds ``brier``,
    ``mean_residual`` and ``calibration_slope``. For a number they are ``mean_prediction``,
    ``mean_residual`` and ``mean_loss``. A residual is the outcome minus the score.

    Parameters
    ----------
    y_true : array-like or None
        Two labels, or numbers. Without it there are only mean scores and selection rates.
    scores : array-like
        Higher for the positive label; or predictions of the number, in its units.
    sensitive_features, control_features, positive, weights, prob, random_seed
        As for :func:`audit`. The columns may all come from one Dask DataFrame.
    clusters, sampling_weights, unknown, group_probabilities, period
        Likewise.
    threshold : float, optional
        A score of this or more is a positive decision. It adds the rates that :func:`audit` gives.
    loss : str or fairbayes.losses.Loss, optional
        For a number, the loss of ``mean_loss``: by default the squared error. Giving one says that
        the outcome is a number even if it has only two values.
    exposure : array-like, optional
        How long each row was at risk, such as a policy's years. ``y_true`` and ``scores`` are then
        both totals over that time, as in ``Fit.predict``: multiply a yearly price by it. It adds
        ``actual_over_expected``, the outcomes' sum over the scores'. Mean predictions and residuals
        become per unit of exposure, and the loss is Poisson's unless it has another log link.

    Returns
    -------
    Audit

    Notes
    -----
    ``auc`` is the chance that a positive row outscores a negative one, with a tie as half.
    ``brier`` is the mean squared residual. ``calibration_slope`` is that of a logistic regression
    on the score's log-odds: below 1, the probabilities are too extreme. It leaves out scores of
    exactly 0 or 1, and is NaN where the outcomes are separated. For a rank that happens to lie in
    [0, 1], ignore the metrics of probabilities.

    ``MeanPredictionParity`` judges the mean score; the other metrics of scores have gaps but no
    verdict. With ``exposure``, a warning says if the scores seem to be prices for one unit, and a
    group without a claim gets an interval without ends. The audit keeps totals at each distinct
    score, so share its report and not the object.

    Examples
    --------
    >>> y_true, scores = [0, 0, 1, 1] * 2, [0.1, 0.4, 0.35, 0.8, 0.2, 0.3, 0.6, 0.9]
    >>> result = audit_scores(y_true, scores, sensitive_features=["a"] * 4 + ["b"] * 4)
    >>> result.rate("auc")["estimate"].to_dict()
    {'a': 0.75, 'b': 1.0}
    """
    prob, seed = checks.fraction("prob", prob), as_seed(random_seed)
    if threshold is not None:
        threshold = checks.finite("threshold", threshold)
    vectors = {"y_true": y_true, "scores": scores}
    vectors |= {} if exposure is None else {"exposure": exposure}
    inputs = read_inputs(
        vectors,
        sensitive_features,
        control_features,
        weights,
        labels=(),
        clusters=clusters,
        sampling_weights=sampling_weights,
        unknown=unknown,
        chances=group_probabilities,
        period=period,
    )
    column = as_series(inputs.vectors["scores"], "scores")
    values = as_numbers(column, "scores")
    if (huge := np.abs(values) > _LARGEST).any():
        raise DataError(f"scores is too large to sum in {first_row(column, huge)}. Rescale it.")
    outcome = inputs.vectors.get("y_true")
    outcome = None if outcome is None else as_series(outcome, "y_true")
    if loss is not None or exposure is not None or _is_measured(outcome):
        if outcome is None:
            option = "loss" if exposure is None else "exposure"
            raise ParameterError(
                f"{option} compares scores with outcomes. Pass y_true, or no {option}."
            )
        if threshold is not None or positive is not None:
            raise ParameterError(
                f"{'positive' if threshold is None else 'threshold'} is for two labels, but y_true "
                "is read as a number. Remove it, or recode y_true to two labels and give no loss."
            )
        numbers = as_numbers(outcome, "y_true")
        predictions, tally = read_predictions(inputs, numbers, column, values, loss)
        return audit_given(inputs, numbers, predictions, tally, prob=prob, random_seed=seed)

    y = None
    if outcome is not None:
        y, labels = read_outcomes(outcome, positive)
        positive = labels.positive
    precision = _precision(column)
    scale = _ScoreScale(precision, _excess(values[inputs.weights > 0], precision), threshold)
    values = values if scale.excess else np.clip(values, 0, 1)
    return audit_given(
        inputs, y, values, scale.tally, prob=prob, random_seed=seed, positive=positive
    )


@dataclass(frozen=True)
class _ScoreScale:
    """How scores for two labels are read. ``precision`` and ``excess`` are as in ``Ranked``."""

    precision: type[np.floating]
    excess: str
    threshold: float | None

    def tally(self, inputs: Inputs, y: np.ndarray | None, values: np.ndarray) -> Tallies:
        scored = f"not probabilities: {self.excess}" if self.excess else "read as probabilities"
        tallies, decisions, cut = None, None, np.inf
        if self.threshold is None:
            inputs.require_identified("An audit of scores without threshold=", y)
        else:
            scored += f"; {self.threshold:g} or more is a positive decision"
            cut = float(self.precision(self.threshold))
            decisions = values >= cut
            tallies = inputs.tally_decisions(y, decisions)
            if not inputs.is_identified(y, decisions):
                return tallies
        inputs = inputs.corrected(y, decisions)
        members = inputs.sampling and Members.of(inputs.sampling, y, inputs.weights)
        with show_if_slow("Ranking the scores"):
            by_row = by_outcome(y, inputs.weights)
            ranked = rank(inputs.groups, values, by_row, members, is_probability=not self.excess)
        ranked = replace(
            ranked,
            labelled=y is not None,
            precision=self.precision,
            excess=self.excess,
            threshold=cut,
        )
        tallies = tallies or inputs.tally_scores(y, ranked, scored)
        return replace(tallies, scores=GivenScores(ranked, scored))


def _excess(scores: np.ndarray, precision: type[np.floating]) -> str:
    """In words, how far the scores go outside [0, 1]; empty if rounding could explain it.

    Scores often come from single precision, whatever type they have by now.
    """
    furthest = scores[np.abs(scores - 0.5).argmax()]
    if abs(furthest - 0.5) <= 0.5 + max(_ROUNDING, float(np.finfo(precision).eps)):
        return ""
    return f"they reach {furthest:.9g}, outside 0-1"


def _precision(column: pd.Series) -> type[np.floating]:
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    dtype = getattr(values.dtype, "numpy_dtype", values.dtype)
    return dtype.type if dtype.kind == "f" else np.float64


def _is_measured(outcome: pd.Series | None) -> bool:
    return outcome is not None and infer_dtype(outcome) in _NUMBERS and outcome.nunique() > 2
