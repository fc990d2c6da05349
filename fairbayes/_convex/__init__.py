"""Convex sets, norms and nearest points. Nothing here knows of fairness."""
