"""Files that are never written again: later releases must go on reading them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import ndtr

import fairbayes as fb
from fairbayes.errors import FairbayesWarning

FOLDER = Path(__file__).parents[1] / "model" / "version_2"
BENDS = np.linspace(0.8, 1.2, 24).reshape(2, 12, 1)


def scores(table):
    return BENDS[::-1] * table["x"].to_numpy() + 2 * np.sin(BENDS * table["z"].to_numpy())


def inputs(table):
    return {"x": table["x"], "male": 1 * (table["sex"] == "m")}


def model():
    with pm.Model(coords={"sex": ["f", "m"]}) as model:
        x, male = pm.Data("x", np.zeros(2)), pm.Data("male", [0, 1])
        u = pm.Deterministic("u", pm.HalfNormal("sigma") * pm.Normal("z", dims="sex"), dims="sex")
        pm.Deterministic("eta", pm.Normal("theta") * x + u[male])
    return model


def test_fits_of_other_models_still_give_their_scores():
    expected = pd.read_csv(FOLDER / "external.csv")
    fits = {
        "scores": fb.load(FOLDER / "scores.nc", scores=scores),
        "pymc": fb.load(FOLDER / "pymc.nc", model=model(), inputs=inputs),
    }
    for name, fit in fits.items():
        np.testing.assert_allclose(fit.scores(expected)[1, -1], expected[name], atol=1e-9)
        assert fit.achieved["metric"].tolist() == ["mean_score"]
    posterior = fits["pymc"].idata.posterior
    np.testing.assert_allclose(posterior["sigma"] * posterior["z"], posterior["u"])


def test_the_link_that_an_old_file_assumed_is_read_from_the_model():
    rows, probit = pd.read_csv(FOLDER / "external.csv"), model()
    with probit:
        pm.Bernoulli("y", pm.math.invprobit(probit["eta"]), observed=[0, 1])
    fit = fb.load(FOLDER / "pymc.nc", model=probit, inputs=inputs)
    with pytest.warns(FairbayesWarning, match="projected"):
        chances = fit.predict_proba(rows)
    np.testing.assert_allclose(chances, ndtr(fit.scores(rows)).mean(("chain", "draw")))
