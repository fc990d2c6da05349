"""``fairbayes demo``: Ng's example on the Adult data, and a tolerance met for new rows."""

from __future__ import annotations

import io
import sys
import warnings
from argparse import Namespace
from dataclasses import dataclass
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
from fairbayes._reporting.evidence import beside

_METRIC = "false_positive_rate"
_NG_PREDICTORS = ("age", "capital_gain", "education_num", "hours_per_week")


@dataclass(frozen=True)
class _Example:
    title: str
    formula: str
    loss: str
    learning_rate: float | str
    max_gap: float
    for_new_rows: bool


_EXAMPLES = (
    _Example(
        "Adult-4: Ng's four predictors, 0-1 loss",
        f"income ~ {' + '.join(_NG_PREDICTORS)}",
        "zero_one",
        1.0,
        0.005,
        for_new_rows=False,
    ),
    _Example(
        "Adult-43: 43 coefficients, logistic loss",
        "income ~ . - fnlwgt - education - native_country",
        "logistic",
        "auto",
        0.03,
        for_new_rows=True,
    ),
)


def run(options: Namespace) -> int:
    say_once = cache(lambda: tell("compiling numerical code, which later runs will reuse"))
    with watch_compiling(lambda _: say_once()):
        return _run(options)


def _run(options: Namespace) -> int:
    target = check_destination(options.figure, (".png", ".svg", ".pdf"))
    train, held_out = fb.datasets.load_adult()
    print(
        f"Who earns over $50,000? Fitted to {len(train):,} rows, with {len(held_out):,} held out.\n"
        "Each posterior is projected so that the sexes' false positive rates stay close.\n"
        "Brackets hold 95% intervals, which include the test rows' sampling noise.\n",
        flush=True,
    )
    # Adult's occupation is unknown just where its workclass is, which the prior copes with.
    warnings.filterwarnings("ignore", "Some predictors are collinear")
    projected = []
    for example in _EXAMPLES:
        tell(f"sampling {example.title.partition(':')[0]}")
        model = fb.Model(
            example.formula,
            train,
            sensitive="sex",
            positive=">50K",
            loss=example.loss,
            learning_rate=example.learning_rate,
        )
        fit = model.sample(random_seed=options.seed, progressbar=sys.stderr.isatty())
        notion = fb.FalsePositiveRateParity(max_gap=example.max_gap)
        if example.for_new_rows:
            validation, test = held_out[::2], held_out[1::2]
            projected.append(fit.meet(notion, validation, progressbar=sys.stderr.isatty()))
        else:
            test = held_out
            projected.append(fit.project(notion))
        print(as_text(_describe(example, fit, projected[-1], notion, test)), end="\n\n", flush=True)
    write_whole(target, _figure(projected[0], _EXAMPLES[0], target.suffix[1:].lower()))
    print(f"Adult-4's coefficients, before and after projection: {options.figure}")
    return 0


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


def _describe(
    example: _Example, fit: fb.Fit, fair: fb.Fit, notion: fb.RateParity, test: pd.DataFrame
) -> Description:
    evidence = fair.evidence
    audit = fair.audit(test, rule=evidence.rule if evidence else "posterior")
    table = pd.DataFrame(
        {
            "unprojected": _results(fit, fit.audit(test, rule=audit.rule), test),
            "projected": _results(fair, audit, test),
        }
    )
    known = dict(describe_fit(state_of(fair)).facts)
    facts = [(label, known[label]) for label in ("formula", "learning rate", "convergence")]
    predictor = audit_content(audit)["audit"]["predictor"]
    facts += [
        ("tolerance", f"{notion!r}, for {'new' if evidence else 'the training'} rows"),
        ("test rule", f"{predictor}, on {len(test):,} rows"),
    ]
    verdict = audit.verdict(notion)
    notes = [f"Verdict of the test rows alone: {verdict}. {verdict.reason}"]
    if evidence is not None:
        notes.insert(0, f"Evidence of the validation rows: {evidence.statement}")
        notes[-1] += f" {beside(evidence, str(verdict))}"
    return Description(example.title, facts, table, notes)


def _figure(fair: fb.Fit, example: _Example, kind: str) -> bytes:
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
        f"{example.max_gap:g}"
    )
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, dpi=130)
    return stream.getvalue()
