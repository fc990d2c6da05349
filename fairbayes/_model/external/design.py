"""Moved to ``_sources.design``."""

from fairbayes._sources.design import INTERCEPT, ExternalDesign, ExternalSchema
from fairbayes._sources.design import Subspace as Span

__all__ = ["INTERCEPT", "ExternalDesign", "ExternalSchema", "Span"]
