"""Which rows a fit has seen: recognising them, and setting some aside."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fairbayes as fb
from fairbayes._evaluation.evaluation import Evaluation
from fairbayes._fitted.state import FitState
from fairbayes._tables.splitting import split_counts
from fairbayes.errors import CertificateError, DataError, DataWarning
from tests.model.tables import QUICK, draws_of, fit_of, model_of, people

TRAIN, NEW = people(), people(seed=1)
FIXED = {"x": (40, 10)}
NOTION = fb.FalsePositiveRateParity(max_gap=0.1)


def recognised(model, data):
    fit = FitState(model._recipe, None, None, model._training)
    return Evaluation(fit, data).origin.training is not None


@pytest.mark.parametrize(
    "data",
    [
        TRAIN,
        TRAIN.sample(frac=1, random_state=0).reset_index(drop=True),
        TRAIN.sample(5, random_state=0).reset_index(drop=True),
        TRAIN.sample(2000, replace=True, random_state=0),
        TRAIN.astype({"x": "float32", "z": "float32"})[:300].reset_index(drop=True),
        TRAIN.assign(size=1, job=TRAIN.job.str.upper()),
    ],
)
def test_training_rows_are_recognised_however_they_come(fair, data):
    audit = fair.audit(data)
    assert audit.training and audit.verdict(fb.FalsePositiveRateParity(max_gap=1)) != "met"
    with pytest.raises(CertificateError, match="training rows"):
        fair.certify(data)


def test_a_mixture_is_not_held_out(fair):
    mixed = pd.concat([NEW, TRAIN[:200]])
    with pytest.warns(DataWarning, match="200 of these 1,400 rows"):
        assert fair.audit(mixed).training
    with pytest.raises(CertificateError, match="200 of these"):
        fair.certify(mixed)
    assert fair.certify(NEW).method == "holdout"


def discrete(n, levels, seed):
    rng = np.random.default_rng(seed)
    x = rng.geometric(1 / levels, n).clip(0, 3 * levels)
    return pd.DataFrame(
        {"y": rng.choice(["yes", "no"], n), "x": x, "group": rng.choice(["f", "m"], n)}
    )


def counted(table):
    return table.value_counts().rename("w").reset_index()


@pytest.mark.parametrize("levels", [2, 10, 100, 3000])
@pytest.mark.parametrize("n", [60, 2000])
def test_new_discrete_rows_raise_no_false_alarm(levels, n):
    for seed in range(3):
        train = discrete(n, levels, seed)
        plain, weighted = model_of("y ~ x", train), model_of("y ~ x", counted(train), weights="w")
        loose = model_of("y ~ x", counted(train), weights=counted(train)["w"].to_numpy())
        for size in (n // 10, n, 10 * n):
            new = discrete(size, levels, seed + 100)
            assert not recognised(plain, new)
            assert not recognised(loose, new.assign(**{"(weights)": 1}))
            assert not recognised(weighted, counted(new))
        assert recognised(plain, train[::-1].reset_index(drop=True))
        assert recognised(weighted, counted(train)[::-1])


def test_a_subset_of_discrete_rows_is_recognised_by_its_index():
    train = discrete(2000, 2, 0)
    assert recognised(model_of("y ~ x", train), train.sample(100, random_state=0))


def test_a_split_thins_each_weight_without_looking_at_it():
    assert split_counts(np.ones(1000), 0.2).sum() == 200
    apart = split_counts(np.full(4000, 10.0), 0.2)
    assert abs(apart.mean() - 2) < 4 * np.sqrt(1.6 / 4000)
    assert apart.var() == pytest.approx(1.6, rel=0.1)


def test_features_and_set_do_not_depend_on_the_certified_rows():
    aside = split_counts(np.ones(len(TRAIN)), 0.4) > 0
    other = pd.concat([TRAIN[aside], NEW[~aside]]).sort_index()
    first, second = (
        fit_of("y ~ x + bs(z, df=4) + job", data, split=0.4, learning_rate="auto").project(NOTION)
        for data in (TRAIN, other)
    )
    pd.testing.assert_frame_equal(first.design(NEW), second.design(NEW))
    assert len(first.convex_set.faces[1])
    for ours, theirs in zip(first.convex_set.faces, second.convex_set.faces, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert not np.allclose(draws_of(first), draws_of(second))
    assert first.achieved["rows"].tolist() == ["training", "set aside"]
    rates = first.audit(rule="vote").rate("false_positive_rate")
    assert rates["n"].sum() == (TRAIN.y[~aside] == "no").sum()
    assert first.achieved["vote"][0] == pytest.approx(np.ptp(rates["estimate"]))


def test_a_level_that_the_split_missed_gets_no_coefficient():
    row = np.flatnonzero(split_counts(np.ones(len(TRAIN)), 0.3) == 0)[0]
    data = TRAIN.assign(job=TRAIN.job.where(TRAIN.index != row, "actor"))
    with pytest.warns(DataWarning, match="lack 'actor'"):
        fit = fit_of(data=data, split=0.3)
    assert fit.design(data).loc[row].filter(like="job").to_dict() == {
        "job[T.nurse]": 0,
        "job[T.smith]": 0,
    }


def particles(formula="y ~ x + z", **options):
    model = model_of(formula, loss="zero_one", learning_rate=0.1, **options)
    return model.sample(method="particles", random_seed=1, **QUICK)


@pytest.mark.filterwarnings("ignore:The set leaves the draws")
def test_only_what_did_not_see_the_certified_rows_is_certified_on_them():
    fixed = particles(standardize=FIXED)
    assert fixed.certify().method == "particles"
    box = fb.ConvexSet(lambda t: [t[2] >= 0])
    assert fixed.project(box, var_name="theta", norm="euclidean").certify().n == len(TRAIN)
    fair = fixed.project(NOTION)
    for invalid in (
        particles(),
        particles("y ~ x + job", standardize=FIXED),
        fair,
        fixed.project(box, var_name="theta"),
        fixed.project(fair.convex_set, var_name="theta", norm="euclidean"),
    ):
        with pytest.raises(CertificateError, match=r"split=0.2"):
            invalid.certify()
    assert particles(split=0.25).project(NOTION).certify().n == 900


def test_copies_among_the_training_rows_certify_nothing():
    oversampled = pd.concat([TRAIN[:400], *[TRAIN[:400].query("y == 'yes'")] * 3])
    with pytest.raises(CertificateError, match="copies of each other"):
        particles(data=oversampled, standardize=FIXED).certify()
    alike = TRAIN[:600].assign(x=TRAIN["x"].round(-1))
    assert particles("y ~ x", data=alike, standardize=FIXED).certify().n == 600


def test_repeated_rows_add_no_evidence(fit):
    few = NEW[:300]
    joined = few.merge(pd.DataFrame({"visit": range(10)}), how="cross")
    with pytest.raises(CertificateError, match="about 10 times"):
        fit.certify(joined)
    once, tenfold = (fit.audit(one, rule="vote") for one in (few, joined))
    pd.testing.assert_frame_equal(
        tenfold.rate("selection_rate"), once.rate("selection_rate"), check_dtype=False
    )
    assert any("as after a join" in note for note in tenfold.notes)


def test_repeats_in_one_small_group_are_found(fit):
    few = NEW.query("group == 'f'")[:15]
    joined = pd.concat([NEW.query("group == 'm'"), *[few] * 10])
    assert fit.audit(joined, rule="vote").rate("selection_rate")["n"]["f"] == pytest.approx(
        15, 0.01
    )
    with pytest.raises(CertificateError, match="Rows repeat"):
        fit.certify(joined)


@pytest.mark.parametrize("weights", [TRAIN["size"] / TRAIN["size"].mean(), 1])
def test_weights_that_training_shows_to_be_no_counts_add_no_evidence(weights):
    fit = fit_of(data=TRAIN.assign(w=weights), weights="w")
    few = NEW[:60].assign(w=1524)
    assert fit.audit(few, rule="vote").rate("selection_rate")["n"].sum() == pytest.approx(60)
    with pytest.raises(CertificateError, match="no counts of rows"):
        fit.certify(few)


WEIGHTS = {"n": lambda table: np.where(table["group"] == "m", 1 + 5 * (table["z"] > 0), 1)}


@pytest.mark.parametrize("form", ["pandas", "polars", "apart"])
def test_a_series_of_weights_names_its_column(form):
    train, new = TRAIN.assign(**WEIGHTS), NEW.assign(**WEIGHTS)
    data = {"pandas": train, "polars": pl.DataFrame(train.to_dict("list")), "apart": TRAIN}[form]
    fit = fit_of(data=data, weights=(train if form == "apart" else data)["n"])
    said = new.assign(said=new["n"] * (fit.predict(new) == "yes")).groupby("group")
    rates = fit.audit(new, rule="vote").rate("selection_rate")["estimate"]
    np.testing.assert_allclose(rates, said["said"].sum() / said["n"].sum())
    with pytest.raises(DataError, match="'n'"):
        fit.audit(NEW)


@pytest.mark.parametrize("unnamed", [np.asarray, lambda n: 2 * n])
def test_weights_without_a_name_must_be_stated_for_new_rows(unnamed):
    train, new = TRAIN.assign(**WEIGHTS), NEW.assign(**WEIGHTS)
    fit = fit_of(data=train, weights=unnamed(train["n"]))
    with pytest.raises(DataError, match=r"\(weights\)"):
        fit.audit(new)
    assert fit.audit(new.assign(**{"(weights)": new["n"]})).n == new["n"].sum()
    assert fit_of(weights=np.ones(len(TRAIN))).audit(NEW).n == len(NEW)


@pytest.mark.parametrize("lazy", [False, True])
def test_new_levels_and_dropped_rows_are_counted(lazy):
    fit = fit_of("y ~ x + (1|job)", missing="drop")
    new = NEW.assign(job=NEW.job.mask(NEW.index < 100, "actor"), x=NEW.x.mask(NEW.index >= 1190))
    audit = fit.audit(dd.from_pandas(new, npartitions=3) if lazy else new, with_scores=False)
    assert audit.dropped == 10 and any("'job' in 100 of 1,190" in note for note in audit.notes)
    assert any("'job' in 100 of 1,190" in note for note in fit.certify(new).notes)


def test_a_group_that_is_absent_stays_one_under_other_strata():
    three = TRAIN.assign(group=TRAIN.group.mask(TRAIN.index < 300, "x"))
    audit = fit_of(data=three).audit(NEW, control="job", rule="vote")
    assert audit.verdict(fb.DemographicParity(max_gap=0.9)) == "inconclusive"
