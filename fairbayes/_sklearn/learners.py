"""The columns that a learner gives a posterior: the outcome's log odds, and the groups' chances.

With e = P(positive | x) and p = P(group | x), the most accurate fair rule that does not read the
group compares e with a threshold that moves with p. So the design is logit(e), each p, and their
products. Where the group may be read, each group gets those coefficients for itself.
"""

from __future__ import annotations

from collections.abc import Container, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator

from fairbayes._base.messages import counted
from fairbayes._base.rows import Groups
from fairbayes._design.formula import missing_column
from fairbayes._design.schema import column_names, read_groups, select
from fairbayes._sklearn.crossfit import CrossFit, Features, cross_fit, deal_folds
from fairbayes._tables.fingerprints import hash_rows
from fairbayes._tables.values import is_missing
from fairbayes.errors import DataError

# A single tree or a few neighbours give probabilities of exactly 0 and 1.
_LEAST_PROBABILITY = 1e-6


def unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


@dataclass(frozen=True, eq=False)
class Layout:
    """Where a table of raw rows holds what. ``empty`` is X with no rows, if it was a DataFrame."""

    features: tuple[str, ...]
    outcome: str
    sensitive: tuple[str, ...]
    empty: pd.DataFrame | None

    def columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """The predictors, with any missing values: what they mean is for the learner to say."""
        names = column_names(table)
        for name in self.features:
            if name not in names:
                raise missing_column(name, names, "the learner")
            if names.count(name) > 1:
                raise DataError(f"The table has two columns named {name!r}. Rename or remove one.")
        return table.iloc[:, [names.index(name) for name in self.features]]

    def for_learner(self, table: pd.DataFrame) -> Features:
        """The predictors in the form in which ``fit`` got them."""
        X = self.columns(table)
        if self.empty is None:
            return X.to_numpy(dtype=np.float64)
        X = X.set_axis(self.empty.columns, axis=1)
        for name, known in self._categories().items():
            # Some learners go by the codes. A new level stays, for the learner to refuse or not.
            values = X[name].astype(object)
            new = pd.Index(values.dropna().unique()).difference(known.categories, sort=False)
            levels = known.categories.append(new) if len(new) else known.categories
            X[name] = pd.Categorical(values, levels, known.ordered)
        return X

    def text_columns(self) -> dict[str, list[str]]:
        """The predictors that hold text, with any levels that are known, for a file's reader."""
        if self.empty is None:
            return {}
        found = {}
        for name, dtype in zip(self.features, self.empty.dtypes, strict=True):
            levels = getattr(dtype, "categories", pd.Index([], dtype=object))
            if dtype.kind == "O" and levels.dtype.kind == "O":
                found[name] = list(map(str, levels))
        return found

    def hashes(self, table: pd.DataFrame) -> np.ndarray:
        """What recognises a raw row. Its learned columns cannot: they differ after training."""
        outcome = select(table, {self.outcome: "the outcome"}, None).table[self.outcome]
        columns = [_filled(series, name) for name, series in self.columns(table).items()]
        return hash_rows([*columns, outcome], len(table))

    def copies_of(self, column: str, table: pd.DataFrame) -> list[str]:
        """The predictors that are this column, under any name and with any labels."""
        codes = pd.factorize(table[column])[0]
        return [one for one in self.features if np.array_equal(pd.factorize(table[one])[0], codes)]

    def _categories(self) -> dict[Hashable, pd.CategoricalDtype]:
        assert self.empty is not None
        return {k: v for k, v in self.empty.dtypes.items() if isinstance(v, pd.CategoricalDtype)}


def _filled(series: pd.Series, name: Hashable) -> pd.Series:
    """A column in which a missing value hashes alike, whatever the type and the other rows."""
    missing = is_missing(series, f"Column {name!r}")
    return series.astype(object).mask(missing, "(missing)") if missing.any() else series


@dataclass(frozen=True, eq=False)
class Learners:
    """The cross-fitted learners of the outcome, and of each group but the first."""

    layout: Layout
    of_outcome: CrossFit
    of_groups: list[CrossFit]
    group_names: tuple[str, ...]
    use_groups: bool

    def columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """The learned columns of new rows."""
        X, learners = self.layout.for_learner(table), [self.of_outcome, *self.of_groups]
        chances = [one.probability(X) if len(table) else np.zeros(0) for one in learners]
        return self.columns_from(chances, table)

    def columns_from(self, chances: list[np.ndarray], table: pd.DataFrame) -> pd.DataFrame:
        """The learned columns, given the chances of the outcome and then of the groups."""
        odds = logit(np.clip(chances[0], _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
        columns, sensitive = {"log odds": odds}, self.layout.sensitive
        if self.use_groups:
            found = select(table, dict.fromkeys(sensitive, "use_groups=True"), None).table
            codes = read_groups(found, sensitive, self.group_names).codes
            for code, name in enumerate(self.group_names[1:], 1):
                columns[f"is {name}"] = 1.0 * (codes == code)
                columns[f"log odds, if {name}"] = odds * (codes == code)
        for name, chance in zip(self.group_names[1:], chances[1:], strict=False):
            columns[f"P({name})"] = chance
            if self.use_groups:
                columns[f"P({name}), if {name}"] = chance * columns[f"is {name}"]
            else:
                columns[f"log odds * P({name})"] = odds * chance
        taken = [self.layout.outcome, *sensitive]
        return pd.DataFrame({unused(k, taken): v for k, v in columns.items()}, index=table.index)


def fit_learners(
    estimator: BaseEstimator,
    layout: Layout,
    table: pd.DataFrame,
    *,
    classes: np.ndarray,
    positive: int,
    weights: np.ndarray | None,
    use_groups: bool,
    seed: int,
) -> tuple[Learners, pd.DataFrame]:
    """The learners, and the learned columns of ``table``, each row's from copies that lacked it."""
    X, rng = layout.for_learner(table), np.random.default_rng([seed, 1])
    is_second = (table[layout.outcome].to_numpy() == classes[1]).astype(int)
    groups = Groups(np.zeros(len(table), dtype=int), ("all",))
    if layout.sensitive:
        groups = read_groups(table, layout.sensitive, None)
    folds = deal_folds(is_second * len(groups.names) + groups.codes, rng)

    def learn(what: str, target: np.ndarray, yes: int) -> tuple[CrossFit, np.ndarray]:
        # Every target is binary and has y's labels, so whatever can learn y can learn it.
        labels = classes[target.astype(int)]
        try:
            return cross_fit(
                estimator, X, labels, classes[yes], weights=weights, folds=folds, rng=rng
            )
        except Exception as error:
            weighted = "" if weights is None else ", with fractional weights as its sample_weight"
            error.add_note(f"This came from estimator=, while it learned {what}{weighted}.")
            raise

    fitted = [learn("the outcome", is_second, positive)]
    # Where X holds the groups, their chances would only repeat the groups' own columns.
    are_known = use_groups and all(layout.copies_of(name, table) for name in layout.sensitive)
    for code, name in enumerate(() if are_known else groups.names[1:], 1):
        members = groups.codes == code
        what = f"who is in the group {name!r}, of {counted(members.sum(), 'row')}"
        fitted.append(learn(what, members, 1))
    (of_outcome, *of_groups), chances = zip(*fitted, strict=True)
    learners = Learners(layout, of_outcome, of_groups, groups.names, use_groups)
    return learners, learners.columns_from(list(chances), table)
