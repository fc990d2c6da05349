"""Intervals for a fit's coefficients that allow for a set estimated from the rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairbayes._base import checks
from fairbayes._base.blas import one_blas_thread
from fairbayes._base.executors import ExecutorLike, Remote, check_executor
from fairbayes._base.progress import Bar
from fairbayes._base.rows import Rows, flat
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._convex.convex_set import ConvexSet, region_of
from fairbayes._convex.nearest import nearest
from fairbayes._convex.norms import at_one_radius
from fairbayes._convex.region import Region, intersection
from fairbayes._fitted.projecting import Obligations
from fairbayes._fitted.state import FitState, Recipe
from fairbayes._learning_rate.auto import auto_rate
from fairbayes._projection.replicates import Replicator, Resampler
from fairbayes._sampling import Target
from fairbayes.errors import ConstraintError, ParameterError, ProjectionError

_USUAL_COUNT = 200


def has_estimated_set(fit: FitState) -> bool:
    """Whether the draws' own quantiles leave out the uncertainty of a set built from rows."""
    projection = fit.projection
    return projection is not None and (bool(projection.notions) or projection.borrows_set)


def coefficient_intervals(
    fit: FitState,
    prob: float = 0.95,
    *,
    n_bootstrap: int = _USUAL_COUNT,
    executor: ExecutorLike = None,
    random_seed: Seed = 0,
    progressbar: bool = False,
) -> pd.DataFrame:
    """The work of ``Fit.intervals``."""
    prob, n_bootstrap = checks.fraction("prob", prob), checks.count("n_bootstrap", n_bootstrap)
    check_executor(executor)
    source, loss = fit.recipe.source, fit.recipe.loss
    source.require("give intervals")
    seed, draws = as_seed(random_seed), source.reported(flat(fit.theta), loss)
    ends = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    if has_estimated_set(fit):
        replicates = replicates_of(fit, prob, n_bootstrap, executor, seed, progressbar)
        ends = replicates.widened(ends, source.reported(replicates.points, loss))
    table = pd.DataFrame(
        {"estimate": draws.mean(axis=0), "lower": ends[0], "upper": ends[1]},
        index=pd.Index(fit.recipe.schema.design.names, name="coef"),
    )
    table.attrs["prob"] = prob
    return table


@dataclass(frozen=True, eq=False)
class Replicates:
    """Where the projected draws' mean might land on other rows, as a stack of thetas.

    The ``points`` are the estimate plus each move, and then minus each. They are read as so many
    equal ``parts``, and an interval leaves at most ``beyond`` of any part past each of its ends.
    """

    points: np.ndarray
    parts: int
    beyond: int

    def widened(self, ends: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The draws' own two ``ends`` for some quantities, given their ``values`` at the points."""
        parts = np.sort(np.split(values, self.parts), axis=1)
        lower, upper = parts[:, self.beyond].min(axis=0), parts[:, -1 - self.beyond].max(axis=0)
        # The bootstrap does not see what the prior leaves open, and the draws do.
        return np.array([np.minimum(ends[0], lower), np.maximum(ends[1], upper)])


def replicates_of(
    fit: FitState,
    prob: float,
    n_bootstrap: int | None = None,
    executor: ExecutorLike = None,
    seed: int = 0,
    progressbar: bool = False,
) -> Replicates:
    """The bootstrap of a fit with an estimated set; by default as large as ``prob`` needs."""
    least = math.ceil(round(prob / (1 - prob), 9))
    count = n_bootstrap or checks.count("n_bootstrap", max(least, _USUAL_COUNT))
    _check_repeatable(fit)
    if count < least:
        raise ParameterError(
            f"n_bootstrap is {count}, too few for prob={prob:g}. Pass at least {least}."
        )
    if (count, seed) not in fit.replicates:
        fit.replicates[count, seed] = _bootstrap(fit, count, executor, seed, progressbar)
    points = fit.replicates[count, seed]
    # A new move is within the k-th smallest with chance k / (count + 1). Failures count as largest.
    found, rank = len(points) // 2, math.ceil(round(prob * (count + 1), 9))
    if rank > found:
        raise ProjectionError(
            f"No set met the constraints in {count - found} of {count} replicates, "
            "so the intervals have no ends. Loosen the constraints, or lower prob."
        )
    # A cut's moves are skewed, and do not say on which side the truth lies. So both are covered.
    parts = 2 if Obligations.of_fit(fit).holds_rates else 1
    return Replicates(points, parts, max((found - rank + 1) // parts - 1, 0))


def _bootstrap(
    fit: FitState, count: int, executor: ExecutorLike, seed: int, progressbar: bool
) -> np.ndarray:
    # Threads share one BLAS setting, which a task that ends would give back too soon.
    with Bar(progressbar) as bar, one_blas_thread():
        bar.phase("Replicating the projection", count)
        shared = _prepare(fit, seed)
        if executor is None:
            moves = []
            for index in range(count):
                moves.append(_replicate(shared, index))
                bar.advance()
        else:
            moves = Remote(executor, shared).map(_replicate, range(count), bar.advance)
    points = _points(shared, np.array(moves))
    if fit.moving is None:
        return points
    return fit.moving.restored(points, np.tile(flat(fit.theta).mean(axis=0), (len(points), 1)))


def _check_repeatable(fit: FitState) -> None:
    assert fit.projection is not None
    fit.recipe.source.require("refit")
    fit.require_posterior("Repeating the projection")
    if fit.recipe.schema.design.wide is not None:
        raise ParameterError(
            "With so many levels, the draws are too few to show how each row moves the posterior, "
            "so the projection cannot be repeated. Use the formula without that grouping, with "
            "its column in clusters=."
        )
    if fit.projection.borrows_set:
        raise ParameterError(
            "This fit was projected onto another fit's convex_set, which cannot be built again "
            "from other rows, so its uncertainty is unknown. Project onto the notion itself."
        )
    if fit.projection.norm == "matrix":
        raise ParameterError(
            "Intervals repeat the projection, and a fit does not keep the matrix of its norm. "
            "Project with norm='posterior' or norm='euclidean'."
        )


@dataclass(frozen=True, eq=False)
class _Shared:
    """All that the replicates share. With ``split``, ``apart`` is the fit that the set receives."""

    replicator: Replicator
    truth: np.ndarray
    landed: np.ndarray
    apart: tuple[Resampler, Region] | None
    seed: int


def _prepare(fit: FitState, seed: int) -> _Shared:
    recipe, projection = fit.recipe, fit.projection
    assert projection is not None
    training = fit.rows_for("An interval that allows for the set's uncertainty")
    theta, projected, free = flat(fit.sample.theta), flat(fit.theta), recipe.loss.scale_free
    size, rng, people = theta.shape[1], np.random.default_rng([seed, 0]), fit.people
    landed = (at_one_radius(projected) if free else projected).mean(axis=0)
    target = Target(training.rows, recipe.loss, recipe.learning_rate, recipe.penalty)
    criterion, moving = fit.criterion, np.ones(size, dtype=bool)
    if fit.moving is not None and not projection.sets:
        moving = fit.moving.mask

    def resampler(target: Target, theta: np.ndarray) -> Resampler:
        """People's own effects bear on how rows move the draws, but not on the rows' gaps."""
        if people is None:
            return Resampler.of(target, criterion, theta, landed, rng)
        target = replace(target, rows=people.clustered(target.rows))
        found = Resampler.of(target, criterion, theta, landed, rng)
        rows = people.as_new(found.rows)
        return Resampler(
            replace(rows, X=rows.X[:, moving]), found.draws[:, moving], found.slopes[:, moving]
        )

    def region(convex_set: ConvexSet) -> Region:
        whole = region_of(convex_set, size)
        return whole if moving.all() else whole.pulled_back(np.eye(size)[:, moving])

    source, apart = resampler(target, theta), None
    # Fit.meet builds its set on the rows of the loss, even when others were set aside.
    if fit.sample.aside is not None and not projection.margins:
        assert training.aside is not None
        apart, theta = (source, region(projection.convex_set)), flat(fit.sample.aside)
        target = _aside_target(target, training.aside, recipe)
        source = resampler(target, theta)
    # Rows that have clusters are never thinned.
    rows, theta = target.rows if people is None else source.rows, theta[:, moving]
    fixed = intersection(list(map(region, projection.sets)), theta.shape[1])
    notions, margins = projection.notions, projection.margins
    replicator = Replicator(
        source, rows, criterion, theta, notions, margins, fixed, projection.norm
    )
    return _Shared(replicator, replicator.truth(), landed[moving], apart, seed)


def _aside_target(target: Target, aside: Rows, recipe: Recipe) -> Target:
    """The fit that built the set, at the rate that ``Model`` gave it, which is not stored."""
    rows, loss, rate = target.rows, target.loss, target.learning_rate
    if recipe.rate_source not in ("given", "auto"):
        raise ParameterError(
            "With split=, a calibrated fit does not keep the learning rate that its set was built "
            f"under. Make the Model again with learning_rate={rate:.4g}, and project that fit."
        )
    if recipe.rate_source == "auto":
        rate = auto_rate(rows if loss.scale_free else aside, loss, recipe.schema.design.owners)
    return replace(target, rows=aside, learning_rate=rate * rows.n / aside.n)


def _replicate(shared: _Shared, index: int) -> np.ndarray:
    """How far the projected draws' mean moves in one replicate; NaN if it has no set."""
    replicator, rng = shared.replicator, np.random.default_rng([shared.seed, 1, index])

    def change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        if not replicator.criterion.scale_free:
            return after - before
        turn = after / np.linalg.norm(after) - before / np.linalg.norm(before)
        return turn * np.linalg.norm(shared.landed)

    with one_blas_thread(), np.errstate(invalid="ignore"):
        weights, shift = replicator.source.draw(rng)
        try:
            move = change(shared.truth, replicator.anchor(weights, shift))
            if shared.apart is not None:
                # The set moves with the anchor, so only the shifts' difference remains.
                other, region = shared.apart
                centre = other.draws.mean(axis=0)
                points = np.array([centre, centre + other.draw(rng)[1] - shift])
                move += change(*nearest(points, region, replicator.norm, typical=other.draws))
        except (ConstraintError, ProjectionError):
            return np.full(len(shift), np.nan)
    return move


def _points(shared: _Shared, moves: np.ndarray) -> np.ndarray:
    """The estimate plus and minus each move that was found, within the user's own sets."""
    found, replicator = moves[np.isfinite(moves).all(axis=1)], shared.replicator
    if not len(found):
        return found
    points = shared.landed + np.vstack([found, -found])
    return nearest(points, replicator.fixed, replicator.norm, typical=replicator.source.draws)
