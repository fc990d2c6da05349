"""The report: one content, written as HTML or JSON, or printed in short for a terminal."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from fairbayes._atomic import check_destination, write_whole
from fairbayes._report.content import Content, audit_content
from fairbayes._report.fitted import fit_content

__all__ = [
    "SUFFIXES",
    "Content",
    "as_json",
    "audit_content",
    "fit_content",
    "write_audit_report",
    "write_fit_report",
    "write_report",
]

SUFFIXES = (".html", ".htm", ".json")


def as_json(content: Content) -> str:
    """The content as strict JSON."""
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def write_report(content: Content, path: Any) -> Path:
    """Write ``content`` in the form that the suffix of ``path`` names."""
    from fairbayes._report.page import as_page

    target = check_destination(path, SUFFIXES)
    text = as_json(content) if target.suffix.lower() == ".json" else as_page(content)
    write_whole(target, text.encode())
    return target


def write_audit_report(audit: Any, path: Any, *, constraint: Any = None) -> Path:
    """The work of ``Audit.report``."""
    return write_report(audit_content(audit, constraint), path)


def write_fit_report(fit: Any, path: Any, data: Any = None) -> Path:
    """The work of ``Fit.report``."""
    check_destination(path, SUFFIXES)
    return write_report(fit_content(fit, data), path)
