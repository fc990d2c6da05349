import numpy as np
import pytest
import sklearn
from fairlearn.metrics import demographic_parity_difference, false_positive_rate_difference
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fairbayes as fb
from fairbayes.errors import DataError, InsufficientEvidenceError, ParameterError
from tests.model.tables import people
from tests.report import examples

DATA = people()
X, Y = DATA[["x", "z"]], DATA.y == "yes"
QUICK = {"draws": 400, "cores": 1, "random_state": 0}


# Some checks' labels are noise, on which the vote is rightly constant. Which ones, scikit-learn
# changes between versions. Any other warning fails.
@pytest.mark.filterwarnings("ignore:The vote is close to a constant classifier")
@parametrize_with_checks(
    [
        fb.FairGibbsClassifier(estimator=learner, **QUICK)
        for learner in (None, HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2))
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_unconstrained_it_is_logistic_regression():
    ours = fb.FairGibbsClassifier(learning_rate=1.0, **QUICK).fit(X, DATA.y)
    theirs = LogisticRegression().fit(X, DATA.y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=0.03)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, rtol=0.03)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=0.1)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=0.01)


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_unequal_costs_move_the_cutoff_and_not_the_probabilities(positive):
    loss = fb.losses.Logistic(false_negative_cost=3)
    ours = fb.FairGibbsClassifier(loss=loss, pos_label=positive, **QUICK).fit(X, DATA.y)
    chances, plain = ours.predict_proba(X), LogisticRegression().fit(X, DATA.y).predict_proba(X)
    # Left in, the tilt would add about 0.18.
    assert np.abs(chances - plain).mean() < 0.02
    chance = chances[:, list(ours.classes_).index(positive)]
    np.testing.assert_array_equal(chance > 1 / 4, ours.predict(X) == positive)


def test_only_the_logistic_loss_gives_probabilities():
    assert not hasattr(fb.FairGibbsClassifier(loss="zero_one"), "predict_proba")
    assert not hasattr(fb.FairGibbsClassifier(loss="hinge"), "predict_proba")


def test_with_the_groups_it_is_logistic_regression_on_them_too():
    y = Y | ((DATA.group == "f") & (DATA["size"] > 2))
    ours = fb.FairGibbsClassifier(use_groups=True, learning_rate=1.0, **QUICK)
    ours.fit(X, y, sensitive_features=DATA.group)
    wide = X.assign(male=DATA.group == "m")
    theirs = LogisticRegression().fit(wide, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_[:, :2], rtol=0.03)
    scores = ours.decision_function(X, sensitive_features=DATA.group)
    np.testing.assert_allclose(scores, theirs.decision_function(wide), atol=0.1)
    assert "Some laws forbid" in " ".join(ours.fit_.audit().notes)


@pytest.mark.parametrize(
    "names",
    [("Intercept", "Intercept_"), ("y", "Y"), ("a", "a "), ("", " "), ("group", "a`b ~ c")],
)
def test_a_features_name_changes_nothing(names):
    def fitted(columns):
        table = X.set_axis(columns, axis=1)
        classifier = fb.FairGibbsClassifier(standardize={columns[0]: (40, 10)}, **QUICK)
        return classifier.fit(table, Y).decision_function(table)

    np.testing.assert_array_equal(fitted(list(names)), fitted(["x", "z"]))


def test_groups_are_routed_through_a_pipeline_in_cross_validation():
    encode = make_column_transformer(
        (OneHotEncoder(drop="first"), ["job"]), (StandardScaler(), ["x", "z"])
    )
    pipeline = make_pipeline(
        encode, fb.FairGibbsClassifier(fb.DemographicParity(max_gap=0.05), **QUICK)
    )
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"sensitive_features": DATA.group}
        folds = cross_validate(
            pipeline, DATA, Y, params=params, cv=2, return_estimator=True, return_indices=True
        )
    assert folds["test_score"].min() > 0.6
    for fitted, rows in zip(folds["estimator"], folds["indices"]["train"], strict=True):
        part = DATA.iloc[rows]
        gap = demographic_parity_difference(
            Y[rows], fitted.predict(part), sensitive_features=part.group
        )
        assert gap <= 0.05


def test_the_positive_class_is_never_guessed_for_a_notion():
    classifier = fb.FairGibbsClassifier(fb.FalsePositiveRateParity(max_gap=0.04), **QUICK)
    with pytest.raises(ParameterError, match="pos_label"):
        classifier.fit(X, DATA.y, sensitive_features=DATA.group)
    classifier.set_params(pos_label="no").fit(X, DATA.y, sensitive_features=DATA.group)
    said_no = classifier.predict(X) == "no"
    assert false_positive_rate_difference(~Y, said_no, sensitive_features=DATA.group) <= 0.04
    np.testing.assert_array_equal(classifier.decision_function(X) > 0, ~said_no)
    assert classifier.coef_[0, 1] > 0


def test_groups_are_required_and_must_line_up():
    classifier = fb.FairGibbsClassifier(fb.DemographicParity(max_gap=0.05))
    with pytest.raises(ParameterError, match="sensitive_features"):
        classifier.fit(X, Y)
    with pytest.raises(DataError, match="different indexes"):
        classifier.fit(X, Y, sensitive_features=DATA.group[::-1])


def test_validation_rows_are_held_out_and_give_evidence():
    table = examples.people(0, 3000)
    features, hired, groups = table[["skill", "proxy"]], table.hired == "yes", table[examples.GROUP]
    notion = fb.FalsePositiveRateParity(max_gap=0.15)
    classifier = fb.FairGibbsClassifier(notion, validation=0.4, **QUICK)
    fit = classifier.fit(features, hired, sensitive_features=groups).fit_
    assert (fit.audit().n, fit.evidence.n, classifier.coef_.shape) == (1800, 1200, (1, 2))
    fresh = examples.people(1, 20_000)
    said = classifier.predict(fresh[["skill", "proxy"]])
    gap = false_positive_rate_difference(
        fresh.hired == "yes", said, sensitive_features=fresh[examples.GROUP]
    )
    assert gap < 0.15
    with pytest.raises(InsufficientEvidenceError):
        classifier.set_params(validation=0.005).fit(features, hired, sensitive_features=groups)
    with pytest.raises(ParameterError, match="Pass a constraint"):
        classifier.set_params(constraint=None).fit(features, hired)


def test_with_validation_a_weight_is_still_so_many_copies():
    table = examples.people(0, 3000).round(0).assign(hired=lambda t: t.hired == "yes")
    counted = table.value_counts().rename("w").reset_index()
    notion = fb.FalsePositiveRateParity(max_gap=0.25)
    copies, weighted = (
        fb.FairGibbsClassifier(notion, validation=0.4, **QUICK).fit(
            rows[["skill", "proxy"]],
            rows.hired,
            rows.get("w"),
            sensitive_features=rows[examples.GROUP],
        )
        for rows in (table, counted)
    )
    np.testing.assert_array_equal(copies.coef_, weighted.coef_)
    assert copies.fit_.audit().n + copies.fit_.evidence.n == 3000
