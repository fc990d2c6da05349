"""Writing a fit as one netCDF file, always in the newest format."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from fairbayes._base.atomic import check_destination, write_whole
from fairbayes._base.display import printable
from fairbayes._base.messages import warn
from fairbayes._base.types import FilePath
from fairbayes._fitted import containers
from fairbayes._fitted.reference import training_means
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
    target = check_destination(as_path(path))
    try:
        manifest, groups = _contents(_with_means(fit))
        write_whole(target, to_bytes(to_text(manifest), groups))
    except ParameterError:
        raise
    except OSError as error:
        raise FileFormatError(error.strerror or str(error)) from error
    except (ValueError, RuntimeError, msgspec.ValidationError) as error:
        raise FileFormatError(f"Cannot write {path}: {error}.") from error


def _with_means(fit: FitState) -> FitState:
    """A lazy table's take a pass. If its rows are gone, the fit must not be lost with them."""
    if not fit.has_sampled_rows:
        return fit
    try:
        return replace(fit, saved_means=training_means(fit))
    except Exception as error:  # Reading them runs the user's own graph.
        cause = str(error).partition("\n")[0].rstrip(".")
        warn(
            f"The training rows could not be read again ({cause}), so the file lacks their means. "
            "After loading it, explain and reasons need reference=."
        )
        return fit


def _contents(fit: FitState) -> tuple[Manifest, dict[str, xr.Dataset]]:
    import xarray as xr

    groups = containers.datasets(fit)
    projection = None
    if fit.projection is not None:
        projection, faces = write_projection(fit.projection)
        names = [printable(name) for name in fit.recipe.schema.design.names]
        groups["convex_sets"] = xr.Dataset(faces, coords={"coef": names})
    groups, source, learner = fit.recipe.source.saved(fit.sample.theta, fit.theta, groups)
    manifest = Manifest(
        model=write_model(fit.recipe),
        data=write_data(fit),
        sample=write_sample(fit.sample),
        projection=projection,
        arrays=sorted(arrays_of(groups)),
        cutoff=write_cutoff(fit.cutoff) if fit.cutoff else None,
        source=source,
        learner=learner,
    )
    return manifest, groups
