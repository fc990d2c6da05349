"""Independent proposals, evaluated many to a pass over the rows.

A large table is limited by the speed of memory. Proposals from the rung's Gaussian do not depend on
the chain's state, so they can be drawn ahead and share each chunk of rows while it is in the cache.
"""

from __future__ import annotations

import numpy as np

from fairbayes._kernels.density import LIFT_COST, Density, place
from fairbayes._kernels.jit import multiply, part
from fairbayes._kernels.scratch import POOL, POOLED, Scratch
from fairbayes._kernels.screen import screen_energy, screen_prefix, screen_prepare
from fairbayes._kernels.table import table_energy, table_prepare
from fairbayes._kernels.tiles import block_rows
from fairbayes._kernels.warp import Warp

_DISCOUNT = 0.35  # what a pooled evaluation costs, beside one that waits for memory


@part
def fill_pool(
    density: Density,
    warp: Warp | None,
    mean: np.ndarray,
    root: np.ndarray,
    rng: np.random.Generator,
    scratch: Scratch,
) -> None:
    """Each row of ``scratch.pool`` becomes x, ln base, energy, its modelled cost and its rows."""
    m, pool, z, work = len(mean), scratch.pool, scratch.vectors[0], scratch.work[0]
    screen, table, longest = density.screen, density.table, 0
    for k in range(POOL):
        for j in range(m):
            pool[k, j] = rng.standard_normal()
        multiply(root, pool[k], z)
        for j in range(m):
            z[j] += mean[j]
        pool[k, m], pool[k, m + 1] = place(density, warp, z, scratch), 0.0
        for j in range(len(scratch.theta)):
            scratch.pool_thetas[k, j] = scratch.theta[j]
        if screen.cost:
            screen_prepare(screen, 1 + k, scratch)
            rows = screen_prefix(screen, 1 + k, 1.0, scratch)
        else:
            table_prepare(table, 1 + k, scratch)
            rows = len(table.y)
        cost = rows * screen.cost if screen.cost else table.cost
        pool[k, m + 2], pool[k, m + 3] = LIFT_COST * density.lift.size + _DISCOUNT * cost, rows
        longest = max(longest, rows)
    block = block_rows(screen.tiles) if screen.cost else block_rows(table.dense)
    for first in range(0, longest, block):
        for k in range(POOL):
            last = min(first + block, int(pool[k, m + 3]))
            if screen.cost:
                theta = scratch.pool_thetas[k]
                pool[k, m + 1] += screen_energy(screen, 1 + k, theta, first, last, scratch)
            else:
                pool[k, m + 1] += table_energy(table, 1 + k, first, last, scratch)
    scratch.work[0], scratch.status[POOLED] = work, POOL
