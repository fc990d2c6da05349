"""How often ``Fit.meet`` breaks its tolerance, how often it finds a fit, and at what cost.

    python -m benchmarks.meet --data FOLDER

Real tables are the populations. Of each sample, 60% trains and 40% validates. Plain ``project`` is
the control, which must be seen to fail. The peer is a Seldonian algorithm (Thomas and others,
2019): one candidate that keeps a doubled t-bound on the training rows, and then one t-test. The
exit status is 1 if ``meet`` is wrong too often, or if the control is never seen to be.
"""

from __future__ import annotations

import argparse
import math
import sys
import warnings
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from scipy import stats

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from benchmarks._parallel import add_executor_options, executor_from, run_repeats
from benchmarks._populations import population
from fairbayes._meet import choosing
from fairbayes._meet.candidates import build_candidates

DELTA = 0.05


class Setting(NamedTuple):
    table: str
    rows: int
    notion: str
    max_gap: float


SETTINGS = (
    Setting("COMPAS, race", 5_000, "false positive rate", 0.08),
    Setting("COMPAS, race", 5_000, "equalised odds", 0.12),
    Setting("Adult, sex", 10_000, "false positive rate", 0.03),
    Setting("German credit, age", 1_000, "demographic parity", 0.15),
    Setting("bank, marital", 10_000, "demographic parity", 0.035),
    Setting("Adult, 3 ages", 10_000, "false positive rate", 0.04),
    Setting("Adult, 5 ages", 10_000, "false positive rate", 0.05),
)


def _t_bounds(notion: str, said: np.ndarray, rows: pd.DataFrame, times: float) -> np.ndarray:
    """For each ordered pair and rate, the difference and the reach of its one-sided Welch bound.

    ``times`` scales the number of rows, to foresee the bound on another table.
    """
    y = rows["y"].to_numpy()
    counted = {"false positive rate": [~y], "equalised odds": [~y, y]}.get(notion, [y | ~y])
    found = []
    for kept in counted:
        cells = pd.Series(said[kept], dtype=float).groupby(rows["group"].to_numpy()[kept])
        mean, variance, n = cells.agg(["mean", "var", "size"]).to_numpy().T
        for a, b in permutations(range(len(n)), 2):
            error = np.sqrt((variance / n / times)[[a, b]].sum())
            found.append(
                (mean[a] - mean[b], stats.t.isf(DELTA, n[[a, b]].min() * times - 1) * error)
            )
    return np.array(found).T


def seldonian(
    fit: fb.Fit, setting: Setting, train: pd.DataFrame, safety: pd.DataFrame
) -> fb.Fit | None:
    """Our projection, tightened to keep the doubled bound or come near it; if it passes."""
    tried, candidate, least = [], fit, 0.05 * setting.max_gap
    for _ in range(3):
        gaps, reach = _t_bounds(
            setting.notion, candidate.predict(train), train, len(safety) / len(train)
        )
        tried.append(((gaps + 2 * reach).max(), candidate))
        aim = max(setting.max_gap - 2 * reach.max(), least)
        was_least = candidate is not fit and aim == least == candidate.achieved["tolerance"].max()
        if tried[-1][0] <= setting.max_gap or was_least or len(tried) == 3:
            break
        candidate = fit.project(tables.NOTIONS[setting.notion](max_gap=aim))
    candidate = min(tried, key=lambda one: one[0])[1]
    gaps, reach = _t_bounds(setting.notion, candidate.predict(safety), safety, 1.0)
    return candidate if (gaps + reach).max() <= setting.max_gap else None


def _noting(forecasts: list[Any], *arguments: Any) -> Any:
    candidates = build_candidates(*arguments)
    forecasts.append(candidates.forecast)
    return candidates


def one_repeat(job: tuple[Setting, Path | None, int]) -> dict[str, float]:
    setting, folder, seed = job
    everyone, rng = population(setting.table, folder), np.random.default_rng([seed, 13])
    drawn = [rng.integers(len(everyone), size=round(share * setting.rows)) for share in (0.6, 0.4)]
    train, validation = (everyone.iloc[part].reset_index(drop=True) for part in drawn)
    unseen = ~np.isin(np.arange(len(everyone)), drawn[0])
    policy = tables.NOTIONS[setting.notion](max_gap=setting.max_gap)
    with warnings.catch_warnings(action="ignore", category=fb.errors.FairbayesWarning):
        fit = tables.Task(train, validation).fit(draws=200, chains=2, cores=1, random_seed=seed)
        built = []
        with mock.patch.object(choosing, "build_candidates", partial(_noting, built)):
            try:
                met = fit.meet(policy, validation, progressbar=False)
            except fb.errors.InsufficientEvidenceError:
                met = None
        fits = {
            "meet": met,
            "project": fit.project(policy),
            "Seldonian": seldonian(fit, setting, train, validation),
            "unprojected": fit,
        }
        # A plan would build the same candidates again, so only the first repeat checks that.
        chance = sum(one.best_order(one.counted(len(validation)), DELTA)[1] for one in built)
        if seed == 0:
            plan = fit.plan(policy, len(validation), progressbar=False)
            assert math.isclose(plan["chance"].iloc[0], chance, abs_tol=1e-3)
    record = {"plan": chance}
    for name, one in fits.items():
        record |= {
            f"{name} found": one is not None,
            f"{name} wrong": False,
            f"{name} right": np.nan,
            f"{name} right, unseen": np.nan,
        }
        if one is not None:
            said = one.predict(everyone)
            gap = tables.gap(setting.notion, said, everyone["y"], everyone["group"].factorize()[0])
            record[f"{name} wrong"] = gap > setting.max_gap
            right = np.asarray(said == everyone["y"])
            record[f"{name} right"], record[f"{name} right, unseen"] = (
                right.mean(),
                right[unseen].mean(),
            )
    return record


def study(setting: Setting, folder: Path | None, repeats: int, **where: Any) -> pd.DataFrame:
    jobs = [(setting, folder, seed) for seed in range(repeats)]
    return pd.DataFrame(run_repeats(one_repeat, jobs, **where)).astype(float)


def _rows(setting: Setting, found: pd.DataFrame) -> tuple[dict[str, str], dict[str, str]]:
    mean, error = found.mean(), found.sem()
    about = {
        "table, rows": f"{setting.table}, {setting.rows:,}",
        "tolerance": f"{setting.notion} {setting.max_gap:g}",
    }
    shares = {
        "wrong: `meet`": "meet wrong",
        "`project`": "project wrong",
        "Seldonian": "Seldonian wrong",
        "found: `meet`": "meet found",
        "`plan`'s chance": "plan",
        "found: Seldonian": "Seldonian found",
    }
    accuracy = {
        name: f"{mean[f'{name} right']:.4f} ± {error[f'{name} right']:.4f}"
        for name in ("unprojected", "meet", "Seldonian")
    }
    for name, key in {"difference": "right", "on rows not trained on": "right, unseen"}.items():
        paired = found[f"meet {key}"] - found[f"Seldonian {key}"]
        accuracy[name] = f"{paired.mean():+.4f} ± {paired.sem():.4f}"
    return about | {name: f"{mean[key]:.1%}" for name, key in shares.items()}, about | accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    tables.add_folder_option(parser)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--only", type=int, nargs="+", help="positions of settings, from 0")
    add_executor_options(parser)
    options = parser.parse_args()
    limit = DELTA + 2 * math.sqrt(DELTA * (1 - DELTA) / options.repeats)
    executor, rows, wrong = executor_from(options), [], []
    for setting in (SETTINGS[i] for i in options.only or range(len(SETTINGS))):
        if options.data or setting.table.startswith("Adult"):
            found = study(setting, options.data, options.repeats, executor=executor)
            rows.append(_rows(setting, found))
            wrong.append(found[["meet wrong", "project wrong"]].mean().to_numpy())
            print(*(" | ".join(row.values()) for row in rows[-1]), sep="\n", file=sys.stderr)
    print(*(tables.markdown(list(part)) for part in zip(*rows, strict=True)), sep="\n\n")
    ours, control = np.max(wrong, axis=0)
    sys.exit(int(not ours <= limit < control))


if __name__ == "__main__":
    main()
