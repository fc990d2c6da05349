"""Finds the group effects, ``(terms | grouping)``, in the text of a formula's right side."""

from __future__ import annotations

import re
from collections.abc import Iterator

from fairbayes.errors import DataError

_MARK = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\|\|?|[\w.]\s*\(|[-+()\[\]{}]""")


def _marks(text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each sign, bar and plain bracket outside calls and quotes, with the brackets around it."""
    opened: list[bool] = []  # whether each is a plain round bracket
    for mark in _MARK.finditer(text):
        token = mark[0]
        if token in ")]}":
            if opened and opened.pop() and all(opened):
                yield mark, len(opened)
        elif token[-1] in "([{":
            opened.append(token == "(")
        elif token[0] in "+-|" and all(opened):
            yield mark, len(opened)


def split_bars(text: str) -> tuple[str, list[tuple[str, str]]]:
    """The text without its group effects, and the two sides of each one's bar."""
    cuts = [mark.start() for mark, depth in _marks(text) if mark[0] in "+-" and not depth]
    common, effects = "", []
    for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True):
        summand = text[start:stop].removeprefix("+").strip()
        marks = list(_marks(summand))
        bars = [(mark, depth) for mark, depth in marks if mark[0][0] == "|"]
        if not bars:
            common += text[start:stop]
            continue
        ends = [mark.end() for mark, depth in marks if mark[0] == ")" and not depth]
        bar, depth = bars[0]
        sides = summand[1 : bar.start()], summand[bar.end() : -1]
        is_whole = summand[0] == "(" and ends == [len(summand)]
        if not (is_whole and len(bars) == depth == 1 and all(map(str.strip, sides))):
            raise DataError(
                "A | in the formula cannot be read as a group effect. Add each one as a term in "
                'its own brackets, as in "y ~ x + (1|g) + (x|h)". For "or", write '
                "I((a > 0) | (b > 0))."
            )
        effects.append(sides)
    return (common.strip().removeprefix("+") or "1" if effects else text), effects
