"""The state of a fit, from an outside model and the groups that its sampler returned."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np

from fairbayes._fitted.cutoffs import find_cutoff
from fairbayes._fitted.state import FitState, Recipe, Sample
from fairbayes._losses.traits import Traits
from fairbayes._pymc.groups import paired_groups
from fairbayes._sampling.diagnostics import LEAST_ESS, MOST_R_HAT, worst_diagnostics
from fairbayes._sources.training import Adopted
from fairbayes._version import __version__
from fairbayes.errors import ParameterError

if TYPE_CHECKING:
    import xarray as xr


def build(model: Adopted, groups: Mapping[str, xr.Dataset]) -> FitState:
    schema, training, loss = model.schema, model.training, model.loss
    scorer, rows, link = schema.design.scorer, training.rows, schema.design.reading.link
    recipe = Recipe(
        formula=f"{schema.outcome.name} ~ {scorer.about}",
        schema=schema,
        loss=loss,
        learning_rate=math.nan,
        rate_source="external",
        penalty=None,
        prior=None,
        proper_prior=False,
        split=None,
        n=rows.n,
        n_aside=0.0,
        n_rows=len(rows),
        dropped=training.dropped,
        data_hash=training.digest,
        checksum=training.checksum,
        n_clusters=training.n_clusters,
        n_unknown=training.n_unknown,
        notes=model.notes,
    )
    fit = FitState(recipe, _sample(model, paired_groups(groups) if groups else {}), None, training)
    if link is None or link.is_symmetric:
        return fit
    if Traits(loss).link != "logit" or Traits(loss).costs != (1, 1):
        raise ParameterError(
            f"Under the {link.name} link the model decides at a probability of 0.5 and not at a "
            f"score of 0, which {loss!r} takes for granted. Leave loss out, and state unequal "
            "costs with fit.with_cutoff(probability=...)."
        )
    return replace(fit, cutoff=find_cutoff(fit, 0.5, None))


def _sample(model: Adopted, groups: Mapping[str, xr.Dataset]) -> Sample:
    theta, watched, kind = model.theta, model.watched, model.schema.design.scorer.kind
    stats = {
        str(name): values.transpose("chain", "draw").to_numpy().copy()
        for name, values in groups.get("sample_stats", {}).items()
        if set(values.dims) == {"chain", "draw"} and values.dtype.kind in "biuf"
    }
    varies = np.ptp(watched, axis=(0, 1)) > 0
    r_hat, ess = worst_diagnostics(watched[..., varies]) if varies.any() else (math.nan, math.nan)
    attrs = {
        "sampler": f"your own, through from_{kind}",
        "r_hat": r_hat,
        "ess_bulk": ess,
        "converged": int(not varies.any() or (r_hat <= MOST_R_HAT and ess >= LEAST_ESS)),
    }
    if "diverging" in stats:
        attrs["divergences"] = int(stats["diverging"].sum())
    libraries = {name: version(name) for name in ("pymc", "arviz", "numpy")}
    if kind == "bambi":
        libraries["bambi"] = version("bambi")
    return Sample(
        theta=theta,
        stats=stats,
        inherited=groups,
        attrs=attrs,
        log_evidence=None,
        aside=None,
        method="external",
        random_seed=0,
        versions={"fairbayes": __version__, **libraries},
    )
