"""The tuning numbers of the search for a fair set, by stage.

They are empirical unless a derivation is given. They decide which set is found, if any, and how
soon. None decides whether a set keeps the promise, which is always counted in real rates.

A *width* is a share of the scores' spread. A *radius* is in posterior standard deviations, and a
*unit* is the draws' usual scatter in the norm. A *depth* is how many of its own noises each group
keeps clear of the tolerance, and a *step* is the change of depth that the real rates ask for.
"""

import math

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

# --- The anchor's objective

# The risk's least width. A narrower one is truer to the 0-1 risk, and has more local minima.
RISK_WIDTH = 0.1
# The worth of one wrong decision, against half a squared unit: accuracy against a short move.
RISK_WEIGHT = 8.0
# With far fewer rows of the rarer label for each coefficient, minimising the 0-1 risk fits noise.
ROWS_PER_COEFFICIENT = 50
# The costs that the posterior's cut reveals are noisy, so the stated ones stand within this factor.
COST_MISMATCH = 2
# The risk may take the anchor this many times as far as fairness alone does, so that a tolerance
# that barely binds barely moves the posterior.
MOST_DETOUR = 2.0
# The weights tried, each this many times smaller, before the risk is dropped. Each costs a solve.
WEIGHT_TRIES = 3
WEIGHT_DIVISOR = 5
# Draws that do not scatter give no unit, so this share of their mean's length stands in.
FALLBACK_UNIT = 0.01

# --- Solving for the anchor

# A rough optimum will do, since the faces are moved afterwards by the real rates.
MOST_ITERATIONS = 40
OBJECTIVE_TOLERANCE = 0.02
# A guess at the curvature that each unit of the risk's weight adds. It scales the first steps.
RISK_CURVATURE = 0.5
# An iterate this many times farther out than the start and the origin is where kernels are flat.
RUNAWAY_FACTOR = 10
# An iterate this many units outside counts as feasible, so that a later, better one is preferred.
FEASIBLE_WITHIN = 0.05
# A constraint is divided by its steepness. This share of its value stops a flat one from swamping.
LEAST_STEEPNESS = 1e-5
# Tangents close in on a curved set until the anchor is this many units from it. Each costs a solve.
CUT_TOLERANCE = 0.05
MOST_CUTS = 8

# --- Placing the faces

# Beyond this many groups, faces for every pair would swamp the solver.
MOST_PAIRED_GROUPS = 16
# A draw is divided by at least this share of the mean level, or one at right angles to the anchor
# would lie infinitely far off and swamp the residuals.
LEAST_CHART_LEVEL = 0.2
# The least that a scale-free draw may have of the anchor's direction, as a share of the anchor.
LEAST_LEVEL = 0.01
# Margins stop just short of all the room, where opposite faces would meet and leave no interior.
MOST_ROOM_USED = 0.999
# The least noise, as a share of the room, so that a finite depth moves even a quiet group's faces.
LEAST_NOISE = 0.002
# A face within this many units of the anchor holds it, since the draws scatter by more.
TOUCHING_DISTANCE = 0.5
# A shorter miss of the anchor, in units, is within that scatter and not worth a steering face.
LEAST_STEERING = 0.5
# A set on which the batched solver fails more often than this is empty, or too thin to use. The
# share is for stacks of few draws.
MOST_UNVERIFIED = 20
MOST_UNVERIFIED_SHARE = 0.5
# A draw left with under this share of its length has only the solver's error for a direction.
COLLAPSED_LENGTH = 1e-7

# --- The pilot's rounds

# Enough to leave 20 draws beyond the promised 95%. Each round projects and counts them all.
PILOT_DRAWS = 400
# On a curved set each draw costs a call to cvxpy.
CURVED_PILOT_DRAWS = 100
# Anchors placed in a stage. The first only measures the biases and noises for the others.
ROUNDS = 4
# The 95th percentile of a difference of two noises, in units of the sum of their sizes.
USUAL_DEPTH = 1.2
# A new anchor changes the noises too, so a round takes only this share of the step.
ROUND_DAMPING = 0.5
# Few draws stray by more than three noises, so an anchor any deeper would only cost accuracy.
MOST_ANCHOR_DEPTH = 3
# Up to this step, moving the faces will do. A longer one needs a new anchor, or a pilot's check.
SMALL_STEP = 0.5
# Above a noise of about 1 room, too many draws stray, and the rounds end. The first round is
# allowed more, since its anchor was placed without knowing the biases.
MOST_CROWDING = 1.3
MOST_FIRST_CROWDING = 2.5

# --- Moving the faces

# Each move projects and counts every draw.
MOST_MOVES = 8
# Faces within this depth of the shallowest that would do have moved no further than needed.
SLACK = 0.25
# Draws follow the faces only in part, so each step is stretched by this factor more than the last.
STEP_GROWTH = 1.5
# Depths closer than this count as the same: fewer moves, against a slightly narrower set.
DEPTH_RESOLUTION = 0.1
# A step that grows by more than this shows that going deeper has stopped helping.
MOST_SETBACK = 0.1

# --- Confining the draws

# For each stage: the radius, and the kernel's least width. A smaller radius has less noise and
# keeps less of the posterior's spread, so the widest comes first.
STAGES = ((math.inf, 0.07), (0.25, 0.04), (0.07, 0.02))
# The share of their scatter that confined draws keep, for each unit of radius. It is above 1 since
# the radius holds only along the tightest direction.
SCATTER_PER_RADIUS = 1.5
# Rows far from the cut keep this share of the mean slope, since a long move flips them too.
FAR_ROW_SLOPE = 1e-3
# Faces beyond this radius would stop almost no draw, and are left out.
FARTHEST_FACE = 5
# The 0-1 loss that a wider set may cost, beyond what the posterior's own width does.
WASTE = 0.001

# --- The last resort: one really fair classifier

# The random search's steps shrink geometrically, in posterior standard deviations, from exploring
# to polishing. Each generation counts the real rates of a whole population.
FIRST_RANDOM_STEP = 0.6
LAST_RANDOM_STEP = 0.015
GENERATIONS = 24
# More points find a better direction, and more coefficients need more of them.
LEAST_POPULATION = 200
POPULATION_PER_COEFFICIENT = 4
# On a curved set each point costs a call to cvxpy.
CURVED_POPULATION = 20
# The best point in this many is averaged into the next start: greed against noise.
POINTS_PER_PARENT = 10
# At least a tenth of the weight of a likelihood, or scores near 0 would always win.
LEAST_RISK_WEIGHT = 0.1
# Thresholds at every percentile, then ever further into the tails, where a tight tolerance is met
# by a classifier that is nearly constant.
EVEN_THRESHOLDS = 101
TAIL_THRESHOLDS = 8
TAIL_START = 0.01
TAIL_RATIO = 0.6
# A cut lies 1 / this of the scores' range off a row's own score, to leave room around it. The two
# constant classifiers cut well outside the range.
CUT_OFFSET_DIVISOR = 1e4
END_OFFSET_DIVISOR = 10
# Near a root Newton's method doubles its digits at each step, so a few reach rounding.
NEWTON_STEPS = 8
# The radii around the fair point fall to about 2e-9. A ratio nearer 1 would keep more of the
# spread, and take more trials.
FIRST_PIN_RADIUS = 0.1
PIN_RATIO = 0.35
PIN_RADII = 18
# After this many sets that keep the promise, smaller ones would give up spread for little accuracy.
MOST_PINNED = 2
