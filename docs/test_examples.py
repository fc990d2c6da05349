"""The examples of the README and the pages run, and print what the pages show.

They are slow and need Bambi, so they stand outside tests/. Run them with `pytest -n 2 docs`.
"""

import io
import re
import shlex
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pytest

from fairbayes._cli import main

DOCS = Path(__file__).parent
README = DOCS.parent / "README.md"
# These install or check the project. .ci/run does the like itself, and runs the demo from a wheel.
SETTING_UP = ("pip install", "pytest", ".ci/run", "sphinx-build", "fairbayes demo")


def blocks(page: Path) -> list[tuple[str, str]]:
    """The language and the text of each fenced block but MyST's directives."""
    found = re.findall(r"^ *```(\S*)[^\n]*\n(.*?)^ *```$", page.read_text("utf-8"), re.S | re.M)
    return [(language, text) for language, text in found if not language.startswith("{")]


def run_command(line: str) -> None:
    if line.startswith(SETTING_UP):
        return
    if study := re.search(r"python -m (benchmarks[\w.]*)", line):
        assert find_spec(study[1]), line
        return
    program, *arguments = shlex.split(line, comments=True)
    assert program == "fairbayes", line
    expected = re.search(r"# exit status (\d+)$", line)
    with redirect_stderr(io.StringIO()) as errors:
        status = main(arguments)
    assert status == (int(expected[1]) if expected else 0), errors.getvalue()
    assert expected or "warning:" not in errors.getvalue(), errors.getvalue()


def run_block(language: str, text: str, names: dict[str, Any]) -> str:
    """What the block prints."""
    with redirect_stdout(io.StringIO()) as printed:
        if language == "python":
            exec(text, names)
        else:
            assert language == "sh", f"A block in {language!r} cannot be run."
            for line in text.replace("\\\n", "").splitlines():
                run_command(line)
    plt.close("all")
    return printed.getvalue()


def without_numbers(text: str) -> list[str]:
    """The words of an output. Its digits may differ between machines."""
    return re.sub(r"-?\d+(\.\d+)?", "0", text).split()


@pytest.fixture(autouse=True)
def empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")


def test_the_readme() -> None:
    names: dict[str, Any] = {}
    printed = "".join(run_block(*block, names) for block in blocks(README))
    assert names["fit"].audit(rule="vote").verdict(names["policy"]) == "violated"
    assert "16,281 validation rows show" in printed
    page = Path("report.html").read_text("utf-8")
    assert "<h1>The tolerance is met</h1>" in page and "Female" in page


@pytest.mark.parametrize(
    "page",
    [page for page in sorted(DOCS.rglob("*.md")) if blocks(page)],
    ids=lambda page: page.relative_to(DOCS).as_posix(),
)
def test_a_page(page: Path) -> None:
    names: dict[str, Any] = {"__name__": "__main__"}
    printed = ""
    for language, text in blocks(page):
        if language == "text":
            assert without_numbers(text) == without_numbers(printed), printed
        else:
            printed = run_block(language, text, names)
