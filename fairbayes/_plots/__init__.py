"""Plots. Each takes and returns matplotlib axes."""

from fairbayes._plots.audits import plot_gap, plot_rates
from fairbayes._plots.curves import plot_calibration, plot_certificate, plot_frontier
from fairbayes._plots.projection import plot_projection

__all__ = [
    "plot_calibration",
    "plot_certificate",
    "plot_frontier",
    "plot_gap",
    "plot_projection",
    "plot_rates",
]
