"""A formula's term has the value that pandas and formulaic give it, or is refused."""

import warnings
from functools import partial

import formulaic
import numpy as np
import pandas as pd
import pytest

from fairbayes._design.expressions import check_tree, evaluate
from fairbayes._design.factors import fit_factor, measure_rows
from fairbayes._design.formula import parse_formula
from fairbayes.errors import DataError
from tests.design.test_design import build

RNG, N = np.random.default_rng(0), 60
DATA = pd.DataFrame(
    {
        "y": RNG.choice(["yes", "no"], N),
        "x": RNG.normal(size=N),
        "k": RNG.integers(-3, 7, N),
        "m": pd.array(RNG.integers(1, 5, N), dtype="Int64"),
        "a": RNG.integers(0, 2, N),
        "b": RNG.integers(0, 2, N),
        "p": RNG.random(N) < 0.5,
        "q": pd.array(RNG.random(N) < 0.5, dtype="boolean"),
        "code": RNG.choice(["1", "2", "10"], N),
        "other": RNG.choice(["1.0", "2", "9"], N),
        "job": RNG.choice(["nurse", "Nurse", "clerk"], N),
        "rank": pd.Categorical(RNG.integers(1, 4, N), [3, 2, 1], ordered=True),
        "single": RNG.choice([0.1, 0.7, 0.9], N).astype("float32"),
        "small": RNG.integers(20, 90, N).astype("uint8"),
        "id": 2**60 + np.arange(N),
    }
)


def ours(term):
    """The term's values, as a model would freeze it."""
    [spec] = parse_formula(f"y ~ 0 + I({term})", list(DATA), []).factors
    table, weights = dict(DATA.items()), np.ones(N)
    factor, _ = fit_factor(spec, table, weights, table, partial(measure_rows, table, weights))
    return factor.expand(factor.values(table))[0]


def theirs(term):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        matrix = formulaic.model_matrix(f"0 + I(1.0 * ({term}))", DATA, na_action="ignore")
    return matrix.to_numpy(dtype=float)[:, 0]


@pytest.mark.parametrize(
    "term",
    [
        *("k & m", "k | 1", "~a", "~k", "k > 2 & a", "(x > 0) & m", "k or 5", "log(9 + (k & 2))"),
        *("p + q", "(x > 0) + (k > 0)", "-p", "np.add(p, q)"),
        *("code + other", "code * 2", "code * 10000000000", "code < other", "code == other"),
        *("code == 1", "k == '1'", "job == 'nurse'", "job in ['NURSE']", "rank > 2"),
        *("id % 10", "id == 1152921504606846977"),
    ],
)
def test_a_term_with_two_meanings_is_refused(term):
    with pytest.raises(DataError, match="two meanings"):
        ours(term)


@pytest.mark.parametrize("formula", ["I(k & 1) ~ x", "y ~ C(k | 1)", "y ~ poly(scale(k & 3), 1)"])
def test_so_is_an_outcome_or_a_term_inside_a_basis(formula):
    with pytest.raises(DataError, match="two meanings"):
        build(formula, DATA, positive=None if formula.startswith("I") else "yes")


@pytest.mark.parametrize(
    "term",
    [
        *("a & b", "a | p", "~p", "~a & b", "(k > 0) & (b == 0)", "1 * p + q", "p * q", "k // m"),
        *("np.logical_and(k, x)", "job == 'clerk'", "code == '1'", "k % 3", "2 ** x"),
        *("single >= 0.7", "single == 0.7", "0.1 < single"),
    ],
)
def test_a_term_with_one_meaning_has_it(term):
    np.testing.assert_allclose(ours(term), theirs(term))


def test_numbers_never_overflow_and_text_can_be_read_as_numbers():
    small = DATA.small.to_numpy(dtype=float)
    np.testing.assert_allclose(ours("small ** 2 - 5000"), small**2 - 5000)
    np.testing.assert_allclose(ours("small ** 12"), small**12)
    np.testing.assert_allclose(
        ours("1 * code + 1 * other"), DATA[["code", "other"]].astype(float).sum(axis=1)
    )
    np.testing.assert_array_equal(ours("single in [0.7]"), DATA.single == 0.7)
    np.testing.assert_array_equal(ours("job in ['nurse', 'Nurse']"), DATA.job != "clerk")


def test_a_saved_tree_keeps_its_form_and_its_values():
    tree = build("y ~ I(a & b)", DATA)[0].design.factors[0].tree
    assert tree == {"op": "logical_and", "args": [{"column": "a"}, {"column": "b"}]}
    check_tree(tree)
    table = {"a": pd.Series([2, 0]), "b": pd.Series([1, 1])}
    assert evaluate(tree, table).tolist() == [True, False]


LEAVES = ["x", "k", "m", "a", "b", "p", "q", "rank", "code", "2", "0.5", "1", "True"]
FORMS = [
    *(
        f"({{}} {symbol} {{}})"
        for symbol in ["+", "-", "*", "/", "//", "%", "&", "|", "<", "<=", "==", "!=", ">"]
    ),
    *("(-{})", "(~{})", "({} ** 2)", "np.abs({})", "np.floor({} / 2)", "np.tanh(1.0 * {})"),
    *("np.minimum({}, {})", "np.where({}, {}, {})", "np.clip({}, {}, {})", "np.logical_or({}, {})"),
]


def random_term(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(LEAVES)
    form = rng.choice(FORMS)
    return form.format(*(random_term(rng, depth - 1) for _ in range(form.count("{}"))))


def test_any_accepted_term_has_formulaics_value():
    rng, compared, refused = np.random.default_rng(0), 0, 0
    for _ in range(400):
        term = random_term(rng, rng.integers(1, 4))
        if term in LEAVES:
            continue
        try:
            values = ours(term)
        except DataError as error:
            refused += "two meanings" in str(error)
            continue
        try:
            expected = theirs(term)
        except formulaic.errors.FactorEvaluationError:
            continue
        np.testing.assert_allclose(values, expected, atol=1e-12, err_msg=term)
        compared += 1
    assert compared > 100 and refused > 20
