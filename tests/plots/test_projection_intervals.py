import numpy as np
import pandas as pd
import pytest

import fairbayes as fb


@pytest.fixture(scope="module")
def pair():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=500)
    rows = pd.DataFrame(dict(a=rng.normal(group), b=rng.normal(size=500), group=group))
    rows["y"] = rng.normal(rows["a"] + rows["b"])
    model = fb.Model("y ~ a + b", rows, sensitive="group", loss="squared")
    fit = model.sample(500, random_seed=1, progressbar=False)
    return fit, fit.project(fb.MeanPredictionParity(max_gap=0.2))


def test_only_an_estimated_set_gets_the_caveat(pair):
    capped = pair[0].project(fb.ConvexSet(lambda t: [t[1] <= 0.5]), var_name="theta")
    assert "leave out" in fb.plot_projection(pair[1], kind="forest").get_xlabel()
    assert "leave out" not in fb.plot_projection(capped, kind="forest").get_xlabel()


def test_the_forest_draws_the_table_in_the_order_asked(pair):
    table = pair[1].intervals(0.9, n_bootstrap=39, progressbar=False)
    ax = fb.plot_projection(pair[1], intervals=table, coefs=["b", "a"])
    drawn = np.array(ax.collections[2].get_segments())[:, :, 0]
    np.testing.assert_allclose(drawn, table.loc[["b", "a"], ["lower", "upper"]])
    assert "(90%)" in ax.get_legend().get_texts()[2].get_text()


def test_other_units_and_other_fits_are_refused(pair):
    with pytest.raises(fb.errors.ParameterError, match="not this fit's"):
        fb.plot_projection(pair[1], intervals=pair[0].intervals())
    with pytest.raises(fb.errors.ParameterError, match="forest of 'coefficients'"):
        fb.plot_projection(pair[1], intervals=pair[0].intervals(), var_name="theta")
