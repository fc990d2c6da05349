import numpy as np
import pandas as pd
import polars as pl
import pytest

from fairbayes._tables.columns import (
    Labels,
    as_groups,
    as_numbers,
    as_weights,
    check_aligned,
    find_labels,
)
from fairbayes.errors import DataError, DataWarning


def test_series_with_other_indexes_are_not_paired_by_position():
    a = pd.Series([1, 2, 3])
    check_aligned(a=a, b=a.to_numpy(), c=None, d=[a, a])
    with pytest.raises(DataError, match="a and b have different indexes"):
        check_aligned(a=a, b=a[::-1])
    with pytest.raises(DataError, match="a has 3 rows but b has 2"):
        check_aligned(a=a, b=[1, 2])


COLUMNS = {"sex": ["m", "f", "m"], "band": [1.0, 2.0, 2.0]}


@pytest.mark.parametrize(
    "values",
    [
        COLUMNS,
        pd.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS),
        list(COLUMNS.values()),
        pd.DataFrame(COLUMNS).to_numpy(),
    ],
)
def test_intersections_from_any_container(values):
    groups = as_groups(values, "groups")
    assert groups.names == ("f & 2", "m & 1", "m & 2")
    assert groups.codes.tolist() == [1, 0, 2]


def test_known_groups_keep_their_places():
    assert as_groups(["M", "M"], "sex", known=("f", "m")).codes.tolist() == [1, 1]
    with pytest.raises(DataError, match="not seen in training: 'x'"):
        as_groups(["m", "x"], "sex", known=("f", "m"))


def test_intersections_that_would_share_a_name_are_refused():
    with pytest.raises(DataError, match="share a name"):
        as_groups([["a & b", "a"], ["c", "b & c"]], "groups")


def test_labels_in_mixed_case_merge_into_the_commonest_spelling():
    values = ["yes", "YES", "no", "yes ", "yes", "No", "no"]
    with pytest.warns(DataWarning, match="several ways"):
        labels = find_labels(values, "Yes", "y")
        assert labels.encode(values, "y").tolist() == [1, 1, 0, 1, 1, 0, 0]
    assert labels.decode(np.array([True, False])).tolist() == ["yes", "no"]


def test_one_observed_label():
    assert find_labels([0, 0], None, "y", require_both=False).encode([0, 1], "y").tolist() == [0, 1]
    assert find_labels(["no"], "yes", "y", require_both=False).negative == "no"
    assert find_labels(["yes"], "yes", "y", require_both=False).negative is None
    assert find_labels([True, False], 0, "y").positive is False


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, None], "1 missing value .first in row 1"),
        (np.ma.array([1, 2], mask=[True, False]), "missing value .first in row 0"),
        ([1, np.inf], "infinite"),
        ([1, "18_25"], "'18_25'"),
        (np.ones((2, 2)), "shape"),
        ([[1], [2, 3]], "containers"),
    ],
)
def test_what_is_not_a_column_of_numbers(values, words):
    with pytest.raises(DataError, match=words):
        as_numbers(values, "x")


@pytest.mark.parametrize(
    ("values", "words"), [([1, -1], "negative"), ([0, 0], "zero"), ([1], "1 val")]
)
def test_bad_weights(values, words):
    with pytest.raises(DataError, match=words):
        as_weights(values, 2, "weights")


def test_known_groups_and_labels_are_matched_in_any_form():
    known = ["011 & False", "011 & True", "012 & False"]
    groups = as_groups({"branch": [12, 11, 11], "senior": [0, 1, 0]}, "sensitive", known=known)
    assert groups.codes.tolist() == [2, 1, 0]
    assert as_groups(["12", "11.0"], "branch", known=["011", "012"]).codes.tolist() == [1, 0]
    with pytest.raises(DataError, match="may be the model's '01' or '1'"):
        as_groups([1], "branch", known=["01", "1"])
    assert Labels(False, True).encode(["1", "0.0"], "y").tolist() == [1, 0]
    with pytest.raises(DataError, match="may be the model's 'yes'"):
        Labels(None, "yes").encode([True], "y")
