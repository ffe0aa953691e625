"""Hashes of code and settings that are the same in every process.

Each starts with `VERSION`. Raise that with any change that gives unchanged user code another hash,
such as a new attribute of a team, so that older results read as "cannot tell" and not as changed.
"""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from pydantic import BaseModel

from quarterdeck.core.model import Model
from quarterdeck.kernel.homes import Naming
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, fingerprint

VERSION = 2

_SCALARS = (str, bytes, int, float, Decimal, date, timedelta, Enum, type(None))
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def digest(*values: object) -> str:
    """A function counts with its source, and the functions and constants that it names."""
    return _versioned(_Describer(in_our_team=False).describe(values))


def digest_of_members(value: object) -> str:
    """A team or runner: its class, and what it was built with."""
    describer = _Describer(in_our_team=any(map(_is_ours, type(value).__mro__)))
    return _versioned(describer.describe((type(value), getattr(value, "__dict__", {}))))


def _versioned(description: Json) -> str:
    return f"{VERSION}:{fingerprint(description)[:16]}"


def hold_the_same(a: object, b: object) -> bool:
    """Whether two functions close over, or are bound to, the same or equal objects."""
    try:
        return a is b or list(_held(a, set())) == list(_held(b, set()))
    except (ValueError, TypeError):  # an empty cell, or arrays, whose equality is no one answer
        return False


def _held(value: object, seen: set[int]) -> Iterator[object]:
    parts: Iterable[object]
    if isinstance(value, FunctionType):
        if id(value) in seen:
            return
        seen.add(id(value))
        parts = [
            *(cell.cell_contents for cell in value.__closure__ or ()),
            *(value.__defaults__ or ()),
        ]
    elif isinstance(value, MethodType):
        parts = (value.__func__, value.__self__)
    elif isinstance(value, partial):
        parts = (value.func, *value.args, *value.keywords.values())
    else:
        yield value
        return
    for part in parts:
        yield from _held(part, seen)


class _Describer:
    """What one of our teams holds, such as a graph's nodes, counts by its attributes.

    Any other object of ours, such as a runtime that a tool names, holds state, and counts by class.
    """

    def __init__(self, *, in_our_team: bool) -> None:
        self._in_our_team = in_our_team
        self._open: dict[int, object] = {}
        self._package = ""

    def describe(self, value: Any) -> Json:
        if isinstance(value, _SCALARS):
            return repr(value)
        if isinstance(value, type):
            return _source(value) if self._is_users(value) else value.__qualname__
        if isinstance(value, Tool | Model) or hasattr(value, "lead"):
            return str(getattr(value, "name", ""))  # each has a hash of its own
        if isinstance(value, Naming):
            return ""  # where a team is built does not change what it does
        if id(value) in self._open:
            return "seen"
        self._open[id(value)] = value
        try:
            return self._parts(value)
        finally:
            if not isinstance(value, FunctionType):
                del self._open[id(value)]

    def _parts(self, value: Any) -> Json:
        if isinstance(value, FunctionType | MethodType | partial):
            return self._code(value)
        if isinstance(value, Mapping):
            return {str(self.describe(key)): self.describe(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(fingerprint(self.describe(item)) for item in value)
        kind: Any = type(value)
        if isinstance(value, BaseModel):
            return self.describe((kind, dict(value)))
        if dataclasses.is_dataclass(value) and kind.__dataclass_params__.frozen:
            held = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
            return self.describe(held if _is_ours(kind) else (kind, held))
        if self._in_our_team and _is_ours(kind):
            names = getattr(value, "__dict__", None) or getattr(kind, "__slots__", ())
            return self.describe({name: getattr(value, name, None) for name in names})
        if hasattr(value, "__wrapped__"):
            return self.describe(value.__wrapped__)
        return self.describe(kind)  # what else it holds is state, which changes as it is used

    def _code(self, code: FunctionType | MethodType | partial[Any]) -> Json:
        was_in_our_team = self._in_our_team
        self._in_our_team = False
        if isinstance(code, MethodType):
            description = self.describe((code.__func__, code.__self__))
        elif isinstance(code, partial):
            description = self.describe((code.func, code.args, code.keywords))
        else:
            description = self._function(code)
        self._in_our_team = was_in_our_team
        return description

    def _function(self, fn: FunctionType) -> Json:
        if self._package and not self._is_users(fn):
            return fn.__qualname__
        outer = self._package
        self._package = outer or _package_of(fn)
        named = {n: fn.__globals__[n] for n in _names(fn.__code__) if n in fn.__globals__}
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                named[name] = cell.cell_contents
        constants = {
            name: value
            for name, value in sorted(named.items())
            if name.isupper() or not isinstance(value, list | dict | set)
        }
        parts = self.describe((fn.__defaults__, fn.__kwdefaults__, constants))
        self._package = outer
        return [_source(fn.__code__), parts]

    def _is_users(self, value: Any) -> bool:
        """Libraries are left out: the manifest's environment speaks for them."""
        package = _package_of(value)
        if package == "quarterdeck":
            return not _is_ours(value)
        try:
            return package == self._package or not inspect.getfile(value).startswith(_LIBRARIES)
        except (TypeError, OSError):
            return package != "builtins"


def _is_ours(code: Any) -> bool:
    """Whether a class or function is the library's. A bundled suite counts as a user's code."""
    is_bundled = str(code.__module__).startswith("quarterdeck.suites.")
    return _package_of(code) == "quarterdeck" and not is_bundled


def _package_of(code: Any) -> str:
    return str(code.__module__).partition(".")[0]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@lru_cache(maxsize=1024)
def _source(value: CodeType | type) -> str:
    try:
        return inspect.getsource(value)
    except (OSError, TypeError, SyntaxError):  # typed at a prompt, or made by exec
        if isinstance(value, CodeType):
            return _compiled(value)
        methods = (each for each in vars(value).values() if isinstance(each, FunctionType))
        return value.__qualname__ + "".join(_compiled(method.__code__) for method in methods)


def _compiled(code: CodeType) -> str:
    constants = (_compiled(c) if isinstance(c, CodeType) else digest(c) for c in code.co_consts)
    return f"{code.co_code.hex()} {code.co_names} {' '.join(constants)}"
