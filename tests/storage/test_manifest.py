"""The manifest's checks. Each file here has a good seal, as if a faulty program had written it."""

import math
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path

import msgspec
import numpy as np
import pytest

import fairbayes as fb
from fairbayes._storage import notions
from fairbayes.errors import FileFormatError
from tests.storage.files import SAMPLES, TRAIN, rewrite

TERM = "model.design.factors.0"
X, Z = {"column": "x"}, {"column": "z"}
SPLINE = {"name": "x", "kind": "cr", "expression": X, "extrapolation": "clip", "knots": [0, 1]}
POLYNOMIAL = {"name": "x", "kind": "poly", "expression": X, "degree": 1, "shifts": [0]}


@pytest.fixture(params=["migrated", "newest"])
def path(request, tmp_path):
    path = Path(shutil.copy(SAMPLES / "gap_2.nc", tmp_path))
    if request.param == "newest":
        fb.load(path).save(path)
    return path


def put(path, where, value):
    *parents, key = (int(step) if step.isdigit() else step for step in where.split("."))
    rewrite(path, lambda stored: reduce(getitem, parents, stored).__setitem__(key, value))


@pytest.mark.parametrize(
    ("where", "value", "words"),
    [
        (f"{TERM}.expression", {"op": "load", "args": [X]}, "allow-list"),
        (f"{TERM}.expression", {"op": "log", "args": [X, Z]}, "allow-list"),
        (f"{TERM}.expression", {"code": "x"}, "allow-list"),
        (f"{TERM}.expression", {"value": 1}, "uses no column"),
        (f"{TERM}.kind", "python", "Invalid value 'python'"),
        (TERM, SPLINE | {"knots": [1, 0]}, "not in order"),
        (TERM, SPLINE | {"extrapolation": "guess"}, "extrapolation"),
        (TERM, POLYNOMIAL | {"norms": [1]}, "incomplete"),
        (TERM, POLYNOMIAL | {"norms": [1, 1], "degree": 10**6}, "degree"),
        ("model.design.columns", [], "columns"),
        ("model.design.columns.1.parts.0.factor", 9, "out of range"),
        ("model.design.columns.1.parts.0.index", -1, "index"),
        ("model.design.columns.1.parts.0.scale", 0, "scale"),
        ("model.design.columns.1.parts.0.centre", math.nan, "centre"),
        ("model.labels", None, "does not suit its outcome"),
        ("model.loss.name", "absolute_truth", "its loss is"),
        ("model.loss.options", {}, "lacks an option"),
        ("model.learning_rate", -1, "learning_rate"),
        ("model.learning_rate", None, "lacks its learning rate"),
        ("model.missing", "guess", "missing"),
        ("model.control", ["z"], "lacks its strata"),
        ("model.split", 0.3, "split_posterior"),
        ("data.rows", "400", "rows"),
        ("data.checksum", "xyz", "checksum"),
        ("data.means", [0.0], "means do not match"),
        ("sample.versions", {}, "which release"),
        ("sample.diagnostics.r_hat", [1], "diagnostics"),
        ("cutoff", {"score": 0, "probability": 1, "quota": None}, "probability"),
        ("projection.achieved.0.metric", "", "metric"),
        ("projection.convex_set.faces", "_7", "convex_sets"),
        ("projection.constraints.0.kind", "CalibrationParity", "Upgrade fairbayes"),
        ("projection.constraints.0.max_gap", 5, "Upgrade fairbayes"),
        ("projection.constraints.0.max_odds", 0.5, "max_odds"),
        ("projection.evidence.claims.0.bound", math.inf, "bound"),
        ("projection.evidence.rates", [], "rates"),
    ],
)
def test_a_bad_value_is_refused_by_name(path, where, value, words):
    put(path, where, value)
    with pytest.raises(FileFormatError) as refusal:
        fb.load(path)
    assert words in str(refusal.value).replace(str(path), "")


def test_the_formulas_text_is_only_shown_and_an_unknown_key_is_ignored(path, tmp_path):
    before, marker = fb.load(path).predict(TRAIN), tmp_path / "ran"
    put(path, "model.formula", f"y ~ I(open({str(marker)!r}, 'w'))")
    put(path, "model.comment", "from a later release")
    np.testing.assert_array_equal(fb.load(path, TRAIN).predict(TRAIN), before)
    assert not marker.exists()


def as_read(saved):
    return msgspec.json.decode(msgspec.json.encode(saved), type=type(saved))


RATE_NOTIONS = [one for one in fb.RateParity.__subclasses__() if one.__name__ in dir(fb)]


@pytest.mark.parametrize(
    "notion",
    [
        *(kind(max_gap=0.1, exclude=[("a", "b"), 3]) for kind in RATE_NOTIONS),
        fb.RateParity(fb.Rate("missed", among="positives", event="negative"), min_ratio=0.8),
        fb.TruePositiveRateParity(max_gap=0.06, min_rate=0.6, by="sex"),
        fb.DemographicParity(max_rate=0.5, by=["sex", "race"]),
        fb.MeanPredictionParity(min_ratio=0.9, by="race"),
        fb.MeanScoreParity(0.1, among="all"),
        fb.MeanPredictionParity(min_ratio=0.9),
    ],
    ids=repr,
)
def test_a_notion_comes_back_equal(notion):
    again = notions.read_notion(as_read(notions.write_notion(notion)))
    assert again == notion and hash(again) == hash(notion)


def test_a_penalty_comes_back_equal():
    penalty = fb.Penalty(fb.EqualizedOdds(), 2, measure="mean_deviation")
    assert notions.read_penalty(as_read(notions.write_penalty(penalty))) == penalty
