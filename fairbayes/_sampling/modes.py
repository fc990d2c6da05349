"""The mode of a convex loss's posterior, and a warp that standardises a wide, sparse one."""

from __future__ import annotations

import numpy as np

from fairbayes._kernels.warp import Warp, build_sparse_warp
from fairbayes._sampling.optimum import Optimum, minimise
from fairbayes._sampling.target import Gaussian, Target
from fairbayes._sampling.ties import find_ties

# From so many coefficients, a dense matrix can cost a move more than the rows do. A sparse factor
# takes its place if it has under this share of the entries.
SPARSE_SIZE = 120
_SPARSE_SHARE = 0.15


def find_mode(target: Target, prior: Gaussian) -> Optimum:
    """The mode of a convex loss's posterior, with a curvature that gives about its width."""
    rows, rate = target.rows, target.learning_rate
    if ties := find_ties(rows, target.loss):
        # At a tie the posterior is a cone, within which scores vary by about this much.
        rows = ties.spread(rows, min(ties.width, len(prior.mean) / (rate * ties.slope * rows.n)))
    return minimise(rows, target.loss, rate, prior.mean, prior.precision)


def sparse_warp(mode: Optimum, rate: float, prior: Gaussian) -> Warp | None:
    """For a prior of independent normals. None unless it is far cheaper than a dense matrix."""
    widths = np.diag(prior.root)
    curvature, centre = mode.hessian * np.outer(widths, widths), (mode.theta - prior.mean) / widths
    warp = build_sparse_warp(curvature, curvature @ centre + centre / rate)
    return warp if len(warp.curvature) < _SPARSE_SHARE * curvature.size else None
