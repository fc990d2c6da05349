"""Small inputs that other tools' audits got wrong."""

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._base.rows import Groups, Rows
from fairbayes._fairness.linear import LinearSource
from fairbayes.errors import DataError, FairbayesWarning
from tests.audit.tables import FPR, audit_draws, from_false_positives, random_table

QUICK = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}


def test_a_tolerance_is_on_the_difference_between_groups_not_from_their_mean():
    result = from_false_positives(a=(10_000, 100_000), b=(18_000, 100_000))
    assert result.gap(FPR).estimate == pytest.approx(0.08)
    assert result.verdict(fb.FalsePositiveRateParity(max_gap=0.05)) == "violated"


def test_a_gap_closed_on_noise_is_labelled_and_not_established():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 50))).add_prefix("x")
    table = table.assign(y=rng.integers(0, 2, 400), group=rng.integers(0, 2, 400))
    tight = fb.FalsePositiveRateParity(max_gap=0.03)
    fit = fb.Model("y ~ .", table[:200], sensitive="group").sample(1000, **QUICK)
    with pytest.warns(FairbayesWarning, match="of their spread"):
        fair = fit.project(tight)

    seen, new = fair.audit(), fair.audit(table[200:])

    assert seen.gap(FPR).estimate <= 0.03
    assert "training rows" in repr(seen)
    assert "training" not in repr(new)
    assert seen.verdict(tight) == "inconclusive"
    assert new.verdict(tight) != "met"
    assert new.gap(FPR).upper > 0.1


def test_the_vote_and_the_randomised_rule_are_audited_apart():
    rows = Rows(
        np.ones((100, 1)), np.zeros(100), np.ones(100), Groups(np.arange(100) % 2, ("a", "b"))
    )
    six_in_ten = np.array([1.0] * 6 + [-1.0] * 4).reshape(1, 10, 1)
    for rule, expected in [("vote", 1.0), ("randomized", 0.6)]:
        result = audit_draws(LinearSource(six_in_ten), rows, loss=fb.losses.ZeroOne(), rule=rule)
        np.testing.assert_allclose(result.rate("selection_rate").estimate, expected)
        assert set(result.summary().rule) == {rule}
        assert f"{rule}:" in repr(result)


@pytest.mark.parametrize("container", [list, lambda x: np.array(x, dtype=object), pd.Series])
@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, ""])
def test_a_row_without_a_group_is_named(container, missing):
    groups = container(["a", "b", "a", "b", missing, "a", "b"])
    with pytest.raises(DataError, match="row 4"):
        fb.audit([0, 1, 0, 1, 0, 1, 0], [0, 1, 1, 1, 0, 0, 0], sensitive_features=groups)


def test_a_group_with_no_negatives_has_no_false_positive_rate():
    result = fb.audit(
        [0, 0, 1], [0, 0, 1], sensitive_features=["a", "b", "c"], weights=[5000, 5000, 5000]
    )
    assert result.rate(FPR).loc["c", ["estimate", "lower", "upper"]].isna().all()
    assert result.undefined(FPR) == {"c": "'c' has no rows whose outcome is negative"}
    assert np.isnan(result.gap(FPR)).all()
    verdict = result.verdict(fb.FalsePositiveRateParity(max_gap=0.05))
    assert verdict == "inconclusive"
    assert "'c' has no rows" in verdict.reason
    assert result.verdict(fb.FalsePositiveRateParity(max_gap=0.05, exclude="c")) == "met"


def test_no_errors_in_five_rows_is_a_wide_interval():
    result = from_false_positives(a=(0, 5), b=(0, 5))
    assert (result.rate(FPR).lower == 0).all()
    assert (result.rate(FPR).upper > 0.5).all()
    assert result.gap(FPR).upper > 0.3


@pytest.mark.parametrize("labels", [("no", "yes"), (1, 2), (2, 1), (0, 2), (-1, 1)])
def test_other_labels_need_positive_and_then_give_the_same_audit(labels):
    table = random_table(200)
    y, decision = np.take(labels, table.y), np.take(labels, table.decision)
    with pytest.raises(DataError, match="positive="):
        fb.audit(y, decision, sensitive_features=table.sex)
    pd.testing.assert_frame_equal(
        fb.audit(y, decision, sensitive_features=table.sex, positive=labels[1]).summary(),
        fb.audit(table.y, table.decision, sensitive_features=table.sex).summary(),
    )


def test_bounds_rescale_a_loss_with_unequal_costs():
    # With a weaker predictor, the best rule at this cost is all but constant.
    train, test = (random_table(2000, seed).eval("x = x + y") for seed in (0, 1))
    loss = fb.losses.ZeroOne(false_negative_cost=5)
    model = fb.Model(
        "y ~ x", train, sensitive="sex", loss=loss, learning_rate=0.02, standardize=False
    )
    fit = model.sample(600, **QUICK)
    found = fit.certify()
    assert found.gamma == pytest.approx(0.02 * 2000 * 5)
    unit = fb.bounds.kl_interval(found.risk.estimate / 5, found.kl, 2000, 0.05 / 3)
    assert found.risk[1:] == pytest.approx(5 * np.array(unit))
    cost = np.where(test.y == 1, 5, 1) @ (fit.predict(test) != test.y) / len(test)
    assert fit.certify(test).risk.estimate == pytest.approx(cost)
