"""The manifest and arrays of an earlier format, changed into those of the newest.

A step describes files that exist. So it uses nothing from the rest of the package, which moves on.
"""

from __future__ import annotations

import math
from typing import Any

from fairbayes._base.records import Arrays

Json = dict[str, Any]

# Up to format 2, only its description said that rows had placed a set.
_ESTIMATED = ("calibrated set of ", "mean-score set of ", "exact set of ", "no faces for ")


def _from_1(manifest: Json, arrays: Arrays) -> None:
    """Format 2 only added keys and kinds."""


def _from_2(manifest: Json, arrays: Arrays) -> None:
    """Format 3 gives alternatives a ``type``, and leaves the name ``energy`` to ArviZ."""
    loss = manifest["model"]["loss"]
    loss["type"] = "own" if loss["name"] is None else "built_in"
    if manifest["projection"] is not None:
        _projection_from_2(manifest["projection"])
    # That of a model sampled elsewhere is a true Hamiltonian's.
    if "source" not in manifest and "sample_stats/energy" in arrays:
        arrays["sample_stats/risk"] = arrays.pop("sample_stats/energy")


def _projection_from_2(projection: Json) -> None:
    for one in (*projection["constraints"], projection["convex_set"]):
        one["type"] = "set" if one["kind"] == "ConvexSet" else "notion"
        if one["type"] == "set":
            one["estimated"] = any(words in one["description"] for words in _ESTIMATED)
    if evidence := projection.get("evidence"):
        evidence["validation"] = {key: evidence.pop(key) for key in ("rows", "checksum")}
        projection["margins"] = _margins_reached(evidence, projection["achieved"])


def _margins_reached(evidence: Json, achieved: list[Json]) -> list[Json]:
    """Format 2 lacks the margin that ``meet`` chose, but holds what the training rows reached."""
    names = {claim["notion"] for claim in evidence["claims"]}
    met = [one for one in achieved if one["notion"] in names]
    used = max(_share_of_tolerance(one, rule) for one in met for rule in ("vote", "gibbs"))
    return [{"notion": notion, "share": min(used, 1.0)} for notion in evidence["notions"]]


def _share_of_tolerance(achieved: Json, rule: str) -> float:
    reached, tolerance = achieved[rule], achieved["tolerance"]
    if achieved["measure"] == "ratio":
        return math.log(reached, tolerance) if reached > 0 else 1.0
    return reached / tolerance


_STEPS = (_from_1, _from_2)
FORMAT_VERSION = len(_STEPS) + 1


def migrate(version: int, manifest: Json, arrays: Arrays) -> None:
    """Change ``manifest`` and ``arrays``, of the format ``version``, in place."""
    for step in _STEPS[version - 1 :]:
        step(manifest, arrays)
