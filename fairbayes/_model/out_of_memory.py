"""A model on a lazy table: what it refuses, what it samples, and what it says of itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fairbayes._base.messages import listed
from fairbayes._design.bases import FITTERS
from fairbayes._design.design import Design
from fairbayes._design.survey import Survey
from fairbayes._design.training import Training
from fairbayes._fairness.penalty import Penalty
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import BUILT_IN
from fairbayes._losses.traits import Traits
from fairbayes._tables.table import ELSEWHERE
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable

    from fairbayes._sampling import BlockTarget, Gaussian

_WHY = (
    f"Training on {ELSEWHERE} reads few rows for each draw, by expanding the posterior around its "
    "mode"
)
_IN_MEMORY = "or fit table.compute()"


def refuse_unless_smooth(
    loss: Loss, priors: Mapping[str, TensorVariable], penalty: Penalty | None
) -> None:
    if Traits(loss).concordance is None:
        smooth = [name for name, kind in BUILT_IN.items() if Traits(kind()).concordance is not None]
        raise ParameterError(
            f"{_WHY}. That needs a known bound on the loss's third derivative, which {loss!r} "
            f"does not have. Pass one of {listed(smooth)}, {_IN_MEMORY}."
        )
    if penalty is not None:
        raise ParameterError(
            f"{_WHY}. A penalty counts decisions, so it has no such expansion. Project the fit "
            f"onto its notion instead, {_IN_MEMORY}."
        )
    for name, prior in priors.items():
        from fairbayes._pymc.prior import is_gaussian

        if not is_gaussian(prior, name):
            raise ParameterError(
                f"{_WHY}, which needs a normal prior. Pass pm.Normal.dist or pm.MvNormal.dist, "
                f"leave {name} out, {_IN_MEMORY}."
            )


def block_target(
    training: Training, loss: Loss, rate: float | None, prior: Gaussian
) -> BlockTarget:
    """At ``rate``, or else at the automatic one, whose passes also find the mode."""
    from fairbayes._learning_rate.auto import auto_rate_of_table
    from fairbayes._sampling import BlockTarget, Target
    from fairbayes._sampling.table_mode import find_mode

    whole, per_unit, near = training.whole, Traits(loss).per_unit, None
    assert whole is not None
    if rate is None:
        rate, near = auto_rate_of_table(training.rows, whole, loss)
    sample = Target(per_unit(training.rows), loss, rate)
    whitening, near = find_mode(sample, whole, prior, near)
    mode = whitening.centre, whitening.root
    return BlockTarget(whole.changed(per_unit), near.weight, loss, rate, mode)


def notes_on_sample(design: Design, survey: Survey | None) -> tuple[str, ...]:
    """A note for each fit, if the design differs from the one that all the rows would give."""
    names = [
        factor.name
        for factor in design.factors
        if factor.kind in FITTERS and any(one.endswith(factor.name) for one in design.learned)
    ]
    if survey is None or survey.is_whole or not names:
        return ()
    return (
        f"The inner knots or constants of {listed(names)} come from a sample of "
        f"{len(survey.sample):,} rows. The coefficients are fitted to all the rows.",
    )
