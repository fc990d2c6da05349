"""How far a projection's decisions depend on the seed and on BLAS, and what each stage is worth.

    python -m benchmarks.stability --data FOLDER [--stages]

Every cell of ``benchmarks.notions`` is projected from three sampling seeds, the last with two BLAS
threads. The exit status is 1 if over 2% of a cell's decisions differ between two of them, where
under 1% of the unprojected ones do. ``--stages`` repeats it all without each stage of the search.
"""

from __future__ import annotations

import argparse
import json
import sys
import warnings
from collections.abc import Iterator
from itertools import combinations
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from benchmarks import notions
from fairbayes._projection.search.anchor import ANCHOR
from fairbayes._projection.search.search import SEARCH
from fairbayes._projection.search.shortlist import SHORTLIST
from fairbayes._projection.search.surrogate import SURROGATE

RUNS = ((1, 1), (2, 1), (3, 2))  # seed, BLAS threads
WITHOUT = {
    "the surrogate": (SURROGATE, {"long_move": 2.0}),
    "a limit on the margins' cost": (ANCHOR, {"least_waste": 1.0}),
    "sharpening": (SEARCH, {"narrowings": ()}),
    "the random search": (SHORTLIST, {"random_steps": ()}),
    "open faces": (SEARCH, {"most_moves": 0}),
    "confining faces": (SEARCH, {"radii": ()}),
}


def _vote(X: np.ndarray, idata: Any) -> np.ndarray:
    theta = idata.posterior["theta"].values.reshape(-1, X.shape[1])
    blocks = np.array_split(X, 1 + len(X) // 500)
    return np.concatenate([(block @ theta.T > 0).mean(axis=1) > 0.5 for block in blocks])


def _differing(votes: list[np.ndarray]) -> float:
    return max(np.mean(a != b) for a, b in combinations(votes, 2))


def _cell(fits: list[fb.Fit], onto: Any, X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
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
        "accuracy": np.mean(np.array(votes)[:, : len(y)] == y),
        "spread": np.mean([record["spread_kept"] for record in records]),
        "stage": records[0]["stage"],
    }


def _cells(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    variants = {"nothing": (SEARCH, {})} | (WITHOUT if options.stages else {})
    for task, groupings in notions.settings(options.data):
        if not next(iter(groupings)).startswith(tuple(options.table or [""])):
            continue
        for loss in ("logistic", "zero_one"):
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
                    for without, (settings, changes) in variants.items():
                        with mock.patch.dict(vars(settings), changes):
                            found = _cell(fits, onto, test, task.test.y.to_numpy())
                        yield about | {"without": without} | found
                print(f"{loss}, {name}: done", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    tables.add_folder_option(parser)
    parser.add_argument("--table", nargs="+", help="only these: Adult, COMPAS, German or bank")
    parser.add_argument("--stages", action="store_true", help="also leave out each stage in turn")
    with warnings.catch_warnings(action="ignore", category=fb.errors.FairbayesWarning):
        found = pd.DataFrame(_cells(parser.parse_args()))
    whole, rows = found[found["without"] == "nothing"], []
    for (table, loss), own in whole.groupby(["table", "loss"], sort=False):
        shares = {"unprojected": own["unprojected"].iloc[0]}
        shares |= dict(zip(own["notion"], own["differing"], strict=True))
        rows.append({"table": table, "loss": loss} | {k: f"{v:.1%}" for k, v in shares.items()})
    print(tables.markdown(rows), whole["stage"].value_counts().to_string(), sep="\n\n", end="\n\n")
    rows = [
        {
            "without": without,
            "no set found": own["failed"].sum(),
            "over 2% differ": (own["differing"] > np.maximum(0.02, own["unprojected"])).sum(),
            "most that differ": f"{own['differing'].max():.1%}",
            "change in accuracy": f"{(own['accuracy'] - whole['accuracy'].values).mean():+.4f}",
            "change in spread kept": f"{(own['spread'] - whole['spread'].values).mean():+.2f}",
        }
        for without, own in found.groupby("without", sort=False)
    ]
    print(tables.markdown(rows))
    unstable = (whole["differing"] > 0.02) & (whole["unprojected"] < 0.01)
    sys.exit(int(unstable.any() or whole["failed"].any()))


if __name__ == "__main__":
    main()
