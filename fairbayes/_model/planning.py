"""Where ``Fit`` still finds ``plan``."""

from fairbayes._model.meeting import plan

__all__ = ["plan"]
