"""Convex sets, and what a fairness notion asks of draws on given rows."""

from fairbayes._constraints.convex_set import ConvexSet, set_from_arrays, set_to_arrays

__all__ = ["ConvexSet", "set_from_arrays", "set_to_arrays"]
