"""A verdict under other priors and learning rates, against models that are made with those."""

import numpy as np
import pymc as pm
import pytest

import fairbayes as fb
from fairbayes.errors import ParameterError, TrainingDataError
from tests.model.tables import model_of, people

TRAIN, TEST = people(300, seed=21), people(4000, seed=22)
PARITY = fb.DemographicParity(max_gap=0.17)
QUIET = {"random_seed": 1, "progressbar": False}


def fitted(power=1.0, rate=1.0, sd=0.012):
    """Every prior is named, so that its power can be written out."""
    laws = {"Intercept": (-1, 2), "x": (0, sd), "z": (0, 1)}
    priors = {name: pm.Normal.dist(mean, own / power**0.5) for name, (mean, own) in laws.items()}
    return model_of("y ~ x + z", TRAIN, priors=priors, learning_rate=rate).sample(**QUIET)


@pytest.mark.parametrize("sd", [0.012, 0.05])
def test_each_setting_agrees_with_sampling_that_model(sd):
    table = fitted(sd=sd).sensitivity(PARITY, TEST, progressbar=False)
    assert set(table.method[1:]) >= {"sampled again" if sd < 0.02 else "reweighted"}
    assert (table.pareto_k[table.method == "reweighted"] <= 0.7).all()
    assert table.attrs["survives"] == (table.verdict.nunique() == 1)
    for row in table.itertuples():
        verdict = fitted(row.prior_power, row.learning_rate, sd).audit(TEST).verdict(PARITY)
        [known] = verdict.table.itertuples()
        # A converged fit has at least 400 effective draws, and a tail's quantile thrice the error.
        error = (known.upper - known.lower) / 3.92 / 400**0.5
        assert abs(row.estimate - known.estimate) < 4 * error
        assert max(abs(row.lower - known.lower), abs(row.upper - known.upper)) < 12 * error
        assert abs(row.probability - verdict.probability) < 4 * 0.5 / 400**0.5
    # The control: under the tight prior, the settings lie further apart than that.
    assert sd > 0.02 or np.diff(np.sort(table.estimate[:3])).min() > 8 * error


def test_a_projected_fit_is_projected_again_for_each_clause():
    policy = [fb.DemographicParity(max_gap=0.08), fb.TruePositiveRateParity(max_gap=0.2)]
    fair = fitted(sd=0.05).project(policy)
    table = fair.sensitivity(policy, rule="vote", progressbar=False)
    assert len(table) == 10 and (table.estimate <= table.tolerance).all()
    own = fair.audit(rule="vote").verdict(policy).table
    np.testing.assert_allclose(table.loc["as fitted", "estimate"], own.estimate)
    assert table.estimate.nunique() > 2 and set(table.verdict) == {"inconclusive"}


def test_a_saved_fit_needs_its_rows_and_a_prior_that_it_kept(tmp_path):
    fit, path = fitted(), tmp_path / "fit.nc"
    fit.save(path)
    with pytest.raises(TrainingDataError):
        fb.load(path).sensitivity(PARITY, TEST)
    ours, theirs = (
        one.sensitivity(PARITY, TEST[:500], progressbar=False)
        for one in (fit, fb.load(path, data=TRAIN))
    )
    np.testing.assert_allclose(ours.estimate, theirs.estimate)
    model_of("y ~ x", TRAIN, prior=pm.Laplace.dist(0, 1)).sample(400, **QUIET).save(path)
    with pytest.raises(ParameterError, match="keeps only a normal one"):
        fb.load(path, data=TRAIN).sensitivity(PARITY, TEST)
