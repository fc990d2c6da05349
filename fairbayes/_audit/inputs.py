"""The columns that anyone's predictions come with, checked, wherever they lie."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from fairbayes._audit.basis import KIND_NOT_KNOWN, Basis
from fairbayes._audit.bins import Bins
from fairbayes._audit.estimated import Binned, bin_counts
from fairbayes._audit.gathering import CHANCES, FEATURES, PERIOD, gather
from fairbayes._audit.moments import Moments
from fairbayes._audit.periods import NO_ESTIMATED_PERIODS
from fairbayes._audit.ranked import Ranked
from fairbayes._audit.tallies import GivenScores, Tallies, decision_cells
from fairbayes._audit.weighting import Weighting
from fairbayes._base.messages import listed
from fairbayes._base.rows import UNKNOWN, Groups, Sampling, is_known
from fairbayes._base.types import Chances, GroupColumns, Label, UnknownValues, Vector
from fairbayes._fairness.cells import cell_codes
from fairbayes._fairness.counts import Counts, count_by_cluster, count_decisions
from fairbayes._tables import columns
from fairbayes._tables.chances import matched, read_chances
from fairbayes._tables.table import ELSEWHERE, is_lazy
from fairbayes._tables.values import as_series, distinct_values, is_missing, refuse_missing
from fairbayes.errors import DataError, ParameterError


@dataclass(frozen=True, eq=False)
class Inputs:
    """What ``audit``, ``audit_scores`` and ``compare`` were given.

    ``vectors`` are the outcomes and predictions, by name and as they were given. ``weighting`` has
    a cell for each of their rows, and leaves out any sampling weights, which ``weights`` include.
    With a ``period``, the rows that are ``waiting`` have a made-up outcome, or none if all wait.
    """

    vectors: dict[str, Any]
    groups: Groups
    weighting: Weighting
    weights: np.ndarray
    sampling: Sampling | None = None
    chances: np.ndarray | None = None
    basis: Basis | None = None
    period: pd.Series | None = None
    waiting: np.ndarray | None = None

    def take(self, index: np.ndarray) -> Inputs:
        """The groups and weights of some of the rows."""
        return Inputs(
            {},
            replace(self.groups, codes=self.groups.codes[index]),
            self.weighting.take(index),
            self.weights[index],
            self.sampling and self.sampling.take(index),
        )

    def as_sampled(self) -> Inputs:
        """With any weights that are not whole as sampling weights, which need no common scale."""
        if self.weighting.are_whole:
            return self
        counted = Weighting.of_counts(self.weighting.rows)
        return replace(self, weighting=counted, sampling=self.weighting.as_sampling())

    @cached_property
    def bins(self) -> Bins | None:
        return None if self.chances is None else Bins.of(self.groups, self.chances)

    def tally_decisions(self, outcomes: np.ndarray | None, decisions: np.ndarray) -> Tallies:
        """The tallies of outcomes and decisions that are 0 and 1."""
        cells, size = decision_cells(self.groups, outcomes, decisions)
        weighting, rows = self.weighting.pooled(cells, size), (outcomes, decisions, self.weights)
        if self.bins is not None and self.chances is not None:
            counts = count_decisions(self.bins.cells, *rows, self.sampling)
            copies = self.weighting.counts
            binned = bin_counts(self.groups, self.bins, counts, self.chances, *rows, copies)
            return self._tallies(binned, weighting)
        clusters = self.sampling and count_by_cluster(self.groups, *rows, self.sampling)
        # The cells are counted in place of their rows, which saves a pass.
        totals = weighting.total if clusters is None else clusters.totals.ravel()
        group, outcome, decision = np.unravel_index(np.arange(size), (size // 4, 2, 2))
        groups, y = replace(self.groups, codes=group), None if outcomes is None else outcome
        counts = replace(count_decisions(groups, y, decision, totals), clusters=clusters)
        return self._tallies(counts, weighting)

    def tally_scores(self, outcomes: np.ndarray | None, ranked: Ranked, read_as: str) -> Tallies:
        """The tallies of scores for two labels, which make no decisions."""
        weighting = self.weighting.pooled(
            cell_codes(self.groups, outcomes), 2 * len(self.groups.names)
        )
        return self._tallies(ranked, weighting, GivenScores(ranked, read_as))

    def tally_predictions(self, moments: Moments, read_as: str) -> Tallies:
        """The tallies of predictions of a number."""
        weighting = self.weighting.pooled(self.groups.codes, len(self.groups.names))
        return self._tallies(moments, weighting, GivenScores(None, read_as))

    def _tallies(
        self,
        totals: Counts | Moments | Ranked | Binned,
        weighting: Weighting,
        scores: GivenScores | None = None,
    ) -> Tallies:
        strata, names = self.groups.strata, self.groups.columns
        return Tallies({"given": totals}, weighting, strata, scores, None, names, self.basis)

    def is_identified(self, *labels: np.ndarray | None) -> bool:
        """Whether rows of known group have each combination of these labels that any rows have."""
        return self.bins is None or not self.bins.lacks_known(self._kinds(labels), self.weights)

    def require_identified(self, what: str, *labels: np.ndarray | None) -> None:
        if not self.is_identified(*labels):
            raise DataError(f"{what} needs rows of known group. {KIND_NOT_KNOWN}")

    def corrected(self, *labels: np.ndarray | None) -> Inputs:
        """With the rows of known group weighted to stand for those with like chances and labels."""
        if self.bins is None:
            return self
        sampling = self.sampling or self.weighting.as_sampling()
        weights = self.bins.reweighted(self._kinds(labels), self.weights, sampling.copies)
        clusters = sampling.clusters
        basis = Basis(
            None if clusters is None else len(pd.unique(clusters[self.weights > 0])),
            weighted=not np.allclose(self.weights, sampling.copies),
            estimated=True,
        )
        known = replace(sampling, copies=sampling.copies * self.bins.are_known)
        return replace(self, weights=weights, sampling=known, chances=None, basis=basis)

    def _kinds(self, labels: Sequence[np.ndarray | None]) -> np.ndarray:
        given = (one > 0 for one in labels if one is not None)
        return sum((one << i for i, one in enumerate(given)), np.zeros(len(self.weights), np.intp))


def read_inputs(
    vectors: Mapping[str, Vector | None],
    sensitive: GroupColumns | None,
    control: GroupColumns | None,
    weights: Vector | None,
    *,
    labels: Sequence[str],
    clusters: Vector | None,
    sampling_weights: Vector | None,
    unknown: UnknownValues,
    chances: Chances | None,
    period: Vector | None = None,
) -> Inputs:
    """Check that the columns pair up, and read the groups. Only ``y_true`` may be None.

    Lazy columns come back as their distinct rows, each with its total weight. ``labels`` names the
    vectors that must have two values, so that a column of scores is refused before it is gathered.
    """
    for name, values in {**vectors, FEATURES[0]: sensitive if chances is None else ()}.items():
        if values is None and name != "y_true":
            raise DataError(f"{name} is None. Pass one value for each row.")
    if period is not None and chances is not None:
        raise ParameterError(NO_ESTIMATED_PERIODS)
    given = {name: one for name, one in {PERIOD: period, **vectors}.items() if one is not None}
    others = {"weights": weights, "sampling_weights": sampling_weights, "clusters": clusters}
    named: dict[str, Any] = given | {name: one for name, one in others.items() if one is not None}
    features = dict(zip(FEATURES, (sensitive, control), strict=True))
    for role, values in features.items():
        parts = [] if values is None else columns.vectors_in(values)
        named |= {f"{role}[{i}]" if len(parts) > 1 else role: one for i, one in enumerate(parts)}
    named |= {} if chances is None else {CHANCES: chances}
    not_known = [*columns.unknown_values(unknown), *([] if chances is None else [None])]
    unevenness = None
    has_design = clusters is not None or sampling_weights is not None
    in_memory = [name for name, values in named.items() if not is_lazy(values)]
    if len(in_memory) == len(named):
        frame = None if chances is None else read_chances(chances)
        columns.check_aligned(**given, **features, **others, **{CHANCES: chances})
        groups, matrix = _groups(given, sensitive, control, not_known, frame)
        total = columns.as_weights(weights, len(groups.codes), "weights")
        weighting = Weighting.of(total)
        if sampling_weights is not None:
            own = columns.as_weights(
                sampling_weights, len(total), "sampling_weights", sampling=True
            )
            weighting = weighting if own.all() else Weighting.of(total * (own > 0))
            total = total * (own / own.max())
    elif in_memory:
        raise DataError(
            f"Some columns are from {ELSEWHERE}, but {in_memory[0]} is not, so their rows cannot "
            "be paired. Take them all from that one table."
        )
    else:
        found = gather(named, partial(_check_labels, labels), not_known)
        table, weighting = found.table, found.weighting
        given, clusters = {name: table[name] for name in given}, table.get("clusters")
        labelled, strata, odds = (table.filter(regex=f"^{role}") for role in (*FEATURES, CHANCES))
        groups, matrix = _groups(
            given,
            None if sensitive is None else labelled,
            None if control is None else strata,
            (),
            None if chances is None else odds.rename(columns=lambda name: name.partition(":")[2]),
        )
        attributes = columns.names_of_columns(sensitive)
        groups = replace(groups, columns=attributes * (len(attributes) == len(labelled.columns)))
        total = columns.as_weights(weighting.total, len(table), "weights")
        if has_design:
            total, squares = found.sampled[0], found.sampled[1 if weighting.are_whole else 2]
            unevenness = squares * weighting.counts / np.where(total > 0, total, 1) ** 2
    if not has_design:
        return _with_period(Inputs(given, groups, weighting, total, chances=matrix))
    if not total.any():
        raise DataError("No row has both weights and sampling_weights above 0. Give some both.")
    ids = None if clusters is None else columns.as_clusters(clusters, "clusters")
    # Weights that are not whole are no frequencies, so they join the sampling weights.
    counted = weighting if weighting.are_whole else Weighting.of_counts(weighting.rows)
    sampling = Sampling(ids, counted.total, unevenness)
    is_unweighted = sampling_weights is None and weighting.are_whole
    total = counted.total if is_unweighted else total * (counted.total.sum() / total.sum())
    return _with_period(Inputs(given, groups, counted, total, sampling, matrix))


def _with_period(inputs: Inputs) -> Inputs:
    """With any period apart from the vectors, and a place held for each outcome yet to come."""
    vectors, waiting = dict(inputs.vectors), None
    if PERIOD not in vectors:
        return inputs
    period = as_series(vectors.pop(PERIOD), PERIOD)
    refuse_missing(period, is_missing(period, PERIOD), PERIOD)
    if "y_true" in vectors:
        outcomes, waiting = with_stand_ins(as_series(vectors.pop("y_true"), "y_true"), "y_true")
        vectors = vectors if outcomes is None else {"y_true": outcomes, **vectors}
    return replace(inputs, vectors=vectors, period=period, waiting=waiting)


def with_stand_ins(outcomes: pd.Series, name: str) -> tuple[pd.Series | None, np.ndarray]:
    """The outcomes with a known one in place of each that is missing, and which those are."""
    waiting = is_missing(outcomes, name)
    if waiting.all():
        return None, waiting
    taken = np.where(waiting, waiting.argmin(), np.arange(len(waiting)))
    return outcomes.iloc[taken].set_axis(outcomes.index).infer_objects(), waiting


def _check_labels(labels: Sequence[str], column: pd.Series, name: str) -> None:
    if name in labels:
        two_values(column[~is_missing(column, name)], name)


def _groups(
    vectors: dict[str, Any],
    sensitive: GroupColumns | None,
    control: GroupColumns | None,
    unknown: Sequence[object],
    chances: pd.DataFrame | None,
) -> tuple[Groups, np.ndarray | None]:
    """The groups within any strata, and the chances if any row needs them."""
    name, values = list(vectors.items())[-1]
    if not (n := len(cast(Sized, values))):
        raise DataError(f"{name} has no rows. Pass the predictions to audit.")
    groups, matrix = Groups(np.zeros(n, dtype=np.intp), (UNKNOWN,)), None
    if sensitive is not None:
        for label, column in () if unknown else columns.group_columns(sensitive, FEATURES[0]):
            remedy = "or remove those rows. To count them as not known, pass unknown=[None]"
            refuse_missing(column, column.isna().to_numpy(), label, remedy)
        groups = columns.as_groups(sensitive, FEATURES[0], unknown=unknown)
    if chances is not None:
        groups, matrix = matched(groups, chances)
    known = list(filter(is_known, groups.names))
    if len(known) < len(groups.names) and len(known) < 2:
        raise DataError(
            f"sensitive_features has {'one known group' if known else 'no known group'}. An audit "
            "compares groups, so pass rows of two or more, or list fewer values in unknown=."
        )
    if len(known) < 2:
        raise DataError(
            f"sensitive_features has one group: every row is {groups.names[0]!r}. An audit "
            "compares groups, so pass rows of two or more."
        )
    matrix = None if len(known) == len(groups.names) else matrix
    groups = columns.in_strata(groups, control, FEATURES[1])
    for role, features in zip(FEATURES, (sensitive, control), strict=True):
        if features is not None:
            columns.warn_of_measurements(features, role)
    return groups, matrix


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
