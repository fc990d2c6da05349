"""The numbers that steer the pilot and set the length of a run, in the order of their use.

Every move is accepted or rejected on the real density, so none of these changes the distribution
that the chains converge to. They decide how soon, and at what cost. A value with no source is
empirical, and its comment says what it trades off.

``size`` is the number of coordinates sampled. Costs are modelled nanoseconds, since a timing would
break seeding. A memory is the number of moves that it takes to forget a state.
"""

from __future__ import annotations

import numpy as np

# ---- Costs and budgets ----

# The default settings may spend two modelled minutes over all chains. A large table gets a number
# of passes instead, because two minutes would buy it too few draws.
PATIENCE = 120e9
PATIENCE_PASSES = 20_000

# ---- Independent proposals for a smooth loss (proposals.py, expansion.py, independent.py) ----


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


def forecast_rows(rows: int, size: int) -> float:
    """A sample of so many gives the first guess at the mode, and at the cost of a move."""
    return max(4000, 100 * size, min(rows / 30, 100_000))


# The memory that is assumed until proposals have been tried, on so many of them.
FORECAST_MEMORY = 2.0
TRIAL_PROPOSALS = 1000
# A longer memory than this comes from a few large weights, and so may be far longer than it looks.
MOST_MEMORY = 6
# Without the compiled moves to turn to. It bounds the rows that are fetched to about 300 MB.
MOST_MOVE_COST = 1e7
# Up to so many rows are all read in full, since that takes no time to speak of.
WHOLE_ROWS = 1000
# A Newton step of fewer posterior deviations than this lands near enough, and needs no check.
LAST_NEWTON_STEP = 3
MOST_NEWTON_PASSES = 30


def usual_radius(size: int) -> float:
    """A proposal's distance from the centre, in deviations, with some allowance for the tails."""
    return float(np.sqrt(size + 4))


def most_reach(size: int) -> float:
    """Of a light row. Higher leaves fewer heavy rows, but the bound grows exponentially with it."""
    return 2 / (np.sqrt(size) + 3)


# The shares of the proposals that are plain, stretched along one coefficient, and spread in all.
PROPOSAL_SHARES = (0.8, 0.15, 0.05)
PROPOSAL_STRETCH = 2.0
# A direction is bent if, so many deviations along it, the log density has fallen by a multiple of
# a Gaussian's fall whose logarithm is beyond the misfit. Less gives more bends, each at a cost.
BEND_PROBE = 3.0
BEND_MISFIT = 0.2
# The Gaussian keeps this share of a bend, since off the line a cliff may lie elsewhere.
UNBENT_SHARE = 0.04
# The rows among which directions to bend are sought, beside the coefficients' own.
FARTHEST_ROWS = 1000


def proposal_spread(size: int) -> float:
    """In many dimensions, a Gaussian that is much wider shares no points with the posterior."""
    return 1 + 2 / np.sqrt(size)


# A round of proposals shares a pass over the table. Its work bounds the rows that it fetches, and
# the wait after Ctrl-C.
ROUND_WORK = 1e9


def round_moves(size: int, cost: float) -> int:
    return int(ROUND_WORK / max(cost, 250 * size))


# ---- The guide and the blur of a 0-1 loss (problem.py) ----


def guide_rows(coefficients: int) -> int:
    """The guide only aims the chart and the start, so a subsample will do. More aim it better."""
    return max(4000, 700 * coefficients)


# A blur's width needs only a rough spread, so it is taken from about this many points and rows.
BLUR_POINTS = 48
BLUR_ROWS = 1000
# The blur, as a share of the scores' spread. Wider gives a smoother force, but a less true one.
BLUR_SHARE = 0.2


def boundary_rows(rows: int) -> int:
    """The rows nearest the boundary, the ones that flip, and enough of them for a median."""
    return max(5, rows // 20)


# ---- A wide category (modes.py) ----

# From so many coefficients, a dense matrix can cost a move more than the rows do. A sparse factor
# takes its place if it has under this share of the entries.
SPARSE_SIZE = 120
SPARSE_SHARE = 0.15

# ---- The approximation for group effects (effects.py) ----

# Scales begin at this share of their prior's width: large enough to let the effects show.
FIRST_SCALE = 0.3
# With many tied outcomes at a kink, scales near 0 are another mode, which is sought from here.
TIED_SCALE = 1e-3
# Two starts have found two modes if a scale's logarithms differ by this. The lesser is ignored if
# it trails by so much in logarithms: the bounds that weigh them can be out by several.
MODES_APART = 1.5
RIVAL_LEAD = 10
# They have settled when a step changes no logarithm by this much, a small part of its own spread.
SETTLED = 0.02
# Steps on one quadratic, which read no rows, and rounds of them. It is only a start.
SCALE_STEPS = 8
SCALE_ROUNDS = 25
# All rows' quadratics change at once, which would overshoot if each went the whole way.
DAMPING = 0.6
# One quadratic is trusted to change a scale by this factor at most.
SCALE_REACH = 2
# And to move a coefficient by this many of its deviations.
THETA_REACH = 3
# The quadratics are then fitted this many deviations up a scale's logarithm, with a step on the way
# for each so much of one deviation.
PLAUSIBLE_DEVIATIONS = 2.0
WIDENING_STEP = 0.12

# ---- The start (start.py) ----


def population(size: int) -> int:
    """Enough points to estimate a covariance, and capped because every stage moves them all."""
    return 4 * min(max(40, 2 * size), 128)


def annealing_passes(size: int) -> float:
    """A forecast of annealing's evaluations: stages, times points, times moves a stage."""
    return (6 + 4 * np.sqrt(size)) * population(size) * (8 + size)


# Annealing from the prior can find several modes, so it is preferred while it costs under this.
ANNEALING_BUDGET = 8e9
# A Gaussian's median and one deviation either side. Quantiles exist for heavy tails too.
SPREAD_QUANTILES = (0.16, 0.5, 0.84)
# Draws that stand in for a distribution's spread. More are steadier, and slower to screen.
SKETCH_DRAWS = 200
# A start at the final rate needs no population, only points for the chains to begin from.
DIRECT_STARTS = 16
# Skew fades as rows grow. Beyond this many a coordinate, the pass that corrects it is saved.
SKEW_ROWS = 10_000


def smooth_rate(rows: float) -> float:
    """The rate that narrows a 0-1 posterior to n^(-1/3), the scale at which its risk is rough."""
    return rows ** (-1 / 3)


# The blurred 0-1 mode is sought with a wider blur than the force's, to smooth local optima away.
SEARCH_BLUR = 3
# The search works in posterior deviations and only gives a start, so it may stop early.
SEARCH_ITERATIONS = 60
SEARCH_GRADIENT = 0.05
# Prior draws that estimate the mass away from that mode. Each costs a pass over the rows.
FAR_DRAWS = 32
# A draw within size + this of the mode's median tempered energy is in the mode, and is no rival.
MODE_DEPTH = 5
# Both masses are rough, so the mode must lead by this much in logarithms: a factor of 20.
MODE_LEAD = 3

# ---- Annealing (annealing.py) ----

# The share of the population that a rise in rate leaves effective. Higher takes more stages.
KEPT_SHARE = 0.5
# Rises are tried on a grid of halvings of the rate that is left: finely at first, and then
# coarsely, almost to the smallest float.
FINE_HALVINGS, FINE_SPACING = 16, 0.125
MOST_HALVINGS, COARSE_SPACING = 1000, 0.5
# Log weights that span less than this are nearly equal by the fine grid's end, so it is enough.
FINE_RANGE = 1e4
# A rise may stretch by this factor to reach the final rate, which saves a tiny last stage.
LAST_STRETCH = 1.15
# Each stage that is stuck, or beyond this count, adds HURRY to the least relative rise in rate.
# That ends the path, at the price of a population that follows it less well.
PATIENT_STAGES = 150
HURRY = 0.1
# Once annealing has spent this share of the patience, it paces its rises to end with the rest. A
# stage stops moving after one part in so many.
UNHURRIED_SHARE = 0.5
STAGE_PARTS = 20


def stuck_memory(size: int) -> int:
    """Several times ``most_moves``: a stage cannot renew a population that is this slow."""
    return 400 + 20 * size


# The screen of rows is rebuilt once the log spread has fallen by this much: a factor e. Sooner
# keeps evaluations quick, but each rebuild reads every row.
REFOCUS = 1.0
# A stage's first moves. The count then doubles, so an easy stage ends early.
FIRST_MOVES = 3
# A stage ends once 1 - correlation with its start passes this in every coordinate. Higher renews
# the population better, for more moves.
FORGOTTEN = 0.5
# A memory is read from 1 - correlation within these limits, which keep it finite and above 0.
FORGOTTEN_LIMITS = (1e-6, 0.9)
# The share of a resampled population that counts as effective even if it has not moved.
UNMOVED_SHARE = 0.2


def stage_passes(size: int) -> float:
    """The full evaluations that a stage may spend on a point. More dimensions mix more slowly."""
    return 10 + size / 2


def most_moves(size: int) -> int:
    """Ends a stage whose moves are so cheap that ``stage_passes`` would allow very many."""
    return 60 + 4 * size


# Correlations are taken of tanh(deviations / this): nearly linear in the bulk, while a few far
# points cannot decide them. The polish does the same for effective sizes.
SQUASH = 2

# ---- A rung's Gaussian and its choice of moves (rung.py) ----

# Until a move is tried, a kick is taken to cost this many evaluations, and every move to jump
# equally far for its cost. The jump is tiny, so that the first real ones outweigh it.
KICK_COST = 1.6
IMAGINED_JUMP = 1e-3


def far_square(size: int) -> float:
    """The multiple of the median squared distance beyond which a point counts for less.

    It is larger in few dimensions, where a Gaussian's own distances vary more.
    """
    return 3 + 20 / size


# One refit shrinks the mean variance by this factor at most, in case the points are all copies.
LEAST_VARIANCE = 1e-4
# Below 1, so that the covariance stays positive definite with fewer points than coordinates.
MOST_TRUST = 0.97
# This many new tries halve a move's record. Fewer follow a changing density sooner, with noise.
FADING_TRIES = 30
# Added to a move's tries, so that one lucky jump does not take all the time.
ADDED_TRIES = 3
# Time goes by speed to this power. Higher favours the best move, and trusts noisy speeds more.
GREED = 4
# The share of time spread over every move, which also frees a stuck chain.
EXPLORING = 0.2

# ---- The ladder and its polish (pilot.py) ----

# A population sees only the short end of a slow rung's memory, so memories get this power.
MEMORY_POWER = 1.3
# The sweeps charged for a state to pass one rung. Higher gives shorter ladders.
SWEEPS_PER_RUNG = 3
# Every sweep moves every rung. Fewer rungs lie further apart, and swap less often.
MOST_RUNGS = 24


def polish_ess(size: int, rungs: int) -> int:
    """The effective draws that end the polish. A larger covariance needs more.

    Several rungs mean a rough posterior, whose ridges take more draws to find.
    """
    return min((150 + 4 * size) * (2 if rungs > 1 else 1), 1200)


# The first round is short, since its tuning is the worst. None is too short to show a correlation.
FIRST_SWEEPS = 32
LEAST_SWEEPS = 16


def stored_draws(wanted: int) -> int:
    """From a chain in one round. Thinning to this bounds the memory and the refit's work.

    The chains' draws must well outnumber the effective ones wanted, or no round could show those.
    """
    return max(256, wanted // 2)


# The quantile of the coordinates' effective sizes that stands for the slowest. The least is noisy.
SLOW_QUANTILE = 0.1
# With a fresh draw in this many sweeps, and enough draws to believe it, more tuning costs more
# than it can save.
EASY_MEMORY = 2.5
EASY_ESS = 40
# The polish stops after one part in this many of the patience, to leave most for the chains.
POLISH_PARTS = 12
# A round aims past the wanted size, so as not to fall just short. Its work grows within limits:
# enough to learn something new, and not so much that a poor tuning is run for long.
OVERSHOOT = 1.3
GROWTH_LIMITS = (1.5, 4)

# ---- The mixture (pilot.py, mixture.py) ----

# A mixture is fitted where one Gaussian has a longer memory than this, from a round of at least
# so many sweeps, and in few dimensions: each component has a whole covariance to learn.
MIXTURE_MEMORY = 15
MIXTURE_SWEEPS = 256
MIXTURE_DIMENSIONS = 10
# More components follow more ridges, but a proposal evaluates them all.
COMPONENTS = 16
# These bound the fit's work. A rough fit only lowers the rate of acceptance.
MIXTURE_POINTS = 1500
MIXTURE_ITERATIONS = 15
# Components begin narrower than the whitened points, so that each takes a part of them.
FIRST_DEVIATION = 0.5
# The first component keeps this weight and stays wide, so that no region is shut out.
BROAD_WEIGHT = 0.1
BROAD_DEVIATION = 1.2
# A few imagined points, with this scatter, keep a component from collapsing onto a chain's repeats.
IMAGINED_POINTS = 2
IMAGINED_SCATTER = 0.3
# Components are widened, because a chain sticks where an independent proposal is too thin.
WIDENING = 1.1

# ---- The chains (chains.py, and the PyMC step) ----

# The limits of convergence that Vehtari et al. (2021) recommend.
MOST_R_HAT = 1.01
LEAST_ESS = 400
# The effective draws aimed at: well above LEAST_ESS, since the pilot's memory is an estimate.
WANTED_ESS = 1500
# Stored draws this many memories apart are nearly independent, so more sweeps would be wasted.
MOST_MEMORIES = 2.0
# A run may always spend this much on better draws, since the wait is slight.
CHEAP_RUN = 0.3e9
# Draws discarded by default. Few, because the chains begin at the pilot's end points.
BURN_IN = 100
# Running on thins the draws, which helps while less than this share of them is effective.
CORRELATED_SHARE = 0.5
# Above that share, a failed check may be chance. With ample draws it gets a few more tries.
AMPLE_DRAWS = 2 * LEAST_ESS
RETRIES = 3
# An extension doubles the work, so it begins only while under this share of the patience is spent.
EXTENSION_SHARE = 0.7
# Ends the doubling, at 256 times the first length, even if patience is left.
MOST_EXTENSIONS = 8
# With this share of the draws effective, more sweeps gain little, so a warning asks for more draws.
INDEPENDENT_SHARE = 0.4
# A PyMC step is built before the run's size is known. It plans for 4 chains of 1000 draws, with
# starts to spare, and aims higher than WANTED_ESS because it cannot run on.
STEP_STARTS = 8
STEP_DRAWS = 4000
STEP_ESS = 3000
# PyMC's tuning draws tune nothing here and are discarded, so they take one sweep in this many.
STEP_TUNING_PARTS = 5

# ---- The particles (particles.py) ----

# A run cannot correct its schedule, so the pilot has a larger population and takes smaller rises.
PARTICLE_POPULATIONS = 2
PARTICLE_KEPT_SHARE = 0.6
# Moves a stage, in memories, to separate the copies that resampling makes.
PARTICLE_MEMORIES = 2
# The moves are cut in proportion, to fit one part in this many of the patience.
PARTICLE_PARTS = 2
# R-hat may pass MOST_R_HAT by this over the number of particles, since small runs differ by chance.
PARTICLE_SLACK = 8
