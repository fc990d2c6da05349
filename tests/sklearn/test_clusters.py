"""The classifier on rows with clusters, sampling weights and unknown groups."""

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import fairbayes as fb
from fairbayes._model.fit import state_of
from fairbayes.errors import CertificateError, DataError, ParameterError
from tests.model.tables import draws_of, panel
from tests.model.test_sample_design import declined


def labelled(table):
    return declined(table.assign(y=table["y"] == "yes"))


TABLE = labelled(panel(1500))


def fitted(table=TABLE, features=("x", "z"), weights=None, **options):
    defaults = {"draws": 300, "cores": 1, "unknown": [None, "Declined"]}
    return fb.FairGibbsClassifier(**defaults | options, random_state=1).fit(
        table[list(features)],
        table["y"],
        sensitive_features=table["group"],
        clusters=table["id"],
        sampling_weights=weights,
    )


@pytest.mark.parametrize("estimator", [None, GaussianNB()])
def test_validation_takes_whole_clusters_whatever_the_order_and_the_weights_scale(estimator):
    options = {"constraint": fb.DemographicParity(max_gap=0.2), "validation": 0.5}
    fit = fitted(weights=TABLE["w"], estimator=estimator, **options).fit_
    assert fit.evidence.statement.startswith("3,000 validation rows in 750 clusters")
    other = fitted(TABLE[::-1], weights=1024 * TABLE["w"][::-1], estimator=estimator, **options)
    np.testing.assert_allclose(draws_of(other.fit_), draws_of(fit), atol=1e-9)
    audit = fit.audit(labelled(panel(seed=1)), with_scores=False)
    assert audit.groups == ("f", "m") and "400 clusters and sampling weights" in repr(audit)
    with pytest.raises(CertificateError, match="clusters too"):
        fit.certify(labelled(panel(seed=1)).assign(id=TABLE["id"]))


def test_no_fold_sees_a_cluster_that_it_scores():
    """The nearest neighbour of a row is in its own cluster, and has its label."""
    table = panel(300)
    labels = np.random.default_rng(5).random(300) < 0.5
    table = table.assign(y=labels[table["id"]], x=table["x"] + 1e-6 * table["z"])
    classifier = fitted(table, ["x"], estimator=KNeighborsClassifier(1))
    rows = state_of(classifier.fit_).training.rows
    assert abs(np.corrcoef(rows.X[:, 1], rows.y)[0, 1]) < 4 / np.sqrt(300)


def test_what_cannot_be_honoured_is_refused():
    with pytest.raises(ParameterError, match="use_groups=True decides by each row's group"):
        fitted(use_groups=True)
    with pytest.raises(DataError, match="sampling_weights has a negative weight in row 4"):
        fitted(weights=TABLE["w"].mask(TABLE.index == 4, -1))
    with pytest.raises(DataError, match=r"clusters has 1 missing value \(first in row 4"):
        fitted(TABLE.assign(id=TABLE["id"].mask(TABLE.index == 4)))
