"""What a certificate must be told about a fit: which of its parts depend on which rows."""

from __future__ import annotations

from dataclasses import replace

from fairbayes._base.types import TableLike
from fairbayes._certify.certificate import Certificate
from fairbayes._certify.routes import certify
from fairbayes._certify.subject import Subject
from fairbayes._fairness.cutoff import Cutoff
from fairbayes._fairness.notions import Notion, Penalty, RateParity
from fairbayes._model.held_out import read_labelled
from fairbayes._model.state import FitState
from fairbayes.errors import CertificateError, ParameterError


def certify_fit(
    fit: FitState,
    data: TableLike | None,
    notion: RateParity | Penalty | None,
    *,
    delta: float = 0.05,
    rule: str | None = None,
    method: str | None = None,
    n_candidates: int = 1,
) -> Certificate:
    """The work of ``Fit.certify``."""
    fit.require_groups("A certificate")
    recipe, sample, projection, training = fit.recipe, fit.sample, fit.projection, fit.training
    if isinstance(data, Notion | Penalty):
        raise ParameterError(f"The first argument is held-out data. Pass notion={data!r}.")
    if data is None and recipe.learner:
        raise CertificateError(
            "The learner was fitted to the training rows, so no bound holds on them. Pass held-out "
            "rows, as in fit.certify(test)."
        )
    if data is None and recipe.external:
        raise CertificateError(
            "A bound without held-out rows needs the posterior's divergence from its prior, which "
            "is unknown for a model that was sampled elsewhere. Pass held-out rows, as in "
            "fit.certify(test)."
        )
    if data is None and fit.is_on_dask:
        raise CertificateError(
            "A bound without held-out rows needs every training row in memory, and these are a "
            "Dask table. Pass held-out rows, as in fit.certify(test)."
        )
    if data is None and fit.cutoff is not None:
        _check_cutoff(fit.cutoff, method, has_particles=sample.log_evidence is not None)
    held_out = None
    if data is not None:
        labelled = read_labelled(data, fit)
        if labelled.is_training:
            other = '; or sample with method="particles", and certify without data'
            other = "" if recipe.external or recipe.learner else other
            raise CertificateError(
                "A held-out certificate needs rows that the fit has not seen, but "
                f"{labelled.shared}. Pass new rows{other}."
            )
        if labelled.is_validation:
            raise CertificateError(
                "This fit was chosen on these rows, so they cannot certify it again. Use "
                "fit.evidence, which allows for the choice, or pass fresh rows."
            )
        held_out = labelled.rows
    whole = recipe.split is None
    learned_map = projection is not None and (
        projection.reuses_set
        or (whole and bool(projection.notions or projection.norm == "posterior"))
    )
    # For the 0-1 loss, the automatic rate depends on the numbers of rows and coefficients alone.
    from_count = recipe.rate_source == "auto" and recipe.loss.scale_free
    subject = Subject(
        source=fit.source,
        loss=fit.decision_loss,
        learning_rate=recipe.learning_rate,
        fitted=None if training is None or fit.is_on_dask else training.rows,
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
    return replace(certificate, assumptions=assumed, notes=(*certificate.notes, *fit.notes))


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
