"""A declared type, read from pydantic's core schema: what may stand at each place in a value."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel, TypeAdapter
from pydantic_core import SchemaValidator, core_schema

Schema: TypeAlias = Any
"""A node of a core schema."""

ANY: Schema = {"type": "any"}
NO_DEFAULT: Any = object()
RECORDS = ("model", "dataclass")
LAYERS = ("function-before", "function-after", "function-wrap")

_EMPTY = (list, dict, set, tuple, frozenset)
_FLAT = ("typed-dict-field", "default", "nullable", "str", "int", "float", "bool", "decimal")
_NOT_SCHEMAS = ("metadata", "serialization", "default", "expected", "members", "config")
_LIBRARIES = sys.stdlib_module_names - {"builtins", "operator", "_operator", "math"} | {"pydantic"}


class Field(NamedTuple):
    """A field of a model, dataclass or TypedDict. `keys` are what data may call it."""

    schema: Schema
    keys: tuple[str, ...]
    required: bool
    default: Any = NO_DEFAULT
    factory: Callable[[Mapping[str, Any]], Any] | None = None

    def key_in(self, data: Mapping[Any, Any]) -> str | None:
        return next((key for key in self.keys if key in data), None)


class Declared:
    def __init__(self, schema: Schema) -> None:
        self.root = schema["schema"] if schema["type"] == "definitions" else schema
        self._named: dict[str, Schema] = {}
        self._classes: dict[type, Schema] = {}
        self._options: dict[int, tuple[Schema, list[Schema]]] = {}
        self._fields: dict[int, dict[str, Field]] = {}
        self._validators: dict[tuple[int, bool], tuple[Schema, SchemaValidator]] = {}
        self._nodes = list(_nodes(schema))
        self._learn(schema)

    @cached_property
    def validates_alike(self) -> bool:
        """Whether a value that was valid once passes again, unchanged and at any time."""
        return not any(map(_may_differ, self._nodes))

    @cached_property
    def is_plain(self) -> bool:
        """Whether it validates alike and, below its top, has no class that data could lose."""
        top = self.options(self.root)[0]
        classes = (node for node in self._nodes if node is not top and "cls" in node)
        refers = any(node["type"] == "definition-ref" for node in self._nodes)
        return self.validates_alike and not refers and not any(classes)

    @cached_property
    def has_factories(self) -> bool:
        return any(node.get("default_factory", list) not in _EMPTY for node in self._nodes)

    @cached_property
    def sparing_instances(self) -> SchemaValidator | None:
        """A validator that does not run a model's own validators on an instance, if any would."""
        if not any(self._validated_class(node) for node in self._nodes):
            return None
        return SchemaValidator(self.whole(self.root))

    @cached_property
    def is_flat(self) -> bool:
        """Whether this is a TypedDict of values that the codec brings back by itself."""
        return self.root["type"] == "typed-dict" and all(
            node["type"] in _FLAT
            and "default_factory" not in node
            and type(node.get("default")).__name__.lower()
            in ("nonetype", node.get("schema", ANY)["type"])
            for node in self._nodes[1:]
        )

    @cached_property
    def lone_fields(self) -> dict[str, SchemaValidator]:
        """Validators for those fields of the top record that validate alike, and by themselves."""
        top = self.target(self.root)
        if _may_differ(top) or top["type"] not in (*RECORDS, "typed-dict"):
            return {}
        if _may_differ(top.get("schema", ANY)):
            return {}
        schemas = {name: self.whole(field.schema) for name, field in self.fields(top).items()}
        return {
            name: SchemaValidator(schema, top.get("config"))
            for name, schema in schemas.items()
            if not any(map(_may_differ, _nodes(schema)))
        }

    @cached_property
    def plain_fields(self) -> frozenset[str]:
        """The lone fields that hold no class which data could lose."""
        fields = self.fields(self.target(self.root)) if self.lone_fields else {}
        return frozenset(
            name
            for name in self.lone_fields
            if not any(
                n.keys() & {"cls", "schema_ref", "expected"} for n in _nodes(fields[name].schema)
            )
        )

    def options(self, schema: Schema) -> list[Schema]:
        """The kinds of value that may stand here, with validators and unions looked through."""
        if id(schema) not in self._options:
            self._options[id(schema)] = schema, _joined(list(self._flattened(schema)))
        return self._options[id(schema)][1]

    def fields(self, record: Schema) -> dict[str, Field]:
        """The fields of a model, dataclass or TypedDict."""
        if id(record) not in self._fields:
            self._fields[id(record)] = dict(_fields_of(record))
        return self._fields[id(record)]

    def top_fields(self) -> dict[str, Field]:
        """The fields of the declared type, if that is one model, dataclass or TypedDict."""
        record, *others = self.options(self.root)
        if others or record["type"] not in (*RECORDS, "typed-dict"):
            return {}
        return self.fields(record)

    def holds(self, base: type) -> bool:
        """Whether this class, or a subclass of it, may stand anywhere in a value."""
        kinds = (node.get("cls") for node in self._nodes)
        return any(isinstance(kind, type) and issubclass(kind, base) for kind in kinds)

    def schema_of(self, kind: type) -> Schema:
        """The node of a model or dataclass, which may be a subclass of a declared one."""
        if kind not in self._classes:
            self.learn(kind)
        return self._classes[kind]

    def learn(self, kind: type) -> Schema:
        """Read a subclass's schema, and return it with the validators of the class."""
        schema: Schema = TypeAdapter(kind).core_schema
        self._learn(schema)
        return schema["schema"] if schema["type"] == "definitions" else schema

    def target(self, schema: Schema) -> Schema:
        return self._named[schema["schema_ref"]] if schema["type"] == "definition-ref" else schema

    def whole(self, schema: Schema) -> Schema:
        """A node to build a validator from: with its definitions, and sparing instances."""
        needed: dict[str, Schema] = {}
        waiting = [schema]
        while waiting:
            for node in _nodes(waiting.pop()):
                if node["type"] == "definition-ref" and node["schema_ref"] not in needed:
                    waiting.append(needed.setdefault(node["schema_ref"], self.target(node)))
        top = _rewritten(schema, self._spared)
        if not needed:
            return top
        definitions = _rewritten(list(needed.values()), self._spared)
        return core_schema.definitions_schema(unnamed(top), definitions)

    def validator(self, schema: Schema, *, users: bool) -> SchemaValidator:
        """A validator for one node: with the user's own validators, or with only pydantic's."""
        if (id(schema), users) not in self._validators:
            whole = self.whole(schema)
            made = SchemaValidator(whole if users else _rewritten(whole, _without_users))
            self._validators[id(schema), users] = schema, made
        return self._validators[id(schema), users][1]

    def _learn(self, schema: Schema) -> None:
        for node in _nodes(schema):
            if "ref" in node:
                self._named.setdefault(node["ref"], node)
            if node["type"] in RECORDS:
                self._classes.setdefault(node["cls"], node)

    def _spared(self, node: Schema) -> Schema:
        if (kind := self._validated_class(node)) is None:
            return node
        return core_schema.no_info_wrap_validator_function(
            partial(_unless_instance, kind), unnamed(node), ref=node["ref"]
        )

    def _validated_class(self, node: Schema) -> type | None:
        if node["type"] not in LAYERS or "ref" not in node:
            return None
        while node["type"] in LAYERS:
            node = node["schema"]
        return node["cls"] if node["type"] in RECORDS else None

    def _flattened(self, schema: Schema) -> Iterator[Schema]:
        schema = self.target(schema)
        kind = schema["type"]
        if kind in (*LAYERS, "default", "nullable", "custom-error"):
            yield from self._flattened(schema["schema"])
        elif kind in ("union", "tagged-union"):
            for choice in choices(schema):
                yield from self._flattened(choice)
        elif kind == "json-or-python" and schema["json_schema"]["type"] == "list":  # a Sequence
            yield schema["json_schema"]
        else:
            yield schema


@lru_cache(maxsize=2048)
def declared(adapter: TypeAdapter[Any]) -> Declared:
    if not adapter.pydantic_complete:
        adapter.rebuild(raise_errors=False)
    return Declared(adapter.core_schema if adapter.pydantic_complete else ANY)


def choices(union: Schema) -> list[Schema]:
    listed = union["choices"].values() if union["type"] == "tagged-union" else union["choices"]
    return [each[0] if isinstance(each, tuple) else each for each in listed]


def unnamed(node: Schema, **changes: Any) -> Schema:
    """A copy of a node that no reference leads to."""
    return {key: part for key, part in node.items() if key != "ref"} | changes


def accepts_output_of(schema: Schema, source: Schema) -> bool:
    """Whether two nodes have one type and the same validators, but for None or a default."""

    def bare(node: Schema) -> Schema:
        return {key: part for key, part in node.items() if key not in ("metadata", "ref")}

    while source["type"] == "default":
        source = source["schema"]
    if _rewritten(schema, bare) == _rewritten(source, bare):
        return True
    return schema["type"] in ("default", "nullable") and accepts_output_of(schema["schema"], source)


def is_record(value: object) -> bool:
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def parts_of(record: Any) -> dict[str, Any]:
    """The values of a model's or dataclass's fields, by name."""
    if isinstance(record, BaseModel):
        held = vars(record)
        fields = {name: held[name] for name in type(record).model_fields if name in held}
        return fields | (record.__pydantic_extra__ or {})
    names = (field.name for field in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def _joined(options: list[Schema]) -> list[Schema]:
    """`list[A] | list[B]` as `list[A | B]`, and the same for dicts, so that each kind is once."""
    options = list({id(each): each for each in options}.values())
    for kind, parts in (("list", ["items_schema"]), ("dict", ["keys_schema", "values_schema"])):
        if len(alike := [each for each in options if each["type"] == kind]) > 1:
            unions = {
                part: core_schema.union_schema([each.get(part, ANY) for each in alike])
                for part in parts
            }
            options = [*(each for each in options if each["type"] != kind), {"type": kind} | unions]
    return options


def _fields_of(record: Schema) -> Iterator[tuple[str, Field]]:
    if record.get("root_model"):
        yield "root", Field(record["schema"], ("root",), True)
        return
    inner = record
    while "fields" not in inner or inner["type"] == "dataclass":
        inner = inner["schema"]
    listed = inner["fields"]
    for name, field in listed.items() if type(listed) is dict else ((f["name"], f) for f in listed):
        schema = field["schema"]
        alias = field.get("validation_alias", [])
        paths = [[alias]] if type(alias) is str else [a if type(a) is list else [a] for a in alias]
        aliases = [field.get("serialization_alias"), *(path[0] for path in paths)]
        keys = (name, *(key for key in aliases if type(key) is str and key not in listed))
        if schema["type"] != "default":
            yield name, Field(schema, keys, field.get("required", field.get("init", True)))
        elif (make := schema.get("default_factory")) is None or make in _EMPTY:
            yield name, Field(schema, keys, False, make() if make else schema.get("default"))
        else:
            yield name, Field(schema, keys, False, factory=partial(_made, schema))


def _may_differ(node: Schema) -> bool:
    """Whether a node runs code, or looks at the clock."""
    if node["type"].startswith("function-") or node["type"] == "json":
        return True
    return any(node.get(key) for key in ("now_op", "post_init", "custom_init"))


def _unless_instance(kind: type, value: Any, validate: Callable[[Any], Any]) -> Any:
    return value if isinstance(value, kind) else validate(value)


def _made(default: Schema, others: Mapping[str, Any]) -> Any:
    make = default["default_factory"]
    return make(others) if default.get("default_factory_takes_data") else make()


def _is_node(part: Any) -> bool:
    return type(part) is dict and type(part.get("type")) is str


def _nodes(part: Any) -> Iterator[Schema]:
    if _is_node(part):
        yield part
        part = [v for key, v in part.items() if key not in _NOT_SCHEMAS and key != "function"]
    if type(part) in (dict, list, tuple):
        for each in part.values() if type(part) is dict else part:
            yield from _nodes(each)


def _rewritten(part: Any, change: Callable[[Schema], Schema]) -> Any:
    if _is_node(part):
        kept = (*_NOT_SCHEMAS, "function")
        return change({k: v if k in kept else _rewritten(v, change) for k, v in part.items()})
    if type(part) is dict:
        return {key: _rewritten(each, change) for key, each in part.items()}
    if type(part) in (list, tuple):
        return type(part)(_rewritten(each, change) for each in part)
    return part


def _without_users(node: Schema) -> Schema:
    if not node["type"].startswith("function-"):
        return node
    fn = node["function"]["function"]
    module = getattr(getattr(fn, "func", fn), "__module__", None) or ""
    if module.partition(".")[0] in _LIBRARIES:
        return node
    inner = node.get("schema", ANY)
    return inner | {"ref": node["ref"]} if "ref" in node else inner
