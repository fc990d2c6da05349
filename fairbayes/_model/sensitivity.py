"""Whether a verdict survives a prior, or a learning rate, of half or twice the strength.

Raising the prior or the loss's factor to a power (Kallioinen et al., 2024) reweights the draws.
Where the weights cannot be trusted, the posterior is sampled again.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairbayes._base import checks
from fairbayes._base.progress import Bar
from fairbayes._base.rows import flat
from fairbayes._base.types import TableLike
from fairbayes._evaluation.auditing import audit_fit
from fairbayes._fairness.linear import LinearScores
from fairbayes._fairness.policy import Notions
from fairbayes._fitted.exporting import NO_DENSITY, has_density, log_prior
from fairbayes._fitted.leave_one_out import HEAVY_TAIL, pareto_shape
from fairbayes._fitted.projecting import with_sample
from fairbayes._fitted.state import FitState, Sample
from fairbayes._model.drawing import Settings, draw_posterior, target_of
from fairbayes._sampling.annealing import normalised, resample
from fairbayes._sampling.diagnostics import LEAST_ESS
from fairbayes._sampling.energy import RowEnergy
from fairbayes._tables.table import is_lazy
from fairbayes.errors import ConstraintError, ParameterError, ProjectionError

# Fewer draws show no tail of their weights.
_LEAST_DRAWS = 100


class _Setting(NamedTuple):
    name: str
    prior_power: float
    rate_factor: float


_SETTINGS = (
    _Setting("as fitted", 1.0, 1.0),
    _Setting("weaker prior", 0.5, 1.0),
    _Setting("stronger prior", 2.0, 1.0),
    _Setting("lower learning rate", 1.0, 0.5),
    _Setting("higher learning rate", 1.0, 2.0),
)


class _Varied(NamedTuple):
    sample: Sample
    method: str
    pareto_k: float


def sensitivity(
    fit: FitState,
    constraint: Notions,
    data: TableLike | None,
    *,
    rule: str | None,
    prob: float,
    seed: int,
    progressbar: bool,
) -> pd.DataFrame:
    """The work of ``Fit.sensitivity``."""
    _check(fit)
    prob, evidence = checks.fraction("prob", prob), fit.evidence
    rule = rule or (evidence.rule if evidence else "posterior")
    if data is not None and not is_lazy(data):
        data = fit.recipe.schema.read(data)  # once, if it is a file

    def judged(other: FitState) -> pd.DataFrame:
        audit = audit_fit(other, data, rule=rule, prob=prob, random_seed=seed, with_scores=False)
        verdict = audit.verdict(constraint)
        table = verdict.table.rename(columns={"verdict": "clause"})
        return table.assign(verdict=str(verdict), probability=verdict.probability)

    own, varier, tables = judged(fit), _Varier(fit, seed), []
    with Bar(progressbar) as bar:
        bar.phase("Varying the prior and the learning rate", len(_SETTINGS))
        for setting in _SETTINGS:
            varied, table = _Varied(fit.sample, "as sampled", np.nan), own
            if setting is not _SETTINGS[0]:
                varied = varier(setting)
                try:
                    table = judged(with_sample(fit, varied.sample))
                except (ConstraintError, ProjectionError):
                    numbers = own.select_dtypes(float).columns.drop("tolerance")
                    table = own.assign(**dict.fromkeys(numbers, np.nan))
                    table[["clause", "verdict"]] = "unreachable"
            table = table.assign(method=varied.method, pareto_k=varied.pareto_k)
            table.insert(0, "learning_rate", setting.rate_factor * fit.recipe.learning_rate)
            table.insert(0, "prior_power", setting.prior_power)
            tables.append(table.set_axis(pd.Index([setting.name] * len(table), name="setting")))
            bar.advance()
    found = pd.concat(tables)
    found.attrs = {"survives": found["verdict"].nunique() == 1, "rule": rule, "prob": prob}
    return found if len(own) > 1 else found.drop(columns="clause")


def _check(fit: FitState) -> None:
    if not fit.recipe.source.allows("leave one out"):
        raise ParameterError(
            "sensitivity varies a prior and a learning rate, and this posterior is from outside. "
            "Sample it there with other priors, and audit each fit."
        )
    fit.require_posterior("sensitivity")
    fit.rows_for("sensitivity")
    if not has_density(fit):
        raise ParameterError(NO_DENSITY)
    if fit.projection is not None and fit.projection.norm == "matrix":
        raise ParameterError(
            "sensitivity repeats the projection, and a fit does not keep the matrix of its norm. "
            "Project with norm='posterior' or norm='euclidean'."
        )


class _Varier:
    """Gives the unprojected draws under other settings."""

    def __init__(self, fit: FitState, seed: int) -> None:
        self.fit, self.rng = fit, np.random.default_rng([seed, 1])
        self.training = fit.rows_for("sensitivity")

    @cached_property
    def log_prior(self) -> np.ndarray:
        return np.sum(list(log_prior(self.fit).values()), axis=0).ravel()

    @cached_property
    def log_likelihood(self) -> np.ndarray:
        """Counted afresh, since a sampler that reads few rows records only an estimate."""
        target, theta = target_of(self.fit.recipe, self.training), flat(self.fit.sample.theta)
        rows = target.rows
        if target.penalised:
            energy = RowEnergy.of(target)
            return -target.learning_rate * np.array([energy.value(rows.scores(t)) for t in theta])
        blocks = LinearScores(rows.X, theta, rows.offset).blocks()
        sums = (target.loss(scores, rows.y[own]) @ rows.weights[own] for own, scores in blocks)
        return -target.learning_rate * sum(sums, np.zeros(len(theta)))

    def __call__(self, setting: _Setting) -> _Varied:
        sample, shape = self.fit.sample, np.nan
        # The draws on any rows set aside would need weights of their own.
        if sample.aside is None and sample.theta[..., 0].size >= _LEAST_DRAWS:
            is_of_prior = setting.prior_power != 1
            power = setting.prior_power if is_of_prior else setting.rate_factor
            weights = normalised(
                (power - 1) * (self.log_prior if is_of_prior else self.log_likelihood)
            )
            shape = float(pareto_shape(weights[:, None] * len(weights))[0])
            # Correlated draws and uneven weights each take a share of the effective draws.
            effective = sample.attrs.get("ess_bulk", 0) / (weights @ weights * len(weights))
            if shape <= HEAVY_TAIL and effective >= LEAST_ESS:
                return _Varied(self._resampled(weights), "reweighted", shape)
        return _Varied(self._sampled_again(setting), "sampled again", shape)

    def _resampled(self, weights: np.ndarray) -> Sample:
        sample, picks = self.fit.sample, resample(weights, self.rng)

        def picked(draws: np.ndarray) -> np.ndarray:
            return flat(draws)[picks].reshape(draws.shape)

        scales = None if sample.scales is None else picked(sample.scales)
        return replace(sample, theta=picked(sample.theta), scales=scales)

    def _sampled_again(self, setting: _Setting) -> Sample:
        recipe, (chains, draws, _) = self.fit.recipe, self.fit.sample.theta.shape
        assert recipe.density is not None
        return draw_posterior(
            replace(recipe, density=recipe.density.powered(setting.prior_power)),
            self.training,
            Settings(draws, chains, progressbar=False),
            int(self.rng.integers(2**63)),
            given_rate=recipe.given_rate,
            rate_factor=setting.rate_factor,
        )
