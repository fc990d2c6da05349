"""How often ``Fit.intervals`` covers the projected coefficients, how wide it is, and how slow.

    python -m benchmarks.intervals --data FOLDER

Real tables are the populations, and the truth is what the same calls give on the whole table. The
draws' own quantiles are the control, which must be seen to fail. The width needed is that of the
interval about each refit's estimate that holds the truth in 95% of the refits. The exit status is 1
if the intervals cover too seldom, are too wide or too slow, or if the control never fails.
"""

from __future__ import annotations

import argparse
import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from benchmarks._parallel import add_executor_options, executor_from, run_repeats
from benchmarks._populations import draw, population

LEAST_COVERAGE, MOST_WIDTH, MOST_PROJECTIONS = 0.93, 1.5, 20


class Setting(NamedTuple):
    table: str
    rows: int
    loss: str
    max_gap: float
    n_bootstrap: int = 79


SETTINGS = (
    Setting("Adult, sex", 5_000, "logistic", 0.03, 19),
    Setting("COMPAS, race", 3_700, "logistic", 0.08),
    Setting("Adult, sex", 5_000, "zero_one", 0.03, 19),
    Setting("COMPAS, race", 3_700, "zero_one", 0.08),
)


def _projected(setting: Setting, rows: pd.DataFrame, draws: int, seed: int) -> fb.Fit:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fb.errors.FairbayesWarning)
        task = tables.Task(rows, rows)
        fit = task.fit(setting.loss, draws=draws, random_seed=seed, cores=1)
        return fit.project(fb.FalsePositiveRateParity(max_gap=setting.max_gap))


def _draws(fit: fb.Fit) -> pd.DataFrame:
    values = fit.idata.posterior["direction" if fit.loss.scale_free else "coefficients"]
    return pd.DataFrame(values.values.reshape(-1, values.shape[-1]), columns=values["coef"].values)


def one_repeat(job: tuple[Setting, Path | None, int, int]) -> pd.DataFrame:
    setting, folder, n_bootstrap, seed = job
    rows = draw(population(setting.table, folder), setting.rows, np.random.default_rng(seed))
    fit = _projected(setting, rows, 250, seed)
    table = fit.intervals(n_bootstrap=n_bootstrap, random_seed=seed, progressbar=False)
    table[["own lower", "own upper"]] = _draws(fit).quantile([0.025, 0.975]).T
    return table


def summarise(found: list[pd.DataFrame], truth: pd.Series) -> dict[str, float]:
    """Coverage with its standard error, and the mean over coefficients of width over need."""
    assert all(table.index.equals(truth.index) for table in found)
    ends = {name: np.array([table[name] for table in found]) for name in found[0]}
    errors = np.abs(ends["estimate"] - truth.to_numpy())
    needed, figures = 2 * np.quantile(errors, 0.95, axis=0), {}
    for kind in ("", "own "):
        lower, upper = ends[f"{kind}lower"], ends[f"{kind}upper"]
        covered = (lower <= truth.to_numpy()) & (truth.to_numpy() <= upper)
        figures[f"{kind}coverage"] = covered.mean()
        figures[f"{kind}error"] = covered.mean(axis=1).std(ddof=1) / len(found) ** 0.5
        figures[f"{kind}least"] = covered.mean(axis=0).min()
        figures[f"{kind}width"] = np.mean((upper - lower).mean(axis=0) / needed)
    return figures


def timing() -> tuple[float, float]:
    """Seconds for one projection, and for 200 replicates of it, on Adult with 43 coefficients."""
    fit, notion = tables.adult().fit(), fb.FalsePositiveRateParity(max_gap=0.02)
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        fair = fit.project(notion)
        seconds.append(time.perf_counter() - start)
    start = time.perf_counter()
    fair.intervals(n_bootstrap=200, progressbar=False)
    return float(np.median(seconds[1:])), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    tables.add_folder_option(parser)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--n-bootstrap", type=int, help="replicates (default: 19 or 79, for speed)")
    parser.add_argument("--only", type=int, nargs="+", help="positions of settings, from 0")
    add_executor_options(parser)
    options = parser.parse_args()
    executor, rows, results = executor_from(options), [], []
    for setting in (SETTINGS[i] for i in options.only or range(len(SETTINGS))):
        if not (options.data or setting.table.startswith("Adult")):
            continue
        whole = _projected(setting, population(setting.table, options.data), 1000, 0)
        n_bootstrap = options.n_bootstrap or setting.n_bootstrap
        jobs = [(setting, options.data, n_bootstrap, 1 + i) for i in range(options.repeats)]
        found = summarise(run_repeats(one_repeat, jobs, executor), _draws(whole).mean())
        results.append(found)
        rows.append(
            {
                "table, rows": f"{setting.table}, {setting.rows:,}",
                "loss": setting.loss,
                "tolerance": f"false positive rate {setting.max_gap:g}",
                "replicates": str(n_bootstrap),
                "`intervals` cover": f"{found['coverage']:.1%} ± {found['error']:.1%}",
                "worst coefficient": f"{found['least']:.0%}",
                "width / needed": f"{found['width']:.2f}",
                "the draws cover": f"{found['own coverage']:.1%} ± {found['own error']:.1%}",
                "their width / needed": f"{found['own width']:.2f}",
            }
        )
        print(" | ".join(rows[-1].values()), file=sys.stderr)
    one, many = timing()
    print(tables.markdown(rows))
    print(
        f"\nOn Adult with 43 coefficients, one projection took {one:.2f} s and 200 replicates "
        f"{many:.1f} s: {many / one:.1f} times as long."
    )
    table = pd.DataFrame(results)
    covers = table["own coverage"].min() < LEAST_COVERAGE <= table["coverage"].min()
    passed = covers and table["width"].max() <= MOST_WIDTH and many <= MOST_PROJECTIONS * one
    sys.exit(int(not passed))


if __name__ == "__main__":
    main()
