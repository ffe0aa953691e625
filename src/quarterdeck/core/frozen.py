"""Quicker construction for the frozen dataclasses that every step makes.

A frozen dataclass sets each field by name through `object.__setattr__`, which took a fifth of a
hop. The slots' own setters take half as long.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, TypeVar

T = TypeVar("T")


def quick(cls: type[T]) -> type[T]:
    """Replace the `__init__` of a frozen, slotted dataclass with one that acts the same."""
    record: Any = cls
    usual, fields = record.__init__, dataclasses.fields(record)
    if hasattr(cls, "__post_init__") or any(f.kw_only or not f.init for f in fields):
        raise TypeError(f"{cls.__name__} is more than a plain record, so it cannot be `quick`.")
    defaults = dict(zip(reversed(fields), reversed(usual.__defaults__ or ()), strict=False))
    lines = [f"def __init__(self, {', '.join(f.name for f in fields)}):"]
    scope: dict[str, Any] = {}
    for field in fields:
        name = value = field.name
        scope[f"_set_{name}"] = vars(cls)[name].__set__
        if field.default_factory is not dataclasses.MISSING:
            scope[f"_unset_{name}"], scope[f"_make_{name}"] = defaults[field], field.default_factory
            value = f"_make_{name}() if {name} is _unset_{name} else {name}"
        lines.append(f"    _set_{name}(self, {value})")
    exec("\n".join(lines), scope)
    scope["__init__"].__defaults__ = usual.__defaults__
    record.__init__ = functools.update_wrapper(scope["__init__"], usual)
    return cls
