"""What the command line says on stderr."""

from __future__ import annotations

import sys
import warnings
from argparse import Namespace

from fairbayes._base.display import printable
from fairbayes.errors import FairbayesWarning

# A saved fit knows these, so their options do not go with it.
KNOWN_TO_A_FIT = ("outcome", "threshold", "positive", "weights", "exposure", "loss")
_NO_KEYWORD = (
    "command",
    "file",
    "fit",
    "test",
    "output",
    "report",
    "json",
    "check",
    "column",
    "typed",
)
_BEYOND_KEYWORDS = {
    "of text (first": (
        "To read such text as missing and leave its rows out, pass --na-values TEXT --missing drop."
    ),
    "pd.cut": "Without Python, add a column of bands to the file.",
    ".astype(": ".astype needs Python.",
    "prior=": "prior= needs Python.",
}


def with_options(message: str, options: Namespace) -> str:
    """A message of the library, whole, and then what its remedies are called in this command."""
    flags = {
        name: f"--{name.replace('_', '-')}" for name in vars(options) if name not in _NO_KEYWORD
    }
    if hasattr(options, "seed"):
        flags["random_seed"] = flags.pop("seed")
    if hasattr(options, "prediction"):
        flags["control_features"] = flags["control"]
    named = [
        f"{name} is {flag}"
        for name, flag in flags.items()
        if (f"{name}=" in message or message.startswith(f"{name} is "))
        and not (getattr(options, "fit", None) and name in KNOWN_TO_A_FIT)
    ]
    notes = [f"On the command line, {'; '.join(named)}."] if named else []
    if any(f"{name!r} has" in message for name in getattr(options, "sensitive", None) or ()):
        notes += ["To count such rows as of unknown group, pass --unknown ''."] * (
            "missing value" in message
        )
    if "missing" in flags:
        notes += [note for words, note in _BEYOND_KEYWORDS.items() if words in message]
    return "\n  ".join([message, *notes])


def tell(message: str) -> None:
    """Write a message to stderr."""
    text = "\n".join(printable(line) for line in message.split("\n"))
    print(f"fairbayes: {text}", file=sys.stderr, flush=True)


def show_warnings_plainly(options: Namespace) -> None:
    """Show each warning once, without the file and line of Python that raised it."""
    seen: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            tell(f"warning: {with_options(str(message), options)}")

    warnings.simplefilter("always", FairbayesWarning)
    warnings.showwarning = show
    # ArviZ 0.23 announces its next release on import.
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning, "arviz")
