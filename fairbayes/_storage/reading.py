"""Reading a saved fit. Nothing in the file is trusted, and none of it is run."""

from __future__ import annotations

import math
from dataclasses import replace

import msgspec
import numpy as np

from fairbayes._base.records import Arrays, require
from fairbayes._base.types import FilePath, TableLike
from fairbayes._design.schema import LOOSE_WEIGHTS
from fairbayes._design.training import Training, training_of
from fairbayes._fitted.state import FitState, Recipe
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import resolve_loss
from fairbayes._sources.learners.loading import read_learner
from fairbayes._sources.loading import Code, StoredSource, read_source
from fairbayes._storage.losses import check_given_loss
from fairbayes._storage.manifest import Manifest
from fairbayes._storage.netcdf import read_file
from fairbayes._storage.projection import read_projection
from fairbayes._storage.recipe import read_cutoff, read_recipe
from fairbayes._storage.rows import read_sketch
from fairbayes._storage.sample import read_sample
from fairbayes._storage.saving import as_path
from fairbayes._tables.hashing import checksum
from fairbayes._tables.sketch import Sketch
from fairbayes.errors import DataError, FileFormatError, TrainingDataError


def read_fit(
    path: FilePath, data: TableLike | None, loss: Loss | None, code: Code, trusted: list[str]
) -> FitState:
    """The fit in a file, with the rows, the loss and the code that the user gives back."""
    file = as_path(path)
    try:
        manifest, arrays = read_file(file)
        saved = msgspec.convert(manifest, Manifest)
        fit, source = _bare_fit(saved, arrays)
        learner = read_learner(saved.learner, arrays, fit.recipe.schema) if saved.learner else None
    except FileFormatError:
        raise
    except Exception as error:  # HDF5 and JSON report damage as almost any type.
        cause = str(error).partition("\n")[0][:200]
        raise FileFormatError(
            f"{path} is truncated or damaged: {cause}. Copy it again, or save the fit again."
        ) from error
    recipe = fit.recipe
    if loss is not None:
        recipe = replace(recipe, loss=resolve_loss(loss))
        check_given_loss(fit.recipe.loss, recipe.loss)
    code.require(source.kind if source else None)
    if source is not None:
        schema = source.attach(recipe.schema, code, data is not None, recipe.loss)
        recipe = replace(recipe, schema=schema)
    if learner is not None:
        recipe = replace(recipe, schema=learner.attach(recipe.schema, trusted))
    training = None if data is None else _training(recipe, data, fit.saved_sketch)
    if training is not None:
        recipe.source.check_training(training.rows)
    return replace(fit, recipe=recipe, training=training)


def _bare_fit(saved: Manifest, arrays: Arrays) -> tuple[FitState, StoredSource | None]:
    """All that the file itself holds. None of the user's code is called here."""
    recipe = read_recipe(saved.model, saved.data)
    source, size = None, len(recipe.schema.design.columns)
    if saved.source is not None:
        source = read_source(saved.source, arrays, recipe.schema)
        # The posterior groups hold the model's own variables, under the model's own names.
        arrays["posterior/theta"] = arrays["source/theta"]
        arrays["unprojected_posterior/theta"] = arrays["source/unprojected"]
        size = source.size
    group = "unprojected_posterior" if saved.projection else "posterior"
    sample = read_sample(saved.sample, arrays, group, recipe, size)
    means = None if saved.data.means is None else np.array(saved.data.means)
    require(means is None or len(means) == size + 1, "its means do not match its coefficients")
    projection = None
    if saved.projection is not None:
        projection = read_projection(saved.projection, arrays, sample, recipe)
    fit = FitState(
        recipe=recipe,
        sample=sample,
        projection=projection,
        training=None,
        cutoff=read_cutoff(saved.cutoff, recipe.loss) if saved.cutoff else None,
        saved_means=means,
        saved_sketch=read_sketch(saved.data.sketch),
    )
    return fit, source


def _training(recipe: Recipe, data: TableLike, sketch: Sketch | None) -> Training:
    recipe.source.require("take rows back")
    schema = recipe.schema
    try:
        training = training_of(schema, recipe.source.training_table(data), recipe.split)
    except DataError as error:
        raise TrainingDataError(f"data is not this fit's training table. {error}") from error
    ids, saved = training.memory.clusters, sketch and sketch.clusters
    if training.n_rows != recipe.n_rows:
        cause = f"it has {training.n_rows:,} usable rows, not {recipe.n_rows:,}"
    elif training.checksum != recipe.checksum:
        cause = "some of its values differ"
    elif ids is not None and saved and checksum(ids.hashes) != saved.checksum:
        cause = "its clusters differ"
    elif schema.sample.weights and not math.isclose(training.n, recipe.n):
        cause = "its sampling weights differ"
    elif training.digest != recipe.data_hash and (
        recipe.split is not None or schema.weights == LOOSE_WEIGHTS
    ):
        cause = "its order or its weights differ, which matters to this model"
    else:
        return training
    raise TrainingDataError(
        f"data is not this fit's training table: {cause}. Pass the table that the model was built "
        "on; to predict or audit new rows, load the fit without data."
    )
