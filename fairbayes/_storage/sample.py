"""A saved fit's unprojected draws, and the part of its manifest that says how they were made."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from msgspec import Meta

from fairbayes._base.records import Arrays, Record, require
from fairbayes._fitted.state import Recipe, Sample


class SavedSample(Record, frozen=True):
    method: str
    # As text, since a seed can have 128 bits.
    random_seed: Annotated[str, Meta(pattern="^[0-9]+$")]
    diagnostics: dict[str, str | int | float]
    versions: dict[str, str]

    def __post_init__(self) -> None:
        require("fairbayes" in self.versions, "it does not say which release sampled it")


def write_sample(sample: Sample) -> SavedSample:
    return SavedSample(sample.method, str(sample.random_seed), sample.attrs, sample.versions)


def read_draws(arrays: Arrays, group: str, size: int) -> np.ndarray:
    theta = np.asarray(arrays[f"{group}/theta"], dtype=np.float64)
    fits = theta.ndim == 3 and theta.shape[2] == size and theta.size
    require(fits and np.isfinite(theta).all(), f"the draws in {group} do not suit its design")
    return theta


def read_sample(
    saved: SavedSample, arrays: Arrays, group: str, recipe: Recipe, size: int
) -> Sample:
    """``group`` holds the unprojected draws, of ``size`` values each."""
    theta = read_draws(arrays, group, size)
    stats = {
        name.removeprefix("sample_stats/"): values
        for name, values in arrays.items()
        if name.startswith("sample_stats/")
    }
    log_evidence = stats.pop("log_evidence", None)
    require(all(a.shape == theta.shape[:2] for a in stats.values()), "its statistics are ragged")
    if log_evidence is not None:
        require(log_evidence.shape == theta.shape[:1], "its statistics are ragged")
        require("risk" in stats, "it lacks its particles' risks")
    scales = None
    if effects := recipe.schema.design.effects:
        scales = arrays[f"{group}/scales"]
        fits = scales.shape == (*theta.shape[:2], len(effects)) and np.isfinite(scales).all()
        require(fits and (scales >= 0).all(), "its scales do not suit its group effects")
    return Sample(
        theta=theta,
        scales=scales,
        stats=stats,
        attrs=saved.diagnostics,
        log_evidence=log_evidence,
        aside=None if recipe.split is None else read_draws(arrays, "split_posterior", size),
        method=saved.method,
        random_seed=int(saved.random_seed),
        versions=saved.versions,
    )
