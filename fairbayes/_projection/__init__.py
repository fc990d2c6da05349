"""Projecting draws onto convex sets."""

from fairbayes._constraints import ConvexSet, set_from_arrays, set_to_arrays
from fairbayes._projection.draws import (
    Projected,
    Projector,
    apply_projection,
    check_notions,
    measure_draws,
    project_draws,
)
from fairbayes._projection.posterior import project

__all__ = [
    "ConvexSet",
    "Projected",
    "Projector",
    "apply_projection",
    "check_notions",
    "measure_draws",
    "project",
    "project_draws",
    "set_from_arrays",
    "set_to_arrays",
]
