"""The probability of a whole policy, against posteriors and bootstraps that are made here."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import fairbayes as fb
from fairbayes._fairness.linear import LinearSource
from tests.audit.tables import FPR, audit_draws, from_false_positives, rows_of, some_draws
from tests.audit.tables import random_table as plain_table

DRAWS = 4000
# Three standard errors of a difference between the audit's share of draws and the test's own.
NOISE = 3 * np.sqrt(0.25 / DRAWS + 0.25 / 10_000)


def people(n=1500, seed=0):
    """Sex and race go together, so that their gaps do; and a person has three like rows."""
    rng = np.random.default_rng(seed)
    person = np.arange(n) // 3
    male = (rng.random(n) < 0.5)[person]
    race = np.where(male ^ (rng.random(n) < 0.06)[person], "a", "b")
    x = 0.4 * male + rng.normal(size=n)[person] + 0.5 * rng.normal(size=n)
    table = pd.DataFrame({"sex": np.where(male, "M", "F"), "race": race, "id": person, "x": x})
    y = x + rng.normal(size=n) > -0.8
    return table.assign(y=y, said=x > 0, w=rng.uniform(1, 4, n), job=person % 2)


def bootstrap(table, units=None, weights=1):
    """Each row's weight in each draw of a Bayesian bootstrap of the units."""
    units = np.arange(len(table)) if units is None else units.to_numpy()
    masses = np.random.default_rng(1).standard_exponential((DRAWS, units.max() + 1))
    return masses[:, units] * np.asarray(weights)


def means(table, masses, column, by, among=True):
    members = pd.get_dummies(table[by]).to_numpy() * np.reshape(np.asarray(among), (-1, 1)) * 1.0
    return masses @ (members * table[[column]].to_numpy()) / (masses @ members)


def gap(*arguments):
    return np.ptp(means(*arguments), axis=1)


def assert_joint(audit, figures, make):
    """Each limit is its figure's median, so independent clauses would give a power of a half."""
    limits = np.median(figures, axis=1)
    expected = (np.array(figures) <= limits[:, None]).all(axis=0).mean()
    assert abs(expected - 0.5 ** len(figures)) > 1.5 * NOISE
    assert audit.verdict(make(*limits)).probability == pytest.approx(expected, abs=NOISE)


@pytest.mark.parametrize("seed", range(5))
def test_two_groups_against_the_integral_of_their_betas(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(5, 300, 2)
    x, limit = rng.binomial(n, [0.3, 0.35]), rng.uniform(0.03, 0.2)
    a, b = (stats.beta(hits + 0.5, rows - hits + 0.5) for hits, rows in zip(x, n, strict=True))
    audit = from_false_positives(a=(x[0], n[0]), b=(x[1], n[1]))
    grid = np.linspace(0.25, 1 - 1e-9, 4001)
    within = b.cdf(grid + limit) - b.cdf(np.maximum(grid - limit, 0.25))
    expected = integrate.trapezoid(a.pdf(grid) * within, grid)
    verdict = audit.verdict(fb.FalsePositiveRateParity(max_gap=limit, min_rate=0.25))
    assert verdict.probability == pytest.approx(expected, abs=4 * 0.005)


def three_clauses(by_sex, by_race, recall):
    return [
        fb.DemographicParity(max_gap=by_sex, by="sex"),
        fb.DemographicParity(min_ratio=-by_race, by="race"),
        fb.TruePositiveRateParity(max_gap=recall, by="sex"),
    ]


@pytest.mark.parametrize("design", [{}, {"clusters": "id"}, {"sampling_weights": "w"}])
def test_clauses_on_other_attributes_and_rates_are_drawn_together(design):
    table = people()
    columns = {option: table[name] for option, name in design.items()}
    audit = fb.audit(table.y, table.said, sensitive_features=table[["sex", "race"]], **columns)
    masses = bootstrap(table, columns.get("clusters"), columns.get("sampling_weights", 1))
    race = means(table, masses, "said", "race")
    figures = [
        gap(table, masses, "said", "sex"),
        -race.min(axis=1) / race.max(axis=1),
        gap(table, masses, "said", "sex", table.y),
    ]
    assert_joint(audit, figures, three_clauses)


@pytest.mark.parametrize("kind", ["number", "scores"])
@pytest.mark.parametrize("clustered", [False, True])
def test_means_by_two_attributes(kind, clustered):
    table = people()
    clusters, y = table.id if clustered else None, table.w if kind == "number" else None
    groups = table[["sex", "race"]]
    audit = fb.audit_scores(y, table.x + 1e4, sensitive_features=groups, clusters=clusters)
    masses = bootstrap(table, clusters)
    assert_joint(
        audit,
        [gap(table, masses, "x", by) for by in groups],
        lambda *limits: [
            fb.MeanPredictionParity(max_gap=limit, by=by)
            for limit, by in zip(limits, groups, strict=True)
        ],
    )


def test_a_mean_score_beside_a_rate_at_its_threshold():
    table = people()
    audit = fb.audit_scores(table.y, table.x, sensitive_features=table.sex, threshold=0)
    assert_joint(
        audit,
        [gap(table, bootstrap(table), column, "sex") for column in ("x", "said")],
        lambda a, b: [fb.MeanPredictionParity(max_gap=a), fb.DemographicParity(max_gap=b)],
    )


def test_strata_and_their_mix():
    table = people()
    groups, masses = table[["sex", "race"]], bootstrap(table)
    audit = fb.audit(None, table.said, sensitive_features=groups, control_features=table.job)
    rates = [[means(table, masses, "said", by, table.job == j) for j in (0, 1)] for by in groups]

    def policy(*limits):
        pairs = zip(limits, groups, strict=True)
        return [fb.DemographicParity(max_gap=limit, by=by) for limit, by in pairs]

    assert_joint(audit, np.ptp(rates, axis=3).max(axis=1), policy)
    assert_joint(audit.adjusted(), np.ptp(np.mean(rates, axis=1), axis=2), policy)


def test_a_clause_that_cannot_fail_changes_nothing_and_opposite_ones_leave_nothing():
    table = people()
    audit = fb.audit(table.y, table.said, sensitive_features=table.id % 2, clusters=table.id // 8)
    notion, rates = fb.DemographicParity(max_gap=0.05), audit.rate("accuracy")["estimate"]
    alone, beside = (audit.verdict(p) for p in (notion, [notion, fb.ErrorRateParity(max_gap=1)]))
    assert 0.2 < alone.probability < 0.9
    assert beside.probability == pytest.approx(alone.probability, abs=NOISE)
    right = fb.RateParity(fb.Rate("accuracy", event="correct"), min_rate=rates.min())
    wrong = fb.ErrorRateParity(min_rate=1 - rates.min() + 0.001)
    assert (
        audit.verdict(right).probability > 0.2 > 0.002 > audit.verdict([right, wrong]).probability
    )


def test_each_draw_of_theta_is_judged_on_all_its_clauses():
    table, theta = plain_table(20_000), some_draws(spread=0.5)
    audit = audit_draws(LinearSource(theta), rows_of(table), loss=fb.losses.Logistic())
    said = theta.reshape(-1, 2) @ [np.ones(len(table)), table.x] > 0
    cells = [said[:, (table.sex == g) & (table.y == y)].mean(axis=1) for y in (0, 1) for g in "FM"]
    expected = ((np.max(cells[:2], axis=0) <= 0.35) & (np.min(cells[2:], axis=0) >= 0.55)).mean()
    policy = [fb.FalsePositiveRateParity(max_rate=0.35), fb.TruePositiveRateParity(min_rate=0.55)]
    apart = np.prod([audit.verdict(one).probability for one in policy])
    assert audit.verdict(policy).probability == pytest.approx(expected, abs=0.02)
    assert apart > expected + 0.1


def test_the_text_gives_it_or_says_why_not():
    notion = fb.FalsePositiveRateParity(max_gap=0.1)
    verdict = from_false_positives(a=(20, 100), b=(25, 100)).verdict(notion)
    assert f"whole tolerance holds is {verdict.probability:.2f}." in verdict.reason
    assert "is under 0.01." in from_false_positives(a=(0, 90), b=(60, 90)).verdict(notion).reason
    table = people()
    lacking = fb.audit([0, 0, 1], [0, 1, 1], sensitive_features=["a", "b", "c"])
    few = fb.audit(table.y, table.said, sensitive_features=table.sex, clusters=table.id % 3)
    chances = pd.DataFrame({"F": table.w / 4, "M": 1 - table.w / 4})
    bounded = fb.audit(table.y, table.said, sensitive_features=None, group_probabilities=chances)
    for audit, why in ((lacking, "a figure is"), (few, "there are too few"), (bounded, "the rows")):
        verdict = audit.verdict(notion)
        assert np.isnan(verdict.probability) and f"holds, because {why}" in verdict.reason
    assert f"{FPR}_gap" not in bounded.idata["posterior"]


def test_idata_has_gaps_and_ratios_that_arviz_plots():
    import arviz as az

    table = people()
    audit = fb.audit(None, table.said, sensitive_features=table[["sex", "race"]])
    posterior = audit.idata["posterior"]
    rates = posterior["selection_rate"]
    most, least = rates.max("group"), rates.min("group")
    np.testing.assert_allclose(posterior["selection_rate_gap"], most - least)
    np.testing.assert_allclose(posterior["selection_rate_min_ratio"], least / most)
    ratio = posterior["selection_rate_ratio"].sel(quotient="F & b / M & a")
    np.testing.assert_allclose(ratio, rates.sel(group="F & b") / rates.sel(group="M & a"))
    by_sex = posterior["selection_rate_gap_by"].sel(attribute="sex")
    verdict = audit.verdict(fb.DemographicParity(max_gap=float(by_sex.median()), by="sex"))
    assert verdict.probability == pytest.approx(0.5, abs=NOISE)
    names = [f"selection_rate_{name}" for name in ("gap", "min_ratio_by", "ratio")]
    az.plot_forest(audit.idata, var_names=names, combined=True)
    labels = [text.get_text() for text in plt.gcf().findobj(plt.Text)]
    assert any("F & b / M & a" in label for label in labels)
    plt.close("all")
