"""Quotation marks as people leave them, put into the standard form (RFC 4180).

Arrow takes any quotation mark without complaint, and a stray one would silently join rows.
"""

from __future__ import annotations

import io
import re

import numpy as np

from fairbayes.errors import DataError

QUOTED_CELL = r'"(?:[^"]++|"")*+"'
_STEP = 2**21  # bytes at a time, which stay in the processor's cache


def with_standard_quotes(data: bytes, separator: str, name: str) -> bytes:
    """The same cells, with each quotation mark either around a cell or doubled inside one.

    Spaces around a quoted cell are dropped. A mark within an unquoted cell, as in 5", is text.
    """
    if _is_standard(data, separator):
        return data
    inner = rf"[^{re.escape(separator)}\r\n]"
    unquoted = rf'[^{re.escape(separator)}\r\n"]*+"{inner}*+'
    cells_with_quotes = rf"(?<!{inner})(?: *({QUOTED_CELL}) *(?!{inner})|{unquoted})"
    mended, copied = io.BytesIO(), 0
    for cell in re.finditer(cells_with_quotes.encode(), data):
        start = cell.start()
        if not cell[1] and cell[0].startswith(b'"'):
            line = len(data[: start + 1].splitlines())
            raise unclosed_quote(line, name, "no closing mark ends its cell")
        mended.write(data[copied:start] + (cell[1] or b'"%b"' % cell[0].replace(b'"', b'""')))
        copied = cell.end()
    mended.write(data[copied:])
    return mended.getvalue()


def unclosed_quote(line: int, name: str, cause: str) -> DataError:
    return DataError(
        f"Line {line} of {name} has a quotation mark that is not closed properly ({cause}). "
        'Close it; inside a quoted cell, write a quotation mark as "".'
    )


def _is_standard(data: bytes, separator: str) -> bool:
    if b'"' not in data:
        return True
    text, count = np.frombuffer(data, np.uint8), 0
    may_adjoin = f'"\r\n{separator}'.encode()
    for start in range(0, len(text), _STEP):
        quotes = np.flatnonzero(text[start : start + _STEP] == ord('"'))
        # Quotes open and close in turn. Look before the first kind, and after the second.
        quotes[count % 2 :: 2] += start - 1
        quotes[1 - count % 2 :: 2] += start + 1
        if text.take(quotes, mode="clip").tobytes().translate(None, may_adjoin):
            return False
        count += len(quotes)
    return count % 2 == 0
