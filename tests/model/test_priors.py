"""A prior is shown with its values, the coefficients that they are for, and their scale."""

import numpy as np
import pymc as pm
import pytest

import fairbayes as fb
from fairbayes._reporting.priors import describe_prior
from tests.model.tables import QUICK, model_of, people

DATA = people(100)


def shown(prior, formula="y ~ x + z", data=DATA, **options):
    recipe = model_of(formula, data, prior=prior, **options)._recipe
    return describe_prior(recipe.prior, recipe.schema.design)


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        (lambda: pm.Normal.dist(0, 2), "Normal(0, 2)"),
        (
            lambda: pm.Normal.dist([0, 1, 1], tau=[0.04, 100, 100]),
            "Normal(0, 5) for Intercept; Normal(1, 0.1) for x, z",
        ),
        (
            lambda: pm.Gamma.dist(2, [4, 4, 1]),
            "Gamma(2, scale=0.25) for Intercept, x; Gamma(2, scale=1) for z",
        ),
        (
            lambda: pm.MvNormal.dist(np.arange(3), chol=2 * np.eye(3)),
            "MultivariateNormal([0, 1, 2], [[4, 0, 0], [0, 4, 0], [0, 0, 4]]) for Intercept, x, z",
        ),
        (
            lambda: pm.Truncated.dist(pm.Laplace.dist(0, [1, 2, 3]), -3, 3),
            "TruncatedLaplace(0, [1, 2, 3], -3, 3) for Intercept, x, z",
        ),
        (
            lambda: pm.Mixture.dist([0.3, 0.7], [pm.Normal.dist(0, 1), pm.Normal.dist(0, 5)]),
            "Mixture([0.3, 0.7], Normal(0, 1), Normal(0, 5))",
        ),
    ],
)
def test_a_prior_is_shown_with_its_values(prior, words):
    assert shown(prior(), standardize=False) == f"{words}; in the predictors' own units"


def test_a_prior_is_shown_with_the_scale_that_it_is_on():
    x = f"(x - {DATA.x.mean():.4g}) / {DATA.x.std(ddof=0):.4g}"
    assert shown(pm.Normal.dist(), "y ~ x + job").endswith(f"on the standardised scale of {x}")
    assert shown(pm.Normal.dist(), standardize={"x": (-40, 10)}).endswith("of (x + 40) / 10")
    assert shown(None) == "N(0, I), on the standardised scale"
    assert shown(None, "y ~ job") == "N(0, I), in the predictors' own units"


def test_a_model_its_fit_and_the_saved_fit_show_it(tmp_path):
    model = model_of("y ~ x", DATA, prior=pm.Normal.dist([0, 1], [5, 0.1]))
    fit = model.sample(random_seed=1, **QUICK)
    fit.save(tmp_path / "fit.nc")
    words = "Normal(0, 5) for Intercept; Normal(1, 0.1) for x; on the standardised scale of (x - "
    for one in (model, fit, fb.load(tmp_path / "fit.nc")):
        assert words in " ".join(repr(one).split())


def test_one_coefficient_stands_out_among_many():
    data = DATA.assign(job=[f"j{k % 20:02}" for k in range(100)])
    words = shown(pm.Normal.dist(0, np.r_[np.ones(19), 7]), "y ~ job", data)
    assert words.startswith("Normal(0, 7) for job[") and "Normal(0, 1) for the other 19" in words
