import tracemalloc

import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

import fairbayes as fb
from fairbayes._sources import subspace
from fairbayes.errors import (
    CertificateError,
    DataError,
    DataWarning,
    FairbayesWarning,
    FileFormatError,
    ParameterError,
)
from tests.sources.people import (
    NAMES,
    PARITY,
    TEST,
    TRAIN,
    assert_promise,
    container,
    features,
    flat_scores,
    laplace,
    network,
    network_draws,
    people,
    report_of,
    selection_gap,
)

SLOPES = laplace(features(TRAIN), TRAIN["y"].to_numpy(), np.random.default_rng(0), (2, 100))


def linear(table):
    return SLOPES @ features(table).T


@pytest.fixture(scope="module")
def scores():
    return network(*network_draws())


@pytest.fixture(scope="module")
def fit(scores):
    return fb.from_scores(scores, TRAIN, **NAMES)


@pytest.fixture(scope="module")
def fair(fit):
    return fit.project(PARITY)


@pytest.fixture(scope="module")
def corrected(scores):
    return fb.from_scores(scores, TRAIN, **NAMES, correction="sex + x").project(PARITY)


def test_an_unprojected_fit_is_the_function_itself(fit, scores):
    own = scores(TEST)
    np.testing.assert_allclose(fit.scores(TEST), own, atol=1e-12)
    share = (own > 0).mean(axis=(0, 1))
    np.testing.assert_array_equal(fit.predict(TEST[["z", "x"]]), share > 0.5)
    expected = {"vote": selection_gap(share > 0.5, TEST), "randomized": selection_gap(share, TEST)}
    for rule in ("vote", "randomized", "posterior"):
        gap = fit.audit(TEST, rule=rule).difference("selection_rate", "m", "f")
        assert gap.estimate == pytest.approx(expected.get(rule, expected["randomized"]))
    drawn = fit.predict(TEST, rule="randomized", random_seed=1)
    assert np.all((drawn == share) | ((share > 0) & (share < 1)))
    assert abs(np.sum(drawn - share)) < 4 * np.sqrt(np.sum(share * (1 - share)))
    assert fit.certify(TEST).risk.estimate == pytest.approx(np.mean((share > 0.5) != TEST["y"]))


def test_a_network_keeps_the_promise_in_one_set(fit, fair):
    assert selection_gap(fit.predict(TRAIN), TRAIN) > 1.3 * PARITY.max_gap
    assert_promise(fair)
    design = fair.design(TRAIN)
    theta = np.linalg.lstsq(design, flat_scores(fair, TRAIN).T)[0].T
    A, b = fair.convex_set.faces
    assert np.all(theta @ A.T - b <= 1e-6 * np.abs(theta) @ np.abs(A).T)
    accuracy = [np.mean(one.predict(TEST) == TEST["y"]) for one in (fit, fair)]
    assert accuracy[1] > accuracy[0] - 0.03


def test_a_linear_model_is_projected_as_its_coefficients_are():
    model = fb.Model("y ~ x + z + region", TRAIN, sensitive="sex")
    own = model.sample(300, chains=2, random_seed=1, progressbar=False)
    theta = own.idata.posterior["theta"].to_numpy()
    outside = fb.from_scores(lambda table: theta @ own.design(table).to_numpy().T, TRAIN, **NAMES)
    ours, theirs = (one.project(fb.MeanScoreParity(0.01)).scores(TEST) for one in (outside, own))
    assert abs(theirs - own.scores(TEST)).mean() > 0.05
    np.testing.assert_allclose(ours, theirs, atol=1e-8)

    # The search for a set of rates depends a little on the basis, so it is exact in the same one.
    fair, X = outside.project(PARITY), outside.design(TRAIN).to_numpy()
    rebased = theta @ np.linalg.lstsq(X, own.design(TRAIN))[0].T
    bound = PARITY.on(X, TRAIN["y"], TRAIN["sex"])
    bare = fb.project(container(theta=(["coef"], rebased)), bound, var_names="theta")
    expected = bare.posterior["theta"].to_numpy() @ outside.design(TEST).to_numpy().T
    np.testing.assert_allclose(fair.scores(TEST), expected, atol=1e-6)
    changed = [
        np.mean(fair.predict(TEST) != one.predict(TEST)) for one in (own, own.project(PARITY))
    ]
    assert changed[1] < changed[0] / 10


def test_few_directions_still_move_as_the_whole_span_would(scores, monkeypatch):
    """The nearest point of a half-space, in the Mahalanobis norm of all the rows' scores."""
    monkeypatch.setattr(subspace, "MOST_DIRECTIONS", 20)
    fair = fb.from_scores(scores, TRAIN, **NAMES).project(fb.MeanScoreParity(0.04, among="all"))
    gaps = selection_gap(scores(TRAIN).reshape(-1, len(TRAIN)), TRAIN)
    new = scores(TEST).reshape(-1, len(TEST))
    slopes = (gaps - gaps.mean()) @ new / (len(gaps) * gaps.var())
    expected = new.mean(axis=0) - np.maximum(gaps - 0.2, 0).mean() * slopes
    assert np.abs(expected - new.mean(axis=0)).mean() > 0.1
    # The mean score may also be stretched, which is one more way to move.
    ours = flat_scores(fair, TEST).mean(axis=0)
    parts = np.column_stack([new.mean(axis=0), slopes])
    np.testing.assert_allclose(parts @ np.linalg.lstsq(parts, ours)[0], ours, atol=1e-6)
    np.testing.assert_allclose(selection_gap(flat_scores(fair, TRAIN), TRAIN), gaps.clip(max=0.2))


def test_the_mean_holds_on_rows_unlike_any_in_training():
    rng = np.random.default_rng(1)
    jump = rng.normal(3, 0.1, (2, 100, 1))

    def scores(table):
        return linear(table) + jump * (table["z"].to_numpy() > 50)

    odd = TEST.head(3).assign(z=60.0)
    fair = fb.from_scores(scores, TRAIN, **NAMES).project(fb.DemographicParity(max_gap=0.9))
    np.testing.assert_allclose(flat_scores(fair, odd).mean(axis=0), scores(odd).mean(axis=(0, 1)))


def test_a_correction_does_most_of_the_moving(fit, corrected):
    assert_promise(corrected)
    added = corrected.idata.posterior["correction"].mean(["chain", "draw"]).to_series()
    along = added["Intercept"] + added["sex[T.m]"] * (TEST["sex"] == "m") + added["x"] * TEST["x"]
    move = (flat_scores(corrected, TEST) - flat_scores(fit, TEST)).mean(axis=0)
    assert added["sex[T.m]"] < 0 and np.var(move - along) < 0.05 * np.var(move)
    assert "some laws forbid" in repr(corrected)
    with pytest.raises(DataError, match="sex"):
        corrected.predict(TEST[["x", "z"]])


def test_a_dear_move_warns_and_the_remedy_works():
    """These draws differ only in a shift, which evens two groups' rates only far out."""
    shifts = np.random.default_rng(0).normal(0, 0.02, (2, 100, 1))
    tight = fb.DemographicParity(max_gap=0.06)  # At 0.1, the best shift is barely dear.

    def scores(table):
        return linear(table).mean(axis=(0, 1)) + shifts

    with pytest.warns(FairbayesWarning) as caught:
        dear = fb.from_scores(scores, TRAIN, **NAMES).project(tight)
    assert "correction=" in str(caught[-1].message) and caught[-1].filename == __file__
    cheap = fb.from_scores(scores, TRAIN, **NAMES, correction="sex").project(tight)
    accuracy = [np.mean(one.predict(TEST) == TEST["y"]) for one in (dear, cheap)]
    assert accuracy[1] > accuracy[0] + 0.05


def test_one_fixed_score_needs_a_correction():
    def scores(table):
        return linear(table)[:1, :1]

    with pytest.raises(ParameterError, match=r"same scores.*correction="):
        fb.from_scores(scores, TRAIN, **NAMES)
    assert_promise(fb.from_scores(scores, TRAIN, **NAMES, correction="sex").project(PARITY))


def test_the_size_of_a_scale_free_draw_plays_no_part(scores):
    sizes = np.random.default_rng(0).lognormal(size=(2, 150, 1))
    plain, scaled = (
        fb.from_scores(one, TRAIN, **NAMES, loss="zero_one").project(PARITY)
        for one in (scores, lambda table: sizes * scores(table))
    )
    assert_promise(scaled)
    assert np.mean(plain.predict(TEST) == scaled.predict(TEST)) > 0.97


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_regression_with_weights(loss, scores):
    table = TRAIN.assign(w=np.arange(len(TRAIN)) % 3)
    link = np.exp if loss == "poisson" else lambda score: score + 0.0
    table["y"] = np.random.default_rng(0).poisson(np.exp(2 + scores(table).mean(axis=(0, 1)) / 4))

    def own(rows):
        return 2 + scores(rows) / 4 if loss == "poisson" else 8 + 2 * scores(rows)

    fit = fb.from_scores(own, table, **NAMES, loss=loss, weights="w", correction="sex")
    np.testing.assert_allclose(fit.predict(TEST), link(own(TEST)).mean(axis=(0, 1)))
    for one, meets in ((fit, False), (fit.project(fb.MeanPredictionParity(min_ratio=0.95)), True)):
        sums = (table["w"] * one.predict(table)).groupby(table["sex"]).sum()
        means = sums / table.groupby("sex")["w"].sum()
        assert (means.min() / means.max() >= 0.95) == meets
        np.testing.assert_allclose(one.audit().rate("mean_prediction")["estimate"], means)


def test_meet_plan_frontier_report_and_plots(fit, tmp_path):
    policy = fb.DemographicParity(max_gap=0.12)
    fair = fit.meet(policy, TEST, progressbar=False)
    population = people(20_000, 3)
    assert abs(selection_gap(fair.predict(population), population)) <= 0.12
    fresh = population.head(1000)
    report = report_of(fair, tmp_path, fresh)
    assert report["verdict"]["outcome"] == "met" and report["certificate"]["issued"]
    assert report["model"]["facts"]["columns read"] == "x, z"
    changes = report["cost"]["changes"]
    before = {row["metric"]: row["before"] for row in changes if row["quantity"] == "all rows"}
    assert before["accuracy"] == pytest.approx(np.mean(fit.predict(fresh) == fresh["y"]))
    frontier = fit.frontier(fb.DemographicParity(), [0.1], TEST, rule="vote")
    assert frontier["loss"][0] == pytest.approx(
        np.mean(fit.project(PARITY).predict(TEST) != TEST.y)
    )
    assert fb.plot_frontier(frontier, ax=Figure().subplots()).has_data()
    axes = fb.plot_projection(fair, ax=Figure().subplots(2))
    assert [ax.get_xlabel() for ax in axes] == ["mean_score[f]", "mean_score[m]"]


def test_what_cannot_work_says_why(fit, fair):
    with pytest.raises(CertificateError, match="divergence from its prior"):
        fit.certify()
    with pytest.raises(ParameterError, match="no coefficients"):
        fair.intervals()
    with pytest.raises(ParameterError, match="sampled elsewhere"):
        fit.loo_risk()
    again = TRAIN.drop(columns="unused").sample(frac=0.5, random_state=0)
    with pytest.raises(CertificateError, match="training row"):
        fit.meet(PARITY, again)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (linear(TRAIN), ParameterError, "Pass a function"),
        (lambda t: linear(t)[0], ParameterError, r"add \[None\]"),
        (lambda t: expit(linear(t)), ParameterError, "like probabilities"),
        (lambda t: linear(t.assign(x=t.x - t.x.mean())), ParameterError, "with other rows"),
        (lambda t: linear(t) + np.random.default_rng().normal(), ParameterError, "random draws"),
        (lambda t: linear(TRAIN)[..., t.index], ParameterError, "own cells"),
        (lambda t: linear(t.assign(x=t.x.where(t.x != TRAIN.x[7]))), DataError, "row 7 is missing"),
    ],
)
def test_faulty_functions(function, error, message):
    with pytest.raises(error, match=message):
        fb.from_scores(function, TRAIN, **NAMES)


def test_faulty_tables():
    with pytest.warns(DataWarning, match="Check positive="):
        fb.from_scores(linear, TRAIN, **NAMES, positive=0)
    with pytest.raises(DataError, match=r"'sex'.*leave those rows out"):
        fb.from_scores(linear, TRAIN.assign(sex=TRAIN["sex"].where(TRAIN.index != 5)), **NAMES)
    with pytest.raises(ParameterError, match="right side"):
        fb.from_scores(linear, TRAIN, **NAMES, correction="y ~ sex")


def test_a_column_that_is_read_if_present_and_matters_in_one_row():
    table = TRAIN.assign(rare=1.0 * (TRAIN.index == 5))

    def scores(rows):
        return linear(rows) + 9 * rows.filter(like="rare").sum(axis=1).to_numpy()

    np.testing.assert_allclose(fb.from_scores(scores, table, **NAMES).scores(table), scores(table))


def test_categories_keep_their_training_codes(tmp_path):
    def scores(table):
        return linear(table) + table["region"].cat.codes.to_numpy() / 4

    fit = fb.from_scores(scores, TRAIN.astype({"region": "category"}), **NAMES)
    fit.save(tmp_path / "fit.nc")
    west = TEST[TEST["region"] == "west"]
    for one in (fit, fb.load(tmp_path / "fit.nc", scores=scores)):
        np.testing.assert_allclose(
            one.scores(west.astype({"region": "category"})), linear(west) + 0.75
        )


def test_columns_of_other_types(tmp_path):
    def extended(table):
        days = pd.to_timedelta(table["z"].round(), "D")
        return table.assign(
            band=pd.cut(table["x"], [-9, 0, 9]), days=days, lists=[[1]] * len(table)
        )

    def scores(table):
        return linear(table) + (table["band"].cat.codes + table["days"].dt.days).to_numpy() / 9

    fb.from_scores(scores, extended(TRAIN), **NAMES).save(tmp_path / "fit.nc")
    loaded = fb.load(tmp_path / "fit.nc", extended(TRAIN), scores=scores)
    np.testing.assert_allclose(loaded.scores(extended(TEST)), scores(extended(TEST)))


def test_dask_tables(fit, fair):
    table = dd.from_pandas(TEST, npartitions=3)
    for one in (fit, fair):
        np.testing.assert_array_equal(one.predict(table).compute(), one.predict(TEST))
        pd.testing.assert_frame_equal(one.audit(table).summary(), one.audit(TEST).summary())


def test_memory_is_far_below_rows_times_draws():
    table = people(20_000, 4)
    slopes = laplace(features(table), table["y"].to_numpy(), np.random.default_rng(0), (4, 1000))
    tracemalloc.start()
    fit = fb.from_scores(lambda rows: slopes @ features(rows).T, table, **NAMES)
    fair = fit.project(fb.MeanScoreParity(0.01))
    for one in (fit, fair):
        one.audit()
        one.predict(table, rule="randomized", random_seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 4000 * 8 / 6


@pytest.mark.parametrize("which", ["fit", "fair", "corrected"])
def test_a_saved_fit_needs_its_own_code_back(which, scores, request, tmp_path):
    original, path = request.getfixturevalue(which), tmp_path / "fit.nc"
    original.save(path)
    loaded = fb.load(path, TRAIN, scores=scores)
    np.testing.assert_array_equal(loaded.scores(TEST), original.scores(TEST))
    assert repr(loaded) == repr(original)
    tighter = fb.MeanScoreParity(0.04)
    if which == "fit":
        new, old = (one.project(tighter).scores(TEST) for one in (loaded, original))
        np.testing.assert_allclose(new, old, atol=1e-9)
    with pytest.raises(ParameterError, match=r"holds no code.*scores=\.\.\."):
        fb.load(path)
    with pytest.raises(ParameterError, match="does not give the fit's stored scores"):
        fb.load(path, scores=lambda table: scores(table)[:, ::-1])
    with pytest.raises(ParameterError, match="does not score the training rows"):
        fb.load(path, TRAIN, scores=lambda table: scores(table) + (table["x"].to_numpy() > 2.5))


def test_a_file_holds_no_training_row_and_is_sealed(fair, scores, tmp_path):
    fair.save(path := tmp_path / "fit.nc")
    seen = []
    fb.load(path, scores=lambda table: seen.append(table) or scores(table))
    assert seen[0].round(9).merge(TRAIN.round(9), on=["x", "z"]).empty
    with h5py.File(path, "r+") as file:
        file["source/combinations"][0, 0] += 1
    with pytest.raises(FileFormatError, match="changed since it was saved"):
        fb.load(path, scores=scores)


def test_code_that_refuses_made_up_rows_is_checked_on_the_training_rows(tmp_path):
    known = TRAIN.set_index(["x", "z"])["unused"]

    def scores(table):
        return linear(table) + known.loc[list(zip(table.x, table.z, strict=True))].to_numpy()

    fb.from_scores(scores, TRAIN, **NAMES).save(path := tmp_path / "fit.nc")
    with pytest.raises(ParameterError, match="as data="):
        fb.load(path, scores=scores)
    np.testing.assert_allclose(fb.load(path, TRAIN, scores=scores).scores(TRAIN), scores(TRAIN))
