"""A model's prior: the user's, or a default that never costs the model a certificate."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from fairbayes._base.rows import Rows
from fairbayes._design.design import Design
from fairbayes._design.training import Training
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._reporting.priors import by_coefficient
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

    from fairbayes._pymc.prior import GeneralPrior
    from fairbayes._sampling import Prior
    from fairbayes._sampling.units import Units


def choose_prior(
    given: TensorVariable | None, training: Training, design: Design, loss: Loss
) -> tuple[Prior, str | None, bool]:
    """The prior, its description (None for N(0, I)), and whether it is known to be proper."""
    from fairbayes._sampling import Gaussian, Hierarchy
    from fairbayes._sampling.units import STANDARD

    rows = common_part(training.rows if training.aside is None else training.aside, design)
    prior: Gaussian | GeneralPrior
    if given is None:
        units = _units(rows, training, design, loss)
        prior, words, proper = units.prior(rows), None, True
        if units != STANDARD:
            centre = units.centre if prior.mean.any() else 0
            words = f"normal with sd {units.width(rows):.4g}, about the constant score {centre:.4g}"
    else:
        from fairbayes._pymc.prior import as_prior, is_proper

        if not design.n_common:
            raise ParameterError(
                "prior is for the coefficients that all levels share, and the formula has none. "
                "Leave it out, or keep the intercept."
            )
        prior = as_prior(given, design.n_common, has_effects=bool(design.effects))
        words, proper = by_coefficient(given, design), is_proper(given)
    if not design.effects:
        return prior, words, proper
    if not (isinstance(prior, Gaussian) or prior.is_theta):
        raise ParameterError(
            "With group effects, the prior must give each common coefficient a value of its own, "
            "which one on a simplex or another subspace does not. Pass another prior."
        )
    width = _units(rows, training, design, loss).width(rows)
    words = f"{words or 'N(0, I)'}; group effects N(0, sigma^2), sigma ~ HalfNormal({width:.4g})"
    return Hierarchy(prior, design.owners, width), words, proper


def common_part(rows: Rows, design: Design) -> Rows:
    """The rows without the columns of any group effects."""
    return replace(rows, X=rows.X[:, : design.n_common])


def _units(rows: Rows, training: Training, design: Design, loss: Loss) -> Units:
    from fairbayes._sampling.units import STANDARD, units_of

    # A PAC-Bayes prior may not depend on the certified rows. So the units come from the rows that
    # the design comes from, and where the training rows could certify the fit, from none.
    bounded = loss.upper_bound is not None and loss.upper_bound < math.inf
    certifiable = bounded and training.aside is None and not design.learned
    return STANDARD if certifiable else units_of(Traits(loss).per_unit(rows), loss)
