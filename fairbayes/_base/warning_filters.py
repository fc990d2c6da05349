"""Ignore another library's warnings for a while, without hiding or altering anybody else's."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class _OfOneThread(type):
    """Makes a category that holds every warning raised in its ``thread``, and no other."""

    thread: int | None

    def __subclasscheck__(cls, other: type) -> bool:
        return threading.get_ident() == cls.thread


@contextmanager
def ignore_warnings(message: str = "", *, module: str = "") -> Iterator[None]:
    """Ignore those of the calling thread that match, as in ``warnings.filterwarnings``.

    ``warnings.catch_warnings`` puts back the whole list of filters that it found. If two threads
    overlap in it, the first one's "ignore" stays for good, and hides our own warnings too.
    """
    category = _OfOneThread("Ignored", (Warning,), {"thread": threading.get_ident()})
    warnings.filterwarnings("ignore", message, category, module)  # type: ignore[arg-type]
    found = warnings.filters
    try:
        yield
    finally:
        category.thread = None  # Another thread's catch_warnings may hold a copy of the filter.
        for filters in (found, warnings.filters):
            for own in [one for one in list(filters) if one[2] is category]:
                filters.remove(own)  # type: ignore[attr-defined]
