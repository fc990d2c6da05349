"""The empirical side of a certificate: a mean in [0, 1] for the risk, and one for each cell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fairbayes._audit.comparison import included
from fairbayes._audit.counts import Counts, builtin_name, count_draws
from fairbayes._audit.moments import row_values
from fairbayes._certify.validity import loss_bound
from fairbayes._notions import RateParity
from fairbayes._rows import Rows
from fairbayes.errors import CertificateError, DataError
from fairbayes.losses import Loss

_COMPLEMENTS = {
    "false_negative_rate": "true_positive_rate",
    "true_negative_rate": "false_positive_rate",
    "rejection_rate": "selection_rate",
}


@dataclass(frozen=True)
class Risk:
    """The mean of a loss in [0, ``bound``] over ``n`` rows.

    ``is_count`` says that a fixed classifier's loss is either 0 or ``bound``. ``coin`` and
    ``constant`` are the risks of a coin toss and of the better constant decision.
    """

    mean: float
    n: float
    bound: float
    is_count: bool = False
    coin: float | None = None
    constant: float | None = None


@dataclass(frozen=True)
class Cell:
    """One rate in one group. ``event`` is the same for cells that one kl inequality covers."""

    metric: str
    group: str
    n: float
    mean: float
    event: tuple[str, str]


def count(rows: Rows, theta: np.ndarray, rule: str) -> Counts:
    """What the predictor decides, by group and outcome."""
    if rows.groups is None:
        raise DataError("A certificate compares groups. Pass the sensitive column.")
    return count_draws(rows, rows.groups, theta, rule)


def classification_risk(counts: Counts, loss: Loss) -> Risk:
    """The 0-1 loss, at the costs of the loss that was fitted."""
    costs = np.array(
        [getattr(loss, f"false_{kind}_cost", 1.0) for kind in ("positive", "negative")]
    )
    outcomes, called = counts.rows.sum(axis=0), counts.positive[0].sum(axis=0)
    n, errors = outcomes.sum(), np.array([called[0], outcomes[1] - called[1]])
    return Risk(
        mean=float(np.clip(costs @ errors / n, 0, costs.max())),
        n=float(n),
        bound=float(costs.max()),
        is_count=costs[0] == costs[1],
        coin=float(costs @ outcomes / n / 2),
        constant=float((costs * outcomes).min() / n),
    )


def own_risk(rows: Rows, theta: np.ndarray, loss: Loss, rule: str) -> Risk:
    """The mean of a bounded loss, which is checked against the bound that it declares."""
    bound, total = loss_bound(loss) or np.inf, 0.0
    for block, values in row_values(rows, theta, loss, "vote" if rule == "vote" else "posterior"):
        losses = values["mean_loss"]
        if not 0 <= losses.min() <= losses.max() <= bound:
            raise CertificateError(
                f"{loss!r} declares values in [0, {bound:g}], but gives {losses.min():g} to "
                f"{losses.max():g} on these rows. Clip it, or correct its upper_bound."
            )
        total += losses.mean(axis=0) @ block.weights
    return Risk(min(float(total) / rows.n, bound), rows.n, bound)


def cells_of(counts: Counts, notion: RateParity) -> list[Cell]:
    """The cells that ``notion`` compares, rate by rate."""
    cells = []
    for rate in notion.rates:
        name = builtin_name(rate)
        hits, sizes = counts.observed(name)
        for group in included(counts.names, notion.exclude):
            label, n = counts.names[group], float(sizes[group])
            mean = float(hits[group]) / n if n else np.nan
            cells.append(Cell(rate.name, label, n, mean, (_COMPLEMENTS.get(name, name), label)))
    return cells
