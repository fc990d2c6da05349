"""A tightened tolerance is stricter on one side, and never looser on any."""

import numpy as np
import pytest

import fairbayes as fb
from fairbayes._fairness.policy import tolerances_of, with_tolerances
from fairbayes._projection.margins import tighten


@pytest.mark.parametrize("tolerance", [{"max_gap": 0.1}, {"min_ratio": 0.8}])
@pytest.mark.parametrize("groups", [2, 4])
@pytest.mark.parametrize("share", [-0.55, 0.1, 0.55, 1.0])
def test_what_meets_the_tightened_tolerance_meets_the_given_one(share, groups, tolerance):
    rng, notion = np.random.default_rng(0), fb.DemographicParity(**tolerance)
    narrow, factor, shift = tighten(*tolerances_of(notion), np.linspace(0.2, 0.5, groups), share)
    stricter = with_tolerances(notion, narrow)

    def meets(one, values):
        return (one.min_ratio or 1) * values.max(axis=1) - values.min(axis=1) <= (one.max_gap or 0)

    reach = np.geomspace(1e-4, 0.15, 100_000)[:, None]
    values = (0.4 + reach * rng.uniform(0, 1, (100_000, groups)) - shift) / factor
    values = values[meets(stricter, factor * values + shift)]
    assert len(values) > 100 and meets(notion, values).all()
    leads = (values[:, -1] - values[:, 0]) / 0.1
    if notion.min_ratio:
        leads = np.log(values[:, 0] / values[:, -1]) / np.log(0.8)
    assert share - 0.03 < leads.max() <= share + 1e-9
