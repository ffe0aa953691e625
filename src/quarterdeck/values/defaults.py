"""Telling what a caller chose in a valid value from what its defaults filled in."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from quarterdeck.core.errors import BadValue
from quarterdeck.values.codec import encode, fingerprint
from quarterdeck.values.declared import (
    ANY,
    NO_DEFAULT,
    RECORDS,
    Declared,
    Schema,
    is_record,
    parts_of,
)
from quarterdeck.values.forms import PLAIN, Path, item_schemas, step


class Essence:
    """Arguments without their defaults: what the caller chose."""

    def __init__(self, types: Declared, made: Collection[Path]) -> None:
        self._types = types
        self._made = made

    def of(self, value: Any, schema: Schema, at: Path) -> Any:
        if type(value) in PLAIN:
            return value
        option = _option_for(self._types, value, schema)
        if option["type"] == "typed-dict":
            return self.of_fields(value, option, at)
        if option["type"] in RECORDS:
            fields = self.of_fields(parts_of(value), option, at)
            try:
                encode(fields)
            except BadValue:  # only its own serialiser can write it
                return value
            # An Approve and a Reject may have the same fields.
            first = next(o for o in self._types.options(schema) if o["type"] in RECORDS)
            return fields if first is option else (type(value).__name__, fields)
        parts = {
            key: self.of(part, each, (*at, place))
            for key, place, part, each in _items(value, option)
        }
        if type(value) is dict:
            return parts
        return type(value)(parts.values()) if type(value) in (list, tuple) else value

    def of_fields(self, values: Mapping[str, Any], record: Schema, at: Path) -> dict[str, Any]:
        fields = self._types.fields(record)
        chosen = {}
        for name, value in values.items():
            if (field := fields.get(name)) is None:
                chosen[name] = value
            elif not (is_default(value, field.default) or (*at, name) in self._made):
                chosen[name] = self.of(value, field.schema, (*at, name))
        return chosen


def made_by_factories(
    types: Declared, value: Any, raw: Any, schema: Schema, at: Path
) -> Iterator[Path]:
    """The places in a valid value that a default factory filled."""
    if type(value) in PLAIN:
        return
    option = _option_for(types, value, schema) if at else schema
    if option["type"] not in (*RECORDS, "typed-dict"):
        given = dict(enumerate(raw)) if isinstance(raw, list | tuple) else raw
        for key, place, part, each in _items(value, option):
            part_given = given.get(key) if isinstance(given, Mapping) else None
            yield from made_by_factories(types, part, part_given, each, (*at, place))
        return
    parts = parts_of(value) if is_record(value) else value
    raw = {"root": raw} if option.get("root_model") else raw
    for name, field in types.fields(option).items():
        if name not in parts:
            continue
        key = field.key_in(raw) if isinstance(raw, Mapping) else None
        if isinstance(value, BaseModel):
            # Code may have filled a list that its own instance was made with.
            untouched = isinstance(raw, Mapping) or type(parts[name]) in PLAIN
            left_out = untouched and name not in value.model_fields_set
        else:
            left_out = isinstance(raw, Mapping) and key is None
        if field.factory is not None and left_out:
            yield (*at, name)
        else:
            yield from made_by_factories(
                types, parts[name], key and raw[key], field.schema, (*at, name)
            )


def _option_for(types: Declared, value: Any, schema: Schema) -> Schema:
    for option in types.options(schema):
        if option["type"] in RECORDS and isinstance(value, option["cls"]):
            return option if type(value) is option["cls"] else types.schema_of(type(value))
        if option["type"].removeprefix("typed-") == type(value).__name__:
            return option
    return ANY


def _items(value: Any, option: Schema) -> Iterator[tuple[Any, str | int, Any, Schema]]:
    """The key, the step in a path, the value and the schema of each item of a container."""
    if type(value) is dict:
        for key, part in value.items():
            yield key, step(key), part, option.get("values_schema", ANY)
    elif type(value) in (list, tuple):
        for number, (part, each) in enumerate(zip(value, item_schemas(option), strict=False)):
            yield number, number, part, each


def is_default(value: Any, default: Any) -> bool:
    if default is NO_DEFAULT or (is_record(value) and type(value) is not type(default)):
        return False
    if type(value) in PLAIN and type(default) in PLAIN:
        return bool(value == default) and (type(value) is bool) == (type(default) is bool)
    try:
        return value == default and fingerprint(encode(value)) == fingerprint(encode(default))
    except BadValue:
        return False
