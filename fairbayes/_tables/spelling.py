"""When two pieces of text are the same word."""

from __future__ import annotations

import re
import unicodedata

# Terminal colours, NUL padding, zero-width spaces, soft hyphens and stray byte-order marks.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\u00ad\u200b\ufeff]")


def tidy(text: str) -> str:
    """``text`` without outer spaces or invisible marks, and with its accents composed."""
    if text.isascii() and text.isprintable():
        return text.strip()
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).strip()


def spelling_key(text: str) -> str:
    """A key shared by spellings that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", tidy(text)).casefold().split())
