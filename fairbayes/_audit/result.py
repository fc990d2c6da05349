"""The audit as the user holds it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fairbayes._audit.figures import Figures, standardised
from fairbayes._audit.reporting import audit_content
from fairbayes._base.types import FilePath, GroupName
from fairbayes._fairness.tolerances import Notions
from fairbayes._report.write import write_report


class Audit(Figures):
    """Each group's rates and the gaps between them, with intervals for the population.

    Made by :func:`fairbayes.audit` and ``Fit.audit``. It keeps totals, and no rows. A ``metric``
    is one of ``metrics`` or an :class:`fairbayes.Rate`. A group is given by its name, or an
    intersection by a tuple.

    Attributes
    ----------
    rule : {"given", "vote", "randomized", "posterior"}
        Which predictor was audited.
    prob : float
        The probability of each interval.
    training : bool
        Whether the model was fitted to these rows, which flatters it.
    constraints : tuple
        The notions that the fit was projected onto.
    dropped : int
        Rows left out for missing values, or for having no exposure.
    positive : optional
        The label that counts as positive.
    """

    def adjusted(self, *, exclude: Sequence[GroupName] = ()) -> Audit:
        """The audit with every group standardised to one common mix of strata.

        A group's value is the weighted mean of its values in the strata. A stratum's weight is its
        share of the rows that the metric counts, over all the groups. Strata in which some group
        has no value are left out and named in ``notes``, and no verdict is then "met".

        Parameters
        ----------
        exclude : sequence of groups
            Groups to leave out, such as one too small to appear in most strata.
        """
        return standardised(self, exclude)

    def report(self, path: FilePath, *, constraint: Notions | None = None) -> Path:
        """Write the audit as one HTML or JSON file, by the suffix of ``path``.

        ``constraint`` is the notion, or list of them, on which the report gives its verdict. By
        default it is what the fit was projected onto.
        """
        return write_report(audit_content(self, constraint), path)
