"""A model's prior: the user's, or a default that never costs the model a certificate."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairbayes._base.matrices import dense
from fairbayes._base.rows import Rows
from fairbayes._design.design import Design
from fairbayes._design.training import Training
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._model.named_priors import NamedPriors
from fairbayes._reporting.priors import by_coefficient, for_each, prior_table
from fairbayes._sampling.target import FormulaPrior, Gaussian, GeneralPrior, Hierarchy
from fairbayes._sampling.units import STANDARD, Units, units_of
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable


@dataclass(frozen=True, eq=False)
class AskedPriors:
    """``Model``'s ``prior`` and ``priors``."""

    prior: TensorVariable | None
    by_name: dict[str, TensorVariable]

    @classmethod
    def of(
        cls, prior: TensorVariable | None, priors: Mapping[str, TensorVariable] | None
    ) -> AskedPriors:
        example = '{"age": pm.Normal.dist(0.03, 0.01)}'
        if isinstance(prior, Mapping):
            raise ParameterError(f"prior is a dict. For priors by term, pass priors={example}.")
        if priors is not None and not isinstance(priors, Mapping):
            raise ParameterError(
                f"priors is {priors!r}. Pass a dict such as {example}; one distribution for all "
                "the coefficients goes in prior=."
            )
        return cls(prior, {str(name): one for name, one in (priors or {}).items()})

    @property
    def by_argument(self) -> dict[str, TensorVariable]:
        """Each distribution, under the name that a message gives it."""
        named = {f"priors[{name!r}]": one for name, one in self.by_name.items()}
        return named if self.prior is None else {"prior": self.prior, **named}


@dataclass(frozen=True, eq=False)
class ChosenPrior:
    """A model's prior.

    Attributes
    ----------
    words : str or None
        Its description; None for N(0, I).
    table : DataFrame
        Each term's prior in the user's units.
    given : ndarray of bool
        The columns that ``priors`` names, or whose scale it does.
    scales : dict
        The user's distributions for scales, by their effects' places.
    """

    density: FormulaPrior
    words: str | None
    is_proper: bool
    table: pd.DataFrame
    given: np.ndarray
    scales: dict[int, TensorVariable]


def choose_prior(asked: AskedPriors, training: Training, design: Design, loss: Loss) -> ChosenPrior:
    rows = common_part(training.rows if training.aside is None else training.aside, design)
    named = NamedPriors.of(asked.by_name, design)
    units = (
        _units(rows, training, design, loss) if asked.prior is None or design.effects else STANDARD
    )
    common, words, standardised = _common(asked.prior, units, rows, design)
    is_proper, density = True, named.joined(asked.prior, common)
    if asked.by_argument:
        from fairbayes._pymc import prior

        is_proper = all(map(prior.is_proper, asked.by_argument.values()))
    width = units.width(rows) if design.effects else math.nan
    if design.effects:
        words = f"{words or 'N(0, I)'}; group effects N(0, sigma^2)"
        if len(named.scales) < len(design.effects):
            words += f", sigma ~ HalfNormal({width:.4g})"
    if asked.by_name:
        words = f"in your own units, {named.words}; for any others, {words or 'N(0, I)'}"
    return ChosenPrior(
        density=_with_effects(density, design, width, named) if design.effects else density,
        words=words,
        is_proper=is_proper,
        table=prior_table(design, standardised, width, named.texts),
        given=named.columns,
        scales=named.scales,
    )


def _common(
    given: TensorVariable | None, units: Units, rows: Rows, design: Design
) -> tuple[Gaussian | GeneralPrior, str | None, Gaussian | list[str]]:
    """The prior of theta's common part, its description, and each coefficient's own."""
    if given is None:
        default, words = units.prior(rows), None
        if units != STANDARD:
            centre = units.centre if default.mean.any() else 0
            words = f"normal with sd {units.width(rows):.4g}, about the constant score {centre:.4g}"
        return default, words, default
    from fairbayes._pymc.prior import as_prior

    if not design.n_common:
        raise ParameterError(
            "prior is for the coefficients that all levels share, and the formula has none. "
            "Leave it out, or keep the intercept."
        )
    prior = as_prior(given, design.n_common, has_effects=bool(design.effects))
    each = prior if isinstance(prior, Gaussian) else for_each(given, design.n_common)
    return prior, by_coefficient(given, design.names[: design.n_common]), each


def _with_effects(
    common: Gaussian | GeneralPrior, design: Design, width: float, named: NamedPriors
) -> Hierarchy:
    if not (isinstance(common, Gaussian) or common.is_theta):
        raise ParameterError(
            "With group effects, the prior must give each common coefficient a value of its own, "
            "which one on a simplex or another subspace does not. Pass another prior."
        )
    return Hierarchy(common, design.owners, width, named.tables)


def common_part(rows: Rows, design: Design) -> Rows:
    """The rows without the columns of any group effects."""
    return replace(rows, X=dense(rows.X[:, : design.n_common]))


def _units(rows: Rows, training: Training, design: Design, loss: Loss) -> Units:
    # A PAC-Bayes prior may not depend on the certified rows. So the units come from the rows that
    # the design comes from, and where the training rows could certify the fit, from none.
    bounded = loss.upper_bound is not None and loss.upper_bound < math.inf
    certifiable = bounded and training.aside is None and not design.learned
    return STANDARD if certifiable else units_of(Traits(loss).per_unit(rows), loss)
