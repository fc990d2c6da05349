"""A 20-point frontier on Adult, beside one ExponentiatedGradient fit for each point."""

from __future__ import annotations

import time

import numpy as np

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from benchmarks.speed._runs import exponentiated_gradient

# The unprojected gap is 0.075, so every one of these binds.
MAX_GAPS = np.linspace(0.005, 0.07, 20)


def run(quick: bool = False) -> list[dict]:
    task, max_gaps = tables.adult(), MAX_GAPS
    if quick:
        small = ["y", "group", "age", "education_num", "relationship"]
        task, max_gaps = (
            tables.Task(task.train[small][:3000], task.test[small][:1000]),
            max_gaps[-2:],
        )
    start = time.perf_counter()
    fit = task.fit()
    sampling = time.perf_counter() - start
    fit.project(fb.FalsePositiveRateParity(max_gap=0.02))  # loads the compiled kernel

    start = time.perf_counter()
    fit.frontier(fb.FalsePositiveRateParity(), max_gaps, task.test)
    ours = time.perf_counter() - start

    timed = [exponentiated_gradient(gap) for gap in max_gaps[1::8]]
    theirs = float(np.mean(timed)) * len(max_gaps)
    return [
        {
            "job": f"a {len(max_gaps)}-point frontier on Adult-43, with held-out intervals",
            "peer": "ExponentiatedGradient once for each point",
            "ours": f"{ours:.1f} s",
            "theirs": f"{theirs:.0f} s",
            "ratio": theirs / ours,
            "note": (
                f"the peer's time is scaled from {len(timed)} fits; ours starts from a posterior, "
                f"and with its {sampling:.1f} s of sampling the ratio is "
                f"{theirs / (ours + sampling):.1f}"
            ),
        }
    ]
