"""Independent proposals, evaluated many to a pass over the rows.

A large table is limited by the speed of memory. Proposals from the rung's Gaussian do not depend on
the chain's state, so they can be drawn ahead and share each chunk of rows while it is in the cache.
"""

from __future__ import annotations

import numpy as np

from fairbayes._kernels.density import Density, place
from fairbayes._kernels.jit import multiply, part
from fairbayes._kernels.scratch import BLOCK, POOL, POOLED, Scratch
from fairbayes._kernels.screen import screen_energy, screen_prefix
from fairbayes._kernels.table import table_energy

_CHUNK = 4 * BLOCK
_DISCOUNT = 0.35  # what a pooled evaluation costs, beside one that waits for memory


@part
def fill_pool(
    density: Density, mean: np.ndarray, root: np.ndarray, rng: np.random.Generator, scratch: Scratch
) -> None:
    """Each row of ``scratch.pool`` becomes x, ln base, energy, and its modelled cost."""
    m, pool, z, work = len(mean), scratch.pool, scratch.vectors[0], scratch.work[0]
    screen, longest = density.screen, 0
    for k in range(POOL):
        for j in range(m):
            pool[k, j] = rng.standard_normal()
        multiply(root, pool[k], z)
        for j in range(m):
            z[j] += mean[j]
        pool[k, m], pool[k, m + 1] = place(density, z, scratch), 0.0
        for j in range(len(scratch.theta)):
            scratch.pool_thetas[k, j] = scratch.theta[j]
        rows = screen_prefix(screen, scratch) if screen.cost else len(density.table.y)
        pool[k, m + 2] = _DISCOUNT * (rows * screen.cost if screen.cost else density.table.cost)
        longest = max(longest, rows)
    for first in range(0, longest, _CHUNK):
        for k in range(POOL):
            for j in range(len(scratch.theta)):
                scratch.theta[j] = scratch.pool_thetas[k, j]
            if screen.cost:
                last = min(first + _CHUNK, screen_prefix(screen, scratch))
                pool[k, m + 1] += screen_energy(screen, first, last, scratch)
            else:
                last = min(first + _CHUNK, longest)
                pool[k, m + 1] += table_energy(density.table, first, last, scratch)
    scratch.work[0], scratch.status[POOLED] = work, POOL
