"""What a report says about who gains and who loses, and about levelling down."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fairbayes._audit.comparison import SMALL_CELL
from fairbayes._audit.cost import JudgedRates, judged_rates
from fairbayes._audit.result import Audit
from fairbayes._base.rows import is_known
from fairbayes._fairness.notions import Notion
from fairbayes._report.content import Content, in_words

_LOWER_IS_BETTER = ("false_positive_rate", "false_negative_rate", "error_rate")
# A gap that narrowed by less than one point was hardly closed at all.
_LEAST_NARROWING = 0.01
# The share of the narrowing. Near a half, the two ends moved about equally.
_MAINLY = 0.6
# Which end is the better one for the people concerned depends on what is being decided.
_PROVIDED = {
    "selection_rate": ", if a positive decision is a benefit",
    "false_positive_rate": ", if a wrong positive decision is a harm",
    "true_negative_rate": ", if a wrong positive decision is a harm",
}


def changes_content(
    table: pd.DataFrame, before: Audit, after: Audit, notions: list[Notion]
) -> Content:
    """``table`` is that of ``Fit.changes``, and the audits are of the same rows."""
    if "gained" not in table:
        return {
            "summary": f"Against the unprojected fit, the {_of_predictions(table)}",
            "in_short": f"The {_of_predictions(table)}",
            "levelling_down": [],
            "table": table.reset_index(),
        }
    found = (_levelling_down(one) for one in judged_rates(before, after, notions))
    return {
        "summary": _of_decisions(table, " that the unprojected fit would not give"),
        "in_short": _of_decisions(table, ""),
        "levelling_down": list(dict.fromkeys(filter(None, found))),
        "table": table.reset_index(),
    }


def _large_enough(table: pd.DataFrame) -> pd.DataFrame:
    """The largest share is nearly always in the smallest group, and is then noise."""
    table = table[[is_known(name) for name in table.index]]
    return table[table["n"] >= min(SMALL_CELL, table["n"].max())]


def _of_decisions(table: pd.DataFrame, against: str) -> str:
    n, gained, lost = (int(table[name].sum()) for name in ("n", "gained", "lost"))
    sentences = [
        f"Of these {n:,} rows, {gained:,} gain a positive decision{against}, and {lost:,} lose one."
    ]
    ranked = _large_enough(table)
    for column, verb in (("share_gained", "gains"), ("share_lost", "loses")):
        if (share := ranked[column].max()) > 0:
            sentences.append(
                f"The share that {verb} is largest in {ranked[column].idxmax()!r}, at {share:.1%}."
            )
    return " ".join(sentences)


def _of_predictions(table: pd.DataFrame) -> str:
    medians = _large_enough(table)["50%"]
    return (
        f"median change in a row's prediction runs from "
        f"{medians.min():+.3g} in {medians.idxmin()!r} to {medians.max():+.3g} in "
        f"{medians.idxmax()!r}."
    )


def _levelling_down(rates: JudgedRates) -> str | None:
    """A sentence if the gap narrowed mainly from its better end."""
    kept = np.flatnonzero(rates.n >= SMALL_CELL)
    if not rates.has_gap or len(kept) < 2:
        return None
    sign = -1 if rates.metric in _LOWER_IS_BETTER else 1
    old, new = sign * rates.before[kept], sign * rates.after[kept]
    down, up = old.max() - new.max(), new.min() - old.min()
    if not (down + up >= _LEAST_NARROWING and down >= _MAINLY * (down + up)):
        return None
    ends = ("lowest", "highest") if sign < 0 else ("highest", "lowest")
    best, worst = (
        f"the {end} rate, of {rates.names[at]!r}, went from {rates.before[at]:.3f} to "
        f"{rates.after[at]:.3f}"
        for end, at in zip(ends, (kept[old.argmax()], kept[old.argmin()]), strict=True)
    )
    return (
        f"The gap in {in_words(rates.metric)}{rates.where} narrowed mainly by levelling "
        f"down{_PROVIDED.get(rates.metric, '')}: {best}, while {worst}. A "
        f"{'ceiling (max_rate)' if sign < 0 else 'floor (min_rate)'} would limit that."
    )
