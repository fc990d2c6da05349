"""The report as one HTML page, with no scripts and nothing to fetch."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import jinja2

from fairbayes._base.display import format_value, printable
from fairbayes._report.content import Content, evidence_title, in_words
from fairbayes._report.overview import OUTCOMES, long_date, overview

_MEANINGS = {
    "selection_rate": "The share of all rows that are predicted positive.",
    "false_positive_rate": "Of the rows whose outcome is negative, the share predicted positive.",
    "true_positive_rate": "Of the rows whose outcome is positive, the share predicted positive.",
    "false_negative_rate": "Of the rows whose outcome is positive, the share predicted negative.",
    "true_negative_rate": "Of the rows whose outcome is negative, the share predicted negative.",
    "precision": "Of the rows predicted positive, the share whose outcome is positive.",
    "negative_predictive_value": "Of the rows predicted negative, the share that are negative.",
    "accuracy": "The share of all rows that are predicted correctly.",
    "error_rate": "The share of all rows that are predicted wrongly.",
    "equalized_odds": "The false and the true positive rate, taken together.",
    "mean_prediction": "The mean prediction; with an exposure, per unit of it.",
    "actual_over_expected": "The outcomes' total over the predictions': above 1, the group is "
    "under-predicted.",
    "mean_loss": "The mean of the model's loss.",
    "mean_score": "The mean of the score.",
    "mean_residual": "The mean of outcome minus prediction: above 0, the group is under-predicted.",
    "auc": "The chance that a positive row outscores a negative one of its group; ties count half.",
    "brier": "The mean squared difference between the probability and the outcome.",
    "calibration_slope": "The slope of the outcome's log-odds on the score's. Below 1, the "
    "probabilities are too extreme; above 1, too timid.",
}
_MOST_COLUMNS = 12
_SPREADS = {
    "gap": "Gap: largest minus smallest",
    "min_ratio": "Smallest over largest",
    "DEOp+": "Mean deviation (DEOp+)",
    "DEOp-": "Mean deviation (DEOp\u2212)",
    "DEOd": "Mean deviation (DEOd)",
}


class _Scale(NamedTuple):
    """The span of some bars."""

    low: float
    high: float

    @classmethod
    def of(cls, rows: list[Content], mark: float) -> _Scale:
        """Of every row's interval, and one more value."""
        ends = [row[end] for row in rows for end in ("lower", "upper", "estimate")]
        ends = [mark, *(end for end in ends if end is not None)]
        return cls(min(ends), max(ends))

    def place(self, value: float) -> str:
        return f"{3 + 94 * (value - self.low) / ((self.high - self.low) or 1):.2f}%"


@dataclass
class _MetricSection:
    """One metric's part of the summary, arranged for its table."""

    name: str
    rates: list[Content] = field(default_factory=list)
    spreads: list[Content] = field(default_factory=list)
    comparisons: dict[tuple[str, str, str], Content] = field(default_factory=dict)
    stratum_gaps: dict[str, Content] = field(default_factory=dict)
    reference: str = ""

    @cached_property
    def scale(self) -> _Scale:
        return _Scale.of(self.rates, 0.0)


@dataclass(frozen=True)
class _ClauseSection:
    """One clause's rows of the monitor's table."""

    rows: list[Content]

    @cached_property
    def scale(self) -> _Scale:
        return _Scale.of(self.rows, self.rows[0]["tolerance"])

    @property
    def alarm(self) -> Content | None:
        return next((row for row in self.rows if row["alarm"]), None)

    @property
    def last(self) -> Content | None:
        """The latest period that has a figure."""
        return next((row for row in reversed(self.rows) if row["estimate"] is not None), None)


def _monitored(content: Content) -> list[_ClauseSection]:
    if content["monitor"] is None:
        return []
    rows = content["monitor"]["table"]
    count = len(rows) // len(content["data"]["periods"])
    return [_ClauseSection(rows[at::count]) for at in range(count)]


def _metrics(summary: list[Content]) -> dict[str, _MetricSection]:
    metrics: dict[str, _MetricSection] = {}
    for given in summary:
        row = {"stratum": "", **given}
        metric = metrics.setdefault(row["metric"], _MetricSection(row["metric"]))
        if row["quantity"] == "rate":
            metric.rates.append(row)
        elif row["quantity"] in ("difference", "ratio"):
            metric.comparisons[row["quantity"], row["stratum"], row["group"]] = row
            metric.reference = row["reference"]
        elif not row["stratum"]:
            metric.spreads.append(row)
        elif row["quantity"] == "gap":
            metric.stratum_gaps[row["stratum"]] = row
    return metrics


def _bins(reliability: list[Content]) -> dict[float, list[Content]]:
    """Each bin's row for every group, unless there are too many groups to set side by side."""
    bins: dict[float, list[Content]] = {}
    for row in reliability:
        bins.setdefault(row["from_score"], []).append(row)
    return bins if len(reliability) <= _MOST_COLUMNS * len(bins) else {}


def _number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "undefined"
    sign = "+" if signed and value > 0 else ""
    return sign + format_value(value).replace("-", "\u2212")


def _short(value: float | None) -> str:
    """For the first screen. An end that is not finite is None."""
    if value is None:
        return "no value"
    return (
        f"{value:.3f}".replace("-", "\u2212")
        if 0.01 <= abs(value) < 100 or not value
        else _number(value)
    )


def _outwards(bounds: Content) -> str:
    """Certified bounds, rounded so that they still hold."""
    lower, upper = math.floor(bounds["lower"] * 1e4), math.ceil(bounds["upper"] * 1e4)
    return f"{lower / 1e4:.4f} to {upper / 1e4:.4f}"


def _count(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) else f"{value:,.1f}"


def _as_text(value: object) -> object:
    """Applied to everything that the template prints, before it is escaped."""
    return value if hasattr(value, "__html__") else printable(value)


def as_page(content: Content) -> str:
    """The page for ``content``."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fairbayes._report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, count=_count, outwards=_outwards, words=in_words)
    environment.filters["heading"] = lambda name: in_words(name)[0].upper() + in_words(name)[1:]
    environment.filters.update(evidence_title=evidence_title, by_metric=_metrics)
    environment.filters.update(short=_short, long_date=long_date)
    return environment.get_template("page.html.jinja").render(
        **content,
        overview=overview(content),
        outcomes=OUTCOMES,
        monitored=_monitored(content),
        metrics=_metrics(content["audit"]["summary"]),
        standardised=_metrics((content.get("adjusted") or {}).get("summary", [])),
        bins=_bins(content["audit"].get("reliability") or []),
        meanings=_MEANINGS,
        spreads=_SPREADS,
    )
