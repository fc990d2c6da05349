"""The main job on the real Adult data, with the promise checked in plain NumPy."""

import numpy as np
import pytest

import fairbayes as fb
from tests.model.tables import draws_of

ADULT_4 = "income ~ age + capital_gain + education_num + hours_per_week"
ADULT_43 = "income ~ . - fnlwgt - education - native_country"


def false_positive_gaps(fit, data):
    """Of the vote, of the randomised classifier, and of each draw."""
    theta, rates = draws_of(fit), []
    for _, rows in data[data.income == "<=50K"].groupby("sex", observed=True):
        blocks = np.array_split(fit.design(rows).to_numpy(), 20)
        positive = np.vstack([block @ theta.T > 0 for block in blocks])
        share = positive.mean(axis=1)
        rates.append(np.r_[(share > 0.5).mean(), share.mean(), positive.mean(axis=0)])
    gaps = np.abs(rates[0] - rates[1])
    return gaps[0], gaps[1], gaps[2:]


# Adult's unknown occupations are exactly its unknown and never-worked classes.
@pytest.mark.filterwarnings("ignore:Some predictors are collinear")
@pytest.mark.parametrize(
    ("formula", "size", "options", "max_gap", "accuracy"),
    [
        (ADULT_43, 43, {"loss": "logistic"}, 0.02, 0.845),
        (ADULT_4, 5, {"loss": "zero_one", "learning_rate": 1.0}, 0.005, 0.805),
    ],
)
def test_the_promise_holds_at_little_cost(formula, size, options, max_gap, accuracy):
    train, test = fb.datasets.load_adult()
    model = fb.Model(formula, train, sensitive="sex", positive=">50K", **options)
    fit = model.sample(random_seed=1, progressbar=False)
    fair = fit.project(fb.FalsePositiveRateParity(max_gap=max_gap))
    assert fit.converged and draws_of(fair).shape == (4000, size)
    assert false_positive_gaps(fit, train)[0] > max_gap
    vote, randomized, each = false_positive_gaps(fair, train)
    assert max(vote, randomized) <= max_gap and (each <= max_gap).mean() >= 0.95
    assert (fair.predict(test) == test.income).mean() >= accuracy
    audit = fair.audit(test, rule="vote")
    assert not audit.training and fair.audit(train[:2000]).training
    assert audit.gap("false_positive_rate").estimate == pytest.approx(
        false_positive_gaps(fair, test)[0]
    )
