"""The faces read from cvxpy constraints, and sets with powers, against cvxpy and SciPy."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq

import fairbayes as fb
from fairbayes._convex import conic, expressions
from fairbayes.errors import ProjectionError
from tests.projection.helpers import project

POINTS = 2 * np.random.default_rng(0).standard_normal((12, 3))


def nearest(constraints, **options):
    return project(POINTS, fb.ConvexSet(constraints), norm="euclidean", **options)


@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
@pytest.mark.parametrize("bounds", [[1, 2, 3], [2, 1], [[3], [1]]])
def test_the_largest_entry_is_under_every_bound(bounds, solver):
    found = nearest(lambda t: [cp.norm_inf(t) <= np.array(bounds)], solver=solver)
    np.testing.assert_allclose(found, np.clip(POINTS, -1, 1), atol=2e-6)


def test_a_complex_modulus_is_a_disc_and_not_a_slab():
    expected = POINTS.copy()
    expected[:, :2] /= np.maximum(1, np.linalg.norm(POINTS[:, :2], axis=1, keepdims=True))
    found = nearest(lambda t: [cp.abs(t[0] + 1j * t[1]) <= 1])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def onto_power_ball(point, p):
    """By the optimality condition x + multiplier * x^(p - 1) = point, for x above 0."""

    def shrunk(multiplier):
        roots = (
            brentq(lambda x, v=v: x + multiplier * x ** (p - 1) - v, 0, v) if v > 0 else 0.0
            for v in point
        )
        return np.fromiter(roots, float)

    if (shrunk(0) ** p).sum() <= 1:
        return shrunk(0)
    return shrunk(brentq(lambda multiplier: (shrunk(multiplier) ** p).sum() - 1, 0, 100))


@pytest.mark.parametrize("p", [1.2345, 1.5, 3, np.pi, 1.0001])
def test_a_power_gives_the_nearest_point(p):
    def constraints(t):
        return [cp.sum(cp.power(t, p)) <= 1]

    found = nearest(constraints)
    np.testing.assert_allclose(found, [onto_power_ball(point, p) for point in POINTS], atol=1e-4)
    assert fb.ConvexSet(constraints).contains(found).all()


def test_cvxpys_undocumented_parts_do_what_is_assumed():
    t = cp.Variable(2)
    t.save_value(np.array([1.0, -2.0]))
    assert cp.abs(t).copy([3 * t]).value.tolist() == [3, 6]
    assert np.abs((t <= 0).copy([t, cp.Constant(-5)]).residual).tolist() == [6, 3]
    rounded = cp.power(t, np.pi)
    assert 0 < rounded.approx_error < 1e-3
    [exact] = expressions.build(lambda t: cp.power(t, np.pi) <= 1, t)
    assert type(exact.args[0]) is type(cp.power(t, np.pi, approx=False)) is not type(rounded)


def test_rounding_does_not_carry_a_point_across_a_pole():
    points = [[-1e-12, 1, 1], [1, 1, 1], [2, 2, 2], [3, 3, 3]]
    inside = fb.ConvexSet(lambda t: [cp.inv_pos(t) <= 2]).contains(points)
    assert inside.tolist() == [False, True, True, True]


def test_a_solution_in_too_long_a_unit_is_not_a_last_resort(monkeypatch):
    solve = conic.ConicProgram.project

    def only_when_coarse(self, point):
        return solve(self, point) if self.unit > 100 else (None, "solver_error")

    monkeypatch.setattr(conic.ConicProgram, "project", only_when_coarse)
    with pytest.raises(ProjectionError):
        nearest(lambda t: [cp.norm(t) <= 1])


def test_a_reading_that_cvxpys_values_contradict_is_dropped(monkeypatch):
    monkeypatch.setattr(expressions, "_upper_bounded", lambda made: [made.expr / 2])
    assert expressions.split(lambda t: [t <= 1, cp.norm(t) <= 1], 3)[2] == [0, 1]


def random_expression(rng, t):
    def constant(*shape):
        return (1 + 3 * rng.random(shape)).astype(rng.choice(["f8", "f4", "i1", "u1"]))

    steps = [
        lambda e: constant(3, e.size) @ cp.vec(e, order="F"),
        lambda e: cp.multiply(constant(*e.shape), e) - constant(),
        lambda e: cp.cumsum(cp.vec(e, order="C")),
        lambda e: cp.reshape(cp.hstack([cp.vec(e, order="C")] * 2), (2, e.size), order="F"),
        lambda e: cp.vec(e, order="C")[::-1],
        lambda e: cp.diag(cp.vec(e, order="C")[:3]) if e.size > 1 else e,
        lambda e: e.T / 3,
        lambda e: cp.sum(e),
        lambda e: cp.power(e, 1),
        lambda e: e * (1 + 2j),
        lambda e: cp.real(e * 1j + e),
    ]
    expression = t
    for number in rng.integers(len(steps), size=rng.integers(1, 4)):
        expression = steps[number](expression)
    outer = [
        lambda e: e,
        lambda e: e,
        cp.abs,
        cp.norm_inf,
        cp.norm1,
        lambda e: cp.norm_inf(e, axis=0),
    ]
    left = outer[rng.integers(len(outer))](expression)
    right = [constant(), constant(*left.shape), constant(3), constant(2, 1), 5 + t, t[0]]
    return left, right[rng.integers(len(right))]


def test_any_faces_are_broken_by_as_much_as_cvxpys_constraint():
    flat = curved = 0
    for seed in range(250):

        def constraints(t, seed=seed):
            left, right = random_expression(np.random.default_rng(seed), t)
            return [left == right if seed % 5 == 0 else left <= right]

        t = cp.Variable(3)
        try:
            [constraint] = constraints(t)
        except (ValueError, TypeError):  # shapes that do not broadcast, or a complex inequality
            continue
        if not constraint.is_dcp():
            continue
        A, b, others = expressions.split(constraints, 3)
        flat, curved = flat + (not others), curved + bool(others)
        for point in () if others else POINTS[:6] * np.geomspace(0.03, 30, 6)[:, None]:
            t.value = point
            expected = np.max(constraint.violation())
            assert max((A @ point - b).max(), 0) == pytest.approx(expected, abs=1e-9), seed
    assert flat > 80 and curved > 20
