"""Saved fits: what comes back, what is left out, and what is refused."""

import subprocess
import sys

import arviz as az
import cvxpy as cp
import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import fairbayes as fb
from fairbayes._base.stacks import groups_of
from fairbayes.errors import (
    CertificateError,
    ConstraintError,
    FileFormatError,
    ParameterError,
    TrainingDataError,
)
from tests.model.tables import QUICK, draws_of, fit_of, model_of, people, policies

TRAIN, NEW = people(), people(300, seed=1)
NOTION = fb.DemographicParity(max_gap=0.15)


@pytest.fixture(scope="module")
def fit():
    return fit_of()


@pytest.fixture(scope="module")
def fair(fit):
    return fit.project(fb.FalsePositiveRateParity(max_gap=0.03))


@pytest.fixture
def path(fair, tmp_path):
    fair.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def reloaded(fit, folder, *args, **options):
    fit.save(folder / "other.nc")
    return fb.load(folder / "other.nc", *args, **options)


def test_a_new_process_predicts_and_audits_the_same_without_pymc(fair, path, tmp_path):
    NEW.to_parquet(tmp_path / "new.parquet")
    code = (
        "import sys, fairbayes as fb; fit = fb.load('fit.nc');"
        "print(fit.vote_share('new.parquet').tolist());"
        "print(fit.audit('new.parquet').summary().to_csv(), 'pymc' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    expected = f"{fair.vote_share(NEW).tolist()}\n{fair.audit(NEW).summary().to_csv()} False\n"
    assert run.stdout == expected, run.stderr


def test_arviz_opens_the_file_as_it_is(fair, path):
    stored, loaded = groups_of(az.from_netcdf(path)), groups_of(fb.load(path).idata)
    for name, dataset in groups_of(fair.idata).items():
        xr.testing.assert_equal(stored[name], dataset)
        xr.testing.assert_identical(loaded[name], dataset)


def test_no_name_that_arviz_reserves_has_another_meaning(fair):
    # The sample_stats of ArviZ's schema. None is true of our samplers, which keep no momenta.
    reserved = {
        *("lp", "energy", "energy_error", "max_energy_error", "diverging", "acceptance_rate"),
        *("step_size", "step_size_nom", "tree_depth", "n_steps", "int_time", "inv_metric"),
    }
    for idata in (fair.idata, fair.audit(NEW).idata):
        for dataset in groups_of(idata).values():
            assert not reserved & set(dataset.variables)
            assert not {"sample", "pred_id"} & set(dataset.dims)
            assert all(one.dims[:2] == ("chain", "draw") for one in dataset.values())


def test_only_the_newest_format_is_written(fit, tmp_path):
    fit.save(tmp_path / "plain.nc")
    with h5py.File(tmp_path / "plain.nc") as file:
        assert file.attrs["fairbayes_format"] == 3


def test_the_file_holds_no_training_rows(fit, path, tmp_path):
    content = path.read_bytes()
    values = np.r_[TRAIN.x, TRAIN.z, fit.design(TRAIN).x]
    assert not any(value.tobytes() in content for value in values[::20])
    fit_of(data=people(4000)).save(tmp_path / "large.nc")
    fit.save(tmp_path / "small.nc")
    assert (
        abs((tmp_path / "large.nc").stat().st_size - (tmp_path / "small.nc").stat().st_size) < 999
    )


def test_what_needs_the_rows_asks_for_them_and_checks_them(fair, path):
    bare = fb.load(path)
    for call in (bare.audit, lambda: bare.project(NOTION), lambda: bare.frontier(NOTION, [0.1])):
        with pytest.raises(TrainingDataError, match="data=train"):
            call()
    assert bare.audit(TRAIN[::-1]).training and not bare.audit(NEW).training
    with pytest.raises(CertificateError, match="training rows"):
        bare.certify(TRAIN[::-1])
    whole = fb.load(path, TRAIN)
    np.testing.assert_array_equal(draws_of(whole.project(NOTION)), draws_of(fair.project(NOTION)))
    assert repr(whole) == repr(fair) and whole.audit(TRAIN[:50]).training
    assert fb.load(path, TRAIN[::-1]).audit().n == len(TRAIN)
    edited = TRAIN.assign(z=TRAIN.z.where(TRAIN.index != 5, 0))
    for data, words in (
        (NEW, "300 usable"),
        (edited, "values differ"),
        (TRAIN[["x"]], "no column"),
    ):
        with pytest.raises(TrainingDataError, match=words):
            fb.load(path, data)


def test_particles_with_a_split_and_a_penalty_certify_the_same(tmp_path):
    loss = fb.losses.ZeroOne(false_negative_cost=2)
    penalty = fb.Penalty(fb.DemographicParity(), 0.1)
    model = model_of("y ~ x + z", loss=loss, learning_rate=0.05, penalty=penalty, split=0.3)
    fit = model.sample(method="particles", random_seed=1, **QUICK)
    loaded = reloaded(fit, tmp_path, TRAIN)
    assert loaded.loss == loss
    assert repr(loaded.project(NOTION).certify()) == repr(fit.project(NOTION).certify())
    with pytest.raises(TrainingDataError, match="order"):
        reloaded(fit, tmp_path, TRAIN[::-1])


def test_polyhedra_come_back_and_curved_sets_as_descriptions(fit, tmp_path):
    floor = fb.ConvexSet(lambda b: [b[1] >= 0.13])
    ball = fb.ConvexSet(lambda t: [cp.norm(t) <= 100], description="a ball")
    flat = fit.project(floor, var_name="coefficients")
    loaded = reloaded(flat, tmp_path)
    np.testing.assert_array_equal(loaded.convex_set.faces[0], flat.convex_set.faces[0])
    again = loaded.project(fb.ConvexSet(lambda t: [t[2] <= 0.5]), var_name="theta")
    assert draws_of(again, "coefficients")[:, 1].min() >= 0.13 - 1e-9
    curved = reloaded(reloaded(fit.project(ball, var_name="theta"), tmp_path), tmp_path)
    assert "a ball" in repr(curved)
    with pytest.raises(ConstraintError, match="only the description"):
        curved.project(floor, var_name="theta")


class Gamma(fb.losses.Loss):
    def __call__(self, score, y):
        return score + y * np.exp(-score)

    def prediction(self, score):
        return np.exp(score)


def test_a_users_own_loss_and_prior_are_stored_as_descriptions(tmp_path):
    options = dict(positive=None, loss=Gamma(), prior=pm.Normal.dist(0, 3), learning_rate=0.5)
    fit = fit_of("size ~ z", people(100), **options)
    bare = reloaded(fit, tmp_path)
    assert "Gamma()" in repr(bare) and "Normal(0, 3)" in repr(bare)
    with pytest.raises(ParameterError, match="loss="):
        bare.predict(NEW)
    np.testing.assert_array_equal(
        reloaded(bare, tmp_path, loss=Gamma()).predict(NEW), fit.predict(NEW)
    )
    with pytest.raises(ParameterError, match="made with Gamma"):
        reloaded(fit, tmp_path, loss=fb.losses.Poisson())


def test_a_failed_save_leaves_the_earlier_file(fit, path, monkeypatch):
    before = path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(FileFormatError, match="No space left"):
        fit.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
    for wrong in (path.parent, path.parent / "absent" / "fit.nc"):
        with pytest.raises(ParameterError):
            fit.save(wrong)


def test_a_folder_that_cannot_be_written_keeps_the_earlier_file(fit, path, monkeypatch):
    before = path.read_bytes()
    # The superuser may write anywhere, so a folder's mode would not do.
    monkeypatch.setattr("os.access", lambda *_, **__: False)
    with pytest.raises(ParameterError, match="read-only"):
        fit.save(path)
    assert path.read_bytes() == before


def test_a_fit_that_meets_a_full_disk_can_be_saved_elsewhere(path, tmp_path):
    code = """
import gc, resource, fairbayes as fb
fit = fb.load("fit.nc")
room = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, room[1]))
try:
    fit.save("cramped.nc")
except fb.errors.FileFormatError as error:
    print(error)
gc.collect()
resource.setrlimit(resource.RLIMIT_FSIZE, room)
fit.save("roomy.nc")
"""
    printed = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True)
    assert printed.startswith("Cannot write cramped.nc: File too large.")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["fit.nc", "roomy.nc"]
    np.testing.assert_array_equal(draws_of(fb.load(tmp_path / "roomy.nc")), draws_of(fb.load(path)))


def test_truncated_foreign_and_newer_files(path, tmp_path):
    content, other = path.read_bytes(), tmp_path / "other.nc"
    with pytest.raises(FileFormatError, match="No such file"):
        fb.load(other)
    for size in (0, 4, 100, len(content) // 2, len(content) - 1):
        other.write_bytes(content[:size])
        with pytest.raises(FileFormatError, match="truncated"):
            fb.load(other)
    for write in (
        TRAIN.to_pickle,
        lambda to: xr.Dataset({"a": 1}).to_netcdf(to, engine="h5netcdf"),
    ):
        write(other)
        with pytest.raises(FileFormatError, match="not a saved fairbayes fit"):
            fb.load(other)
    with h5py.File(path, "r+") as file:
        file.attrs["fairbayes_format"] = 4
    with pytest.raises(FileFormatError, match=r"version 4.*Upgrade"):
        fb.load(path)


def test_a_changed_number_is_noticed(path):
    with h5py.File(path, "r+") as file:
        file["posterior/theta"][0, 0, 0] += 1e-9
    with pytest.raises(FileFormatError, match="changed since"):
        fb.load(path)


def test_arrays_in_other_files_are_not_followed(path, tmp_path):
    (tmp_path / "copy.nc").write_bytes(path.read_bytes())
    with h5py.File(path, "r+") as file:
        del file["posterior"]
        file["posterior"] = h5py.ExternalLink("copy.nc", "posterior")
    with pytest.raises(FileFormatError, match="lacks posterior"):
        fb.load(path)


def test_every_kind_of_term_survives_in_a_weighted_poisson_model(tmp_path):
    formula = "claims ~ bs(x, df=4) + poly(z, 2):group + cr(size, df=3) + I(scale(z) > 1) + C(job)"
    data, new = (policies(400, seed).assign(w=np.tile([1, 2], 200)) for seed in (0, 1))
    options = dict(positive=None, loss="poisson", exposure="years", weights="w")
    fit = fit_of(formula, data, **options)
    loaded = reloaded(fit, tmp_path, data)
    np.testing.assert_array_equal(loaded.predict(new), fit.predict(new))
    pd.testing.assert_frame_equal(loaded.audit(new).summary(), fit.audit(new).summary())


@pytest.mark.parametrize("labels", [(False, True), (0.0, 1.0), (-1, 2**62), ("né", "\N{SNOWMAN}/")])
def test_labels_come_back_with_their_type(labels, tmp_path):
    rows = TRAIN[:200].assign(y=TRAIN.y.map(dict(zip(("no", "yes"), labels, strict=True))))
    fit = fit_of("y ~ z", rows, positive=labels[1])
    pd.testing.assert_series_equal(
        pd.Series(reloaded(fit, tmp_path).predict(NEW)), pd.Series(fit.predict(NEW))
    )
