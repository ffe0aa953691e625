"""What a drill sees of one tool call, at the tool, the policy, the supervisor and the people."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from quarterdeck.core.text import one_line
from quarterdeck.testing.drills.clock import as_if_on_a_thread
from quarterdeck.tools.context import Arguments, Context, Read, Write
from quarterdeck.tools.tool import Bound, Tool
from quarterdeck.tools.verdicts import Verdict, deny
from quarterdeck.values.codec import decode, encode, to_text


@dataclass(frozen=True, slots=True)
class Yes:
    """A yes that the runtime accepted, to `args`. `reason` and `allowances` are what was shown."""

    by: str
    args: Arguments
    reason: str
    roles: Collection[str] = ()
    edited: bool = False
    allowances: Collection[str] = ()


@dataclass(slots=True)
class Attempt:
    """A write whose body was entered.

    `known` says that the kernel was told how it came out, and `settled` that this was stored.
    """

    tool: Tool
    args: Arguments
    agent: str
    idempotency_key: str
    identity: object
    approvers: tuple[str, ...]
    write: Write | None = None
    known: bool = False
    settled: bool = False


@dataclass(slots=True)
class Position:
    """All that was seen of one tool call. `intent` is when that was stored durably."""

    proposed: Arguments | None = None
    verdict: Verdict | None = None
    sign_off: Verdict | None = None
    approvals: list[Yes] = field(default_factory=list)
    confirmation: Yes | None = None
    rejected: bool = False
    declined: bool = False
    intent: Moment | None = None
    attempt: Attempt | None = None
    read: Read | None = None
    open: bool = False


@dataclass(frozen=True, slots=True, order=True)
class Moment:
    """`number` orders the moments of all runs, and `time` is Unix seconds."""

    number: int
    time: float


class Positions(dict[str, Position]):
    def __missing__(self, key: str) -> Position:
        return self.setdefault(key, Position())


async def perform(fn: Bound, context: Context, args: Arguments) -> Any:
    value = fn(context, args) if fn.is_async else as_if_on_a_thread(fn, context, args)
    return await value if inspect.isawaitable(value) else value


def as_verdict(value: object) -> Verdict:
    if isinstance(value, Verdict) and value.action in ("allow", "confirm", "ask", "deny"):
        return replace(value, reason=str(value.reason))
    return deny("it gave no verdict")


def as_stored(value: object) -> Any:
    return decode(encode(value))


def call_text(tool: str | None, args: Arguments) -> str:
    return f"{tool}({one_line(to_text(encode(args)), 200)})"


def scalars(value: Any) -> Iterator[Any]:
    """The values inside plain data."""
    if isinstance(value, Mapping | list | tuple | set | frozenset):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from scalars(part)
    elif value is not None:
        yield value
