"""A grouping with too many levels for dense algebra."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse
from scipy.special import expit

import fairbayes as fb
from fairbayes.errors import ConstraintError, DataError, DataWarning, ParameterError
from tests.model.tables import draws_of, model_of, panel

FORMULA, PEOPLE = "y ~ x + z + (1|id)", 1100
TRAIN = panel(PEOPLE, years=3)
# The same levels, which here hold both groups: branches, say, and no people.
MIXED = TRAIN.assign(
    group=np.where(TRAIN.z + np.random.default_rng(1).normal(size=len(TRAIN)) > 0, "m", "f")
)
PARITY = fb.DemographicParity(max_gap=0.05)
QUIET = {"random_seed": 1, "progressbar": False, "draws": 600}


@pytest.fixture(scope="module")
def fit():
    return model_of(FORMULA, TRAIN, clusters="id", learning_rate="auto").sample(**QUIET)


@pytest.fixture(scope="module")
def mixed():
    return model_of(FORMULA, MIXED).sample(**QUIET)


def by_hand(fit, table, *, effects=True):
    """Each draw's score for each row."""
    beta = draws_of(fit, "coefficients")[:, :3]
    scores = beta[:, :1] + beta[:, 1:] @ table[["x", "z"]].to_numpy().T
    own = fit.idata.posterior["1|id"].sel(id__factor_dim=table.id.astype(str).to_numpy())
    return scores + effects * own.to_numpy().reshape(scores.shape)


def gaps(values, table):
    is_first = (table.group == "f").to_numpy()
    return np.abs(values[..., is_first].mean(axis=-1) - values[..., ~is_first].mean(axis=-1))


def test_the_design_is_sparse_and_the_truth_is_found(mixed):
    assert sparse.issparse(mixed._state.training.rows.X) and mixed.converged
    draws = np.column_stack([draws_of(mixed, "coefficients")[:, :3], draws_of(mixed, "scales")])
    assert (np.abs(draws.mean(axis=0) - [-0.5, 1.2, 1, 1.5]) < 4 * draws.std(axis=0)).all()


def test_predictions_are_those_of_the_draws(fit):
    rows = TRAIN.sample(60, random_state=0)
    scores = by_hand(fit, rows)
    np.testing.assert_allclose(
        fit.scores(rows).to_numpy().reshape(scores.shape), scores, atol=1e-10
    )
    np.testing.assert_allclose(fit.vote_share(rows), (scores > 0).mean(axis=0))
    np.testing.assert_allclose(fit.predict_proba(rows), expit(scores).mean(axis=0))
    np.testing.assert_allclose(draws_of(fit) @ fit.design(rows).to_numpy().T, scores, atol=1e-10)
    many = rows.iloc[np.zeros(2000, int)]
    share = (fit.predict(many, rule="randomized", random_seed=0) == "yes").mean()
    assert abs(share - (scores[:, 0] > 0).mean()) < 4 * 0.5 / 2000**0.5


def test_a_new_level_is_averaged_over_its_effect(fit):
    rows = TRAIN[:9].assign(id=[-1, -2, -3, *TRAIN.id[3:9]])
    noise = np.random.default_rng(0).normal(size=(200, 1, 1)) * draws_of(fit, "scales")
    simulated = expit(by_hand(fit, TRAIN[:3], effects=False) + noise).mean(axis=1)
    errors = np.abs(fit.predict_proba(rows)[:3] - simulated.mean(axis=0))
    assert (errors < 4 * simulated.std(axis=0) / 200**0.5).all()


def test_a_projection_for_people_leaves_their_effects_out(fit):
    fair = fit.project(PARITY)
    np.testing.assert_array_equal(draws_of(fair)[:, 3:], draws_of(fit)[:, 3:])
    assert gaps(by_hand(fit, TRAIN, effects=False) > 0, TRAIN).min() > 0.05
    assert (gaps(by_hand(fair, TRAIN, effects=False) > 0, TRAIN) <= 0.05).mean() >= 0.95
    assert fair.convex_set.contains(draws_of(fair)).all()
    with pytest.raises(ParameterError, match="so many levels"):
        fair.intervals()


def test_a_projection_counts_each_draws_own_effects_if_they_are_not_peoples(mixed):
    fair = mixed.project(PARITY)
    np.testing.assert_array_equal(draws_of(fair)[:, 3:], draws_of(mixed)[:, 3:])
    decisions, [record] = by_hand(fair, MIXED) > 0, fair.achieved.to_dict("records")
    assert gaps(by_hand(mixed, MIXED) > 0, MIXED).min() > 0.05
    assert record["share_of_draws"] == pytest.approx((gaps(decisions, MIXED) <= 0.05).mean())
    assert record["vote"] == pytest.approx(gaps(decisions.mean(axis=0) > 0.5, MIXED))
    assert record["share_of_draws"] >= 0.95 and record["vote"] <= 0.05


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_mean_predictions_keep_their_tolerance_under_every_draw(loss):
    table = MIXED.assign(y=np.random.default_rng(0).poisson(np.exp(MIXED.amount / 3)))
    fit = model_of(FORMULA, table, positive=None, loss=loss, learning_rate=0.5).sample(**QUIET)
    link = np.exp if loss == "poisson" else np.asarray
    assert gaps(link(by_hand(fit, table)), table).min() > 0.3
    fair = fit.project(fb.MeanPredictionParity(max_gap=0.3))
    assert 0.2 < gaps(link(by_hand(fair, table)), table).max() <= 0.3


def test_a_set_may_bind_only_the_other_coefficients(fit):
    capped = fit.project(fb.ConvexSet(lambda t: [t[1] <= 0.9]), var_name="coefficients")
    assert draws_of(capped, "coefficients")[:, 1].max() == pytest.approx(0.9)
    with pytest.raises(ConstraintError, match="leaves the effects"):
        fit.project(fb.ConvexSet(lambda t: [t[5] <= 0]), var_name="theta")
    with pytest.raises(ParameterError, match="matrix cannot be its norm"):
        fit.project(PARITY, norm=np.eye(PEOPLE + 3))


def test_from_meet_to_a_report_and_a_file(fit, tmp_path):
    fair = fit.meet(
        fb.DemographicParity(max_gap=0.12), panel(1500, seed=1, years=2), progressbar=False
    )
    fair.save(tmp_path / "fit.nc")
    loaded = fb.load(tmp_path / "fit.nc", data=TRAIN)
    np.testing.assert_array_equal(draws_of(loaded), draws_of(fair))
    np.testing.assert_array_equal(loaded.predict(TRAIN[:200]), fair.predict(TRAIN[:200]))
    assert loaded.evidence.statement == fair.evidence.statement
    assert (tmp_path / "fit.nc").stat().st_size < 2.2 * draws_of(fair).nbytes
    assert az.from_netcdf(tmp_path / "fit.nc").posterior["coefficients"].shape[-1] == 3
    page = loaded.report(tmp_path / "report.html", panel(150, seed=2)).read_text(encoding="utf-8")
    assert "1|id[" not in page and "1|id_sigma" in repr(loaded)
    with pytest.warns(DataWarning, match="levels are new"):
        assert len(loaded.predict(panel(5, seed=3))) == 20


def test_contributions_add_up(fit):
    rows = TRAIN[:7]
    parts = fit.explain(rows)
    assert parts.term.unique().tolist() == ["x", "z", "1|id"]
    wanted = by_hand(fit, rows).mean(axis=0) - by_hand(fit, TRAIN).mean()
    np.testing.assert_allclose(parts.groupby(level=0).estimate.sum(), wanted, atol=1e-9)
    assert (parts.lower < parts.estimate).all() and (parts.estimate < parts.upper).all()


def test_the_pymc_model_is_the_same_posterior():
    model = model_of("y ~ x + (z|id)", TRAIN).pymc_model
    rng = np.random.default_rng(0)
    point = {name: rng.normal(size=one.shape) for name, one in model.initial_point().items()}
    effects = point["offsets"].reshape(2, -1) * np.exp(point["scales_log__"])[:, None]
    x, z = (TRAIN.x - TRAIN.x.mean()) / TRAIN.x.std(ddof=0), TRAIN.z / TRAIN.z.std(ddof=0)
    scores = point["common"] @ [0 * x + 1, x] + effects[0, TRAIN.id] + effects[1, TRAIN.id] * z
    [risk] = model.replace_rvs_by_values([model["risk"]])
    found = model.compile_fn(risk, inputs=model.value_vars, mode="FAST_COMPILE")(point)
    assert found == pytest.approx(
        -np.logaddexp(0, np.where(TRAIN.y == "yes", -scores, scores)).sum()
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": "zero_one"}, "convex loss"),
        ({"penalty": fb.Penalty(fb.DemographicParity(), 1.0)}, "a penalty is not"),
        ({"priors": {"x": pm.Laplace.dist(0, 1)}}, "normal priors"),
    ],
)
def test_what_the_sweeps_cannot_sample_is_refused(options, words):
    with pytest.raises(ParameterError, match=words):
        model_of(FORMULA, TRAIN, **options)


def test_the_limits():
    with pytest.raises(ParameterError, match='method="mcmc"'):
        model_of(FORMULA, TRAIN).sample(method="particles")
    with pytest.raises(DataError, match=r"beside id's, 600 of them for 1\|site; the limit is 500"):
        model_of("y ~ (1|id) + (1|site)", TRAIN.assign(site=np.arange(len(TRAIN)) % 600))
    ids = np.arange(200_002)
    table = pd.DataFrame({"y": "yes", "id": ids // 2, "group": ids % 2}).assign(
        y=np.where(ids % 3, "yes", "no")
    )
    with pytest.raises(DataError, match="the limit is 100,000 levels"):
        model_of("y ~ (1|id)", table)
