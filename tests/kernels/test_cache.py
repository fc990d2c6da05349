"""A kernel runs whatever has become of its cache. This also pins what we assume of Numba."""

import errno
import gc
import importlib
import os
import sys

import numba
import pytest
from numba.core.errors import TypingError

SOURCE = """
from fairbayes._kernels.jit import kernel, part

@part
def _shifted(x):
    return x + 1234567

@kernel
def shifted(x):
    return _shifted(x)
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Gives the kernel as a new process would find it: with nothing but the cache on disk."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "shifting.py").write_text(SOURCE)
    yield lambda: importlib.reload(importlib.import_module("shifting")).shifted
    del sys.modules["shifting"]


def is_loaded(kernel):
    """Whether it came from the cache. It must be right either way."""
    assert kernel(1) == 1234568
    return bool(kernel.stats.cache_hits)


def fill_the_disk(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)


def other_constant(data):
    ours, other = (number.to_bytes(4, "little") for number in (1234567, 7654321))
    return data.replace(ours, other) if ours in data else data[:-999] + bytes(900) + data[-99:]


def test_a_kernel_is_compiled_once(fresh):
    assert [is_loaded(fresh()) for _ in range(2)] == [False, True]


def test_a_full_disk_only_loses_the_cache(fresh, monkeypatch):
    fill_the_disk(monkeypatch)
    assert [is_loaded(fresh()) for _ in range(2)] == [False, False]


@pytest.mark.parametrize(
    ("ending", "damage"),
    [
        ("nbi", lambda data: b""),
        ("nbi", lambda data: data[:-20]),
        ("nbc", lambda data: data[: len(data) // 2]),
        ("nbc", lambda data: bytes(len(data))),
        ("nbc", other_constant),
    ],
)
@pytest.mark.parametrize("is_full", [False, True])
def test_a_damaged_file_is_replaced(fresh, tmp_path, monkeypatch, ending, damage, is_full):
    fresh()(1)
    [path] = tmp_path.rglob(f"*.{ending}")
    path.write_bytes(damage(path.read_bytes()))
    if is_full:
        fill_the_disk(monkeypatch)
    assert [is_loaded(fresh()) for _ in range(2)] == [False, not is_full]


def test_the_code_for_other_types_is_not_taken(fresh, tmp_path):
    kernel = fresh()
    kernel(1), kernel(0.5)
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert fresh()(0.5) == 1234567.5


def test_a_part_is_left_for_its_caller_to_assemble(fresh):
    fresh()(1)
    [compiled] = sys.modules["shifting"]._shifted.overloads.values()
    assert "define available_externally" in compiled.library.get_llvm_str()


def test_garbage_is_collected_again_after_a_failed_compilation(fresh):
    with pytest.raises(TypingError):
        fresh()("text")
    assert gc.isenabled()
