"""A target and its prior, laid out for the kernels."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np

from fairbayes._kernels.density import FLAT, POLAR, SPHERE, Density
from fairbayes._kernels.distinct import readonly
from fairbayes._kernels.gap import build_gap, no_gap
from fairbayes._kernels.scratch import MOST_POOLED_PATTERNS
from fairbayes._kernels.screen import Screen, build_screen, merge_rows, no_screen
from fairbayes._kernels.table import CACHE, build_table, no_table
from fairbayes._losses.builtin import row_costs
from fairbayes._losses.traits import Traits
from fairbayes._sampling import tuning
from fairbayes._sampling.energy import RowEnergy, is_scale_free
from fairbayes._sampling.newton import Optimum, minimise, thinned
from fairbayes._sampling.target import Gaussian, General, Target

_Value = TypeVar("_Value")


def as_compiled(value: _Value) -> _Value:
    """A kernel's argument, with every array writable again.

    Travel between processes can change that flag, and numba would compile anew for it.
    """
    if isinstance(value, tuple):
        return type(value)(*map(as_compiled, value))
    if isinstance(value, np.ndarray):
        return cast(_Value, np.require(value, requirements=["C", "W", "A"]))
    return value


class Problem:
    """Holds the kernels' :class:`Density`, and maps between its chart and theta.

    Without a target, ``base`` is a whole :class:`General` model and the rate to reach is 1.
    """

    def __init__(
        self, target: Target | None, base: Gaussian | General, *, reweightable: bool = False
    ) -> None:
        self.target, self.base = target, base
        self.gaussian = base if isinstance(base, Gaussian) else None
        self.general = None if isinstance(base, Gaussian) else base
        self.d = d = len(base.mean) if isinstance(base, Gaussian) else base.size
        self.rate = 1.0 if target is None else target.learning_rate
        self.is_step = self.is_convex = self.scale_free = False
        direct = self.general is None or self.general.is_theta
        if target is not None and direct:
            traits = Traits(target.loss)
            self.is_step, self.is_convex = traits.is_step, traits.is_convex
            self.scale_free = is_scale_free(target.loss, target.rows)
        self.compiled = self.is_step or self.is_convex
        self.python_energy = None if target is None or self.compiled else RowEnergy.of(target)

        table, gap, self._merged = no_table(), no_gap(), None
        if target is not None and self.compiled:
            rows, loss = target.rows, target.loss
            gap = build_gap(rows, target.penalty)
            table = build_table(rows, loss, gap.cells > 0)
            if self.is_step:
                costs = row_costs(Traits(loss).costs, rows.y)
                self._merged = merge_rows(rows, costs, gap.cells, reweightable)
        hook_cost = sum(part.cost for part in (self.general, self.python_energy) if part)
        chart, lift = self._choose_chart()
        self.density = Density(
            chart, lift, table, no_screen(), gap, float(hook_cost), self.general is None, False
        )
        self._use(no_screen())
        self.size = d - (chart == SPHERE)
        self.has_gradient = not (target is not None and target.penalised) and (
            self.general is None or self.general.has_gradient
        )
        if self.python_energy is not None and (self.scale_free or not direct):
            self.has_gradient = False

    def __copy__(self) -> Problem:
        other = object.__new__(Problem)
        other.__dict__.update(self.__dict__)
        return other

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        density = as_compiled(self.density)
        screen = density.screen._replace(
            X=readonly(density.screen.X), offset=readonly(density.screen.offset)
        )
        self.density = density._replace(screen=screen)

    @property
    def cost(self) -> float:
        """Modelled nanoseconds for one evaluation that reads every row."""
        density = self.density
        overhead = tuning.CALL_COST + tuning.LIFT_COST * density.lift.size
        return overhead + density.table.cost + density.hook_cost

    def _choose_chart(self) -> tuple[int, np.ndarray]:
        prior = self.gaussian or Gaussian.standard(self.d)
        flat = FLAT, np.column_stack([prior.mean, prior.root])
        if self.target is None or not self.scale_free or self.d == 1 or prior.mean.any():
            return flat
        if self.general is not None and not self.target.rows.X.any(axis=0).all():
            return flat  # some variables, such as hyperparameters, are no part of the direction
        # The chart is best near its pole, so the pole goes where a logistic fit points.
        pole = np.linalg.solve(prior.root, self.guide.theta)
        axes = np.linalg.qr(pole[:, None], mode="complete")[0]
        lift = np.ascontiguousarray(prior.root @ (axes if axes[:, 0] @ pole >= 0 else -axes))
        return SPHERE if self.general is None else POLAR, lift

    @cached_property
    def guide(self) -> Optimum:
        """A smooth fit that lies near a scale-free loss's best direction."""
        assert self.target is not None
        rows, loss = self.target.rows, self.target.loss
        some = replace(thinned(rows, tuning.guide_rows(self.d)), offset=None)
        precision = (self.gaussian or Gaussian.standard(self.d)).precision
        return minimise(some, Traits(loss).surrogate, 1.0, np.zeros(self.d), precision)

    def focus(self, points: np.ndarray) -> None:
        """Make the 0-1 count quick near these points of the chart. Its values do not change."""
        if self.target is not None and self._merged is not None and len(self._merged.source):
            self._use(no_screen())  # frees the old one first
            self._use(build_screen(self.target.rows, self._merged, self.lifted(points)))

    def _use(self, screen: Screen) -> None:
        """Take this screen, and pool proposals if the rows that they read outgrow the cache."""
        density, table = self.density, self.density.table
        size = table.dense.nbytes * (len(table.starts) <= MOST_POOLED_PATTERNS)
        is_large = (screen.tiles.nbytes if screen.cost else size) > CACHE
        # A pool calls no hook, and keeps no counts by cell.
        pooled = is_large and not (density.hook_cost or density.gap.cells)
        self.density = density._replace(screen=screen, pooled=pooled)

    def reweighted(self, weights: np.ndarray) -> Problem:
        """The problem with other frequency weights, up to a constant in the energy.

        It must be ``reweightable``, with distinct rows of positive weight and no penalty.
        """
        assert self.target is not None
        other, density, ratios = copy(self), self.density, weights / self.target.rows.weights
        table, screen = density.table, density.screen
        table = table._replace(
            weights=table.weights * ratios[table.source], levels=0 * table.levels
        )
        if screen.cost:
            changes = screen.changes * ratios[screen.source]
            # A row is wrong at the centre exactly when flipping it would lower the errors.
            screen = screen._replace(changes=changes, errors=-float(changes[changes < 0].sum()))
        other.density = density._replace(table=table, screen=screen)
        if self.python_energy is not None:
            other.python_energy = copy(self.python_energy)
            other.python_energy.rows = replace(self.target.rows, weights=weights)
        return other

    def lifted(self, z: np.ndarray) -> np.ndarray:
        """theta for points of the chart, at radius 1 on a sphere."""
        lift = self.density.lift
        if self.density.chart == FLAT:
            return lift[:, 0] + z @ lift[:, 1:].T
        z = z[..., : self.d - 1]
        stretch = 2 / (1 + (z**2).sum(axis=-1, keepdims=True))
        return np.concatenate([stretch - 1, stretch * z], axis=-1) @ lift.T

    def to_theta(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """theta for points of the chart, with an exact draw of the radius where it was left out."""
        if self.density.chart == SPHERE:
            return self.lifted(z) * np.sqrt(rng.chisquare(self.d, (*z.shape[:-1], 1)))
        return self.lifted(z) * (np.exp(z[..., -1:]) if self.density.chart == POLAR else 1)

    def to_chart(self, theta: np.ndarray) -> np.ndarray:
        """The points of the chart for a stack of thetas."""
        lift = self.density.lift
        if self.density.chart == FLAT:
            return np.linalg.solve(lift[:, 1:], (theta - lift[:, 0]).T).T
        white = np.linalg.solve(lift, theta.T).T
        radius = np.linalg.norm(white, axis=1, keepdims=True)
        z = white[:, 1:] / (radius + white[:, :1])
        return z if self.density.chart == SPHERE else np.column_stack([z, np.log(radius)])

    def draw_base(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, bool]:
        """Points of the chart, and whether they are exact draws from the base."""
        if isinstance(self.base, Gaussian):
            theta = self.base.mean + rng.standard_normal((count, self.d)) @ self.base.root.T
            return self.to_chart(theta), True
        theta, exact = self.base.draw(rng, count)
        return self.to_chart(theta), exact

    def blur_width(self, z: np.ndarray) -> float:
        """How far to blur a 0-1 step for the force: by the score's spread near the boundary."""
        z = z[:: max(1, len(z) // tuning.BLUR_POINTS)]
        if not self.has_gradient:
            return 1.0
        if self.target is None:
            assert self.general is not None
            scores = self.general.step_scores(z[::2])
        elif self.is_step:
            rows = self.target.rows
            stride = max(1, len(rows) // tuning.BLUR_ROWS)
            scores = rows.take(slice(None, None, stride)).scores(self.lifted(z))
        else:
            scores = None
        if scores is None:
            return 1.0
        spread = scores.std(axis=0) + 1e-300
        order = np.argsort(np.abs(scores.mean(axis=0)) / spread)
        nearest = order[: tuning.boundary_rows(len(spread))]
        return float(tuning.BLUR_SHARE * np.median(spread[nearest]))
