"""What some rows are to a fit. This alone decides whether they are new to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fairbayes._audit.weighting import Weighting, are_whole
from fairbayes._base.messages import counted, warn
from fairbayes._design.new_levels import describe_new_levels
from fairbayes._design.sample_design import SampleDesign
from fairbayes._fitted.state import FitState
from fairbayes._tables.memory import RowMemory
from fairbayes._tables.recognition import (
    Overlap,
    Seen,
    adds_up_to,
    count_repetition,
    find_overlap,
    weights_may_count,
)
from fairbayes.errors import CertificateError, DataError, FairbayesError


class RowNotes(NamedTuple):
    """What is noted of some blocks as they are read."""

    memory: RowMemory
    dropped: int
    new_levels: dict[str, int]
    unknown: int

    @classmethod
    def total(cls, parts: list[RowNotes]) -> RowNotes:
        memories, dropped, levels, unknown = zip(*parts, strict=True)
        new_levels = {
            name: sum(own.get(name, 0) for own in levels) for one in levels for name in one
        }
        return cls(RowMemory.total(memories), sum(dropped), new_levels, sum(unknown))


@dataclass(frozen=True, eq=False, kw_only=True)
class Origin:
    """Where some rows come from, and what every result on them must say.

    Attributes
    ----------
    seen : Seen
        What would recognise these rows in turn.
    training, validation : Overlap or None
        What they share with the rows that the fit was trained on, and chosen on.
    gave_evidence : bool
        Whether they are the very rows that the fit's evidence rests on.
    repetition : float
        How many times they hold each row, if far more than training did; otherwise 1.
    weights_count : bool
        False if the training rows show that these weights are no frequencies, even if whole.
    new_levels : dict
        By column, the rows whose level has no effect of its own.
    unknown : int
        The rows whose group is not known.
    has_people : bool
        Whether new levels of a group effect repeat, and so were taken as clusters.
    """

    seen: Seen
    dropped: int
    training: Overlap | None
    validation: Overlap | None = None
    gave_evidence: bool = False
    repetition: float = 1.0
    weights_count: bool = True
    new_levels: dict[str, int]
    unknown: int
    has_people: bool = False

    @classmethod
    def of(cls, fit: FitState, record: RowNotes, sample: SampleDesign, has_people: bool) -> Origin:
        offered, trained_on = record.memory, fit.trained_on
        chosen_on = fit.projection.chosen_on if fit.projection else ()
        training: Overlap | None
        if any(adds_up_to(offered, [trained_on, one]) for one in chosen_on):
            training = Overlap("these are the training and validation rows together", is_whole=True)
        else:
            training = find_overlap(offered, trained_on, "training")
        choice = fit.projection and fit.projection.choice
        overlaps = (find_overlap(offered, one, "validation") for one in chosen_on)
        return cls(
            seen=Seen.of(offered),
            dropped=record.dropped,
            training=training,
            validation=next(filter(None, overlaps), None),
            gave_evidence=bool(choice and adds_up_to(offered, [choice.validation])),
            # A row's copies lie in its cluster, and so add no evidence.
            repetition=1.0 if sample.units else count_repetition(offered, trained_on),
            weights_count=weights_may_count(offered, trained_on)
            and not (offered.is_weighted and _sums_to_a_fraction(fit)),
            new_levels=record.new_levels,
            unknown=record.unknown,
            has_people=has_people,
        )

    @classmethod
    def of_training(cls, fit: FitState) -> Origin:
        """Of the fit's own rows."""
        return cls(
            seen=fit.trained_on,
            dropped=fit.recipe.dropped,
            training=Overlap("these are training rows", is_whole=True),
            new_levels={},
            unknown=fit.recipe.n_unknown,
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """What audits, evidence and certificates say of these rows."""
        notes = [describe_new_levels(self.new_levels, self.seen.rows)]
        if self.has_people:
            notes.append("The rows of each new level were taken as one cluster.")
        if self.repetition > 1:
            notes.append(self._repeats)
        return tuple(filter(None, notes))

    @property
    def notes_with_unknown(self) -> tuple[str, ...]:
        """``notes``, for a result that has no count of its own of the rows without a group."""
        if not self.unknown:
            return self.notes
        return (
            *self.notes,
            f"The group of {counted(self.unknown, 'row')} is not known. Rates and gaps are about "
            "those whose group is.",
        )

    def weighting(self, given: Weighting) -> Weighting:
        """How much evidence these rows hold, if their weights are ``given``."""
        are_counts = given.are_whole and self.weights_count
        return replace(given, are_whole=are_counts, design_effect=self.repetition)

    def warn_if_mixed(self) -> None:
        """Say why rows that the user may think new are not labelled so."""
        for kind, overlap in (("training", self.training), ("validation", self.validation)):
            if overlap is not None:
                if not overlap.is_whole:
                    warn(
                        f"The results are labelled as from {kind} rows, because {overlap.words}. "
                        "Pass only rows that the model has not seen."
                    )
                return

    def require_independent(self, needs: str, remedy: str) -> None:
        """Refuse training rows, and rows that repeat. ``needs`` is as "meet needs rows"."""
        if self.training is not None:
            raise CertificateError(
                f"{needs} that the fit has not seen, but {self.training.words}. {remedy}"
            )
        if not self.weights_count:
            raise CertificateError(
                f"{needs} that are a sample. The model's weights were fractions or far smaller, "
                "so these are no counts of rows. Pass rows that need no weights, with weights of "
                "1; or, for meet, divide the weights by their mean."
            )
        self.refuse_repeats(needs, CertificateError)

    def refuse_repeats(self, needs: str, error: type[FairbayesError] = DataError) -> None:
        """Refuse rows that are copies of each other."""
        if self.repetition > 1:
            raise error(
                f"{needs} that are independent. {self._repeats} Keep one of each, as with "
                "drop_duplicates(); or, if they are different cases, count them in a column that "
                "the model names in weights=; or name their person's column in clusters=."
            )

    @property
    def _repeats(self) -> str:
        return (
            f"Rows repeat, up to about {self.repetition:.3g} times each and far more than the "
            "training rows do, as after a join."
        )


def _sums_to_a_fraction(fit: FitState) -> bool:
    """A file from before format 3 shows its fractional weights only by their sum."""
    total = np.array([fit.recipe.n + fit.recipe.n_aside])
    return not (fit.recipe.schema.sample.weights or are_whole(total))
