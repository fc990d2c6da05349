"""The option of the commands that load a fit."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from fairbayes._cli.options.common import Repeated


def add_trust(add: Callable[..., argparse.Action]) -> None:
    add(
        "--trust",
        action=Repeated,
        metavar="TYPE",
        help="the full name of a part of the fit's learner whose code may run; may be repeated",
    )
