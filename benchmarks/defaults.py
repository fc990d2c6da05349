"""Every loss with its defaults, beside scikit-learn's matching estimator, on held-out rows.

A fit passes if its mean loss (for a classifier, its error rate) exceeds scikit-learn's by at most
two standard errors of the difference, or 2% (for a classifier, 2 points). A fit that warns is made
again with the first loss that the warning names, and that fit must pass without a warning.

    python -m benchmarks.defaults [--data FOLDER]
"""

from __future__ import annotations

import argparse
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import linear_model, svm

import fairbayes as fb
from benchmarks import _fairness_tables as tables
from fairbayes import losses

CLASSIFIERS = (losses.Logistic(), losses.ZeroOne(), losses.Hinge())
LOCATIONS = (losses.Squared(), losses.Absolute(), losses.Pinball(quantile=0.9), losses.Huber())
REGRESSIONS = (*LOCATIONS, losses.Poisson(), losses.Tweedie())
LOG_LINKS = (losses.Poisson, losses.Gamma, losses.Tweedie)


@dataclass(frozen=True)
class Case:
    """The outcome is ``y``. The other columns are predictors, but for any ``exposure``."""

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    losses: tuple[losses.Loss, ...]


def simulated() -> Iterator[Case]:
    rng, n = np.random.default_rng(0), 5500
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    table["kind"] = rng.choice(list("pqr"), n, p=[0.6, 0.3, 0.1])
    signal = (0.8 * table.a - 0.5 * table.b + (table.kind == "q")).to_numpy()

    def case(name: str, kinds: tuple[losses.Loss, ...], **columns: np.ndarray) -> Case:
        whole = table.assign(**columns)
        return Case(name, whole[:500], whole[500:], kinds)

    for share in (0.5, 0.1, 0.02):
        latent = 1.5 * signal + rng.logistic(size=n)
        yield case(f"{share:.0%} positive", CLASSIFIERS, y=latent > np.quantile(latent, 1 - share))
    for unit in (1e-3, 1, 1e3, 1e6):
        yield case(f"normal, in {unit:g}s", LOCATIONS, y=unit * (9 + signal + rng.normal(size=n)))
        amounts = unit * rng.gamma(2, np.exp(signal / 2))
        yield case(f"skewed, in {unit:g}s", (*REGRESSIONS, losses.Gamma()), y=amounts)
    yield case("1e6, give or take 1", LOCATIONS, y=1e6 + signal + rng.normal(size=n))
    for zeros in (0.5, 0.8, 0.95):
        latent = signal + rng.logistic(size=n)
        costs = (latent > np.quantile(latent, zeros)) * rng.gamma(2, 1500, n)
        yield case(f"costs, {zeros:.0%} zeros", REGRESSIONS, y=costs)
    yield case("counts", REGRESSIONS, y=rng.poisson(np.exp(signal / 2)))
    for exposure, events in ((2000, 0.04), (1e-3, 5)):
        size = rng.uniform(0.5, 1.5, n)
        counts = rng.poisson(events * size * np.exp(signal / 2 - 0.3))
        name = f"{events:g} events in an exposure of {exposure:g}"
        yield case(name, (losses.Poisson(),), y=counts, exposure=exposure * size)
    days = rng.uniform(30, 365, n)
    claims = rng.poisson(days / 3000 * np.exp(signal / 2))
    costs = rng.gamma(2 * claims, 1500 * np.exp(table.c / 4))
    yield case("costs over days insured", (losses.Tweedie(),), y=costs, exposure=days)
    costs = rng.gamma(2 * (claims + 1), 1500 * np.exp(signal / 2))
    yield case("costs of several claims", (losses.Gamma(),), y=costs, exposure=claims + 1)


def real(folder: Path | None) -> Iterator[Case]:
    adult = tables.adult()
    tasks = [("Adult, 3,000 rows", tables.Task(adult.train[:3000], adult.test), "capital_gain")]
    if folder is not None:
        tasks += [
            ("COMPAS", tables.compas(folder, 0), "priors_count"),
            ("German credit", tables.german(folder, 0), "credit_amount"),
            ("bank", tables.bank(folder, 0), "duration"),
        ]
    for name, task, number in tasks:
        train, test = (part.drop(columns="group") for part in (task.train, task.test))
        for column in train.select_dtypes(exclude=["number", "bool"]):
            test = test[test[column].isin(train[column])]
        yield Case(name, train, test, CLASSIFIERS)
        train, test = (p.assign(y=p[number]).drop(columns=number) for p in (train, test))
        yield Case(f"{name}: {number}", train, test, REGRESSIONS)


def peer(loss: losses.Loss, X: np.ndarray, train: pd.DataFrame, new: np.ndarray) -> np.ndarray:
    """scikit-learn's predictions on the same design, with a regression's outcome in unit size."""
    y = train.y.to_numpy(float)
    if loss.task == "classification":
        costs = {0: loss.false_positive_cost, 1: loss.false_negative_cost}
        model = linear_model.LogisticRegression(class_weight=costs, max_iter=1000)
        if isinstance(loss, losses.Hinge):
            model = svm.LinearSVC(loss="hinge", max_iter=20_000, random_state=0)
        return model.fit(X, y.astype(int)).predict(new)
    if isinstance(loss, LOG_LINKS):
        exposure = np.asarray(train.get("exposure", np.ones(len(y))))
        unit = y.sum() / exposure.sum()
        power = getattr(loss, "power", 2 if isinstance(loss, losses.Gamma) else 1)
        model = linear_model.TweedieRegressor(power=power, alpha=1 / len(y), max_iter=1000)
        return unit * model.fit(X, y / exposure / unit, sample_weight=exposure).predict(new)
    centre, unit = np.median(y), y.std()
    model = linear_model.Ridge()
    if isinstance(loss, losses.Huber) and 0.1 < loss.delta / unit < 10:
        model = linear_model.HuberRegressor(max_iter=1000)
    elif not isinstance(loss, losses.Squared) and getattr(loss, "delta", 0) < unit:
        # Huber's loss is the absolute one in large units, and the squared one in small units.
        quantile = getattr(loss, "quantile", 0.5)
        model = linear_model.QuantileRegressor(quantile=quantile, alpha=0, solver="highs-ipm")
    return centre + unit * model.fit(X, (y - centre) / unit).predict(new)


def charged(loss: losses.Loss, said: np.ndarray, y: np.ndarray) -> np.ndarray:
    if loss.task == "classification":
        return np.where(y, loss.false_negative_cost, loss.false_positive_cost) * (said != y)
    return loss(np.log(said) if isinstance(loss, LOG_LINKS) else said, y)


def compare(case: Case, loss: losses.Loss) -> tuple[float, float, bool, list[str]]:
    """Our mean loss and scikit-learn's, whether ours is about as good, and our warnings."""
    exposure = "exposure" if "exposure" in case.train else None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fb.errors.FairbayesWarning)
        model = fb.Model("y ~ .", case.train, sensitive=None, loss=loss, exposure=exposure)
        fit = model.sample(random_seed=1, progressbar=False)
        X, new = (fit.design(part).to_numpy()[:, 1:] for part in (case.train, case.test))
        theirs = peer(loss, X, case.train, new) * np.asarray(case.test.get("exposure", 1))
    y = case.test.y.to_numpy(float)
    ours, theirs = charged(loss, fit.predict(case.test), y), charged(loss, theirs, y)
    slack = 0.02 * (1 if loss.task == "classification" else theirs.mean())
    excess = ours - theirs
    good = excess.mean() <= max(slack, 2 * excess.std() / np.sqrt(len(y)))
    said = [str(w.message) for w in caught if issubclass(w.category, fb.errors.FairbayesWarning)]
    # Adult and the bank table have collinear levels, whatever the defaults.
    return ours.mean(), theirs.mean(), good, [text for text in said if "collinear" not in text]


def remedy(warning: str) -> losses.Loss | None:
    found = re.search(r'loss="(\w+)"|loss=fb.losses.Logistic\((\w+)=([\d.]+)', warning)
    if found is None:
        return None
    if found[1]:
        return getattr(losses, found[1].title())()
    return losses.Logistic(**{found[2]: float(found[3])})


def judge(case: Case, loss: losses.Loss) -> dict[str, str]:
    ours, theirs, good, said = compare(case, loss)
    result = "as good" if good else "**worse**"
    if said:
        other = remedy(said[0])
        works = other is not None and compare(case, other)[2:] == (True, [])
        result += f"; warns, and {other!r} works" if works else f"; **no remedy**: {said[0]}"
    row = {"table": case.name, "loss": type(loss).__name__, "fairbayes": f"{ours:.4g}"}
    row |= {"scikit-learn": f"{theirs:.4g}", "result": result}
    print(*row.values(), sep=" | ", file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    tables.add_folder_option(parser)
    parser.add_argument("--only", default="", help="a pattern for the tables' names")
    options = parser.parse_args()
    cases = [c for c in (*simulated(), *real(options.data)) if re.search(options.only, c.name)]
    rows = [judge(case, loss) for case in cases for loss in case.losses]
    print(tables.markdown(rows))
    failed = [r for r in rows if "**" in r["result"] and not r["result"].endswith("works")]
    warned = sum("warns" in row["result"] for row in rows)
    print(f"\n{len(rows)} fits: {warned} warn with a remedy that works.")
    print(f"{len(failed)} are worse than scikit-learn's, or warn without such a remedy.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
