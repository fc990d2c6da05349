"""``fb.load``."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fairbayes._base.types import FilePath, TableLike
from fairbayes._losses.base import Loss
from fairbayes._model.fit import Fit
from fairbayes._sources.learners.archive import Trusted, type_names
from fairbayes._sources.loading import Code
from fairbayes._storage.reading import read_fit

if TYPE_CHECKING:
    import bambi
    import pymc

    from fairbayes._pymc.scorer import Inputs
    from fairbayes._sources.scorers import ScoreFunction


def load(
    path: FilePath,
    data: TableLike | None = None,
    *,
    loss: Loss | None = None,
    scores: ScoreFunction | None = None,
    model: pymc.Model | bambi.Model | None = None,
    inputs: Inputs | None = None,
    trusted: Trusted = (),
) -> Fit:
    """Read a fit that :meth:`Fit.save` wrote. The file holds no code, and no pickle.

    Parameters
    ----------
    path : str or path
    data : table, path or Dask DataFrame, optional
        The training rows, checked by their hash. Predictions and held-out audits need none;
        projecting onto a notion, ``frontier``, ``loo_risk`` and training-row results do. A fit on a
        learner does not take them back.
    loss : Loss, optional
        Your own loss, if the model had one, since the file holds only its description.
    scores, model, inputs : optional
        What :func:`from_scores`, :func:`from_bambi` or :func:`from_pymc` was given under these
        names. The code must reproduce scores that the file holds. A model need not be sampled
        again, unless it has BART's trees.
    trusted : list of classes, functions or their full names, optional
        The parts of a learner that are not known to be safe, such as a class of your own. Loading
        imports them and runs their code. The error for such a file lists them.

    Raises
    ------
    fairbayes.errors.FileFormatError
        If the file is absent, foreign, truncated, altered, or from a newer release; or if its
        learner has a part that is not trusted, or does not give its stored scores here.
    fairbayes.errors.TrainingDataError
        If ``data`` is not the training table.
    fairbayes.errors.ParameterError
        If the fit's code is not given, or gives other scores.
    """
    return Fit(read_fit(path, data, loss, Code(scores, model, inputs), type_names(trusted)))
