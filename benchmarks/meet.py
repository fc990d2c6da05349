"""How often ``Fit.meet`` breaks its policy, how often it finds a fit, and at what cost.

    python -m benchmarks.meet --data FOLDER
    python -m benchmarks.meet --data FOLDER --trees

Real tables are the populations. Of each sample, 60% trains and 40% validates. Plain ``project`` is
the control, which must be seen to fail. The peer is a Seldonian algorithm (Thomas and others,
2019): one candidate that keeps a doubled t-bound on the training rows, and then one t-test. The
exit status is 1 if ``meet`` is wrong too often, or if the control is never seen to be.

Each training sample is tried with several validation samples, which cost far less. Standard errors
come from the training samples' means, which are independent.

``--trees`` instead meets two clauses with boosted trees, on the thirds of the census table.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from benchmarks._parallel import add_executor_options, executor_from, run_repeats
from benchmarks._populations import draw, population
from fairbayes._meet import choosing
from fairbayes._meet.candidates import build_candidates
from fairbayes._model.fit import state_of
from fairbayes.errors import FairbayesWarning, InsufficientEvidenceError, UnreachableToleranceError

DELTA = 0.05
QUIET = {"progressbar": False}


class Clause(NamedTuple):
    """A limit, judged without fairbayes. A figure's *excess* is its distance from the best one."""

    notion: str
    value: float
    option: str = "max_gap"
    by: str = "group"

    def __str__(self) -> str:
        kind = {"min_ratio": " ratio", "min_rate": " floor"}.get(self.option, "")
        return f"{self.notion}{kind} {self.value:g}" + f" by {self.by}" * (self.by != "group")

    @property
    def allowed(self) -> float:
        return self.value if self.option == "max_gap" else 1 - self.value

    def as_notion(self, allowed: float | None = None) -> Any:
        value = self.value if allowed is None else self._replace(value=allowed).allowed
        by = {} if self.by == "group" else {"by": self.by}
        return tables.NOTIONS[self.notion](**{self.option: value}, **by)

    def bounds(self, said: np.ndarray, rows: pd.DataFrame, times: float = 1.0) -> np.ndarray:
        """For each ordered pair and rate, the excess and the reach of its one-sided Welch bound.

        ``times`` scales the number of rows, to foresee the bound on another table.
        """
        y, found = rows["y"].to_numpy(), []
        counted = {
            "false positive rate": [~y],
            "true positive rate": [y],
            "equalised odds": [~y, y],
        }
        for kept in counted.get(self.notion, [y | ~y]):
            cells = pd.Series(said[kept], dtype=float).groupby(rows[self.by].to_numpy()[kept])
            mean, variance, n = cells.agg(["mean", "var", "size"]).to_numpy().T
            error = np.sqrt(variance / n / times)
            for a, b in permutations(range(len(n)), 2):
                excess, spread, size = mean[a] - mean[b], np.hypot(*error[[a, b]]), min(n[[a, b]])
                if self.option == "min_ratio":
                    excess = 1 - mean[b] / mean[a]
                    spread = np.hypot(self.value * error[a], error[b]) / mean[a]
                elif self.option == "min_rate":
                    excess, spread, size = 1 - mean[b], error[b], n[b]
                found.append((excess, stats.t.isf(DELTA, size * times - 1) * spread))
        return np.array(found).T


class Setting(NamedTuple):
    table: str
    rows: int
    policy: tuple[Clause, ...]


TWO_ATTRIBUTES = (
    Clause("demographic parity", 0.8, "min_ratio", "sex"),
    Clause("demographic parity", 0.6, "min_ratio", "race"),
    Clause("true positive rate", 0.65, "min_rate", "sex"),
)
SETTINGS = (
    Setting("COMPAS, race", 5_000, (Clause("false positive rate", 0.08),)),
    Setting("COMPAS, race", 5_000, (Clause("equalised odds", 0.12),)),
    Setting("Adult, sex", 10_000, (Clause("false positive rate", 0.03),)),
    Setting("German credit, age", 1_000, (Clause("demographic parity", 0.15),)),
    Setting("bank, marital", 10_000, (Clause("demographic parity", 0.035),)),
    Setting("Adult, 3 ages", 10_000, (Clause("false positive rate", 0.04),)),
    Setting("Adult, 5 ages", 10_000, (Clause("false positive rate", 0.05),)),
    Setting("census", 20_000, TWO_ATTRIBUTES),
)


def census(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(folder / "acs-income.csv.gz", dtype={"cow": "category"})
    return table.assign(y=table["good"] == 1).drop(columns="good")


def worst_miss(policy: tuple[Clause, ...], said: np.ndarray, rows: pd.DataFrame, k: int) -> float:
    """How far the worst excess, with ``k`` times its bound's reach, lies beyond its limit."""
    return max(([1, k] @ one.bounds(said, rows)).max() - one.allowed for one in policy)


def seldonian(fit: fb.Fit, policy: tuple[Clause, ...], train: pd.DataFrame, n: int) -> fb.Fit:
    """Our projection, tightened to keep the doubled bound on ``n`` rows or come near it."""
    tried, candidate, aims = [], fit, None
    allowed = np.array([one.allowed for one in policy])
    while True:
        said = candidate.predict(train)
        bounds = [one.bounds(said, train, n / len(train)) for one in policy]
        tried.append((max([([1, 2] @ one).max() for one in bounds] - allowed), candidate))
        reach = np.array([one[1].max() for one in bounds])
        last, aims = aims, np.maximum(allowed - 2 * reach, 0.05 * allowed)
        if tried[-1][0] <= 0 or np.array_equal(last, aims) or len(tried) == 3:
            return min(tried, key=lambda one: one[0])[1]
        with suppress(UnreachableToleranceError):
            candidate = fit.project(list(map(Clause.as_notion, policy, aims.tolist())))


def meet_each(fit: fb.Fit, policy: list, samples: list[pd.DataFrame]) -> tuple[list, float]:
    """``meet``'s fit or None, for validation samples of one size; and the chance in a plan.

    The candidates are the same for all and for a plan, so they are built once.
    """
    built, fits = [], []

    def once(*arguments: Any) -> Any:
        built[:] = built or [build_candidates(*arguments)]
        return built[0]

    def unexplained(*_: Any) -> Exception:
        return InsufficientEvidenceError("No candidate passed.")

    with mock.patch.multiple(choosing, build_candidates=once, insufficient=unexplained):
        for sample in samples:
            try:
                fits.append(fit.meet(policy, sample, **QUIET))
            except InsufficientEvidenceError:
                fits.append(None)
    forecasts = [one.forecast for one in built]
    return fits, sum(one.best_order(one.counted(len(samples[0])), DELTA)[1] for one in forecasts)


def one_repeat(job: tuple[Setting, Path | None, int, int]) -> dict[str, float]:
    """The means over the validation samples of one training sample."""
    (table, rows, clauses), folder, validations, seed = job
    everyone = census(folder) if table == "census" else population(table, folder)
    rng, policy = np.random.default_rng([seed, 13]), [one.as_notion() for one in clauses]
    drawn, n = rng.integers(len(everyone), size=round(0.6 * rows)), round(0.4 * rows)
    train, unseen = everyone.iloc[drawn], ~np.isin(np.arange(len(everyone)), drawn)
    train, samples = (
        train.reset_index(drop=True),
        [draw(everyone, n, rng) for _ in range(validations)],
    )
    with warnings.catch_warnings(action="ignore", category=FairbayesWarning):
        sensitive = list(dict.fromkeys(one.by for one in clauses))
        model = fb.Model("y ~ .", train, sensitive=sensitive)
        fit = model.sample(200, chains=2, cores=1, random_seed=seed, **QUIET)
        (met, chance), peer = meet_each(fit, policy, samples), seldonian(fit, clauses, train, n)
        fits = {
            "meet": met,
            "Seldonian": [
                peer if worst_miss(clauses, peer.predict(one), one, 1) <= 0 else None
                for one in samples
            ],
            "project": [fit.project(policy)] * validations,
            "unprojected": [fit] * validations,
        }
    known: dict[bytes, tuple] = {b"": (False, False, np.nan, np.nan)}

    def judged(one: fb.Fit | None) -> tuple:
        if (key := b"" if one is None else state_of(one).theta.tobytes()) not in known:
            said = one.predict(everyone)
            right = np.asarray(said == everyone["y"])
            wrong = worst_miss(clauses, said, everyone, 0) > 0
            known[key] = True, wrong, right.mean(), right[unseen].mean()
        return known[key]

    columns = ["found", "wrong", "right", "unseen"]
    parts = {k: pd.DataFrame(map(judged, own), None, columns, float) for k, own in fits.items()}
    parts["lead"] = parts["meet"] - parts["Seldonian"]
    record = {f"{k} {c}": part[c].mean() for k, part in parts.items() for c in columns}
    return record | {"plan": chance, "plan's error": chance - record["meet found"]}


def study(
    setting: Setting, folder: Path | None, repeats: int, validations: int, **where: Any
) -> pd.DataFrame:
    jobs = [(setting, folder, validations, seed) for seed in range(repeats)]
    return pd.DataFrame(run_repeats(one_repeat, jobs, **where))


def _rows(setting: Setting, found: pd.DataFrame) -> tuple[dict[str, str], dict[str, str]]:
    mean, error = found.mean(), found.sem()
    about = {
        "table, rows": f"{setting.table}, {setting.rows:,}",
        "policy": "; ".join(map(str, setting.policy)),
    }
    shares = {
        "wrong: `meet`": "meet wrong",
        "`project`": "project wrong",
        "Seldonian": "Seldonian wrong",
        "found: `meet`": "meet found",
        "less Seldonian": "lead found",
        "`plan`'s error": "plan's error",
    }
    accuracies = {
        "unprojected": "unprojected right",
        "`meet`": "meet right",
        "less Seldonian": "lead right",
        "on rows not trained on": "lead unseen",
    }
    return (
        about | {name: f"{100 * mean[k]:.1f} ± {100 * error[k]:.1f}" for name, k in shares.items()},
        about | {name: f"{mean[k]:.4f} ± {error[k]:.4f}" for name, k in accuracies.items()},
    )


def with_trees(job: tuple[Path, int, tuple[int, int, int]]) -> dict[str, Any]:
    """Three thirds train, validate and test. A row's chance is the unprojected fit's."""
    table, seed, thirds = census(job[0]), *job[1:]
    train, validation, test = (table.iloc[30_000 * (k - 1) : 30_000 * k] for k in thirds)
    clauses = {
        "ratio": Clause("demographic parity", 0.8, "min_ratio", "sex"),
        "gap": Clause("true positive rate", 0.06, "max_gap", "sex"),
    }
    trees = fb.FairGibbsClassifier(estimator=HistGradientBoostingClassifier(), random_state=seed)
    X = train[["age", "school", "hours", "occ", "cow"]]
    fit = trees.fit(X, train["y"], sensitive_features=train["sex"]).fit_
    fair = fit.meet([one.as_notion() for one in clauses.values()], validation, **QUIET)
    said, chance = fair.predict(test), fit.predict_proba(test)
    ratio, gap = (one.bounds(said, test)[0].max() for one in clauses.values())
    figures = {
        "accuracy": np.mean(said == test["y"]),
        "ratio": 1 - ratio,
        "gap": gap,
        "approved, of chances under 0.1": said[chance < 0.1].mean(),
        "of 0.3 to 0.5": said[(chance > 0.3) & (chance < 0.5)].mean(),
    }
    about = {"thirds": ", ".join(map(str, thirds)), "seed": seed}
    return about | {name: f"{figure:.4f}" for name, figure in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    tables.add_folder_option(parser)
    parser.add_argument("--repeats", type=int, default=20, help="training samples")
    parser.add_argument("--validations", type=int, default=10, help="for each training sample")
    parser.add_argument("--only", type=int, nargs="+", help="positions of settings, from 0")
    parser.add_argument("--trees", action="store_true", help="boosted trees on the census table")
    add_executor_options(parser)
    options = parser.parse_args()
    executor, rows, wrong = executor_from(options), [], []
    if options.trees:
        if options.data is None:
            parser.error("--trees needs --data, a folder with acs-income.csv.gz")
        jobs = [(options.data, seed, (1, 2, 3)) for seed in (1, 2, 3)]
        jobs += [(options.data, 1, thirds) for thirds in ((2, 3, 1), (3, 1, 2))]
        return print(tables.markdown(run_repeats(with_trees, jobs, executor)))
    for setting in (SETTINGS[i] for i in options.only or range(len(SETTINGS))):
        if options.data or setting.table.startswith("Adult"):
            sizes = options.repeats, options.validations
            found = study(setting, options.data, *sizes, executor=executor)
            rows.append(_rows(setting, found))
            shares = found[["meet wrong", "project wrong"]]
            wrong.append((shares.mean() - 2 * shares.sem()).to_numpy())
            print(*(" | ".join(row.values()) for row in rows[-1]), sep="\n", file=sys.stderr)
    print(*(tables.markdown(list(part)) for part in zip(*rows, strict=True)), sep="\n\n")
    ours, control = np.max(wrong, axis=0)
    sys.exit(int(not ours <= DELTA < control))


if __name__ == "__main__":
    main()
