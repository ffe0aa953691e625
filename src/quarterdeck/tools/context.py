"""What a tool or policy may know about its run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, cast

T = TypeVar("T")

Arguments = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Write:
    """A write that happened, as `ctx.writes` and `result.writes` list it.

    `approvers` are all who approved it, and `approved_by` is the last of them. One that
    `is_final` is no longer merely accepted.
    """

    tool: str
    args: Arguments
    result: Any
    agent: str
    approved_by: str | None = None
    approvers: tuple[str, ...] = field(default=(), compare=False)
    is_final: bool = field(default=True, compare=False)


@dataclass(frozen=True, slots=True)
class Read:
    """A read that succeeded, as `ctx.reads` lists it. Models and dataclasses are dicts here."""

    tool: str
    args: Arguments
    result: Any
    agent: str = ""


def later(make: Callable[[], Sequence[T]]) -> tuple[T, ...]:
    """A context's `said`, `reads` or `writes`, which costs nothing until it is used."""
    return cast(tuple[T, ...], make)


class _OnFirstUse:
    """A tuple field that may be given as a function, which is called when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, context: object, owner: type) -> tuple[Any, ...]:
        if context is None:
            return ()  # the field's default
        given = vars(context)[self._name]
        value = vars(context)[self._name] = tuple(given() if callable(given) else given)
        return value

    def __set__(self, context: object, value: object) -> None:
        vars(context)[self._name] = (value,) if isinstance(value, str) else value


@dataclass(frozen=True)
class Context:
    """What a tool or policy knows about its run.

    `said` holds the user's own texts, oldest first. `reads` and `writes` are the calls that have
    succeeded so far, and only they hold anything that a model or a tool wrote. `tool` is the name
    of the tool being called.

    `idempotency_key` is set while a write executes, and is the same for each try of that write.
    So are `approvers`, if people approved it, and `approved_by`, the last of them.

    `run_id` and `agent` say where the call comes from. Of a structured input, `said` holds the
    strings. In a follow-up it leaves out those that an earlier input or output held, so a state
    that is sent back does not turn a model's answer into the user's words.

    A function gets it as its first parameter, named `ctx` or typed `Context`. The type may be
    optional, annotated or an alias. A context in any other place is refused.
    """

    run_id: str = ""
    caller: Any = None
    deps: Any = None
    idempotency_key: str = ""
    writes: tuple[Write, ...] = cast(Any, _OnFirstUse())
    agent: str = ""
    approved_by: str | None = None
    said: tuple[str, ...] = cast(Any, _OnFirstUse())
    reads: tuple[Read, ...] = cast(Any, _OnFirstUse())
    tool: str = ""
    approvers: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}
