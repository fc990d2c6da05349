"""The length of a PyMC step's run."""

from fairbayes._sampling.diagnostics import LEAST_ESS, MOST_R_HAT  # noqa: F401
from fairbayes._sampling.expansion import WHOLE_ROWS  # noqa: F401
from fairbayes._sampling.problem import BLUR_ROWS  # noqa: F401

# A PyMC step is built before the run's size is known. It plans for 4 chains of 1000 draws, with
# starts to spare, and aims higher than WANTED_ESS because it cannot run on.
STEP_STARTS = 8
STEP_DRAWS = 4000
STEP_ESS = 3000
# PyMC's tuning draws tune nothing here and are discarded, so they take one sweep in this many.
STEP_TUNING_PARTS = 5
