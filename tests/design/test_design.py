"""The design matrix, against formulaic's own and against plain arithmetic."""

import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairbayes._design.training import read_training
from fairbayes.errors import DataError, DataWarning, ParameterError
from tests.model.tables import people

DATA = people(300)


def build(formula, data=DATA, **options):
    defaults = dict(sensitive=None, positive="yes", weights=None, exposure=None, split=None)
    defaults |= dict(classify=True, standardize=True, missing="raise")
    schema, training = read_training(formula, data, **{**defaults, **options})
    return schema, pd.DataFrame(training.rows.X, columns=schema.design.names)


FORMULAS = [
    "x + z",
    "0 + x + z",
    "0 + job + x",
    "x * job",
    "x:job",
    "job + x:job",
    "job / x",
    "x:z",
    "x * z * group",
    "job * group",
    "job:group",
    "0 + job:group + x",
    "(x + z + job)**2",
    "log(size) * x + I(z ** 2) + np.sqrt(size)",
    "scale(x) + I(center(z) ** 2)",
    "poly(x, 3) * group",
    "poly(z, 2, raw=True)",
    "bs(x, df=5) + z",
    "bs(x, knots=[35, 50], degree=2) * group",
    "0 + bs(x, df=5, include_intercept=True) + z",
    "0 + cr(x, df=4)",
    "0 + cc(x, df=4)",
    "C(job, Treatment('smith')) + C(group, levels=['m', 'f'])",
]


@pytest.mark.parametrize("terms", FORMULAS)
def test_raw_design_equals_formulaics(terms):
    ours = build(f"y ~ {terms}", standardize=False)[1]
    theirs = formulaic.model_matrix(terms, DATA)
    # A raw polynomial's columns are numbered by their powers here, and from 0 there.
    assert list(ours.columns) == list(theirs.columns) or "raw=True" in terms
    np.testing.assert_allclose(ours, theirs.to_numpy(dtype=float), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("terms", [*FORMULAS, "cr(x, df=4) * z"])
def test_coefficients_are_in_the_users_units(terms):
    schema, scaled = build(f"y ~ {terms}")
    raw = build(f"y ~ {terms}", standardize=False)[1]
    np.testing.assert_allclose(raw.to_numpy() @ schema.design.transform(), scaled, atol=1e-9)
    assert np.linalg.matrix_rank(scaled) == scaled.shape[1]


TERM = st.lists(st.sampled_from(["x", "z", "job", "group"]), min_size=1, max_size=3, unique=True)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(TERM, min_size=1, max_size=4), st.booleans())
def test_any_formula_spans_formulaics_columns_and_standardising_keeps_the_model(terms, intercept):
    right = " + ".join([str(int(intercept)), *map(":".join, terms)])
    schema, scaled = build(f"y ~ {right}")
    raw = build(f"y ~ {right}", standardize=False)[1].to_numpy()
    theirs = formulaic.model_matrix(right, DATA).to_numpy(dtype=float)
    assert np.linalg.matrix_rank(np.hstack([raw, theirs])) == raw.shape[1] == theirs.shape[1]
    np.testing.assert_allclose(raw @ schema.design.transform(), scaled, atol=1e-9)


def test_numbers_are_standardised_and_dummies_are_not():
    X = build("y ~ x + log(size) + job + flag + I(z > 1)", DATA.assign(flag=DATA.z > 0))[1]
    np.testing.assert_allclose(X[["x", "log(size)"]].mean(), 0, atol=1e-12)
    np.testing.assert_allclose(X[["x", "log(size)"]].std(ddof=0), 1)
    for name in ("job[T.nurse]", "flag", "I(z > 1)"):
        assert set(X[name]) == {0, 1}


def test_fixed_scaling_and_what_the_design_learned():
    schema, X = build("y ~ x + z", standardize={"x": (40, 10)})
    np.testing.assert_array_equal(X, np.c_[np.ones(300), (DATA.x - 40) / 10, DATA.z])
    assert schema.design.learned == ()
    fixed = "C(group, levels=['f', 'm']) + bs(x, knots=[40], lower_bound=0, upper_bound=90)"
    assert build(f"y ~ {fixed} + poly(z, 2, raw=True)", standardize=False)[0].design.learned == ()
    assert build("y ~ x")[0].design.learned
    for term in ("job", "bs(x, df=4)", "bs(x, knots=[40])", "poly(x, 2)", "I(center(x) ** 2)"):
        assert term in build(f"y ~ {term}", standardize=False)[0].design.learned[0]


@pytest.mark.parametrize(
    ("terms", "standardize", "words"),
    [
        ("log(size)", {"size": (0, 1)}, r"not a numeric term.*log\(size\)"),
        ("x", {"x": (0, 0)}, "scale of 'x'"),
        ("x", {"x": 3}, r"\(centre, scale\)"),
        ("0 + x", {"x": (40, 10)}, "would change the model"),
        ("x", "yes", "True, False"),
    ],
)
def test_bad_scaling_is_refused(terms, standardize, words):
    with pytest.raises(ParameterError, match=words):
        build(f"y ~ {terms}", standardize=standardize)


def test_a_weight_is_a_repeated_row():
    counts = np.random.default_rng(0).integers(0, 4, len(DATA))
    formula = "y ~ bs(x, df=6) + poly(z, 2) + scale(size) + job"
    weighted = build(formula, DATA.assign(w=counts), weights="w")[0]
    repeated = build(formula, DATA.loc[DATA.index.repeat(counts)])[0]
    np.testing.assert_allclose(weighted.features(DATA)[0], repeated.features(DATA)[0], atol=1e-10)


def test_a_rows_design_does_not_depend_on_its_company():
    schema = build("y ~ bs(x, df=5) + cr(z, df=3) + log(size) * job + poly(size, 2)")[0]
    new = people(40, seed=3).assign(x=lambda t: t.x * 3)
    whole = schema.features(new)[0]
    np.testing.assert_array_equal(schema.features(new[::-1])[0][::-1], whole)
    for i in range(0, 40, 7):
        np.testing.assert_array_equal(schema.features(new[i : i + 1])[0][0], whole[i])


def test_splines_beyond_their_range():
    far = pd.DataFrame({"x": [DATA.x.max(), 500.0]})
    X = build("y ~ bs(x, df=4)")[0].features(far)[0]
    np.testing.assert_array_equal(X[0], X[1])
    theirs = formulaic.model_matrix("0 + cr(x, df=4)", DATA).model_spec.get_model_matrix(far)
    np.testing.assert_allclose(build("y ~ 0 + cr(x, df=4)")[0].features(far)[0], theirs, atol=1e-9)
    with pytest.raises(DataError, match="row 1 lies outside"):
        build("y ~ bs(x, df=4, extrapolation='raise')")[0].features(far)


def test_the_dot_leaves_out_the_outcome_groups_and_weights():
    X = build("y ~ . - size", DATA.assign(w=1), sensitive="group", weights="w")[1]
    assert list(X.columns) == ["Intercept", "x", "z", "job[T.nurse]", "job[T.smith]"]
    assert "group[T.m]" in build("y ~ . + group", sensitive="group")[1]


@pytest.mark.parametrize(
    "name", ["emp.var.rate", "net pay ($)", "class", "2nd", "a-b", "größe", "log", "x ~ z", "C", 7]
)
def test_awkward_column_names(name):
    data = DATA[["y", "size"]].rename(columns={"size": name})
    for term in (".", f"`{name}`", f"Q('{name}')"):
        np.testing.assert_array_equal(
            build(f"y ~ {term}", data, standardize=False)[1][str(name)], DATA["size"]
        )
    logged = build(f"y ~ log(`{name}`)", data, standardize=False)[1]
    np.testing.assert_allclose(logged[f"log({name})"], np.log(DATA["size"]))


def test_dotted_names_need_no_quotes_and_any_name_passes_through_the_dot():
    data = DATA[["y", "x", "z", "size"]].set_axis(["y", "a`b", "1", "emp.rate"], axis=1)
    assert list(build("y ~ . - emp.rate + log(emp.rate)", data)[1])[1:] == [
        "a`b",
        "1",
        "log(emp.rate)",
    ]


def test_comparisons_with_text():
    X = build("y ~ I(job == 'nurse') + I((job in ['clerk', 'nurse']) & (z > 0))")[1]
    np.testing.assert_array_equal(X.iloc[:, 1], DATA.job == "nurse")
    np.testing.assert_array_equal(X.iloc[:, 2], (DATA.job != "smith") & (DATA.z > 0))


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ jobs", "no column 'jobs'.*Did you mean 'job'"),
        ("y ~ . - jobs", "no column 'jobs'"),
        ("y ~ log(nope)", "no column 'nope'"),
        ("nope ~ x", "no column 'nope'"),
        ("x + z", "outcome ~"),
        ("~ x", "one outcome"),
        ("y ~ ", "outcome ~"),
        ("y + x ~ z", "one outcome"),
        ("y ~ (x + z", "cannot be read"),
        ("y ~ x | z", "cannot be read"),
        ("y ~ 0", "no terms"),
        ("y ~ x + y", "also a predictor"),
        ("y ~ x^2", r"I\(x \*\* 2\)"),
        ("y ~ 2:x", r"I\(2 \* x\)"),
        ("y ~ I(x - x.mean())", "row by row"),
        ("y ~ lag(x)", "row by row"),
        ("y ~ np.cumsum(x)", "row by row"),
        ("y ~ I(len([x]))", "row by row"),
        ("y ~ log(z)", r"log\(z\) is infinite or undefined.*first in row"),
        ("y ~ I(log(z) > 0)", "undefined"),
        ("y ~ log(job)", "'job' must hold numbers"),
        ("y ~ bs(x, dof=3)", "dof"),
        ("y ~ bs(x, df=2)", "df is 2"),
        ("y ~ bs(x, df=10**9)", "written out"),
        ("y ~ bs(x, df=1000000000)", "at most"),
        ("y ~ bs(I(z > 1), df=6)", "tied"),
        ("y ~ C(job, Sum)", "Treatment"),
        ("y ~ C(job, Treatment('cook'))", "no level 'cook'"),
        ("y ~ C(job, levels=['clerk'])", "does not know"),
    ],
)
def test_a_bad_formula_names_its_cause(formula, words):
    with pytest.raises(DataError, match=words):
        build(formula)


def test_a_formula_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    with pytest.raises(DataError, match="not supported"):
        build(f"y ~ I(x + open({str(marker)!r}, 'w').write(''))")
    assert not marker.exists()


@pytest.mark.parametrize("stray", ["n/a", "?", "12,5", "1.2.3"])
def test_a_stray_text_cell_never_makes_categories(stray):
    for column in (DATA.x.round(1).astype(object), (DATA.z > 0).astype(int).astype(str)):
        column[17] = stray
        with pytest.raises(DataError, match=r"'x' holds numbers, and 1 cell of text.*row 17"):
            build("y ~ x", DATA.assign(x=column))


def test_numbers_as_text_are_ambiguous_until_the_user_decides():
    data = DATA.assign(code=np.tile(["01", "02", "10"], 100))
    with pytest.raises(DataError, match="numbers as text"):
        build("y ~ code", data)
    assert build("y ~ I(`code` * 1)", data, standardize=False)[1].iloc[:3, 1].tolist() == [1, 2, 10]
    assert list(build("y ~ C(code)", data)[1])[1:] == ["C(code)[T.02]", "C(code)[T.10]"]


def test_levels_match_by_value_and_spelling():
    data = DATA.assign(band=np.tile([2, 10, 1], 100))
    schema, X = build("y ~ C(band) + job", data)
    assert list(X)[1:3] == ["C(band)[T.2]", "C(band)[T.10]"]
    respelled = data.assign(band=data.band * 1.0, job=" " + data.job.str.upper())
    np.testing.assert_array_equal(schema.features(respelled.rename(columns=str.title))[0], X)


def test_spelling_variants_merge_unless_the_column_is_categorical():
    messy = DATA.assign(job=DATA.job.where(DATA.index % 9 > 0, DATA.job.str.title() + " "))
    with pytest.warns(DataWarning, match="several ways"):
        pd.testing.assert_frame_equal(build("y ~ job", messy)[1], build("y ~ job")[1])
    assert build("y ~ job", messy.astype({"job": "category"}))[1].shape[1] == 6


def test_lookalikes_that_the_model_keeps_apart_are_never_confused():
    data = DATA.assign(X=DATA.z, job=np.tile(["a", "A", "1.1"], 100))
    schema, X = build("y ~ x + X + job", data.astype({"job": "category"}))
    np.testing.assert_array_equal(schema.features(data)[0], X)
    with pytest.raises(DataError, match="no column 'X'"):
        schema.features(data.drop(columns="X"))
    with pytest.raises(DataError, match=r"does not know: '1\.10'"):
        schema.features(data.assign(job="1.10"))


def test_a_categorical_column_keeps_its_order_and_loses_unused_levels():
    job = pd.Categorical(DATA.job, ["smith", "cook", "nurse", "clerk"])
    assert list(build("y ~ job", DATA.assign(job=job))[1])[1:] == ["job[T.nurse]", "job[T.clerk]"]


def test_constant_collinear_and_identifier_columns_are_named():
    with pytest.warns(DataWarning, match=r"constant.*'kind', 'one'"):
        build("y ~ x + one + kind", DATA.assign(one=0.1, kind="a"))
    with pytest.warns(DataWarning, match="'total' is a combination of 'x', 'z'"):
        build("y ~ x + z + size + total", DATA.assign(total=DATA.x - 3 * DATA.z + 1))
    with pytest.raises(DataError, match=r"'name' has 300 different values.*identifier"):
        build("y ~ .", DATA.assign(name=[f"p{i}" for i in range(300)]))
    with pytest.raises(DataError, match="'day' holds dates"):
        build("y ~ .", DATA.assign(day=pd.Timestamp("2020-01-01")))
    with pytest.raises(DataError, match="two columns named 'x'"):
        build("y ~ x", pd.concat([DATA, DATA.x + 1], axis=1))


def test_size_limits():
    n = 6000
    data = pd.DataFrame({"y": np.tile(["yes", "no"], n // 2)})
    for name, levels in (("a", 1500), ("b", 61), ("c", 59)):
        data[name] = [f"v{i % levels}" for i in range(n)]
    with pytest.raises(DataError, match="limit is 1,000 levels"):
        build("y ~ a", data)
    with pytest.raises(DataError, match="3,599 coefficients, 3,480 of them for b:c"):
        build("y ~ b * c", data)
    with pytest.raises(DataError, match="1,500 groups"):
        build("y ~ b", data, sensitive="a")
    wide = pd.DataFrame(np.eye(2, 200)).add_prefix("v").assign(y=["yes", "no"])
    with pytest.raises(DataError, match="products of terms"):
        build("y ~ (.)**6", wide)


def test_a_long_written_formula():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 1200))).add_prefix("v")
    X = build("y ~ " + " + ".join(wide.columns), wide.assign(y=DATA.y))[1]
    assert X.shape == (300, 1201)


def test_building_needs_little_more_memory_than_the_design():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, 99, size=(300_000, 20))).add_prefix("v")
    data["y"] = rng.random(len(data)) < 0.5
    options = dict(sensitive=None, positive=None, weights=None, exposure=None, split=None)
    tracemalloc.start()
    rows = read_training("y ~ .", data, classify=True, standardize=True, missing="raise", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * rows[1].rows.X.nbytes
