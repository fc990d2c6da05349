"""New levels of a group effect as clusters: their rows share an effect that the fit lacks."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from fairbayes._base.rows import Sampling
from fairbayes._design.design import Design
from fairbayes._design.sample_design import sampling_of
from fairbayes._design.schema import Schema, Selection
from fairbayes._tables.hashing import hash_ids, mix
from fairbayes._tables.table import MemoryTable, Table


def new_levels_repeat(schema: Schema, table: Table) -> bool:
    """Whether the table has no clusters of its own, and some new level has several rows."""
    if schema.sample.units or not schema.design.groupings:
        return False
    if isinstance(table, MemoryTable) and not len(table.frame):
        return False
    ids, copies = table.reduce(partial(_count, schema), _merge, "Looking for new levels")
    return copies > len(ids)


def by_new_levels(schema: Schema, selection: Selection) -> Sampling:
    """A row whose levels are all known stays a cluster by itself."""
    ids, is_new = _new_ids(schema.design, selection)
    alone = mix(schema.identify(selection).exact + np.arange(len(selection), dtype=np.uint64))
    return sampling_of(np.where(is_new, ids, alone), schema.reader().frequencies(selection))


def _new_ids(design: Design, selection: Selection) -> tuple[np.ndarray, np.ndarray]:
    """Each row's new level of the coarsest grouping in which it has one, and whether it has."""
    ids, is_new = np.zeros(len(selection), np.uint64), np.zeros(len(selection), bool)
    levels = design.has_new_level(selection.table) if len(selection) else {}
    for number, (columns, mask) in enumerate(levels.items()):
        own = np.full(len(selection), number, np.uint64)
        for name in columns:
            own = mix(own ^ hash_ids(selection.table[name], f"Column {name!r}"))
        ids, is_new = np.where(mask & ~is_new, own, ids), is_new | mask
    return ids, is_new


def _count(schema: Schema, number: int, frame: pd.DataFrame) -> tuple[np.ndarray, float]:
    """The distinct new levels, and the number of rows that have any."""
    reader, selection = schema.reader(), schema.labelled(frame)[0]
    ids, is_new = _new_ids(schema.design, selection)
    copies = sampling_of(None, reader.frequencies(selection)).copies
    return np.unique(ids[is_new]), float(copies @ is_new)


def _merge(parts: list[tuple[np.ndarray, float]]) -> tuple[np.ndarray, float]:
    ids, copies = zip(*parts, strict=True)
    return np.unique(np.concatenate(ids)), sum(copies)
