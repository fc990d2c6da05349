"""Boosted trees on Adult: what saving them costs, and how far their reasons can be relied on.

    OMP_NUM_THREADS=1 python -m benchmarks.reasons

The standard is the mean of the contributions against twenty random hundreds of training rows.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import fairbayes as fb

ROWS, SAMPLES = 50, 20
_Result = TypeVar("_Result")


def timed(what: str, step: Callable[[], _Result]) -> _Result:
    start = time.process_time()
    result = step()
    print(f"{what}: {time.process_time() - start:.1f} s of the processor", flush=True)
    return result


def main() -> None:
    train, test = fb.datasets.load_adult()
    X = train.drop(columns=["income", "sex", "fnlwgt"])
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    classifier = fb.FairGibbsClassifier(
        fb.FalsePositiveRateParity(max_gap=0.03),
        estimator=HistGradientBoostingClassifier(),
        validation=0.3,
        pos_label=">50K",
        random_state=1,
    )
    fit = classifier.fit(X, train["income"], sensitive_features=train["sex"]).fit_
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.nc")
        timed("saving", lambda: fit.save(path))
        loaded = timed(f"loading {path.stat().st_size / 1e6:.1f} MB", lambda: fb.load(path))
    changed = np.sum(loaded.vote_share(test) != fit.vote_share(test))
    print(f"shares of the vote that changed: {changed} of {len(test):,}")

    rows = test[fit.predict(test) != ">50K"].sample(ROWS, random_state=0)

    def contributions(reference: pd.DataFrame | None, n: int = ROWS) -> np.ndarray:
        found = loaded.explain(rows[:n], reference=reference, prob=None)
        return found["estimate"].to_numpy().reshape(n, -1)

    timed("the first row's reasons", lambda: contributions(None, 1))
    found = {
        "made-up rows": timed(f"{ROWS} rows' reasons", lambda: contributions(None)),
        "reference=train": contributions(train),
    }
    samples = (train.sample(100, random_state=seed) for seed in range(SAMPLES))
    standard = np.mean([contributions(sample) for sample in samples], axis=0)
    wanted = np.argsort(standard, axis=1)[:, :4]
    print(f"the first reason's mean contribution: {standard.min(axis=1).mean():.2f}")
    for name, values in found.items():
        ranked, errors = np.argsort(values, axis=1)[:, :4], np.abs(values - standard)
        shared = np.mean([np.isin(*pair).sum() for pair in zip(ranked, wanted, strict=True)])
        print(
            f"{name}: mean error {errors.mean():.3f}, largest {errors.max():.2f}; the same first "
            f"reason in {np.sum(ranked[:, 0] == wanted[:, 0])} of {ROWS} rows; {shared:.1f} of the "
            "first four are the same"
        )


if __name__ == "__main__":
    main()
