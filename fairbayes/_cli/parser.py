"""The program's parser. It imports nothing heavy, so that --help is quick."""

from __future__ import annotations

import argparse

from fairbayes._cli.options import audit, demo, fit, predict
from fairbayes._version import __version__


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command."""
    parser = argparse.ArgumentParser(
        prog="fairbayes",
        description="Fit models that keep a fairness tolerance, and audit anyone's predictions.",
        epilog="Run 'fairbayes COMMAND --help' for a command's options and an example.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"fairbayes {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for command in (demo, fit, predict, audit):
        command.add_command(commands.add_parser)
    return parser
