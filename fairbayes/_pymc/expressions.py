"""The energy as a PyTensor expression, so that the model's own log density is the real one."""

from __future__ import annotations

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import undefined_grad
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor.variable import TensorVariable

from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import Maths
from fairbayes._losses.traits import Traits
from fairbayes._sampling.energy import RowEnergy

_PYTENSOR = Maths(pt.maximum, pt.minimum, pt.neq, pt.exp, pt.softplus)


def energy_expression(energy: RowEnergy, score: TensorVariable) -> TensorVariable:
    rows, gap = energy.rows, energy.gap
    if energy.is_step or gap.cells:
        # The gradient would be 0 or misleading. Having none keeps NUTS away, whatever else fails.
        score = undefined_grad(score)
    formula = Traits(energy.loss).formula
    each = formula(_PYTENSOR, score, rows.y) if formula else _OwnLoss(energy.loss, rows.y)(score)
    total = pt.sum(rows.weights * each)
    if not gap.cells:
        return total
    positives = pt.inc_subtensor(pt.zeros(gap.cells)[energy.cells], rows.weights * (score > 0))
    rates = gap.base + (gap.slopes * positives.reshape((-1, 2))[gap.groups]).sum(axis=-1)
    if gap.by_range:
        return total + gap.scale * (rates.max(axis=1) - rates.min(axis=1)).sum()
    return total + gap.scale * abs(rates - rates.mean(axis=1, keepdims=True)).mean(axis=1).sum()


class _OwnLoss(Op):
    """A user's NumPy loss, or its derivative."""

    def __init__(self, loss: Loss, y: np.ndarray, derivative: bool = False) -> None:
        self.loss, self.y, self.derivative = loss, y, derivative

    def make_node(self, score: TensorVariable) -> Apply:
        return Apply(self, [pt.as_tensor(score)], [pt.dvector()])

    def perform(
        self, node: Apply, inputs: list[np.ndarray], outputs: list[list[np.ndarray | None]]
    ) -> None:
        function = self.loss.derivative if self.derivative else self.loss
        outputs[0][0] = np.array(function(inputs[0], self.y), np.float64)

    def pullback(
        self,
        inputs: list[TensorVariable],
        outputs: list[TensorVariable],
        cotangents: list[TensorVariable],
    ) -> list[TensorVariable]:
        if self.derivative or self.loss.scale_free:
            raise NotImplementedError
        return [cotangents[0] * _OwnLoss(self.loss, self.y, True)(inputs[0])]

    def L_op(
        self,
        inputs: list[TensorVariable],
        outputs: list[TensorVariable],
        cotangents: list[TensorVariable],
    ) -> list[TensorVariable]:
        return self.pullback(inputs, outputs, cotangents)
