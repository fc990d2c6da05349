"""Do the intervals, verdicts and certificates hold as often as they say?

    python -m benchmarks.evidence [--only SETTING ...] [--repeats N] [--scheduler ADDRESS]

Every setting samples from a population whose rates are known. Controls are methods known to be
wrong: the study is only believable if it catches them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from benchmarks._parallel import run_repeats
from benchmarks.evidence import audits, certificates, paired, probabilities, scores, strata

SETTINGS = {
    name: setting
    for part in (audits, strata, scores, probabilities, paired, certificates)
    for name, setting in part.SETTINGS.items()
}
# The share of repeats in which each kind of statement may be wrong.
ALLOWED = {"interval": 0.07, "verdict": 0.05, "certificate": certificates.DELTA}


def study(
    settings: Iterable[str] = SETTINGS,
    *,
    repeats: int | None = None,
    executor: Any = None,
    workers: int | None = None,
) -> pd.DataFrame:
    """A row for each setting and statement, with the share of repeats in which it was wrong.

    ``as_expected`` says that a method is within two standard errors of what it is allowed, or that
    a control is beyond that.
    """
    records = []
    for name in settings:
        function, usual_repeats = SETTINGS[name]
        for findings in run_repeats(function, range(repeats or usual_repeats), executor, workers):
            records += [{"setting": name, **finding._asdict()} for finding in findings]
    keys = ["setting", "kind", "statement", "is_control"]
    table = (
        pd.DataFrame(records)
        .groupby(keys, sort=False)
        .agg(repeats=("wrong", "size"), wrong=("wrong", "mean"), width=("width", "median"))
        .reset_index()
    )
    allowed = table["kind"].map(ALLOWED)
    limit = allowed + 2 * (allowed * (1 - allowed) / table["repeats"]) ** 0.5
    return table.assign(
        allowed=allowed, as_expected=(table["wrong"] > limit) == table["is_control"]
    )


def as_markdown(table: pd.DataFrame) -> str:
    lines = [
        "| setting | statement | repeats | wrong (se) | median width |",
        "|---|---|---|---|---|",
    ]
    for row in table.itertuples():
        error = math.sqrt(row.wrong * (1 - row.wrong) / row.repeats)
        cells = [
            row.setting,
            f"{'control' if row.is_control else row.kind}: {row.statement}",
            f"{row.repeats:,}",
            f"{row.wrong:.1%} ({error:.1%})",
            "" if math.isnan(row.width) else f"{row.width:.3f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    for row in table[~table["as_expected"]].itertuples():
        fault = "this control was not caught" if row.is_control else "wrong too often"
        lines.append(f"\n{row.setting}, {row.statement}: {fault}.")
    return "\n".join(lines)
