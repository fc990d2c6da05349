"""What a certificate says in words: what it covers, what it assumes, and where it is weak."""

from __future__ import annotations

import math

from fairbayes._audit.basis import Basis
from fairbayes._base.rows import Rows
from fairbayes._certify.samples import EmpiricalRisk, GroupMean
from fairbayes._certify.subject import Subject
from fairbayes._fairness.cells import in_stratum
from fairbayes._fairness.intervals import Interval
from fairbayes._fairness.notions import Notion

NOT_CONVERGED = (
    "The sampler did not converge, so the draws may not stand for the exact posterior that "
    "Theorems 2 and 4 of Oneto, Donini and Pontil (2019) are about, and the bounds may be wrong. "
    "Sample for longer, or refit with "
    'model.sample(method="particles"), whose certificate assumes no convergence.'
)
_WITHOUT_GROUP = "Leave the group out with exclude= to bound the others' gap."
_WITHOUT_STRATUM = "Add such rows, or fit again with that stratum merged into another."


def covers(subject: Subject, method: str, rule: str) -> str:
    """The predictor that the bounds are about."""
    projected = "projected " if subject.constraints else ""
    kind = "particles" if method == "particles" else "draws"
    stored = f"the {math.prod(subject.source.shape):,} stored {projected}{kind}"
    source = f"the exact {projected}posterior" if method == "boltzmann" else stored
    return predictor(rule, source, subject.loss.task == "classification")


def predictor(rule: str, draws: str, classifies: bool) -> str:
    """What ``rule`` makes of some draws."""
    if rule == "vote":
        return f"the {'majority vote' if classifies else 'mean prediction'} of {draws}"
    kind = "classifier" if classifies else "predictor"
    return f"the randomised {kind} that takes a new draw from {draws} for each row"


def _of_rows(weighted: bool, basis: Basis | None) -> list[str]:
    units = "clusters" if basis and basis.clusters else "rows"
    source = "their sampling weights describe" if basis and basis.weighted else "from"
    sentences = [
        f"the {units} are independent, and {source} the population on which the model will be used."
    ]
    if weighted and not (basis and basis.clusters):
        sentences.append("a weight of k stands for k independent rows, not for a survey's weight.")
    return sentences


def of_validation(weighted: bool, n_candidates: int, basis: Basis | None) -> tuple[str, ...]:
    """What must be true, and cannot be checked, for the evidence of ``Fit.meet`` to hold."""
    tried = (
        "this result was not picked from several tries on these rows. A fit cannot see other "
        "tries: count every model and tolerance in n_candidates=."
    )
    if n_candidates > 1:
        tried = f"it was picked from at most {n_candidates:,} models or tolerances on these rows."
    apart = "the validation rows played no part in fitting or tuning the model."
    return (*_of_rows(weighted, basis), apart, tried)


def assumptions(
    subject: Subject, rows: Rows, method: str, n_candidates: int, basis: Basis | None
) -> tuple[str, ...]:
    """What must be true, and cannot be checked, for the bounds to hold."""
    sentences = _of_rows(basis is None and bool((rows.weights > 1).any()), basis)
    if basis is not None:
        unit = "cluster" if basis.clusters else "row"
        sentences.append(
            f"no {unit} of the population weighs more than the heaviest here. That one counts as "
            "1 in n, and the others in proportion."
        )
    if method == "holdout":
        sentences.append("the held-out rows played no part in fitting or tuning the model.")
    else:
        parts = "the formula, any fixed scaling" + (", any set of your own" * _own_set(subject))
        sentences.append(f"{parts} and the prior were chosen without seeing the certified rows.")
    if method == "boltzmann":
        if not subject.rate_tuned:
            sentences.append("the learning rate was fixed before the rows were seen.")
        if subject.penalty is not None:
            sentences.append("the penalty was fixed before the rows were seen.")
        sentences.append(
            "the draws stand for the exact posterior. The empirical terms are MCMC or particle "
            "averages, and their Monte Carlo error is not in the bounds."
        )
    if n_candidates == 1:
        sentences.append(
            "this certificate was not picked from several; n_candidates= pays for that."
        )
    else:
        sentences.append(
            f"it was picked from at most {n_candidates:,} candidates, listed in advance."
        )
    return tuple(sentences)


def _own_set(subject: Subject) -> bool:
    return any(not isinstance(constraint, Notion) for constraint in subject.constraints)


def weaknesses(
    risk: EmpiricalRisk,
    risk_bounds: Interval,
    gap: Interval,
    measure: str,
    kl: float | None,
) -> list[str]:
    """Each reason for which the certificate is vacuous."""
    found = []
    if kl is not None and kl >= risk.n / 2:
        found.append(
            "Vacuous: the KL term is over half the number of rows, so the bound lets the risk "
            "move by over half of its range. Lower the learning rate, or certify held-out rows."
        )
    elif risk_bounds.upper - risk_bounds.lower >= risk.bound / 2:
        found.append("Vacuous: the bounds on the risk span over half of its range.")
    elif risk.coin is not None and risk_bounds.upper >= risk.coin:
        found.append(f"Vacuous: the risk is not shown to be below a coin toss's {risk.coin:.3g}.")
    largest_gap = 0.5 if measure == "mean_deviation" else 1.0
    if gap.upper - gap.lower >= largest_gap / 2:
        found.append("Vacuous: the bounds on the gap span over half of its range.")
    return found


def remarks(
    subject: Subject,
    risk: EmpiricalRisk,
    risk_bounds: Interval,
    cells: list[GroupMean],
    rule: str,
    method: str,
) -> list[str]:
    """What else a reader needs in order not to misread the bounds."""
    sentences = [NOT_CONVERGED] if method == "boltzmann" and not subject.converged else []
    sentences += [
        f"The {cell.claim.label} of {cell.group!r}{in_stratum(cell.claim.stratum)} has no rows "
        "to count, so it may be anything. "
        + (_WITHOUT_GROUP if cell.claim.stratum is None else _WITHOUT_STRATUM)
        for cell in cells
        if not cell.n
    ]
    if cells and cells[0].claim.stratum is not None:
        sentences.append(
            "Groups are compared within each stratum only. The gap is the worst stratum's."
        )
    if risk.constant is None:
        return [*sentences, f"The risk is the mean of {subject.loss!r}."]
    if risk.is_count and risk.bound == 1:
        sentences.append("The risk is the share of wrong decisions.")
    else:
        sentences.append("The risk is the mean cost of wrong decisions, at the costs of the loss.")
    if risk_bounds.upper >= risk.constant:
        sentences.append(f"It is not shown to be below a constant decision's {risk.constant:.3g}.")
    if rule == "randomized":
        sentences.append("The bounds say nothing about the vote's gap, or about one draw's.")
    if subject.constraints and subject.set_aside is not None and method != "holdout":
        sentences.append(
            "The set was built on the rows set aside, so its tolerance was promised there only. "
            "The gap's estimate is what was reached on the certified rows."
        )
    return sentences
