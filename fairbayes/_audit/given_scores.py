"""The audit of anyone's scores."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from fairbayes._audit.inputs import Inputs, read_inputs, read_outcomes
from fairbayes._audit.members import Members
from fairbayes._audit.moments import Moments, sum_draws
from fairbayes._audit.ranked import by_outcome, rank
from fairbayes._audit.result import Audit
from fairbayes._audit.tallies import GivenScores, audit_tallies
from fairbayes._base import checks
from fairbayes._base.progress import show_if_slow
from fairbayes._base.rows import Rows
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import Chances, GroupColumns, Label, UnknownValues, Vector
from fairbayes._fairness.linear import LinearScores
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits, resolve_loss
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
    positive: Label | None = None,
    weights: Vector | None = None,
    clusters: Vector | None = None,
    sampling_weights: Vector | None = None,
    unknown: UnknownValues = None,
    group_probabilities: Chances | None = None,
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
    clusters, sampling_weights, unknown, group_probabilities
        Likewise.
    threshold : float, optional
        A score of this or more is a positive decision. It adds the rates that :func:`audit` gives.
    loss : str or fairbayes.losses.Loss, optional
        For a number, the loss of ``mean_loss``: by default the squared error. Giving one says that
        the outcome is a number even if it has only two values.

    Returns
    -------
    Audit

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
    )
    column = as_series(inputs.vectors["scores"], "scores")
    values = as_numbers(column, "scores")
    if (huge := np.abs(values) > _LARGEST).any():
        raise DataError(f"scores is too large to sum in {first_row(column, huge)}. Rescale it.")
    outcome = None if y_true is None else as_series(inputs.vectors["y_true"], "y_true")
    if loss is not None or _is_measured(outcome):
        if outcome is None:
            raise ParameterError("loss compares scores with outcomes. Pass y_true, or no loss.")
        if threshold is not None or positive is not None:
            raise ParameterError(
                f"{'positive' if threshold is None else 'threshold'} is for two labels, but y_true "
                "is read as a number. Remove it, or recode y_true to two labels and give no loss."
            )
        loss = resolve_loss("squared" if loss is None else loss)
        inputs.require_identified("An audit of a number")
        inputs = inputs.corrected()
        moments = _moments(inputs, as_numbers(outcome, "y_true"), column, values, loss)
        scored = f"predictions of a number, with the loss {loss!r}"
        return audit_tallies(
            inputs.tally_predictions(moments, scored), "given", prob=prob, random_seed=seed
        )

    y = None
    if outcome is not None:
        y, labels = read_outcomes(outcome, positive)
        positive = labels.positive
    precision = _precision(column)
    excess = _excess(values[inputs.weights > 0], precision)
    scored = f"not probabilities: {excess}" if excess else "read as probabilities"
    values = values if excess else np.clip(values, 0, 1)
    tallies, decisions = None, None
    cut = np.inf if threshold is None else float(precision(threshold))
    if threshold is None:
        inputs.require_identified("An audit of scores without threshold=", y)
    else:
        scored += f"; {threshold:g} or more is a positive decision"
        decisions = values >= cut
        tallies = inputs.tally_decisions(y, decisions)
    if tallies is None or inputs.is_identified(y, decisions):
        inputs = inputs.corrected(y, decisions)
        members = inputs.sampling and Members.of(inputs.sampling, y, inputs.weights)
        with show_if_slow("Ranking the scores"):
            by_row = by_outcome(y, inputs.weights)
            ranked = rank(inputs.groups, values, by_row, members, is_probability=not excess)
        ranked = replace(
            ranked, labelled=y is not None, precision=precision, excess=excess, threshold=cut
        )
        tallies = tallies or inputs.tally_scores(y, ranked, scored)
        tallies = replace(tallies, scores=GivenScores(ranked, scored))
    return audit_tallies(tallies, "given", prob=prob, random_seed=seed, positive=positive)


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


def _moments(
    inputs: Inputs, y: np.ndarray, column: pd.Series, predictions: np.ndarray, loss: Loss
) -> Moments:
    """The moments of a fit with one draw, whose predictions these are."""
    traits, scores = Traits(loss), predictions
    if loss.task != "regression" or (traits.has_link and not traits.has_log_link):
        raise ParameterError(
            f"{loss!r} cannot judge predictions of a number. Pass a regression loss with the "
            "identity or the log link; for two labels, give no loss."
        )
    traits.check_outcome(y)
    if traits.has_link:
        if (wrong := predictions <= 0).any():
            raise DataError(
                f"{loss!r} needs predictions above 0, but scores is not in "
                f"{first_row(column, wrong)}. Pass predictions in the outcome's units."
            )
        scores = traits.score_of(predictions, predictions)
    rows = Rows(scores[:, None], y, inputs.weights, sampling=inputs.sampling)
    source = LinearScores(rows.X, np.ones((1, 1)))
    return sum_draws(rows, inputs.groups, source, loss, "vote", given=True)
