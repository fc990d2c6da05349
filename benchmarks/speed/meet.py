"""From a table to a report, beside ExponentiatedGradient; and ``meet`` as strata multiply."""

from __future__ import annotations

import re
import tempfile
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fairbayes as fb
from benchmarks.speed._runs import ALL, adult, build, exponentiated_gradient, row

README = Path(__file__).parents[2] / "README.md"
POLICY = fb.FalsePositiveRateParity(max_gap=0.03)


def wide_job(seed: int) -> np.ndarray:
    """The seconds from the table to the posterior, for ``meet``, and for the report."""
    task, marks = adult(), [time.perf_counter()]
    fit = build(ALL, task.train, "logistic").sample(random_seed=seed, progressbar=False)
    marks.append(time.perf_counter())
    fair = fit.meet(POLICY, task.test, progressbar=False)
    marks.append(time.perf_counter())
    with tempfile.TemporaryDirectory() as folder:
        fair.report(Path(folder, "report.html"), task.test)
    return np.diff([*marks, time.perf_counter()])


def readme_row(runs: int) -> dict:
    """The README's own code. Of its three clauses, the peer can take only the first."""
    from fairlearn import reductions
    from sklearn.linear_model import LogisticRegression

    [code] = re.findall(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL)
    ours, theirs = [], []
    for _ in range(runs):
        names: dict = {}
        with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(None):
            began = time.perf_counter()
            exec(code, names)
            ours.append(time.perf_counter() - began)
        train, again = names["train"], time.perf_counter()
        names["fair"].intervals(random_seed=1, progressbar=False)
        bootstrap, X = time.perf_counter() - again, names["fit"].design(train).to_numpy()[:, 1:]
        # fairlearn bounds each group's ratio to the overall rate, which allows about 0.8 here.
        moment = reductions.DemographicParity(ratio_bound=0.86)
        peer = reductions.ExponentiatedGradient(LogisticRegression(max_iter=1000), moment)
        with threadpool_limits(1):
            began = time.perf_counter()
            peer.fit(X, train["income"] == ">50K", sensitive_features=train["sex"])
            theirs.append(time.perf_counter() - began)
    mine, peer = min(ours), min(theirs)
    return row(
        "The README's job, of three clauses: table, `sample`, `meet` and `report`",
        "ExponentiatedGradient's point estimate, for the first clause",
        f"{mine:.1f} s",
        f"{peer:.1f} s",
        peer / mine,
        f"The better of {runs} runs each. The report's bootstrap takes {bootstrap:.1f} s of ours",
    )


def stratified(strata: int, rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    group, stratum, X = (
        rng.random(rows) < 0.5,
        rng.integers(strata, size=rows),
        rng.normal(size=(4, rows)),
    )
    X[0] += 0.8 * group
    score = np.array([1, -0.7, 0.5, 0.3]) @ X - 0.5 + 0.4 * np.sin(stratum)
    table = pd.DataFrame(X.T, columns=list("abcd")).assign(group=group, stratum=stratum)
    return table.assign(y=score + rng.logistic(size=rows) > 0)


def strata_job(strata: int) -> float:
    """The seconds of ``meet``, on 10,000 training rows and 40,000 for validation."""
    train, validation = stratified(strata, 10_000, 0), stratified(strata, 40_000, 1)
    model = fb.Model("y ~ a + b + c + d + C(stratum)", train, sensitive="group", control="stratum")
    fit, began = model.sample(random_seed=1, progressbar=False), time.perf_counter()
    fit.meet(fb.DemographicParity(max_gap=0.18), validation, progressbar=False)
    return time.perf_counter() - began


def run(quick: bool = False) -> list[dict]:
    wide_job(0)
    seeds = range(1, 2 if quick else 4)
    runs = [(wide_job(seed), exponentiated_gradient(POLICY.max_gap)) for seed in seeds]
    steps, peers = map(np.array, zip(*runs, strict=True))
    mine, peer, (sample, meet, report) = (
        np.median(steps.sum(axis=1)),
        np.median(peers),
        np.median(steps, axis=0),
    )
    many = 4 if quick else 20
    few_seconds, many_seconds = (strata_job(count) for count in (2, many))
    return [
        readme_row(1 if quick else 2),
        row(
            "Adult-43, one clause: table, `sample`, `meet` and `report`",
            "ExponentiatedGradient's point estimate",
            f"{mine:.1f} s",
            f"{peer:.1f} s",
            peer / mine,
            f"The medians of {len(runs)} seeds, in turn. Sampling takes {sample:.1f} s, `meet` "
            f"{meet:.1f} s and the report {report:.1f} s, mostly for the bootstrap",
        ),
        row(
            f"`meet` with {many} strata, on 10,000 rows",
            "2 strata",
            f"{many_seconds:.1f} s",
            f"{few_seconds:.1f} s",
            few_seconds / many_seconds,
            f"It takes {many_seconds / few_seconds:.1f} times as long, on simulated rows",
        ),
    ]
