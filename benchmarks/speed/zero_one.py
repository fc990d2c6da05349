"""The 0-1 loss on Adult, beside PyMC's own samplers."""

from __future__ import annotations

from benchmarks.speed import _runs


def run(quick: bool = False) -> list[dict]:
    train, rows = _runs.adult().train, []
    size = {"draws": 30, "tune": 30} if quick else {"draws": 1000, "tune": 1000}
    for rate in (1.0, 0.1)[quick:]:
        model = _runs.by_hand(_runs.FOUR, "zero_one", rate)
        # NUTS has no gradient to follow here, and gives no draws.
        steps = ("Metropolis", "DEMetropolisZ", "Slice")[: 1 if quick else None]
        peers = [_runs.stock(model, name, "zero_one", 20, **size) for name in steps]
        peers.append(_runs.smc(model, size["draws"] + 10 * quick))
        mine = _runs.ours(_runs.build(_runs.FOUR, train, "zero_one", rate), "zero_one")
        rows.append(_runs.speed_row(f"Adult-4, 0-1 loss, omega = {rate:g}", mine, peers))
    return rows if quick else [*rows, _wide()]


def _wide() -> dict:
    model = _runs.build(_runs.ALL, _runs.adult().train, "zero_one")
    runs = _runs.ours(model, "zero_one", seeds=3)[1]
    slowest = max(runs, key=lambda run: run.seconds)
    by_hand = _runs.by_hand(_runs.ALL, "zero_one", model.learning_rate)
    peers = [
        _runs.stock(by_hand, "DEMetropolisZ", "zero_one", 20),
        _runs.stock(by_hand, "Metropolis", "zero_one", 15, tune=100, chains=2),
    ]
    theirs = _runs.exponentiated_gradient()
    return _runs.row(
        "Adult-43, 0-1 loss, default settings",
        "ExponentiatedGradient",
        f"{slowest.seconds:.1f} s",
        f"{theirs:.1f} s",
        theirs / slowest.seconds,
        note=f"{slowest}, the slowest of 3 seeds ({sum(run.converged for run in runs)} "
        "converged). " + ". ".join(map(str, peers)),
    )
