"""A compressed file gives all its rows, or an error."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

from fairbayes._tables.files import compression
from fairbayes._tables.files.compression import zstd
from fairbayes._tables.files.read import read_table
from fairbayes.errors import DataError

TABLE = pd.DataFrame({"k": range(400), "g": ["a"] * 200 + ["b"] * 200})
FIRST = TABLE[:200].to_csv(index=False).encode()
SECOND = TABLE[200:].to_csv(index=False, header=False).encode()
CHECKSUM = {zstd.CompressionParameter.checksum_flag: 1}
COMPRESS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: zstd.compress(content, options=CHECKSUM),
}


@pytest.fixture(params=COMPRESS)
def compress(request):
    return COMPRESS[request.param]


def is_whole(content):
    return read_table(io.BytesIO(content)).reset_index(drop=True).equals(TABLE)


@pytest.mark.parametrize("padding", [0, 3, 4, 512, 20_000])
def test_every_stream_is_read(compress, padding):
    assert is_whole(b"".join(compress(part) + bytes(padding) for part in (FIRST, b"", SECOND)))


def test_a_file_cut_short_within_a_stream_is_refused(compress):
    first, second = compress(FIRST), compress(SECOND)
    for length in range(1, len(second)):
        with pytest.raises(DataError, match="damaged archive"):
            is_whole(first + second[:length])


def test_a_damaged_byte_in_a_later_stream_is_refused_or_harmless(compress):
    first, second, refused = compress(FIRST), compress(SECOND), 0
    for place in range(len(second)):
        damaged = bytearray(second)
        damaged[place] ^= 0x55
        try:
            assert is_whole(first + damaged)
        except DataError:
            refused += 1
    assert refused >= len(second) - 8  # A gzip header has a time and a system that nothing checks.


def test_plain_rows_after_the_last_stream_are_refused(compress):
    with pytest.raises(DataError, match="other bytes after its end"):
        is_whole(compress(FIRST) + SECOND)


@pytest.mark.parametrize("step", [1, 7, 64])
@pytest.mark.parametrize("ratio", [1, 20])
def test_the_content_does_not_depend_on_the_steps(compress, monkeypatch, step, ratio):
    monkeypatch.setattr(compression, "_PACKED_STEP", 5 * step)
    monkeypatch.setattr(compression, "_UNPACKED_STEP", step)
    monkeypatch.setattr(compression, "_USUAL_RATIO", ratio)
    parts = [FIRST, b"a" * 448, SECOND]
    assert compression.unpacked(b"".join(map(compress, parts)), "t") == b"".join(parts)


def test_an_archive_of_files_is_refused():
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("first.csv", FIRST)
        archive.writestr("second.csv", SECOND)
    with tarfile.open(fileobj=(tarred := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("first.csv")
        member.size = len(FIRST)
        archive.addfile(member, io.BytesIO(FIRST))
    for stream in (zipped, tarred):
        with pytest.raises(DataError, match="unpack"):
            is_whole(stream.getvalue())


def test_a_damaged_workbook_is_refused_or_whole():
    TABLE.to_excel(stream := io.BytesIO(), index=False)
    content, refused = stream.getvalue(), 0
    for place in np.random.default_rng(0).integers(4, len(content), 25):
        damaged = bytearray(content)
        damaged[place] ^= 0x55
        try:
            assert is_whole(bytes(damaged))
        except DataError:
            refused += 1
        with pytest.raises(DataError, match="not a readable xlsx"):
            is_whole(content[:place])
    assert refused


def test_a_parquet_file_with_checksums_is_checked():
    scores = pd.DataFrame({"x": np.arange(400.0)})
    content = scores.to_parquet(compression=None, write_page_checksum=True)
    damaged = content.replace(np.float64(200).tobytes(), np.float64(-1).tobytes(), 1)
    with pytest.raises(DataError, match="not readable as Parquet"):
        read_table(io.BytesIO(damaged))
