"""``fairbayes fit``."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

from fairbayes._base.atomic import check_destination
from fairbayes._cli import shared
from fairbayes._cli.messages import tell, with_options
from fairbayes._cli.tolerances import tolerances
from fairbayes._design.expressions import columns_in
from fairbayes._design.schema import Schema
from fairbayes._fairness.notions import Notion, rates_of
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import BUILT_IN
from fairbayes._losses.traits import option_names
from fairbayes._model.fit import state_of
from fairbayes._model.model import Model, check_notions_early, recipe_of
from fairbayes._reporting.content import fit_content
from fairbayes._tables.files.read import TableFile
from fairbayes._tables.splitting import draw_validation
from fairbayes.errors import FairbayesError, InsufficientEvidenceError, ParameterError


def run(options: Namespace) -> int:
    notions = tolerances(options)
    _check_options(options, notions)
    file = shared.open_file(options.file, options)
    model, validation = _model(file, options), None
    if isinstance(options.validation, float):
        training, validation = _split(file, recipe_of(model).schema, options)
        # Scales, levels and knots too must come from the training rows alone.
        model = _model(training, options)
    schema = recipe_of(model).schema
    check_notions_early(model, notions)
    if isinstance(options.validation, str):
        validation = shared.open_file(options.validation, options).frame(schema.text_columns)
    test = None
    if options.test:
        test = shared.open_file(options.test, options).frame(schema.text_columns)
    # A mistake in the held-out rows should not cost a whole fit.
    if validation is not None:
        with _naming("the validation rows"):
            schema.rows(*schema.labelled(validation))
    if test is not None:
        with _naming(options.test):
            schema.rows(*schema.labelled(test))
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
    if options.probability or options.selection_rate:
        fit = fit.with_cutoff(
            probability=options.probability, selection_rate=options.selection_rate
        )
    if validation is not None:
        tell(f"testing {', '.join(map(repr, notions))} on {len(validation):,} validation rows")
        try:
            fit = fit.meet(
                notions,
                validation,
                n_candidates=options.n_candidates,
                progressbar=sys.stderr.isatty(),
            )
        except InsufficientEvidenceError as error:
            tell(f"inconclusive, so nothing is written: {with_options(str(error), options)}")
            return shared.STATUS["inconclusive"]
    elif notions:
        tell(f"projecting onto {', '.join(map(repr, notions))}")
        fit = fit.project(notions)
    if options.output:
        fit.save(options.output)
        tell(f"wrote {options.output}")
    else:
        tell("the fit is not saved; pass --output FIT.nc to keep it")
    shown = validation if test is None else test
    content = fit_content(state_of(fit), shown, n_candidates=options.n_candidates)
    return shared.deliver(content, options)


def _model(table: TableFile | pd.DataFrame, options: Namespace) -> Model:
    return Model(
        options.formula or f"`{options.outcome}` ~ .",
        # Model reads an opened file too, which its public signature leaves out.
        table,  # type: ignore[arg-type]
        sensitive=options.sensitive,
        control=options.control,
        positive=options.positive,
        loss=_loss(options),
        learning_rate=options.learning_rate,
        weights=options.weights,
        clusters=options.clusters,
        sampling_weights=options.sampling_weights,
        unknown=options.unknown,
        exposure=options.exposure,
        missing=options.missing or "raise",
    )


def _split(
    file: TableFile, schema: Schema, options: Namespace
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training and the validation rows. Unusable rows stay with the first, to be counted."""
    table = file.frame(schema.text_columns)
    usable = schema.labelled(table.reset_index(drop=True))[0]
    kept, held = np.zeros((2, len(table)))
    kept[usable.index], held[usable.index] = draw_validation(
        {name: usable.table[name] for name in schema.roles if name != schema.weights},
        schema.reader().frequencies(usable),
        options.validation,
        options.seed,
        classes=columns_in(schema.outcome.tree) if schema.labels else (),
        groups=schema.sensitive,
        clusters=usable.ids(schema.sample.clusters),
    )
    is_usable = np.isin(np.arange(len(table)), usable.index)
    training = validation = table
    if schema.weights is not None:
        given = table[schema.weights]
        training = table.assign(**{schema.weights: np.where(is_usable, kept, given)})
        validation = table.assign(**{schema.weights: held})
    return training[(kept > 0) | ~is_usable], validation[held > 0]


@contextmanager
def _naming(rows: str) -> Iterator[None]:
    try:
        yield
    except FairbayesError as error:
        raise type(error)(f"In {rows}: {error}") from None


def _check_options(options: Namespace, notions: list[Notion]) -> None:
    validation = options.validation if isinstance(options.validation, str) else None
    inputs = [options.file, options.test, validation]
    shared.refuse_overwriting([options.output, options.report], inputs)
    shared.check_results(options, has_tolerance=bool(notions))
    if options.output:
        check_destination(options.output)
    if options.validation is not None and not notions:
        raise ParameterError(
            "--validation needs a tolerance to show. Add --notion with --max-gap or --min-ratio."
        )
    if options.check and not (options.test or options.validation):
        raise ParameterError(
            "--check needs --test or --validation: training rows never show that it is met."
        )
    classifies = BUILT_IN[options.loss].task == "classification"
    if options.probability and options.loss != "logistic":
        raise ParameterError("--probability needs --loss logistic, which estimates one.")
    if options.selection_rate and (not classifies or BUILT_IN[options.loss].scale_free):
        raise ParameterError("--selection-rate ranks the rows. Pass --loss logistic or hinge.")
    if any(bool(rates_of(notion)) != classifies for notion in notions):
        suited = "a notion of rates" if classifies else "--notion mean-prediction"
        raise ParameterError(f"This notion does not suit the {options.loss} loss. Pass {suited}.")


def _loss(options: Namespace) -> Loss:
    known = option_names(options.loss)
    if (options.quantile is None) == ("quantile" in known):
        raise ParameterError("--quantile and --loss pinball go together. Pass both, or neither.")
    if options.false_negative_cost is not None and "false_negative_cost" not in known:
        raise ParameterError("--false-negative-cost is for classification. Remove it.")
    if options.power is not None and "power" not in known:
        raise ParameterError("--power is for --loss tweedie. Pass that too, or remove it.")
    given = {name: value for name in known if (value := getattr(options, name, None)) is not None}
    return BUILT_IN[options.loss](**given)
