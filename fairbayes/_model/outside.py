"""``from_bambi``, ``from_pymc`` and ``from_scores``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from fairbayes._base.progress import show_if_slow
from fairbayes._base.types import Label, TableLike, UnknownValues, Vector
from fairbayes._design.formula import find_column, missing_column
from fairbayes._design.sample_design import SampleDesign
from fairbayes._fitted.outside import build
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import resolve_loss
from fairbayes._model.fit import Fit
from fairbayes._pymc.bambi_scorer import BambiScorer
from fairbayes._pymc.consistency import warn_of_bounds
from fairbayes._pymc.groups import posterior_groups
from fairbayes._pymc.own_predictions import ModelAccount
from fairbayes._pymc.sampled import from_sampled
from fairbayes._pymc.scorer import Inputs
from fairbayes._sources.scorers import FunctionScorer, ScoreFunction
from fairbayes._sources.training import Arguments, adopt
from fairbayes._tables.files.read import naming_other_sheets, read_table
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    import bambi
    import pymc
    import xarray as xr
    from arviz import InferenceData


def from_bambi(
    model: bambi.Model,
    idata: InferenceData | xr.DataTree,
    *,
    sensitive: str | Sequence[str] | None,
    control: str | Sequence[str] | None = None,
    positive: Label | None = None,
    loss: str | Loss | None = None,
    weights: str | Vector | None = None,
    clusters: str | None = None,
    sampling_weights: str | None = None,
    unknown: UnknownValues = None,
) -> Fit:
    """A :class:`Fit` of a sampled Bambi model, whose own terms are what a projection moves.

    ``model.predict`` on a projected fit's ``idata`` gives that fit's scores. A group's level that
    the model has not seen has the effect 0 in a score; a probability is the mean over its effect.

    Parameters
    ----------
    model : bambi.Model
        Of the Bernoulli family with a logit, probit or cloglog link, or of a mean with an identity
        or log link. Its table is the training table.
    idata : InferenceData or DataTree
        What ``model.fit`` returned. It is not changed.
    sensitive : str, list of str or None
        The groups' column in the model's table, as for :class:`Model`.
    control : str or list of str, optional
        The column of strata, within each of which the groups are compared.
    positive : optional
        Required unless the response is boolean or 0/1, or names it, as ``y['yes']`` does. If Bambi
        models the other label, the scores are its linear predictor with the sign turned.
    loss : str or fairbayes.losses.Loss, optional
        What measures errors. By default logistic, squared or Poisson, after the model's link.
    weights : str or array, optional
        The rows' frequencies, for rates and risks.
    clusters, sampling_weights, unknown : optional
        As for :class:`Model`, in projection, audits and ``meet``. The draws stay as they are.
    """
    sample = SampleDesign.of(clusters, sampling_weights, unknown)
    groups = posterior_groups(idata)
    scorer = BambiScorer(model, groups["posterior"])
    frame, loss = _table(model.data, sensitive), None if loss is None else resolve_loss(loss)
    if loss is not None and (loss.scale_free or (loss.task == "regression") == scorer.is_binary):
        raise ParameterError(
            f"{loss!r} does not read a score as this model's {scorer.link} link does. Leave loss "
            "out, or pass another with that link."
        )
    outcome, positive = scorer.outcome(positive)
    request = Arguments(
        outcome=outcome,
        sensitive=sensitive,
        control=control,
        positive=positive,
        loss=loss,
        weights=weights,
        sample=sample,
        inputs=scorer.columns,
        groupings=scorer.groupings,
        missing="drop" if model.response_term.shape[0] < len(frame) else "raise",
    )
    if not scorer.columns:
        raise ParameterError("The model has no predictors, so it treats every row alike. Add some.")
    with show_if_slow("Reading the model's scores"):
        warn_of_bounds(model.backend.model, scorer.var_names)
        return Fit(build(adopt(scorer, scorer.account(groups), frame, request), groups))


def from_pymc(
    model: pymc.Model,
    idata: InferenceData | xr.DataTree,
    data: TableLike,
    *,
    score: str,
    inputs: Inputs,
    outcome: str,
    sensitive: str | Sequence[str] | None,
    control: str | Sequence[str] | None = None,
    var_names: str | Sequence[str] | None = None,
    correction: str | None = None,
    positive: Label | None = None,
    loss: str | Loss | None = None,
    weights: str | Vector | None = None,
    clusters: str | None = None,
    sampling_weights: str | None = None,
    unknown: UnknownValues = None,
) -> Fit:
    """A :class:`Fit` of a sampled PyMC model. Neither the model nor ``idata`` is changed.

    Parameters
    ----------
    model : pymc.Model
        Whatever varies by row must be a ``pm.Data``. It may hold a ``pymc_bart.BART``.
    idata : InferenceData or DataTree
    data : table or path
        The rows that the model was sampled on.
    score : str
        The variable that holds each row's whole score, before its link. It is checked against the
        model's own predictions, and its sign is turned if it predicts the other label.
    inputs : callable
        From a pandas table to what ``pm.set_data`` takes for those rows. It needs no outcome.
    outcome : str
        The outcome's column.
    var_names : str or list of str, optional
        All the coefficients of the score, which must be affine in them. They are then what a
        projection moves, and ``idata`` stays a posterior of the model. Name a non-centred effect by
        its ``pm.Deterministic``. By default the scores are projected, as in :func:`from_scores`.
    loss : str or fairbayes.losses.Loss, optional
        What measures errors. By default that of the model's ``GibbsLoss``, or else logistic,
        squared or Poisson, after its likelihood's link.
    sensitive, control, correction, positive, weights, clusters, sampling_weights, unknown
        As for :func:`from_scores`.
    """
    sample = SampleDesign.of(clusters, sampling_weights, unknown)
    groups, frame = posterior_groups(idata), _table(data, sensitive)
    names = [var_names] if isinstance(var_names, str) else list(dict.fromkeys(var_names or ()))
    if names and correction is not None:
        raise ParameterError(
            "With var_names the model's own variables move, and it has none for a correction. "
            "Leave out one of the two."
        )
    request = Arguments(
        outcome=_column(outcome, frame),
        sensitive=sensitive,
        control=control,
        positive=positive,
        loss=None if loss is None else resolve_loss(loss),
        weights=weights,
        sample=sample,
        correction=correction,
    )
    with show_if_slow("Reading the model's scores"):
        scorer, account = from_sampled(
            model, groups, frame, score=score, inputs=inputs, var_names=names
        )
        return Fit(build(adopt(scorer, account, frame, request), groups))


def from_scores(
    scores: ScoreFunction,
    data: TableLike,
    *,
    outcome: str,
    sensitive: str | Sequence[str] | None,
    control: str | Sequence[str] | None = None,
    correction: str | None = None,
    positive: Label | None = None,
    loss: str | Loss = "logistic",
    weights: str | Vector | None = None,
    clusters: str | None = None,
    sampling_weights: str | None = None,
    unknown: UnknownValues = None,
) -> Fit:
    """A :class:`Fit` of any posterior whose draws can score a table.

    Unprojected, it predicts from your scores as they are. A projection maps each draw onto one
    convex set of scores, in a space made of their mean and of up to 200 directions in which the
    draws vary. For a linear model that is the projection of its coefficients.

    Parameters
    ----------
    scores : callable
        From a pandas table to an array (chain, draw, row) of scores before their link. It gets a
        block of rows at a time, and a row's scores must follow from that row alone.
    data : table or path
        The rows that the model was fitted to.
    outcome : str
        The outcome's column.
    sensitive : str, list of str or None
        The groups' column, or several for their intersections.
    control : str or list of str, optional
        The column of strata, within each of which the groups are compared.
    correction : str, optional
        The right side of a formula, such as ``"sex + age"``: further directions, along which moving
        is cheap. Use it when the draws' own would cost much accuracy.
    positive : optional
        The label that a score above 0 predicts; required unless the outcome is boolean or 0/1.
    loss : str or fairbayes.losses.Loss
        It gives the task, the link and the costs of errors.
    weights : str or array, optional
        The rows' frequencies, for rates and risks.
    clusters, sampling_weights, unknown : optional
        As for :class:`Model`, in projection, audits and ``meet``. The draws stay as they are.

    Examples
    --------
    >>> import numpy as np, fairbayes as fb
    >>> train, test = fb.datasets.load_adult()
    >>> slopes = np.random.default_rng(1).normal(0.36, 0.005, (4, 250, 1))
    >>> def scores(table):
    ...     return slopes * table["education_num"].to_numpy() - 5
    >>> fit = fb.from_scores(scores, train, outcome="income", sensitive="sex", positive=">50K")
    >>> fit.predict(test.head(2)).tolist()
    ['<=50K', '<=50K']
    """
    sample = SampleDesign.of(clusters, sampling_weights, unknown)
    scorer, frame = FunctionScorer(scores), _table(data, sensitive)
    request = Arguments(
        outcome=_column(outcome, frame),
        sensitive=sensitive,
        control=control,
        positive=positive,
        loss=resolve_loss(loss),
        weights=weights,
        sample=sample,
        correction=correction,
    )
    with show_if_slow("Reading the model's scores"):
        return Fit(build(adopt(scorer, ModelAccount(), frame, request), {}))


def _table(data: TableLike, sensitive: str | Sequence[str] | None) -> pd.DataFrame:
    names = sensitive if isinstance(sensitive, list | tuple) else [sensitive]
    labels = {name: () for name in names if isinstance(name, str)}
    return read_table(data, text_columns=labels).rename(columns=str)


def _column(outcome: object, frame: pd.DataFrame) -> str:
    if not isinstance(outcome, str):
        raise ParameterError(
            "outcome takes a column's name, so that held-out tables can supply it too. Add the "
            'values to the table, as in data.assign(y=values), and pass outcome="y".'
        )
    if (found := find_column(outcome, list(frame.columns))) is None:
        with naming_other_sheets(frame):
            raise missing_column(outcome, list(frame.columns), "outcome=")
    return f"`{found}`"
