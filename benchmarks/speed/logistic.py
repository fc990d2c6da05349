"""The logistic loss on Adult-43, beside NUTS and nutpie; and the whole job, beside fairlearn."""

from __future__ import annotations

import time
from importlib.util import find_spec
from statistics import median

import fairbayes as fb
from benchmarks.speed import _runs


def run(quick: bool = False) -> list[dict]:
    formula = _runs.FOUR if quick else _runs.ALL
    model = _runs.build(formula, _runs.adult().train, "logistic")
    by_hand = _runs.by_hand(formula, "logistic", model.learning_rate)
    cap = 5 if quick else 40
    peers = [_runs.stock(by_hand, "NUTS", "logistic", cap, tune=30 if quick else 50, chains=2)]
    if find_spec("nutpie"):
        import nutpie

        compiled = nutpie.compile_pymc_model(by_hand)
        peers.append(_runs.nutpie_run(compiled, "nutpie", cap, tune=100, chains=2))
        peers.append(
            _runs.nutpie_run(compiled, "nutpie, low rank", 7 * cap, adaptation="low_rank", chains=4)
        )
    row = _runs.speed_row("Adult-43, logistic loss", _runs.ours(model, "logistic"), peers)
    if len(peers) == 1:
        row["note"] += ". nutpie is not installed"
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
