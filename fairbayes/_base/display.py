"""One description of an object, shown as plain text in a terminal and as HTML in a notebook."""

from __future__ import annotations

import io
import math
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from numbers import Integral, Real
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_WIDTH = 100
_MAX_ROWS = 60
_UNBOUNDED = 10**6  # A table is never wrapped or cut to fit a terminal.


@dataclass(frozen=True, eq=False)
class Description:
    """What to show. Every part is plain text: escaping is done here.

    The table's index is shown when it is named or does not hold integers.
    """

    title: str
    facts: Sequence[tuple[str, str]] = ()
    table: pd.DataFrame | None = None
    notes: Sequence[str] = ()


class Displayed:
    """Gives ``repr`` and a notebook display to a class that defines ``_describe``.

    A dataclass must pass ``repr=False``, or its generated ``__repr__`` hides this one.
    """

    def _describe(self) -> Description:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._describe())

    def _repr_html_(self) -> str:
        return as_html(self._describe())


def printable(text: object) -> str:
    """``text`` with control characters spelled out, so that a name cannot drive a terminal."""
    return "".join(repr(char)[1:-1] if _is_control(char) else char for char in str(text))


def variable_name(name: str) -> str:
    """A name for ArviZ. In a file or a tree of datasets, a slash would begin a subgroup."""
    return printable(name).replace("/", "\N{DIVISION SLASH}")


def _is_control(char: str) -> bool:
    overrides_direction = "\u202a" <= char <= "\u202e" or "\u2066" <= char <= "\u2069"
    return overrides_direction or unicodedata.category(char) in ("Cc", "Cs")


def format_value(value: object) -> str:
    """A cell's text. Numbers get four decimals, and a small one keeps two digits."""
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, Real):
        return printable(value)
    if isinstance(value, Integral):
        return f"{int(value):,}"
    number = float(value)
    if math.isnan(number):
        return "NaN"
    if 0 < abs(number) < 1e-3 or abs(number) >= 1e12:
        return f"{number:.2g}"
    return f"{number:,.4f}" if abs(number) < 1000 else f"{number:,.1f}"


def _grid(table: pd.DataFrame, max_rows: int | None) -> tuple[pd.DataFrame, list[bool], str]:
    """The table as text, which columns are numbers, and a note on rows left out."""
    if any(name is not None for name in table.index.names):
        table = table.reset_index(allow_duplicates=True)
    elif table.index.dtype.kind not in "iu":
        table = table.reset_index(names="", allow_duplicates=True)
    shown = table.iloc[:max_rows].reset_index(drop=True)
    cells = shown.astype(object)
    for place, (name, values) in enumerate(shown.items()):
        if name in ("n", "rows") and values.dtype.kind == "f" and (values % 1 == 0).all():
            cells.isetitem(place, values.astype("int64"))
    more = f"... and {len(table) - len(shown):,} more rows" if len(shown) < len(table) else ""
    numeric = [dtype.kind in "iuf" for dtype in shown.dtypes]
    return cells.map(format_value).rename(columns=printable), numeric, more


def table_text(table: pd.DataFrame, *, max_rows: int | None = None) -> str:
    """``table`` in aligned columns: text to the left, numbers to the right."""
    from rich.console import Console
    from rich.table import Column, Table

    cells, numeric, more = _grid(table, max_rows)
    sides = zip(cells.columns, numeric, strict=True)
    columns = (Column(name, justify="right" if right else "left") for name, right in sides)
    grid = Table(*columns, box=None, pad_edge=False)
    for row in cells.itertuples(index=False):
        grid.add_row(*row)
    text = io.StringIO()
    plain = partial(Console, markup=False, emoji=False, highlight=False, color_system=None)
    plain(file=text, width=_UNBOUNDED, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in [*text.getvalue().splitlines(), more]).rstrip()


def wrap(text: str, first: str = "", rest: str | None = None) -> str:
    """``text`` made printable and wrapped, after ``first`` and then under it."""
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first) if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def as_text(description: Description, *, max_rows: int | None = _MAX_ROWS) -> str:
    """The description for a terminal."""
    lines = [printable(description.title)]
    width = max((len(label) for label, _ in description.facts), default=0)
    lines += [wrap(text, f"  {printable(label):<{width}}  ") for label, text in description.facts]
    if description.table is not None:
        lines += ["", textwrap.indent(table_text(description.table, max_rows=max_rows), "  ")]
    if description.notes:
        lines += ["", *(wrap(note, "  - ") for note in description.notes)]
    return "\n".join(lines)


def _element(tag: str, text: str, style: str = "text-align:left") -> str:
    return f'<{tag} style="{style};padding:2px 8px">{escape(printable(text))}</{tag}>'


def as_html(description: Description) -> str:
    """The description for a notebook. It sets no colours, so that it suits any theme."""
    parts = [_element("p", description.title, "font-weight:bold")]
    if description.facts:
        facts = (
            f"<tr>{_element('th', label)}{_element('td', text)}</tr>"
            for label, text in description.facts
        )
        parts += ["<table>", *facts, "</table>"]
    if description.table is not None:
        cells, _, more = _grid(description.table, _MAX_ROWS)
        parts += [cells.to_html(index=False, border=0), _element("p", more) if more else ""]
    if description.notes:
        parts += ["<ul>", *(_element("li", note) for note in description.notes), "</ul>"]
    # Notebooks typeset whatever lies between dollar signs, unless an element divides them.
    body = "".join(parts).replace("$", "<span>$</span>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
