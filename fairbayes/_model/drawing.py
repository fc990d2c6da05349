"""From a recipe and its rows to a sample: of the posterior, or of the prior alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import cast

import numpy as np

from fairbayes import _sampling
from fairbayes._base import checks
from fairbayes._base.executors import ExecutorLike
from fairbayes._base.progress import show_if_slow
from fairbayes._base.rows import Rows
from fairbayes._design.design import Design
from fairbayes._design.factors import MAX_LEVELS
from fairbayes._design.formula import MAX_COEFFICIENTS
from fairbayes._design.training import Training
from fairbayes._fairness.penalty import Penalty
from fairbayes._fitted.state import Recipe, Sample
from fairbayes._learning_rate.auto import auto_rate
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits
from fairbayes._sampling import BlockTarget, Draws, Gaussian, Hierarchy, Prior, Target
from fairbayes._sampling.target import General
from fairbayes._version import __version__
from fairbayes.errors import ParameterError, SamplingError

_MOST_VALUES = 10**9  # 8 GB
_WIDE = (
    f"With over {MAX_LEVELS:,} levels, or group effects and over {MAX_COEFFICIENTS:,} "
    "coefficients, the sampler moves each level by itself. That needs"
)
_FEWER = "or leave that grouping out of the formula, and name it in clusters="


@dataclass(frozen=True)
class Settings:
    """The arguments of ``Model.sample``."""

    draws: int
    chains: int
    progressbar: bool
    method: str = "mcmc"
    tune: int | None = None
    cores: int | None = None
    sweeps: int | None = None
    executor: ExecutorLike = None

    @classmethod
    def checked(
        cls,
        draws: int,
        method: str,
        tune: int | None,
        chains: int,
        cores: int | None,
        sweeps: int | None,
        executor: ExecutorLike,
        progressbar: bool,
    ) -> Settings:
        draws, chains = checks.count("draws", draws), checks.count("chains", chains)
        if checks.choice("method", method, ("mcmc", "particles")) != "mcmc" and tune is not None:
            raise ParameterError('tune is for method="mcmc". Leave it out.')
        tune = None if tune is None else checks.count("tune", tune, least=0)
        cores = None if cores is None else checks.count("cores", cores)
        sweeps = None if sweeps is None else checks.count("sweeps", sweeps)
        return cls(draws, chains, progressbar, method, tune, cores, sweeps, executor)

    @property
    def sampler(self) -> Callable[..., Draws]:
        is_mcmc = self.method == "mcmc"
        return partial(
            partial(_sampling.sample, tune=self.tune) if is_mcmc else _sampling.sample_particles,
            draws=self.draws,
            chains=self.chains,
            cores=self.cores,
            sweeps=self.sweeps,
            executor=self.executor,
            progressbar=self.progressbar,
        )


def refuse_unless_swept(loss: Loss, prior: Prior, penalty: Penalty | None) -> None:
    """What a wide design cannot be sampled with."""
    if not Traits(loss).is_convex:
        raise ParameterError(
            f'{_WIDE} a built-in convex loss, which {loss!r} is not. Pass one such as "logistic"; '
            f"{_FEWER}."
        )
    if penalty is not None:
        raise ParameterError(
            f"{_WIDE} a sum over the rows, which a penalty is not. Project the fit onto its notion "
            f"instead; {_FEWER}."
        )
    if not isinstance(cast(Hierarchy, prior).common, Gaussian):
        raise ParameterError(
            f"{_WIDE} normal priors on the common coefficients. Pass pm.Normal.dist or "
            f"pm.MvNormal.dist; {_FEWER}."
        )


def automatic_rate(rows: Rows, loss: Loss, design: Design) -> float:
    with show_if_slow("Choosing the learning rate"):
        return float(auto_rate(rows, loss, design.owners))


def target_of(recipe: Recipe, training: Training) -> Target:
    rows = Traits(recipe.loss).per_unit(training.rows)
    return Target(rows, recipe.loss, recipe.learning_rate, recipe.penalty)


def draw_posterior(
    recipe: Recipe,
    training: Training,
    settings: Settings,
    seed: int,
    blocks: BlockTarget | None = None,
    *,
    given_rate: float | None,
    rate_factor: float = 1.0,
) -> Sample:
    """``blocks`` stand for a lazy table's rows. ``rate_factor`` multiplies the learning rate.

    ``given_rate`` is any that the user gave, before calibration. It serves the rows set aside.
    """
    if settings.method == "particles":
        training.require_memory('method="particles"')
        if recipe.schema.design.wide is not None:
            raise ParameterError(f'{_WIDE} method="mcmc". Pass that; {_FEWER}.')
    _check_size(settings.chains, settings.draws + (settings.tune or 0), recipe)

    def run(target: Target | BlockTarget, own_seed: int) -> Draws:
        target = replace(target, learning_rate=rate_factor * target.learning_rate)
        return settings.sampler(target, prior=recipe.density, random_seed=own_seed)

    result, aside = run(blocks or target_of(recipe, training), seed), None
    if training.aside is not None:
        other_seed = int(np.random.SeedSequence([seed, 1]).generate_state(1)[0])
        aside = run(_aside_target(recipe, training, given_rate), other_seed).theta
    return _sample(result, aside, settings.method, seed)


def draw_prior(recipe: Recipe, draws: int, seed: int) -> Sample:
    """One chain of independent draws. With ``split``, they also stand for the rows set aside."""
    _check_size(1, draws, recipe)
    prior, size = recipe.density, len(recipe.schema.design.columns)
    assert prior is not None
    points, exact = prior.draw(np.random.default_rng(seed), draws)
    if not exact:
        raise SamplingError("This prior cannot be drawn from. Pass a proper one of PyMC's own.")
    if not isinstance(prior, Gaussian | Hierarchy):
        points = cast(General, prior).coefficients(points)
    theta, scales = np.ascontiguousarray(points[None, :, :size]), points[None, :, size:]
    result = Draws(theta, {}, {"sampler": "prior"}, scales=scales if scales.size else None)
    return _sample(result, None if recipe.split is None else theta, "prior", seed)


def _sample(result: Draws, aside: np.ndarray | None, method: str, seed: int) -> Sample:
    libraries = {name: version(name) for name in ("pymc", "arviz", "numpy", "numba")}
    return Sample(
        theta=result.theta,
        scales=result.scales,
        stats=dict(result.stats),
        attrs=dict(result.attrs),
        log_evidence=result.log_evidence,
        aside=aside,
        method=method,
        random_seed=seed,
        versions={"fairbayes": __version__, **libraries},
    )


def _aside_target(recipe: Recipe, training: Training, given_rate: float | None) -> Target:
    """The fit that builds sets. Of the rows that certify, it may use only their number.

    Its rate is raised to make it as narrow as the posterior that the sets are meant for.
    """
    rows, aside, loss = training.rows, training.aside, recipe.loss
    assert aside is not None
    rate = given_rate or automatic_rate(
        rows if loss.scale_free else aside, loss, recipe.schema.design
    )
    return Target(Traits(loss).per_unit(aside), loss, rate * rows.n / aside.n, recipe.penalty)


def _check_size(chains: int, draws: int, recipe: Recipe) -> None:
    d = len(recipe.schema.design.columns)
    if chains * draws * d > _MOST_VALUES:
        raise ParameterError(
            f"{chains:,} chains of {draws:,} draws of {d:,} coefficients are more than the "
            f"limit of {_MOST_VALUES:,} values. Ask for fewer; sweeps= runs longer and stores no "
            "more."
        )
