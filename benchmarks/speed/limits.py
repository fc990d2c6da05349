"""How near the 0-1 kernel comes to the machine's limits."""

from __future__ import annotations

import time
import timeit

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.speed import _runs


def run(quick: bool = False) -> list[dict]:
    train = _runs.adult().train
    model = _runs.build(_runs.FOUR, train, "zero_one", 0.1)
    model.sample(random_seed=0, progressbar=False)

    def timed(sweeps: int, cores: int) -> tuple[float, dict]:
        began = time.perf_counter()
        fit = model.sample(sweeps=sweeps, cores=cores, random_seed=1, progressbar=False)
        return time.perf_counter() - began, fit.idata.posterior.attrs

    # The same seed gives the same pilot, so a difference of two runs is the kernel's time alone.
    short, long = 20, 60 if quick else 620
    (base, few), (one, many) = (
        min((timed(sweeps, 1) for _ in range(3)), key=lambda result: result[0])
        for sweeps in (short, long)
    )
    read = (many["rows_screened"] - few["rows_screened"]) / (one - base)
    counts = 4 * (1000 + many["tuning_steps"]) * many["rungs"] * (long - short) / (one - base)
    X = np.asfortranarray(_runs.design(_runs.FOUR)[0][: round(read / counts)], np.float32)
    single, batch = (_blas(X, width) for width in (1, 64))
    # A shared machine's speed drifts from second to second, so the two are timed back to back.
    pairs = sorted(
        ([timed(long, cores)[0] for cores in (1, 2)] for _ in range(3 if quick else 15)),
        key=lambda pair: pair[0] / pair[1],
    )
    gains, (alone, together) = [a / b for a, b in pairs], pairs[len(pairs) // 2]
    return [
        _runs.row(
            "0-1 kernel on Adult-4, omega = 0.1: rows read a second, one core",
            "float32 BLAS product of the same shape",
            f"{read / 1e9:.2f} billion",
            f"{single / 1e9:.2f} billion",
            read / single,
            note=f"Ours includes proposing and accepting. A count reads {len(X):,} rows on average "
            f"and is exact for all {len(train):,}, which makes {counts * len(train) / 1e9:.0f} "
            f"billion a second. BLAS with 64 vectors at once reaches {batch / 1e9:.2f} billion",
        ),
        _runs.row(
            "The same fit on 2 cores",
            "1 core",
            f"{together:.2f} s",
            f"{alone:.2f} s",
            alone / together,
            note=f"With sweeps={long}, pilot included; the median of {len(pairs)} pairs of runs "
            f"({gains[0]:.2f} to {gains[-1]:.2f} times)",
        ),
    ]


def _blas(X: np.ndarray, width: int) -> float:
    theta = np.ones((X.shape[1], width), np.float32)
    out, number = np.empty((len(X), width), np.float32), 20_000 // width
    with threadpool_limits(1):
        seconds = min(timeit.repeat(lambda: np.dot(X, theta, out), number=number, repeat=5))
    return len(X) * width * number / seconds
