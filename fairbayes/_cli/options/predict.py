"""The options of ``fairbayes predict``."""

from __future__ import annotations

from fairbayes._cli.options.common import (
    TABLE,
    AddParser,
    add_reading,
    command_parser,
    count,
    seed_number,
    share,
)
from fairbayes._cli.options.trust import add_trust

_STATUS = """\
exit status:
  0  done
  2  a mistake in the command or its files
  5  with --rejected, some rows could not be scored; the others are written"""


def add_command(add_parser: AddParser) -> None:
    """Add the command to the program's parser."""
    example = "example:\n  fairbayes predict fit.nc applicants.xlsx --output decisions.xlsx"
    summary = "add a saved fit's predictions to a table"
    parser = command_parser(add_parser, "predict", summary, f"{example}\n\n{_STATUS}")
    add = parser.add_argument
    add("fit", metavar="FIT.nc", help="a saved fit")
    add("file", metavar="FILE", help=TABLE)
    add("-o", "--output", metavar="OUT", help=".csv, .tsv, .parquet or .xlsx (default: stdout)")
    add(
        "--column",
        default="prediction",
        metavar="NAME",
        help="the name of the new column (default: %(default)s)",
    )
    add(
        "--rule",
        choices=("vote", "randomized"),
        default="vote",
        help="the majority of the draws (default), or a new draw for each row",
    )
    add(
        "--seed",
        type=seed_number,
        default=0,
        metavar="N",
        help="for the randomized rule (default: 0)",
    )
    add("--probabilities", action="store_true", help="add each row's probability, and its interval")
    add("--prob", type=share, metavar="P", help="of that interval (default: 0.95)")
    add("--reasons", type=count, metavar="K", help="add the K terms that move each score most")
    add("--reference", metavar="FILE", help="the rows they are measured from (default: training)")
    add(
        "--adverse",
        metavar="LABEL",
        help="the prediction that refuses a row: give only such rows reasons, and only for it",
    )
    add("--names", metavar="FILE", help="your words for the terms, in the columns term and reason")
    add("--rejected", metavar="FILE", help="write rows that cannot be scored here; score the rest")
    add_trust(add)
    add_reading(parser)
