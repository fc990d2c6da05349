"""Files of every format open whole."""

import json
import shutil
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fairbayes as fb
from fairbayes._base.stacks import groups_of
from fairbayes._convex.convex_set import is_estimated
from fairbayes.errors import CertificateError
from tests.model.tables import draws_of
from tests.sources.test_version_2 import scores
from tests.storage.files import SAMPLES, TRAIN, VALIDATION, VERSION_1, VERSION_2, rewrite

EXPECTED = {
    f"{name}_{file.stem[-1]}.nc": results
    for file in sorted(SAMPLES.glob("expected_*.json"))
    for name, results in json.loads(file.read_text()).items()
}
CODE = {"scores_3.nc": {"scores": scores}}
FORMULAS = [
    *sorted(VERSION_1.glob("*.nc")),
    *(VERSION_2 / f"{name}.nc" for name in ("cutoff", "effects", "strata", "tweedie")),
    *(SAMPLES / name for name in EXPECTED if name not in CODE),
]


def test_version_1_files_from_both_stacks_still_give_their_results():
    train, expected = (pd.read_csv(VERSION_1 / name) for name in ("train.csv", "expected.csv"))
    classifier, regression = (
        fb.load(VERSION_1 / name, train) for name in ("classifier.nc", "regression.nc")
    )
    np.testing.assert_array_equal(classifier.vote_share(train[:12]), expected["vote_share"])
    np.testing.assert_allclose(regression.predict(train[:12]), expected["claims"], rtol=1e-10)
    assert classifier.convex_set.contains(draws_of(classifier)).all()
    # The gap stored in the file comes back only if the rows are split as they were then.
    rates = classifier.audit(rule="randomized").rate("selection_rate")["estimate"]
    assert np.ptp(rates) == pytest.approx(classifier.achieved["randomized"][0])
    assert fb.load(VERSION_1 / "regression.nc").audit(train[::-1]).training


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_gives_the_results_of_the_fit_that_was_saved(name):
    fit, expected = fb.load(SAMPLES / name, TRAIN, **CODE.get(name, {})), EXPECTED[name]
    np.testing.assert_array_equal(fit.vote_share(VALIDATION[:12]), expected["vote_share"])
    assert (fit.evidence and fit.evidence.table["bound"].tolist()) == expected["bounds"]
    if "certified_risk" in expected:
        assert fit.certify().risk.upper == pytest.approx(expected["certified_risk"])
    if fit.evidence:
        with pytest.raises(CertificateError, match="chosen on these rows"):
            fb.load(SAMPLES / name).certify(VALIDATION[::-1])


def test_a_sample_keeps_each_clause_of_its_policy():
    fit = fb.load(SAMPLES / "policy_3.nc")
    assert list(fit.evidence.notions) == [
        fb.DemographicParity(min_ratio=0.6, by="g"),
        fb.TruePositiveRateParity(max_gap=0.2, min_rate=0.5, by="h"),
    ]
    assert fit.evidence.table["by"].tolist() == ["g", "h", "h"]
    assert fit.evidence.rates["group"].tolist() == ["f", "m", "0", "1"]


def test_a_sample_keeps_its_design_and_still_knows_its_clusters():
    fit = fb.load(SAMPLES / "clusters_3.nc")
    assert fit.evidence.statement.startswith("800 validation rows in 400 clusters")
    others = TRAIN.assign(x=TRAIN["x"] + 0.123, g=TRAIN["g"].mask(TRAIN["h"] == 0))
    with pytest.raises(CertificateError, match="hold many of these 200 clusters"):
        fit.certify(others)


def test_the_sketches_in_a_sample_still_know_part_of_their_rows():
    fit = fb.load(SAMPLES / "cutoff_3.nc")
    with pytest.raises(CertificateError, match="are training rows"):
        fit.certify(TRAIN[10:].astype({"x": "float32"}))
    with pytest.raises(CertificateError, match=r"validation rows|chosen on these rows"):
        fit.certify(VALIDATION[100:])


@pytest.mark.parametrize("path", FORMULAS, ids=lambda path: path.name)
def test_every_array_comes_back_and_survives_another_save(path, tmp_path):
    fit = fb.load(path)
    fit.save(tmp_path / "again.nc")
    again = fb.load(tmp_path / "again.nc")
    assert (repr(again), repr(again.evidence)) == (repr(fit), repr(fit.evidence))
    assert again._state.projection is None or (
        again._state.projection.margins == fit._state.projection.margins
    )
    stored = groups_of(az.from_netcdf(path))
    stats = stored["sample_stats"]
    stored["sample_stats"] = stats.rename(energy="risk") if "energy" in stats else stats
    stored.pop("convex_sets", None)
    for loaded in (groups_of(fit.idata), groups_of(again.idata)):
        assert loaded.keys() == stored.keys()
        for name, dataset in stored.items():
            xr.testing.assert_allclose(loaded[name], dataset, rtol=1e-12)


@pytest.mark.parametrize("name", ["gap_2.nc", "ratio_2.nc"])
def test_an_old_fit_from_meet_keeps_its_margin_in_a_later_step(name):
    met = fb.load(SAMPLES / name, TRAIN)
    middle = np.median(draws_of(met)[:, 1])
    later = met.project(fb.ConvexSet(lambda t: [t[1] <= middle]), var_name="theta")
    assert not np.array_equal(draws_of(later), draws_of(met))
    before, after = (one.achieved.iloc[0] for one in (met, later))
    room = abs(before["tolerance"] - before["vote"])
    assert abs(after["tolerance"] - after["vote"]) > 0.9 * room > 0.05


def test_an_old_file_says_whether_rows_placed_a_users_set():
    borrowed = fb.load(SAMPLES / "borrowed_2.nc")
    assert "leave out the uncertainty of the set" in " ".join(repr(borrowed).split())
    own, _ = fb.load(SAMPLES / "ratio_2.nc")._state.projection.constraints
    assert not is_estimated(own)


def test_the_statistics_of_a_model_sampled_elsewhere_keep_their_meaning(tmp_path):
    path = Path(shutil.copy(VERSION_2 / "scores.nc", tmp_path))
    with h5py.File(path, "r+") as file:
        file["sample_stats/energy"], file["sample_stats/lp"] = np.ones((2, 12)), -np.ones((2, 12))
    names = ["sample_stats/energy", "sample_stats/lp"]
    rewrite(path, lambda stored: stored["arrays"].extend(names))
    idata = fb.load(path, scores=scores).idata
    assert idata["projection"]["moved"].any()
    means = {name: one.mean().item() for name, one in groups_of(idata)["sample_stats"].items()}
    assert means == {"energy": 1, "unprojected_lp": -1}
