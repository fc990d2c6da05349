"""What a report adds for a fit: its model, its convergence and a certificate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fairbayes._audit.cost import calibration, cost
from fairbayes._audit.figures import has_probabilities
from fairbayes._audit.impact import MIN_SHARE
from fairbayes._audit.paired import PairedMetric, changes_of, merge_pairs, pair_block
from fairbayes._audit.reporting import audit_content, impact_content, judgeable, with_words
from fairbayes._audit.result import Audit
from fairbayes._audit.tallies import Tallies, merge_tallies
from fairbayes._base import checks
from fairbayes._base.messages import counted, listed
from fairbayes._base.rows import Rows
from fairbayes._base.types import GroupName, TableLike
from fairbayes._evaluation.auditing import as_audit, tallying
from fairbayes._evaluation.certifying import certify_fit
from fairbayes._evaluation.changes import FitPair, Moves, changes_table
from fairbayes._evaluation.evaluation import Evaluation
from fairbayes._fairness.cutoff import Cutoff
from fairbayes._fairness.notions import Notion, rates_of
from fairbayes._fairness.policy import Notions, as_list, by_columns, columns_of, tolerances_of
from fairbayes._fitted.probabilities import probability_link
from fairbayes._fitted.state import FitState
from fairbayes._report.content import Content, jsonable, versions
from fairbayes._reporting.changes import changes_content
from fairbayes._reporting.coefficients import coefficient_changes
from fairbayes._reporting.describe import describe_fit
from fairbayes._reporting.evidence import beside, evidence_content, lead_with, why_not_leading
from fairbayes.errors import CertificateError, TrainingDataError

_DECIDING_RULES = ("vote", "randomized")


def fit_content(
    fit: FitState,
    data: TableLike | None = None,
    *,
    constraint: Notions | None = None,
    reference: GroupName | None = None,
    rule: str | None = None,
    n_candidates: int = 1,
    prob: float | None = None,
    random_seed: int = 0,
    min_share: float = MIN_SHARE,
) -> Content:
    """The report of a fit on ``data``, or on its training rows, which are read once."""
    recipe, evidence = fit.recipe, fit.evidence
    n_candidates = checks.count("n_candidates", n_candidates)
    level = 0.95 if prob is None else checks.fraction("prob", prob)
    # The best of several fits looks better than it is, so they share the chance of an error.
    level = round(1 - (1 - level) / n_candidates, 15)
    rule = rule or (evidence.rule if evidence else "posterior")
    if constraint is None and evidence is not None:
        constraint = list(evidence.notions)
    is_judged = constraint is not None or bool(fit.projection and fit.projection.notions)
    classifies = recipe.schema.labels is not None
    other_rules = [one for one in _DECIDING_RULES if one != rule and is_judged and classifies]

    fit.require_groups("An audit")
    evaluation = Evaluation(fit, data)
    rules = dict.fromkeys([rule, *other_rules, evidence.rule if evidence else rule])
    rules |= {"vote": None} if classifies else {}
    task = _Summed.task(fit, list(rules), in_memory=evaluation.in_memory)
    summed = evaluation.total(task, _Summed.total, "Auditing the rows")
    evaluation.origin.warn_if_mixed()
    audit_of = partial(as_audit, evaluation, prob=level, random_seed=random_seed)
    audits = {one: audit_of(summed.own, one) for one in rules}
    audit = audits[rule]

    notions = judgeable(audit) if constraint is None else as_list(constraint)
    content = audit_content(audit, constraint, reference, min_share)
    if classifies and rule == "posterior":
        # They count people, so they are of the decisions that the model gives.
        content["impact_ratios"] = impact_content(audits["vote"], min_share)
    if n_candidates > 1:
        content["notes"].append(
            f"This fit was chosen among {n_candidates:,} on these rows. The intervals, the verdict "
            "and the certificate are widened to allow for that."
        )
    if evidence is not None:
        why = why_not_leading(evidence, notions, rule, prob, n_candidates)
        _add_evidence(content, evaluation, audits[evidence.rule], why)
        if left := [one for one in judgeable(audit) if one not in notions]:
            named = ", ".join(map(repr, left))
            content["notes"].append(
                f"The fit was also projected onto {named}, which is not judged."
            )
    for other in other_rules if notions else ():
        verdict = audits[other].verdict(notions)
        judged: Content = {
            "rule": other,
            "outcome": str(verdict),
            "gaps": with_words(verdict.table),
        }
        judged["probability"] = verdict.probability
        content["verdict"]["other_rules"].append(judged)
    if summed.unprojected is not None:
        before = audit_of(summed.unprojected.tallies, rule)
        weighting = evaluation.origin.weighting(summed.own.weighting)
        paired = changes_of(summed.unprojected.paired, level, weighting)
        content["calibration"] = calibration(before, audit) if has_probabilities(audit) else None
        content["cost"] = cost(before, audit, content["audit"]["leading_metrics"], notions, paired)
        changes = changes_table(evaluation, summed.unprojected.moves)
        content["changes"] = changes_content(changes, before, audit, notions)
        content["coefficients"] = coefficient_changes(fit, level)
    content["data"]["columns"] = _columns(fit)
    content["model"] = _model(fit)
    content["convergence"] = _convergence(fit)
    content["certificate"] = _certificate(evaluation, notions, rule, n_candidates)
    provenance = content["provenance"]
    provenance["hashes"]["training_rows"] = recipe.data_hash
    provenance["seeds"]["sampler"] = recipe.source.seed(fit.sample.random_seed)
    provenance["versions"] |= versions(("cvxpy",))
    provenance["versions_at_sampling"] = fit.sample.versions
    return jsonable(content)


class _Unprojected(NamedTuple):
    """The unprojected fit on some rows, by itself and beside the projected one."""

    tallies: Tallies
    paired: dict[str, PairedMetric]
    moves: Moves

    @classmethod
    def task(cls, fit: FitState, rule: str, *, is_whole: bool) -> Callable[[Rows], _Unprojected]:
        before = replace(fit, projection=None)
        tally = tallying(before, [rule], with_scores=probability_link(fit) is not None)
        pair = partial(
            pair_block,
            before=before.theta,
            after=fit.theta,
            criterion=fit.criterion,
            rule=rule,
            with_auc=is_whole,
        )
        return partial(cls._of, tally, pair, FitPair.of(fit, before))

    @classmethod
    def _of(
        cls,
        tally: Callable[[Rows], Tallies],
        pair: Callable[..., dict[str, PairedMetric]],
        fits: FitPair,
        rows: Rows,
    ) -> _Unprojected:
        return cls(tally(rows), pair(rows, exact=fits.reference.of_rows(rows)), fits.of_rows(rows))

    @classmethod
    def total(cls, parts: list[_Unprojected]) -> _Unprojected:
        tallies, paired, moves = zip(*parts, strict=True)
        return cls(merge_tallies(tallies), merge_pairs(paired), Moves.total(list(moves)))


class _Summed(NamedTuple):
    """All that a report needs of some rows."""

    own: Tallies
    unprojected: _Unprojected | None

    @classmethod
    def task(cls, fit: FitState, rules: list[str], *, in_memory: bool) -> Callable[[Rows], _Summed]:
        """What sums one block. The first of the ``rules`` is the report's."""
        own = tallying(fit, rules, with_scores=True)
        if fit.projection is None:
            return partial(cls._of, own, None)
        return partial(cls._of, own, _Unprojected.task(fit, rules[0], is_whole=in_memory))

    @classmethod
    def _of(
        cls,
        own: Callable[[Rows], Tallies],
        unprojected: Callable[[Rows], _Unprojected] | None,
        rows: Rows,
    ) -> _Summed:
        return cls(own(rows), unprojected(rows) if unprojected else None)

    @classmethod
    def total(cls, parts: list[_Summed]) -> _Summed:
        own, before = zip(*parts, strict=True)
        return cls(merge_tallies(own), before[0] and _Unprojected.total(list(before)))


def _add_evidence(content: Content, evaluation: Evaluation, audit: Audit, why: str | None) -> None:
    """``audit`` is under the evidence's rule, and ``why`` any reason that it is not the answer."""
    evidence, verdict = evaluation.fit.evidence, content["verdict"]
    assert evidence is not None
    # These rows may contradict the evidence, whichever tolerance and rule were asked for.
    withdrawn = audit.verdict(list(evidence.notions)) == "violated"
    content["evidence"] = evidence_content(evidence, withdrawn=withdrawn)
    if why is not None:
        content["notes"].append(f"The verdict does not use the fit's evidence, because {why}.")
    elif withdrawn or not (evaluation.is_own or evaluation.origin.gave_evidence):
        verdict["reason"] += f" {beside(evidence, verdict['outcome'])}"
    else:
        lead_with(evidence, content)


def _columns(fit: FitState) -> Content:
    schema = fit.recipe.schema
    roles = {"outcome": [schema.outcome.name], "sensitive": schema.sensitive}
    return {**roles, "control": schema.control} if schema.control else roles


def _model(fit: FitState) -> Content:
    recipe, projection = fit.recipe, fit.projection
    described = describe_fit(fit).facts
    shown_apart = ("achieved", "convergence", "draws", "met")
    facts = [(label, text) for label, text in described if label not in shown_apart]
    predictors = [name for name in recipe.schema.predictor_roles if name != recipe.schema.exposure]
    facts.insert(1, (recipe.source.inputs_label, ", ".join(predictors) or "none"))
    return {
        "facts": dict(facts),
        "achieved_in_words": [text for label, text in described if label == "achieved"],
        "formula": recipe.formula,
        "loss": repr(recipe.loss),
        "cutoff": fit.cutoff and _cutoff(fit.cutoff),
        "learning_rate": recipe.learning_rate,
        "learning_rate_source": recipe.rate_source,
        "training_rows": recipe.n_rows,
        "training_rows_dropped": recipe.dropped,
        "achieved": [] if projection is None else projection.achieved,
    }


def _cutoff(cutoff: Cutoff) -> Content:
    share = cutoff.quota and cutoff.quota.share
    return {"score": cutoff.score, "probability": cutoff.probability, "selection_rate": share}


def _convergence(fit: FitState) -> Content:
    attrs, (chains, draws, _) = fit.sample.attrs, fit.sample.theta.shape
    r_hat, ess = (float(attrs.get(name, np.nan)) for name in ("r_hat", "ess_bulk"))
    converged = bool(attrs.get("converged", False))
    summary = "The sampler passed its checks"
    if not converged:
        summary = "The sampler has not converged, so do not rely on this report"
    if np.isfinite([r_hat, ess]).all():
        summary += (
            f": R-hat is at most {r_hat:.3f}, and the effective draws are at least {ess:,.0f}"
        )
    if divergences := attrs.get("divergences"):
        summary += f". It reported {counted(divergences, 'divergence')}"
    return {
        "summary": summary + ("." if converged else ". Sample again with more draws."),
        "converged": converged,
        "r_hat": r_hat,
        "ess_bulk": ess,
        "sampler": attrs.get("sampler", fit.sample.method),
        "chains": chains,
        "draws": draws,
    }


def _certificate(
    evaluation: Evaluation, notions: list[Notion], rule: str, n_candidates: int
) -> Content:
    fit, held_out = evaluation.fit, None if evaluation.is_own else evaluation
    if held_out and not held_out.in_memory:
        summary = "No certificate was issued: it needs held-out rows that are in memory."
        return {"issued": False, "summary": summary, "refusal": summary}
    notion = next((one for one in notions if rates_of(one)), None)
    # Held-out rows certify either rule. Without them, the method settles which.
    asked = rule if rule == "randomized" and held_out else None
    try:
        certificate = certify_fit(fit, held_out, notion, rule=asked, n_candidates=n_candidates)
    except (CertificateError, TrainingDataError) as refusal:
        summary = "No certificate was issued: this fit needs held-out rows for one."
        if held_out:
            summary = f"No certificate was issued. {refusal}"
        if fit.evidence is not None and (evaluation.is_own or evaluation.origin.gave_evidence):
            summary = "The evidence certifies the tolerance. A bound on the risk needs fresh rows."
        return {"issued": False, "summary": summary, "refusal": str(refusal)}
    summary = (
        f"With probability at least {1 - certificate.delta:g}, the {certificate.rule} rule's risk "
        f"in the population is at most {_round_up(certificate.risk.upper)}"
    )
    if certificate.notion is not None:
        rates = " and ".join(certificate.rates["metric"].unique()).replace("_", " ")
        rates += by_columns(columns_of(notion)) if notion else ""
        summary += f", and its gap in {rates} at most {_round_up(certificate.gap.upper)}"
        if exclude := getattr(certificate.notion, "exclude", ()):
            summary += f", leaving out {listed(exclude)}"
    summary += ". It is vacuous: too weak to use." if certificate.vacuous else "."
    if sum(len(tolerances_of(one)) for one in notions) > 1:
        summary += " That is no verdict on the policy, whose other clauses it does not bound."
    fields = ["risk", "gap", "delta", "method", "rule", "vacuous", "n", "kl", "gamma", "rates"]
    fields += ["n_candidates", "covers", "assumptions", "notes"]
    return {
        "issued": True,
        "summary": summary,
        "notion": None if certificate.notion is None else repr(certificate.notion),
        **{name: getattr(certificate, name) for name in fields},
    }


def _round_up(bound: float) -> str:
    return f"{np.ceil(bound * 1e4) / 1e4:.4f}"
