"""What the command line says on stderr."""

from __future__ import annotations

import re
import shlex
import sys
import warnings
from typing import Any

from fairbayes._display import printable
from fairbayes.errors import FairbayesWarning

_KEYWORD = re.compile(
    r"\b(positive|missing|exclude|draws|tune|chains|sweeps|learning_rate|max_gap|min_ratio|loss"
    r"|exposure|weights|sensitive|rule|random_seed)="
    r"""(\[[^\]]*\]|"[^"]*"|'[^']*'|-?\w+(?:\.\d+)?)?"""
)
_SUBJECT = re.compile(
    r"^(positive|draws|tune|chains|cores|sweeps|learning_rate|max_gap|min_ratio|prob|random_seed"
    r"|reference|quantile|false_negative_cost)(?= is )"
)


def _flag(keyword: str) -> str:
    return "--" + keyword.removeprefix("random_").replace("_", "-")


def in_options(message: str) -> str:
    """A library message with its Python keywords spelled as this program's options."""

    def option(match: re.Match[str]) -> str:
        value = match[2] or ""
        values = [a or b for a, b in re.findall(r""""([^"]*)"|'([^']*)'""", value)] or [value]
        flag = _flag(match[1])
        return " ".join(f"{flag} {shlex.quote(one)}" if one else flag for one in values)

    return _SUBJECT.sub(lambda match: _flag(match[1]), _KEYWORD.sub(option, message))


def tell(message: str) -> None:
    """Write a message to stderr."""
    text = "\n".join(printable(line) for line in message.split("\n"))
    print(f"fairbayes: {text}", file=sys.stderr, flush=True)


def show_warnings_plainly() -> None:
    """Show each warning once, without the file and line of Python that raised it."""
    seen: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            tell(f"warning: {in_options(str(message))}")

    warnings.simplefilter("always", FairbayesWarning)
    warnings.showwarning = show
    # ArviZ 0.23 announces its next release on import.
    warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
