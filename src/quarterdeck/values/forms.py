"""Building a value from its stored data without validating it, and the notes which that needs.

The declared type says what most data was. A note says the rest about one place in it, `at`:

- `is`: its class, `container`, or `data` if it is left as stored. `nth` tells namesakes apart.
- `unset`: the fields of a model that were left out.
- `data`: what to build it from, where that is not what is shown.
- `parse`: only its own validator can make it, and that was seen to give the same value.
- `lost`: why it cannot come back. What a class hides from its own dump is not stored.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain, repeat
from typing import Any, TypeAlias
from uuid import UUID

from pydantic import BaseModel

from quarterdeck.core.errors import BadValue
from quarterdeck.values.codec import Json, decode, encode, to_text
from quarterdeck.values.declared import (
    ANY,
    NO_DEFAULT,
    RECORDS,
    Declared,
    Schema,
    is_record,
    parts_of,
)

Path: TypeAlias = tuple[str | int, ...]
Note: TypeAlias = dict[str, Json]

PLAIN: Mapping[type, str] = {
    str: "str", int: "int", float: "float", bool: "bool", type(None): "none", bytes: "bytes",
    Decimal: "decimal", datetime: "datetime", date: "date", time: "time", timedelta: "timedelta",
    UUID: "uuid",
}  # fmt: skip
_SEQUENCES: Mapping[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_NO_NOTE: Note = {}


class Builder:
    """Makes values of a declared type from decoded data and its notes."""

    def __init__(self, declared: Declared, form: Json = None) -> None:
        self._declared = declared
        self._notes: dict[Path, Note] = {}
        for note in form or ():
            if "lost" in note:
                raise BadValue(note["lost"])
            self._notes.setdefault(tuple(note["at"]), {}).update(note)

    def build(self, data: Any, schema: Schema, at: Path = ()) -> Any:
        note = self._notes.get(at, _NO_NOTE)
        if not note and schema["type"] == PLAIN.get(type(data)):
            return data
        if "data" in note:
            data = decode(note["data"])
        if note.get("is") == "data":
            return data
        options = self._declared.options(schema)
        kind = None if note.get("is") in (None, "container") else _class_named(options, note)
        if "parse" in note:
            with contextlib.suppress(ValueError):  # time may have passed
                return with_unset(self.parse(copy.deepcopy(data), schema, kind), note)
        if kind is not None:
            if issubclass(kind, Enum):
                return kind(data)
            return self._record(data, self._declared.schema_of(kind), at)
        option = container_for(options, data) if "is" in note else self.guess(options, data)
        if option is None:
            return self._scalar(data, schema)
        if option["type"] in RECORDS:
            return self._record(data, option, at)
        if option["type"] == "typed-dict":
            return self.fill(data, option, at)
        if option["type"] == "dict":
            keys = option.get("keys_schema", ANY)
            values = option.get("values_schema", ANY)
            return {
                self._scalar(key, keys): self.build(item, values, (*at, step(key)))
                for key, item in data.items()
            }
        places = enumerate(zip(data, item_schemas(option), strict=False))
        items = [self.build(item, each, (*at, number)) for number, (item, each) in places]
        return _SEQUENCES[option["type"] if "is" not in note else type_name(data)](items)

    def guess(self, options: list[Schema], data: Any) -> Schema | None:
        """The record or container that data was, going by its fields and their types."""
        if data is None or any(each["type"] == PLAIN.get(type(data)) for each in options):
            return None
        if len(options) == 1 and options[0]["type"] not in RECORDS:
            return container_for(options, data)
        records = [each for each in options if each["type"] in (*RECORDS, "typed-dict")]
        scores = [self._fit(each, data) for each in records]
        if scores and (best := max(scores)) > -1:
            return records[scores.index(best)]
        return container_for(options, data)

    def fill(self, data: Mapping[Any, Any], record: Schema, at: Path) -> dict[str, Any]:
        """A record's fields. One that has been added since the data was stored gets its default."""
        values: dict[str, Any] = {}
        rest = dict(data)
        for name, field in self._declared.fields(record).items():
            if (key := field.key_in(rest)) is not None:
                values[name] = self.build(rest.pop(key), field.schema, (*at, name))
            elif "data" in self._notes.get((*at, name), _NO_NOTE):
                values[name] = self.build(None, field.schema, (*at, name))
            elif field.factory is not None:
                values[name] = field.factory(values)
            elif field.default is not NO_DEFAULT:
                values[name] = copy.deepcopy(field.default)
        if record["type"] == "typed-dict" or _takes_extras(record):
            extras = extras_schema(record)
            values |= {key: self.build(item, extras, (*at, key)) for key, item in rest.items()}
        return values

    def parse(self, data: Any, schema: Schema, kind: type | None) -> Any:
        if kind is not None and issubclass(kind, BaseModel):
            return kind.model_validate(data, strict=False, by_alias=True, by_name=True)
        validator = self._declared.validator(schema, users=True)
        return validator.validate_python(data, strict=False, by_alias=True, by_name=True)

    def _record(self, data: Any, record: Schema, at: Path) -> Any:
        data = {"root": data} if record.get("root_model") else data
        if type(data) is not dict:
            return data
        made = construct(record["cls"], self.fill(data, record, at))
        if isinstance(made, BaseModel):
            for name, field in self._declared.fields(record).items():
                if field.key_in(data) is None and (*at, name) not in self._notes:
                    made.model_fields_set.discard(name)
        return with_unset(made, self._notes.get(at, _NO_NOTE))

    def _scalar(self, data: Any, schema: Schema) -> Any:
        bare = schema["schema"] if schema["type"] == "default" else schema
        if data is None or bare["type"] in ("any", PLAIN.get(type(data))):
            return data
        for option in self._declared.options(bare):
            for member in option["expected"] if option["type"] == "literal" else ():
                if identical(member.value if isinstance(member, Enum) else member, data):
                    return member
        try:
            return self._declared.validator(bare, users=False).validate_python(data, strict=False)
        except (ValueError, TypeError):
            return data

    def _fit(self, record: Schema, data: Any) -> float:
        if record.get("root_model"):
            return 0
        if type(data) is not dict:
            return -1
        fields = self._declared.fields(record)
        score = 0.0
        for field in fields.values():
            if (key := field.key_in(data)) is None:
                if field.required:
                    return -1
                continue
            options = self._declared.options(field.schema)
            if [each["type"] for each in options] == ["literal"] and data[key] is not None:
                if data[key] not in [getattr(v, "value", v) for v in options[0]["expected"]]:
                    return -1
                score += 1
            score += 1 + any(each["type"] == type_name(data[key]) for each in options) / 2
        return score


def identical(one: Any, other: Any) -> bool:
    """Equality that also tells classes apart, 1 from True, and 1.0 from 1.00."""
    if one is other:
        return True
    if isinstance(one, datetime | time) and type(one) is type(other):
        return bool(one.isoformat() == other.isoformat())
    if type(one) is not type(other):
        return False
    if isinstance(one, float | Decimal):
        return str(one) == str(other)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(identical, one, other))
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(identical(one[k], other[k]) for k in one)
    if is_record(one):
        return identical(parts_of(one) | hidden_parts(one), parts_of(other) | hidden_parts(other))
    if all("__eq__" not in vars(each) for each in type(one).__mro__[:-1]) and not isinstance(
        one, Enum | type
    ):
        return identical(getattr(one, "__dict__", None), getattr(other, "__dict__", None))
    return (one == other) is True


def construct(kind: Any, values: Mapping[str, Any]) -> Any:
    """A model or dataclass with these values, which no validator or default sees."""
    made = object.__new__(kind)
    if not issubclass(kind, BaseModel):
        for name, value in values.items():
            object.__setattr__(made, name, value)
        return made
    state = dict(values)
    extra = {name: state.pop(name) for name in values if name not in kind.__pydantic_fields__}
    object.__setattr__(made, "__dict__", state)
    object.__setattr__(made, "__pydantic_fields_set__", set(values))
    if not kind.__pydantic_root_model__:
        takes_extras = kind.model_config.get("extra") == "allow"
        object.__setattr__(made, "__pydantic_extra__", extra if takes_extras else None)
        object.__setattr__(made, "__pydantic_private__", None)
    if kind.__private_attributes__:
        scratch = copy.deepcopy(made)  # `model_post_init` makes them, and may change fields too
        with contextlib.suppress(ValueError, AssertionError):
            scratch.model_post_init(None)
        object.__setattr__(made, "__pydantic_private__", scratch.__pydantic_private__)
    return made


def step(key: Any) -> str:
    """A dict's key as part of a path."""
    return key if type(key) is str else to_text(encode(key))


def item_schemas(option: Schema) -> Iterator[Schema]:
    items = option.get("items_schema", ANY)
    if type(items) is not list:
        return repeat(items)
    return chain(items, repeat(items[-1] if "variadic_item_index" in option else ANY))


def extras_schema(record: Schema) -> Schema:
    return record.get("schema", record).get("extras_schema", ANY)


def type_name(data: Any) -> str:
    return PLAIN.get(type(data)) or type(data).__name__


def container_for(options: list[Schema], data: Any) -> Schema | None:
    if type(data) is dict:
        fitting = [each for each in options if each["type"] == "typed-dict"]
        covering = [each for each in fitting if data.keys() <= each["fields"].keys()]
        fitting = covering + [each for each in options if each["type"] == "dict"] + fitting
    elif type(data) in _SEQUENCES.values():
        fitting = [each for each in options if each["type"] == type_name(data)]
        fitting += [each for each in options if each["type"] in _SEQUENCES]
    else:
        return None
    return fitting[0] if fitting else None


def _takes_extras(record: Schema) -> bool:
    return bool(getattr(record["cls"], "model_config", {}).get("extra") == "allow")


def with_unset(value: Any, note: Note) -> Any:
    if "unset" in note and isinstance(value, BaseModel):
        value.model_fields_set.difference_update(note["unset"])
    return value


def hidden_parts(record: Any) -> dict[str, Any]:
    """What a model or dataclass holds beside its fields. A cached property is made again."""
    if isinstance(record, BaseModel):
        return dict(record.__pydantic_private__ or {})
    names = {field.name for field in dataclasses.fields(record)}
    held = getattr(record, "__dict__", {}).items()
    return {
        name: value
        for name, value in held
        if name not in names and not name.startswith("__") and not hasattr(type(record), name)
    }


def classes_named(options: list[Schema], name: str) -> list[type]:
    """The declared classes of a name, and then the subclasses of that name, latest first."""
    found = [each["cls"] for each in options if each["type"] in (*RECORDS, "enum")]
    # `Page(...)` is accepted where `Page[int]` is declared.
    found += [each["generic_origin"] for each in options if "generic_origin" in each]
    for kind in found:
        found += reversed(kind.__subclasses__())
    return [kind for kind in dict.fromkeys(found) if kind.__qualname__ == name]


def _class_named(options: list[Schema], note: Note) -> type:
    namesakes = classes_named(options, note["is"])[note.get("nth", 0) :]
    if not namesakes:
        raise BadValue(
            f"A stored value is a {note['is']}, which is neither its declared type nor a subclass "
            "of it. Bring that class back, or import the module that defines it."
        )
    return namesakes[0]
