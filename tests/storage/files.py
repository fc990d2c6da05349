"""The sample files. Every later release must read them as they are: never write them again.

Those of format 1 were written under PyMC 5 and 6. Those named ``*_2.nc`` and ``*_3.nc`` are fits of
``TRAIN``, and their expected results are what each fit gave before it was saved.
"""

import json
from pathlib import Path

import h5py
import pandas as pd

from fairbayes._storage.netcdf import seal

SAMPLES = Path(__file__).with_name("samples")
VERSION_1, VERSION_2 = (Path(__file__).parents[1] / "model" / f"version_{n}" for n in (1, 2))
_ROWS = pd.read_csv(SAMPLES / "rows.csv").assign(h=lambda rows: rows.index % 2)
_ROWS = _ROWS.assign(id=_ROWS.index // 2, w=1 + _ROWS["h"])
TRAIN, VALIDATION = _ROWS[:400], _ROWS[400:]


def rewrite(path, change):
    """Edit the manifest and seal it again, so that only the checks of its content remain."""
    with h5py.File(path, "r+") as file:
        stored = json.loads(file.attrs["fairbayes_manifest"])
        change(stored)
        file.attrs["fairbayes_manifest"] = text = json.dumps(stored)
        file.attrs["fairbayes_sha256"] = seal(text, {a: file[a][()] for a in stored["arrays"]})
