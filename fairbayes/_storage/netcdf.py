"""The netCDF file that holds a manifest and its arrays, under a seal."""

from __future__ import annotations

import hashlib
import io
import json
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from fairbayes._base.records import Arrays, require
from fairbayes._storage.migrations import FORMAT_VERSION, migrate
from fairbayes._version import __version__
from fairbayes.errors import FileFormatError

if TYPE_CHECKING:
    import h5py
    import xarray as xr

VERSION_KEY, MANIFEST_KEY, SEAL_KEY = "fairbayes_format", "fairbayes_manifest", "fairbayes_sha256"

# HDF5 ignores what follows its own data, so a digest of all those bytes ends the file.
_TRAILER = b"\nsha256 "
_HDF5 = b"\x89HDF\r\n\x1a\n"
# Deflate, shuffle and Fletcher-32 are built in; HDF5 would look for a plugin to run any other.
_FILTERS = (1, 2, 3)
# Deflate cannot shrink anything more than 1,032 times.
_MOST_COMPRESSION = 1100
# A global heap begins with its signature and size, and each object in it with its index and size.
_HEAP = re.compile(rb"GCOL\x01...(.{8})", re.DOTALL)
_HEAP_OBJECT = struct.Struct("<H6xQ")
_SEALED_AT_ONCE = 2**20  # values, since a learner's bytes grow eightfold as floats
_CHANGED = "its contents have changed since it was saved"


def seal(manifest: str, arrays: Arrays) -> str:
    """SHA-256 of the manifest and the arrays, so that damage never becomes a wrong number."""
    state = hashlib.sha256(manifest.encode("ascii"))
    for name in sorted(arrays):
        state.update(f"{name}:{','.join(map(str, arrays[name].shape))};".encode())
        values = np.ravel(arrays[name])
        for start in range(0, len(values), _SEALED_AT_ONCE):
            state.update(values[start : start + _SEALED_AT_ONCE].astype("<f8").tobytes())
    return state.hexdigest()


def arrays_of(groups: Mapping[str, xr.Dataset]) -> Arrays:
    return {
        f"{group}/{name}": values.to_numpy()
        for group, dataset in groups.items()
        for name, values in dataset.data_vars.items()
    }


def to_bytes(manifest: str, groups: Mapping[str, xr.Dataset]) -> bytes:
    """The whole file, built in memory: after a failed write to disk, HDF5 can crash Python."""
    import h5netcdf
    import xarray as xr

    image = io.BytesIO()
    with h5netcdf.File(image, "w") as root:
        root.attrs[VERSION_KEY] = FORMAT_VERSION
        root.attrs[MANIFEST_KEY] = manifest
        root.attrs[SEAL_KEY] = seal(manifest, arrays_of(groups))
        for name, dataset in groups.items():
            dataset.dump_to_store(xr.backends.H5NetCDFStore(root.create_group(name), mode="w"))
    content = image.getvalue()
    return content + _trailer(content)


def _trailer(content: bytes | memoryview) -> bytes:
    return _TRAILER + hashlib.sha256(content).hexdigest().encode("ascii")


def read_file(file: Path) -> tuple[dict[str, Any], Arrays]:
    """The manifest and the arrays as they were sealed, brought to the newest format."""
    import h5py

    content = _content(file)
    _check_trailer(content)
    _check_heaps(content)
    with h5py.File(io.BytesIO(content), "r") as root:
        version = _version(root, file)
        text = _text(root.attrs[MANIFEST_KEY])
        manifest = json.loads(text)  # Unlike msgspec, it reads NaN.
        arrays, budget = {}, _MOST_COMPRESSION * len(content)
        for name in msgspec.convert(manifest["arrays"], list[str]):
            arrays[name] = _read_array(root, name, budget)
            budget -= arrays[name].nbytes
        require(seal(text, arrays) == _text(root.attrs[SEAL_KEY]), _CHANGED)
    migrate(version, manifest, arrays)
    return manifest, arrays


def _content(file: Path) -> bytes:
    try:
        if file.exists() and not file.is_file():
            raise FileFormatError(f"{file} is not a regular file. Pass a file from Fit.save.")
        with file.open("rb") as stream:
            start = stream.read(len(_HDF5))
            if start == _HDF5:
                return start + stream.read()
    except OSError as error:
        raise FileFormatError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    what = "empty or truncated" if _HDF5.startswith(start) else "not a saved fairbayes fit"
    raise FileFormatError(f"{file} is {what}. Pass a file from Fit.save.")


def _check_trailer(content: bytes) -> None:
    """A file has none if it is of an earlier format, or if HDF5 has since written to it."""
    end = content.rfind(_TRAILER, -len(_trailer(b"")))
    if end >= 0:
        require(content[end:] == _trailer(memoryview(content)[:end]), _CHANGED)


def _check_heaps(content: bytes) -> None:
    """Raise unless the objects of each global heap, where HDF5 keeps text, fill it exactly.

    The file's other structures have checksums. This one has none, and the HDF5 library walks a
    damaged one for ever, deaf to Ctrl-C. It is in section III.E of HDF5's format specification.
    """
    for heap in _HEAP.finditer(content):
        place, end = heap.end(), heap.start() + int.from_bytes(heap[1], "little")
        if end > len(content):
            continue  # An array's values that look like a signature, or a size that HDF5 refuses.
        while place + _HEAP_OBJECT.size <= end:
            index, size = _HEAP_OBJECT.unpack_from(content, place)
            if index == 0:  # The free space, which comes last and counts its own header.
                require(place + size == end, "its heap of text is broken")
                place = end
            else:
                place += _HEAP_OBJECT.size + size + -size % 8
        require(place <= end, "its heap of text is broken")


def _text(value: object) -> str:
    return value.decode("ascii") if isinstance(value, bytes) else str(value)


def _version(root: h5py.File, file: Path) -> int:
    if VERSION_KEY not in root.attrs:
        raise FileFormatError(
            f"{file} is a netCDF file, but not a saved fairbayes fit. Pass a file from "
            "Fit.save, or open this one with arviz.from_netcdf."
        )
    version = int(np.asarray(root.attrs[VERSION_KEY]).item())
    if version > FORMAT_VERSION:
        raise FileFormatError(
            f"{file} has format version {version}, which is newer than fairbayes "
            f"{__version__} can read ({FORMAT_VERSION}). Upgrade fairbayes."
        )
    require(version >= 1, f"its format version is {version}")
    return version


def _read_array(root: h5py.File, name: str, budget: int) -> np.ndarray:
    """A numeric array that lies in this file: HDF5 can also point into other files."""
    import h5py

    node = root
    for step in name.split("/"):
        require(isinstance(node.get(step, getlink=True), h5py.HardLink), f"it lacks {name}")
        node = node[step]
    layout = node.id.get_create_plist()
    filters = [layout.get_filter(i)[0] for i in range(layout.get_nfilters())]
    plain = not node.is_virtual and not node.external and all(f in _FILTERS for f in filters)
    require(plain and node.dtype.kind in "biuf", f"{name} is not a plain array of numbers")
    require(node.nbytes <= budget, f"{name} claims more values than the file can hold")
    values = node[()]
    if "dtype" not in node.attrs:
        return values
    # xarray's mark on booleans, which netCDF lacks. The seal is the same without it.
    require(_text(node.attrs["dtype"]) == "bool", f"{name} has an unknown type")
    return values.astype(bool)
