"""Which clauses cannot be kept together, and what each could reach beside the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fairbayes._projection.cautions import small_cells
from fairbayes._projection.guarantee import Reached
from fairbayes._projection.requirements import Requirement
from fairbayes.errors import UnreachableToleranceError

Clause = list[Requirement]
"""One tolerance of one notion, on each of its rates and in each stratum."""


def unreachable(
    requirements: list[Requirement],
    closest: np.ndarray,
    search: Callable[[list[Requirement], Sequence[Requirement]], np.ndarray],
    is_restricted: bool,
) -> UnreachableToleranceError:
    """The error for requirements that no set keeps. ``closest`` is the best classifier found.

    ``search`` gives the best one for some requirements and targets. Each clause in turn becomes a
    mere target. If the rest still cannot be kept, it has no part in the conflict, and is dropped.
    """
    clauses: dict[tuple[str, str], Clause] = {}
    for one in requirements:
        clauses.setdefault((one.title, one.tolerance.option), []).append(one)
    conflict: list[tuple[Requirement, float]] = []
    for key, clause in list(clauses.items()):
        others = [one for name, own in clauses.items() if name != key for one in own]
        point = search(others, clause) if others else closest
        if others and not Reached.of(others, point[None]).kept:
            closest = point
            del clauses[key]
        else:
            conflict.append(_worst(clause, point))
    sets = " within the other constraints" if is_restricted else ""
    first, best = conflict[0]
    if len(conflict) == 1:
        message = (
            f"No set was found that keeps {first.title}{sets}. The best {first.tolerance.measure} "
            f"in {first.subject} that a single model reached on the training rows was {best:.4g}. "
            f"Loosen {first.tolerance.option}, or add predictors."
        )
    else:
        lines = [
            f"{one.tolerance.option} of {one.title}, where "
            f"{one.tolerance.phrase.format(one.subject)} reached {figure:.4g}"
            for one, figure in conflict
        ]
        message = (
            f"No set was found that keeps these {len(conflict)} clauses together{sets}. Each is "
            "given with what a single model reached on the training rows while it kept the rest: "
            f"{'; '.join(lines)}. Loosen one of them past that, or add predictors."
        )
    left = [one for clause in clauses.values() for one in clause]
    return UnreachableToleranceError(f"{message} {small_cells(left)}".rstrip(), best)


def _worst(clause: Clause, point: np.ndarray) -> tuple[Requirement, float]:
    """The part of a clause that a classifier misses most, and its figure."""
    reached = Reached.of(clause, point[None])
    worst = clause[int(reached.shortfalls[:, 0].argmax())]
    return worst, float(worst.tolerance.of(reached.values(worst)[0]))
