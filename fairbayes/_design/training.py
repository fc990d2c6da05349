"""A training table, checked, as a frozen schema and rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from fairbayes._base import checks
from fairbayes._base.messages import listed, warn
from fairbayes._base.progress import show_if_slow
from fairbayes._base.rows import Rows, is_known
from fairbayes._base.types import Label, TableLike, Vector
from fairbayes._design.census import Questions
from fairbayes._design.design import Design
from fairbayes._design.expressions import columns_in, evaluate
from fairbayes._design.factors import Factor, Measure, fit_outcome, measure_rows
from fairbayes._design.formula import (
    MAX_COEFFICIENTS,
    FactorSpec,
    ParsedFormula,
    check_formula,
    find_column,
    missing_column,
    parse_formula,
)
from fairbayes._design.layout import check_standardize, fit_design
from fairbayes._design.redundancy import warn_of_redundant_columns
from fairbayes._design.sample_design import SampleDesign
from fairbayes._design.schema import (
    LOOSE_WEIGHTS,
    Reader,
    Schema,
    Selection,
    column_names,
    read_groups,
    read_strata,
    roles_of,
)
from fairbayes._design.survey import Survey
from fairbayes._design.weights import name_weights
from fairbayes._tables.columns import find_labels, warn_of_measurements
from fairbayes._tables.files.read import TableFile, naming_other_sheets, open_table, read_table
from fairbayes._tables.hashing import digest
from fairbayes._tables.memory import RowMemory
from fairbayes._tables.partitions import Partitions
from fairbayes._tables.splitting import split_weights
from fairbayes._tables.table import ELSEWHERE, as_table, is_lazy
from fairbayes.errors import DataError, ParameterError


@dataclass(frozen=True, eq=False)
class Training:
    """``rows`` enter the loss. ``aside`` is the part that a split keeps for features and sets.

    Of a lazy table, ``rows`` are only the ``survey``'s sample, weighted to stand for ``whole``.
    ``n_unknown`` counts the rows whose group is not known.
    """

    rows: Rows
    aside: Rows | None
    memory: RowMemory
    digest: str
    dropped: int
    n_unknown: int
    survey: Survey | None = None
    whole: Partitions | None = None

    @classmethod
    def of(
        cls, schema: Schema, selection: Selection, weights: np.ndarray, split: float | None
    ) -> Training:
        reader = schema.reader()
        counts = reader.frequencies(selection) if schema.sample.weights else weights
        weights = reader.for_training(selection, weights)
        with show_if_slow("Building the design"):
            rows, aside = schema.rows(selection, weights), None
        if split is not None:
            apart = split_weights(weights, rows.sampling, split)
            aside, rows = _part(rows, apart), _part(rows, weights - apart)
        memory, unknown = schema.remember(selection, weights), reader.count_unknown(selection)
        return cls(rows, aside, memory, digest(memory.hashes, counts), selection.dropped, unknown)

    @classmethod
    def surveyed(cls, schema: Schema, survey: Survey) -> Training:
        census, memory = survey.census, survey.memory
        # Partitions have no one order, so the digest is of what does not depend on any.
        totals = np.array([memory.sums.exact, memory.sums.rows], dtype=np.uint64)
        whole = Partitions(
            survey.table, partial(_partition_rows, schema, census.scale), census.sizes
        )
        rows = schema.rows(survey.sample, survey.weights)
        if rows.sampling is not None and not survey.is_whole:
            # A row of the sample stands for all those that were not drawn, too.
            reader = survey.reader
            own = reader.frequencies(survey.sample) * reader.sample.read_weights(
                survey.sample.table
            )
            copies = rows.copies * survey.weights / (census.scale * own)
            rows = replace(rows, sampling=replace(rows.sampling, copies=copies))
        hashed = digest(totals, np.zeros(0))
        return cls(rows, None, memory, hashed, census.dropped, census.unknown, survey, whole)

    @property
    def n(self) -> float:
        """The sum of the weights in the loss."""
        return (
            self.rows.n if self.survey is None else self.survey.census.n * self.survey.census.scale
        )

    @property
    def n_rows(self) -> int:
        return self.memory.sums.rows

    @property
    def n_clusters(self) -> int:
        return 0 if self.memory.clusters is None else len(self.memory.clusters.hashes)

    @property
    def checksum(self) -> int:
        return self.memory.sums.exact

    def require_memory(self, what: str) -> None:
        """Refuse what would take the sample of a lazy table for all its rows."""
        if self.whole is not None:
            raise ParameterError(
                f"{what} needs every training row in memory, and this model's are {ELSEWHERE}. "
                "For that, fit table.compute(), or a part of it that fits in memory."
            )


def _part(rows: Rows, weights: np.ndarray) -> Rows:
    """The rows that keep a part of their weights."""
    if rows.sampling is not None:
        copies = np.round(rows.copies * weights / rows.weights)
        rows = replace(rows, sampling=replace(rows.sampling, copies=copies))
    return replace(rows, weights=weights).take(weights > 0)


def _partition_rows(schema: Schema, scale: float, frame: pd.DataFrame) -> Rows:
    selection, weights = schema.labelled(frame)
    return schema.rows(selection, scale * weights)


def training_of(schema: Schema, data: TableLike, split: float | None) -> Training:
    """The rows of a table whose schema is known."""
    if not is_lazy(data) or split is not None or schema.weights == LOOSE_WEIGHTS:
        return Training.of(schema, *schema.labelled(data), split)
    specs = [
        FactorSpec(f.name, f.tree, "C" if f.has_levels else None) for f in schema.design.factors
    ]
    outcome, columns = FactorSpec(schema.outcome.name, schema.outcome.tree), schema.sensitive
    questions = Questions(
        schema.reader(), outcome, specs, (*columns, *schema.control), schema.labels is not None
    )
    return Training.surveyed(schema, Survey.of(schema.table(data, shown=True), questions))


def read_training(
    formula: str,
    data: TableLike,
    *,
    classify: bool,
    sensitive: str | Sequence[str] | None,
    positive: Label | None,
    weights: str | Vector | None,
    exposure: str | None,
    standardize: bool | Mapping[str, tuple[float, float]],
    split: float | None,
    missing: str,
    control: str | Sequence[str] | None = None,
    sample: SampleDesign | None = None,
    check_outcome: Callable[[np.ndarray], None] | None = None,
    progressbar: bool = False,
) -> tuple[Schema, Training]:
    """Check the table, freeze the formula on it (or on the part set aside), and build the rows.

    The last two arguments serve a lazy table: to check each partition, and to show the passes.
    """
    checks.choice("missing", missing, ("raise", "drop"))
    check_formula(formula)
    lazy = as_table(data, read_table, shown=progressbar) if is_lazy(data) else None
    source = open_table(data) if lazy is None else lazy.empty
    names = source.names if isinstance(source, TableFile) else column_names(source)
    names = list(dict.fromkeys(names))
    with naming_other_sheets(source):
        sensitive = _named_columns(sensitive, names, "sensitive")
        control = _named_columns(control, names, "control")
        vector = weights if weights is not None and _is_array(weights) else None
        if vector is not None and lazy is None:
            given = name_weights(read_table(source), vector)
            weights = given.name
        elif weights is not None:
            weights = _named_column(weights, names, "weights") if vector is None else LOOSE_WEIGHTS
        exposure = None if exposure is None else _named_column(exposure, names, "exposure")
        sample = (sample or SampleDesign()).found_in(names)
        _refuse_wide_dot(formula, len(names) - len(sensitive) - len(sample.roles))
        parsed = parse_formula(formula, names, [*sensitive, weights, exposure, *sample.roles])
    _check_sample(sample, sensitive, weights)
    others = {"sensitive": sensitive, "the outcome": columns_in(parsed.outcome.tree)}
    _check_control(control, {**others, "the weights": [weights], "the exposure": [exposure]})
    outcome = Factor(parsed.outcome.name, "number", parsed.outcome.tree)
    if outcome.tree.get("column") in sensitive:
        raise DataError(
            f"{outcome.name!r} is both the outcome and sensitive. Name the groups' column."
        )
    predictors = [column for spec in parsed.factors for column in columns_in(spec.tree)]
    roles = roles_of(predictors, exposure, columns_in(outcome.tree), sensitive, weights, control)
    exposed = None if classify else exposure
    reader = Reader(roles, missing, outcome, exposed, weights, sample, sensitive, tuple(predictors))
    # A schema before the table has been seen: without its design, labels, groups and strata.
    blank = Schema(Design((), ()), outcome, None, sensitive, (), weights, exposure, missing)
    freeze = partial(
        _freeze, parsed, replace(blank, control=control, sample=sample), classify, positive
    )
    if lazy is not None:
        _refuse_if_lazy(parsed, vector, split, standardize)
        groups = (*sensitive, *control)
        asked = Questions(reader, parsed.outcome, parsed.factors, groups, classify, check_outcome)
        survey = Survey.of(lazy, asked)
        with survey.in_messages():
            schema = freeze(survey.sample, survey.weights, standardize, None, survey.measure)
            training = Training.surveyed(schema, survey)
    else:
        ids = {name: () for name in [sample.clusters] if name and name not in roles}
        frame = read_table(source, text_columns=_label_columns(parsed, sensitive, control) | ids)
        selection, counts = _usable_rows(frame if vector is None else given.join(frame), reader)
        schema = freeze(selection, reader.for_training(selection, counts), standardize, split)
        training = Training.of(schema, selection, counts, split)
    check_clusters(training.n_clusters)
    warn_of_redundant_columns(schema.design, training.rows, training.whole)
    if classify:
        _check_classes(schema, training)
    _warn_of_absent_groups(training)
    return schema, training


def _refuse_if_lazy(
    parsed: ParsedFormula, vector: Vector | None, split: float | None, standardize: object
) -> None:
    if parsed.varying:
        raise ParameterError(
            "Group effects have scales to learn, so their prior is not Gaussian, which training "
            f"on {ELSEWHERE} needs. Write the grouping as a plain category: with so many rows, "
            "pooling changes little."
        )
    if vector is not None:
        raise ParameterError(
            f"weights cannot be paired with the rows of {ELSEWHERE} by position. Add them to the "
            'table, as in data.assign(extra=values), and pass weights="extra".'
        )
    if split is not None:
        raise ParameterError(
            f"split= sets rows aside by their position, which {ELSEWHERE} does not fix. Leave it "
            "out, and certify on held-out rows."
        )
    check_standardize(standardize)


def _usable_rows(frame: pd.DataFrame, reader: Reader) -> tuple[Selection, np.ndarray]:
    if not len(frame):
        raise DataError("The table has no rows. Check the file, or the filter that made it.")
    selection, counts = reader(frame)
    if not len(selection):
        raise DataError(reader.why_no_rows(frame))
    return selection, counts


def _freeze(
    parsed: ParsedFormula,
    blank: Schema,
    classify: bool,
    positive: Label | None,
    selection: Selection,
    counts: np.ndarray,
    standardize: bool | Mapping[str, tuple[float, float]],
    split: float | None,
    measure: Measure | None = None,
) -> Schema:
    """``blank``, with all that it learns from these rows."""
    blank = replace(blank, outcome=fit_outcome(parsed.outcome, selection.table))
    outcome, sensitive, control = blank.outcome, blank.sensitive, blank.control
    table, labels = selection.table, None
    if classify:
        values = evaluate(outcome.tree, table)
        labels = find_labels(values, positive, f"The outcome {outcome.name!r}")
    marked = blank.sample.marked(table, sensitive)
    groups = read_groups(marked, sensitive, None) if sensitive else None
    group_names = blank.sample.group_names(groups.names, len(sensitive)) if groups else ()
    if groups and len(known := list(filter(is_known, group_names))) < 2:
        raise DataError(
            f"sensitive={listed(sensitive)} has "
            f"{f'one group, {known[0]!r}' if known else 'no known group'}, so there is nothing "
            "to compare. Pass rows of two or more groups."
        )
    strata = read_strata(groups, table, control, None).strata if groups else None
    for name in (*sensitive, *control):
        warn_of_measurements(table[name], f"Column {name!r}")
    part, part_counts = selection, counts
    if split is not None:
        apart = split_weights(counts, blank.reader().sampling(selection), split)
        if not 2 <= apart.sum() <= counts.sum() - 2:
            raise DataError(f"split={split:g} leaves a part almost empty. Move it towards 0.5.")
        part, part_counts = selection.take(apart > 0), apart[apart > 0]
    measure = measure or partial(measure_rows, part.table, part_counts)
    design = fit_design(parsed, part.table, part_counts, table, standardize, measure)
    schema = replace(blank, design=design, labels=labels, group_names=group_names)
    return schema if strata is None else replace(schema, stratum_names=strata.names)


def _refuse_wide_dot(formula: str, columns: int) -> None:
    """Refuse a dot for thousands of columns, which the parser would take minutes to expand."""
    words = re.findall(r"""`[^`]*`|"[^"]*"|'[^']*'|[\w.]+""", formula)
    # Each other word, and weights= and exposure=, can take one column out.
    if "." in words and columns - len(words) - 2 > MAX_COEFFICIENTS:
        raise DataError(
            f"The formula's dot stands for about {columns:,} columns; the limit on coefficients "
            f"is {MAX_COEFFICIENTS:,}. Name the predictors, or pass fewer columns."
        )


def _label_columns(
    parsed: ParsedFormula, sensitive: tuple[str, ...], control: tuple[str, ...]
) -> dict[str, tuple[()]]:
    """The groups' columns, and those that are used only as categories or strata."""
    levelled = [spec for spec in parsed.factors if spec.basis in ("C", "grouping")]
    coded = {spec.tree.get("column") for spec in levelled} | set(control)
    others = (spec for spec in parsed.factors if spec not in levelled or "column" not in spec.tree)
    computed = {column for spec in others for column in columns_in(spec.tree)}
    return {name: () for name in (*sensitive, *(coded - computed)) if name}


def _is_array(value: object) -> bool:
    return np.ndim(cast(np.ndarray, value)) > 0


def _named_column(name: object, names: list[str], option: str) -> str:
    if _is_array(name):
        raise ParameterError(
            f"{option} takes a column's name, so that new tables can supply it too. Add the "
            f'values to the table, as in data.assign(extra=values), and pass {option}="extra".'
        )
    found = find_column(str(name), names)
    if found is None:
        raise missing_column(str(name), names, f"{option}=")
    return found


def _named_columns(
    wanted: str | Sequence[str] | None, names: list[str], option: str
) -> tuple[str, ...]:
    if wanted is None:
        return ()
    is_list = isinstance(wanted, list | tuple) and 0 < len(wanted) <= len(names)
    given = wanted if is_list else [wanted]
    return tuple(dict.fromkeys(_named_column(name, names, option) for name in given))


def _check_sample(sample: SampleDesign, sensitive: tuple[str, ...], weights: str | None) -> None:
    if sample.unknown and not sensitive:
        raise ParameterError(
            "unknown= lists values of the groups' column. Name that column in sensitive=."
        )
    if weights is not None and weights == sample.weights:
        raise ParameterError(
            f"{weights!r} is both weights and sampling_weights. Keep weights= if it counts rows "
            "of the sample, and sampling_weights= if it counts people of the population."
        )


def check_clusters(count: int) -> None:
    if count == 1:
        raise DataError(
            "All the rows are in one cluster, so nothing shows how clusters differ. Name the "
            "column of the units that were sampled, such as people, or leave clusters= out."
        )


def _check_control(control: tuple[str, ...], others: Mapping[str, Collection[str | None]]) -> None:
    if control and not others["sensitive"]:
        raise ParameterError(
            "control= names the strata within which groups are compared. Name the groups' column "
            "in sensitive=."
        )
    for column in control:
        for role in (role for role, columns in others.items() if column in columns):
            raise ParameterError(
                f"{column!r} is both {role} and control. Name the column of the strata, such as "
                "a department or a product."
            )


def _warn_of_absent_groups(training: Training) -> None:
    parts = [part.groups for part in (training.rows, training.aside) if part and part.groups]
    if not parts or (strata := parts[0].strata) is None:
        return
    seen = np.concatenate([part.codes for part in parts])
    lacking = (parts[0].names[at] for at in np.setdiff1d(strata.positions, seen))
    if absent := list(filter(is_known, lacking)):
        warn(
            f"Some strata lack a group, and can never be counted as fair: there are no rows of "
            f"{listed(absent)}. Merge those strata with others, or leave their rows out."
        )


def _check_classes(schema: Schema, training: Training) -> None:
    parts = [training.rows] if training.aside is None else [training.rows, training.aside]
    if any(part.y.min() == part.y.max() for part in parts):
        raise DataError("A part of the split has one class only. Move split= towards 0.5.")
    if not schema.sensitive:
        return
    size = len(schema.known_groups)
    for label, kind, rate in ((0, "negatives", "false"), (1, "positives", "true")):
        counts = sum(
            np.bincount(part.groups.pooled().codes[part.y == label], minlength=size)[:size]
            for part in parts
            if part.groups is not None
        )
        empty = [schema.group_names[i] for i in np.flatnonzero(counts == 0)]
        if label == 0 and size - len(empty) < 2:
            raise DataError(
                f"There are no negatives in {listed(empty)}, which leaves no two groups whose "
                "false positive rates can be compared. Check positive= and the labels, add rows, "
                "or choose another sensitive column."
            )
        if empty:
            warn(
                f"These groups have no {kind}, so their {rate} positive rate is undefined: "
                f"{listed(empty)}. Merge them with others, or give the notion exclude=[...]."
            )
