"""A fit audited by other columns than its own."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes.errors import DataError, ParameterError
from tests.model.tables import fit_of, people, policies


@pytest.fixture(scope="module")
def fit():
    return fit_of("y ~ x + z")


def test_the_vote_by_other_columns_is_the_audit_of_its_decisions(fit):
    new = people(900, 1).set_axis(np.arange(900) % 7)
    ours = fit.audit(new, sensitive="job", control="group", rule="vote")
    given = fb.audit(
        new.y,
        fit.predict(new),
        sensitive_features=new.job,
        control_features=new.group,
        positive="yes",
    )
    pd.testing.assert_frame_equal(ours.rate("precision"), given.rate("precision"))
    assert not ours.training and fit.audit(people(), control="job").training


def test_partitions_that_lack_a_stratum_give_the_same_audit(fit):
    new = people(900, 1).sort_values("job", ignore_index=True)
    lazy = fit.audit(dd.from_pandas(new, npartitions=4), control="job", rule="vote")
    whole = fit.audit(new, control="job", rule="vote")
    pd.testing.assert_frame_equal(lazy.summary(), whole.summary())


def test_an_adjusted_mean_is_the_weighted_mean_over_strata():
    options = {"loss": "poisson", "positive": None, "sensitive": None, "missing": "drop"}
    fit, new = fit_of("claims ~ x + z", policies(), **options), policies(600, 1)
    new.loc[:4, "job"] = None
    audit = fit.audit(new, sensitive="group", control="job", rule="vote")
    kept = new.dropna()
    means = (kept.claims - fit.predict(kept)).groupby([kept.job, kept.group]).mean().unstack()
    expected = kept.job.value_counts(normalize=True) @ means
    np.testing.assert_allclose(audit.adjusted().rate("mean_residual")["estimate"], expected)
    assert audit.dropped == 5


def test_mistakes_are_named(fit):
    new = people(100, 1)
    with pytest.raises(ParameterError, match="Pass the table"):
        fit.audit(control="job")
    with pytest.raises(ParameterError, match="both the groups and the strata"):
        fit.audit(new, control="group")
    with pytest.raises(DataError, match=r"'job' has 1 missing value.*row 3"):
        fit.audit(new.assign(job=new.job.mask(new.index == 3)), control="job")
