"""How far inside its tolerance a projection keeps a notion."""

from __future__ import annotations

from dataclasses import dataclass

from fairbayes._fairness.notions import Notion


@dataclass(frozen=True)
class Margin:
    """The highest group leads the lowest by at most ``share`` of what ``notion`` allows.

    Below 0, the groups that were ahead before projection stay that far behind.
    """

    notion: Notion
    share: float
