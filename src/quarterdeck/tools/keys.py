"""Which keys in an argument are data that a model chose, and which are declared field names.

Once stored, `{account: amount}` and a dataclass are both dicts. Only the tool's schema tells them
apart. A key that it does not declare is data. Likewise only the schema says whether "20" is a
number.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json
from quarterdeck.values.declared import RECORDS, Declared, Schema, declared

_LONGEST_PATH = 200
# With a zero in front, as in "007", text is more likely a code than a number.
_NUMERIC = re.compile(r"\s*[+-]?(?=\.?\d)(0|[1-9]\d{0,99})?(\.\d{0,99})?([eE][+-]?\d\d?)?\s*", re.A)


def chosen_keys(tool: Tool, name: str, value: object) -> Iterator[tuple[str, Any]]:
    """Each key in the argument `name` that is no field's name, with the path to its entry."""
    if not isinstance(value, Mapping | list | tuple):
        return iter(())
    shapes: _Types | _JsonSchema
    if tool.parameters is None:
        shapes = _JsonSchema(tool.spec.parameters)
    else:
        shapes = _Types(declared(tool.parameters))
    return _keys(shapes, shapes.field([shapes.root], name), value, "")


def all_keys(value: object) -> Iterator[tuple[str, Any]]:
    """The same for data that has no schema."""
    return _keys(_JsonSchema({}), [], value, "")


def with_numbers_read(schema: Json, args: Json) -> Json:
    """Arguments with a number for each numeric text, where their JSON Schema allows a number."""
    shapes = _JsonSchema(schema)

    def read(value: Json, schemas: list[Json]) -> Json:
        if isinstance(value, dict):
            return {
                key: read(part, shapes.field(schemas, key) or shapes.entries(schemas))
                for key, part in value.items()
            }
        if isinstance(value, list):
            return [read(part, shapes.item(schemas, place)) for place, part in enumerate(value)]
        if isinstance(value, str) and _NUMERIC.fullmatch(value) and shapes.allow_numbers(schemas):
            return _number(Decimal(value))
        return value

    return read(args, [schema])


def referred_to(root: Json, ref: object) -> Json:
    """The part of a JSON Schema that a `$ref` such as "#/$defs/Order" points at, or None."""
    if not isinstance(ref, str) or ref.partition("/")[0] != "#":
        return None
    for step in unquote(ref).split("/")[1:]:
        if isinstance(root, list):
            root = {str(place): part for place, part in enumerate(root)}
        if not isinstance(root, dict):
            return None
        root = root.get(step.replace("~1", "/").replace("~0", "~"))
    return root


def item_at(schema: Json, place: int) -> Json:
    """The schema of an array's item. Before 2020, a list of `items` stood for `prefixItems`."""
    rest = schema.get("items")
    fixed = rest if isinstance(rest, list) else schema.get("prefixItems", ())
    return fixed[place] if place < len(fixed) else rest


def _number(exact: Decimal) -> int | float | Decimal:
    """What JSON's parser gives for these digits, unless that would round them."""
    if exact == exact.to_integral_value():
        return int(exact)
    return float(exact) if Decimal(repr(float(exact))) == exact else exact


def _keys(
    shapes: _Types | _JsonSchema, schemas: list[Schema], value: object, path: str
) -> Iterator[tuple[str, Any]]:
    """`schemas` are all that may describe the value, since it may be any member of a union."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            inner = (f"{path}.{key}" if path else str(key))[:_LONGEST_PATH]
            of_field = shapes.field(schemas, key)
            if not of_field:
                yield inner, key
            yield from _keys(shapes, of_field or shapes.entries(schemas), part, inner)
    elif isinstance(value, list | tuple):
        of_items = shapes.items(schemas)
        for number, part in enumerate(value):
            yield from _keys(shapes, of_items, part, f"{path}[{number}]")


class _Types:
    def __init__(self, types: Declared) -> None:
        self.root = types.root
        self._types = types

    def field(self, schemas: list[Schema], key: object) -> list[Schema]:
        return [
            field.schema
            for option in self._options(schemas)
            if option["type"] in (*RECORDS, "typed-dict")
            for field in self._types.fields(option).values()
            if key in field.keys
        ]

    def entries(self, schemas: list[Schema]) -> list[Schema]:
        return _under(self._options(schemas), "values_schema", "extras_schema")

    def items(self, schemas: list[Schema]) -> list[Schema]:
        return _under(self._options(schemas), "items_schema")

    def _options(self, schemas: list[Schema]) -> list[Schema]:
        found: dict[int, Schema] = {}
        for schema in schemas:
            for option in self._types.options(schema):
                # A root model is stored as its one value.
                inner = self._types.options(option["schema"]) if option.get("root_model") else None
                found |= {id(each): each for each in inner or [option]}
        return list(found.values())


class _JsonSchema:
    def __init__(self, root: Json) -> None:
        self.root = root

    def field(self, schemas: list[Json], key: object) -> list[Json]:
        listed = _under(self._options(schemas), "properties")
        return [properties[key] for properties in listed if key in properties]

    def entries(self, schemas: list[Json]) -> list[Json]:
        options = self._options(schemas)
        patterns = [each for by in _under(options, "patternProperties") for each in by.values()]
        return patterns + _under(options, "additionalProperties")

    def items(self, schemas: list[Json]) -> list[Json]:
        return _under(self._options(schemas), "items", "prefixItems")

    def item(self, schemas: list[Json], place: int) -> list[Json]:
        return [item_at(option, place) for option in self._options(schemas)]

    def allow_numbers(self, schemas: list[Json]) -> bool:
        return any(kind in ("number", "integer") for kind in _under(self._options(schemas), "type"))

    def _options(self, schemas: list[Json]) -> list[Json]:
        found: dict[int, Json] = {}
        waiting = list(schemas)
        while waiting:
            schema = waiting.pop()
            if not isinstance(schema, dict) or id(schema) in found:
                continue
            found[id(schema)] = schema
            waiting += _under([schema], "allOf", "anyOf", "oneOf", "then", "else")
            waiting.append(referred_to(self.root, schema.get("$ref")))
        return list(found.values())


def _under(schemas: Iterable[Schema], *keywords: str) -> list[Schema]:
    """What these keywords hold, which is a schema or a list of them."""
    found = []
    for schema in schemas:
        for keyword in keywords:
            held = schema.get(keyword, [])
            found += held if isinstance(held, list) else [held]
    return found
