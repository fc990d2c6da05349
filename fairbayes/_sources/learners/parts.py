"""What fitted learners hold: no training rows may go into a file, and no broken tree come out."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from types import FunctionType, ModuleType

import numpy as np
import pandas as pd

from fairbayes._base.records import require
from fairbayes.errors import ParameterError

# What in scikit-learn keeps the rows that it was fitted to, or some of them, with its subclasses.
_MADE_OF_ROWS = frozenset(
    {
        *("NeighborsBase", "KNNImputer", "KernelDensity", "BaseLabelPropagation", "BaseLibSVM"),
        *("GaussianProcessClassifier", "GaussianProcessRegressor", "KernelRidge", "KernelPCA"),
        *("Nystroem", "Isomap", "LocallyLinearEmbedding", "AffinityPropagation", "Birch"),
        "_BaseKMeans",  # An outlier is often the centre of a cluster of its own.
    }
)


def held_parts(learners: object) -> Iterator[tuple[object, object]]:
    """Every object in them, after the innermost estimator that holds it."""
    pending: list[tuple[object, object]] = [(None, learners)]
    seen = set()
    while pending:
        holder, part = pending.pop()
        if id(part) not in seen and not isinstance(part, type | ModuleType | FunctionType):
            seen.add(id(part))
            yield holder, part
            holder = part if hasattr(type(part), "get_params") else holder
            pending += [(holder, inner) for inner in _inside(part)]


def _inside(part: object) -> list[object]:
    if isinstance(part, dict):
        return list(part.values())
    if isinstance(part, list | tuple | set):
        return list(part)
    if isinstance(part, np.ndarray):
        return list(np.asarray(part).flat) if part.dtype == object else []
    if isinstance(part, partial):
        return [part.func, part.args, part.keywords]
    is_table = isinstance(part, pd.DataFrame | pd.Series)
    return [] if is_table else list(getattr(part, "__dict__", {}).values())


def library_of(part: object) -> str:
    return type(part).__module__.partition(".")[0]


def refuse_rows(learners: object, n_rows: int) -> None:
    """Refuse a part that is made of rows. Each copy was fitted to most of ``n_rows``."""
    for holder, part in held_parts(learners):
        kinds = (kind for kind in type(part).__mro__ if kind.__module__.startswith("sklearn."))
        if any(kind.__name__ in _MADE_OF_ROWS for kind in kinds):
            raise _holds_rows(f"{type(part).__name__} keeps training rows")
        # Of any other library's class, only a table's size shows what it is.
        shape: tuple[int, ...] = getattr(part, "shape", ())
        is_table = isinstance(shape, tuple) and len(shape) == 2 and shape[0] >= n_rows / 2
        if is_table and (isinstance(part, pd.DataFrame) or library_of(holder) != "sklearn"):
            raise _holds_rows(f"{type(holder).__name__} keeps a table of {shape[0]:,} rows")


def _holds_rows(cause: str) -> ParameterError:
    return ParameterError(
        f"{cause}, and a saved fit holds none. Fit a learner that keeps only what it learned, such "
        "as trees or a linear model; or store this fit with pickle, and guard it like the rows."
    )


def check_trees(learners: object) -> None:
    """Raise unless each split leads to later nodes, and reads a column that its tree is given.

    scikit-learn follows these numbers unchecked, which is why skops does not trust its trees.
    """
    from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
    from sklearn.tree._tree import Tree

    for holder, part in held_parts(learners):
        if isinstance(part, Tree):
            require(0 < part.node_count <= part.capacity, "a tree has lost some nodes")
            splits = part.children_left != -1
            links = part.children_left, part.children_right, part.feature
        elif isinstance(part, TreePredictor):
            nodes, splits = part.nodes, part.nodes["is_leaf"] == 0
            links = nodes["left"], nodes["right"], nodes["feature_idx"]
            sets = nodes["bitset_idx"][splits & (nodes["is_categorical"] != 0)]
            require((sets < len(part.raw_left_cat_bitsets)).all(), "a tree has lost some levels")
        else:
            continue
        *children, columns = (one[splits] for one in links)
        places, width = np.flatnonzero(splits), getattr(holder, "n_features_in_", 0)
        goes_on = all(((places < one) & (one < len(splits))).all() for one in children)
        require(len(splits) and goes_on, "a split of a tree leads nowhere")
        require(((columns >= 0) & (columns < width)).all(), "a tree reads a column that X lacks")
