"""The scikit-learn classifier."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fairbayes._base.progress import show_if_slow
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import GroupColumns, Label, NormLike, UnknownValues, Vector
from fairbayes._design.sample_design import SampleDesign
from fairbayes._fairness.linear import LinearScores
from fairbayes._fairness.penalty import Penalty
from fairbayes._fairness.scores import median_score, vote_share
from fairbayes._fitted.probabilities import require_link
from fairbayes._fitted.projecting import Constraints
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits, resolve_loss
from fairbayes._model.fit import state_of
from fairbayes._sklearn import inputs, naming
from fairbayes._sklearn.fitting import ClassifierSettings
from fairbayes._sklearn.inputs import Matrix
from fairbayes._sklearn.learned import Learner
from fairbayes._sources.learners.schema import LearnedSchema
from fairbayes._tables.columns import as_weights, check_aligned
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable


class FairGibbsClassifier(ClassifierMixin, BaseEstimator):
    """A binary classifier: the majority vote of a Gibbs posterior, projected to be fair.

    The posterior is linear in X, or with ``estimator`` in what a learner makes of X. The groups
    are needed to fit, and by default not to predict.

    Parameters
    ----------
    constraint : fairness notion or list of them, optional
        Such as ``fb.FalsePositiveRateParity(max_gap=0.02)``. A notion's ``by`` names columns of
        ``sensitive_features``. With None, no tolerance is kept.
    estimator : scikit-learn classifier, optional
        Such as boosted trees. It is cross-fitted in five folds, to the outcome and to each group
        but the largest, so the correction works through proxies of the group. X may then hold
        whatever it takes: categories, text or missing values.
    rows_are_new : bool
        States that any part of ``estimator`` that is fitted already, such as a
        ``FrozenEstimator``, has seen none of the rows of X. Without it, such a learner is refused.
    use_groups : bool
        Whether the decisions read each row's group, which some laws forbid. Every method that
        predicts then needs ``sensitive_features``, unless a column of X holds the groups.
    validation : float, optional
        A share of the rows to hold out, by ``random_state``, for :meth:`Fit.meet`. The tolerance is
        then shown for new rows, in ``fit_.evidence``, or ``fit`` raises
        ``InsufficientEvidenceError``. Without it, the tolerance is for the training rows, as
        cross-fitted. No learner sees the rows held out, or any copy of them.
    unknown : list, optional
        The values of ``sensitive_features`` that mean "not known", as for :class:`Model`.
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
        It also seeds the folds, and each part of a learner whose own ``random_state`` is None.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    fit_ : Fit
        The whole fit, for its draws, evidence, audits and reports. With ``estimator`` it reads
        tables of raw rows, under the names that X, y and ``sensitive_features`` had.

    Notes
    -----
    Under metadata routing, ``fit`` asks for ``sensitive_features``, ``clusters`` and
    ``sampling_weights`` by default. With ``use_groups``, a linear classifier has an intercept for
    each group.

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
    __metadata_request__fit: ClassVar[dict[str, bool]] = {
        "sensitive_features": True,
        "clusters": True,
        "sampling_weights": True,
    }
    __metadata_request__predict: ClassVar[dict[str, bool]] = {"sensitive_features": True}
    __metadata_request__predict_proba: ClassVar[dict[str, bool]] = {"sensitive_features": True}
    __metadata_request__decision_function: ClassVar[dict[str, bool]] = {"sensitive_features": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"sensitive_features": True}

    def __init__(
        self,
        constraint: Constraints | None = None,
        *,
        estimator: BaseEstimator | None = None,
        rows_are_new: bool = False,
        use_groups: bool = False,
        validation: float | None = None,
        unknown: UnknownValues = None,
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
        self.rows_are_new = rows_are_new
        self.use_groups = use_groups
        self.validation = validation
        self.unknown = unknown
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
        clusters: Vector | None = None,
        sampling_weights: Vector | None = None,
    ) -> FairGibbsClassifier:
        """Fit any learner, sample the posterior, and project it onto the constraint.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers; or with ``estimator``, any DataFrame that it takes. A sparse matrix is made
            dense.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            2 means the row twice. Weights and repeats that only rebalance the rows shape the fit,
            but add no evidence.
        sensitive_features : array-like, optional
            Each row's group, or several columns for their intersections. A constraint, a penalty
            or ``use_groups`` requires it.
        clusters, sampling_weights : array-like of shape (n_samples,), optional
            As for :class:`Model`. A cluster stays whole in the folds and in ``validation``.
            ``fit_`` reads them from later tables under a Series's name, or else as ``cluster`` and
            ``sampling_weight``.
        """
        self.__dict__.pop("fit_", None)  # If this fit fails, the last one must not answer for it.
        settings = self._settings()
        settings.check(has_groups=sensitive_features is not None)
        given = {"X": X, "y": y, "weights": sample_weight, "sensitive_features": sensitive_features}
        given |= {"clusters": clusters, "sampling_weights": sampling_weights}
        check_aligned(**{k: v for k, v in given.items() if isinstance(v, pd.Series | pd.DataFrame)})
        reader, table, labels = inputs.read_training(
            self, X, y, has_learner=self.estimator is not None
        )
        self.classes_ = np.unique(labels)
        matters = settings.is_fair or len(set(Traits(settings.loss).costs)) > 1
        self._positive = inputs.positive_index(self.classes_, self.pos_label, matters=matters)
        weights = as_weights(sample_weight, len(labels), "sample_weight")
        outcome, name = labels, getattr(y, "name", None)
        if not reader.has_learner:
            outcome, name = labels == self.classes_[self._positive], "y"
        named = naming.join_columns(
            table, reader.features, outcome, sensitive_features, name, settings.sample
        )
        if reader.has_learner or settings.names_attributes:
            named = naming.with_own_columns(named, sensitive_features)
        named = naming.with_sampling(named, clusters, sampling_weights)
        if isinstance(self.standardize, Mapping):
            names = inputs.feature_names(self)
            scales = {inputs.column_name(k, names): v for k, v in self.standardize.items()}
            settings = replace(settings, standardize=scales)
        with show_if_slow("Fitting the classifier"):
            weights_name = getattr(sample_weight, "name", None)
            fit = settings.fit(named, weights, weights_name, self.classes_, self._positive)
        self._reader = replace(reader, groups=named.group_reader() if self.use_groups else None)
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
        scores = state_of(self.fit_).posterior.of_table(table)[0]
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
        positive = link(median_score(state.own_posterior.of_table(table)[0]))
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
        means = self._means()[1:]
        found = dict(zip(state_of(self.fit_).recipe.schema.design.sources, means, strict=False))
        # With use_groups, a column that only holds the groups is left to their own intercepts.
        return np.array([[found.get(name, 0.0) for name in self._reader.features.names]])

    @property
    def intercept_(self) -> np.ndarray:
        """As ``coef_``, of shape (1,). With ``use_groups`` it is the first group's."""
        return self._means()[:1]

    @property
    def estimators_(self) -> list[BaseEstimator]:
        """The copies of ``estimator`` that learned the outcome, one for each fold."""
        check_is_fitted(self)
        if not self._reader.has_learner:
            raise AttributeError("Without estimator=, there is no learner. See coef_.")
        schema = cast(LearnedSchema, state_of(self.fit_).recipe.schema)
        return list(schema.learned.of_outcome.copies)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        if self.estimator is not None:
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def _settings(self) -> ClassifierSettings:
        for name in ("use_groups", "rows_are_new"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise ParameterError(f"{name} is {value!r}. Pass True or False.")
        has_learner = self.estimator is not None
        return ClassifierSettings(
            constraint=self.constraint,
            learner=Learner(self.estimator, bool(self.rows_are_new)) if has_learner else None,
            use_groups=bool(self.use_groups),
            validation=self.validation,
            loss=resolve_loss(self.loss),
            learning_rate=self.learning_rate,
            prior=self.prior,
            penalty=self.penalty,
            standardize=self.standardize,
            norm=self.norm,
            draws=self.draws,
            chains=self.chains,
            cores=self.cores,
            seed=as_seed(self.random_state),
            sample=SampleDesign.of(None, None, self.unknown),
        )

    def _means(self) -> np.ndarray:
        check_is_fitted(self)
        if self._reader.has_learner:
            raise AttributeError("With estimator=, X has no coefficients. See fit_.intervals().")
        state = state_of(self.fit_)
        means = state.recipe.schema.design.transform() @ state.theta.mean(axis=(0, 1))
        return means if self._positive else -means

    def _new_rows(self, X: Matrix, sensitive_features: GroupColumns | None) -> pd.DataFrame:
        check_is_fitted(self)
        return self._reader.new_rows(self, X, sensitive_features)
