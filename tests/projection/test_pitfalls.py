"""Small inputs on which other tools' constraints went wrong."""

from pathlib import Path

import arviz as az
import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._convex.conic import ConicProgram
from fairbayes.errors import ConstraintError, ProjectionError, TrivialClassifierWarning
from tests.projection.helpers import assert_promise, laplace, project, table

SAMPLING = dict(cores=1, random_seed=1, progressbar=False)
X, Y, GROUPS = table(n=2000, d=3)
DATA = pd.DataFrame({"a": X[:, 1], "b": X[:, 2], "y": Y, "group": GROUPS})


def fitted(data):
    return fb.Model("y ~ a + b", data, sensitive="group").sample(500, **SAMPLING)


@pytest.fixture(scope="module")
def fit():
    return fitted(DATA)


def test_the_tolerance_is_between_the_two_groups_and_the_achieved_gap_is_shown(fit):
    fair = fit.project(fb.DemographicParity(max_gap=0.05))
    gap = np.ptp(pd.Series(fair.predict(DATA)).groupby(GROUPS).mean())
    assert 0.03 < gap <= 0.05
    assert fair.achieved["vote"].iloc[0] == pytest.approx(gap)


def test_one_set_holds_every_draw_and_draws_inside_it_do_not_move(fit):
    gaps = fit.audit().gap("selection_rate")
    fair = fit.project(fb.DemographicParity(max_gap=gaps.estimate + 0.02))
    before, after = (one.idata.posterior["theta"].values for one in (fit, fair))
    inside = fair.convex_set.contains(before)
    assert fair.convex_set.contains(after).all() and 0 < inside.mean() < 1
    np.testing.assert_array_equal((before == after).all(axis=-1), inside)


def test_a_group_with_no_negatives_cannot_be_held_to_a_false_positive_rate():
    groups = np.where((Y == 1) & (X[:, 2] > 1), 2, GROUPS)
    with pytest.raises(ConstraintError, match="'2': no negatives"):
        project(laplace(X, Y), fb.FalsePositiveRateParity(max_gap=0.05).on(X, Y, groups))


def test_a_tolerance_that_only_a_constant_classifier_meets_warns_with_its_loss():
    rng = np.random.default_rng(0)
    groups = (np.arange(2000) < 200).astype(int)
    X = np.column_stack([np.ones(2000), 5 * groups + rng.random(2000)])
    y = (X[:, 1] >= np.sort(X[:, 1])[-100]).astype(int)
    notion = fb.DemographicParity(max_gap=0.001)
    with pytest.warns(
        TrivialClassifierWarning, match=r"against 0\.0500 for the constant"
    ) as caught:
        fair = project(laplace(X, y), notion.on(X, y, groups))
    assert all("tests" in Path(one.filename).parts for one in caught)
    assert_promise(notion, fair, X, y, groups)


def test_a_predictor_near_a_million_gives_the_same_decisions(fit):
    large, notion = DATA.assign(a=1e6 + 1e5 * DATA.a), fb.EqualizedOdds(max_gap=0.05)
    np.testing.assert_array_equal(
        fitted(large).project(notion).predict(large), fit.project(notion).predict(DATA)
    )
    theta, units = laplace(X, Y), np.array([1, 1e6, 1])
    plain, scaled = (project(theta / u, notion.on(X * u, Y, GROUPS)) * u for u in (1, units))
    np.testing.assert_allclose(scaled, plain, atol=1e-5)


def test_feasibility_is_rechecked_whatever_the_solver_says(monkeypatch):
    def lying(self, options):
        self.scaled.value = self.point.value
        return cp.OPTIMAL

    monkeypatch.setattr(ConicProgram, "_solve", lying)
    for constraints in (lambda t: [cp.norm(t) <= 0.1], lambda t: [t <= 0]):
        with pytest.raises(ProjectionError, match="feasibility check"):
            project(laplace(X, Y), fb.ConvexSet(constraints), solver="cvxpy")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_coordinate_held_at_its_bound_is_an_exact_point_mass(fit):
    fair = fit.project(fb.ConvexSet(lambda t: [t[1] <= 0.25]), var_name="theta")
    assert np.unique(fair.idata.posterior["theta"].values[..., 1]).tolist() == [0.25]
    assert float(az.summary(fair.idata, var_names="theta")["sd"].iloc[1]) == 0
