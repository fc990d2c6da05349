"""The kinds of value, and the options, that several commands share."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

AddParser: TypeAlias = Callable[..., argparse.ArgumentParser]

NOTIONS = {
    "false-positive-rate": "FalsePositiveRateParity",
    "true-positive-rate": "TruePositiveRateParity",
    "equalized-odds": "EqualizedOdds",
    "demographic-parity": "DemographicParity",
    "error-rate": "ErrorRateParity",
    "predictive-parity": "PredictiveParity",
    "mean-prediction": "MeanPredictionParity",
}
TABLE = "a CSV, TSV, Parquet or xlsx table; - reads standard input"
STATUS = """\
exit status:
  0  done; with --check, the tolerance is met
  2  a mistake in the command or its files, unwritable output, or an unreachable tolerance
  3  with --check, the tolerance is violated
  4  with --check, the rows do not settle it; with --validation, no fit passed"""


class _Single(argparse.Action):
    """An option with one value, which is not empty. A later one replaces an earlier."""

    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, *_: Any
    ) -> None:
        if value == "":
            raise argparse.ArgumentError(self, "empty, as an unset variable is. Give it a value")
        options.typed += ((self.dest, value),)
        setattr(options, self.dest, value)


class Repeated(argparse.Action):
    """An option with a list of values."""

    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, *_: Any
    ) -> None:
        options.typed += ((self.dest, value),)
        setattr(options, self.dest, [*(getattr(options, self.dest) or ()), value])


def finite(text: str) -> float:
    try:
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.05")


def seed_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def share(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.3")


def command_parser(
    add_parser: AddParser, name: str, summary: str, epilog: str
) -> argparse.ArgumentParser:
    parser = add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.register("action", None, _Single)
    # Each option's name and value in the order typed, which pairs tolerances with notions.
    parser.set_defaults(typed=())
    return parser


def one_of(names: Iterable[str]) -> str:
    return "one of " + ", ".join(names)


def add_columns(add: Callable[..., argparse.Action], *, sensitive_required: bool) -> None:
    add(
        "--sensitive",
        action=Repeated,
        required=sensitive_required,
        metavar="COL",
        help="each row's group; repeat it for intersections, named like 'Black & Female'",
    )
    add(
        "--control",
        action=Repeated,
        metavar="COL",
        help="compare groups only within this column's strata; repeat it for intersections",
    )
    add("--positive", metavar="LABEL", help="needed unless the labels are 0/1 or true/false")
    add("--weights", metavar="COL", help="how many times each row occurs")
    add(
        "--missing",
        choices=("raise", "drop"),
        help="at an incomplete row, stop (default, or a saved fit's own), or drop and count it",
    )


def add_sampling(add: Callable[..., argparse.Action]) -> None:
    add("--clusters", metavar="COL", help="which rows belong together, such as a person's id")
    add("--sampling-weights", metavar="COL", help="how many people each row stands for")
    add(
        "--unknown",
        action=Repeated,
        metavar="VALUE",
        help="a group's value that means not known, with '' for an empty cell; repeat it for more",
    )


def add_tolerance(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "tolerance",
        "A tolerance, or --by, belongs to the notions named since the last one:\n"
        "  --notion A --notion B --max-gap G --notion C --by sex --min-ratio R",
    )
    add = group.add_argument
    add(
        "--notion",
        action=Repeated,
        choices=NOTIONS,
        metavar="NAME",
        help=f"{one_of(NOTIONS)}; may be repeated",
    )
    add(
        "--by",
        action=Repeated,
        metavar="COL",
        help="compare the groups of this --sensitive column by itself (default: the intersections "
        "of them all); repeat it for intersections",
    )
    add(
        "--max-gap",
        action=Repeated,
        type=finite,
        metavar="G",
        help="the most that two groups' rates may differ",
    )
    add(
        "--min-ratio",
        action=Repeated,
        type=finite,
        metavar="R",
        help="the least that the smallest rate over the largest may be",
    )
    add(
        "--min-rate",
        action=Repeated,
        type=finite,
        metavar="F",
        help="a floor on each group's own rate, alone or beside a gap or ratio",
    )
    add("--max-rate", action=Repeated, type=finite, metavar="C", help="likewise, a ceiling")
    add(
        "--exclude",
        action=Repeated,
        metavar="GROUP",
        help="leave a group out of every tolerance or, with --by, of the notions just before it; "
        "may be repeated",
    )


def add_results(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("results").add_argument
    add("--json", action="store_true", help="print the whole report as JSON")
    add("--report", metavar="OUT.html", help="write the report, as .html or .json")
    add(
        "--check",
        action="store_true",
        help="turn the verdict on the audited rows into the exit status; a saved fit's earlier "
        "evidence counts only if they are its validation rows",
    )


def add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading, where the file does not settle it").add_argument
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1251 or shift_jis")
    add(
        "--na-values",
        action=Repeated,
        metavar="TEXT",
        help="a further way to write a missing value, such as Exempt or -99; may be repeated",
    )
    add("--sheet", metavar="NAME", help="the worksheet, in every workbook that is read")
