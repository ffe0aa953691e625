"""Making a tool from a function, with rules that are checked against its arguments' names."""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from string import Formatter
from typing import Annotated, Any, Literal, NotRequired, overload

from pydantic import ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from quarterdeck.core.errors import BadTeam
from quarterdeck.core.model import ToolSpec
from quarterdeck.core.options import Duration, Flag, checks_options, in_seconds
from quarterdeck.tools import arguments
from quarterdeck.tools.allowances import Allowance, check_terms
from quarterdeck.tools.context import Context
from quarterdeck.tools.signatures import (
    bound_keywords,
    innermost,
    is_context,
    layers,
    open_parameters,
    resolved,
)
from quarterdeck.tools.subjects import CALLER
from quarterdeck.tools.tool import (
    DEFAULT_APPROVAL_TTL,
    DEFAULT_TIMEOUT,
    Accepted,
    Bound,
    BoundAllowance,
    Function,
    Tool,
)
from quarterdeck.values.declared import declared
from quarterdeck.values.schema import adapter_for, json_schema, return_adapter

_Phrase = Annotated[
    Annotated[str, Field(pattern=r"\S")] | Literal[False] | None,
    'a phrase such as "to cancel an order", or False',
]
_Subject = Annotated[
    Annotated[list[str] | tuple[str, ...] | str, Field(min_length=1)] | Literal[False] | None,
    "a list of the tool's arguments, or False",
]

_HUGE_WIDTH = re.compile(r"\d{4}")


@overload
def read_tool(fn: Function, /, **options: Any) -> Tool: ...
@overload
def read_tool(
    *, policy: Function | None = ..., timeout: Duration = ..., name: str | None = ...
) -> Callable[[Function], Tool]: ...
@checks_options(BadTeam)  # type: ignore[misc]
def read_tool(
    fn: Function | None = None,
    /,
    *,
    policy: Function | None = None,
    timeout: Duration = DEFAULT_TIMEOUT,
    name: str | None = None,
) -> Tool | Callable[[Function], Tool]:
    """Make a tool that changes nothing. Its schema comes from the type hints and docstring."""

    def build(fn: Function) -> Tool:
        return _build(fn, name, {"policy": policy}, writes=False, timeout=in_seconds(timeout))

    return build if fn is None else build(fn)


@overload
def write_tool(fn: Function, /, **options: Any) -> Tool: ...
@overload
def write_tool(
    *,
    policy: Function | None = ...,
    reconcile: Function | None = ...,
    idempotent: bool = ...,
    key: Function | Sequence[str] | None = ...,
    repeatable: bool = ...,
    timeout: Duration = ...,
    approval_ttl: Duration = ...,
    subject: Sequence[str] | Literal[False] | None = ...,
    asked_for: str | Literal[False] | None = ...,
    from_user: Sequence[str] = ...,
    confirmation: str | Function | None = ...,
    allowances: Sequence[Allowance] = ...,
    name: str | None = ...,
) -> Callable[[Function], Tool]: ...
@checks_options(BadTeam)  # type: ignore[misc]
def write_tool(
    fn: Function | None = None,
    /,
    *,
    policy: Function | None = None,
    reconcile: Function | None = None,
    idempotent: Flag = False,
    key: Function | Sequence[str] | None = None,
    repeatable: Flag = False,
    timeout: Duration = DEFAULT_TIMEOUT,
    approval_ttl: Duration = DEFAULT_APPROVAL_TTL,
    subject: _Subject = None,
    asked_for: _Phrase = None,
    from_user: Sequence[str] = (),
    confirmation: str | Function | None = None,
    allowances: Sequence[Allowance] = (),
    name: str | None = None,
) -> Tool | Callable[[Function], Tool]:
    """Make a tool that changes something. It runs only through the write gate.

    A policy has 30 seconds, or `timeout` if that is shorter. An idempotent write is retried only if
    the tool was also idempotent when it began.

    The judge of `asked_for` is the runtime's model, or else the calling agent's. It is budgeted and
    journaled like any model call, and has 120 seconds. Its answer holds for the phrase until the
    user says more. A `from_user` value that the confirmation leaves out is added to its sentence.

    Args:
        policy: Takes the tool's arguments and returns a verdict. Without one, a person is asked.
        reconcile: Asks the provider how a write ended, and takes what a policy takes. It returns
            the result or `Accepted`, or raises `NotDone`. Anything else means that it cannot tell.
        idempotent: Running it twice with one `ctx.idempotency_key` has the effect of once.
        key: The argument names, or a function of the arguments, that make two calls the same
            write. By default, all of them.
        repeatable: The same write, or another to its subject, may run again with no person.
        timeout: Seconds until the call's outcome counts as unknown.
        approval_ttl: How long after it is asked for an approval can be given and used.
        subject: The arguments that say what a write is about, with "caller" if that counts too. By
            default its ids do. A second write to one subject needs an approval, unless it is False.
        asked_for: What the user must have asked, such as "to cancel an order". If their own words
            do not ask it, they confirm the call first. By default the judge goes by the tool's name
            and description, and its no goes to an approver. False turns the judge off.
        from_user: The arguments that must stand in the user's own words, or be confirmed.
        confirmation: The sentence that the user confirms: a format string over the arguments,
            or a function of the context and the arguments.
        allowances: Limits on these writes that hold across runs.
    """

    def build(fn: Function) -> Tool:
        return _build(
            fn,
            name,
            {
                "policy": policy,
                "reconcile": reconcile,
                "key": key,
                "from_user": from_user,
                "confirmation": confirmation,
                "allowances": allowances,
                "subject": subject,
            },
            asked_for=asked_for or None,
            judged=asked_for is not False,
            writes=True,
            idempotent=idempotent,
            repeatable=repeatable,
            timeout=in_seconds(timeout),
            approval_ttl=in_seconds(approval_ttl),
        )

    return build if fn is None else build(fn)


def _build(fn: Function, name: str | None, rules: Mapping[str, Any], **options: Any) -> Tool:
    if not callable(fn) or isinstance(fn, Tool):
        raise BadTeam(f"A tool is made from a plain function, not {fn!r}.")
    named = next(each for each in layers(fn) if not isinstance(each, partial))
    name = name or getattr(fn, "__name__", "") or getattr(named, "__name__", "")
    if _yields(named) or _yields(type(named).__call__):
        raise BadTeam(f"The tool '{name}' uses yield. Have it return its whole result.")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name or ""):
        raise BadTeam(
            f"Providers do not accept the tool name {name!r}. "
            "Pass name= with up to 64 ASCII letters, digits, '_' or '-'."
        )
    body = Bound.of(fn)
    docs = (inspect.getdoc(each) for each in layers(fn) if each.__doc__ != partial.__doc__)
    description, notes = _read_docstring(next(filter(None, docs), ""))
    parameters = _parameters(fn, open_parameters(fn)[body.takes_context :], str(name), notes)
    return Tool(
        spec=ToolSpec(str(name), description, json_schema(parameters)),
        body=body,
        validate=partial(arguments.validate, parameters),
        returns=return_adapter(fn, Accepted),
        parameters=parameters,
        **bind_rules(str(name), body.names or (), **rules),
        **options,
    )


def _yields(fn: object) -> bool:
    return inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn)


def _parameters(
    fn: Function, parameters: Sequence[inspect.Parameter], name: str, notes: Mapping[str, str]
) -> TypeAdapter[Any]:
    fields = {}
    for parameter in parameters:
        where = f"Parameter '{parameter.name}' of the tool '{name}'"
        if parameter is parameters[0] and _is_self(parameter, fn):
            raise BadTeam(
                f"'{name}' is a method, so it needs its object. Make the tool from the bound "
                f"method, as in qd.read_tool(desk.{name}) or qd.write_tool(desk.{name})."
            )
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise BadTeam(f"{where} cannot be passed by name. Give the tool named parameters.")
        if is_context(parameter, fn):
            raise BadTeam(f"{where} is the context, which must come first. Move it.")
        hint = _resolve_hint(parameter, fn, where)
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
    adapter = adapter_for(shape, f"A parameter of the tool '{name}'")
    if declared(adapter).holds(Context):
        raise BadTeam(
            f"A parameter of the tool '{name}' holds a Context, which a model would fill in. "
            "Take the context as the first parameter, `ctx: qd.Context`."
        )
    return adapter


def _is_self(parameter: inspect.Parameter, fn: Function) -> bool:
    owner = getattr(innermost(fn), "__qualname__", "").rpartition(".")[0]
    return parameter.name in ("self", "cls") and owner != "" and not owner.endswith("<locals>")


def _resolve_hint(parameter: inspect.Parameter, fn: Function, where: str) -> Any:
    if parameter.annotation is parameter.empty:
        raise BadTeam(f"{where} has no type hint. Add one, such as `{parameter.name}: str`.")
    try:
        return resolved(parameter.annotation, fn)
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


def bind_rules(
    tool: str,
    names: Sequence[str],
    policy: Function | None = None,
    key: Function | Sequence[str] | None = None,
    from_user: Sequence[str] = (),
    confirmation: str | Function | None = None,
    allowances: Sequence[Allowance] = (),
    subject: Sequence[str] | Literal[False] | None = None,
    reconcile: Function | None = None,
) -> dict[str, Any]:
    """These fields of the `Tool` whose arguments have `names`."""
    if policy is not None and not callable(policy):
        raise BadTeam(f"The policy of '{tool}' must be a function that returns a verdict.")
    if reconcile is not None and not callable(reconcile):
        raise BadTeam(f"The reconcile of '{tool}' must be a function that asks the provider.")
    return {
        "reconcile": reconcile and bind(reconcile, f"The reconcile of '{tool}'", names, True),
        "policy": None if policy is None else bind(policy, f"The policy of '{tool}'", names, True),
        "key": _key(key, f"The key of '{tool}'", names),
        "from_user": _chosen(from_user, f"from_user of '{tool}'", names),
        "confirmation": _sentence(confirmation, f"The confirmation of '{tool}'", names),
        "allowances": _allowances(allowances, tool, names),
        "subject": _chosen(subject or (), f"The subject of '{tool}'", [*names, CALLER]),
        "repeats_need_approval": subject is not False,
    }


def bind(fn: Function, what: str, names: Sequence[str], may_be_async: bool = False) -> Bound:
    """A function of the context and any of a tool's arguments. `what` names it in an error."""
    bound = Bound.of(fn, {"_", "context", "_context"}.difference(names))
    rest = open_parameters(fn)[bound.takes_context :]
    named = [each for each in rest if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if late := [each.name for each in named if each.name in names and is_context(each, fn)]:
        raise BadTeam(f"{what} takes the context as '{late[0]}', which must come first. Move it.")
    _refuse_strangers([each.name for each in named if each.default is each.empty], what, names)
    if bound.is_async and not may_be_async:
        raise BadTeam(f"{what} must be a plain function, not an async one.")
    if bound.names is None and (fixed := bound_keywords(fn)):
        return replace(bound, names=tuple(name for name in names if name not in fixed))
    return bound


def _key(key: Function | Sequence[str] | None, what: str, names: Sequence[str]) -> Bound | None:
    if key is None:
        return None
    if callable(key):
        return bind(key, what, names)
    return Bound(dict, False, _chosen(key, what, names), False)


def _allowances(given: object, tool: str, names: Sequence[str]) -> tuple[BoundAllowance, ...]:
    def bound(part: str, allowance: Allowance) -> str | Bound | None:
        what = f"The {part} of the allowance '{allowance.name}' on '{tool}'"
        source = getattr(allowance, part)
        if callable(source):
            return bind(source, what, names, True)
        return None if source is None else _chosen(source, what, names)[0]

    known: dict[str, Allowance] = {}
    for each in given if isinstance(given, Iterable) else [given]:
        if not isinstance(each, Allowance):
            raise BadTeam(
                f"The allowances of '{tool}' must be qd.Allowance(...), not {each!r:.80}."
            )
        check_terms(each, known)
        if known[each.name] != each:
            raise BadTeam(f"'{tool}' has two allowances named '{each.name}'. Rename one.")
    return tuple(
        BoundAllowance(each, bound("amount", each), bound("key", each), bound("currency", each))
        for each in known.values()
    )


def _chosen(given: Sequence[str], what: str, names: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise BadTeam(f"{what} must be a list of the tool's arguments, not {given!r:.80}.")
    chosen = (given,) if isinstance(given, str) else tuple(given)
    _refuse_strangers(chosen, what, names)
    return chosen


def _sentence(given: str | Function | None, what: str, names: Sequence[str]) -> Bound | None:
    if given is None:
        return None
    if callable(given):
        return bind(given, what, names)
    if not isinstance(given, str) or not given.strip():
        raise BadTeam(f"{what} must be a sentence or a function, not {given!r:.80}.")
    try:
        used = tuple(dict.fromkeys(_placeholders(given)))
    except ValueError as error:
        raise BadTeam(f"{what} is not a format string: {error}. Write a brace twice.") from None
    _refuse_strangers([name or "{}" for name in used], what, names)
    return Bound(partial(_SentenceFormatter().format, given), False, used, False)


class _SentenceFormatter(Formatter):
    """In "{note:{width}}" a model chooses the width, which could fill the memory."""

    def format_field(self, value: Any, format_spec: str) -> Any:
        if isinstance(value, str | int | float | Decimal) and _HUGE_WIDTH.search(format_spec):
            raise ValueError("a width or a precision must be under 1,000")
        return format(value, format_spec)


def _placeholders(text: str) -> Iterator[str]:
    for _, field, spec, conversion in Formatter().parse(text):
        if field is not None:
            Formatter().convert_field("", conversion)
            yield re.split(r"[.\[]", field)[0]
            yield from _placeholders(spec or "")


def _refuse_strangers(wanted: Iterable[str], what: str, names: Sequence[str]) -> None:
    if strangers := [str(name) for name in wanted if name not in names]:
        raise BadTeam(
            f"{what} takes {', '.join(strangers)}, which the tool does not. "
            f"It may take ctx and any of: {', '.join(names) or 'nothing else'}."
        )
