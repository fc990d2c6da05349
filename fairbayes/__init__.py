"""Fair Gibbs posteriors for PyMC: projection, credible intervals and PAC-Bayes certificates.

Names are imported on first use, so that an audit never pays for PyMC or cvxpy. Editors and type
checkers read them from ``__init__.pyi``, which is the one list of what is public.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# A star import must work without the scikit-learn extra.
__all__ = [name for name in __all__ if name != "FairGibbsClassifier"]
