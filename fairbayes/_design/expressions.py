"""Row-by-row expressions of a formula, held as trees of plain data and never run as code.

A tree is ``{"column": name}``, ``{"value": constant}`` or ``{"op": name, "args": [trees]}``.
Saved fits hold these trees, so an operation's name and meaning can never change. Until
``unmarked``, an operation written as a symbol also has ``"symbol"``, the name of its ``ast`` class.
A comparison with labels may have ``"others"``: texts that look like them, and in training were not.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._base.messages import counted
from fairbayes._base.types import Label
from fairbayes._tables.columns import as_numbers
from fairbayes._tables.levels import is_among, lookalikes
from fairbayes._tables.values import first_row, text_of
from fairbayes.errors import DataError

Tree = dict[str, Any]
Columns = Mapping[str, pd.Series]

_BLOCK = 2**13
_UNARY = (
    *("abs", "sign", "sqrt", "cbrt", "square", "negative", "floor", "ceil"),
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1"),
    *("sin", "cos", "tan", "tanh", "arctan", "arcsinh", "logical_not"),
)
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_BINARY = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "mod", "power"),
    *("minimum", "maximum", "logical_and", "logical_or"),
    *COMPARISONS,
)
_OPERATIONS: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), 1) for name in _UNARY},
    **{name: (getattr(np, name), 2) for name in _BINARY},
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}
_SYMBOLS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.USub: "negative",
    ast.Not: "logical_not",
    ast.Invert: "logical_not",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_CONSTANTS = {"np.pi": math.pi, "np.e": math.e}
# These read the training rows once; `freeze` turns them into arithmetic with constants.
_LEARNED = ("center", "scale", "standardize")


def _apply(op: str, *args: Tree) -> Tree:
    return {"op": op, "args": list(args)}


def _is_constant(value: object) -> bool:
    if type(value) is int or type(value) is float:
        return abs(value) < 1e308
    return type(value) in (bool, str)


def compile_tree(node: ast.AST, column_of: Callable[[str], str], shown: str) -> Tree:
    """The tree of a parsed expression. ``column_of`` resolves a name; ``shown`` is for messages."""

    def symbol(op: ast.AST, *operands: ast.AST) -> Tree:
        return {**_apply(_SYMBOLS[type(op)], *map(walk, operands)), "symbol": type(op).__name__}

    def walk(node: ast.AST) -> Tree:
        match node:
            case ast.Constant(value) if _is_constant(value):
                return {"value": value}
            case ast.Name() | ast.Attribute(ast.Name()):
                name = ast.unparse(node)
                if name in _CONSTANTS:
                    return {"value": _CONSTANTS[name]}
                return {"column": column_of(name)}
            case ast.UnaryOp(ast.UAdd(), inner) | ast.Call(ast.Name("I"), [inner], []):
                return walk(inner)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return walk(ast.Constant(-value))
            case ast.UnaryOp(op, inner):
                return symbol(op, inner)
            case ast.BinOp(left, op, right) | ast.BoolOp(op, [left, right]) if type(op) in _SYMBOLS:
                return symbol(op, left, right)
            case ast.Compare(left, [ast.In()], [ast.List(items) | ast.Tuple(items)]) if all(
                "value" in walk(item) for item in items
            ):
                return _apply("isin", walk(left), *map(walk, items))
            case ast.Compare(left, [op], [right]) if type(op) in _SYMBOLS:
                return symbol(op, left, right)
            case ast.Call(function, args, []):
                name = ast.unparse(function).removeprefix("np.").removeprefix("numpy.")
                arity = _OPERATIONS[name][1] if name in _OPERATIONS else None
                if len(args) == (1 if name in _LEARNED else arity):
                    return _apply(name, *map(walk, args))
        raise DataError(
            f"The formula's term {shown} is not supported. A term is built row by row from "
            "arithmetic, comparisons, functions such as log, sqrt, abs, clip and where, and "
            "center or scale; C, bs, cr, cc and poly go outermost. For anything else, compute a "
            "new column and name that."
        )

    return walk(node)


def unmarked(tree: Tree) -> Tree:
    """The tree as it is saved, without the symbols that it was written with."""
    if "op" not in tree:
        return tree
    kept = {key: value for key, value in tree.items() if key != "symbol"}
    return {**kept, "args": list(map(unmarked, tree["args"]))}


def with_lookalikes(tree: Tree, table: Columns) -> Tree:
    """The tree, such that ``code == "01"`` stays false of "1" if the training rows hold that."""
    if "op" not in tree:
        return tree
    tree = {**tree, "args": [with_lookalikes(arg, table) for arg in tree["args"]]}
    if (compared := _compared_with_labels(tree["op"], tree["args"])) is None:
        return tree
    subject, labels = compared
    if "column" not in subject:
        return tree
    others = lookalikes(evaluate(subject, table), list(map(text_of, labels)), _name_of(subject))
    return {**tree, "others": others} if others else tree


def labels_told_apart(tree: Tree) -> list[tuple[str, str]]:
    """Each column and label that a comparison tells from a lookalike, so that both must be text."""
    found = [pair for arg in tree.get("args", ()) for pair in labels_told_apart(arg)]
    if "others" in tree and (compared := _compared_with_labels(tree["op"], tree["args"])):
        labels = [*map(text_of, compared[1]), *tree["others"]]
        found += [(column, label) for column in columns_in(compared[0]) for label in labels]
    return found


def check_tree(tree: Any, depth: int = 0) -> None:
    """Raise ValueError unless ``tree``, read from a file, holds only what ``evaluate`` allows."""
    match tree:
        case {"column": str()} if len(tree) == 1:
            return
        case {"value": value} if len(tree) == 1 and _is_constant(value):
            return
        case {"others": list(others), **rest} if all(isinstance(one, str) for one in others):
            return check_tree(rest, depth)
        case {"op": str(op), "args": list(args)} if len(tree) == 2 and depth < 200:
            is_membership = op == "isin" and args and all("value" in arg for arg in args[1:])
            if is_membership or (op in _OPERATIONS and _OPERATIONS[op][1] == len(args)):
                for arg in args:
                    check_tree(arg, depth + 1)
                return
    raise ValueError(f"its formula holds something outside the allow-list: {str(tree)[:80]}")


def columns_in(tree: Tree) -> list[str]:
    if "column" in tree:
        return [tree["column"]]
    return list(dict.fromkeys(name for arg in tree.get("args", ()) for name in columns_in(arg)))


def learns(tree: Tree) -> bool:
    """Whether the tree still has constants to take from the training rows."""
    return tree.get("op") in _LEARNED or any(map(learns, tree.get("args", ())))


def moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation of rows repeated by their weights; 0 for a constant."""
    least, most = float(values.min()), float(values.max())
    if least == most:
        return least, 0.0
    total, size, squares = weights.sum(), most - least, 0.0
    mean = float(weights @ values / total)
    for start in range(0, len(values), _BLOCK):
        rows = slice(start, start + _BLOCK)
        # Relative to the range, so that no unit is too large or too small to square.
        squares += weights[rows] @ np.square((values[rows] - mean) / size)
    return mean, size * math.sqrt(squares / total)


def fixed_parts(tree: Tree) -> list[Tree]:
    """The tree if it learns nothing, or else the innermost parts that it centres or scales."""
    if not learns(tree):
        return [tree]
    inner = [arg for arg in tree["args"] if tree["op"] in _LEARNED or learns(arg)]
    return [part for arg in inner for part in fixed_parts(arg)]


def freeze(tree: Tree, moments_of: Callable[[Tree], tuple[float, float]], n: float) -> Tree:
    """``tree`` with each center() and scale() fixed at its value on rows of total weight ``n``."""
    if "op" not in tree:
        return tree
    args = [freeze(arg, moments_of, n) for arg in tree["args"]]
    if tree["op"] not in _LEARNED:
        return {**tree, "args": args}
    mean, sd = moments_of(unmarked(args[0]))
    centred = _apply("subtract", args[0], {"value": mean})
    if tree["op"] == "center" or sd == 0:
        return centred
    if tree["op"] == "scale" and n > 1:
        sd *= math.sqrt(n / (n - 1))
    return _apply("divide", centred, {"value": sd})


def evaluate(tree: Tree, table: Columns) -> pd.Series:
    """The tree's value in each row. A bare column keeps its type."""
    if "column" in tree:
        return table[tree["column"]]
    index = next(iter(table.values())).index
    with np.errstate(all="ignore"):  # The caller names the rows that are not finite.
        return pd.Series(_value(tree, table), index=index, copy=False)


def numbers_of(tree: Tree, table: Columns, shown: str) -> np.ndarray:
    """The tree's values as finite floats."""
    values = evaluate(tree, table)
    if "column" in tree:
        return as_numbers(values, f"Column {tree['column']!r}")
    numbers = values.to_numpy(dtype=np.float64)
    undefined = ~np.isfinite(numbers)
    if undefined.any():
        raise DataError(
            f"{shown} is infinite or undefined in {counted(int(undefined.sum()), 'row')} (first "
            f"in {first_row(values, undefined)}). Change the term, for example log(x) to "
            "log1p(x), or remove those rows."
        )
    return numbers


def _value(tree: Tree, table: Columns) -> Any:
    if "column" in tree:
        return np.ascontiguousarray(numbers_of(tree, table, ""))
    if "value" in tree:
        if isinstance(tree["value"], str):
            raise DataError(
                f"The formula uses the text {tree['value']!r} as a number. Text can only be "
                "compared with a column, as in I(job == 'clerk')."
            )
        return np.float64(tree["value"])
    op, args = tree["op"], tree["args"]
    if op in (*COMPARISONS, "isin"):
        args = at_stored_precision(args, table)
    if compared := _compared_with_labels(op, args):
        among = _is_among(*compared, tree.get("others", []), table)
        among = 1 - among if op == "not_equal" else among
        return among if np.isnan(among).any() else among.astype(bool)
    values = [np.asarray(_value(arg, table), dtype=np.float64) for arg in args]
    result = _OPERATIONS[op][0](*values)
    # A comparison would turn an undefined value into a quiet False.
    undefined = np.isnan(values[0]) | np.isnan(values[-1]) if op != "where" else np.isnan(values[0])
    return np.where(undefined, np.nan, result) if undefined.any() else result


def at_stored_precision(args: list[Tree], table: Columns) -> list[Tree]:
    """A comparison's operands, such that a float32 column's 0.7 equals the formula's 0.7."""
    for column in (table[arg["column"]] for arg in args if "column" in arg):
        dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
        if dtype.type in (np.float32, np.float16):
            return [
                {"value": float(dtype.type(arg["value"]))}
                if type(arg.get("value")) in (int, float)
                else arg
                for arg in args
            ]
    return args


def _compared_with_labels(op: str, args: list[Tree]) -> tuple[Tree, list[Label]] | None:
    """What a comparison matches with labels, and those labels. None if it is of numbers."""
    if op in ("equal", "not_equal") and any(isinstance(arg.get("value"), str) for arg in args):
        args = args if "value" in args[1] else args[::-1]
    elif op != "isin":
        return None
    return args[0], [arg["value"] for arg in args[1:]]


def _is_among(subject: Tree, labels: list[Label], others: list[str], table: Columns) -> np.ndarray:
    series = evaluate(subject, table)
    if series.dtype.kind in "iuf" and not any(isinstance(label, str | bool) for label in labels):
        return np.where(series.isna(), np.nan, series.isin(labels))
    return is_among(series, list(map(text_of, labels)), others, _name_of(subject))


def _name_of(subject: Tree) -> str:
    return f"Column {subject['column']!r}" if "column" in subject else "A compared value"
