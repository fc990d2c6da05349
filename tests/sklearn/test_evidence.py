"""What the classifier states is true of new rows, however its rows were weighted or repeated."""

import json
import pickle

import joblib
import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_difference, true_positive_rate_difference
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import fairbayes as fb
from fairbayes._cli import main
from fairbayes.errors import CertificateError, DataError
from tests.sklearn.tables import COLUMNS, REBALANCED, fitted, simulated

PEOPLE, FRESH = simulated(3000, 0), simulated(20_000, 1)
LOOSE = fb.TruePositiveRateParity(max_gap=0.3)
LINE = LogisticRegression()


class Witness(ClassifierMixin, BaseEstimator):
    """Logistic regression that fails if it is asked about a row that it has learned from."""

    def fit(self, X, y, sample_weight=None):
        self.rows_ = set(X.x1)
        self.model_ = LogisticRegression().fit(X, y, sample_weight)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        assert self.rows_.isdisjoint(X.x1)
        return self.model_.predict_proba(X)


@pytest.mark.parametrize(
    ("name", "learner"), [*((name, Witness()) for name in REBALANCED), ("oversampled", None)]
)
def test_no_copy_crosses_a_fold_or_adds_evidence(name, learner):
    table = REBALANCED[name](PEOPLE[:1500])
    evidence = fitted(table, LOOSE, estimator=learner, validation=0.4).fit_.evidence
    assert evidence.n == 600
    assert "counted once" in " ".join(evidence.notes)


@pytest.mark.parametrize(("name", "more"), [("weights", ["--weights", "w"]), ("oversampled", [])])
def test_the_command_line_counts_copies_once_too(name, more, tmp_path, capsys):
    REBALANCED[name](PEOPLE[:1500]).to_csv(tmp_path / "t.csv", index=False)
    options = "--outcome y --sensitive g --draws 400 --cores 1 --validation 0.4 --json"
    notion = "--notion true-positive-rate --max-gap 0.3"
    assert main(["fit", str(tmp_path / "t.csv"), *options.split(), *notion.split(), *more]) == 0
    assert json.loads(capsys.readouterr().out)["evidence"]["n"] == 600


def test_a_forest_with_class_weights_keeps_what_it_states():
    forest, notion = RandomForestClassifier(15), fb.TruePositiveRateParity(max_gap=0.12)
    table = REBALANCED["weights"](simulated(5000, 0))
    classifier = fitted(table, notion, estimator=forest, validation=0.3)
    said = classifier.predict(FRESH[COLUMNS])
    assert true_positive_rate_difference(FRESH.y, said, sensitive_features=FRESH.g) < 0.12


def test_selection_rates_are_those_of_the_people_and_not_of_the_rebalanced_table():
    classifier = fitted(
        REBALANCED["weights"](PEOPLE),
        fb.DemographicParity(max_gap=0.3),
        estimator=Witness(),
        validation=0.4,
    )
    seen = set.union(*(copy.rows_ for copy in classifier.estimators_))
    held_out = PEOPLE[~PEOPLE.x1.isin(seen)]
    said = classifier.predict(held_out[COLUMNS])
    gap = demographic_parity_difference(said, said, sensitive_features=held_out.g)
    assert classifier.fit_.evidence.gap.estimate == pytest.approx(gap)


@pytest.mark.parametrize(
    ("name", "learner"),
    [(None, None), ("fractions", None), (None, LINE), ("repeats", LINE)],
)
def test_a_discrete_table_counts_its_people(name, learner):
    table = REBALANCED[name](PEOPLE.round()) if name else PEOPLE.round()
    fit = fitted(table, LOOSE, estimator=learner, validation=0.4).fit_
    assert abs(fit.evidence.n - 1200) < 4 * np.sqrt(3000 * 0.4 * 0.6)


def test_where_copies_hide_among_people_a_tree_does_not_learn_the_opposite():
    train, test = fb.datasets.load_adult()
    columns = ["age", "education_num", "hours_per_week"]
    table = REBALANCED["oversampled"](train.assign(y=1 * (train.income == ">50K")))
    classifier = fb.FairGibbsClassifier(
        estimator=DecisionTreeClassifier(), draws=400, cores=1, random_state=0
    )
    chances = classifier.fit(table[columns], table.y).predict_proba(test[columns][:2000])[:, 1]
    assert np.corrcoef(chances, test.income[:2000] == ">50K")[0, 1] > 0.2


def test_weights_that_stand_for_another_population_are_refused():
    with pytest.raises(DataError, match=r"depend on 'x1'.*Fit\.meet"):
        fitted(PEOPLE.assign(w=1 + 3 * (PEOPLE.x1 > 1)), LOOSE, validation=0.3)


@pytest.mark.parametrize("learner", [LogisticRegression(), None])
def test_later_tables_have_frequencies_but_no_class_weights(learner):
    rows = FRESH[:500].assign(w=1 + np.arange(500) % 3, group=FRESH.g)
    counted = PEOPLE.round().value_counts().rename("w").reset_index()
    for table in (counted, REBALANCED["random weights"](PEOPLE[:600])):
        assert fitted(table, estimator=learner).fit_.audit(rows).n == rows.w.sum()
    assert fitted(REBALANCED["weights"](PEOPLE), estimator=learner).fit_.audit(rows).n == 500


def test_weighted_training_rows_are_recognised_without_their_copies():
    fit = fitted(REBALANCED["weights"](PEOPLE), estimator=LogisticRegression()).fit_
    with pytest.raises(CertificateError, match="training rows"):
        fit.meet(LOOSE, PEOPLE[PEOPLE.y == 1][:800])


def test_every_way_of_keeping_it_leads_to_the_fair_model(tmp_path):
    classifier = fitted(PEOPLE, estimator=RandomForestClassifier(10, min_samples_leaf=20))
    fair = classifier.fit_.meet(fb.DemographicParity(max_gap=0.1), FRESH[:3000], progressbar=False)
    fair.save(tmp_path / "fit.nc")
    joblib.dump(fair, tmp_path / "fit.joblib")
    rows = FRESH[3000:8000]
    pickled = joblib.load(tmp_path / "fit.joblib"), pickle.loads(pickle.dumps(fair))
    for back in (fb.load(tmp_path / "fit.nc"), *pickled):
        said = back.predict(rows[COLUMNS])
        assert demographic_parity_difference(said, said, sensitive_features=rows.g) < 0.1
        assert back.evidence.n == 3000
