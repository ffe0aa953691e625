"""Users' types: their JSON Schema, validation, and restoring them from the journal."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import or_
from types import FunctionType, UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import ErrorDetails, core_schema

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.secrets import without_keys
from quarterdeck.tools.signatures import innermost, resolved
from quarterdeck.values.codec import Json

_STRUCTURES = ("list", "tuple", "set", "frozen_set", "dict", "model", "dataclass")
# For each kind of pydantic's errors, by the start of its name, what a person is told of the field.
_IN_WORDS = {
    "missing": "is missing",
    "extra_forbidden|unexpected_keyword": "is not known here",
    "(decimal|float)_(parsing|type)|finite_number": "must be a number",
    "int_": "must be a whole number",
    "bool_": "must be true or false",
    "string_type": "must be text",
    "(list|tuple|set|frozen_set)_type": "must be a list",
    "(dict|model|model_attributes|dataclass)_type": "must be a JSON object",
    "date(time)?_(parsing|type|from)": "must be a date, such as 2026-03-01",
}
_DEMAND = re.compile(r"\w+(?: input)? should (.+?)(?: after validation.*)?")


class _LeanSchema(GenerateJsonSchema):
    """Leaves out what costs tokens and tells a model nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        either = super().decimal_schema(schema)
        return next((s for s in either.get("anyOf", ()) if s.get("type") == "number"), either)


def json_schema(adapter: TypeAdapter[Any]) -> Json:
    schema = adapter.json_schema(schema_generator=_LeanSchema)
    for part in (schema, *schema.get("$defs", {}).values()):
        part.pop("title", None)
    return schema


def adapter_for(kind: Any, what: str) -> TypeAdapter[Any]:
    """A validator for a type that a model must produce."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
        json_schema(adapter)
    except (PydanticUserError, TypeError, NameError) as error:
        raise BadTeam(
            f"{what} has no JSON Schema: {str(error).splitlines()[0]} "
            "Use JSON types, Decimal, dates, a dataclass or a pydantic model."
        ) from error
    return adapter


def return_adapter(
    fn: Callable[..., object], wrapper: type | None = None
) -> TypeAdapter[Any] | None:
    """A validator for what `fn` says it returns, if that is more than plain data.

    A value that comes in a generic `wrapper` is validated without it.
    """
    try:
        hint = resolved(getattr(innermost(fn), "__annotations__", {}).get("return", Any), fn)
        hint = hint if wrapper is None else _unwrapped(hint, wrapper)
        if hint in (Any, object, str, int, float, bool, dict, list, type(None), dict[str, Any]):
            return None
        return TypeAdapter(hint)
    except (PydanticUserError, TypeError, NameError):
        return None


def _unwrapped(hint: Any, wrapper: type) -> Any:
    if hint is wrapper:
        return Any
    if get_origin(hint) is wrapper:
        return get_args(hint)[0]
    if get_origin(hint) in (Union, UnionType):
        members = [_unwrapped(each, wrapper) for each in get_args(hint)]
        return Any if Any in members else reduce(or_, members)
    return hint


def explain(error: ValueError) -> str:
    """A validation error in one short line."""
    if not isinstance(error, ValidationError):
        return without_keys(str(error)[:20_000])[:500]
    found = error.errors(include_url=False)
    lines = [f"{'.'.join(map(str, e['loc']))[:80] or 'value'}: {_advice(e)}" for e in found[:5]]
    more = f"; and {len(found) - 5} more" if len(found) > 5 else ""
    return without_keys("; ".join(lines)) + more


def describe_problems(problems: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's errors for a person who filled in a form, as in "amount must be a number"."""
    lines = list(dict.fromkeys(map(_describe_problem, problems)))
    more = f"; and {len(lines) - 5} more" if len(lines) > 5 else ""
    return without_keys("; ".join(lines[:5])) + more


def _describe_problem(problem: Mapping[str, Any]) -> str:
    # In a union, pydantic adds each choice to the place, as in "list[int]".
    name = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))[:80] or "it"
    for kinds, words in _IN_WORDS.items():
        if re.match(kinds, problem["type"]):
            return f"{name} {words}"
    if demand := _DEMAND.fullmatch(problem["msg"]):
        return f"{name} must {demand[1]}"
    return f"{name}: {re.sub('^(Value error|Assertion failed), ', '', problem['msg'])}"


def _advice(error: ErrorDetails) -> str:
    given = error["input"]
    wanted = error["type"].removesuffix("_type")
    if wanted in _STRUCTURES and isinstance(given, str) and given.lstrip()[:1] in ("[", "{"):
        return f"{error['msg']}, but it came as text. Send the JSON value itself, not a string"
    return error["msg"]


def is_async(fn: object) -> bool:
    if type(fn) is FunctionType and not fn.__dict__:  # the usual case, asked on every step
        return bool(fn.__code__.co_flags & inspect.CO_COROUTINE)
    while isinstance(fn, partial):
        fn = fn.func
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
