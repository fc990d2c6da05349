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
    except BrokenPipeError:
        # Otherwise Python would report the same failure when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except OSError as error:
        messages.tell(f"error: {error}")
        return _MISTAKE
    except KeyboardInterrupt:
        messages.tell("interrupted")
        return _INTERRUPTED
    return int(status)
