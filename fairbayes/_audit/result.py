"""The audit as the user holds it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from fairbayes._audit import curves
from fairbayes._audit.assessment import Assessment
from fairbayes._audit.draws import as_idata
from fairbayes._audit.impact import MIN_SHARE, impact_ratios
from fairbayes._audit.monitor import Monitor, monitor
from fairbayes._audit.pooled import standardised
from fairbayes._audit.ranked import Ranked
from fairbayes._audit.reporting import audit_content
from fairbayes._base.progress import show_if_slow
from fairbayes._base.types import FilePath, GroupName
from fairbayes._fairness.policy import Notions
from fairbayes._fairness.rate import Rate
from fairbayes._report.write import write_report
from fairbayes.errors import ParameterError


class Audit(Assessment):
    """Each group's rates and the gaps between them, with intervals for the population.

    Made by :func:`fairbayes.audit`, :func:`fairbayes.audit_scores` and ``Fit.audit``. It keeps
    totals, and for scores the total at each distinct score. A ``metric`` is one of ``metrics`` or
    an :class:`fairbayes.Rate`. A group or a stratum is given by its name, or an intersection by a
    tuple.

    Attributes
    ----------
    rule : {"given", "vote", "randomized", "posterior"}
        Which predictor was audited.
    prob : float
        The probability of each interval.
    random_seed : int
        What the intervals' draws were made with.
    training : bool
        Whether the model was fitted to these rows, which flatters it.
    constraints : tuple
        The notions that the fit was projected onto.
    dropped : int
        Rows left out for missing values, or for having no exposure.
    positive : optional
        The label that counts as positive.
    """

    @cached_property
    def idata(self) -> Any:
        """Draws of each metric by ``group``, and of its comparisons, for ArviZ.

        ``<metric>_difference`` is by ``contrast``, as in ``"a - b"``, and ``<metric>_ratio`` by
        ``quotient``, as in ``"a / b"``. With more than ten groups, they are against the largest.
        With strata, these are also by ``stratum``.

        ``<metric>_gap`` is the largest value minus the smallest, and ``<metric>_min_ratio`` the
        smallest over the largest, in the worst stratum. With several sensitive columns,
        ``<metric>_gap_by`` and ``<metric>_min_ratio_by`` have them for each ``attribute``. Such
        draws overstate how far apart groups are that are really alike: for an interval, use
        :meth:`gap`. For several variables at once, use a verdict's ``probability``.

        A metric that can be negative has no ratios.
        """
        return as_idata(self)

    def adjusted(self, *, exclude: Sequence[GroupName] = ()) -> Audit:
        """The audit with every group standardised to one common mix of strata.

        A group's value is the weighted mean of its values in the strata. A stratum's weight is its
        share of the rows that the metric counts, over all the groups. Strata in which some group
        has no value are left out and named in ``notes``, and no verdict is then "met".

        Parameters
        ----------
        exclude : sequence of groups
            Groups to leave out, such as one too small to appear in most strata.

        Notes
        -----
        The intervals take the mix as fixed. There are no curves, no range for unknown groups, and
        no calibration slope, which is biased in small cells.
        """
        return standardised(self, exclude)

    def impact_ratios(self, *, min_share: float = MIN_SHARE) -> pd.DataFrame:
        """Each group's selection rate over that of the most selected group.

        For scores without a threshold, a row is selected if its score is above the median of all
        the rows. Any strata are pooled. The table is no finding about any law.

        Parameters
        ----------
        min_share : float
            A group with a smaller share of all the rows is marked ``small``. It keeps its figures,
            but is not what the others are measured against, so its own ratio can exceed 1.

        Returns
        -------
        DataFrame
            By ``attribute`` and ``group``, for each sensitive column and their intersection: ``n``,
            ``selected``, ``rate``, ``impact_ratio``, its ``lower`` and ``upper`` ends, ``small``,
            and the attribute's number of ``unknown`` rows. The interval allows for doubt about
            which group is the most selected. ``attrs`` has the ``notes``, and any ``median``.

        Notes
        -----
        The median includes rows of unknown group, and the interval takes it as fixed, as the
        package aedt-audit 0.3 does. With sampling weights, ``selected`` is ``n`` times the weighted
        rate. Audit a fit with ``rule="vote"`` to count its decisions. Estimated groups are refused.
        For predictions of a number, audit them as scores without outcomes.

        Examples
        --------
        >>> import fairbayes as fb
        >>> hired = [1] * 30 + [0] * 70 + [1] * 40 + [0] * 60
        >>> audit = fb.audit(None, hired, sensitive_features={"sex": ["F"] * 100 + ["M"] * 100})
        >>> audit.impact_ratios()["impact_ratio"].round(2).to_dict()
        {('sex', 'F'): 0.75, ('sex', 'M'): 1.0}
        """
        return impact_ratios(self, min_share)

    def monitor(self, constraint: Notions, *, prob: float = 0.95) -> Monitor:
        """Whether the periods so far show that a tolerance has been broken in any of them.

        It needs an audit with ``period=``. Run it again with all the rows whenever a period ends.
        However often that is done, a model that keeps its tolerance in every period raises an alarm
        with a chance of at most ``1 - prob``. A clause that needs outcomes waits at the first
        period that lacks some.

        Parameters
        ----------
        constraint : notion or list of notions
        prob : float

        Returns
        -------
        Monitor
            With ``first_alarm``, a period or None; a ``table`` by period and clause; the
            ``threshold`` for its evidence; and ``reason`` and ``notes`` in words.

        Notes
        -----
        Periods may be numbers, dates, pandas periods, an ordered categorical, or text that counts
        upwards, such as ``2025-03`` or ``week 12``. Text such as ``Mar`` is refused. Each value is
        a period, so round times first. Under a fit's rules other than the vote, rates are averaged
        over the draws.

        Each period compares the groups that it has, unless one has too few clusters. Estimated
        groups, an adjusted audit, and for a fit rows that repeat, are refused. The rest of the
        audit is about the rows that have outcomes. If none has, a regression fit is refused: pass
        its predictions to :func:`fairbayes.audit_scores`.

        Examples
        --------
        >>> import fairbayes as fb
        >>> audit = fb.audit(
        ...     None,
        ...     [1, 0, 1, 0] * 2,
        ...     sensitive_features=["F", "F", "M", "M"] * 2,
        ...     weights=[400, 600, 420, 580, 250, 750, 420, 580],
        ...     period=["2025-01"] * 4 + ["2025-02"] * 4,
        ... )
        >>> audit.monitor(fb.DemographicParity(min_ratio=0.8)).first_alarm
        '2025-02'
        """
        return monitor(self, constraint, prob)

    def thresholds(self, metric: str | Rate, *, at: ArrayLike | None = None) -> pd.DataFrame:
        """A rate in each group, if scores of ``threshold`` or more were called positive.

        Parameters
        ----------
        metric : str or Rate
            Any rate of decisions, such as ``"false_positive_rate"`` or ``"precision"``.
        at : array-like, optional
            The thresholds. By default every distinct score; or, of over 200, that many quantiles.
            Over all the groups, they may make 10 million rows and 200,000 different intervals.

        Returns
        -------
        DataFrame
            ``group``, ``threshold``, ``n``, ``estimate``, ``lower`` and ``upper``, after any
            ``stratum``. Each interval holds by itself, for a threshold that was not chosen by it.
        """
        ranked, layout = self._scores_for("thresholds"), self._comparison.layout
        table = curves.thresholds(ranked, layout, metric, at, self._alpha)
        table.attrs.update(self._attrs)
        return table

    def reliability(self, *, bins: int = 10) -> pd.DataFrame:
        """The share of positive outcomes in each group, by bins of the score.

        The groups have the same bins, which hold equal shares of all the rows. A score that many
        rows tie at takes only one bin, and the other rows share the rest. If there are no more
        distinct scores than ``bins``, each has its own.

        Returns
        -------
        DataFrame
            ``group``, the bin's lowest score ``from_score``, the group's ``mean_score`` in it,
            ``n``, and the share's ``estimate``, ``lower`` and ``upper``; after any ``stratum``.
        """
        ranked, layout = self._scores_for("reliability"), self._comparison.layout
        table = curves.reliability(ranked, layout, bins, self._alpha)
        table.attrs.update(self._attrs)
        return table

    def _scores_for(self, what: str) -> Ranked:
        if self._ranked is None:
            raise ParameterError(
                f"{what}() needs a classifier's scores, and this audit has none. Use the result of "
                "fb.audit_scores or Fit.audit for an outcome with two labels, before adjusted()."
            )
        return self._ranked

    def report(self, path: FilePath, *, constraint: Notions | None = None) -> Path:
        """Write the audit as one HTML or JSON file, by the suffix of ``path``.

        ``constraint`` is the notion, or list of them, on which the report gives its verdict. By
        default it is what the fit was projected onto.
        """
        with show_if_slow("Writing the report"):
            return write_report(audit_content(self, constraint), path)
