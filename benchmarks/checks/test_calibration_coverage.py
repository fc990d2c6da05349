"""A small seeded run of the coverage study, with its control."""

import numpy as np

from benchmarks import calibration_coverage as evidence


def test_calibrated_intervals_cover_where_omega_one_does_not():
    found = evidence.study("heteroscedastic", 16, workers=1)
    error = np.sqrt(0.95 * 0.05 / 32)
    assert found.loc["calibrated", "coverage"] > 0.95 - 3 * error > found.loc["1", "coverage"]
