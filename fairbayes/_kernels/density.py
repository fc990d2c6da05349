"""The density base(z) * exp(-rate * energy(z)) that every move targets, in one of three charts.

FLAT    theta = lift @ (1, z). The built-in base is N(0, I) in z.
SPHERE  theta = lift @ unit(z), the stereographic map. A scale-free loss leaves the radius of a
        centred Gaussian prior independent of the direction, so the radius is drawn afterwards.
POLAR   as SPHERE, with ln radius as a last coordinate, for a scale-free loss under another prior.

Group effects add their scales' logarithms and then themselves to any chart, both in units of the
radius and of the scales' half-normal prior. ``lift`` is then for the common coefficients alone.
Those and the scales are a centred Gaussian together, so SPHERE can still leave the radius out.
A scale with a prior of the user's own rules that chart out.

The warp is an argument of its own, so that where it is None, Numba compiles none of its code.

A hook is a Python function that the kernels call for whatever they cannot compute themselves.
It supplies any base but the built-in one, and any energy beyond the table's.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._kernels import scratch as places
from fairbayes._kernels.gap import GapPenalty, gap_energy
from fairbayes._kernels.jit import (
    call_address,
    hot,
    kernel,
    multiply,
    multiply_transposed,
    part,
    squared_norm,
)
from fairbayes._kernels.scales import look_up
from fairbayes._kernels.scratch import OWN, Scratch
from fairbayes._kernels.screen import (
    Screen,
    screen_energy,
    screen_gradient,
    screen_prefix,
    screen_prepare,
)
from fairbayes._kernels.table import (
    GRADIENT_COST,
    LossTable,
    table_energy,
    table_gradient,
    table_prepare,
)
from fairbayes._kernels.warp import Warp

FLAT, SPHERE, POLAR = range(3)
VALUE, GRADIENT = range(2)  # what a hook is asked for
# Modelled nanoseconds before any row is read: for the call, and for each entry of the lift.
CALL_COST, LIFT_COST = 250.0, 1.5


class Density(NamedTuple):
    chart: int
    lift: np.ndarray
    lift_entries: int  # all of them; or, of a FLAT lift, only its first column and its diagonal
    table: LossTable
    screen: Screen
    gap: GapPenalty
    hook_cost: float  # modelled nanoseconds a call; 0 without a hook
    gaussian: bool  # whether the base is the built-in one
    pooled: bool  # whether independent proposals are evaluated ahead, several to a pass


@hot
def place(density: Density, warp: Warp | None, z: np.ndarray, scratch: Scratch) -> float:
    """Set ``scratch.theta`` (at radius 1 on a sphere), and return the chart's own log density."""
    lifted, m = scratch.lifted, density.lift.shape[1] - 1
    square = squared_norm(z, m)
    if density.chart == FLAT:
        lifted[0], stretch = 1.0, 1.0
        log_base = -0.5 * square if density.gaussian else 0.0
    else:
        stretch = 2.0 / (1.0 + square)
        lifted[0] = stretch - 1.0
        log_base = m * np.log(stretch)
    for j in range(m):
        lifted[j + 1] = stretch * z[j]
    if density.lift_entries < density.lift.size:
        for j in range(m):
            scratch.theta[j] = density.lift[j, 0] + density.lift[j, j + 1] * z[j]
    else:
        multiply(density.lift, lifted, scratch.theta)
    scratch.message[places.RADIUS] = 1.0
    if density.chart == POLAR:
        scratch.message[places.RADIUS] = np.exp(z[m])
        log_base += (m + 1) * z[m]
    if warp is not None and len(warp.pivots):
        log_base += _place_effects(warp, density.chart, z, scratch)
    return log_base


@part
def _place_effects(warp: Warp, chart: int, z: np.ndarray, scratch: Scratch) -> float:
    count, first = len(warp.pivots), warp.first
    common = len(scratch.theta) - 1 - len(warp.owners)
    log_base, square, inverse, radius = 0.0, 0.0, 0.0, scratch.message[places.RADIUS]
    for j in range(len(warp.owners)):
        k = warp.owners[j]
        log_scale, effect = z[first + k], z[first + count + j]
        if j == 0 or k != warp.owners[j - 1]:
            inverse = np.exp(-log_scale)
            if warp.tables.spreads[k]:
                log_base += look_up(warp.tables, k, log_scale + np.log(radius))[0]
            else:
                log_base += log_scale + np.log(radius)
                square += np.exp(2.0 * log_scale)
        log_base -= 0.5 * (effect * inverse) ** 2 + log_scale
        scratch.theta[common + j] = warp.width * effect
    if chart == SPHERE:
        return log_base - 0.5 * (common + count) * np.log1p(square)
    return log_base - 0.5 * radius**2 * square


@part
def _push_effects(warp: Warp, chart: int, z: np.ndarray, scratch: Scratch, out: np.ndarray) -> None:
    """The force on the scales and the effects, given ``scratch.gradient`` in theta."""
    count, first = len(warp.pivots), warp.first
    common = len(scratch.theta) - 1 - len(warp.owners)
    square, inverse = 0.0, 0.0
    for k in range(count):
        square += np.exp(2.0 * z[first + k])
    radius = scratch.message[places.RADIUS]
    pressure = (common + count) / (1.0 + square) if chart == SPHERE else radius**2
    for j in range(len(warp.owners)):
        k = warp.owners[j]
        scale, effect = first + k, z[first + count + j]
        if j == 0 or k != warp.owners[j - 1]:
            inverse = np.exp(-2.0 * z[scale])
            out[scale] = 1.0 - pressure / inverse
            if warp.tables.spreads[k]:
                out[scale] = look_up(warp.tables, k, z[scale] + np.log(radius))[1]
            if chart == POLAR:
                out[first - 1] += out[scale]
        out[scale] += effect * effect * inverse - 1.0
        out[first + count + j] = warp.width * scratch.gradient[common + j] - effect * inverse


@hot
def _ask_hook(density: Density, question: int, scratch: Scratch) -> None:
    scratch.message[places.ANSWERED] = 0.0
    if not scratch.status[places.STOP]:
        call_address(scratch.status[places.HOOK], question)
    if not scratch.message[places.ANSWERED]:  # it raised; the caller raises that again
        scratch.status[places.STOP] = 1
    scratch.work[0] += density.hook_cost * (1.0 + question)


@hot
def evaluate(
    density: Density, warp: Warp | None, z: np.ndarray, scratch: Scratch
) -> tuple[float, float]:
    """ln base(z) and energy(z)."""
    log_base, energy = place(density, warp, z, scratch), 0.0
    scratch.work[0] += CALL_COST + LIFT_COST * density.lift_entries
    if density.hook_cost:
        _ask_hook(density, VALUE, scratch)
        log_base += scratch.message[places.LOG_BASE]
        energy = scratch.message[places.ENERGY]
    if not log_base > -np.inf:
        return -np.inf, 0.0
    if len(density.table.y) == 0:
        return log_base, energy
    screen, table, slot, first, prefix = (
        density.screen,
        density.table,
        np.int64(OWN),
        np.int64(0),
        -1,
    )
    if screen.cost:
        screen_prepare(screen, slot, scratch)
        prefix = screen_prefix(screen, slot, 1.0, scratch)
    if prefix >= 0 and prefix * screen.cost < table.cost:
        energy += screen_energy(screen, slot, scratch.theta, first, prefix, scratch)
    else:
        table_prepare(table, slot, scratch)
        energy += table_energy(table, slot, first, len(table.y), scratch)
    if density.gap.scale:
        energy += gap_energy(density.gap, scratch.positives, scratch.rates)
    return log_base, energy


@part
def force(
    density: Density,
    warp: Warp | None,
    z: np.ndarray,
    rate: float,
    width: float,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    """The gradient in z of a smooth surrogate of the log density. It only steers proposals."""
    place(density, warp, z, scratch)
    d, m = len(scratch.hook_gradient), density.lift.shape[1] - 1
    gradient, lifted = scratch.gradient, scratch.lifted
    scratch.work[0] += CALL_COST + 2 * LIFT_COST * density.lift_entries
    screen, table = density.screen, density.table
    if not (screen.cost and screen_gradient(screen, width, GRADIENT_COST * table.cost, scratch)):
        table_gradient(table, width, scratch)
    for i in range(d):
        gradient[i] *= -rate
    if density.hook_cost:
        scratch.message[places.RATE] = rate
        scratch.message[places.ENERGY] = width
        _ask_hook(density, GRADIENT, scratch)
        outward = 0.0
        for i in range(d):
            pull = scratch.message[places.RADIUS] * scratch.hook_gradient[i]
            gradient[i] += pull
            outward += pull * scratch.theta[i]
        if density.chart == POLAR:
            out[m] = outward + m + 1
    if warp is not None and len(warp.pivots):
        _push_effects(warp, density.chart, z, scratch, out)
    if density.lift_entries < density.lift.size:
        for j in range(m):
            lifted[j + 1] = density.lift[j, j + 1] * gradient[j]
    else:
        multiply_transposed(density.lift, gradient, lifted)
    if density.chart == FLAT:
        for j in range(m):
            out[j] = lifted[j + 1] - (z[j] if density.gaussian else 0.0)
        return
    stretch = 2.0 / (1.0 + squared_norm(z, m))
    along = lifted[0]
    for j in range(m):
        along += lifted[j + 1] * z[j]
    for j in range(m):
        out[j] = stretch * (lifted[j + 1] - (stretch * along + m) * z[j])


@kernel
def evaluate_states(
    density: Density, warp: Warp | None, states: np.ndarray, scratch: Scratch
) -> None:
    """Fill in states. A state is a row: the point z, then ln base, then the energy."""
    m = states.shape[1] - 2
    for i in range(len(states)):
        if scratch.status[places.STOP]:
            return
        states[i, m], states[i, m + 1] = evaluate(density, warp, states[i], scratch)
