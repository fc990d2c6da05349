"""The columns that anyone's predictions come with, checked, wherever they lie."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from fairbayes._audit.moments import Moments
from fairbayes._audit.ranked import Ranked
from fairbayes._audit.tallies import GivenScores, Tallies, decision_cells
from fairbayes._audit.weighting import Weighting
from fairbayes._base.messages import listed
from fairbayes._base.rows import Groups
from fairbayes._base.types import GroupColumns, Label, Vector
from fairbayes._fairness.cells import cell_codes
from fairbayes._fairness.counts import count_decisions
from fairbayes._tables import columns
from fairbayes._tables.table import ELSEWHERE, is_lazy, reduce_columns
from fairbayes._tables.values import as_series, distinct_values, factorize, refuse_missing
from fairbayes.errors import DataError

_FEATURES = ("sensitive_features", "control_features")
_Gathered = tuple[pd.DataFrame, Weighting]


@dataclass(frozen=True, eq=False)
class Inputs:
    """What ``audit``, ``audit_scores`` and ``compare`` were given.

    ``vectors`` are the outcomes and predictions, by name and as they were given. ``weighting`` has
    a cell for each of their rows.
    """

    vectors: dict[str, Any]
    groups: Groups
    weighting: Weighting

    @property
    def weights(self) -> np.ndarray:
        return self.weighting.total

    def tally_decisions(self, outcomes: np.ndarray | None, decisions: np.ndarray) -> Tallies:
        """The tallies of outcomes and decisions that are 0 and 1."""
        cells, size = decision_cells(self.groups, outcomes, decisions)
        weighting = self.weighting.pooled(cells, size)
        # The cells are counted in place of their rows, which saves a pass.
        group, outcome, decision = np.unravel_index(np.arange(size), (size // 4, 2, 2))
        groups, y = replace(self.groups, codes=group), None if outcomes is None else outcome
        counts = count_decisions(groups, y, decision, weighting.total)
        return Tallies(
            {"given": counts}, weighting, self.groups.strata, columns=self.groups.columns
        )

    def tally_scores(self, outcomes: np.ndarray | None, ranked: Ranked, read_as: str) -> Tallies:
        """The tallies of scores for two labels, which make no decisions."""
        cells, size = cell_codes(self.groups, outcomes), 2 * len(self.groups.names)
        weighting, scores = self.weighting.pooled(cells, size), GivenScores(ranked, read_as)
        return Tallies(
            {"given": ranked}, weighting, self.groups.strata, scores, columns=self.groups.columns
        )

    def tally_predictions(self, moments: Moments, read_as: str) -> Tallies:
        """The tallies of predictions of a number."""
        weighting = self.weighting.pooled(self.groups.codes, len(self.groups.names))
        scores = GivenScores(None, read_as)
        return Tallies(
            {"given": moments}, weighting, self.groups.strata, scores, columns=self.groups.columns
        )


def read_inputs(
    vectors: Mapping[str, Vector | None],
    sensitive: GroupColumns,
    control: GroupColumns | None,
    weights: Vector | None,
    *,
    labels: Sequence[str],
) -> Inputs:
    """Check that the columns pair up, and read the groups. Only ``y_true`` may be None.

    Lazy columns come back as their distinct rows, each with its total weight. ``labels`` names the
    vectors that must have two values, so that a column of scores is refused before it is gathered.
    """
    for name, values in {**vectors, "sensitive_features": sensitive}.items():
        if values is None and name != "y_true":
            raise DataError(f"{name} is None. Pass one value for each row.")
    given = {name: values for name, values in vectors.items() if values is not None}
    named: dict[str, Any] = {**given} if weights is None else {**given, "weights": weights}
    for role, features in zip(_FEATURES, (sensitive, control), strict=True):
        parts = [] if features is None else columns.vectors_in(features)
        named |= {f"{role}[{i}]" if len(parts) > 1 else role: one for i, one in enumerate(parts)}
    in_memory = [name for name, values in named.items() if not is_lazy(values)]
    if len(in_memory) == len(named):
        groups, checked = _groups_and_weights(given, sensitive, control, weights)
        return Inputs(given, groups, Weighting.of(checked))
    if in_memory:
        raise DataError(
            f"Some columns are from {ELSEWHERE}, but {in_memory[0]} is not, so their rows cannot "
            "be paired. Take them all from that one table."
        )
    table, weighting = _gathered(named, labels)
    given = {name: table[name] for name in given}
    attributes = columns.names_of_columns(sensitive)
    labelled, strata = (table.filter(regex=f"^{role}") for role in _FEATURES)
    control = None if control is None else strata
    groups, _ = _groups_and_weights(given, labelled, control, weighting.total)
    is_named = len(attributes) == len(labelled.columns)
    return Inputs(given, replace(groups, columns=attributes if is_named else ()), weighting)


def _groups_and_weights(
    vectors: dict[str, Any],
    sensitive: GroupColumns,
    control: GroupColumns | None,
    weights: Vector | None,
) -> tuple[Groups, np.ndarray]:
    columns.check_aligned(
        **vectors, sensitive_features=sensitive, control_features=control, weights=weights
    )
    name, values = list(vectors.items())[-1]
    if not len(cast(Sized, values)):
        raise DataError(f"{name} has no rows. Pass the predictions to audit.")
    groups = columns.as_groups(sensitive, "sensitive_features")
    if len(groups.names) < 2:
        raise DataError(
            f"sensitive_features has one group: every row is {groups.names[0]!r}. An audit "
            "compares groups, so pass rows of two or more."
        )
    groups = columns.in_strata(groups, control, "control_features")
    checked = columns.as_weights(weights, len(groups.codes), "weights")
    for role, features in zip(_FEATURES, (sensitive, control), strict=True):
        if features is not None:
            columns.warn_of_measurements(features, role)
    return groups, checked


def two_values(values: Vector, name: str) -> pd.Series:
    """The column, complete and with at most two labels, each in one spelling."""
    series = as_series(values, name)
    codes, distinct = distinct_values(series, name)
    if len(distinct) > 2:
        remedy = (
            "If they are scores, cut them first, as in scores >= 0.5, or use fb.audit_scores."
            if name != "y_true" and not isinstance(distinct[0], str)
            else "Recode it to two."
        )
        raise DataError(
            f"{name} has {len(distinct):,} different values ({listed(distinct)}), but an "
            f"audit needs two labels. {remedy}"
        )
    return pd.Series(pd.Categorical.from_codes(codes, distinct), series.index)


def read_outcomes(y_true: Vector, positive: Label | None) -> tuple[np.ndarray, columns.Labels]:
    """Outcomes as 0 and 1, and their labels."""
    y_true = two_values(y_true, "y_true")
    labels = columns.find_labels(y_true, positive, "y_true", require_both=False)
    return labels.encode(y_true, "y_true"), labels


def read_decisions(
    vectors: Mapping[str, Vector], positive: Label | None
) -> tuple[np.ndarray | None, list[np.ndarray], Label]:
    """Any ``y_true`` and the decisions in each other vector as 0 and 1, and the positive label."""
    decisions = {name: two_values(one, name) for name, one in vectors.items() if name != "y_true"}
    if "y_true" not in vectors:
        found = {
            name: columns.find_labels(values, positive, name, require_both=False)
            for name, values in decisions.items()
        }
        coded = [found[name].encode(values, name) for name, values in decisions.items()]
        return None, coded, next(iter(found.values())).positive
    outcomes, labels = read_outcomes(vectors["y_true"], positive)
    coded = [_encode(values, labels, name) for name, values in decisions.items()]
    return outcomes, coded, labels.positive


def _encode(decisions: pd.Series, labels: columns.Labels, name: str) -> np.ndarray:
    if decisions.cat.categories.dtype.kind != "b" or isinstance(labels.positive, bool):
        return labels.encode(decisions, name)
    if labels.positive == 0 and labels.negative in (1, None):
        raise DataError(
            f"{name} holds booleans and the positive label is 0, so True could mean the label 1 or "
            f"a positive decision. Pass {name} in the labels of y_true."
        )
    return decisions.to_numpy(dtype=bool).astype(float)


def _gathered(named: dict[str, Any], labels: Sequence[str]) -> tuple[pd.DataFrame, Weighting]:
    """Each partition's distinct rows, and a weighting with a cell for each."""
    each = partial(_distinct_rows, list(named), labels)
    frames, weightings = zip(*reduce_columns(list(named.values()), each, _join), strict=True)
    table = pd.concat(frames, ignore_index=True)
    # Partitions with different categories would be joined as text, whose spellings get merged.
    table = table.astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))
    return table, Weighting.stacked(weightings)


def _distinct_rows(names: list[str], labels: Sequence[str], *parts: Any) -> list[_Gathered]:
    """One partition as its distinct rows, and the weights of each one's copies."""
    named = dict(zip(names, parts, strict=True))
    columns.check_aligned(**named)
    weights = np.ones(len(parts[0]))
    if (given := named.pop("weights", None)) is not None:
        weights = columns.as_numbers(given, "weights")
        if weights.any():  # One partition may weigh nothing, though the whole table may not.
            columns.as_weights(given, len(weights), "weights")
    table: dict[str, pd.Series] = {}
    # The groups come first, so that their number is known before scores multiply the patterns.
    for name, part in sorted(named.items(), key=lambda item: not item[0].startswith(_FEATURES)):
        if name.startswith(_FEATURES):
            table |= dict(columns.group_columns(part, name))
        else:
            table[name] = as_series(part, name)
    patterns: Any = 0
    for name, column in table.items():
        codes, distinct = factorize(column, name)
        refuse_missing(column, codes < 0, name)
        if name in labels and len(distinct) > 2:
            two_values(column, name)
        patterns = pd.factorize(patterns * len(distinct) + codes)[0]
        # Spellings are merged later, so there may be more patterns than groups.
        if name.startswith(_FEATURES) and patterns.max() > 4 * columns.MAX_GROUPS:
            raise DataError(
                f"{name.partition('[')[0]} makes more than {columns.MAX_GROUPS:,} groups. If it is "
                "a measurement, cut it into bands; otherwise merge the small groups."
            )
    example = np.empty(patterns.max() + 1, dtype=np.intp)
    example[patterns] = np.arange(len(patterns))
    frame = pd.DataFrame({name: column.array[example] for name, column in table.items()})
    return [(frame, Weighting.of(weights, patterns, len(frame)))]


def _join(lists: list[list[_Gathered]]) -> list[_Gathered]:
    return [part for parts in lists for part in parts]
