"""Which --max-gap, --min-ratio and --exclude go with which --notion."""

from __future__ import annotations

from argparse import Namespace
from itertools import groupby
from typing import Any, TypeAlias

from fairbayes._base.messages import warn
from fairbayes._cli.parser import NOTIONS
from fairbayes._fairness import notions
from fairbayes.errors import ParameterError

# Options as they were typed: each one's name, such as max_gap, and its value.
_Typed: TypeAlias = list[tuple[str, Any]]

_LIMITS = ("max_gap", "min_ratio")
_ORDER = (
    "Put each tolerance after its notions, as in --notion A --max-gap G --notion B --min-ratio R."
)


def tolerances(options: Namespace) -> list[notions.Notion]:
    """The notions that the options describe, each with its own tolerance."""
    typed = [option for option in options.typed if option[0] in ("notion", *_LIMITS)]
    if not options.notion:
        if typed or options.exclude:
            raise ParameterError(f"Say what to compare with --notion: one of {', '.join(NOTIONS)}.")
        return []
    clauses = _clauses(typed)
    if len(clauses) > 1:
        _check_place_of_exclude([name for name, _ in options.typed])
    asked = [
        (notion, limit, value)
        for clause in clauses
        for name, notion in clause
        if name == "notion"
        for limit, value in _limits(clause).items()
    ]
    return [
        getattr(notions, NOTIONS[notion])(exclude=options.exclude, **{limit: value})
        for notion, limit, value in dict.fromkeys(asked)
    ]


def _clauses(typed: _Typed) -> list[_Typed]:
    """The options in sets, each of some notions and the tolerance that they share."""
    runs = [list(run) for _, run in groupby(typed, lambda option: option[0] == "notion")]
    limits = [run for run in runs if run[0][0] != "notion"]
    if not limits:
        raise ParameterError("--notion needs a tolerance. Add --max-gap or --min-ratio.")
    if len(limits) == 1 or len({value for name, value in typed if name == "notion"}) == 1:
        return [typed]  # There is one way to pair them, whatever their order.
    if typed[0][0] != "notion":
        raise ParameterError(f"{_shown(*typed[0])} comes before any --notion. {_ORDER}")
    if typed[-1][0] == "notion":
        raise ParameterError(f"{_shown(*typed[-1])} has no tolerance after it. {_ORDER}")
    return [named + limit for named, limit in zip(runs[::2], limits, strict=True)]


def _limits(clause: _Typed) -> dict[str, float]:
    """A later value overrides a script's default, unless it may be meant for another notion."""
    may_replace = len({value for name, value in clause if name == "notion"}) == 1
    found: dict[str, float] = {}
    for name, value in (option for option in clause if option[0] in _LIMITS):
        if found.get(name, value) != value:
            earlier, later = _shown(name, found[name]), _shown(name, value)
            if not may_replace:
                raise ParameterError(
                    f"{earlier} and {later} are given for the same notion. {_ORDER}"
                )
            warn(f"{later} replaces {earlier}.")
        found[name] = value
    return found


def _check_place_of_exclude(names: list[str]) -> None:
    """Among several tolerances, it would seem to belong to one of them."""
    last = max(place for place, name in enumerate(names) if name in _LIMITS)
    if "exclude" in names[names.index("notion") : last]:
        raise ParameterError(
            "--exclude leaves a group out of every tolerance, but stands among them. Put it "
            "before the first --notion or after the last tolerance. To leave a group out of one "
            "tolerance alone, give that notion its own exclude in Python."
        )


def _shown(name: str, value: object) -> str:
    return f"--{name.replace('_', '-')} {value}"
