"""What a report adds for a fit: its model, its convergence and a certificate."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fairbayes._audit.cost import calibration, cost
from fairbayes._audit.figures import has_probabilities
from fairbayes._audit.paired import paired_changes
from fairbayes._audit.reporting import audit_content, judgeable
from fairbayes._base import checks
from fairbayes._base.messages import counted, listed
from fairbayes._base.types import GroupName, TableLike
from fairbayes._fairness.cutoff import Cutoff
from fairbayes._fairness.notions import RateParity
from fairbayes._fairness.tolerances import Notions, as_list
from fairbayes._model.auditing import audit_fit
from fairbayes._model.certifying import certify_fit
from fairbayes._model.coefficient_report import coefficient_changes
from fairbayes._model.describe import describe_fit
from fairbayes._model.evidence_report import evidence_content, lead_with, why_not_leading
from fairbayes._model.held_out import read_labelled
from fairbayes._model.state import FitState
from fairbayes._report.content import Content, jsonable, versions
from fairbayes._tables.files.read import read_table
from fairbayes._tables.partitions import is_dask
from fairbayes.errors import CertificateError, TrainingDataError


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
) -> Content:
    """The report of a fit on ``data``, or on its training rows."""
    recipe, sample, evidence = fit.recipe, fit.sample, fit.evidence
    n_candidates = checks.count("n_candidates", n_candidates)
    if data is not None and not is_dask(data):
        data = read_table(data, text_columns=recipe.schema.text_columns)
    level = 0.95 if prob is None else checks.fraction("prob", prob)
    # The best of several fits looks better than it is, so they share the chance of an error.
    level = round(1 - (1 - level) / n_candidates, 15)
    audit_of = partial(audit_fit, data=data, prob=level, random_seed=random_seed)
    rule = rule or (evidence.rule if evidence else "posterior")
    audit = audit_of(fit, rule=rule, with_scores=True)
    audit_of = partial(audit_of, with_scores=False)
    if constraint is None and evidence is not None:
        constraint = list(evidence.notions)
    notions = judgeable(audit) if constraint is None else as_list(constraint)
    content = audit_content(audit, constraint, reference)
    if n_candidates > 1:
        content["notes"].append(
            f"This fit was chosen among {n_candidates:,} on these rows. The intervals, the verdict "
            "and the certificate are widened to allow for that."
        )
    if evidence is not None:
        # These rows may contradict the evidence, whichever tolerance and rule were asked for.
        own = audit if audit.rule == evidence.rule else audit_of(fit, rule=evidence.rule)
        withdrawn = own.verdict(list(evidence.notions)) == "violated"
        content["evidence"] = evidence_content(evidence, withdrawn=withdrawn)
        if why := why_not_leading(evidence, notions, audit.rule, prob, n_candidates):
            content["notes"].append(f"The verdict does not use the fit's evidence, because {why}.")
        else:
            lead_with(evidence, content)
    if left := [one for one in judgeable(audit) if evidence and one not in notions]:
        content["notes"].append(
            f"The fit was also projected onto {', '.join(map(repr, left))}, which is not judged."
        )
    if notions and "accuracy" in audit.metrics:
        for other in (one for one in ("vote", "randomized") if one != audit.rule):
            verdict = audit_of(fit, rule=other).verdict(notions)
            judged = {"rule": other, "outcome": str(verdict), "gaps": verdict.table}
            content["verdict"]["other_rules"].append(judged)
    if fit.projection is not None:
        bent = has_probabilities(audit)
        before = audit_of(replace(fit, projection=None), rule=audit.rule, with_scores=bent)
        content["calibration"] = calibration(before, audit) if bent else None
        paired = []
        if not (is_dask(data) or (data is None and fit.is_on_dask)):
            rows = (fit.rows_for("A report") if data is None else read_labelled(data, fit)).rows
            exact = replace(fit, projection=None).source.of_rows(rows) if recipe.span else None
            paired = paired_changes(
                rows, sample.theta, fit.theta, fit.decision_loss, audit.rule, level, exact=exact
            )
        content["cost"] = cost(before, audit, content["audit"]["leading_metrics"], notions, paired)
        content["coefficients"] = coefficient_changes(fit, level)
    content["data"]["columns"] = {
        "outcome": [recipe.schema.outcome.name],
        "sensitive": recipe.schema.sensitive,
    }
    if recipe.schema.control:
        content["data"]["columns"]["control"] = recipe.schema.control
    content["model"] = _model(fit)
    content["convergence"] = _convergence(fit)
    content["certificate"] = _certificate(fit, data, notions, audit.rule, n_candidates)
    provenance = content["provenance"]
    provenance["hashes"]["training_rows"] = recipe.data_hash
    provenance["seeds"]["sampler"] = None if recipe.external else sample.random_seed
    provenance["versions"] |= versions(("cvxpy",))
    provenance["versions_at_sampling"] = sample.versions
    return jsonable(content)


def _model(fit: FitState) -> Content:
    recipe, projection = fit.recipe, fit.projection
    described = describe_fit(fit).facts
    shown_apart = ("achieved", "convergence", "draws", "met")
    facts = [(label, text) for label, text in described if label not in shown_apart]
    predictors = [name for name in recipe.schema.predictor_roles if name != recipe.schema.exposure]
    facts.insert(
        1, ("columns read" if recipe.external else "predictors", ", ".join(predictors) or "none")
    )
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
    fit: FitState, data: TableLike | None, notions: list[Any], rule: str, n_candidates: int
) -> Content:
    if is_dask(data):
        summary = "No certificate was issued: it needs held-out rows that are in memory."
        return {"issued": False, "summary": summary, "refusal": summary}
    notion = next((one for one in notions if isinstance(one, RateParity)), None)
    # Held-out rows certify either rule. Without them, the method settles which.
    asked = rule if rule == "randomized" and data is not None else None
    try:
        certificate = certify_fit(fit, data, notion, rule=asked, n_candidates=n_candidates)
    except (CertificateError, TrainingDataError) as refusal:
        summary = "No certificate was issued: this fit needs held-out rows for one."
        if data is not None:
            summary = f"No certificate was issued. {refusal}"
        if fit.evidence is not None and (data is None or read_labelled(data, fit).is_validation):
            summary = "The evidence certifies the tolerance. A bound on the risk needs fresh rows."
        return {"issued": False, "summary": summary, "refusal": str(refusal)}
    summary = (
        f"With probability at least {1 - certificate.delta:g}, the {certificate.rule} rule's risk "
        f"in the population is at most {_round_up(certificate.risk.upper)}"
    )
    if certificate.notion is not None:
        rates = " and ".join(certificate.rates["metric"].unique()).replace("_", " ")
        summary += f", and its gap in {rates} at most {_round_up(certificate.gap.upper)}"
        if exclude := getattr(certificate.notion, "exclude", ()):
            summary += f", leaving out {listed(exclude)}"
    fields = ["risk", "gap", "delta", "method", "rule", "vacuous", "n", "kl", "gamma", "rates"]
    fields += ["n_candidates", "covers", "assumptions", "notes"]
    return {
        "issued": True,
        "summary": summary + (". It is vacuous: too weak to use." if certificate.vacuous else "."),
        "notion": None if certificate.notion is None else repr(certificate.notion),
        **{name: getattr(certificate, name) for name in fields},
    }


def _round_up(bound: float) -> str:
    return f"{np.ceil(bound * 1e4) / 1e4:.4f}"
