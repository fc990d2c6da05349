"""All that the Reference names, as plain values.

At a release, `python -m tests.interface` adds today's to released_interface.json.
"""

import argparse
import inspect
import json
import pkgutil
import re
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import fairbayes as fb
from fairbayes._cli.parser import build_parser

RECORD = Path(__file__).with_name("released_interface.json")
PAGES = [Path(__file__).parents[1] / "docs/reference" / name for name in ("api.md", "results.md")]
MODULES = ("", "bounds", "datasets", "errors", "losses")


def listed():
    """By name, what the Reference's pages list, and all that is in the modules among them."""
    api, returned = (page.read_text(encoding="utf-8") for page in PAGES)
    found = {name: getattr(fb, name) for name in re.findall(r"^   (\w+)$", api, re.MULTILINE)}
    for name, module in list(found.items()):
        if inspect.ismodule(module):
            found |= {f"{name}.{one}": getattr(module, one) for one in module.__all__}
    paths = re.findall(r"autoclass:: ([\w.]+)", returned)
    return found | {f"({path})": pkgutil.resolve_name(path) for path in paths}


def section(thing, title):
    """The text under a heading of a docstring."""
    found = re.search(rf"{title}\n-+\n(.*?)(\n\n\w+\n---|\Z)", inspect.getdoc(thing), re.DOTALL)
    return found[1] if found else ""


def shown_members(kind):
    """What the Reference shows of a class: our members with a docstring, and its Attributes."""
    shown = {}
    for base in filter(is_ours, kind.__mro__):
        entries = re.findall(r"^\w[\w, ]*", section(base, "Attributes"), re.MULTILINE)
        shown |= dict.fromkeys(re.findall(r"\w+", " ".join(entries)))
        for name, member in vars(base).items():
            is_code = hasattr(member, "__get__") and not re.match(r"_|set_\w+_request", name)
            if is_code and inspect.getdoc(member):
                shown.setdefault(name, member)
    return shown


def in_code(text):
    """The names in code spans, outside fenced blocks and quoted values."""
    code = " ".join(re.findall(r"`+([^`]+)`+", re.sub(r"```.*?```", "", text, flags=re.DOTALL)))
    return set(re.findall(r"\b[A-Za-z_]\w*", re.sub(r'"[^"]*"', "", code)))


@cache
def page_words():
    """The Reference's names: of what it lists, their members and options, and what they return."""
    words = in_code("".join(page.read_text(encoding="utf-8") for page in PAGES))
    for name, thing in listed().items():
        shown = shown_members(thing) if inspect.isclass(thing) else {}
        words |= {*shown, *([] if name.startswith("(") else name.split("."))}
        for one in (thing, *filter(inspect.isfunction, shown.values())):
            entries = re.findall(r"^\w[\w, ]*", section(one, "Parameters"), re.MULTILINE)
            words |= {*re.findall(r"\w+", " ".join(entries)), *in_code(section(one, "Returns"))}
        if is_dataclass(thing) and not name.startswith("("):
            words |= {field.name for field in fields(thing) if not field.name.startswith("_")}
    return words


def resolve(name):
    first, *steps = name.split(".")
    thing = results()[first] if first.startswith("(") else getattr(fb, first) if first else fb
    for step in steps:
        thing = getattr(thing, step)
    return thing


def people(seed, n=1500):
    rng = np.random.default_rng(seed)
    g = rng.integers(0, 2, n)
    x, z = rng.normal(size=n) + g, rng.normal(size=n)
    return pd.DataFrame({"y": (x + z + rng.logistic(size=n) > 0.5) * 1, "x": x, "z": z, "g": g})


def raised(call):
    try:
        call()
    except fb.errors.FairbayesError as error:
        return error
    raise AssertionError("It should have been refused.")


@cache
def results():
    """What calls return, where its class has no public name or does not show its members."""
    train, new, quiet = people(0), people(1), {"progressbar": False}
    sampling = {"draws": 500, "cores": 1, "random_seed": 1, **quiet}
    model, notion = fb.Model("y ~ x + z", train, sensitive="g"), fb.DemographicParity(max_gap=0.2)
    fit = model.sample(**sampling)
    fair, audit = fit.meet(notion, new, **quiet), fit.audit(new)
    counting = fb.Model("y ~ x", train[:300], sensitive="g", loss="zero_one", split=0.3)
    particles = counting.sample(method="particles", **sampling)
    rivals = {"a": new.x > 0, "b": new.z > 0}
    linear = fb.FairGibbsClassifier(draws=500, cores=1, random_state=1)
    from sklearn.naive_bayes import GaussianNB

    stacked = fb.FairGibbsClassifier(estimator=GaussianNB(), draws=500, cores=1, random_state=1)
    found = {
        "verdict": audit.verdict(notion),
        "evidence": fair.evidence,
        "comparison": fb.compare(new.y, rivals, sensitive_features=new.g),
        "calibration": model.calibrate(n_bootstrap=50, random_seed=1, **quiet).calibration,
        "loo_risk": fit.loo_risk(),
        "linear classifier": linear.fit(train[["x", "z"]], train.y),
        "learner's classifier": stacked.fit(train[["x", "z"]], train.y),
        "insufficient": raised(lambda: fit.meet(notion, new[:20], **quiet)),
        "unreachable": fb.errors.UnreachableToleranceError("", 0.5),
        "plan": fit.plan(notion, [1000], **quiet),
        "achieved": fair.achieved,
        "intervals": fit.intervals(**quiet),
        "predict_proba": fit.predict_proba(new, prob=0.9),
        "explain": fit.explain(new[:2], **quiet),
        "reasons": fit.reasons(new[:2]),
        "monitor": fit.audit(new.assign(month=1), period="month").monitor(notion),
        "impact_ratios": audit.impact_ratios().reset_index(),
        "impact_ratios attrs": audit.impact_ratios().attrs,
        "sensitivity": fit.sensitivity(notion, new, **quiet).reset_index(),
        "changes": fair.changes(new),
        "thresholds": audit.thresholds("selection_rate", at=[0.5]),
        "reliability": audit.reliability(bins=2),
        "rate": audit.rate("selection_rate"),
        "summary": audit.summary(),
    }
    for kind, idata in (("projected", fair.idata), ("particles", particles.idata)):
        groups = list(getattr(idata, "children", None) or idata.groups())
        found[f"{kind} idata"] = dict.fromkeys(groups)
        found |= {f"{kind} {group}": dict.fromkeys(idata[group].data_vars) for group in groups}
    found["metrics"] = dict.fromkeys(audit.metrics)
    return {f"({name})": value for name, value in found.items()}


def members(thing):
    if isinstance(thing, dict | pd.DataFrame):
        return set(thing)
    # The estimator is in dir() alone, since its library is optional.
    listed = dir(fb) if thing is fb else getattr(thing, "__all__", dir(thing))
    names = {*listed, *getattr(thing, "__dataclass_fields__", ())}
    return {name for name in names if not name.startswith("_") or name == "__version__"}


def parameters(function):
    """Each parameter's name, kind and default, which is None if it has none."""
    return [
        [one.name, one.kind.name, None if one.default is one.empty else repr(one.default)]
        for one in inspect.signature(function).parameters.values()
    ]


def commands():
    [found] = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return found.choices


def flags(command):
    return {
        name: {
            "required": action.required,
            "nargs": action.nargs,
            "default": repr(action.default),
            "choices": None if action.choices is None else list(action.choices),
        }
        for action in commands()[command]._actions
        for name in action.option_strings or [action.dest]
    }


def is_ours(function):
    return str(getattr(function, "__module__", "")).startswith("fairbayes")


def snapshot():
    public = [f"{own}.{name}".lstrip(".") for own in MODULES for name in members(resolve(own))]
    classes = [name for name in public if inspect.isclass(resolve(name))]
    made = [name for name in classes if is_ours(resolve(name).__init__) or name == "Interval"]
    # Users get these from calls, and never make them.
    made = set(made) - {"Audit", "Certificate", "Fit", "errors.InsufficientEvidenceError"}
    found = {owner: members(resolve(owner)) for owner in (*MODULES, *classes, *results())}
    for owner in found.keys() - set(MODULES):
        if not isinstance(resolve(owner), dict | pd.DataFrame):
            found[owner] &= page_words()
    signatures = {name: parameters(resolve(name)) for name in made}
    for owner, names in found.items():
        thing = resolve(owner)
        for name in () if isinstance(thing, dict | pd.DataFrame) else names:
            if inspect.isroutine(function := getattr(thing, name, None)) and is_ours(function):
                signatures[f"{owner}.{name}".lstrip(".")] = parameters(function)
    ours = {name.rpartition(".")[2] for name in classes}
    bases = {name: [base.__name__ for base in resolve(name).__mro__[1:]] for name in classes}
    return {
        "members": {owner: sorted(names) for owner, names in found.items() if names},
        "signatures": signatures,
        "bases": {
            name: [base for base in own if base in ours or base.endswith(("Error", "Warning"))]
            for name, own in bases.items()
        },
        "flags": {command: flags(command) for command in commands()},
    }


def add_to_record():
    record = json.loads(RECORD.read_text(encoding="utf-8"))
    for part, entries in snapshot().items():
        for name, entry in entries.items():
            is_names = part in ("members", "bases")
            record[part][name] = (
                sorted({*record[part].get(name, ()), *entry}) if is_names else entry
            )
    parts = (
        f' "{part}": {{\n'
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(entries.items()) if v)
        + "\n }"
        for part, entries in record.items()
    )
    RECORD.write_text("{\n" + ",\n".join(parts) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    add_to_record()
