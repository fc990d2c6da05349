"""The options of ``fairbayes demo``."""

from __future__ import annotations

from fairbayes._cli.options.common import (
    AddParser,
    command_parser,
    seed_number,
)


def add_command(add_parser: AddParser) -> None:
    """Add the command to the program's parser."""
    summary = "meet a policy on the Adult data and write its report, then run Ng's example"
    parser = command_parser(add_parser, "demo", summary, "example:\n  fairbayes demo")
    add = parser.add_argument
    add(
        "--figure",
        default="fairbayes-demo.png",
        metavar="FILE",
        help="the plot of Ng's example (default: %(default)s); the report, fairbayes-demo.html, "
        "goes in the same folder",
    )
    add("--seed", type=seed_number, default=1, metavar="N", help="default: %(default)s")
