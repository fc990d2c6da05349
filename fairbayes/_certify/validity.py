"""Which route a request means, and the refusal of every request whose bound would not hold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fairbayes._base import checks
from fairbayes._base.rows import Rows
from fairbayes._base.units import are_independent
from fairbayes._certify.subject import Subject
from fairbayes._fairness.notions import FalsePositiveRateParity, Notion, rates_of
from fairbayes._fairness.penalty import Penalty
from fairbayes._fairness.policy import Notions, as_list
from fairbayes._fairness.rate import follows_decisions, rows_counted
from fairbayes._losses.traits import Traits
from fairbayes.errors import CertificateError, TrainingDataError

_THEOREMS = "Theorems 2 and 4 of Oneto, Donini and Pontil (2019)"
_HOLD_OUT = "pass held-out rows, as in fit.certify(test)"
_PARTICLES = 'refit with model.sample(method="particles")'


class CertifiedGap(NamedTuple):
    """The gap that was ``asked`` for: that of its notions' widest pair, or a penalty's average."""

    asked: Notion | Penalty | tuple[Notion, ...]
    notions: tuple[Notion, ...]
    measure: str = "range"
    is_average: bool = False


def choose_method(subject: Subject, has_held_out: bool, method: str | None) -> str:
    """The route that was asked for, or the one that the fit allows."""
    if method is None:
        if has_held_out:
            return "holdout"
        return "boltzmann" if subject.log_evidence is None else "particles"
    checks.choice("method", method, ("holdout", "particles", "boltzmann"))
    if method == "holdout" and not has_held_out:
        raise CertificateError(f'method="holdout" needs rows that the fit never saw: {_HOLD_OUT}.')
    if method != "holdout" and has_held_out:
        raise CertificateError(
            f"method={method!r} is evaluated on the training rows, and takes no data. Leave the "
            'data out, or pass method="holdout".'
        )
    return method


def choose_rule(method: str, rule: str | None) -> str:
    """The predictor that was asked for, if the route can cover it."""
    if rule is None:
        return "vote" if method == "holdout" else "randomized"
    if checks.choice("rule", rule, ("vote", "randomized", "posterior")) == "posterior":
        raise CertificateError(
            'No certificate covers one unknown draw. Pass rule="randomized", or "vote" with '
            'held-out rows; fit.audit(test, rule="posterior") gives credible intervals.'
        )
    if rule == "vote" and method != "holdout":
        raise CertificateError(
            "A PAC-Bayes bound covers the randomised classifier, and says nothing about the "
            f'vote\'s gap. Pass rule="randomized"; or, for the vote, {_HOLD_OUT}.'
        )
    return rule


def choose_gap(subject: Subject, notion: Notions | Penalty | None) -> CertifiedGap | None:
    """Whose gap is bounded: by default the fit's own notion, or else the false positive rate."""
    if subject.loss.task == "regression":
        if notion is not None:
            raise CertificateError(
                f"A regression's certificate bounds its risk, and cannot bound {notion!r}. Leave "
                "the notion out; fit.audit(test) gives credible intervals for the groups' means."
            )
        return None
    if notion is None:
        own = [one for one in subject.constraints if rates_of(one) and isinstance(one, Notion)]
        penalised = [] if subject.penalty is None else [subject.penalty.notion]
        notion = [*own, *penalised, FalsePositiveRateParity()][0]
    if isinstance(notion, Penalty):
        return CertifiedGap(notion, (notion.notion,), notion.measure, is_average=True)
    notions = tuple(as_list(notion))
    if not (notions and all(map(rates_of, notions))):
        raise CertificateError(
            f"A certificate bounds the gap in a classifier's rates, which {notion!r} does not "
            "name. Pass a notion such as fb.FalsePositiveRateParity(), or a list of them."
        )
    return CertifiedGap(notions if len(notions) > 1 else notions[0], notions)


def check_gap(gap: CertifiedGap, method: str, rows: Rows | None) -> None:
    """Refuse a gap that the route cannot bound."""
    if gap.is_average and rows and rows.groups and rows.groups.strata:
        raise CertificateError(
            "A penalty's gap is over all rows, but this model compares groups within strata. Pass "
            f"its notion, {gap.notions[0]!r}."
        )
    if method != "holdout":
        for rate in filter(follows_decisions, (r for one in gap.notions for r in rates_of(one))):
            raise CertificateError(
                "A PAC-Bayes bound is about a mean over rows that are fixed in advance, but "
                f"{rate.name} counts the {rows_counted(rate)}, which change with the classifier. "
                f"To bound it, {_HOLD_OUT}; or pass another notion=."
            )


def check_loss(subject: Subject, method: str) -> None:
    """Refuse a loss that the route needs bounded."""
    if Traits(subject.loss).bound is not None:
        return
    if subject.loss.task == "regression":
        raise CertificateError(
            f"A certificate needs a bounded loss, and {subject.loss!r} has no upper bound. Use "
            "fit.audit(test) for credible intervals, or fit a clipped loss of your own that "
            "declares its upper_bound."
        )
    if method == "boltzmann":
        raise CertificateError(
            f"{_THEOREMS} need a bounded training loss, and {subject.loss!r} has no upper "
            f"bound. To bound this model's 0-1 error, {_HOLD_OUT}, or {_PARTICLES}; or fit "
            'loss="zero_one".'
        )


def check_independent(rows: Rows) -> None:
    """Refuse a PAC-Bayes bound on clustered or weighted training rows."""
    if not are_independent(rows):
        raise CertificateError(
            "A PAC-Bayes bound needs independent rows of equal weight, and these have clusters or "
            f"sampling weights. To count those, {_HOLD_OUT}."
        )


def check_rows(rows: Rows) -> None:
    """Refuse rows that are not a sample."""
    if (rest := rows.weights % 1).any():
        raise CertificateError(
            "A certificate counts independent rows, so its weights must be whole numbers, each "
            f"the times that its row occurs; one is {rows.weights[np.argmax(rest)]:g}. "
            "Certify held-out rows that need no weights."
        )
    if not rows.n:
        raise CertificateError("There are no rows to certify on. Pass some, with weights above 0.")


def training_rows(subject: Subject, method: str, n_candidates: int) -> Rows:
    """The rows fitted, if a bound without held-out rows holds on them."""
    if method == "particles" and (subject.log_evidence is None or subject.energy is None):
        raise CertificateError(
            "The particle certificate needs an unbiased estimate of the normalising constant, "
            f"which Markov chains do not give. To get one, {_PARTICLES}; or {_HOLD_OUT}."
        )
    if subject.learned_map:
        raise CertificateError(
            "The projection's set or norm was built on the rows that would be certified, so no "
            f"PAC-Bayes bound holds on them. Either {_HOLD_OUT}, or refit with Model(..., "
            "split=0.2), which builds both on rows set aside."
        )
    if subject.learned_features:
        raise CertificateError(
            "A PAC-Bayes prior may not depend on the certified rows, but the design learned from "
            f"them: {'; '.join(subject.learned_features)}. Refit with Model(..., split=0.2), or "
            f"with fixed standardize={{column: (centre, scale)}}, knots and levels; or "
            f"{_HOLD_OUT}."
        )
    if not subject.proper_prior:
        raise CertificateError(
            "A PAC-Bayes bound needs a prior that integrates to 1, and this one is not known to. "
            "Refit with one of PyMC's own proper distributions, or a pm.CustomDist built from them "
            f"with dist= and no logp=; or {_HOLD_OUT}."
        )
    if subject.fitted is None:
        raise TrainingDataError(
            f"method={method!r} is evaluated on the training rows, which a saved fit does not "
            f"hold. Load it with fb.load(path, data=train), or {_HOLD_OUT}."
        )
    if method == "boltzmann" and subject.rate_tuned and n_candidates == 1:
        raise CertificateError(
            f"{_THEOREMS} need gamma fixed in advance, but this learning rate was tuned on the "
            "training rows. Pass n_candidates=, the number of rates tried, to pay for the choice "
            f"with a union bound; or {_PARTICLES}, which allows any rate; or {_HOLD_OUT}."
        )
    return subject.fitted
