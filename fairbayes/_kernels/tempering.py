"""Non-reversible parallel tempering (Syed et al., 2022). One rung makes it a plain chain."""

from __future__ import annotations

import numpy as np

from fairbayes._kernels.density import Density
from fairbayes._kernels.jit import kernel
from fairbayes._kernels.moves import Ladder, move
from fairbayes._kernels.scratch import DONE, POOL, POOLED, STOP, Scratch
from fairbayes._kernels.warp import Warp


@kernel
def advance(
    density: Density,
    warp: Warp | None,
    ladder: Ladder,
    states: np.ndarray,
    sweeps: int,
    rng: np.random.Generator,
    scratch: Scratch,
    tally: np.ndarray,
    out: np.ndarray,
) -> None:
    """Run each replica set in ``states`` (sets, rungs, state) for ``sweeps`` sweeps a stored draw.

    ``out`` (sets, draws, kept rungs, state) receives the last rungs, the coldest at the end.
    """
    rungs, last = states.shape[1], states.shape[2] - 1
    skipped = rungs - out.shape[2]
    is_long = len(states) * out.shape[1] * sweeps >= POOL
    scratch.status[POOLED] = 0 if density.pooled and rungs == 1 and is_long else -1
    for replica in range(len(states)):
        for draw in range(out.shape[1]):
            phase = int(2 * rng.random())
            for sweep in range(sweeps):
                for rung in range(rungs):
                    move(
                        density,
                        warp,
                        ladder,
                        rung,
                        states[replica, rung],
                        rng,
                        scratch,
                        tally[rung],
                    )
                if scratch.status[STOP]:
                    return
                # Even and odd pairs take turns, which carries states along the ladder.
                for hot in range((sweep + phase) % 2, rungs - 1, 2):
                    drop = states[replica, hot + 1, last] - states[replica, hot, last]
                    gain = (ladder.rates[hot + 1] - ladder.rates[hot]) * drop
                    if gain > -rng.standard_exponential():
                        for j in range(last + 1):
                            held = states[replica, hot, j]
                            states[replica, hot, j] = states[replica, hot + 1, j]
                            states[replica, hot + 1, j] = held
            for rung in range(skipped, rungs):
                for j in range(last + 1):
                    out[replica, draw, rung - skipped, j] = states[replica, rung, j]
            scratch.status[DONE] += 1
