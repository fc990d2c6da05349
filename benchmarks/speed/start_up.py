"""The import, compilation, and the demo, each in new processes."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.speed._runs import row

_FIRST_FIT = (
    "import fairbayes as fb; fb.Model('y ~ x', {'x': range(60), 'y': [0, 1, 1] * 20}, "
    "sensitive=None, loss='zero_one').sample(random_seed=0, progressbar=False)"
)
# Without stored bytecode, an import's time would be mostly the parsing of its source.
_ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}


def _timed(*arguments: str, **options: object) -> float:
    options, began = {"env": _ENVIRONMENT, **options}, time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)
    return time.perf_counter() - began


def run(quick: bool = False) -> list[dict]:
    mine, theirs, usable = (
        float(np.median([_timed("-c", code) for _ in range(5)]))
        for code in ("import fairbayes", "import pandas", "from fairbayes import audit")
    )
    rows = [
        row(
            "import fairbayes",
            "import pandas",
            f"{mine:.2f} s",
            f"{theirs:.2f} s",
            theirs / mine,
            note=f"Names load on first use: with `fb.audit` it takes {usable:.2f} s",
        )
    ]
    if quick:
        return rows
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": {**_ENVIRONMENT, "NUMBA_CACHE_DIR": folder}}
        first, second = (_timed("-m", "fairbayes", "demo", **options) for _ in range(2))
        small = _timed("-c", _FIRST_FIT, **options)
    note = (
        f"The difference, {first - second:.0f} s, is compilation, which is cached and is left out "
        f"of every other row. A new process then makes a small fit in {small:.1f} s"
    )
    times = f"{second:.0f} s", f"{first:.0f} s"
    return [
        *rows,
        row("`fairbayes demo`, second run", "first run", *times, first / second, note=note),
    ]
