"""The groups of some of the sensitive columns, each pooled from the intersections of them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np

from fairbayes._base.messages import listed
from fairbayes._base.rows import Groups, Strata, is_known
from fairbayes._tables.values import spelling_key
from fairbayes.errors import DataError, ParameterError

_AND = " & "


@dataclass(frozen=True)
class Pooling:
    """Fewer positions, with these ``names``. ``codes`` has the one that each old position joins.

    A code of -1 joins none.
    """

    codes: tuple[int, ...]
    names: tuple[str, ...]
    strata: Strata | None

    @property
    def members(self) -> np.ndarray:
        """Of shape (new positions, old positions)."""
        return np.equal.outer(np.arange(len(self.names)), self.codes)

    def sums(self, totals: np.ndarray, axis: int = 0) -> np.ndarray:
        """Totals added up along their axis of positions."""
        return np.moveaxis(np.tensordot(self.members, totals, (1, axis)), 0, axis)

    def regrouped(self, groups: Groups) -> Groups:
        return Groups(np.take(self.codes, groups.codes), self.names, self.strata)


def known_only(
    names: Sequence[str], strata: Strata | None, first: Pooling | None = None
) -> Pooling | None:
    """Without the positions whose group is not known, after any ``first``; None if none pool."""
    if first is not None:
        names, strata = first.names, first.strata
    groups = names if strata is None else strata.groups
    kept = np.tile([is_known(name) for name in groups], len(names) // len(groups))
    if kept.all():
        return first
    codes, known = np.where(kept, kept.cumsum() - 1, -1), tuple(filter(is_known, groups))
    codes = codes if first is None else codes[list(first.codes)]
    within = None if strata is None else Strata(strata.names, known)
    return Pooling(tuple(codes.tolist()), known if within is None else within.crossed, within)


def pooling_by(
    by: tuple[str, ...], columns: tuple[str, ...], names: Sequence[str], strata: Strata | None
) -> Pooling | None:
    """For positions whose groups are the intersections of ``columns``; None if nothing pools."""
    by = tuple(_as_spelt(name, columns) for name in by)
    if unknown := [column for column in by if column not in columns]:
        known = f"the sensitive columns are {listed(columns)}. Name one of those"
        if not columns:
            known = "the groups' columns have no names. Pass them as a DataFrame or a dict"
        raise ParameterError(f"by names {listed(unknown)}, but {known}.")
    if not by or by == columns:
        return None
    labels = _labels(names if strata is None else strata.groups, len(columns))
    joined = [_AND.join(own[columns.index(column)] for column in by) for own in labels]
    places = {name: place for place, name in enumerate(dict.fromkeys(joined))}
    codes = np.array([places[name] for name in joined])
    if strata is None:
        return Pooling(tuple(codes.tolist()), tuple(places), None)
    pooled = Strata(strata.names, tuple(places))
    return Pooling(tuple(pooled.positions[:, codes].ravel().tolist()), pooled.crossed, pooled)


def _as_spelt(name: str, columns: tuple[str, ...]) -> str:
    """The column that a name means, whatever its case and spaces, as for ``sensitive=``."""
    alike = [column for column in columns if spelling_key(column) == spelling_key(name)]
    return alike[0] if len(alike) == 1 else name


def _labels(names: Sequence[str], n_columns: int) -> list[tuple[str, ...]]:
    """Each intersection's label in each column.

    A label may itself hold an ampersand, as "Asian & Pacific" does. A name is then cut where all
    its parts are labels of other intersections too.
    """
    readings = [_readings(name.split(_AND), n_columns) for name in names]
    seen = Counter(label for own in readings for label in {x for r in own for x in enumerate(r)})
    labels = []
    for name, own in zip(names, readings, strict=True):
        if len(own) > 1:
            own = [one for one in own if all(seen[label] > 1 for label in enumerate(one))]
        if len(own) != 1:
            raise DataError(
                f"by= cannot tell which column each part of the group {name!r} is from, because a "
                f"label contains {_AND!r}. Rename that label."
            )
        labels.append(own[0])
    return labels


def _readings(parts: list[str], n_columns: int) -> list[tuple[str, ...]]:
    """Every way to join the parts, in their order, into so many labels."""
    return [
        tuple(_AND.join(parts[a:b]) for a, b in pairwise([0, *cuts, len(parts)]))
        for cuts in combinations(range(1, len(parts)), n_columns - 1)
    ]
