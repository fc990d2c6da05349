"""The command line. Results go to stdout; progress, warnings and errors go to stderr."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from fairbayes._cli import messages
from fairbayes._cli.parser import build_parser
from fairbayes.errors import FairbayesError

__all__ = ["main"]

_MISTAKE, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        # Unbuffered, Python takes a write that a full disk cut short for a success.
        sys.stdout = open(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, closefd=False)  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = build_parser()
    options = parser.parse_args(argv)
    if options.command is None:
        parser.print_help(sys.stderr)
        return _MISTAKE
    try:
        with warnings.catch_warnings():
            messages.show_warnings_plainly(options)
            # Imported here, so that each command pays only for what it uses.
            status = import_module(f"fairbayes._cli.{options.command}").run(options)
        sys.stdout.flush()
    except FairbayesError as error:
        messages.tell(f"error: {messages.with_options(str(error), options)}")
        return _MISTAKE
    except OSError as error:
        _discard_unwritten()
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        messages.tell(f"error: {error}")
        return _MISTAKE
    except KeyboardInterrupt:
        messages.tell("interrupted")
        return _INTERRUPTED
    return int(status)


def _discard_unwritten() -> None:
    """Otherwise Python would report a failure of stdout again, when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
