"""A damaged file gives ``FileFormatError`` or the right fit: no hang, crash or other number."""

import subprocess
import sys

import numpy as np
import pytest

import fairbayes as fb
from fairbayes.errors import FileFormatError
from tests.storage.files import SAMPLES, VERSION_1

# In a process of its own, which can be ended if HDF5 hangs. Half of the damage is to the heaps.
LOAD_DAMAGED = """
import re, sys, numpy as np, fairbayes as fb
from pathlib import Path

def seen(path):
    fit = fb.load(path)
    draws = fit.idata["posterior"]["theta"].values
    return draws.tobytes(), fit.achieved.to_csv(), repr(fit.evidence)

rng, damaged = np.random.default_rng(0), Path("damaged.nc")
for path in sys.argv[1:]:
    good, right, refused = Path(path).read_bytes(), seen(path), 0
    heaps = [found.start() for found in re.finditer(b"GCOL", good)]
    places = [*rng.integers(len(good), size=30), *rng.choice(heaps, 30) + rng.integers(64, size=30)]
    for place in places:
        size = rng.choice([1, 8, 64])
        junk = rng.bytes(size) if rng.random() < 0.5 else bytes(size)
        damaged.write_bytes(good[:place] + junk + good[place + size :])
        try:
            assert seen(damaged) == right, (path, place)
        except fb.errors.FileFormatError:
            refused += 1
    assert refused > 20, path
"""


@pytest.fixture
def newest(tmp_path):
    fb.load(SAMPLES / "gap_2.nc").save(tmp_path / "newest.nc")
    return tmp_path / "newest.nc"


def test_damage_anywhere_in_any_format(newest, tmp_path):
    paths = VERSION_1 / "regression.nc", SAMPLES / "gap_2.nc", newest
    command = [sys.executable, "-c", LOAD_DAMAGED, *map(str, paths)]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr


def test_an_empty_object_in_an_old_files_heap_never_reaches_hdf5(tmp_path, monkeypatch):
    content = bytearray((SAMPLES / "gap_2.nc").read_bytes())
    first = content.index(b"GCOL") + 16
    content[first : first + 16] = bytes(16)
    (tmp_path / "fit.nc").write_bytes(content)
    monkeypatch.setattr("h5py.File", lambda *_: pytest.fail("HDF5 would walk it for ever"))
    with pytest.raises(FileFormatError, match="heap of text is broken"):
        fb.load(tmp_path / "fit.nc")


def test_no_changed_byte_of_the_newest_format_reaches_hdf5(newest, monkeypatch):
    good = newest.read_bytes()
    monkeypatch.setattr("h5py.File", lambda *_: pytest.fail("HDF5 saw a damaged file"))
    for place in np.linspace(8, good.rindex(b"\nsha256 ") - 1, 200).astype(int):
        newest.write_bytes(good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :])
        with pytest.raises(FileFormatError, match="changed since it was saved"):
            fb.load(newest)
