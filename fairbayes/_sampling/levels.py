"""Chains for a posterior in which one grouping has many levels."""

from __future__ import annotations

from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fairbayes._base.executors import ExecutorLike, Remote
from fairbayes._base.matrices import dense
from fairbayes._base.progress import Bar
from fairbayes._base.rows import Rows
from fairbayes._kernels.level_layout import (
    LevelPosterior,
    LevelQuadratic,
    LevelRows,
    LevelState,
    LevelTuning,
    make_work,
)
from fairbayes._kernels.levels import sweep_levels
from fairbayes._kernels.packed import Packed
from fairbayes._kernels.table import compiled_loss
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling.costs import BUDGET, BUDGET_PASSES, ROUND_WORK
from fairbayes._sampling.covariance import level_blocks
from fairbayes._sampling.diagnostics import effective_size
from fairbayes._sampling.effects import Approximation, find_modes, mode_log_odds
from fairbayes._sampling.target import Gaussian, Hierarchy, Target
from fairbayes._sampling.threads import LANES

# The pilot doubles its sweeps from the first number until it has seen the second of effective draws
# of every scale and of nine in ten of the rest, in at most so many rounds.
_FIRST_SWEEPS, _PILOT_ESS, _MOST_ROUNDS = 32, 50, 5
# The rest's step shrinks if a smaller share of its proposals is accepted.
_WANTED_ACCEPTANCE = 0.55
# One round changes a scale's proposal's spread by this factor at most.
_MOST_CHANGE = 3


def blocks_to_sweep(target: Target, prior: Hierarchy) -> np.ndarray | None:
    """The columns of the largest grouping, if these chains suit the posterior."""
    if target.penalised or not (
        Traits(target.loss).is_convex and isinstance(prior.common, Gaussian)
    ):
        return None
    X = target.rows.X
    if (blocks := level_blocks(X, prior.owners)) is None:
        return None
    # Where the rest are nearly as many, their one move mixes worse than the compiled moves do.
    return blocks if sparse.issparse(X) or 3 * blocks.size >= 2 * X.shape[1] else None


class _Hierarchical(NamedTuple):
    """A parameter that is its coefficients and their scales."""

    d: int
    n_scales: int
    mode_log_odds: float
    scale_free: bool = False


class TunedLevels(NamedTuple):
    tuning: LevelTuning
    autocorrelation_time: float
    cost: float  # modelled nanoseconds a sweep
    budget: float


@dataclass(frozen=True, eq=False)
class _Leg:
    """All that a worker, here or elsewhere, needs to run a part of one chain."""

    tuning: LevelTuning
    state: LevelState
    rng: np.random.Generator
    sweeps: int
    draws: int


def _run(posterior: LevelPosterior, leg: _Leg) -> tuple[np.ndarray, LevelState, float]:
    # The copies let a task that is run again start from the same place.
    state, rng = deepcopy((leg.state, leg.rng))
    out = np.empty((leg.draws, sum(part.size for part in state) + 2))
    given = Packed(posterior), Packed(leg.tuning), Packed(state)
    accepted = sweep_levels(*given, leg.sweeps, rng, Packed(make_work(posterior)), out)
    return out, state, accepted


class LevelChains:
    """A state is a row: theta, the scales, a 0 and the energy."""

    def __init__(
        self,
        target: Target,
        prior: Hierarchy,
        blocks: np.ndarray,
        chains: int,
        pool: Executor,
        executor: ExecutorLike,
        rng: np.random.Generator,
    ) -> None:
        assert isinstance(prior.common, Gaussian)
        modes = find_modes(target.rows, target.loss, target.learning_rate, prior, blocks)
        near = modes[0].widened()
        self.posterior = _lay_out(target, near, blocks)
        self.problem = _Hierarchical(len(near.theta), len(near.scales), mode_log_odds(modes))
        self.remote = Remote(pool, self.posterior)
        self.states: list[LevelState] = []
        self.tuned = self._tune(near, max(chains, LANES), rng)
        self.states, self._kept = self.states[:chains], np.empty((0, 0, 0))
        if executor is not None:
            self.remote = Remote(executor, self.posterior)

    @property
    def attrs(self) -> dict[str, str | float]:
        return {"sampler": "sweeps over levels", "rungs": 1, "rows_screened": 0.0}

    def advance(
        self, rng: np.random.Generator, bar: Bar, sweeps: int, tune: int, draws: int
    ) -> np.ndarray:
        chains, size = len(self.states), self.problem.d + self.problem.n_scales + 2
        step = max(1, int(ROUND_WORK / (chains * sweeps * self.tuned.cost)))
        kept = np.empty((chains, draws, size))
        self._kept = kept[:, :0]
        for done in [*range(-tune, 0, step), *range(0, draws, step)]:
            count = min(step, -done if done < 0 else draws - done)
            out = self._sweep(self.tuned.tuning, rng, sweeps, count)[0]
            if done >= 0:
                kept[:, done : done + count] = out
                self._kept = kept[:, : done + count]
            bar.advance(chains * count)
        return kept

    def draws_so_far(self) -> list[np.ndarray]:
        return list(self._kept)

    def parameters(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return points

    def _sweep(
        self, tuning: LevelTuning, rng: np.random.Generator, sweeps: int, draws: int
    ) -> tuple[np.ndarray, float]:
        pairs = zip(self.states, rng.spawn(len(self.states)), strict=True)
        legs = [_Leg(tuning, state, own, sweeps, draws) for state, own in pairs]
        outs, states, accepted = zip(*self.remote.map(_run, legs), strict=True)
        self.states = list(states)
        return np.array(outs), float(np.mean(accepted))

    def _tune(self, near: Approximation, count: int, rng: np.random.Generator) -> TunedLevels:
        """Start from the approximation, and fit the proposals to what the chains then do."""
        posterior, first = self.posterior, self.problem.d
        spreads = np.sqrt(np.diag(np.linalg.inv(near.information(near.rate))))
        tuning = LevelTuning(np.log(near.scales), spreads, 1.0)
        scales = near.prior.scales.within(
            np.exp(rng.normal(tuning.centres, spreads, (count, len(spreads))))
        )
        shapes = posterior.rest_places.shape, posterior.level_places.shape
        self.states = [LevelState(np.log(own), *map(rng.standard_normal, shapes)) for own in scales]
        for number in range(_MOST_ROUNDS):
            sweeps = _FIRST_SWEEPS * 2**number
            out, accepted = self._sweep(tuning, rng, 1, sweeps)
            logs = np.log(out[:, sweeps // 4 :, first:-2] / posterior.width)
            limits = tuning.spreads / _MOST_CHANGE, tuning.spreads * _MOST_CHANGE
            step = tuning.step * np.clip(accepted / _WANTED_ACCEPTANCE, 0.3, 1.3)
            spreads = np.clip(logs.std(axis=(0, 1)), *limits)
            tuning = LevelTuning(logs.mean(axis=(0, 1)), spreads, min(float(step), 1.0))
            least = effective_size(logs).min()
            if len(posterior.rest_places):
                rest = effective_size(out[:, sweeps // 4 :, posterior.rest_places])
                least = min(least, np.quantile(rest, 0.1))
            if number and least > _PILOT_ESS:
                break
        cost = _cost(posterior)
        time = count * logs.shape[1] / least
        return TunedLevels(tuning, float(time), cost, max(BUDGET, BUDGET_PASSES * cost))


def _cost(posterior: LevelPosterior) -> float:
    rows, scales = posterior.rows, len(posterior.tables.spreads)
    (terms, levels), sizes = posterior.level_places.shape, np.diff(posterior.quadratic.link_starts)
    factor = (
        terms * (10 * terms * levels + sizes @ sizes / 2) + len(posterior.rest_places) ** 3 / 12
    )
    placing = (3 + terms) * len(rows.y) + len(rows.column_values) / 2 + terms * sizes.sum()
    return float((4 + scales) * placing + scales * factor + 40 * terms * levels)


def _lay_out(target: Target, near: Approximation, blocks: np.ndarray) -> LevelPosterior:
    prior, common = near.prior, near.common
    rest, first = np.setdiff1d(np.arange(len(near.theta)), blocks), len(common.mean)
    return LevelPosterior(
        rows=_rows(target.rows, target.loss, blocks, rest),
        quadratic=_quadratic(near, blocks, rest),
        rate=float(target.learning_rate),
        mean=np.array(common.mean, np.float64),
        precision=common.precision,
        width=float(prior.width),
        tables=prior.scales.tables,
        rest_owners=prior.owners[rest[first:] - first].astype(np.int64),
        term_owners=prior.owners[blocks[:, 0] - first].astype(np.int64),
        rest_places=rest.astype(np.int64),
        level_places=blocks.astype(np.int64),
    )


def _rows(rows: Rows, loss: Loss, blocks: np.ndarray, rest: np.ndarray) -> LevelRows:
    X, count = sparse.csr_array(rows.X), blocks.shape[1]
    levels, predictors = np.full(len(rows), count), np.zeros((len(blocks), len(rows)))
    for predictor, columns in zip(predictors, blocks, strict=True):
        where, own, values = sparse.find(X[:, columns])
        levels[where], predictor[where] = own, values
    order = np.argsort(levels, kind="stable")
    order = order[rows.weights[order] > 0]
    kind, shape, weights, constant = compiled_loss(loss, rows.y[order], rows.weights[order])
    # A column that is mostly filled is held whole, and is then read without its indices.
    design = sparse.csc_array(X[order][:, rest])
    is_whole = np.diff(design.indptr) > len(order) / 4
    entries = [
        (np.arange(len(order)), dense(design[:, [j]]).ravel())
        if is_whole[j]
        else (design.indices[start:stop], design.data[start:stop])
        for j, (start, stop) in enumerate(zip(design.indptr, design.indptr[1:], strict=False))
    ]
    return LevelRows(
        kind=kind,
        shape=shape,
        constant=constant,
        y=rows.y[order].astype(np.float64),
        weights=weights,
        offset=np.zeros(len(order)) if rows.offset is None else rows.offset[order],
        starts=np.searchsorted(levels[order], np.arange(count + 1)).astype(np.uint64),
        levels=levels[order].astype(np.uint32),
        predictors=np.ascontiguousarray(predictors[:, order]),
        column_starts=np.cumsum([0, *(len(where) for where, _ in entries)]).astype(np.int64),
        column_rows=np.concatenate([[], *(where for where, _ in entries)]).astype(np.uint32),
        column_values=np.concatenate([[], *(values for _, values in entries)]),
    )


def _quadratic(near: Approximation, blocks: np.ndarray, rest: np.ndarray) -> LevelQuadratic:
    curvature, common = sparse.csr_array(near.rate * near.hessian), near.common
    pulls, first = curvature @ near.theta - near.rate * near.gradient, len(common.mean)
    among = dense(curvature[rest][:, rest])
    among[:first, :first] += common.precision
    pulls[:first] += common.precision @ common.mean
    links = [curvature[columns][:, rest] for columns in blocks]
    pattern = sparse.csr_array(sum(map(abs, links))).sorted_indices()
    levels = np.repeat(np.arange(blocks.shape[1]), np.diff(pattern.indptr))
    return LevelQuadratic(
        within=np.array([[curvature[a][:, b].diagonal() for b in blocks] for a in blocks]),
        pulls=pulls[blocks],
        link_starts=pattern.indptr.astype(np.uint64),
        link_levels=levels.astype(np.uint32),
        link_columns=pattern.indices.astype(np.uint32),
        links=np.array([dense(one)[levels, pattern.indices] for one in links]),
        among=among,
        rest_pulls=pulls[rest],
    )
