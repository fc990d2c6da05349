"""How far inside its tolerance a projection keeps a notion."""

from __future__ import annotations

from dataclasses import dataclass

from fairbayes._fairness.notions import Notion


@dataclass(frozen=True)
class Margin:
    """The groups stay within ``width`` of the tolerance, once they are ``pull`` further apart."""

    notion: Notion
    width: float
    pull: float = 0.0
