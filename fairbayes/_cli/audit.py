"""``fairbayes audit``."""

from __future__ import annotations

import hashlib
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairbayes._audit.given import audit
from fairbayes._audit.given_scores import audit_scores
from fairbayes._audit.models import compare, content_of
from fairbayes._audit.reporting import audit_content
from fairbayes._base.messages import listed
from fairbayes._base.types import Label
from fairbayes._cli import shared
from fairbayes._cli.messages import KNOWN_TO_A_FIT
from fairbayes._cli.tolerances import tolerances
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
)


def run(options: Namespace) -> int:
    shared.refuse_overwriting([options.report], [options.file, options.fit])
    notions = tolerances(options)
    if options.against and options.prediction is None:
        raise ParameterError("--against compares columns of decisions. Use it with --prediction.")
    if options.loss and options.prediction is not None:
        raise ParameterError("--loss judges predictions of a number. Use it with --scores.")
    content = _of_fit(options, notions) if options.fit else _of_column(options, notions)
    return shared.deliver(content, options)


def _of_fit(options: Namespace, notions: list[Notion]) -> Content:
    # Imported here: an audit of a column needs no model.
    from fairbayes._evaluation.auditing import audit_fit
    from fairbayes._model.fit import state_of
    from fairbayes._model.loading import load
    from fairbayes._reporting.content import fit_content

    for name in KNOWN_TO_A_FIT:
        if getattr(options, name, None) is not None:
            raise ParameterError(f"--{name} does not go with --fit, which knows it. Remove it.")
    fit = state_of(load(options.fit, trusted=options.trust or ()))
    if options.missing:
        schema = replace(fit.recipe.schema, missing=options.missing)
        fit = replace(fit, recipe=replace(fit.recipe, schema=schema))
    others = {role: names for role in ("sensitive", "control") if (names := getattr(options, role))}
    schema = fit.recipe.schema
    asked = SampleDesign.of(options.clusters, options.sampling_weights, options.unknown)
    sample, chances = schema.sample.updated(asked), options.group_probabilities
    labels = _labels(options) | replace(schema, sample=sample).text_columns
    table = shared.open_file(options.file, options).frame(labels)
    settings = {"prob": options.prob, "random_seed": options.seed}
    if others or chances or sample != schema.sample:
        # The fit's evidence, cost and certificate are about its own groups and its own sample.
        rule = options.rule or (fit.evidence.rule if fit.evidence else "posterior")
        result = audit_fit(
            fit, table, rule=rule, sample=asked, group_probabilities=chances, **others, **settings
        )
        content = audit_content(result, notions or None, options.reference)
        own = {role: getattr(schema, role) for role in ("sensitive", "control")}
        content["data"]["columns"] = {role: list(c) for role, c in (own | others).items() if c}
    else:
        content = fit_content(
            fit,
            table,
            constraint=notions or None,
            reference=options.reference,
            rule=options.rule,
            **settings,
        )
    shared.check_results(options, has_tolerance=content["verdict"]["outcome"] is not None)
    return content


def _labels(options: Namespace) -> dict[str, Sequence[str]]:
    """The columns that are read as text, with the values that are known to be in them."""
    others = [*(options.control or ()), *filter(None, [options.clusters])]
    unknown = list(filter(None, options.unknown or ()))
    return dict.fromkeys(others, ()) | dict.fromkeys(options.sensitive or (), unknown)


def _of_column(options: Namespace, notions: list[Notion]) -> Content:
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
    table = file.frame(_labels(options)).rename(columns=str)
    roles = {
        role: [
            _column(name, table, role) for name in ([given] if isinstance(given, str) else given)
        ]
        for role in _ROLES
        if (given := getattr(options, role)) is not None
    }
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
    of = _of_scores if "scores" in roles else _of_decisions
    content, audited = of(kept, roles, options, notions, settings, used.dropped)
    content["data"].update(columns=roles, threshold=options.threshold)
    content["provenance"]["hashes"]["audited_rows"] = _hash(
        *audited,
        None if groups is None else groups.codes,
        design.pop("weights", None),
        None if strata is None else strata.codes,
        *map(np.asarray, design.values()),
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
    if names := roles.get("group_probabilities"):
        design["group_probabilities"] = read_chances(table[names])
    return design


def _option(role: str) -> str:
    return f"--{role.replace('_', '-')}"


def _of_decisions(
    table: pd.DataFrame,
    roles: dict[str, list[str]],
    options: Namespace,
    notions: list[Notion],
    settings: dict[str, Any],
    dropped: int,
) -> tuple[Content, list[np.ndarray | None]]:
    """The report, and the columns that it is of."""
    [name], others = roles["prediction"], roles.get("against", [])
    if name in others:
        raise ParameterError(f"--against and --prediction both name {name!r}. Name two columns.")
    said = {}
    for column in [*others, name]:
        outcomes, said[column], positive = _encode(table, column, roles, options)
    if others:
        compared = compare(outcomes, said, **settings)
        audits = {
            key: replace(one, dropped=dropped, positive=positive)
            for key, one in compared.audits.items()
        }
        content = content_of(replace(compared, audits=audits), notions or None, options.reference)
    else:
        result = replace(
            audit(outcomes, said[name], **settings), dropped=dropped, positive=positive
        )
        content = audit_content(result, notions or None, options.reference)
    return content, [outcomes, *said.values()]


def _of_scores(
    table: pd.DataFrame,
    roles: dict[str, list[str]],
    options: Namespace,
    notions: list[Notion],
    settings: dict[str, Any],
    dropped: int,
) -> tuple[Content, list[np.ndarray | None]]:
    [name] = roles["scores"]
    scores, outcomes = columns.as_numbers(table[name], f"Column {name!r}"), None
    positive = options.positive
    for column in roles.get("outcome", ()):
        values, subject = table[column], f"Column {column!r}"
        if options.loss or (values.nunique() > 2 and values.dtype.kind in "iuf"):
            outcomes = columns.as_numbers(values, subject)
            settings = {**settings, "positive": positive}
        else:
            labels = columns.find_labels(values, positive, subject, require_both=False)
            outcomes, positive = labels.encode(values, subject) > 0, labels.positive
    result = audit_scores(
        outcomes, scores, threshold=options.threshold, loss=options.loss, **settings
    )
    result = replace(result, dropped=dropped, positive=positive)
    return audit_content(result, notions or None, options.reference), [outcomes, scores]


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
