"""An audit's draws, in ArviZ's container."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from fairbayes._audit.figures import Figures
from fairbayes._audit.pooled import each_attribute
from fairbayes._audit.summary import SIGNED
from fairbayes._base import stacks
from fairbayes._fairness.intervals import Bounded
from fairbayes._fairness.tolerance import Gap, Ratio, Tolerance

_MOST_GROUPS_IN_ALL_PAIRS = 10
# Draws that belong to no theta are independent, and are dealt into four chains.
_INDEPENDENT = (4, 1000)


def _contrasts(groups: int, reference: int) -> list[tuple[int, int]]:
    """The pairs of groups that are compared, each as first against second."""
    if groups <= _MOST_GROUPS_IN_ALL_PAIRS:
        return list(combinations(range(groups), 2))
    return [(group, reference) for group in range(groups) if group != reference]


def in_contrast_order(audit: Figures, pair: Sequence[str]) -> tuple[str, str]:
    """Two groups, in the order in which ``audit.idata`` subtracts them."""
    a, b = sorted(audit.groups.index(group) for group in pair)
    if (b, a) in _contrasts(len(audit.groups), audit._largest):
        a, b = b, a
    return audit.groups[a], audit.groups[b]


def as_idata(audit: Figures) -> Any:
    """The work of ``Audit.idata``."""
    import xarray as xr

    names, pairs = audit.groups, _contrasts(len(audit.groups), audit._largest)
    first, second = np.transpose(pairs)
    within, attributes = ("stratum",) if audit.strata else (), each_attribute(audit)
    arrays: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
    for metric in audit.metrics:
        cells, spreads = _cells(audit, metric), _spreads(audit, metric)
        draws = cells if within else cells[:, :, 0]
        a, b = draws[..., first], draws[..., second]
        arrays[metric] = (*within, "group"), draws
        arrays[f"{metric}_difference"] = (*within, "contrast"), a - b
        if "min_ratio" in spreads:
            with np.errstate(divide="ignore", invalid="ignore"):
                arrays[f"{metric}_ratio"] = (*within, "quotient"), a / b
        for name, kind in spreads.items():
            arrays[f"{metric}_{name}"] = (), _worst(kind, cells)
            if attributes:
                each = [_worst(kind, _cells(one, metric)) for one in attributes.values()]
                arrays[f"{metric}_{name}_by"] = ("attribute",), np.stack(each, axis=-1)
    chains, length = audit._shape or _INDEPENDENT
    labels = {
        "stratum": list(audit.strata),
        "group": list(names),
        "contrast": [f"{names[a]} - {names[b]}" for a, b in pairs],
        "quotient": [f"{names[a]} / {names[b]}" for a, b in pairs],
        "attribute": list(attributes),
    }
    coords = {dim: labels[dim] for dims, _ in arrays.values() for dim in dims}
    posterior = xr.Dataset(
        {name: (("chain", "draw", *dims), values) for name, (dims, values) in arrays.items()},
        {"chain": np.arange(chains), "draw": np.arange(length), **coords},
        audit._attrs,
    )
    return stacks.make_idata({"posterior": posterior}, audit._attrs)


def _cells(audit: Figures, metric: str) -> np.ndarray:
    """The metric's draws, of shape (chains, draws, strata, groups)."""
    chains, length = audit._shape or _INDEPENDENT
    # A metric of the mean score has no draw for each theta, and may have fewer draws.
    draws = audit._comparison[metric].draws
    draws = draws[np.arange(chains * length) % len(draws)]
    return draws.reshape(chains, length, -1, len(audit.groups))


def _spreads(audit: Figures, metric: str) -> dict[str, Tolerance]:
    """The figures over all groups that mean something for the metric. Only their kinds matter."""
    values = audit._comparison[metric]
    if isinstance(values, Bounded):
        return {}
    is_positive = values.is_share or not (values.estimate <= 0).any()
    if metric in SIGNED or not is_positive or (audit._no_ratio and metric == "mean_prediction"):
        return {"gap": Gap(1.0)}
    return {"gap": Gap(1.0), "min_ratio": Ratio(1.0)}


def _worst(kind: Tolerance, cells: np.ndarray) -> np.ndarray:
    figures = kind.of(cells)
    return figures.max(axis=-1) if kind.is_upper else figures.min(axis=-1)
