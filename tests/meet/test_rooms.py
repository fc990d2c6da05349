"""The forecast of a floor or a ceiling passes the counts that the binomial test does."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from fairbayes._fairness.tolerance import Inequality
from fairbayes._meet.rooms import rooms_of_rates


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(1, 3000), st.floats(0.02, 0.98), st.booleans())
def test_a_single_rate_passes_at_the_binomial_tests_count(n, limit, is_floor):
    hits = np.arange(n + 1)
    inequality = Inequality(0.0, 1.0, -limit) if is_floor else Inequality(1.0, 0.0, limit)

    [room] = rooms_of_rates(inequality, hits[:, None] / n, np.array([n]))

    tail = stats.binom.sf(hits - 1, n, limit) if is_floor else stats.binom.cdf(hits, n, limit)
    passes = room[:, 0] >= stats.norm.isf(0.05)
    assert passes[tail < 0.039].all() and not passes[tail > 0.052].any()
