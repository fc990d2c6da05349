"""One case, from its training rows to all that its fit says, through the public interface."""

import contextlib
import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import fairbayes as fb
from fairbayes._cli import main
from tests.crossing.features import FEATURES
from tests.crossing.population import TRAIN, VALIDATION
from tests.crossing.recount import Recount

_STATUSES = {0: "met", 3: "violated", 4: "inconclusive"}


@dataclass(frozen=True)
class Case:
    """A choice of each feature's value, and a folder for its files."""

    choices: dict[str, str]
    folder: Path

    def __getitem__(self, feature):
        return FEATURES[feature][self.choices[feature]]

    def has(self, **values):
        return all(self.choices[name] in value.split() for name, value in values.items())

    @property
    def cutoff_in_force(self):
        if self["cutoff"] or self.has(loss="logistic"):
            return self["cutoff"] or {"probability": 0.5}
        # An outside model was not fitted with the costs, so they do not move its decisions.
        return {"probability": 0.5 if self.has(source="scores pymc bambi") else 0.4}

    def tolerance(self, room=1):
        """The policy's measure and tolerance, with ``room`` times the difference allowed."""
        _, _, measure, tolerance = self["notion"]
        room *= 1.4 if self["strata"] else 1  # Half the rows show so much less.
        return measure, round(room * tolerance if measure == "max_gap" else tolerance**room, 6)

    def policy(self, room=1):
        return self["notion"][0](**dict([self.tolerance(room)]))

    def held_out(self, rows, name):
        return self["container"](self["codes"](rows), self.folder / name)

    def training(self):
        """In the case's container, if its fit can be trained from that."""
        needs_pandas = self.has(source="bambi learner") or self.has(weights="series")
        suits_dask = self.has(
            source="formula", loss="logistic costs squared", cutoff="uncut probability"
        )
        if needs_pandas or (self.has(container="dask") and not suits_dask):
            return TRAIN
        return self["container"](TRAIN, self.folder / "train")

    def recount(self, fit, rows):
        """The count of the fit's decisions, made for the rows as they were in pandas."""
        if self.has(loss="squared"):
            decisions = fit.predict(rows)
        else:
            decisions = (
                fit.predict(rows) == "yes" if self.has(rule="vote") else fit.vote_share(rows)
            )
        layout = {"weighted": bool(self["weights"]), "stratified": bool(self["strata"])}
        return Recount.of(self["notion"][1], rows, decisions, **layout)


@dataclass(frozen=True)
class Journey:
    """The fit after its step, after any later one, and as it is finally used."""

    stepped: fb.Fit
    final: fb.Fit
    used: fb.Fit


def travel(case):
    weights, is_regression = case["weights"], case.has(loss="squared")
    train = case.training()
    fit, code = case["source"](
        train,
        "amount" if is_regression else "y",
        sensitive="group",
        control=case["strata"],
        weights=weights(TRAIN) if callable(weights) else weights,
        positive=None if is_regression else "yes",
        loss=case["loss"],
    )

    def saved(fit, **rows):
        fit.save(case.folder / "fit.nc")
        return fb.load(case.folder / "fit.nc", **rows, **code)

    fit = fit.with_cutoff(**case["cutoff"]) if case["cutoff"] else fit
    validation = case.held_out(VALIDATION, "validation") if case.has(step="meet") else None
    fit = stepped = case["step"](fit, case.policy(), validation, case["rule"])
    fit = saved(fit, data=train) if case["saving"] == "between" else fit
    final = case["later"][0](fit, case) if case["later"] else fit
    needs_file = case["saving"] == "last" or case.has(container="command")
    return Journey(stepped, final, saved(final) if needs_file else final)


def predicted(case, fit, rows):
    """The vote's decisions, by way of the case's container."""
    if not case.has(container="command"):
        return np.asarray(fit.predict(rows))
    text = _command("predict", case.folder / "fit.nc", rows)[1]
    return pd.read_csv(io.StringIO(text))["prediction"].to_numpy()


def audited(case, fit, table, rooms):
    """The rates of the case's metric, and the rows' own verdict on the policy with each room."""
    metric, rows = case["notion"][1], case.held_out(table, "rows")
    if not case.has(container="command"):
        audit = fit.audit(rows, rule=case["rule"], with_scores=False)
        verdicts = {room: str(audit.verdict(case.policy(room))) for room in rooms}
        return audit.rate(metric).reset_index(), verdicts
    measure, tolerance = case.tolerance()
    status, text = _command(
        *("audit", rows, "--fit", case.folder / "fit.nc", "--rule", case["rule"], "--json"),
        *("--notion", _NOTIONS[metric], f"--{measure.replace('_', '-')}", tolerance, "--check"),
    )
    report = json.loads(text)
    verdict = report["verdict"]
    assert verdict["outcome"] == _STATUSES[status], "--check is not the verdict"
    if table is VALIDATION and fit.evidence is not None:
        assert (verdict["basis"], verdict["outcome"]) == ("evidence", "met")
        verdict = verdict["of_audit"]
    summary = pd.DataFrame(report["audit"]["summary"])
    return summary[summary["quantity"] == "rate"], {1: verdict["outcome"]}


_NOTIONS = {
    "selection_rate": "demographic-parity",
    "false_positive_rate": "false-positive-rate",
    "mean_prediction": "mean-prediction",
}


def _command(*arguments):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
        status = main(list(map(str, arguments)))
    assert status in _STATUSES, f"fairbayes {arguments[0]} failed"
    output.seek(0)
    return status, output.read()
