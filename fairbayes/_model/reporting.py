"""What a report adds for a fit: its model, its convergence and a certificate."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fairbayes._audit.cost import cost
from fairbayes._audit.reporting import audit_content, judgeable
from fairbayes._audit.result import Audit
from fairbayes._base.messages import listed
from fairbayes._base.types import GroupName, TableLike
from fairbayes._fairness.notions import RateParity
from fairbayes._fairness.tolerances import Notions, as_list
from fairbayes._model.auditing import audit_fit
from fairbayes._model.certifying import certify_fit
from fairbayes._model.describe import describe_fit
from fairbayes._model.state import FitState
from fairbayes._report.content import Content, jsonable, versions
from fairbayes._tables.files.read import read_table
from fairbayes._tables.partitions import is_dask
from fairbayes.errors import CertificateError, TrainingDataError


def fit_content(
    fit: FitState,
    data: TableLike | None = None,
    *,
    audit: Audit | None = None,
    constraint: Notions | None = None,
    reference: GroupName | None = None,
    rule: str | None = None,
    n_candidates: int = 1,
) -> Content:
    """The report of a fit on ``data``, or on its training rows.

    ``audit`` is the fit's audit of those rows, if it was made with other than the default options.
    """
    recipe, sample = fit.recipe, fit.sample
    if data is not None and not is_dask(data):
        data = read_table(data, text_columns=recipe.schema.text_columns)
    audit = audit_fit(fit, data, rule=rule or "posterior") if audit is None else audit
    audit_of = partial(audit_fit, data=data, prob=audit.prob, random_seed=audit.random_seed)
    notions = judgeable(audit) if constraint is None else as_list(constraint)
    content = audit_content(audit, notions or None, reference)
    if notions and "accuracy" in audit.metrics:
        for rule in (rule for rule in ("vote", "randomized") if rule != audit.rule):
            verdict = audit_of(fit, rule=rule).verdict(notions)
            judged = {"rule": rule, "outcome": str(verdict), "gaps": verdict.table}
            content["verdict"]["other_rules"].append(judged)
    if fit.projection is not None:
        before = audit_of(replace(fit, projection=None), rule=audit.rule)
        content["cost"] = cost(before, audit, content["audit"]["leading_metrics"], notions)
    content["data"]["columns"] = {
        "outcome": [recipe.schema.outcome.name],
        "sensitive": recipe.schema.sensitive,
    }
    content["model"] = _model(fit)
    content["convergence"] = _convergence(fit)
    content["certificate"] = _certificate(fit, data, notions)
    provenance = content["provenance"]
    provenance["hashes"]["training_rows"] = recipe.data_hash
    provenance["seeds"]["sampler"] = sample.random_seed
    provenance["versions"] |= versions(("cvxpy",))
    provenance["versions_at_sampling"] = sample.versions
    return jsonable(content)


def _model(fit: FitState) -> Content:
    recipe, projection = fit.recipe, fit.projection
    described = describe_fit(fit).facts
    shown_apart = ("achieved", "convergence", "draws")
    facts = [(label, text) for label, text in described if label not in shown_apart]
    facts.insert(1, ("predictors", ", ".join(recipe.schema.design.sources) or "none"))
    return {
        "facts": dict(facts),
        "achieved_in_words": [text for label, text in described if label == "achieved"],
        "formula": recipe.formula,
        "loss": repr(recipe.loss),
        "learning_rate": recipe.learning_rate,
        "learning_rate_source": recipe.rate_source,
        "training_rows": recipe.n_rows,
        "training_rows_dropped": recipe.dropped,
        "achieved": [] if projection is None else projection.achieved,
    }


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
    return {
        "summary": summary + ("." if converged else ". Sample again with more draws."),
        "converged": converged,
        "r_hat": r_hat,
        "ess_bulk": ess,
        "sampler": attrs.get("sampler", fit.sample.method),
        "chains": chains,
        "draws": draws,
    }


def _certificate(fit: FitState, data: TableLike | None, notions: list[Any]) -> Content:
    if is_dask(data):
        summary = "No certificate was issued: it needs held-out rows that are in memory."
        return {"issued": False, "summary": summary, "refusal": summary}
    notion = next((one for one in notions if isinstance(one, RateParity)), None)
    try:
        certificate = certify_fit(fit, data, notion)
    except (CertificateError, TrainingDataError) as refusal:
        summary = "No certificate was issued: this fit needs held-out rows for one."
        if data is not None:
            summary = f"No certificate was issued. {refusal}"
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
    fields = ("risk", "gap", "delta", "method", "rule", "vacuous", "n", "kl", "gamma", "rates")
    return {
        "issued": True,
        "summary": summary + (". It is vacuous: too weak to use." if certificate.vacuous else "."),
        "notion": None if certificate.notion is None else repr(certificate.notion),
        **{
            name: getattr(certificate, name) for name in (*fields, "covers", "assumptions", "notes")
        },
    }


def _round_up(bound: float) -> str:
    return f"{np.ceil(bound * 1e4) / 1e4:.4f}"
