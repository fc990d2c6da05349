"""From the classifier's table to its fair fit: validation rows, the posterior, the projection."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from keyword import iskeyword
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from fairbayes._base import checks
from fairbayes._base.messages import listed, warn
from fairbayes._base.types import Label, NormLike
from fairbayes._design.sample_design import SampleDesign
from fairbayes._design.schema import LOOSE_WEIGHTS
from fairbayes._design.training import Training
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.penalty import Penalty
from fairbayes._fairness.policy import as_list
from fairbayes._fitted.projecting import Constraints
from fairbayes._fitted.state import FitState
from fairbayes._losses.base import Loss
from fairbayes._model.fit import Fit, state_of
from fairbayes._model.model import Model, check_notions_early
from fairbayes._sklearn.learned import Learner, learn_columns
from fairbayes._sklearn.naming import NamedTable
from fairbayes._sklearn.observed import Observed, rebalances
from fairbayes._sources.learners.features import unused
from fairbayes._sources.learners.made_up import made_up_table
from fairbayes._sources.learners.schema import LearnedSchema
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

_USES_GROUPS = (
    "The decisions use each row's group. Some laws forbid that, even where it closes a gap."
)
_PROXIES = (
    "The decisions do not read the group, but the correction works through proxies of it: the "
    "learner estimates each row's group from the predictors, and the score uses that estimate. A "
    "law that forbids deciding by group may forbid this too."
)
_LEARNER_IS_FIXED = (
    "The intervals and bounds are for the learner as it was fitted. They do not include the "
    "learner's own uncertainty: other training rows would give another learner."
)
_ROWS_ARE_NEW = (
    "The learner was fitted beforehand. The results rest on the statement, in rows_are_new=True, "
    "that it had seen none of these rows; nor can a later table be checked for rows that it saw."
)
_COUNTED_ONCE = (
    "Some rows were weighted or repeated, and that shaped the fit. Each validation row counted "
    "once, so the evidence is about the population that the rows were drawn from before that."
)


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings:
    """The parameters of ``FairGibbsClassifier``, for one fit."""

    constraint: Constraints | None
    learner: Learner | None
    use_groups: bool
    validation: float | None
    loss: Loss
    learning_rate: float | str
    prior: TensorVariable | None
    penalty: Penalty | None
    standardize: bool | Mapping[str, tuple[float, float]]
    norm: NormLike
    draws: int
    chains: int
    cores: int | None
    seed: int
    sample: SampleDesign

    @property
    def is_fair(self) -> bool:
        return self.constraint is not None or self.penalty is not None

    @property
    def names_attributes(self) -> bool:
        """Whether a clause compares some of the sensitive columns by themselves."""
        clauses = [] if self.constraint is None else as_list(self.constraint)
        return any(isinstance(one, Notion) and one.by for one in clauses)

    def check(self, *, has_groups: bool) -> None:
        if self.loss.task != "classification":
            raise ParameterError(
                f'{self.loss!r} is a regression loss. Pass "logistic" or "zero_one".'
            )
        if self.validation is not None:
            checks.fraction("validation", self.validation)
            if self.constraint is None:
                raise ParameterError(
                    "validation= is for showing a tolerance. Pass a constraint too."
                )
        if (self.is_fair or self.use_groups) and not has_groups:
            raise ParameterError(
                "A constraint, a penalty or use_groups=True needs fit(X, y, "
                "sensitive_features=...). In a Pipeline or cross-validation, first call "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        if self.sample.unknown and self.use_groups:
            raise ParameterError(
                "use_groups=True decides by each row's group, and unknown= says that some rows "
                "have none. Leave use_groups out; or, in place of unknown=, give those rows a "
                "label of their own, and name it in the notion's exclude=."
            )
        if self.learner is None:
            return
        self.learner.check()
        if isinstance(self.standardize, Mapping):
            raise ParameterError(
                "With estimator=, the posterior never sees the columns of X, so standardize cannot "
                "name them. Leave it out, and scale them in the estimator's own Pipeline."
            )

    def fit(
        self,
        named: NamedTable,
        weights: np.ndarray,
        weights_name: object,
        classes: np.ndarray,
        positive: int,
    ) -> Fit:
        rows, held_out = Observed.of(named, weights), None
        if self.learner is not None or rows.has_copies:
            rows = rows.one_by_one()
        if self.validation is not None:
            rows, held_out = rows.split(self.validation, self.seed)
        if self.learner is None:
            state = self._sample_linear(named, rows)
        else:
            state = self._sample_on(self.learner, named, rows, classes, positive)
        notes = (*state.recipe.notes, *self._notes(named, rows))
        state = replace(state, recipe=replace(state.recipe, notes=notes))
        required = state.recipe.source.required_sets
        if held_out is not None:
            state = self._meet(state, held_out)
        elif self.constraint is not None:
            state = state_of(Fit(state).project(self.constraint, norm=self.norm))
        elif not all(one.contains(state.theta).all() for one in required):
            state = state_of(Fit(state).project(required, norm=self.norm, var_name="theta"))
        return Fit(_weighted_by(state, _weights_column(named, weights, weights_name)))

    def _sample_linear(self, named: NamedTable, rows: Observed) -> FitState:
        # The groups' own intercepts say all that a column of X which holds them does.
        left_out = named.group_features if self.use_groups else []
        features = [name for name in named.features.names if name not in left_out]
        # A dot leaves out the sensitive columns, and those of clusters and sampling weights.
        others = [*named.sensitive, *named.sample.roles]
        terms = ["."] if set(features) - set(others) else []
        terms += [f"`{name}`" for name in features if name in others]
        groups = named.joined if self.use_groups else ()
        columns = dict.fromkeys([*features, *groups, named.outcome, *others])
        table, weights = rows.table[list(columns)], rows.weights(named.outcome)
        return self._sample(" + ".join([*terms, *groups]), table, named, None, weights)

    def _sample_on(
        self,
        learner: Learner,
        named: NamedTable,
        rows: Observed,
        classes: np.ndarray,
        positive: int,
    ) -> FitState:
        learned, columns = learn_columns(
            learner,
            named,
            rows,
            classes=classes,
            positive=positive,
            use_groups=self.use_groups,
            seed=self.seed,
        )
        others = named.outcome, *named.sensitive, *named.sample.roles
        table = columns.assign(**{name: rows.table[name].array for name in others})
        weights = rows.weights(named.outcome)
        state = self._sample(".", table, named, classes[positive], weights)
        made_up = made_up_table(learned, rows.table, rows.learning_weights)
        schema = LearnedSchema.around(state.recipe.schema, learned, learner.in_words, made_up)
        return _on_raw_rows(state, schema, rows.table.assign(**{LOOSE_WEIGHTS: weights}), columns)

    def _notes(self, named: NamedTable, rows: Observed) -> list[str]:
        """What every audit and statement of this fit must say."""
        notes = [_USES_GROUPS] if self.use_groups else []
        if self.learner is not None:
            if named.group_features and not self.use_groups:
                where = listed(named.group_features)
                warn(
                    f"X holds the group, in {where}, so the decisions use it. Remove that from X, "
                    "or pass use_groups=True."
                )
                notes.append(f"The predictors hold the group, in {where}. {_USES_GROUPS}")
            elif named.sensitive and not self.use_groups:
                notes.append(_PROXIES)
            notes.append(_LEARNER_IS_FIXED)
            if self.learner.rows_are_new:
                notes.append(_ROWS_ARE_NEW)
        if self.validation is not None and rows.has_copies:
            notes.append(_COUNTED_ONCE)
        return notes

    def _sample(
        self,
        terms: str,
        table: pd.DataFrame,
        named: NamedTable,
        positive: Label | None,
        weights: np.ndarray,
    ) -> FitState:
        is_plain = named.outcome.isidentifier() and not iskeyword(named.outcome)
        model = Model(
            f"{named.outcome} ~ {terms}" if is_plain else f"`{named.outcome}` ~ {terms}",
            table,
            sensitive=list(named.sensitive) or None,
            positive=positive,
            loss=self.loss,
            learning_rate=self.learning_rate,
            prior=self.prior,
            weights=weights,
            clusters=named.sample.clusters,
            sampling_weights=named.sample.weights,
            unknown=named.sample.unknown,
            penalty=self.penalty,
            standardize=self.standardize,
        )
        if self.constraint is not None:
            check_notions_early(model, as_list(self.constraint))
        fit = model.sample(
            self.draws,
            chains=self.chains,
            cores=self.cores,
            random_seed=self.seed,
            progressbar=False,
        )
        return state_of(fit)

    def _meet(self, state: FitState, held_out: Observed) -> FitState:
        notions = cast("list[Notion]", as_list(self.constraint))  # meet refuses anything else.
        table, column = held_out.table, None
        if held_out.counts.max() > 1:
            column = unused("count", table)
            table = table.assign(**{column: held_out.counts})
        fit = Fit(_weighted_by(state, column))
        return state_of(fit.meet(notions, table, norm=self.norm, progressbar=False))


def _on_raw_rows(
    fit: FitState, schema: LearnedSchema, table: pd.DataFrame, columns: pd.DataFrame
) -> FitState:
    """``fit``, which was sampled on the learned ``columns`` of ``table``, for tables like that."""
    training = Training.of(schema, *schema.with_learned(table, columns), None)
    recipe = replace(
        fit.recipe, schema=schema, data_hash=training.digest, checksum=training.checksum
    )
    return replace(fit, recipe=recipe, training=training)


def _weights_column(named: NamedTable, weights: np.ndarray, name: object) -> str | None:
    """Where later tables state their weights, as for a ``Model``; None if they have none."""
    if rebalances(named, weights):
        return None
    return unused(name, named.table) if isinstance(name, str) and name else LOOSE_WEIGHTS


def _weighted_by(state: FitState, column: str | None) -> FitState:
    schema = replace(state.recipe.schema, weights=column)
    return replace(state, recipe=replace(state.recipe, schema=schema))
