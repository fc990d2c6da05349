"""A small seeded run of the simulation study, with its controls."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from benchmarks.evidence import as_markdown, study
from benchmarks.evidence.clearing import cleared


@pytest.mark.parametrize(
    ("setting", "repeats", "controls"),
    [
        ("small-cells", 100, 0),
        ("predictive-small", 50, 0),
        ("ten-identical", 30, 1),
        ("regression-30", 100, 0),
        ("scores-small", 50, 0),
        ("chances", 15, 1),
        ("chances-small-costs", 40, 0),
        ("strata-tiny", 150, 1),
        ("paired-no-gap", 100, 0),
        ("projected", 20, 1),
        ("held-out-small", 20, 0),
        ("theorem-4", 10, 0),
        ("reused-rows", 10, 1),
    ],
)
def test_the_guarantees_hold_and_the_controls_fail(setting, repeats, controls):
    table = study([setting], repeats=repeats, workers=1)
    assert table.as_expected.all(), as_markdown(table)
    assert table.is_control.sum() == controls


def test_five_identical_groups_are_usually_cleared():
    assert cleared(5, 2000, 400) >= 0.65


def test_an_executor_gives_the_same_table():
    with ThreadPoolExecutor(2) as pool:
        threaded = study(["two-groups"], repeats=6, executor=pool)
    pd.testing.assert_frame_equal(threaded, study(["two-groups"], repeats=6, workers=1))
