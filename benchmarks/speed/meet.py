"""``Fit.meet`` on Adult, beside one fit of ExponentiatedGradient."""

from __future__ import annotations

import time

import numpy as np

import fairbayes as fb
from benchmarks.speed._runs import adult, exponentiated_gradient, row


def run(quick: bool = False) -> list[dict]:
    task, policy = adult(), fb.FalsePositiveRateParity(max_gap=0.03)
    fit, ours, theirs = task.fit(), [], []
    fit.project(policy)  # loads the compiled kernel
    for _ in range(1 if quick else 3):
        began = time.perf_counter()
        fit.meet(policy, task.test, progressbar=False)
        ours.append(time.perf_counter() - began)
        theirs.append(exponentiated_gradient(policy.max_gap))
    mine, peer = np.median(ours), np.median(theirs)
    job = "`meet` on Adult-43, with 16,281 validation rows"
    note = f"The medians of {len(ours)} runs each, in turn; ours starts from a posterior"
    return [
        row(job, "ExponentiatedGradient", f"{mine:.1f} s", f"{peer:.1f} s", peer / mine, note=note)
    ]
