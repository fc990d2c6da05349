"""Whether a ratio of mean predictions is a ratio of the outcome."""

from __future__ import annotations

from fairbayes._design.expressions import COMPARISONS, Tree, columns_in
from fairbayes._design.schema import Schema

_LOGARITHMS = {"log": "log", "log1p": "log", "log2": "log2", "log10": "log10"}
# A yes or no is an outcome in its own right, whatever it was computed from.
_OWN_QUANTITIES = (*COMPARISONS, "isin", "logical_and", "logical_or", "logical_not")
_IN_THE_SAME_UNITS = ("multiply", "divide", "abs", "minimum", "maximum", "clip", "where")


def _transformation(tree: Tree) -> str | None:
    """The operation that bends a column's scale or moves its zero, if there is one."""
    if "op" not in tree or tree["op"] in _OWN_QUANTITIES or not columns_in(tree):
        return None
    op, args = tree["op"], tree["args"]
    joins_columns = op in ("add", "subtract") and all(map(columns_in, args))
    inverts = op == "divide" and not columns_in(args[0])
    inner = next(filter(None, map(_transformation, args)), None)
    if inverts:
        return op
    return inner if joins_columns or op in _IN_THE_SAME_UNITS else op


def why_no_ratio(schema: Schema) -> str | None:
    """Why a ratio of this model's mean predictions would mislead, with the remedy; or None."""
    tree = schema.outcome.tree
    if schema.labels is not None or _transformation(tree) is None:
        return None
    column = columns_in(tree)[0]
    reason = (
        f"The outcome is {schema.outcome.name}, so a ratio of mean predictions is not a ratio of "
        f"{column!r}. Model that column itself, with loss='poisson' for a log link, or bound a "
        "difference with max_gap="
    )
    if log := _LOGARITHMS.get(tree["op"]):
        return f"{reason}: -np.{log}(0.95) holds the ratio of geometric means to 0.95."
    return f"{reason}."
