"""The interface page names everything that is public."""

import re
from pathlib import Path

import pytest

import fairbayes as fb

PAGE = Path(__file__).parents[1] / "docs" / "interface.md"


@pytest.mark.parametrize(
    "owner", ["", "errors", "losses", "bounds", "Model", "Fit", "Audit", "ConvexSet"]
)
def test_every_public_name_is_on_the_page(owner):
    code = " ".join(re.findall(r"`([^`]+)`", PAGE.read_text(encoding="utf-8").replace("```", "")))
    thing = getattr(fb, owner) if owner else fb
    names = {name for name in getattr(thing, "__all__", dir(thing)) if not name.startswith("_")}
    assert names - set(re.findall(r"\w+", code)) == set()
