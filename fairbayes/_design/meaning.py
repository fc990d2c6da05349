"""Refuse a formula's term to which pandas would give other values than fairbayes does.

fairbayes computes on floats, whatever a column's type, so that a row gets the same design from
any file. pandas goes by the type: ``&`` on integers works on their bits, ``+`` on truth values is
"or", and ``<`` on text is alphabetical. Where the two part, the user's intent is unknown.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import TypeAlias

import numpy as np
import pandas as pd

from fairbayes._base.messages import plain
from fairbayes._base.warning_filters import ignore_warnings
from fairbayes._design.expressions import COMPARISONS, Columns, Tree, at_stored_precision, evaluate
from fairbayes._tables.values import factorize, first_row, parse_numbers
from fairbayes.errors import DataError

Operand: TypeAlias = pd.Series | bool | int | float | str

# The symbols that differ from their NumPy function. pandas has no ``and`` or ``or``; Python does.
_SYMBOLS: dict[str, Callable[..., object]] = {
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "Invert": operator.invert,
    "USub": operator.neg,
    "And": lambda a, b: np.where(a, b, a),
    "Or": lambda a, b: np.where(a, a, b),
}
_GROWING = ("add", "subtract", "multiply", "power", "square")
_ON_ANY_TYPE = (
    *(*_GROWING, *COMPARISONS, "floor_divide", "mod", "negative", "abs"),
    *("minimum", "maximum", "clip", "where", "logical_and", "logical_or", "logical_not"),
)


def check_meaning(tree: Tree, table: Columns, shown: str) -> None:
    """Raise unless the tree, with its symbols, has pandas's value in each row of ``table``."""
    if "op" not in tree:
        return
    series = evaluate(tree, table)
    ours = series.to_numpy(dtype=np.float64)
    with np.errstate(all="ignore"), ignore_warnings():
        theirs = _floats(_in_pandas(tree, table, shown))
        differs = np.isfinite(ours) & ~np.isclose(theirs, ours, rtol=1e-9, atol=1e-12)
    if differs.any():
        row = int(np.argmax(differs))
        raise _ambiguous(
            shown,
            f"in {first_row(series, differs)} it is {ours[row]:.15g} read as plain numbers and "
            f"labels, but {theirs[row]:.15g} in pandas",
        )


def _ambiguous(shown: str, why: str) -> DataError:
    return DataError(
        f"The formula's term {shown} has two meanings: {why}. Use &, | and ~ on comparisons, as in "
        "(a > 0) & (b == 0); write 1 * a to use truth values or text as numbers; and compare text "
        "as the column spells it. Or compute a new column and name that."
    )


def _in_pandas(tree: Tree, table: Columns, shown: str) -> Operand:
    if "column" in tree:
        return _widened(table[tree["column"]].reset_index(drop=True))
    if "value" in tree:
        return plain(tree["value"])
    op, args = tree["op"], tree["args"]
    if op in (*COMPARISONS, "isin"):
        args = at_stored_precision(args, table)
    values = [_in_pandas(arg, table, shown) for arg in args]
    if not any(isinstance(value, pd.Series) for value in values):
        values[0] = pd.Series(values[0], index=range(len(next(iter(table.values())))))
    if op == "isin":
        nowhere = pd.Series(False, index=range(len(_floats(values[0]))))
        return reduce(operator.or_, (values[0] == value for value in values[1:]), nowhere)
    if op == "multiply" and any(map(_is_text, values)):
        # Not left to pandas, where a large factor would fill the memory.
        factors = [value for value in values if not _is_text(value)]
        if any(np.asarray(f).dtype.kind in "iu" and np.any(f != 1) for f in factors):
            raise _ambiguous(shown, "pandas repeats text that is multiplied")
        return pd.Series(_floats(values[0]) * _floats(values[1]))
    function = getattr(np, op)
    if op in _ON_ANY_TYPE:
        try:
            result = pd.Series(_SYMBOLS.get(tree.get("symbol", ""), function)(*values))
        except (TypeError, ValueError, ArithmeticError, NotImplementedError):
            pass  # pandas gives it no meaning, so there is only one.
        else:
            if not (op in _GROWING and _overflows(result, function, values)):
                return _widened(result if _is_text(result) else result.infer_objects())
    return pd.Series(function(*map(_floats, values)))


def _overflows(result: pd.Series, function: np.ufunc, values: list[Operand]) -> bool:
    return result.dtype.kind == "i" and bool((abs(function(*map(_floats, values))) > 2**62).any())


def _widened(column: pd.Series) -> pd.Series:
    """Numbers in 64 bits: overflow and rounding in a narrower type are not what anyone means."""
    kind = column.dtype.kind
    if kind == "b":
        return column.astype(bool)
    if kind in "iu" and column.max() < 2**63:
        return column.astype(np.int64)
    if kind in "uf" or (
        column.dtype == object
        and pd.api.types.infer_dtype(column) in ("floating", "mixed-integer-float", "decimal")
    ):
        return column.astype(np.float64)
    if column.dtype == object and pd.api.types.infer_dtype(column) == "integer":
        numbers = pd.to_numeric(column)
        return numbers.astype(np.float64) if numbers.dtype == object else _widened(numbers)
    return column


def _is_text(value: Operand) -> bool:
    return isinstance(value, pd.Series) and pd.api.types.infer_dtype(value) in (
        "string",
        "mixed",
        "mixed-integer",
    )


def _floats(value: Operand) -> np.ndarray:
    if not isinstance(value, pd.Series):
        return parse_numbers([value])
    if value.dtype.kind in "biuf":
        return value.to_numpy(dtype=np.float64)
    codes, distinct = factorize(value, "A term")
    return np.append(parse_numbers(distinct), np.nan)[codes]
