"""Spline and polynomial bases: their constants from the training rows, then their columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fairbayes._base import checks
from fairbayes._design.formula import MAX_COEFFICIENTS

EXTRAPOLATIONS = ("clip", "extend", "raise")
MAX_DEGREE = 20
_Fitter = Callable[..., tuple[dict[str, Any], bool]]


def _whole(name: str, value: object, least: int, most: int = MAX_COEFFICIENTS) -> int:
    number = checks.count(name, value, least=least)
    if number > most:
        raise ValueError(f"{name} is {value}. Pass at most {most:,}.")
    return number


def _quantiles(x: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """``np.quantile`` of the rows repeated by their weights."""
    if (weights == 1).all():
        return np.quantile(x, levels)
    order = np.argsort(x)
    ends = np.cumsum(weights[order] / min(1.0, weights.min()))
    place = (ends[-1] - 1) * levels
    below, above = (
        x[order[np.minimum(np.searchsorted(ends, rank, side="right"), len(x) - 1)]]
        for rank in (np.floor(place), np.ceil(place))
    )
    return below + (above - below) * (place % 1)


def _knots(
    x: np.ndarray,
    weights: np.ndarray | None,
    given: Sequence[float] | None,
    n_inner: int,
    bounds: tuple[float | None, float | None],
) -> tuple[list[float], bool]:
    """Bounds and inner knots, and whether any came from the rows. No weights: distinct values."""
    lower = float(x.min() if bounds[0] is None else bounds[0])
    upper = float(x.max() if bounds[1] is None else bounds[1])
    if not -np.inf < lower < upper < np.inf:
        raise ValueError("its range is empty. Remove the term, or widen the bounds.")
    inside = (lower <= x) & (x <= upper)
    levels = np.linspace(0, 1, n_inner + 2)[1:-1]
    if given is not None or not n_inner:
        inner = np.sort(np.asarray([] if given is None else given, dtype=float))
    elif not inside.any():
        raise ValueError("no row lies between its bounds. Widen them.")
    elif weights is None:
        inner = np.quantile(np.unique(x[inside]), levels)
    else:
        inner = _quantiles(x[inside], weights[inside], levels)
    knots = [lower, *inner.tolist(), upper]
    if not (np.diff(knots) > 0).all():
        raise ValueError(
            f"its knots {np.round(inner, 6).tolist()} are tied, or not strictly between "
            f"{lower:g} and {upper:g}. Lower df, or pass knots=[...] inside that range."
        )
    return knots, None in bounds or (given is None and n_inner > 0)


def _refuse_both(df: int | None, knots: Sequence[float] | None) -> None:
    if df is not None and knots is not None:
        raise ValueError("it has both df and knots. Pass one of them.")


def fit_bs(
    x: np.ndarray,
    weights: np.ndarray,
    /,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "clip",
) -> tuple[dict[str, Any], bool]:
    """B-splines, with inner knots at the rows' quantiles."""
    _refuse_both(df, knots)
    least = _whole("degree", degree, 0, MAX_DEGREE) + bool(include_intercept)
    n_inner = 0 if df is None else _whole("df", df, max(least, 1)) - least
    knots, learned = _knots(x, weights, knots, n_inner, (lower_bound, upper_bound))
    extrapolation = checks.choice("extrapolation", extrapolation, EXTRAPOLATIONS)
    state = {"knots": knots, "degree": degree, "complete": bool(include_intercept)}
    return {**state, "extrapolation": extrapolation}, learned


def _fit_cubic(cyclic: bool) -> _Fitter:
    def fit(
        x: np.ndarray,
        weights: np.ndarray,
        /,
        df: int | None = None,
        knots: Sequence[float] | None = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        extrapolation: str = "extend",
    ) -> tuple[dict[str, Any], bool]:
        _refuse_both(df, knots)
        n_inner = 0 if knots is not None else _whole("df", df, 2) - 2 + cyclic
        knots, learned = _knots(x, None, knots, n_inner, (lower_bound, upper_bound))
        extrapolation = checks.choice("extrapolation", extrapolation, EXTRAPOLATIONS)
        return {"knots": knots, "extrapolation": extrapolation}, learned

    return fit


def fit_poly(
    x: np.ndarray, weights: np.ndarray, /, degree: int = 1, raw: bool = False
) -> tuple[dict[str, Any], bool]:
    """Polynomials orthonormal on the rows, by the three-term recurrence."""
    degree = _whole("degree", degree, 1, MAX_DEGREE)
    if raw:
        return {"degree": degree, "shifts": None, "norms": None}, False
    if len(np.unique(x)) <= degree:
        raise ValueError("it has too few different values for its degree. Lower the degree.")
    shifts, norms = [], [float(np.sqrt(weights.sum()))]
    before, last = np.zeros(len(x)), np.full(len(x), 1 / norms[0])
    for _ in range(degree):
        shifts.append(float(weights @ (x * last**2)))
        before, last = last, (x - shifts[-1]) * last - norms[-1] * before
        norms.append(float(np.sqrt(weights @ last**2)))
        last /= norms[-1]
    return {"degree": degree, "shifts": shifts, "norms": norms}, True


FITTERS: dict[str, _Fitter] = {
    "bs": fit_bs,
    "cr": _fit_cubic(False),
    "cc": _fit_cubic(True),
    "poly": fit_poly,
}


def width(kind: str, state: dict[str, Any]) -> int:
    if kind == "poly":
        return int(state["degree"])
    if kind == "bs":
        return int(len(state["knots"]) + state["degree"] - 2 + state["complete"])
    return len(state["knots"]) - (kind == "cc")


def expand(kind: str, state: dict[str, Any], x: np.ndarray) -> np.ndarray:
    """The basis at ``x``, of shape (columns, rows)."""
    if kind == "poly":
        return _polynomials(state, x)
    from scipy.interpolate import BSpline, CubicSpline

    knots = np.array(state["knots"])
    inside = np.clip(x, knots[0], knots[-1])
    x = inside if state["extrapolation"] == "clip" else x
    if kind == "bs":
        padded = np.pad(knots, state["degree"], mode="edge")
        basis = BSpline.design_matrix(x, padded, state["degree"], extrapolate=True).toarray().T
        return basis if state["complete"] else basis[1:]
    heights = np.eye(width(kind, state))
    if kind == "cc":
        return CubicSpline(knots, np.vstack([heights, heights[0]]), bc_type="periodic")(x).T
    spline = CubicSpline(knots, heights, bc_type="natural")
    return spline(inside).T + spline(inside, 1).T * (x - inside)


def _polynomials(state: dict[str, Any], x: np.ndarray) -> np.ndarray:
    if state["shifts"] is None:
        return np.cumprod(np.broadcast_to(x, (state["degree"], len(x))), axis=0)
    norms = state["norms"]
    columns = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
    for k, shift in enumerate(state["shifts"]):
        columns.append(((x - shift) * columns[-1] - norms[k] * columns[-2]) / norms[k + 1])
    return np.array(columns[2:])
