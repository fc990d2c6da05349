"""Models that were sampled elsewhere. A projection moves their own variables, or their scores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, cast

import numpy as np

from fairbayes._base.messages import warn
from fairbayes._base.rows import Rows, flat
from fairbayes._base.types import NormLike, TableLike
from fairbayes._design.design import Design
from fairbayes._design.terms import Term
from fairbayes._fairness.cells import mean_cost
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.scores import vote_share
from fairbayes._losses.base import Loss
from fairbayes._pymc.groups import renumbered
from fairbayes._sources.design import INTERCEPT, ExternalSchema, Subspace, group_means
from fairbayes._sources.draws import FunctionPosterior, Posterior
from fairbayes._sources.link import ProbabilityLink
from fairbayes._sources.probing import agree
from fairbayes._sources.saved import write_source
from fairbayes._sources.scorers import AffineScorer
from fairbayes._sources.source import NO_TERMS, Facts, Operation, SavedParts, Source, Units
from fairbayes.errors import FairbayesWarning, ParameterError

if TYPE_CHECKING:
    import xarray as xr

# A projection is costly if it gives up this share of the model's lead over a constant prediction,
# and in classification also this many errors a row.
_COSTLY_SHARE = 0.2
_COSTLY_ERRORS = 0.01
SAME_CODE = "Pass the code that the fit was made with, with the same draws and constants."
_ELSEWHERE = "which fairbayes cannot do for a model that was sampled elsewhere"


class ExternalSource(Source):
    schema: ExternalSchema

    refusals: ClassVar[Mapping[Operation, str]] = {
        "certify on training rows": (
            "A bound without held-out rows needs the posterior's divergence from its prior, which "
            "is unknown for a model that was sampled elsewhere. Pass held-out rows, as in "
            "fit.certify(test)."
        ),
        "leave one out": (
            f"Leaving a row out reweights the posterior, {_ELSEWHERE}. Use az.loo, or audit "
            "held-out rows."
        ),
        "refit": (
            "An interval that includes the set's uncertainty refits the model to reweighted rows, "
            f"{_ELSEWHERE}. The quantiles of fit.idata leave it out; held-out audits do not need "
            "it."
        ),
    }
    title = "posterior"
    inputs_label = "columns read"
    groups_argument = "sensitive="

    def link(self, loss: Loss) -> ProbabilityLink | None:
        # The model was not fitted at this loss's costs, so they leave its link as it is.
        return super().link(loss) and self.schema.design.reading.link

    def why_no_link(self, loss: Loss) -> str:
        if self.schema.design.reading.link is not None or super().link(loss) is None:
            return super().why_no_link(loss)
        return (
            "needs probabilities, and this model's are not known to follow from its score by a "
            "logit, probit or complementary log-log link. If it has probabilities, give their "
            "logit to fb.from_scores."
        )

    def effect_scales(self, sampled: np.ndarray | None) -> np.ndarray | None:
        bambi = self.schema.design.bambi
        return bambi.effect_scales() if bambi else None

    def offset(self, rows: Rows) -> np.ndarray | None:
        return rows.offset

    def seed(self, recorded: int) -> None:
        return None

    @property
    def saved_design(self) -> Design:
        return self.schema.design.correction or INTERCEPT

    def saved(
        self, unprojected: np.ndarray, theta: np.ndarray, groups: dict[str, xr.Dataset]
    ) -> SavedParts:
        source, groups = write_source(self.schema.design, unprojected, theta, groups)
        return SavedParts(groups, source=source)

    def training_table(self, data: TableLike) -> TableLike:
        # The model's code is checked on every row, so those must be in memory.
        return self.schema.read(data)

    def check_training(self, rows: Rows) -> None:
        if not agree(group_means(rows), self.schema.design.group_means):
            raise ParameterError(
                f"This code does not score the training rows as the fit's did. {SAME_CODE}"
            )


class VariableSource(ExternalSource):
    """The score is affine in some of the model's variables, which are then theta."""

    @property
    def _scorer(self) -> AffineScorer:
        return cast(AffineScorer, self.schema.design.scorer)

    def facts(self, fitting: Facts) -> Facts:
        return [("projects", f"the model's own {', '.join(self._scorer.var_names)}")]

    def terms(self, means: np.ndarray) -> list[Term]:
        """A Bambi model's terms are its variables.

        A PyMC model does not say what its terms are. A variable of which each row takes one value
        is a category, and otherwise each of its values is a term.
        """
        design, scorer, terms, stop = self.schema.design, self._scorer, [], 0
        for name in scorer.var_names:
            start, stop = stop, stop + scorer.posterior[name].isel(chain=0, draw=0).size
            shares = design.group_means[:, start:stop]
            is_category = shares.min() >= 0 and np.allclose(shares.sum(axis=1), 1, rtol=1e-9)
            if design.bambi is None and not is_category:
                terms += [Term(design.names[j], [j]) for j in range(start, stop)]
            elif not (is_category and stop - start == 1):  # An intercept is the same in each row.
                terms.append(Term(name, list(range(start, stop))))
        return terms

    def variables(
        self, theta: np.ndarray, scales: np.ndarray | None, loss: Loss, *, is_projected: bool
    ) -> xr.Dataset:
        own = self._scorer.moved(flat(theta)) if is_projected else self._scorer.posterior
        return own.drop_attrs(deep=False).pipe(renumbered).copy(deep=True)


class ScoreSpaceSource(ExternalSource):
    """The draws are any functions of a row, and theta is their place in a space of scores."""

    refusals: ClassVar[Mapping[Operation, str]] = {
        **ExternalSource.refusals,
        "give intervals": (
            "These draws are scores, with no coefficients to give intervals for. Use fit.scores() "
            "for a row's draws, or fit.audit(test) for the groups' rates."
        ),
        "explain": NO_TERMS,
    }

    @property
    def _subspace(self) -> Subspace:
        return cast(Subspace, self.schema.design.subspace)

    def posterior(
        self, theta: np.ndarray, *, is_projected: bool, scales: np.ndarray | None = None
    ) -> Posterior:
        if is_projected:
            return super().posterior(theta, is_projected=True)
        return FunctionPosterior(self.schema)

    def norm(self, norm: NormLike) -> NormLike:
        """The draws do not vary in every direction, so the space states the posterior norm."""
        if not isinstance(norm, str) or norm != "posterior":
            return norm
        from fairbayes._convex.norms import Norm

        steps = self._subspace.steps
        return cast(NormLike, Norm("posterior", np.diag(steps), np.diag(1 / steps)))

    def warn_if_costly(
        self, rows: Rows, before: np.ndarray, after: np.ndarray, criterion: Criterion
    ) -> None:
        """The draws' own directions are rough, so a long move along them may waste accuracy."""
        if self._subspace.correction is not None:
            return
        classifies, costs = criterion.classifies, criterion.costs
        constant = _constant_risk(rows, before, criterion)
        old, new = (_risk(rows, theta, criterion) for theta in (before, after))
        least = _COSTLY_ERRORS * float(np.mean(costs)) if classifies else 0.0
        if new - old > max(_COSTLY_SHARE * abs(constant - old), least):
            what = "loss" if not classifies else "error rate" if costs == (1, 1) else "mean cost"
            warn(
                f"The projection takes the training {what} from {old:.3g} to {new:.3g}, and a "
                f"constant has {constant:.3g}. Fairness may cost that much, but the draws' own "
                "directions are poor for a long move. Compare a fit made with correction=, the "
                "right side of a formula whose columns tell the groups apart.",
                FairbayesWarning,
            )

    def facts(self, fitting: Facts) -> Facts:
        space = self._subspace
        words = f"the scores, in a space of {space.directions:,} directions that holds their mean"
        words += f" and {np.floor(1000 * space.kept) / 10:g}% of their variance"
        return [("projects", f"{words}, and along {space.formula}" if space.formula else words)]

    def units(self, loss: Loss) -> Units:
        return "correction"

    def shown(self, *, is_projected: bool) -> slice:
        return slice(self._subspace.directions, None) if is_projected else slice(0)

    def variables(
        self, theta: np.ndarray, scales: np.ndarray | None, loss: Loss, *, is_projected: bool
    ) -> xr.Dataset:
        import xarray as xr

        means = self.schema.design.group_means[: len(self.schema.known_groups) or 1]
        correction = self._subspace.correction
        posterior = xr.Dataset(
            {"mean_score": (("chain", "draw", "group"), theta @ means[:, :-1].T + means[:, -1])},
            {"group": list(self.schema.known_groups or ["all"])},
        ).pipe(renumbered)
        if correction is None:
            return posterior
        added = theta[..., self._subspace.directions :] @ correction.transform().T
        posterior = posterior.assign_coords(term=correction.names)
        return posterior.assign(correction=(("chain", "draw", "term"), added))


def _risk(rows: Rows, theta: np.ndarray, criterion: Criterion) -> float:
    """That of the vote, or of the posterior mean."""
    scores = criterion.scores(rows, flat(theta))
    if not criterion.classifies:
        return float(np.average(criterion.loss(scores.mean(), rows.y), weights=rows.weights))
    outcomes = rows.y.astype(np.intp)
    selected = np.bincount(outcomes, rows.weights * (vote_share(scores) > 0.5), 2)
    return float(mean_cost(np.bincount(outcomes, rows.weights, 2), selected, criterion.costs))


def _constant_risk(rows: Rows, theta: np.ndarray, criterion: Criterion) -> float:
    """That of the better constant decision, or of the rows' mean score."""
    if not criterion.classifies:
        level = np.average(rows.scores(theta.mean(axis=(0, 1))), weights=rows.weights)
        return float(
            np.average(criterion.loss(np.full(len(rows), level), rows.y), weights=rows.weights)
        )
    sizes = np.bincount(rows.y.astype(np.intp), rows.weights, 2)
    return float(mean_cost(sizes, np.outer([0, 1], sizes), criterion.costs).min())
