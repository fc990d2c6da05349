"""Choosing a learning rate, and comparing models."""

from fairbayes._sampling.auto_rate import auto_rate

__all__ = ["auto_rate"]
