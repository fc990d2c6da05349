"""A table given for an audit or a certificate, and whether it holds training rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from fairbayes._base.messages import warn
from fairbayes._base.rows import Rows
from fairbayes._base.types import TableLike
from fairbayes._design.schema import Schema, Selection
from fairbayes._design.training import Training
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._model.predicting import needed_columns
from fairbayes._model.state import Recipe
from fairbayes._tables.fingerprints import Overlap, RowMemory, checksum
from fairbayes._tables.partitions import Partitions, is_dask, reduce_partitions
from fairbayes.errors import DataError


@dataclass(frozen=True, eq=False)
class Labelled:
    """``rows`` is ``Rows``, or the partitions of a Dask table, which count their own drops."""

    rows: Any
    dropped: int
    overlap: Overlap
    is_training: bool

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


def _overlap(schema: Schema, selection: Selection, memory: RowMemory | None) -> Overlap:
    hashes = schema.hashes(selection)
    if memory is None:
        return Overlap(len(hashes), checksum(hashes))
    return memory.compare(hashes, selection.index)


def _partition_overlap(schema: Schema, memory: RowMemory | None, frame: pd.DataFrame) -> Overlap:
    return _overlap(schema, schema.labelled(frame)[0], memory)


def _partition_rows(schema: Schema, loss: Loss, frame: pd.DataFrame) -> Rows:
    rows = schema.rows(*schema.labelled(frame))
    Traits(loss).check_outcome(rows.y)
    return rows


def read_labelled(
    data: TableLike, recipe: Recipe, training: Training | None, *, lazy: bool = False
) -> Labelled:
    """Read ``data``. Without ``training``, only the whole training table can be recognised."""
    schema, memory = recipe.schema, None if training is None else training.memory
    rows: Any
    if lazy and is_dask(data):
        table = needed_columns(data, schema.roles)
        compare = partial(_partition_overlap, schema, memory)
        overlap = reduce_partitions([table], compare, partial(sum, start=Overlap()))
        rows, dropped = Partitions(table, partial(_partition_rows, schema, recipe.loss)), 0
    else:
        selection, weights = schema.labelled(data)
        rows, dropped = schema.rows(selection, weights), selection.dropped
        Traits(recipe.loss).check_outcome(rows.y)
        overlap = _overlap(schema, selection, memory)
    if not overlap.rows:
        raise DataError("The table has no complete rows with a weight above 0. Pass some.")
    same = (overlap.rows, overlap.checksum) == (recipe.n_rows, recipe.checksum)
    return Labelled(rows, dropped, overlap, same or bool(memory and memory.recognises(overlap)))
