"""A target and its prior, laid out for the kernels."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from fairbayes._kernels.density import CALL_COST, FLAT, LIFT_COST, POLAR, SPHERE, Density
from fairbayes._kernels.gap import build_gap, no_gap
from fairbayes._kernels.packed import Packed
from fairbayes._kernels.scratch import MOST_POOLED_PATTERNS, Scratch, make_scratch
from fairbayes._kernels.screen import Screen, build_screen, merge_rows, no_screen
from fairbayes._kernels.table import CACHE, build_table, no_table
from fairbayes._kernels.warp import Warp, build_warp, no_warp, warp_points
from fairbayes._losses.builtin import row_costs
from fairbayes._losses.traits import Traits
from fairbayes._sampling.costs import BUDGET, BUDGET_PASSES
from fairbayes._sampling.effects import Approximation, find_modes, mode_log_odds
from fairbayes._sampling.energy import RowEnergy, is_scale_free
from fairbayes._sampling.modes import SPARSE_SIZE, find_mode, sparse_warp
from fairbayes._sampling.optimum import Optimum, minimise, thinned
from fairbayes._sampling.target import Gaussian, Hierarchy, Prior, Target

# A blur's width needs only a rough spread, so it is taken from about this many points and rows.
BLUR_POINTS = 48
BLUR_ROWS = 1000
# The blur, as a share of the scores' spread. Wider gives a smoother force, but a less true one.
_BLUR_SHARE = 0.2
# The lesser of two modes is ignored if it trails by so much in logarithms: the bounds that weigh
# them can be out by several.
DECISIVE_LOG_ODDS = 10
# A Gaussian's median and one deviation either side. Quantiles exist for heavy tails too.
SPREAD_QUANTILES = (0.16, 0.5, 0.84)
# Draws that estimate a distribution's spread. More are steadier, and slower to screen.
SKETCH_DRAWS = 200


def _surrogate_rows(coefficients: int) -> int:
    """The surrogate only places the chart and the start, so a subsample will do."""
    return max(4000, 700 * coefficients)


def _boundary_rows(rows: int) -> int:
    """The rows nearest the boundary, the ones that flip, and enough of them for a median."""
    return max(5, rows // 20)


class Problem:
    """Holds the kernels' :class:`Density`, and maps between its chart and theta.

    Without a target, ``base`` is a whole :class:`General` model and the rate to reach is 1.
    With group effects, ``base`` is the prior of the first ``common`` coefficients, and a whole
    parameter is theta followed by the scales. ``at_one_rate`` allows a layout that suits only the
    target's own rate and weights.
    """

    def __init__(
        self,
        target: Target | None,
        prior: Prior,
        *,
        reweightable: bool = False,
        at_one_rate: bool = False,
    ) -> None:
        self.hierarchy = prior if isinstance(prior, Hierarchy) else None
        base = prior.common if isinstance(prior, Hierarchy) else prior
        owners = prior.owners if isinstance(prior, Hierarchy) else np.zeros(0, int)
        self.target, self.base = target, base
        self.gaussian = base if isinstance(base, Gaussian) else None
        self.general = None if isinstance(base, Gaussian) else base
        self.common = len(base.mean) if isinstance(base, Gaussian) else base.size
        self.d, self.n_scales = self.common + len(owners), len(set(owners))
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
        self.size = self.d + self.n_scales - (chart == SPHERE)
        sparse = self._sparse_warp() if at_one_rate else None
        self.warp = sparse or no_warp(self.size)
        if self.hierarchy is not None:
            self.warp = self._choose_warp(chart, lift)
        self.density = Density(
            chart,
            lift,
            2 * self.d if sparse else lift.size,
            table,
            no_screen(),
            gap,
            float(hook_cost),
            self.general is None,
            False,
        )
        self._use(no_screen())
        self.has_gradient = not (target is not None and target.penalised) and (
            self.general is None or self.general.has_gradient
        )
        if self.python_energy is not None and (self.scale_free or not direct):
            self.has_gradient = False

    @property
    def cost(self) -> float:
        """Modelled nanoseconds for one evaluation that reads every row."""
        density = self.density
        overhead = CALL_COST + LIFT_COST * density.lift_entries
        return overhead + density.table.cost + density.hook_cost + self.warp.cost

    @property
    def budget(self) -> float:
        """The modelled nanoseconds, over all chains, that the default settings may spend."""
        return max(BUDGET, BUDGET_PASSES * self.cost)

    @property
    def is_warped(self) -> bool:
        return len(self.warp.order) > 0

    def make_scratch(self) -> Scratch:
        density = self.density
        patterns, factor = len(density.table.starts) - 1, len(self.warp.curvature)
        return make_scratch(self.d, self.size, patterns, density.gap.cells, self.n_scales, factor)

    def _choose_chart(self) -> tuple[int, np.ndarray]:
        p = self.common
        prior = self.gaussian or Gaussian.standard(p)
        flat = FLAT, np.column_stack([prior.mean, prior.root])
        if self.target is None or not self.scale_free or p < 2 or prior.mean.any():
            return flat
        if self.general is not None and not self.target.rows.X[:, :p].any(axis=0).all():
            return flat  # some variables, such as hyperparameters, are no part of the direction
        if self.general is None and self.hierarchy is not None and self.hierarchy.scales.own:
            return flat  # the radius is then not independent of the direction
        # The chart is best near its pole, so the pole goes where a logistic fit points.
        pole = np.linalg.solve(prior.root, self.surrogate_fit.theta[:p])
        axes = np.linalg.qr(pole[:, None], mode="complete")[0]
        lift = np.ascontiguousarray(prior.root @ (axes if axes[:, 0] @ pole >= 0 else -axes))
        return SPHERE if self.general is None else POLAR, lift

    @cached_property
    def surrogate_fit(self) -> Optimum:
        """A smooth fit that lies near a scale-free loss's best direction."""
        assert self.target is not None
        if self.hierarchy is not None:
            return Optimum(self.approximation.theta, self.approximation.hessian)
        rows, loss = self.target.rows, self.target.loss
        some = replace(thinned(rows, _surrogate_rows(self.d)), offset=None)
        precision = (self.gaussian or Gaussian.standard(self.d)).precision
        return minimise(some, Traits(loss).surrogate, 1.0, np.zeros(self.d), precision)

    @property
    def surrogate_point(self) -> np.ndarray:
        """The surrogate, in the chart."""
        scales = self.warp.width * self.approximation.scales if self.n_scales else []
        return self.to_chart(np.concatenate([self.surrogate_fit.theta, scales])[None])[0]

    @cached_property
    def approximation(self) -> Approximation:
        """Of a posterior with group effects; for a scale-free loss, of its surrogate's."""
        return self._modes[0].widened()

    @property
    def mode_log_odds(self) -> float:
        """Of the scales' heaviest mode, against any other that is known."""
        return np.inf if self.hierarchy is None else mode_log_odds(self._modes)

    @cached_property
    def _modes(self) -> list[Approximation]:
        """What each start settles on, the heaviest first."""
        assert self.target is not None and self.hierarchy is not None
        rows, loss, rate = self.target.rows, self.target.loss, self.rate
        if self.scale_free:
            rows, loss, rate = replace(rows, offset=None), Traits(loss).surrogate, 1.0
            common = replace(
                self.gaussian or Gaussian.standard(self.common), mean=np.zeros(self.common)
            )
        else:
            common = self.gaussian or self.sketch(np.random.default_rng(0))
        return find_modes(rows, loss, rate, replace(self.hierarchy, common=common))

    def sketch(self, rng: np.random.Generator) -> Gaussian:
        """Independent normals that approximate a general prior."""
        assert self.general is not None
        theta = self.general.draw(rng, SKETCH_DRAWS)[0]
        low, middle, high = np.quantile(theta, SPREAD_QUANTILES, axis=0)
        return Gaussian(middle, np.diag((high - low) / 2 + 1e-12))

    def _choose_warp(self, chart: int, lift: np.ndarray) -> Warp:
        """The approximation's quadratic, carried into the chart."""
        near, p = self.approximation, self.common
        width, tables = near.prior.width, near.prior.scales.tables
        across, effects, radius = lift[:, 1:], near.theta[p:] / width, 1.0
        if chart == FLAT:
            centre = np.linalg.solve(across, near.theta[:p] - lift[:, 0])
            prior = np.diag(across.T @ near.common.precision @ across)
            # A loss that ignores the radius is nowhere near quadratic in a flat chart.
            share = 0.0 if self.scale_free else 1.0
        else:
            # The surrogate lies on the pole, where theta is about radius * lift @ (1, 2z). Near the
            # boundary, the 0-1 risk curves half as much as the logistic one.
            radius = float(np.linalg.norm(np.linalg.solve(lift, near.theta[:p]))) or 1.0
            across = np.column_stack([2 * across, np.zeros((p, int(chart == POLAR)))])
            centre, share = np.zeros(across.shape[1]), 0.5
            prior = np.full(len(centre), 2.0 * (p - 1))
        slopes = radius * block_diag(across, width * np.eye(len(effects)))
        curvature = share * slopes.T @ near.hessian @ slopes
        pull = curvature @ np.r_[centre, effects / radius] - share * near.gradient @ slopes
        pivots = np.log(near.scales / radius)
        warp = build_warp(near.prior.owners, width, pivots, curvature, pull, prior)
        return warp._replace(tables=tables)

    @cached_property
    def mode(self) -> Optimum:
        """Of a convex loss under a Gaussian prior."""
        assert self.target is not None and self.gaussian is not None
        return find_mode(self.target, self.gaussian)

    def _sparse_warp(self) -> Warp | None:
        target, prior = self.target, self.gaussian
        if target is None or prior is None or self.hierarchy is not None or target.penalised:
            return None
        is_diagonal = np.array_equal(prior.root, np.diag(np.diag(prior.root)))
        if not (self.is_convex and is_diagonal and self.d >= SPARSE_SIZE):
            return None
        return sparse_warp(self.mode, self.rate, prior)

    def warped(self, rate: float, y: np.ndarray) -> np.ndarray:
        """Points of the chart, from the coordinates that a rung at this rate is fitted in."""
        return self._warp(rate, y, undo=False)[0]

    def unwarped(self, rate: float, z: np.ndarray) -> np.ndarray:
        return self._warp(rate, z, undo=True)[0]

    def log_stretch(self, rate: float, z: np.ndarray) -> float:
        """The logarithm of the warp's Jacobian, on average over some points of the chart."""
        return float(np.mean(self._warp(rate, z, undo=True)[1]))

    def _warp(self, rate: float, x: np.ndarray, *, undo: bool) -> tuple[np.ndarray, np.ndarray]:
        if not self.is_warped:
            return x, np.zeros(1)
        points = np.array(x.reshape(-1, self.size), order="C")
        warp, scratch = Packed(self.warp), Packed(self.make_scratch())
        logs = warp_points(warp, float(rate), points, undo, scratch)
        return points.reshape(x.shape), logs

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
        # A pool calls no hook, keeps no counts by cell, and is not warped.
        pooled = is_large and not (density.hook_cost or density.gap.cells or self.is_warped)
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
        lift, warp = self.density.lift, self.warp
        x, effects = z[..., : lift.shape[1] - 1], z[..., warp.first + self.n_scales :]
        if self.density.chart == FLAT:
            common = lift[:, 0] + x @ lift[:, 1:].T
        else:
            stretch = 2 / (1 + (x**2).sum(axis=-1, keepdims=True))
            common = np.concatenate([stretch - 1, stretch * x], axis=-1) @ lift.T
        return np.concatenate([common, warp.width * effects], axis=-1)

    def to_theta(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The parameter for points of the chart, with an exact draw of a radius left out."""
        warp = self.warp
        scales = np.exp(z[..., warp.first : warp.first + self.n_scales])
        whole = np.concatenate([self.lifted(z), warp.width * scales], axis=-1)
        if self.density.chart == SPHERE:
            squares = rng.chisquare(self.common + self.n_scales, (*z.shape[:-1], 1))
            return whole * np.sqrt(squares / (1 + (scales**2).sum(axis=-1, keepdims=True)))
        return whole * (np.exp(z[..., warp.first - 1, None]) if self.density.chart == POLAR else 1)

    def to_chart(self, theta: np.ndarray) -> np.ndarray:
        """The points of the chart for a stack of parameters."""
        lift, unit = self.density.lift, np.array(self.warp.width)
        common, effects, scales = np.split(theta, [self.common, self.d], axis=1)
        if self.density.chart == FLAT:
            z = np.linalg.solve(lift[:, 1:], (common - lift[:, 0]).T).T
        else:
            white = np.linalg.solve(lift, common.T).T
            radius = np.linalg.norm(white, axis=1, keepdims=True)
            z, unit = white[:, 1:] / (radius + white[:, :1]), unit * radius
            z = z if self.density.chart == SPHERE else np.column_stack([z, np.log(radius)])
        return np.column_stack([z, np.log(scales / unit), effects / unit])

    def draw_base(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, bool]:
        """Points of the chart, and whether they are exact draws from the prior."""
        theta, exact = (self.hierarchy or self.base).draw(rng, count)
        return self.to_chart(theta), exact

    def blur_width(self, z: np.ndarray) -> float:
        """How far to blur a 0-1 step for the force: by the score's spread near the boundary."""
        z = z[:: max(1, len(z) // BLUR_POINTS)]
        if not self.has_gradient:
            return 1.0
        if self.target is None:
            assert self.general is not None
            scores = self.general.step_scores(z[::2])
        elif self.is_step:
            rows = self.target.rows
            stride = max(1, len(rows) // BLUR_ROWS)
            scores = rows.take(slice(None, None, stride)).scores(self.lifted(z))
        else:
            scores = None
        if scores is None:
            return 1.0
        spread = scores.std(axis=0) + 1e-300
        order = np.argsort(np.abs(scores.mean(axis=0)) / spread)
        nearest = order[: _boundary_rows(len(spread))]
        return float(_BLUR_SHARE * np.median(spread[nearest]))
