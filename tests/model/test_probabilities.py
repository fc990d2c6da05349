"""Each row's probability, against closed forms and the likelihood's own estimates."""

import json
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import fairbayes as fb
from fairbayes._model.fit import state_of
from fairbayes._sources.link import ProbabilityLink
from fairbayes.errors import FairbayesWarning, ParameterError
from tests.model.tables import fit_of, people, policies
from tests.sources import people as elsewhere

NEW = people(400, 1).set_axis(range(1000, 1400))


def test_unequal_costs_leave_the_likelihoods_probabilities():
    train = people(4000)
    fit = fit_of("y ~ x + z", train, loss=fb.losses.Logistic(false_negative_cost=5))
    peer = LogisticRegression().fit(train[["x", "z"]], train.y).predict_proba(NEW[["x", "z"]])
    assert np.abs(fit.predict_proba(NEW) - peer[:, 1]).max() < 0.03
    assert np.abs(expit(fit.scores(NEW)).mean(("chain", "draw")) - peer[:, 1]).mean() > 0.2


def test_at_a_given_rate_the_interval_is_the_draws_own(fit):
    table = fit.predict_proba(NEW, prob=0.8)
    draws = expit(fit.scores(NEW).to_numpy().reshape(-1, len(NEW)))
    expected = np.column_stack([draws.mean(axis=0), *np.quantile(draws, [0.1, 0.9], axis=0)])
    np.testing.assert_allclose(table[["estimate", "lower", "upper"]], expected, atol=1e-6)
    np.testing.assert_allclose(table["estimate"], fit.predict_proba(NEW))
    assert table.index.equals(NEW.index)


def test_an_automatic_rate_above_the_likelihoods_does_not_narrow_the_interval(fit):
    sharp = state_of(fit_of(learning_rate=4.0))
    as_if_auto = replace(sharp, recipe=replace(sharp.recipe, rate_source="auto"))

    def width(fit):
        tables = fit.predict_proba(NEW, prob=0.9), fit.explain(NEW, prob=0.9)
        return np.array([(ends["upper"] - ends["lower"]).mean() for ends in tables])

    assert width(fb.Fit(sharp)) == pytest.approx(width(fit) / 2, rel=0.1)
    assert width(fb.Fit(as_if_auto)) == pytest.approx(width(fit), rel=0.1)


@pytest.mark.parametrize("prob", [None, 0.9])
def test_a_dask_table_gives_the_same_lazily(fit, prob):
    table = dd.from_pandas(NEW.assign(at=NEW.index), npartitions=4)
    found = fit.predict_proba(table[table["at"] >= 1150], prob=prob)
    assert isinstance(found, dd.DataFrame if prob else dd.Series)
    expected = fit.predict_proba(NEW.loc[1150:], prob=prob)
    np.testing.assert_allclose(found.compute(), expected)
    if prob:
        np.testing.assert_allclose(found["upper"].compute(), expected["upper"])


def test_group_effects_count():
    fit = fit_of("y ~ x + (1|job)", people(300))
    expected = expit(fit.scores(NEW)).mean(("chain", "draw"))
    np.testing.assert_allclose(fit.predict_proba(NEW), expected)


def test_another_models_scores_have_no_tilt_to_undo():
    scores, rows = elsewhere.network(*elsewhere.network_draws(20)), elsewhere.TEST[:200]
    loss = fb.losses.Logistic(false_negative_cost=4)
    fit = fb.from_scores(scores, elsewhere.TRAIN, loss=loss, **elsewhere.NAMES)
    np.testing.assert_allclose(fit.predict_proba(rows), expit(scores(rows)).mean(axis=(0, 1)))


@pytest.mark.parametrize(
    "link", [ProbabilityLink(), ProbabilityLink(tilt=0.2), ProbabilityLink(name="probit")]
)
def test_a_link_is_inverted(link):
    chances = [1e-6, 0.3, 0.99]
    np.testing.assert_allclose(link(np.array([link.score_at(one) for one in chances])), chances)


def test_a_projected_fit_says_how_far_its_probabilities_are_off(fit, fair, tmp_path):
    train = people()
    with pytest.warns(FairbayesWarning, match="miscalibrated") as caught:
        chances = fair.predict_proba(train)
    residuals = ((train.y == "yes") - chances).groupby(train.group).mean()
    assert f"{residuals['m']:+.3f} for 'm'" in str(caught[0].message)
    fair.save(tmp_path / "fair.nc")
    loaded = fb.load(tmp_path / "fair.nc")
    with pytest.warns(FairbayesWarning, match="miscalibrated.*mean_residual"):
        loaded.predict_proba(NEW)

    section = json.loads(loaded.report(tmp_path / "r.json", train).read_bytes())["calibration"]
    found = pd.DataFrame(section["table"]).query("metric == 'mean_residual'")
    before = ((train.y == "yes") - fit.predict_proba(train)).groupby(train.group).mean()
    np.testing.assert_allclose(found[["before", "after"]].T, [before, residuals], atol=1e-9)
    assert "Probabilities after projection" in loaded.report(tmp_path / "r.html", NEW).read_text(
        "utf-8"
    )
    assert json.loads(fit.report(tmp_path / "r.json").read_text("utf-8"))["calibration"] is None


def test_refusals(fit):
    with pytest.raises(ParameterError, match=r'Hinge.*loss="logistic"'):
        fit_of(data=people(200), loss="hinge").predict_proba(NEW)
    with pytest.raises(ParameterError, match="is for classification"):
        fit_of("claims ~ z", policies(200), loss="poisson", positive=None).predict_proba(NEW)
    with pytest.raises(ParameterError, match="prob is 95"):
        fit.predict_proba(NEW, prob=95)
