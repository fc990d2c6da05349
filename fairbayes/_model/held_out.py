"""A table given for an audit or a certificate, and whether it holds training rows."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from fairbayes._base.types import TableLike
from fairbayes._model.evaluation import Evaluation
from fairbayes._model.state import FitState


def read_labelled(
    data: TableLike,
    fit: FitState,
    *,
    lazy: bool = False,
    choosing: bool = False,
    shown: bool = False,
) -> Any:
    evaluation = Evaluation(fit, data, shown=shown)
    origin = evaluation.origin
    return SimpleNamespace(
        rows=evaluation._rows if lazy else evaluation.rows,
        dropped=origin.dropped,
        is_training=origin.training is not None,
        is_validation=origin.validation is not None,
        seen=origin.seen,
        weights=origin.weights,
        notes=origin.notes,
        shared=origin.training and origin.training.words,
        warn_if_mixed=origin.warn_if_mixed,
    )
