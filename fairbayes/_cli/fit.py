"""``fairbayes fit``."""

from __future__ import annotations

import sys
from argparse import Namespace

from fairbayes._base.atomic import check_destination
from fairbayes._cli import shared
from fairbayes._cli.messages import tell
from fairbayes._fairness.notions import Notion, RateParity
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import BUILT_IN
from fairbayes._losses.traits import option_names
from fairbayes._model.fit import state_of
from fairbayes._model.model import Model, check_notions_early, recipe_of
from fairbayes._model.reporting import fit_content
from fairbayes.errors import FairbayesError, ParameterError


def run(options: Namespace) -> int:
    notions = shared.tolerances(options)
    _check_options(options, notions)
    model = Model(
        options.formula or f"`{options.outcome}` ~ .",
        # Model reads an opened file too, which its public signature leaves out.
        shared.open_file(options.file, options),  # type: ignore[arg-type]
        sensitive=options.sensitive,
        positive=options.positive,
        loss=_loss(options),
        learning_rate=options.learning_rate,
        weights=options.weights,
        exposure=options.exposure,
        missing=options.missing or "raise",
    )
    schema = recipe_of(model).schema
    check_notions_early(model, notions)
    test = None
    if options.test:
        test = shared.open_file(options.test, options).frame(schema.text_columns)
        try:
            # A mistake in the held-out rows should not cost a whole fit.
            schema.rows(*schema.labelled(test))
        except FairbayesError as error:
            raise type(error)(f"In {options.test}: {error}") from None
    tell(f"sampling {len(schema.design.names)} coefficients on {recipe_of(model).n_rows:,} rows")
    fit = model.sample(
        options.draws,
        tune=options.tune,
        chains=options.chains,
        cores=options.cores,
        sweeps=options.sweeps,
        random_seed=options.seed,
        progressbar=sys.stderr.isatty(),
    )
    if notions:
        tell(f"projecting onto {', '.join(map(repr, notions))}")
        fit = fit.project(notions)
    if options.output:
        fit.save(options.output)
        tell(f"wrote {options.output}")
    else:
        tell("the fit is not saved; pass --output FIT.nc to keep it")
    return shared.deliver(fit_content(state_of(fit), test), options)


def _check_options(options: Namespace, notions: list[Notion]) -> None:
    shared.refuse_overwriting([options.output, options.report], [options.file, options.test])
    shared.check_results(options, has_tolerance=bool(notions))
    if options.output:
        check_destination(options.output)
    if options.check and not options.test:
        raise ParameterError("--check needs --test: training rows never show that it is met.")
    classifies = BUILT_IN[options.loss].task == "classification"
    if any(isinstance(notion, RateParity) != classifies for notion in notions):
        suited = "a notion of rates" if classifies else "--notion mean-prediction"
        raise ParameterError(f"This notion does not suit the {options.loss} loss. Pass {suited}.")


def _loss(options: Namespace) -> Loss:
    known = option_names(options.loss)
    if (options.quantile is None) == ("quantile" in known):
        raise ParameterError("--quantile and --loss pinball go together. Pass both, or neither.")
    if options.false_negative_cost is not None and "false_negative_cost" not in known:
        raise ParameterError("--false-negative-cost is for classification. Remove it.")
    given = {name: value for name in known if (value := getattr(options, name, None)) is not None}
    return BUILT_IN[options.loss](**given)
