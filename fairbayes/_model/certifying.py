"""What a certificate must be told about a fit: which of its parts depend on which rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fairbayes._model.offered import offer
from fairbayes._notions import Notion, Penalty
from fairbayes.errors import CertificateError, ParameterError

if TYPE_CHECKING:
    from fairbayes._certify import Certificate
    from fairbayes._model.fit import Fit


def certify_fit(fit: Fit, data: Any, notion: Any, options: dict[str, Any]) -> Certificate:
    from fairbayes._certify import Subject, certify

    recipe, sample, projection, training = fit._recipe, fit._sample, fit._projection, fit._training
    if isinstance(data, Notion | Penalty):
        raise ParameterError(f"The first argument is held-out data. Pass notion={data!r}.")
    held_out = None
    if data is not None:
        offered = offer(data, recipe, training)
        if offered.is_training:
            raise CertificateError(
                f"A held-out certificate needs rows that the fit has not seen, but {offered.shared}"
                '. Pass new rows; or sample with method="particles", and certify without data.'
            )
        held_out = offered.rows
    whole = recipe.split is None
    learned_map = projection is not None and (
        projection.reuses_set
        or (whole and bool(projection.notions or projection.norm == "posterior"))
    )
    # For the 0-1 loss, the automatic rate depends on the numbers of rows and coefficients alone.
    from_count = recipe.rate_source == "auto" and recipe.loss.scale_free
    subject = Subject(
        theta=fit._theta,
        loss=recipe.loss,
        learning_rate=recipe.learning_rate,
        fitted=None if training is None else training.rows,
        set_aside=None if training is None else training.aside,
        rate_tuned=recipe.rate_source != "given" and not from_count,
        penalty=recipe.penalty,
        constraints=() if projection is None else projection.constraints,
        learned_features=recipe.schema.design.learned if whole else (),
        learned_map=learned_map,
        proper_prior=recipe.proper_prior,
        converged=fit.converged,
        log_evidence=sample.log_evidence,
        energy=None if sample.log_evidence is None else sample.stats["energy"],
    )
    return certify(subject, held_out, notion, **options)
