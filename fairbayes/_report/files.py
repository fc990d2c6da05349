"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import uuid
from collections.abc import Collection
from pathlib import Path

from fairbayes.errors import ParameterError


def check_destination(path: str | os.PathLike[str], suffixes: Collection[str] = ()) -> Path:
    """``path``, if a file of one of these kinds can be made there. Call it before slow work."""
    target = Path(path).expanduser()
    if suffixes and target.suffix.lower() not in suffixes:
        raise ParameterError(f"Cannot write {path}. End its name with {' or '.join(suffixes)}.")
    if target.is_dir():
        raise ParameterError(f"{path} is a folder. Pass the name of a file.")
    if not target.parent.is_dir():
        raise ParameterError(f"Cannot write {path}: there is no folder {target.parent}. Make it.")
    if not os.access(target.parent, os.W_OK):
        raise ParameterError(f"Cannot write {path}: the folder is read-only. Choose another.")
    return target


def write_whole(target: Path, content: bytes) -> None:
    """Replace ``target`` in one step, so that a failure leaves the earlier file as it was."""
    target = target.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
