"""A table given for an audit or a certificate, and whether it holds training rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from fairbayes._base.messages import warn
from fairbayes._base.rows import Rows
from fairbayes._base.types import TableLike
from fairbayes._design.schema import Schema
from fairbayes._design.training import remember
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._model.predicting import needed_columns
from fairbayes._model.state import FitState
from fairbayes._tables.fingerprints import Overlap, Seen
from fairbayes._tables.partitions import Partitions, is_dask, reduce_partitions
from fairbayes.errors import DataError


@dataclass(frozen=True, eq=False)
class Labelled:
    """``rows`` is ``Rows``, or the partitions of a Dask table, which count their own drops.

    ``seen`` remembers these rows in turn, if they are in memory.
    """

    rows: Any
    dropped: int
    overlap: Overlap
    is_training: bool
    is_validation: bool = False
    seen: Seen | None = None

    @property
    def shared(self) -> str:
        """The overlap with the training rows, in words."""
        if self.overlap.matching in (0, self.overlap.rows):
            return "these are training rows"
        return (
            f"{self.overlap.matching:,} of these {self.overlap.rows:,} rows equal a training row, "
            "far more than new rows would"
        )

    def warn_if_mixed(self) -> None:
        if self.is_training and 0 < self.overlap.matching < self.overlap.rows:
            warn(
                f"The results are labelled as from training rows, because {self.shared}. Pass "
                "only rows that the model has not seen."
            )


def _partition_rows(schema: Schema, loss: Loss, frame: pd.DataFrame) -> Rows:
    rows = schema.rows(*schema.labelled(frame))
    Traits(loss).check_outcome(rows.y)
    return rows


def _partition_overlap(schema: Schema, seen: Seen, frame: pd.DataFrame) -> Overlap:
    selection = schema.labelled(frame)[0]
    return seen.compare(schema.hashes(selection), selection.index)


def read_labelled(data: TableLike, fit: FitState, *, lazy: bool = False) -> Labelled:
    """Read ``data``, and recognise the rows that the fit was trained or chosen on."""
    recipe, schema = fit.recipe, fit.recipe.schema
    used = [Seen(recipe.n_rows, recipe.checksum, fit.training.memory if fit.training else None)]
    if fit.projection is not None and fit.projection.choice is not None:
        used.append(fit.projection.choice.validation)
    rows: Any
    if lazy and is_dask(data):
        table, total = needed_columns(data, schema.roles), partial(sum, start=Overlap())
        overlaps = [
            reduce_partitions([table], partial(_partition_overlap, schema, one), total)
            for one in used
        ]
        rows = Partitions(table, partial(_partition_rows, schema, recipe.loss))
        dropped, own = 0, None
    else:
        selection, weights = schema.labelled(data)
        rows, dropped = schema.rows(selection, weights), selection.dropped
        Traits(recipe.loss).check_outcome(rows.y)
        memory = remember(schema, selection, weights)
        overlaps = [one.compare(memory.hashes, selection.index) for one in used]
        own = Seen(overlaps[0].rows, overlaps[0].checksum, memory)
    if not overlaps[0].rows:
        raise DataError("The table has no complete rows with a weight above 0. Pass some.")
    known = [one.recognises(overlap) for one, overlap in zip(used, overlaps, strict=True)]
    return Labelled(rows, dropped, overlaps[0], known[0], any(known[1:]), own)
