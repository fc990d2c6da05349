"""Several clauses at once: each has its own margin, against errors and rates from pandas."""

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._base.rows import Groups, Rows
from fairbayes._fairness.claims import claims_of
from fairbayes._fairness.counts import count_decisions
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fitted.projecting import Obligations
from fairbayes._meet.candidates import margins_to_try
from fairbayes._meet.forecast import Forecast
from fairbayes._meet.meeting import _request
from fairbayes._meet.sequence import run_tests
from fairbayes._meet.validation import weighting_of
from fairbayes._model.fit import state_of
from fairbayes.errors import InsufficientEvidenceError
from tests.model.tables import fit_of, people

TRAIN, VALIDATION, EVERYONE = people(6000), people(6000, seed=1), people(100_000, seed=2)
GAP = fb.DemographicParity(max_gap=0.12, by="group")
FLOOR = fb.TruePositiveRateParity(min_rate=0.75, by="job")
QUIET = {"progressbar": False}


@pytest.fixture(scope="module")
def fit():
    return fit_of("y ~ x + z + job", TRAIN, sensitive=["group", "job"])


@pytest.fixture(scope="module")
def fair(fit):
    return fit.meet([GAP, FLOOR], VALIDATION, **QUIET)


def rates(fit, table, by, positives=False):
    """Each group's share of yeses, and its standard error."""
    table = table[table["y"] == "yes"] if positives else table
    said = pd.Series(1.0 * (fit.predict(table) == "yes")).groupby(table[by].to_numpy())
    return said.mean(), said.sem()


def test_each_clause_is_tightened_by_as_many_of_its_own_standard_errors(fit):
    request = _request(state_of(fit), [GAP, FLOOR], Obligations(), "posterior", "vote", 0.05)
    shares = np.array([[m.share for m in one] for one in margins_to_try(request.for_rows(6000))])
    plain = fit.project([GAP, FLOOR])
    recalls, own = rates(plain, TRAIN, "job", positives=True)
    errors = np.hypot(*rates(plain, TRAIN, "group")[1]), own[(recalls - 1.645 * own).idxmin()]
    numbers = (1 - shares[-11:]) * [0.12, 0.25] / errors
    np.testing.assert_allclose(numbers[:, 0], numbers[:, 1], rtol=0.05)
    assert 4 < numbers[0, 0] < 7 and not numbers[-1].any()


def test_two_attributes_and_a_floor_hold_in_the_population_without_overshooting(fit, fair):
    assert rates(fit, EVERYONE, "job", positives=True)[0].min() < 0.75
    assert np.ptp(rates(fair, EVERYONE, "group")[0]) <= 0.12
    assert rates(fair, EVERYONE, "job", positives=True)[0].min() >= 0.75
    table = fair.evidence.table
    spare, reach = (abs(table["bound"] - table[other]) for other in ("tolerance", "estimate"))
    assert (spare / reach).min() < 1 / 1.645  # one standard error
    for by, positives, metric in (("group", False, "selection"), ("job", True, "true_positive")):
        found = fair.evidence.rates.query(f"metric == '{metric}_rate'")["estimate"]
        np.testing.assert_allclose(found, rates(fair, VALIDATION, by, positives)[0])


@pytest.mark.parametrize(
    "roomy",
    [
        fb.TruePositiveRateParity(min_rate=0.4, by="group"),
        fb.DemographicParity(max_rate=0.75, by="job"),
        fb.ErrorRateParity(max_gap=0.2, by="job"),
    ],
    ids=str,
)
def test_a_clause_that_has_room_is_left_alone(fit, roomy):
    alone, both = (fit.meet(one, VALIDATION, **QUIET) for one in (GAP, [GAP, roomy]))
    (first, errors), (second, _) = (rates(one, TRAIN, "group") for one in (alone, both))
    assert abs(np.ptp(first) - np.ptp(second)) < np.hypot(*errors) / 4  # the same candidate
    right = [np.mean(one.predict(EVERYONE) == EVERYONE["y"]) for one in (alone, both)]
    assert np.ptp(right) < np.sqrt(right[0] * (1 - right[0]) / len(TRAIN)) / 2


def test_later_steps_keep_each_clauses_own_margin(fit, fair, tmp_path):
    fair.save(tmp_path / "fair.nc")
    loaded = fb.load(tmp_path / "fair.nc", data=TRAIN)

    def figures(one):
        gap, recall = rates(one, TRAIN, "group")[0], rates(one, TRAIN, "job", positives=True)[0]
        return np.array([np.ptp(gap), -recall.min()])

    kept, plain = figures(loaded.with_cutoff(probability=0.6)), figures(fit.project([GAP, FLOOR]))
    np.testing.assert_allclose(kept, figures(fair), atol=0.006)
    assert (kept < plain - 0.006).all()


def test_training_rows_from_another_population_are_corrected_beyond_their_noise(fit):
    def shifted(table):
        return table.assign(x=table["x"] + 4 * (table["group"] == "m"))

    fair = fit.meet(fb.DemographicParity(max_gap=0.25, by="group"), shifted(VALIDATION), **QUIET)
    assert np.ptp(rates(fair, shifted(EVERYONE), "group")[0]) <= 0.25
    own, errors = rates(fair, TRAIN, "group")
    assert np.ptp(own) < 0.25 - 7 * np.hypot(*errors)


def test_a_floor_that_is_not_shown_names_one_group(fit):
    rows = VALIDATION.drop(VALIDATION.query("job == 'smith' and y == 'yes'").index[4:])
    with pytest.raises(InsufficientEvidenceError, match="'smith', with 4 positives") as caught:
        fit.meet([GAP, FLOOR], rows, **QUIET)
    assert "between" not in str(caught.value) and caught.value.best_bound < 0.75


def test_a_plan_tightens_the_gap_and_keeps_the_floor(fit):
    plan = fit.plan([FLOOR, GAP], 30_000, **QUIET).loc[30_000]
    # The training rows' own error in the gap is about 0.013, and bounds what can be shown.
    assert plan["chance"] > 0.95 and 0.008 < plan["tightest"] < 0.04


def test_the_forecast_knows_that_two_claims_count_the_same_rows():
    rng, n, size = np.random.default_rng(0), 200_000, 1000
    groups, y = Groups(np.arange(n) % 2, ("a", "b")), 1.0 * (rng.random(n) < 0.9)
    rows, said = Rows(np.zeros((n, 0)), y, np.ones(n), groups), 1.0 * (rng.random(n) < 0.5)
    floors = [fb.DemographicParity(min_rate=0.45), fb.TruePositiveRateParity(min_rate=0.45)]
    claims, criterion = claims_of(floors, groups.names), Criterion(fb.losses.ZeroOne())

    def forecast(own):
        made = Forecast(rows, said[None], np.ones(1), own, criterion, "vote", weighting_of(rows))
        return made.best_order(made.counted(size), 0.05)

    (order, chance), found = forecast(claims), []
    for _ in range(400):
        some = rows.take(drawn := rng.integers(n, size=size))
        totals = count_decisions(some.groups, some.y, said[drawn], some.weights)
        found.append(run_tests([totals], claims, order, 0.05).misses.min() <= 0)
    error = np.sqrt(chance * (1 - chance) * (1 / 400 + 1 / 2000))
    if_independent = forecast(claims[:1])[1] * forecast(claims[1:])[1]
    assert abs(np.mean(found) - chance) < 3 * error < abs(np.mean(found) - if_independent)
