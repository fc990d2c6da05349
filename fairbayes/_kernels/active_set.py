"""Goldfarb and Idnani's dual active-set method, for the nearest point of a polyhedron."""

from __future__ import annotations

import numpy as np

from fairbayes._kernels.jit import kernel, part

# A unit normal whose squared distance from the active normals' span is below this lies in it.
_DEPENDENT = 1e-13


@part
def _drop(lower: np.ndarray, active: np.ndarray, count: int, position: int) -> None:
    """Remove an active face, and restore the Cholesky factor by Givens rotations."""
    for row in range(position, count - 1):
        active[row] = active[row + 1]
        for column in range(row + 2):
            lower[row, column] = lower[row + 1, column]
    for column in range(position, count - 1):
        length = np.sqrt(lower[column, column] ** 2 + lower[column, column + 1] ** 2)
        cosine, sine = lower[column, column] / length, lower[column, column + 1] / length
        for row in range(column, count - 1):
            left, right = lower[row, column], lower[row, column + 1]
            lower[row, column] = cosine * left + sine * right
            lower[row, column + 1] = cosine * right - sine * left


@part
def _decompose(
    gram: np.ndarray,
    lower: np.ndarray,
    active: np.ndarray,
    count: int,
    face: int,
    shares: np.ndarray,
) -> float:
    """Split a face's normal into ``shares`` of the active ones and a rest, of this squared length.

    Row ``count`` of ``lower`` becomes the face's row of the factor, but for its diagonal.
    """
    rest = gram[face, face]
    for row in range(count):
        value = gram[face, active[row]]
        for column in range(row):
            value -= lower[row, column] * lower[count, column]
        value /= lower[row, row]
        lower[count, row] = shares[row] = value
        rest -= value * value
    for row in range(count - 1, -1, -1):
        value = shares[row] / lower[row, row]
        shares[row] = value
        for column in range(row):
            shares[column] -= lower[row, column] * value
    return rest


@kernel
def _solve(
    gram: np.ndarray,
    excesses: np.ndarray,
    rounding: np.ndarray,
    multipliers: np.ndarray,
    lower: np.ndarray,
    active: np.ndarray,
    shares: np.ndarray,
) -> None:
    points, faces = excesses.shape
    most = len(active) - 1
    # Given a literal, numba would compile each part a second time, for that value.
    zero, none = int(np.int64(0)), int(np.int64(-1))
    for point in range(points):
        excess, multiplier = excesses[point], multipliers[point]
        count, face, first = zero, none, 0.0
        for _ in range(10 * (faces + most)):
            # 1. Take the most violated face, unless one is only partly added.
            if face < 0:
                worst = 0.0
                for other in range(faces):
                    value = excess[other]
                    if value > worst and value > rounding[point, other] and multiplier[other] == 0:
                        face, worst = other, value
                if face < 0:
                    break
                first = first or worst
            # 2. Step until it is met, or until an active face's multiplier reaches 0.
            rest = _decompose(gram, lower, active, count, face, shares)
            step = excess[face] / rest if rest > _DEPENDENT and count < most else np.inf
            blocking = none
            for row in range(count):
                if shares[row] > 1e-11 and multiplier[active[row]] < step * shares[row]:
                    step, blocking = multiplier[active[row]] / shares[row], row
            if step == np.inf:
                # No step helps: the set is empty, or the face repeats others up to rounding.
                if excess[face] > 1e6 * rounding[point, face] + 1e-6 * first:
                    break
                excess[face], face = -np.inf, -1
                continue
            multiplier[face] += step
            for other in range(faces):
                excess[other] -= step * gram[face, other]
            for row in range(count):
                held, change = active[row], step * shares[row]
                multiplier[held] = max(multiplier[held] - change, 0.0)
                for other in range(faces):
                    excess[other] += change * gram[held, other]
            # 3. Add the face, or drop the one that blocked it.
            if blocking < 0:
                lower[count, count] = np.sqrt(rest)
                active[count] = face
                count, face = count + 1, -1
            else:
                multiplier[active[blocking]] = 0.0
                _drop(lower, active, count, blocking)
                count -= 1


def solve_duals(
    gram: np.ndarray, excesses: np.ndarray, rounding: np.ndarray, size: int
) -> np.ndarray:
    """Each point's multipliers, from the normals' Gram matrix and its excess over each face.

    A point that finds no solution keeps the multipliers reached, which the caller's check rejects.
    """
    multipliers, room = np.zeros(excesses.shape), min(len(gram), size) + 1
    scratch = np.zeros((room, room)), np.zeros(room, dtype=np.int64), np.zeros(room)
    _solve(gram, excesses.copy(), np.ascontiguousarray(rounding), multipliers, *scratch)
    return multipliers
