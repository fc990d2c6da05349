"""Warnings for predictors, outcomes and weights whose units the defaults do not suit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairbayes._base.messages import listed, warn
from fairbayes._base.rows import Rows
from fairbayes._design.design import Design
from fairbayes._design.expressions import moments
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits

if TYPE_CHECKING:
    from fairbayes._sampling import Gaussian

_FAR = 50.0


def warn_of_raw_predictors(design: Design, rows: Rows, loss: Loss, given: np.ndarray) -> None:
    """Name predictors whose units call for coefficients that the default prior rules out.

    ``given`` marks the columns that have a prior of the user's own.
    """
    raw, owners = [], design.owners
    sample = rows.take(slice(None, None, max(1, len(rows) // 100_000)))
    has_intercept = any(not column.parts for column in design.columns)
    for j, column in enumerate(design.columns):
        parts = [part for part in column.parts if design.factors[part.factor].kind != "grouping"]
        if given[j] or len(parts) != 1 or not design.factors[parts[0].factor].scalable:
            continue
        name, columns, is_common = column.name, slice(j, j + 1), j < design.n_common
        if not is_common:
            effect = design.effects[owners[j - design.n_common]]
            if j > effect.columns.start:
                continue
            name, columns = effect.name, effect.columns
        values = sample.X[:, columns].sum(axis=1)
        mean, sd = moments(values, sample.weights)
        if sd == 0 or np.isin(values, (0, 1)).all():
            continue
        # A wide predictor needs a small coefficient. The prior allows that, unless only the
        # direction counts: then nearly every direction is that predictor alone.
        wide = loss.scale_free and sd > _FAR and len(design.columns) > 1
        if wide or sd < 1 / _FAR or (has_intercept and is_common and abs(mean) > _FAR / 5 * sd):
            raw.append(name)
    if raw:
        warn(
            "The default prior on each coefficient suits predictors with a mean near 0 and a "
            f"spread near 1, and will distort the fit for {listed(raw)}. Pass standardize=True, "
            "fixed {column: (centre, scale)}, or priors= in these units."
        )


def warn_of_weights(total: float, count: int, weights: np.ndarray) -> None:
    """Warn of weights that cannot be meant as frequencies, since their sum is the sample size."""
    if total < count / 2:
        effect = "little is learned from them"
    elif total > 2 * count and not np.allclose(weights, weights.round()):
        effect = "intervals are too narrow, unless the rows really occur so often"
    else:
        return
    rows = "one row" if f"{total:.3g}" == "1" else f"{total:,.6g} rows"
    warn(
        f"Weights are frequencies, so these {count:,} rows count as {rows}, and {effect}. If the "
        "weights only say how much each row matters, divide them by their mean; if they are a "
        "survey's, pass their column as sampling_weights=."
    )


def warn_of_shrunk_outcome(
    name: str, rows: Rows, loss: Loss, learning_rate: float, prior: Gaussian
) -> None:
    """Warn if the default prior would pull a regression's fitted values well beyond their noise.

    Least squares stands in for the loss's minimiser, and a quadratic for the loss around it.
    """
    if loss.task != "regression" or Traits(loss).has_link or not len(prior.mean):
        return
    n, d = rows.n, rows.X.shape[1]
    rows = rows.take(slice(None, None, max(1, len(rows) // max(100_000, 50 * d))))
    share = rows.weights / rows.n
    target, width = rows.y - rows.scores(prior.mean), prior.root[0, 0]
    weighted = rows.X.T * share
    spreads, axes = np.linalg.eigh(weighted @ rows.X)
    informed = spreads > 1e-12 * spreads[-1]
    spreads, axes = spreads[informed], axes[:, informed]
    along = axes.T @ (weighted @ target) / spreads
    fitted = rows.scores(prior.mean + axes @ along)
    noise = np.sqrt(share @ (rows.y - fitted) ** 2 * n / max(n - len(spreads), 1))
    if n < 2 * len(spreads):
        return  # Least squares is too noisy to judge by, and the prior is meant to matter.
    step = max(noise, 1e-3 * np.abs(target).mean(), 1e-12 * width)
    slopes = loss.derivative(fitted + step, rows.y) - loss.derivative(fitted - step, rows.y)
    precision = learning_rate * n * max(share @ slopes / (2 * step), 0) * spreads
    shift = float(spreads @ (along / (1 + precision * width**2)) ** 2)
    mean, sd = moments(rows.y, rows.weights)
    # Noise alone moves the fitted values by a mean square of noise^2 * coefficients / n.
    if shift <= max(noise**2 * (2 * len(spreads) + 4) / n, (0.05 * sd) ** 2):
        return
    size = max(np.abs(prior.mean + axes @ along).max(), np.hypot(mean, sd), width)
    warn(
        f"The default prior will shrink predictions of {name!r} (mean {mean:.4g}, standard "
        f"deviation {sd:.4g}) by about {np.sqrt(shift):.3g}. If that is not meant, pass a wider "
        f"one, such as prior=pm.Normal.dist(0, {float(f'{10 * size:.0e}'):g}), or a higher "
        "learning_rate."
    )
