"""Saved learners, against the fits that were saved."""

import io
import json
import pickle
import sys
import warnings
import zipfile
from importlib.metadata import version

import h5py
import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, TargetEncoder
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import all_estimators
from xgboost import XGBClassifier

import fairbayes as fb
from fairbayes._cli import main
from fairbayes._sources.learners import archive
from fairbayes._sources.learners.frames import read_frame, write_frame
from fairbayes._sources.learners.parts import refuse_rows
from fairbayes.errors import (
    CertificateError,
    FairbayesWarning,
    FileFormatError,
    ParameterError,
    TrainingDataError,
)
from tests.sklearn.applicants import NEW, NUMBERS, TRAIN, applicants, encoded, fit_on
from tests.storage.files import SAMPLES, VALIDATION, rewrite

MIXED = [*NUMBERS, "owner", "job", "savings"]
STUMPS = {"max_iter": 5, "max_depth": 2, "learning_rate": 0.5}
TREE = DecisionTreeClassifier(min_samples_leaf=30)
LEARNERS = {
    "tree": lambda: fit_on(TREE, groups=["sex", "race"], use_groups=True),
    "forest": lambda: fit_on(RandomForestClassifier(3, min_samples_leaf=30)),
    "boosting": lambda: fit_on(GradientBoostingClassifier(n_estimators=4, learning_rate=0.5)),
    "histograms": lambda: fit_on(
        HistGradientBoostingClassifier(**STUMPS, monotonic_cst={"debt": -1}), [*MIXED, "band"]
    ),
    "stopped early": lambda: fit_on(
        HistGradientBoostingClassifier(**STUMPS, early_stopping=True, scoring="roc_auc")
    ),
    "margins": lambda: fit_on(RidgeClassifier(), y=TRAIN.repaid.map({0: "no", 1: "yes"})),
    "pipeline": lambda: fit_on(encoded("job", "town"), [*MIXED, "town"]),
    "lightgbm": lambda: fit_on(LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1), MIXED),
    "xgboost": lambda: fit_on(XGBClassifier(n_estimators=5, enable_categorical=True), MIXED),
}


class Doubled(TransformerMixin, BaseEstimator):
    loads = 0
    factor = 2

    def __init__(self, keeps_rows=False):
        self.keeps_rows = keeps_rows

    def fit(self, X, y=None):
        self.kept_ = [np.asarray(X) + 1] if self.keeps_rows else None
        return self

    def transform(self, X):
        return self.factor * X

    def __setstate__(self, state):
        Doubled.loads += 1
        vars(self).update(state)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("name", LEARNERS)
def test_it_decides_alike_after_loading_and_from_a_text_file(name, path, monkeypatch):
    fit = LEARNERS[name]()
    fit.save(path)
    for way in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, way, lambda *_, **__: pytest.fail("it read a pickle"))
    NEW.to_csv("new.csv", index=False)
    assert main(["predict", "fit.nc", "new.csv", "-o", "out.parquet"]) == 0
    written, shares = pd.read_parquet("out.parquet"), fit.vote_share(NEW)
    assert 0 < np.mean(shares > 0.5) < 1 and len(set(shares)) > 3
    np.testing.assert_array_equal(written["vote_share"], shares)
    np.testing.assert_array_equal(written["prediction"].isin([1, "yes"]), shares > 0.5)


@pytest.mark.parametrize(
    "learner",
    [
        GridSearchCV(CalibratedClassifierCV(TREE, cv=2), {}, cv=KFold(2), scoring="neg_log_loss"),
        make_pipeline(SplineTransformer(), SelectKBest(k=3), LogisticRegression()),
        VotingClassifier([("tree", TREE)], voting="soft"),
    ],
    ids=["search", "splines", "ensemble"],
)
def test_other_usual_parts_need_no_naming(learner):
    learner.fit(TRAIN[NUMBERS], TRAIN.repaid)
    [[back]] = archive.restore(archive.dump([[learner]]), [])
    np.testing.assert_array_equal(*(one.predict_proba(NEW[NUMBERS]) for one in (back, learner)))


def test_an_array_and_a_pretrained_learner_come_back(path):
    others = applicants(200, 2)
    known = FrozenEstimator(LogisticRegression().fit(others[NUMBERS].to_numpy(), others.repaid))
    fit = fit_on(known, X=TRAIN[NUMBERS].to_numpy(), groups="race", rows_are_new=True)
    fit.save(path)
    rows = NEW[NUMBERS].to_numpy()
    np.testing.assert_array_equal(fb.load(path).scores(rows), fit.scores(rows))


def test_a_fair_fit_keeps_its_evidence_and_knows_its_rows(path, capsys):
    validation, notion = applicants(1500, 3), fb.DemographicParity(max_gap=0.15)
    fair = LEARNERS["boosting"]().meet(notion, validation, progressbar=False)
    fair.save(path)
    fb.load(path).save(path)
    loaded = fb.load(path)
    np.testing.assert_array_equal(loaded.scores(NEW), fair.scores(NEW))
    assert repr(loaded.evidence) == repr(fair.evidence)
    pd.testing.assert_frame_equal(loaded.audit(NEW).summary(), fair.audit(NEW).summary())
    with pytest.raises(CertificateError, match="training rows"):
        loaded.certify(TRAIN)
    with pytest.raises(ParameterError, match="cannot take its training rows back"):
        fb.load(path, TRAIN)
    with pytest.raises(TrainingDataError, match="before you save"):
        loaded.audit()
    NEW.to_csv("new.csv", index=False)
    assert main(["audit", "new.csv", "--fit", "fit.nc", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    expected = json.loads(fair.report("report.json", NEW).read_text())
    assert report["verdict"]["gaps"] == expected["verdict"]["gaps"]
    assert "proxies" in " ".join(report["notes"])


def test_a_class_of_your_own_runs_only_once_it_is_named(path, capsys, monkeypatch):
    fit, name = fit_on(make_pipeline(Doubled(), LogisticRegression())), f"{__name__}.Doubled"
    fit.save(path)
    NEW.to_csv("new.csv", index=False)
    before = Doubled.loads
    for trusted in ([], ["another.Doubled"]):
        with pytest.raises(FileFormatError, match=rf"trusted=\['{name}'\]"):
            fb.load(path, trusted=trusted)
    assert main(["predict", "fit.nc", "new.csv"]) == 2 and "--trust" in capsys.readouterr().err
    assert Doubled.loads == before
    assert main(["predict", "fit.nc", "new.csv", "--trust", name]) == 0
    assert main(["audit", "new.csv", "--fit", "fit.nc"]) == 2
    assert main(["audit", "new.csv", "--fit", "fit.nc", "--trust", name]) == 0
    np.testing.assert_array_equal(fb.load(path, trusted=[Doubled]).scores(NEW), fit.scores(NEW))
    assert Doubled.loads > before
    for wrong in (True, name, [3]):
        with pytest.raises(ParameterError, match="Pass a list"):
            fb.load(path, trusted=wrong)
    monkeypatch.setattr(Doubled, "factor", 2.001)
    with pytest.raises(FileFormatError, match=r"other scores.*has not changed"):
        fb.load(path, trusted=[name])


def test_other_releases_are_named_with_what_to_install(path, monkeypatch):
    LEARNERS["lightgbm"]().save(path)

    def pretend(**releases):
        rewrite(path, lambda stored: stored["learner"]["releases"].update(releases))

    pretend(numpy="numpy==1.0")
    fb.load(path)
    pretend(lightgbm="lightgbm==3.0")
    here = f"has lightgbm=={version('lightgbm')}"
    with pytest.warns(FairbayesWarning, match=rf"{here}\..*pip install lightgbm==3.0$"):
        fb.load(path)
    with h5py.File(path, "r+") as file:
        file["learner/example"][7, 1] += 0.001
    pretend()
    with pytest.raises(FileFormatError, match=r"other scores.*install lightgbm==3.0 numpy==1.0$"):
        fb.load(path)
    monkeypatch.setitem(sys.modules, "lightgbm.sklearn", None)
    with pytest.raises(FileFormatError, match=r"lightgbm.sklearn.*install lightgbm==3.0"):
        fb.load(path)
    pretend(lightgbm="lightgbm==3.0; echo")
    with pytest.raises(FileFormatError, match="damaged"):
        fb.load(path)


def test_the_sample_file_gives_the_results_of_the_fit_that_was_saved():
    expected = json.loads((SAMPLES / "learner_3.json").read_text())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = fb.load(SAMPLES / "learner_3.nc")
    assert len(caught) == (version("scikit-learn") != expected["scikit-learn"])
    np.testing.assert_array_equal(fit.vote_share(VALIDATION[:40]), expected["vote_share"])


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (KNeighborsClassifier(25), "KNeighborsClassifier keeps training rows"),
        (make_pipeline(Doubled(True), TREE), "Doubled keeps a table of 320 rows"),
        (make_pipeline(FunctionTransformer(lambda X: X), TREE), "would not come back.*lambda"),
    ],
)
def test_what_cannot_be_saved_leaves_the_earlier_file(step, words, path):
    path.write_text("earlier")
    with pytest.raises(ParameterError, match=words):
        fit_on(step).save(path)
    assert path.read_text() == "earlier"


def test_whatever_in_scikit_learn_keeps_a_row_is_refused():
    """Fit each with its defaults, and look for the rows in its pickle."""
    X, y = np.random.default_rng(0).random((24, 3)), np.arange(24) % 2
    keeping, passed = set(), set()
    for name, kind in all_estimators(["classifier", "transformer"]):
        if "Dictionary" in name or "SparsePCA" in name or name.endswith("CV"):
            continue  # They take seconds to fit.
        with warnings.catch_warnings(action="ignore"):
            try:
                learner = kind()
                few = {"n_estimators": 2, "max_iter": 3}
                learner.set_params(**{k: few[k] for k in few.keys() & learner.get_params()})
                stored = pickle.dumps(learner.fit(X, y))
            except (TypeError, ValueError, AttributeError, IndexError):  # It wants other input.
                continue
        if any(row.tobytes() in stored for row in X):
            keeping.add(name)
        try:
            refuse_rows([learner], 1000)
            passed.add(name)
        except ParameterError:
            pass
    assert {"SVC", "KNNImputer", "Nystroem"} <= keeping
    assert {"LinearSVC", "RandomForestClassifier", "MLPClassifier", "PCA"} <= passed
    assert keeping & passed == set()


def test_the_made_up_rows_are_no_ones_and_hold_no_free_text(path, monkeypatch):
    monkeypatch.setattr("fairbayes._sources.levels._MOST_SINGLE_LEVELS", 10)
    X = TRAIN[[*NUMBERS, "savings", "job"]].assign(note=[f"secret {n}" for n in range(400)])
    steps = make_column_transformer((TargetEncoder(), ["job"]), ("passthrough", NUMBERS))
    fit_on(make_pipeline(steps, TREE), X=X).save(path)
    with h5py.File(path) as file:
        arrays = {name: values[()] for name, values in file["learner"].items()}
    rows = read_frame({"job": False}, arrays)
    assert len(rows) == 100 and rows.merge(X, on=[*NUMBERS, "savings"]).empty
    np.testing.assert_allclose(rows[NUMBERS].mean(), X[NUMBERS].mean(), atol=0.02)
    assert rows.savings.isna().mean() == pytest.approx(X.savings.isna().mean(), abs=0.01)
    shares = (table.job.value_counts(normalize=True, sort=False) for table in (rows, X))
    np.testing.assert_allclose(*shares, atol=0.01)
    with zipfile.ZipFile(io.BytesIO(arrays["archive"].tobytes())) as inner:
        assert b"secret" not in path.read_bytes() + b"".join(map(inner.read, inner.namelist()))


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [(0, 0, "leads nowhere"), (1, 10**6, "leads nowhere"), (2, 2, "column that X lacks")],
)
def test_a_broken_tree_is_refused_before_it_scores_a_row(field, value, words):
    X, y = TRAIN[NUMBERS], TRAIN.repaid
    tree = DecisionTreeClassifier(max_depth=2).fit(X, y)
    boosted = HistGradientBoostingClassifier(max_iter=1).fit(X, y)
    assert len(archive.restore(skops.io.dumps([[tree, boosted]]), [])[0]) == 2
    (tree.tree_.children_left, tree.tree_.children_right, tree.tree_.feature)[field][0] = value
    boosted._predictors[0][0].nodes[("left", "right", "feature_idx")[field]][0] = value
    for broken in (tree, boosted):
        with pytest.raises(ValueError, match=words):
            archive.restore(skops.io.dumps([[broken]]), [])


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(-50, 50), min_size=1, max_size=6), st.text(max_size=4), st.booleans())
def test_a_frame_keeps_its_cells_and_their_types(numbers, text, ordered):
    whole = pd.Series([*numbers, None], dtype="Int64")
    frame = pd.DataFrame(
        {
            "whole": whole,
            "short": whole.astype("float32") / 3,
            "words": pd.Categorical([text] * len(whole), [f"{text}z", text], ordered),
            "codes": pd.Categorical([*numbers, None], list(dict.fromkeys(numbers)), ordered),
            "bands": pd.cut(whole.astype(float), [-20, 0, 20.5]),
            "times": pd.to_datetime([*numbers, None], unit="D", utc=True),
        }
    )
    pd.testing.assert_frame_equal(read_frame(*write_frame(frame)), frame, check_exact=True)
