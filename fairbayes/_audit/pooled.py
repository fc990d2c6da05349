"""The same audit at fewer positions: by one attribute, of known groups, or over the strata."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from fairbayes._audit.deferred import Deferred
from fairbayes._audit.figures import Figures
from fairbayes._audit.ranked import Ranked
from fairbayes._audit.standardised import Standardised
from fairbayes._fairness.notions import Notion
from fairbayes._fairness.policy import columns_of
from fairbayes._fairness.pooling import Pooling, known_only, pooling_by
from fairbayes.errors import DataError, ParameterError

F = TypeVar("F", bound=Figures)


def as_compared_by(audit: F, notion: Notion) -> F:
    """The audit of the groups that ``notion`` compares: ``audit`` itself, unless it pools them."""
    return by_attribute(audit, columns_of(notion))


def by_attribute(audit: F, by: tuple[str, ...]) -> F:
    """The audit of the intersections of these columns, in every row in which they are known."""
    whole = audit._with_unknown or audit
    layout = whole._comparison.layout
    pooling = pooling_by(by, audit._columns, layout.names, layout.strata)
    if pooling is None:
        return audit
    return without_unknown(replace(_pooled(audit, whole, pooling), _columns=by, constraints=()))


def each_attribute(audit: F) -> dict[str, F]:
    """The audit by each of several columns; none if the groups' names cannot be taken apart."""
    if len(audit._columns) < 2:
        return {}
    try:
        return {column: by_attribute(audit, (column,)) for column in audit._columns}
    except DataError:
        return {}


def without_unknown(audit: F) -> F:
    """The audit in which the rows of unknown group are counted, but are no group."""
    pooling = known_only(audit._totals.names, audit._strata)
    if pooling is None:
        return audit
    known = _pooled(audit, audit, pooling)
    return replace(known, _with_unknown=audit, _unknown=known._unknown + audit.n - known.n)


def _pooled(audit: F, source: Figures, pooling: Pooling) -> F:
    """``audit`` with the totals of ``source`` at fewer positions."""
    totals = source._totals.pooled(pooling)
    if source._scores is source._totals and isinstance(totals, Ranked):
        scores: Ranked | Deferred | None = totals
    else:
        scores = source._scores and source._scores.pooled(pooling)
    return replace(
        audit,
        _totals=totals,
        _scores=scores,
        _rows=pooling.sums(source._rows),
        _strata=pooling.strata,
        _with_unknown=None,
        _unknown=source._unknown,
    )


def standardised(audit: F, exclude: object) -> F:
    """The work of ``Audit.adjusted``."""
    if audit._strata is None:
        raise ParameterError(
            "This audit has no strata to adjust for. Audit with control_features=, or for a fit "
            "with control=."
        )
    totals = Standardised(audit._comparison, audit._comparison.layout.blocks(exclude))
    # The fit's tolerances are about each stratum, and their groups may be gone.
    rows = audit._rows[totals.blocks].sum(axis=0)
    return replace(
        audit,
        _totals=totals,
        _rows=rows,
        _strata=None,
        _scores=None,
        _with_unknown=None,
        _periods=(),
        constraints=(),
    )
