"""What a model reads from a table, and a table as the rows that it computes with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from fairbayes._base.rows import UNKNOWN, Groups, Rows, Sampling, is_known
from fairbayes._base.types import TableLike
from fairbayes._design.design import Design
from fairbayes._design.expressions import Columns, columns_in, evaluate, numbers_of
from fairbayes._design.factors import Factor
from fairbayes._design.formula import find_column, missing_column
from fairbayes._design.sample_design import SampleDesign, read_ids, sampling_of, to_effective_rows
from fairbayes._tables.columns import Labels, as_groups, as_numbers, as_weights, in_strata
from fairbayes._tables.files.read import naming_other_sheets, read_table
from fairbayes._tables.hashing import RowHashes, hash_table
from fairbayes._tables.memory import Patterns, RowMemory
from fairbayes._tables.table import Table, as_table
from fairbayes._tables.values import first_row, is_missing, refuse_missing
from fairbayes.errors import DataError

# The name under which weights that came as a vector, not as a column, join the table.
LOOSE_WEIGHTS = "(weights)"


@dataclass(frozen=True, eq=False)
class Selection:
    """The needed columns of the usable rows. ``dropped`` counts those left out as incomplete."""

    table: dict[str, pd.Series]
    index: pd.Index
    dropped: int = 0
    _ids: dict[str | None, np.ndarray | None] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.index)

    def ids(self, name: str | None) -> np.ndarray | None:
        """The hashes of a column of clusters. They are kept, since those of text are slow."""
        if name not in self._ids:
            self._ids[name] = read_ids(self.table, name)
        return self._ids[name]

    def take(self, mask: np.ndarray, dropped: int = 0) -> Selection:
        table = {name: series[mask] for name, series in self.table.items()}
        return Selection(table, self.index[mask], self.dropped + dropped)


def column_names(frame: pd.DataFrame) -> list[str]:
    return [str(name) for name in frame.columns]


def select(
    frame: pd.DataFrame,
    roles: Mapping[str, str],
    missing: str | None,
    recode: Callable[[Columns], Columns] | None = None,
) -> Selection:
    """The columns in ``roles``, which says what needs each. ``missing`` is None for prediction.

    ``recode`` gives some of them anew, before any value counts as missing.
    """
    names = column_names(frame)
    table = {}
    for name, role in roles.items():
        # A column that the model knows by its own name never stands in for a lookalike.
        found = name if name in names else find_column(name, set(names) - set(roles))
        if found is None and name == LOOSE_WEIGHTS:
            raise DataError(
                "The model's weights had no name, so these rows' weights are not known. Add them "
                f"as the column {name!r}, as in data.assign(**{{{name!r}: weights}}), with 1 for "
                "single rows; or build the model with weights= naming a column."
            )
        if found is None:
            with naming_other_sheets(frame):
                raise missing_column(name, names, role)
        table[name], *copies = (frame.iloc[:, i] for i, one in enumerate(names) if one == found)
        if not all(map(table[name].equals, copies)):
            raise DataError(
                f"The table has two columns named {found!r}, and they differ. Rename or remove one."
            )
    table |= recode(table) if recode else {}
    incomplete = np.zeros(len(frame), dtype=bool)
    remedy = "or leave those rows out" if missing is None else 'or pass missing="drop" to the model'
    for name, series in table.items():
        mask = is_missing(series, f"Column {name!r}")
        if missing != "drop":
            refuse_missing(series, mask, f"Column {name!r}", remedy)
        incomplete |= mask
    selection = Selection(table, frame.index)
    return selection.take(~incomplete, int(incomplete.sum())) if incomplete.any() else selection


def narrowed(table: Table, roles: Mapping[str, str]) -> Table:
    """The table cut to the columns in ``roles``, so that no others are read from disk."""
    if table.in_memory:
        return table
    found = select(table.empty, roles, None).table.values()
    return table.with_columns([series.name for series in found])


def without_zero_weights(selection: Selection, name: str | None) -> tuple[Selection, np.ndarray]:
    """The rows that occur at all, and their weights."""
    if name is None or name not in selection.table:
        return selection, np.ones(len(selection))
    subject = "weights" if name == LOOSE_WEIGHTS else f"Column {name!r}"
    if not as_numbers(selection.table[name], subject).any():
        return selection.take(np.zeros(len(selection), dtype=bool)), np.zeros(0)
    weights = as_weights(selection.table[name], len(selection), subject)
    return (selection if weights.all() else selection.take(weights > 0)), weights[weights > 0]


def without_idle_rows(selection: Selection, exposure: str | None, outcome: Factor) -> Selection:
    """The rows that were exposed at all, or had events: any others say nothing about a rate."""
    if exposure is None or not len(selection):
        return selection
    idle = as_numbers(selection.table[exposure], f"Column {exposure!r}") == 0
    if idle.any():
        idle &= numbers_of(outcome.tree, selection.table, outcome.name) == 0
    return selection.take(~idle, int(idle.sum())) if idle.any() else selection


@dataclass(frozen=True)
class Reader:
    """Picks a table's usable rows: complete, exposed and of some weight.

    ``own_roles`` are the columns by which rows are recognised. Those of ``sample`` are not, since
    neither another scale of the weights nor other ids make a row new.
    """

    own_roles: dict[str, str]
    missing: str
    outcome: Factor
    exposure: str | None
    weights: str | None
    sample: SampleDesign
    sensitive: tuple[str, ...]
    predictors: tuple[str, ...]

    @property
    def roles(self) -> dict[str, str]:
        return self.own_roles | {
            k: v for k, v in self.sample.roles.items() if k not in self.own_roles
        }

    def __call__(self, frame: pd.DataFrame) -> tuple[Selection, np.ndarray]:
        """With their weights: the frequencies times any sampling weights."""
        selection = self.complete(frame, self.missing)
        selection = without_idle_rows(selection, self.exposure, self.outcome)
        selection, weights = without_zero_weights(selection, self.weights)
        weights = weights * self.sample.read_weights(selection.table)
        return (selection if weights.all() else selection.take(weights > 0)), weights[weights > 0]

    def complete(self, frame: pd.DataFrame, missing: str | None) -> Selection:
        """A group that is not known is no missing value, unless it is a predictor too."""
        groups = [name for name in self.sensitive if name not in self.predictors]
        return select(frame, self.roles, missing, partial(self.sample.marked, columns=groups))

    def frequencies(self, selection: Selection) -> np.ndarray:
        return without_zero_weights(selection, self.weights)[1]

    def sampling(self, selection: Selection) -> Sampling | None:
        if not self.sample.roles:
            return None
        return sampling_of(selection.ids(self.sample.units), self.frequencies(selection))

    def for_training(self, selection: Selection, weights: np.ndarray) -> np.ndarray:
        """These rows' weights in a loss, where the scale of sampling weights must not matter."""
        sampling = self.sampling(selection) if self.sample.weights else None
        return weights if sampling is None else to_effective_rows(weights, sampling)

    def count_unknown(self, selection: Selection) -> int:
        """The rows of which some sensitive column is not known."""
        if not self.sample.unknown or not len(selection):
            return 0
        columns = self.sample.marked(selection.table, self.sensitive).values()
        is_unknown = np.any([column.isin([UNKNOWN]) for column in columns], axis=0)
        sampling = self.sampling(selection) or sampling_of(None, self.frequencies(selection))
        return round(sampling.copies @ is_unknown)

    def remember(self, selection: Selection, hashes: RowHashes, weights: np.ndarray) -> RowMemory:
        counts = self.frequencies(selection) if self.sample.weights else weights
        memory = RowMemory.of(hashes, selection.index, counts)
        ids = selection.ids(self.sample.clusters)
        return memory if ids is None else replace(memory, clusters=Patterns.of(ids, memory.counts))

    def why_no_rows(self, frame: pd.DataFrame) -> str:
        complete = self.complete(frame, self.missing)
        if len(without_idle_rows(complete, self.exposure, self.outcome)):
            return "The weights are 0 in every row. Give some rows a weight above 0."
        if len(complete):
            return f"Column {self.exposure!r} is 0 in every row. Pass rows with an exposure."
        names = column_names(frame)
        worst = max(self.roles, key=lambda c: is_missing(frame.iloc[:, names.index(c)], c).sum())
        return f"Every row has a missing value, most often in {worst!r}. Fill it, or leave it out."


def roles_of(
    predictors: Iterable[str],
    exposure: str | None,
    outcome: Iterable[str] = (),
    sensitive: Iterable[str] = (),
    weights: str | None = None,
    control: Iterable[str] = (),
) -> dict[str, str]:
    """Each needed column with what needs it, in the order in which rows are hashed."""
    return {
        **dict.fromkeys(predictors, "the formula"),
        **dict.fromkeys([exposure] if exposure else [], "exposure= (set it to 1 for rates)"),
        **dict.fromkeys(outcome, "the outcome"),
        **dict.fromkeys(sensitive, "sensitive="),
        **dict.fromkeys([weights] if weights else [], "weights= (set it to 1 for single rows)"),
        **dict.fromkeys(control, "control="),
    }


def read_groups(
    table: Columns, sensitive: tuple[str, ...], known: tuple[str, ...] | None
) -> Groups:
    name = f"Column {sensitive[0]!r}" if len(sensitive) == 1 else "sensitive"
    return as_groups({column: table[column] for column in sensitive}, name, known=known)


def read_strata(
    groups: Groups, table: Columns, control: tuple[str, ...], known: tuple[str, ...] | None
) -> Groups:
    """``groups`` within the strata of the ``control`` columns, if there are any."""
    name = f"Column {control[0]!r} (control=)" if len(control) == 1 else "control"
    return in_strata(
        groups, {column: table[column] for column in control} or None, name, known=known
    )


def _labels_in(columns: tuple[str, ...], names: tuple[str, ...]) -> dict[str, list[str]]:
    # The name of an intersection is its labels, joined.
    parts = [name.split(" & ", len(columns) - 1) for name in names]
    labels = zip(columns, zip(*parts, strict=False), strict=False)
    return {column: list(dict.fromkeys(known)) for column, known in labels}


@dataclass(frozen=True)
class Schema:
    """A model's frozen reading of a table. ``labels`` is None in regression."""

    design: Design
    outcome: Factor
    labels: Labels | None
    sensitive: tuple[str, ...]
    group_names: tuple[str, ...]
    weights: str | None
    exposure: str | None
    missing: str
    _: KW_ONLY
    control: tuple[str, ...] = ()
    stratum_names: tuple[str, ...] = ()
    sample: SampleDesign = field(default_factory=SampleDesign)

    @property
    def known_groups(self) -> tuple[str, ...]:
        """``group_names`` without the places for rows whose group is not known."""
        return tuple(filter(is_known, self.group_names))

    @property
    def predictor_roles(self) -> dict[str, str]:
        return roles_of(self.design.sources, self.exposure)

    @property
    def roles(self) -> dict[str, str]:
        """The columns that tell labelled rows apart: all but weights that had no name."""
        weights = None if self.weights == LOOSE_WEIGHTS else self.weights
        outcome = columns_in(self.outcome.tree)
        return roles_of(
            self.design.sources, self.exposure, outcome, self.sensitive, weights, self.control
        )

    @property
    def text_columns(self) -> dict[str, list[str]]:
        """The columns of groups, strata and categories with their labels, for a file's reader."""
        labels = dict(self.design.text_columns)
        strata = _labels_in(self.control, self.stratum_names)
        # A stratum that is also a predictor, such as a pay grade, is read as the predictor is.
        labels |= {name: strata[name] for name in strata if name not in self.predictor_roles}
        ids = (self.sample.clusters, self.sample.other_clusters)
        labels |= {name: [] for name in ids if name and name not in self.roles}
        groups = _labels_in(self.sensitive, self.group_names)
        unknown = list(filter(None, self.sample.unknown))
        return labels | {name: [*filter(is_known, own), *unknown] for name, own in groups.items()}

    def read(self, data: TableLike) -> pd.DataFrame:
        return read_table(data, text_columns=self.text_columns)

    def table(self, data: TableLike, *, shown: bool = False) -> Table:
        """``data`` where it lies. Passes over it are ``shown`` even if no bar is open."""
        return as_table(data, self.read, shown=shown)

    def features(
        self, data: TableLike, *, offset: bool = True
    ) -> tuple[np.ndarray, np.ndarray | None, pd.Index]:
        """The design, offset and index of every row: prediction never drops one."""
        roles = self.predictor_roles if offset else roles_of(self.design.sources, None)
        selection = select(self.read(data), roles, None)
        X = self.design.matrix(selection.table, len(selection))
        return (
            X,
            self._offset(selection.table, allow_zero=True) if offset else None,
            selection.index,
        )

    def labelled(self, data: TableLike) -> tuple[Selection, np.ndarray]:
        """The usable rows of a table with outcomes, and their weights."""
        return self.reader()(self.read(data))

    def reader(self) -> Reader:
        roles = self.roles
        if self.weights == LOOSE_WEIGHTS:
            roles[LOOSE_WEIGHTS] = "weights="
        return Reader(
            roles,
            self.missing,
            self.outcome,
            self.exposure,
            self.weights,
            self.sample,
            self.sensitive,
            tuple(self.design.sources),
        )

    def rows(self, selection: Selection, weights: np.ndarray) -> Rows:
        table = selection.table
        if self.labels is None:
            y = numbers_of(self.outcome.tree, table, self.outcome.name).copy()
            if (too_large := np.abs(y) > 1e150).any():
                row = first_row(evaluate(self.outcome.tree, table), too_large)
                raise DataError(
                    f"{self.outcome_subject} is too large to compute with in {row}. Rescale it."
                )
        else:
            y = self.labels.encode(evaluate(self.outcome.tree, table), self.outcome_subject)
        groups = None
        if self.sensitive:
            marked = self.sample.marked(table, self.sensitive)
            groups = read_groups(marked, self.sensitive, self.group_names)
            groups = read_strata(groups, table, self.control, self.stratum_names)
        offset = self._offset(table)
        X, unknown = self.design.matrix(table, len(y)), self.design.unknown_effects(table, len(y))
        return Rows(X, y, weights, groups, offset, unknown, self.reader().sampling(selection))

    def identify(self, selection: Selection) -> RowHashes:
        """What tells these rows from others."""
        columns = {name: selection.table[name] for name in self.roles}
        return hash_table(columns, len(selection), self.weights)

    def remember(self, selection: Selection, weights: np.ndarray) -> RowMemory:
        return self.reader().remember(selection, self.identify(selection), weights)

    @property
    def outcome_subject(self) -> str:
        return f"The outcome {self.outcome.name!r}"

    def _offset(self, table: Columns, *, allow_zero: bool = False) -> np.ndarray | None:
        if self.exposure is None:
            return None
        exposure = as_numbers(table[self.exposure], f"Column {self.exposure!r}")
        if (wrong := exposure < 0 if allow_zero else exposure <= 0).any():
            raise DataError(
                f"Column {self.exposure!r} must be above 0 as an exposure, or 0 in a row without "
                f"events, but is not in {first_row(table[self.exposure], wrong)}. Correct or "
                "remove such rows."
            )
        with np.errstate(divide="ignore"):  # No exposure predicts no events.
            return np.log(exposure)
