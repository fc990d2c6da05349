"""``Fit.meet`` and ``Fit.plan``: check the request, hand it to ``_meet``, and keep the result."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from operator import add

import numpy as np
import pandas as pd

from fairbayes._audit.tallies import merge_tallies
from fairbayes._audit.verdict import reach_of_unknown
from fairbayes._audit.weighting import Weighting
from fairbayes._base import checks
from fairbayes._base.progress import Bar
from fairbayes._base.types import NormLike, TableLike
from fairbayes._certify.evidence import make_evidence
from fairbayes._design.ratios import why_no_ratio
from fairbayes._evaluation.auditing import as_audit, tallying
from fairbayes._evaluation.evaluation import Evaluation
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import (
    Notions,
    as_list,
    compares,
    refuse_ratios,
    required_tolerances,
)
from fairbayes._fitted.projected import Choice
from fairbayes._fitted.projecting import Obligations, projector_of, source_for, with_projection
from fairbayes._fitted.state import FitState
from fairbayes._meet.candidates import Request
from fairbayes._meet.choosing import choose
from fairbayes._meet.planning import Planner
from fairbayes._meet.validation import ValidationRows, weighting_of
from fairbayes._projection.draws import check_notions, warned
from fairbayes.errors import ParameterError

# Each number of rows costs some thousands of simulated tests, and perhaps new candidates.
_MOST_PLANNED = 100
_USED_BEFORE = (
    "These rows had already chosen the fit that this one was made from. That was another try, "
    "which the confidence allows for only if n_candidates= counts it."
)
_HEAVIEST = "The bounds suppose that no row of the population weighs more than the heaviest here."


def meet(
    fit: FitState,
    constraint: Notions,
    validation: TableLike,
    *,
    prob: float = 0.95,
    rule: str = "vote",
    norm: NormLike = "posterior",
    n_candidates: int = 1,
    progressbar: bool = True,
) -> FitState:
    """The work of ``Fit.meet``."""
    delta = round(1 - checks.fraction("prob", prob), 15)
    n_candidates = checks.count("n_candidates", n_candidates)
    checks.choice("rule", rule, ("vote", "randomized"))
    notions = _checked(fit, constraint, "meet")
    evaluation = Evaluation(fit, validation, shown=progressbar)
    n, origin = _weighting(evaluation).n, evaluation.origin
    units = "whole clusters" if fit.recipe.schema.sample.clusters else "rows"
    origin.require_independent(
        "meet needs validation rows", f"Hold some {units} out of the model, and pass those."
    )
    owed, remarks = Obligations.of_fit(fit).giving_way_to(notions), list(origin.notes)
    if origin.validation is not None:
        # Candidates may not depend on the rows that test them, and a margin that those rows chose
        # does. So its notion is tested again, with the new ones.
        notions = list(dict.fromkeys([*notions, *(margin.notion for margin in owed.margins)]))
        owed = owed.without(notions)
        remarks.append(_USED_BEFORE)
    rows = ValidationRows(evaluation, partial(source_for, fit))
    with Bar(progressbar) as bar:
        request = _request(fit, notions, owed, norm, rule, delta / n_candidates)
        chosen = choose(request.for_rows(n), rows, bar)
    if not (weighting := chosen.weighting).are_whole:
        remarks += [*weighting.notes(weighting.row_scale), _HEAVIEST]
    fit = with_projection(fit, warned(chosen.projected), owed.adding(notions, chosen.margins))
    if origin.unknown:
        remarks += _reach_of_unknown(fit, evaluation, notions, rule)
    weighted = weighting.are_whole and not weighting.are_ones
    evidence = make_evidence(
        table=chosen.tests,
        rates=chosen.rates,
        notions=notions,
        risk=chosen.risk,
        n=float(weighting.n),
        delta=delta,
        rule=rule,
        n_candidates=n_candidates,
        weighted=weighted,
        n_draws=len(chosen.projected.theta),
        learning_rate=fit.recipe.learning_rate,
        dropped=origin.dropped,
        remarks=remarks,
        basis=chosen.basis,
        unknown=origin.unknown,
    )
    assert fit.projection is not None
    choice = Choice(
        evidence,
        origin.seen,
        weighted,
        origin.dropped,
        tuple(remarks),
        chosen.basis,
        origin.unknown,
    )
    return replace(fit, projection=replace(fit.projection, choice=choice))


def _reach_of_unknown(
    fit: FitState, evaluation: Evaluation, notions: list[Notion], rule: str
) -> list[str]:
    """How far the validation rows without a known group could move each of the fit's figures."""
    task = tallying(fit, [rule], with_scores=False)
    tallies = evaluation.total(task, merge_tallies, "Counting the rows of unknown group")
    return reach_of_unknown(
        as_audit(evaluation, tallies, rule, prob=0.95, random_seed=0).verdict(notions)
    )


def plan(
    fit: FitState,
    constraint: Notions,
    rows: int | Iterable[int],
    *,
    prob: float = 0.95,
    norm: NormLike = "posterior",
    progressbar: bool = True,
) -> pd.DataFrame:
    """The work of ``Fit.plan``."""
    delta = 1 - checks.fraction("prob", prob)
    if hasattr(rows, "columns") or isinstance(rows, str):
        raise ParameterError("rows is a table. Pass numbers of rows, such as [2_000, 5_000].")
    given = list(islice(rows, _MOST_PLANNED + 1)) if isinstance(rows, Iterable) else [rows]
    if len(given) > _MOST_PLANNED:
        raise ParameterError(
            f"rows holds over {_MOST_PLANNED} numbers, and that is the limit. Pass a few that span "
            "the range, such as [1_000, 3_000, 10_000]."
        )
    sizes, notions = [checks.count("rows", n) for n in given], _checked(fit, constraint, "plan")
    owed = Obligations.of_fit(fit).giving_way_to(notions)
    with Bar(progressbar) as bar:
        planner = Planner(_request(fit, notions, owed, norm, "vote", delta), bar)
        records = [(planner.chance(1.0, n), planner.tightest(n)) for n in sizes]
    index = pd.Index(sizes, name="rows")
    table = pd.DataFrame(records, index=index, columns=["chance", "tightest"])
    table.attrs = {"notion": ", ".join(map(repr, notions)), "prob": prob}
    return table


def _checked(fit: FitState, constraint: Notions, what: str) -> list[Notion]:
    """The notions, if validation rows can show them for this fit."""
    notions = as_list(constraint)
    if wrong := [one for one in notions if compares(one) not in ("decisions", "predictions")]:
        raise ParameterError(
            f"{what} needs a notion of rates or of mean predictions, not {wrong[0]!r}. Pass one "
            "such as fb.FalsePositiveRateParity(max_gap=0.05); project onto other sets beforehand."
        )
    if not notions:
        raise ParameterError("The list of constraints is empty. Pass a notion with a tolerance.")
    for notion in notions:
        if not all(one.allowed for one in required_tolerances(notion, "meet")):
            raise ParameterError(
                f"No number of rows can show {notion!r}: rows are noisy. Allow a gap above 0, or a "
                "ratio below 1."
            )
    fit.require_groups(what)
    refuse_ratios(notions, why_no_ratio(fit.recipe.schema))
    check_notions(notions, fit.rows_for(what, or_sample=True).rows, fit.recipe.loss)
    return list(dict.fromkeys(notions))


def _request(
    fit: FitState, notions: list[Notion], owed: Obligations, norm: NormLike, rule: str, level: float
) -> Request:
    """Even with ``split``, the candidates' sets are built on the rows of the posterior's loss."""
    training = fit.rows_for("A tolerance for new rows", or_sample=True)
    projector = projector_of(
        fit, fit.sample.theta, norm, rows=training.rows, whole=training.whole, keeping=owed.all
    )
    return Request(projector, _training_weighting(fit), notions, owed.all, rule, level)


def _training_weighting(fit: FitState) -> Weighting:
    if fit.recipe.schema.weights is None:  # A lazy table need not be read for it.
        rows = fit.rows_for("A tolerance for new rows", or_sample=True).rows
        n = np.array([rows.copies.sum().round() if rows.sampling else fit.recipe.n])
        return Weighting(n, n, n, largest=1.0, are_whole=True)
    return _weighting(Evaluation(fit, None))


def _weighting(evaluation: Evaluation) -> Weighting:
    return evaluation.total(weighting_of, partial(reduce, add), "Counting the rows")
