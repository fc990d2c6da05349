"""Plots. Each takes and returns matplotlib axes."""
