"""Chains whose proposals are all drawn ahead, and scored together with NumPy.

A proposal carries an unbiased estimate of its density, which it keeps for as long as it is the
chain's state. Metropolis-Hastings on such estimates has the exact posterior as its limit (Andrieu
and Roberts, 2009). Nothing about a proposal depends on the chain, so one pass over the table
fetches the rows for thousands of them.
"""

from __future__ import annotations

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from fairbayes._base.blas import one_blas_thread
from fairbayes._base.executors import ExecutorLike, Remote
from fairbayes._base.progress import Bar
from fairbayes._sampling.blocks import Blocks
from fairbayes._sampling.costs import ROUND_WORK
from fairbayes._sampling.expansion import Expansion, Subsample
from fairbayes._sampling.proposals import TunedProposals


def _round_moves(size: int, cost: float) -> int:
    return int(ROUND_WORK / max(cost, 250 * size))


class _Plain(NamedTuple):
    """A parameter that is its coefficients and no more."""

    d: int
    n_scales: int = 0
    scale_free: bool = False
    mode_log_odds: float = np.inf


def _score(expansion: Expansion, task: tuple[np.ndarray, np.ndarray, Subsample]) -> np.ndarray:
    with one_blas_thread():
        return expansion.energy(*task)


def _walk(held: float, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The state after each proposal: 0 for the one held, k for the k-th. All are log weights."""
    state, path = 0, []
    allowances = rng.standard_exponential(len(weights)).tolist()
    for k, (weight, allowance) in enumerate(zip(weights.tolist(), allowances, strict=True), 1):
        if weight + allowance > held:
            state, held = k, weight
        path.append(state)
    return np.array(path)


class IndependentChains:
    """A state is a row: the point u, then its log weight, then the energy."""

    def __init__(
        self, blocks: Blocks, tuned: TunedProposals, pool: Executor, executor: ExecutorLike
    ) -> None:
        self.blocks, self.tuned = blocks, tuned
        self.problem = _Plain(len(tuned.proposal.mean))
        self.remote = Remote(pool if executor is None else executor, tuned.expansion)
        self.states: list[np.ndarray] = []
        self._pieces: list[list[np.ndarray]] = []

    @property
    def attrs(self) -> dict[str, str | float]:
        how = "subsampled " if self.tuned.expansion.masses.any() else ""
        return {"sampler": f"{how}independence sampler", "rungs": 1, "rows_screened": 0.0}

    def advance(
        self, rng: np.random.Generator, bar: Bar, sweeps: int, tune: int, draws: int
    ) -> np.ndarray:
        chains, moves = len(self.tuned.starts[0]), sweeps * (tune + draws)
        fitting = self.blocks.most_fetched / 2 / (self.tuned.reads or 1e-9)
        step = int(min(_round_moves(self.problem.d, self.tuned.cost), fitting)) // chains or 1
        self._pieces = []
        for done in range(0, moves, step):
            count = min(step, moves - done)
            numbers = np.arange(done, done + count) + 1
            is_kept = (numbers % sweeps == 0) & (numbers > tune * sweeps)
            pieces = []
            for chain, states in enumerate(self._propose(rng, bar, chains, count, count / sweeps)):
                path = _walk(states[0, -2], states[1:, -2], rng)
                self.states[chain] = states[path[-1]].copy()
                pieces.append(states[path[is_kept]])
            self._pieces.append(pieces)
        return np.concatenate(self._pieces, axis=1)

    def _propose(
        self, rng: np.random.Generator, bar: Bar, chains: int, count: int, progress: float
    ) -> list[np.ndarray]:
        """For each chain, its state and then ``count`` proposals."""
        tuned, expansion = self.tuned, self.tuned.expansion
        proposed = [tuned.proposal.draw(rng, count) for _ in range(chains)]
        if not self.states:  # the starts are scored with the first proposals
            proposed = [
                (np.vstack([start, u]), np.r_[density, densities])
                for start, density, (u, densities) in zip(*tuned.starts, proposed, strict=True)
            ]
        u, densities = map(np.array, zip(*proposed, strict=True))
        means = np.array([expansion.expected_reads(own) for own in u])
        is_far = means >= expansion.most_reads
        reads = rng.poisson(np.where(is_far, 0, means))
        tasks = zip(u, reads, expansion.draw(self.blocks, reads.sum(axis=1), rng), strict=True)
        energies = np.array(self.remote.map(_score, tasks, lambda: bar.advance(progress)))
        if is_far.any():
            energies[is_far] = expansion.exact_energy(self.blocks, u[is_far])
        priors = np.array([tuned.prior.at(own) for own in u])
        weights = -expansion.whitening.rate * energies - priors - densities
        scored = list(np.dstack([u, weights, energies]))
        if self.states:
            return [np.vstack(pair) for pair in zip(self.states, scored, strict=True)]
        self.states = [states[0] for states in scored]
        return scored

    def draws_so_far(self) -> list[np.ndarray]:
        return list(np.concatenate(self._pieces, axis=1)) if self._pieces else []

    def parameters(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        whitening = self.tuned.expansion.whitening
        return whitening.centre + points @ whitening.root.T
