"""Every call and command line that the release accepted is still accepted, with its meaning."""

import argparse
import inspect
import json
from pathlib import Path

import pytest

import fairbayes as fb
from fairbayes._cli.parser import build_parser

RELEASED = json.loads(Path(__file__).with_name("released_interface.json").read_text("utf-8"))


def resolve(name):
    thing = fb
    for step in name.split("."):
        thing = getattr(thing, step)
    return thing


def parameters(function):
    """Each parameter's name, kind and default, which is None if it has none."""
    return [
        [one.name, one.kind.name, None if one.default is one.empty else repr(one.default)]
        for one in inspect.signature(function).parameters.values()
    ]


def flags(command):
    [commands] = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        name: {
            "required": action.required,
            "nargs": action.nargs,
            "default": repr(action.default),
            "choices": None if action.choices is None else list(action.choices),
        }
        for action in commands.choices[command]._actions
        for name in action.option_strings or [action.dest]
    }


@pytest.mark.parametrize("owner", RELEASED["members"])
def test_members(owner):
    thing = resolve(owner) if owner else fb
    present = {*dir(thing), *getattr(thing, "__dataclass_fields__", ())}
    assert set(RELEASED["members"][owner]) <= present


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
