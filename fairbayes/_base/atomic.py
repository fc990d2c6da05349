"""Writing a file whole or not at all."""

from __future__ import annotations

import os
import secrets
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from fairbayes._base.types import FilePath
from fairbayes.errors import ParameterError


def check_destination(path: FilePath, suffixes: Collection[str] = ()) -> Path:
    """``path``, if a file of one of these kinds can be made there. Call it before slow work."""
    target = Path(path).expanduser()
    if suffixes and target.suffix.lower() not in suffixes:
        raise ParameterError(f"Cannot write {path}. End its name with {' or '.join(suffixes)}.")
    if os.path.exists(target) and not target.is_file():
        kind = "a folder" if target.is_dir() else "not a regular file"
        raise ParameterError(f"{path} is {kind}. Pass the name of a file.")
    if not target.parent.is_dir():
        raise ParameterError(f"Cannot write {path}: there is no folder {target.parent}. Make it.")
    if not os.access(target.resolve().parent, os.W_OK):
        raise ParameterError(f"Cannot write {path}: the folder is read-only. Choose another.")
    return target


def write_whole(path: Path, content: bytes) -> None:
    """Replace ``path`` in one step. Whoever could read the earlier file can read the new one."""
    target = path.resolve()
    draft = target.with_name(f".fairbayes-{secrets.token_hex(8)}.tmp")
    try:
        earlier = target.stat() if target.exists() else None
        # Private from the start: a later chmod would not shut out a reader who has it open.
        draft.touch(0o600 if earlier else 0o666, exist_ok=False)
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if earlier:
            for owner, group in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
                with suppress(OSError, AttributeError):  # Not every user or system may do this.
                    os.chown(draft, owner, group)
            draft.chmod(stat.S_IMODE(earlier.st_mode))
        draft.replace(target)
    except OSError as error:
        raise type(error)(
            error.errno,
            f"Cannot write {path}: {error.strerror}. Any earlier file there is unchanged; check "
            "the folder's permissions and free space, or write elsewhere.",
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()
