"""The state of a graph or a built team, and the deltas of it that the journal holds.

A delta has up to three parts, each by key: `set` replaces a value, `extend` adds to the end of a
list, tuple or string, and `within` is a delta of a dict.
"""

from __future__ import annotations

import copy
import dataclasses
import marshal
import operator
from collections import deque
from collections.abc import Container, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeAlias, cast

from pydantic import BaseModel

Delta: TypeAlias = dict[str, Any]
_Pairs: TypeAlias = dict[tuple[int, int], tuple[Any, Any]]

_ATOMS = frozenset({str, int, float, bool, type(None), bytes, Decimal, datetime})
_MISSING: Any = object()
_SHORT = 32  # items or characters
_DEEP = 8  # levels of dicts, below which a change replaces the whole: a dict may hold itself


class State:
    """Values that only `apply` changes, whatever functions do to the copy that they are lent.

    The copy is kept from one function to the next, and made again only where it was changed:
    comparing costs far less than copying. With `records`, models and dataclasses are copied too.
    """

    __slots__ = ("_lent", "_records", "_texts", "values")

    def __init__(self, values: Mapping[Any, Any], records: bool = False) -> None:
        self._records = records
        self.values = {key: self.copy_of(value) for key, value in values.items()}
        self._lent: dict[Any, Any] = {}
        # The lists that hold only text, for which plain equality is enough.
        self._texts = {key for key, value in self.values.items() if _is_texts(value)}

    def lend(self) -> dict[Any, Any]:
        lent = self._lent
        out = dict(self.values)
        for key, value in out.items():
            if type(value) not in _ATOMS:
                if key not in lent or not same(lent[key], value, key in self._texts):
                    lent[key] = self.copy_of(value)
                out[key] = lent[key]
        return out

    def changes(self, updates: Mapping[Any, Any]) -> Delta:
        return _changes(self.values, updates, self._texts)

    def apply(self, delta: Delta) -> None:
        if "set" in delta:
            for key, value in delta["set"].items():
                is_atom = type(value) in _ATOMS
                self.values[key] = value if is_atom else self.copy_of(value)
                self._lent.pop(key, None)
                (self._texts.add if not is_atom and _is_texts(value) else self._texts.discard)(key)
            if len(delta) == 1:
                return
        for part in ("extend", "within"):
            for key, change in delta[part].items() if part in delta else ():
                if not _is_texts(change):
                    self._texts.discard(key)
                for side in (self.values, self._lent):
                    if key in side:
                        self._change(side, key, part, change)

    def copy_of(self, value: Any) -> Any:
        try:
            return _copy(value, self._records, {})
        except RecursionError:  # it is nested a thousand deep
            return value

    def _change(self, side: dict[Any, Any], key: Any, part: str, change: Any) -> None:
        try:
            side[key] = _changed(side[key], part, self.copy_of(change))
        except (KeyError, TypeError):
            if side is self.values:
                raise
            del side[key]  # a function has altered its copy beyond what the delta fits


def updated(values: Mapping[Any, Any], delta: Delta) -> dict[Any, Any]:
    """The new value of each key that the delta changes."""
    new = dict(delta.get("set", ()))
    for part in ("extend", "within"):
        for key, change in delta.get(part, {}).items():
            new[key] = _changed(values[key], part, change)
    return new


def _changed(value: Any, part: str, change: Any) -> Any:
    return value + change if part == "extend" else {**value, **updated(value, change)}


def _changes(
    old: Mapping[Any, Any], updates: Mapping[Any, Any], texts: Container[Any] = (), depth: int = 0
) -> Delta:
    delta: Delta = {}
    for key, new in updates.items():
        was = old.get(key, _MISSING)
        kind = type(new)
        if new is was or same(new, was, key in texts):
            continue
        part = "set"
        change = new
        if kind is type(was) and kind in (str, list, tuple, dict) and 0 < len(was) <= len(new):
            if kind is dict:
                if depth < _DEEP and same(list(new)[: len(was)], list(was)):
                    part = "within"
                    change = _changes(was, new, depth=depth + 1)
            elif (kind is not str or len(was) > _SHORT) and same(
                new[: len(was)], was, key in texts
            ):
                part = "extend"
                change = new[len(was) :]
        delta.setdefault(part, {})[key] = change
    return delta


def same(one: Any, other: Any, texts: bool = False, met: _Pairs | None = None) -> bool:
    """Equality that tells 1 from True and 1.0 from 1.00. `texts` says `other` is a list of text."""
    kind = type(one)
    if one is other or kind is not type(other):
        return one is other
    if kind is str or kind is int:
        return bool(one == other)
    try:
        if kind in (list, tuple, dict):
            if len(one) != len(other):
                return False
            if len(one) <= _SHORT:
                return _same_items(one, other, met)
        if (one == other) is not True:
            return False
        return texts or _same_though_equal(one, other, met)
    except Exception:  # arrays have no one answer, and a long container may hold itself
        return False


def _same_items(one: Any, other: Any, met: _Pairs | None) -> bool:
    """A pair that is met again has been compared, or is being: containers may be shared."""
    if met is not None:
        if (id(one), id(other)) in met:
            return True
        met[id(one), id(other)] = one, other
    if isinstance(one, dict):
        if not (all(map(operator.is_, one, other)) or all(map(same, one, other))):
            return False
        one = one.values()
        other = other.values()
    for ours, theirs in zip(one, other, strict=False):
        if ours is not theirs:
            met = {} if met is None else met
            if not same(ours, theirs, False, met):
                return False
    return True


def _same_though_equal(one: Any, other: Any, met: _Pairs | None) -> bool:
    if isinstance(one, float | Decimal | datetime):
        return str(one) == str(other)
    if isinstance(one, list | tuple | dict | deque):
        if not isinstance(one, dict) and all(map(operator.is_, one, other)):
            return True
        try:  # far faster than a walk; version 2 does not record which objects are shared
            return marshal.dumps(cast(Any, one), 2) == marshal.dumps(other, 2)
        except ValueError:
            return _same_items(one, other, met)
    if isinstance(one, set | frozenset):
        twins = {item: item for item in other}
        return all(same(item, twins[item]) for item in one)
    if isinstance(one, BaseModel):
        return all(same(value, vars(other)[name]) for name, value in vars(one).items())
    fields = dataclasses.fields(one) if dataclasses.is_dataclass(one) else ()
    return all(same(getattr(one, field.name), getattr(other, field.name)) for field in fields)


def _is_texts(value: Any) -> bool:
    """Whether this is a list of text, or of dicts of text such as chat messages."""
    if type(value) is not list:
        return False
    kinds = set(map(type, value))
    if kinds == {dict}:
        kinds = {type(part) for item in value for pair in item.items() for part in pair}
    return kinds <= {str, type(None)}


def _copy(value: Any, records: bool, copies: dict[int, Any]) -> Any:
    """A copy of the containers, in which what was shared is shared. Any other object is as is."""
    kind = type(value)
    if kind in _ATOMS:
        return value
    if id(value) in copies:
        return copies[id(value)]
    if kind is tuple:
        made: Any = tuple([_copy(item, records, copies) for item in value])
        return copies.setdefault(id(value), made)
    is_model = records and isinstance(value, BaseModel)
    if kind in (list, dict, set, bytearray, deque):
        made = copies[id(value)] = value.copy()
    elif is_model or (kind.__module__ == "collections" and isinstance(value, dict)):
        made = copies[id(value)] = copy.copy(value)
    else:
        return copy.deepcopy(value) if records and dataclasses.is_dataclass(value) else value
    if kind not in (set, bytearray):
        held, into = (vars(value), vars(made)) if is_model else (value, made)
        for place, item in held.items() if isinstance(held, dict) else enumerate(held):
            if type(item) not in _ATOMS:
                into[place] = _copy(item, records, copies)
    return made
