"""A server's JSON Schema for a tool: what a model is shown, and what its arguments must meet."""

from __future__ import annotations

import copy
import logging
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind
from pydantic_core import PydanticSerializationError, to_json

from quarterdeck.core.errors import BadTeam
from quarterdeck.tools.arguments import require_finite
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.keys import referred_to
from quarterdeck.values.codec import Json, encode, plain

_COMBINERS = ("allOf", "anyOf", "oneOf")
# OpenAI or Anthropic refuses each of these at the top of a tool's schema.
_NOT_SHOWN = (*_COMBINERS, "not", "enum", "const", "$ref", "$schema", "title")
_LONGEST_PROBLEM = 400

_log = logging.getLogger("quarterdeck")


class BadSchema(BadTeam):
    """The server is at fault, and not the application."""


class Parameters:
    """`hidden` are the arguments that the application supplies, and a model cannot."""

    def __init__(self, tool: str, schema: Json, hidden: Collection[str]) -> None:
        self._validator = _compiled(tool, schema)
        parts = list(_parts(schema, schema))
        every = {name: each for part in parts for name, each in part.get("properties", {}).items()}
        if strangers := [name for name in hidden if name not in every]:
            raise BadTeam(
                f"'{tool}' has no argument {', '.join(strangers)} to supply. "
                f"It has: {', '.join(every) or 'none'}."
            )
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
        self.shown = _with_references_kept(self.shown, schema, bool(hidden))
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
        args: Json = sendable(plain(encode(_with_numbers(raw), "arguments")))
        if problem := self._problem(args):
            args = plain(encode(raw, "arguments"))  # a schema may want its amounts as strings
            if self._problem(args):
                raise ValueError(problem)
        for name, default in self._defaults.items():
            if name not in args and not self._problem({**args, name: default}):
                args[name] = default
        return dict(args)

    def _problem(self, args: Json) -> str | None:
        stand_ins = dict.fromkeys(self._hidden)
        errors = self._validator.iter_errors({**args, **stand_ins})
        error = next((e for e in errors if not stand_ins.keys() & e.instance_path[:1]), None)
        if error is None:
            return None
        error = _most_exact(error)
        where = ".".join(map(str, error.instance_path))
        message = error.message
        if len(message) > _LONGEST_PROBLEM:  # it begins with the value, and ends with the rule
            message = f"{message[: _LONGEST_PROBLEM // 2]} … {message[-_LONGEST_PROBLEM // 2 :]}"
        return f"{where}: {message}" if where else message


def refuses(tool: str, schema: Json, args: Json) -> bool:
    """Whether a schema that can be read does not allow these arguments."""
    try:
        return not _compiled(tool, schema).is_valid(args)
    except BadSchema:
        return False


def sendable(args: Json) -> Arguments:
    """What the SDK cannot serialise ends its connection, with every other call that is on it."""
    try:
        to_json(args)
    except PydanticSerializationError:
        raise ValueError("the arguments hold text that is not valid Unicode") from None
    return dict(args)


def _compiled(tool: str, schema: Json) -> jsonschema_rs.Validator:
    """A dialect or a pattern that only the server knows is no reason to lose the tool."""
    schema = copy.deepcopy(schema)
    try:
        jsonschema_rs.validator_cls_for(schema)
    except jsonschema_rs.ReferencingError:
        del schema["$schema"]
    while True:
        try:
            # Offline, so that a `$ref` never makes this process fetch an address or read a file.
            return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
        except ValueError as error:
            if (pattern := _take_out_pattern(schema, error)) is None:
                why = str(error).partition("\n")[0]
                raise BadSchema(
                    f"The server's schema for '{tool}' is not valid JSON Schema ({why:.200}). "
                    "Fix the server, or leave this tool out."
                ) from None
        _log.warning("Only its server checks the pattern %.200r of '%s'.", pattern, tool)


def _take_out_pattern(schema: Json, error: ValueError) -> Json:
    """Remove and return the pattern that did not compile, if that is the error."""
    if not isinstance(error, ValidationError) or error.instance_path[-1:] != ["pattern"]:
        return None
    for part in _objects(schema):
        if isinstance(error.instance, str) and part.get("pattern") == error.instance:
            return part.pop("pattern")
    return None


def _most_exact(error: ValidationError) -> ValidationError:
    """Of a choice that nothing met, the error of the one option whose type was right."""
    if not isinstance(error.kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
        return error
    near = [
        first
        for first, *_ in error.kind.context
        if not isinstance(first.kind, ValidationErrorKind.Type)
        or first.instance_path != error.instance_path
    ]
    return _most_exact(near[0]) if len(near) == 1 else error


def _with_references_kept(shown: Json, schema: Json, hides: bool) -> Json:
    """`shown`, with each part that it has lost but still refers to under `$defs`."""
    shown = copy.deepcopy(shown)
    moved: dict[str, str] = {}
    waiting = list(_objects(shown))
    while waiting:
        part = waiting.pop()
        ref = part.get("$ref")
        target = referred_to(schema, ref)
        is_lost = hides if ref == "#" else referred_to(shown, ref) is None
        if target is None or not is_lost:
            continue
        if ref not in moved:
            definitions = shown.setdefault("$defs", {})
            moved[ref] = f"shared{len(moved) + 1}"
            while moved[ref] in definitions:
                moved[ref] += "_"
            definitions[moved[ref]] = copy.deepcopy(target)
            waiting += _objects(definitions[moved[ref]])
        part["$ref"] = f"#/$defs/{moved[ref]}"
    return shown


def _objects(data: Json) -> Iterator[Json]:
    if isinstance(data, dict):
        yield data
        data = list(data.values())
    for part in data if isinstance(data, list) else ():
        yield from _objects(part)


def _parts(schema: Json, root: Json, depth: int = 0) -> Iterator[Json]:
    """The schema, and those that it combines or refers to, which may name further arguments."""
    if not isinstance(schema, dict) or depth > 4:
        return
    yield schema
    inner = [part for key in _COMBINERS for part in schema.get(key, ())]
    inner += [schema.get("then"), schema.get("else"), referred_to(root, schema.get("$ref"))]
    for part in inner:
        yield from _parts(part, root, depth + 1)


def _with_numbers(value: object) -> object:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral() and value < 2**63 else float(value)
    if isinstance(value, Mapping):
        return {key: _with_numbers(item) for key, item in value.items()}
    return [_with_numbers(item) for item in value] if isinstance(value, list | tuple) else value
