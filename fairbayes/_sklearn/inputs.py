"""X as scikit-learn checks it, and as the table that a fit reads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_X_y, validate_data

from fairbayes._base.types import Frame, GroupColumns, Label, Vector
from fairbayes._sklearn.naming import GroupReader, as_pandas
from fairbayes._sources.learners.features import FeatureColumns, unused
from fairbayes._tables.columns import check_aligned
from fairbayes.errors import DataError, ParameterError

Matrix: TypeAlias = ArrayLike | Frame | sparray | spmatrix


@dataclass(frozen=True, eq=False)
class InputReader:
    """How a fitted classifier reads X, whatever has become of its parameters since.

    ``groups`` is None unless the decisions use them.
    """

    features: FeatureColumns
    has_learner: bool
    groups: GroupReader | None = None

    def new_rows(
        self, classifier: BaseEstimator, X: Matrix, sensitive_features: GroupColumns | None
    ) -> pd.DataFrame:
        if self.has_learner and hasattr(X, "columns"):
            frame = as_pandas(cast(Frame, X))
            checked = validate_data(classifier, frame, reset=False, skip_check_array=True)
        else:
            checked = validate_data(classifier, X, reset=False, **_array_checks(self.has_learner))
        table = _as_table(checked, self.features.names)
        if self.groups is None:
            return table
        check_aligned(X=X if hasattr(X, "shape") else table.index, groups=sensitive_features)
        return self.groups.complete(table, sensitive_features)


def read_training(
    classifier: BaseEstimator, X: Matrix, y: Vector, *, has_learner: bool
) -> tuple[InputReader, pd.DataFrame, np.ndarray]:
    """The reader, X and the labels. It gives ``classifier`` its features' number and names."""
    empty = None
    if has_learner and hasattr(X, "columns"):
        # The learner gets the table as it is.
        checked = as_pandas(cast(Frame, X))
        validate_data(classifier, checked, y, skip_check_array=True)
        labels = check_X_y(np.zeros(checked.shape, bool), y, ensure_min_samples=2)[1]
        empty = checked.iloc[:0].copy()
    else:
        options = _array_checks(has_learner)
        checked, labels = validate_data(classifier, X, y, ensure_min_samples=2, **options)
    check_classification_targets(labels)
    if type_of_target(labels, input_name="y") != "binary":
        raise DataError("Only binary classification is supported. Recode y to two classes.")
    names = feature_names(classifier)
    if not has_learner:
        names = [column_name(name, names) for name in names]
    table = _as_table(checked, tuple(names))
    features = FeatureColumns.found_in(table, empty)
    return InputReader(features, has_learner), table, labels


def feature_names(classifier: BaseEstimator) -> list[str]:
    default = [f"x{j}" for j in range(classifier.n_features_in_)]
    return list(getattr(classifier, "feature_names_in_", default))


def column_name(feature: str, features: list[str]) -> str:
    """A feature's name in a linear design, whose own first column is the intercept."""
    return unused(feature, features) if feature == "Intercept" else feature


def positive_index(classes: np.ndarray, pos_label: Label | None, *, matters: bool) -> int:
    labels = classes.tolist()
    if len(labels) < 2:
        raise DataError(f"y has one class, {labels[0]!r}. Pass rows of both classes.")
    if pos_label is None and (labels == [0, 1] or not matters):
        return 1
    if pos_label not in labels:
        raise ParameterError(
            f"pos_label is {pos_label!r}, and the classes are {labels}. Pass the one that counts "
            "as positive."
        )
    return labels.index(pos_label)


def _array_checks(has_learner: bool) -> dict[str, object]:
    return {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": not has_learner}


def _as_table(X: pd.DataFrame | np.ndarray | spmatrix, names: tuple[str, ...]) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X.set_axis(list(names), axis=1)
    dense = X.toarray() if hasattr(X, "toarray") else X
    return pd.DataFrame(dense, columns=list(names), copy=False)
