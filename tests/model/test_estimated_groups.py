"""A fit's audit with estimated groups is that of its decisions, by any route."""

import dask.dataframe as dd
import numpy as np
import pytest

import fairbayes as fb
from fairbayes.errors import DataError, ParameterError
from tests.audit.test_estimated import LOOSE, people

PAIR = "selection_rate", "a", "b"


@pytest.fixture(scope="module")
def fit():
    train = people(800, seed=1).assign(g=lambda t: t.truth)
    model = fb.Model("y ~ score", train, sensitive="g")
    return model.sample(draws=500, cores=1, random_seed=1, progressbar=False)


@pytest.mark.parametrize("known", [0.2, 0])
def test_the_vote_is_audited_as_its_decisions_are(fit, known):
    t = people(2000, known=known).set_axis(np.arange(2000)[::-1])
    chances = t[["b", "a"]]
    given = fb.audit(t.y, fit.predict(t), sensitive_features=t.g, group_probabilities=chances)
    lazy = dd.from_pandas(t, npartitions=3)
    for data, passed in ((t.drop(columns=["a", "b"]), chances), (lazy, ["a", "b"])):
        result = fit.audit(data, group_probabilities=passed, rule="vote")
        assert result.difference(*PAIR) == pytest.approx(given.difference(*PAIR))
        assert result.verdict(LOOSE) == ("met" if known else "inconclusive")


@pytest.mark.parametrize("rule", ["posterior", "randomized"])
def test_the_other_rules_are_corrected_too(fit, rule):
    t = people(6000)
    truth = fit.audit(t.assign(g=t.truth), rule=rule).difference(*PAIR)
    found = fit.audit(t, group_probabilities=["a", "b"], rule=rule).difference(*PAIR)
    assert found.lower < truth.lower < truth.upper < found.upper
    # At least one row in 25 of every kind is known.
    assert found.upper - found.lower < 25**0.5 * (truth.upper - truth.lower)


def test_what_is_refused(fit):
    t = people(300)
    with pytest.raises(ParameterError, match=r"fb\.audit_scores"):
        fit.audit(t, group_probabilities=["a", "b"], with_scores=True)
    with pytest.raises(DataError, match="different indexes"):
        fit.audit(t, group_probabilities=t[["a", "b"]][::-1])
    with pytest.raises(DataError, match="in row 107"):
        fit.audit(t.assign(a=t.a.mask(t.index == 107, 1))[100:], group_probabilities=["a", "b"])
