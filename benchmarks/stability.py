"""How far a projection's decisions depend on the seed and on BLAS.

    python -m benchmarks.stability --data FOLDER

Every cell of ``benchmarks.notions`` is projected from three sampling seeds, the last with two BLAS
threads. The exit status is 1 if over 2% of a cell's decisions differ between two of them, where
under 1% of the unprojected ones do.
"""

from __future__ import annotations

import argparse
import json
import sys
import warnings
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from benchmarks import notions

RUNS = ((1, 1), (2, 1), (3, 2))  # seed, BLAS threads


def _vote(X: np.ndarray, idata: Any) -> np.ndarray:
    theta = idata.posterior["theta"].values.reshape(-1, X.shape[1])
    blocks = np.array_split(X, 1 + len(X) // 500)
    return np.concatenate([(block @ theta.T > 0).mean(axis=1) > 0.5 for block in blocks])


def _differing(votes: list[np.ndarray]) -> float:
    return max(np.mean(a != b) for a, b in combinations(votes, 2))


def _cell(fits: list[fb.Fit], onto: Any, X: np.ndarray) -> dict[str, Any]:
    found = []
    for fit, (_, threads) in zip(fits, RUNS, strict=True):
        with threadpool_limits(threads, "blas"):
            try:
                found.append(fb.project(fit.idata, onto, var_names="theta"))
            except fb.errors.UnreachableToleranceError:
                return {"failed": True}
    votes = [_vote(X, one) for one in found]
    records = [json.loads(one.projection.attrs["achieved"])[0] for one in found]
    return {
        "failed": False,
        "differing": _differing(votes),
        "start": records[0].get("start", "already met"),
    }


def _cells(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for task, groupings in notions.settings(options.data):
        if not next(iter(groupings)).startswith(tuple(options.table or [""])):
            continue
        for loss in options.loss or ["logistic", "zero_one"]:
            fits = [task.fit(loss, random_seed=seed) for seed, _ in RUNS]
            X, test = (fits[0].design(part).to_numpy() for part in (task.train, task.test))
            # A few hundred test rows measure a share of 1% too roughly.
            test = np.vstack([test, X]) if len(test) < len(X) < 10_000 else test
            y, before = task.train.y.to_numpy(), _differing([_vote(test, f.idata) for f in fits])
            for name, groups in groupings.items():
                small = notions.small_groups(task, groups)
                for label, kind in tables.NOTIONS.items():
                    notion = kind(max_gap=notions.MAX_GAP, exclude=small)
                    onto = notion.on(X, y, groups.to_numpy(), loss=fits[0].loss)
                    about = {"table": name, "loss": loss, "notion": label, "unprojected": before}
                    yield about | _cell(fits, onto, test)
                print(f"{loss}, {name}: done", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    tables.add_folder_option(parser)
    parser.add_argument("--table", nargs="+", help="only these: Adult, COMPAS, German or bank")
    parser.add_argument("--loss", action="append", choices=["logistic", "zero_one"])
    with warnings.catch_warnings(action="ignore", category=fb.errors.FairbayesWarning):
        whole, rows = pd.DataFrame(_cells(parser.parse_args())), []
    for (table, loss), own in whole.groupby(["table", "loss"], sort=False):
        shares = {"unprojected": own["unprojected"].iloc[0]}
        shares |= dict(zip(own["notion"], own["differing"], strict=True))
        rows.append({"table": table, "loss": loss} | {k: f"{v:.1%}" for k, v in shares.items()})
    print(tables.markdown(rows), whole["start"].value_counts().to_string(), sep="\n\n")
    unstable = (whole["differing"] > 0.02) & (whole["unprojected"] < 0.01)
    sys.exit(int(unstable.any() or whole["failed"].any()))


if __name__ == "__main__":
    main()
