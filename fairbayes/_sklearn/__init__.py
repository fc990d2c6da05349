"""A scikit-learn classifier around a projected Gibbs posterior."""

try:
    from sklearn.utils import Tags  # noqa: F401  (older versions lack it)
except ImportError as error:
    raise ImportError(
        "FairGibbsClassifier needs scikit-learn 1.7 or later. Run: pip install 'fairbayes[sklearn]'"
    ) from error

from fairbayes._sklearn.classifier import FairGibbsClassifier

__all__ = ["FairGibbsClassifier"]
