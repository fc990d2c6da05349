"""Whether a PyMC model scores rows as a bound notion does: X times the projected variables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairbayes._base.messages import listed
from fairbayes._fairness.binding import BoundNotion
from fairbayes._fairness.notions import rates_of
from fairbayes._fairness.policy import compares
from fairbayes._losses.traits import Traits
from fairbayes._pymc.derived import Derived
from fairbayes._pymc.own_predictions import AtDraws
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    from pytensor.graph.basic import Apply, Variable

# A score is whatever these build from the variables, up to the first other operation: its link.
_BUILDS_A_SCORE = {
    *("Add", "Sub", "Mul", "TrueDiv", "Neg", "Sum", "CumOp", "Dot", "BatchedDot", "StructuredDot"),
    *("Cast", "Identity", "ViewOp", "DeepCopyOp", "Second", "Alloc", "SpecifyShape", "Squeeze"),
    *("DimShuffle", "Reshape", "Join", "MakeVector", "Einsum", "CheckParameterValue", "Assert"),
    *("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"),
    *("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"),
    *("Index", "Transpose", "Rename", "XReduce", "XTensorFromTensor", "TensorFromXTensor"),
}
# Links that are written with the score's negative, as in 1 / (1 + exp(-score)).
_MIRRORED = {"Exp", "Erfc", "Erfcx", "Softplus"}
_TOLERANCE = 1e-4  # of the largest score: a model may compute in single precision


def check_scores(
    derived: Derived, notions: list[BoundNotion], theta: np.ndarray, *, is_in_order: bool
) -> None:
    """Refuse a notion whose gaps would be those of another predictor than the model's.

    ``is_in_order`` says whether X's columns are surely paired with the right values of ``theta``.
    """
    from fairbayes._pymc.structure import find_terms

    model = derived.model
    terms = find_terms(model)
    outcomes = [term.energy.rows.y for term, _, _ in terms]
    outcomes += [derived.outcomes(rv) for rv in model.observed_RVs]
    ends = [score for _, _, score in terms] + model.observed_RVs
    ends = ends or [*model.potentials, *model.deterministics]
    checked = derived.checked_draws
    scores = []
    for score, mirrored in _scores(derived, ends).items():
        # The second evaluation pairs each theta with another draw of everything else.
        own, mixed = (derived.at(score, checked, others) for others in (checked, checked[::-1]))
        if own is None or mixed is None:
            return
        scores.append((own, mixed, mirrored))
    if not scores:
        return
    for bound in notions:
        rows = bound.rows
        if rows.X.shape[1] != theta.shape[1]:
            continue
        sizes = {len(y) for y in outcomes} or {len(rows)}
        by_row = [score for score in scores if score[0].shape[1] in sizes]
        # A rate depends on the scores' signs alone.
        any_scale = bool(rates_of(bound.notion))
        is_own = not outcomes or any(np.array_equal(y, rows.y) for y in outcomes)
        is_turned = not is_own and any(np.array_equal(1 - y, rows.y) for y in outcomes)
        if is_own or is_turned:
            expected = [rows.scores(theta[checked])]
            if compares(bound.notion) == "predictions":
                _check_link(derived, bound, expected[0])
            if not any_scale:  # An exposure may multiply the prediction instead.
                expected.append(theta[checked] @ rows.X.T)
            agrees = any(
                _same(sign * values, one, any_scale)
                for values, _, mirrored in by_row
                for sign in ((1, -1) if mirrored and any_scale else (-1 if is_turned else 1,))
                for one in expected
            )
        elif not is_in_order:
            raise ParameterError(
                "The posterior's dimensions or labels are not in the model's order, so it is not "
                "known which coefficient each column of X multiplies. Name the columns as the "
                "coefficients are named, or put the posterior back in the model's order."
            )
        else:  # Other rows than the model's: the variables must at least settle its score.
            agrees = any(_same(values, mixed, any_scale) for values, mixed, _ in by_row)
        if not agrees and is_turned:
            raise ParameterError(
                f"{bound!r} takes as positive the rows that the model observed as 0, but a score "
                "above 0 must predict the positive label. Name the other label in positive=, or "
                "pass -X."
            )
        if not agrees and (by_row or outcomes):
            names = [variable.name for variable in derived.projected]
            raise ParameterError(
                f"The model's score is not X times {listed(names)}, so the gaps of {bound!r} would "
                "be those of another predictor. Name in var_names every coefficient of the score, "
                "in the order of X's columns, and pass any fixed part as offset=. For a "
                'coefficient such as sigma * z, project pm.Deterministic("u", sigma * z).'
            )


@np.errstate(over="ignore")
def _check_link(derived: Derived, bound: BoundNotion, scores: np.ndarray) -> None:
    """Refuse a loss whose link is not that of the model's mean, at these ``scores``."""
    from pymc.distributions.moments.means import mean

    draws = derived.before.isel(chain=[0], draw=[0])  # the first of those that are checked
    at = AtDraws(derived.model, draws, derived.projected)
    for means in (at(rv, derived.data, mean) for rv in derived.model.observed_RVs):
        for name, link, predictions in (
            ("squared", "identity", scores),
            ("poisson", "log", np.exp(scores)),
        ):
            is_models = means is not None and _same(predictions[:1], means, any_scale=False)
            if is_models and Traits(bound.loss).link != link:
                raise ParameterError(
                    f"The model's mean has the {link} link, but {bound!r} reads a score as "
                    f'{bound.loss!r} does. Pass loss="{name}" to on().'
                )


def _operation(node: Apply) -> str:
    op = getattr(node.op, "core_op", node.op)
    is_elementwise = type(op).__name__ in ("Elemwise", "XElemwise")
    return type(op.scalar_op if is_elementwise else op).__name__


def _scores(derived: Derived, ends: list[Variable]) -> dict[Variable, bool]:
    """What may be the score beneath ``ends``, and whether its link may have negated it."""
    from pytensor.graph.traversal import applys_between

    built = set(derived.projected)
    found: dict[Variable, bool] = {}
    others = [rv for rv in derived.model.free_RVs if rv not in built]
    nodes = list(applys_between([*built, *others], ends))
    building = [node for node in nodes if _operation(node) in _BUILDS_A_SCORE]
    while more := {
        output for node in building if built.intersection(node.inputs) for output in node.outputs
    }.difference(built):
        built |= more
    for node in nodes:
        name = _operation(node)
        if name not in _BUILDS_A_SCORE and not name.startswith("Shape"):
            found |= dict.fromkeys(built.intersection(node.inputs), name in _MIRRORED)
    return found | dict.fromkeys(built.intersection(ends), False)


def _same(values: np.ndarray, expected: np.ndarray, any_scale: bool) -> bool:
    """Whether each draw's scores agree, or with ``any_scale`` do so up to a positive factor."""
    if values.shape != expected.shape:
        return False
    sizes = [np.abs(one).max(axis=1, keepdims=True) for one in (values, expected)]
    if any_scale:
        values = values * (sizes[1] / np.where(sizes[0] > 0, sizes[0], 1))
    return bool((np.abs(values - expected) <= _TOLERANCE * sizes[1]).all())
