"""Reading a saved fit. Nothing in the file is trusted, and none of it is run."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fairbayes._base.types import FilePath, TableLike
from fairbayes._convex.convex_set import set_from_arrays
from fairbayes._design.schema import LOOSE_WEIGHTS
from fairbayes._design.training import Training, training_of
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import resolve_loss
from fairbayes._model.fit import Fit
from fairbayes._model.projected import Projection
from fairbayes._model.state import FitState, Recipe, Sample
from fairbayes._model.storage.evidence import read_choice
from fairbayes._model.storage.external import Code, check_on_rows, read_source
from fairbayes._model.storage.manifest import (
    AbsentLoss,
    get,
    read_cutoff,
    read_means,
    read_recipe,
    require,
    write_loss,
)
from fairbayes._model.storage.notions import notion_from_dict
from fairbayes._model.storage.saving import (
    FORMAT_VERSION,
    MANIFEST_KEY,
    SEAL_KEY,
    VERSION_KEY,
    as_path,
    seal,
)
from fairbayes._version import __version__
from fairbayes.errors import DataError, FileFormatError, ParameterError, TrainingDataError

if TYPE_CHECKING:
    import bambi
    import pymc

    from fairbayes._model.external.scorers import ScoreFunction
    from fairbayes._pymc.scorer import Inputs

_HDF5 = b"\x89HDF\r\n\x1a\n"
# Deflate, shuffle and Fletcher-32 are built in; HDF5 would look for a plugin to run any other.
_FILTERS = (1, 2, 3)
_MOST_COMPRESSION = 1100
_ACHIEVED_TEXT = ("notion", "metric", "measure", "rows")
_ACHIEVED_NUMBERS = ("tolerance", "vote", "gibbs", "share_of_draws")


def load(
    path: FilePath,
    data: TableLike | None = None,
    *,
    loss: Loss | None = None,
    scores: ScoreFunction | None = None,
    model: pymc.Model | bambi.Model | None = None,
    inputs: Inputs | None = None,
) -> Fit:
    """Read a fit that :meth:`Fit.save` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str or path
    data : table, path or Dask DataFrame, optional
        The training rows, checked by their hash. Predictions and held-out audits need none;
        projecting onto a notion, ``frontier``, ``loo_risk`` and training-row results do.
    loss : Loss, optional
        Your own loss, if the model had one, since the file holds only its description.
    scores, model, inputs : optional
        What :func:`from_scores`, :func:`from_bambi` or :func:`from_pymc` was given under these
        names. The code must reproduce scores that the file holds. A model need not be sampled
        again, unless it has BART's trees.

    Raises
    ------
    fairbayes.errors.FileFormatError
        If the file is absent, foreign, truncated, altered, or from a newer release.
    fairbayes.errors.TrainingDataError
        If ``data`` is not the training table.
    fairbayes.errors.ParameterError
        If the fit's code is not given, or gives other scores.
    """
    file = as_path(path)
    _check_signature(file)
    try:
        stored, arrays = _read_file(file)
        recipe = read_recipe(stored)
        source, size = None, len(recipe.schema.design.columns)
        if "source" in stored:
            source = read_source(get(stored, "source", dict), arrays, recipe.schema)
            # The posterior groups hold the model's own variables, under the model's own names.
            arrays["posterior/theta"] = arrays["source/theta"]
            arrays["unprojected_posterior/theta"] = arrays["source/unprojected"]
            size = source.size
        sample = _read_sample(stored, arrays, recipe, size)
        projection = _read_projection(stored, arrays, sample, recipe)
        cutoff, means = read_cutoff(stored, recipe.loss), read_means(stored, size)
    except FileFormatError:
        raise
    except Exception as error:  # HDF5 and JSON report damage as almost any type.
        cause = str(error).partition("\n")[0][:200]
        raise FileFormatError(
            f"{path} is truncated or damaged: {cause}. Copy it again, or save the fit again."
        ) from error
    if loss is not None:
        recipe = replace(recipe, loss=_own_loss(recipe.loss, resolve_loss(loss)))
    code = Code(scores, model, inputs)
    code.require(source.kind if source else None)
    if source is not None:
        recipe = source.attach(recipe, code, data is not None)
    training = None if data is None else _training(recipe, data)
    if training is not None and recipe.external:
        check_on_rows(recipe.external, training.rows)
    return Fit(FitState(recipe, sample, projection, training, cutoff, means))


def _check_signature(file: Path) -> None:
    try:
        if file.exists() and not file.is_file():
            raise FileFormatError(f"{file} is not a regular file. Pass a file from Fit.save.")
        with file.open("rb") as stream:
            start = stream.read(len(_HDF5))
    except OSError as error:
        raise FileFormatError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    if start != _HDF5:
        what = "empty or truncated" if _HDF5.startswith(start) else "not a saved fairbayes fit"
        raise FileFormatError(f"{file} is {what}. Pass a file from Fit.save.")


def _text(value: object) -> str:
    return value.decode("ascii") if isinstance(value, bytes) else str(value)


def _read_file(file: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    import h5py

    with h5py.File(file, "r") as root:
        if VERSION_KEY not in root.attrs:
            raise FileFormatError(
                f"{file} is a netCDF file, but not a saved fairbayes fit. Pass a file from "
                "Fit.save, or open this one with arviz.from_netcdf."
            )
        version = int(np.asarray(root.attrs[VERSION_KEY]).item())
        if version > FORMAT_VERSION:
            raise FileFormatError(
                f"{file} has format version {version}, which is newer than fairbayes "
                f"{__version__} can read ({FORMAT_VERSION}). Upgrade fairbayes."
            )
        require(version >= 1, f"its format version is {version}")
        manifest = _text(root.attrs[MANIFEST_KEY])
        stored = json.loads(manifest)
        budget = _MOST_COMPRESSION * file.stat().st_size
        arrays = {}
        for name in get(stored, "arrays", list):
            arrays[name] = _read_array(root, name, budget)
            budget -= arrays[name].nbytes
        intact = seal(manifest, arrays) == _text(root.attrs[SEAL_KEY])
        require(intact, "its contents have changed since it was saved")
    return stored, arrays


def _read_array(root: Any, name: str, budget: int) -> np.ndarray:
    """A numeric array that lies in this file: HDF5 can also point into other files."""
    import h5py

    node = root
    for step in name.split("/"):
        require(isinstance(node.get(step, getlink=True), h5py.HardLink), f"it lacks {name}")
        node = node[step]
    layout = node.id.get_create_plist()
    filters = [layout.get_filter(i)[0] for i in range(layout.get_nfilters())]
    plain = not node.is_virtual and not node.external and all(f in _FILTERS for f in filters)
    require(plain and node.dtype.kind in "biuf", f"{name} is not a plain array of numbers")
    require(node.nbytes <= budget, f"{name} claims more values than the file can hold")
    values = node[()]
    return values.astype(bool) if _text(node.attrs.get("dtype", "")) == "bool" else values


def _draws(arrays: dict[str, np.ndarray], group: str, size: int) -> np.ndarray:
    theta = np.asarray(arrays[f"{group}/theta"], dtype=np.float64)
    fits = theta.ndim == 3 and theta.shape[2] == size and theta.size
    require(fits and np.isfinite(theta).all(), f"the draws in {group} do not suit its design")
    return theta


def _read_sample(
    stored: dict[str, Any], arrays: dict[str, np.ndarray], recipe: Recipe, size: int
) -> Sample:
    about = get(stored, "sample", dict)
    group = "posterior" if stored.get("projection") is None else "unprojected_posterior"
    theta = _draws(arrays, group, size)
    stats = {
        name.removeprefix("sample_stats/"): values
        for name, values in arrays.items()
        if name.startswith("sample_stats/")
    }
    log_evidence = stats.pop("log_evidence", None)
    require(all(a.shape == theta.shape[:2] for a in stats.values()), "its statistics are ragged")
    if log_evidence is not None:
        require(log_evidence.shape == theta.shape[:1] and "energy" in stats, "it lacks energies")
    diagnostics, versions = get(about, "diagnostics", dict), get(about, "versions", dict)
    require(all(type(v) in (str, int, float) for v in diagnostics.values()), "bad diagnostics")
    get(versions, "fairbayes", str)
    scales = None
    if effects := recipe.schema.design.effects:
        scales = arrays[f"{group}/scales"]
        fits = scales.shape == (*theta.shape[:2], len(effects)) and np.isfinite(scales).all()
        require(fits and (scales >= 0).all(), "its scales do not suit its group effects")
    return Sample(
        theta=theta,
        scales=scales,
        stats=stats,
        attrs=diagnostics,
        log_evidence=log_evidence,
        aside=None if recipe.split is None else _draws(arrays, "split_posterior", size),
        method=get(about, "method", str),
        random_seed=int(get(about, "random_seed", str)),
        versions={name: get(versions, name, str) for name in versions},
    )


def _read_projection(
    stored: dict[str, Any], arrays: dict[str, np.ndarray], sample: Sample, recipe: Recipe
) -> Projection | None:
    about = get(stored, "projection", dict, type(None))
    if about is None:
        return None
    size = sample.theta.shape[2]

    def read_set(one: dict[str, Any]) -> Any:
        suffix = get(one, "faces", str, type(None))
        A, b = np.empty((0, size)), np.empty(0)
        if suffix is not None:
            A, b = arrays[f"convex_sets/A{suffix}"], arrays[f"convex_sets/b{suffix}"]
        require(A.shape[1:] == (size,), "a set does not suit its design")
        words = {"description": get(one, "description", str), "curved": get(one, "curved", bool)}
        return set_from_arrays({"A": A, "b": b, "about": json.dumps(words)})

    achieved = get(about, "achieved", list)
    for record in achieved:
        require(all(get(record, key, str) for key in _ACHIEVED_TEXT), "a result has no name")
        require(all(type(record[key]) in (int, float) for key in _ACHIEVED_NUMBERS), "bad results")
    projection = Projection(
        theta=_draws(arrays, "posterior", size),
        distance=arrays["projection/distance"],
        moved=arrays["projection/moved"].astype(bool),
        constraints=tuple(
            read_set(one) if get(one, "kind", str) == "ConvexSet" else notion_from_dict(one)
            for one in get(about, "constraints", list)
        ),
        convex_set=read_set(get(about, "convex_set", dict)),
        norm=get(about, "norm", str),
        achieved=achieved,
        reuses_set=get(about, "reuses_set", bool),
    )
    shapes = {a.shape[:2] for a in (projection.theta, projection.distance, projection.moved)}
    require(shapes == {sample.theta.shape[:2]}, "its projected draws do not match the others")
    if "evidence" not in about:
        return projection
    choice = read_choice(get(about, "evidence", dict), projection.moved.size, recipe.learning_rate)
    return replace(projection, choice=choice)


def _own_loss(stored: Loss, given: Loss) -> Loss:
    theirs, ours = write_loss(stored), write_loss(given)
    if isinstance(stored, AbsentLoss) and " at 0x" in theirs["description"]:
        ours["description"] = theirs["description"]  # An address differs in every process.
    if theirs != ours:
        raise ParameterError(f"The fit was made with {stored!r}, not {given!r}. Pass that loss.")
    return given


def _training(recipe: Recipe, data: TableLike) -> Training:
    schema = recipe.schema
    try:
        # A model's own code is checked on every row, so those must be in memory.
        training = training_of(schema, schema.read(data) if recipe.external else data, recipe.split)
    except DataError as error:
        raise TrainingDataError(f"data is not this fit's training table. {error}") from error
    if training.digest == recipe.data_hash:
        return training
    if training.n_rows != recipe.n_rows:
        cause = f"it has {training.n_rows:,} usable rows, not {recipe.n_rows:,}"
    elif training.checksum != recipe.checksum:
        cause = "some of its values differ"
    elif recipe.split is not None or schema.weights == LOOSE_WEIGHTS:
        cause = "its order or its weights differ, which matters to this model"
    else:
        return training
    raise TrainingDataError(
        f"data is not this fit's training table: {cause}. Pass the table that the model was built "
        "on; to predict or audit new rows, load the fit without data."
    )
