"""A few cases among which every two values of two features occur together."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import combinations, product

import numpy as np

Choices = dict[str, str]
Pair = frozenset[tuple[str, str]]
# For each case, the best of so many random ones is kept.
_TRIES = 6


def pairs_in(case: Choices) -> set[Pair]:
    return set(map(frozenset, combinations(case.items(), 2)))


def covering_design(
    features: Mapping[str, Sequence[str]],
    is_possible: Callable[[Choices], bool],
    slow: Collection[str],
    seed: int,
) -> list[Choices]:
    """Cases built greedily. ``is_possible`` also judges a case that has only some features.

    A ``slow`` value is chosen only where it adds a pair that no other would.
    """
    rng = np.random.default_rng(seed)
    starts = [
        {one: a, other: b}
        for one, other in combinations(features, 2)
        for a, b in product(features[one], features[other])
    ]
    uncovered = set().union(*(pairs_in(start) for start in starts if is_possible(start)))

    def gain(case: Choices) -> int:
        return len(pairs_in(case) & uncovered)

    def completed(case: Choices) -> Choices | None:
        left = [name for name in features if name not in case]
        if not left:
            return {name: case[name] for name in features}
        name = left[rng.integers(len(left))]
        values = [features[name][i] for i in rng.permutation(len(features[name]))]
        values.sort(key=lambda value: (-gain({**case, name: value}), value in slow))
        longer = ({**case, name: value} for value in values)
        return next(filter(None, map(completed, filter(is_possible, longer))), None)

    cases = []
    # The features with most values need most cases, so their pairs come first.
    for start in sorted(starts, key=lambda start: -np.prod([len(features[n]) for n in start])):
        if pairs_in(start) <= uncovered:
            tries = [completed(start) for _ in range(_TRIES)]
            if tries[0] is None:
                raise ValueError(f"No case can have {start}. List that as a conflict.")
            cases.append(max(tries, key=gain))
            uncovered -= pairs_in(cases[-1])
    return cases
