"""Writing a fit as one netCDF file. docs/file-format.md defines the format."""

from __future__ import annotations

import hashlib
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fairbayes._base.atomic import check_destination, write_whole
from fairbayes._base.display import printable
from fairbayes._base.types import FilePath
from fairbayes._convex.convex_set import ConvexSet, set_to_arrays
from fairbayes._fairness.notions import Notion
from fairbayes._losses.traits import Traits
from fairbayes._model import containers
from fairbayes._model.projected import Projection
from fairbayes._model.state import FitState
from fairbayes._model.storage.evidence import write_choice
from fairbayes._model.storage.external import write_source
from fairbayes._model.storage.manifest import write_cutoff, write_recipe
from fairbayes._model.storage.notions import notion_to_dict
from fairbayes.errors import FileFormatError, ParameterError

FORMAT_VERSION = 2
VERSION_KEY, MANIFEST_KEY, SEAL_KEY = "fairbayes_format", "fairbayes_manifest", "fairbayes_sha256"


def seal(manifest: str, arrays: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of the manifest and the arrays, so that damage never becomes a wrong number."""
    state = hashlib.sha256(manifest.encode("ascii"))
    for name in sorted(arrays):
        state.update(f"{name}:{','.join(map(str, arrays[name].shape))};".encode())
        state.update(np.ascontiguousarray(arrays[name], dtype="<f8").tobytes())
    return state.hexdigest()


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ParameterError(f'path is a {type(path).__name__}. Pass a name such as "fit.nc".')
    return Path(path).expanduser()


def save_fit(path: FilePath, fit: FitState) -> None:
    import h5netcdf
    import xarray as xr

    if fit.recipe.learner:
        raise ParameterError(
            "This fit scores rows with a fitted learner, and a saved fit holds no code. Store the "
            "whole FairGibbsClassifier with pickle or joblib."
        )
    target = check_destination(as_path(path))
    sample, projection, groups = fit.sample, fit.projection, containers.datasets(fit)
    stored = write_recipe(fit.recipe)
    stored["sample"] = {
        "method": sample.method,
        "random_seed": str(sample.random_seed),
        "diagnostics": sample.attrs,
        "versions": sample.versions,
    }
    if (means := fit.means) is not None:
        stored["data"]["means"] = means.tolist()
    if fit.cutoff is not None:
        stored["cutoff"] = write_cutoff(fit.cutoff)
    stored["projection"] = None
    if projection is not None:
        stored["projection"], faces = _write_projection(projection)
        names = [printable(name) for name in fit.recipe.schema.design.names]
        groups["convex_sets"] = xr.Dataset(faces, coords={"coef": names})
    if fit.recipe.external:
        stored["source"], groups = write_source(fit, fit.recipe.external, groups)
    arrays = {
        f"{group}/{name}": values.to_numpy()
        for group, dataset in groups.items()
        for name, values in dataset.data_vars.items()
    }
    stored["arrays"] = sorted(arrays)
    manifest = json.dumps(stored, default=lambda value: value.item())
    version = _least_version(fit)
    attrs = {VERSION_KEY: version, MANIFEST_KEY: manifest, SEAL_KEY: seal(manifest, arrays)}

    # Built in memory: after a failed write to disk, HDF5 can crash the interpreter.
    image = io.BytesIO()
    try:
        with h5netcdf.File(image, "w") as root:
            root.attrs.update(attrs)
            for name, dataset in groups.items():
                dataset.dump_to_store(xr.backends.H5NetCDFStore(root.create_group(name), mode="w"))
        write_whole(target, image.getvalue())
    except OSError as error:
        raise FileFormatError(error.strerror or str(error)) from error
    except (ValueError, RuntimeError) as error:
        raise FileFormatError(f"Cannot write {path}: {error}.") from error


def _least_version(fit: FitState) -> int:
    """The oldest format that holds the fit, so that older releases read all that they can."""
    if fit.cutoff is not None:  # An older reader would decide at 0.
        return 2
    if fit.recipe.schema.control:  # An older reader would compare groups across the strata.
        return 2
    if Traits(fit.recipe.loss).name in ("gamma", "tweedie"):  # It would call the file damaged.
        return 2
    return 2 if fit.sample.scales is not None or fit.recipe.external else 1


def _write_projection(projection: Projection) -> tuple[dict[str, Any], dict[str, Any]]:
    faces: dict[str, Any] = {}

    def write_set(convex_set: ConvexSet, suffix: str) -> dict[str, Any]:
        arrays = set_to_arrays(convex_set)
        about = json.loads(arrays["about"])
        if len(arrays["b"]):  # netCDF has no empty dimensions.
            faces[f"A{suffix}"] = ((f"face{suffix}", "coef"), arrays["A"])
            faces[f"b{suffix}"] = ((f"face{suffix}",), arrays["b"])
        return {
            "kind": "ConvexSet",
            "description": about["description"],
            "curved": about["curved"],
            "faces": suffix if len(arrays["b"]) else None,
        }

    stored: dict[str, object] = {
        "constraints": [
            notion_to_dict(one) if isinstance(one, Notion) else write_set(one, f"_{i}")
            for i, one in enumerate(projection.constraints)
        ],
        "convex_set": write_set(projection.convex_set, ""),
        "norm": projection.norm,
        "achieved": projection.achieved,
        "reuses_set": projection.reuses_set,
    }
    if projection.choice is not None:
        stored["evidence"] = write_choice(projection.choice)
    return stored, faces
