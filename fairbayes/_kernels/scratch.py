"""The working memory of one thread, so that kernels allocate nothing."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

BLOCK = 512  # rows at a time: their scores stay in the first-level cache
POOL = 32  # proposals drawn ahead
# A point that is being evaluated has a slot: this one, or 1 to POOL for a proposal drawn ahead.
OWN = 0
MOST_POOLED_PATTERNS = 8192
# Places in Scratch.status. POOLED counts the proposals left, and is -1 when none are drawn ahead.
STOP, DONE, HOOK, POOLED = range(4)
LOG_BASE, ENERGY, RATE, RADIUS, ANSWERED = range(5)  # places in Scratch.message


class Scratch(NamedTuple):
    theta: np.ndarray  # the coefficients, then a 1 for the offset
    gradient: np.ndarray
    lifted: np.ndarray
    scores: np.ndarray
    dense_thetas: np.ndarray  # by slot
    pattern_scores: np.ndarray  # by slot
    sums: np.ndarray  # a gradient, by column of the tiles
    pattern_slopes: np.ndarray
    positives: np.ndarray
    rates: np.ndarray
    local: np.ndarray
    local32: np.ndarray  # by slot
    scores32: np.ndarray
    vectors: np.ndarray  # five points, for the moves
    work: np.ndarray  # modelled nanoseconds so far, and rows read by the screen
    status: np.ndarray  # how other threads stop a kernel and follow it, and the hook's address
    message: np.ndarray  # to and from the hook
    hook_gradient: np.ndarray
    pool: np.ndarray
    pool_thetas: np.ndarray
    factors: np.ndarray  # the warp's Cholesky factor, and the slopes in its entries
    factored: np.ndarray  # its log scales, their precisions, its rate and its log Jacobian
    solved: np.ndarray  # five vectors in the factor's order


def make_scratch(d: int, size: int, patterns: int, cells: int, scales: int, factor: int) -> Scratch:
    """Scratch space for ``d`` coefficients, in a chart with ``size`` coordinates.

    Of those, ``scales`` belong to group effects, whose warp has a factor of ``factor`` entries.
    """

    def zeros(length: int, dtype: type = np.float64) -> np.ndarray:
        # The margins keep two threads' small arrays off each other's cache lines.
        return np.zeros(length + 64, dtype)[32 : 32 + length]

    def slots(length: int, dtype: type = np.float64, count: int = 1 + POOL) -> np.ndarray:
        return zeros(count * length, dtype).reshape(count, length)

    theta = zeros(d + 1)
    theta[d] = 1.0
    factored = zeros(2 * scales + 2)
    factored[:] = np.nan
    return Scratch(
        theta=theta,
        gradient=zeros(d + 1),
        lifted=zeros(d + 1),
        scores=zeros(BLOCK),
        dense_thetas=slots(d + 1),
        pattern_scores=slots(patterns, count=1 + POOL * (patterns <= MOST_POOLED_PATTERNS)),
        sums=zeros(d + 1),
        pattern_slopes=zeros(patterns),
        positives=zeros(cells),
        rates=zeros(cells),
        local=zeros(d + 1),
        local32=slots(d + 1, np.float32),
        scores32=zeros(BLOCK, np.float32),
        vectors=zeros(5 * size).reshape(5, size),
        work=zeros(2),
        status=zeros(4, np.int64),
        message=zeros(5),
        hook_gradient=zeros(d),
        pool=np.zeros((POOL, size + 4)),
        pool_thetas=np.zeros((POOL, d + 1)),
        factors=slots(factor, count=2),
        factored=factored,
        solved=slots(size - scales, count=5),
    )
