"""How often the default 95% intervals of the Gamma and Tweedie losses hold the true coefficients.

Each policy has a Poisson number of claims, and both their rate and their mean size are log-linear.
The mean is then log-linear too, but the variance is no power of it.

    python -m benchmarks.claims [--repeats 200] [--settings premium ...]
"""

from __future__ import annotations

import argparse
import warnings
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import pandas as pd

import fairbayes as fb
from benchmarks._fairness_tables import markdown
from benchmarks._parallel import add_executor_options, executor_from, run_repeats

# Of the intercept, a normal predictor, and a factor that a quarter of the policies have.
FREQUENCY = np.array([np.log(0.1), 0.3, 0.4])
SIZE = np.array([np.log(2500), 0.15, -0.2])
REGIONS = 30


class Setting(NamedTuple):
    loss: fb.losses.Loss
    policies: int
    lognormal: bool = False  # claim sizes with a log deviation of 1.2, in place of Gamma(2)
    years: tuple[float, float] = (0.1, 1.0)
    by_region: bool = False


SETTINGS = {
    "premium": Setting(fb.losses.Tweedie(), 5000),
    "premium, few claims": Setting(fb.losses.Tweedie(), 1000),
    "premium, heavy tail": Setting(fb.losses.Tweedie(), 5000, lognormal=True),
    "premium, power 1.8": Setting(fb.losses.Tweedie(power=1.8), 5000),
    "premium, by region": Setting(fb.losses.Tweedie(), 5000, by_region=True),
    "size": Setting(fb.losses.Gamma(), 5000),
    "size, few claims": Setting(fb.losses.Gamma(), 1000),
    "size, heavy tail": Setting(fb.losses.Gamma(), 5000, lognormal=True),
    "size, fleets": Setting(fb.losses.Gamma(), 300, years=(1.0, 100.0)),
}


def simulate(setting: Setting, rng: np.random.Generator) -> pd.DataFrame:
    n = setting.policies
    X = np.column_stack([np.ones(n), rng.normal(size=n), rng.random(n) < 0.25])
    years, region = rng.uniform(*setting.years, n), rng.integers(REGIONS, size=n)
    shifts = rng.normal(0, 0.3 * setting.by_region, REGIONS)
    claims = rng.poisson(years * np.exp(X @ FREQUENCY + shifts[region]))
    owner = np.repeat(np.arange(n), claims)
    if setting.lognormal:
        noise = rng.lognormal(-(1.2**2) / 2, 1.2, len(owner))
    else:
        noise = rng.gamma(2, 1 / 2, len(owner))
    cost = np.bincount(owner, noise, n) * np.exp(X @ SIZE)
    columns = {"x": X[:, 1], "city": X[:, 2], "region": region, "years": years, "claims": claims}
    return pd.DataFrame({**columns, "cost": cost})


def one_repeat(job: tuple[str, int]) -> tuple[np.ndarray, int, bool]:
    """Which intervals cover, the number of claims, and whether the sampler converged."""
    name, seed = job
    setting = SETTINGS[name]
    table = simulate(setting, np.random.default_rng([seed, list(SETTINGS).index(name)]))
    is_size = isinstance(setting.loss, fb.losses.Gamma)
    truth = SIZE if is_size else SIZE + FREQUENCY
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fb.errors.ConvergenceWarning)  # counted, not dropped
        fit = fb.Model(
            "cost ~ x + city" + " + (1|region)" * setting.by_region,
            table,
            sensitive=None,
            loss=setting.loss,
            exposure="claims" if is_size else "years",
        ).sample(500, cores=1, random_seed=seed, progressbar=False)
    ends = fit.intervals().loc[["Intercept", "x", "city"]]
    covered = (ends["lower"] <= truth) & (truth <= ends["upper"])
    return covered.to_numpy(), table["claims"].sum(), fit.converged


def study(
    name: str, repeats: int, executor: Executor | None = None, workers: int | None = None
) -> dict[str, str]:
    results = run_repeats(one_repeat, [(name, seed) for seed in range(repeats)], executor, workers)
    covered, claims, converged = map(np.array, zip(*results, strict=True))
    error = covered.mean(axis=1).std(ddof=1) / np.sqrt(repeats)
    return {
        "setting": name,
        "policies": f"{SETTINGS[name].policies:,}",
        "claims": f"{claims.mean():,.0f}",
        "coverage (se)": f"{covered.mean():.3f} ({error:.3f})",
        "by coefficient": ", ".join(f"{share:.3f}" for share in covered.mean(axis=0)),
        "warned": str(repeats - converged.sum()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    add_executor_options(parser)
    options = parser.parse_args()
    executor = executor_from(options)
    print(markdown([study(name, options.repeats, executor) for name in options.settings]))


if __name__ == "__main__":
    main()
