"""Dask collections as delayed partitions whose rows stay paired.

This and ``steps`` use Dask's expressions, which are private, so pyproject.toml bounds its version.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from fairbayes.errors import DataError

if TYPE_CHECKING:
    import dask.dataframe as dd
    from dask.dataframe.dask_expr._expr import Expr
    from dask.delayed import Delayed

Collection: TypeAlias = "dd.DataFrame | dd.Series"
_SHUFFLES = ("shuffle", "p2p", "hash-join", "hashjoin")


def is_collection(values: object) -> bool:
    """Whether ``values`` is a Dask DataFrame or Series. It does not import Dask."""
    return hasattr(type(values), "__dask_graph__") and hasattr(type(values), "map_partitions")


def is_shuffled(values: object) -> bool:
    """Whether each computation of ``values`` may give its rows in another order."""
    graph = getattr(type(values), "__dask_graph__", lambda _: None)(values)
    steps = {str(key[0] if isinstance(key, tuple) else key) for key in graph or ()}
    return any(word in step for step in steps for word in _SHUFFLES)


def side_by_side(collections: Sequence[Collection]) -> list[Delayed]:
    """For each partition, a delayed tuple of every collection's part of it.

    Dask's optimiser may give each column a shuffle of its own, and so its own order of rows. So
    only the table that they share is optimised, and what takes them from it runs as written.
    """
    first, *others = _from_one_table(collections)
    if any(other.npartitions != first.npartitions for other in others):
        raise DataError(
            "The Dask collections have different numbers of partitions, so their rows cannot be "
            "paired. Take them all from one Dask DataFrame."
        )
    options = {"meta": (None, object), "enforce_metadata": False, "align_dataframes": False}
    return first.map_partitions(_together, *others, **options).to_delayed(optimize_graph=False)


def _together(*parts: object) -> tuple[object, ...]:
    return parts


def _from_one_table(collections: Sequence[Collection]) -> Sequence[Collection]:
    """The collections, taken from one optimised copy of the last step that all come through."""
    from dask.dataframe.dask_expr import new_collection
    from dask.dataframe.dask_expr._expr import Projection

    ends = [collection.expr for collection in collections]
    for source in _steps(ends[:1]):
        later = _steps(ends, stop=source._name)
        if all(step.dependencies() for step in later):
            break
    else:
        return collections
    table = new_collection(source)
    readers = [s for s in later if any(d._name == source._name for d in s.dependencies())]
    is_whole = any(end._name == source._name for end in ends)
    if table.ndim == 2 and not is_whole and all(isinstance(s, Projection) for s in readers):
        needed = {column for reader in readers for column in reader.columns}
        table = table[[column for column in table.columns if column in needed]]
    fixed = table.optimize().expr
    return [new_collection(end.substitute(source, fixed)) for end in ends]


def _steps(ends: list[Expr], stop: str | None = None) -> list[Expr]:
    """The Dask expressions that lead to ``ends``, the nearest first, back to the one named."""
    found, queue = {}, list(ends)
    for step in queue:
        if step._name != stop and step._name not in found:
            found[step._name] = step
            queue.extend(step.dependencies())
    return list(found.values())
