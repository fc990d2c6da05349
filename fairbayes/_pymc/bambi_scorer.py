"""The linear predictor of a sampled Bambi model, as a design on any rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Final

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed, plain
from fairbayes._base.stacks import make_idata
from fairbayes._base.types import Label
from fairbayes._pymc.consistency import made_consistent
from fairbayes._pymc.graphs import by_draw
from fairbayes._pymc.groups import check_labels, in_model_order
from fairbayes._pymc.own_predictions import ModelAccount, OwnPredictions, few_draws
from fairbayes._pymc.vectors import flatten, unflatten
from fairbayes._tables.levels import position_of
from fairbayes._tables.values import text_of
from fairbayes.errors import DataError, ParameterError

if TYPE_CHECKING:
    import xarray as xr
    from bambi import Model
    from bambi.terms import GroupSpecificTerm, HSGPTerm

# The families whose main parameter is the outcome's mean.
_MEANS = ("gaussian", "t", "laplace", "poisson", "negativebinomial", "gamma", "wald", "exponential")
_LINKS = {
    "bernoulli": ("logit", "probit", "cloglog"),
    **dict.fromkeys(_MEANS, ("identity", "log")),
}
_SYMMETRIC = ("Normal", "StudentT", "Laplace", "Logistic")
_ROWS = "__obs__"


@contextmanager
def _unseen_levels(treatment: str) -> Iterator[None]:
    from formulae import config

    before, config["EVAL_UNSEEN_CATEGORIES"] = config["EVAL_UNSEEN_CATEGORIES"], treatment
    try:
        yield
    finally:
        config["EVAL_UNSEEN_CATEGORIES"] = before


def _basis(term: HSGPTerm, values: np.ndarray) -> np.ndarray:
    """An HSGP's basis functions, in the order of its weights: by function, and then by level."""
    scale = term.maximum_distance if term.scale_predictors else 1
    if term.by_levels is None:
        return term.hsgp.prior_linearized((values - term.mean) / scale)[0].eval(mode="FAST_COMPILE")
    codes = values[:, -1].astype(int)
    centred = (values[:, :-1] - term.mean[codes]) / scale
    parts = [
        term.hsgp[level].prior_linearized(centred)[0].eval(mode="FAST_COMPILE")
        * (codes == code)[:, None]
        for code, level in enumerate(term.by_levels)
    ]
    return np.stack(parts, axis=-1).reshape(len(values), -1)


class _GroupEffect:
    """A group-specific term, as far as a level that the model has not seen needs it.

    ``scales`` has a column for each of its predictor's, or none unless the prior is normal.
    """

    def __init__(self, term: GroupSpecificTerm, posterior: xr.Dataset) -> None:
        self.term, prior = term.term, term.prior
        self.is_centred = np.array_equiv(prior.args.get("mu", 0), 0) and prior.name in _SYMMETRIC
        name = f"{term.alias or term.name}_{term.hyperprior_alias.get('sigma', 'sigma')}"
        self.scales = np.empty((posterior.sizes["chain"], posterior.sizes["draw"], 0))
        if prior.name == "Normal" and name in posterior:
            self.scales = by_draw(posterior[name]).reshape(*self.scales.shape[:2], -1)

    def is_new(self, frame: pd.DataFrame) -> np.ndarray:
        with _unseen_levels("silent"):
            return ~self.term.factor.eval_new_data(frame).reshape(len(frame), -1).any(axis=1)

    def predictors(self, frame: pd.DataFrame) -> np.ndarray:
        is_new = self.is_new(frame)
        if self.scales.size:
            return is_new[:, None] * self.term.expr.eval_new_data(frame).reshape(len(frame), -1)
        if is_new.any():
            raise self.refusal("the posterior holds no scale of a normal prior for it")
        return np.empty((len(frame), 0))

    def refusal(self, why: str) -> DataError:
        return DataError(
            f"Some rows have a new level of {self.term.factor.name!r}, whose effect "
            f"{self.term.name} is not known: {why}. Recode or remove those rows, or give the "
            "term a Normal prior with mu=0."
        )


class BambiScorer:
    """The columns that multiply the terms of the model's main parameter, and then their offset."""

    kind: Final = "bambi"

    def __init__(self, model: Model, posterior: xr.Dataset) -> None:
        if not hasattr(model, "family") or not hasattr(model, "formula"):
            raise ParameterError(f"model is a {type(model).__name__}. Pass a bambi.Model.")
        family, self.model = model.family, model
        self.link = family.link[family.likelihood.parent].name
        if self.link not in _LINKS.get(family.name, ()):
            raise ParameterError(
                f"The family {family.name!r} with the link {self.link!r} is not supported. Use "
                "'bernoulli' with the logit, probit or cloglog link, or with the identity or log "
                f"link one of {listed(_MEANS, 8)}. fb.from_scores takes any other model."
            )
        if not model.built:
            model.build()
        self.is_binary = family.name == "bernoulli"
        self.options = {"link": self.link}
        self.about = f"{model.formula.main.partition('~')[2].strip()} (Bambi, {family.name})"
        self._part = part = model.parameters[family.likelihood.parent]
        self._terms = {
            name: term for name, term in part.terms.items() if name not in part.offset_terms
        }
        self.var_names = tuple(
            f"{term.alias or term.name}{'_weights' * (name in part.hsgp_terms)}"
            for name, term in self._terms.items()
        )
        if lacking := [name for name in self.var_names if name not in posterior]:
            raise ParameterError(
                f"The posterior lacks {listed(lacking)}. Pass what this model's fit() returned."
            )
        kept = posterior.drop_dims([_ROWS] if _ROWS in posterior.dims else [])
        # The design's columns follow the model's order of dimensions and of levels.
        self.posterior = in_model_order(model.backend.model, kept).copy(deep=True)
        check_labels(model.backend.model, self.posterior, self.var_names)
        used = set().union(*(term.term.var_names for term in part.terms.values()))
        self.columns = tuple(name for name in model.data.columns if name in used)
        self._effects = [
            _GroupEffect(term, self.posterior) for term in part.group_specific_terms.values()
        ]

    @property
    def groupings(self) -> set[str]:
        """The columns whose levels have group effects."""
        return set().union(*(effect.term.factor.var_names for effect in self._effects))

    @property
    def by_grouping(self) -> dict[tuple[str, ...], _GroupEffect]:
        """An effect of each grouping, by its columns, from the fewest levels to the most."""
        ordered = sorted(self._effects, key=lambda effect: len(effect.term.factor.levels))
        return {tuple(sorted(effect.term.factor.var_names)): effect for effect in ordered}

    @property
    def effect_names(self) -> list[str]:
        return [term.alias or name for name, term in self._part.group_specific_terms.items()]

    def outcome(self, positive: Label | None) -> tuple[str, Label | None]:
        """The left side of a formula of ours, and its positive label, given the user's.

        A response such as y['yes'] names that label. Bambi's own default, the first, says nothing.
        """
        response = self.model.response_term
        if response.is_censored or response.is_weighted or response.is_truncated:
            raise ParameterError(
                f"The response {response.name} is not a plain outcome. Use fb.from_scores."
            )
        name, data = response.term.components[0].name, self.model.data
        named = getattr(response.term.components[0], "reference", None)
        if name not in data.columns:
            return name, positive
        if named is None:
            return f"`{name}`", positive
        if data[name].nunique() > 2 and (positive is None or self.models(positive)):
            return f"I(`{name}` == {plain(named)!r})", None
        return f"`{name}`", plain(named) if positive is None else positive

    def models(self, label: Label) -> bool:
        """Whether this is the label whose probability Bambi's ``p`` is."""
        success = self.model.response_term.success
        return bool(label == success) or position_of(label, [text_of(success)]) == 0

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        part, columns = self._part, []
        for effect in self._effects:
            if not effect.is_centred and effect.is_new(frame).any():
                raise effect.refusal("its prior is not centred on 0")
        try:
            with _unseen_levels("error"):
                common = part.design.common and part.design.common.evaluate_new_data(frame)
            for name, term in self._terms.items():
                if name in part.group_specific_terms:
                    # A new level has columns of its own at the end. Its effect is the population's.
                    with _unseen_levels("error"):
                        term.term.expr.eval_new_data(frame)
                    with _unseen_levels("silent"):
                        columns.append(term.term.eval_new_data(frame)[:, : term.shape[1]].toarray())
                else:
                    values = common.design_matrix[:, common.slices[name]]
                    columns.append(_basis(term, values) if name in part.hsgp_terms else values)
        except ValueError as error:
            raise DataError(
                f"Bambi cannot read these rows: {error} Recode or remove them."
            ) from error
        offset = np.zeros((len(frame), 1))
        for name in part.offset_terms:
            offset += common.design_matrix[:, common.slices[name]]
        return np.hstack([*columns, offset]).T[None]

    def theta(self) -> np.ndarray:
        return flatten(self.posterior, list(self.var_names))

    def moved(self, theta: np.ndarray) -> xr.Dataset:
        names = list(self.var_names)
        posterior = unflatten(self.posterior, names, theta)
        return made_consistent(self.model.backend.model, names, posterior)

    def new_levels(self, frame: pd.DataFrame) -> dict[str, int]:
        return {one.term.factor.name: int(one.is_new(frame).sum()) for one in self._effects}

    def unknown_effects(self, frame: pd.DataFrame) -> np.ndarray | None:
        """What multiplies each of ``effect_scales`` in the rows whose level is new."""
        predictors = [effect.predictors(frame) for effect in self._effects]
        return np.hstack(predictors) if any(one.any() for one in predictors) else None

    def effect_scales(self) -> np.ndarray | None:
        return np.concatenate([one.scales for one in self._effects], -1) if self._effects else None

    def account(self, groups: Mapping[str, xr.Dataset]) -> ModelAccount:
        """Bambi's own predictions for its own rows, beside the scores that its table gives now."""
        model, response, few = self.model, self.model.response_term, few_draws(self.posterior)
        read = [name for name in model.data if name in {*self.columns, *response.term.var_names}]
        rows, observed = (
            np.flatnonzero(model.data[read].notna().all(axis=1)),
            1.0 * response.data.ravel(),
        )
        sampled = groups.get("observed_data", {}).get(response.alias or response.name, observed)
        is_whole = len(rows) == len(observed) == np.size(sampled)
        if not is_whole or not np.allclose(np.sort(sampled, axis=None), np.sort(observed)):
            raise DataError(
                "The model's table is not the one that idata was sampled on. Pass the model that "
                "was fitted, and do not change its table in place."
            )
        idata = make_idata({"posterior": few})
        model.predict(idata)
        means = by_draw(idata.posterior[self._part.alias or self._part.name])
        [values] = self(model.data.iloc[rows].reset_index(drop=True))
        scores = flatten(few, list(self.var_names)) @ values[:-1] + values[-1]
        ours = model.family.link[self._part.name].linkinv(scores)
        if not np.allclose(ours, means, rtol=1e-6, atol=1e-6 * np.abs(means).max()):
            raise ParameterError(
                "The terms of this Bambi model do not give its own predictions. If its table was "
                "changed in place, build the model again. Otherwise use fb.from_scores, with a "
                "function that calls predict."
            )
        own = OwnPredictions(
            scores=scores, observed=observed, means=means, is_binary=self.is_binary
        )
        return ModelAccount([own], scores, rows)
