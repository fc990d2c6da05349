"""Weights that are no frequencies never add evidence."""

import json
from dataclasses import replace
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fairbayes as fb
from fairbayes._audit.fitted import RULES, tally_block
from fairbayes._audit.paired import changes_of, merge_pairs, pair_block
from fairbayes._audit.tallies import audit_tallies, merge_tallies
from fairbayes._audit.weighting import Weighting
from fairbayes._base.rows import Rows
from fairbayes._fairness.cutoff import Criterion
from fairbayes._fairness.linear import LinearSource
from tests.audit.tables import FPR, random_table, rows_of, some_draws


def decisions(table, weights):
    return fb.audit(table.y, table.decision, sensitive_features=table.sex, weights=weights)


def scores(table, weights):
    return fb.audit_scores(
        table.y, table.p, sensitive_features=table.sex, weights=weights, threshold=0.6
    )


def numbers(table, weights):
    return fb.audit_scores(table.x, table.p, sensitive_features=table.sex, weights=weights)


def models(table, weights):
    both = {"old": table.decision, "new": table.rival}
    return fb.compare(table.y, both, sensitive_features=table.sex, weights=weights)


def table_of(n, seed=0):
    table = random_table(n, seed)
    uneven = np.random.default_rng(seed).lognormal(3, 1, n)
    return table.assign(p=expit(table.x), rival=(table.x > 0.2).astype(int), uneven=uneven)


def weighted_rows(table, weights):
    rows = rows_of(table)
    return Rows(rows.X, rows.y, np.asarray(weights, dtype=float), rows.groups)


def tallied(rows, loss=None):
    source = LinearSource(some_draws(draws=20))
    return tally_block(rows, source=source, loss=loss or fb.losses.Logistic(), rules=RULES)


def assert_same_figures(one, other):
    pd.testing.assert_frame_equal(one.summary(), other.summary(), rtol=1e-6, check_dtype=False)


@pytest.mark.parametrize("audit", [decisions, scores, numbers])
def test_equal_weights_that_are_no_counts_give_the_unweighted_intervals(audit):
    table = table_of(60)
    heavy, plain = audit(table, np.full(60, 1523.7)), audit(table, None)
    assert heavy.n == 60
    assert "60 rows" in repr(heavy)
    for metric in plain.metrics:
        pd.testing.assert_frame_equal(heavy.rate(metric), plain.rate(metric), atol=0.02)


def test_sixty_heavy_rows_do_not_meet_a_tolerance_or_settle_a_comparison():
    table, weights = table_of(60), np.full(60, 1523.7)
    plain = decisions(table, None).gap("selection_rate")
    notion = fb.DemographicParity(max_gap=plain.estimate + 0.03)
    assert decisions(table, weights).verdict(notion) == "inconclusive"
    assert_same_figures(models(table, weights), models(table, None))


def test_rows_count_as_their_effective_number_where_every_cell_has_the_same_weights():
    weights = np.tile([10.5, 20.5, 90.5], 8)
    y, decision, group = (np.repeat(np.arange(8) >> bit & 1, 3) for bit in range(3))
    audit = fb.audit(y, decision, sensitive_features=group, weights=weights)
    assert audit.rate("accuracy")["n"].sum() == pytest.approx(
        weights.sum() ** 2 / (weights @ weights)
    )
    assert "The 24 rows hold the evidence of about 14 independent ones" in " ".join(audit.notes)


@pytest.mark.parametrize("audit", [decisions, scores, numbers])
def test_a_small_group_of_heavy_rows_counts_as_no_more_than_its_rows(audit):
    table = table_of(3000).assign(sex=["F"] * 40 + ["M"] * 2960)
    result = audit(table, np.where(table.sex == "F", 100.5, 0.5))
    assert all(result.rate(metric).loc["F", "n"] <= 40 + 1e-9 for metric in result.metrics)


def test_intervals_cover_when_the_heavy_rows_are_those_selected():
    # Selected rows are sampled a tenth as often, and weighted to make up for it.
    rng, truth, runs = np.random.default_rng(0), 0.15, 150
    sampled, covered = truth / (truth + 10 * (1 - truth)), 0
    for _ in range(runs):
        selected = rng.random(4000) < sampled
        weights = np.where(selected, 105.5, 10.55)
        audit = fb.audit(None, selected, sensitive_features=[0, 1] * 2000, weights=weights)
        covered += audit.rate("selection_rate").eval("lower <= @truth <= upper").sum()
    assert covered / (2 * runs) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / (2 * runs))


def test_estimates_are_weighted_whatever_the_scale():
    table = table_of(500)
    audit, negatives = decisions(table, table.uneven), table[table.y == 0]
    for sex, rows in negatives.groupby("sex"):
        expected = np.average(rows.decision, weights=rows.uneven)
        assert audit.rate(FPR).loc[sex, "estimate"] == pytest.approx(expected)
    pd.testing.assert_frame_equal(audit.rate(FPR), decisions(table, table.uneven * 7.3).rate(FPR))


def test_counts_that_were_computed_are_still_frequencies():
    table = table_of(100)
    assert decisions(table, np.full(100, 0.07 * 100)).n == 700


@pytest.mark.parametrize("audit", [decisions, scores, numbers, models])
def test_dask_weighs_rows_as_memory_does(audit):
    table = table_of(300)
    table.loc[:99, "uneven"] = 3.0  # One partition alone would pass for frequencies.
    lazy = dd.from_pandas(table, npartitions=3)
    one, other = (audit(rows, rows.uneven).summary() for rows in (lazy, table))
    pd.testing.assert_frame_equal(one, other, atol=0.02)


@pytest.mark.parametrize("loss", [fb.losses.Logistic(), fb.losses.Squared()])
@pytest.mark.parametrize("rule", RULES)
def test_a_fit_gains_no_evidence_from_weights_or_from_repeats(rule, loss):
    table = table_of(60)
    plain = audit_tallies(tallied(weighted_rows(table, np.ones(60)), loss), rule)
    heavy = audit_tallies(tallied(weighted_rows(table, np.full(60, 1523.7)), loss), rule)
    joined = tallied(weighted_rows(pd.concat([table] * 8), np.ones(480)), loss)
    joined = replace(joined, weighting=replace(joined.weighting, design_effect=8))
    repeated = audit_tallies(joined, rule)
    assert (heavy.n, repeated.n) == (60, 480)
    assert "The 480 rows hold the evidence of about 60 independent" in " ".join(repeated.notes)
    metric = plain.metrics[0]
    for audit in (heavy, repeated):
        pd.testing.assert_frame_equal(audit.rate(metric), plain.rate(metric), atol=0.02)


def test_blocks_add_up_to_the_whole_table():
    table = table_of(300)
    rows = weighted_rows(table, np.where(table.index < 100, 1, table.uneven))
    blocks = [rows.take(part) for part in np.split(np.arange(300), [100, 100, 170])]
    merged, whole = merge_tallies([tallied(block) for block in blocks]), tallied(rows)
    for rule in RULES:
        one, other = (audit_tallies(tallies, rule).rate(FPR) for tallies in (merged, whole))
        np.testing.assert_allclose(one[["n", "estimate"]], other[["n", "estimate"]])
    before, weighting = some_draws(draws=20), Weighting.of(rows.weights)
    for loss in (fb.losses.Logistic(), fb.losses.Squared()):
        stages = {"before": before, "after": before + 0.2}
        pair = partial(pair_block, **stages, criterion=Criterion(loss), rule="vote", with_auc=False)
        [one] = changes_of(merge_pairs([pair(block) for block in blocks]), 0.95, weighting)
        [other] = changes_of(pair(rows), 0.95, weighting)
        assert one[1:] == pytest.approx(other[1:])


@pytest.mark.parametrize("audit", [decisions, scores])
def test_a_report_shows_the_rows_themselves(audit, tmp_path):
    table = table_of(200)
    path = audit(table, table.uneven).report(tmp_path / "audit.json")
    data = json.loads(path.read_text())["data"]
    shown, expected = pd.DataFrame(data["groups"]), pd.crosstab(table.sex, table.y)
    assert data["n"] == shown["n"].sum() == 200
    np.testing.assert_array_equal(shown[["negatives", "positives"]], expected)


def test_more_rows_are_real_rows_like_these():
    table = table_of(200)
    notion = fb.DemographicParity(max_gap=decisions(table, None).gap("selection_rate")[0] + 0.05)
    halves, ones = (decisions(table, [w] * 200).verdict(notion).more_rows for w in (0.5, 1))
    assert halves + 200 == pytest.approx(2 * (ones + 200), rel=0.2)
