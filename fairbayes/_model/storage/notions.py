"""Notions and penalties as the plain JSON data of a saved fit."""

from __future__ import annotations

from typing import Any

from fairbayes._fairness.notions import (
    MeanPredictionParity,
    MeanScoreParity,
    Notion,
    Penalty,
    Rate,
    RateParity,
)
from fairbayes.errors import FileFormatError

_STORED: list[Any] = [
    RateParity,
    *(kind for kind in RateParity.__subclasses__() if kind.__module__ == RateParity.__module__),
    MeanPredictionParity,
    MeanScoreParity,
]
_KINDS = {kind.__name__: kind for kind in _STORED}


def notion_to_dict(notion: Notion | Penalty) -> dict[str, Any]:
    """A JSON-safe form. A user's subclass of ``RateParity`` is stored as its rates."""
    if isinstance(notion, Penalty):
        inner = notion_to_dict(notion.notion)
        return dict(kind="Penalty", notion=inner, strength=notion.strength, measure=notion.measure)
    kind = next(one for one in type(notion).__mro__ if one in _KINDS.values())
    names = ("c", "among") if kind is MeanScoreParity else ("max_gap", "min_ratio")
    stored = {name: getattr(notion, name) for name in names}
    if kind is RateParity and isinstance(notion, RateParity):
        stored["rates"] = [dict(name=r.name, among=r.among, event=r.event) for r in notion.rates]
    return {"kind": kind.__name__, **stored, "exclude": list(notion.exclude)}


def notion_from_dict(stored: dict[str, Any]) -> Any:
    """The notion or penalty that :func:`notion_to_dict` stored."""
    try:
        options = dict(stored)
        kind = options.pop("kind")
        if kind == "Penalty":
            return Penalty(notion_from_dict(options.pop("notion")), **options)
        if "rates" in options:
            options["rates"] = [Rate(**rate) for rate in options["rates"]]
        return _KINDS[kind](**options)
    except (KeyError, TypeError, ValueError) as error:
        raise FileFormatError(
            f"The stored fairness notion {stored!r} is not one that this release knows. "
            "Upgrade fairbayes, or save the fit again."
        ) from error
