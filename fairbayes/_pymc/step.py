"""The PyMC step method for models with a ``GibbsLoss``."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, Competence
from pytensor.tensor.variable import TensorVariable

from fairbayes._base import checks, stacks
from fairbayes._base.executors import count_cores
from fairbayes._kernels.compiling import watch_compiling
from fairbayes._pymc.general import GeneralModel
from fairbayes._pymc.structure import (
    ValueLayout,
    check_score,
    find_terms,
    gaussian_prior,
    is_fast,
    read_affine,
)
from fairbayes._sampling.chains import choose_sweeps
from fairbayes._sampling.pilot import tune_ladder
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.target import Target
from fairbayes._sampling.threads import COMPILING, Threads, Worker

_LOG = logging.getLogger("pymc")  # A step is not told of progressbar=, so it speaks as NUTS does.
# A step is built before the size of the run is known. It is tuned for 4 chains of 1000 draws, with
# starts to spare, and for more effective draws than Model.sample, because it cannot run on.
_STARTS, _DRAWS, _ESS = 8, 4000, 3000
# The tuning draws of PyMC tune nothing here and are discarded: they take one sweep in this many.
_TUNING_PARTS = 5


def _check_scores(model: pm.Model) -> None:
    for term, _, score in find_terms(model):
        check_score(model, score, len(term.energy.rows))  # pm.set_data may have changed it


def problem_of(model: pm.Model, layout: ValueLayout) -> Problem:
    """The quickest layout that leaves out no term of the model."""
    _check_scores(model)
    found = find_terms(model)
    affine = read_affine(model, found[0][2], layout) if len(found) == 1 else None
    if affine is None:
        return Problem(None, GeneralModel(model, with_energy=True))
    term = found[0][0]
    rows = replace(term.energy.rows, X=affine[0], offset=affine[1])
    target = Target(rows, term.energy.loss, term.learning_rate, term.penalty)
    prior = gaussian_prior(model) or GeneralModel(model, with_energy=False)
    return Problem(target, prior, at_one_rate=True)


class GibbsLossStep(stacks.ChainHooks, BlockedStep):
    """Updates every variable of the model together, with kernels tuned once by a pilot.

    A chain starts from one of the pilot's end points, not from ``initvals``. Set the work for
    each draw with ``pm.sample(gibbs_loss={"sweeps": 500})``.
    """

    name = "gibbs_loss"
    default_blocked = True
    default_tune_steps = 500
    stats_dtypes_shapes: ClassVar[dict[str, tuple[type, list[int]]]] = {
        "gibbs_energy": (np.float64, []),
        "sweeps": (np.int64, []),
        "scale_free": (np.int64, []),
        **({"tune": (bool, [])} if stacks.reports_tuning() else {}),
    }

    def __init__(
        self,
        vars: Iterable[TensorVariable] | None = None,
        *,
        sweeps: int | None = None,
        model: pm.Model | None = None,
        **ignored: object,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = model.value_vars if vars is None else list(vars)
        self.var_names = [variable.name for variable in self.vars]
        fixed = None if sweeps is None else checks.count("sweeps", sweeps)
        self.layout = ValueLayout(model, model.initial_point(0))
        self.problem = problem_of(model, self.layout)
        # PyMC gives a step no seed until its chain begins. The pilot only tunes, so one will do.
        _LOG.info("Tuning the gibbs_loss step...")
        say_once = cache(lambda: _LOG.info("%s...", COMPILING))
        with (
            Threads(self.problem, count_cores(None)) as threads,
            watch_compiling(lambda _: say_once()),
        ):
            self.tuned = tune_ladder(threads, np.random.default_rng(0), chains=_STARTS)
        self.sweeps = fixed or choose_sweeps(self.tuned, _DRAWS, _ESS)
        self.begin_chain(np.random.default_rng())

    def begin_chain(self, rng: np.random.Generator) -> None:
        self.rng = pm.util.get_random_generator(rng, copy=False)
        self.tune = True
        self._worker: Worker | None = None
        self._values: list[np.ndarray] = []

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[dict]]:
        problem, layout = self.problem, self.layout
        given = [point[name] for name in layout.names]
        if self._worker is None:
            self._worker = Worker(problem)
            self._states = self.tuned.starts[self.rng.integers(len(self.tuned.starts))][None].copy()
        elif not all(map(np.array_equal, given, self._values)):  # another step has moved it
            z = problem.to_chart(layout.join(given, self.rng)[None])
            self._states[0, -1] = self._worker.evaluate(z)[0]
        sweeps = -(-self.sweeps // _TUNING_PARTS) if self.tune else self.sweeps
        self._worker.advance(self.tuned.ladder, self._states, self.rng, sweeps)
        state = self._states[0, -1]
        self._values = layout.split(problem.to_theta(state[:-2], self.rng))
        stats = {
            "gibbs_energy": problem.rate * state[-1],
            "sweeps": sweeps,
            "scale_free": int(problem.scale_free),
        }
        if "tune" in self.stats_dtypes_shapes:
            stats["tune"] = self.tune
        moved = {name: value.copy() for name, value in zip(layout.names, self._values, strict=True)}
        return {**point, **moved}, [stats]

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool) -> Competence:
        wish = getattr(var.tag, "fairbayes_step", None)
        if wish == "if fast":  # a smooth loss in any other model suits NUTS
            model = pm.Model.get_context(error_if_none=False)
            if model is None or var not in model.free_RVs:
                wish = "needed" if var.tag.fairbayes_was_fast else None
            elif is_fast(model):
                wish = "needed"
            elif model.root.data_vars and var is model.free_RVs[0]:
                _check_scores(model.root)  # nutpie would hide the graph's own error
        return Competence.IDEAL if wish == "needed" else Competence.INCOMPATIBLE


pm.step_methods.STEP_METHODS.append(GibbsLossStep)
