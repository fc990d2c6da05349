"""The Reference shows everything that is public."""

import inspect

import pytest

import fairbayes as fb
from tests.interface import listed, members, shown_members


@pytest.mark.parametrize("module", ["", "errors", "losses", "bounds", "datasets"])
def test_every_public_name_is_in_the_reference(module):
    names = members(getattr(fb, module) if module else fb) - {"__version__"}
    assert {f"{module}.{name}".lstrip(".") for name in names} - set(listed()) == set()


@pytest.mark.parametrize("owner", ["Model", "Fit", "Audit", "ConvexSet", "Certificate"])
def test_every_public_member_is_in_the_reference(owner):
    kind = getattr(fb, owner)
    assert members(kind) - set(shown_members(kind)) == set()


def test_all_that_is_listed_has_a_docstring_of_its_own():
    assert [name for name, thing in listed().items() if not inspect.cleandoc(thing.__doc__)] == []
