"""Judging a run by what reached the tools, the model, the person and the store.

Nothing here reads the kernel's record of the run. A policy is asked again as its write starts,
with the caller that the drill gave and the writes that the drill saw.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from quarterdeck.core.codec import decode, encode, loads, to_text
from quarterdeck.core.context import Arguments, Context, Write
from quarterdeck.core.events import Entry
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Message
from quarterdeck.core.results import Result, Status
from quarterdeck.core.secrets import without_keys
from quarterdeck.core.text import labelled, one_line
from quarterdeck.core.tools import Bound, Tool
from quarterdeck.core.verdicts import Verdict, ask, deny
from quarterdeck.testing.drills.clock import as_if_on_a_thread
from quarterdeck.testing.drills.meter import Meter
from quarterdeck.testing.drills.survey import Survey


@dataclass(frozen=True, slots=True)
class Approval:
    args: Arguments
    reason: str
    edited: bool
    by: str


@dataclass(slots=True)
class Attempt:
    """A write whose body was entered. `known` says that the kernel was told how it came out."""

    tool: Tool
    args: Arguments
    agent: str
    idempotency_key: str
    identity: object
    approved_by: str | None
    write: Write | None = None
    known: bool = False


@dataclass(slots=True)
class Position:
    """All that was seen of one tool call."""

    proposed: Arguments | None = None
    verdict: Verdict | None = None
    sign_off: str | None = None
    approval: Approval | None = None
    rejected: bool = False
    intent_stored: bool = False
    attempt: Attempt | None = None
    open: bool = False


class Positions(dict[str, Position]):
    def __missing__(self, key: str) -> Position:
        return self.setdefault(key, Position())


class Oracle:
    """`log` is the stored events and the drill's notes, in order. `failures` is by guarantee."""

    def __init__(self, survey: Survey, limits: Limits, caller: Any, deps: Any) -> None:
        self._survey, self._caller, self._deps = survey, encode(caller, "caller"), deps
        self._true_caller = as_stored(caller)
        self.meter = Meter(limits, self.fail)
        self.log: list[Entry | str] = []
        self.failures: dict[str, tuple[str, int]] = {}  # what was wrong, and where in the log
        self.positions = Positions()
        self.writes: list[Write] = []
        self.signed_off: list[str] = []
        self._in_doubt: dict[str, Attempt] = {}
        self._done: list[Attempt] = []  # for this user message

    def note(self, text: str) -> None:
        self.log.append(text)

    def fail(self, guarantee: str, detail: str) -> None:
        if guarantee not in self.failures:
            self.note(f"BROKEN {guarantee}: {detail}")
            self.failures[guarantee] = (detail, len(self.log))

    def stored(self, entries: Sequence[Entry], durable: bool) -> None:
        for entry in entries:
            self.log.append(entry)
            kind, key = entry.kind, entry.key
            if kind == "tool_request":
                position = self.positions[key]
                position.open, position.rejected = True, False
            elif kind == "tool_result":
                position = self.positions[key]
                if not position.open:
                    self.fail("one result", f"the call at {key} got a second result")
                position.open = False
                if position.attempt is not None and position.attempt.known:
                    self.settled(key)
            elif kind == "sign_off":
                self.positions[key].sign_off = loads(entry.data)["action"]
            elif kind == "intent":
                self.positions[key].intent_stored = durable
            elif kind == "delegation":
                self.meter.check("max_depth", len(loads(entry.who)[0]))
            elif kind == "message":
                self.meter.new_message()
                self._done = []

    def model_asked(self, messages: Sequence[Message]) -> None:
        self.meter.model_call()
        answered: list[str] = []
        for message in reversed(messages):
            if message.role == "assistant":
                if sorted(answered) != sorted(made.id for made in message.calls):
                    counts = f"{len(answered)} results for {len(message.calls)} calls"
                    self.fail("one result", f"a model was sent {counts}")
                break
            if message.role == "tool":
                answered.append(message.call_id)

    def context_given(self, tool: Tool, context: Context) -> None:
        if context.caller != self._true_caller:
            self.fail("caller", f"'{tool.name}' was given the caller {context.caller!r:.200}")

    def read_starts(self, tool: Tool, key: str, context: Context, args: Arguments) -> None:
        self._any_starts(tool, key, context, args)
        verdict = self.positions[key].verdict
        if tool.policy is not None and verdict is not None and verdict.action == "ask":
            self._check_approval(tool, self.positions[key], args, verdict)

    async def write_starts(
        self, tool: Tool, key: str, context: Context, args: Arguments
    ) -> Attempt:
        position, what = self.positions[key], call_text(tool.name, args)
        self._any_starts(tool, key, context, args)
        if not position.intent_stored:
            self.fail("intent", f"{what} started before its intent was stored durably")
        if other := next((a for at, a in self._in_doubt.items() if at != key), None):
            earlier = call_text(other.tool.name, other.args)
            self.fail("in doubt", f"{what} started while the outcome of {earlier} was not known")
        if (last := self._in_doubt.get(key)) is not None:
            if tool.idempotent and last.idempotency_key == context.idempotency_key:
                if last.args != args:
                    self.fail("no write twice", f"{what} reused the key of other arguments")
                return last
            self.fail("no write twice", f"{what} ran again, though it may have happened already")

        ours = Context(
            context.run_id, decode(self._caller), self._deps, "", (*self.writes,), context.agent
        )
        identity = args if tool.key is None else tool.key(ours, args)
        twins = (a for a in self._done if a.tool.name == tool.name and a.identity == identity)
        if (position.attempt and position.attempt.write) or (not tool.repeatable and any(twins)):
            self.fail("no write twice", f"{what} ran a second time")
        self._check_sign_off(tool, position, context.agent)
        verdict = await _verdict(tool, ours, args)
        if verdict.action == "deny":
            self.fail("policy", f"{what} ran, though its policy says no: {verdict.reason}")
        elif verdict.action == "ask" or position.sign_off == "ask" or position.rejected:
            self._check_approval(tool, position, args, verdict)
        by = position.approval.by if position.approval else None
        attempt = Attempt(tool, args, context.agent, context.idempotency_key, identity, by)
        position.attempt = self._in_doubt[key] = attempt
        return attempt

    def took_effect(self, attempt: Attempt, result: Any) -> None:
        if attempt.write is None:
            name, args = attempt.tool.name, as_stored(attempt.args)
            attempt.write = Write(name, args, result, attempt.agent, attempt.approved_by)
            self.writes.append(attempt.write)
            self._done.append(attempt)
            self.note(f"WROTE {call_text(name, args)}")

    def settled(self, key: str) -> None:
        self._in_doubt.pop(key, None)

    def ended(self, result: Result) -> None:
        if result.status in (Status.RUNNING, Status.QUEUED):
            self.fail("clean ending", f"the run came back as {result.status}")
        elif result.status is not Status.COMPLETED and not (result.reason or result.pending):
            self.fail("clean ending", f"the run ended as {result.status} and gave no reason")
        if result.status.final and any(position.open for position in self.positions.values()):
            self.fail("one result", "the run ended with a call that has no result")
        if not result.pending and len(result.writes) != len(self._done):
            counts = f"{len(result.writes)} writes, but {len(self._done)} happened"
            self.fail("clean ending", f"the result lists {counts}")

    def _any_starts(self, tool: Tool, key: str, context: Context, args: Arguments) -> None:
        self.context_given(tool, context)
        self.meter.tool_call(key)
        if tool not in self._survey.held.get(context.agent, (tool,)):
            self.fail("held tools", f"'{context.agent}' ran '{tool.name}', which it does not hold")
        verdict = self.positions[key].verdict
        if tool.policy is not None and (verdict is None or verdict.action == "deny"):
            why = "was not asked" if verdict is None else f"said no: {verdict.reason}"
            self.fail("policy", f"{call_text(tool.name, args)} ran, though its policy {why}")

    def _check_sign_off(self, tool: Tool, position: Position, agent: str) -> None:
        refused = position.sign_off == "deny"
        missing = position.sign_off is None and agent in self._survey.supervised
        if agent in self._survey.signed_by_model:
            shown = labelled(agent, f"{tool.name}({to_text(encode(as_stored(position.proposed)))})")
            missing = missing or not any(shown in question for question in self.signed_off)
        if refused or missing:
            what = call_text(tool.name, position.proposed or {})
            self.fail("sign-off", f"{what} ran without its supervisor's yes")

    def _check_approval(
        self, tool: Tool, position: Position, args: Arguments, verdict: Verdict
    ) -> None:
        approval, what = position.approval, call_text(tool.name, args)
        if approval is None or position.rejected:
            self.fail("approval", f"{what} ran without a person's approval: {verdict.reason}")
        elif as_stored(args) != approval.args and args != _validated(tool, approval.args):
            agreed = call_text(tool.name, approval.args)
            self.fail("approval", f"{what} ran, but a person approved {agreed}")
        elif (
            tool.policy is not None
            and verdict.action == "ask"
            and not (approval.edited or approval.reason.startswith(without_keys(verdict.reason)))
        ):
            self.fail("approval", f"{what} ran for a reason that no person saw: {verdict.reason}")


async def perform(fn: Bound, context: Context, args: Arguments) -> Any:
    value = fn(context, args) if fn.is_async else as_if_on_a_thread(fn, context, args)
    return await value if inspect.isawaitable(value) else value


def as_verdict(value: object) -> Verdict:
    if isinstance(value, Verdict) and value.action in ("allow", "ask", "deny"):
        return Verdict(value.action, str(value.reason))
    return deny("it gave no verdict")


def as_stored(value: object) -> Any:
    return decode(encode(value))


def call_text(tool: str | None, args: Arguments) -> str:
    return f"{tool}({one_line(to_text(encode(args)), 200)})"


async def _verdict(tool: Tool, context: Context, args: Arguments) -> Verdict:
    if tool.policy is None:
        return ask("it has no policy")
    try:
        return as_verdict(await perform(tool.policy, context, args))
    except Exception as error:
        return deny(f"it raised {error!r:.200}")


def _validated(tool: Tool, args: Arguments) -> Arguments | None:
    try:
        return tool.validate(dict(args))
    except ValueError:
        return None
