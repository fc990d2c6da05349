"""Chains of the compiled moves, each on its ladder of rates, with the pilot's frozen tuning."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fairbayes._base.blas import one_blas_thread
from fairbayes._base.executors import ExecutorLike, Remote
from fairbayes._base.progress import Bar
from fairbayes._kernels.moves import Ladder
from fairbayes._sampling.pilot import TunedLadder
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.threads import Threads, Worker


@dataclass(frozen=True, eq=False)
class _Segment:
    """A stretch of one chain: all that a worker, here or elsewhere, needs to run it."""

    states: np.ndarray
    rng: np.random.Generator
    sweeps: int
    tune: int
    draws: int


class _SegmentDraws(NamedTuple):
    draws: np.ndarray  # fewer than were asked for, if the worker was stopped
    states: np.ndarray
    rows_screened: float


def _run_segment(ladder: Ladder, worker: Worker, segment: _Segment) -> _SegmentDraws:
    states = segment.states[None].copy()
    out = worker.advance(ladder, states, segment.rng, segment.sweeps, segment.tune + segment.draws)[
        0
    ]
    return _SegmentDraws(out[0, segment.tune : worker.done, 0], states[0], worker.scratch.work[1])


def _run_segment_remotely(shared: tuple[Problem, Ladder], segment: _Segment) -> _SegmentDraws:
    # The copy lets a task that is run again start from the same random state.
    with one_blas_thread():
        return _run_segment(shared[1], Worker(shared[0]), deepcopy(segment))


class TemperedChains:
    def __init__(
        self, threads: Threads, tuned: TunedLadder, chains: int, executor: ExecutorLike
    ) -> None:
        self.threads, self.tuned, self.problem = threads, tuned, threads.problem
        self.remote = None if executor is None else Remote(executor, (self.problem, tuned.ladder))
        self.states, self.rows_screened = list(tuned.starts[:chains]), 0.0
        threads.futures = []

    @property
    def attrs(self) -> dict[str, str | float]:
        rungs = len(self.tuned.rungs)
        name = "parallel tempering" if rungs > 1 else "preconditioned Metropolis-HMC"
        return {"sampler": name, "rungs": rungs, "rows_screened": float(self.rows_screened)}

    def advance(
        self, rng: np.random.Generator, bar: Bar, sweeps: int, tune: int, draws: int
    ) -> np.ndarray:
        segments = [
            _Segment(states, own, sweeps, tune, draws)
            for states, own in zip(self.states, rng.spawn(len(self.states)), strict=True)
        ]
        if self.remote is None:
            self.threads.watch = lambda: bar.reach(sum(w.done for w in self.threads.workers))
            results = self.threads.map(partial(_run_segment, self.tuned.ladder), segments)
        else:
            results = self.remote.map(
                _run_segment_remotely, segments, partial(bar.advance, tune + draws)
            )
        self.states = [result.states for result in results]
        self.rows_screened += sum(result.rows_screened for result in results)
        return np.array([result.draws for result in results])

    def draws_so_far(self) -> list[np.ndarray]:
        return [future.result().draws for future in self.threads.futures]

    def parameters(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return to_coefficients(self.problem, points, rng)


def to_coefficients(problem: Problem, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    theta = problem.to_theta(z, rng)
    return theta if problem.general is None else problem.general.coefficients(theta)
