"""What the other packages ask of a fit's source, so that none of them asks for its kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from fairbayes._base.rows import Rows
from fairbayes._base.types import NormLike, TableLike
from fairbayes._convex.convex_set import ConvexSet
from fairbayes._design.design import Design
from fairbayes._design.expressions import columns_in
from fairbayes._design.factors import Factor
from fairbayes._design.new_levels import count_new_levels
from fairbayes._design.schema import Schema, roles_of, select
from fairbayes._design.terms import Term
from fairbayes._fairness.cutoff import Criterion
from fairbayes._losses.base import Loss
from fairbayes._sources.draws import LinearPosterior, Posterior
from fairbayes._sources.learners.saved import SavedLearner
from fairbayes._sources.link import ProbabilityLink
from fairbayes._sources.saved import SavedSource
from fairbayes.errors import CertificateError, ParameterError

if TYPE_CHECKING:
    import xarray as xr

Operation: TypeAlias = Literal[
    "certify on training rows",
    "leave one out",
    "refit",
    "give intervals",
    "explain",
    "take rows back",
]
Units: TypeAlias = Literal["coefficients", "direction", "correction"]
Facts: TypeAlias = list[tuple[str, str]]

NO_TERMS = (
    "This fit's scores come from code that has no terms to share them among. Reasons need a "
    "formula, a learner, fb.from_bambi, or fb.from_pymc with var_names."
)


class BlackBox(NamedTuple):
    """A design that mixes a table's columns, so that only trying it shows what each one does.

    ``inputs`` picks those columns from a table, ``terms`` groups them, and ``matrix`` makes the
    design of them. ``typical`` are rows that stand for the training rows.
    """

    terms: dict[str, list[str]]
    inputs: Callable[[pd.DataFrame], pd.DataFrame]
    matrix: Callable[[pd.DataFrame], np.ndarray]
    typical: pd.DataFrame


class CellCheck(NamedTuple):
    """``run`` raises a ``DataError`` if some row cannot be scored for its cells in ``columns``."""

    columns: list[str]
    run: Callable[[pd.DataFrame], object]


class SavedParts(NamedTuple):
    """A file's groups, and what its manifest says of the user's code or of a learner."""

    groups: dict[str, xr.Dataset]
    source: SavedSource | None = None
    learner: SavedLearner | None = None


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

    @property
    def black_box(self) -> BlackBox | None:
        """What stands in for ``terms``, if the design's columns are not the user's own."""
        return None

    def new_levels(self, table: pd.DataFrame) -> dict[str, int]:
        """By column, how many of these rows have a level that training lacked."""
        return count_new_levels(self.schema.design, table)

    def cell_checks(self) -> list[CellCheck]:
        """Those parts of reading a row that need only some of its cells."""
        factors = self.schema.design.factors
        return [CellCheck(columns_in(one.tree), partial(_factor_values, one)) for one in factors]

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
    ) -> SavedParts:
        """``groups``, and whatever else a file needs in order to score rows."""
        return SavedParts(groups)

    def training_table(self, data: TableLike) -> TableLike:
        """The table that is given back to a saved fit, in a form that it can train on."""
        return data

    def check_training(self, rows: Rows) -> None:  # noqa: B027 (a formula is all in the file)
        """Refuse code that was given back to a saved fit, if it scores these rows otherwise."""


def _factor_values(factor: Factor, table: pd.DataFrame) -> np.ndarray:
    return factor.values(select(table, roles_of(columns_in(factor.tree), None), None).table)
