"""The docstrings' examples run, and the manual's links lead somewhere.

The slower examples of the README and the pages are run by docs/test_examples.py.
"""

import ast
import doctest
import importlib
import re
from pathlib import Path

import pytest

import fairbayes as fb
from fairbayes._cli import demo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "fairbayes").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def statements(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [ast.unparse(one) for one in ast.parse("".join(blocks)).body]


def test_the_readme_the_start_page_and_the_demo_have_one_job():
    job = statements(ROOT / "README.md")
    assert [one for one in statements(ROOT / "docs" / "start.md") if one in job] == job
    names = {"fb": fb}
    exec("\n".join(one for one in job if one.startswith(("formula =", "policy ="))), names)
    assert (names["formula"], names["policy"]) == (demo.FORMULA, demo.POLICY)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(importlib.import_module(name.removesuffix(".__init__")))
    assert tried and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links(page):
    broken = []
    for file, anchor in re.findall(
        r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / file if file else page
        if not target.exists():
            broken.append(file)
        elif anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            if anchor not in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]:
                broken.append(f"{file}#{anchor}")
    assert not broken
