"""A model without its rows, and its cut-off, as parts of a saved fit's manifest, and back."""

from __future__ import annotations

import math
from typing import Literal

from fairbayes._base.records import (
    Checksum,
    Count,
    Finite,
    Positive,
    Record,
    Share,
    require,
)
from fairbayes._design.design import Design
from fairbayes._design.sample_design import SampleDesign
from fairbayes._design.schema import Schema
from fairbayes._fairness.cutoff import Cutoff, Quota
from fairbayes._fitted.state import FitState, Recipe
from fairbayes._losses.base import Loss
from fairbayes._sampling.target import FormulaPrior, Gaussian
from fairbayes._storage.design import (
    SavedDesign,
    SavedFactor,
    read_design,
    read_factor,
    write_design,
    write_factor,
)
from fairbayes._storage.losses import SavedLoss, read_loss, write_loss
from fairbayes._storage.notions import SavedPenalty, read_penalty, write_penalty
from fairbayes._storage.prior import SavedPrior, read_prior, write_prior
from fairbayes._storage.rows import SavedSketch, write_sketch
from fairbayes._tables.columns import Labels


class SavedLabels(Record, frozen=True):
    negative: bool | int | Finite | str | None
    positive: bool | int | Finite | str


class SavedModel(Record, frozen=True):
    formula: str
    design: SavedDesign
    outcome: SavedFactor
    labels: SavedLabels | None
    sensitive: tuple[str, ...]
    groups: tuple[str, ...]
    weights: str | None
    exposure: str | None
    missing: Literal["raise", "drop"]
    loss: SavedLoss
    learning_rate: Positive | None
    learning_rate_source: str
    penalty: SavedPenalty | None
    prior: str | None
    proper_prior: bool
    split: Share | None
    notes: tuple[str, ...] = ()
    control: tuple[str, ...] = ()
    strata: tuple[str, ...] = ()
    clusters: str | None = None
    sampling_weights: str | None = None
    unknown: tuple[str | None, ...] = ()
    density: SavedPrior | None = None

    def __post_init__(self) -> None:
        require(self.strata or not self.control, "it lacks its strata")


class SavedData(Record, frozen=True):
    rows: Count
    dropped: Count
    weight: Finite
    weight_set_aside: Finite
    sha256: str
    checksum: Checksum
    means: list[Finite] | None = None
    sketch: SavedSketch | None = None
    clusters: Count = 0
    unknown: Count = 0


class SavedQuota(Record, frozen=True):
    selection_rate: Share
    slack: Finite


class SavedCutoff(Record, frozen=True):
    score: Finite
    probability: Share
    quota: SavedQuota | None


def write_model(recipe: Recipe) -> SavedModel:
    schema, labels = recipe.schema, recipe.schema.labels
    return SavedModel(
        formula=recipe.formula,
        design=write_design(recipe.source.saved_design),
        outcome=write_factor(schema.outcome),
        labels=SavedLabels(labels.negative, labels.positive) if labels else None,
        sensitive=schema.sensitive,
        groups=schema.group_names,
        weights=schema.weights,
        exposure=schema.exposure,
        missing="drop" if schema.missing == "drop" else "raise",
        loss=write_loss(recipe.loss),
        learning_rate=None if math.isnan(recipe.learning_rate) else recipe.learning_rate,
        learning_rate_source=recipe.rate_source,
        penalty=write_penalty(recipe.penalty) if recipe.penalty else None,
        prior=recipe.prior,
        proper_prior=bool(recipe.proper_prior),
        split=recipe.split,
        notes=recipe.notes,
        control=schema.control,
        strata=schema.stratum_names,
        clusters=schema.sample.clusters,
        sampling_weights=schema.sample.weights,
        unknown=schema.sample.unknown,
        density=write_prior(recipe.density)
        if recipe.prior is not None and recipe.density
        else None,
    )


def write_data(fit: FitState) -> SavedData:
    recipe, means = fit.recipe, fit.means
    return SavedData(
        rows=recipe.n_rows,
        dropped=recipe.dropped,
        weight=recipe.n,
        weight_set_aside=recipe.n_aside,
        sha256=recipe.data_hash,
        checksum=f"{recipe.checksum:016x}",
        means=None if means is None else means.tolist(),
        sketch=write_sketch(fit.trained_on.sketch),
        clusters=recipe.n_clusters,
        unknown=recipe.n_unknown,
    )


def read_recipe(model: SavedModel, data: SavedData) -> Recipe:
    schema = Schema(
        design=read_design(model.design),
        outcome=read_factor(model.outcome),
        labels=Labels(model.labels.negative, model.labels.positive) if model.labels else None,
        sensitive=model.sensitive,
        group_names=model.groups,
        weights=model.weights,
        exposure=model.exposure,
        missing=model.missing,
        control=model.control,
        stratum_names=model.strata,
        sample=SampleDesign(
            clusters=model.clusters, weights=model.sampling_weights, unknown=model.unknown
        ),
    )
    loss = read_loss(model.loss)
    task = "regression" if schema.labels is None else "classification"
    require(loss.task == task, "its loss does not suit its outcome")
    return Recipe(
        formula=model.formula,
        schema=schema,
        loss=loss,
        learning_rate=math.nan if model.learning_rate is None else model.learning_rate,
        rate_source=model.learning_rate_source,
        penalty=read_penalty(model.penalty) if model.penalty else None,
        prior=model.prior,
        proper_prior=model.proper_prior,
        split=model.split,
        n=data.weight,
        n_aside=data.weight_set_aside,
        n_rows=data.rows,
        dropped=data.dropped,
        data_hash=data.sha256,
        checksum=int(data.checksum, 16),
        n_clusters=data.clusters,
        n_unknown=data.unknown,
        notes=model.notes,
        density=_density(model, schema.design),
    )


def _density(model: SavedModel, design: Design) -> FormulaPrior | None:
    if model.density is not None:
        return read_prior(model.density, design)
    is_standard = model.prior is None and model.learning_rate is not None and not design.effects
    return Gaussian.standard(len(design.columns)) if is_standard else None


def write_cutoff(cutoff: Cutoff) -> SavedCutoff:
    quota = SavedQuota(cutoff.quota.share, cutoff.quota.slack) if cutoff.quota else None
    return SavedCutoff(cutoff.score, cutoff.probability, quota)


def read_cutoff(saved: SavedCutoff, loss: Loss) -> Cutoff:
    require(loss.task == "classification" and not loss.scale_free, "its loss has no cut-off")
    quota = (
        Quota(share=saved.quota.selection_rate, slack=saved.quota.slack) if saved.quota else None
    )
    return Cutoff(score=saved.score, probability=saved.probability, quota=quota)
