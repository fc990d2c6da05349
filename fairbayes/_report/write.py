"""A report as a file."""

from __future__ import annotations

import json
import os
from pathlib import Path

from fairbayes._base.atomic import check_destination, write_whole
from fairbayes._report.content import Content

SUFFIXES = (".html", ".htm", ".json")


def as_json(content: Content) -> str:
    """The content as strict JSON."""
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def write_report(content: Content, path: str | os.PathLike[str]) -> Path:
    """Write ``content`` in the form that the suffix of ``path`` names."""
    from fairbayes._report.page import as_page

    target = check_destination(path, SUFFIXES)
    text = as_json(content) if target.suffix.lower() == ".json" else as_page(content)
    write_whole(target, text.encode())
    return target
