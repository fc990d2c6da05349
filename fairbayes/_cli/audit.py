"""``fairbayes audit``."""

from __future__ import annotations

import io
import sys
from argparse import Namespace
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path

from fairbayes._audit.reporting import audit_content
from fairbayes._base.atomic import check_destination, write_whole
from fairbayes._cli import shared
from fairbayes._cli.audit_columns import column_content, text_columns
from fairbayes._cli.messages import KNOWN_TO_A_FIT, tell
from fairbayes._cli.tolerances import tolerances
from fairbayes._design.sample_design import SampleDesign
from fairbayes._fairness.notions import Notion
from fairbayes._report.content import Content
from fairbayes._tables.files.write import Columns, delimited, table_bytes
from fairbayes.errors import ParameterError

_MONITOR_STATUS = {"no alarm": 0, "alarm": 3, "incomplete": 4}


def run(options: Namespace) -> int:
    ratios = None if options.impact_ratios == "-" else options.impact_ratios
    shared.refuse_overwriting([options.report, ratios], [options.file, options.fit])
    notions = tolerances(options)
    _check_options(options)
    if ratios:
        check_destination(ratios, (".csv", ".tsv"))
    content = _of_fit(options, notions) if options.fit else column_content(options, notions)
    content["data"]["file"] = None if options.file == "-" else Path(options.file).name
    if options.impact_ratios:
        _write_impact_ratios(content["impact_ratios"], ratios)
    monitor = content["monitor"] if options.check else None
    # With periods the status is the monitor's, and there may be no verdict.
    delivery = Namespace(**vars(options) | {"check": options.check and not monitor})
    with redirect_stdout(io.StringIO()) if options.impact_ratios == "-" else nullcontext():
        status = shared.deliver(content, delivery)
    return _MONITOR_STATUS[monitor["outcome"]] if monitor else status


def _check_options(options: Namespace) -> None:
    if options.against and options.prediction is None:
        raise ParameterError("--against compares columns of decisions. Use it with --prediction.")
    if options.against and options.period:
        raise ParameterError("--period monitors one model. Remove it, or --against.")
    for name in ("loss", "exposure"):
        if getattr(options, name) and options.prediction is not None:
            raise ParameterError(f"--{name} judges predictions of a number. Use it with --scores.")
    if options.impact_ratios == "-" and options.json:
        raise ParameterError(
            "--json and --impact-ratios - both print. Remove one: the JSON has the ratios too."
        )


def _write_impact_ratios(ratios: Content, path: str | None) -> None:
    """To a file; or, with tabs so that it can be pasted, to stdout."""
    if ratios["refusal"]:
        raise ParameterError(ratios["refusal"])
    rows = ratios["table"]
    cells: Columns = [(name, [row[name] for row in rows]) for name in rows[0]]
    if path is None:
        sys.stdout.write(delimited(cells, "\t", shown=sys.stdout.isatty()))
    else:
        target = Path(path).expanduser()
        write_whole(target, table_bytes(cells, target.suffix.lower()))
        tell(f"wrote {path}")
    for note in ratios["notes"]:
        tell(note)


def _of_fit(options: Namespace, notions: list[Notion]) -> Content:
    # Imported here: an audit of a column needs no model.
    from fairbayes._evaluation.auditing import audit_fit
    from fairbayes._model.fit import state_of
    from fairbayes._model.loading import load
    from fairbayes._reporting.content import fit_content

    for name in KNOWN_TO_A_FIT:
        if getattr(options, name, None) is not None:
            raise ParameterError(f"--{name} does not go with --fit, which knows it. Remove it.")
    fit = state_of(load(options.fit, trusted=options.trust or ()))
    if options.missing:
        schema = replace(fit.recipe.schema, missing=options.missing)
        fit = replace(fit, recipe=replace(fit.recipe, schema=schema))
    others = {role: names for role in ("sensitive", "control") if (names := getattr(options, role))}
    schema = fit.recipe.schema
    asked = SampleDesign.of(options.clusters, options.sampling_weights, options.unknown)
    sample, chances = schema.sample.updated(asked), options.group_probabilities
    labels = text_columns(options) | replace(schema, sample=sample).text_columns
    table = shared.open_file(options.file, options).frame(labels)
    settings = {"prob": options.prob, "random_seed": options.seed}
    if others or chances or options.period or sample != schema.sample:
        # The fit's evidence, cost and certificate are about its own groups and its own sample.
        usual = "vote" if options.period else "posterior"
        rule = options.rule or (fit.evidence.rule if fit.evidence else usual)
        result = audit_fit(
            fit,
            table,
            rule=rule,
            sample=asked,
            group_probabilities=chances,
            period=options.period,
            **others,
            **settings,
        )
        content = audit_content(result, notions or None, options.reference, options.min_share)
        own = {role: getattr(schema, role) for role in ("sensitive", "control")}
        content["data"]["columns"] = {role: list(c) for role, c in (own | others).items() if c}
    else:
        content = fit_content(
            fit,
            table,
            constraint=notions or None,
            reference=options.reference,
            rule=options.rule,
            min_share=options.min_share,
            **settings,
        )
    is_judged = bool(content["verdict"]["outcome"] or content["monitor"])
    shared.check_results(options, has_tolerance=is_judged)
    return content
