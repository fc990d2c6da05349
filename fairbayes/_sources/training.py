"""From a scorer and its training table to the schema, the rows and the draws of a fit."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed, warn
from fairbayes._base.rows import Rows
from fairbayes._base.types import Label, Vector
from fairbayes._design.design import Design
from fairbayes._design.sample_design import SampleDesign
from fairbayes._design.schema import LOOSE_WEIGHTS, Schema
from fairbayes._design.training import Training, read_training
from fairbayes._design.weights import name_weights
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._pymc.own_predictions import ModelAccount
from fairbayes._pymc.vectors import coefficient_names
from fairbayes._sources import probing
from fairbayes._sources.design import (
    INTERCEPT,
    ExternalDesign,
    ExternalSchema,
    Subspace,
    columns_named,
    group_means,
    subspace_columns,
    with_design,
)
from fairbayes._sources.levels import levels_in
from fairbayes._sources.reading import check_link_on_outcomes, own_loss, read_model
from fairbayes._sources.scorers import AffineScorer, FunctionScores, Scorer, run
from fairbayes._sources.subspace import find_directions
from fairbayes.errors import DataError, ParameterError

# A step of a correction's standardised column, as a share of the mean scores' deviation. It is
# many steps of a draw, so the correction does most of the moving. Far more would blunt the search.
_CORRECTION_STEP = 0.5
_LEAST_MEAN_STEP = 1e-3
_ROWS_FOR_THE_LINK = 1000  # enough to tell a mean from its logarithm


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """What the user said of the rows. ``outcome`` is the left side of a formula.

    ``inputs`` are the columns that the scorer reads, and ``groupings`` those with group effects, if
    it can tell. Without a ``loss``, the model's own is taken.
    """

    outcome: str
    sensitive: str | Sequence[str] | None
    control: str | Sequence[str] | None
    positive: Label | None
    loss: Loss | None
    weights: str | Vector | None
    sample: SampleDesign
    correction: str | None = None
    inputs: tuple[str, ...] | None = None
    groupings: Collection[str] = ()
    missing: str = "raise"


@dataclass(frozen=True, eq=False)
class Adopted:
    """An outside model, as a fit holds it. Its convergence is judged on the draws ``watched``."""

    schema: ExternalSchema
    training: Training
    loss: Loss
    theta: np.ndarray
    watched: np.ndarray

    @property
    def notes(self) -> tuple[str, ...]:
        correction, sensitive = self.schema.design.correction, self.schema.sensitive
        if correction is None or not (used := [c for c in sensitive if c in correction.sources]):
            return ()
        return (f"The correction reads {listed(used)} at each decision, which some laws forbid.",)


def adopt(
    scorer: Scorer, account: ModelAccount, frame: pd.DataFrame, request: Arguments
) -> Adopted:
    if request.weights is not None and not isinstance(request.weights, str):
        given = name_weights(frame, request.weights)
        frame, request = given.join(frame), replace(request, weights=given.name)
    correction = request.correction
    loss = request.loss or (own_loss(account, classifies=request.positive is not None))
    plain, plain_training = _read_outcomes(frame, request, loss)
    y = None if account.scores is None else _outcomes(plain, frame.iloc[account.rows])
    reading = read_model(account, loss, y)
    places = plain.labelled(frame.reset_index(drop=True))[0].index
    used = frame.iloc[places].drop(columns=LOOSE_WEIGHTS, errors="ignore")
    if request.missing == "drop":
        used = used.dropna(subset=list(request.inputs or ()))
    some = probing.some_rows(used if request.inputs is None else used[list(request.inputs)])
    tried = run(scorer, some)
    probing.check_rows_are_separate(scorer, some, tried)
    inputs = request.inputs or probing.columns_read(scorer, some, tried)
    whole = FunctionScores(scorer, (tried.shape[0], tried.shape[1]), used, reading.sign)
    read = used.loc[:, ~used.columns.duplicated()][list(inputs)]
    design = ExternalDesign(
        factors=plain.design.factors,
        columns=(),
        scorer=scorer,
        inputs=inputs,
        shape=whole.shape,
        made_up=probing.made_up_rows(read),
        levels=levels_in(read, request.groupings),
        reading=reading,
        subspace=None,
        group_means=np.empty(0),
    )
    schema = with_design(ExternalSchema, plain, design)
    if scorer.var_names:
        schema, training, theta = _of_variables(schema, frame, whole)
        if loss.scale_free and training.rows.offset is not None:
            loss = _with_a_scale(loss, scorer, is_given=request.loss is not None)
    else:
        _refuse_probabilities(tried, loss)
        if Traits(loss).estimates_mean:
            some_rows = probing.spread_rows(len(used), _ROWS_FOR_THE_LINK)
            check_link_on_outcomes(
                whole.take(some_rows).mean(), plain_training.rows.y[some_rows], loss
            )
        extra = (plain.design if correction else None, correction)
        schema, training, theta = _of_subspace(
            schema, frame, whole, plain_training.rows, loss, *extra
        )
    rows = training.rows
    schema = replace(schema, design=replace(schema.design, group_means=group_means(rows)))
    _warn_if_reversed(schema, rows, theta)
    # Weights that are not identified, as in a network, may wander while the scores mix well.
    return Adopted(schema, training, loss, theta, theta if scorer.var_names else tried)


def _outcomes(schema: Schema, frame: pd.DataFrame) -> np.ndarray:
    """Those of every row, even one that has no weight or no group."""
    bare = replace(
        schema, design=INTERCEPT, sensitive=(), control=(), weights=None, sample=SampleDesign()
    )
    return bare.rows(*bare.labelled(frame)).y


def _read_outcomes(frame: pd.DataFrame, request: Arguments, loss: Loss) -> tuple[Schema, Training]:
    """The outcome, groups and weights, read as for a formula whose right side is the correction."""
    correction = request.correction
    if correction is not None and (not isinstance(correction, str) or "~" in correction):
        raise ParameterError(
            f'correction is {correction!r}. Pass the right side of a formula, such as "sex + age".'
        )
    if loss.task == "regression" and request.positive is not None:
        raise ParameterError(f"positive is for classification, not for {loss!r}. Leave it out.")
    schema, training = read_training(
        f"{request.outcome} ~ {correction or 1}",
        frame,
        classify=loss.task == "classification",
        sensitive=request.sensitive,
        control=request.control,
        positive=request.positive,
        weights=request.weights,
        exposure=None,
        standardize=True,
        split=None,
        missing="drop",
        sample=request.sample,
    )
    if schema.design.effects:
        raise ParameterError(
            f"A correction has no prior to pool {schema.design.effects[0].name} with. Name the "
            "column itself."
        )
    if training.dropped and request.missing == "raise":
        schema.reader().complete(frame, None)
    Traits(loss).check_outcome(training.rows.y)
    return replace(schema, missing=request.missing), training


def _training(schema: ExternalSchema, frame: pd.DataFrame) -> Training:
    return Training.of(schema, *schema.labelled(frame), None)


def _check_columns(schema: ExternalSchema, ours: np.ndarray, theirs: np.ndarray) -> None:
    if not probing.agree(ours, theirs):
        raise DataError(
            f"The scores seemed to depend on {listed(schema.design.inputs, 12)} alone, but with "
            "only those columns some rows' scores change. Select each needed column by its name."
        )


def _of_variables(
    schema: ExternalSchema, frame: pd.DataFrame, whole: FunctionScores
) -> tuple[ExternalSchema, Training, np.ndarray]:
    scorer = cast(AffineScorer, schema.design.scorer)
    theta = scorer.theta()
    names = [known[0] for known in coefficient_names(scorer.posterior, list(scorer.var_names))]
    schema = replace(schema, design=replace(schema.design, columns=columns_named(names)))
    training, centre = _training(schema, frame), theta.mean(axis=0)
    means = [np.append(centre, 1) @ values for _, values in whole.blocks()]
    _check_columns(schema, training.rows.scores(centre), np.concatenate(means))
    return schema, training, theta.reshape(scorer.posterior.sizes["chain"], -1, len(names))


def _with_a_scale(loss: Loss, scorer: Scorer, *, is_given: bool) -> Loss:
    """What stands for a scale-free loss when the score has a fixed part."""
    if is_given:
        raise ParameterError(
            f"The score has a fixed part, so the size of {listed(scorer.var_names)} matters, which "
            f'{loss!r} says it does not. Pass loss="logistic": only its costs are used.'
        )
    return Traits(loss).surrogate


def _of_subspace(
    schema: ExternalSchema,
    frame: pd.DataFrame,
    whole: FunctionScores,
    outcomes: Rows,
    loss: Loss,
    correction: Design | None,
    formula: str | None,
) -> tuple[ExternalSchema, Training, np.ndarray]:
    """The columns are the directions, in which draws have variance 1, the mean, and any more."""
    found, count = find_directions(whole, outcomes, loss), whole.n_draws
    k, root = found.units.shape[1], math.sqrt(max(count - 1, 1))
    if not k and correction is None:
        raise ParameterError(
            "Every draw gives the same scores, so they span nothing to move along. Name columns in "
            'correction="...", or for one fitted learner use fb.FairGibbsClassifier(estimator=...).'
        )
    combinations = np.column_stack([found.units / root, np.full(count, 1 / count), np.zeros(count)])
    subspace = Subspace(
        combinations=found.factors[:, None] * combinations,
        correction=correction,
        formula=formula,
        steps=np.empty(0),
        kept=1.0,
    )

    def with_subspace(subspace: Subspace) -> ExternalSchema:
        return replace(
            schema,
            design=replace(schema.design, subspace=subspace, columns=subspace_columns(subspace)),
        )

    training = _training(with_subspace(subspace), frame)
    X, weights, mean = training.rows.X, training.rows.weights, found.mean
    _check_columns(schema, X[:, k], mean)
    more = X.shape[1] - k - 1
    theta = np.column_stack([root * found.units, np.ones(count), np.zeros((count, more))])
    # The mean may be stretched about as much as the draws themselves stretch it.
    stretch = np.linalg.norm((weights * mean) @ X[:, :k]) / (weights @ mean**2 or 1.0)
    spread = np.sqrt(np.cov(mean, aweights=weights, ddof=0)) or 1.0
    steps = [*[1.0] * k, max(stretch, _LEAST_MEAN_STEP), *[_CORRECTION_STEP * spread] * more]
    subspace = replace(subspace, steps=np.array(steps))
    if not found.complete:
        squares = weights @ np.einsum("ij,ij->i", X[:, :k], X[:, :k])
        subspace = replace(subspace, kept=min(1.0, float(squares * root**2 / found.squares)))
    elif k and not (loss.task == "regression" and Traits(loss).has_log_link):
        # A linear model's mean lies in the space. What is left of it on rows unlike any training
        # row becomes the offset, which a log link would take for an exposure.
        centre = np.linalg.lstsq(X[:, :k], mean)[0]
        if np.abs(X[:, :k] @ centre - mean).max() <= 1e-9 * np.abs(mean).max():
            theta[:, :k] += centre
            combinations = subspace.combinations[:, :-1].copy()
            combinations[:, k] -= combinations[:, :k] @ centre
            subspace = replace(
                subspace, combinations=combinations, steps=np.delete(subspace.steps, k)
            )
            theta, rows = np.delete(theta, k, axis=1), replace(training.rows, X=np.delete(X, k, 1))
            training = replace(training, rows=rows)
    return with_subspace(subspace), training, theta.reshape(*whole.shape, -1)


def _refuse_probabilities(scores: np.ndarray, loss: Loss) -> None:
    if loss.task == "classification" and scores.min() >= 0 and scores.max() <= 1:
        raise ParameterError(
            "The scores lie between 0 and 1, like probabilities, but a score above 0 predicts the "
            "positive label. Give the score before its link, such as scipy.special.logit(p)."
        )


def _warn_if_reversed(schema: ExternalSchema, rows: Rows, theta: np.ndarray) -> None:
    if schema.labels is None:
        return
    scores = rows.scores(theta.mean(axis=(0, 1)))
    low, high = (np.average(scores, weights=rows.weights * (rows.y == y)) for y in (0, 1))
    if high < low:
        warn(
            f"Rows with {schema.outcome.name} = {schema.labels.positive!r} have lower scores than "
            "the others, but a high score must predict that label. Check positive=."
        )
