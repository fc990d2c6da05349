"""One case, from its training rows to all that its fit says, through the public interface."""

import contextlib
import io
import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import fairbayes as fb
from fairbayes._cli import main
from tests.crossing.features import FEATURES
from tests.crossing.population import TRAIN, VALIDATION, declining
from tests.crossing.recount import Recount

_NARROW = "The set leaves the draws"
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

    @property
    def sensitive(self):
        return ["group", "sex"] if any(clause.by for clause in self["policy"]) else ["group"]

    def clauses(self, room=1):
        room *= 1.4 if self["strata"] else 1  # Half the rows show so much less.
        room *= 1.15 if self["sample"] else 1
        return [clause.with_room(room) for clause in self["policy"]]

    def policy(self, room=1):
        return [clause.notion for clause in self.clauses(room)]

    @property
    def has_large_cluster(self):
        """Whether a new branch is taken as one, which leaves the rows worth far less."""
        return self.has(source="effects bambi", rows="new_branch") and not self.has(
            sample="clusters"
        )

    def recorded(self, rows):
        return declining(rows) if self.has(sample="unknown") else rows

    def held_out(self, rows, name):
        return self["container"](self["codes"](self.recorded(rows)), self.folder / name)

    def training(self):
        """In the case's container, if its fit can be trained from that."""
        needs_pandas = self.has(source="bambi learner") or self.has(weights="series")
        suits_dask = self.has(
            source="formula", loss="logistic costs squared", cutoff="uncut probability"
        )
        if needs_pandas or (self.has(container="dask") and not suits_dask):
            return self.recorded(TRAIN)
        return self["container"](self.recorded(TRAIN), self.folder / "train")

    def counter(self, fit, rows):
        """From a clause to its recount, of decisions made for the rows as they were in pandas."""
        if self.has(rule="randomized"):
            decisions = fit.vote_share(rows)
        else:
            decisions = (
                fit.predict(rows) if self.has(loss="squared") else fit.predict(rows) == "yes"
            )
        layout = {"weighted": bool(self["weights"]), "stratified": bool(self["strata"])}
        rows, layout["sample"] = self.recorded(rows), self["sample"]

        def count(clause):
            by = [clause.by] if clause.by else self.sensitive
            return Recount.of(clause.metric, rows, decisions, by=by, **layout)

        return count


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
        sensitive=case.sensitive,
        control=case["strata"],
        weights=weights(TRAIN) if callable(weights) else weights,
        positive=None if is_regression else "yes",
        loss=case["loss"],
        **case["sample"],
    )

    def saved(fit, **rows):
        fit.save(case.folder / "fit.nc")
        return fb.load(case.folder / "fit.nc", **rows, **code)

    fit = fit.with_cutoff(**case["cutoff"]) if case["cutoff"] else fit
    validation = case.held_out(VALIDATION, "validation") if case.has(step="meet") else None
    fit = stepped = _after(case["step"], fit, case.policy(), validation, case["rule"])
    fit = saved(fit, data=train) if case["saving"] == "between" else fit
    final = _after(case["later"][0], fit, case) if case["later"] else fit
    needs_file = case["saving"] == "last" or case.has(container="command")
    return Journey(stepped, final, saved(final) if needs_file else final)


def _after(step, fit, *arguments):
    """The fit after a step, which may warn of narrow draws only if that is what it leaves."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _NARROW)
        fit = step(fit, *arguments)
    if any(str(one.message).startswith(_NARROW) for one in caught):
        assert fit.achieved["spread_kept"].min() < 0.1, "the warning of narrow draws"
    return fit


def predicted(case, fit, rows):
    """The vote's decisions, by way of the case's container."""
    if not case.has(container="command"):
        return np.asarray(fit.predict(rows))
    text = _command("predict", case.folder / "fit.nc", rows)[1]
    return pd.read_csv(io.StringIO(text))["prediction"].to_numpy()


def audited(case, fit, table, rooms):
    """The first clause's rates, and the rows' own verdict on the policy with each room."""
    metric, rows = case["policy"][0].metric, case.held_out(table, "rows")
    if not case.has(container="command"):
        audit = fit.audit(rows, rule=case["rule"], with_scores=False)
        verdicts = {room: str(audit.verdict(case.policy(room))) for room in rooms}
        return audit.rate(metric).reset_index(), verdicts
    status, text = _command(
        *("audit", rows, "--fit", case.folder / "fit.nc", "--rule", case["rule"], "--json"),
        *(option for clause in case.clauses() for option in clause.options),
        "--check",
    )
    report = json.loads(text)
    verdict = report["verdict"]
    assert verdict["outcome"] == _STATUSES[status], "--check is not the verdict"
    if table is VALIDATION and fit.evidence is not None:
        assert (verdict["basis"], verdict["outcome"]) == ("evidence", "met")
        verdict = verdict["of_audit"]
    summary = pd.DataFrame(report["audit"]["summary"])
    return summary[summary["quantity"] == "rate"], {1: verdict["outcome"]}


def _command(*arguments):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
        status = main(list(map(str, arguments)))
    assert status in _STATUSES, f"fairbayes {arguments[0]} failed"
    output.seek(0)
    return status, output.read()
