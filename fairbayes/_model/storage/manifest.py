"""A model as the plain JSON data of a saved fit, and back with every value checked.

Each key is spelled out, so that renaming something in the code cannot change the format.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fairbayes._design.bases import EXTRAPOLATIONS, MAX_DEGREE
from fairbayes._design.design import Column, Design, Part
from fairbayes._design.expressions import check_tree, columns_in
from fairbayes._design.factors import KINDS, Factor
from fairbayes._design.formula import MAX_COEFFICIENTS
from fairbayes._design.schema import Schema
from fairbayes._fairness.cutoff import Cutoff, Quota
from fairbayes._fairness.notions import Penalty
from fairbayes._losses.base import Loss
from fairbayes._losses.builtin import BUILT_IN
from fairbayes._losses.traits import Traits, option_names
from fairbayes._model.external.design import INTERCEPT
from fairbayes._model.state import Recipe
from fairbayes._model.storage.notions import notion_from_dict, notion_to_dict
from fairbayes._tables.columns import Labels
from fairbayes.errors import ParameterError

_NONE = type(None)
_LABEL = (bool, int, float, str)


def get(stored: object, key: str, *kinds: type) -> Any:
    """``stored[key]``, if it has one of the JSON types ``kinds``."""
    if not isinstance(stored, dict) or key not in stored:
        raise ValueError(f"it lacks {key!r}")
    value = stored[key]
    if type(value) is int and float in kinds and int not in kinds:
        value = float(value)
    if type(value) not in kinds or (type(value) is float and not math.isfinite(value)):
        raise ValueError(f"its {key!r} is {str(value)[:40]}")
    return value


def each(stored: object, key: str, kind: type) -> tuple[Any, ...]:
    return tuple(get({key: item}, key, kind) for item in get(stored, key, list))


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


class AbsentLoss(Loss):
    """Stands for a user's own loss, whose code a file cannot hold."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.stored = stored
        vars(self).update(task=stored["task"], scale_free=stored["scale_free"])

    def __call__(self, score: np.ndarray, y: np.ndarray) -> np.ndarray:
        raise ParameterError(
            f"This needs your own loss, {self!r}, whose code a saved fit does not hold. Give it "
            "back with fb.load(path, loss=...)."
        )

    @property
    def upper_bound(self) -> float | None:
        return self.stored["upper_bound"]

    def __repr__(self) -> str:
        return self.stored["description"]


class AbsentLossWithLink(AbsentLoss):
    def prediction(self, score: np.ndarray) -> np.ndarray:
        return self(score, score)


def write_loss(loss: Loss) -> dict[str, Any]:
    if isinstance(loss, AbsentLoss):
        return loss.stored
    name = Traits(loss).name
    if name is not None:
        return {"name": name, "options": {key: getattr(loss, key) for key in option_names(name)}}
    return {
        "name": None,
        "class": type(loss).__name__,
        "description": repr(loss),
        "task": loss.task,
        "scale_free": bool(loss.scale_free),
        "upper_bound": None if loss.upper_bound is None else float(loss.upper_bound),
        "has_link": Traits(loss).has_link,
    }


def _read_loss(stored: dict[str, Any]) -> Loss:
    name = get(stored, "name", str, _NONE)
    if name is not None:
        require(name in BUILT_IN, f"its loss is {name[:40]!r}")
        options = {key: get(stored.get("options"), key, float) for key in option_names(name)}
        return BUILT_IN[name](**options)
    for key, kind in {"class": str, "description": str, "task": str, "scale_free": bool}.items():
        get(stored, key, kind)
    get(stored, "upper_bound", float, _NONE)
    return (AbsentLossWithLink if get(stored, "has_link", bool) else AbsentLoss)(stored)


def _write_factor(factor: Factor) -> dict[str, Any]:
    return {"name": factor.name, "kind": factor.kind, "expression": factor.tree, **factor.state}


def _read_factor(stored: dict[str, Any]) -> Factor:
    kind, tree = get(stored, "kind", str), get(stored, "expression", dict)
    require(kind in KINDS, f"its formula holds something outside the allow-list: {kind[:40]}")
    check_tree(tree)
    require(columns_in(tree), "a term uses no column")
    state: dict[str, Any] = {}
    if kind in ("category", "grouping"):
        state = {key: list(each(stored, key, str)) for key in ("levels", "pooled")}
    if kind in ("bs", "poly"):
        state["degree"] = get(stored, "degree", int)
        require(0 <= state["degree"] <= MAX_DEGREE, "a degree is out of range")
    if kind == "bs":
        state["complete"] = get(stored, "complete", bool)
    if kind in ("bs", "cr", "cc"):
        state["knots"] = knots = list(each(stored, "knots", float))
        state["extrapolation"] = get(stored, "extrapolation", str)
        require(len(knots) > 1 and (np.diff(knots) > 0).all(), "a spline's knots are not in order")
        require(state["extrapolation"] in EXTRAPOLATIONS, "an extrapolation is unknown")
    if kind == "poly":
        for key, size in (("shifts", state["degree"]), ("norms", state["degree"] + 1)):
            raw = get(stored, "shifts", list, _NONE) is None
            state[key] = None if raw else list(each(stored, key, float))
            require(raw or len(state[key]) == size, "a polynomial is incomplete")
    factor = Factor(get(stored, "name", str), kind, tree, state)
    require(factor.width <= MAX_COEFFICIENTS + 1, "a term is too wide")
    return factor


def _write_design(design: Design) -> dict[str, Any]:
    def part(p: Part) -> dict[str, Any]:
        return {"factor": p.factor, "index": p.index, "centre": p.centre, "scale": p.scale}

    return {
        "factors": [_write_factor(factor) for factor in design.factors],
        "columns": [{"name": c.name, "parts": [part(p) for p in c.parts]} for c in design.columns],
        "learned": list(design.learned),
    }


def _read_design(stored: dict[str, Any]) -> Design:
    factors = tuple(map(_read_factor, each(stored, "factors", dict)))

    def part(p: dict[str, Any]) -> Part:
        factor, index = get(p, "factor", int), get(p, "index", int)
        in_range = 0 <= factor < len(factors) and 0 <= index < factors[factor].width
        require(in_range and get(p, "scale", float) > 0, "a column of its design is out of range")
        return Part(factor, index, get(p, "centre", float), get(p, "scale", float))

    columns = tuple(
        Column(get(column, "name", str), tuple(map(part, each(column, "parts", dict))))
        for column in each(stored, "columns", dict)
    )
    require(0 < len(columns) <= MAX_COEFFICIENTS, f"it has {len(columns)} coefficients")
    design = Design(factors, columns, each(stored, "learned", str))
    design.transform()
    require(all(effect.name for effect in design.effects), "a group effect has no name")
    return design


def write_recipe(recipe: Recipe) -> dict[str, Any]:
    schema, labels, external = recipe.schema, recipe.schema.labels, recipe.external
    model = {
        "formula": recipe.formula,
        "design": _write_design((external.correction or INTERCEPT) if external else schema.design),
        "outcome": _write_factor(schema.outcome),
        "labels": labels and {"negative": labels.negative, "positive": labels.positive},
        "sensitive": list(schema.sensitive),
        "groups": list(schema.group_names),
        "weights": schema.weights,
        "exposure": schema.exposure,
        "missing": schema.missing,
        "loss": write_loss(recipe.loss),
        "learning_rate": None if external else recipe.learning_rate,
        "learning_rate_source": recipe.rate_source,
        "penalty": recipe.penalty and notion_to_dict(recipe.penalty),
        "prior": recipe.prior,
        "proper_prior": bool(recipe.proper_prior),
        "split": recipe.split,
        "notes": list(recipe.notes),
    }
    if schema.control:
        model |= {"control": list(schema.control), "strata": list(schema.stratum_names)}
    data = {
        "rows": recipe.n_rows,
        "dropped": recipe.dropped,
        "weight": recipe.n,
        "weight_set_aside": recipe.n_aside,
        "sha256": recipe.data_hash,
        "checksum": f"{recipe.checksum:016x}",
    }
    return {"model": model, "data": data}


def write_cutoff(cutoff: Cutoff) -> dict[str, Any]:
    quota = cutoff.quota and {"selection_rate": cutoff.quota.share, "slack": cutoff.quota.max_gap}
    return {"score": cutoff.score, "probability": cutoff.probability, "quota": quota}


def read_cutoff(stored: dict[str, Any], loss: Loss) -> Cutoff | None:
    if "cutoff" not in stored:
        return None
    about, quota = get(stored, "cutoff", dict), None
    if (kept := get(about, "quota", dict, _NONE)) is not None:
        quota = Quota(share=get(kept, "selection_rate", float), max_gap=get(kept, "slack", float))
    cutoff = Cutoff(
        score=get(about, "score", float), probability=get(about, "probability", float), quota=quota
    )
    in_range = 0 < cutoff.probability < 1 and (quota is None or 0 < quota.share < 1)
    require(in_range, "its cut-off is out of range")
    require(loss.task == "classification" and not loss.scale_free, "its loss has no cut-off")
    return cutoff


def read_means(stored: dict[str, Any], size: int) -> np.ndarray | None:
    if "means" not in (data := get(stored, "data", dict)):
        return None
    means = np.array(each(data, "means", float))
    require(len(means) == size + 1, "its means do not match its coefficients")
    return means


def read_recipe(stored: dict[str, Any]) -> Recipe:
    """Raises ValueError, with a reason that follows "the file is damaged:", on any bad value."""
    model, data = get(stored, "model", dict), get(stored, "data", dict)
    labels, penalty = (get(model, key, dict, _NONE) for key in ("labels", "penalty"))
    schema = Schema(
        design=_read_design(get(model, "design", dict)),
        outcome=_read_factor(get(model, "outcome", dict)),
        labels=labels
        and Labels(get(labels, "negative", *_LABEL), get(labels, "positive", *_LABEL)),
        sensitive=each(model, "sensitive", str),
        group_names=each(model, "groups", str),
        weights=get(model, "weights", str, _NONE),
        exposure=get(model, "exposure", str, _NONE),
        missing=get(model, "missing", str),
        control=each(model, "control", str) if "control" in model else (),
        stratum_names=each(model, "strata", str) if "control" in model else (),
    )
    recipe = Recipe(
        formula=get(model, "formula", str),
        schema=schema,
        loss=_read_loss(get(model, "loss", dict)),
        learning_rate=math.nan if "source" in stored else get(model, "learning_rate", float),
        rate_source=get(model, "learning_rate_source", str),
        penalty=None if penalty is None else notion_from_dict(penalty),
        prior=get(model, "prior", str, _NONE),
        proper_prior=get(model, "proper_prior", bool),
        split=get(model, "split", float, _NONE),
        n=get(data, "weight", float),
        n_aside=get(data, "weight_set_aside", float),
        n_rows=get(data, "rows", int),
        dropped=get(data, "dropped", int),
        data_hash=get(data, "sha256", str),
        checksum=int(get(data, "checksum", str), 16),
        notes=each(model, "notes", str) if "notes" in model else (),
    )
    require(schema.missing in ("raise", "drop"), "its treatment of missing values is unknown")
    require(not recipe.learning_rate <= 0, "its learning rate is not positive")
    require(isinstance(recipe.penalty, Penalty | None), "its penalty is not one")
    task = "regression" if schema.labels is None else "classification"
    require(recipe.loss.task == task, "its loss does not suit its outcome")
    return recipe
