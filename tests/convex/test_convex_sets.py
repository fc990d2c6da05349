"""Projections onto a user's sets, against closed forms, SciPy and optimality conditions."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import isotonic_regression, lsq_linear

import fairbayes as fb
from fairbayes._convex import conic, polyhedral
from fairbayes._convex.convex_set import region_of, restored_set
from fairbayes.errors import ConstraintError, ParameterError, ProjectionError
from tests.projection.helpers import as_idata, draws_of, project

SOLVERS = pytest.mark.parametrize("solver", ["auto", "cvxpy"])


def points(count=20, size=4, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((count, size)) @ (np.eye(size) + 0.4 * rng.random((size, size)))


def onto_simplex(point):
    ordered = np.sort(point)[::-1]
    return np.maximum(point - np.max((ordered.cumsum() - 1) / np.arange(1, len(point) + 1)), 0)


def onto_semidefinite(point):
    matrix = point.reshape(2, 2)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return ((vectors * np.maximum(values, 0)) @ vectors.T).ravel()


def semidefinite(t):
    matrix = cp.reshape(t, (2, 2), order="C")
    return [matrix >> 0, matrix == matrix.T]


def lifted_box(t):
    bound = cp.Variable(4)
    return [t <= bound, -t <= bound, bound <= 0.7]


KNOWN = {
    "box": (lambda t: [t >= -0.5, t <= 0.7], lambda p: np.clip(p, -0.5, 0.7)),
    "absolute": (lambda t: cp.abs(t) <= 0.7, lambda p: np.clip(p, -0.7, 0.7)),
    "maximum norm": (lambda t: [cp.norm(t, "inf") <= 0.7], lambda p: np.clip(p, -0.7, 0.7)),
    "half-open box": (
        lambda t: [t <= np.array([np.inf, 0, 0, 1])],
        lambda p: np.minimum(p, [np.inf, 0, 0, 1]),
    ),
    "order": (lambda t: [cp.diff(t) >= 0], lambda p: isotonic_regression(p).x),
    "simplex": (lambda t: [t >= 0, cp.sum(t) == 1], onto_simplex),
    "ball": (lambda t: [cp.norm(t) <= 2], lambda p: p * min(1, 2 / np.linalg.norm(p))),
    "squares": (
        lambda t: [cp.sum_squares(t) - 4 <= 0],
        lambda p: p * min(1, 2 / np.linalg.norm(p)),
    ),
    "semidefinite": (semidefinite, onto_semidefinite),
    "reciprocal": (lambda t: [cp.inv_pos(t) <= 2], lambda p: np.maximum(p, 0.5)),
    "lifted": (lifted_box, lambda p: np.clip(p, -0.7, 0.7)),
}


@SOLVERS
@pytest.mark.parametrize("name", KNOWN)
def test_known_projections_and_idempotence(name, solver):
    constraints, exact = KNOWN[name]
    theta, onto = points(), fb.ConvexSet(constraints)
    theta[0] = exact(theta[1])
    options = dict(var_names="theta", norm="euclidean", solver=solver)
    once = fb.project(as_idata(theta), onto, **options)
    expected = np.array([exact(point) for point in theta])
    np.testing.assert_allclose(draws_of(once), expected, atol=2e-6)
    distance = np.linalg.norm(expected - theta, axis=1)
    np.testing.assert_allclose(once.projection["distance"].values.ravel(), distance, atol=2e-6)
    np.testing.assert_array_equal(once.projection["moved"].values.ravel(), distance > 1e-9)
    np.testing.assert_array_equal(onto.contains(theta), distance < 1e-9)
    twice = fb.project(once, onto, **options)
    np.testing.assert_array_equal(draws_of(twice), draws_of(once))
    np.testing.assert_array_equal(
        twice.unprojected_posterior["theta"].values.ravel(), theta.ravel()
    )


@SOLVERS
def test_a_diagonal_norm_gives_weighted_isotonic_regression(solver):
    theta, weights = points(size=7), np.arange(1.0, 8) ** 2
    ordered = fb.ConvexSet(lambda t: [cp.diff(t) >= 0])
    expected = [isotonic_regression(point, weights=weights).x for point in theta]
    found = project(theta, ordered, norm=np.diag(weights), solver=solver)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10_000),
    size=st.integers(1, 12),
    faces=st.integers(1, 40),
    norm=st.sampled_from(["posterior", "euclidean", "matrix"]),
    degenerate=st.booleans(),
)
def test_polyhedra_by_optimality_conditions(seed, size, faces, norm, degenerate):
    rng = np.random.default_rng(seed)
    theta, A = points(30, size, seed), rng.standard_normal((faces, size))
    b = A @ rng.standard_normal(size) + (0 if degenerate else rng.random(faces))
    if degenerate:
        A, b = np.vstack([A, 3 * A[:2], -A[:1]]), np.concatenate([b, 3 * b[:2], -b[:1]])
    root = rng.standard_normal((size, size))
    M = {
        "posterior": np.linalg.inv(np.atleast_2d(np.cov(theta.T))),
        "euclidean": np.eye(size),
        "matrix": root @ root.T + np.eye(size),
    }[norm]
    found = project(
        theta, fb.ConvexSet(lambda t: [A @ t <= b]), norm=M if norm == "matrix" else norm
    )
    assert (found @ A.T <= b + 1e-8).all()
    for before, after in zip(theta, found, strict=True):
        pull, touched = M @ (before - after), A @ after >= b - 1e-7
        rest = pull
        if touched.any():
            rest = lsq_linear(A[touched].T, pull, (0, np.inf), method="bvls", tol=1e-14).fun
        residual = np.linalg.norm(rest)
        assert residual <= 1e-6 * (1 + np.linalg.norm(pull))
    old, new = (np.einsum("ij,jk,ik->i", d, M, d) for d in np.diff([theta, found], axis=1))
    assert (new <= old + 1e-9).all()


def test_a_curved_set_in_the_posterior_norm_by_its_variational_inequality():
    theta = points(40) + 1
    M = np.linalg.inv(np.cov(theta.T))
    found = project(
        theta, [fb.ConvexSet(lambda t: [cp.norm(t) <= 1]), fb.ConvexSet(lambda t: [t[0] <= 0])]
    )
    assert (np.linalg.norm(found, axis=1) <= 1 + 1e-7).all() and (found[:, 0] <= 0).all()
    # The largest value of pull @ t over the half-ball has a closed form, and t = found attains it.
    pulls = (theta - found) @ M
    allowed = np.column_stack([np.minimum(pulls[:, 0], 0), pulls[:, 1:]])
    np.testing.assert_allclose(
        (pulls * found).sum(axis=1), np.linalg.norm(allowed, axis=1), atol=1e-6
    )


def test_the_batch_needs_no_cvxpy_and_equals_it(monkeypatch):
    theta, A = points(60, 43), np.random.default_rng(1).standard_normal((40, 43))
    onto = fb.ConvexSet(lambda t: [A @ t <= 0])
    solved, solve = [], conic.ConicProjector.project
    monkeypatch.setattr(conic.ConicProjector, "project", lambda *a: solved.append(1) or solve(*a))
    batch = project(theta, onto, norm="euclidean")
    assert not solved
    np.testing.assert_allclose(
        batch, project(theta, onto, norm="euclidean", solver="cvxpy"), atol=1e-6
    )
    assert len(solved) == 60


@pytest.mark.parametrize("factor", [0.5, 1.5])
def test_a_wrong_batch_falls_back_to_cvxpy(monkeypatch, factor):
    right = polyhedral.Polyhedron._multipliers
    monkeypatch.setattr(polyhedral.Polyhedron, "_multipliers", lambda *a: factor * right(*a))
    theta = points()
    found = project(theta, fb.ConvexSet(lambda t: [cp.sum(t) <= 0]), norm="euclidean")
    np.testing.assert_allclose(found, theta - np.maximum(theta.mean(axis=1), 0)[:, None], atol=1e-6)


@pytest.mark.parametrize("units", [[1e-6] * 4, [1e6] * 4, [1, 1e-6, 1e3, 1]])
@pytest.mark.parametrize("name", ["order", "simplex", "ball"])
@SOLVERS
def test_the_posterior_norm_does_not_depend_on_units(name, units, solver):
    theta, constraints, units = points(), KNOWN[name][0], np.array(units)
    rescaled = fb.ConvexSet(lambda t: constraints(cp.multiply(t, 1 / units)))
    found = project(theta * units, rescaled, solver=solver)
    np.testing.assert_allclose(found / units, project(theta, fb.ConvexSet(constraints)), atol=1e-5)


@pytest.mark.parametrize(("centre", "spread"), [(2, 1e-7), (0, 1e5), (1e4, 1)])
@pytest.mark.parametrize("name", ["ball", "squares"])
def test_a_set_far_from_the_draws_is_reached_accurately(name, centre, spread):
    theta, (constraints, exact) = centre + spread * points(6), KNOWN[name]
    found = project(theta, fb.ConvexSet(constraints), norm="euclidean")
    np.testing.assert_allclose(found, [exact(point) for point in theta], atol=1e-5)


def test_the_posterior_norm_keeps_draws_on_their_simplex():
    theta = np.random.default_rng(0).dirichlet([3, 2, 4], 50)
    found = project(theta, fb.ConvexSet(lambda t: [cp.diff(t) >= 0]))
    assert (np.diff(found) >= -1e-10).all()
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-6)


@SOLVERS
@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (lambda t: [t[0] >= 1, t[0] <= 0], "empty"),
        (lambda t: [t >= 0, cp.sum(t) <= -1], "empty"),
        (lambda t: [0 * t[0] >= 1], "empty"),
        (lambda t: [cp.norm(t) <= 1, t[0] >= 2], "empty"),
        (lambda t: [cp.norm(t) >= 1], "not convex"),
        (lambda t: [t == cp.Variable(4, integer=True)], "not convex"),
        (lambda t: [np.ones(3) @ t <= 1], "vector of 4 values"),
        (lambda t: [t < 1], "<=, >="),
        (lambda t: None, "list of cvxpy"),
        (lambda t: [t <= cp.Parameter()], "no value"),
        (lambda t: [t <= -np.inf], "infinite"),
    ],
)
def test_bad_sets_get_named_errors(constraints, message, solver):
    with pytest.raises(ConstraintError, match=message):
        project(points(), fb.ConvexSet(constraints), solver=solver)


@pytest.mark.parametrize(
    "norm", ["l1", np.eye(3), -np.eye(4), np.triu(np.ones((4, 4))), np.full((4, 4), np.nan), None]
)
def test_bad_norms_are_refused(norm):
    with pytest.raises(ParameterError, match="norm"):
        project(points(), fb.ConvexSet(lambda t: [t >= 0]), norm=norm)


def test_the_posterior_norm_needs_enough_draws():
    with pytest.raises(ProjectionError, match="more draws"):
        project(points(4), fb.ConvexSet(lambda t: [t >= 0]))


def test_a_scale_free_draw_is_never_projected_to_zero():
    theta = np.abs(points()) + 0.1
    with pytest.raises(ProjectionError, match="projected to 0"):
        fb.project(
            as_idata(theta, scale_free=1),
            fb.ConvexSet(lambda t: [t <= 0]),
            var_names="theta",
            norm="euclidean",
        )


def test_a_polyhedron_is_restored_whole_and_a_curved_set_as_words():
    flat = restored_set(region_of(fb.ConvexSet(KNOWN["order"][0]), 4), was_curved=False)
    np.testing.assert_array_equal(flat.contains([[1, 2, 3, 4], [2, 1, 3, 4]]), [True, False])
    ball = region_of(fb.ConvexSet(KNOWN["ball"][0], description="a ball"), 4)
    lost = restored_set(ball, was_curved=True)
    assert (lost.description, lost.faces) == ("a ball", None)
    with pytest.raises(ConstraintError, match="only the description"):
        lost.contains(np.zeros(4))
