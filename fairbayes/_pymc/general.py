"""Any PyMC model as a density for the kernels, through compiled PyTensor functions."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import Function, SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import graph_replace
from pytensor.tensor.variable import TensorVariable

from fairbayes._pymc.structure import ValueLayout, find_terms
from fairbayes._sampling.energy import root_mean_square
from fairbayes._sampling.problem import BLUR_ROWS


class GeneralModel:
    """The base is every term but the Gibbs losses, whose rates are part of the energy.

    With ``with_energy=False`` the Gibbs losses are left to a compiled kernel.
    """

    is_theta = True

    def __init__(self, model: pm.Model, *, with_energy: bool) -> None:
        self._start = model.initial_point(0)
        self.layout = layout = ValueLayout(model, self._start)
        self.size = layout.size
        found = find_terms(model)
        tempered = [potential for _, potential, _ in found]
        others = [p for p in model.potentials if not any(p is t for t in tempered)]
        log_base = model.logp(vars=[*model.free_RVs, *model.observed_RVs, *others])
        found = found if with_energy else []
        self.terms = [term for term, _, _ in found]
        scores = model.replace_rvs_by_values([score for _, _, score in found])

        x = pt.dvector("x")
        replacements = dict(zip(model.value_vars, layout.split(x), strict=True))
        self._x, self._replacements = x, replacements
        log_base, *scores = self._of_x([log_base, *scores])
        self._value = _compile([x], [log_base, *scores])
        self._support = None
        if layout.discrete.any():  # checked first, since a discrete value may serve as an index
            discrete = [rv for rv in model.free_RVs if not rv.dtype.startswith("float")]
            self._support = _compile([x], self._of_x([model.logp(vars=discrete)]))
        self._gradient = self._compile_gradient(x, log_base, scores)
        self.has_gradient = self._gradient is not None
        self._draw = _compile_draws(model)
        self.cost = 20_000.0 + sum(
            term.energy.cost + 0.5 * len(term.energy.rows) * min(self.size, 50)
            for term in self.terms
        )

    def _of_x(self, graphs: list[TensorVariable]) -> list[TensorVariable]:
        return list(graph_replace(graphs, self._replacements, strict=False))

    def _compile_gradient(
        self, x: TensorVariable, log_base: TensorVariable, scores: list[TensorVariable]
    ) -> Function | None:
        rough = any(
            t.energy.gap.cells or (t.energy.loss.scale_free and not t.energy.is_step)
            for t in self.terms
        )
        if rough or self.layout.discrete.any():
            return None
        slopes = [pt.dvector() for _ in scores]
        total = log_base + sum((s * slope).sum() for s, slope in zip(scores, slopes, strict=True))
        try:
            gradient = pt.grad(total, x, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError):
            return None
        return _compile([x, *slopes], gradient)

    def value(self, x: np.ndarray) -> tuple[float, float]:
        if self._support is not None and not self._support(x)[0] > -np.inf:
            return -np.inf, 0.0
        log_base, *scores = self._value(x)
        pairs = zip(self.terms, scores, strict=True)
        if not all(np.isfinite(score).all() for score in scores):
            return -np.inf, 0.0
        return float(log_base), sum(t.learning_rate * t.energy.value(s) for t, s in pairs)

    def gradient(self, x: np.ndarray, rate: float, width: float) -> np.ndarray:
        assert self._gradient is not None
        pairs = zip(self.terms, self._value(x)[1:] if self.terms else (), strict=True)
        slopes = [-rate * t.learning_rate * t.energy.slopes(s, width) for t, s in pairs]
        return np.asarray(self._gradient(x, *slopes))

    def step_scores(self, points: np.ndarray) -> np.ndarray | None:
        for index, term in enumerate(self.terms):
            if term.energy.is_step:
                scores = np.array([np.array(self._value(x.copy())[1 + index]) for x in points])
                return (scores / root_mean_square(scores))[
                    :, :: max(1, scores.shape[1] // BLUR_ROWS)
                ]
        return None

    def draw(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, bool]:
        drawn = np.full((count, self.size), np.nan)
        if self._draw is not None:
            function, sources = self._draw
            pm.pytensorf.reseed_rngs(sources, int(rng.integers(2**31)))
            # An improper prior has no draws.
            with suppress(NotImplementedError), np.errstate(all="ignore"):
                drawn = np.array([self.layout.join(function(), rng) for _ in range(count)])
        # A transform such as ``ordered`` narrows the support, and is undefined at most draws.
        defined = np.isfinite(drawn)
        if defined.all(axis=1).mean() > 0.25:
            return drawn, True
        centre = self.layout.join([self._start[name] for name in self.layout.names], rng)
        centre[~np.isfinite(centre)] = 0.0
        return np.where(defined, drawn, centre + rng.uniform(-1, 1, drawn.shape)), False

    def coefficients(self, points: np.ndarray) -> np.ndarray:
        return points


def _compile(
    inputs: list[TensorVariable],
    outputs: TensorVariable | list[TensorVariable],
    *,
    mode: str | None = None,
    random_seed: int | None = None,
) -> Function:
    function = pm.pytensorf.compile(
        inputs, outputs, on_unused_input="ignore", mode=mode, random_seed=random_seed
    )
    function.trust_input = True
    return function


def _compile_draws(model: pm.Model) -> tuple[Function, list[SharedVariable]] | None:
    """A function that draws the value variables from their priors, and its random sources."""
    values = []
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms.get(rv)
        values.append(rv if transform is None else transform.forward(rv, *rv.owner.inputs))
    try:
        function = _compile([], values, mode="FAST_COMPILE", random_seed=0)
    except NotImplementedError:
        return None
    sources = [v for v in function.get_shared() if isinstance(v.get_value(), np.random.Generator)]
    return function, sources
