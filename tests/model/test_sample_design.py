"""Training with clusters, sampling weights and unknown groups."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._base.units import bootstrap_weights
from fairbayes._design import survey
from fairbayes._fitted.projecting import Obligations
from fairbayes._learning_rate.bootstrap import merge_equal_rows
from fairbayes._meet.forecast import Forecast
from fairbayes._meet.meeting import _request
from fairbayes._tables.hashing import hash_ids
from fairbayes.errors import CertificateError, DataError, ParameterError, TrainingDataError
from tests.model.tables import QUICK, draws_of, model_of, panel, people

TRAIN = panel()
DESIGN = {"clusters": "id", "sampling_weights": "w"}


def model(data=TRAIN, formula="y ~ x + z", **options):
    return model_of(formula, data, **{"learning_rate": "auto", "progressbar": False, **options})


def sampled(*arguments, **options):
    return model(*arguments, **options).sample(random_seed=1, **QUICK)


def foreseen(fit):
    """The effective rows that a plan expects in each group, for decisions by the first column."""
    state, policy = fit._state, [fb.DemographicParity(max_gap=0.1)]
    request = _request(state, policy, Obligations(), "posterior", "vote", 0.05)
    rows, about = request.rows, (request.claims, request.criterion, "vote", request.weighting)
    forecast = Forecast(rows, 1.0 * (rows.X[None, :, 1] > 0), np.ones(1), *about)
    return forecast.counted(state.recipe.n_rows)[0]


def declined(table):
    """With a tenth of the groups missing, and a tenth declined."""
    place = np.arange(len(table)) // 4 % 10
    return table.assign(group=table["group"].mask(place == 0).mask(place == 1, "Declined"))


@pytest.mark.parametrize("options", [{"clusters": "id"}, {"sampling_weights": "w"}, DESIGN])
def test_the_posteriors_spread_is_that_of_the_sandwich(options):
    table = panel(1500)
    fit = sampled(table, "amount ~ x + z", loss="squared", positive=None, **options)
    X, y = fit.design(table).to_numpy(), table["amount"].to_numpy()
    w = table["w"].to_numpy() if "sampling_weights" in options else np.ones(len(y))
    gram = X.T * w @ X
    centre = np.linalg.solve(gram, X.T @ (w * y))
    sums = pd.DataFrame(X * (w * (y - X @ centre))[:, None])
    sums = sums.groupby(table["id"]).sum() if "clusters" in options else sums
    sandwich = np.linalg.solve(gram, np.linalg.solve(gram, sums.T @ sums).T)
    draws = draws_of(fit)
    # 1,600 draws give each of three variances to about 5%.
    assert np.trace(gram @ np.cov(draws.T)) == pytest.approx(np.trace(gram @ sandwich), rel=0.1)
    np.testing.assert_allclose(draws.mean(axis=0), centre, atol=0.2 * draws.std(axis=0).max())


@pytest.mark.parametrize("loss", ["logistic", "zero_one", "hinge"])
def test_copies_within_a_cluster_add_no_evidence(loss):
    table = people(1500).assign(id=range(1500), three=3)
    plain = model(table, loss=loss).learning_rate
    repeated = model(pd.concat([table] * 3), loss=loss, clusters="id").learning_rate
    counted = model(table, loss=loss, clusters="id", weights="three").learning_rate
    assert 3 * repeated == pytest.approx(plain, rel=0.15 if loss == "hinge" else 0.02)
    assert counted == pytest.approx(repeated, rel=0.02)


def test_one_row_a_cluster_at_equal_weights_changes_nothing():
    train, test = (
        people(1500, k).assign(id=range(k * 1500, k * 1500 + 1500), w=3.7) for k in (0, 1)
    )
    plain, same = (sampled(train, split=0.2, **options) for options in ({}, DESIGN))
    np.testing.assert_array_equal(draws_of(same), draws_of(plain))
    assert same.certify(test).gap == plain.certify(test).gap
    assert same.loo_risk().se == pytest.approx(plain.loo_risk().se)
    policy = fb.DemographicParity(max_gap=0.15)
    met = [fit.meet(policy, test, progressbar=False).evidence for fit in (plain, same)]
    pd.testing.assert_frame_equal(met[0].table, met[1].table)
    assert met[0].statement == met[1].statement


@pytest.mark.parametrize("scale", [1e-7, 1e9])
def test_the_scale_of_sampling_weights_never_matters(scale):
    fits = [
        sampled(table, "y ~ x + bs(z, df=4)", learning_rate=1.0, **DESIGN)
        for table in (TRAIN, TRAIN.assign(w=scale * TRAIN["w"]))
    ]
    np.testing.assert_allclose(draws_of(fits[1]), draws_of(fits[0]), atol=1e-6)
    effective = TRAIN["w"].sum() ** 2 / (TRAIN["w"] ** 2).sum()
    assert f"{effective:,.0f} effective rows" in " ".join(repr(fits[1]).split())
    assert fits[1].audit(TRAIN).training


def test_a_split_and_the_bootstraps_keep_clusters_whole():
    training = model(split=0.25, **DESIGN)._training
    rows, (inside, aside) = (
        training.rows,
        (p.sampling.clusters for p in (training.rows, training.aside)),
    )
    assert (len(set(inside)), len(set(aside)), len(set(inside) & set(aside))) == (300, 100, 0)
    factors = pd.Series(bootstrap_weights(rows, np.random.default_rng(0)) / rows.weights)
    assert factors.round(9).groupby(inside).nunique().max() == 1 and 0.8 < factors.std() < 1.2
    distinct, units = merge_equal_rows(rows)
    assert len(units.counts) == 300
    np.testing.assert_allclose(units.shares.sum(axis=1), np.ones(len(distinct)))


def test_calibration_resamples_clusters():
    table = people(500).assign(id=range(500))
    rates = [
        model(data, **options).calibrate(n_bootstrap=100, random_seed=1, progressbar=False)
        for data, options in ((table, {}), (pd.concat([table] * 4), {"clusters": "id"}))
    ]
    # A coverage that is known to 0.013 places each rate to about a quarter.
    assert 0.5 < 4 * rates[1].learning_rate / rates[0].learning_rate < 2


def test_leaving_out_a_cluster_of_copies_is_leaving_out_its_row():
    table = people(150).assign(id=range(150))
    single = sampled(table, learning_rate=1.0).loo_risk()
    whole = sampled(pd.concat([table] * 4), learning_rate=0.25, clusters="id").loo_risk()
    optimism = [one.estimate - one.training_risk for one in (single, whole)]
    assert optimism[1] == pytest.approx(optimism[0], rel=0.2)
    assert whole.se == pytest.approx(single.se, rel=0.03)


def test_a_lazy_table_gives_the_rate_of_one_in_memory(monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_ROWS", 1000)
    table = declined(panel(1500)).sample(frac=1, random_state=0).reset_index(drop=True)
    options = {**DESIGN, "unknown": [None, "Declined"]}
    here, there = (sampled(one, **options) for one in (table, dd.from_pandas(table, npartitions=3)))
    assert there.learning_rate == pytest.approx(here.learning_rate, rel=0.01)
    assert there._describe().facts[1] == here._describe().facts[1]
    with pytest.raises(CertificateError, match="hold 400 of these 400 clusters"):
        there.certify(panel(seed=1).assign(id=TRAIN["id"]))
    # The sample holds about a third of the rows, and so a ninth of the pairs within clusters.
    np.testing.assert_allclose(foreseen(there), foreseen(here), rtol=0.15)


def test_rows_of_unknown_group_train_the_model_and_are_no_group():
    table = declined(TRAIN)
    fit = sampled(table, unknown=[None, "Declined"])
    np.testing.assert_array_equal(draws_of(fit), draws_of(sampled()))
    fair, known = fit.project(fb.DemographicParity(max_gap=0.03)), table["group"].isin(["f", "m"])
    rates = pd.Series(fair.predict(table) == "yes")[known].groupby(table["group"]).mean()
    assert np.ptp(rates) == pytest.approx(fair.achieved["vote"].item()) and np.ptp(rates) <= 0.03
    assert "320 whose group is not known" in " ".join(repr(fair).split())
    assert fair.changes()["n"].to_dict() == {
        **table["group"][known].value_counts(),
        "(not known)": 320,
    }
    frontier = fit.frontier(fb.DemographicParity(), [1.0], rule="vote")
    assert frontier["group"].tolist() == ["f", "m"] and "320 rows" in frontier.attrs["notes"][0]
    assert frontier["loss"][0] == pytest.approx(np.mean(fit.predict(table) != table["y"]))


def test_a_later_table_may_have_unknown_groups_that_training_lacked():
    fit, test = sampled(unknown=[None, "Declined"]), declined(panel(seed=1))
    audit = fit.audit(test)
    assert (audit.groups, audit.n) == (("f", "m"), len(test))
    assert "320 rows" in " ".join(fit.certify(test).notes)
    asked = sampled().audit(test, unknown=[None, "Declined"])
    pd.testing.assert_frame_equal(asked.rate("selection_rate"), audit.rate("selection_rate"))


def test_a_saved_fit_remembers_its_columns_and_knows_its_clusters(tmp_path):
    train, test = declined(panel(1200)), declined(panel(seed=1))
    fit = sampled(train, unknown=[None, "Declined"], **DESIGN)
    fit.save(path := tmp_path / "fit.nc")
    loaded = fb.load(path)
    test.to_csv(tmp_path / "test.csv", index=False)
    ours, theirs = fit.audit(test), loaded.audit(tmp_path / "test.csv")
    pd.testing.assert_frame_equal(theirs.rate("selection_rate"), ours.rate("selection_rate"))
    with pytest.raises(CertificateError, match="training rows hold many of these 1,000 clusters"):
        loaded.certify(panel(1000, 1).assign(id=train["id"]))
    assert repr(fb.load(path, train.assign(w=2 * train["w"]))) == repr(fit)
    for column, words in (("id", "clusters"), ("w", "sampling weights")):
        with pytest.raises(TrainingDataError, match=f"its {words} differ"):
            fb.load(path, train.assign(**{column: train[column] + 7}))


def test_a_dot_leaves_out_the_designs_columns():
    fit = sampled(TRAIN.drop(columns="amount"), "y ~ .", **DESIGN)
    assert list(fit.design(TRAIN[["x", "z"]])) == ["Intercept", "x", "z"]


def test_an_id_is_the_same_in_any_type_and_keeps_every_digit():
    ids = pd.Series([-3, 7, 2**60, 2**60 + 1])
    hashes = hash_ids(ids, "id")
    assert len(set(hashes)) == 4
    for other in (ids.astype(str), ids.astype("category"), ids.astype("Int64"), ids[:2] * 1.0):
        np.testing.assert_array_equal(hash_ids(other, "id"), hashes[: len(other)])


def with_cell(column, value):
    return TRAIN.assign(**{column: TRAIN[column].mask(TRAIN.index == 17, value)})


@pytest.mark.parametrize(
    ("table", "options", "error", "words"),
    [
        (with_cell("w", -1), DESIGN, DataError, "'w'.* negative weight in row 17"),
        (with_cell("w", np.nan), DESIGN, DataError, "'w' has 1 missing value .first in row 17"),
        (with_cell("id", np.nan), DESIGN, DataError, "'id' has 1 missing value .first in row 17"),
        (with_cell("group", None), {"unknown": "Declined"}, DataError, "first in row 17"),
        (TRAIN.assign(w=0), DESIGN, DataError, "0 in every row"),
        (TRAIN.assign(id=1), DESIGN, DataError, "one cluster"),
        (TRAIN, {"unknown": "f"}, DataError, "one group, 'm'"),
        (TRAIN, {"clusters": "person"}, DataError, "'person'"),
        (TRAIN, {"clusters": TRAIN["id"]}, ParameterError, "one column's name"),
        (TRAIN, {"weights": "w", **DESIGN}, ParameterError, "both weights and sampling_weights"),
        (TRAIN, {"unknown": [None], "sensitive": None}, ParameterError, "sensitive="),
    ],
)
def test_bad_input_is_refused(table, options, error, words):
    with pytest.raises(error, match=words):
        model(table, **options)
