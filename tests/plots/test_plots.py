"""Plots draw the numbers that the objects hold, legibly, with users' names as text."""

from itertools import pairwise
from types import SimpleNamespace

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.patches import StepPatch

import fairbayes as fb
from fairbayes.errors import ParameterError
from tests.report import examples
from tests.report.examples import MONEY, NOTION, audit_of, people


def clipped(d, repeats=1):
    """Standard normal draws projected onto theta >= 0."""
    theta = np.random.default_rng(0).normal(size=(2, 600 // repeats, d)).repeat(repeats, axis=1)
    names = [MONEY, *(f"occupation[T.level {i}]" for i in range(1, d))]
    draws = xr.Dataset({"theta": (("chain", "draw", "coef"), theta)}, {"coef": names})
    onto = fb.ConvexSet(lambda t: [t >= 0] if repeats == 1 else [cp.sum(t) <= 100])
    return theta.reshape(-1, d), fb.project(draws, onto, var_names="theta", norm="euclidean")


def bars(collection):
    return np.array(collection.get_segments())[:, :, 0]


def assert_legible(ax):
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert not any(a.overlaps(b) for a, b in pairwise(boxes))
    assert min(box.x0 for box in boxes) >= 0
    assert ax.get_position().width > 0.4


def test_a_point_mass_is_a_spike_and_the_rest_a_density():
    theta, projected = clipped(2)
    for column, ax in zip(theta.T, fb.plot_projection(projected), strict=True):
        mass = np.mean(column < 0)
        assert [text.get_text() for text in ax.texts] == [f"{mass:.0%} at 0"]
        steps = [patch.get_data() for patch in ax.patches if isinstance(patch, StepPatch)]
        areas = [np.sum((s.values - s.baseline) * np.diff(s.edges)) for s in steps]
        assert areas[0] == pytest.approx(1)
        assert sum(areas[1:]) == pytest.approx(1 - mass)
    ax.figure.canvas.draw()


def test_draws_that_repeated_before_projection_are_no_point_mass():
    assert not any(ax.texts for ax in fb.plot_projection(clipped(2, repeats=50)[1]))


def test_forty_coefficients_make_a_legible_forest():
    theta, projected = clipped(40)
    ax = fb.plot_projection(projected, prob=0.9)
    for draws, collection in zip((theta, theta.clip(0)), ax.collections, strict=True):
        expected = np.quantile(draws, [0.05, 0.95], axis=0).T
        np.testing.assert_allclose(bars(collection), expected, atol=1e-7)
    assert len(ax.texts) == 40
    assert_legible(ax)


def test_projection_takes_axes_and_names():
    _, axes = plt.subplots(1, 2)
    returned = fb.plot_projection(examples.fair(), coefs=["proxy", "skill"], ax=axes)
    assert list(returned) == list(axes)
    assert [ax.get_xlabel() for ax in axes] == ["proxy (theta)", "skill (theta)"]
    single = plt.subplots()[1]
    assert fb.plot_projection(examples.fair(), var_name="coefficients", ax=single) is single


def test_rates_of_ten_groups():
    counts = {f"Asian-Pac-Islander & group {i}": (i, 40) for i in range(1, 9)}
    audit = audit_of({MONEY: (3, 50), **counts, "none": (0, 0)})
    ax = fb.plot_rates({"_before": audit, "after": audit}, "false_positive_rate")
    table = audit.rate("false_positive_rate")
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), table["estimate"])
    drawn = [segment[:, 0] for segment in ax.collections[0].get_segments() if len(segment)]
    np.testing.assert_allclose(drawn, table[["lower", "upper"]].dropna())
    assert [text.get_text() for text in ax.texts] == ["undefined"] * 2
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_before", "after"]
    assert_legible(ax)


def test_rates_default_to_the_projected_notion_and_name_the_rows():
    label = fb.plot_rates(examples.fair().audit()).get_xlabel()
    assert label == "false positive rate\n(95% intervals, training rows, posterior rule)"


def test_gap_of_two_groups_keeps_one_sign_across_audits():
    first, second = audit_of({"a": (10, 99), "b": (30, 99)}), audit_of({"a": (9, 99), "b": (2, 99)})
    ax = fb.plot_gap({"before": first, "after": second}, NOTION)
    for audit, collection in zip((first, second), ax.collections, strict=True):
        expected = audit.difference("false_positive_rate", "a", "b")
        np.testing.assert_allclose(bars(collection)[0], expected[1:])
    assert {line.get_xdata()[0] for line in ax.lines if line.get_ls() == "--"} == {-0.05, 0.05}


@pytest.mark.parametrize("cells", [[(10, 99), (30, 200)], [(60, 200), (10, 99)]])
def test_gap_of_two_groups_has_the_sign_and_the_name_of_the_audits_draws(cells):
    audit = audit_of(dict(zip("ab", cells, strict=True)))
    ax = fb.plot_gap(audit, NOTION)
    contrast = ax.get_yticklabels()[0].get_text().replace("\u2212", "-")
    draws = audit.idata.posterior["false_positive_rate_difference"].sel(contrast=contrast)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(float(draws.mean()), abs=0.01)


@pytest.mark.parametrize("limit", [{"max_gap": 0.1}, {"min_ratio": 0.8}])
def test_gap_of_many_groups_shows_the_simultaneous_interval(limit):
    audit = audit_of({MONEY: (10, 99), "b": (30, 99), "c": (20, 99), "none": (0, 0)})
    ax = fb.plot_gap(audit, fb.FalsePositiveRateParity(exclude="none", **limit))
    measure = "range" if "max_gap" in limit else "ratio"
    expected = audit.gap("false_positive_rate", measure=measure, exclude=["none"])
    np.testing.assert_allclose(bars(ax.collections[0])[0], expected[1:])
    assert_legible(ax)
    assert fb.plot_gap(audit, "false_positive_rate").texts[0].get_text() == "undefined"


def test_frontier():
    frontier = examples.fit().frontier(fb.FalsePositiveRateParity(), [0.05, 0.9], people(1))
    points = frontier.drop_duplicates("max_gap")
    ax = fb.plot_frontier(frontier)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), points[["gap", "loss"]])
    assert "held-out rows" in ax.get_xlabel()
    for kind, column in (("rates", "rate"), ("group_loss", "group_loss")):
        ax = fb.plot_frontier(frontier, kind=kind)
        expected = frontier[frontier["group"] == MONEY][column]
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), expected)
        ax.figure.canvas.draw()
    frontier.loc[frontier["max_gap"] == 0.05, "status"] = "unreachable"
    assert "1 of the tolerances could not be reached" in fb.plot_frontier(frontier).get_xlabel()


def test_a_frontier_labels_its_tolerances_and_marks_the_chosen_fit():
    notion, validation, chosen = fb.FalsePositiveRateParity(), people(2, 4000), examples.met()
    frontier = examples.fit().frontier(notion, [0.05, 0.8, 0.9], validation, rule="vote")
    ax = fb.plot_frontier(frontier, chosen=chosen)
    assert [text.get_text() for text in ax.texts] == ["0.05", "\u2265 0.8"]
    assert ax.texts[0].xy == tuple(frontier.iloc[0][["gap", "loss"]])
    gap = chosen.audit(validation, rule="vote").gap("false_positive_rate").estimate
    wrong = (chosen.predict(validation) != validation["hired"]).mean()
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[gap, wrong]])
    with pytest.raises(ParameterError, match="no evidence"):
        fb.plot_frontier(frontier, chosen=examples.fair())


def test_certificates_are_ordered_by_gamma():
    certificates = [
        examples.model(loss="zero_one", learning_rate=rate, standardize=False)
        .sample(500, cores=1, random_seed=0, progressbar=False)
        .certify()
        for rate in (1, 0.02)
    ]
    ax = fb.plot_certificate(certificates)
    lines = {line.get_label(): line.get_xydata() for line in ax.lines}
    for quantity in ("risk", "gap"):
        expected = [(one.gamma, getattr(one, quantity).upper) for one in certificates[::-1]]
        np.testing.assert_array_equal(lines[f"{quantity}: upper bound"], expected)
    (band,) = ax.collections
    assert list(bars(band)[:, 0]) == [one.gamma for one in certificates if one.vacuous] == [1200]
    with pytest.raises(ParameterError, match="gamma"):
        fb.plot_certificate([examples.fit().certify(people(1))])


def test_calibration_numbers_its_steps_and_admits_failure():
    path = pd.DataFrame({"learning_rate": [1, 0.25, 0.5], "coverage": [0.8, 1, 0.9], "se": 0.02})
    calibration = SimpleNamespace(
        path=path, prob=0.95, learning_rate=0.5, converged=False, region="joint"
    )
    ax = fb.plot_calibration(calibration)
    assert [(text.get_text(), text.xy[0]) for text in ax.texts] == [
        ("1", 1),
        ("2", 0.25),
        ("3", 0.5),
    ]
    assert "not converged: 0.5" in [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.plot_projection(examples.fit()), "not been projected"),
        (lambda: fb.plot_projection(examples.fair(), coefs=["age"]), "'skill'"),
        (lambda: fb.plot_projection(examples.fair(), ax=plt.subplots(2)[1]), "3 coefficients"),
        (lambda: fb.plot_rates(examples.fair()), "Pass an Audit"),
        (lambda: fb.plot_gap(examples.fit().audit()), "which gap"),
        (lambda: fb.plot_frontier(people(0)), "not a frontier"),
        (lambda: fb.plot_calibration(examples.model()), "not calibrated"),
    ],
)
def test_the_wrong_object_is_named(call, message):
    with pytest.raises(ParameterError, match=message):
        call()
