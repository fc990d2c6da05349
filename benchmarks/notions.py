"""Every notion on every table, under the logistic and the 0-1 loss, rechecked in real rates.

    python -m benchmarks.notions --data FOLDER

A cell shows the vote's training gap and test accuracy, and the share of the draws' spread that the
set keeps. The run fails if a projection breaks the promise.
"""

from __future__ import annotations

import argparse
import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fairbayes as fb
from benchmarks import _fairness_tables as tables

MAX_GAP = 0.05
# Groups with fewer than 30 training rows of either outcome are left out, as the warning advises.
SMALL_CELL = 30


def settings(folder: Path | None) -> Iterator[tuple[tables.Task, dict[str, pd.Series]]]:
    """Each table, with the ways to group its training rows."""
    task = tables.adult()
    sex, race = task.train.group.astype(str), task.train.race.astype(str)
    yield task, {"Adult, sex": sex, "Adult, race": race, "Adult, both": race + " & " + sex}
    if folder is not None:
        others = {
            "COMPAS, race": tables.compas(folder, 0, all_races=True),
            "German credit, age": tables.german(folder, 0),
            "bank, marital": tables.bank(folder, 0),
        }
        for name, task in others.items():
            yield task, {name: task.train.group}


def small_groups(task: tables.Task, groups: pd.Series) -> list[str]:
    sizes = pd.crosstab(groups.to_numpy(), task.train.y.to_numpy()).min(axis=1)
    return list(sizes.index[sizes < SMALL_CELL])


def _cell(fit: Any, task: tables.Task, groups: pd.Series, notion: str, exclude: list[str]) -> str:
    X, y = fit.design(task.train).to_numpy(), task.train.y.to_numpy()
    onto = tables.NOTIONS[notion](max_gap=MAX_GAP, exclude=exclude)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            bound = onto.on(X, y, groups.to_numpy(), loss=fit.loss)
            fair = fb.project(fit.idata, bound, var_names="theta")
        except fb.errors.UnreachableToleranceError as error:
            return f"unreachable (best {error.best_gap:.3f})"
    theta = fair.posterior["theta"].values.reshape(-1, X.shape[1])
    kept = ~groups.isin(exclude).to_numpy()
    X, y, codes = X[kept], y[kept], groups[kept].factorize()[0]
    votes, gaps = np.zeros(len(y)), []
    for block in np.array_split(theta, 40):
        said = block @ X.T > 0
        votes += np.count_nonzero(said, axis=0)
        gaps.extend(tables.gap(notion, said, y, codes))
    shares = votes / len(theta)
    gibbs, vote = (tables.gap(notion, said, y, codes) for said in (shares, shares > 0.5))
    if max(gibbs, vote) > MAX_GAP + 1e-12 or np.mean(np.array(gaps) <= MAX_GAP + 1e-12) < 0.95:
        raise SystemExit(f"The promise is broken for {onto!r}.")
    said = (fit.design(task.test).to_numpy() @ theta.T > 0).mean(axis=1) > 0.5
    spread = json.loads(fair.projection.attrs["achieved"])[0]["spread_kept"]
    trivial = any(one.category is fb.errors.TrivialClassifierWarning for one in caught)
    accuracy = tables.right(said, task.test.y).mean()
    return f"{vote:.3f}, {accuracy:.3f}, {spread:.0%}{', near-constant' if trivial else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    tables.add_folder_option(parser)
    parser.add_argument("--loss", action="append", choices=["logistic", "zero_one"])
    parser.add_argument("--keep-small", action="store_true", help="leave no group out")
    parser.add_argument("--table", help="only this one: Adult, COMPAS, German or bank")
    options = parser.parse_args()
    for loss in options.loss or ["logistic", "zero_one"]:
        rows = []
        for task, groupings in settings(options.data):
            if not next(iter(groupings)).startswith(options.table or ""):
                continue
            fit = task.fit(loss)
            accuracy = np.mean(fit.predict(task.test) == task.test.y)
            for name, groups in groupings.items():
                small = [] if options.keep_small else small_groups(task, groups)
                row = {
                    "table, groups": name,
                    "groups held": f"{groups.nunique() - len(small)} of {groups.nunique()}",
                    "unprojected": f"{accuracy:.3f}{'' if fit.converged else ' (not converged)'}",
                }
                rows.append(row | {n: _cell(fit, task, groups, n, small) for n in tables.NOTIONS})
                print(f"{loss}, {name}: done", file=sys.stderr)
        print(f"Loss: {loss}; max_gap = {MAX_GAP}\n\n{tables.markdown(rows)}\n", flush=True)


if __name__ == "__main__":
    main()
