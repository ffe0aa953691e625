"""A tool's rules that speak of its arguments, checked against their names when it is made."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from string import Formatter
from typing import Any

from quarterdeck.core.errors import BadTeam
from quarterdeck.tools.allowances import Allowance, check_terms
from quarterdeck.tools.signatures import bound_keywords, is_context, open_parameters
from quarterdeck.tools.tool import Bound, BoundAllowance, Function

_HUGE_WIDTH = re.compile(r"\d{4}")


def bind_rules(
    tool: str,
    names: Sequence[str],
    policy: Function | None = None,
    key: Function | Sequence[str] | None = None,
    from_user: Sequence[str] = (),
    confirmation: str | Function | None = None,
    allowances: Sequence[Allowance] = (),
) -> dict[str, Any]:
    """These fields of the `Tool` whose arguments have `names`."""
    if policy is not None and not callable(policy):
        raise BadTeam(f"The policy of '{tool}' must be a function that returns a verdict.")
    return {
        "policy": None if policy is None else bind(policy, f"The policy of '{tool}'", names, True),
        "key": _key(key, f"The key of '{tool}'", names),
        "from_user": _chosen(from_user, f"from_user of '{tool}'", names),
        "confirmation": _sentence(confirmation, f"The confirmation of '{tool}'", names),
        "allowances": _allowances(allowances, tool, names),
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
    return tuple(BoundAllowance(a, bound("amount", a), bound("key", a)) for a in known.values())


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
