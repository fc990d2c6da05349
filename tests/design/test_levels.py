"""A new table's values are matched to a model's levels, or refused. None is quietly lost."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairbayes._design.expressions import check_tree
from fairbayes._tables.levels import level_codes
from fairbayes.errors import DataError
from tests.design.test_group_effects import schema_of

DAYS = [dt.date(2024, 1, 5), dt.date(2024, 2, 5)]
LONG = ["1234567890123456789", "2234567890123456789"]


def trained(term, first, second):
    """The schema of a model whose column g takes these two values in turn."""
    table = pd.DataFrame({"y": np.arange(12.0), "g": [first, second] * 6})
    return schema_of(f"y ~ 0 + {term}", table), table[:2]


# Each is two values in training, and the same two as they come back.
SAME = {
    "zeros lost": (["011", "012"], [11, 12]),
    "zeros lost, as text": (["011", "012"], ["11", "12"]),
    "zeros lost, as floats": (["011", "012"], np.array([11, 12], dtype="float32")),
    "zeros gained": ([11, 12], ["011", "012"]),
    "text to numbers": (["2", "3"], [2, 3]),
    "a point gained": (["2", "3"], ["2.0", "3.0"]),
    "a point lost": (["2.0", "3.0"], ["2", "3"]),
    "numbers to text": ([2.0, 3.5], ["2.0", " 3.5"]),
    "an exponent": ([100000, 200000], ["1e+05", "2e+05"]),
    "decimals": ([2, 3], [Decimal("2.00"), Decimal("3.00")]),
    "narrow floats": ([0.1, 0.7], np.array([0.1, 0.7], dtype="float32")),
    "booleans to text": ([False, True], ["0", "1"]),
    "booleans to words": ([False, True], ["FALSE", "true"]),
    "numbers to booleans": ([0, 1], pd.array([False, True], dtype="boolean")),
    "case and spaces": (["New York", "Ohio"], [" new\u00a0 YORK", "OHIO\t"]),
    "Unicode forms": (["Z\u00fcrich", "11"], ["Zu\u0308rich", "\uff11\uff11"]),
    "bytes": (["east", "west"], [b"east", b"west"]),
    "dates to times": (DAYS, pd.to_datetime(DAYS)),
    "times to text": (list(pd.to_datetime(DAYS)), ["2024-01-05", "2024-02-05T00:00:00"]),
    "months": (["2024-01", "2024-02"], pd.to_datetime(["2024-01-01", "2024-02-01"])),
    "zones": (
        list(pd.to_datetime(DAYS, utc=True)),
        pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo"),
    ),
    "bands": (["(20, 30]", "(30, 40]"], pd.cut([25, 35], [20.0, 30.0, 40.0])),
    "categories": (["011", "012"], pd.Categorical([11, 12], [13, 12, 11])),
}


@pytest.mark.parametrize("term", ["(1|g)", "C(g)"])
@pytest.mark.parametrize(("old", "new"), SAME.values(), ids=SAME)
def test_a_level_in_another_form_keeps_its_column(term, old, new):
    schema, table = trained(term, *old)
    X = schema.features(table.assign(g=new))[0]
    np.testing.assert_array_equal(X, schema.features(table)[0])
    assert X.sum(axis=1).tolist() == [1, 1]


@pytest.mark.parametrize("name", [name for name, (old, _) in SAME.items() if type(old[0]) is str])
@pytest.mark.parametrize("form", ["g == {!r}", "g in [{!r}, 'none']", "~({!r} != g)"])
def test_and_a_comparison_knows_it(name, form):
    old, new = SAME[name]
    schema, table = trained(f"I({form.format(old[0])})", *old)
    assert schema.features(table.assign(g=new))[0].ravel().tolist() == [1, 0]


@pytest.mark.parametrize("term", ["(1|g)", "C(g)", "I(g == '011')"])
def test_zeros_may_be_lost_in_a_file_or_in_polars(term, tmp_path):
    schema, table = trained(term, "011", "012")
    (tmp_path / "new.csv").write_text("g\n11\n12\n")
    for new in (tmp_path / "new.csv", pl.DataFrame({"g": ["11", "12"]})):
        np.testing.assert_array_equal(schema.features(new)[0], schema.features(table)[0])


IN_DOUBT = {
    "a number for two codes": (["01", "1"], [1]),
    "zeros lost from one of two codes": (["001", "01"], ["1"]),
    "a last zero": (["1.1", "2.1"], ["1.10"]),
    "one of two spellings": (pd.Categorical(["ab", "AB"]), ["Ab"]),
    "digits lost in a float": (LONG, [float(LONG[0])]),
    "digits lost in a narrow float": (["123456789", "5"], np.array([123456789], dtype="float32")),
    "digits lost in a spreadsheet": (LONG, ["1234567890123450000"]),
    "digits hidden by a spreadsheet": (LONG, ["1.23457E+18"]),
    "a date in a local order": (["2024-01-05", "2024-05-01"], ["05/01/2024"]),
    "a date as a count of days": (["2024-01-05", "2024-05-01"], [45296]),
    "words as booleans": (["yes", "no"], [True]),
}


@pytest.mark.parametrize(("old", "new"), IN_DOUBT.values(), ids=IN_DOUBT)
def test_a_value_in_doubt_is_refused_and_the_remedy_works(old, new):
    table = pd.DataFrame({"y": np.arange(12.0), "g": pd.Series(old).iloc[[0, 1] * 6].array})
    terms = ["(1|g)"] if table.g.dtype == "category" else ["(1|g)", f"I(g == {old[0]!r})"]
    for schema in (schema_of(f"y ~ 0 + {term}", table) for term in terms):
        with pytest.raises(DataError, match=r"Column 'g' holds .* row 0.*may be the model's"):
            schema.features(pd.DataFrame({"g": new}))
        X = schema.features(pd.DataFrame({"g": [old[0], "renamed"]}))[0]
        assert X.sum(axis=1).tolist() == [1, 0]
    with pytest.raises(DataError, match="does not know"):
        schema_of("y ~ C(g)", table).features(pd.DataFrame({"g": new}))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (["011", "012"], ["013", "110", "11a", "1.1", "-11"]),
        (["1", "01"], ["001"]),
        (LONG, ["1234567890123456788"]),
        (["12000", "7"], ["12e3"]),
        (DAYS, pd.to_datetime(["2024-01-06 00:00", "2024-01-05 09:30"])),
        ([0, 1], [2, 0.5]),
    ],
)
def test_a_value_that_is_really_new_is_new(old, new):
    schema, _ = trained("(1|g)", *old)
    assert schema.design.new_levels({"g": pd.Series(new)}) == {"g": len(new)}


@pytest.mark.parametrize("codes", [("01", "1"), ("1.10", "1.1"), ("yes", "true")])
def test_codes_that_training_tells_apart_stay_apart(codes):
    for term in ("(1|g)", f"I(g == {codes[0]!r})", f"I(2 * (g in [{codes[0]!r}]))"):
        schema, table = trained(term, *codes)
        check_tree(schema.design.factors[0].tree)
        one, other = (schema.features(table[i : i + 1])[0] for i in range(2))
        assert one.any() and not (one * other).any()
        assert sorted(schema.design.text_columns["g"]) == sorted(codes)


def test_so_do_the_codes_of_an_outcome_and_of_a_file(tmp_path):
    table = pd.DataFrame({"status": ["01", "1", "1"] * 4, "g": ["1.10", "1.1"] * 6})
    schema = schema_of("I(status == '01') ~ 0 + I(g == '1.10')", table)
    table[:3].to_csv(tmp_path / "new.csv", index=False)
    rows = schema.rows(*schema.labelled(tmp_path / "new.csv"))
    assert rows.y.tolist() == [1, 0, 0] and rows.X.ravel().tolist() == [1, 0, 1]


def test_numbers_are_compared_as_numbers():
    schema, _ = trained("I(g in [0.3, 7])", 0.3, 0.1 + 0.2)
    new = pd.DataFrame({"g": [0.3, 0.1 + 0.2, 7.0, 0.30000001]})
    assert schema.features(new)[0].ravel().tolist() == [1, 0, 1, 0]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("01.e+-aA ", min_size=1, max_size=5).filter(str.strip), unique=True))
def test_any_levels_are_themselves(levels):
    codes = level_codes(pd.Series(levels, dtype=object), levels, "g")
    assert codes.tolist() == list(range(len(levels)))


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.integers(0, 10**9), min_size=2, max_size=8, unique=True),
    st.sampled_from([int, float, str, "{:012d}".format, "{}.0".format, " {} ".format]),
    st.sampled_from([str, "{:010d}".format, "{}.0".format]),
)
def test_whole_numbers_are_matched_in_any_two_forms(numbers, as_new, as_trained):
    levels = [as_trained(number) for number in numbers[1:]]
    codes = level_codes(pd.Series([as_new(number) for number in numbers]), levels, "g")
    assert codes.tolist() == list(range(-1, len(levels)))
