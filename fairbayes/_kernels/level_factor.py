"""The Cholesky factor of the quadratic and the prior: of each level, and then of the rest."""

from __future__ import annotations

import numpy as np

from fairbayes._kernels.jit import part, squared_norm
from fairbayes._kernels.level_layout import (
    LevelPosterior,
    LevelWork,
)
from fairbayes._kernels.scales import look_up


@part
def copy_into(values: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(values)):
        out[i] = values[i]


@part
def solve_levels(roots: np.ndarray, vectors: np.ndarray) -> None:
    """vectors = L^-1 vectors, for each level's L."""
    for term in range(len(roots)):
        own = vectors[term]
        for other in range(term):
            for level in range(roots.shape[2]):
                own[level] -= roots[term, other, level] * vectors[other, level]
        for level in range(roots.shape[2]):
            own[level] *= roots[term, term, level]


@part
def solve_rest(root: np.ndarray, vector: np.ndarray) -> None:
    for i in range(len(vector)):
        known = 0.0
        for j in range(i):
            known += root[i, j] * vector[j]
        vector[i] = (vector[i] - known) / root[i, i]


@part
def factorise_levels(posterior: LevelPosterior, slot: int, work: LevelWork) -> float:
    """For a slot's scales. Returns the terms of the log density that depend on them alone."""
    quadratic, tables, spreads = posterior.quadratic, posterior.tables, work.spreads[slot]
    roots, links, base = work.roots[slot], work.links[slot], 0.0
    for k in range(len(spreads)):
        log = work.logs[slot, k]
        spreads[k] = posterior.width * np.exp(log)
        base += look_up(tables, k, log)[0] if tables.spreads[k] else log - 0.5 * np.exp(2.0 * log)
    for term in range(len(roots)):
        prior = spreads[posterior.term_owners[term]] ** -2.0
        for other in range(term + 1):
            own = roots[term, other]
            copy_into(quadratic.within[term, other], own)
            for earlier in range(other):
                for level in range(len(own)):
                    own[level] -= roots[term, earlier, level] * roots[other, earlier, level]
            if other < term:
                for level in range(len(own)):
                    own[level] *= roots[other, other, level]
        own = roots[term, term]
        for level in range(len(own)):  # Only rounding could make the rows' part negative.
            own[level] = 1.0 / np.sqrt(prior + max(own[level], 0.0))
        for first in range(0, len(own), 8):  # One logarithm serves several.
            product = 1.0
            for level in range(first, min(first + 8, len(own))):
                product *= own[level] * np.sqrt(prior)
            base += np.log(product)
        copy_into(quadratic.pulls[term], work.shifts[slot, term])
        for at in range(links.shape[1]):
            level, link = quadratic.link_levels[at], quadratic.links[term, at]
            for other in range(term):
                link -= roots[term, other, level] * links[other, at]
            links[term, at] = link * own[level]
    solve_levels(roots, work.shifts[slot])
    return base + _factorise_rest(posterior, slot, work)


@part
def _factorise_rest(posterior: LevelPosterior, slot: int, work: LevelWork) -> float:
    """The Cholesky factor of what the levels leave of the rest's precision."""
    quadratic, common = posterior.quadratic, len(posterior.mean)
    root, shift, columns = work.rest_root[slot], work.rest_shift[slot], quadratic.link_columns
    copy_into(quadratic.rest_pulls, shift)
    for i in range(len(root)):
        copy_into(quadratic.among[i], root[i])
    for term in range(len(posterior.term_owners)):
        links, shifts = work.links[slot, term], work.shifts[slot, term]
        for level in range(len(shifts)):
            start, stop = quadratic.link_starts[level], quadratic.link_starts[level + 1]
            at = start
            while at != stop:  # Vectorising a handful of scatters would only slow them down.
                i, link, other = columns[at], links[at], start
                shift[i] -= link * shifts[level]
                at += np.uint64(1)
                while other != at:
                    root[i, columns[other]] -= link * links[other]
                    other += np.uint64(1)
    base = 0.0
    for i in range(len(root)):
        for j in range(i):
            known = 0.0
            for m in range(j):
                known += root[i, m] * root[j, m]
            root[i, j] = (root[i, j] - known) / root[j, j]
        left = max(root[i, i] - squared_norm(root[i], i), 1e-14 * quadratic.among[i, i])
        spread = 1.0 if i < common else work.spreads[slot, posterior.rest_owners[i - common]]
        root[i, i] = np.sqrt(left + (i >= common) / spread**2)
        base -= np.log(root[i, i] * spread)
    solve_rest(root, shift)
    return base


@part
def colour_levels(roots: np.ndarray, vectors: np.ndarray) -> None:
    """vectors = L^-T vectors, for each level's L."""
    for term in range(len(roots) - 1, -1, -1):
        own = vectors[term]
        for other in range(term + 1, len(roots)):
            for level in range(roots.shape[2]):
                own[level] -= roots[other, term, level] * vectors[other, level]
        for level in range(roots.shape[2]):
            own[level] *= roots[term, term, level]
