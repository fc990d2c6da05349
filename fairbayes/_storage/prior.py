"""A normal prior, with any group effects' scales, as a part of a saved fit's manifest, and back."""

from __future__ import annotations

from typing import Annotated

import numpy as np
from msgspec import Meta

from fairbayes._base.records import Count, Finite, Positive, Record, require
from fairbayes._design.design import Design
from fairbayes._kernels.scales import KNOTS
from fairbayes._sampling.scales import Tabulated
from fairbayes._sampling.target import FormulaPrior, Gaussian, Hierarchy


class SavedScale(Record, frozen=True):
    centre: Finite
    spread: Positive
    values: Annotated[list[Finite], Meta(min_length=KNOTS, max_length=KNOTS)]


class SavedPrior(Record, frozen=True):
    """``root`` lists the row, column and value of each entry that is not 0."""

    mean: list[Finite]
    root: list[tuple[Count, Count, Finite]]
    width: Positive | None = None
    scales: tuple[SavedScale | None, ...] = ()


def write_prior(prior: FormulaPrior) -> SavedPrior | None:
    """None unless the common coefficients are normal."""
    common = prior.common if isinstance(prior, Hierarchy) else prior
    if not isinstance(common, Gaussian):
        return None
    root = [(int(i), int(j), float(common.root[i, j])) for i, j in np.argwhere(common.root)]
    if not isinstance(prior, Hierarchy):
        return SavedPrior(common.mean.tolist(), root)
    scales = (
        SavedScale(one.centre, one.spread, one.values.tolist()) if one else None
        for one in prior.scales.given
    )
    return SavedPrior(common.mean.tolist(), root, float(prior.width), tuple(scales))


def read_prior(saved: SavedPrior, design: Design) -> FormulaPrior:
    size, root = design.n_common, np.zeros((design.n_common,) * 2)
    fits = len(saved.mean) == size and len(saved.scales) == len(design.effects)
    require(fits and (saved.width or not design.effects), "its prior does not suit its design")
    for row, column, value in saved.root:
        root[row, column] = value
    common = Gaussian(np.array(saved.mean, np.float64), root)
    if not design.effects:
        return common
    given = (
        Tabulated(one.centre, one.spread, np.array(one.values)) if one else None
        for one in saved.scales
    )
    return Hierarchy(common, design.owners, saved.width or 0.0, tuple(given))
