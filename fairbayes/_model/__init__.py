"""From a formula and a table to a fit, and from a fit to a file and back."""

from fairbayes._model.fit import Fit
from fairbayes._model.loading import load
from fairbayes._model.model import Model

__all__ = ["Fit", "Model", "load"]
