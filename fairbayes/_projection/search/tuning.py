"""The tuning numbers of the search for a fair set, by stage.

They are empirical unless a derivation is given. They decide which set is found, if any, and how
soon. None decides whether a set keeps the promise, which is always counted in real rates.

A *width* is a share of the scores' spread. A *radius* is in posterior standard deviations, and a
*unit* is the draws' usual scatter in the norm. A *depth* is how many of its own noises each group
keeps clear of the tolerance, and a *step* is the change of depth that the real rates ask for.
"""

import numpy as np

# --- Smoothing the decisions

# The smoothed totals only steer the search, so a sample of a large table serves them.
MOST_SMOOTHED_ROWS = 100_000
# tanh(z * this) is the logistic kernel closest to a normal one of standard deviation 1.
KERNEL_SLOPE = 0.85
# This share of the squared mean score keeps the spread above 0 as the scores become constant.
MEAN_IN_SPREAD = 0.01
# Near the cube root of the machine's precision, where a central difference errs least.
DIFFERENCE_STEP = 1e-5
# Rows count as near the cut under a kernel this much wider: more rows, each less near.
NEAR_CUT_WIDENING = 2
# Least widths, times rows^(-1/5). A narrower kernel is truer, and has more local minima.
RISK_WIDTH, RATE_WIDTH = 0.8, 0.2
# A wide kernel rewards distance from the cut as well as right decisions. Few coefficients can fit
# little noise, so over this range of their number the risk's width rises from half to the whole.
FEW_COEFFICIENTS = (4, 8)
# The most that is added for each coefficient per row of a small cell, against fitting its noise.
NOISY_WIDTH = 5.0
# Widths are multiplied by these for a first look, and to describe draws that are confined.
FIRST_WIDTH, CONFINED_WIDTH = 3.0, 0.4

# --- The anchor's objective

# The worth of one wrong decision, against half a squared unit: accuracy against a short move.
RISK_WEIGHT = 8.0
# With far fewer rows of the rarer label for each coefficient, minimising the 0-1 risk fits noise.
ROWS_PER_COEFFICIENT = 50
# The costs that the posterior's cut reveals are noisy. They replace the stated ones by degrees, as
# the two come to differ by a factor between these.
MISMATCHES = (1.5, 2.5)
# The risk may pull the anchor this many times as far as the fair set is, so that a tolerance that
# barely binds barely moves the posterior.
MOST_DETOUR = 4.0
# Draws that do not scatter give no unit, so this share of their mean's length stands in.
FALLBACK_UNIT = 0.01

# --- Solving for the anchor

# An optimiser that stops early stops where noise has taken it. That will do for a first anchor.
MOST_ITERATIONS = 60
OBJECTIVE_TOLERANCE, ROUGH_TOLERANCE = 0.005, 0.05
# A guess at the curvature that each unit of the risk's weight adds. It scales the first steps.
RISK_CURVATURE = 0.5
# An iterate this many times farther out than the start and the origin is where kernels are flat.
RUNAWAY_FACTOR = 10
# An iterate this many units outside counts as feasible, so that a later, better one is preferred.
FEASIBLE_WITHIN = 0.05
# A constraint is divided by its steepness. This share of its value stops a flat one from swamping.
LEAST_STEEPNESS = 1e-5
# Tangents close in on a curved set until the anchor is this many units from it. Each costs a solve.
CUT_TOLERANCE, MOST_CUTS = 0.05, 8

# --- The stand-in

# It is tried when the first anchor changes this share of the decisions.
LONG_MOVE = 0.05
# It is refused if its anchor lies this many times as far from the posterior as the draws' own.
STAND_IN_REACH = 1.5
# The share of the rows on which the vote may differ from its anchor.
MOST_DRIFT = 0.008
# Near a root Newton's method doubles its digits at each step, so a few reach rounding.
NEWTON_STEPS = 8

# --- The anchor's margins

# Enough to leave 20 draws beyond the promised 95%. Each round projects and counts them all.
PILOT_DRAWS = 400
# On a curved set each draw costs a call to cvxpy.
CURVED_PILOT_DRAWS = 100
# Each round measures the biases and noises, which a new anchor changes.
ROUNDS = 2
# Few draws stray by more than three noises, so an anchor any deeper would only cost accuracy.
MOST_DEPTH = 3
# Margins stop short of all the room, where opposite faces would meet.
MOST_ROOM = 0.9
# The least noise, as a share of the room, so that a finite depth moves even a quiet group's faces.
LEAST_NOISE = 0.002
# Above a noise of about 1 room, too many draws stray wherever the faces lie.
MOST_CROWDING = 1.3
# Where only the vote is held, the draws' noise counts for at most this share of the room.
MOST_VOTE_NOISE = 0.6
# Margins may cost a 0-1 loss of this over the root of the rows, about half its standard error, or
# else the least. Past that they shrink, and the draws are confined instead.
WASTE, LEAST_WASTE = 0.2, 0.002
# The share of the tolerance that an anchor for confined draws still leaves them.
SPARE = 0.15
# The shares of their width to which kernels narrow, until the anchor's real rates are fair.
NARROWINGS = (0.5, 0.35, 0.25, 0.15, 0.1)

# --- Counting single classifiers

# The random search's steps, in posterior standard deviations, from exploring to polishing.
RANDOM_STEPS = np.geomspace(0.6, 0.02, 20)
# More points find a better direction, and more coefficients need more of them.
LEAST_POPULATION, POPULATION_PER_COEFFICIENT = 200, 4
# On a curved set each point costs a call to cvxpy.
CURVED_POPULATION = 20
# The best point in this many is averaged into the next start: greed against noise.
POINTS_PER_PARENT = 10
# At least a tenth of the weight of a likelihood, or scores near 0 would always win.
LEAST_RISK_WEIGHT = 0.1
# Thresholds at every percentile, then ever further into the tails, where a tight tolerance is met
# by a classifier that is nearly constant.
_TAILS = 0.01 * 0.6 ** np.arange(1, 9)
THRESHOLDS = np.concatenate([np.linspace(0, 1, 101), _TAILS, 1 - _TAILS])
# A cut lies this share of the scores' range off a row's own score, to leave room around it.
CUT_OFFSET = 1e-4

# --- Placing the faces

# Beyond this many groups, faces for every pair would swamp the solver.
MOST_PAIRED_GROUPS = 16
# A draw is divided by at least this share of the mean level, or one at right angles to the anchor
# would lie infinitely far off and swamp the residuals.
LEAST_CHART_LEVEL = 0.2
# The least that a scale-free draw may have of the anchor's direction, as a share of the anchor.
LEAST_LEVEL = 0.01
# A face within this many units of the anchor holds it, since the draws scatter by more.
TOUCHING_DISTANCE = 0.5
# A shorter miss of the anchor, in units, is within that scatter and not worth a steering face.
LEAST_STEERING = 0.5
# Normals that cancel to within this are opposite. Its square is still far above their rounding.
STEERING_RIDGE = 1e-5
# A set on which the batched solver fails more often than this is empty, or too thin to use. The
# share is for stacks of few draws.
MOST_UNVERIFIED, MOST_UNVERIFIED_SHARE = 20, 0.5
# A draw left with under this share of its length has only the solver's error for a direction.
COLLAPSED_LENGTH = 1e-7
# Each move projects and counts every draw.
MOST_MOVES = 5
# The depth by which faces may pass the anchor, before the draws are confined instead.
MOST_GIVE = 0.5
# Faces within this depth of the shallowest that would do have moved no further than needed.
SLACK = 0.25
# The radii that confine the draws, falling ever faster to about 2e-9.
RADII = 0.6 ** (np.cumsum(1 + np.arange(15) / 4) - 1)
# Rows far from the cut keep this share of the mean slope, since a long move flips them too.
FAR_ROW_SLOPE = 1e-3
# Faces beyond this radius would stop almost no draw, and are left out.
FARTHEST_FACE = 5

# --- Searching on a sample of a Dask table

# After each count of all the rows, the next search keeps clear by this much of how far the last one
# was off. The first correction takes most of the error away. Each count costs a pass.
RECOUNT_MARGINS = (0.25, 1, 2, 2, 4, 4)
MOST_RECOUNT_SPARE = 0.6
MOST_RETREATS = 3  # Each costs a search, and no pass unless it finds a set.
# A search that meant to use over the first share of a tolerance runs again if the count shows that
# the second share more is left unused.
BINDING_USE, MOST_UNUSED = 0.8, 0.05
