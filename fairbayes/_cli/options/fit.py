"""The options of ``fairbayes fit``."""

from __future__ import annotations

from fairbayes._cli.options.common import (
    STATUS,
    TABLE,
    AddParser,
    add_columns,
    add_reading,
    add_results,
    add_sampling,
    add_tolerance,
    command_parser,
    count,
    finite,
    one_of,
    seed_number,
    share,
)
from fairbayes._losses.builtin import BUILT_IN


def add_command(add_parser: AddParser) -> None:
    """Add the command to the program's parser."""
    example = """\
example:
  fairbayes fit loans.csv --formula "repaid ~ age + income + region" --positive yes \\
      --sensitive sex --notion equalized-odds --max-gap 0.05 \\
      --validation 0.3 --output fit.nc --report report.html"""
    summary = "fit a Gibbs posterior, and project it onto a tolerance"
    parser = command_parser(add_parser, "fit", summary, f"{example}\n\n{STATUS}")
    parser.add_argument("file", metavar="FILE", help=f"the training rows: {TABLE}")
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
        type=count,
        default=1,
        metavar="N",
        help="how many models or tolerances you try on these rows in all (default: 1)",
    )

    group = parser.add_argument_group("model")
    add = group.add_mutually_exclusive_group(required=True).add_argument
    add("--formula", help="such as 'y ~ x + C(code) + bs(age, df=4)'")
    add("--outcome", metavar="COL", help="predict this from the other columns, as 'COL ~ .' does")
    add_columns(group.add_argument, sensitive_required=True)
    add_sampling(group.add_argument)
    add = group.add_argument
    add("--loss", choices=BUILT_IN, default="logistic", metavar="NAME", help=one_of(BUILT_IN))
    add("--false-negative-cost", type=finite, metavar="C", help="in false positives (default: 1)")
    add("--quantile", type=finite, metavar="Q", help="for the pinball loss")
    add("--power", type=finite, metavar="P", help="for the Tweedie loss (default: 1.5)")
    add("--exposure", metavar="COL", help="for the Poisson, Gamma and Tweedie losses")
    add("--learning-rate", type=_rate, default="auto", metavar="RATE", help="default: auto")

    add = parser.add_argument_group("cut-off").add_mutually_exclusive_group().add_argument
    add("--probability", type=share, metavar="P", help="decide positive above this probability")
    add("--selection-rate", type=share, metavar="R", help="or for this share of the training rows")

    add = parser.add_argument_group("sampling").add_argument
    add("--draws", type=int, default=1000, metavar="N", help="in each chain (default: 1000)")
    add("--chains", type=int, default=4, metavar="N", help="default: 4")
    add("--tune", type=int, metavar="N", help="tuning draws (default: chosen by the sampler)")
    add("--sweeps", type=int, metavar="N", help="updates between stored draws (default: likewise)")
    add("--cores", type=int, metavar="N", help="default: all")
    add("--seed", type=seed_number, default=0, metavar="N", help="default: 0")
    add_tolerance(parser)
    add_results(parser)
    add_reading(parser)


def _share_or_file(text: str) -> float | str:
    try:
        float(text)
    except ValueError:
        return text
    return share(text)


def _rate(text: str) -> float | str:
    return text if text == "auto" else finite(text)
