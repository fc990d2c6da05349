"""``GibbsLoss``: a loss in place of a likelihood, inside any PyMC model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.variable import TensorVariable

from fairbayes._base import checks
from fairbayes._base.rows import Rows
from fairbayes._base.types import GroupColumns, Label, Vector
from fairbayes._fairness.penalty import Penalty
from fairbayes._learning_rate.auto import auto_rate, scale_free_rate
from fairbayes._losses.base import Loss
from fairbayes._losses.traits import Traits, resolve_loss
from fairbayes._pymc import step  # noqa: F401 (importing it registers it with PyMC)
from fairbayes._pymc.expressions import energy_expression
from fairbayes._pymc.structure import GibbsTerm, ValueLayout, check_score, is_fast, read_affine
from fairbayes._sampling.energy import RowEnergy
from fairbayes._tables import columns
from fairbayes.errors import DataError, ParameterError


def GibbsLoss(
    name: str,
    score: TensorVariable,
    *,
    observed: Vector,
    loss: str | Loss = "logistic",
    learning_rate: float | str = "auto",
    positive: Label | None = None,
    weights: Vector | None = None,
    penalty: Penalty | None = None,
    sensitive_features: GroupColumns | None = None,
    model: pm.Model | None = None,
) -> TensorVariable:
    """Add -omega * n * R_n to the model's log density (Bissiri, Holmes and Walker, 2016).

    R_n is the mean loss of ``score`` against ``observed``. A plain ``pm.sample()`` then picks a
    step that suits the loss.

    Parameters
    ----------
    name : str
        The name of the potential.
    score : tensor
        One score for each row. In classification a score above 0 predicts the positive label.
    observed : array-like
        The outcomes.
    loss : str or fairbayes.losses.Loss
    learning_rate : float or "auto"
        omega. "auto" needs the 0-1 loss, or a score that is affine in the model's variables.
    positive : optional
        The label that counts as positive; not needed for booleans or 0 and 1.
    weights : array-like, optional
        Frequency weights: 2 means the row twice.
    penalty : Penalty, optional
        Adds its strength times the real 0-1 gap between ``sensitive_features`` to R_n.
    sensitive_features : array-like, optional
        Each row's group; several columns give their intersections.
    model : pymc.Model, optional
        By default, the model of the enclosing ``with`` block.

    Returns
    -------
    tensor
        The potential.

    Notes
    -----
    Normal priors, one built-in loss and an affine score get fairbayes's compiled moves. Any other
    model gets them too, calling PyTensor, if it has the 0-1 loss, a penalty or your own loss; and
    otherwise NUTS, which ``step=pm.NUTS(...)`` also chooses. ``pm.set_data`` may change the
    predictors before sampling, but not the number of rows.

    The step updates all variables together, ignores ``initvals``, and cannot lengthen its chains by
    itself. Read PyMC's diagnostics, for the direction too, and lengthen them with
    ``pm.sample(gibbs_loss={"sweeps": 500})``. ``sample_stats["sweeps"]`` has the number used.

    Examples
    --------
    >>> X = np.array([[1.0, -1.0], [1.0, 0.5], [1.0, 2.0]])
    >>> with pm.Model():
    ...     theta = pm.Normal("theta", shape=2)
    ...     GibbsLoss("risk", X @ theta, observed=[0, 1, 1], loss="zero_one", learning_rate=1.0)
    risk
    """
    model, loss = pm.modelcontext(model), resolve_loss(loss)
    rows = _read_rows(observed, loss, positive, weights, penalty, sensitive_features)
    score = pt.as_tensor(score)
    # A nested model lists only its own variables, and the score may use any of the whole model's.
    check_score(model.root, score, len(rows))
    if isinstance(learning_rate, str):
        checks.choice("learning_rate", learning_rate, ("auto",))
        learning_rate = _auto(model.root, score, rows, loss)
    rate = checks.positive("learning_rate", learning_rate)
    return add_term(model, name, score, GibbsTerm(RowEnergy(rows, loss, penalty), rate, penalty))


def add_term(model: pm.Model, name: str, score: TensorVariable, term: GibbsTerm) -> TensorVariable:
    n = len(term.energy.rows)
    if score.type.shape != (n,):  # in the graph, for samplers other than ours
        message = (
            f"The score of {name!r} no longer has the {n} rows of observed, which pm.set_data "
            "cannot change. Set the data back before sampling, or build a model on the new rows."
        )
        score = CheckAndRaise(DataError, message)(score, pt.eq(score.shape[0], n))
    # The notes travel with the graph, so they still hold in a copy of the model.
    score = pt.specify_shape(score.astype("float64"), n).copy()
    score.tag.fairbayes_score_of = term
    potential = -term.learning_rate * energy_expression(term.energy, score)
    potential.tag.fairbayes_term = term
    potential = pm.Potential(name, potential, model=model)
    energy, fast = term.energy, is_fast(model.root)
    nuts_works = Traits(energy.loss).is_convex and not energy.gap.cells
    for rv in model.root.free_RVs:
        rv.tag.fairbayes_was_fast = fast  # for when PyMC asks with no model at hand
        if getattr(rv.tag, "fairbayes_step", None) != "needed":
            rv.tag.fairbayes_step = "if fast" if nuts_works else "needed"
    return potential


def _read_rows(
    observed: Vector,
    loss: Loss,
    positive: Label | None,
    weights: Vector | None,
    penalty: Penalty | None,
    groups: GroupColumns | None,
) -> Rows:
    given = {"observed": observed, "weights": weights, "sensitive_features": groups}
    for argument, values in given.items():
        if isinstance(values, Variable):
            raise ParameterError(
                f"{argument} is a PyTensor variable, whose later changes GibbsLoss would not see. "
                "Pass its values as an array."
            )
    columns.check_aligned(**given)
    if loss.task == "classification":
        y = columns.find_labels(observed, positive, "observed").encode(observed, "observed")
    elif positive is not None or penalty is not None:
        raise ParameterError(f"positive and penalty need a classification loss, not {loss!r}.")
    else:
        y = columns.as_numbers(observed, "observed")
    Traits(loss).check_outcome(y)
    if penalty is not None and not isinstance(penalty, Penalty):
        raise ParameterError(f"penalty is {penalty!r}. Pass fb.Penalty(notion, strength).")
    if (penalty is None) != (groups is None):
        raise ParameterError(
            "penalty and sensitive_features go together. Pass both for a penalised posterior, or "
            "neither, and project the draws with fb.project."
        )
    return Rows(
        np.zeros((len(y), 0)),
        y,
        columns.as_weights(weights, len(y), "weights"),
        None if groups is None else columns.as_groups(groups, "sensitive_features"),
    )


def _auto(model: pm.Model, score: TensorVariable, rows: Rows, loss: Loss) -> float:
    layout = ValueLayout(model, model.initial_point(0))
    if loss.scale_free:
        return scale_free_rate(rows.n, layout.size)
    affine = read_affine(model, score, layout)
    if affine is None:
        raise ParameterError(
            'learning_rate="auto" needs a score that is affine in the model\'s variables. Pass a '
            "number: with the logistic loss, 1 gives the ordinary Bayesian posterior."
        )
    X, offset = affine
    return auto_rate(replace(rows, X=X[:, X.any(axis=0)], offset=offset), loss, exposed=False)
