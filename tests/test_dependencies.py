"""Every library that the source imports is declared, and does not just come with another."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import fairbayes as fb

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
PROJECT = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
USERS_EXTRAS = ("files", "sklearn", "reasons", "dask", "bambi")
STANDARD = sys.stdlib_module_names | {"compression"}  # which Python has from 3.14
DISTRIBUTIONS = packages_distributions()


def name_of(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def imported(node):
    """The top-level modules that running the code can import."""
    if isinstance(node, ast.Import):
        yield from (alias.name.partition(".")[0] for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield node.module.partition(".")[0]
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield from imported(child)


def undeclared(code):
    extras = [line for extra in USERS_EXTRAS for line in PROJECT["optional-dependencies"][extra]]
    declared = {name_of(line) for line in [*PROJECT["dependencies"], *extras]}
    modules = set(imported(ast.parse(code))) - STANDARD - {"fairbayes"}
    return {
        module
        for module in modules
        if declared.isdisjoint(map(name_of, DISTRIBUTIONS.get(module, [module])))
    }


def test_every_imported_library_is_declared():
    faults = {
        str(path): found
        for path in Path(fb.__file__).parent.rglob("*.py")
        if (found := undeclared(path.read_text(encoding="utf-8")))
    }
    assert not faults


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def f():\n    from markupsafe import Markup", {"markupsafe"}),
        ("import sklearn.base, hypothesis.strategies, json", {"hypothesis"}),
        ("if TYPE_CHECKING:\n    import polars\nelse:\n    import pytest", {"pytest"}),
    ],
)
def test_an_undeclared_library_is_seen(code, expected):
    assert undeclared(code) == expected
