"""Group effects in a formula, as columns of the design."""

import numpy as np
import pandas as pd
import pytest

from fairbayes._design.training import read_training
from fairbayes.errors import DataError, DataWarning

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": RNG.normal(size=90),
        "x": RNG.normal(40, 10, 90),
        "job": RNG.choice(["clerk", "nurse"], 90),
        "g": RNG.choice(["east", "north", "west"], 90),
        "code": RNG.choice([7, 11], 90),
    }
)


def schema_of(formula, data=TABLE, **options):
    none = dict.fromkeys(["sensitive", "positive", "weights", "exposure", "split"])
    defaults = {**none, "classify": False, "standardize": True, "missing": "raise"}
    return read_training(formula, data, **{**defaults, **options})[0]


@pytest.mark.parametrize(
    ("right", "common", "effects"),
    [
        ("x + (1|g)", ["Intercept", "x"], ["1|g"]),
        ("(1 | g) + x", ["Intercept", "x"], ["1|g"]),
        ("(1|g)", ["Intercept"], ["1|g"]),
        ("0 + (1|g)", [], ["1|g"]),
        ("(1|g) + x - 1", ["x"], ["1|g"]),
        ("x + (x|g)", ["Intercept", "x"], ["1|g", "x|g"]),
        ("x + (x||g)", ["Intercept", "x"], ["1|g", "x|g"]),
        ("x + (1|g) + (x|g)", ["Intercept", "x"], ["1|g", "x|g"]),
        ("(0 + x|g) + (1|code)", ["Intercept"], ["x|g", "1|code"]),
        ("(x - 1|g)", ["Intercept"], ["x|g"]),
        ("(job|g)", ["Intercept"], ["1|g", "job[T.nurse]|g"]),
        ("(0 + job|g)", ["Intercept"], ["job[clerk]|g", "job[nurse]|g"]),
        ("(1|g + code)", ["Intercept"], ["1|g", "1|code"]),
        ("(1|g/code)", ["Intercept"], ["1|g", "1|g:code"]),
        ("(1|g:code) + (1|code:g)", ["Intercept"], ["1|g:code"]),
        ("(log(x)|C(code))", ["Intercept"], ["1|code", "log(x)|code"]),
        (". + (1|g) + (1|code)", ["Intercept", "x", "job[T.nurse]"], ["1|g", "1|code"]),
    ],
)
def test_the_terms_of_a_formula(right, common, effects):
    design = schema_of(f"y ~ {right}").design
    assert design.names[: design.n_common] == common
    assert [effect.name for effect in design.effects] == effects
    named = [f"{effect.name}[{level}]" for effect in design.effects for level in effect.levels]
    assert design.names[design.n_common :] == named


def test_a_bar_in_a_call_a_string_or_a_name_is_no_effect():
    data = TABLE.assign(**{"a|b": TABLE["x"] ** 2, "job": TABLE["job"].replace("clerk", "(1|g)")})
    formula = "y ~ I((x > 50) | (code == 7)) + `a|b` + C(job, Treatment('(1|g)'))"
    assert schema_of(formula, data).design.effects == ()
    assert [e.name for e in schema_of(f"{formula} + (`a|b`|g)", data).design.effects] == [
        "1|g",
        "a|b|g",
    ]


def test_the_columns_are_each_levels_own_and_slopes_are_scaled_but_not_centred():
    schema = schema_of("y ~ x + (x|g)")
    X, dummies = schema.features(TABLE)[0], pd.get_dummies(TABLE["g"]).to_numpy(float)
    x = TABLE[["x"]].to_numpy()
    np.testing.assert_allclose(X[:, 2:], np.column_stack([dummies, dummies * x / x.std()]))
    theta, raw = np.arange(8.0), np.column_stack([np.ones(90), x, dummies, dummies * x])
    np.testing.assert_allclose(raw @ schema.design.transform() @ theta, X @ theta)


def test_an_unseen_level_or_combination_has_no_effect():
    schema = schema_of("y ~ (x|g) + (1|g:code)", TABLE.query("g != 'west' or code != 7"))
    new = pd.DataFrame({"x": 1.0, "g": ["south", "west", "WEST "], "code": [7, 7, 11]})
    X = pd.DataFrame(schema.features(new)[0], columns=schema.design.names)
    assert [list(row.index[row != 0]) for _, row in X.iterrows()] == [
        ["Intercept"],
        ["Intercept", "1|g[west]", "x|g[west]"],
        ["Intercept", "1|g[west]", "x|g[west]", "1|g:code[west:11]"],
    ]


def test_levels_are_learned_unless_they_are_listed():
    assert schema_of("y ~ (1|g)").design.learned == ("the levels of g",)
    listed = "C(g, levels=['east', 'north', 'west', 'south']):C(code, levels=[7, 11])"
    design = schema_of(f"y ~ (1|{listed})").design
    assert design.learned == () and len(design.effects[0].levels) == 8
    with pytest.warns(DataWarning, match="leave out the value in 3. rows"):
        schema_of("y ~ (1|C(g, levels=['east', 'north']))")


def test_a_files_codes_stay_text(tmp_path):
    table = TABLE.assign(code=TABLE["code"].map({7: "1.1", 11: "1.10"}))
    table.to_csv(tmp_path / "t.csv", index=False)
    schema = schema_of("y ~ (1|code)", tmp_path / "t.csv")
    assert schema.design.effects[0].levels == ("1.1", "1.10")
    X = schema.features(tmp_path / "t.csv")[0]
    np.testing.assert_array_equal(X[:, 2], TABLE["code"] == 11)


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("x:(1|g)", "own brackets"),
        ("x - (1|g)", "own brackets"),
        ("(1|g):x", "own brackets"),
        ("(1|g|code)", "own brackets"),
        ("(x + (1|g))", "own brackets"),
        ("(|g)", "own brackets"),
        ("(1|g", "own brackets"),
        ("(0|g)", "nothing on one side"),
        ("(1|1)", "nothing on one side"),
        ("(1|regoin)", "no column 'regoin'"),
        ("(1|y)", "also a predictor"),
        ("(1|bs(x, df=4))", "no levels"),
    ],
)
def test_a_bad_group_effect_names_its_cause(right, words):
    with pytest.raises(DataError, match=words):
        schema_of(f"y ~ {right}")


def test_too_many_effects_are_refused_by_name():
    data = pd.DataFrame(RNG.normal(size=(2100, 3)), columns=["y", "x", "z"])
    with pytest.raises(DataError, match=r"601 coefficients beside g's, 600 of them for 1\|h"):
        schema_of("y ~ (x + z|g) + (1|h)", data.assign(g=data.index % 700, h=data.index % 600))


def test_groupings_that_look_like_mistakes_warn():
    with pytest.warns(DataWarning, match="one level"):
        schema_of("y ~ x + (1|g)", TABLE.assign(g="east"))
    with pytest.warns(DataWarning, match="like an identifier"):
        schema_of("y ~ (1|x)")


def test_the_rows_of_new_levels_are_counted_by_grouping():
    train = TABLE[(TABLE.g != "west") | (TABLE.code != 7)]
    design = schema_of("y ~ job + (x|g) + (1|g:code) + (1|code)", train).design
    new = TABLE[:4].assign(g=["east", "south", "west", "south"], code=[7, 7, 7, 11])
    assert design.new_levels(dict(new.items())) == {"g": 2, "g:code": 3, "code": 0}
    assert design.new_levels(dict(new[:0].items())) == {"g": 0, "g:code": 0, "code": 0}


def test_a_new_level_has_the_predictors_that_a_known_one_would():
    design = schema_of("y ~ (x + job|g) + (1|code)").design
    new = TABLE[:6].assign(g=["south", "east"] * 3)
    assert design.unknown_effects(dict(TABLE.items()), 90) is None
    found = design.unknown_effects(dict(new.items()), 6)
    expected = np.column_stack([[1] * 6, new.x / TABLE.x.std(ddof=0), new.job == "nurse", [0] * 6])
    np.testing.assert_allclose(found, expected * (new.g == "south").to_numpy()[:, None])
