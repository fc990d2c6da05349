"""A scikit-learn classifier around a projected Gibbs posterior."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, ClassVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix

from fairbayes._base import checks
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import Frame, GroupColumns, Label, NormLike, Vector
from fairbayes._fairness.linear import LinearScores
from fairbayes._fairness.notions import Notion, Penalty
from fairbayes._fairness.tolerances import as_list
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits, resolve_loss
from fairbayes._model.fit import state_of
from fairbayes._model.model import Model, check_notions_early, recipe_of
from fairbayes._model.projecting import Constraints
from fairbayes._tables.columns import as_groups, as_weights, check_aligned
from fairbayes._tables.fingerprints import hash_rows
from fairbayes._tables.splitting import hold_out
from fairbayes.errors import DataError, ParameterError

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import Tags
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "FairGibbsClassifier needs scikit-learn 1.7 or later. Run: pip install 'fairbayes[sklearn]'"
    ) from error


class FairGibbsClassifier(ClassifierMixin, BaseEstimator):
    """A linear binary classifier: the majority vote of a Gibbs posterior, projected to be fair.

    The groups are needed to fit, and never to predict. There is no ``predict_proba``, because a
    share of votes is not the probability of a class.

    Parameters
    ----------
    constraint : fairness notion or list of them, optional
        Such as ``fb.FalsePositiveRateParity(max_gap=0.02)``. With None, nothing is projected.
    validation : float, optional
        A share of the rows to hold out, by ``random_state``, for :meth:`Fit.meet`. The tolerance is
        then shown for new rows, in ``fit_.evidence``, or ``fit`` raises
        ``InsufficientEvidenceError``. Without it, the tolerance is for the training rows.
    loss, learning_rate, prior, penalty, standardize
        As for :class:`Model`. The design is an intercept and the columns of X.
    norm
        As for :meth:`Fit.project`.
    draws, chains, cores
        As for :meth:`Model.sample`.
    pos_label : optional
        The class that counts as positive in a notion or a loss. By default ``classes_[1]``, but
        with a notion or unequal costs it is required unless the labels are boolean or 0/1.
    random_state : int, numpy.random.RandomState or None

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
        Posterior means in the features' own units, signed towards ``classes_[1]``. They summarise
        the draws; predictions are the draws' vote.
    fit_ : Fit
        The whole fit, for its draws, its evidence and its training-row audit.

    Examples
    --------
    >>> import fairbayes as fb
    >>> train, test = fb.datasets.load_adult()
    >>> columns = ["age", "education_num", "hours_per_week"]
    >>> notion = fb.FalsePositiveRateParity(max_gap=0.03)
    >>> classifier = FairGibbsClassifier(notion, pos_label=">50K", random_state=0)
    >>> _ = classifier.fit(train[columns], train["income"], sensitive_features=train["sex"])
    >>> classifier.predict(test[columns][:1]).tolist()
    ['<=50K']
    """

    # With metadata routing on, pipelines and searches pass the groups without being told to.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    def __init__(
        self,
        constraint: Constraints | None = None,
        *,
        validation: float | None = None,
        loss: str | Loss = "logistic",
        learning_rate: float | str = "auto",
        prior: TensorVariable | None = None,
        penalty: Penalty | None = None,
        standardize: bool | Mapping[str, tuple[float, float]] = True,
        norm: NormLike = "posterior",
        draws: int = 1000,
        chains: int = 4,
        cores: int | None = None,
        pos_label: Label | None = None,
        random_state: Seed = None,
    ) -> None:
        self.constraint = constraint
        self.validation = validation
        self.loss = loss
        self.learning_rate = learning_rate
        self.prior = prior
        self.penalty = penalty
        self.standardize = standardize
        self.norm = norm
        self.draws = draws
        self.chains = chains
        self.cores = cores
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike | Frame | sparray | spmatrix,
        y: Vector,
        sample_weight: Vector | None = None,
        *,
        sensitive_features: GroupColumns | None = None,
    ) -> FairGibbsClassifier:
        """Sample the posterior, and project it onto the constraint.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers. A sparse matrix is made dense.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights: 2 means the row twice.
        sensitive_features : array-like, optional
            Each row's group, or several columns for their intersections. A constraint or a penalty
            requires it.
        """
        loss = resolve_loss(self.loss)
        if loss.task != "classification":
            raise ParameterError(f'{loss!r} is a regression loss. Pass "logistic" or "zero_one".')
        if self.validation is not None and self.constraint is None:
            raise ParameterError("validation= is for showing a tolerance. Pass a constraint too.")
        is_fair = self.constraint is not None or self.penalty is not None
        if is_fair and sensitive_features is None:
            raise ParameterError(
                "A constraint or a penalty needs fit(X, y, sensitive_features=...). In a Pipeline "
                "or cross-validation, first call sklearn.set_config(enable_metadata_routing=True)."
            )
        given = {"X": X, "y": y, "weights": sample_weight, "sensitive_features": sensitive_features}
        check_aligned(**{k: v for k, v in given.items() if isinstance(v, pd.Series | pd.DataFrame)})
        X, y = validate_data(
            self, X, y, accept_sparse="csr", dtype=np.float64, ensure_min_samples=2
        )
        check_classification_targets(y)
        if type_of_target(y, input_name="y") != "binary":
            raise DataError("Only binary classification is supported. Recode y to two classes.")
        self.classes_, codes = np.unique(np.asarray(y), return_inverse=True)
        self._positive = self._positive_index(is_fair or len(set(Traits(loss).costs)) > 1)

        table = self._table(X)
        outcome, group = _unused("y", table), _unused("group", table)
        table[outcome] = codes == self._positive
        if sensitive_features is not None:
            groups = as_groups(sensitive_features, "sensitive_features")
            check_aligned(y=y, sensitive_features=groups.codes)
            table[group] = groups.codes
        # In one canonical order, with copies merged, the draws depend on neither the rows' order
        # nor on whether a row came twice or with the weight 2.
        hashes = hash_rows((table[name] for name in table), len(table))
        _, first, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
        weights = np.bincount(copy_of, as_weights(sample_weight, len(codes), "sample_weight"))
        if sensitive_features is not None:
            table[group] = pd.Categorical.from_codes(groups.codes, list(groups.names), ordered=True)
        standardize = self.standardize
        if isinstance(standardize, Mapping):
            standardize = {self._column(name): pair for name, pair in standardize.items()}
        table, seed, validation, column = table.iloc[first], as_seed(self.random_state), None, None
        if self.validation is not None:
            # Held-out rows carry their weights in a column.
            share, column = checks.fraction("validation", self.validation), _unused("weight", table)
            table = table.assign(**{column: weights})
            table, validation = hold_out(table, weights, column, share, seed)
        model = Model(
            f"{outcome} ~ .",
            table,
            sensitive=None if sensitive_features is None else group,
            loss=loss,
            learning_rate=self.learning_rate,
            prior=self.prior,
            weights=column or weights,
            penalty=self.penalty,
            standardize=standardize,
        )
        if self.constraint is not None:
            check_notions_early(model, as_list(self.constraint))
        fit = model.sample(
            self.draws,
            chains=self.chains,
            cores=self.cores,
            random_seed=seed,
            progressbar=False,
        )
        if validation is not None:
            notions = cast("list[Notion]", as_list(self.constraint))  # meet refuses anything else
            fit = fit.meet(notions, validation, norm=self.norm, progressbar=False)
        elif self.constraint is not None:
            fit = fit.project(self.constraint, norm=self.norm)
        self.fit_ = fit
        means = recipe_of(model).schema.design.transform() @ state_of(self.fit_).theta.mean(
            axis=(0, 1)
        )
        means = means if self._positive else -means
        self.intercept_, self.coef_ = means[:1], means[None, 1:]
        return self

    def predict(self, X: ArrayLike | Frame | sparray | spmatrix) -> np.ndarray:
        """The majority vote of the draws; a tie goes to the negative class."""
        second = (self.vote_share(X) > 0.5) == bool(self._positive)
        return self.classes_[second.astype(int)]

    def vote_share(self, X: ArrayLike | Frame | sparray | spmatrix) -> np.ndarray:
        """The share of draws that predict the positive class. It is not a class probability."""
        check_is_fitted(self, "fit_")
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        return self.fit_.vote_share(self._table(X))

    def decision_function(self, X: ArrayLike | Frame | sparray | spmatrix) -> np.ndarray:
        """The median of the draws' scores, which is above 0 where the vote is ``classes_[1]``."""
        check_is_fitted(self, "fit_")
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64)
        design = self.fit_.design(self._table(X)).to_numpy()
        theta = state_of(self.fit_).theta.reshape(-1, design.shape[1])
        if self.fit_.loss.scale_free:
            theta = theta / np.linalg.norm(theta, axis=1, keepdims=True)
        middle = (len(theta) - 1) // 2
        size = np.empty(len(design))
        for rows, scores in LinearScores(design, theta).blocks():
            size[rows] = np.abs(np.partition(scores.T, middle, axis=1)[:, middle])
        # The sign comes from the count itself, so that rounding cannot part it from predict.
        second = (self.fit_.vote_share(self._table(X)) > 0.5) == bool(self._positive)
        return np.where(second, np.maximum(size, np.finfo(float).tiny), -size)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags

    def _positive_index(self, matters: bool) -> int:
        classes = self.classes_.tolist()
        if len(classes) < 2:
            raise DataError(f"y has one class, {classes[0]!r}. Pass rows of both classes.")
        if self.pos_label is None and (classes == [0, 1] or not matters):
            return 1
        if self.pos_label not in classes:
            raise ParameterError(
                f"pos_label is {self.pos_label!r}, and the classes are {classes}. Pass the one "
                "that counts as positive."
            )
        return classes.index(self.pos_label)

    def _features(self) -> list[str]:
        default = [f"x{j}" for j in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", default))

    def _column(self, feature: str) -> str:
        """A feature's name in the design, whose own first column is the intercept."""
        return _unused(feature, self._features()) if feature == "Intercept" else feature

    def _table(self, X: np.ndarray | sparray | spmatrix) -> pd.DataFrame:
        names = [self._column(name) for name in self._features()]
        return pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X, columns=names, copy=False)


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
