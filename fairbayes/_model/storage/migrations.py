"""The manifest and arrays of an earlier format, changed into those of the newest."""

from __future__ import annotations

from typing import Any

from fairbayes._model.storage.records import Arrays


def _from_1(manifest: dict[str, Any], arrays: Arrays) -> None:
    """Format 2 only added keys and kinds."""


def _from_2(manifest: dict[str, Any], arrays: Arrays) -> None:
    """Format 3 gives alternatives a ``type``, and leaves the name ``energy`` to ArviZ."""
    loss = manifest["model"]["loss"]
    loss["type"] = "own" if loss["name"] is None else "built_in"
    if projection := manifest["projection"]:
        for constraint in projection["constraints"]:
            constraint["type"] = "set" if constraint["kind"] == "ConvexSet" else "notion"
    # That of a model sampled elsewhere is a true Hamiltonian's.
    if "source" not in manifest and "sample_stats/energy" in arrays:
        arrays["sample_stats/risk"] = arrays.pop("sample_stats/energy")


_STEPS = (_from_1, _from_2)
FORMAT_VERSION = len(_STEPS) + 1


def migrate(version: int, manifest: dict[str, Any], arrays: Arrays) -> None:
    """Change ``manifest`` and ``arrays``, of the format ``version``, in place."""
    for step in _STEPS[version - 1 :]:
        step(manifest, arrays)
