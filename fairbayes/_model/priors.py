"""A model's prior: the user's, or a default that never costs the model a certificate."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from fairbayes._design.design import Design
from fairbayes._design.training import Training
from fairbayes._losses.base import Loss

if TYPE_CHECKING:
    from fairbayes._pymc.prior import GeneralPrior
    from fairbayes._sampling import Gaussian


def choose_prior(
    given: object, training: Training, design: Design, loss: Loss
) -> tuple[Gaussian | GeneralPrior, str | None, bool]:
    """The prior, its description (None for N(0, I)), and whether it is known to be proper."""
    if given is not None:
        from pymc.printing import str_for_dist

        from fairbayes._pymc.prior import as_prior, is_proper

        prior = as_prior(given, len(design.columns))
        return prior, str(str_for_dist(given)).rpartition(" ~ ")[2], is_proper(given)
    from fairbayes._sampling.units import STANDARD, units_of

    # A PAC-Bayes prior may not depend on the certified rows. So the units come from the rows that
    # the design comes from, and where the training rows could certify the fit, from none.
    rows = training.rows if training.aside is None else training.aside
    bounded = loss.upper_bound is not None and loss.upper_bound < math.inf
    certifiable = bounded and training.aside is None and not design.learned
    units = STANDARD if certifiable else units_of(rows, loss)
    default = units.prior(rows)
    if units == STANDARD:
        return default, None, True
    centre = units.centre if default.mean.any() else 0
    words = f"normal with sd {default.root[0, 0]:.4g}, about the constant score {centre:.4g}"
    return default, words, True
