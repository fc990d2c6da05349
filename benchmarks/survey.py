"""Coverage, width and cost of audits with clusters, sampling weights and estimated groups.

    python -m benchmarks.survey coverage DATA [--repeats 500] [--only panel]
    python -m benchmarks.survey cost

DATA is a folder with health-panel.csv.gz, acs-income.csv.gz and compas-proxies.csv. Each table is
a population: samples are drawn from it with replacement, and its own figures are the truth. The
width needed is 3.92 times the estimates' root mean squared error. The control ignores the design.
"""

from __future__ import annotations

import argparse
import pickle
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import scale

import fairbayes as fb
from benchmarks._parallel import run_repeats

RATES = ("selection_rate", "false_positive_rate", "true_positive_rate", "accuracy")
# A sample, the options that describe its design, and the sample as the control takes it.
Sample = tuple[pd.DataFrame, dict[str, object], pd.DataFrame]


def _scored(table: pd.DataFrame, features: list[str], number: str) -> pd.DataFrame:
    """With two fixed classifiers, and predictions of a number."""
    X = scale(table[features])
    new, old = (LogisticRegression().fit(x, table.y).predict_proba(x)[:, 1] for x in (X, X[:, :2]))
    amount = LinearRegression().fit(X, table[number]).predict(X)
    cut = table.y.mean()
    return table.assign(p=new, said=new >= cut, old=old >= cut, number=table[number], guess=amount)


@cache
def population(name: str, folder: Path) -> pd.DataFrame:
    if name == "COMPAS":
        table = pd.read_csv(folder / "compas-proxies.csv")
        return table.assign(y=table.two_year_recid, said=table.decile_score >= 5, g=table.race)
    if name == "ACS, sex by occupation":
        table = population("ACS", folder)
        men = (table.g == "Male").groupby(table.occ).transform("mean")
        return table.assign(Male=men, Female=1 - men)
    if name == "ACS":
        table = pd.read_csv(folder / "acs-income.csv.gz")
        table = table.assign(y=table.good, g=table.sex, id=table.occ)
        return _scored(table, ["school", "age", "hours"], "hours").drop(columns=["number", "guess"])
    table = pd.read_csv(folder / "health-panel.csv.gz")
    table = table.assign(y=table.visited, g=table.sex if name == "health" else table.year > 1985)
    return _scored(table, ["age", "kids", "outwork", "married", "hhninc", "educ"], "docvis")


def clusters(count: int, everyone: pd.DataFrame, rng: np.random.Generator) -> Sample:
    codes = pd.factorize(everyone.id)[0]
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    drawn = rng.integers(len(sizes), size=count)
    ids = np.repeat(np.arange(count), sizes[drawn])
    within = np.arange(len(ids)) - ids.searchsorted(ids)
    rows = everyone.iloc[order[(sizes.cumsum() - sizes)[drawn][ids] + within]]
    rows = rows.reset_index(drop=True)
    return rows, {"clusters": ids}, rows


def survey(count: int, everyone: pd.DataFrame, rng: np.random.Generator) -> Sample:
    """The young, and women with a high income, are each three times as likely to be drawn."""
    chances = 3.0 ** (1 * (everyone.age < 35) + 1 * (everyone.y & (everyone.g == "Female")))
    drawn = rng.choice(len(everyone), count, p=chances / chances.sum())
    rows = everyone.iloc[drawn].reset_index(drop=True)
    return rows, {"sampling_weights": 1 / chances.to_numpy()[drawn]}, rows


def proxies(known: int, odds: float, everyone: pd.DataFrame, rng: np.random.Generator) -> Sample:
    """Of 10,000 rows. Those with a positive decision are ``odds`` times as likely to be known.

    The control gives each row a group drawn by its chances, which is weighting by them.
    """
    rows = everyone.iloc[rng.integers(len(everyone), size=10_000)].reset_index(drop=True)
    chances, asked = rows[sorted(set(everyone.g))], odds ** rows.said.to_numpy()
    is_known = rng.random(len(rows)) < known * asked / asked.sum()
    guess = (rng.random((len(rows), 1)) > chances.to_numpy()[:, :-1].cumsum(axis=1)).sum(axis=1)
    options: dict[str, object] = {"group_probabilities": chances}
    return rows.assign(g=rows.g.where(is_known)), options, rows.assign(g=chances.columns[guess])


class Design(NamedTuple):
    table: str
    pair: tuple[object, object]
    draw: Callable[[pd.DataFrame, np.random.Generator], Sample]
    every_figure: bool = False


SEXES, RACES = ("Female", "Male"), ("Black", "White")
DESIGNS = {
    "panel: 1,000 people": Design("health", ("F", "M"), partial(clusters, 1000), True),
    "panel: each in both groups": Design("health by year", (True, False), partial(clusters, 1000)),
    "survey: 3,000 rows": Design("ACS", SEXES, partial(survey, 3000), True),
    "occupations: 40": Design("ACS", SEXES, partial(clusters, 40)),
    "occupations: 20": Design("ACS", SEXES, partial(clusters, 20)),
    "estimated: 300 known": Design("COMPAS", RACES, partial(proxies, 300, 1.0)),
    "estimated: 1,000 known": Design("COMPAS", RACES, partial(proxies, 1000, 1.0)),
    "estimated: 1,000, by decision": Design("COMPAS", RACES, partial(proxies, 1000, 3.0)),
    "estimated: 300, by occupation": Design(
        "ACS, sex by occupation", SEXES, partial(proxies, 300, 1.0)
    ),
}


def differences(design: Design, rows: pd.DataFrame, **options: object) -> dict[str, fb.Interval]:
    options["sensitive_features"] = rows.g
    audit = fb.audit(rows.y, rows.said, **options)
    found = {metric: audit.difference(metric, *design.pair) for metric in RATES}
    if design.every_figure:
        audit = fb.audit_scores(rows.y, rows.p, **options)
        found |= {metric: audit.difference(metric, *design.pair) for metric in ("auc", "brier")}
        rivals = fb.compare(rows.y, {"old": rows.old, "new": rows.said}, **options)
        found["change in accuracy"] = rivals.difference("accuracy", "new", "old")
        found["change in a gap"] = rivals.gap_difference("selection_rate", "new", "old")
        if "number" in rows:
            audit = fb.audit_scores(rows.number, rows.guess, **options)
            found["mean_residual"] = audit.difference("mean_residual", *design.pair)
    return found


def _repeat(name: str, folder: Path, seed: int) -> list[list[fb.Interval]]:
    design = DESIGNS[name]
    rng = np.random.default_rng([seed, list(DESIGNS).index(name)])
    rows, options, control = design.draw(population(design.table, folder), rng)
    found = differences(design, rows, **options), differences(design, control)
    return [list(one.values()) for one in found]


def coverage(name: str, folder: Path, repeats: int) -> pd.DataFrame:
    design = DESIGNS[name]
    figures = differences(design, population(design.table, folder))
    truth = np.array([one.estimate for one in figures.values()])
    found = np.array(run_repeats(partial(_repeat, name, folder), range(repeats)))
    estimate, lower, upper = np.moveaxis(found, -1, 0)
    covered = ((lower <= truth) & (truth <= upper)).mean(axis=0)
    width = (upper - lower)[:, 0].mean(axis=0)
    needed = 3.92 * np.sqrt(((estimate[:, 0] - truth) ** 2).mean(axis=0))
    columns = {"truth": truth, "covers": covered[0], "width": width, "over needed": width / needed}
    return pd.DataFrame(columns | {"control covers": covered[1]}, list(figures))


def _seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def cost() -> None:
    """CPU seconds for shuffled rows in 200,000 clusters, and the size of what an audit keeps."""
    rng = np.random.default_rng(0)
    for n, kind in ((1_000_000, int), (1_000_000, str), (4_000_000, int)):
        ids = rng.permutation(n) % 200_000
        y, said = rng.random((2, n)) < 0.4
        rows = pd.DataFrame({"id": ids.astype(kind), "g": np.array(["f", "m"])[ids % 2]})
        plain = partial(fb.audit, y, said, sensitive_features=rows.g)
        clustered = partial(plain, clusters=rows.id)
        print(
            f"{n:,} rows, {kind.__name__} ids: keeps {len(pickle.dumps(clustered())) / 1e6:.1f} MB"
        )
        for what, use in (("the call", id), ("with its summary", fb.Audit.summary)):
            a, b = (_seconds(lambda f=f, use=use: use(f())) for f in (plain, clustered))
            print(f"  {what}: {a:.3f} s without clusters, {b:.3f} s with them, {b / a:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("coverage", "cost"))
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--repeats", type=int, default=500)
    parser.add_argument("--only", default="", help="the designs whose names start so")
    options = parser.parse_args()
    if options.study == "cost":
        return cost()
    if options.data is None:
        parser.error("coverage needs the folder of the tables")
    for name in (one for one in DESIGNS if one.startswith(options.only)):
        table = coverage(name, options.data, options.repeats)
        print(f"{name}\n{table.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
