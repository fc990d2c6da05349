"""Bootstrap calibration of the learning rate (Syring and Martin, 2019)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fairbayes._base.blas import one_blas_thread
from fairbayes._base.display import Description, Displayed
from fairbayes._base.executors import ExecutorLike, Remote, check_executor, count_cores
from fairbayes._base.messages import warn
from fairbayes._base.progress import Bar
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._learning_rate import bootstrap
from fairbayes._learning_rate.auto import auto_rate
from fairbayes._learning_rate.bootstrap import DRAWS, RATIOS, SAME, Bootstrap, Coverage, Task
from fairbayes._losses.traits import Traits
from fairbayes._sampling.problem import Problem
from fairbayes._sampling.rung import stack
from fairbayes._sampling.target import Gaussian, General, Target
from fairbayes._sampling.threads import Threads
from fairbayes.errors import ConvergenceWarning, ParameterError

TOLERANCE = 0.01
_MOST_RATES = 10  # each samples every bootstrap posterior
_MOST_JOINT = 50  # an ellipsoid needs many more draws than it has axes
_CHUNK = 25  # bootstrap samples a task, whoever runs it
_WORK = 100e9  # modelled nanoseconds for one rate
# The share of the draws that must stay effective for a reweighted rate to be tried next, and for it
# to be accepted without sampling there.
_EFFICIENCY_TO_TRY, _EFFICIENCY_TO_ACCEPT = 0.3, 0.7
_WANTED_EFFICIENCY = 0.6  # of a bootstrap posterior's draws, which sets the sweeps


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Displayed):
    """The outcome of :meth:`fairbayes.Model.calibrate`.

    Attributes
    ----------
    learning_rate : float
        The chosen rate; the closest one tried, if the search did not converge.
    converged : bool
        Whether its coverage is within 0.01 of ``prob``, with posteriors that mixed.
    prob : float
    region : {"marginal", "joint"}
        What was asked for.
    path : DataFrame
        The rates in the order tried: ``coverage`` with its standard error ``se``, the coverage
        of the worst coefficient, the posteriors' median ``ess``, and whether they were
        ``sampled`` at that rate or reweighted from the row before.
    """

    learning_rate: float
    converged: bool
    prob: float
    region: str
    path: pd.DataFrame

    def _describe(self) -> Description:
        facts = [
            ("learning rate", f"{self.learning_rate:.4g}"),
            ("target", f"{self.prob:g} coverage of {self.region} regions"),
            ("converged", "yes" if self.converged else "NO"),
        ]
        notes = ["Marginal coverage is the mean over the coefficients."] * (self.region != "joint")
        return Description("Calibration", facts, self.path, notes)


def calibrate(
    target: Target,
    *,
    prob: float = 0.95,
    region: str = "marginal",
    n_bootstrap: int = 200,
    prior: Gaussian | General | None = None,
    executor: ExecutorLike = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Calibration:
    """Find the rate at which the bootstrap posteriors' regions hold the full-data minimiser."""
    d, loss = target.rows.X.shape[1], target.loss
    _check(target, prob, region, n_bootstrap)
    check_executor(executor)
    rng = np.random.default_rng(as_seed(random_seed))
    with Bar(progressbar) as bar, one_blas_thread():
        bar.phase("Tuning")
        rows, units = bootstrap.merge_equal_rows(target.rows)
        first = Target(Traits(loss).per_unit(rows), loss, auto_rate(target.rows, loss))
        problem = Problem(first, prior or Gaussian.standard(d), reweightable=True)
        with Threads(problem, count_cores(None), bar) as threads:
            shared = bootstrap.prepare(threads, units, prob, region == "joint", rng)
            path = _search(_Sampler(shared, threads, executor, bar, n_bootstrap), prob)
    misses = (path["coverage"] - prob).abs()
    best = path.iloc[-1] if misses.iloc[-1] <= TOLERANCE else path.loc[misses.idxmin()]
    trouble = None
    if abs(best["coverage"] - prob) > TOLERANCE + 1e-9:
        trouble = (
            f"the closest coverage was {best['coverage']:.3f}, not {prob:g}. If no rate covers "
            "enough, the prior may be pulling the posterior away from the minimiser: widen it. "
            "Otherwise raise n_bootstrap"
        )
    elif best["ess"] < DRAWS / 10:
        trouble = (
            f"the bootstrap posteriors mixed poorly (median ESS {best['ess']:.0f}). Use fewer "
            'predictors, a smooth loss, or learning_rate="auto"'
        )
    if trouble:
        message = f"The calibration did not converge: {trouble}. See model.calibration.path."
        warn(message, ConvergenceWarning)
    return Calibration(float(best["learning_rate"]), trouble is None, prob, region, path)


def _check(target: Target, prob: float, region: str, n_bootstrap: int) -> None:
    if target.penalised:
        raise ParameterError(
            "A penalised posterior does not aim at the risk minimiser, so it cannot be calibrated "
            "to cover it. Calibrate the model without the penalty, and pass on that learning_rate."
        )
    if target.loss.scale_free and (target.rows.X.shape[1] < 2 or target.rows.offset is not None):
        raise ParameterError(
            "A scale-free loss is calibrated on theta's direction, which needs two coefficients "
            "or more and no offset. Add a predictor or the intercept."
        )
    if region == "joint" and target.rows.X.shape[1] > _MOST_JOINT:
        raise ParameterError(
            f"A joint region can be calibrated for up to {_MOST_JOINT} coefficients, and the model "
            f'has {target.rows.X.shape[1]}. Use region="marginal".'
        )
    if prob > 0.99:
        raise ParameterError(
            f"prob is {prob:g}, but coverage is only resolved to {TOLERANCE}. Pass 0.99 or less."
        )
    if n_bootstrap < 50:
        raise ParameterError(
            f"n_bootstrap is {n_bootstrap}, too few to measure coverage. Pass 50 or more."
        )


class _Sampler:
    """Samples every bootstrap posterior at a rate, here or on the executor."""

    def __init__(
        self, shared: Bootstrap, threads: Threads, executor: ExecutorLike, bar: Bar, count: int
    ) -> None:
        self.shared, self.threads, self.bar, self.count = shared, threads, bar, count
        self.remote = None if executor is None else Remote(executor, shared)
        self.attempts, self.sweeps = 0, 2

    def __call__(self, rate: float) -> Coverage:
        self.bar.phase(f"Learning rate {rate:.4g}", self.count)
        task = self._tune(rate)
        tasks = [
            replace(task, indices=range(begin, min(begin + _CHUNK, self.count)))
            for begin in range(0, self.count, _CHUNK)
        ]
        if self.remote is not None:
            parts = self.remote.map(
                bootstrap.run_remotely, tasks, partial(self.bar.advance, _CHUNK)
            )
        else:
            each = DRAWS + bootstrap.BURN
            self.threads.watch = lambda: self.bar.reach(
                sum(w.done for w in self.threads.workers) / each
            )
            parts = self.threads.map(partial(bootstrap.run, self.shared), tasks)
            self.threads.watch = lambda: None
        return _joined(parts)

    def _tune(self, rate: float) -> Task:
        """Score the moves and set the sweeps on a few samples, starting from the last rate's."""
        shared, rates = self.shared, [rate]
        while shared.problem.scale_free and rates[0] > 2.5 * shared.rung.rate and len(rates) < 8:
            rates.insert(0, rates[0] / 2)  # a rough posterior needs easier rungs above it
        rungs = [shared.rung_at(each) for each in rates]
        while True:
            self.attempts += 1
            task = Task(range(0), stack(rungs), self.sweeps, self.attempts)
            trials = [replace(task, indices=range(2 * k, 2 * k + 2)) for k in range(4)]
            found = _joined(self.threads.map(partial(bootstrap.run, shared), trials))
            rungs = [rung.scored(tally) for rung, tally in zip(rungs, found.tally, strict=True)]
            most = _WORK / (self.count * DRAWS * sum(rung.cost for rung in rungs))
            wanted = self.sweeps * _WANTED_EFFICIENCY * DRAWS / np.median(found.ess)
            previous, self.sweeps = self.sweeps, max(1, round(min(wanted, 4 * self.sweeps, most)))
            if self.sweeps < 2 * previous + 1:
                self.attempts += 1
                return Task(range(0), stack(rungs), self.sweeps, self.attempts)


def _joined(parts: list[Coverage]) -> Coverage:
    return Coverage(
        np.concatenate([part.covered for part in parts]),
        np.concatenate([part.efficiency for part in parts]),
        np.concatenate([part.ess for part in parts]),
        np.sum([part.tally for part in parts], axis=0),
    )


def _search(sampler: _Sampler, prob: float) -> pd.DataFrame:
    """Bracket the rate, then close in on ln(rate). Reweighting proposes each next rate."""
    rate, low, high = sampler.shared.rung.rate, 0.0, np.inf
    path = []
    for _ in range(_MOST_RATES):
        found = sampler(rate)
        curve = found.covered.mean(axis=(0, 2))
        efficiency = np.median(found.efficiency, axis=0)
        path.append(_row(found, rate, SAME))
        misses = np.where(efficiency > _EFFICIENCY_TO_TRY, np.abs(curve - prob), np.inf)
        ties = np.flatnonzero(misses <= misses.min() + 1e-9)
        best = int(ties[len(ties) // 2])
        if misses[best] <= TOLERANCE / 2 and efficiency[best] > _EFFICIENCY_TO_ACCEPT:
            path += [_row(found, rate, best)] * (best != SAME)
            break
        if misses[SAME] <= TOLERANCE + 1e-9:
            break
        low, high = (rate, high) if curve[SAME] > prob else (low, rate)
        if misses[best] <= TOLERANCE:
            rate *= RATIOS[best]
        else:  # as if the posterior were Gaussian, with a spread that goes as 1 / sqrt(rate)
            seen = np.clip(curve[SAME], 0.02, 1 - 0.1 / len(found.ess))
            rate *= np.clip((ndtri(0.5 + seen / 2) / ndtri(0.5 + prob / 2)) ** 2, 1 / 4, 4)
        if not low < rate < high:
            rate = np.sqrt(low * high) if 0 < low < high < np.inf else 2 * low or high / 2
    return pd.DataFrame(path)


def _row(found: Coverage, rate: float, index: int) -> dict[str, float]:
    covered = found.covered[:, index]
    return {
        "learning_rate": float(rate * RATIOS[index]),
        "coverage": covered.mean(),
        "se": covered.mean(axis=1).std(ddof=1) / np.sqrt(len(covered)),
        "worst_coverage": covered.mean(axis=0).min(),
        "ess": float(np.median(found.ess * found.efficiency[:, index])),
        "sampled": index == SAME,
    }
