"""What becomes of the margin and the evidence after ``meet``, against a recount of decisions."""

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes.errors import CertificateError, ParameterError
from tests.model.tables import draws_of, fit_of, people, policies

TRAIN, VALIDATION, OTHER = people(4000), people(2500, seed=1), people(6000, seed=2)
POLICY, SECOND = fb.DemographicParity(max_gap=0.12), fb.ErrorRateParity(max_gap=0.1)
ROOMY = fb.TruePositiveRateParity(max_gap=0.6)
QUIET = {"progressbar": False}
# The search aims at smoothed rates, which differ from the real ones by about this.
SMOOTHING = 0.005


@pytest.fixture(scope="module")
def fit():
    return fit_of("y ~ x + z", TRAIN)


@pytest.fixture(scope="module")
def fair(fit):
    return fit.meet(POLICY, VALIDATION, **QUIET)


@pytest.fixture(scope="module")
def loaded(fair, tmp_path_factory):
    fair.save(path := tmp_path_factory.mktemp("saved") / "fair.nc")
    return fb.load(path, data=TRAIN)


def capped(fit):
    most = np.median(draws_of(fit)[:, 2])
    return fit.project(fb.ConvexSet(lambda t: [t[2] <= most]), var_name="theta")


def gap(fit):
    rates = pd.Series(fit.predict(TRAIN) == "yes").groupby(TRAIN["group"]).mean()
    return rates["m"] - rates["f"]


@pytest.mark.parametrize("which", ["fair", "loaded"])
@pytest.mark.parametrize(
    "step",
    [
        lambda fit: fit.with_cutoff(probability=0.5),
        lambda fit: fit.project(POLICY),
        lambda fit: fit.project(ROOMY),
        lambda fit: fit.project(fb.ConvexSet(lambda t: [t[2] <= 50]), var_name="theta"),
    ],
)
def test_a_step_that_asks_for_nothing_changes_nothing(request, which, step):
    before = request.getfixturevalue(which)
    after = step(before)
    np.testing.assert_array_equal(draws_of(after), draws_of(before))
    assert repr(after.evidence) == repr(before.evidence)
    assert after.convex_set.contains(draws_of(after)).all()


def test_a_constraint_that_asked_for_nothing_is_still_kept_later(fair):
    roomy = fair.project(ROOMY)
    assert roomy.achieved["notion"].tolist() == [repr(POLICY), repr(ROOMY)]
    assert len(roomy.with_cutoff(probability=0.4).achieved) == 2


@pytest.mark.parametrize(
    ("loss", "cut"),
    [
        ("logistic", {"selection_rate": 0.45}),
        (fb.losses.Logistic(false_negative_cost=1.5), {"probability": 0.4}),
    ],
)
def test_nor_does_the_cutoff_that_a_fit_already_has(loss, cut):
    fit = fit_of("y ~ x + z", TRAIN, loss=loss)
    fit = fit.with_cutoff(**cut) if "selection_rate" in cut else fit
    fair = fit.meet(POLICY, OTHER, **QUIET)
    for again in (fair.with_cutoff(**cut), fair.project(ROOMY)):
        np.testing.assert_array_equal(again.predict(TRAIN), fair.predict(TRAIN))
        assert again.evidence.statement == fair.evidence.statement


@pytest.mark.parametrize("which", ["fair", "loaded"])
@pytest.mark.parametrize(
    "step",
    [
        lambda fit: fit.with_cutoff(probability=0.4),
        lambda fit: fit.with_cutoff(selection_rate=0.3).with_cutoff(probability=0.5),
        capped,
    ],
)
def test_any_other_keeps_the_margin_and_drops_the_evidence(request, fit, which, step):
    before = request.getfixturevalue(which)
    after = step(before)
    assert gap(after) < gap(before) + SMOOTHING < gap(step(fit.project(POLICY)))
    assert after.evidence is None
    assert after.audit(VALIDATION).verdict(ROOMY) == "inconclusive"
    with pytest.raises(CertificateError, match="chosen on these rows"):
        after.certify(VALIDATION)


def test_a_frontier_of_another_notion_keeps_it(fair):
    frontier = fair.frontier(SECOND, [0.5], VALIDATION, rule="vote")
    wrong = (fair.predict(VALIDATION) != VALIDATION["y"]).mean()
    assert frontier["loss"].iloc[0] == pytest.approx(wrong, abs=0.003)
    assert set(frontier["rows"]) == {"validation"}


def test_a_second_meet_keeps_it_and_remembers_both_sets_of_rows(fair):
    second = fair.meet(SECOND, OTHER, **QUIET)
    assert gap(second) < gap(fair) + SMOOTHING and second.evidence.notions == (SECOND,)
    for rows in (VALIDATION, OTHER):
        assert second.audit(rows).verdict(ROOMY) == "inconclusive"


def test_on_the_same_rows_it_tests_the_first_policy_again_and_says_so(fit, fair):
    second = fair.meet(SECOND, VALIDATION, **QUIET)
    both = fit.meet([SECOND, POLICY], VALIDATION, **QUIET)
    pd.testing.assert_frame_equal(second.evidence.table, both.evidence.table)
    assert "another try" in repr(second.evidence) and "another try" not in repr(both.evidence)
    assert "cannot see other tries" in " ".join(both.evidence.assumptions)


def test_a_regression_keeps_it_too():
    train, validation = (policies(3000, seed).eval("pay = x + 5 * z + claims") for seed in (0, 1))
    fit = fit_of("pay ~ x + z", train, loss="squared", positive=None)
    policy = fb.MeanPredictionParity(max_gap=3)
    fair = fit.meet(policy, validation, **QUIET)

    def apart(one):
        return np.ptp(pd.Series(one.predict(train)).groupby(train["group"]).mean())

    cap = fb.ConvexSet(lambda t: [t[2] <= 4])
    further = fair.project(cap, var_name="coefficients")
    assert apart(further) <= apart(fair) + 0.03 < apart(fit.project(policy))
    assert further.evidence is None


def test_a_set_is_known_by_its_origin_and_not_by_its_description(fit, fair):
    with pytest.raises(ParameterError, match="another fit's convex_set"):
        fit.project(fair.convex_set, var_name="theta").intervals(**QUIET)
    named = fb.ConvexSet(lambda t: [t[2] <= 0.8], description="the exact set of my choice")
    own = fit.project(named, var_name="theta").convex_set
    assert fit.project(own, var_name="theta").intervals(**QUIET)["upper"].notna().all()
