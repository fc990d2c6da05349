"""What a model and a fit say about themselves."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from fairbayes._base.display import Description
from fairbayes._base.messages import counted, listed
from fairbayes._base.rows import flat
from fairbayes._fairness.cells import in_stratum
from fairbayes._fitted.intervals import has_estimated_set
from fairbayes._fitted.projected import AS_NEW
from fairbayes._fitted.state import FitState, Recipe
from fairbayes._reporting.priors import describe_prior
from fairbayes._sources.effects import with_scales

_UNITS = {
    "correction": "the correction, in its columns' own units",
    "direction": "the direction of theta: this loss ignores its length",
    "coefficients": "the coefficients in the predictors' own units",
}
_OWN_UNITS = "The table shows each prior in the predictors' own units."
_ROWS = {"training": "training rows", AS_NEW: "training rows, as new people"}


def _rate(recipe: Recipe) -> str:
    source = recipe.rate_source
    if source == "auto" and recipe.loss.scale_free:
        source = "auto, uncalibrated"
    return f"{recipe.learning_rate:.4g} ({source})"


def _rows(recipe: Recipe) -> str:
    parts = [f"{recipe.n_rows:,}"]
    sample, total = recipe.schema.sample, recipe.n + recipe.n_aside
    if sample.clusters:
        parts[0] += f" in {recipe.n_clusters:,} clusters of {sample.clusters!r}"
    if sample.weights:
        parts.append(
            f"sampling weights {sample.weights!r}, which leave {total:,.0f} effective rows"
        )
    elif recipe.schema.weights:
        parts.append(f"weights add up to {total:,.10g}")
    if recipe.split:
        aside = round(recipe.n_aside) if sample.weights else recipe.n_aside
        parts.append(f"{aside:,.10g} set aside for features and sets")
    if sample.unknown:
        parts.append(f"{recipe.n_unknown:,} whose group is not known")
    if recipe.dropped:
        parts.append(f"{recipe.dropped:,} more dropped as incomplete")
    return "; ".join(parts)


def _model_facts(recipe: Recipe) -> list[tuple[str, str]]:
    schema = recipe.schema
    facts = [("formula", recipe.formula), ("rows", _rows(recipe))]
    if schema.labels is not None:
        facts.append(
            ("positive", f"{schema.labels.positive!r}, against {schema.labels.negative!r}")
        )
    if schema.exposure:
        facts.append(("exposure", schema.exposure))
    if schema.sensitive:
        facts.append(("groups", f"{' & '.join(schema.sensitive)}: {listed(schema.known_groups)}"))
    if schema.control:
        facts.append(("strata", f"{' & '.join(schema.control)}: {listed(schema.stratum_names)}"))
    facts.append(("loss", repr(recipe.loss)))
    fitting = [
        ("learning rate", _rate(recipe)),
        ("prior", describe_prior(recipe.prior, schema.design)),
    ]
    if (penalty := recipe.penalty) is not None:
        fitting.append(
            ("penalty", f"{penalty.strength:g} * the {penalty.measure} of {penalty.notion!r}")
        )
    return [*facts, *recipe.source.facts(fitting)]


def describe_model(recipe: Recipe, priors: pd.DataFrame) -> Description:
    names = recipe.schema.design.names
    facts = [*_model_facts(recipe), ("coefficients", f"{len(names)}: {listed(names, 12)}")]
    return Description("Gibbs model", facts, priors, [_OWN_UNITS])


def _reached(record: dict[str, Any], classifies: bool) -> str:
    values = f"{record['vote']:.4f} for the posterior mean"
    if classifies and record["metric"] != "mean_score":
        values = f"{record['vote']:.4f} for the vote, {record['gibbs']:.4f} randomized"
    where = _ROWS.get(record["rows"], "rows set aside (their own fit)")
    return (
        f"{record['metric']} {record['measure']}{in_stratum(record.get('stratum'))} on the "
        f"{where}: {values}; "
        f"{record['share_of_draws']:.1%} of draws meet {record['tolerance']:.4g}"
    )


def describe_fit(fit: FitState) -> Description:
    recipe, sample, projection = fit.recipe, fit.sample, fit.projection
    chains, draws, _ = sample.theta.shape
    unit = "particle runs" if sample.method == "particles" else "chains"
    source, seed = recipe.source, recipe.source.seed(sample.random_seed)
    origin = "sampled elsewhere" if seed is None else f"seed {seed}"
    drawn = f"{draws:,} of the prior alone" if fit.is_prior else f"{chains} {unit} of {draws:,}"
    facts = [*_model_facts(recipe), ("draws", f"{drawn}; {origin}")]
    if fit.cutoff is not None:
        facts.append(("decides at", fit.cutoff.in_words))
    notes = [*recipe.notes, *(projection.notes if projection else ())]
    if "r_hat" in sample.attrs and "ess_bulk" in sample.attrs:
        worst = f"R-hat {sample.attrs['r_hat']:.3f}, bulk ESS {sample.attrs['ess_bulk']:,.0f}"
        facts.append(
            ("convergence", f"{worst} at worst{', before projection' if projection else ''}")
        )
    if divergences := sample.attrs.get("divergences"):
        notes.append(f"The sampler reported {counted(divergences, 'divergence')}.")
    if not fit.converged:
        notes.append("NOT CONVERGED: do not rely on these draws. Sample again with more draws.")
    if projection is not None:
        moved = f"{projection.norm} norm; {projection.moved.mean():.1%} of draws moved"
        facts.append(("projected", f"onto {projection.convex_set.description} ({moved})"))
        classifies = recipe.schema.labels is not None
        facts += [("achieved", _reached(record, classifies)) for record in projection.achieved]
        if fit.evidence is not None:
            facts.append(("met", fit.evidence.statement))
        elif projection.achieved:
            notes.append("The tolerance is for the training rows. For new rows, use fit.meet().")
        if any(record["rows"] == "set aside" for record in projection.achieved):
            notes.append("The set was built on the rows set aside, so the others may miss it.")
    if fit.training is None:
        remedy = "; fb.load(path, data=...) gives them back" * source.allows("take rows back")
        notes.append(f"Loaded without its training rows{remedy}.")
    title = "prior" if fit.is_prior else source.title
    title = f"Projected {title}" if projection else title[0].upper() + title[1:]
    shown = source.shown(is_projected=projection is not None)
    names = recipe.schema.design.names[shown]
    theta = source.reported(flat(fit.theta), recipe.loss)[:, shown]
    if not names:
        return Description(title, facts, None, notes)
    notes.append(f"The table shows {_UNITS[source.units(recipe.loss)]}.")
    if has_estimated_set(fit):
        remedy = (
            " fit.intervals() includes it."
            if source.allows("refit") and not fit.has_sampled_rows
            else ""
        )
        notes.append(
            "Its sd and quantiles leave out the uncertainty of the set, which was estimated from "
            f"the rows.{remedy}"
        )
    lower, upper = np.quantile(theta, [0.025, 0.975], axis=0)
    table = pd.DataFrame(
        {"mean": theta.mean(axis=0), "sd": theta.std(axis=0), "2.5%": lower, "97.5%": upper},
        index=pd.Index(names, name="coef"),
    )
    if sample.scales is not None:
        design, free = recipe.schema.design, recipe.loss.scale_free
        table = with_scales(table, design, sample.theta, sample.scales, free)
    return Description(title, facts, table, notes)
