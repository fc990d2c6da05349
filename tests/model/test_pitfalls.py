"""Small inputs that other tools got wrong, through Model and Fit."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes.errors import DataError
from tests.model.tables import QUICK, draws_of, fit_of, model_of, people

TRAIN, NEW = people(400), people(300, seed=1)


@pytest.fixture(scope="module")
def fit():
    return fit_of(data=TRAIN)


def test_predicting_twice_reversed_or_alone_gives_the_same_decisions(fit):
    fair = fit.project(fb.DemographicParity(max_gap=0.1))
    decisions = fair.predict(NEW).tolist()
    assert fair.predict(NEW).tolist() == decisions == fair.predict(NEW[::-1]).tolist()[::-1]
    for row in np.argsort(np.abs(fair.vote_share(NEW) - 0.5))[:10]:
        assert fair.predict(NEW[row : row + 1]).tolist() == [decisions[row]]


def test_a_vote_share_is_not_a_probability_and_the_rules_are_audited_apart(fit):
    shares = fit.vote_share(NEW)
    row = np.abs(shares - 0.6).argmin()
    assert 0.5 < shares[row] < 0.7 and abs(fit.predict_proba(NEW)[row] - 0.5) < 0.05
    copies = NEW.loc[[row] * 20].assign(group=["f", "m"] * 10)
    for rule, expected in (("vote", 1.0), ("randomized", shares[row])):
        audit = fit.audit(copies, rule=rule)
        np.testing.assert_allclose(audit.rate("selection_rate")["estimate"], expected)
        assert set(audit.summary()["rule"]) == {rule}


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, ""])
@pytest.mark.parametrize("container", [list, lambda v: np.array(v, dtype=object), pd.Series])
def test_a_row_without_a_group_is_named_or_dropped_and_counted(gap, container):
    groups = container(["a", "a", "a", gap, "b", "b", "b"])
    data = {"y": [0, 1, 0, 1, 0, 1, 1], "x": list(range(7)), "g": groups}
    with pytest.raises(DataError, match=r"'g' has 1 missing value \(first in row 3\)"):
        fb.Model("y ~ x", data, sensitive="g")
    assert fb.Model("y ~ x", data, sensitive="g", missing="drop").dropped == 1


@pytest.mark.parametrize("labels", [("no", "yes"), (2, 1), (0, 2), (-1, 1), (0, 1), (False, True)])
def test_predictions_come_back_in_the_users_labels(fit, labels):
    data = TRAIN.assign(y=[labels[is_yes] for is_yes in (TRAIN.y == "yes").tolist()])
    unambiguous = labels == (0, 1)
    if not unambiguous:
        with pytest.raises(DataError, match="Say which counts as positive"):
            model_of(data=data, positive=None)
    predicted = fit_of(data=data, positive=None if unambiguous else labels[1]).predict(NEW).tolist()
    assert predicted == [labels[is_yes] for is_yes in (fit.predict(NEW) == "yes").tolist()]
    assert type(predicted[0]) is type(labels[0])


def test_an_unseen_level_group_or_label_is_named(fit):
    with pytest.raises(DataError, match=r"'job'.*'pilot'"):
        fit.predict(NEW.assign(job="pilot"))
    with pytest.raises(DataError, match=r"'group'.*'x'"):
        fit.audit(NEW.assign(group="x"))
    with pytest.raises(DataError, match=r"'y'.*'maybe'"):
        fit.audit(NEW.assign(y="maybe"))


def test_a_dear_false_negative_moves_the_threshold_to_one_sixth(fit):
    dear = fit_of(data=TRAIN, loss=fb.losses.Logistic(false_negative_cost=5))
    shift = (dear.scores(NEW) - fit.scores(NEW)).mean()
    assert shift == pytest.approx(np.log(5), abs=0.2)
    assert (dear.predict(NEW) == "yes").mean() > (fit.predict(NEW) == "yes").mean() + 0.15


def test_a_tempered_particle_fit_loads_in_a_new_process(tmp_path):
    model = model_of("y ~ x + z", TRAIN, loss="zero_one")
    fit = model.sample(method="particles", random_seed=1, **QUICK)
    fit.save(tmp_path / "fit.nc")
    NEW.to_parquet(tmp_path / "new.parquet")
    code = "import fairbayes as fb; print(fb.load('fit.nc').vote_share('new.parquet').tolist())"
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == f"{fit.vote_share(NEW).tolist()}\n", run.stderr


def test_a_predictor_near_a_million_gives_the_same_decisions(fit):
    def rescaled(data):
        return data.assign(x=1e6 + 1e4 * data.x)

    notion = fb.FalsePositiveRateParity(max_gap=0.05)
    small, large = fit.project(notion), fit_of(data=rescaled(TRAIN)).project(notion)
    np.testing.assert_array_equal(large.predict(rescaled(NEW)), small.predict(NEW))
    assert large.convex_set.contains(draws_of(large)).all()
