"""What a drill sees of one tool call, at the tool, the policy, the supervisor and the people."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from quarterdeck.core.results import EarlierWrite
from quarterdeck.core.text import count, one_line
from quarterdeck.testing.drills.clock import as_if_on_a_thread
from quarterdeck.tools.context import Arguments, Context, Read, Write
from quarterdeck.tools.tool import Bound, Tool
from quarterdeck.tools.verdicts import Verdict, deny
from quarterdeck.values.codec import decode, encode, to_text

Broken = Iterator[tuple[str, str]]
"""The guarantees that a call breaks, and how."""


@dataclass(frozen=True, slots=True)
class Yes:
    """A yes that the runtime accepted, to `args`.

    `reason`, `allowances` and `earlier` are what was shown.
    """

    by: str
    args: Arguments
    reason: str
    roles: Collection[str] = ()
    edited: bool = False
    allowances: Collection[str] = ()
    earlier: Sequence[EarlierWrite] = ()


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
    ended: Moment | None = None  # when its body was first left

    @property
    def may_have_happened(self) -> bool:
        return self.write is not None or not self.settled


@dataclass(slots=True)
class Position:
    """All that was seen of one tool call. `intent` is when that was stored durably."""

    tool: Tool | None = None
    proposed: Arguments | None = None
    verdict: Verdict | None = None
    checked: Moment | None = None  # when its policy was last asked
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


def shortfall(given: Sequence[Yes], role: str | None, approvals: int) -> str:
    """How these approvals fall short of so many people with the role, if they do."""
    people = {yes.by.strip().casefold() for yes in given if role is None or role in yes.roles}
    if len(people) >= approvals:
        return ""
    if role is not None and not all(role in yes.roles for yes in given):
        return f"on the word of someone without the role '{role}'"
    return f"with {count(len(people), 'approver')}, where it needs {approvals}"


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
