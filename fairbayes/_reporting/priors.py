"""A prior in words: its values, the coefficients that they are for, and their scale."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairbayes._design.design import Design, Part
from fairbayes._design.terms import columns_by_term

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

    from fairbayes._sampling.target import Gaussian


# PyMC keeps the scale of these, which a reader would take for the rate that .dist() asks for.
_ENDS_IN_A_SCALE = ("Gamma", "Exponential")
_MOST_VALUES = 400  # of an array that is written out whole
_MOST_NAMES = 12
_ROUNDING = 1e-12  # A predictor that is centred already has a mean of about this many deviations.


def by_coefficient(prior: TensorVariable, names: list[str]) -> str:
    """A user's prior, with the values of its parameters and the coefficients that they are for."""
    if not _is_separate(prior):
        return f"{_written(prior)} for {_some(names)}" if prior.ndim else _written(prior)
    sharing: dict[str, list[str]] = {}
    for name, words in zip(names, for_each(prior, len(names)), strict=True):
        sharing.setdefault(words, []).append(name)
    if len(sharing) == 1:
        return next(iter(sharing))
    commonest = max(sharing, key=lambda text: len(sharing[text]))
    if len(sharing[commonest]) > _MOST_NAMES:
        sharing[commonest] = [f"the other {len(sharing.pop(commonest)):,}"]
    return "; ".join(f"{text} for {', '.join(own)}" for text, own in sharing.items())


def for_each(prior: TensorVariable, count: int) -> list[str]:
    """The prior of each of the ``count`` values that a distribution is for."""
    from fairbayes._pymc.structure import value_of

    if not _is_separate(prior):
        is_joint = prior.ndim and count > 1
        return [f"{_written(prior)}[{j}]" if is_joint else _written(prior) for j in range(count)]
    values = [np.broadcast_to(value_of(one), count) for one in _parameters(prior)]
    return [_call(prior, [_numbers(one[j]) for one in values]) for j in range(count)]


def _is_separate(prior: TensorVariable) -> bool:
    """Whether each value has its own distribution, of plain parameters."""
    from pytensor.tensor.random.op import RandomVariable

    op = prior.owner.op
    return isinstance(op, RandomVariable) and not op.ndim_supp and not any(op.ndims_params)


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
    """A recipe's ``prior``, with the units of the predictors that it is for."""

    def standardised(name: str, part: Part) -> str:
        sign = "-" if part.centre > 0 else "+"
        is_centred = abs(part.centre) > _ROUNDING * part.scale
        centred = f"({name} {sign} {abs(part.centre):.4g})" if is_centred else name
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


def prior_table(
    design: Design, standardised: Gaussian | list[str], width: float, given: Mapping[str, str]
) -> pd.DataFrame:
    """Each prior in the user's units. A term whose coefficients have one prior has one row.

    ``standardised`` is that of theta's common part, or each entry's in words, and ``width`` that
    of the scales' half-normal. ``given`` takes their place, by the name of a coefficient or scale.
    """
    # Where a coefficient has taken up others' centring, the prior is on its value at their centres.
    T = np.abs(design.common.transform())
    is_shifted = (_ROUNDING * np.diag(T)[:, None] < T).sum(axis=1) > 1
    names = design.names
    rows: dict[str, str] = {}
    for term, columns in columns_by_term(design).items():
        own = {
            names[j]: given.get(names[j])
            or _unscaled(standardised, j, math.prod(part.scale for part in design.columns[j].parts))
            + ", with the predictors at their centres" * bool(is_shifted[j])
            for j in columns
        }
        rows |= {term: own[names[columns[0]]]} if len(set(own.values())) == 1 else own
    for effect, unit in zip(design.effects, design.effect_units, strict=True):
        rows[effect.name] = f"Normal(0, {effect.scale_name})"
        rows[effect.scale_name] = given.get(effect.scale_name, f"HalfNormal({width / unit:.4g})")
    return pd.DataFrame({"prior": list(rows.values())}, pd.Index(list(rows), name="term"))


def _unscaled(standardised: Gaussian | list[str], j: int, scale: float) -> str:
    if isinstance(standardised, list):
        return standardised[j] + (f" / {scale:.4g}" if scale != 1 else "")
    mean, sd = standardised.mean[j] / scale, np.linalg.norm(standardised.root[j]) / scale
    return f"Normal({mean + 0.0:.4g}, {sd:.4g})"
