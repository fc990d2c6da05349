"""Record the numbers of a spread of seeded jobs, or compare them with a record.

    python -m benchmarks.unchanged record before.npz    # before a refactoring
    python -m benchmarks.unchanged compare before.npz   # after it

The jobs use public names only, so one copy of this file serves both commits. A record holds for
one machine and one set of libraries. Each job's processor time is shown beside the record's.
"""

import argparse
import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import fairbayes as fb

QUICK = {"draws": 300, "cores": 1, "random_seed": 1, "progressbar": False}
FPR = fb.FalsePositiveRateParity(max_gap=0.08)
ROUNDING = 1e-6


def people(seed, n=3000):
    rng = np.random.default_rng(seed)
    g = rng.integers(0, 2, n)
    x1, x2 = rng.normal(size=n) + g, rng.normal(size=n)
    site = rng.integers(0, 8, n)
    score = x1 + x2 - 0.7 + (site - 3.5) / 8
    exposure = rng.uniform(0.5, 2, n)
    columns = {
        "y": (score + rng.logistic(size=n) > 0).astype(int),
        "pay": 10 + score + rng.normal(size=n),
        "claims": rng.poisson(exposure * np.exp(0.3 * score)),
        "g": np.array(["a", "b"])[g],
        "three": rng.choice(["p", "q", "r"], n),
        "unit": rng.choice(["north", "south"], n),
        "site": np.char.add("s", site.astype(str)),
        "w": rng.integers(1, 4, n),
    }
    x3 = rng.normal(size=n) + 0.7 * g
    return pd.DataFrame({**columns, "x1": x1, "x2": x2, "x3": x3, "exposure": exposure})


TRAIN, VALIDATION, TEST = people(0), people(1), people(2)


def sampled(formula="y ~ x1 + x2 + x3", data=TRAIN, sensitive="g", **options):
    return fb.Model(formula, data, sensitive=sensitive, progressbar=False, **options).sample(
        **QUICK
    )


def results(fit, data=TEST):
    """What most jobs end with."""
    yield "predict", fit.predict(TEST)
    yield "achieved", fit.achieved
    for rule in ("vote", "posterior", "randomized"):
        yield f"audit {rule}", fit.audit(data, rule=rule).summary()
    if fit.evidence is not None:
        yield "evidence", fit.evidence.table


def projected():
    fit = sampled()
    fair = fit.project(FPR)
    yield "theta", fair.idata.posterior["theta"].to_numpy()
    yield from results(fair)
    yield "proba", fit.predict_proba(TEST, prob=0.9)
    yield "loo", fit.loo_risk().estimate
    yield "intervals", fair.intervals(n_bootstrap=40, progressbar=False)
    yield "explain", fit.explain(TEST[:20])
    yield "frontier", fit.frontier(FPR, [0.02, 0.1], TEST)
    yield "certificate", fair.certify(TEST).rates
    yield "verdict", fair.audit(TEST).verdict(FPR).table


def reported():
    with tempfile.TemporaryDirectory() as folder:
        path = sampled().project(FPR).report(Path(folder, "report.json"), TEST)
        content = json.loads(path.read_text(encoding="utf-8"))
    yield "gaps", pd.DataFrame(content["verdict"]["gaps"])
    yield "changes", pd.DataFrame(content["cost"]["changes"])
    yield "paired", pd.DataFrame(content["cost"]["paired"])
    yield "calibration", pd.DataFrame(content["calibration"]["table"])
    yield "certificate", list(content["certificate"]["gap"].values())


def met():
    fit = sampled()
    yield from results(fit.meet(FPR, VALIDATION, progressbar=False))
    yield "plan", fit.plan(FPR, [1000, 4000], progressbar=False)


def two_clauses():
    policy = [fb.DemographicParity(min_ratio=0.7), fb.TruePositiveRateParity(max_gap=0.15)]
    yield from results(sampled().meet(policy, VALIDATION, rule="randomized", progressbar=False))


def strata_and_weights():
    fit = sampled(control="unit", weights="w").project(fb.EqualizedOdds(max_gap=0.12))
    yield from results(fit)
    yield "adjusted", fit.audit(TEST).adjusted().summary()


def cut_offs():
    fit = sampled(sensitive=["g", "three"])
    yield from results(
        fit.with_cutoff(selection_rate=0.3).project(fb.DemographicParity(max_gap=0.2))
    )
    yield "probability", fit.with_cutoff(probability=0.3).predict(TEST)


def zero_one():
    model = fb.Model("y ~ x1 + x2", TRAIN[:800], sensitive="g", loss="zero_one", split=0.3)
    yield from results(model.sample(**QUICK).project(fb.DemographicParity(max_gap=0.2)))
    yield "particles", model.sample(method="particles", **QUICK).certify().rates


def regressions():
    means = fb.MeanPredictionParity(max_gap=0.4)
    fit = sampled("pay ~ x1 + x2 + x3", loss="squared")
    yield from results(fit.meet(means, VALIDATION, progressbar=False))
    counts = sampled("claims ~ x1 + x3", loss="poisson", exposure="exposure")
    yield "poisson", counts.project(fb.MeanPredictionParity(min_ratio=0.9)).predict(TEST)


def group_effects():
    yield from results(sampled("y ~ x1 + x2 + (1|site)").project(FPR))


def from_scores():
    slopes = np.random.default_rng(0).normal(1, 0.05, (2, 200, 1))

    def scores(table):
        return slopes * np.tanh(table["x1"].to_numpy()) + table["x2"].to_numpy() - 0.3

    fit = fb.from_scores(scores, TRAIN, outcome="y", sensitive="g", correction="x1 + x3")
    yield from results(fit.project(FPR))


def on_dask():
    train, test = (dd.from_pandas(one, npartitions=3) for one in (TRAIN, TEST))
    yield from results(sampled(data=train).project(FPR), test)


def learner():
    trees = HistGradientBoostingClassifier(max_iter=20, random_state=0)
    classifier = fb.FairGibbsClassifier(FPR, estimator=trees, draws=300, cores=1, random_state=0)
    columns = ["x1", "x2", "x3"]
    classifier.fit(TRAIN[columns], TRAIN["y"], sensitive_features=TRAIN["g"])
    yield "vote share", classifier.vote_share(TEST[columns])


def given():
    chances, groups = 1 / (1 + np.exp(-TEST["x1"])), {"sensitive_features": TEST["g"]}
    yield "decisions", fb.audit(TEST["y"], TEST["x1"] > 0, weights=TEST["w"], **groups).summary()
    yield "scores", fb.audit_scores(TEST["y"], chances, threshold=0.5, **groups).summary()
    rivals = {"first": TEST["x1"] > 0, "second": TEST["x2"] > 0}
    yield "compare", fb.compare(TEST["y"], rivals, **groups).summary()


JOBS = (
    projected,
    reported,
    met,
    two_clauses,
    strata_and_weights,
    cut_offs,
    zero_one,
    regressions,
    group_effects,
    from_scores,
    on_dask,
    learner,
    given,
)


def numbers(value):
    table = value.select_dtypes("number") if isinstance(value, pd.DataFrame) else value
    return np.asarray(table, dtype=float)


def difference(old, new):
    """The largest, or infinity if they differ in their shapes or in which values are finite."""
    if old.shape != new.shape or (np.isfinite(old) != np.isfinite(new)).any():
        return np.inf
    return np.abs(old[np.isfinite(old)] - new[np.isfinite(old)]).max(initial=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("path")
    parser.add_argument("jobs", nargs="*", help="by default all")
    options = parser.parse_args()
    record = dict(np.load(options.path)) if options.action == "compare" else {}
    changed = False
    for job in (one for one in JOBS if one.__name__ in (options.jobs or [one.__name__])):
        name, start = job.__name__, time.process_time()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found = {f"{name}: {key}": numbers(value) for key, value in job()}
        seconds = time.process_time() - start
        if options.action == "record":
            record |= {**found, name: np.array(seconds)}
            print(f"{name}: {len(found)} results, {len(caught)} warnings, {seconds:.1f} s")
            continue
        apart = {key: difference(record[key], value) for key, value in found.items()}
        print(
            f"{name}: largest difference {max(apart.values()):.1e}, {len(caught)} warnings, "
            f"{seconds:.1f} s against {record[name]:.1f} s"
        )
        for key in (key for key in apart if apart[key] > ROUNDING):
            changed = True
            print(f"  changed: {key}, by {apart[key]:.3g}")
    if options.action == "record":
        np.savez(options.path, **record)
    return int(changed)


if __name__ == "__main__":
    sys.exit(main())
