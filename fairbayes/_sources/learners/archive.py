"""Fitted learners as a skops archive, which names types and holds values, but no code."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from types import MethodType
from typing import TYPE_CHECKING, TypeAlias

from fairbayes._base.display import printable
from fairbayes._base.warning_filters import ignore_warnings
from fairbayes._sources.learners.parts import check_trees, held_parts
from fairbayes.errors import FileFormatError, ParameterError

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

Trusted: TypeAlias = Iterable[str | Callable[..., object]]
Copies: TypeAlias = "list[list[BaseEstimator]]"


def _within(module: str, names: str) -> list[str]:
    return [f"{module}.{name}" for name in names.split()]


# skops itself trusts scikit-learn's estimators, and NumPy's arrays and ufuncs. These are the other
# parts of usual learners. Each only holds values, or computes with them.
_SAFE = [
    # Their nodes are checked after loading.
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    # A booster is held in its own library's format: LightGBM's text, or XGBoost's UBJSON.
    *_within("lightgbm", "basic.Booster sklearn.LGBMClassifier"),
    *_within("xgboost", "core.Booster sklearn.XGBClassifier sklearn.XGBRFClassifier"),
    *_within("sklearn.calibration", "_CalibratedClassifier _SigmoidCalibration"),
    *_within("sklearn.compose._column_transformer", "make_column_selector _RemainderColsList"),
    *_within("sklearn.feature_selection._univariate_selection", "chi2 f_classif"),
    *_within("sklearn.impute._iterative", "IterativeImputer _ImputerTriplet"),
    *_within("sklearn.metrics._classification", "accuracy_score balanced_accuracy_score"),
    *_within("sklearn.metrics._classification", "brier_score_loss f1_score log_loss"),
    *_within("sklearn.metrics._ranking", "average_precision_score roc_auc_score"),
    *_within("sklearn.metrics._scorer", "_MultimetricScorer _PassthroughScorer _Scorer"),
    *_within("sklearn.model_selection._split", "KFold ShuffleSplit"),
    *_within("sklearn.model_selection._split", "StratifiedKFold StratifiedShuffleSplit"),
    *_within("sklearn.neural_network._stochastic_optimizers", "AdamOptimizer SGDOptimizer"),
    *_within("sklearn.utils", "_bunch.Bunch validation.check_array"),
    *_within("sklearn.utils._metadata_requests", "MetadataRequest MethodMetadataRequest"),
    *_within("scipy.interpolate._bsplines", "BSpline _BSpline"),
    "scipy._lib.array_api_compat.numpy._aliases.asarray",
    *("collections.OrderedDict", "functools.partial", "numpy.dtype", "numpy.number"),
    *_within("pandas", "Interval _libs.interval.Interval"),
]


def type_names(trusted: Trusted) -> list[str]:
    """The user's ``trusted``, as an archive names them."""
    given = list(trusted) if isinstance(trusted, Iterable) else [None]
    if isinstance(trusted, str) or not all(
        isinstance(t, str) or hasattr(t, "__name__") for t in given
    ):
        raise ParameterError(
            f"trusted is {trusted!r}. Pass a list of classes or functions, or of their full names, "
            'such as ["my_package.Binner"].'
        )
    return [one if isinstance(one, str) else f"{one.__module__}.{one.__name__}" for one in given]


def require_skops() -> None:
    if find_spec("skops") is None:
        raise ParameterError("A saved learner needs skops. Run: pip install 'fairbayes[sklearn]'")


def dump(copies: Copies) -> bytes:
    import skops.io

    for _, part in held_parts(copies):
        # Boosted trees that stopped early by a score keep one of their own methods as an attribute.
        # That changes nothing, but skops would follow it in a circle.
        for name, value in list(getattr(part, "__dict__", {}).items()):
            is_bound = isinstance(value, MethodType) and value.__self__ is part
            if is_bound and value.__func__ is getattr(type(part), name, None):
                delattr(part, name)
    return skops.io.dumps(copies, compression=zipfile.ZIP_DEFLATED, compresslevel=1)


def unknown_types(archive: bytes) -> list[str]:
    """Those that must be named before it loads."""
    import skops.io

    return [name for name in skops.io.get_untrusted_types(data=archive) if name not in _SAFE]


def restore(archive: bytes, trusted: list[str]) -> Copies:
    import skops.io
    from skops.io.exceptions import UntrustedTypesFoundException

    try:
        # scikit-learn says this of each estimator. The caller says it once, with the remedy.
        with ignore_warnings("Trying to unpickle estimator"):
            copies = skops.io.loads(archive, trusted=[*_SAFE, *trusted])
    except UntrustedTypesFoundException:
        names = [printable(name) for name in unknown_types(archive)]
        raise FileFormatError(
            f"This fit's learner has parts that are not known to be safe, and loading it would run "
            f"their code: {', '.join(name for name in names if name not in trusted)}. If you trust "
            f"them and the file, pass trusted={names} to fb.load, or give each name to --trust."
        ) from None
    check_trees(copies)
    return copies
