"""A user's program, for mypy: each public name must have its real type, and not Any."""

from typing import assert_type

import pandas as pd

import fairbayes as fb


def analyse(train: pd.DataFrame, test: pd.DataFrame) -> None:
    model = assert_type(fb.Model("y ~ x", train, sensitive="g", loss=fb.losses.Hinge()), fb.Model)
    parity = assert_type(fb.EqualizedOdds(max_gap=0.05, exclude=["other"]), fb.EqualizedOdds)
    fair = assert_type(model.sample(random_seed=1).project(parity), fb.Fit)
    audit = assert_type(fair.audit(test), fb.Audit)
    assert_type(audit.gap("selection_rate"), fb.Interval)
    assert_type(audit.verdict(parity).more_rows, int | None)
    assert_type(fair.certify(test).risk.upper, float)
    assert_type(fb.load("fit.nc").convex_set, fb.ConvexSet | None)
    assert_type(fb.audit([0, 1], [0, 1], sensitive_features=["a", "b"]), fb.Audit)
    assert_type(fb.bounds.deviation(1.0, 100, 0.05), float)

    # Each of these must be an error: an ignore that is not needed fails the check.
    fb.Modle  # type: ignore[attr-defined]  # noqa: B018
    fb.Model("y ~ x", train)  # type: ignore[call-arg]
    model.sample(draws="many")  # type: ignore[arg-type]
