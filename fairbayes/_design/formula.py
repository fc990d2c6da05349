"""A formula's text as terms. formulaic expands the operators; it evaluates nothing."""

from __future__ import annotations

import ast
import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fairbayes._base.messages import listed
from fairbayes._design.bars import split_bars
from fairbayes._design.expressions import Tree, columns_in, compile_tree, learns, unmarked
from fairbayes._tables.values import spelling_key
from fairbayes.errors import DataError

MAX_COEFFICIENTS = 2000
_MAX_PRODUCTS = 50_000
_BASES = {"C": "C", "bs": "bs", "cr": "cr", "cs": "cr", "cc": "cc", "poly": "poly"}
_TOKEN = re.compile(
    r"""
      `(?P<ticked>[^`]+)`
    | \bQ\(\s*(?P<quote>["'])(?P<quoted>.*?)(?P=quote)\s*\)
    | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
    | \d[\w.]*
    | (?P<name>[^\W\d][\w.]*+)(?!\s*(?:\(|=(?!=)))
    """,
    re.VERBOSE,
)
_ALIAS = re.compile(r"_fairbayes_(\d+)_")


@dataclass(frozen=True)
class FactorSpec:
    """One factor of a term: an expression, and the basis (C, bs, ...) that wraps it, if any.

    After a bar, the basis is "grouping".
    """

    name: str
    written: Tree
    basis: str | None = None
    args: tuple[Any, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def tree(self) -> Tree:
        return unmarked(self.written)


@dataclass(frozen=True)
class ParsedFormula:
    """``terms`` holds tuples of positions in ``factors``; the empty tuple is the intercept.

    ``varying`` gives, for each grouping, the terms whose coefficients vary by its levels.
    """

    outcome: FactorSpec
    factors: tuple[FactorSpec, ...]
    terms: tuple[tuple[int, ...], ...]
    varying: dict[tuple[int, ...], list[tuple[int, ...]]]


def find_column(name: str, columns: Collection[str]) -> str | None:
    """``name``, or else the only column that differs from it just in case or spaces."""
    if name in columns:
        return name
    alike = [column for column in columns if spelling_key(column) == spelling_key(name)]
    return alike[0] if len(alike) == 1 else None


def missing_column(name: str, columns: Collection[str], role: str) -> DataError:
    close = [column for column in columns if name in re.split(r"[^\w.]", column)][:1]
    if close and role == "the formula":
        hint = f"Write a name with spaces or symbols between backticks: `{close[0]}`."
    elif close := difflib.get_close_matches(name, list(columns), n=1, cutoff=0.75):
        hint = f"Did you mean {close[0]!r}?"
    else:
        hint = f"Its columns are {listed(columns, 20)}."
    return DataError(f"The table has no column {name!r}, which {role} needs. {hint}")


def check_formula(formula: str) -> None:
    """Refuse what is plainly no formula, before any table is read."""
    if not isinstance(formula, str) or not formula.partition("~")[2].strip():
        shown = repr(formula) if isinstance(formula, str) else f"a {type(formula).__name__}"
        raise DataError(f'The formula is {shown}. Write it as "outcome ~ x1 + x2".')


def parse_formula(
    formula: str, columns: Sequence[str], reserved: Collection[str | None]
) -> ParsedFormula:
    """Parse ``formula``. A dot stands for every column but the outcome's, a grouping's and the
    ``reserved``.
    """
    names = _Names(columns)
    left, _, right = _TOKEN.sub(names.substitute, formula).partition("~")
    try:
        outcome = _outcome(left, names)
        right, bars = split_bars(right)
        groupings = [_expand(text, names, [], intercept=False) for _, text in bars]
        by = {text: _grouping(text, names) for each in groupings for term in each for text in term}
        taken = {*reserved, *(c for spec in (outcome, *by.values()) for c in columns_in(spec.tree))}
        rest = [names.alias(column) for column in columns if column not in taken]
        terms = _expand(right, names, rest)
        slopes = [_expand(text, names, rest) for text, _ in bars]
        texts = list(dict.fromkeys(t for each in (terms, *slopes) for term in each for t in term))
        factors = (*(_factor(text, names) for text in texts), *by.values())
    except DataError:
        raise
    except Exception as error:  # Malformed text surfaces from the parsers as almost any type.
        reason = names.shown(str(error).partition("\n")[0])
        raise DataError(
            f"The formula {formula!r} cannot be read: {reason.rstrip('.')}. Check its brackets "
            "and operators, and write a name with spaces or symbols between backticks."
        ) from None
    if not all(slopes) or not all(each and all(each) for each in groupings):
        raise DataError(
            f"A group effect in {formula!r} has nothing on one side of its bar. Write (1|g) for an "
            "intercept that varies by the column g, and (x|g) for a slope too."
        )
    if not terms and not bars:
        raise DataError(f"The formula {formula!r} has no terms. Name a predictor after the ~.")
    for factor in factors:
        if factor.tree == outcome.tree:
            raise DataError(f"The outcome {outcome.name!r} is also a predictor. Remove it there.")
    place = {text: i for i, text in enumerate(texts)}
    after = {text: len(texts) + i for i, text in enumerate(by)}
    varying: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
    for own, each in zip(slopes, groupings, strict=True):
        for grouping in each:
            key = tuple(after[text] for text in grouping)
            known = varying.setdefault(next((k for k in varying if {*k} == {*key}), key), [])
            known[:] = sorted([*known, *(tuple(place[t] for t in term) for term in own)], key=len)
    common = tuple(tuple(place[t] for t in term) for term in terms)
    return ParsedFormula(outcome, factors, common, varying)


class _Names:
    """Stands a plain identifier in for each column, so that any name at all can be parsed."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = list(columns)
        self.position = {column: i for i, column in enumerate(columns)}

    def alias(self, column: str) -> str:
        return f"_fairbayes_{self.position[column]}_"

    def substitute(self, token: re.Match[str]) -> str:
        name = token["ticked"] or token["quoted"] or token["name"]
        if token[0][0] in "\"'":
            return _with_brackets_escaped(token[0])
        if not name or token["name"] in ("in", "and", "or", "not", "True", "False", "None"):
            return token[0]
        column = find_column(name, self.position)
        if column is None and not token["name"]:
            raise missing_column(name, self.columns, "the formula")
        return token[0] if column is None else self.alias(column)

    def column(self, name: str) -> str:
        alias = _ALIAS.fullmatch(name)
        if alias is None:
            raise missing_column(self.shown(name), self.columns, "the formula")
        return self.columns[int(alias[1])]

    def shown(self, text: str) -> str:
        return _ALIAS.sub(lambda alias: self.columns[int(alias[1])], text)


def _with_brackets_escaped(literal: str) -> str:
    """formulaic pairs brackets even inside text, where a band such as "(20, 30]" has no pair."""
    return re.sub(r"\\.|([][(){}])", lambda m: f"\\x{ord(m[1]):x}" if m[1] else m[0], literal)


def _outcome(text: str, names: _Names) -> FactorSpec:
    terms = _expand(text, names, [], intercept=False) if text.strip() else []
    if len(terms) != 1 or len(terms[0]) != 1:
        raise DataError('The formula needs one outcome before the ~, as in "y ~ x1 + x2".')
    outcome = _factor(terms[0][0], names)
    if outcome.basis == "C" and not outcome.args and not outcome.options:
        return FactorSpec(outcome.name, outcome.written)
    if outcome.basis or learns(outcome.tree):
        raise DataError(
            f"The outcome {outcome.name} would depend on the other rows. Write fixed numbers, "
            "as in I((y - 5000) / 1000)."
        )
    return outcome


def _expand(
    text: str, names: _Names, rest: list[str], *, intercept: bool = True
) -> list[tuple[str, ...]]:
    """The terms of one side, by degree, each as the texts of its factors."""
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(include_intercept=intercept, feature_flags=set())
    context = {"__formulaic_variables_available__": rest, "__formulaic_variables_used_lhs__": []}
    tree = parser.get_ast(text, context=dict(context))
    _check_leaves(tree, names)
    _count_products(tree, len(rest))
    terms = [
        tuple(factor.expr for factor in term.factors if factor.expr != "1")
        for term in parser.get_terms(text, context=context).root
    ]
    return sorted(terms, key=len)


def _check_leaves(tree: Any, names: _Names) -> None:
    """Refuse unknown names even where they are subtracted: ". - rcae" must not keep race."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if hasattr(node, "operator"):
            pending += node.args[:1] if node.operator.symbol in ("**", "^") else node.args
        elif node.kind.value == "name":
            names.column(node.token)
        elif node.kind.value == "value" and node.token != "1":
            raise DataError(
                f"The formula has the bare value {node.token}. Write a column's name between "
                "backticks, and arithmetic inside I(), as in I(2 * x)."
            )


def _count_products(node: Any, dot: int) -> int:
    """An upper bound on the terms that a node makes, refused before the parser spends minutes."""
    count = 0
    while getattr(node, "args", None) and node.operator.symbol in "+-":  # Sums can be very long.
        count += sum(_count_products(arg, dot) for arg in node.args[1:])
        node = node.args[0]
    if not hasattr(node, "operator"):
        return count + 1
    sizes = [_count_products(arg, dot) for arg in node.args]
    if node.operator.symbol in ("**", "^"):
        if sizes[0] == 1:
            raise DataError(
                "In a formula, ** and ^ cross terms, so a power of one column is just that "
                "column. For its square write I(x ** 2), or poly(x, 2)."
            )
        own = sizes[0] ** min(int(node.args[1].token), 64)
    elif sizes:
        own = sizes[0] * sizes[1] + (0 if node.operator.symbol == ":" else sum(sizes))
    else:
        own = dot
    if own > _MAX_PRODUCTS:
        raise DataError(
            f"The formula expands to more than {_MAX_PRODUCTS:,} products of terms; the limit on "
            f"coefficients is {MAX_COEFFICIENTS:,}. Cross fewer columns."
        )
    return count + own


def _factor(text: str, names: _Names) -> FactorSpec:
    shown = names.shown(text)
    node = ast.Name(text) if re.fullmatch(r"[\w.]+", text) else ast.parse(text, mode="eval").body
    spec: dict[str, Any] = {}
    if isinstance(node, ast.Call) and ast.unparse(node.func) in _BASES and node.args:
        spec = {
            "basis": _BASES[ast.unparse(node.func)],
            "args": tuple(_literal(arg, shown) for arg in node.args[1:]),
            "options": tuple((key.arg, _literal(key.value, shown)) for key in node.keywords),
        }
        node = node.args[0]
    tree = compile_tree(node, names.column, shown)
    if not columns_in(tree):
        raise DataError(f"The formula's term {shown} uses no column. Remove it.")
    return FactorSpec(shown, tree, **spec)


def _grouping(text: str, names: _Names) -> FactorSpec:
    spec = _factor(text, names)
    if spec.basis not in (None, "C"):
        raise DataError(f"{spec.name} has no levels to group by. Name a column after the bar.")
    return replace(spec, name=spec.tree.get("column", spec.name), basis="grouping")


def _literal(node: ast.AST, shown: str) -> Any:
    """An option's value. ``Treatment(level)`` stands for its reference level."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("Treatment", "contr.treatment"):
        given = [*node.args, *(key.value for key in node.keywords)]
        return {"reference": _literal(given[0], shown) if given else None}
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise DataError(
            f"The options of {shown} must be written out as numbers, text or lists. The one "
            "contrast is Treatment('level'), which sets the reference level."
        ) from None
