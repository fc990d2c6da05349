"""Audits: each group's rates, and the gaps between them, with the rows' sampling noise."""

from fairbayes._audit.fitted import RULES, audit_draws
from fairbayes._audit.given import audit
from fairbayes._audit.intervals import Interval
from fairbayes._audit.partitions import Partitions, is_dask
from fairbayes._audit.result import Audit
from fairbayes._audit.verdict import Verdict

__all__ = [
    "RULES",
    "Audit",
    "Interval",
    "Partitions",
    "Verdict",
    "audit",
    "audit_draws",
    "is_dask",
]
