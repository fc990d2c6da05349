"""How often ``Fit.meet`` breaks its policy on clustered or weighted rows.

    python -m benchmarks.meet_clusters --data FOLDER

The German health panel is the population: its clusters are drawn with replacement, and each draw
gets a new id. The outcome is two or more visits to a doctor in a year, and the groups are the
sexes. The control is the same call without ``clusters`` and ``sampling_weights``. The exit status
is 1 if ``meet`` is wrong too often, or if the control is never seen to be.

Most candidates keep the tolerance, which spares a faulty test. So in the last settings the training
rows mislead: a fifth of their clusters have the sexes swapped, which hides much of the gap.

Each training sample is tried with several validation samples. Standard errors come from the
training samples' means, which are independent.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from benchmarks._parallel import add_executor_options, executor_from, run_repeats
from benchmarks.meet import DELTA, QUIET, Clause, meet_each, worst_miss
from fairbayes._evaluation import origin
from fairbayes._model.fit import state_of
from fairbayes.errors import FairbayesWarning

FORMULA = "y ~ age + outwork + married + kids + hhninc + educ + self"
CLAUSE = Clause("demographic parity", 0.12)
# With more training rows, candidates lie nearer to the tolerance, where a test errs most.
TIMES_AS_MANY_TRAIN = 5


class Setting(NamedTuple):
    """So many ``units`` validate."""

    units: str
    count: int
    is_survey: bool = False
    misleads: bool = False


SETTINGS = (
    Setting("people", 400),
    Setting("households", 250),
    Setting("opposite pairs", 250),
    Setting("people", 500, is_survey=True),
    Setting("people", 400, misleads=True),
    Setting("opposite pairs", 250, misleads=True),
)


@cache
def population(folder: Path, units: str) -> pd.DataFrame:
    """The population, with each row's ``unit`` numbered from 0."""
    rows = pd.read_csv(folder / "health-panel.csv.gz")
    people = rows.groupby("id").agg(sex=("sex", "first"), age=("age", "mean"))
    unit = rows["id"]
    if units == "households":
        # Members follow each other in the table, and report the same income in the same year.
        records = set(zip(rows["id"], rows["year"], rows["hhninc"], strict=True))
        joins = {person for person, *rest in records if (person - 1, *rest) in records}
        unit = unit.map(pd.Series(np.cumsum(~people.index.isin(joins)), people.index))
    elif units == "opposite pairs":
        # The oldest man with the youngest woman, and so on: the groups' rates then move apart.
        order = people["age"].where(people["sex"] == "M", -people["age"])
        unit = unit.map(order.groupby(people["sex"]).rank(method="first"))
    return rows.assign(y=rows["docvis"] >= 2, group=rows["sex"], unit=pd.factorize(unit)[0])


def draw(everyone: pd.DataFrame, setting: Setting, rng: np.random.Generator) -> pd.DataFrame:
    """A survey draws those who were ever out of work three times as often."""
    chances = np.ones(everyone["unit"].max() + 1)
    if setting.is_survey:
        chances += 2 * everyone.groupby("unit")["outwork"].max().to_numpy()
    drawn = rng.choice(len(chances), setting.count, p=chances / chances.sum())
    ids = rng.integers(2**62, size=setting.count)
    units = pd.DataFrame({"unit": drawn, "cluster": ids, "weight": 1 / chances[drawn]})
    return units.merge(everyone, on="unit")


def one_repeat(job: tuple[Setting, Path, int, int]) -> dict[str, float]:
    """The means over the validation samples of one training sample."""
    setting, folder, validations, seed = job
    everyone, rng = population(folder, setting.units), np.random.default_rng([seed, 25])
    train = draw(everyone, setting._replace(count=TIMES_AS_MANY_TRAIN * setting.count), rng)
    samples = [draw(everyone, setting, rng) for _ in range(validations)]
    design = {"clusters": "cluster", "sampling_weights": "weight" if setting.is_survey else None}
    if setting.misleads:
        swapped = train["group"].map({"F": "M", "M": "F"})
        train["group"] = train["group"].mask(train["cluster"] % 5 == 0, swapped)
    record = {}
    for name, options in {"meet": design, "control": {}}.items():
        with warnings.catch_warnings(action="ignore", category=FairbayesWarning):
            model = fb.Model(FORMULA, train, sensitive="group", **options)
            fit = model.sample(100, chains=2, cores=1, random_seed=seed, **QUIET)
            # Without clusters, a person who was drawn for both tables can pass for a leak.
            blind = mock.patch.object(origin, "find_overlap", return_value=None)
            with nullcontext() if options else blind:
                met, chance = meet_each(fit, [CLAUSE.as_notion()], samples)
        found = [state_of(one).theta.tobytes() for one in met if one is not None]
        distinct = dict(zip(found, filter(None, met), strict=True))
        wrong = sum(
            found.count(key) * (worst_miss((CLAUSE,), one.predict(everyone), everyone, 0) > 0)
            for key, one in distinct.items()
        )
        record[f"{name} wrong"] = wrong / validations
        record[f"{name} found"] = len(found) / validations
        record[f"{name} plan"] = chance
    return record


def study(
    setting: Setting, folder: Path, repeats: int, validations: int, **where: Any
) -> pd.DataFrame:
    jobs = [(setting, folder, validations, seed) for seed in range(repeats)]
    return pd.DataFrame(run_repeats(one_repeat, jobs, **where))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="has health-panel.csv.gz")
    parser.add_argument("--repeats", type=int, default=20, help="training samples")
    parser.add_argument("--validations", type=int, default=20, help="for each training sample")
    parser.add_argument("--only", type=int, nargs="+", help="positions of settings, from 0")
    add_executor_options(parser)
    options = parser.parse_args()
    executor, rows, wrong = executor_from(options), [], []
    shown = {
        "wrong: `meet`": "meet wrong",
        "ignoring the design": "control wrong",
        "found: `meet`": "meet found",
        "foreseen by `plan`": "meet plan",
    }
    for setting in (SETTINGS[i] for i in options.only or range(len(SETTINGS))):
        sizes = options.repeats, options.validations
        found = study(setting, options.data, *sizes, executor=executor)
        mean, error = found.mean(), found.sem()
        about = f"{setting.count:,} {setting.units}{', with sampling weights' * setting.is_survey}"
        figures = {k: f"{100 * mean[v]:.1f} ± {100 * error[v]:.1f}" for k, v in shown.items()}
        rows.append(
            {"validation clusters": about, "training rows": "mislead" * setting.misleads} | figures
        )
        wrong.append((mean - 2 * error)[["meet wrong", "control wrong"]].to_numpy())
        print(" | ".join(rows[-1].values()), file=sys.stderr)
    print(tables.markdown(rows))
    ours, control = np.max(wrong, axis=0)
    sys.exit(int(not ours <= DELTA < control))


if __name__ == "__main__":
    main()
