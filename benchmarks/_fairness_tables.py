"""The real tables of the fairness studies, and group rates computed without fairbayes."""

from __future__ import annotations

import argparse
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fairbayes as fb

NOTIONS = {
    "false positive rate": fb.FalsePositiveRateParity,
    "true positive rate": fb.TruePositiveRateParity,
    "equalised odds": fb.EqualizedOdds,
    "demographic parity": fb.DemographicParity,
    "error rate": fb.ErrorRateParity,
}


@dataclass(frozen=True)
class Task:
    """A split table, whose columns ``y`` and ``group`` are the outcome and the sensitive one."""

    train: pd.DataFrame
    test: pd.DataFrame

    def fit(self, loss: str = "logistic", **options: Any) -> Any:
        """The posterior on every other column, with default settings."""
        with warnings.catch_warnings():
            # Adult's unknown occupation is collinear, and some of the groups are tiny.
            warnings.simplefilter("ignore", fb.errors.DataWarning)
            model = fb.Model("y ~ .", self.train, sensitive="group", loss=loss)
        return model.sample(progressbar=False, **{"random_seed": 1, **options})


def adult() -> Task:
    """UCI's split, by sex, with 43 coefficients."""
    unused = ["income", "fnlwgt", "education", "native_country", "sex"]
    parts = fb.datasets.load_adult()
    return Task(*(p.assign(y=p.income == ">50K", group=p.sex).drop(columns=unused) for p in parts))


def _split(table: pd.DataFrame, seed: int) -> Task:
    """70% and 30%. A test row with a level that training lacks is left out."""
    order = np.random.default_rng(seed).permutation(len(table))
    train, test = (table.iloc[part] for part in np.split(order, [int(0.7 * len(table))]))
    for column in table.select_dtypes(exclude=["number", "bool"]):
        test = test[test[column].isin(train[column])]
    return Task(train, test)


def compas(folder: Path, seed: int, *, all_races: bool = False) -> Task:
    table = pd.read_csv(folder / "compas.csv")
    if not all_races:
        table = table[table.race.isin(["African-American", "Caucasian"])]
    table = table.assign(y=table.two_year_recid == 1, group=table.race)
    return _split(table.drop(columns=["two_year_recid", "race", "decile_score"]), seed)


def german(folder: Path, seed: int) -> Task:
    table = pd.read_csv(folder / "german.csv")
    table = table.assign(y=table.credit == 1, group=np.where(table.age > 25, "over 25", "up to 25"))
    return _split(table.drop(columns="credit"), seed)


def bank(folder: Path, seed: int) -> Task:
    table = pd.read_csv(folder / "bank-additional.csv", sep=";")
    table = table.assign(y=table.y == "yes", group=table.marital)
    return _split(table.drop(columns="marital"), seed)


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        help="folder with compas.csv, german.csv and bank-additional.csv (default: Adult alone)",
    )


def gap(notion: str, said: np.ndarray, y: Any, groups: Any) -> np.ndarray:
    """The largest difference between groups, for decisions or shares whose last axis is rows."""
    y, groups = np.asarray(y, dtype=bool), np.asarray(groups)
    counted = {
        "false positive rate": [~y],
        "true positive rate": [y],
        "equalised odds": [~y, y],
    }.get(notion, [np.ones_like(y)])
    # An error is a yes to a negative, or a positive that did not get one.
    signs, start = (1.0 - 2 * y, 1.0 * y) if notion == "error rate" else (np.ones(len(y)), 0.0 * y)
    gaps = []
    for rows in counted:
        members = (groups[:, None] == pd.unique(groups)) & rows[:, None]
        hits = said @ (signs[:, None] * members) + start @ members
        gaps.append(np.ptp(hits / members.sum(axis=0), axis=-1))
    return np.max(gaps, axis=0)


def right(said: np.ndarray, y: Any) -> np.ndarray:
    """Each row's chance of a right decision."""
    return np.where(np.asarray(y, dtype=bool), said, 1.0 - said)


def markdown(rows: list[dict[str, Any]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
