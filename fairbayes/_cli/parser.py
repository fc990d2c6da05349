"""The commands and their options. It imports nothing heavy, so that --help is quick."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from fairbayes._losses.builtin import BUILT_IN
from fairbayes._version import __version__

_AddParser: TypeAlias = Callable[..., argparse.ArgumentParser]

NOTIONS = {
    "false-positive-rate": "FalsePositiveRateParity",
    "true-positive-rate": "TruePositiveRateParity",
    "equalized-odds": "EqualizedOdds",
    "demographic-parity": "DemographicParity",
    "error-rate": "ErrorRateParity",
    "predictive-parity": "PredictiveParity",
    "mean-prediction": "MeanPredictionParity",
}
_TABLE = "a CSV, TSV, Parquet or xlsx table; - reads standard input"
_STATUS = """\
exit status:
  0  done; with --check, the tolerance is met
  2  a mistake in the command or its files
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


class _Repeated(argparse.Action):
    """An option with a list of values."""

    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, *_: Any
    ) -> None:
        options.typed += ((self.dest, value),)
        setattr(options, self.dest, [*(getattr(options, self.dest) or ()), value])


def _finite(text: str) -> float:
    try:
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.05")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _share(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.3")


def _share_or_file(text: str) -> float | str:
    try:
        float(text)
    except ValueError:
        return text
    return _share(text)


def _rate(text: str) -> float | str:
    return text if text == "auto" else _finite(text)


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
    for add in (_add_demo, _add_fit, _add_predict, _add_audit):
        add(commands.add_parser)
    return parser


def _command(
    add_parser: _AddParser, name: str, summary: str, epilog: str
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


def _add_demo(add_parser: _AddParser) -> None:
    summary = "run Ng's example on the Adult data, and meet a tolerance for new rows"
    parser = _command(add_parser, "demo", summary, "example:\n  fairbayes demo")
    add = parser.add_argument
    add("--figure", default="fairbayes-demo.png", metavar="FILE", help="default: %(default)s")
    add("--seed", type=_seed, default=1, metavar="N", help="default: %(default)s")


def _add_fit(add_parser: _AddParser) -> None:
    example = """\
example:
  fairbayes fit loans.csv --formula "repaid ~ age + income + region" --positive yes \\
      --sensitive sex --notion equalized-odds --max-gap 0.05 \\
      --validation 0.3 --output fit.nc --report report.html"""
    summary = "fit a Gibbs posterior, and project it onto a tolerance"
    parser = _command(add_parser, "fit", summary, f"{example}\n\n{_STATUS}")
    parser.add_argument("file", metavar="FILE", help=f"the training rows: {_TABLE}")
    parser.add_argument("-o", "--output", metavar="FIT.nc", help="save the fit here")

    add = parser.add_argument_group("held-out rows").add_argument
    add(
        "--validation",
        type=_share_or_file,
        metavar="FILE|SHARE",
        help="rows on which to show that the tolerance holds for new rows: a table, or a share of "
        "FILE such as 0.3, drawn by --seed",
    )
    add(
        "--test",
        metavar="FILE",
        help="further rows, to audit and certify on; the verdict is theirs",
    )
    add(
        "--n-candidates",
        type=_count,
        default=1,
        metavar="N",
        help="how many models or tolerances you try on these rows in all (default: 1)",
    )

    group = parser.add_argument_group("model")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--formula", help="such as 'y ~ x + C(code) + bs(age, df=4)'")
    add("--outcome", metavar="COL", help="predict this from the other columns, as 'COL ~ .' does")
    _add_columns(group.add_argument, sensitive_required=True)
    _add_sampling(group.add_argument)
    add = group.add_argument
    add("--loss", choices=BUILT_IN, default="logistic", metavar="NAME", help=_one_of(BUILT_IN))
    add("--false-negative-cost", type=_finite, metavar="C", help="in false positives (default: 1)")
    add("--quantile", type=_finite, metavar="Q", help="for the pinball loss")
    add("--power", type=_finite, metavar="P", help="for the Tweedie loss (default: 1.5)")
    add("--exposure", metavar="COL", help="for the Poisson, Gamma and Tweedie losses")
    add("--learning-rate", type=_rate, default="auto", metavar="RATE", help="default: auto")

    add = parser.add_argument_group("cut-off").add_mutually_exclusive_group().add_argument
    add("--probability", type=_share, metavar="P", help="decide positive above this probability")
    add("--selection-rate", type=_share, metavar="R", help="or for this share of the training rows")

    add = parser.add_argument_group("sampling").add_argument
    add("--draws", type=int, default=1000, metavar="N", help="for each chain (default: 1000)")
    add("--chains", type=int, default=4, metavar="N", help="default: 4")
    add("--tune", type=int, metavar="N", help="tuning draws (default: chosen by the sampler)")
    add("--sweeps", type=int, metavar="N", help="updates between stored draws (default: likewise)")
    add("--cores", type=int, metavar="N", help="default: all")
    add("--seed", type=_seed, default=0, metavar="N", help="default: 0")
    _add_tolerance(parser)
    _add_results(parser)
    _add_reading(parser)


def _add_predict(add_parser: _AddParser) -> None:
    example = "example:\n  fairbayes predict fit.nc applicants.xlsx --output decisions.xlsx"
    parser = _command(add_parser, "predict", "add a saved fit's predictions to a table", example)
    add = parser.add_argument
    add("fit", metavar="FIT.nc", help="a saved fit")
    add("file", metavar="FILE", help=_TABLE)
    add("-o", "--output", metavar="OUT", help=".csv, .tsv, .parquet or .xlsx (default: stdout)")
    add("--column", default="prediction", metavar="NAME", help="default: %(default)s")
    add(
        "--rule",
        choices=("vote", "randomized"),
        default="vote",
        help="the majority of the draws (default), or a new draw for each row",
    )
    add("--seed", type=_seed, default=0, metavar="N", help="for the randomized rule (default: 0)")
    add("--probabilities", action="store_true", help="add each row's probability, and its interval")
    add("--prob", type=_share, metavar="P", help="of that interval (default: 0.95)")
    add("--reasons", type=_count, metavar="K", help="add the K terms that move each score most")
    add("--reference", metavar="FILE", help="the rows they are measured from (default: training)")
    _add_reading(parser)


def _add_audit(add_parser: _AddParser) -> None:
    example = """\
examples:
  fairbayes audit scores.csv --outcome rearrested --prediction decile --threshold 5 \\
      --sensitive race --notion false-positive-rate --max-gap 0.05 --report audit.html
  fairbayes audit pay.csv --outcome pay --scores predicted --sensitive sex --control grade
  fairbayes audit new.csv --fit fit.nc --check"""
    summary = "compare groups' rates under any predictions, or under a saved fit"
    parser = _command(add_parser, "audit", summary, f"{example}\n\n{_STATUS}")
    parser.add_argument("file", metavar="FILE", help=_TABLE)
    group = parser.add_argument_group("what to audit")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--prediction", metavar="COL", help="decisions; or scores, with --threshold")
    add("--scores", metavar="COL", help="scores, probabilities, or predictions of a number")
    add("--fit", metavar="FIT.nc", help="a saved fit, which knows its columns and its tolerance")
    add = group.add_argument
    add("--outcome", metavar="COL", help="true labels; without them, only selection rates")
    add("--threshold", type=_finite, metavar="T", help="a score of T or more is positive")
    add(
        "--against",
        action=_Repeated,
        metavar="COL",
        help="with --prediction: another model's, to compare with row by row; may be repeated",
    )
    add(
        "--loss",
        choices=BUILT_IN,
        metavar="NAME",
        help="with --scores, for a numeric outcome; pinball is at the median, tweedie at power 1.5",
    )
    _add_columns(group.add_argument, sensitive_required=False)
    _add_sampling(group.add_argument)
    add(
        "--group-probabilities",
        action=_Repeated,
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
    add("--prob", type=_finite, default=0.95, metavar="P", help="of the intervals (default: 0.95)")
    add("--seed", type=_seed, default=0, metavar="N", help="default: 0")
    _add_tolerance(parser)
    _add_results(parser)
    _add_reading(parser)


def _one_of(names: Iterable[str]) -> str:
    return "one of " + ", ".join(names)


def _add_columns(add: Callable[..., argparse.Action], *, sensitive_required: bool) -> None:
    add(
        "--sensitive",
        action=_Repeated,
        required=sensitive_required,
        metavar="COL",
        help="each row's group; repeat it for intersections",
    )
    add(
        "--control",
        action=_Repeated,
        metavar="COL",
        help="compare groups only within this column's strata; repeat it for intersections",
    )
    add("--positive", metavar="LABEL", help="needed unless the labels are 0/1 or true/false")
    add("--weights", metavar="COL", help="how many times each row occurs")
    add("--missing", choices=("raise", "drop"), help="stop (default), or drop and count such rows")


def _add_sampling(add: Callable[..., argparse.Action]) -> None:
    add("--clusters", metavar="COL", help="which rows belong together, such as a person's id")
    add("--sampling-weights", metavar="COL", help="how many people each row stands for")
    add(
        "--unknown",
        action=_Repeated,
        metavar="VALUE",
        help="a group's value that means not known, with '' for an empty cell; repeat it for more",
    )


def _add_tolerance(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "tolerance",
        "A tolerance, or --by, belongs to the notions named since the last one:\n"
        "  --notion A --notion B --max-gap G --notion C --by sex --min-ratio R",
    )
    add = group.add_argument
    add(
        "--notion",
        action=_Repeated,
        choices=NOTIONS,
        metavar="NAME",
        help=f"{_one_of(NOTIONS)}; may be repeated",
    )
    add(
        "--by",
        action=_Repeated,
        metavar="COL",
        help="compare the groups of this --sensitive column by itself (default: the intersections "
        "of them all); repeat it for intersections",
    )
    add(
        "--max-gap",
        action=_Repeated,
        type=_finite,
        metavar="G",
        help="the most that two groups' rates may differ",
    )
    add(
        "--min-ratio",
        action=_Repeated,
        type=_finite,
        metavar="R",
        help="or the least for smallest over largest",
    )
    add(
        "--min-rate",
        action=_Repeated,
        type=_finite,
        metavar="F",
        help="a floor on each group's own rate, alone or beside a gap or ratio",
    )
    add("--max-rate", action=_Repeated, type=_finite, metavar="C", help="likewise, a ceiling")
    add(
        "--exclude",
        action=_Repeated,
        metavar="GROUP",
        help="leave a group out of every tolerance or, with --by, of the notions just before it; "
        "may be repeated",
    )


def _add_results(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("results").add_argument
    add("--json", action="store_true", help="print the whole report as JSON")
    add("--report", metavar="OUT.html", help="write the report, as .html or .json")
    add(
        "--check",
        action="store_true",
        help="turn the verdict on the audited rows into the exit status; a saved fit's earlier "
        "evidence counts only if they are its validation rows",
    )


def _add_reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading, where the file does not settle it").add_argument
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1251 or shift_jis")
    add(
        "--na-values",
        action=_Repeated,
        metavar="TEXT",
        help="a further way to write a missing value, such as Exempt or -99; may be repeated",
    )
    add("--sheet", metavar="NAME", help="the worksheet, in every workbook that is read")
