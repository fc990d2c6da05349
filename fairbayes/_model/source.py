"""Moved to ``_sources.draws``."""

from fairbayes._sources.draws import FunctionPosterior as FunctionSource
from fairbayes._sources.draws import LinearPosterior as DesignSource
from fairbayes._sources.draws import Posterior as Source

__all__ = ["DesignSource", "FunctionSource", "Source"]
