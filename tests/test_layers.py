"""A package imports only from the lines below its own, and keeps its private names to itself."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import fairbayes as fb

ROOT = Path(fb.__file__).parent
LINES = [
    "__main__",
    "_cli _sklearn",
    "__init__ losses bounds datasets",
    "_plots",
    "_model",
    "_reporting _storage _meet",
    "_evaluation",
    "_fitted",
    "_sources",
    "_pymc",
    "_learning_rate _projection",
    "_sampling _certify _convex",
    "_kernels _audit",
    "_design _fairness",
    "_tables _report _losses _bounds",
    "_dask",
    "_base",
    "errors _version",
]
DEPTH = {name: depth for depth, names in enumerate(LINES) for name in names.split()}
SOURCE = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in ROOT.rglob("*.py")
}


def package(module):
    return module.split(".")[0]


def imports(source):
    """Each file with a file that it imports, anywhere in it, and the name that it takes."""
    for module, text in source.items():
        for node in ast.walk(ast.parse(text)):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            assert not getattr(node, "level", 0)
            start = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                top, *steps = [*start, *alias.name.split(".")]
                if top == "fairbayes":
                    files = [steps, [*steps, "__init__"], steps[:-1], [*steps[:-1], "__init__"]]
                    other = next(name for name in map(".".join, files) if name in source)
                    yield module, other, "" if other in map(".".join, files[:2]) else alias.name


def upward(source):
    return {
        (a, b)
        for a, b, _ in imports(source)
        if package(a) != package(b) and DEPTH[package(b)] <= DEPTH[package(a)]
    }


def loop(source):
    graph = TopologicalSorter()
    for a, b, _ in imports(source):
        graph.add(a, b)
    try:
        graph.prepare()
    except CycleError as error:
        return error.args[1]
    return []


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def borrowed(source):
    """The private names that a file uses, and that only other packages define."""
    owners, used = {}, []
    for module, text in source.items():
        for node in ast.walk(ast.parse(text)):
            name = getattr(node, "attr", getattr(node, "id", getattr(node, "name", None)))
            is_definition = isinstance(node, ast.FunctionDef | ast.ClassDef)
            if is_definition or isinstance(getattr(node, "ctx", None), ast.Store):
                owners.setdefault(name, set()).add(package(module))
            elif isinstance(node, ast.Attribute):
                used.append((module, name))
            elif isinstance(node, ast.Call) and getattr(node.func, "id", "").endswith("attr"):
                used += [(module, a.value) for a in node.args[1:2] if isinstance(a, ast.Constant)]
    found = {
        (module, name)
        for module, name in used
        if is_private(name) and package(module) not in owners.get(name, {package(module)})
    }
    return found | {
        (a, name) for a, b, name in imports(source) if is_private(name) and package(a) != package(b)
    }


def knowing_dask(source):
    """The files outside its package that use Dask. Others may name it only in text for users."""
    found = {a for a, b, _ in imports(source) if package(b) == "_dask"}
    for module, text in source.items():
        for node in ast.walk(ast.parse(text)):
            names = [getattr(node, key, None) for key in ("id", "attr", "name", "arg", "module")]
            if any(isinstance(name, str) and "dask" in name.lower() for name in names):
                found.add(module)
    return {module for module in found if package(module) != "_dask"} - {"_tables.table"}


def asking_kinds(source):
    """The files that test for a kind of notion, or outside the sources for a kind of fit."""
    kinds = {
        node.name: package(module)
        for module, text in source.items()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ClassDef)
        and node.bases
        and node.name.endswith(("Parity", "Odds", "Source", "Schema", "Design"))
    }
    return {
        (module, name.id)
        for module, text in source.items()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") in ("isinstance", "issubclass")
        for name in ast.walk(node.args[1])
        if getattr(name, "id", "") in kinds
        and (package(module) != "_sources" or kinds[name.id] == "_fairness")
    }


@pytest.mark.parametrize("faults", [upward, loop, borrowed, knowing_dask, asking_kinds])
def test_the_source_has_none(faults):
    assert not faults(SOURCE)


@pytest.mark.parametrize(
    ("faults", "module", "code"),
    [
        (upward, "_base.rows", "def f():\n    from fairbayes._model.fit import Fit"),
        (upward, "_kernels.gap", "import fairbayes._audit.given"),
        (loop, "_fitted.state", "def f():\n    from fairbayes._model import fit"),
        (knowing_dask, "_cli.fit", "import dask.dataframe"),
        (knowing_dask, "_cli.fit", "from fairbayes._dask import graphs"),
        (asking_kinds, "_cli.fit", "isinstance(notion, RateParity | Penalty)"),
        (asking_kinds, "_cli.fit", "isinstance(schema, ExternalSchema)"),
        (borrowed, "_cli.fit", "fit._state"),
        (borrowed, "_cli.fit", "getattr(loss, '_cost')"),
        (borrowed, "_cli.fit", "from fairbayes._model.model import _check_options"),
    ],
)
def test_a_fault_is_seen(faults, module, code):
    assert faults({**SOURCE, module: f"{SOURCE[module]}\n{code}"})


def test_a_class_name_has_one_meaning():
    classes = (node for text in SOURCE.values() for node in ast.walk(ast.parse(text)))
    names = Counter(node.name.lstrip("_") for node in classes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_folders_mirror_the_packages_and_use_no_benchmark():
    tests = Path(__file__).parent
    folders = {path.parent.relative_to(tests).parts[:1] for path in tests.rglob("test_*.py")}
    of_one_package = {name for (name,) in folders - {(), ("crossing",)}}
    assert of_one_package <= {name.lstrip("_") for name in DEPTH}
    for path in tests.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "benchmarks" not in ast.unparse(node), path


def test_the_import_loads_no_library():
    code = "import sys, fairbayes; print({'pandas', 'pymc', 'cvxpy', 'numba'} & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=ROOT.parent).strip() == b"set()"
    )


def test_every_public_name_resolves():
    assert all(getattr(fb, name) is not None for name in fb.__all__)
    with pytest.raises(AttributeError, match="Modle"):
        _ = fb.Modle
