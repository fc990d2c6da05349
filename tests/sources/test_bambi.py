import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pytensor.compile import Mode
from scipy.special import expit, logit

import fairbayes as fb
from fairbayes._base.stacks import groups_of, make_idata
from fairbayes.errors import DataError, DataWarning, ParameterError
from tests.sources.people import PARITY, TEST, TRAIN, assert_promise, report_of

bmb = pytest.importorskip("bambi")

LABELS = {0: "no", 1: "yes"}
ROWS, NEW = (table.assign(y=table["y"].map(LABELS)) for table in (TRAIN, TEST))
FORMULA = "y['yes'] ~ x + I(z * 2) + (1|region)"
UNCOMPILED = Mode("py", None)


@pytest.fixture(scope="module")
def sampled():
    model = bmb.Model(FORMULA, ROWS, family="bernoulli")
    options = {"omit_offsets": False, "compute_convergence_checks": False, "quiet": True}
    return model, model.fit(150, tune=150, chains=2, cores=1, random_seed=1, **options)


@pytest.fixture(scope="module")
def fair(sampled):
    return fb.from_bambi(*sampled, sensitive="sex").project(PARITY)


def test_control_gives_strata(sampled):
    fit = fb.from_bambi(*sampled, sensitive="sex", control="region")
    said = NEW.assign(yes=fit.predict(NEW) == "yes").groupby(["region", "sex"])["yes"].mean()
    rates = fit.certify(NEW, notion=fb.DemographicParity()).rates.dropna()
    assert rates.set_index(["stratum", "group"])["estimate"].to_dict() == pytest.approx(
        said.to_dict()
    )


def predicted(model, fit, table, name="p"):
    return model.predict(fit.idata, data=table, inplace=False).posterior[name].to_numpy()


def made_up_draws(model):
    """Small values of every free variable, and the deterministics that follow from them."""
    model.build()
    backend, rng = model.backend.model, np.random.default_rng(0)
    variables = {}
    for one in backend.free_RVs:
        dims = backend.named_vars_to_dims.get(one.name, ())
        shape = [len(backend.coords[dim]) for dim in dims]
        variables[one.name] = ("chain", "draw", *dims), rng.uniform(0.1, 0.6, (2, 60, *shape))
    coords = {"chain": range(2), "draw": range(60)}
    posterior = xr.Dataset(variables, coords | {k: list(v) for k, v in backend.coords.items()})
    more = pm.compute_deterministics(
        posterior, model=backend, progressbar=False, compile_kwargs={"mode": UNCOMPILED}
    )
    return make_idata({"posterior": posterior.merge(more)})


def test_bambi_predicts_the_projected_scores(sampled, fair):
    model, idata = sampled
    assert_promise(fair)
    np.testing.assert_allclose(logit(predicted(model, fair, NEW)), fair.scores(NEW), atol=1e-8)
    posterior = fair.idata.posterior
    assert abs(posterior["1|region"] - idata.posterior["1|region"]).mean() > 1e-3
    effects = posterior["1|region_offset"] * posterior["1|region_sigma"]
    np.testing.assert_allclose(effects, posterior["1|region"], atol=1e-10)
    assert np.mean(fair.predict(NEW) == NEW["y"]) > 0.65


def test_either_label_may_be_positive(sampled, tmp_path):
    yes, no = (fb.from_bambi(*sampled, sensitive="sex", positive=one) for one in ("yes", "no"))
    no.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(
        fb.load(tmp_path / "fit.nc", model=sampled[0]).scores(NEW), -yes.scores(NEW)
    )
    ours = no.audit(NEW).rate("false_positive_rate")["estimate"]
    np.testing.assert_allclose(ours, yes.audit(NEW).rate("false_negative_rate")["estimate"])


def test_a_new_level_gets_the_populations_effect(fair):
    rows, posterior = NEW.head(5).assign(region="abroad"), fair.idata.posterior
    slopes = np.stack([posterior["Intercept"], posterior["x"], posterior["I(z * 2)"]], axis=-1)
    expected = slopes @ [np.ones(5), rows["x"], rows["z"] * 2]
    with pytest.warns(DataWarning, match="'region' in 5 of 5 rows"):
        np.testing.assert_allclose(fair.scores(rows), expected)


def test_meet_report_and_save(sampled, tmp_path):
    fit = fb.from_bambi(*sampled, sensitive="sex")
    fair = fit.meet(fb.DemographicParity(max_gap=0.15), NEW, progressbar=False)
    fair.save(tmp_path / "fit.nc")
    unsampled = bmb.Model(FORMULA, ROWS, family="bernoulli")
    loaded = fb.load(tmp_path / "fit.nc", ROWS, model=unsampled)
    np.testing.assert_array_equal(loaded.scores(NEW), fair.scores(NEW))
    assert loaded.idata.posterior.to_dataset().equals(fair.idata.posterior.to_dataset())
    assert report_of(loaded, tmp_path)["verdict"]["outcome"] == "met"
    with pytest.raises(ParameterError, match="this model differs"):
        fb.load(tmp_path / "fit.nc", model=bmb.Model("y ~ x", ROWS, family="bernoulli"))


@pytest.mark.parametrize(
    ("formula", "family", "inverse"),
    [
        ("count ~ scale(x) * sex + (sex|region) + offset(z)", "poisson", np.log),
        ("np.log(count + 1) ~ bs(x, df=4) + (x|region:sex)", "gaussian", lambda mean: mean),
        ("count ~ x + hsgp(z, by=sex, m=4, c=2)", "t", lambda mean: mean),
    ],
)
def test_other_terms_and_families(formula, family, inverse, monkeypatch):
    # Bambi 0.21 passes drop_first=False, which PyMC 6.5.1 no longer takes.
    plain = pm.gp.HSGP
    monkeypatch.setattr(pm.gp, "HSGP", lambda drop_first=False, **others: plain(**others))
    rows, new = (one.assign(count=one["y"] * 2 + (one["x"] > 0)) for one in (TRAIN, TEST.head(50)))
    model = bmb.Model(formula, rows, family=family)
    fit = fb.from_bambi(model, made_up_draws(model), sensitive="sex")
    fair = fit.project(fb.MeanScoreParity(1e-4))
    assert fair.idata.projection["moved"].mean() > 0.5
    means = predicted(model, fair, new, "mu")
    np.testing.assert_allclose(inverse(means), fair.scores(new), atol=1e-8)
    np.testing.assert_allclose(means.mean(axis=(0, 1)), fair.predict(new))
    if family == "poisson":
        with pytest.raises(DataError, match=r"levels \(x\)"):
            fair.predict(new.assign(sex="x"))


def test_rows_that_bambi_dropped_are_dropped():
    rows = TRAIN.assign(x=TRAIN["x"].where(TRAIN.index > 9))
    model = bmb.Model("y ~ x", rows, family="bernoulli", dropna=True)
    audit = fb.from_bambi(model, made_up_draws(model), sensitive="sex").audit()
    assert (audit.n, audit.dropped) == (790, 10)


def test_what_would_be_misread_is_refused(sampled):
    unnamed = bmb.Model("y ~ x", ROWS, family="bernoulli")
    with pytest.raises(DataError, match="Say which counts as positive"):
        fb.from_bambi(unnamed, made_up_draws(unnamed), sensitive="sex")
    with pytest.raises(ParameterError, match="does not read a score"):
        fb.from_bambi(*sampled, sensitive="sex", loss="squared")
    linear = bmb.Model(FORMULA, ROWS, family="bernoulli", link="identity")
    with pytest.raises(ParameterError, match="link 'identity' is not supported"):
        fb.from_bambi(linear, sampled[1], sensitive="sex")
    other = bmb.Model(FORMULA, NEW, family="bernoulli")
    with pytest.raises(DataError, match="not the one that idata was sampled on"):
        fb.from_bambi(other, sampled[1], sensitive="sex")


def test_reasons_are_by_the_formulas_terms():
    model = bmb.Model("y['yes'] ~ x + region + (1|sex)", ROWS, family="bernoulli")
    fit = fb.from_bambi(model, made_up_draws(model), sensitive="sex")
    found = fit.explain(NEW[:5], reference=NEW[:50])
    assert found["term"][0].tolist() == ["x", "region", "1|sex"]
    scores = fit.scores(NEW[:50]).mean(("chain", "draw")).to_numpy()
    np.testing.assert_allclose(found.groupby(level=0)["estimate"].sum(), scores[:5] - scores.mean())


def leaning(model, slope):
    """Draws whose slope of x has this sign, as sampling would give for Bambi's success level."""
    posterior = groups_of(made_up_draws(model))["posterior"].drop_vars("p", errors="ignore")
    return make_idata({"posterior": posterior.assign(x=3 * slope * posterior["x"])})


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize(
    ("response", "values", "positive", "is_modelled"),
    [
        ("y", pd.Categorical([0, 1]), None, False),
        ("y", pd.Categorical([0, 1], [1, 0], ordered=True), None, True),
        ("y", pd.Categorical([False, True]), None, False),
        ("y", np.array([False, True]), None, True),
        ("y", np.array(["no", "yes"]), "yes", False),
        ("y['no']", np.array(["no", "yes"]), "yes", False),
    ],
)
def test_the_label_and_link_are_bambis_own(response, values, positive, is_modelled, link, tmp_path):
    rows = TRAIN.assign(y=values[TRAIN["y"].to_numpy()])
    model = bmb.Model(f"{response} ~ x", rows, family="bernoulli", link=link)
    idata = leaning(model, 1 if is_modelled else -1)
    fit = fb.from_bambi(model, idata, sensitive="sex", positive=positive)
    theirs = model.predict(idata, inplace=False).posterior["p"].to_numpy()
    chances = theirs if is_modelled else 1 - theirs
    np.testing.assert_allclose(fit.predict_proba(rows), chances.mean(axis=(0, 1)), atol=1e-9)
    np.testing.assert_array_equal(
        fit.predict(rows) == values[1], (chances > 0.5).mean(axis=(0, 1)) > 0.5
    )
    fit.save(tmp_path / "fit.nc")
    loaded = fb.load(tmp_path / "fit.nc", rows, model=model)
    np.testing.assert_array_equal(loaded.predict_proba(rows), fit.predict_proba(rows))


def test_a_distributional_model():
    rows, new = (one.assign(y=one["x"] + one["unused"]) for one in (TRAIN, TEST.head(50)))
    model = bmb.Model(bmb.Formula("y ~ x + (1|region)", "sigma ~ z"), rows)
    fair = fb.from_bambi(model, made_up_draws(model), sensitive="sex").project(
        fb.MeanScoreParity(1e-4)
    )
    means = predicted(model, fair, new, "mu").mean(axis=(0, 1))
    np.testing.assert_allclose(fair.predict(new[["x", "region"]]), means)


def test_reordered_levels_are_matched_by_name(sampled):
    model, idata = sampled
    turned = groups_of(idata)["posterior"].isel(region__factor_dim=[2, 0, 3, 1])
    fits = (fb.from_bambi(model, one, sensitive="sex") for one in (idata, turned))
    np.testing.assert_array_equal(*(fit.scores(NEW) for fit in fits))


@pytest.mark.parametrize(("trained", "given"), [(str, int), (int, str), ("{:03}".format, float)])
def test_levels_are_known_in_another_type(trained, given):
    codes = {"east": 1, "north": 2, "south": 11, "west": 12}
    rows = TRAIN.assign(region=TRAIN["region"].map(codes).map(trained))
    model = bmb.Model("y ~ x + (1|region)", rows, family="bernoulli")
    fit = fb.from_bambi(model, made_up_draws(model), sensitive="sex")
    retyped = rows.assign(region=TRAIN["region"].map(codes).map(given))
    np.testing.assert_allclose(expit(fit.scores(retyped)), predicted(model, fit, rows))


def test_a_table_that_was_changed_in_place_is_refused():
    model = bmb.Model("y ~ x", TRAIN.copy(), family="bernoulli")
    idata = made_up_draws(model)
    model.data["x"] = 2 * model.data["x"]
    with pytest.raises(ParameterError, match="changed in place"):
        fb.from_bambi(model, idata, sensitive="sex")


def test_one_level_of_several_may_be_named():
    rows = TRAIN.assign(y=np.where(TRAIN["y"], "yes", np.where(TRAIN["z"] > 0, "no", "later")))
    model = bmb.Model("y['yes'] ~ x", rows, family="bernoulli")
    fit = fb.from_bambi(model, made_up_draws(model), sensitive="sex")
    chances = predicted(model, fit, rows).mean(axis=(0, 1))
    np.testing.assert_allclose(fit.predict_proba(rows), chances)
    assert fit.audit().rate("false_negative_rate")["n"].sum() == TRAIN["y"].sum()


def test_a_new_levels_probability_is_the_mean_over_its_effects():
    model = bmb.Model("y ~ x + (z|region)", TRAIN, family="bernoulli")
    draws = groups_of(made_up_draws(model))["posterior"]
    draws = draws.assign({name: 5 * draws[name] for name in ("1|region_sigma", "z|region_sigma")})
    fit, rows = fb.from_bambi(model, draws, sensitive="sex"), TEST.head(4).assign(region="abroad")
    with pytest.warns(DataWarning, match="'region' in 4 of 4 rows"):
        found = fit.predict_proba(rows)
    x, z = (xr.DataArray(rows[name].to_numpy(), dims="row") for name in "xz")
    centre = draws["Intercept"] + draws["x"] * x
    deviation = np.hypot(draws["1|region_sigma"], draws["z|region_sigma"] * z)
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    chances = expit(centre + deviation * xr.DataArray(nodes, dims="node")) @ xr.DataArray(
        weights / weights.sum(), dims="node"
    )
    by_draw = ("chain", "draw")
    expected, error = chances.mean(by_draw), chances.std(by_draw) / np.sqrt(120)
    assert (abs(found - expected) < error).all()
    assert (abs(expit(centre).mean(by_draw) - expected) > 3 * error).all()


def test_a_new_level_needs_a_normal_prior():
    prior = bmb.Prior("StudentT", nu=3, mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    options = {"family": "bernoulli", "priors": {"1|region": prior}, "noncentered": False}
    model = bmb.Model("y ~ x + (1|region)", TRAIN, **options)
    fit = fb.from_bambi(model, made_up_draws(model), sensitive="sex")
    np.testing.assert_allclose(fit.predict_proba(TEST), predicted(model, fit, TEST).mean((0, 1)))
    with pytest.raises(DataError, match="new level of 'region'"):
        fit.predict_proba(TEST.assign(region="abroad"))
