"""A program written against a release keeps working: its names, arguments and defaults stay."""

import inspect
import json
from operator import attrgetter
from pathlib import Path

import pytest

import coldpac_utils as cp

# Each released name, with its parameters as [name, kind, default], or null if it is not called.
PINNED = json.loads(Path(__file__).with_name("interface.json").read_text())


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


@pytest.mark.parametrize("name", PINNED)
def test_a_released_name_takes_the_released_arguments(name):
    owner, _, last = name.rpartition(".")
    holder = attrgetter(owner)(cp) if owner else cp
    if PINNED[name] is None:
        assert hasattr(holder, last) or last in inspect.get_annotations(holder)
        return
    present = parameters(getattr(holder, last))
    assert [p for p in present if p in PINNED[name]] == PINNED[name]
    for added in (p for p in present if p not in PINNED[name]):
        assert added[1] == "KEYWORD_ONLY" and added[2] is not None
