"""FairGibbsClassifier(estimator=...), against scikit-learn's and fairlearn's own figures."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sklearn
from fairlearn.metrics import MetricFrame, demographic_parity_difference, selection_rate
from scipy.special import expit
from scipy.stats import norm
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import fairbayes as fb
from fairbayes.errors import CertificateError, DataError, DataWarning, ParameterError

QUICK = {"draws": 400, "cores": 1, "random_state": 0, "pos_label": "yes"}
TREES = HistGradientBoostingClassifier(max_iter=20, max_depth=3, learning_rate=0.3)
PARITY = fb.DemographicParity(max_gap=0.05)
COLUMNS, NUMBERS = ["proxy", "skill", "job"], ["proxy", "skill"]


def chance(table):
    """Of "yes". No line in the predictors comes near it."""
    return expit(1.5 * table.proxy + 2 * np.abs(table.skill) - 2 + (table.job == "nurse"))


def people(n, seed):
    rng = np.random.default_rng(seed)
    male = rng.random(n) < 0.5
    table = pd.DataFrame(
        {
            "proxy": rng.normal(male - 0.5, 0.7),
            "skill": rng.normal(size=n),
            "job": rng.choice(["clerk", "nurse", "smith"], n),
            "sex": np.where(male, "m", "f"),
            "town": rng.choice(["east", "west"], n),
        }
    )
    return table.assign(hired=np.where(rng.random(n) < chance(table), "yes", "no"))


TRAIN, FRESH = people(3000, 0), people(20_000, 1)
SMALL = TRAIN[:600]


def features(table):
    return table[COLUMNS].astype({"job": "category"})


@cache
def fitted(constraint=PARITY, **options):
    classifier = fb.FairGibbsClassifier(constraint, estimator=TREES, **QUICK, **options)
    return classifier.fit(features(TRAIN), TRAIN.hired, sensitive_features=TRAIN.sex)


def on_numbers(estimator, table=SMALL, weights=None, groups="sex", **options):
    classifier = fb.FairGibbsClassifier(estimator=estimator, **{**QUICK, **options})
    return classifier.fit(table[NUMBERS], table.hired, weights, sensitive_features=table[groups])


def best_accuracy(use_groups, tolerance):
    """Of the best rule within a tolerance, from the true chances: by Lagrange, a threshold."""
    male = (FRESH.sex == "m").to_numpy()
    odds = norm.pdf(FRESH.proxy, 0.5, 0.7) / norm.pdf(FRESH.proxy, -0.5, 0.7)
    leaning = 2 * (male if use_groups else odds / (1 + odds)) - 1
    truth = chance(FRESH).to_numpy()
    for multiplier in np.linspace(0, 2, 401):
        said = truth - 0.5 > multiplier * leaning
        if said[male].mean() - said[~male].mean() <= tolerance:
            return np.where(said, truth, 1 - truth).mean()
    raise AssertionError("No multiplier closes the gap.")


@pytest.mark.parametrize("use_groups", [False, True])
def test_it_comes_near_the_best_fair_rule(use_groups):
    options = {"sensitive_features": FRESH.sex} if use_groups else {}
    said = fitted(use_groups=use_groups).predict(FRESH[COLUMNS], **options) == "yes"
    gap = demographic_parity_difference(said, said, sensitive_features=FRESH.sex)
    assert gap < PARITY.max_gap + 3 * np.sqrt(1 / len(TRAIN) + 1 / len(FRESH))
    accuracy = np.where(said, chance(FRESH), 1 - chance(FRESH)).mean()
    assert accuracy > best_accuracy(use_groups, gap) - 0.015


def test_unprojected_probabilities_are_as_near_the_truth_as_the_learners_own():
    def error(classifier):
        return (classifier.predict_proba(features(FRESH))[:, 1] - chance(FRESH)) ** 2

    excess = error(fitted(None)) - error(clone(TREES).fit(features(TRAIN), TRAIN.hired))
    assert excess.mean() < 3 * excess.sem()


def test_projected_probabilities_agree_with_the_decisions():
    rows, classifier = FRESH[COLUMNS][:2000], fitted()
    likelier = classifier.classes_[classifier.predict_proba(rows).argmax(axis=1)]
    np.testing.assert_array_equal(likelier, classifier.predict(rows))


class Spy(ClassifierMixin, BaseEstimator):
    """Logistic regression that logs which rows it learns from, and which of those it scores."""

    learned, rescored = set(), set()

    def fit(self, X, y):
        self.rows_ = set(X.proxy)
        Spy.learned |= self.rows_
        self.model_ = LogisticRegression().fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        Spy.rescored |= self.rows_ & set(X.proxy)
        return self.model_.predict_proba(X)


def test_no_learner_sees_a_validation_row_or_scores_a_row_of_its_own():
    Spy.learned, Spy.rescored = set(), set()
    notion = fb.DemographicParity(max_gap=0.2)
    classifier = on_numbers(Spy(), TRAIN, constraint=notion, validation=0.4)
    assert (len(Spy.learned), Spy.rescored) == (1800, set())
    held_out, evidence = TRAIN[~TRAIN.proxy.isin(Spy.learned)], classifier.fit_.evidence
    said = classifier.predict(held_out[NUMBERS]) == "yes"
    gap = demographic_parity_difference(said, said, sensitive_features=held_out.sex)
    assert (evidence.n, evidence.gap.estimate) == (1200, pytest.approx(gap))
    with pytest.raises(CertificateError, match="chosen on these rows"):
        classifier.fit_.certify(held_out)


def test_a_learner_that_memorises_gets_no_credit_for_it():
    noise = SMALL.assign(hired=np.random.default_rng(2).permutation(SMALL.hired))
    with pytest.warns(fb.errors.TrivialClassifierWarning):
        classifier = on_numbers(DecisionTreeClassifier(), noise)
    assert np.abs(classifier.predict_proba(noise[NUMBERS]) - 0.5).max() < 0.15


def test_the_fit_audits_raw_rows_from_a_frame_or_a_file(tmp_path):
    rows, classifier = FRESH[:2000], fitted()
    said = classifier.predict(rows[COLUMNS])
    np.testing.assert_array_equal(classifier.fit_.predict(rows.drop(columns="sex")), said)
    expected = MetricFrame(
        metrics=selection_rate, y_true=said, y_pred=said == "yes", sensitive_features=rows.sex
    ).difference()
    rows.to_csv(tmp_path / "rows.csv", index=False)
    for data in (rows, tmp_path / "rows.csv"):
        audit = classifier.fit_.audit(data, rule="vote")
        assert not audit.training
        assert audit.gap("selection_rate").estimate == pytest.approx(expected)


def test_the_fit_is_audited_by_a_column_that_it_never_saw():
    rows, classifier = FRESH[:1000], fitted()
    said = classifier.predict(rows[COLUMNS]) == "yes"
    expected = demographic_parity_difference(said, said, sensitive_features=rows.town)
    audit = classifier.fit_.audit(rows, sensitive="town", rule="vote")
    assert audit.gap("selection_rate").estimate == pytest.approx(expected)


def test_the_fit_reads_a_dask_table():
    dd = pytest.importorskip("dask.dataframe")
    rows, fit = FRESH[:500], fitted().fit_
    lazy = dd.from_pandas(rows, npartitions=2)
    np.testing.assert_array_equal(fit.predict(lazy).compute(), fit.predict(rows))
    ours, theirs = (fit.audit(one, rule="vote").gap("selection_rate") for one in (lazy, rows))
    assert ours == pytest.approx(theirs)


def test_training_rows_are_recognised_and_certify_nothing():
    fit = fitted().fit_
    assert fit.audit(TRAIN[::-1][:500]).training
    with pytest.raises(CertificateError, match="training rows"):
        fit.certify(TRAIN)
    with pytest.raises(CertificateError, match="training rows"):
        fit.meet(PARITY, TRAIN)
    with pytest.raises(CertificateError, match="learner"):
        fit.certify()


@pytest.mark.parametrize("use_groups", [False, True])
def test_a_report_says_what_the_decisions_rest_on(use_groups, tmp_path):
    fit = fitted(None, use_groups=use_groups).fit_
    path = fit.report(tmp_path / "report.json", FRESH[:1000], constraint=PARITY)
    report = json.loads(path.read_text(encoding="utf-8"))
    for notes in map(" ".join, (report["notes"], fit.audit().notes)):
        assert notes.count("learner's own uncertainty") == 1
        assert ("through proxies" in notes) != use_groups
        assert ("Some laws forbid" in notes) == use_groups
    assert report["model"]["facts"]["predictors"] == "proxy, skill, job" + ", sex" * use_groups


def test_a_group_among_the_predictors_is_not_passed_off_as_unread():
    X = SMALL[NUMBERS].assign(code=1 * (SMALL.sex == "f"))
    classifier = fb.FairGibbsClassifier(estimator=LogisticRegression(), **QUICK)
    with pytest.warns(DataWarning, match="X holds the group, in 'code'"):
        classifier.fit(X, SMALL.hired, sensitive_features=SMALL.sex)
    notes = " ".join(classifier.fit_.audit().notes)
    assert "Some laws forbid" in notes and "do not read" not in notes


def test_groups_that_x_holds_need_not_be_passed_again():
    columns = [*NUMBERS, "sex"]
    classifier = fb.FairGibbsClassifier(estimator=TREES, use_groups=True, **QUICK)
    X = SMALL[columns].astype({"sex": "category"})
    classifier.fit(X, SMALL.hired, sensitive_features=SMALL.sex)
    rows = FRESH[:100]
    np.testing.assert_array_equal(
        classifier.vote_share(rows[columns]),
        classifier.vote_share(rows[columns], sensitive_features=rows.sex),
    )


def test_a_polars_table_keeps_its_categories():
    pl = pytest.importorskip("polars")
    classifier = fb.FairGibbsClassifier(estimator=TREES, **QUICK)
    X, rows = pl.from_pandas(features(TRAIN)), FRESH[COLUMNS][:100]
    classifier.fit(X, pl.from_pandas(TRAIN.hired), sensitive_features=pl.from_pandas(TRAIN.sex))
    np.testing.assert_allclose(
        classifier.decision_function(pl.from_pandas(rows)), fitted(None).decision_function(rows)
    )


def test_the_groups_are_needed_to_predict_only_if_they_are_used():
    rows, classifier = FRESH[:50], fitted(use_groups=True)
    with pytest.raises(ParameterError, match="sensitive_features"):
        classifier.predict(rows[COLUMNS])
    with pytest.raises(DataError, match="not seen in training"):
        classifier.predict(rows[COLUMNS], sensitive_features=rows.town)
    with pytest.raises(DataError, match="different indexes"):
        classifier.predict(rows[COLUMNS], sensitive_features=rows.sex[::-1])
    with pytest.raises(DataError, match="'sex'"):
        classifier.fit_.predict(rows[COLUMNS])


def test_intersections_are_matched_by_name():
    classifier = on_numbers(LogisticRegression(), groups=["sex", "town"], use_groups=True)
    rows = FRESH[:300]
    shares = classifier.vote_share(rows[NUMBERS], sensitive_features=rows[["town", "sex"]])
    np.testing.assert_array_equal(shares, classifier.fit_.vote_share(rows))
    assert classifier.fit_.audit(rows).groups == ("f & east", "f & west", "m & east", "m & west")


def test_the_groups_are_routed_to_the_score():
    classifier = fb.FairGibbsClassifier(estimator=LogisticRegression(), use_groups=True, **QUICK)
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"sensitive_features": SMALL.sex}
        folds = cross_validate(classifier, SMALL[NUMBERS], SMALL.hired, params=params, cv=2)
    assert folds["test_score"].min() > 0.6


def test_a_rows_score_depends_on_neither_its_companions_nor_their_categories():
    rows, classifier = FRESH[:200], fitted()
    whole = classifier.decision_function(features(rows))
    smiths = (rows.job == "smith").to_numpy()
    np.testing.assert_allclose(classifier.decision_function(features(rows[smiths])), whole[smiths])
    copy = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(copy.decision_function(rows[COLUMNS]), whole)


def test_missing_values_and_new_levels_are_for_the_learner_to_judge():
    holes = SMALL.assign(skill=SMALL.skill.mask(SMALL.index % 7 == 0))
    holes["job"] = holes.job.mask(holes.index % 2 == 0)
    classifier = fb.FairGibbsClassifier(estimator=TREES, **QUICK)
    classifier.fit(features(holes), holes.hired, sensitive_features=holes.sex)
    assert classifier.fit_.audit(holes[::-1]).training
    assert (
        classifier.score(FRESH[COLUMNS][:2000].replace("smith", "cook"), FRESH.hired[:2000]) > 0.7
    )

    encode = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    classifier.set_params(estimator=make_pipeline(encode, LogisticRegression()))
    classifier.fit(features(SMALL), SMALL.hired, sensitive_features=SMALL.sex)
    with pytest.raises(ValueError, match="cook"):
        classifier.predict(SMALL[COLUMNS].replace("smith", "cook"))


@pytest.mark.parametrize("dtype", ["category", object])
def test_a_level_is_recognised_in_another_spelling_and_a_new_one_is_counted(dtype):
    def coded(table, codes):
        jobs = table.job.map(dict(zip(["clerk", "nurse", "smith"], codes, strict=True)))
        return table.assign(job=jobs.mask(table.index % 10 == 0))

    encode = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((encode, ["job"]), remainder="passthrough")
    classifier = fb.FairGibbsClassifier(
        estimator=make_pipeline(columns, LogisticRegression()), **QUICK
    )
    train, rows = coded(SMALL, ["011", "012", "013"]), FRESH[:300]
    classifier.fit(train[COLUMNS].astype({"job": dtype}), train.hired, sensitive_features=train.sex)
    np.testing.assert_array_equal(
        classifier.decision_function(coded(rows, [11, 12, 13])[COLUMNS]),
        classifier.decision_function(coded(rows, ["011", "012", "013"])[COLUMNS]),
    )
    other = coded(rows, ["011", "012", "099"])
    notes = " ".join(classifier.fit_.audit(other).notes)
    assert f"'job' in {(other.job == '099').sum()} of 300 rows" in notes
    with pytest.warns(DataWarning, match="'job' in 270 of 300 rows"):
        classifier.predict(coded(rows, ["a", "b", "c"])[COLUMNS])


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_a_learner_without_probabilities_is_calibrated(positive):
    classifier = on_numbers(RidgeClassifier(), pos_label=positive)
    expected = LogisticRegression().fit(SMALL[NUMBERS], SMALL.hired).predict_proba(FRESH[NUMBERS])
    assert np.abs(classifier.predict_proba(FRESH[NUMBERS]) - expected).mean() < 0.04


def test_a_whole_weight_is_so_many_copies_for_a_learner_that_takes_no_weights():
    weights = np.arange(len(SMALL)) % 3
    copies = SMALL.loc[SMALL.index.repeat(weights)].sample(frac=1, random_state=0)
    learner, rows = KNeighborsClassifier(15), FRESH[NUMBERS][:100]
    np.testing.assert_array_equal(
        on_numbers(learner, weights=weights).decision_function(rows),
        on_numbers(learner, copies).decision_function(rows),
    )


def test_fractional_weights_reach_the_learner_and_the_posterior():
    weights = np.where(SMALL.hired == "yes", 2.5, 0.5)
    ours = on_numbers(LogisticRegression(), weights=weights)
    theirs = LogisticRegression().fit(SMALL[NUMBERS], SMALL.hired, weights)
    rows = FRESH[NUMBERS][:1000]
    for one in (ours, *ours.estimators_):
        assert np.abs(one.predict_proba(rows) - theirs.predict_proba(rows)).mean() < 0.04
    assert ours.fit_.audit(SMALL).training


@pytest.mark.parametrize("name", ["log odds", "class", "a`b", "skill", "hired?", None])
def test_the_outcomes_name_changes_nothing(name):
    classifier = fb.FairGibbsClassifier(estimator=LogisticRegression(), **QUICK)
    classifier.fit(SMALL[NUMBERS], SMALL.hired.rename(name), sensitive_features=SMALL.sex)
    rows = FRESH[NUMBERS][:50]
    expected = on_numbers(LogisticRegression()).decision_function(rows)
    np.testing.assert_array_equal(classifier.decision_function(rows), expected)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"estimator": LinearRegression()}, "predict_proba"),
        ({"estimator": LogisticRegression}, "predict_proba"),
        ({"standardize": {"skill": (0, 1)}}, "standardize"),
        ({"use_groups": "no"}, "True or False"),
        ({"weights": np.full(600, 10**6)}, "survey weights"),
        (
            {"weights": np.exp(SMALL.skill), "validation": 0.3, "constraint": PARITY},
            "whole numbers",
        ),
        ({"weights": np.full(600, 1.5), "estimator": KNeighborsClassifier()}, "fractional weights"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises((ParameterError, DataError, TypeError), match=words):
        on_numbers(**{"estimator": LogisticRegression(), **options})
