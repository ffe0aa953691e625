"""Which keys in an argument are data that a model chose, and which are declared field names.

Once stored, `{account: amount}` and a dataclass are both dicts. Only the tool's schema tells them
apart. A key that it does not declare is data.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json
from quarterdeck.values.declared import RECORDS, Declared, Schema, declared

_LONGEST_PATH = 200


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

    def _options(self, schemas: list[Json]) -> list[Json]:
        found: dict[int, Json] = {}
        waiting = list(schemas)
        while waiting:
            schema = waiting.pop()
            if not isinstance(schema, dict) or id(schema) in found:
                continue
            found[id(schema)] = schema
            waiting += _under([schema], "allOf", "anyOf", "oneOf", "then", "else")
            match schema.get("$ref", "").split("/"):
                case ["#", ("$defs" | "definitions") as section, name]:
                    waiting.append(self.root.get(section, {}).get(name))
        return list(found.values())


def _under(schemas: Iterable[Schema], *keywords: str) -> list[Schema]:
    """What these keywords hold, which is a schema or a list of them."""
    found = []
    for schema in schemas:
        for keyword in keywords:
            held = schema.get(keyword, [])
            found += held if isinstance(held, list) else [held]
    return found
