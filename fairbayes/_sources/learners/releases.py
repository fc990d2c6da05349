"""The releases of the libraries that a learner needs, where it was saved and where it is loaded."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib.metadata import packages_distributions, version

from fairbayes._sources.learners.parts import held_parts, library_of

# These hold values, and decide nothing. They are recorded to explain a failure.
_UNDERNEATH = ("numpy", "pandas", "scipy", "skops")

_distributions = cache(packages_distributions)


def _installed(module: str) -> str | None:
    """As pip writes it, such as ``scikit-learn==1.7.0``."""
    names = _distributions().get(module)
    return f"{names[0]}=={version(names[0])}" if names else None


def releases_of(learners: object) -> dict[str, str]:
    """By module. One that no installer knows, such as the user's own script, has none."""
    modules = {"sklearn", *_UNDERNEATH, *(library_of(part) for _, part in held_parts(learners))}
    return {module: found for module in sorted(modules) if (found := _installed(module))}


def other_releases(saved: Mapping[str, str], *, underneath: bool) -> str | None:
    """Sentences on those that differ here, with what to install; None if none does."""
    wanted, found = [], []
    for module, release in saved.items():
        here = _installed(module) or f"no {release.partition('==')[0]}"
        # One module may come under two names, as xgboost and xgboost-cpu.
        is_same = here.partition("==")[2] == release.partition("==")[2]
        if not is_same and (underneath or module not in _UNDERNEATH):
            wanted.append(release)
            found.append(here)
    if not wanted:
        return None
    return (
        f"This Python has {', '.join(found)}. For the releases that it was saved with, run: "
        f"pip install {' '.join(wanted)}"
    )
