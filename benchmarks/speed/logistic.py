"""The logistic loss on Adult-43, beside nutpie; and the whole job, beside fairlearn."""

from __future__ import annotations

import time
from statistics import median

import fairbayes as fb
from benchmarks.speed import _runs


def run(quick: bool = False) -> list[dict]:
    import nutpie

    formula = _runs.FOUR if quick else _runs.ALL
    model = _runs.build(formula, _runs.adult().train, "logistic")
    by_hand = _runs.by_hand(formula, "logistic", model.learning_rate)
    # On this posterior PyMC's NUTS, and nutpie with a diagonal mass matrix, are far slower.
    compiled = nutpie.compile_pymc_model(by_hand)
    peer = _runs.nutpie_run(compiled, "nutpie, low rank", 280, adaptation="low_rank", chains=4)
    row = _runs.speed_row("Adult-43, logistic loss", _runs.ours(model, "logistic"), [peer])
    return [row] if quick else [row, _whole_job()]


def _seconds(seed: int, *, with_scores: bool) -> float:
    task, began = _runs.adult(), time.perf_counter()
    fit = _runs.build(_runs.ALL, task.train, "logistic").sample(random_seed=seed, progressbar=False)
    fair = fit.project(fb.FalsePositiveRateParity(max_gap=0.02))
    fair.audit(task.test, with_scores=with_scores).summary()
    return time.perf_counter() - began if fit.converged else float("inf")


def _whole_job() -> dict:
    _seconds(0, with_scores=True)
    runs = [
        (
            _seconds(seed, with_scores=True),
            _seconds(seed, with_scores=False),
            _runs.exponentiated_gradient(),
        )
        for seed in range(1, 6)
    ]
    mine, decisions, theirs = map(median, zip(*runs, strict=True))
    return _runs.row(
        "Adult-43, table to projected posterior to held-out audit",
        "ExponentiatedGradient's point estimate",
        f"{mine:.2f} s",
        f"{theirs:.1f} s",
        theirs / mine,
        note="The medians of 5 warm runs each, in turn, with the audit's whole summary. An audit "
        f"of the decisions alone (`with_scores=False`) makes it {decisions:.2f} s, "
        f"{theirs / decisions:.1f} times faster",
    )
