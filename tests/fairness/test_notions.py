"""Notions are checked, immutable values."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics

import fairbayes as fb
from fairbayes.errors import DataError, ParameterError
from tests.projection.helpers import NOTIONS, table

MISSED = fb.Rate("false_negative_rate", among="positives", event="negative")


def test_rates_are_fairlearns():
    y, predicted = np.random.default_rng(0).integers(2, size=(2, 50))
    for rate in (MISSED, *(rate for kind in NOTIONS for rate in kind().rates)):
        theirs = getattr(metrics, rate.name, lambda y, predicted: np.mean(y != predicted))
        assert rate.value(predicted, y)[rate.mask(y)].mean() == pytest.approx(theirs(y, predicted))


@pytest.mark.parametrize(
    "notion",
    [
        *(kind(max_gap=0.1, exclude=[("a", "b"), 3]) for kind in NOTIONS),
        fb.RateParity(MISSED, min_ratio=0.8),
        fb.MeanScoreParity(0.1, among="all"),
        fb.MeanPredictionParity(min_ratio=0.9),
        fb.Penalty(fb.EqualizedOdds(), 2, measure="mean_deviation"),
    ],
)
def test_a_notion_is_a_value(notion):
    assert hash(dataclasses.replace(notion)) == hash(notion)
    assert (
        eval(
            repr(notion),
            {
                name: getattr(fb, name)
                for name in (*(k.__name__ for k in NOTIONS), "Rate", type(notion).__name__)
            },
        )
        == notion
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(notion, dataclasses.fields(notion)[0].name, 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: fb.EqualizedOdds(max_gap=-0.1),
        lambda: fb.EqualizedOdds(max_gap=5),
        lambda: fb.EqualizedOdds(max_gap=float("nan")),
        lambda: fb.EqualizedOdds(max_gap="0.1"),
        lambda: fb.EqualizedOdds(min_ratio=80),
        lambda: fb.EqualizedOdds(max_gap=0.1, min_ratio=0.8),
        lambda: fb.MeanScoreParity(-1),
        lambda: fb.MeanScoreParity(1, among="men"),
        lambda: fb.RateParity("selection_rate"),
        lambda: fb.RateParity([MISSED, MISSED]),
        lambda: fb.Rate("precision", among="predicted"),
        lambda: fb.Penalty(fb.EqualizedOdds(max_gap=0.1), 1),
        lambda: fb.Penalty(fb.MeanScoreParity(), 1),
        lambda: fb.Penalty(fb.EqualizedOdds(), -1),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(ParameterError):
        make()


def test_binding_checks_the_rows():
    X, y, groups = table(n=20)
    notion, holed = fb.DemographicParity(max_gap=0.1), X.copy()
    holed[7, 2] = np.inf
    mistakes = [
        (holed, y, groups),
        (X[:, 0], y, groups),
        (X, y[:-1], groups),
        (X, y * 0, groups),
        (X, y, [None, *groups[1:]]),
        (pd.DataFrame(X), y, pd.Series(groups)[::-1]),
        (X, y, [pd.Series(groups), pd.Series(groups)[::-1]]),
    ]
    for arguments in mistakes:
        with pytest.raises(DataError):
            notion.on(*arguments)
