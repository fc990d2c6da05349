"""What the other packages ask of a fit's source, so that none of them asks for its kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._base.types import NormLike, TableLike
from fairbayes._convex.convex_set import ConvexSet
from fairbayes._design.design import Design
from fairbayes._design.schema import Schema
from fairbayes._design.terms import Term
from fairbayes._fairness.cutoff import Criterion
from fairbayes._losses.base import Loss
from fairbayes._sources.draws import LinearPosterior, Posterior
from fairbayes._sources.link import ProbabilityLink
from fairbayes._sources.saved import SavedSource
from fairbayes.errors import CertificateError, ParameterError

if TYPE_CHECKING:
    import xarray as xr

Operation: TypeAlias = Literal[
    "certify on training rows", "leave one out", "refit", "give intervals", "explain", "save"
]
Units: TypeAlias = Literal["coefficients", "direction", "correction"]
Facts: TypeAlias = list[tuple[str, str]]

NO_TERMS = (
    "This fit's scores come from code that has no terms to share them among. Reasons need a "
    "formula, fb.from_bambi, or fb.from_pymc with var_names."
)


@dataclass(frozen=True, eq=False)
class Source(ABC):
    """A way from a table to scores. A new kind also goes in ``source_of``.

    Attributes
    ----------
    refusals : mapping
        What this kind cannot do, each with the reason and a remedy.
    title, inputs_label, groups_argument : str
        How its posterior, the columns that it reads and its argument for groups are named.
    """

    schema: Schema

    refusals: ClassVar[Mapping[Operation, str]] = {}
    title: ClassVar[str] = "Gibbs posterior"
    inputs_label: ClassVar[str] = "predictors"
    groups_argument: ClassVar[str] = "Model(sensitive=...)"

    def allows(self, operation: Operation) -> bool:
        return operation not in self.refusals

    def require(self, operation: Operation) -> None:
        if not self.allows(operation):
            error = CertificateError if operation == "certify on training rows" else ParameterError
            raise error(self.refusals[operation])

    def posterior(
        self, theta: np.ndarray, *, is_projected: bool, scales: np.ndarray | None = None
    ) -> Posterior:
        """What scores rows under each draw of ``theta``, of shape (chain, draw, coef)."""
        return LinearPosterior(theta, self.schema, scales=self.effect_scales(scales))

    def link(self, loss: Loss) -> ProbabilityLink | None:
        """None unless the scores are known to estimate probabilities."""
        return ProbabilityLink.of(loss)

    def why_no_link(self, loss: Loss) -> str:
        """What follows the name of a call that needs probabilities."""
        return (
            f"needs a loss that estimates a probability, and {loss!r} is not known to. Fit with "
            'loss="logistic", or with fb.losses.Logistic and your costs.'
        )

    def effect_scales(self, sampled: np.ndarray | None) -> np.ndarray | None:
        """By chain and draw, the standard deviation of each of the design's ``unknown_effects``."""
        return sampled

    def offset(self, rows: Rows) -> np.ndarray | None:
        """The part of these rows' scores that no coefficient multiplies. An exposure is none."""
        return None

    def norm(self, norm: NormLike) -> NormLike:
        """The norm in which draws are projected, when the user asks for this one."""
        return norm

    @property
    def required_sets(self) -> tuple[ConvexSet, ...]:
        """What every projection keeps, whatever else it is asked for."""
        return ()

    def warn_if_costly(  # noqa: B027 (most kinds have nothing better to advise)
        self, rows: Rows, before: np.ndarray, after: np.ndarray, criterion: Criterion
    ) -> None:
        """Say so if a projection lost accuracy that another way of moving might keep."""

    def facts(self, fitting: Facts) -> Facts:
        """The lines that describe it, given those on the learning rate, prior and penalty."""
        return fitting

    def seed(self, recorded: int) -> int | None:
        """The seed that gives its draws again; None if they were sampled elsewhere."""
        return recorded

    def units(self, loss: Loss) -> Units:
        """What ``reported`` gives."""
        return "direction" if loss.scale_free else "coefficients"

    def reported(self, theta: np.ndarray, loss: Loss) -> np.ndarray:
        """A stack of thetas in the user's units, or their directions under a scale-free loss."""
        if self.units(loss) == "direction":
            return theta / np.linalg.norm(theta, axis=1, keepdims=True)
        return self.schema.design.in_units(theta)

    def shown(self, *, is_projected: bool) -> slice:
        """The coefficients that mean something to the user."""
        return slice(None)

    def terms(self, means: np.ndarray) -> list[Term]:
        """The terms among which a score is shared, given the ``means`` of the design's columns."""
        raise ParameterError(self.refusals["explain"])

    @abstractmethod
    def variables(
        self, theta: np.ndarray, scales: np.ndarray | None, loss: Loss, *, is_projected: bool
    ) -> xr.Dataset:
        """The draws as ArviZ's ``posterior`` group."""

    @property
    def saved_design(self) -> Design:
        """The part of the design that a file holds as a formula's."""
        return self.schema.design

    def saved(
        self, unprojected: np.ndarray, theta: np.ndarray, groups: dict[str, xr.Dataset]
    ) -> tuple[SavedSource | None, dict[str, xr.Dataset]]:
        """What stands for the user's code in a manifest, and the file's groups with any more."""
        return None, groups

    def training_table(self, data: TableLike) -> TableLike:
        """The table that is given back to a saved fit, in a form that it can train on."""
        return data

    def check_training(self, rows: Rows) -> None:  # noqa: B027 (a formula is all in the file)
        """Refuse code that was given back to a saved fit, if it scores these rows otherwise."""
