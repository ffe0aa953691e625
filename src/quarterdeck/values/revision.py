"""Changing a part of a valid value: what changes is validated, and the rest stays as it is."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import SchemaValidator, core_schema

from quarterdeck.core.errors import BadValue
from quarterdeck.values.codec import dumps, encode, fingerprint, plain
from quarterdeck.values.declared import (
    LAYERS,
    RECORDS,
    Declared,
    Schema,
    choices,
    is_record,
    parts_of,
    unnamed,
)
from quarterdeck.values.forms import construct, identical

_ABSENT: Any = object()


class Reviser:
    """`unchanged(old, new)` says whether a part that is given again is the one that was there."""

    def __init__(self, declared: Declared, unchanged: Callable[[Any, Any], bool]) -> None:
        self._declared = declared
        self._unchanged = unchanged

    def revise(self, schema: Schema, old: Any, new: Any, config: Any = None) -> Any:
        """`new` as a valid value, or ValueError.

        A validator of a whole model or list still sees all of it, so that it can refuse the
        change or derive a field from it. What it would do to the old value too is undone.
        """
        revised = self._validated(schema, old, new, new, config)
        if self._disturbed(old, new, revised):
            with contextlib.suppress(ValueError):
                again = self._validated(schema, old, new, _as_given(old, new), config, True)
                return _without_drift(old, again, revised)
        return revised

    def again(self, schema: Schema, value: Any, parts: Any) -> Any:
        """What the validators of the whole make of a valid value, given as its `parts`."""
        return self._validated(schema, value, parts, parts, None, True)

    def _validated(
        self, schema: Schema, old: Any, new: Any, given: Any, config: Any, still: bool = False
    ) -> Any:
        narrowing = _Narrowing(self, self._declared, self._unchanged, still)
        narrowed = narrowing.of(schema, old, new)
        validator = SchemaValidator(self._declared.whole(narrowed), config)
        given = narrowing.own(given)
        return validator.validate_python(given, by_alias=True, by_name=True)

    def _disturbed(self, old: Any, new: Any, revised: Any) -> bool:
        """Whether validation changed a part that was given as it had been."""
        if self._unchanged(old, new):
            return not identical(old, revised)
        was = _parts(old)
        given = _parts(new)
        now = _parts(revised)
        shared = was.keys() & given.keys() & now.keys()
        return any(self._disturbed(was[key], given[key], now[key]) for key in shared)


class _Narrowing:
    """Rewrites a schema so that it passes over what has not changed. With `still`, over all."""

    def __init__(
        self,
        reviser: Reviser,
        declared: Declared,
        unchanged: Callable[[Any, Any], bool],
        still: bool,
    ) -> None:
        self._reviser = reviser
        self._declared = declared
        self._unchanged = unchanged
        self._still = still
        self._config: Any = None
        self._exposed = False  # to a validator of the whole, which may change it in place

    def of(self, schema: Schema, old: Any, new: Any) -> Schema:
        node = self._declared.target(schema)
        kind = node["type"]
        if not _parts(old) or not isinstance(new, Mapping | list | tuple):
            return self._giving(old) if self._still else self._fresh(schema)
        self._exposed |= kind in LAYERS or bool(node.get("post_init"))
        if kind in (*LAYERS, "default", "nullable"):
            return unnamed(node, schema=self.of(node["schema"], old, new))
        if kind in ("union", "tagged-union"):
            member = next((each for each in choices(node) if self._holds(each, old, new)), None)
            return self._fresh(schema) if member is None else self.of(member, old, new)
        if kind == "json-or-python" and node["json_schema"]["type"] == "list":
            return self.of(node["json_schema"], old, new)
        if kind in RECORDS and isinstance(old, node["cls"]) and not node.get("root_model"):
            return self._record(node, old, new) if isinstance(new, Mapping) else schema
        if kind == "typed-dict" and isinstance(new, Mapping):
            self._config = node.get("config")
            return self._fields(node, node, old, new)
        if kind == "dict" and isinstance(new, Mapping) and "values_schema" in node:
            was = {str(key): item for key, item in _parts(old).items()}
            olds = iter([was.get(str(key), _ABSENT) for key in new])
            return unnamed(node, values_schema=self._each(node["values_schema"], olds))
        if kind in ("list", "tuple") and isinstance(old, list | tuple) and "items_schema" in node:
            items = node["items_schema"]
            olds = self._counterparts(old, new)
            if kind == "tuple":
                return unnamed(node, items_schema=[self._each(each, olds) for each in items])
            return unnamed(node, items_schema=self._each(items, olds))
        return schema

    def _fresh(self, schema: Schema) -> Schema:
        config = self._config

        def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
            try:
                return handler(value)
            except ValidationError as error:
                # A strict type takes a date or a Decimal as text only in JSON.
                with contextlib.suppress(ValidationError, BadValue):
                    if error.errors()[0]["type"] != "value_error" and encode(value) == value:
                        as_json = SchemaValidator(self._declared.whole(schema), config)
                        return as_json.validate_json(dumps(value), by_alias=True, by_name=True)
                raise

        return core_schema.no_info_wrap_validator_function(validate, schema)

    def _giving(self, old: Any) -> Schema:
        return core_schema.no_info_plain_validator_function(lambda _: self.own(old))

    def own(self, old: Any) -> Any:
        return copy.deepcopy(old) if self._exposed else old

    def _part(self, schema: Schema, old: Any, new: Any) -> Schema:
        if old is _ABSENT:
            return self._fresh(schema)
        return self._giving(old) if self._unchanged(old, new) else self.of(schema, old, new)

    def _record(self, node: Schema, old: Any, new: Mapping[str, Any]) -> Schema:
        if type(old) is not node["cls"]:
            # Inside a model, a subclass is dumped with only the fields of the declared class.
            shown = self._declared.fields(node)
            more = {name: part for name, part in parts_of(old).items() if name not in shown}
            own = self.of(self._declared.learn(type(old)), old, {**more, **new})
            return core_schema.no_info_before_validator_function(lambda given: more | given, own)
        outer = self._config
        self._config = node.get("config")
        inner = self._fields(node["schema"], node, old, new)
        validator = SchemaValidator(self._declared.whole(inner), self._config)
        self._config = outer
        fields = self._declared.fields(node)
        was = parts_of(old)
        unset = [
            name
            for name in (fields.keys() - old.model_fields_set if isinstance(old, BaseModel) else ())
            if (key := fields[name].key_in(new)) is None or self._unchanged(was[name], new[key])
        ]

        def make(given: Any) -> Any:
            values, *more = validator.validate_python(given, by_alias=True, by_name=True)
            if not isinstance(old, BaseModel):
                made = construct(type(old), was | values)
                if node.get("post_init"):
                    made.__post_init__(*more[0] or ())
                return made
            made = construct(type(old), values | (more[0] or {}))
            made.model_fields_set.intersection_update(more[1] - set(unset))
            if node.get("post_init"):
                made.model_post_init(None)
            return made

        return core_schema.no_info_plain_validator_function(make)

    def _fields(self, node: Schema, record: Schema, old: Any, new: Mapping[str, Any]) -> Schema:
        if node["type"] in LAYERS:
            self._exposed = True
            return unnamed(node, schema=self._fields(node["schema"], record, old, new))
        fields = self._declared.fields(record)
        was = _parts(old)

        def narrowed(name: str, field: Schema) -> Schema:
            value = was.get(name, _ABSENT)
            key = fields[name].key_in(new)
            if key is not None:
                part = self._part(field["schema"], value, new[key])
                return field | {"schema": part, **({"init": True} if "init" in field else {})}
            if isinstance(old, BaseModel) and name not in old.model_fields_set:
                kept = core_schema.with_default_schema(self._giving(value), default=value)
                return field | {"schema": kept}
            return field

        if type(node["fields"]) is list:
            return unnamed(node, fields=[narrowed(each["name"], each) for each in node["fields"]])
        return unnamed(node, fields={n: narrowed(n, each) for n, each in node["fields"].items()})

    def _each(self, schema: Schema, olds: Iterator[Any]) -> Schema:
        config = self._config

        def item(new: Any, handler: Callable[[Any], Any]) -> Any:
            old = next(olds, _ABSENT)
            if old is not _ABSENT and (self._still or self._unchanged(old, new)):
                return self.own(old)
            if old is _ABSENT or not _parts(old):
                return handler(new)
            return self._reviser.revise(schema, old, new, config)

        return core_schema.no_info_wrap_validator_function(item, self._fresh(schema))

    def _counterparts(self, old: Any, new: Any) -> Iterator[Any]:
        """For each new item, the old one that it is, or else the one that it replaces."""
        if self._still or (len(new) >= len(old) and all(map(self._unchanged, old, new))):
            return iter(list(old))
        places: dict[str, list[int]] = {}
        for number, item in reversed(list(enumerate(old))):
            places.setdefault(_spelling(item), []).append(number)
        found = [same.pop() if (same := places.get(_spelling(item))) else None for item in new]
        taken = set(found)
        left = [item for number, item in enumerate(old) if number not in taken]
        replaced = iter(left if len(left) == found.count(None) else ())
        return (next(replaced, _ABSENT) if number is None else old[number] for number in found)

    def _holds(self, member: Schema, old: Any, new: Any) -> bool:
        """Whether the old value is of this member of a union, and the new one still may be."""
        for option in self._declared.options(member):
            if option["type"] in RECORDS and isinstance(old, option["cls"]):
                if not isinstance(new, Mapping):
                    return False
                fields = self._declared.fields(self._declared.schema_of(type(old)))
                keys = {name: field.key_in(new) for name, field in fields.items()}
                return set(new) <= {*keys.values(), *parts_of(old)} and all(
                    self._unchanged(getattr(old, name), new[key])
                    for name, key in keys.items()
                    if key
                    and self._declared.options(fields[name].schema)[0]["type"] == "literal"
                    and len(self._declared.options(fields[name].schema)[0]["expected"]) == 1
                )
            if option["type"].removeprefix("typed-") == type(old).__name__:
                return isinstance(new, Mapping) == isinstance(old, Mapping)
        return False


def spelled_alike(value: Any, given: Any) -> bool:
    """Whether `given` is `value`, perhaps as it comes back from JSON."""
    if is_record(given) and type(given) is not type(value):
        return False
    if isinstance(value, Decimal | float | int) and not isinstance(value, bool):
        if isinstance(given, bool) or not isinstance(given, Decimal | float | int | str):
            return False
        with contextlib.suppress(ArithmeticError):
            return Decimal(str(value)) == Decimal(str(given))
    if _spelling(value) == _spelling(given):
        return True
    ours = _parts(value)
    theirs = _parts(given)
    if ours and ours.keys() == theirs.keys():
        return all(spelled_alike(ours[key], theirs[key]) for key in ours)
    if hasattr(value, "fromisoformat") and isinstance(given, str):
        with contextlib.suppress(ValueError):
            return identical(value, type(value).fromisoformat(given))
    return False


def _spelling(value: Any) -> str:
    try:
        return fingerprint(plain(encode(value)))
    except BadValue:
        return str(id(value))


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return parts_of(value) if is_record(value) else {}


def _as_given(old: Any, new: Any) -> Any:
    """The old value, in the shape in which the new one was given."""
    was = _parts(old)
    given = _parts(new)
    if not was or not isinstance(new, Mapping | list | tuple):
        return old
    parts = {key: _as_given(part, given.get(key)) for key, part in was.items()}
    return parts if isinstance(new, Mapping) else list(parts.values())


def _without_drift(old: Any, again: Any, revised: Any) -> Any:
    """`revised`, without the changes that validating `old` once more made too."""
    if identical(old, again):
        return revised
    if identical(again, revised):
        return old
    was = _parts(old)
    drifted = _parts(again)
    now = _parts(revised)
    if not now or type(old) is not type(revised):
        return revised
    parts = {
        key: _without_drift(was[key], drifted[key], part) if key in was and key in drifted else part
        for key, part in now.items()
    }
    if not is_record(revised):
        return parts if isinstance(revised, Mapping) else type(revised)(parts.values())
    for name, part in parts.items():
        if part is not now[name]:
            object.__setattr__(revised, name, part)
    return revised
