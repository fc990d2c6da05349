"""Certificates of real fits: what the model reports to them, and the target on Adult."""

import numpy as np
import pytest
from scipy.special import logsumexp

import fairbayes as fb
from fairbayes.errors import CertificateError
from tests.audit.tables import random_table

TRAIN, TEST = random_table(2000), random_table(2000, seed=1)
WITHIN_5 = fb.FalsePositiveRateParity(max_gap=0.05)


def sample(formula="y ~ x", method="particles", draws=200, **options):
    options = {"loss": "zero_one", "learning_rate": 0.1, "standardize": False, **options}
    model = fb.Model(formula, TRAIN, sensitive="sex", **options)
    return model.sample(draws, method=method, cores=1, random_seed=0, progressbar=False)


@pytest.mark.parametrize("strength", [0, 0.3])
def test_k_hat_estimates_the_exact_divergence(strength):
    """With two coefficients the 0-1 posterior is a density on the circle."""
    angles = np.linspace(0, 2 * np.pi, 6000, endpoint=False)[:, None]
    positive = np.cos(angles) + np.sin(angles) * TRAIN.x.to_numpy() > 0
    women, men = (positive[:, (TRAIN.y == 0) & (TRAIN.sex == s)].mean(axis=1) for s in "FM")
    energy = (positive != TRAIN.y.to_numpy()).mean(axis=1) + strength * np.abs(women - men)
    log_q = -200 * energy - logsumexp(-200 * energy)
    exact = np.exp(log_q) @ log_q + np.log(len(angles))

    penalty = fb.Penalty(fb.FalsePositiveRateParity(), strength)
    model = fb.Model(
        "y ~ x",
        TRAIN,
        sensitive="sex",
        loss="zero_one",
        learning_rate=0.1,
        standardize=False,
        penalty=penalty,
    )
    found = [
        model.sample(300, method="particles", cores=1, random_seed=s, progressbar=False)
        .certify()
        .kl
        for s in range(10)
    ]
    assert np.mean(found) == pytest.approx(exact, abs=4.5 * np.std(found, ddof=1) / np.sqrt(10))


def test_what_was_built_on_the_certified_rows_is_refused_and_the_split_repairs_it():
    for fit, cause in [
        (sample(standardize=True), "means and scales"),
        (sample("y ~ x + region"), "region"),
        (sample("y ~ x + weight").project(WITHIN_5), "set or norm"),
    ]:
        with pytest.raises(CertificateError, match=cause):
            fit.certify()
        assert fit.certify(TEST).method == "holdout"

    split = sample("y ~ x + region", standardize=True, split=0.4, loss="logistic")
    split = split.project(WITHIN_5)
    found = split.certify()
    assert (found.n, found.notion) == (1200, WITHIN_5)
    assert "projected particles" in found.covers
    assert found.risk.lower < np.abs(split.vote_share(TEST) - TEST.y).mean() < found.risk.upper


def test_training_rows_are_refused_as_held_out():
    fit = sample(method="mcmc")
    for rows in (TRAIN, TRAIN.sample(frac=1, random_state=0), TRAIN[:300].reset_index(drop=True)):
        with pytest.raises(CertificateError, match="training rows"):
            fit.certify(rows)


def test_the_automatic_rate_of_the_zero_one_loss_is_not_tuned():
    found = sample(method="mcmc", learning_rate="auto").certify()
    assert found.kl == pytest.approx(fb.bounds.boltzmann_kl(2000 ** (2 / 3), 2000, 0.05 / 3))


def test_the_particle_certificate_on_adult_is_tight():
    scales = {
        "age": (40, 15),
        "capital_gain": (0, 10_000),
        "education_num": (10, 3),
        "hours_per_week": (40, 10),
    }
    model = fb.Model(
        f"income ~ {' + '.join(scales)}",
        fb.datasets.load_adult()[0],
        sensitive="sex",
        positive=">50K",
        loss="zero_one",
        standardize=scales,
    )
    found = model.sample(250, method="particles", random_seed=1, progressbar=False).certify()
    assert found.risk.upper - found.risk.estimate < 0.03
    assert found.gap.upper < 0.06
    assert not found.vacuous
