"""The options of ``fairbayes audit``."""

from __future__ import annotations

from fairbayes._cli.options.common import (
    STATUS,
    TABLE,
    AddParser,
    Repeated,
    add_columns,
    add_reading,
    add_results,
    add_sampling,
    add_tolerance,
    command_parser,
    finite,
    seed_number,
)
from fairbayes._cli.options.trust import add_trust
from fairbayes._losses.builtin import BUILT_IN


def add_command(add_parser: AddParser) -> None:
    """Add the command to the program's parser."""
    example = """\
examples:
  fairbayes audit scores.csv --outcome rearrested --prediction decile --threshold 5 \\
      --sensitive race --notion false-positive-rate --max-gap 0.05 --report audit.html
  fairbayes audit pay.csv --outcome pay --scores predicted --sensitive sex --control grade
  fairbayes audit new.csv --fit fit.nc --check"""
    summary = "compare groups' rates under any predictions, or under a saved fit"
    parser = command_parser(add_parser, "audit", summary, f"{example}\n\n{STATUS}")
    parser.add_argument("file", metavar="FILE", help=TABLE)
    group = parser.add_argument_group("what to audit")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--prediction", metavar="COL", help="decisions; or scores, with --threshold")
    add("--scores", metavar="COL", help="scores, probabilities, or predictions of a number")
    add("--fit", metavar="FIT.nc", help="a saved fit, which knows its columns and its tolerance")
    add = group.add_argument
    add("--outcome", metavar="COL", help="true labels; without them, only selection rates")
    add("--threshold", type=finite, metavar="T", help="a score of T or more is positive")
    add(
        "--against",
        action=Repeated,
        metavar="COL",
        help="with --prediction: another model's, to compare with row by row; may be repeated",
    )
    add(
        "--loss",
        choices=BUILT_IN,
        metavar="NAME",
        help="with --scores, for a numeric outcome; pinball is at the median, tweedie at power 1.5",
    )
    add_columns(group.add_argument, sensitive_required=False)
    add_sampling(group.add_argument)
    add(
        "--group-probabilities",
        action=Repeated,
        metavar="COL",
        help="each row's chance of the group that the column is named after; repeat it for every "
        "group. Rows whose --sensitive is known correct them",
    )
    add(
        "--rule",
        choices=("posterior", "vote", "randomized"),
        help="with --fit: the predictor to audit (default: its evidence's, or posterior)",
    )
    add("--reference", metavar="GROUP", help="for differences and ratios (default: the largest)")
    add("--prob", type=finite, default=0.95, metavar="P", help="of the intervals (default: 0.95)")
    add_trust(add)
    add("--seed", type=seed_number, default=0, metavar="N", help="default: 0")
    add_tolerance(parser)
    add_results(parser)
    add_reading(parser)
