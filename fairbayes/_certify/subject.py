"""What a certificate must know about a fit, above all what depends on which rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fairbayes._base.rows import Rows
from fairbayes._fairness.cutoff import Criterion, Cutoff
from fairbayes._fairness.penalty import Penalty
from fairbayes._fairness.scores import ScoreSource
from fairbayes._losses.base import Loss


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject:
    """A fit, as a certificate sees it.

    Attributes
    ----------
    source : ScoreSource
        The draws that predict: the projected ones, if the fit is projected.
    fitted : Rows or None
        The rows in the posterior's loss, which are those certified when none are held out. None
        for a loaded fit without its data.
    set_aside : Rows or None
        The split's other part, which built the features and the set.
    rate_tuned : bool
        Whether the learning rate depends on the rows through more than their number.
    constraints : tuple
        What the fit was projected onto; empty if it was not.
    learned_features : tuple of str
        What the design learned from the certified rows, such as "the scaling of 'age'".
    learned_map : bool
        Whether the projection's set or its norm depends on the certified rows. The posterior norm
        does, unless it comes from a fit on the rows set aside.
    proper_prior : bool
        Whether the prior is known to integrate to 1.
    log_evidence : ndarray of shape (chain,) or None
        Each particle run's estimate of ln Z. None for a Markov chain.
    energy : ndarray of shape (chain, draw) or None
        Mean loss plus penalty of each stored particle on ``fitted``, before any projection.
    cutoff : Cutoff or None
        It gives the errors their costs. ``source`` has it taken off the scores already.
    """

    source: ScoreSource
    loss: Loss
    learning_rate: float
    fitted: Rows | None
    set_aside: Rows | None = None
    rate_tuned: bool = False
    penalty: Penalty | None = None
    constraints: tuple[object, ...] = ()
    learned_features: tuple[str, ...] = ()
    learned_map: bool = False
    proper_prior: bool = True
    converged: bool = True
    log_evidence: np.ndarray | None = None
    energy: np.ndarray | None = None
    cutoff: Cutoff | None = None

    @property
    def criterion(self) -> Criterion:
        return Criterion(self.loss, self.cutoff)
