"""``fairbayes audit`` of a column of predictions or scores."""

from __future__ import annotations

import hashlib
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairbayes._audit.given import audit
from fairbayes._audit.given_scores import audit_scores
from fairbayes._audit.inputs import with_stand_ins
from fairbayes._audit.models import compare, content_of
from fairbayes._audit.reporting import audit_content
from fairbayes._base.messages import listed
from fairbayes._base.types import Label
from fairbayes._cli import shared
from fairbayes._design.formula import find_column, missing_column
from fairbayes._design.sample_design import SampleDesign
from fairbayes._design.schema import select
from fairbayes._fairness.notions import Notion
from fairbayes._report.content import Content
from fairbayes._tables import columns
from fairbayes._tables.chances import read_chances
from fairbayes._tables.files.read import naming_other_sheets
from fairbayes._tables.files.write import widened
from fairbayes.errors import DataError, ParameterError

_NEED_NO_OUTCOME = {"demographic-parity", "mean-prediction"}
_ROLES = (
    "outcome",
    "prediction",
    "against",
    "scores",
    "sensitive",
    "control",
    "weights",
    "clusters",
    "sampling_weights",
    "group_probabilities",
    "exposure",
    "period",
)


class _Used(NamedTuple):
    """The rows that are audited, their columns by role, and how many others were dropped.

    With --period, those that are ``waiting`` hold a made-up outcome until it has been read.
    """

    table: pd.DataFrame
    roles: dict[str, list[str]]
    dropped: int
    waiting: pd.Series | None

    def known(self, outcomes: np.ndarray | None) -> np.ndarray | None:
        if self.waiting is None:
            return outcomes
        return np.where(self.waiting, np.nan, 0 if outcomes is None else outcomes)


def text_columns(options: Namespace) -> dict[str, Sequence[str]]:
    """The columns that are read as text, with the values that are known to be in them."""
    others = [*(options.control or ()), *filter(None, [options.clusters, options.period])]
    unknown = list(filter(None, options.unknown or ()))
    return dict.fromkeys(others, ()) | dict.fromkeys(options.sensitive or (), unknown)


def column_content(options: Namespace, notions: list[Notion]) -> Content:
    """The report on --prediction or --scores."""
    if not (options.sensitive or options.group_probabilities):
        raise ParameterError("Say which column holds each row's group, with --sensitive COL.")
    if options.trust:
        raise ParameterError("--trust names a part of a fit's learner. Remove it, or pass --fit.")
    if options.rule:
        raise ParameterError("--rule chooses among a fit's predictors. Remove it, or pass --fit.")
    is_cut = options.scores or options.threshold is not None
    if options.positive is not None and options.outcome is None and is_cut:
        raise ParameterError(
            "--positive names a label of --outcome. Add --outcome COL, or remove it: a score of "
            "--threshold or more is always positive."
        )
    if options.outcome is None and set(options.notion or ()) - _NEED_NO_OUTCOME:
        raise ParameterError("This notion needs the true labels. Add --outcome COL.")
    shared.check_results(options, has_tolerance=bool(notions))
    file = shared.open_file(options.file, options)
    table = file.frame(text_columns(options)).rename(columns=str)
    roles = {
        role: [
            _column(name, table, role) for name in ([given] if isinstance(given, str) else given)
        ]
        for role in _ROLES
        if (given := getattr(options, role)) is not None
    }
    waiting = None
    for name in roles.get("outcome", ()) if options.period else ():
        known, missing = with_stand_ins(table[name], f"Column {name!r}")
        waiting = pd.Series(missing, table.index)
        if known is None:
            del roles["outcome"]
        else:
            table = table.assign(**{name: known})
    needed = {name: _option(role) for role, names in roles.items() for name in names}
    sensitive = list(dict.fromkeys(roles.get("sensitive", ())))
    unknown = [*(options.unknown or ()), *([None] if options.group_probabilities else [])]
    marked = partial(SampleDesign.of(None, None, unknown).marked, columns=sensitive)
    used = select(table, needed, options.missing or "raise", marked)
    if not len(used):
        raise DataError(f"No row has a value in each of {listed(needed)}. Check the columns.")
    kept = pd.DataFrame({name: widened(one).array for name, one in used.table.items()})
    kept.index = used.index
    design = _design(kept, roles)
    groups = None
    if sensitive:
        groups, subject = _groups(kept, sensitive, "--sensitive")
        if len(groups.categories) < 2 and not unknown:
            raise DataError(f"{subject} has one group, {groups[0]!r}. An audit needs two or more.")
    strata = _groups(kept, roles["control"], "--control")[0] if "control" in roles else None
    settings: dict[str, Any] = {
        "sensitive_features": kept[sensitive] if sensitive else None,
        "control_features": strata,
        "prob": options.prob,
        "random_seed": options.seed,
        **design,
    }
    if "period" in roles:
        settings["period"] = kept[roles["period"][0]]
    of = _of_scores if "scores" in roles else _of_decisions
    rows = _Used(kept, roles, used.dropped, None if waiting is None else waiting[used.index])
    content, audited = of(rows, options, notions, settings)
    content["data"].update(columns=roles, threshold=options.threshold)
    content["provenance"]["hashes"]["audited_rows"] = _hash(
        *audited,
        None if groups is None else groups.codes,
        design.pop("weights", None),
        None if strata is None else strata.codes,
        *map(np.asarray, design.values()),
        *(pd.factorize(kept[name])[0] for name in roles.get("period", ())),
    )
    return content


def _design(table: pd.DataFrame, roles: dict[str, list[str]]) -> dict[str, Any]:
    """The arguments that say how the rows were sampled. Messages then name the file's columns."""
    design: dict[str, Any] = {}
    for role in ("weights", "sampling_weights"):
        for name in roles.get(role, ()):
            subject, sampling = f"Column {name!r}", role != "weights"
            design[role] = columns.as_weights(table[name], len(table), subject, sampling=sampling)
    for name in roles.get("clusters", ()):
        design["clusters"] = columns.as_clusters(table[name], f"Column {name!r}")
    for name in roles.get("exposure", ()):
        design["exposure"] = columns.as_numbers(table[name], f"Column {name!r}")
    if names := roles.get("group_probabilities"):
        design["group_probabilities"] = read_chances(table[names])
    return design


def _option(role: str) -> str:
    return f"--{role.replace('_', '-')}"


def _of_decisions(
    rows: _Used, options: Namespace, notions: list[Notion], settings: dict[str, Any]
) -> tuple[Content, list[np.ndarray | None]]:
    """The report, and the columns that it is of."""
    table, roles, dropped, _ = rows
    [name], others = roles["prediction"], roles.get("against", [])
    if name in others:
        raise ParameterError(f"--against and --prediction both name {name!r}. Name two columns.")
    said = {}
    for column in [*others, name]:
        outcomes, said[column], positive = _encode(table, column, roles, options)
    outcomes = rows.known(outcomes)
    if others:
        compared = compare(outcomes, said, **settings)
        audits = {
            key: replace(one, dropped=dropped, positive=positive)
            for key, one in compared.audits.items()
        }
        content = content_of(
            replace(compared, audits=audits), notions or None, options.reference, options.min_share
        )
    else:
        result = replace(
            audit(outcomes, said[name], **settings), dropped=dropped, positive=positive
        )
        content = audit_content(result, notions or None, options.reference, options.min_share)
    return content, [outcomes, *said.values()]


def _of_scores(
    rows: _Used, options: Namespace, notions: list[Notion], settings: dict[str, Any]
) -> tuple[Content, list[np.ndarray | None]]:
    table, roles, dropped, _ = rows
    [name] = roles["scores"]
    scores, outcomes = columns.as_numbers(table[name], f"Column {name!r}"), None
    positive = options.positive
    for column in roles.get("outcome", ()):
        values, subject = table[column], f"Column {column!r}"
        if (
            options.loss
            or options.exposure
            or (values.nunique() > 2 and values.dtype.kind in "iuf")
        ):
            outcomes = columns.as_numbers(values, subject)
            settings = {**settings, "positive": positive}
        else:
            labels = columns.find_labels(values, positive, subject, require_both=False)
            outcomes, positive = labels.encode(values, subject) > 0, labels.positive
    outcomes = rows.known(outcomes)
    result = audit_scores(
        outcomes, scores, threshold=options.threshold, loss=options.loss, **settings
    )
    result = replace(result, dropped=dropped, positive=positive)
    return audit_content(result, notions or None, options.reference, options.min_share), [
        outcomes,
        scores,
    ]


def _groups(table: pd.DataFrame, names: list[str], option: str) -> tuple[pd.Categorical, str]:
    """The columns' intersections, and what to call them. Messages then name the file's columns."""
    names = list(dict.fromkeys(names))
    subject = f"Column {names[0]!r}" if len(names) == 1 else option
    found = columns.as_groups(table[names], subject)
    return pd.Categorical.from_codes(found.codes, pd.Index(found.names), ordered=True), subject


def _column(name: str, table: pd.DataFrame, role: str) -> str:
    found = find_column(name, set(table.columns))
    if found is None:
        with naming_other_sheets(table):
            raise missing_column(name, list(table.columns), _option(role))
    return found


def _encode(
    table: pd.DataFrame, predicted: str, roles: dict[str, list[str]], options: Namespace
) -> tuple[np.ndarray | None, np.ndarray, Label | None]:
    """Outcomes and decisions as booleans, and the positive label."""
    predictions = table[predicted]
    name = f"Column {predictions.name!r}"
    labels, outcomes = None, None
    for column in roles.get("outcome", ()):
        subject = f"Column {column!r}"
        labels = columns.find_labels(table[column], options.positive, subject, require_both=False)
        outcomes = labels.encode(table[column], subject) > 0
    if options.threshold is not None:
        decisions = columns.as_numbers(predictions, name) >= options.threshold
        return outcomes, decisions, labels.positive if labels else None
    numeric = predictions.dtype.kind in "biuf"
    try:
        labels = labels or columns.find_labels(
            predictions, options.positive, name, require_both=False
        )
        return outcomes, labels.encode(predictions, name) > 0, labels.positive
    except DataError:
        if not numeric or (labels is None and predictions.nunique() <= 2):
            raise
        raise DataError(
            f"{name} holds {listed(sorted(predictions.unique()))}, which are not the two "
            "labels. If they are scores or flags, pass --threshold T: T or more is then positive."
        ) from None


def _hash(*arrays: np.ndarray | None) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"" if array is None else array.astype("<f8").tobytes())
    return digest.hexdigest()
