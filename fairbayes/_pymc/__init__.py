"""The Gibbs loss as a PyMC term, and the step that ``pm.sample`` picks for it."""

from fairbayes._pymc import step as _step  # noqa: F401 (importing it registers it with PyMC)
from fairbayes._pymc.prior import as_prior, build_model
from fairbayes._pymc.term import GibbsLoss

__all__ = ["GibbsLoss", "as_prior", "build_model"]
