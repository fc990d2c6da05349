"""A new built-in loss needs only its class, and a new rate notion likewise."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import fairbayes as fb
from fairbayes._cli import main
from fairbayes._cli.options.common import NOTIONS
from fairbayes._fairness import notions
from fairbayes._losses.builtin import BUILT_IN, BuiltIn, Kernel
from fairbayes._losses.traits import Traits
from fairbayes._storage.notions import _KINDS

RNG = np.random.default_rng(0)
GROUP, X = np.arange(1500) % 2, RNG.normal(size=1500)
DATA = pd.DataFrame({"g": GROUP, "x": X + GROUP, "z": RNG.normal(size=1500)})
DATA["r"] = DATA.x + DATA.z + RNG.normal(size=1500)
QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}


@dataclass(frozen=True, kw_only=True)
class Scaled(BuiltIn):
    _key: ClassVar[str] = "scaled"
    _smooth: ClassVar[bool] = True
    factor: float = 3.0

    def _formula(self, xp, score, y):
        return self.factor * (y - score) ** 2

    def _kernel(self):
        return Kernel("huber", np.inf, factor=2 * self.factor)


def test_a_new_loss_is_compiled_saved_symbolic_and_on_the_command_line(monkeypatch, tmp_path):
    monkeypatch.setitem(BUILT_IN, "scaled", Scaled)
    new, old = (
        fb.Model("r ~ x + z", DATA, sensitive="g", loss=loss, learning_rate=rate)
        for loss, rate in ((Scaled(factor=4.0), 0.125), ("squared", 0.5))
    )
    fit, point = new.sample(**QUIET), {"theta": np.array([0.5, 1.0, 1.0])}
    np.testing.assert_allclose(fit.predict(DATA), old.sample(**QUIET).predict(DATA), atol=0.01)
    densities = [one.pymc_model.compile_logp(mode="FAST_COMPILE")(point) for one in (new, old)]
    assert densities[0] == pytest.approx(densities[1], rel=1e-6)
    fit.save(tmp_path / "fit.nc")
    assert fb.load(tmp_path / "fit.nc").loss == Scaled(factor=4.0)
    DATA.to_csv(tmp_path / "rows.csv", index=False)
    command = ["fit", str(tmp_path / "rows.csv"), "--outcome", "r", "--sensitive", "g"]
    assert main([*command, "--loss", "scaled", "-o", str(tmp_path / "other.nc")]) == 0
    assert fb.load(tmp_path / "other.nc").loss == Scaled()


def test_a_users_subclass_keeps_its_costs_and_loses_the_compiled_form():
    class Own(fb.losses.Logistic):
        pass

    traits = Traits(Own(false_negative_cost=3))
    assert (traits.costs, traits.kernel, traits.name) == ((1, 3), None, None)


def test_a_new_notion_is_projected_penalised_judged_certified_and_saved(monkeypatch, tmp_path):
    @dataclass(frozen=True, repr=False)
    class RejectionParity(fb.RateParity):
        rates: tuple = field(default=(fb.Rate("rejection_rate", event="negative"),), init=False)

    monkeypatch.setitem(_KINDS, "RejectionParity", RejectionParity)
    monkeypatch.setattr(notions, "RejectionParity", RejectionParity, raising=False)
    monkeypatch.setitem(NOTIONS, "rejection", "RejectionParity")
    data, notion = DATA.assign(y=DATA.r > 0.5).drop(columns="r"), RejectionParity(max_gap=0.1)
    train, test = data[:1000], data[1000:]
    model = fb.Model("y ~ x + z", train, sensitive="g", penalty=fb.Penalty(RejectionParity(), 0.05))
    fair = model.sample(**QUIET).project(notion)
    gaps = [
        np.ptp(part.assign(p=fair.predict(part)).groupby("g").p.mean()) for part in (train, test)
    ]
    assert gaps[0] <= 0.1
    assert fair.audit(test, rule="vote").verdict(notion).table.estimate[0] == pytest.approx(gaps[1])
    assert fair.certify(test).gap.estimate == pytest.approx(gaps[1])
    fair.save(tmp_path / "fit.nc")
    assert fb.load(tmp_path / "fit.nc").audit(test).constraints == (notion,)
    test.to_csv(tmp_path / "rows.csv", index=False)
    command = ["audit", str(tmp_path / "rows.csv"), "--fit", str(tmp_path / "fit.nc"), "--check"]
    assert main([*command, "--notion", "rejection", "--max-gap", "0.5"]) == 0
