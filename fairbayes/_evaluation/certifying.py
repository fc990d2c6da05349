"""What a certificate must be told about a fit: which of its parts depend on which rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from fairbayes._base.matrices import Matrix
from fairbayes._base.rows import Rows
from fairbayes._certify.certificate import Certificate
from fairbayes._certify.routes import certify
from fairbayes._certify.subject import Subject
from fairbayes._certify.validity import check_independent
from fairbayes._design.training import Training
from fairbayes._evaluation.evaluation import Evaluation
from fairbayes._evaluation.origin import Origin
from fairbayes._fairness.cutoff import Cutoff
from fairbayes._fairness.penalty import Penalty
from fairbayes._fairness.policy import Notions
from fairbayes._fitted.state import FitState
from fairbayes._tables.observations import find_observations
from fairbayes._tables.table import ELSEWHERE
from fairbayes.errors import CertificateError


def certify_fit(
    fit: FitState,
    evaluation: Evaluation | None,
    notion: Notions | Penalty | None,
    *,
    delta: float = 0.05,
    rule: str | None = None,
    method: str | None = None,
    n_candidates: int = 1,
) -> Certificate:
    """The work of ``Fit.certify``: on the rows of ``evaluation``, or else on the training rows."""
    recipe, sample, projection, training = fit.recipe, fit.sample, fit.projection, fit.training
    held_out = None
    if evaluation is None:
        _check_training_rows(fit, method)
    else:
        held_out = _new_rows(evaluation)
    whole = recipe.split is None
    learned_map = projection is not None and (
        projection.saw_fitted_rows
        or (whole and bool(projection.notions or projection.norm == "posterior"))
    )
    # For the 0-1 loss, the automatic rate depends on the numbers of rows and coefficients alone.
    from_count = recipe.rate_source == "auto" and recipe.loss.scale_free
    subject = Subject(
        source=fit.posterior,
        loss=recipe.loss,
        cutoff=fit.cutoff,
        learning_rate=recipe.learning_rate,
        fitted=None if training is None or fit.has_sampled_rows else training.rows,
        set_aside=None if training is None else training.aside,
        rate_tuned=recipe.rate_source != "given" and not from_count,
        penalty=recipe.penalty,
        constraints=() if projection is None else projection.constraints,
        learned_features=recipe.schema.design.learned if whole else (),
        learned_map=learned_map,
        proper_prior=recipe.proper_prior,
        converged=fit.converged,
        log_evidence=sample.log_evidence,
        energy=None if sample.log_evidence is None else sample.stats["risk"],
    )
    certificate = certify(
        subject, held_out, notion, delta=delta, rule=rule, method=method, n_candidates=n_candidates
    )
    assumed = certificate.assumptions
    if fit.cutoff is not None:
        assumed += ("the cut-off was chosen without seeing the certified rows.",)
    origin = evaluation.origin if evaluation else Origin.of_training(fit)
    notes = (*certificate.notes, *fit.notes, *origin.notes_with_unknown)
    return replace(certificate, assumptions=assumed, notes=notes)


def _new_rows(evaluation: Evaluation) -> Rows:
    rows, origin = evaluation.rows, evaluation.origin
    remedy = "Pass new rows"
    if evaluation.fit.recipe.source.allows("certify on training rows"):
        remedy += '; or sample with method="particles", and certify without data'
    origin.require_independent("A held-out certificate needs rows", f"{remedy}.")
    if origin.validation is not None:
        raise CertificateError(
            "This fit was chosen on these rows, so they cannot certify it again. Use "
            "fit.evidence, which allows for the choice, or pass fresh rows."
        )
    return rows


def _check_training_rows(fit: FitState, method: str | None) -> None:
    fit.recipe.source.require("certify on training rows")
    if fit.is_prior:
        raise CertificateError(
            "A bound without held-out rows is for a posterior, and this is a prior. Pass any rows "
            "that are new to it, as in fit.certify(test)."
        )
    if fit.has_sampled_rows:
        raise CertificateError(
            "A bound without held-out rows needs every training row in memory, and these are "
            f"{ELSEWHERE}. Pass held-out rows, as in fit.certify(test)."
        )
    if fit.training is not None:
        check_independent(fit.training.rows)
    if fit.training is not None and _has_copies(fit.training):
        raise CertificateError(
            "The training rows hold copies of each other, as after oversampling or a join, so "
            "they are no independent sample. Pass held-out rows, as in fit.certify(test); or, if "
            "they are different cases, count them in a column that the model names in weights=."
        )
    if fit.cutoff is not None:
        _check_cutoff(fit.cutoff, method, has_particles=fit.sample.log_evidence is not None)


def _has_copies(training: Training) -> bool:
    """Whether rows repeat beyond chance. Weights are taken at their word."""
    if training.memory.is_weighted or not training.memory.lines.twins:
        return False
    parts = [one for one in (training.rows, training.aside) if one is not None]
    X = np.vstack([_telling_columns(one.X) for one in parts])
    table = {f"x{j}": pd.Series(column) for j, column in enumerate(X.T)}
    table["y"] = pd.Series(np.concatenate([one.y for one in parts]))
    table["g"] = pd.Series(np.concatenate([one.groups.codes for one in parts if one.groups]))
    classes = ["y"] if table["y"].nunique() <= 2 else []
    found = find_observations(table, np.ones(len(X)), classes=classes, groups=["g"])
    return bool(found.counts.sum() < len(X))


def _telling_columns(X: Matrix) -> np.ndarray:
    """The design; or if it is sparse, one column that tells its rows apart."""
    return X if isinstance(X, np.ndarray) else X @ np.random.default_rng(0).random((X.shape[1], 1))


def _check_cutoff(cutoff: Cutoff, method: str | None, *, has_particles: bool) -> None:
    """Refuse the bounds on training rows that do not hold at this cut-off."""
    hold_out = "Pass held-out rows, as in fit.certify(test)"
    if cutoff.quota is not None:
        raise CertificateError(
            "The cut-off for a selection rate was found on the training rows, so no PAC-Bayes "
            f"bound holds on them. {hold_out}; or fix it in advance, with probability=."
        )
    if method == "boltzmann" or (method is None and not has_particles):
        raise CertificateError(
            "Theorems 2 and 4 of Oneto, Donini and Pontil (2019) need a bounded training loss, "
            f"and a cut-off at a probability needs the logistic one. {hold_out}; or use "
            'method="particles", in sampling and here.'
        )
