"""What a fit is made of. All of it is saved, apart from the training rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._certify.evidence import Evidence
from fairbayes._design.schema import Schema
from fairbayes._design.training import Training
from fairbayes._fairness.cutoff import Criterion, Cutoff
from fairbayes._fairness.penalty import Penalty
from fairbayes._fitted.moving import Moving
from fairbayes._fitted.people import People
from fairbayes._fitted.projected import Projection
from fairbayes._losses.base import Loss
from fairbayes._sources.draws import Posterior
from fairbayes._sources.kinds import source_of
from fairbayes._sources.source import Source
from fairbayes._tables.recognition import Seen
from fairbayes._tables.sketch import Sketch
from fairbayes.errors import ParameterError, TrainingDataError

if TYPE_CHECKING:
    import xarray as xr

    from fairbayes._sampling.target import FormulaPrior


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model without its rows.

    Attributes
    ----------
    rate_source : {"given", "auto", "calibrated", "calibration not converged", "external"}
        For a model that was sampled elsewhere, the rate is NaN.
    prior : str or None
        A description of the prior; None for N(0, I).
    n, n_aside : float
        The sums of the weights in the loss, and in the part that ``split`` set aside.
    n_rows, dropped : int
        The table's rows that were used, and those left out as incomplete.
    n_clusters, n_unknown : int
        The clusters among the used rows, if any; and the rows whose group is not known.
    data_hash, checksum
        Of the used rows: in their order, and regardless of it.
    notes : tuple of str
        Caveats that the fit's display, audits, certificates and reports carry.
    density : prior or None
        The prior itself. A file keeps it only if that of the common coefficients is normal.
    """

    formula: str
    schema: Schema
    loss: Loss
    learning_rate: float
    rate_source: str
    penalty: Penalty | None
    prior: str | None
    proper_prior: bool
    split: float | None
    n: float
    n_aside: float
    n_rows: int
    dropped: int
    data_hash: str
    checksum: int
    n_clusters: int = 0
    n_unknown: int = 0
    notes: tuple[str, ...] = ()
    density: FormulaPrior | None = field(default=None, compare=False)

    @property
    def given_rate(self) -> float | None:
        return self.learning_rate if self.rate_source == "given" else None

    @property
    def source(self) -> Source:
        return source_of(self.schema)


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """The unprojected draws, of shape (chain, draw, coef), and how they were made.

    ``aside`` holds the draws of the separate fit on the rows that ``split`` set aside, and
    ``scales`` the standard deviations of any group effects, on the scale of theta. ``inherited``
    holds the other groups of a posterior that was sampled elsewhere: they hold rows, and are never
    saved.
    """

    theta: np.ndarray
    stats: dict[str, np.ndarray]
    attrs: dict[str, Any]
    log_evidence: np.ndarray | None
    aside: np.ndarray | None
    method: str
    random_seed: int
    versions: dict[str, str]
    scales: np.ndarray | None = None
    inherited: Mapping[str, xr.Dataset] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class FitState:
    """All of a fit. ``training`` is None for one that was loaded without its rows.

    Any projection was made at ``cutoff``, so the two change together. ``saved_means`` stands in
    for the rows in ``means``, and ``saved_sketch`` in ``trained_on``. ``replicates`` keeps each
    bootstrap of the projection, by its size and seed, and is not saved.
    """

    recipe: Recipe
    sample: Sample
    projection: Projection | None
    training: Training | None
    cutoff: Cutoff | None = None
    saved_means: np.ndarray | None = None
    saved_sketch: Sketch | None = None
    replicates: dict[tuple[int, int], np.ndarray] = field(default_factory=dict, init=False)

    @property
    def theta(self) -> np.ndarray:
        """The draws that predict."""
        return (self.projection or self.sample).theta

    @property
    def own_posterior(self) -> Posterior:
        """The model's own scores, whatever the cut-off."""
        is_projected, scales = self.projection is not None, self.sample.scales
        return self.recipe.source.posterior(self.theta, is_projected=is_projected, scales=scales)

    @property
    def posterior(self) -> Posterior:
        """The scores that decide, above 0: the model's own, less any cut-off."""
        return replace(self.own_posterior, cut=self.cutoff.score if self.cutoff else 0.0)

    @property
    def criterion(self) -> Criterion:
        """What judges the predictions."""
        return Criterion(self.recipe.loss, self.cutoff)

    @property
    def means(self) -> np.ndarray | None:
        """The training rows' weighted mean of each column of the design, and then of the offset.

        An exposure is no part of a score, so it gives no offset here. A lazy table's would take a
        pass, which a save must not depend on.
        """
        if self.training is None or self.has_sampled_rows:
            return self.saved_means
        parts = [one for one in (self.training.rows, self.training.aside) if one is not None]
        totals = np.zeros(self.theta.shape[-1] + 1)
        for rows in parts:
            totals[:-1] += rows.weights @ rows.X
            if (offset := self.recipe.source.offset(rows)) is not None:
                totals[-1] += rows.weights @ offset
        return totals / sum(rows.n for rows in parts)

    @cached_property
    def trained_on(self) -> Seen:
        if self.training is not None:
            return Seen(self.recipe.n_rows, self.recipe.checksum, self.training.memory)
        return Seen(self.recipe.n_rows, self.recipe.checksum, self.saved_sketch)

    @property
    def notes(self) -> tuple[str, ...]:
        """What its audits, certificates and evidence must say of it."""
        cut = [f"The fit decides at {self.cutoff.in_words}."] if self.cutoff else []
        alone = ["The draws are of the prior alone."] if self.is_prior else []
        return (
            *alone,
            *cut,
            *self.recipe.notes,
            *(self.projection.notes if self.projection else ()),
        )

    @cached_property
    def people(self) -> People | None:
        """The training clusters, if they have coefficients of their own."""
        parts = (self.training.aside, self.training.rows) if self.training else ()
        found = (People.of(self.recipe.schema.design, rows) for rows in parts if rows)
        return next(filter(None, found), None)

    @cached_property
    def moving(self) -> Moving | None:
        """None if a projection moves every coefficient."""
        return Moving.of(self.recipe.schema.design, self.people)

    def as_new(self, rows: Rows) -> Rows:
        """Training rows, as they stand for those on which a tolerance or a quota is to hold."""
        return rows if self.people is None else self.people.as_new(rows)

    @property
    def evidence(self) -> Evidence | None:
        choice = self.projection and self.projection.choice
        if not choice:
            return None
        evidence, notes = choice.evidence, self.notes
        return replace(evidence, notes=(*evidence.notes, *notes)) if notes else evidence

    @property
    def is_prior(self) -> bool:
        """Whether the draws are of the prior alone, whatever the recipe's learning rate."""
        return self.sample.method == "prior"

    @property
    def converged(self) -> bool:
        return bool(self.sample.attrs.get("converged", 1))

    @property
    def has_sampled_rows(self) -> bool:
        """Whether its rows are only a sample of a lazy table."""
        return self.training is not None and self.training.whole is not None

    def rows_for(self, purpose: str, *, or_sample: bool = False) -> Training:
        """With ``or_sample``, the caller knows that the ``rows`` may be a sample of ``whole``."""
        if self.training is None:
            remedy = self.recipe.source.refusals.get(
                "take rows back", "Give them back with fb.load(path, data=train)."
            )
            raise TrainingDataError(
                f"{purpose} needs the training rows, which a saved fit does not hold. {remedy}"
            )
        if not or_sample:
            self.training.require_memory(purpose)
        return self.training

    def require_posterior(self, what: str) -> None:
        if self.is_prior:
            raise ParameterError(f"{what} needs a posterior, and this is a prior. Call sample().")

    def require_classifier(self, what: str) -> None:
        if self.recipe.schema.labels is None:
            raise ParameterError(
                f"{what} is for classification, but the loss is {self.recipe.loss!r}. Use "
                "predict() for the posterior mean, or scores() for the draws."
            )

    def require_groups(self, what: str) -> None:
        if not self.recipe.schema.sensitive:
            raise ParameterError(
                f"{what} compares groups, and this model has none. Name their column in "
                f"{self.recipe.source.groups_argument}."
            )
