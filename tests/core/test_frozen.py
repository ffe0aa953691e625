import dataclasses
import inspect

import pytest

from quarterdeck.core.frozen import quick


def record(**more):
    fields = [("a", int), ("b", str, "x"), ("c", list, dataclasses.field(default_factory=list))]
    return dataclasses.make_dataclass("Record", fields, frozen=True, slots=True, **more)


def test_a_quick_record_acts_as_the_dataclass_does():
    made = quick(record())
    assert inspect.signature(made) == inspect.signature(record())
    assert dataclasses.astuple(made(1)) == (1, "x", [])
    assert made(1).c is not made(1).c
    assert dataclasses.replace(made(1, c=[2]), b="y") == made(1, "y", [2])
    with pytest.raises(dataclasses.FrozenInstanceError):
        made(1).a = 2
    with pytest.raises(TypeError, match="missing 1 required"):
        made()


def test_a_record_with_checks_of_its_own_is_refused():
    with pytest.raises(TypeError, match="more than a plain record"):
        quick(record(namespace={"__post_init__": lambda self: None}))
