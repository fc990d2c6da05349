"""Execute the notebooks.

python notebooks/run.py --quick            # all of them, at a reduced size
python notebooks/run.py --save quick_start # one, at full size, storing its outputs
"""

from __future__ import annotations

import argparse
import os
import sys
import sysconfig
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import nbformat
from ipykernel.kernelspec import write_kernel_spec
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from traitlets.config import Config

HERE = Path(__file__).resolve().parent
KERNEL = "fairbayes-notebooks"
# Bambi does not install beside PyMC 5. There the cells with this tag are passed over.
SKIPPED_TAG = "skip-execution" if find_spec("bambi") else "bambi"


def execute(path: Path) -> nbformat.NotebookNode:
    """Run a notebook with this interpreter, in a scratch folder that takes the files it writes."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as scratch:
        write_kernel_spec(Path(scratch, "kernels", KERNEL))
        # The user's own backend would take the figures out of the notebook.
        environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
        os.environ["JUPYTER_PATH"] = scratch
        # A local socket, where there are such, keeps the kernel off the network.
        local = {"transport": "ipc", "ip": str(Path(scratch, "kernel"))}
        client = NotebookClient(
            notebook,
            config=Config({"KernelManager": local if os.name == "posix" else {}}),
            kernel_name=KERNEL,
            timeout=3600,
            record_timing=False,
            coalesce_streams=True,
            skip_cells_with_tag=SKIPPED_TAG,
        )
        client.execute(cwd=scratch, env=environment)
    # Another library's warning stays, with its file named from the package down.
    for output in (one for cell in notebook.cells for one in cell.get("outputs", ())):
        if "text" in output:
            output["text"] = output["text"].replace(sysconfig.get_path("purelib") + os.sep, "")
    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python"},
    }
    return notebook


def local_paths(notebook: nbformat.NotebookNode) -> list[str]:
    """The printed lines that hold a path of this machine, as a warning's first line does."""
    roots = (sys.prefix, str(HERE.parent), tempfile.gettempdir() + os.sep)
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    lines = (line for output in outputs for line in output.get("text", "").splitlines())
    return [line for line in lines if any(root in line for root in roots)]


def main() -> int:
    parser = argparse.ArgumentParser(description="Execute the notebooks.")
    parser.add_argument("names", nargs="*", help="notebooks, by name or path (default: all)")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true", help="run at a reduced size")
    size.add_argument("--save", action="store_true", help="run at full size and store the outputs")
    options = parser.parse_args()
    paths = [HERE / f"{Path(name).stem}.ipynb" for name in options.names]
    for path in paths:
        if not path.exists():
            parser.error(f"there is no notebook {path.name}")
    if options.save and SKIPPED_TAG == "bambi":
        parser.error("--save runs every cell, so it needs Bambi, on Python 3.12 or later")
    if options.quick:
        os.environ["FAIRBAYES_QUICK"] = "1"
    if options.save:
        os.environ.pop("FAIRBAYES_QUICK", None)

    failures = 0
    for path in paths or sorted(HERE.glob("*.ipynb")):
        start = time.perf_counter()
        try:
            notebook = execute(path)
        except CellExecutionError as error:
            print(f"{path.name}: failed\n{error}", file=sys.stderr)
            failures += 1
            continue
        if options.save and (lines := local_paths(notebook)):
            print(f"{path.name}: not saved, since it prints a path\n{lines[0]}", file=sys.stderr)
            failures += 1
            continue
        if options.save:
            nbformat.write(notebook, path)
        print(f"{path.name}: {time.perf_counter() - start:.0f} s", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
