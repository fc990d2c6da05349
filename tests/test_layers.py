"""A module imports only from its own layer and those beneath it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import fairbayes as fb

ROOT = Path(fb.__file__).parent
LAYERS = [
    "errors _atomic _version _checks _rows _compat _display _tables datasets",
    "losses bounds _notions _binding _blocks _kernels",
    "_constraints _projection _sampling _pymc _executors",
    "_audit _certify _rates _frontier",
    "_model",
    "_plots _report _cli _sklearn __main__ __init__",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
SAMPLING, PROJECTION = {"_sampling", "_pymc"}, {"_constraints", "_projection"}


def imports(path):
    """Each part of fairbayes that a file imports, and whether it does so at the top."""
    tree = ast.parse(path.read_text())
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        for name in names:
            if name.startswith("fairbayes."):
                yield name.split(".")[1], node in tree.body


def test_layers():
    edges = {
        (path.relative_to(ROOT).parts[0].removesuffix(".py"), other, at_top)
        for path in ROOT.rglob("*.py")
        for other, at_top in imports(path)
    }
    assert len(edges) > 50
    # Fit.report and Audit.report hand over to the report when they are called.
    upward = {
        (a, b) for a, b, at_top in edges if LEVEL[b] > LEVEL[a] and (at_top or b != "_report")
    }
    assert not upward
    crossing = {(a, b) for a, b, _ in edges if {a, b} & SAMPLING and {a, b} & PROJECTION}
    assert not crossing


def test_the_import_loads_no_library():
    code = "import sys, fairbayes; print({'pandas', 'pymc', 'cvxpy', 'numba'} & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=ROOT.parent).strip() == b"set()"
    )


def test_every_public_name_resolves():
    assert all(getattr(fb, name) is not None for name in fb.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Modle'"):
        _ = fb.Modle
