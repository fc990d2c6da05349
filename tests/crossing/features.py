"""The features that are crossed, each as a table of its values.

To add a value, add it to its table. To add a feature, name its table in ``FEATURES``, and read
``case[name]`` where it acts, in ``journey.py``. What cannot go together is in ``CONFLICTS``.
"""

from importlib.util import find_spec

import dask.dataframe as dd
import polars as pl

import fairbayes as fb
from tests.crossing import sources
from tests.crossing.clauses import Clause
from tests.crossing.population import FRESH


def _file(table, path):
    table.to_csv(path.with_suffix(".csv"), index=False)
    return path.with_suffix(".csv")


FEATURES = {
    "source": {
        "formula": sources.formula,
        "effects": sources.group_effects,
        "scores": sources.from_scores,
        "pymc": sources.from_pymc,
        **({"bambi": sources.from_bambi} if find_spec("bambi") else {}),
        "learner": sources.learner,
    },
    "loss": {
        "logistic": fb.losses.Logistic(),
        "costs": fb.losses.Logistic(false_negative_cost=1.5),
        "zero_one": fb.losses.ZeroOne(),
        "squared": fb.losses.Squared(),
    },
    "policy": {
        "gap": [Clause("selection_rate", "max_gap", 0.15)],
        "negatives": [Clause("false_positive_rate", "max_gap", 0.15)],
        "attributes": [
            Clause("selection_rate", "min_ratio", 0.7, by="group"),
            Clause("selection_rate", "max_gap", 0.15, by="sex"),
        ],
        "floor": [
            Clause("true_positive_rate", "min_rate", 0.55),
            Clause("selection_rate", "max_rate", 0.6),
        ],
        "means": [Clause("mean_prediction", "max_gap", 0.6)],
    },
    "weights": {"unweighted": None, "column": "n", "series": lambda train: train["n"]},
    "sample": {
        "independent": {},
        "clusters": {"clusters": "id"},
        "survey": {"sampling_weights": "w"},
        "unknown": {"unknown": [None, "declined"]},
    },
    "strata": {"pooled": None, "strata": "grade"},
    "cutoff": {
        "uncut": None,
        "probability": {"probability": 0.4},
        "quota": {"selection_rate": 0.45},
    },
    "step": {
        "plain": lambda fit, policy, validation, rule: fit,
        "project": lambda fit, policy, validation, rule: fit.project(policy),
        "meet": lambda fit, policy, validation, rule: fit.meet(
            policy, validation, rule=rule, progressbar=False
        ),
    },
    # A later step, and whether it asks for anything.
    "later": {
        "last": None,
        "same_cutoff": (lambda fit, case: fit.with_cutoff(**case.cutoff_in_force), False),
        "roomy": (lambda fit, case: fit.project(case.policy(room=3)), False),
        "new_cutoff": (lambda fit, case: fit.with_cutoff(probability=0.55), True),
    },
    "saving": {"unsaved": None, "saved_last": "last", "saved_between": "between"},
    "container": {
        "pandas": lambda table, path: table,
        "polars": lambda table, path: pl.DataFrame(table.to_dict("list")),
        "file": _file,
        "command": _file,
        "dask": lambda table, path: dd.from_pandas(table, npartitions=2),
    },
    "rule": {"vote": "vote", "randomized": "randomized"},
    "rows": {
        "fresh": FRESH,
        "drifted": FRESH.assign(x2=FRESH["x2"] + 1.5 * (FRESH["group"] == "c")),
        "new_branch": FRESH.replace({"branch": {"016": "099"}}),
        "no_group": FRESH[FRESH["group"] != "c"],
        "empty_cell": FRESH[(FRESH["group"] != "c") | (FRESH["grade"] != "02")],
    },
    # What becomes of the held-out rows' codes, such as "011", on their way.
    "codes": {
        "text": lambda table: table,
        "numbers": lambda table: table.astype({"branch": int, "grade": int}),
    },
}

SLOW = {"meet", "command", "dask", "pymc", "bambi"}
# No case has a value from both sides of a line.
CONFLICTS = [
    ("loss: squared", "policy: gap negatives attributes floor"),
    ("loss: logistic costs zero_one", "policy: means"),
    ("loss: squared", "cutoff: probability quota"),
    ("loss: squared", "rule: randomized"),
    ("policy: means", "cutoff: probability quota"),
    ("policy: means", "rule: randomized"),
    ("policy: means", "later: same_cutoff new_cutoff"),
    ("policy: means", "source: pymc bambi learner"),
    ("loss: zero_one", "cutoff: probability quota"),
    ("loss: zero_one squared", "later: same_cutoff new_cutoff"),
    ("loss: zero_one squared", "source: pymc bambi"),
    ("loss: zero_one", "source: scores"),
    ("source: formula", "rows: new_branch"),
    ("source: learner", "loss: squared"),
    ("source: learner", "strata: strata"),
    ("source: learner", "saving: saved_between"),  # It takes no rows back.
    ("source: scores pymc bambi", "container: command"),  # It loads no code.
]


def _side(text):
    name, values = text.split(": ")
    assert set(values.split()) <= {*FEATURES[name], "bambi"}, text
    return name, values.split()


_CONFLICTS = [(*_side(one), *_side(other)) for one, other in CONFLICTS]


def is_possible(choices):
    return not any(
        choices.get(one) in these and choices.get(other) in those
        for one, these, other, those in _CONFLICTS
    )
