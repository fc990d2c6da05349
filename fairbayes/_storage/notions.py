"""Notions and penalties as parts of a saved fit's manifest, and back."""

from __future__ import annotations

import dataclasses
from typing import Any

import msgspec

from fairbayes._base.records import Finite, Record
from fairbayes._fairness.notions import MeanPredictionParity, MeanScoreParity, Notion, RateParity
from fairbayes._fairness.penalty import Penalty
from fairbayes._fairness.rate import Rate
from fairbayes.errors import FileFormatError

_STORED: list[Any] = [
    RateParity,
    *(kind for kind in RateParity.__subclasses__() if kind.__module__ == RateParity.__module__),
    MeanPredictionParity,
    MeanScoreParity,
]
_KINDS = {kind.__name__: kind for kind in _STORED}


# An argument that was ignored would change what the notion asks.
class SavedRate(Record, frozen=True, forbid_unknown_fields=True):
    name: str
    among: str
    event: str


class SavedNotion(Record, frozen=True, tag="notion", forbid_unknown_fields=True):
    """A notion's class, and those of its arguments that are set. The class checks them."""

    kind: str
    max_gap: Finite | None = None
    min_ratio: Finite | None = None
    min_rate: Finite | None = None
    max_rate: Finite | None = None
    c: Finite | None = None
    among: str | None = None
    rates: list[SavedRate] | None = None
    exclude: tuple[str, ...] = ()
    by: str | tuple[str, ...] | None = None


class SavedPenalty(Record, frozen=True):
    notion: SavedNotion
    strength: Finite
    measure: str


def write_notion(notion: Notion) -> SavedNotion:
    """A user's subclass of ``RateParity`` is saved as its rates."""
    kind: Any = next(one for one in type(notion).__mro__ if one in _KINDS.values())
    arguments = {f.name: getattr(notion, f.name) for f in dataclasses.fields(kind) if f.init}
    if "rates" in arguments:
        arguments["rates"] = [SavedRate(r.name, r.among, r.event) for r in arguments["rates"]]
    return SavedNotion(kind.__name__, **arguments)


def read_notion(saved: SavedNotion) -> Any:
    given = msgspec.structs.asdict(saved)
    arguments = {name: value for name, value in given.items() if value is not None}
    try:
        if saved.rates is not None:
            arguments["rates"] = [Rate(r.name, among=r.among, event=r.event) for r in saved.rates]
        return _KINDS[arguments.pop("kind")](**arguments)
    except (KeyError, TypeError, ValueError) as error:
        raise FileFormatError(
            f"The stored fairness notion {msgspec.to_builtins(saved)} is not one that this release "
            "knows. Upgrade fairbayes, or save the fit again."
        ) from error


def write_penalty(penalty: Penalty) -> SavedPenalty:
    return SavedPenalty(write_notion(penalty.notion), penalty.strength, penalty.measure)


def read_penalty(saved: SavedPenalty) -> Penalty:
    return Penalty(read_notion(saved.notion), saved.strength, measure=saved.measure)
