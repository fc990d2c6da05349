"""Moved to ``_sources.scorers``."""

from fairbayes._sources.scorers import ScoreFunction

__all__ = ["ScoreFunction"]
