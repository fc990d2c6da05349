"""Which tolerances, --by and --exclude go with which --notion."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import fields
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from fairbayes._base.messages import warn
from fairbayes._cli.options.common import NOTIONS
from fairbayes._fairness import notions
from fairbayes.errors import ParameterError

# Options as they were typed: each one's name, such as max_gap, and its value.
_Typed: TypeAlias = list[tuple[str, Any]]

_SPREADS = ("max_gap", "min_ratio")
_LIMITS = (*_SPREADS, "min_rate", "max_rate")
_ORDER = (
    "Put each tolerance after its notions, as in --notion A --max-gap G --notion B --min-ratio R."
)
_ORDER_OF_BY = (
    "Name the notion for each attribute, as in --notion A --by sex --min-ratio R --notion A --by "
    "race --min-ratio S."
)


class _NamedNotion(NamedTuple):
    """A value of --notion, with the options that say which groups it compares."""

    notion: str
    by: tuple[str, ...]
    exclude: tuple[str, ...]


def tolerances(options: Namespace) -> list[notions.Notion]:
    """The notions that the options describe, each with its own tolerance."""
    # Under --by the notions have different groups, so --exclude too belongs to some of them.
    scope = ("by", "exclude") if options.by else ()
    typed = [option for option in options.typed if option[0] in ("notion", *scope, *_LIMITS)]
    if not options.notion:
        if typed or options.exclude:
            raise ParameterError(f"Say what to compare with --notion: one of {', '.join(NOTIONS)}.")
        return []
    clauses = _clauses(_with_groups(typed, () if scope else tuple(options.exclude or ())))
    if len(clauses) > 1 and not scope:
        _check_place_of_exclude([name for name, _ in options.typed])
    asked = [
        notion
        for clause in clauses
        for name, subject in clause
        if name == "notion"
        for notion in _notions(subject, _limits(clause))
    ]
    return list(dict.fromkeys(asked))


def _runs(typed: _Typed) -> list[_Typed]:
    """In turn, some notions and the other options up to the next notion."""
    return [list(run) for _, run in groupby(typed, lambda option: option[0] == "notion")]


def _with_groups(typed: _Typed, from_all: tuple[str, ...]) -> _Typed:
    """The notions and tolerances. Each notion takes in the --by and --exclude that follow it."""
    runs = _runs(typed)
    before = [] if typed[0][0] == "notion" else runs.pop(0)
    for column in _values(before, "by"):
        raise ParameterError(f"--by {column} comes before any --notion. {_ORDER_OF_BY}")
    paired = [option for option in before if option[0] in _LIMITS]
    for named, after in zip(runs[::2], [*runs[1::2], []], strict=False):
        by, exclude = _attribute(after), (*from_all, *_values(before + after, "exclude"))
        paired += [("notion", _NamedNotion(notion, by, exclude)) for _, notion in named]
        paired += [option for option in after if option[0] in _LIMITS]
    return paired


def _values(typed: _Typed, option: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(value for name, value in typed if name == option))


def _attribute(run: _Typed) -> tuple[str, ...]:
    """The columns whose intersections are compared. Apart, two would seem to be two attributes."""
    together = [list(some) for name, some in groupby(run, lambda option: option[0]) if name == "by"]
    if len(together) > 1:
        first, second = (_shown(*some[0]) for some in together[:2])
        raise ParameterError(f"{first} and {second} stand apart after one notion. {_ORDER_OF_BY}")
    return _values(run, "by")


def _clauses(typed: _Typed) -> list[_Typed]:
    """The options in sets, each of some notions and the tolerance that they share."""
    runs = _runs(typed)
    limits = [run for run in runs if run[0][0] != "notion"]
    if not limits:
        raise ParameterError(
            "--notion needs a tolerance. Add --max-gap or --min-ratio, or --min-rate or --max-rate."
        )
    if len(limits) == 1 or len({value for name, value in typed if name == "notion"}) == 1:
        return [typed]  # There is one way to pair them, whatever their order.
    if typed[0][0] != "notion":
        raise ParameterError(f"{_shown(*typed[0])} comes before any --notion. {_ORDER}")
    if typed[-1][0] == "notion":
        raise ParameterError(f"--notion {typed[-1][1].notion} has no tolerance after it. {_ORDER}")
    return [named + limit for named, limit in zip(runs[::2], limits, strict=True)]


def _limits(clause: _Typed) -> dict[str, float]:
    """A later value overrides a script's default, unless it may be meant for another notion."""
    subject, *others = {value for name, value in clause if name == "notion"}
    may_replace = not others and not subject.by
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


def _notions(subject: _NamedNotion, limits: dict[str, float]) -> list[notions.Notion]:
    """One notion, or two: none takes both a gap and a ratio."""
    name, by, exclude = subject
    kind = getattr(notions, NOTIONS[name])
    for limit in limits.keys() - {field.name for field in fields(kind)}:
        raise ParameterError(
            f"--notion {name} compares no rate, so {_shown(limit, limits[limit])} does not go with "
            "it. Give it --max-gap or --min-ratio."
        )
    each = [limits]
    if limits.keys() >= set(_SPREADS):
        each.append({"min_ratio": limits.pop("min_ratio")})
    return [kind(by=by or None, exclude=exclude, **some) for some in each]


def _check_place_of_exclude(names: list[str]) -> None:
    """Among several tolerances, it would seem to belong to one of them."""
    last = max(place for place, name in enumerate(names) if name in _LIMITS)
    if "exclude" in names[names.index("notion") : last]:
        raise ParameterError(
            "--exclude leaves a group out of every tolerance, but stands among them. Put it "
            "before the first --notion or after the last tolerance. To leave a group out of one "
            "tolerance alone, also give that notion --by, and put --exclude after it."
        )


def _shown(name: str, value: object) -> str:
    return f"--{name.replace('_', '-')} {value}"
