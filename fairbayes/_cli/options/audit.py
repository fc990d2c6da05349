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

_WITH_PERIOD = """\
  with --period and --check: 0 for no alarm, 3 for an alarm, 4 if a clause cannot be judged"""


def add_command(add_parser: AddParser) -> None:
    """Add the command to the program's parser."""
    example = """\
examples:
  fairbayes audit scores.csv --outcome rearrested --prediction decile --threshold 5 \\
      --sensitive race --notion false-positive-rate --max-gap 0.05 --report audit.html
  fairbayes audit pay.csv --outcome pay --scores predicted --sensitive sex --control grade
  fairbayes audit new.csv --fit fit.nc --check
  fairbayes audit log.csv --fit fit.nc --period month --check
  fairbayes audit hires.csv --prediction hired --sensitive sex --sensitive race --impact-ratios -"""
    summary = "compare groups' rates under any predictions, or under a saved fit"
    parser = command_parser(add_parser, "audit", summary, f"{example}\n\n{STATUS}\n{_WITH_PERIOD}")
    parser.add_argument("file", metavar="FILE", help=TABLE)
    group = parser.add_argument_group("what to audit")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--prediction", metavar="COL", help="decisions; or scores, with --threshold")
    add("--scores", metavar="COL", help="scores, probabilities, or predictions of a number")
    add("--fit", metavar="FIT.nc", help="a saved fit, which knows its columns and its tolerance")
    add = group.add_argument
    add("--outcome", metavar="COL", help="true labels; without them, only selection rates")
    add(
        "--threshold",
        type=finite,
        metavar="T",
        help="a score of T or more is positive, and a 32-bit 0.7 counts as 0.7; use 1 for 0/1 "
        "flags beside other labels",
    )
    add(
        "--against",
        action=Repeated,
        metavar="COL",
        help="with --prediction: another model's, to compare with row by row under the same "
        "--threshold; may be repeated. --check judges --prediction",
    )
    add(
        "--loss",
        choices=BUILT_IN,
        metavar="NAME",
        help="with --scores, for a numeric outcome; pinball is at the median, tweedie at power 1.5",
    )
    add(
        "--exposure",
        metavar="COL",
        help="with --scores: the time at risk, over which the outcome and the scores are totals; "
        "adds actual over expected",
    )
    add(
        "--period",
        metavar="COL",
        help="when each row was decided, such as 2025-03; monitors the tolerance period by period, "
        "and outcomes may be empty until they are known. It does not go with --against",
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
        help="with --fit: the predictor to audit (default: its evidence's, or posterior, or with "
        "--period, vote)",
    )
    add("--reference", metavar="GROUP", help="for differences and ratios (default: the largest)")
    add(
        "--prob",
        type=finite,
        default=0.95,
        metavar="P",
        help="the intervals' probability (default: 0.95)",
    )
    add_trust(add)
    add("--seed", type=seed_number, default=0, metavar="N", help="default: 0")
    add_tolerance(parser)
    add_results(parser)
    add = parser.add_argument_group("impact ratios").add_argument
    add(
        "--impact-ratios",
        metavar="OUT.csv",
        help="write them as .csv or .tsv; - prints them, with tabs, in place of the summary",
    )
    add(
        "--min-share",
        type=finite,
        default=0.02,
        metavar="S",
        help="a group with a smaller share of the rows is marked small (default: 0.02)",
    )
    add_reading(parser)
