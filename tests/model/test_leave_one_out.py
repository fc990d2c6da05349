"""Leave-one-out risk against exact refits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairbayes as fb
from fairbayes._fitted.leave_one_out import pareto_shape
from fairbayes.errors import ConvergenceWarning, ParameterError
from tests.sampling.exact import FORMULAS, LIMIT, normal_points, table

X, SCORE, Y = table(30)
GROUP, WEIGHT = np.arange(30) % 2, 1 + (np.arange(30) % 5 == 0)
DATA = pd.DataFrame({"a": X[:, 1], "b": X[:, 2], "y": Y, "g": GROUP, "w": WEIGHT})
POINTS = normal_points(3)


def loo(formula="y ~ a + b", data=DATA, seed=1, **options):
    model = fb.Model(formula, data, sensitive="g", standardize=False, **options)
    return model.sample(random_seed=seed, progressbar=False).loo_risk()


def refitted(name, rate, strength):
    """Each row's loss under the exact posterior of the other rows."""
    losses, said, result = FORMULAS[name](POINTS @ X.T, Y), POINTS @ X.T > 0, []
    for row in range(30):
        weights = WEIGHT - (np.arange(30) == row)
        a, b = (said @ w / w.sum() for w in (weights * (g == GROUP) * (Y == 0) for g in (0, 1)))
        energy = losses @ weights + weights.sum() * strength * np.abs(a - b)
        result.append(np.average(losses[:, row], weights=np.exp(-rate * (energy - energy.min()))))
    return np.array(result)


@pytest.mark.parametrize(
    ("name", "strength"), [("zero_one", 0), ("logistic", 0), ("zero_one", 0.3)]
)
def test_against_exact_refits(name, strength):
    penalty = fb.Penalty(fb.FalsePositiveRateParity(), strength) if strength else None
    options = {"loss": name, "learning_rate": 0.5, "weights": "w", "penalty": penalty}
    runs = [loo(seed=seed, **options) for seed in range(10)]
    exact = refitted(name, 0.5, strength)
    truth, estimates = np.average(exact, weights=WEIGHT), [run.estimate for run in runs]
    assert abs(np.mean(estimates) - truth) < LIMIT * stats.sem(estimates)
    assert abs(runs[0].training_risk - truth) > LIMIT * np.std(estimates)
    assert runs[0].se == pytest.approx(stats.sem(np.repeat(runs[0].pointwise, WEIGHT)))
    assert np.corrcoef(runs[0].pointwise, exact)[0, 1] > 0.99
    assert runs[0].reliable


def test_an_influential_row_is_flagged():
    data = DATA.assign(y=SCORE)
    data.loc[7, ["a", "y"]] = 9.0, -9.0
    with pytest.warns(ConvergenceWarning, match="unreliable"):
        result = loo(data=data, loss="squared", learning_rate=0.1)
    assert 7 in result.unreliable_rows and not result.reliable and "NO" in repr(result)


def test_the_paired_difference():
    full = loo(learning_rate=0.5)
    with pytest.warns(fb.errors.TrivialClassifierWarning):
        part = loo("y ~ b", learning_rate=0.5)
    difference, error = full.difference(part)
    assert difference == pytest.approx(full.estimate - part.estimate) and difference < 0
    assert error == pytest.approx(stats.sem(full.pointwise - part.pointwise))
    with pytest.raises(ParameterError, match="same loss"):
        full.difference(loo(loss="zero_one"))


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_the_pareto_shape(shape):
    found = pareto_shape(stats.genpareto(shape).rvs((4000, 60), random_state=0))
    assert abs(found.mean() - shape) < LIMIT * stats.sem(found)
