"""Writing a fit as one netCDF file, always in the newest format."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from fairbayes._base.atomic import check_destination, write_whole
from fairbayes._base.display import printable
from fairbayes._base.types import FilePath
from fairbayes._fitted import containers
from fairbayes._fitted.state import FitState
from fairbayes._storage.manifest import Manifest, to_text
from fairbayes._storage.netcdf import arrays_of, to_bytes
from fairbayes._storage.projection import write_projection
from fairbayes._storage.recipe import write_cutoff, write_data, write_model
from fairbayes._storage.sample import write_sample
from fairbayes.errors import FileFormatError, ParameterError

if TYPE_CHECKING:
    import xarray as xr


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ParameterError(f'path is a {type(path).__name__}. Pass a name such as "fit.nc".')
    return Path(path).expanduser()


def save_fit(path: FilePath, fit: FitState) -> None:
    fit.recipe.source.require("save")
    target = check_destination(as_path(path))
    try:
        manifest, groups = _contents(fit)
        write_whole(target, to_bytes(to_text(manifest), groups))
    except OSError as error:
        raise FileFormatError(error.strerror or str(error)) from error
    except (ValueError, RuntimeError, msgspec.ValidationError) as error:
        raise FileFormatError(f"Cannot write {path}: {error}.") from error


def _contents(fit: FitState) -> tuple[Manifest, dict[str, xr.Dataset]]:
    import xarray as xr

    groups = containers.datasets(fit)
    projection = None
    if fit.projection is not None:
        projection, faces = write_projection(fit.projection)
        names = [printable(name) for name in fit.recipe.schema.design.names]
        groups["convex_sets"] = xr.Dataset(faces, coords={"coef": names})
    source, groups = fit.recipe.source.saved(fit.sample.theta, fit.theta, groups)
    manifest = Manifest(
        model=write_model(fit.recipe),
        data=write_data(fit),
        sample=write_sample(fit.sample),
        projection=projection,
        arrays=sorted(arrays_of(groups)),
        cutoff=write_cutoff(fit.cutoff) if fit.cutoff else None,
        source=source,
    )
    return manifest, groups
