"""Boosted trees made fair by fairbayes, OxonFair and error-parity, at an equal population gap.

    pip install oxonfair==0.3 ecos tqdm
    pip install --no-deps error-parity==0.3.12    # it pins NumPy 1, and runs on NumPy 2
    OMP_NUM_THREADS=1 python -m benchmarks.trees --data FOLDER
    OMP_NUM_THREADS=1 python -m benchmarks.trees --data FOLDER --floor    # on each group's recall
    OMP_NUM_THREADS=1 python -m benchmarks.trees --adult    # UCI's split; needs neither peer

Each repeat trains on a random half of a table, and the other half is its population. Rows drawn
with replacement would put the training rows into the population, and pay trees for memorising them.
All methods are tuned on the same cross-fitted probabilities, and judged on the same fold averages.

A method is run at several training tolerances, and each gives one point: the mean gap and the mean
accuracy over the repeats. A coin that picks between two tolerances reaches any point between them,
so a method's accuracy at a common gap is read from the upper hull of its points, the plain learner
and the constant classifier. No repeat's tolerance is picked by looking at its own population.

Under a floor on recall, the gap is the largest share of a group's positives that are missed.
"""

from __future__ import annotations

import argparse
import logging
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Memory
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier

import fairbayes as fb
from benchmarks._fairness_tables import NOTIONS, add_folder_option, gap, markdown
from benchmarks._parallel import run_repeats
from benchmarks._populations import population
from fairbayes._model.fit import state_of

TABLES = {"Adult": 10, "COMPAS": 20, "bank, marital": 20}
COMPARED = ("false positive rate", "demographic parity", "equalised odds")
TOLERANCES = (0.005, 0.01, 0.02, 0.04, 0.08, 0.12)
FLOOR = "floor on recall"
MISSES = (0.03, 0.07, 0.12, 0.18, 0.25, 0.35)  # the tolerances of the floor
SHARES = {"half": 0.5, "a quarter": 0.25}
PAIRS = {"fairbayes": ["OxonFair"], "fairbayes, group": ["OxonFair, group", "error-parity"]}
_OXONFAIR_IS_SURE = 2 / 3  # its default, below which a row's inferred group is "don't know"
_FITTED: dict[str, HistGradientBoostingClassifier] = {}


class Trees(ClassifierMixin, BaseEstimator):
    """Default boosted trees with early stopping, fitted only once to the same rows."""

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Trees:
        key = f"{self.random_state} {hash((X.index.to_numpy().tobytes(), y.tobytes()))}"
        if key not in _FITTED:
            trees = HistGradientBoostingClassifier(early_stopping=True, **self.get_params())
            _FITTED[key] = trees.fit(X, y)
        self.trees_, self.classes_ = _FITTED[key], _FITTED[key].classes_
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.trees_.predict_proba(X)


def with_categories(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(dict.fromkeys(table.select_dtypes(exclude=["number", "bool"]), "category"))


def chances(fit: fb.Fit, design: np.ndarray) -> np.ndarray:
    """The learners' probabilities, out of our design: of no, of yes, and of each group."""
    schema = state_of(fit).recipe.schema
    raw = pd.DataFrame(design @ np.linalg.inv(schema.design.transform()), None, schema.design.names)
    yes = expit(raw["log odds"])
    # The largest group has no column of its own.
    found = {
        name: knots[0] + raw.filter(like=f"P({name}), piece").sum(axis=1)
        for name, knots in schema.learned.knots.items()
    }
    groups = pd.DataFrame(found).reindex(columns=list(schema.group_names))
    rest = (1 - groups.sum(axis=1)).clip(0)
    return np.column_stack([1 - yes, yes, groups.T.fillna(rest).T])


def ours(fit: fb.Fit, notion: str, design: np.ndarray) -> Iterator[np.ndarray]:
    """The vote at each tolerance. ``design`` spares it the learners' predictions each time."""
    if notion == FLOOR:
        clauses = [fb.TruePositiveRateParity(min_rate=1 - missed) for missed in MISSES]
    else:
        clauses = [NOTIONS[notion](max_gap=tolerance) for tolerance in TOLERANCES]
    for clause in clauses:
        try:
            theta = state_of(fit.project(clause)).theta
        except fb.errors.UnreachableToleranceError:
            yield np.zeros(len(design), dtype=bool)  # The commoner outcome in all three tables.
        else:
            yield (design @ theta.reshape(-1, design.shape[1]).T > 0).mean(axis=1) > 0.5


def oxonfair(notion: str, train: tuple, rest: tuple, *, use_groups: bool) -> list[np.ndarray]:
    """``train`` and ``rest`` each hold the outcomes, the chances and the groups' codes."""
    import oxonfair
    from oxonfair import group_metrics as metrics

    logging.getLogger("oxonfair").setLevel(logging.ERROR)
    rates = metrics.false_pos_rate.max_diff, metrics.pos_pred_rate.max_diff
    constraint, values = metrics.recall.min, [1 - missed for missed in MISSES]
    if notion != FLOOR:
        constraint = (*rates, metrics.equalized_odds_max)[COMPARED.index(notion)]
        values = list(TOLERANCES)
    # It fails on a group that it never infers, so those are left to its "don't know".
    inferred = 2 + np.flatnonzero(train[1][:, 2:].max(axis=0) >= _OXONFAIR_IS_SURE)
    predictor = oxonfair.FairPredictor(
        lambda rows: rows[:, :2].copy(),
        oxonfair.DataDict(*train),
        inferred_groups=False if use_groups else lambda rows: rows[:, inferred],
    )
    said = []
    for value in values:
        predictor.fit(metrics.accuracy, constraint, value, recompute=not said)
        said.append(np.asarray(predictor.predict(oxonfair.DataDict(*rest))) == 1)
    return said


def error_parity(notion: str, train: tuple, rest: tuple) -> list[np.ndarray]:
    from error_parity import RelaxedThresholdOptimizer

    names = "false_positive_rate_parity", "demographic_parity", "equalized_odds"
    said = []
    for tolerance in TOLERANCES:
        optimizer = RelaxedThresholdOptimizer(
            predictor=lambda rows: rows[:, 1],
            constraint=names[COMPARED.index(notion)],
            tolerance=tolerance,
        )
        optimizer.fit(train[1], train[0], group=train[2])
        said.append(optimizer(rest[1], group=rest[2]) == 1)
    return said


def gap_of(notion: str, said: np.ndarray, y: np.ndarray, codes: np.ndarray) -> float:
    if notion == FLOOR:
        return 1 - pd.Series(said[y == 1]).groupby(codes[y == 1]).mean().min()
    return float(gap(notion, 1.0 * said, y, codes))


def repeat(
    name: str, notions: tuple[str, ...], folder: Path | None, cache: Path | None, seed: int
) -> list[dict[str, Any]]:
    """The gap and the accuracy in one population, by notion, method and tolerance."""
    warnings.simplefilter("ignore")  # Tight tolerances on small groups rightly warn.
    _FITTED.clear()
    table = with_categories(population(name, folder))
    order = np.random.default_rng(seed).permutation(len(table))
    train, rest = table.iloc[order[: len(table) // 2]], table.iloc[order[len(table) // 2 :]]
    fits = {
        method: fb.FairGibbsClassifier(
            estimator=Trees(), use_groups="group" in method, draws=250, cores=1, random_state=seed
        )
        .fit(train.drop(columns=["y", "group"]), train["y"], sensitive_features=train["group"])
        .fit_
        for method in PAIRS
    }
    designs = {method: fit.design(rest).to_numpy() for method, fit in fits.items()}
    fit, y, codes = fits["fairbayes"], rest["y"].to_numpy(), rest["group"].cat.codes.to_numpy()
    rows = state_of(fit).rows_for("The benchmark").rows
    tuning = rows.y.astype(int), chances(fit, rows.X), rows.groups.codes
    judged = y.astype(int), chances(fit, designs["fairbayes"]), codes.astype(int)
    cached, records = Memory(cache, verbose=0).cache, []
    for notion in notions:
        decisions = {
            "learner": [judged[1][:, 1] > 0.5],
            "constant": [np.full(len(y), notion == FLOOR or train["y"].mean() > 0.5)],
            **{method: ours(fits[method], notion, designs[method]) for method in PAIRS},
            "OxonFair": cached(oxonfair)(notion, tuning, judged, use_groups=False),
            "OxonFair, group": cached(oxonfair)(notion, tuning, judged, use_groups=True),
        }
        if notion != FLOOR:  # It has no floors.
            decisions["error-parity"] = cached(error_parity)(notion, tuning, judged)
        records += [
            {"table": name, "notion": notion, "method": method, "setting": setting, "seed": seed}
            | {"gap": gap_of(notion, said, y, codes), "accuracy": np.mean(said == y)}
            for method, each in decisions.items()
            for setting, said in enumerate(each)
        ]
    return records


def accuracy_at(gaps: np.ndarray, accuracies: np.ndarray, common: float) -> float:
    """The best mean accuracy of a mixture of these points whose mean gap is at most ``common``."""
    within = gaps <= common
    low, high = gaps[within, None], gaps[~within]
    start = accuracies[within, None]
    mixed = start + (accuracies[~within] - start) * (common - low) / (high - low)
    return float(mixed.max(initial=start.max()))


def compare(records: pd.DataFrame, share: float) -> dict[str, Any]:
    """One table and notion, at a share of the learner's gap. Errors resample the repeats."""
    wide = records.pivot(index="seed", columns=["method", "setting"], values=["gap", "accuracy"])
    gaps, accuracies = wide["gap"].to_numpy(), wide["accuracy"].to_numpy()
    owner = wide["gap"].columns.get_level_values("method").to_numpy()
    methods = [one for method, peers in PAIRS.items() for one in (method, *peers) if one in owner]
    usable = [np.isin(owner, [method, "learner", "constant"]) for method in methods]

    def read(repeats: np.ndarray) -> list[float]:
        x, z = gaps[repeats].mean(axis=0), accuracies[repeats].mean(axis=0)
        return [accuracy_at(x[its], z[its], share * x[owner == "learner"][0]) for its in usable]

    found = dict(zip(methods, read(np.arange(len(wide))), strict=True))
    resamples = np.random.default_rng(0).integers(len(wide), size=(500, len(wide)))
    again = pd.DataFrame(map(read, resamples), columns=methods)
    common = share * gaps[:, owner == "learner"].mean()
    return {
        "gap": common,
        "accuracy": found,
        "reached": {one: gaps[:, owner == one].mean(axis=0).min() <= common for one in methods},
        "lead": {
            peer: (found[method] - found[peer], (again[method] - again[peer]).std())
            for method, peers in PAIRS.items()
            for peer in peers
            if peer in owner
        },
    }


def report(records: pd.DataFrame) -> None:
    cells = records.groupby(["table", "notion"], sort=False)
    for title, share in SHARES.items():
        lines, leads = [], []
        for (table, notion), part in cells:
            found = compare(part, share)
            line = {
                "table": table.partition(",")[0],
                "notion": notion,
                "gap": f"{found['gap']:.3f}",
            }
            for method, peers in PAIRS.items():
                line[method] = f"{found['accuracy'][method]:.4f}" + "†" * (
                    not found["reached"][method]
                )
                for peer in filter(found["lead"].__contains__, peers):
                    lead, error = found["lead"][peer]
                    line[f"lead over {peer}"] = f"{lead:+.4f} ± {error:.4f}" + "†" * (
                        not found["reached"][peer]
                    )
                    leads.append((lead, error))
            lines.append(line)
        lead, error = np.array(leads).T
        print(f"\nAt {title} of the learner's gap († no tolerance reached it)\n\n{markdown(lines)}")
        print(
            f"\nOf {len(lead)}: ahead in {np.sum(lead > 0)}, by over a standard error in "
            f"{np.sum(lead > error)}; behind in {np.sum(lead < 0)}, by over a standard error in "
            f"{np.sum(lead < -error)}, and by over both that and 0.002 in "
            f"{np.sum(lead < -np.maximum(error, 0.002))}."
        )


def report_at_one_tolerance(records: pd.DataFrame) -> None:
    lines = []
    for (table, notion), part in records.groupby(["table", "notion"], sort=False):
        means = part.groupby(["method", "setting"], sort=False)[["gap", "accuracy"]].mean()
        line = {"table": table.partition(",")[0], "notion": notion}
        for method in part["method"].unique():
            own = means.loc[method]
            point = own.iloc[TOLERANCES.index(0.02) if len(own) > 1 else 0]
            line[method] = f"{point['accuracy']:.3f}, {point['gap']:.3f}"
        lines.append(line)
    print(f"\nAccuracy and gap at a training tolerance of 0.02\n\n{markdown(lines)}")


def adult(wide: bool, seed: int) -> list[dict[str, Any]]:
    """UCI's split with all defaults, at a training tolerance of 0.02, without the group."""
    train, test = fb.datasets.load_adult()
    unused = [] if wide else ["education", "native_country"]  # as in the other studies of Adult
    X = with_categories(train.drop(columns=["income", "sex", "fnlwgt", *unused]))
    classifier = fb.FairGibbsClassifier(
        estimator=HistGradientBoostingClassifier(), pos_label=">50K", cores=1, random_state=seed
    ).fit(X, train["income"], sensitive_features=train["sex"])
    fit, y, records = classifier.fit_, (test["income"] == ">50K").to_numpy(), []
    for notion in ("none", *COMPARED):
        # The same as fitting with the constraint, without fitting the learners again.
        classifier.fit_ = fit if notion == "none" else fit.project(NOTIONS[notion](max_gap=0.02))
        chance = classifier.predict_proba(test[X.columns])[:, 1]
        gaps = {one: float(gap(one, 1.0 * (chance > 0.5), y, test["sex"])) for one in COMPARED}
        scores = {"accuracy": np.mean((chance > 0.5) == y), "Brier": np.mean((chance - y) ** 2)}
        records.append({"predictors": X.shape[1], "constraint": notion, **scores, **gaps})
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_folder_option(parser)
    parser.add_argument("--adult", action="store_true", help="our accuracy on UCI's split instead")
    parser.add_argument("--floor", action="store_true", help="a floor on recall, in place of gaps")
    parser.add_argument("--repeats", type=int, help="splits or seeds, in place of the defaults")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' decisions")
    parser.add_argument("--records", type=Path, help="a CSV file for every repeat's figures")
    options, results = parser.parse_args(), []
    if options.adult:
        for wide in (False, True):
            results += run_repeats(partial(adult, wide), range(options.repeats or 5))
    else:
        for name in TABLES if options.data else ["Adult"]:
            one = partial(
                repeat, name, (FLOOR,) if options.floor else COMPARED, options.data, options.cache
            )
            results += run_repeats(one, range(options.repeats or TABLES[name]))
    records = pd.DataFrame([record for result in results for record in result])
    if options.records:
        records.to_csv(options.records, index=False)
    if options.adult:
        by_constraint = records.groupby(["predictors", "constraint"], sort=False)
        spread = by_constraint["accuracy"].agg(least="min", most="max")
        print(markdown(by_constraint.mean().join(spread).round(4).reset_index().to_dict("records")))
    else:
        report(records)
        if not options.floor:
            report_at_one_tolerance(records)


if __name__ == "__main__":
    main()
