"""A table given for an audit or a certificate, and whether it holds training rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairbayes._base.messages import warn
from fairbayes._base.rows import Rows
from fairbayes._base.types import TableLike
from fairbayes._design.census import odd_weights
from fairbayes._design.schema import Schema, needed_columns
from fairbayes._design.training import remember, twins_in
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._model.state import FitState
from fairbayes._tables.fingerprints import Overlap, Seen, Trace
from fairbayes._tables.partitions import Partitions, Passes, is_dask
from fairbayes.errors import DataError


@dataclass(frozen=True, eq=False)
class Labelled:
    """``rows`` is ``Rows``, or the partitions of a Dask table, which count their own drops.

    ``seen`` remembers these rows in turn. Of a Dask table, ``weights`` are only its two odd ones.
    """

    rows: Any
    dropped: int
    overlap: Overlap
    is_training: bool
    is_validation: bool
    seen: Seen | None
    weights: np.ndarray
    notes: tuple[str, ...] = ()

    @property
    def shared(self) -> str:
        """The overlap with the training rows, in words."""
        matching, compared = self.overlap.matching, self.overlap.compared
        if matching in (0, compared):
            return "these are training rows"
        among = f"these {compared:,} rows"
        if self.overlap.unknown:
            among = f"the {compared:,} rows that were compared"
        return f"{matching:,} of {among} equal a training row, far more than new rows would"

    def warn_if_mixed(self) -> None:
        if self.is_training and 0 < self.overlap.matching < self.overlap.compared:
            warn(
                f"The results are labelled as from training rows, because {self.shared}. Pass "
                "only rows that the model has not seen."
            )


def _partition_rows(schema: Schema, loss: Loss, frame: pd.DataFrame) -> Rows:
    rows = schema.rows(*schema.labelled(frame))
    Traits(loss).check_outcome(rows.y)
    return rows


class _Compared(NamedTuple):
    overlaps: list[Overlap]
    odd_weights: np.ndarray
    trace: Trace | None

    @classmethod
    def of(
        cls, schema: Schema, used: list[Seen], parts: int | None, number: int, frame: pd.DataFrame
    ) -> _Compared:
        """With a trace of the rows, given the number of ``parts`` of the table."""
        selection, weights = schema.labelled(frame)
        hashes = schema.hashes(selection)
        overlaps = [seen.compare(hashes, selection.index) for seen in used]
        trace = None if parts is None else Trace.of(hashes, selection.index, parts * len(frame))
        return cls(overlaps, odd_weights(np.append(weights, 0.0)), trace)

    @classmethod
    def total(cls, parts: list[_Compared]) -> _Compared:
        overlaps, weights, traces = zip(*parts, strict=True)
        totals = [sum(own, Overlap()) for own in zip(*overlaps, strict=True)]
        return cls(totals, odd_weights(np.concatenate(weights)), traces[0] and Trace.total(traces))


def read_labelled(
    data: TableLike,
    fit: FitState,
    *,
    lazy: bool = False,
    choosing: bool = False,
    shown: bool = False,
) -> Labelled:
    """Read ``data``, and recognise the rows that the fit was trained or chosen on.

    If ``lazy``, a Dask table is taken as it is. It is remembered only when ``choosing`` a fit on
    it, and the pass over it may be ``shown``.
    """
    recipe, schema = fit.recipe, fit.recipe.schema
    used = [Seen(recipe.n_rows, recipe.checksum, fit.training.memory if fit.training else None)]
    if fit.projection is not None and fit.projection.choice is not None:
        used.append(fit.projection.choice.validation)
    rows: Any
    if lazy and is_dask(data):
        passes = Passes.over(needed_columns(data, schema.roles), shown=shown)
        each = partial(_Compared.of, schema, used, len(passes.parts) if choosing else None)
        overlaps, weights, trace = passes.reduce(each, _Compared.total, "Looking for training rows")
        rows = Partitions(passes, partial(_partition_rows, schema, recipe.loss))
        dropped, own = 0, trace.seen(twins_in(schema, weights)) if trace else None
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
    return Labelled(rows, dropped, overlaps[0], known[0], any(known[1:]), own, weights)
