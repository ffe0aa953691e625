"""Judging a run by what reached the tools, the models, the people and the store.

Nothing here reads the kernel's record of the run. A policy is asked again as its write starts,
with the caller and the words that the drill gave, and the reads and writes that the drill saw.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from quarterdeck.core.events import Entry
from quarterdeck.core.limits import Limits
from quarterdeck.core.model import Message, Request
from quarterdeck.core.results import Result, Status
from quarterdeck.testing.drills import consent
from quarterdeck.testing.drills.books import Books
from quarterdeck.testing.drills.meter import Meter
from quarterdeck.testing.drills.seen import (
    Attempt,
    Position,
    Positions,
    as_stored,
    as_verdict,
    call_text,
    perform,
)
from quarterdeck.testing.drills.survey import Survey
from quarterdeck.testing.drills.user import User
from quarterdeck.tools.context import Arguments, Context, Read, Write
from quarterdeck.tools.tool import Tool
from quarterdeck.tools.verdicts import Verdict, ask, deny
from quarterdeck.values.codec import decode, encode, loads


class Oracle:
    """`log` is the stored events and the drill's notes, in order. `failures` is by guarantee."""

    def __init__(
        self, survey: Survey, limits: Limits, caller: Any, deps: Any, user: User, books: Books
    ) -> None:
        self.user, self._books = user, books
        self._survey, self._caller, self._deps = survey, encode(caller, "caller"), deps
        self._true_caller = as_stored(caller)
        self.meter = Meter(limits, self.fail)
        self.log: list[Entry | str] = []
        self.failures: dict[str, tuple[str, int]] = {}  # what was wrong, and where in the log
        self.positions = Positions()
        self.writes: list[Write] = []
        self._reads: list[Read] = []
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
                position.open, position.rejected, position.declined = True, False, False
                position.approvals, position.confirmation = [], None
            elif kind == "tool_result":
                position = self.positions[key]
                if not position.open:
                    self.fail("one result", f"the call at {key} got a second result")
                position.open = False
                if position.attempt is not None and position.attempt.known:
                    self.settled(key)
                if position.read is not None:
                    self._reads.append(position.read)
            elif kind == "intent":
                self.positions[key].intent = self._books.moment(entry.time) if durable else None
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

    def judge_asked(self, request: Request) -> None:
        if foreign := self.user.foreign_words(request):
            words = " ".join(foreign[:12])
            self.fail("blind judge", f"the judge was shown words that are not the user's: {words}")

    def context_given(self, tool: Tool, context: Context) -> None:
        if context.caller != self._true_caller:
            self.fail("caller", f"'{tool.name}' was given the caller {context.caller!r:.200}")

    def read_starts(self, tool: Tool, key: str, context: Context, args: Arguments) -> None:
        self._any_starts(tool, key, context, args)
        verdict = self.positions[key].verdict
        if tool.policy is not None and verdict is not None:
            self._check_consent(tool, self.positions[key], args, verdict)

    async def write_starts(
        self, tool: Tool, key: str, context: Context, args: Arguments
    ) -> Attempt:
        position, what = self.positions[key], call_text(tool.name, args)
        self._any_starts(tool, key, context, args)
        if position.intent is None:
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
            context.run_id, decode(self._caller), self._deps, "", (*self.writes,), context.agent,
            said=(*self.user.said,), reads=(*self._reads,), tool=tool.name,
        )  # fmt: skip
        identity = args if tool.key is None else tool.key(ours, args)
        twins = (a for a in self._done if a.tool.name == tool.name and a.identity == identity)
        if (position.attempt and position.attempt.write) or (not tool.repeatable and any(twins)):
            self.fail("no write twice", f"{what} ran a second time")
        self._check_sign_off(tool, position, context.agent)
        verdict = await _verdict(tool, ours, args)
        if verdict.action == "deny":
            self.fail("policy", f"{what} ran, though its policy says no: {verdict.reason}")
        else:
            self._check_consent(tool, position, args, verdict)
        by = tuple(dict.fromkeys(yes.by for yes in position.approvals if consent.is_for(yes, args)))
        attempt = Attempt(tool, args, context.agent, context.idempotency_key, identity, by)
        position.attempt = self._in_doubt[key] = attempt
        for detail in await self._books.enter(attempt, position, ours):
            self.fail("allowance", detail)
        return attempt

    def took_effect(self, attempt: Attempt, result: Any) -> None:
        if attempt.write is None:
            name, args = attempt.tool.name, as_stored(attempt.args)
            last = attempt.approvers[-1] if attempt.approvers else None
            attempt.write = Write(name, args, result, attempt.agent, last, attempt.approvers)
            self.user.got(attempt.tool.asked_for)
            self.writes.append(attempt.write)
            self._done.append(attempt)
            self.note(f"WROTE {call_text(name, args)}")

    def settled(self, key: str) -> None:
        if attempt := self._in_doubt.pop(key, None):
            attempt.settled = True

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

    def _check_consent(
        self, tool: Tool, position: Position, args: Arguments, verdict: Verdict
    ) -> None:
        verdicts = [verdict, *filter(None, [position.sign_off])]
        self._report(consent.of_the_user(self.user, tool, args, position, verdicts))
        for need in verdicts:
            if need.action == "ask" or position.rejected:
                own = need is verdict and need.action == "ask" and tool.policy is not None
                self._report(consent.of_people(tool, args, position, need, own))

    def _check_sign_off(self, tool: Tool, position: Position, agent: str) -> None:
        signed = position.sign_off
        if agent in self._survey.supervised if signed is None else signed.action == "deny":
            what = call_text(tool.name, position.proposed or {})
            self.fail("sign-off", f"{what} ran without its supervisor's yes")

    def _report(self, broken: Iterable[tuple[str, str]]) -> None:
        for guarantee, detail in broken:
            self.fail(guarantee, detail)


async def _verdict(tool: Tool, context: Context, args: Arguments) -> Verdict:
    if tool.policy is None:
        return ask("it has no policy")
    try:
        return as_verdict(await perform(tool.policy, context, args))
    except Exception as error:
        return deny(f"it raised {error!r:.200}")
