"""``fairbayes demo``: the README's job, and Ng's example, both on the Adult data."""

from __future__ import annotations

import io
import sys
from argparse import Namespace
from functools import cache

import pandas as pd
from scipy.special import betaincinv

import fairbayes as fb
from fairbayes._audit.reporting import audit_content
from fairbayes._base.atomic import check_destination, write_whole
from fairbayes._base.display import Description, as_text
from fairbayes._cli.messages import tell
from fairbayes._kernels.compiling import watch_compiling
from fairbayes._model.fit import state_of
from fairbayes._reporting.describe import describe_fit

FORMULA = "income ~ age + education_num + capital_gain + hours_per_week + relationship"
POLICY = [
    fb.DemographicParity(min_ratio=0.8, by="sex"),
    fb.TruePositiveRateParity(min_rate=0.35, by="sex"),
    fb.FalsePositiveRateParity(max_rate=0.2, by="race"),
]
_METRIC = "false_positive_rate"
_NG_PREDICTORS = ("age", "capital_gain", "education_num", "hours_per_week")
_NG_NOTION = fb.FalsePositiveRateParity(max_gap=0.005)


def run(options: Namespace) -> int:
    say_once = cache(lambda: tell("compiling numerical code, which later runs will reuse"))
    with watch_compiling(lambda _: say_once()):
        return _run(options)


def _run(options: Namespace) -> int:
    figure = check_destination(options.figure, (".png", ".svg", ".pdf"))
    report = check_destination(figure.with_name("fairbayes-demo.html"))
    train, held_out = fb.datasets.load_adult()
    progressbar = sys.stderr.isatty()
    print(
        f"Who earns over $50,000? Fitted to {len(train):,} rows, with {len(held_out):,} held out.",
        end="\n\n",
        flush=True,
    )

    tell("sampling, and meeting the policy")
    model = fb.Model(FORMULA, train, sensitive=["sex", "race"], positive=">50K")
    fit = model.sample(random_seed=options.seed, progressbar=progressbar)
    fair = fit.meet(POLICY, held_out, progressbar=progressbar)
    print(as_text(_describe_policy(fit, fair, held_out)), end="\n\n", flush=True)
    tell("writing the report")
    fair.report(report, held_out)

    tell("sampling Ng's example")
    formula = f"income ~ {' + '.join(_NG_PREDICTORS)}"
    model = fb.Model(
        formula, train, sensitive="sex", positive=">50K", loss="zero_one", learning_rate=1.0
    )
    fit = model.sample(random_seed=options.seed, progressbar=progressbar)
    fair = fit.project(_NG_NOTION)
    print(as_text(_describe_ng(fit, fair, held_out)), end="\n\n", flush=True)
    write_whole(figure, _figure(fair, figure.suffix[1:].lower()))

    print(f"The policy's report: {report}")
    print(f"Ng's coefficients, before and after projection: {options.figure}")
    return 0


def _facts(fit: fb.Fit) -> list[tuple[str, str]]:
    known = dict(describe_fit(state_of(fit)).facts)
    return [(label, known[label]) for label in ("formula", "learning rate", "convergence")]


def _describe_policy(fit: fb.Fit, fair: fb.Fit, validation: pd.DataFrame) -> Description:
    evidence = fair.evidence
    assert evidence is not None
    before = fit.audit(validation, rule="vote").verdict(POLICY).table
    table = evidence.table[["metric", "by", "measure", "tolerance"]].assign(
        unprojected=before["estimate"].to_numpy(), projected=evidence.table["estimate"]
    )
    was, now = ((one.predict(validation) == validation["income"]).mean() for one in (fit, fair))
    gained, lost = fair.changes(validation)[["gained", "lost"]].sum()
    notes = [
        evidence.statement,
        f"The vote's accuracy goes from {was:.3f} to {now:.3f}. {gained:,.0f} people gain a "
        f"positive decision, and {lost:,.0f} lose one.",
        "The projected fit was chosen on these rows, so their figures flatter it.",
    ]
    return Description("A policy of three clauses, met for new people", _facts(fair), table, notes)


def _with_interval(estimate: float, lower: float, upper: float) -> str:
    return f"{estimate:.4f} [{lower:.4f}, {upper:.4f}]"


def _results(fit: fb.Fit, audit: fb.Audit, test: pd.DataFrame) -> dict[str, str]:
    right = int((fit.predict(test) == test["income"].to_numpy()).sum())
    jeffreys = betaincinv(right + 0.5, len(test) - right + 0.5, [0.025, 0.975])
    results = {"test accuracy (vote)": _with_interval(right / len(test), *jeffreys)}
    for group, (_, *rate) in audit.rate(_METRIC).iterrows():
        results[f"test false positive rate, {group}"] = _with_interval(*rate)
    results["test gap"] = _with_interval(*audit.gap(_METRIC))
    results["training gap (vote)"] = f"{fit.audit(rule='vote').gap(_METRIC).estimate:.4f}"
    return results


def _describe_ng(fit: fb.Fit, fair: fb.Fit, test: pd.DataFrame) -> Description:
    audit = fair.audit(test)
    table = pd.DataFrame(
        {
            "unprojected": _results(fit, fit.audit(test), test),
            "projected": _results(fair, audit, test),
        }
    )
    predictor = audit_content(audit)["audit"]["predictor"]
    facts = [
        *_facts(fair),
        ("tolerance", f"{_NG_NOTION!r}, for the training rows"),
        ("test rule", f"{predictor}, on {len(test):,} rows"),
    ]
    verdict = audit.verdict(_NG_NOTION)
    notes = [
        "Brackets hold 95% intervals, which include the test rows' sampling noise.",
        f"Verdict of the test rows: {verdict}. {verdict.reason}",
    ]
    return Description("Ng's example: four predictors, 0-1 loss", facts, table, notes)


def _figure(fair: fb.Fit, kind: str) -> bytes:
    # A bare Figure needs no display, and leaves pyplot's backend alone.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5.6), layout="constrained")
    panels = figure.subplots(2, 2, gridspec_kw={"wspace": 0.06, "hspace": 0.06})
    fb.plot_projection(fair, coefs=_NG_PREDICTORS, ax=panels)
    legend = panels[0, 0].get_legend()
    labels = [text.get_text() for text in legend.get_texts()]
    figure.legend(legend.legend_handles, labels, loc="outside lower center", ncols=3, frameon=False)
    legend.remove()
    figure.suptitle(
        "Gibbs posterior on Adult, projected to a false-positive-rate gap of at most "
        f"{_NG_NOTION.max_gap:g}"
    )
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, dpi=130)
    return stream.getvalue()
