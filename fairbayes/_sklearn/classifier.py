"""The scikit-learn classifier."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from fairbayes._base import checks
from fairbayes._base.progress import show_if_slow
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import Frame, GroupColumns, Label, NormLike, Vector
from fairbayes._fairness.linear import LinearScores
from fairbayes._fairness.notions import Notion, Penalty
from fairbayes._fairness.scores import median_score, vote_share
from fairbayes._fairness.tolerances import as_list
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits, resolve_loss
from fairbayes._model.fit import Fit, state_of
from fairbayes._model.model import Model, check_notions_early
from fairbayes._model.probabilities import require_link
from fairbayes._model.projecting import Constraints
from fairbayes._sklearn import tables
from fairbayes._sklearn.learners import Layout, unused
from fairbayes._sklearn.posteriors import Job, sample_linear, sample_on_learner
from fairbayes._sklearn.stacked import LearnerSchema
from fairbayes._tables.columns import as_groups, as_weights, check_aligned
from fairbayes.errors import DataError, ParameterError

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

Matrix: TypeAlias = ArrayLike | Frame | sparray | spmatrix


class FairGibbsClassifier(ClassifierMixin, BaseEstimator):
    """A binary classifier: the majority vote of a Gibbs posterior, projected to be fair.

    The posterior is linear in X, or with ``estimator`` in what a learner makes of X. The groups
    are needed to fit, and by default not to predict.

    Parameters
    ----------
    constraint : fairness notion or list of them, optional
        Such as ``fb.FalsePositiveRateParity(max_gap=0.02)``. With None, nothing is projected.
    estimator : scikit-learn classifier, optional
        Such as boosted trees. It is cross-fitted in five folds, to the outcome and to each group
        but the first, so the correction works through proxies of the group. X may then hold
        whatever it takes: categories, text or missing values.
    use_groups : bool
        Whether the decisions read each row's group, which some laws forbid. Every method that
        predicts then needs ``sensitive_features``.
    validation : float, optional
        A share of the rows to hold out, by ``random_state``, for :meth:`Fit.meet`. The tolerance is
        then shown for new rows, in ``fit_.evidence``, or ``fit`` raises
        ``InsufficientEvidenceError``. Without it, the tolerance is for the training rows, as
        cross-fitted. No learner sees the rows held out.
    loss, learning_rate, prior, penalty, standardize
        As for :class:`Model`. The design is an intercept and the columns of X, or the learner's.
    norm
        As for :meth:`Fit.project`.
    draws, chains, cores
        As for :meth:`Model.sample`.
    pos_label : optional
        The class that counts as positive in a notion or a loss. By default ``classes_[1]``, but
        with a notion or unequal costs it is required unless the labels are boolean or 0/1.
    random_state : int, numpy.random.RandomState or None
        It also seeds the folds, and a learner whose own ``random_state`` is None.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    fit_ : Fit
        The whole fit, for its draws, evidence, audits and reports. With ``estimator`` it reads
        tables of raw rows, under the names that X, y and ``sensitive_features`` had.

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

    On boosted trees:

    >>> from sklearn.ensemble import HistGradientBoostingClassifier
    >>> _ = classifier.set_params(estimator=HistGradientBoostingClassifier(max_iter=30))
    >>> X = train[[*columns, "occupation"]].astype({"occupation": "category"})
    >>> _ = classifier.fit(X, train["income"], sensitive_features=train["sex"])
    >>> classifier.fit_.audit(test).groups
    ('Female', 'Male')
    """

    # With metadata routing on, pipelines and searches pass the groups without being told to.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sensitive_features": True}
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"sensitive_features": True}
    __metadata_request__predict_proba: ClassVar[dict[str, bool]] = {"sensitive_features": True}
    __metadata_request__decision_function: ClassVar[dict[str, bool]] = {"sensitive_features": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    def __init__(
        self,
        constraint: Constraints | None = None,
        *,
        estimator: BaseEstimator | None = None,
        use_groups: bool = False,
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
        self.estimator = estimator
        self.use_groups = use_groups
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
        X: Matrix,
        y: Vector,
        sample_weight: Vector | None = None,
        *,
        sensitive_features: GroupColumns | None = None,
    ) -> FairGibbsClassifier:
        """Fit any learner, sample the posterior, and project it onto the constraint.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers; or with ``estimator``, any DataFrame that it takes. A sparse matrix is made
            dense.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights: 2 means the row twice.
        sensitive_features : array-like, optional
            Each row's group, or several columns for their intersections. A constraint, a penalty
            or ``use_groups`` requires it.
        """
        loss = resolve_loss(self.loss)
        self._check_options(loss, sensitive_features is not None)
        given = {"X": X, "y": y, "weights": sample_weight, "sensitive_features": sensitive_features}
        check_aligned(**{k: v for k, v in given.items() if isinstance(v, pd.Series | pd.DataFrame)})
        self.__dict__.pop("fit_", None)  # If this fit fails, the last one must not answer for it.
        features, labels = self._read_training(X, y)
        check_classification_targets(labels)
        if type_of_target(labels, input_name="y") != "binary":
            raise DataError("Only binary classification is supported. Recode y to two classes.")
        self.classes_ = np.unique(labels)
        is_fair = self.constraint is not None or self.penalty is not None
        self._positive = self._positive_index(is_fair or len(set(Traits(loss).costs)) > 1)
        weights = as_weights(sample_weight, len(labels), "sample_weight")
        seed, table = as_seed(self.random_state), self._table(features)
        job = Job(partial(self._sample, seed), self.use_groups, self.validation, seed)
        with show_if_slow("Fitting the classifier"):
            if self.estimator is None:
                is_positive = labels == self.classes_[self._positive]
                named = tables.plainly(table, is_positive, sensitive_features)
                fit, validation = sample_linear(job, named, weights)
            else:
                named = tables.as_named(table, labels, getattr(y, "name", None), sensitive_features)
                empty = features.iloc[:0].copy() if isinstance(features, pd.DataFrame) else None
                layout = Layout(tuple(table), named.outcome, named.sensitive, empty)
                fit, validation = sample_on_learner(
                    job, self.estimator, named.table, layout, weights, self.classes_, self._positive
                )
            if validation is not None:
                # meet refuses anything else
                notions = cast("list[Notion]", as_list(self.constraint))
                fit = fit.meet(notions, validation, norm=self.norm, progressbar=False)
            elif self.constraint is not None:
                fit = fit.project(self.constraint, norm=self.norm)
        self._group_cells = named.group_cells() if self.use_groups else None
        self.fit_ = fit
        return self

    def predict(self, X: Matrix, *, sensitive_features: GroupColumns | None = None) -> np.ndarray:
        """The majority vote of the draws; a tie goes to the negative class."""
        share = self.vote_share(X, sensitive_features=sensitive_features)
        return self.classes_[((share > 0.5) == bool(self._positive)).astype(int)]

    def vote_share(
        self, X: Matrix, *, sensitive_features: GroupColumns | None = None
    ) -> np.ndarray:
        """The share of draws that predict the positive class. It is not a class probability."""
        table = self._new_rows(X, sensitive_features)
        return self.fit_.vote_share(table)

    def decision_function(
        self, X: Matrix, *, sensitive_features: GroupColumns | None = None
    ) -> np.ndarray:
        """The median of the draws' scores, which is above 0 where the vote is ``classes_[1]``."""
        table = self._new_rows(X, sensitive_features)
        scores = state_of(self.fit_).source.of_table(table)[0]
        # The sign comes from the count itself, so that rounding cannot part it from predict.
        second = (vote_share(scores) > 0.5) == bool(self._positive)
        if self.fit_.loss.scale_free:
            assert isinstance(scores, LinearScores)
            lengths = np.linalg.norm(scores.theta, axis=1, keepdims=True)
            scores = replace(scores, theta=scores.theta / lengths)
        size = np.abs(median_score(scores))
        return np.where(second, np.maximum(size, np.finfo(float).tiny), -size)

    def _estimates_probability(self) -> bool:
        loss = self.fit_.loss if hasattr(self, "fit_") else resolve_loss(self.loss)
        if Traits(loss).name != "logistic":
            raise AttributeError(f'{loss!r} estimates no probability. Pass loss="logistic".')
        return True

    @available_if(_estimates_probability)
    def predict_proba(
        self, X: Matrix, *, sensitive_features: GroupColumns | None = None
    ) -> np.ndarray:
        """Each class's posterior median probability, under the logistic loss.

        It is the median that agrees with the vote; :meth:`Fit.predict_proba` gives the mean.
        Projection bends these numbers to make the decisions fair, so they are then no longer
        calibrated, and the tolerance holds at no cutoff but that of ``predict``. For a row's real
        chance, fit without a constraint. The tilt of unequal costs is undone, so ``predict`` cuts
        at ``false_positive_cost / (false_positive_cost + false_negative_cost)``.
        """
        table, state = self._new_rows(X, sensitive_features), state_of(self.fit_)
        link = require_link(state, "predict_proba")
        positive = link(median_score(state.own_source.of_table(table)[0]))
        both = [1 - positive, positive]
        return np.column_stack(both if self._positive else both[::-1])

    def score(
        self,
        X: Matrix,
        y: Vector,
        sample_weight: Vector | None = None,
        *,
        sensitive_features: GroupColumns | None = None,
    ) -> float:
        """The vote's accuracy."""
        said = self.predict(X, sensitive_features=sensitive_features)
        return float(accuracy_score(y, said, sample_weight=sample_weight))

    @property
    def coef_(self) -> np.ndarray:
        """Posterior means in the features' own units, signed towards ``classes_[1]``.

        Of shape (1, n_features). They summarise the draws; predictions are the draws' vote.
        """
        return self._means()[None, 1 : 1 + self.n_features_in_]

    @property
    def intercept_(self) -> np.ndarray:
        """As ``coef_``, of shape (1,). With ``use_groups`` it is the first group's."""
        return self._means()[:1]

    @property
    def estimators_(self) -> list[BaseEstimator]:
        """The copies of ``estimator`` that learned the outcome, one for each fold."""
        check_is_fitted(self)
        schema = state_of(self.fit_).recipe.schema
        if not isinstance(schema, LearnerSchema):
            raise AttributeError("Without estimator=, there is no learner. See coef_.")
        return list(schema.learners.of_outcome.copies)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        if self.estimator is not None:
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def _check_options(self, loss: Loss, has_groups: bool) -> None:
        if loss.task != "classification":
            raise ParameterError(f'{loss!r} is a regression loss. Pass "logistic" or "zero_one".')
        if not isinstance(self.use_groups, bool | np.bool_):
            raise ParameterError(f"use_groups is {self.use_groups!r}. Pass True or False.")
        if self.validation is not None:
            checks.fraction("validation", self.validation)
            if self.constraint is None:
                raise ParameterError(
                    "validation= is for showing a tolerance. Pass a constraint too."
                )
        needs_groups = self.constraint is not None or self.penalty is not None or self.use_groups
        if needs_groups and not has_groups:
            raise ParameterError(
                "A constraint, a penalty or use_groups=True needs fit(X, y, "
                "sensitive_features=...). In a Pipeline or cross-validation, first call "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        if self.estimator is None:
            return
        scores = any(hasattr(self.estimator, one) for one in ("predict_proba", "decision_function"))
        if not scores or isinstance(self.estimator, type):
            raise ParameterError(
                f"estimator is {self.estimator!r}. Pass a classifier that has predict_proba or "
                "decision_function, such as HistGradientBoostingClassifier()."
            )
        if isinstance(self.standardize, Mapping):
            raise ParameterError(
                "With estimator=, the posterior never sees the columns of X, so standardize cannot "
                "name them. Leave it out, and scale them in the estimator's own Pipeline."
            )

    def _sample(
        self,
        seed: int,
        formula: str,
        table: pd.DataFrame,
        sensitive: tuple[str, ...],
        positive: Label | None,
        weights: str | np.ndarray | None,
    ) -> Fit:
        standardize = self.standardize
        if isinstance(standardize, Mapping):
            standardize = {self._column(name): pair for name, pair in standardize.items()}
        model = Model(
            formula,
            table,
            sensitive=list(sensitive) or None,
            positive=positive,
            loss=self.loss,
            learning_rate=self.learning_rate,
            prior=self.prior,
            weights=weights,
            penalty=self.penalty,
            standardize=standardize,
        )
        if self.constraint is not None:
            check_notions_early(model, as_list(self.constraint))
        return model.sample(
            self.draws, chains=self.chains, cores=self.cores, random_seed=seed, progressbar=False
        )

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

    def _means(self) -> np.ndarray:
        check_is_fitted(self)
        state = state_of(self.fit_)
        if state.recipe.learner is not None:
            raise AttributeError("With estimator=, X has no coefficients. See fit_.intervals().")
        means = state.recipe.schema.design.transform() @ state.theta.mean(axis=(0, 1))
        return means if self._positive else -means

    def _is_for_learner(self, X: Matrix) -> bool:
        """Whether X goes to the learner as the table that it is."""
        return self.estimator is not None and hasattr(X, "columns")

    def _array_checks(self) -> dict[str, object]:
        finite = self.estimator is None
        return {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": finite}

    def _read_training(self, X: Matrix, y: Vector) -> tuple[Matrix, np.ndarray]:
        if not self._is_for_learner(X):
            return validate_data(self, X, y, ensure_min_samples=2, **self._array_checks())
        frame = tables.as_pandas(X)
        validate_data(self, frame, y, skip_check_array=True)
        return frame, check_X_y(np.zeros(frame.shape, bool), y, ensure_min_samples=2)[1]

    def _new_rows(self, X: Matrix, sensitive_features: GroupColumns | None) -> pd.DataFrame:
        check_is_fitted(self)
        if self._is_for_learner(X):
            checked = validate_data(self, tables.as_pandas(X), reset=False, skip_check_array=True)
        else:
            checked = validate_data(self, X, reset=False, **self._array_checks())
        table, cells = self._table(checked), self._group_cells
        if cells is None or (sensitive_features is None and set(cells) <= set(table)):
            return table
        if sensitive_features is None:
            raise ParameterError("use_groups=True needs sensitive_features= to predict as well.")
        check_aligned(X=X if hasattr(X, "shape") else table.index, groups=sensitive_features)
        if isinstance(sensitive_features, pd.DataFrame) and set(sensitive_features) == set(cells):
            sensitive_features = sensitive_features[list(cells)]
        codes = as_groups(sensitive_features, "sensitive_features", known=list(cells.index)).codes
        return table.assign(**{name: cells[name].array[codes] for name in cells})

    def _features(self) -> list[str]:
        default = [f"x{j}" for j in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", default))

    def _column(self, feature: str) -> str:
        """A feature's name in the design, whose own first column is the intercept."""
        clashes = feature == "Intercept" and self.estimator is None
        return unused(feature, self._features()) if clashes else feature

    def _table(self, X: Matrix) -> pd.DataFrame:
        names = [self._column(name) for name in self._features()]
        if isinstance(X, pd.DataFrame):
            return X.set_axis(names, axis=1)
        return pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X, columns=names, copy=False)
