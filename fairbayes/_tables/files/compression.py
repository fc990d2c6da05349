"""Compressed files: every stream in them, or an error.

The standard library's file objects for bzip2 and xz stop without a word at the first bytes that
start no sound stream, so the streams are followed here.
"""

from __future__ import annotations

import bz2
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Protocol

from fairbayes.errors import DataError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_UNPACKED = 2**30
# Few tables shrink further. A file that does is measured before it is held in memory.
_USUAL_RATIO = 20
_PACKED_STEP, _UNPACKED_STEP = 2**14, 2**22  # bytes at a time
_PADDING = re.compile(rb"\0*")


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


_FORMATS: dict[bytes, Callable[[], _Decompressor]] = {
    rb"\x1f\x8b": lambda: zlib.decompressobj(wbits=16 + zlib.MAX_WBITS),
    rb"BZh[1-9]": bz2.BZ2Decompressor,
    rb"\xfd7zXZ\0": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.ZstdDecompressor,
}


def too_large(source: str) -> DataError:
    return DataError(
        f"{source} unpacks to more than {MAX_UNPACKED / 2**30:g} GB, the limit for a compressed "
        "file or a workbook. Save the table as Parquet, or as CSV without compression."
    )


def unpacked(content: bytes, name: str) -> bytes:
    """What a gzip, bzip2, xz or Zstandard file holds. Any other is returned as it is."""
    start = next((one for magic, one in _FORMATS.items() if re.match(magic, content)), None)
    if start is None:
        return content
    held, size = io.BytesIO(), 0
    try:
        for piece in _pieces(content, start):
            size += len(piece)
            if size > MAX_UNPACKED:
                raise too_large(name)
            if size <= _USUAL_RATIO * len(content):
                held.write(piece)
        if size > held.tell():
            held.seek(0)
            held.writelines(_pieces(content, start))
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise DataError(
            f"{name} is a damaged archive, or has other bytes after its end ({error}). Copy or "
            "compress it again."
        ) from None
    return held.getvalue()


def _pieces(content: bytes, start: Callable[[], _Decompressor]) -> Iterator[bytes]:
    """The unpacked bytes of each stream in turn. Only NUL padding may lie between or after them."""
    position = 0
    while position < len(content):
        stream = start()
        while not stream.eof:
            packed = content[position : position + _PACKED_STEP]
            if not packed:
                raise EOFError("it ends in the middle of a stream")
            position += len(packed)
            yield (piece := stream.decompress(packed, _UNPACKED_STEP))
            while len(piece) == _UNPACKED_STEP and not stream.eof:
                # zlib hands back what it has not read yet; the others keep it.
                rest = getattr(stream, "unconsumed_tail", b"")
                yield (piece := stream.decompress(rest, _UNPACKED_STEP))
        padding = _PADDING.match(content, position - len(stream.unused_data))
        assert padding is not None
        position = padding.end()
