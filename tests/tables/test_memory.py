"""Tables that are already in memory, and the one that ships with the package."""

import gzip
import hashlib
from importlib.resources import files

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fairbayes as fb
from fairbayes._tables.files.read import read_table
from fairbayes.errors import DataError

COLUMNS = {"x": [1.5, None, 3.0], "g": ["a", "b", None], "k": [1, 2, 3]}


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame])
def test_frames_and_dicts_agree(make):
    pd.testing.assert_frame_equal(read_table(make(COLUMNS)), pd.DataFrame(COLUMNS))


def test_polars_enum_keeps_its_order():
    frame = pl.DataFrame({"g": pl.Series(["high", "low"], dtype=pl.Enum(["low", "high"]))})
    assert list(read_table(frame)["g"].cat.categories) == ["low", "high"]


def test_arrays_get_names():
    assert read_table(np.eye(2)).to_dict("list") == {"x0": [1, 0], "x1": [0, 1]}
    assert list(read_table(np.zeros(2, dtype=[("a", float), ("b", int)]))) == ["a", "b"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a": pd.Series([1, 2]), "b": pd.Series([1, 2], index=[1, 0])}, "different indexes"),
        ({"a": [1, 2], "b": [1]}, "one length"),
        (np.zeros((2, 2, 2)), "rows by columns"),
        (None, "NoneType"),
    ],
)
def test_what_is_no_table_is_refused(source, message):
    with pytest.raises(DataError, match=message):
        read_table(source)


def test_adult_is_the_original():
    for name, digest in [
        ("adult.data.gz", "5d7c39d7b8804f071cdd1f2a7c460872"),
        ("adult.test.gz", "35238206dfdf7f1fe215bbb874adecdc"),
    ]:
        content = gzip.decompress((files("fairbayes.datasets") / name).read_bytes())
        assert hashlib.md5(content).hexdigest() == digest
    train, test = fb.datasets.load_adult()
    assert train["income"].value_counts().to_dict() == {"<=50K": 24720, ">50K": 7841}
    assert test["income"].value_counts().to_dict() == {"<=50K": 12435, ">50K": 3846}
    assert (train["workclass"] == "Unknown").sum() == 1836
    assert not test.isin(["?"]).any(axis=None)
