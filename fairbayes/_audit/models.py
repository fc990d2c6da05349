"""Several classifiers' decisions on the same rows, compared row by row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from fairbayes._audit.comparison import EQUALIZED_ODDS, metric_name
from fairbayes._audit.impact import MIN_SHARE
from fairbayes._audit.inputs import Inputs, read_decisions, read_inputs
from fairbayes._audit.joint import Joint
from fairbayes._audit.models_report import comparison_content
from fairbayes._audit.paired import observed_rates, share_change
from fairbayes._audit.paired_gaps import gap_change
from fairbayes._audit.reporting import audit_content
from fairbayes._audit.result import Audit
from fairbayes._audit.summary import some
from fairbayes._audit.tallies import audit_tallies, decision_cells
from fairbayes._base import checks
from fairbayes._base.display import Description, Displayed
from fairbayes._base.messages import listed
from fairbayes._base.progress import show_if_slow
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import (
    Chances,
    FilePath,
    GroupColumns,
    GroupName,
    Label,
    UnknownValues,
    Vector,
)
from fairbayes._fairness.clusters import Summation
from fairbayes._fairness.intervals import UNDEFINED, Interval, around
from fairbayes._fairness.policy import Notions
from fairbayes._fairness.pooling import Pooling, known_only
from fairbayes._fairness.rate import Rate
from fairbayes._fairness.rates import SHARES
from fairbayes._report.content import Content
from fairbayes._report.write import write_report
from fairbayes.errors import ParameterError

_COLUMNS = ["metric", "quantity", "a", "b", "of_a", "of_b", "estimate", "lower", "upper"]
_MOST_MODELS = 20


def compare(
    y_true: Vector | None,
    decisions: Mapping[str, Vector],
    *,
    sensitive_features: GroupColumns | None,
    control_features: GroupColumns | None = None,
    positive: Label | None = None,
    weights: Vector | None = None,
    clusters: Vector | None = None,
    sampling_weights: Vector | None = None,
    unknown: UnknownValues = None,
    group_probabilities: Chances | None = None,
    prob: float = 0.95,
    random_seed: Seed = 0,
) -> ModelComparison:
    """Whether one classifier is more accurate, or fairer, than another on the same rows.

    Only the rows on which two classifiers disagree tell them apart, so these intervals are
    narrower than those found by subtracting two audits.

    Parameters
    ----------
    y_true : array-like or None
        The outcomes, with two labels. Without them there are only selection rates.
    decisions : dict of array-like
        Two or more classifiers' decisions by name, the incumbent's first.
    sensitive_features, control_features, positive, weights, prob, random_seed
        As for :func:`audit`. The columns may all come from one Dask DataFrame.
    clusters, sampling_weights, unknown, group_probabilities
        Likewise.

    Returns
    -------
    ModelComparison

    Examples
    --------
    >>> y_true, old = [1] * 200, [0] * 60 + [1] * 140
    >>> new = [0] * 40 + [1] * 160
    >>> result = compare(y_true, {"old": old, "new": new}, sensitive_features=["a", "b"] * 100)
    >>> [round(value, 2) for value in result.difference("accuracy", "new", "old")]
    [0.1, 0.06, 0.14]
    """
    prob, seed = checks.fraction("prob", prob), as_seed(random_seed)
    models = [str(name) for name in decisions] if isinstance(decisions, Mapping) else []
    if not 2 <= len(set(models)) == len(models) <= _MOST_MODELS:
        raise ParameterError(
            f"decisions must be a dict of 2 to {_MOST_MODELS} classifiers' decisions under "
            "different names, such as {'old': ..., 'new': ...}."
        )
    named = {f"decisions[{str(name)!r}]": values for name, values in decisions.items()}
    vectors = {"y_true": y_true, **named}
    inputs = read_inputs(
        vectors,
        sensitive_features,
        control_features,
        weights,
        labels=[*vectors],
        clusters=clusters,
        sampling_weights=sampling_weights,
        unknown=unknown,
        chances=group_probabilities,
    )
    outcomes, coded, positive = read_decisions(inputs.vectors, positive)
    audit_of = partial(audit_tallies, rule="given", prob=prob, random_seed=seed, positive=positive)
    by_model = dict(zip(models, coded, strict=True))
    audits = {name: audit_of(inputs.tally_decisions(outcomes, by_model[name])) for name in models}
    for own in coded:
        inputs.require_identified("A comparison", outcomes, own)
    joints, by_group = {}, {}
    for a, b in combinations(models, 2):
        labels = outcomes, by_model[a], by_model[b]
        joints[a, b] = by_group[a, b] = _joint(inputs, *labels)
        if inputs.chances is not None:
            by_group[a, b] = _joint(inputs.corrected(*labels), *labels)
    if known := known_only(inputs.groups.names, inputs.groups.strata):
        by_group = {pair: joint.pooled(known) for pair, joint in by_group.items()}
    everyone = Pooling((0,) * len(inputs.groups.names), ("all",), None)
    overall = {pair: joint.pooled(everyone) for pair, joint in joints.items()}
    return ModelComparison(audits, overall, by_group)


def _joint(inputs: Inputs, y: np.ndarray | None, first: np.ndarray, second: np.ndarray) -> Joint:
    cells, size = decision_cells(inputs.groups, y, first)
    cells = 2 * cells + (second > 0)
    if inputs.sampling is None:
        joint = inputs.weighting.pooled(cells, 2 * size)
        return Joint(joint.scale * joint.total.reshape(-1, 2, 2, 2))
    summation = Summation(inputs.sampling, inputs.groups.codes, size // 4, inputs.weights)
    sums = summation.of_kinds(cells % 8, 8)
    return Joint(sums.totals.reshape(-1, 2, 2, 2), sums)


@dataclass(frozen=True, eq=False, repr=False)
class ModelComparison(Displayed):
    """What :func:`fairbayes.compare` returns. It keeps totals, by any cluster, and no rows.

    Attributes
    ----------
    audits : dict of Audit
        Each classifier's own audit, by name.
    """

    audits: dict[str, Audit]
    _overall: dict[tuple[str, str], Joint]
    _by_group: dict[tuple[str, str], Joint]

    def difference(self, metric: str | Rate, a: str, b: str) -> Interval:
        """The metric over all rows under classifier ``a``, minus that under ``b``."""
        name, joint = metric_name(metric, self._last.metrics), self._joint(self._overall, b, a)
        table = joint.for_change(SHARES[name], self._last.prob)
        change = share_change(name, table[0], SHARES[name], self._last.prob)
        if np.isnan(change.change):
            return UNDEFINED
        return around(change.change, max(change.lower, -1), min(change.upper, 1))

    def gap_difference(
        self, metric: str | Rate, a: str, b: str, *, exclude: Sequence[GroupName] = ()
    ) -> Interval:
        """The gap between groups under ``a``, minus that under ``b``. Below 0, ``a`` is fairer.

        ``metric`` and ``exclude`` are as for ``Audit.gap``. With strata, each gap is the worst
        within any, over the groups whose metric is defined under both classifiers.
        """
        shares = [SHARES[name] for name in self._rates_of(metric)]
        blocks = self._last._comparison.layout.blocks(exclude)
        return gap_change(self._joint(self._by_group, a, b), shares, blocks, 1 - self._last.prob)

    def summary(self, *, exclude: Sequence[GroupName] = ()) -> pd.DataFrame:
        """Each later classifier ``a`` against each earlier ``b``: over all rows, and in its gap.

        ``finding`` is "higher" or "lower" for ``a`` where the interval leaves out 0, and otherwise
        "not settled" or "undefined". Each interval holds by itself, not together with the others.
        ``exclude`` applies to the gaps, and ``note`` names any groups that they could not compare.
        """
        metrics = list(self._last.metrics)
        records: list[tuple] = []
        for b, a in self._overall:
            joint = self._joint(self._overall, a, b).table[0]
            for metric in metrics:
                values = observed_rates(joint, SHARES[metric])[0]
                records.append((metric, "all rows", a, b, *values, *self.difference(metric, a, b)))
            for metric in metrics + ["equalized_odds"] * (set(EQUALIZED_ODDS) <= set(metrics)):
                gaps = (self.audits[one].gap(metric, exclude=exclude).estimate for one in (a, b))
                change = self.gap_difference(metric, a, b, exclude=exclude)
                records.append((metric, "gap", a, b, *gaps, *change))
        table = pd.DataFrame(records, columns=_COLUMNS)
        found = [table["estimate"].isna(), table["lower"] > 0, table["upper"] < 0]
        table["finding"] = np.select(found, ["undefined", "higher", "lower"], "not settled")
        table["note"] = [
            self._note(m, quantity, a, b, exclude) for m, quantity, a, b, *_ in records
        ]
        table.attrs.update(
            (key, one) for key, one in self._last._attrs.items() if key not in ("rule", "rows")
        )
        return table

    def report(self, path: FilePath, *, constraint: Notions | None = None) -> Path:
        """Write the comparison, followed by the last classifier's audit, as HTML or JSON.

        With ``constraint``, a notion or a list of them, every classifier gets a verdict.
        """
        with show_if_slow("Writing the report"):
            return write_report(content_of(self, constraint), path)

    @property
    def _last(self) -> Audit:
        return list(self.audits.values())[-1]

    def _rates_of(self, metric: str | Rate) -> list[str]:
        parts = EQUALIZED_ODDS if metric == "equalized_odds" else [metric]
        return [metric_name(one, self._last.metrics) for one in parts]

    def _joint(self, joints: dict[tuple[str, str], Joint], a: str, b: str) -> Joint:
        """With ``a``'s decision first, and ``b``'s second."""
        a, b = str(a), str(b)
        if a == b or not {a, b} <= set(self.audits):
            raise ParameterError(
                f"Cannot compare {a!r} with {b!r}. Pass two of {listed(self.audits, 12)}."
            )
        return joints[a, b] if (a, b) in joints else joints[b, a].swapped()

    def _note(self, metric: str, quantity: str, a: str, b: str, exclude: object) -> str:
        if quantity != "gap":
            return ""
        compared = set(self._last._comparison.layout.blocks(exclude).flat)
        reasons = (
            why
            for name in (a, b)
            for rate in self._rates_of(metric)
            for at, why in self.audits[name]._comparison.undefined(rate).items()
            if at in compared
        )
        return some(list(dict.fromkeys(reasons)))

    def _describe(self) -> Description:
        last, table = self._last, self.summary()
        shown = table[table["metric"].isin(last._leading)].drop(columns="note")
        design = f"; approximate, for {last._basis.design}" if last._basis else ""
        facts = [
            ("rows", dict(last._facts)["rows"]),
            ("intervals", f"{last.prob * 100:g}%, paired, for a minus b{design}"),
        ]
        shared = [n for n in last.notes if all(n in one.notes for one in self.audits.values())]
        own = [
            f"{name}: {note}"
            for name, audit in self.audits.items()
            for note in audit.notes
            if note not in shared
        ]
        return Description("Comparison", facts, shown, [*shared, *own])


def content_of(
    compared: ModelComparison,
    constraint: Notions | None,
    reference: GroupName | None = None,
    min_share: float = MIN_SHARE,
) -> Content:
    """The report of the last classifier's audit, with the comparison added."""
    content = audit_content(compared._last, constraint, reference, min_share)
    summary = compared.summary(exclude=content["data"]["excluded_groups"])
    leading = content["audit"]["leading_metrics"]
    content["comparison"] = comparison_content(compared.audits, summary, leading, constraint)
    return content
