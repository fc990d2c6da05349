"""Audits of a posterior's draws against whole score matrices and plain bootstraps."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fairbayes as fb
from fairbayes._audit.fitted import RULES
from fairbayes._base.rows import Groups, Rows
from fairbayes._fairness.linear import LinearSource
from fairbayes.errors import ParameterError
from tests.audit.tables import FPR, audit_draws, random_table, rows_of, some_draws

ZERO_ONE = fb.losses.ZeroOne()
TAIL_ERROR = np.sqrt(0.025 * 0.975 * (1 / 10_000 + 1 / 40_000))


class Softplus(fb.losses.Loss):
    def __call__(self, score, y):
        return (self.prediction(score) - y) ** 2

    def prediction(self, score):
        return np.logaddexp(0, score)


def decisions(rows, theta):
    return rows.scores(theta.reshape(-1, 2)) > 0


def test_the_vote_is_audited_like_any_predictions():
    rows, theta = rows_of(random_table(400)), some_draws(draws=2, spread=0.5)
    share = decisions(rows, theta).mean(axis=0)
    assert (share == 0.5).any()
    given = fb.audit(
        rows.y, share > 0.5, sensitive_features=np.array(["F", "M"])[rows.groups.codes]
    )
    ours = audit_draws(LinearSource(theta), rows, loss=ZERO_ONE, rule="vote")
    numbers = ["n", "estimate", "lower", "upper"]
    pd.testing.assert_frame_equal(ours.summary()[numbers], given.summary()[numbers])


def test_the_posterior_rule_mixes_a_beta_for_each_draw():
    rows, theta = rows_of(random_table(600)), some_draws()
    cell = (rows.y == 0) & (rows.groups.codes == 0)
    hits = decisions(rows, theta)[:, cell].sum(axis=1)
    mixture = stats.beta(hits + 0.5, cell.sum() - hits + 0.5)

    result = audit_draws(LinearSource(theta), rows, loss=ZERO_ONE)

    found = result.rate(FPR).loc["F"]
    assert found.estimate == pytest.approx(hits.mean() / cell.sum())
    assert mixture.cdf(found.lower).mean() == pytest.approx(0.025, abs=4 * TAIL_ERROR)
    assert mixture.cdf(found.upper).mean() == pytest.approx(0.975, abs=4 * TAIL_ERROR)
    stored = result.idata["posterior"][FPR].sel(group="F").to_numpy()
    assert stored.shape == theta.shape[:2]
    assert np.corrcoef(stored.ravel(), hits)[0, 1] > 0.8


@pytest.mark.parametrize(("n", "spread"), [(30, 0.3), (300, 0.3), (300, 30.0)])
def test_the_randomised_rule_is_a_bayesian_bootstrap_of_vote_shares(n, spread):
    rows, theta = rows_of(random_table(n)), some_draws(spread)
    shares = decisions(rows, theta).mean(axis=0)[(rows.y == 0) & (rows.groups.codes == 1)]
    weights = np.random.default_rng(1).dirichlet([0.5, 0.5, *np.ones(len(shares))], 40_000)
    bootstrap = weights @ [0, 1, *shares]

    found = (
        audit_draws(LinearSource(theta), rows, loss=ZERO_ONE, rule="randomized").rate(FPR).loc["M"]
    )

    assert found.estimate == pytest.approx(shares.mean())
    assert (bootstrap < found.lower).mean() == pytest.approx(0.025, abs=4 * TAIL_ERROR)
    assert (bootstrap > found.upper).mean() == pytest.approx(0.025, abs=4 * TAIL_ERROR)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("loss", [ZERO_ONE, fb.losses.Squared()])
def test_weights_are_repeated_rows(rule, loss):
    table = random_table(300)
    weighted = replace(rows_of(table), weights=table.weight.to_numpy(dtype=float))
    repeated = rows_of(table.loc[table.index.repeat(table.weight)])
    first, second = (
        audit_draws(LinearSource(some_draws()), rows, loss=loss, rule=rule)
        for rows in (weighted, repeated)
    )
    pd.testing.assert_frame_equal(first.summary(), second.summary())


def test_training_rows_are_labelled_everywhere_and_never_meet_a_tolerance():
    rows, lax = rows_of(random_table(2000)), fb.FalsePositiveRateParity(max_gap=0.5)
    assert audit_draws(LinearSource(some_draws()), rows, loss=ZERO_ONE).verdict(lax) == "met"
    result = audit_draws(LinearSource(some_draws()), rows, loss=ZERO_ONE, training=True)
    assert result.verdict(lax) == "inconclusive"
    assert "held-out" in result.verdict(lax).reason
    assert result.verdict(fb.FalsePositiveRateParity(max_gap=0.001)) == "violated"
    assert "training rows" in repr(result)
    assert set(result.summary().rows) == {"training"} == {result.rate(FPR).attrs["rows"]}
    assert result.idata["posterior"].attrs["rows"] == "training"


def policies(n, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(0, 2, n)
    X = np.column_stack([np.ones(n), rng.normal(0.3 * group, 0.5)])
    offset = np.log(rng.uniform(0.2, 2, n))
    y = rng.poisson(np.exp(X @ [-0.7, 1] + offset)).astype(float)
    return Rows(X, y, np.ones(n), Groups(group, ("a", "b")), offset)


@pytest.mark.parametrize("rule", RULES)
def test_poisson_means_are_rates_per_exposure_and_mean_deviances(rule):
    rows, theta, loss = policies(3000), some_draws(), fb.losses.Poisson()
    scores = rows.scores(theta.reshape(-1, 2))
    predicted = np.exp(scores).mean(axis=0)
    deviance = loss(np.log(predicted)[None] if rule == "vote" else scores, rows.y).mean(axis=0)
    table = pd.DataFrame(
        {"p": predicted, "e": np.exp(rows.offset), "l": deviance, "s": scores.mean(0) - rows.offset}
    )
    means = table.groupby(rows.groups.codes).mean()

    result = audit_draws(LinearSource(theta), rows, loss=loss, rule=rule)

    np.testing.assert_allclose(result.rate("mean_prediction").estimate, means.p / means.e)
    np.testing.assert_allclose(result.rate("mean_loss").estimate, means.l)
    np.testing.assert_allclose(result.rate("mean_score").estimate, means.s)


def test_a_users_link_is_inverted_for_the_loss_of_the_mean_prediction():
    rows, theta = replace(policies(200), offset=None), some_draws(1.0)
    predicted = np.logaddexp(0, rows.scores(theta.reshape(-1, 2))).mean(axis=0)
    expected = pd.Series((predicted - rows.y) ** 2).groupby(rows.groups.codes).mean()
    found = audit_draws(LinearSource(theta), rows, loss=Softplus(), rule="vote").rate("mean_loss")
    np.testing.assert_allclose(found.estimate, expected)


def test_a_rates_interval_agrees_with_scipys_bootstrap():
    rows, theta = policies(800), some_draws(spread=0.0, draws=1)
    first = rows.take(rows.groups.codes == 0)
    events, exposure = np.exp(first.scores(theta[0, 0])), np.exp(first.offset)
    peer = stats.bootstrap(
        (events, exposure),
        lambda a, e, axis: a.sum(axis) / e.sum(axis),
        paired=True,
        random_state=np.random.default_rng(0),
    )
    found = (
        audit_draws(LinearSource(theta), rows, loss=fb.losses.Poisson())
        .rate("mean_prediction")
        .loc["a"]
    )
    # Each side's quantile has a Monte Carlo error of 0.027 standard errors.
    tolerance = 4 * np.sqrt(2) * 0.027 * peer.standard_error
    assert (found.lower, found.upper) == pytest.approx(peer.confidence_interval, abs=tolerance)


def test_a_large_mean_does_not_swamp_a_small_spread():
    rows, loss = replace(policies(500), offset=None), fb.losses.Absolute()
    near, far = (
        audit_draws(LinearSource(some_draws() + np.array([shift, 0])), rows, loss=loss).rate(
            "mean_prediction"
        )
        for shift in (0, 1e8)
    )
    np.testing.assert_allclose(far.upper - 1e8, near.upper, atol=1e-5)


def test_a_regression_group_of_one_row_or_none_is_not_given_a_width():
    rows = replace(policies(50), offset=None)
    rows = replace(rows, groups=Groups(np.r_[1, np.zeros(49, int)], ("many", "one", "none")))
    result = audit_draws(LinearSource(some_draws()), rows, loss=fb.losses.Squared())
    found = result.rate("mean_loss")
    assert (found.lower["one"], found.upper["one"]) == (-np.inf, np.inf)
    assert found.loc["none"].drop("n").isna().all()
    assert "'none' has no rows" in result.undefined("mean_loss")["none"]
    assert result.verdict(fb.MeanPredictionParity(max_gap=9, exclude="none")) == "inconclusive"
    assert len(result.summary()) == 33


def test_regression_verdicts():
    result = audit_draws(LinearSource(some_draws(0.01)), policies(5000), loss=fb.losses.Poisson())
    assert result.gap("mean_prediction", measure="ratio").estimate == pytest.approx(0.74, abs=0.04)
    assert result.verdict(fb.MeanPredictionParity(min_ratio=0.6)) == "met"
    assert result.verdict(fb.MeanPredictionParity(min_ratio=0.9)) == "violated"
    assert result.verdict(fb.MeanScoreParity(0.4**2)) == "met"
    assert result.verdict(fb.MeanScoreParity(0.2**2)) == "violated"
    with pytest.raises(ParameterError, match="of a regression"):
        result.verdict(fb.DemographicParity(max_gap=0.1))
