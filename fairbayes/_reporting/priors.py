"""A prior in words: its values, the coefficients that they are for, and their scale."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fairbayes._design.design import Design, Part

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable


# PyMC keeps the scale of these, which a reader would take for the rate that .dist() asks for.
_ENDS_IN_A_SCALE = ("Gamma", "Exponential")
_MOST_VALUES = 400  # of an array that is written out whole
_MOST_NAMES = 12


def by_coefficient(prior: TensorVariable, design: Design) -> str:
    """A user's prior, with the values of its parameters and the coefficients that they are for."""
    from pytensor.tensor.random.op import RandomVariable

    from fairbayes._pymc.structure import value_of

    op, names = prior.owner.op, design.names[: design.n_common]
    if not isinstance(op, RandomVariable) or op.ndim_supp or any(op.ndims_params):
        return f"{_written(prior)} for {_some(names)}" if prior.ndim else _written(prior)
    values = [np.broadcast_to(value_of(one), len(names)) for one in _parameters(prior)]
    sharing: dict[str, list[str]] = {}
    for j, name in enumerate(names):
        sharing.setdefault(_call(prior, [_numbers(one[j]) for one in values]), []).append(name)
    if len(sharing) == 1:
        return next(iter(sharing))
    commonest = max(sharing, key=lambda text: len(sharing[text]))
    if len(sharing[commonest]) > _MOST_NAMES:
        sharing[commonest] = [f"the other {len(sharing.pop(commonest)):,}"]
    return "; ".join(f"{text} for {', '.join(own)}" for text, own in sharing.items())


def _written(variable: TensorVariable) -> str:
    """A distribution, or one of its parameters, which may be a distribution too."""
    from pymc.logprob.abstract import MeasurableOp

    from fairbayes._pymc.structure import is_fixed, value_of

    if is_fixed(variable):
        return _numbers(value_of(variable))
    parts = [_written(one) for one in _parameters(variable)]
    if isinstance(variable.owner.op, MeasurableOp):
        return _call(variable, parts)
    return parts[0] if len(parts) == 1 and variable.ndim else f"f({', '.join(parts)})"


def _parameters(variable: TensorVariable) -> list[TensorVariable]:
    from pytensor.tensor import TensorType
    from pytensor.tensor.random.op import RandomVariable

    node = variable.owner
    # A truncated distribution has its base's inputs, and then its limits.
    base = getattr(node.op, "base_rv_op", None)
    op = base if isinstance(base, RandomVariable) else node.op
    is_declared = hasattr(op, "dist_params") and op.signature is not None
    inputs = op.dist_params(node) if is_declared else node.inputs
    return [one for one in inputs if isinstance(one.type, TensorType)]


def _call(distribution: TensorVariable, parameters: list[str]) -> str:
    from pymc.printing import str_for_dist

    name = str_for_dist(distribution, include_params=False).rpartition(" ~ ")[2]
    if name in _ENDS_IN_A_SCALE:
        parameters = [*parameters[:-1], f"scale={parameters[-1]}"]
    return f"{name}({', '.join(parameters)})"


def _numbers(values: np.ndarray) -> str:
    text = np.array2string(
        np.squeeze(values), separator=", ", formatter={"all": "{:g}".format}, threshold=_MOST_VALUES
    )
    return " ".join(text.split())


def describe_prior(words: str | None, design: Design) -> str:
    """:func:`choose_prior`'s description, with the units of the predictors that it is for."""

    def standardised(name: str, part: Part) -> str:
        sign = "-" if part.centre > 0 else "+"
        centred = f"({name} {sign} {abs(part.centre):.4g})" if part.centre else name
        return f"{centred} / {part.scale:.4g}"

    changed = [
        standardised(
            column.name if len(column.parts) == 1 else design.factors[part.factor].name, part
        )
        for column in design.columns[: design.n_common]
        for part in column.parts
        if (part.centre, part.scale) != (0, 1)
    ]
    scale = "on the standardised scale" if changed else "in the predictors' own units"
    if words is None:
        return f"N(0, I), {scale}"
    return f"{words}; {scale}" + (f" of {_some(list(dict.fromkeys(changed)))}" if changed else "")


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
