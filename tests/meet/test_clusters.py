"""What a fit shows on rows that come in clusters, with sampling weights or unknown groups."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import rel_entr

import fairbayes as fb
from fairbayes.errors import CertificateError, DataWarning, InsufficientEvidenceError
from tests.model.tables import draws_of, panel
from tests.model.test_sample_design import DESIGN, TRAIN, declined, foreseen, sampled

VALIDATION, POLICY = panel(1500, 1), fb.DemographicParity(max_gap=0.15)
QUIET = {"progressbar": False}


@pytest.fixture(scope="module")
def fit():
    return sampled(unknown=[None, "Declined"], **DESIGN)


@pytest.fixture(scope="module")
def met(fit):
    return fit.meet(POLICY, declined(VALIDATION), **QUIET)


@pytest.fixture(scope="module")
def with_effects():
    train = panel(120, years=6)
    return train, sampled(train, "y ~ x + z + (1|id)")


def effective_rows(table, said):
    """Of each group's weighted rate, by the linearised variance."""
    found = {}
    for name, rows in table.assign(said=said).groupby("group"):
        rate = np.average(rows["said"], weights=rows["w"])
        sums = (rows["w"] * (rows["said"] - rate)).groupby(rows["id"]).sum() / rows["w"].sum()
        found[name] = rate, rate * (1 - rate) / (sums @ sums)
    return pd.DataFrame(found, index=["estimate", "n"]).T


def test_the_evidence_rests_on_effective_rows_and_says_so(met, tmp_path):
    table, evidence = declined(VALIDATION), met.evidence
    expected = effective_rows(table, met.predict(table) == "yes").loc[["f", "m"]]
    np.testing.assert_allclose(evidence.rates["estimate"], expected["estimate"])
    np.testing.assert_allclose(evidence.rates["n"], expected["n"], rtol=0.03)
    assert evidence.approximate
    assert evidence.statement.startswith("6,000 validation rows in 1,500 clusters show, with about")
    assert "whose group is known" in evidence.statement
    assert "1,200 rows is not. They could move" in " ".join(evidence.notes)
    met.save(tmp_path / "fit.nc")
    assert repr(fb.load(tmp_path / "fit.nc").evidence) == repr(evidence)


def test_neither_the_weights_scale_nor_partitions_change_the_evidence(fit, met):
    table = declined(VALIDATION).sample(frac=1, random_state=0).reset_index(drop=True)
    other = fit.meet(POLICY, dd.from_pandas(table.assign(w=table["w"] / 1e6), 3), **QUIET)
    pd.testing.assert_frame_equal(other.evidence.table, met.evidence.table)


def test_rows_of_a_training_cluster_are_not_new(fit, met):
    table = VALIDATION.assign(id=VALIDATION["id"].replace(10**6, 5))
    with pytest.raises(CertificateError, match=r"hold 1 of these 1,500 clusters.*whole clusters"):
        fit.meet(POLICY, table)
    with pytest.warns(DataWarning, match="hold 1 of these"):
        assert fit.audit(table.assign(home=table["id"] // 2), clusters="home").training
    with pytest.raises(CertificateError, match="chosen on these rows"):
        met.certify(panel(1500, 2).assign(id=VALIDATION["id"]))


def test_clusters_that_are_drawn_from_one_table_are_new_and_renumbered_ones_are_not():
    everyone, rng = panel(300, years=20), np.random.default_rng(0)

    def drawn(n):
        people = pd.DataFrame({"id": rng.integers(300, size=n), "new": rng.integers(2**62, size=n)})
        return people.merge(everyone)

    fit = sampled(train := drawn(150), clusters="new")
    assert not any(fit.audit(drawn(30), with_scores=False).training for _ in range(20))
    assert fit.audit(train[100:].assign(new=train["new"] + 1), with_scores=False).training


def test_too_few_clusters_show_nothing(fit):
    table = VALIDATION.assign(id=10**6 + VALIDATION["id"] % 6)
    with pytest.raises(InsufficientEvidenceError, match=r"in 6 clusters: too few.*more clusters"):
        fit.meet(POLICY, table, **QUIET)


def test_a_plan_foresees_the_effective_rows(fit):
    said = fit.design(TRAIN)["x"] > 0
    np.testing.assert_allclose(foreseen(fit), effective_rows(TRAIN, said)["n"], rtol=1e-9)


def test_a_plan_foresees_that_groups_of_one_cluster_move_apart():
    """Each pair's two decisions are opposite, which doubles the variance of their difference."""
    table = panel(600, years=1).assign(id=np.arange(600) // 2, group=["f", "m"] * 300)
    table["x"] = np.repeat(np.resize([1, -1], 300), 2) * np.resize([1, -1], 600)
    np.testing.assert_allclose(foreseen(sampled(table, clusters="id")), [150, 150])


def test_a_certificate_counts_clusters():
    fit = sampled(clusters="id")
    certificate = fit.certify(VALIDATION, POLICY)
    assert certificate.n == 1500 and "no cluster of the population" in certificate.assumptions[1]
    mean, upper = certificate.risk.estimate, certificate.risk.upper
    assert mean == pytest.approx(np.mean(fit.predict(VALIDATION) != VALIDATION["y"]))
    divergence = rel_entr(mean, upper) + rel_entr(1 - mean, 1 - upper)
    assert 1500 * divergence == pytest.approx(1 - np.log(0.05 / 4))
    with pytest.raises(CertificateError, match="have clusters or sampling weights"):
        fit.certify()


def test_a_fits_audit_and_frontier_are_those_of_its_decisions(fit):
    said, columns = fit.predict(VALIDATION) == "yes", ["estimate", "n"]
    expected = effective_rows(VALIDATION, said)
    asked = sampled().audit(VALIDATION, rule="vote", **DESIGN).rate("selection_rate")
    assert (asked["n"] < 1000).all()
    rates = fit.audit(VALIDATION, rule="vote").rate("selection_rate")
    np.testing.assert_allclose(rates[columns], expected[columns], rtol=0.03)
    point = fit.frontier(POLICY, [1.0], VALIDATION, rule="vote").iloc[0]
    wrong = effective_rows(VALIDATION.assign(group="all"), said != (VALIDATION["y"] == "yes"))
    rate, n = wrong.iloc[0]
    width = 2 * 1.96 * np.sqrt(rate * (1 - rate) / n)
    assert point["loss_upper"] - point["loss_lower"] == pytest.approx(width, rel=0.08)


def test_a_report_and_the_changes_use_the_design(met, tmp_path):
    test = declined(panel(600, 2))
    report = json.loads(met.report(tmp_path / "r.json", test).read_text())
    assert (report["data"]["clusters"], report["data"]["unknown"]) == (600, 480)
    assert "480 rows" in " ".join(report["certificate"]["notes"])
    assert "600 clusters" in met.report(tmp_path / "r.html", test).read_text()
    before = sampled(**DESIGN).predict(test)
    gained = ((met.predict(test) == "yes") & (before == "no"))[women := test["group"] == "f"]
    changes = met.changes(test).loc["f"]
    assert (changes["n"], changes["gained"]) == (women.sum(), gained.sum())
    assert changes["share_gained"] == pytest.approx(np.average(gained, weights=test["w"][women]))


def test_repeated_new_levels_are_clusters_without_being_asked(with_effects):
    fit = with_effects[1]
    asked = fit.audit(VALIDATION, clusters="id", rule="vote").rate("selection_rate")
    for table in (VALIDATION, dd.from_pandas(VALIDATION, 2)):
        audit = fit.audit(table, rule="vote", with_scores=False)
        pd.testing.assert_frame_equal(audit.rate("selection_rate"), asked)
    assert asked["n"].sum() < 0.6 * len(VALIDATION) and "taken as one cluster" in " ".join(
        audit.notes
    )
    assert "1,500 clusters" in fit.meet(POLICY, VALIDATION, **QUIET).evidence.statement


@pytest.mark.parametrize("options", [{}, {"clusters": "id", "split": 0.5}])
def test_projection_leaves_the_peoples_own_effects_alone(with_effects, options):
    train, fit = with_effects
    if options:
        with pytest.warns(DataWarning, match="set aside"):
            fit = sampled(train, "y ~ x + z + (1|id)", **options)
    fair = fit.project(fb.DemographicParity(max_gap=0.15))
    np.testing.assert_array_equal(draws_of(fair)[:, 3:], draws_of(fit)[:, 3:])
    assert fair.idata.projection["moved"].any()
    assert fair.convex_set.contains(draws_of(fair)).all() and "for new people" in repr(fair)
    if not options:
        with pytest.warns(DataWarning, match="new to the model"):
            said = fair.predict(train.assign(id=-1)) == "yes"
        gap = np.ptp(pd.Series(said).groupby(train["group"]).mean())
        assert gap == pytest.approx(fair.achieved["vote"].item()) and gap <= 0.15


def test_intervals_repeat_the_projection_for_new_people(with_effects):
    fit = with_effects[1]
    fair = fit.project(fb.DemographicParity(max_gap=0.15))
    found = fair.intervals(0.8, n_bootstrap=9, **QUIET)
    pd.testing.assert_frame_equal(found[3:], fit.intervals(0.8)[3:])
    own = np.diff(np.quantile(draws_of(fair, "coefficients"), [0.1, 0.9], axis=0), axis=0)[0]
    assert ((found["upper"] - found["lower"])[:3] > 1.1 * own[:3]).any()


def test_an_outside_model_takes_the_design():
    slopes = np.random.default_rng(1).normal([-0.3, 0.8, 0.7], 0.05, (2, 100, 3))

    def scores(table):
        return slopes @ np.array([np.ones(len(table)), table["x"], table["z"]])

    options = {
        "outcome": "y",
        "sensitive": "group",
        "positive": "yes",
        "unknown": [None, "Declined"],
    }
    fit = fb.from_scores(scores, declined(TRAIN), **options, **DESIGN)
    fair = fit.meet(POLICY, VALIDATION, **QUIET)
    assert "1,500 clusters" in fair.evidence.statement
    assert fair.idata.posterior["group"].values.tolist() == ["f", "m"]
