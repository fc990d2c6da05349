"""A design that is shared among weights gives what plain algebra on the rows does."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fairbayes as fb
from fairbayes._fairness.cutoff import Criterion
from fairbayes._projection.totals import Cells


def bound(rng, n, filled):
    X = rng.normal(5, 1, (n, 12)) * (rng.random((n, 12)) < filled)
    y, groups = rng.integers(2, size=n), rng.integers(3, size=n)
    return fb.DemographicParity(max_gap=0.1).on(X, y, groups, offset=rng.normal(size=n))


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([200, 6000]), st.sampled_from([0.1, 1.0]))
def test_sorted_rows_agree_with_numpy(seed, n, filled):
    rng = np.random.default_rng(seed)
    notion = bound(rng, n, filled)
    cells = Cells(notion.rows, Criterion(notion.loss))
    rows, shares, theta = cells.design.sorted(n), rng.dirichlet(np.ones(n)), rng.normal(size=12)
    X, offset, draws = cells.rows.X[rows.index], rng.normal(size=n), rng.normal(size=(50, 12))
    members = np.eye(cells.count)[cells.codes[rows.index]].T

    mean, covariance = rows.moments(shares, offset)

    terms = np.column_stack([X, offset])
    assert mean == pytest.approx(shares @ terms)
    assert covariance == pytest.approx(np.cov(terms.T, aweights=shares, ddof=0))
    assert rows.scores(theta) == pytest.approx(X @ theta)
    assert rows.sums(shares) == pytest.approx(members @ shares)
    assert rows.gradients(shares) == pytest.approx(members * shares @ X)
    assert rows.variances(np.cov(draws.T)) == pytest.approx((X @ draws.T).var(axis=1, ddof=1))


@pytest.mark.parametrize("most", [300, 1000])
def test_other_weights_on_a_shared_design_give_their_own_totals(most):
    rng = np.random.default_rng(0)
    notion, theta = bound(rng, 1000, 0.2), rng.normal(size=12)
    criterion, rows = Criterion(notion.loss), replace(notion.rows, weights=rng.gamma(1, size=1000))
    first = Cells(notion.rows, criterion)
    before = first.thinned(most).totals(theta, 0.2)

    shared = Cells(rows, criterion, design=first.design).thinned(most)

    alone = Cells(rows, criterion).thinned(most).totals(theta, 0.2)
    assert shared.X is first.thinned(most).X
    for found, wanted, old in zip(shared.totals(theta, 0.2), alone, before, strict=True):
        np.testing.assert_array_equal(found, wanted)
        assert not np.allclose(found, old)
