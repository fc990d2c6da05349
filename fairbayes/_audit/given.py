"""The audit of anyone's predictions."""

from __future__ import annotations

from fairbayes._audit.given_periods import audit_given
from fairbayes._audit.inputs import Inputs, read_decisions, read_inputs
from fairbayes._audit.result import Audit
from fairbayes._base import checks
from fairbayes._base.seeds import Seed, as_seed
from fairbayes._base.types import Chances, GroupColumns, Label, UnknownValues, Vector


def audit(
    y_true: Vector | None,
    y_pred: Vector,
    *,
    sensitive_features: GroupColumns | None,
    control_features: GroupColumns | None = None,
    positive: Label | None = None,
    weights: Vector | None = None,
    clusters: Vector | None = None,
    sampling_weights: Vector | None = None,
    unknown: UnknownValues = None,
    group_probabilities: Chances | None = None,
    period: Vector | None = None,
    prob: float = 0.95,
    random_seed: Seed = 0,
) -> Audit:
    """Compare any classifier's decisions between groups, with intervals.

    A rate of x in m rows gets the Jeffreys interval, from Beta(x + 1/2, m - x + 1/2), or Clopper
    and Pearson's if x or m - x is under 2. The intervals describe the population that the rows
    were sampled from, provided that the classifier was not fitted to them.

    Parameters
    ----------
    y_true : array-like or None
        The outcomes, with two labels. Without them there are only selection rates.
    y_pred : array-like
        The decisions: the same labels, or booleans with True for the positive label.
    sensitive_features : array-like, DataFrame or list of array-like
        Each row's group. Several columns, or a tuple for each row, mean their intersections.
        It may be None only with ``group_probabilities``.
    control_features : array-like, DataFrame or list of array-like, optional
        Each row's stratum, in the same forms. Groups are then compared only within a stratum.
    positive : optional
        The label that counts as positive. Optional for booleans and 0/1.
    weights : array-like, optional
        Whole numbers are frequencies: 2 means the row twice. Any others weight the estimates, and
        the rows then count as no more than their effective number.
    clusters : array-like, optional
        An id that rows share if they belong together, such as one person's years. The cluster is
        then the unit, and a rate rests on its effective number of rows (Korn and Graubard, 1998).
    sampling_weights : array-like, optional
        How many people each row stands for, at any scale. Estimates are for that population.
    unknown : list, optional
        The values of ``sensitive_features`` that mean "not known", with None for a missing one.
        Such rows are counted, and are no group.
    group_probabilities : DataFrame, optional
        Each row's chances, in a column named after each group. Rows whose group is missing or
        ``unknown`` are spread over the groups as the known rows with like chances are. If none is
        known, the intervals are only bounds, and no tolerance is ever met.
    period : array-like, optional
        When each row was decided, such as its month, for :meth:`Audit.monitor`. ``y_true`` may then
        be missing where it is yet to come.
    prob : float
        The probability of each interval.
    random_seed : int, Generator, RandomState or None
        Fixed by default, so that the same data give the same report.

    Returns
    -------
    Audit

    Notes
    -----
    The columns may all come from one Dask DataFrame, and are then counted partition by partition.

    Columns are paired by position, and pandas objects whose indexes differ are refused. Groups are
    sorted by name, or in the order of an ordered categorical.

    Examples
    --------
    >>> y_true = [0] * 200
    >>> y_pred = [1] * 40 + [0] * 60 + [1] * 10 + [0] * 90
    >>> result = audit(y_true, y_pred, sensitive_features=["a"] * 100 + ["b"] * 100)
    >>> [round(value, 1) for value in result.gap("false_positive_rate")]
    [0.3, 0.2, 0.4]
    """
    prob, seed = checks.fraction("prob", prob), as_seed(random_seed)
    vectors = {"y_true": y_true, "y_pred": y_pred}
    inputs = read_inputs(
        vectors,
        sensitive_features,
        control_features,
        weights,
        labels=[*vectors],
        clusters=clusters,
        sampling_weights=sampling_weights,
        unknown=unknown,
        chances=group_probabilities,
        period=period,
    )
    outcomes, [decisions], positive = read_decisions(inputs.vectors, positive)
    tally = Inputs.tally_decisions
    return audit_given(
        inputs, outcomes, decisions, tally, prob=prob, random_seed=seed, positive=positive
    )
