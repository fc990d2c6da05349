"""``Fit.reasons``, and a learner's contributions against Shapley values by enumeration."""

import math
from functools import cache
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier

import fairbayes as fb
from fairbayes._fitted.reasons import Ranking
from fairbayes.errors import DataError, DataWarning, ParameterError
from tests.sklearn.applicants import NEW, NUMBERS, TRAIN, encoded, fit_on

FEW = [*NUMBERS, "job", "savings"]
MANY = [*FEW, "years", "owner"]
QUICK = {"draws": 300, "cores": 1, "random_seed": 1, "progressbar": False}


@cache
def formula_fit():
    model = fb.Model("repaid ~ income + I(income**2) + debt + job", TRAIN, sensitive="sex")
    return model.sample(**QUICK)


@cache
def fair_trees(*columns):
    trees = HistGradientBoostingClassifier(max_iter=6, max_depth=4, learning_rate=0.4)
    return fit_on(trees, list(columns), constraint=fb.DemographicParity(max_gap=0.1))


def mean_scores(fit, table):
    return fit.design(table).to_numpy() @ fit.idata["posterior"]["theta"].values.mean(axis=(0, 1))


def enumerated(fit, rows, reference, terms, weights=None):
    """Shapley's formula, over every set of terms."""
    size, mixtures = len(terms), []
    sets = list(product([False, True], repeat=size))
    own = rows.iloc[np.repeat(range(len(rows)), len(reference))].reset_index(drop=True)
    others = pd.concat([reference] * len(rows), ignore_index=True)
    for present in sets:
        names = [name for term, has in zip(terms, present, strict=True) if has for name in term]
        mixtures.append(others.assign(**own[names]))
    scores = mean_scores(fit, pd.concat(mixtures)).reshape(len(sets), len(rows), -1)
    worth = dict(zip(sets, np.average(scores, axis=2, weights=weights), strict=True))
    values = np.zeros((len(rows), size))
    for present, j in product(sets, range(size)):
        if not present[j]:
            gain = worth[(*present[:j], True, *present[j + 1 :])] - worth[present]
            values[:, j] += gain / (size * math.comb(size - 1, sum(present)))
    return values


def contributions(fit, rows, **options):
    return fit.explain(rows, prob=None, **options)["estimate"].to_numpy().reshape(len(rows), -1)


def test_refused_rows_get_their_adverse_terms_in_your_words():
    fit, approved = formula_fit(), TRAIN[TRAIN.repaid == 1]
    names = {"income": "Income", "I(income ** 2)": "Income", "debt": "Debt too high"}
    found = fit.reasons(NEW, top=2, names=names, reference=approved)
    terms = fit.explain(NEW[fit.predict(NEW) == 0], reference=approved, prob=None)
    summed = terms.groupby([terms.index, terms["term"].replace(names)])["estimate"].sum()
    expected = summed[summed < 0].sort_values().groupby(level=0).head(2)
    expected = expected.sort_index(level=0, sort_remaining=False, kind="stable")
    assert list(zip(found.index, found["reason"], strict=True)) == list(expected.index)
    np.testing.assert_allclose(found["contribution"], expected)
    assert found["rank"].tolist() == (found.groupby(level=0).cumcount() + 1).tolist()
    assert set(found["reason"]) == {"Income", "Debt too high", "job"}
    assert fit.reasons(NEW[fit.predict(NEW) == 1]).empty and fit.reasons(NEW[:0]).empty


def test_the_cutoff_decides_who_is_refused_and_no_such_row_goes_missing():
    strict = formula_fit().with_cutoff(probability=0.9)
    with pytest.warns(DataWarning, match=r"No reason is given for \d+ refused rows.*reference="):
        found = strict.reasons(NEW)
    assert found.index.unique().equals(NEW.index[strict.predict(NEW) == 0])
    lacking = found.index[found["reason"].isna()]
    assert len(lacking) and (contributions(strict, NEW.loc[lacking]) >= 0).all()


def test_the_positive_label_may_be_the_adverse_one():
    fit = formula_fit()
    rows = NEW[fit.predict(NEW) == 1]
    found = fit.reasons(NEW, top=1, adverse=1, reference=TRAIN[TRAIN.repaid == 0])
    expected = contributions(fit, rows, reference=TRAIN[TRAIN.repaid == 0]).max(axis=1)
    assert found.index.equals(rows.index)
    np.testing.assert_allclose(found["contribution"], expected)


def test_refusals():
    fit = formula_fit()
    for options, words in [
        ({"top": 0}, "top is 0"),
        ({"names": {"incom": "Income"}}, "words for 'incom'.*terms are 'income'"),
        ({"names": {"income": " "}}, "empty text"),
        ({"names": ["income"]}, "Pass such a dict"),
    ]:
        with pytest.raises(ParameterError, match=words):
            fit.reasons(NEW, **options)
    with pytest.raises(ParameterError, match="is for classification"):
        fb.Model("income ~ debt", TRAIN, sensitive="sex", loss="squared").sample(**QUICK).reasons(
            NEW
        )
    with pytest.raises(DataError, match=r"'debt'.*'n/k', in row 2"):
        fair_trees(*FEW).reasons(NEW[:3].assign(debt=[1, None, "n/k"]))
    with pytest.raises(DataError, match="no usable rows"):
        fair_trees(*FEW).reasons(NEW, reference=NEW[:0])


def test_few_columns_get_the_exact_values_of_the_fair_score():
    fit, rows, reference = fair_trees(*FEW), NEW[:12], TRAIN[:9]
    expected = enumerated(fit, rows, reference, [[name] for name in FEW])
    np.testing.assert_allclose(contributions(fit, rows, reference=reference), expected, atol=1e-12)
    # The correction is part of it: the learner's own log odds do not give these sums.
    odds = fit.design(rows)["log odds"]
    assert (
        np.abs(np.polyval(np.polyfit(odds, expected.sum(1), 1), odds) - expected.sum(1)).max() > 0.1
    )
    with pytest.warns(DataWarning, match="intervals are NaN.*learner's own uncertainty"):
        assert fit.explain(rows)[["lower", "upper"]].isna().all(axis=None)


def test_many_columns_come_near_the_exact_values_and_add_up():
    fit, rows, reference = fair_trees(*MANY), NEW[:10], TRAIN[:20]
    expected = enumerated(fit, rows, reference, [[name] for name in MANY])
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    found = contributions(fit, rows, reference=reference)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002
    np.testing.assert_allclose(found.sum(axis=1), expected.sum(axis=1))
    assert np.abs(found - expected).max() < 0.05 * np.abs(expected).max()
    alone = contributions(fit, rows[7:8], reference=reference[::-1])
    np.testing.assert_allclose(alone, found[7:8], atol=1e-12)


def test_the_groups_are_one_term_and_a_reference_is_weighted():
    columns, weights = ["income", "savings", "job"], pd.Series(np.arange(400) % 3 + 1, name="n")
    classifier = fb.FairGibbsClassifier(
        estimator=encoded("job"), use_groups=True, draws=300, cores=1, random_state=0
    )
    groups = TRAIN[["sex", "race"]]
    fit = classifier.fit(TRAIN[columns], TRAIN.repaid, weights, sensitive_features=groups).fit_
    rows, reference = NEW[:4], TRAIN[:6].assign(n=[0, 1, 5, 2, 1, 1])
    found = fit.explain(rows, reference=reference, prob=None)
    assert found["term"][:4].tolist() == [*columns, "sex & race"]
    terms = [*([name] for name in columns), ["sex", "race"]]
    expected = enumerated(fit, rows, reference, terms, reference["n"])
    np.testing.assert_allclose(found["estimate"], expected.ravel(), atol=1e-12)


def test_a_long_reference_keeps_its_mean_score_also_on_dask():
    fit, rows = fair_trees(*FEW), NEW[:1]
    scores = mean_scores(fit, TRAIN)
    for reference in (TRAIN, dd.from_pandas(TRAIN[FEW], 3)):
        level = mean_scores(fit, rows) - contributions(fit, rows, reference=reference).sum()
        # One row is taken from each hundredth of the scores, once or twice over.
        assert abs(level[0] - scores.mean()) < np.ptp(scores) / 100


def test_a_saved_learner_and_a_lazy_table_give_the_same_reasons(tmp_path):
    fit, rows = fair_trees(*MANY), NEW[:8]
    expected = fit.reasons(rows, top=3)
    assert expected.index.unique().equals(rows.index[fit.predict(rows) == 0])
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(fb.load(tmp_path / "fit.nc").reasons(rows, top=3), expected)
    lazy = fit.reasons(dd.from_pandas(rows, npartitions=2), top=3)
    pd.testing.assert_frame_equal(lazy.compute(), expected, check_dtype=False)


def test_a_dask_fit_is_saved_even_if_its_rows_are_gone(tmp_path):
    TRAIN[[*NUMBERS, "sex", "repaid"]].to_parquet(tmp_path / "rows.parquet")
    rows = dd.read_parquet(tmp_path / "rows.parquet")
    fit = fb.Model("repaid ~ income", rows, sensitive="sex", progressbar=False).sample(**QUICK)
    (tmp_path / "rows.parquet").unlink()
    with pytest.warns(DataWarning, match="could not be read again.*need reference="):
        fit.save(tmp_path / "fit.nc")
    np.testing.assert_array_equal(fb.load(tmp_path / "fit.nc").predict(NEW), fit.predict(NEW))


class Given:
    def __init__(self, values):
        self.values = np.array([values], dtype=float)

    def figures(self, frame):
        return list("abcde"), self.values[..., None]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.integers(-4, 4), min_size=4, max_size=4),
    st.dictionaries(st.sampled_from("abcd"), st.sampled_from("axy")),
    st.integers(1, 6),
    st.sampled_from([-1, 1]),
)
def test_reasons_are_the_strongest_sums_of_the_adverse_sign(values, names, top, sign):
    values, sums = [*values, sign], {}
    for term, value in zip("abcde", values, strict=True):
        sums[names.get(term, term)] = sums.get(names.get(term, term), 0) + value
    expected = sorted((p for p in sums.items() if sign * p[1] > 0), key=lambda p: -sign * p[1])
    [reasons], [found] = Ranking(Given(values), top, names, sign)(None)
    assert [pair for pair in zip(reasons, found, strict=True) if pair[0]] == expected[:top]
