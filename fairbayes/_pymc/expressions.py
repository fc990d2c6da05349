"""The energy as a PyTensor expression, so that the model's own log density is the real one."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import undefined_grad
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy.special import xlogy

from fairbayes import losses
from fairbayes._sampling.energy import RowEnergy


def energy_expression(energy: RowEnergy, score: Any) -> Any:
    rows, gap = energy.rows, energy.gap
    if energy.is_step or gap.cells:
        # The gradient would be 0 or misleading. Having none keeps NUTS away, whatever else fails.
        score = undefined_grad(score)
    total = pt.sum(rows.weights * _losses(energy.loss, score, rows.y))
    if not gap.cells:
        return total
    positives = pt.inc_subtensor(pt.zeros(gap.cells)[energy.cells], rows.weights * (score > 0))
    rates = gap.base + (gap.slopes * positives.reshape((-1, 2))[gap.groups]).sum(axis=-1)
    if gap.by_range:
        return total + gap.scale * (rates.max(axis=1) - rates.min(axis=1)).sum()
    return total + gap.scale * abs(rates - rates.mean(axis=1, keepdims=True)).mean(axis=1).sum()


def _losses(loss: Any, score: Any, y: np.ndarray) -> Any:
    residual, against = pt.as_tensor(y) - score, score * (1 - 2 * y)
    match losses._builtin_name(loss):
        case "zero_one":
            return pt.neq(score > 0, y > 0) * loss._cost(y)
        case "logistic":
            return pt.softplus(against) * loss._cost(y)
        case "hinge":
            return pt.maximum(0, 1 + against) * loss._cost(y)
        case "squared":
            return residual**2
        case "absolute":
            return abs(residual)
        case "pinball":
            return pt.maximum(loss.quantile * residual, (loss.quantile - 1) * residual)
        case "huber":
            inner = pt.minimum(abs(residual), loss.delta)
            return inner * (abs(residual) - inner / 2)
        case "poisson":
            return 2 * (pt.exp(score) - score * y + (xlogy(y, y) - y))
    return _OwnLoss(loss, y)(score)


class _OwnLoss(Op):
    """A user's NumPy loss, or its derivative."""

    def __init__(self, loss: losses.Loss, y: np.ndarray, derivative: bool = False) -> None:
        self.loss, self.y, self.derivative = loss, y, derivative

    def make_node(self, score: Any) -> Apply:
        return Apply(self, [pt.as_tensor(score)], [pt.dvector()])

    def perform(self, node: Apply, inputs: list[np.ndarray], outputs: list[list[Any]]) -> None:
        function = self.loss.derivative if self.derivative else self.loss
        outputs[0][0] = np.array(function(inputs[0], self.y), np.float64)

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        if self.derivative or self.loss.scale_free:
            raise NotImplementedError
        return [cotangents[0] * _OwnLoss(self.loss, self.y, True)(inputs[0])]

    def L_op(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return self.pullback(inputs, outputs, cotangents)
