"""The linear predictor of a sampled Bambi model, as a design on any rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairbayes._base.messages import listed, plain
from fairbayes._base.stacks import make_idata
from fairbayes._base.types import Label
from fairbayes._pymc.consistency import made_consistent
from fairbayes._pymc.posterior import flatten, unflatten
from fairbayes._tables.levels import position_of
from fairbayes._tables.values import text_of
from fairbayes.errors import DataError, ParameterError

if TYPE_CHECKING:
    import xarray as xr
    from bambi import Model
    from bambi.terms import HSGPTerm

# The families whose main parameter is the outcome's mean, and the loss that has each link.
_MEANS = ("gaussian", "t", "laplace", "poisson", "negativebinomial", "gamma", "wald", "exponential")
_LOSSES = {
    "bernoulli": {"logit": "logistic", "probit": "logistic"},
    **{family: {"identity": "squared", "log": "poisson"} for family in _MEANS},
}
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


class BambiScorer:
    """The columns that multiply the terms of the model's main parameter, and then their offset."""

    kind = "bambi"

    def __init__(self, model: Model, posterior: xr.Dataset, *, positive: Label | None) -> None:
        if not hasattr(model, "family") or not hasattr(model, "formula"):
            raise ParameterError(f"model is a {type(model).__name__}. Pass a bambi.Model.")
        family, self.model = model.family, model
        self.link = family.link[family.likelihood.parent].name
        if self.link not in _LOSSES.get(family.name, ()):
            raise ParameterError(
                f"The family {family.name!r} with the link {self.link!r} is not supported. Use "
                "'bernoulli' with the logit or probit link, or with the identity or log link one "
                f"of {listed(_MEANS, 8)}. fb.from_scores takes any other model."
            )
        if not model.built:
            model.build()
        self.loss = _LOSSES[family.name][self.link]
        self._sign = 1.0
        if family.name == "bernoulli" and positive is not None:
            modelled = model.response_term.success
            if positive != modelled and position_of(positive, [text_of(modelled)]) < 0:
                self._sign = -1.0  # Both links are symmetric.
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
        self.posterior = kept.copy(deep=True)
        for name in self.var_names:  # The design's columns follow the model's order of dimensions.
            dims = model.backend.model.named_vars_to_dims.get(name, ())
            self.posterior[name] = self.posterior[name].transpose("chain", "draw", *dims, ...)
        used = set().union(*(term.term.var_names for term in part.terms.values()))
        self.columns = tuple(name for name in model.data.columns if name in used)

    @property
    def outcome(self) -> str:
        """The left side of a formula of ours."""
        response = self.model.response_term
        if response.is_censored or response.is_weighted or response.is_truncated:
            raise ParameterError(
                f"The response {response.name} is not a plain outcome. Use fb.from_scores."
            )
        name = response.term.components[0].name
        return f"`{name}`" if name in self.model.data.columns else name

    @property
    def named_label(self) -> Label | None:
        """The label in a response such as y['yes']. Otherwise Bambi takes whichever is first."""
        named = getattr(self.model.response_term.term.components[0], "reference", None)
        return None if named is None else plain(named)

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        part, columns = self._part, []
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
        return self._sign * np.hstack([*columns, offset]).T[None]

    def theta(self) -> np.ndarray:
        return flatten(self.posterior, list(self.var_names))

    def moved(self, theta: np.ndarray) -> xr.Dataset:
        names = list(self.var_names)
        posterior = unflatten(self.posterior, names, theta)
        return made_consistent(self.model.backend.model, names, posterior)

    def check(self, frame: pd.DataFrame) -> None:
        """Compare with Bambi's own prediction, since the design is read from its terms."""
        few = self.posterior.isel(chain=[0], draw=slice(3))
        idata = make_idata({"posterior": few})
        self.model.predict(idata, data=frame)
        theirs = idata.posterior[self._part.alias or self._part.name].to_numpy()[0]
        [values] = self(frame)
        scores = flatten(few, list(self.var_names)) @ values[:-1] + values[-1]
        ours = self.model.family.link[self._part.name].linkinv(self._sign * scores)
        if not np.allclose(ours, theirs, rtol=1e-6, atol=1e-6 * np.abs(theirs).max()):
            raise ParameterError(
                "The terms of this Bambi model do not give its own predictions, so fairbayes "
                "cannot project them. Use fb.from_scores, with a function that calls predict."
            )
