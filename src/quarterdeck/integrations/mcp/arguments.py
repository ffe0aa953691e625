"""A server's JSON Schema for a tool: what a model is shown, and what its arguments must meet."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic_core import PydanticSerializationError, to_json
from referencing import Registry

from quarterdeck.core.errors import BadTeam
from quarterdeck.tools.arguments import require_finite
from quarterdeck.tools.context import Arguments
from quarterdeck.values.codec import Json, encode, plain

_COMBINERS = ("allOf", "anyOf", "oneOf")
# OpenAI or Anthropic refuses each of these at the top of a tool's schema.
_NOT_SHOWN = (*_COMBINERS, "not", "enum", "const", "$ref", "$schema", "title")


class Parameters:
    """`hidden` are the arguments that the application supplies, and a model cannot."""

    def __init__(self, tool: str, schema: Json, hidden: Collection[str]) -> None:
        kind = validator_for(schema, default=Draft202012Validator)
        try:
            kind.check_schema(schema)
        except SchemaError as error:
            raise BadTeam(
                f"The server's schema for '{tool}' is not valid JSON Schema "
                f"({error.message:.200}). Fix the server, or leave this tool out."
            ) from None
        parts = list(_parts(schema, schema))
        every = {name: each for part in parts for name, each in part.get("properties", {}).items()}
        if strangers := [name for name in hidden if name not in every]:
            raise BadTeam(
                f"'{tool}' has no argument {', '.join(strangers)} to supply. "
                f"It has: {', '.join(every) or 'none'}."
            )
        # An empty registry, so that a `$ref` never makes this process fetch an address.
        self._validator = kind(schema, registry=Registry())
        self._hidden = hidden
        self._properties = {name: each for name, each in every.items() if name not in hidden}
        self._is_open = not any("properties" in part for part in parts) or any(
            part.get("additionalProperties", False) is not False or "patternProperties" in part
            for part in parts
        )
        self._defaults = {
            name: each["default"]
            for name, each in schema.get("properties", {}).items()
            if name not in hidden and isinstance(each, dict) and "default" in each
        }
        self.names = tuple(self._properties)
        self.shown = {key: value for key, value in schema.items() if key not in _NOT_SHOWN}
        self.shown |= {"type": "object", "properties": self._properties}
        if "required" in schema:
            self.shown["required"] = [name for name in schema["required"] if name not in hidden]
        self.whole = self.shown if hidden else schema

    def validate(self, raw: object) -> Arguments:
        """The arguments as they are sent, with defaults, so that the gate judges what will run."""
        if not isinstance(raw, Mapping):
            raise ValueError("the arguments must be a JSON object")
        for name in raw:
            # One that the server ignores would make the same write look like a new one.
            if name in self._hidden or not (self._is_open or name in self._properties):
                raise ValueError(f"{name}: no such argument. It takes: {', '.join(self.names)}")
            require_finite(raw[name], name)
        args = plain(encode(_with_numbers(raw), "arguments"))
        if problem := self._problem(args):
            args = plain(encode(raw, "arguments"))  # a schema may want its amounts as strings
            if self._problem(args):
                raise ValueError(problem)
        for name, default in self._defaults.items():
            if name not in args and not self._problem({**args, name: default}):
                args[name] = default
        return sendable(args)

    def _problem(self, args: Json) -> str | None:
        stand_ins = dict.fromkeys(self._hidden)
        errors = self._validator.iter_errors({**args, **stand_ins})
        error = best_match(e for e in errors if not (e.path and e.path[0] in stand_ins))
        if error is None:
            return None
        where = ".".join(map(str, error.absolute_path))
        return f"{where}: {error.message}" if where else error.message


def sendable(args: Json) -> Arguments:
    """What the SDK cannot serialise ends its connection, with every other call that is on it."""
    try:
        to_json(args)
    except PydanticSerializationError:
        raise ValueError("the arguments hold text that is not valid Unicode") from None
    return dict(args)


def _parts(schema: Json, root: Json, depth: int = 0) -> Iterator[Json]:
    """The schema, and those that it combines or refers to, which may name further arguments."""
    if not isinstance(schema, dict) or depth > 4:
        return
    yield schema
    inner = [part for key in _COMBINERS for part in schema.get(key, ())]
    inner += [schema.get("then"), schema.get("else")]
    match schema.get("$ref", "").split("/"):
        case ["#", ("$defs" | "definitions") as section, name]:
            inner.append(root.get(section, {}).get(name))
    for part in inner:
        yield from _parts(part, root, depth + 1)


def _with_numbers(value: object) -> object:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral() and value < 2**63 else float(value)
    if isinstance(value, Mapping):
        return {key: _with_numbers(item) for key, item in value.items()}
    return [_with_numbers(item) for item in value] if isinstance(value, list | tuple) else value
