"""What the sweeps over a grouping's levels read and write."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._kernels.scales import ScaleTables


class LevelRows(NamedTuple):
    """The rows by level, and then those that have none. The *rest* are the other coefficients."""

    kind: int
    shape: float
    constant: float
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    starts: np.ndarray  # of each level's rows
    levels: np.ndarray  # each row's
    predictors: np.ndarray  # (term, row): what multiplies the level's effects
    column_starts: np.ndarray  # the design of the rest, as a CSC matrix
    column_rows: np.ndarray
    column_values: np.ndarray


class LevelQuadratic(NamedTuple):
    """The rate times the quadratic, and the common coefficients' prior: curvatures and pulls."""

    within: np.ndarray  # (term, term, level)
    pulls: np.ndarray  # (term, level)
    link_starts: np.ndarray  # between the levels and the rest, as a CSR matrix for each term
    link_levels: np.ndarray
    link_columns: np.ndarray
    links: np.ndarray
    among: np.ndarray  # the rest's
    rest_pulls: np.ndarray


class LevelPosterior(NamedTuple):
    """Scales are in units of ``width``. The rest begin with the common coefficients."""

    rows: LevelRows
    quadratic: LevelQuadratic
    rate: float
    mean: np.ndarray
    precision: np.ndarray
    width: float
    tables: ScaleTables
    rest_owners: np.ndarray  # the scale of each effect among the rest
    term_owners: np.ndarray
    rest_places: np.ndarray  # in theta
    level_places: np.ndarray


class LevelTuning(NamedTuple):
    centres: np.ndarray  # of the proposals for the scales' logarithms
    spreads: np.ndarray
    step: float  # of the rest; at 1, a proposal forgets where it began


class LevelState(NamedTuple):
    """A chain's place: the scales' logarithms, and the standardised coefficients."""

    logs: np.ndarray
    rest: np.ndarray
    effects: np.ndarray  # (term, level)


class LevelWork(NamedTuple):
    """Most arrays have two slots: for the chain's state, and for a proposal."""

    logs: np.ndarray  # a factor's scales
    spreads: np.ndarray  # the same, in the units of theta
    roots: np.ndarray  # each level's Cholesky factor, with its diagonal inverted
    shifts: np.ndarray
    links: np.ndarray
    rest_root: np.ndarray
    rest_shift: np.ndarray
    white: np.ndarray  # a point's standardised rest
    rest: np.ndarray
    effects: np.ndarray  # with a last one of 0, for rows that have no level
    scores: np.ndarray
    losses: np.ndarray
    force: np.ndarray
    slopes: np.ndarray
    by_level: np.ndarray
    tails: np.ndarray  # the log density with which each level's effects are proposed


def make_work(posterior: LevelPosterior) -> LevelWork:
    (k, levels), r = posterior.level_places.shape, len(posterior.rest_places)
    n, scales = len(posterior.rows.y), len(posterior.tables.spreads)
    slotted = [(scales,), (scales,), (k, k, levels), (k, levels), posterior.quadratic.links.shape]
    slotted += [(r, r), (r,), (r,), (r,), (k, levels + 1), (n,), (n,), (r,)]
    shapes = [*((2, *shape) for shape in slotted), (n,), (k, levels), (2, levels)]
    return LevelWork(*map(np.zeros, shapes))
