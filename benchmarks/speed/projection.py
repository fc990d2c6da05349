"""4,000 draws of 43 coefficients onto polyhedra, beside a parametrised cvxpy loop."""

from __future__ import annotations

import time

import cvxpy as cp
import numpy as np
import xarray as xr

import fairbayes as fb

SIZE = 43
JOBS = (("one face", 1), ("a slab", 2), ("10 faces", 10), ("40 faces", 40))


def _loop(
    A: np.ndarray, b: np.ndarray, points: np.ndarray, **options: object
) -> tuple[np.ndarray, float]:
    """The projections, and the seconds that they took once the problem was compiled."""
    t, point = cp.Variable(SIZE), cp.Parameter(SIZE, value=points[0])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(t - point)), [A @ t <= b])
    problem.solve(**options)
    start, projected = time.perf_counter(), []
    for point.value in points:
        problem.solve(**options)
        projected.append(t.value)
    return np.array(projected), time.perf_counter() - start


def _job(name: str, faces: int, count: int) -> dict:
    rng = np.random.default_rng(faces)
    points = rng.standard_normal((count, SIZE))
    A = rng.standard_normal((faces, SIZE)) / np.sqrt(SIZE)
    # Nearly every draw is outside, and about half of the faces bind on it.
    b = np.full(faces, -3.0 if faces == 1 else 0.0)
    if name == "a slab":
        A[1], b = -A[0], np.array([-3.0, 3.5])
    draws = xr.Dataset({"theta": (("chain", "draw", "coef"), points.reshape(4, -1, SIZE))})
    onto, times = fb.ConvexSet(lambda t: [A @ t <= b]), []
    for _ in range(6):
        start = time.perf_counter()
        result = fb.project(draws, onto, var_names="theta", norm="euclidean")
        times.append(time.perf_counter() - start)
    ours, theirs = float(np.median(times[1:])), _loop(A, b, points)[1]
    # cvxpy's default tolerances are too loose for an oracle, so a sample is solved again tightly.
    exact = _loop(A, b, points[::10], solver=cp.OSQP, eps_abs=1e-10, eps_rel=1e-10)[0]
    error = np.abs(result.posterior["theta"].values.reshape(-1, SIZE)[::10] - exact).max()
    np.testing.assert_array_less(error, 1e-6)
    return {
        "job": f"{count:,} draws onto {name}, {SIZE} coefficients",
        "peer": "a parametrised cvxpy loop",
        "ours": f"{1000 * ours:.1f} ms",
        "theirs": f"{theirs:.2f} s",
        "ratio": theirs / ours,
        "note": f"all of fb.project, warm; within {error:.0e} of cvxpy on every tenth draw",
    }


def run(quick: bool = False) -> list[dict]:
    return [_job(*job, 200 if quick else 4000) for job in JOBS]
