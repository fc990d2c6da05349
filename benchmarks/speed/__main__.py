"""Measure every speed figure beside its peer, and write the tables of docs/performance.md.

Run it on an idle machine. Naming some parts measures those alone and keeps the others' rows.
A part and its peers are always measured in one run, and each part records its machine.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import platform
import re
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from string import ascii_uppercase

COMPARED = (
    *(
        "zero_one",
        "logistic",
        "tall",
        "group_effects",
        "workflow",
        "projection",
        "frontier",
        "meet",
    ),
    *("audit", "scores", "calibration", "limits", "start_up", "reading"),
)
TABLED = ("growth", "reach")  # each has a table of its own
PARTS = COMPARED + TABLED
RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[2] / "docs" / "performance.md"


def hardware() -> str:
    cpu, info = platform.processor(), Path("/proc/cpuinfo")
    if info.exists() and (found := re.search(r"model name\s*: (.*)", info.read_text())):
        cpu = found[1]
    libraries = []
    for name in ("pymc", "nutpie", "numba", "cvxpy", "fairlearn"):
        try:
            libraries.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            libraries.append(f"no {name}")
    software = ", ".join([f"Python {platform.python_version()}", *libraries])
    return f"{cpu}, {os.cpu_count()} cores; {software}."


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def render(results: dict) -> dict[str, str]:
    machines = results["machines"]
    letters = dict(zip(dict.fromkeys(machines.values()), ascii_uppercase, strict=False))
    rows, notes = [], []
    for part, row in ((name, row) for name in COMPARED for row in results.get(name, [])):
        ratio = row["ratio"]
        shown = "" if math.isnan(ratio) else f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2f}"
        job = row["job"][0].upper() + row["job"][1:] if row["job"].startswith("a ") else row["job"]
        figures = row["ours"], row["peer"], row["theirs"], shown
        rows.append([str(len(rows) + 1), job, *figures, letters[machines[part]]])
        notes.append(
            f"{len(rows)}. {row['note'][0].upper()}{row['note'][1:].rstrip('.')}.".replace(
                "Fairbayes", "fairbayes"
            )
        )
    header = ["", "job", "fairbayes", "compared with", "its figure", "times faster", "machine"]
    key = "\n".join(f"- Machine {letter}: {machine}" for machine, letter in letters.items())
    if is_one := len(letters) == 1:
        key = f"Measured on {next(iter(letters))}"
        header, rows = header[:-1], [row[:-1] for row in rows]
    blocks = {"speed": "\n\n".join([key, table(header, rows), "\n".join(notes)])}
    for part in TABLED:
        if own := results.get(part):
            cells = table(list(own[0]), [list(row.values()) for row in own])
            blocks[part] = cells if is_one else f"{cells}\n\nOn machine {letters[machines[part]]}."
    return blocks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="a small trial that writes nothing")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    results = {"machines": {}}
    if arguments.parts and not arguments.quick and RESULTS.exists():
        results = json.loads(RESULTS.read_text())
    for part in arguments.parts or PARTS:
        results[part] = import_module(f"benchmarks.speed.{part}").run(arguments.quick)
        results["machines"][part] = hardware()
        if not arguments.quick:
            RESULTS.write_text(
                json.dumps(results, indent=1, default=lambda value: value.item()) + "\n"
            )
    for name, text in render(results).items():
        print(text, end="\n\n")
        if not arguments.quick:
            before, _, after = PAGE.read_text("utf-8").split(f"<!-- {name} -->")
            PAGE.write_text(f"{before}<!-- {name} -->\n{text}\n<!-- {name} -->{after}", "utf-8")


if __name__ == "__main__":
    main()
