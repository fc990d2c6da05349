"""Each route's arithmetic against SciPy and the public formulas, and each refusal."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp, rel_entr

import fairbayes as fb
from fairbayes import bounds, losses
from fairbayes._base.rows import Groups
from fairbayes._certify.routes import certify
from fairbayes._certify.subject import Subject
from fairbayes._fairness.linear import LinearSource
from fairbayes._fairness.pairwise import melded
from fairbayes._fairness.tolerance import Gap
from fairbayes.errors import CertificateError, ConvergenceWarning, TrainingDataError
from tests.audit.tables import random_table, rows_of, some_draws

ROWS, NEW = rows_of(random_table(4000)), rows_of(random_table(3000, seed=1))
THETA = some_draws()
CHAINS = Subject(source=LinearSource(THETA), loss=losses.ZeroOne(), learning_rate=0.02, fitted=ROWS)
PARTICLES = replace(CHAINS, log_evidence=np.array([-30.0, -32.0]), energy=np.full((2, 200), 0.3))
FPR_PARITY = fb.FalsePositiveRateParity()


class Clipped(losses.Loss):
    upper_bound = 2.0

    def __call__(self, score, y):
        return np.minimum(np.abs(y - score), 2)


class Sigmoid(losses.Loss):
    task = "classification"
    upper_bound = 1.0

    def __call__(self, score, y):
        return expit((1 - 2 * y) * score)


def shares(rows):
    return (rows.scores(THETA.reshape(-1, 2)) > 0).mean(axis=0)


def cell(rows, group, y=0):
    return (rows.groups.codes == group) & (rows.y == y)


def sizes(rows, outcomes=(0,)):
    return [cell(rows, group, y).sum() for y in outcomes for group in (0, 1)]


def chernoff(mean, n, tail):
    def excess(p):
        return n * (rel_entr(mean, p) + rel_entr(1 - mean, 1 - p)) + np.log(tail)

    return optimize.brentq(excess, 1e-9, mean), optimize.brentq(excess, mean, 1 - 1e-9)


def test_the_vote_on_held_out_rows_is_clopper_pearson_with_delta_split_over_the_tails():
    found, vote = certify(CHAINS, NEW, delta=0.06), shares(NEW) > 0.5

    def exact(hits, alpha=0.06 / 3):
        return stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(1 - alpha)

    women, men = ((vote[cell(NEW, group)].sum(), cell(NEW, group).sum()) for group in (0, 1))
    assert (found.method, found.rule, found.delta, found.vacuous) == (
        "holdout",
        "vote",
        0.06,
        False,
    )
    assert found.risk == pytest.approx(((vote != NEW.y).mean(), *exact(vote != NEW.y)))
    first = found.rates.iloc[0]
    assert (first.lower, first.upper) == pytest.approx(exact(vote[cell(NEW, 0)], 0.06 / 3 / 2))
    least, most = -melded(*women, *men, Gap(1), 0.002), melded(*men, *women, Gap(1), 0.016)
    assert found.gap[1:] == pytest.approx((least, most))
    assert "majority vote of the 400 stored draws" in found.covers


def test_the_randomised_rule_on_held_out_rows_inverts_kl():
    found = certify(CHAINS, NEW, fb.EqualizedOdds(), rule="randomized", n_candidates=4)
    error, tail = np.abs(shares(NEW) - NEW.y).mean(), 0.05 / 4 / 6
    assert found.risk == pytest.approx((error, *chernoff(error, len(NEW), tail)))
    members = cell(NEW, 1, y=1)
    last = found.rates.iloc[-1]
    expected = chernoff(shares(NEW)[members].mean(), members.sum(), tail / 4)
    assert (last.lower, last.upper) == pytest.approx(expected)
    assert found.gap.estimate == found.rates.groupby("metric").estimate.agg(np.ptp).max()


@pytest.mark.parametrize("kind", [losses.ZeroOne, losses.Logistic])
def test_unequal_costs_are_rescaled_to_the_unit_interval(kind):
    loss = kind(false_negative_cost=5)
    found = certify(replace(CHAINS, loss=loss), NEW)
    cost = np.where(NEW.y > 0, 5, 1) @ ((shares(NEW) > 0.5) != NEW.y) / len(NEW)
    assert found.risk == pytest.approx(
        (cost, *5 * np.array(chernoff(cost / 5, len(NEW), 0.05 / 6)))
    )


def test_theorem_2_shares_its_event_with_the_risk():
    found = certify(CHAINS)
    kl = bounds.boltzmann_kl(80, 4000, 0.05 / 3)
    error = np.abs(shares(ROWS) - ROWS.y).mean()
    assert (found.method, found.rule, found.gamma) == ("boltzmann", "randomized", 80)
    assert found.kl == pytest.approx(kl)
    assert found.risk == pytest.approx((error, *bounds.kl_interval(error, kl, 4000, 0.05 / 3)))
    theorem_3 = bounds.gap_deviation(kl, sizes(ROWS), 0.05 / 3)
    assert 0.9 * theorem_3 < found.gap.upper - found.gap.estimate <= theorem_3
    assert "MCMC" in repr(found)


def test_theorem_4_rescales_a_loss_and_pays_for_every_cell():
    penalty = fb.Penalty(fb.EqualizedOdds(), 0.6, measure="mean_deviation")
    subject = replace(CHAINS, loss=losses.ZeroOne(false_positive_cost=3), penalty=penalty)
    found = certify(subject, None, fb.DemographicParity())
    expected = bounds.fair_prior_kl(240, 0.2, 4000, sizes(ROWS, (0, 1)), 0.05 / 7, cell_weight=0.25)
    assert found.kl == pytest.approx(expected)

    charged = certify(subject, None, penalty)
    spreads = charged.rates.groupby("metric").estimate.agg(np.ptp)
    assert charged.gap.estimate == pytest.approx(spreads.mean() / 2)
    assert certify(subject).notion == fb.EqualizedOdds()


def test_events_are_not_shared_with_another_loss_or_with_projected_draws():
    assert certify(replace(CHAINS, loss=Sigmoid())).kl == bounds.boltzmann_kl(80, 4000, 0.05 / 4)
    projected = replace(CHAINS, penalty=fb.Penalty(FPR_PARITY, 1), constraints=(FPR_PARITY,))
    expected = bounds.fair_prior_kl(80, 1, 4000, sizes(ROWS), 0.05 / 6)
    assert certify(projected).kl == pytest.approx(expected)


def test_a_tuned_rate_pays_for_every_whole_gamma():
    found = certify(replace(CHAINS, rate_tuned=True), n_candidates=5)
    assert found.kl == pytest.approx(bounds.boltzmann_kl(80, 4000, 0.05 / 5 / 3 / (80 * 81)))


def test_theorem_2_bounds_the_true_divergence_of_an_exact_posterior():
    """Threshold classifiers on a grid: the posterior, the prior and their KL are plain sums."""
    rng, n, gamma = np.random.default_rng(0), 200, 150
    cuts = np.linspace(-2, 3, 200)
    risk = (stats.norm.sf(cuts) + stats.norm.cdf(cuts - 1)) / 2
    log_p = -gamma * risk - logsumexp(-gamma * risk)
    divergences = []
    for _ in range(200):
        y = rng.integers(0, 2, n)
        errors = ((y + rng.normal(size=n) > cuts[:, None]) != y).mean(axis=1)
        log_q = -gamma * errors - logsumexp(-gamma * errors)
        divergences.append(np.exp(log_q) @ (log_q - log_p))
    assert 0.5 < max(divergences) < bounds.boltzmann_kl(gamma, n, 0.05)


def test_particles_use_the_mean_k_hat_of_the_runs_whatever_the_loss_and_rate():
    found = certify(replace(PARTICLES, loss=losses.Logistic(), rate_tuned=True))
    error = np.abs(shares(ROWS) - ROWS.y).mean()
    assert (found.method, found.n) == ("particles", 4000)
    assert found.kl == pytest.approx(31 - 80 * 0.3)
    assert found.risk == pytest.approx((error, *bounds.kl_interval(error, 7, 4000, 0.05 / 3)))
    assert "400 stored particles" in found.covers


def test_a_bounded_regression_loss_is_certified_and_held_to_its_bound():
    found = certify(replace(CHAINS, loss=Clipped()), NEW)
    mean = Clipped()(NEW.scores(THETA.mean(axis=(0, 1))), NEW.y).mean()
    assert found.risk == pytest.approx((mean, *2 * np.array(chernoff(mean / 2, len(NEW), 0.025))))
    assert np.isnan(found.gap).all()
    assert "Clipped" in repr(found)
    boastful = Clipped()
    boastful.upper_bound = 1.0
    with pytest.raises(CertificateError, match=r"declares values in \[0, 1\]"):
        certify(replace(CHAINS, loss=boastful), NEW)


def test_vacuous_certificates_say_so():
    at_rate_one = certify(replace(CHAINS, learning_rate=1.0))
    assert at_rate_one.vacuous
    assert "Certificate (vacuous)" in repr(at_rate_one)
    assert certify(CHAINS, NEW.take(slice(12))).vacuous
    assert not certify(CHAINS).vacuous


def test_a_cell_without_rows_may_hold_any_rate():
    rows = replace(NEW, groups=Groups(NEW.groups.codes, ("F", "M", "X")))
    found = certify(CHAINS, rows)
    assert np.isnan(found.gap.estimate)
    assert found.gap.upper > 0.75
    assert found.vacuous
    assert "'X' has no rows" in repr(found)
    without = certify(CHAINS, rows, fb.FalsePositiveRateParity(exclude="X"))
    assert without.gap == certify(CHAINS, NEW).gap


def test_chains_that_did_not_converge_warn_but_particles_need_not_converge():
    with pytest.warns(ConvergenceWarning, match="particles"):
        assert "did not converge" in repr(certify(replace(CHAINS, converged=False)))
    assert "converge" not in repr(certify(replace(PARTICLES, converged=False)))


@pytest.mark.parametrize(
    ("subject", "options", "cause", "alternative"),
    [
        (replace(PARTICLES, learned_map=True), {}, "set or norm was built", "split="),
        (replace(CHAINS, learned_map=True), {}, "set or norm was built", "held-out"),
        (replace(PARTICLES, learned_features=("the scaling of 'x'",)), {}, "scaling", "fixed"),
        (replace(CHAINS, loss=losses.Logistic()), {}, "bounded training loss", "particles"),
        (replace(CHAINS, loss=losses.Squared()), {"held_out": NEW}, "bounded loss", "audit"),
        (replace(CHAINS, rate_tuned=True), {}, "tuned", "n_candidates="),
        (replace(CHAINS, proper_prior=False), {}, "integrates to 1", "held-out"),
        (CHAINS, {"method": "particles"}, "Markov chains", 'method="particles"'),
        (CHAINS, {"method": "holdout"}, "never saw", "fit.certify(test)"),
        (CHAINS, {"method": "boltzmann", "held_out": NEW}, "takes no data", "holdout"),
        (CHAINS, {"rule": "vote"}, "nothing about the vote", "held-out"),
        (CHAINS, {"rule": "posterior", "held_out": NEW}, "one unknown draw", "audit"),
        (CHAINS, {"notion": fb.MeanScoreParity(0.1)}, "does not name", "FalsePositive"),
        (CHAINS, {"held_out": replace(NEW, weights=NEW.weights / 2)}, "whole numbers", "held-out"),
    ],
)
def test_an_invalid_request_is_refused_with_the_valid_alternative(
    subject, options, cause, alternative
):
    with pytest.raises(CertificateError, match=cause) as refusal:
        certify(subject, **options)
    assert alternative in str(refusal.value)


def test_without_its_training_rows_a_fit_can_only_be_certified_on_new_ones():
    loaded = replace(CHAINS, fitted=None)
    assert certify(loaded, NEW).risk == certify(CHAINS, NEW).risk
    with pytest.raises(TrainingDataError, match="data=train"):
        certify(loaded)
