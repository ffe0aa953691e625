"""Making a tool from a function: `read_tool` and `write_tool`."""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, NotRequired, overload

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from quarterdeck.core.codec import dumps, encode
from quarterdeck.core.errors import BadTeam, BadValue
from quarterdeck.core.model import ToolSpec
from quarterdeck.core.schema import adapter_for, json_schema, return_adapter
from quarterdeck.core.tools import (
    DEFAULT_APPROVAL_TTL,
    DEFAULT_TIMEOUT,
    Bound,
    Function,
    Tool,
    is_context,
)


@overload
def read_tool(fn: Function, /, **options: Any) -> Tool: ...
@overload
def read_tool(
    *, policy: Function | None = ..., timeout: float = ..., name: str | None = ...
) -> Callable[[Function], Tool]: ...
def read_tool(
    fn: Function | None = None,
    /,
    *,
    policy: Function | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    name: str | None = None,
    **unknown: Any,
) -> Tool | Callable[[Function], Tool]:
    """Make a tool that changes nothing. Its schema comes from the type hints and docstring."""
    _refuse_unknown("read_tool", unknown, "policy, timeout and name")

    def build(fn: Function) -> Tool:
        return _build(
            fn, name, policy, None, writes=False, timeout=checked_seconds(timeout, "timeout")
        )

    return build if fn is None else build(fn)


@overload
def write_tool(fn: Function, /, **options: Any) -> Tool: ...
@overload
def write_tool(
    *,
    policy: Function | None = ...,
    idempotent: bool = ...,
    key: Function | Sequence[str] | None = ...,
    repeatable: bool = ...,
    timeout: float = ...,
    approval_ttl: float | timedelta = ...,
    name: str | None = ...,
) -> Callable[[Function], Tool]: ...
def write_tool(
    fn: Function | None = None,
    /,
    *,
    policy: Function | None = None,
    idempotent: bool = False,
    key: Function | Sequence[str] | None = None,
    repeatable: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    approval_ttl: float | timedelta = DEFAULT_APPROVAL_TTL,
    name: str | None = None,
    **unknown: Any,
) -> Tool | Callable[[Function], Tool]:
    """Make a tool that changes something. It runs only through the write gate.

    Args:
        policy: Takes the tool's arguments and returns a verdict. Without one, a person is asked.
        idempotent: Running it twice with one `ctx.idempotency_key` has the effect of once.
        key: The argument names, or a function of the arguments, that make two calls the same
            write. By default, all of them.
        repeatable: The same write may run again for one user message.
        timeout: Seconds until the call's outcome counts as unknown.
        approval_ttl: How long after it is asked for an approval can be given and used.
    """
    known = "policy, idempotent, key, repeatable, timeout, approval_ttl and name"
    _refuse_unknown("write_tool", unknown, known)

    def build(fn: Function) -> Tool:
        return _build(
            fn,
            name,
            policy,
            key,
            writes=True,
            idempotent=idempotent,
            repeatable=repeatable,
            timeout=checked_seconds(timeout, "timeout"),
            approval_ttl=checked_seconds(approval_ttl, "approval_ttl"),
        )

    return build if fn is None else build(fn)


def _build(
    fn: Function,
    name: str | None,
    policy: Function | None,
    key: Function | Sequence[str] | None,
    **options: Any,
) -> Tool:
    if not callable(fn) or isinstance(fn, Tool):
        raise BadTeam(f"A tool is made from a plain function, not {fn!r}.")
    name = name or getattr(fn, "__name__", "")
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise BadTeam(f"The tool '{name}' uses yield. Have it return its whole result.")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name or ""):
        raise BadTeam(
            f"Providers do not accept the tool name {name!r}. "
            "Pass name= with up to 64 ASCII letters, digits, '_' or '-'."
        )
    body = Bound.of(fn)
    description, notes = _read_docstring(inspect.getdoc(fn) or "")
    arguments = _arguments_adapter(body, str(name), notes)
    bound_policy, bound_key = bind_rules(str(name), body.names or (), policy, key)
    return Tool(
        spec=ToolSpec(str(name), description, json_schema(arguments)),
        body=body,
        validate=partial(_validated, arguments),
        returns=return_adapter(fn),
        policy=bound_policy,
        key=bound_key,
        **options,
    )


def _validated(arguments: TypeAdapter[Any], raw: Any) -> Any:
    try:
        return arguments.validate_python(raw, by_alias=True, by_name=True)
    except ValidationError as error:
        try:
            if encode(raw) == raw:  # a strict type takes a date or a Decimal as text only in JSON
                return arguments.validate_json(dumps(raw), by_alias=True, by_name=True)
        except BadValue:
            pass
        except ValidationError as as_json:
            if as_json.error_count() < error.error_count() and as_json.errors()[0]["loc"]:
                raise as_json from None
        raise


def bind_rules(
    name: str, names: Sequence[str], policy: Function | None, key: Function | Sequence[str] | None
) -> tuple[Bound | None, Bound | None]:
    """A tool's policy and key, checked against the names of its arguments."""
    context_names = {"_", "context", "_context"}.difference(names)
    if key is not None and not callable(key):
        chosen = (key,) if isinstance(key, str) else tuple(key)
        bound_key: Bound | None = Bound(dict, False, chosen, False)
    else:
        bound_key = None if key is None else Bound.of(key, context_names)
    if policy is not None and not callable(policy):
        raise BadTeam(f"The policy of '{name}' must be a function that returns a verdict.")
    bound_policy = None if policy is None else Bound.of(policy, context_names)
    for role, bound in (("policy", bound_policy), ("key", bound_key)):
        if bound and (strangers := _unfilled(bound, names)):
            raise BadTeam(
                f"The {role} of '{name}' takes {', '.join(strangers)}, which the tool does not. "
                f"It may take ctx and any of: {', '.join(names) or 'nothing else'}."
            )
    if bound_key and bound_key.is_async:
        raise BadTeam(f"The key of '{name}' must be a plain function, not an async one.")
    return bound_policy, bound_key


def _unfilled(bound: Bound, available: Sequence[str]) -> list[str]:
    """The names that a policy or key needs and the tool's arguments do not supply."""
    if bound.fn is dict:
        return [name for name in bound.names or () if name not in available]
    parameters = list(inspect.signature(bound.fn).parameters.values())[bound.takes_context :]
    named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return [p.name for p in named if p.name not in available and p.default is p.empty]


def _arguments_adapter(body: Bound, name: str, notes: Mapping[str, str]) -> TypeAdapter[Any]:
    signature = inspect.signature(body.fn)
    namespace = getattr(inspect.unwrap(getattr(body.fn, "func", body.fn)), "__globals__", {})
    fields = {}
    for parameter in list(signature.parameters.values())[body.takes_context :]:
        where = f"Parameter '{parameter.name}' of the tool '{name}'"
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise BadTeam(f"{where} cannot be passed by name. Give the tool named parameters.")
        if is_context(parameter):
            raise BadTeam(f"{where} is the context, which must come first. Move it.")
        hint = _resolve_hint(parameter, namespace, where)
        if parameter.name in notes:
            hint = Annotated[hint, Field(description=notes[parameter.name])]
        if parameter.default is not parameter.empty:
            default = parameter.default
            is_field = type(default).__name__ == "FieldInfo"
            hint = Annotated[hint, default if is_field else Field(default=default)]
            if not (is_field and default.is_required()):
                hint = NotRequired[hint]
        fields[parameter.name] = hint
    config = with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
    shape = config(typing.cast(Any, TypedDict)("Arguments", fields))
    return adapter_for(shape, f"A parameter of the tool '{name}'")


def _resolve_hint(parameter: inspect.Parameter, namespace: dict[str, Any], where: str) -> Any:
    if parameter.annotation is parameter.empty:
        raise BadTeam(f"{where} has no type hint. Add one, such as `{parameter.name}: str`.")
    holder = type("Hint", (), {"__annotations__": {"hint": parameter.annotation}})
    try:
        return typing.get_type_hints(holder, namespace, {}, include_extras=True)["hint"]
    except NameError as error:
        raise BadTeam(f"{where} has an unknown type ({error}). Import it at the top.") from error


def _read_docstring(doc: str) -> tuple[str, dict[str, str]]:
    """The description, and the notes on arguments from an `Args:` section."""
    section = re.search(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)*)", doc, re.M)
    if section is None:
        return doc.strip(), {}
    notes = re.findall(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", section[1], re.M)
    description = (doc[: section.start()] + doc[section.end() :]).strip()
    return description, {name: " ".join(note.split()) for _, name, note in notes}


def checked_seconds(value: float | timedelta, what: str) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not 0 < seconds < 1e10:
        raise BadTeam(f"{what} must be a positive number of seconds, not {value!r}.")
    return float(seconds)


def _refuse_unknown(decorator: str, unknown: Mapping[str, object], known: str) -> None:
    if unknown:
        raise BadTeam(f"{decorator} has no option {', '.join(unknown)}. It takes {known}.")
