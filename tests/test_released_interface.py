"""Every call and command line that the release accepted is still accepted, with its meaning."""

import json

import pytest

from tests.interface import RECORD, flags, members, page_words, parameters, resolve, snapshot

RELEASED = json.loads(RECORD.read_text(encoding="utf-8"))
# Words in the Reference's code that belong to Python, to pandas or to the Adult table.
NOT_OURS = {"import", "fairbayes", "as", "fb", "attrs", "income", "_"}


def test_a_record_would_cover_all_that_the_reference_names():
    today = snapshot()
    covered = {name for names in today["members"].values() for name in names}
    covered |= {one[0] for signature in today["signatures"].values() for one in signature}
    assert page_words() - covered == NOT_OURS


@pytest.mark.parametrize("owner", RELEASED["members"])
def test_members(owner):
    assert set(RELEASED["members"][owner]) <= members(resolve(owner))


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_signature(name):
    old, new = RELEASED["signatures"][name], parameters(resolve(name))
    positional = [one for one in old if one[1] != "KEYWORD_ONLY"]
    assert new[: len(positional)] == positional
    assert all(one in new for one in old)
    assert all(one[2] is not None for one in new if one not in old)


@pytest.mark.parametrize("name", RELEASED["bases"])
def test_errors_and_notions_keep_their_bases(name):
    assert set(RELEASED["bases"][name]) <= {base.__name__ for base in resolve(name).__mro__}


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(command):
    old, new = RELEASED["flags"][command], flags(command)
    assert not [name for name in new if name not in old and new[name]["required"]]
    for name, was in old.items():
        now = new[name]
        assert (now["nargs"], now["default"]) == (was["nargs"], was["default"]), name
        assert now["required"] <= was["required"], name
        assert now["choices"] is None or set(was["choices"]) <= set(now["choices"]), name
