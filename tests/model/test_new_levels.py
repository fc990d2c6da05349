"""Levels that training never saw, or saw in another form, in what a fit gives."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import expit

import fairbayes as fb
from fairbayes.errors import DataWarning
from tests.model.tables import draws_of, fit_of

CODES = np.array([f"{number:03}" for number in range(11, 31)])
EFFECTS = stats.norm.ppf(np.linspace(0.03, 0.97, 20))


def branches(n, seed):
    """Men are mostly in the branches with high effects, which make the whole gap."""
    rng = np.random.default_rng(seed)
    branch, x = rng.integers(20, size=n), rng.normal(size=n)
    is_man = rng.random(n) < np.where(branch >= 10, 0.85, 0.15)
    is_yes = x + 1.5 * EFFECTS[branch] + rng.logistic(size=n) > 0
    counts = rng.poisson(np.exp(0.3 * x + EFFECTS[branch]))
    labels = {"y": np.where(is_yes, "yes", "no"), "group": np.where(is_man, "m", "f")}
    return pd.DataFrame({**labels, "x": x, "count": counts, "branch": CODES[branch]})


TRAIN, TEST = branches(1500, 0), branches(1000, 1)
FEW = TEST[:40].assign(branch=lambda t: t["branch"].where(t.index >= 4, "elsewhere"))


@pytest.fixture(scope="module")
def fit():
    return fit_of("y ~ x + (x|branch)", TRAIN)


def normals(fit, row):
    """Under each draw, the mean and standard deviation of the score of a row of a new level."""
    posterior, common = fit.idata["posterior"], draws_of(fit, "coefficients")
    slope = posterior.get("x|branch_sigma", 0)
    deviations = np.hypot(posterior["1|branch_sigma"], row.x * slope).to_numpy().ravel()
    return common[:, 0] + common[:, 1] * row.x, deviations


def test_codes_that_lose_their_zeros_in_a_file_keep_the_verdict(fit, tmp_path):
    TEST.astype({"branch": int}).to_csv(tmp_path / "new.csv", index=False)
    np.testing.assert_array_equal(fit.predict(tmp_path / "new.csv"), fit.predict(TEST))
    audit = fit.audit(tmp_path / "new.csv", rule="vote")
    assert audit.verdict(fb.DemographicParity(max_gap=0.1)) == "violated"


def test_a_new_levels_probability_and_interval_are_over_its_unknown_effects(fit):
    table = fit.predict_proba(FEW, prob=0.9)
    np.testing.assert_allclose(fit.predict_proba(FEW), table["estimate"], rtol=1e-12)
    pd.testing.assert_frame_equal(table[4:], fit.predict_proba(FEW[4:], prob=0.9), rtol=1e-12)
    for row in FEW[:4].itertuples():
        centres, deviations = normals(fit, row)
        means = integrate.quad_vec(
            lambda z, m=centres, s=deviations: expit(m + s * z) * stats.norm.pdf(z), -9, 9
        )[0]
        estimate, *ends = table.loc[row.Index]
        assert estimate == pytest.approx(means.mean(), abs=1e-5)
        below = [
            stats.norm.cdf(stats.logistic.ppf(end), centres, deviations).mean() for end in ends
        ]
        assert below == pytest.approx([0.05, 0.95], abs=1e-5)


def test_new_levels_are_calibrated(fit):
    rows = branches(4000, 2).query("x > 1")
    with pytest.warns(DataWarning, match="new to the model"):
        chances = fit.predict_proba(rows.assign(branch="elsewhere"))
    observed = rows["y"] == "yes"
    assert abs(chances.mean() - observed.mean()) < 3 * stats.sem(observed)


def test_an_audit_is_of_those_probabilities(fit):
    audited = fit.audit(FEW).rate("mean_score")["estimate"]
    expected = pd.Series(fit.predict_proba(FEW)).groupby(FEW["group"]).mean()
    np.testing.assert_allclose(audited, expected, rtol=1e-9)


def test_a_new_levels_count_is_its_lognormal_mean_and_so_is_its_audit(tmp_path):
    fit = fit_of("count ~ x + (1|branch)", TRAIN, loss="poisson", positive=None)
    fit.save(tmp_path / "fit.nc")
    predictions = fb.load(tmp_path / "fit.nc").predict(FEW)
    for row in FEW[:4].itertuples():
        centres, deviations = normals(fit, row)
        expected = np.exp(centres + deviations**2 / 2).mean()
        assert predictions[row.Index] == pytest.approx(expected, rel=1e-6)
    audited = fit.audit(FEW).rate("mean_prediction")["estimate"]
    np.testing.assert_allclose(audited, pd.Series(predictions).groupby(FEW["group"]).mean())


def test_tables_hold_the_count_of_new_levels(fit):
    assert fit.predict_proba(FEW, prob=0.9).attrs["new_levels"] == {"branch": 4}
    assert fit.explain(FEW, prob=None).attrs["new_levels"] == {"branch": 4}
    assert fit.scores(FEW).attrs == {"new_levels[branch]": 4}
    assert fit.scores(TEST[:5]).attrs == {"new_levels[branch]": 0}


@pytest.mark.parametrize("output", ["predict", "vote_share", "predict_proba", "scores", "explain"])
def test_every_output_warns_at_the_users_line_if_they_are_many(fit, output):
    most = FEW.assign(branch=FEW["branch"].where(FEW.index >= 30, "elsewhere"))
    with pytest.warns(DataWarning, match="'branch' in 30 of 40 rows") as caught:
        getattr(fit, output)(most)
    assert [one.filename for one in caught] == [__file__]


def test_dask_gives_the_same_and_warns_when_it_is_computed(fit):
    lazy = fit.predict_proba(dd.from_pandas(FEW, npartitions=8), prob=0.9)
    with pytest.warns(DataWarning, match="'branch' in 4 of 5 rows"):
        np.testing.assert_allclose(lazy.compute(), fit.predict_proba(FEW, prob=0.9), rtol=1e-12)
