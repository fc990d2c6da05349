"""What the samplers' work costs, and how much of it a run may spend.

Costs are modelled nanoseconds, since a timing would break seeding. ``size`` is the number of
coordinates sampled.
"""

from __future__ import annotations

# The default settings may spend two modelled minutes over all chains. A large table gets a number
# of passes instead, because two minutes would buy it too few draws.
BUDGET = 120e9
BUDGET_PASSES = 20_000
# A round of proposals shares a pass over the table. Its work bounds the rows that it fetches, and
# the wait after Ctrl-C.
ROUND_WORK = 1e9
# The effective draws aimed at: well above LEAST_ESS, since autocorrelations are estimates.
WANTED_ESS = 1500


def full_read_cost(size: int) -> float:
    """Of a row that every proposal reads, in one matrix product."""
    return 6 + 0.05 * size


def drawn_read_cost(size: int) -> float:
    """Of a row that is drawn for one proposal."""
    return 60 + 1.2 * size


def proposal_cost(size: int) -> float:
    """Of a proposal before any row is read."""
    return 600 + 40 * size + 0.25 * size**2


def most_reads(rows: int, size: int) -> float:
    """Drawn rows that cost as much as a pass over them all."""
    return rows * (20 + size) / drawn_read_cost(size)


def independent_cost(rows: int, size: int, effective_draw: float) -> float:
    """Of a whole run, with about five passes over the rows and one more for each round."""
    moves = WANTED_ESS * effective_draw
    return moves + (5 + moves / ROUND_WORK) * rows * (40 + 2 * size + 0.07 * size**2)


def compiled_cost(rows: int, entries: float) -> float:
    """Of a whole run of the compiled moves, on rows with so many entries that are not 0.

    An effective draw takes about four passes. A second is added, so that no fit waits for the
    compiler to save less than that.
    """
    return 1e9 + 4 * WANTED_ESS * rows * (3 + 0.3 * entries)
