"""Whether rows are ones that a fit has used, and whether they repeat each other.

Rows of a discrete table match by chance, so each sign here is a test against what new rows from
the same population would show.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fairbayes._tables.memory import ALL_HASHES, Patterns, RowMemory
from fairbayes._tables.sketch import Sketch, ids_as_rows

_FALSE_ALARM = 1e-7  # of each test
# Rounded measurements match by chance, and do so more if new rows have drifted to where they are
# dense. So their test allows for new rows that are so many times as concentrated.
_CONCENTRATION = 5
# Counts of so many patterns share a divisor by chance less often than a false alarm.
_LEAST_PATTERNS = 24
# A larger divisor belongs to a table of round figures, and not to a join.
_MOST_COPIES = 20
# Beyond this mean number of equal rows a table is discrete, and any drift changes the number.
_MOSTLY_DISTINCT = 2.0
# Rows repeat if that number is beyond this much more than so many times what training suggests.
_SPARE_REPEATS, _TIMES_EXPECTED = 0.25, 3.0
_UNSEEN_PAIRS = 5  # of equal rows, that training could have missed by chance


@dataclass(frozen=True, eq=False)
class Seen:
    """Rows that a fit has used, as well as they are known.

    A loaded fit has only their sketch, and one from before format 3 only their number and checksum.
    """

    rows: int
    checksum: int
    detail: RowMemory | Sketch | None = None

    @classmethod
    def of(cls, memory: RowMemory) -> Seen:
        return cls(memory.sums.rows, memory.sums.exact, memory)

    @cached_property
    def sketch(self) -> Sketch | None:
        return Sketch.of(self.detail) if isinstance(self.detail, RowMemory) else self.detail


class Overlap(NamedTuple):
    """Why rows are not new, in words. Unless it ``is_whole``, some of them may be."""

    words: str
    is_whole: bool = False


def find_overlap(offered: RowMemory, seen: Seen, kind: str) -> Overlap | None:
    """What ``offered`` shares with the rows of this ``kind``, such as "training"."""
    if adds_up_to(offered, [seen]):
        return Overlap(f"these are {kind} rows", is_whole=True)
    if seen.detail is None:
        return None
    if isinstance(seen.detail, RowMemory):
        found = _by_rows(offered, seen.detail, kind)
    else:
        found = _by_sketch(offered, seen.detail, kind)
    return found or _by_clusters(offered.clusters, seen.detail.clusters, kind)


def _by_clusters(
    offered: Patterns | None, known: Patterns | Sketch | None, kind: str
) -> Overlap | None:
    """Other rows of a known cluster are not new. A sketch shows only a large share of such."""
    if offered is None or known is None:
        return None
    if isinstance(known, Sketch):
        ids = ids_as_rows(offered.hashes)
        is_whole = ids.sums.rough == known.checksum
        shared = "many" if is_whole or _share_in_sketch(ids, known) else ""
    else:
        count = int(known.holds(offered.hashes).sum())
        shared = f"{count:,}" if count else ""
    if not shared:
        return None
    return Overlap(
        f"the {kind} rows hold {shared} of these {len(offered.hashes):,} clusters too (if the two "
        "tables only reuse the same ids, renumber one)"
    )


def adds_up_to(offered: RowMemory, parts: Sequence[Seen]) -> bool:
    """Whether it is all the rows of ``parts``, in any order."""
    sums = offered.sums
    exact = sum(one.rows for one in parts), sum(one.checksum for one in parts) % 2**64
    rough = [_rough_sums(one.detail) for one in parts if one.detail]
    totals = tuple(sum(column) % 2**64 for column in zip(*rough, strict=True))
    is_roughly = len(rough) == len(parts) and (sums.copies, sums.rough) == totals
    return (sums.rows, sums.exact) == exact or is_roughly


def _rough_sums(detail: RowMemory | Sketch) -> tuple[int, int]:
    if isinstance(detail, Sketch):
        return detail.copies, detail.checksum
    return detail.sums.copies, detail.sums.rough


def _by_rows(offered: RowMemory, known: RowMemory, kind: str) -> Overlap | None:
    limit = min(offered.limit, known.limit)
    offered, known = offered.below(limit), known.below(limit)
    if not (rough := offered.rough_lines.rows_in(known.rough_lines)):
        return None
    compared, n, exact = offered.lines.n, known.lines.n, offered.lines.rows_in(known.lines)
    among = f"these {compared:,} rows"
    if limit < ALL_HASHES:
        among = f"the {compared:,} rows that were compared"

    def found(matching: int, how: str) -> Overlap:
        if matching == compared:
            return Overlap(f"these are {kind} rows", is_whole=True)
        return Overlap(f"{matching:,} of {among} {how}, far more than new rows would")

    is_excess = partial(_is_excess, together=offered.cluster_size)
    is_rough = is_excess(rough, compared, _concentrated(known.rough_twins), n)
    if is_rough and rough > 2 * exact:
        return found(rough, f"equal a {kind} row but for rounding or weights")
    if is_rough or is_excess(exact, compared, known.twins, n) or _holds_all(offered, known):
        return found(exact, f"equal a {kind} row")
    if labelled := _same_by_label(offered, known):
        return found(labelled, f"equal the {kind} row that has their label in the index")
    if copies := _divided_copies(offered, known):
        return Overlap(
            f"these and the {kind} rows come from a table that holds each row {copies} times, and "
            "its copies lie on both sides"
        )
    return None


def _is_excess(matching: int, compared: int, twins: float, n: int, together: float = 1.0) -> bool:
    """Fisher's test of the share that match, against the share of ``twins`` among ``n`` rows.

    So many rows of a cluster may match ``together``, and then count as one.
    """
    matching, compared, n = (round(count / together) for count in (matching, compared, n))
    if matching <= twins * compared:
        return False
    from scipy.stats import hypergeom

    # Twins come in pairs, so those rows count a quarter each.
    paired, lone = math.ceil(twins * n / 4), int((1 - twins) * n / 4)
    chance = hypergeom.sf(matching - 1, compared + paired + lone, matching + paired, compared)
    return bool(chance < _FALSE_ALARM)


def _concentrated(twins: float) -> float:
    return 1 - (1 - twins) ** _CONCENTRATION


def _holds_all(offered: RowMemory, known: RowMemory) -> bool:
    """Whether a much larger table holds every known row, which its own share would not show."""
    n, twins = known.lines.n, max(offered.twins, known.twins)
    return known.lines.rows_in(offered.lines) == n and _is_excess(n, n, twins, offered.lines.n)


def _same_by_label(offered: RowMemory, known: RowMemory) -> int:
    """How many rows have a known row's label, if each is that row and it cannot be by chance."""
    (labels, pairs), (known_labels, known_pairs) = offered.labelled(), known.labelled()
    shared = np.isin(labels, known_labels)
    if not shared.any() or not np.isin(pairs[shared], known_pairs).all():
        return 0
    commonest = max(known.rough_lines.counts.max() / known.lines.n, 0.5)
    if commonest ** len(np.unique(labels[shared])) > _FALSE_ALARM**2:
        return 0
    # Rows that are drawn from one table with replacement share labels, as they do among themselves.
    matching, twins = (
        int(offered.counts[shared].sum()),
        Patterns.of(known_pairs, known.counts).twins,
    )
    is_excess = _is_excess(matching, offered.lines.n, twins, known.lines.n, offered.cluster_size)
    return matching if is_excess else 0


def _divided_copies(offered: RowMemory, known: RowMemory) -> int:
    """The copies of each row in one table that was then split, or 0. It fools the other tests."""
    if not known.lines.twins:
        return 0
    both = Patterns.joined([offered.lines, known.lines])
    copies = _common_copies(both, least=2 * _LEAST_PATTERNS)
    return copies if copies > known.lines.divisor else 0


def _common_copies(patterns: Patterns, least: int = _LEAST_PATTERNS) -> int:
    divisor = patterns.divisor
    return divisor if len(patterns.hashes) >= least and divisor <= _MOST_COPIES else 1


def _by_sketch(offered: RowMemory, sketch: Sketch, kind: str) -> Overlap | None:
    if not (share := _share_in_sketch(offered, sketch)):
        return None
    return Overlap(f"roughly {round(share, 1) or share:.0%} of these rows are {kind} rows")


def _share_in_sketch(offered: RowMemory, sketch: Sketch) -> float:
    """About what share of the rows it was made of; 0 unless that is beyond chance."""
    from scipy.special import bdtrc

    distinct = offered.below(sketch.limit).rough_lines.hashes
    agreeing, gain = sketch.agreeing(distinct), sketch.agreement - 0.5
    by_chance = 0.5 + max(gain, 0) * _concentrated(sketch.twins)
    if gain <= 0 or not agreeing or bdtrc(agreeing - 1, len(distinct), by_chance) >= _FALSE_ALARM:
        return 0.0
    return min((agreeing / len(distinct) - 0.5) / gain, 1)


def count_repetition(offered: RowMemory, training: Seen) -> float:
    """How many times ``offered`` holds each row, if that is far more than in training; else 1.

    It is the factor by which the repeats raise the variance of a rate, in the cell where that is
    largest. Weights are taken at their word, so only lines of the table that are equal count.
    """
    if not offered.lines.twins or (sketch := training.sketch) is None:
        return 1.0
    offered = offered.below(sketch.limit)
    copies = _common_copies(offered.lines)
    factor = copies / math.gcd(copies, sketch.divisor)
    if sketch.repeats > _MOSTLY_DISTINCT:
        return factor
    rows, repeats = offered.repeats_by_cell()
    growth = offered.sums.rows / sketch.copies
    likely = max(growth, 1) * (sketch.repeats + 2 * _UNSEEN_PAIRS / sketch.copies)
    # All the repeats that training suggests could lie in any one cell.
    excess = repeats[repeats > _SPARE_REPEATS + _TIMES_EXPECTED * likely * rows.sum() / rows]
    if offered.lines.repeats > _SPARE_REPEATS + _TIMES_EXPECTED * likely:
        excess = repeats
    return max(factor, float(1 + excess.max(initial=0)) / (1 + sketch.repeats * growth))


def weights_may_count(offered: RowMemory, training: Seen) -> bool:
    """Whether its whole weights can be frequencies, to judge by the training rows.

    They cannot if those had fractions, or were mostly distinct and these stand for dozens each.
    """
    if not offered.is_weighted or (sketch := training.sketch) is None:
        return True
    likely = max(offered.sums.rows / sketch.copies, 1) * sketch.repeats
    usual = offered.sums.copies / offered.sums.rows
    is_heavy = (
        sketch.repeats <= _MOSTLY_DISTINCT and usual > _MOST_COPIES + _TIMES_EXPECTED * likely
    )
    return not sketch.has_fractions and not (is_heavy and offered.sums.rows >= _LEAST_PATTERNS)
