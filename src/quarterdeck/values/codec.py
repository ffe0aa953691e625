"""Python values to plain JSON and back.

A value that JSON lacks becomes `{"$": tag, "v": ...}`, from a closed set of tags. A user's dict
that has a "$" key is itself wrapped, so stored data can never pose as a tag. Models and
dataclasses become dicts; only a type that the running code declares turns them back.
"""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import json
import math
import re
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import (
    PydanticSerializationError,
    SchemaSerializer,
    core_schema,
    from_json,
    to_jsonable_python,
)

from quarterdeck.core.attachments import File, bytes_in_words, without_base64
from quarterdeck.core.errors import BadValue, CorruptJournal, describe_failure

Json: TypeAlias = Any
"""None, bool, int, float, str, or lists and string-keyed dicts of these."""

MAX_SIZE = 4 * 1024 * 1024
"""The most that one input, tool result or step result may hold: characters plus 8 an item."""
MAX_DEPTH = 64
MAX_DIGITS = 1233
"""On each side of a Decimal's point: as many as the longest integer has."""

_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_CONTAINERS = (dict, list)
_to_json = SchemaSerializer(core_schema.any_schema()).to_json
_to_sorted_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def encode(value: object, name: str = "value", *, is_new: bool = False) -> Json:
    """The JSON form of a value. `name` starts the path that an error gives.

    One that `is_new` to the journal may hold no Decimal of over `MAX_DIGITS`. A stored one may.
    """
    if value is None or (type(value) is str and len(value) < MAX_SIZE // 2 and value.isascii()):
        return value
    try:
        return _Encoder(MAX_SIZE, is_new).encode(value, 0)
    except _Refused as refused:
        path = "".join(reversed(refused.path[-8:]))
        raise BadValue(f"{name}{path} {refused}") from None


def shown(value: object) -> Json:
    """Plain JSON for something made of values that were each accepted once, such as a result.

    Together, or inside what holds them, they may be past the limits of `encode`.
    """
    try:
        return plain(_Encoder(sys.maxsize).encode(value, -MAX_DEPTH))
    except _Refused as refused:
        raise BadValue(f"value{''.join(reversed(refused.path[-8:]))} {refused}") from None


def decode(data: Json) -> Any:
    """The value that `encode` was given, with models and dataclasses as dicts."""
    kind = type(data)
    if kind is list:
        return list(map(decode, data))
    if kind is not dict:
        return data
    if "$" not in data:
        out = data.copy()
        for key, item in data.items():
            if type(item) in _CONTAINERS:
                out[key] = decode(item)
        return out
    try:
        return _DECODERS[data["$"]](data["v"])
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        raise CorruptJournal(
            f"A stored value has a bad tag or content: {str(data)[:80]}. "
            "Restore the store from a backup."
        ) from error


def plain(data: Json) -> Json:
    """Encoded data without its tags, for models, people and other programs."""
    kind = type(data)
    if kind is list:
        return [plain(item) for item in data]
    if kind is not dict:
        return data
    tag = data.get("$")
    if tag is None:
        return {key: plain(item) for key, item in data.items()}
    if tag == "dict":
        return {to_text(key): plain(item) for key, item in data["v"]}
    return "".join(data["v"]) if tag == "str" else plain(data["v"])


def to_text(data: Json) -> str:
    """Encoded data as a model reads it: a string as it is, anything else as compact JSON."""
    if type(data) is str:
        return data
    text = dumps(data)
    if '"$":' not in text:
        return text
    untagged = plain(data)
    return untagged if type(untagged) is str else dumps(untagged)


def for_model(data: Json) -> str:
    """A tool's encoded result as `to_text` gives it, but with words in place of binary data."""
    # Each message shows all the earlier results again, and a search is far quicker than a walk.
    may_have_bytes = type(data) is not str and '"bytes"' in dumps(data)
    return without_base64(to_text(_without_bytes(data) if may_have_bytes else data))


def _without_bytes(data: Json) -> Json:
    kind = type(data)
    if kind is list:
        return list(map(_without_bytes, data))
    if kind is not dict:
        return data
    if data.get("$") == "bytes":
        return bytes_in_words(decode(data))
    return {key: _without_bytes(item) for key, item in data.items()}


def dumps(data: Json) -> str:
    """Compact JSON that is always valid UTF-8: a lone surrogate is written as an escape."""
    try:
        return _to_json(data).decode()
    except (PydanticSerializationError, ValueError):
        return json.dumps(data, separators=(",", ":"))


def loads(text: str) -> Json:
    """Parse JSON, lone surrogates included. Raises ValueError."""
    try:
        return from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        try:
            return json.loads(text, parse_constant=_no_constant)
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None


def fingerprint(data: Json) -> str:
    """A hash of encoded data that ignores key order and how a number is spelled."""
    return hashlib.sha256(_to_sorted_json(_canonical(data)).encode()).hexdigest()[:32]


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _canonical(data: Json) -> Json:
    kind = type(data)
    if kind is list:
        return list(map(_canonical, data))
    if kind is float:
        return int(data) if data.is_integer() else data
    if kind is not dict:
        return data
    if data.get("$") == "decimal":
        # Decimal.normalize() would round to the context's precision.
        sign, digits, exponent = Decimal(data["v"]).as_tuple()
        if isinstance(exponent, int):
            kept = "".join(map(str, digits)).rstrip("0")
            return {"$": [sign, kept, exponent + len(digits) - len(kept)] if kept else 0}
    return {key: _canonical(item) for key, item in data.items()}


class _Refused(Exception):
    def __init__(self, why: str) -> None:
        super().__init__(why)
        self.path: list[str] = []


class _Encoder:
    __slots__ = ("is_new", "room")

    def __init__(self, room: int = MAX_SIZE, is_new: bool = False) -> None:
        self.room = room
        self.is_new = is_new

    def encode(self, value: Any, depth: int) -> Json:
        kind = type(value)
        self.room -= len(value) + 8 if kind is str else 8
        if self.room < 0:
            raise _Refused(
                f"is over the size limit of {MAX_SIZE // 2**20} MiB. "
                "Pass a summary, a page or a reference instead."
            )
        if kind is str:
            if value.isascii() or not _SURROGATE_PAIR.search(value):
                return value
            # A JSON parser would fuse the two halves into one character.
            return {"$": "str", "v": re.split("(?<=[\ud800-\udbff])", value)}
        if value is None or kind is bool:
            return value
        if kind is int:
            if value.bit_length() > 4096:
                raise _Refused("is an integer of over 4,096 bits. Pass it as a string.")
            return value
        if kind is float:
            return value if math.isfinite(value) else {"$": "float", "v": repr(value)}
        if depth >= MAX_DEPTH:
            raise _Refused(f"is nested over {MAX_DEPTH} deep, or contains itself. Flatten it.")
        if kind is dict:
            return self._dict(value, depth + 1)
        if kind is list:
            return self._list(value, depth + 1)
        return self._other(value, depth)

    def _list(self, items: Any, depth: int) -> list[Json]:
        out: list[Json] = []
        try:
            for item in items:
                out.append(self.encode(item, depth))
        except _Refused as refused:
            refused.path.append(f"[{len(out)}]")
            raise
        return out

    def _dict(self, mapping: Mapping[Any, Any], depth: int) -> Json:
        key = None
        try:
            out = {}
            for key in mapping:
                if type(key) is not str or key == "$" or (not key.isascii() and _has_pair(key)):
                    break
                self.room -= len(key)
            else:
                for key, item in mapping.items():
                    out[key] = self.encode(item, depth)
                return out
            pairs = []
            for key, item in mapping.items():
                if isinstance(key, BaseModel) or dataclasses.is_dataclass(key):
                    raise _Refused("has a model as its key. Use a string or a number.")
                pairs.append([self.encode(key, depth), self.encode(item, depth)])
            return {"$": "dict", "v": pairs}
        except _Refused as refused:
            refused.path.append(f".{str(key)[:40]}")
            raise

    def _other(self, value: Any, depth: int) -> Json:
        if isinstance(value, Enum):
            return self.encode(value.value, depth + 1)
        if isinstance(value, BaseModel):
            try:
                fields = value.model_dump(round_trip=True, warnings=False)
            except Exception as error:
                what = f"is a {type(value).__name__} that cannot be serialised"
                raise _Refused(f"{what}: {describe_failure(error)}") from None
            return self.encode(fields, depth)
        if isinstance(value, Decimal) and self.is_new and _is_vast(value):
            raise _Refused(
                f"is a number with over {MAX_DIGITS:,} digits on one side of its point. "
                "Use a smaller or a rounder one."
            )
        for kind, tag, write in _SCALARS:
            if isinstance(value, kind):
                return {"$": tag, "v": self.encode(write(value), depth)}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            if isinstance(value, File):
                raise _Refused(
                    "is a File, which a model would get as text. Only a user's message has files: "
                    "give its input as [text, file]."
                )
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
            return self._dict(fields, depth + 1)
        if isinstance(value, Mapping):
            return self._dict(value, depth + 1)
        if isinstance(value, tuple):
            return {"$": "tuple", "v": self._list(value, depth + 1)}
        if isinstance(value, set | frozenset):
            members = self._list(value, depth + 1)
            if any(type(member) is dict and "$" not in member for member in members):
                return sorted(members, key=dumps)  # as dicts they could not go back in a set
            tag = "set" if isinstance(value, set) else "frozenset"
            return {"$": tag, "v": sorted(members, key=dumps)}
        for base in type(value).__mro__:
            if base in (str, int, float, list):
                return self.encode(base(value), depth)
        if isinstance(value, PurePath):
            return self.encode(str(value), depth)
        if type(value).__module__.startswith(("pydantic", "ipaddress")):
            return self.encode(to_jsonable_python(value, fallback=str), depth + 1)
        raise _Refused(
            f"is of type {type(value).__name__}, which cannot be journaled. Use JSON types, "
            "Decimal, dates, UUID, bytes, a dataclass or a pydantic model."
        )


def _is_vast(number: Decimal) -> bool:
    """1e9999999 is short, until something formats it, rounds it or makes an integer of it."""
    exponent = number.as_tuple().exponent
    return isinstance(exponent, int) and (number.adjusted() >= MAX_DIGITS or exponent < -MAX_DIGITS)


def _has_pair(text: str) -> bool:
    return _SURROGATE_PAIR.search(text) is not None


def _duration(value: timedelta) -> str:
    return f"{Decimal(value // timedelta(microseconds=1)).scaleb(-6).normalize():f}s"


# datetime comes before date, which it extends.
_SCALARS: tuple[tuple[type, str, Callable[[Any], str]], ...] = (
    (Decimal, "decimal", str),
    (datetime, "datetime", datetime.isoformat),
    (date, "date", date.isoformat),
    (time, "time", time.isoformat),
    (timedelta, "timedelta", _duration),
    (UUID, "uuid", str),
    (bytes, "bytes", lambda value: base64.b64encode(value).decode()),
)

_DECODERS: Mapping[str, Callable[[Any], object]] = {
    "decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda text: timedelta(microseconds=int(Decimal(text[:-1]).scaleb(6))),
    "uuid": UUID,
    "bytes": base64.b64decode,
    "float": float,
    "str": "".join,
    "tuple": lambda items: tuple(map(decode, items)),
    "set": lambda items: set(map(decode, items)),
    "frozenset": lambda items: frozenset(map(decode, items)),
    "dict": lambda pairs: {decode(key): decode(item) for key, item in pairs},
}
