"""Other kinds of tolerance, and another way to get a cell's uncertainty, each in one place."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import fairbayes as fb
from fairbayes._audit.comparison import Comparison
from fairbayes._audit.verdict import judge
from fairbayes._fairness.claims import claims_of
from fairbayes._fairness.counts import Counts
from fairbayes._fairness.tolerance import Ceiling, Floor, Gap, Inequality, Ratio, Tolerance
from fairbayes._meet.sequence import Order, run_tests
from fairbayes.errors import InsufficientEvidenceError
from tests.model.tables import fit_of, people

TRAIN, VALIDATION, EVERYONE = people(4000), people(4000, seed=1), people(50_000, seed=2)
QUIET = {"progressbar": False}


class Lead(Tolerance):
    """The highest value is at most ``value`` above six fifths of the lowest."""

    option, measure, label = "max_lead", "lead", "lead"
    phrase, is_upper = "the lead in {}", True

    def figure(self, high, low):
        return high - 1.2 * low

    @property
    def inequality(self):
        return Inequality(1.0, 1.2, self.value)


@dataclass(frozen=True, repr=False, kw_only=True)
class Leading(fb.DemographicParity):
    max_lead: float | None = None

    _kinds: ClassVar = (Gap, Lead)


Selection = fb.DemographicParity
FLOOR, CEILING = Selection(min_rate=0.4), Selection(max_rate=0.45)


@pytest.fixture(scope="module")
def fit():
    return fit_of("y ~ x + z", TRAIN)


def rates(fit, table):
    return (table.assign(yes=fit.predict(table) == "yes")).groupby("group")["yes"].mean().to_numpy()


def keeps(notion, values):
    in_range = (notion.min_rate or 0) <= min(values) and max(values) <= (notion.max_rate or 1)
    return in_range and np.ptp(values) <= (notion.max_gap or 1)


@pytest.mark.parametrize("kind", [Gap(0.1), Ratio(0.8), Floor(0.4), Ceiling(0.45), Lead(0.1)])
def test_a_kinds_figure_and_inequality_agree_and_its_excess_is_monotone(kind):
    high, low = np.random.default_rng(0).random((2, 1000))
    missed = kind.shortfall(kind.figure(high, low)) > 0
    assert 0 < missed.mean() < 1 and (missed == (kind.inequality.beyond(high, low) > 0)).all()
    assert (missed == (kind.excess(high, low) > kind.allowed)).all()
    assert (kind.excess(high + 0.01, 0.99 * low) >= kind.excess(high, low)).all()


def test_a_new_kind_is_projected_onto_judged_planned_and_met(fit):
    notion = Leading(max_lead=0.05)

    def lead(one, table):
        return max(found := rates(one, table)) - 1.2 * min(found)

    assert fit.audit(VALIDATION).verdict(notion) == "violated"
    assert 0.02 < lead(fit.project(notion), TRAIN) <= 0.05
    assert fit.plan(notion, 4000, **QUIET).loc[4000, "chance"] > 0.8
    fair = fit.meet(notion, VALIDATION, **QUIET)
    assert lead(fair, EVERYONE) <= 0.05
    assert "the lead in selection rate is at most 0.05" in fair.evidence.statement


@pytest.mark.parametrize("notion", [FLOOR, CEILING, Selection(max_gap=0.1, min_rate=0.5)])
def test_a_projection_keeps_a_floor_or_ceiling_and_goes_no_further(fit, notion):
    fair = fit.project(notion)
    found = rates(fair, TRAIN)
    assert keeps(notion, found) and not keeps(notion, rates(fit, TRAIN))
    own = fair.achieved.iloc[-1]
    assert own["vote"] == pytest.approx(min(found) if notion.min_rate else max(found))
    assert own["vote"] == pytest.approx(own["tolerance"], abs=0.02)


def test_a_verdict_judges_it_by_each_groups_own_interval(fit):
    audit, lowest = fit.audit(VALIDATION, rule="vote"), min(rates(fit, VALIDATION))
    verdicts = [audit.verdict(Selection(min_rate=lowest + step)) for step in (-0.05, 0, 0.05)]
    assert verdicts == ["met", "inconclusive", "violated"]
    assert "The lowest selection rate is" in verdicts[2].reason and "too low" in verdicts[2].reason
    n = (VALIDATION["group"] == "f").sum()
    # The end that could show the floor broken is corrected for the two groups.
    ends = stats.beta(lowest * n + 0.5, (1 - lowest) * n + 0.5).ppf([0.025, 0.9875])
    np.testing.assert_allclose(verdicts[0].table.loc[0, ["lower", "upper"]].astype(float), ends)


@pytest.mark.parametrize("notion", [FLOOR, CEILING])
def test_meet_shows_it_by_clopper_and_pearsons_bound(fit, notion, tmp_path):
    fair = fit.meet(notion, VALIDATION, **QUIET)
    assert keeps(notion, rates(fair, EVERYONE))
    group, side = ("f", "greater") if notion.min_rate else ("m", "less")
    yes = fair.predict(VALIDATION[VALIDATION["group"] == group]) == "yes"
    # The level is shared with the other direction's sequence in one of these ways.
    exact = [
        stats.binomtest(yes.sum(), len(yes), alternative=side).proportion_ci(1 - 0.05 * share)
        for share in (1, 0.9, 0.75, 0.5)
    ]
    bound = fair.evidence.table.loc[0, "bound"]
    pair = fair.evidence.table.loc[0, ["low", "high"]].tolist()
    assert pair == ([group, ""] if notion.min_rate else ["", group])
    assert min(abs(one[side == "less"] - bound) for one in exact) < 1e-5
    statement = "lowest selection rate is at least 0.4" if notion.min_rate else "is at most 0.45"
    assert statement in fair.report(tmp_path / "report.json", VALIDATION).read_text()


def test_a_plan_and_a_frontier_are_in_its_terms(fit):
    plan = fit.plan(FLOOR, [6, 10, 4000], **QUIET)
    # Of six rows, one group has three at most. Three yeses bound its rate only at 0.05^(1/3).
    assert plan.loc[6, "chance"] == 0 and plan.loc[6, "tightest"] < 0.05 ** (1 / 3) < 0.4
    assert plan.loc[10, "chance"] < 0.8 < plan.loc[4000, "chance"]
    assert plan.loc[10, "tightest"] < 0.4 < plan.loc[4000, "tightest"]
    with pytest.raises(InsufficientEvidenceError, match="bound the lowest selection rate"):
        fit.meet(FLOOR, VALIDATION[:6], **QUIET)
    frontier = fit.frontier(FLOOR, [0.1, 0.5], rule="vote").drop_duplicates("min_rate")
    assert frontier["status"].tolist() == ["already met", "projected"]
    assert frontier["training_lowest"].iloc[1] == pytest.approx(0.51, abs=0.01)
    ax = Figure().subplots()
    assert fb.plot_frontier(frontier, ax=ax).get_xlabel().startswith("lowest selection rate")


class Clustered(Counts):
    """Every four rows hold the evidence of one."""

    def observed(self, metric):
        return tuple(part / 4 for part in super().observed(metric))

    def measure(self, metric, seed):
        return Counts(self.names, self.rows / 4, self.positive / 4).measure(metric, seed)


def test_another_uncertainty_reaches_verdicts_and_the_tests_of_meet():
    names, notion = ("a", "b"), fb.DemographicParity(max_gap=0.1)
    parts = names, np.array([[800.0, 0], [800, 0]]), np.array([[[272.0, 0], [240, 0]]])
    claims, order = claims_of([notion], names), Order(0, 0.0, [np.eye(2, k=1, dtype=bool)])
    about = {"prob": 0.95, "used": "", "subject": [], "cautions": [], "given": True, "rows": 1600}

    def outcomes(totals):
        tested = run_tests([totals], claims, order, 0.05).of(0)[0].excess
        return str(judge(Comparison([totals], 0), notion, **about)), tested

    plain = Counts(*parts)
    assert outcomes(plain)[0] == "met" and outcomes(plain)[1] < 0.1
    assert outcomes(Clustered(*parts)) == outcomes(plain.scaled(1 / 4))
    assert outcomes(Clustered(*parts))[0] == "inconclusive"
