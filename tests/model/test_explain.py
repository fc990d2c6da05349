"""Reasons, against the fit's own scores and coefficients."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes import errors
from fairbayes._fitted import intervals
from tests.model.tables import draws_of, fit_of, people, policies
from tests.sources import people as elsewhere

TRAIN, NEW = people(), people(40, 1).set_axis(range(100, 140))
ENDS = ["estimate", "lower", "upper"]


def mean_scores(fit, table):
    return fit.scores(table).mean(("chain", "draw")).to_numpy()


def totals(table):
    return table.groupby(level=0)["estimate"].sum()


def assert_is_its_coefficient(found, coefficient):
    """The contribution of x is its distance from the mean, times its coefficient."""
    expected = np.outer(NEW.x - TRAIN.x.mean(), coefficient)
    expected[:, 1:] = np.sort(expected[:, 1:])
    np.testing.assert_allclose(found.query("term == 'x'")[ENDS], expected)


def test_the_terms_add_up_and_have_the_draws_intervals(fit):
    found = fit.explain(NEW, prob=0.8)
    assert found["term"].tolist() == ["x", "z", "job"] * 40
    assert found.index.equals(NEW.index.repeat(3))
    expected = mean_scores(fit, NEW) - mean_scores(fit, TRAIN).mean()
    np.testing.assert_allclose(totals(found), expected)
    assert_is_its_coefficient(found, fit.intervals(0.8).loc["x"])
    levels = pd.get_dummies(NEW.job).iloc[:, 1:] - pd.get_dummies(TRAIN.job).iloc[:, 1:].mean()
    job = draws_of(fit, "coefficients")[:, 3:] @ levels.to_numpy(float).T
    ends = found.query("term == 'job'")[["lower", "upper"]]
    np.testing.assert_allclose(ends.T, np.quantile(job, [0.1, 0.9], axis=0))
    moved = fit.with_cutoff(probability=0.2).explain(NEW, prob=None)
    pd.testing.assert_frame_equal(moved, found[["term", "estimate"]])


def test_a_reference_is_weighted_and_an_exposure_is_no_reason():
    table = policies(300).assign(w=np.arange(300) % 3)
    options = {"loss": "poisson", "positive": None, "exposure": "years", "weights": "w"}
    fit = fit_of("claims ~ x * z + (1|job)", table, split=0.3, **options)
    new, scores = NEW.assign(job=NEW.job.replace("smith", "pilot")), mean_scores(fit, table)
    cases = [
        (None, np.average(scores, weights=table.w)),
        (table, np.average(scores, weights=table.w)),
        (dd.from_pandas(table.sort_values("w", ignore_index=True), 4), scores @ table.w / 300),
        (table[["x", "z", "job"]][:7], scores[:7].mean()),
    ]
    for reference, level in cases:
        found = fit.explain(new, reference=reference)
        assert found["term"][:4].tolist() == ["x", "z", "x:z", "1|job"]
        np.testing.assert_allclose(totals(found), mean_scores(fit, new) - level)
    assert np.abs(fit.explain(NEW[:1], reference=NEW[:1])[ENDS].to_numpy()).max() < 1e-12


def test_after_projection_they_share_one_bootstrap_with_the_coefficients(fit, monkeypatch):
    fair = fit.project(fb.MeanScoreParity(c=0.01))
    found = fair.explain(NEW, progressbar=False)
    monkeypatch.setattr(intervals, "_replicate", lambda *_: pytest.fail("it ran again"))
    coefficient = fair.intervals().loc["x"]
    assert_is_its_coefficient(found, coefficient)
    own = np.quantile(draws_of(fair, "coefficients")[:, 1], [0.025, 0.975])
    assert coefficient["upper"] - coefficient["lower"] > 1.5 * np.ptp(own)


def test_a_saved_fit_keeps_its_reference_but_cannot_repeat_a_projection(fair, tmp_path):
    fair.save(tmp_path / "fit.nc")
    fb.load(tmp_path / "fit.nc").save(tmp_path / "again.nc")
    with pytest.warns(errors.DataWarning, match="intervals are NaN.*training rows"):
        found = fb.load(tmp_path / "again.nc").explain(NEW)
    pd.testing.assert_frame_equal(found[["term", "estimate"]], fair.explain(NEW, prob=None))
    assert found[["lower", "upper"]].isna().all(axis=None)


def test_a_file_without_means_needs_a_reference():
    old = fb.load(Path(__file__).with_name("version_2") / "cutoff.nc")
    with pytest.raises(errors.TrainingDataError, match="reference="):
        old.explain(NEW, prob=None)
    scores = mean_scores(old, NEW)
    found = old.explain(NEW, reference=NEW, prob=None)
    np.testing.assert_allclose(totals(found), scores - scores.mean())


def test_a_dask_table_gives_the_same_lazily(fit):
    table = dd.from_pandas(NEW.assign(at=NEW.index), npartitions=4)
    found = fit.explain(table[table["at"] >= 115])
    assert isinstance(found, dd.DataFrame) and len(found) == 75
    pd.testing.assert_frame_equal(found.compute(), fit.explain(NEW.loc[115:]), check_dtype=False)


def test_refusals(fit):
    scores = elsewhere.network(*elsewhere.network_draws(5))
    with pytest.raises(errors.ParameterError, match="has no terms"):
        fb.from_scores(scores, elsewhere.TRAIN, **elsewhere.NAMES).explain(elsewhere.TEST)
    with pytest.raises(errors.DataError, match="no usable rows"):
        fit.explain(NEW, reference=NEW[:0])
    with pytest.raises(errors.DataError, match="'z'"):
        fit.explain(NEW, reference=NEW.drop(columns="z"))
    with pytest.raises(errors.ParameterError, match="prob is 95"):
        fit.explain(NEW, prob=95)
