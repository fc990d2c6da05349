"""The tiled products, and the forces built on them, against plain NumPy."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import beta

import fairbayes as fb
from fairbayes._base.rows import Rows
from fairbayes._kernels.screen import screen_gradient
from fairbayes._kernels.table import table_gradient
from fairbayes._kernels.tiles import add_tiles, make_tiles, score_tiles
from fairbayes._sampling import Gaussian, Target
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.threads import Worker


@numba.njit
def both_products(tiles, start, stop, vector, scores, weights, sums):
    score_tiles(tiles, start, stop, vector, scores)
    add_tiles(tiles, start, stop, weights, sums)


@numba.njit
def from_table(table, width, scratch):
    table_gradient(table, width, scratch)


@numba.njit
def from_screen(screen, width, most, scratch):
    return screen_gradient(screen, width, most, scratch)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([1, 31, 32, 33, 64, 65, 700, 4096, 4097, 9000]),
    st.integers(0, 12),
    st.integers(0, 10**6),
)
def test_tiled_products_are_exact_on_whole_numbers_and_stay_in_their_tiles(dtype, n, d, seed):
    rng = np.random.default_rng(seed)
    X, vector = rng.integers(-9, 10, (n, d)), rng.integers(-9, 10, d).astype(dtype)
    tiles = make_tiles(X.__getitem__, n, d, dtype)
    start = tiles.shape[2] * int(rng.integers(len(tiles)))
    padded = tiles.shape[2] * len(tiles) - start
    scores, sums = np.full(padded + 64, -777, dtype), np.ones(d + 1)
    weights = rng.integers(-9, 10, padded).astype(dtype)
    both_products(tiles, start, n, vector, scores, weights, sums)
    np.testing.assert_array_equal(scores[: n - start], X[start:] @ vector)
    np.testing.assert_array_equal(sums, 1 + np.r_[weights[: n - start] @ X[start:], 0])
    assert (scores[padded:] == -777).all()


def blurred_step(scores, widths):
    """The triweight density of that deviation."""
    return beta(4, 4, loc=-3 * widths, scale=6 * widths).pdf(scores)


def near_a_point(loss, d):
    rng = np.random.default_rng(d)
    X = np.column_stack([np.ones(3001), rng.random(3001) < 0.3, rng.normal(size=(3001, d - 2))])
    y = 1.0 * (X @ rng.normal(size=d) + rng.logistic(size=3001) > 0)
    rows = Rows(X, y, rng.choice([1, 2.5], 3001))
    problem = Problem(Target(rows, loss, 1.0), Gaussian.standard(d))
    z = 0.05 / np.sqrt(d) * rng.normal(size=(10 * d, problem.size))
    problem.focus(z)
    scratch, theta = Worker(problem).scratch, problem.lifted(z[0])
    scratch.theta[:d] = theta
    return rows, problem.density, scratch, X @ theta, problem.blur_width(z)


@pytest.mark.parametrize("d", [2, 6, 120])
@pytest.mark.parametrize("loss", [fb.losses.Logistic(), fb.losses.ZeroOne()])
def test_the_tables_force_is_the_gradient_of_the_summed_loss(loss, d):
    rows, density, scratch, scores, _ = near_a_point(loss, d)
    from_table(density.table, 0.3, scratch)
    slopes = (1 - 2 * rows.y) * blurred_step(scores, 0.3)
    if not loss.scale_free:
        slopes = expit(scores) - rows.y
    np.testing.assert_allclose(scratch.gradient[:d], rows.weights * slopes @ rows.X, atol=1e-8)


@pytest.mark.parametrize(("d", "tolerance"), [(6, 1e-4), (120, 0.02)])
def test_the_screens_force_is_that_of_blurred_steps_though_it_skips_rows(d, tolerance):
    rows, density, scratch, scores, width = near_a_point(fb.losses.ZeroOne(), d)
    screen = density.screen
    assert not from_screen(screen, width, 0.0, scratch)
    assert from_screen(screen, width, np.inf, scratch)
    assert scratch.work[0] - 1.5 * screen.to_local.size < 0.5 * 1.6 * screen.cost * len(rows)
    lengths = np.linalg.norm(rows.X @ np.linalg.inv(screen.to_local)[:, 1:], axis=1)
    slopes = (1 - 2 * rows.y) * blurred_step(scores, width * lengths / screen.unit)
    expected = rows.weights * slopes @ rows.X
    assert np.linalg.norm(scratch.gradient[:d] - expected) < tolerance * np.linalg.norm(expected)
