"""Putting one conversation's writes to the gate's rules, on a record that is built from its log."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from quarterdeck.core.chat_logs import Called, Said
from quarterdeck.core.errors import BadValue, StepFailed, UsageError
from quarterdeck.core.model import Message, Model
from quarterdeck.core.replies import parse_arguments
from quarterdeck.core.results import Status
from quarterdeck.gate import allowances, facts, judge, repeats
from quarterdeck.gate.call import request_for
from quarterdeck.gate.facts import Outside, Proposed, Valid
from quarterdeck.gate.rules import Precedent, Refusal
from quarterdeck.gate.sources import SourceIndex
from quarterdeck.journal import kinds, payloads, positions, views
from quarterdeck.journal.kinds import Kind, P
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, accepted
from quarterdeck.kernel.run import Run, execution_of
from quarterdeck.kernel.threads import Threads
from quarterdeck.runtime import Runtime
from quarterdeck.testing.backtests.calls import BacktestCall, Drawings, Entered, judged
from quarterdeck.testing.backtests.logs import Conversation
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import Json, decode, encode
from quarterdeck.values.kept import Kept

_TEAM = "backtest"


class JudgeTeam:
    """The gate's judge as a team of one, so that each question gets retries and limits."""

    name = judge.AGENT
    agents = ()
    thinks = True

    def __init__(self, model: Model | str) -> None:
        self.runtime = Runtime("memory://", model=model)

    async def ask(self, question: Message) -> bool:
        result = await self.runtime.run(self, question.text)
        await self.runtime.prune(0, stopped=True)
        if result.status is not Status.COMPLETED:
            raise StepFailed(result.reason)
        return bool(result.output)

    async def lead(self, run: Run, input: str) -> bool:
        ex = execution_of(run)
        key, frame = ex.next_position()
        return await judge.ask(ex, key, frame.author, None, Message("user", input))


@dataclass(slots=True)
class Bench:
    """What all the conversations of a backtest share. `held` has each agent's tools."""

    held: Mapping[str, Mapping[str, Tool]]
    judge: JudgeTeam | None
    drawings: Drawings = field(default_factory=Drawings)
    threads: Threads = field(default_factory=Threads)

    def holder(self, called: Called) -> str | None:
        """The agent that made a call or, where that is not known, the first that could have."""
        names = (called.agent, *self.held)
        return next((name for name in names if called.tool in self.held.get(name, ())), None)


class Rerun:
    """A conversation as it stood at each call. What is recorded stands, whatever the verdict."""

    def __init__(self, bench: Bench, conversation: Conversation, caller: Any, deps: Any) -> None:
        self._bench = bench
        self._conversation = conversation
        self._caller = caller
        self._deps = deps
        self._record = Record(conversation.id)
        self._sources = SourceIndex()
        self._unanswered: list[CallSlot] = []
        self._ending_later: list[tuple[Called, CallSlot]] = []
        self._time = 0.0  # of the latest call that the log gives a time for

    async def writes(self) -> dict[Called, BacktestCall]:
        found: dict[Called, BacktestCall] = {}
        for step in self._conversation.steps:
            if isinstance(step, Said):
                self._hear(step)
            elif isinstance(step, Called) and (agent := self._bench.holder(step)) is not None:
                tool = self._bench.held[agent][step.tool]
                valid = _validated(tool, step)
                slot = self._enter(tool, step, valid, agent)
                self._end_late_writes()
                key = None
                if tool.writes:
                    found[step], key = await self._judge(len(found) + 1, step, slot, valid)
                self._end(tool, slot, step, key)
            elif isinstance(step, Called):
                why = (
                    f"there is no tool {step.tool!r:.80}, so its call was left out. Add a read or "
                    "write tool of that name, which needs no body."
                )
                self._conversation.note(why, step.line)
        return found

    def _add(self, kind: Kind[P], key: str, agent: str, data: P) -> None:
        self._record.apply(kind.name, key, (agent,), data, self._time)

    def _hear(self, said: Said) -> None:
        record = self._record
        if said.imported:
            record.hear(positions.BEFORE_THE_RUN, said.text)
        elif record.turns and not said.new_message:
            record.hear(str(record.latest), said.text)
        else:
            if record.turns:
                ending = payloads.Ending(
                    status="completed", reason="", output=None, seconds=0, retry=[], withdrawn=[]
                )
                self._add(kinds.ENDING, "", _TEAM, ending)
            message = payloads.Message(
                format=kinds.JOURNAL_FORMAT,
                team=_TEAM,
                input=said.text,
                caller=encode(self._caller, "caller"),
                limits={},
                writers=[],
                shape={},
            )
            self._add(kinds.MESSAGE, "", _TEAM, message)

    def _enter(self, tool: Tool, step: Called, valid: Valid | Refusal, agent: str) -> CallSlot:
        record = self._record
        if not record.turns:
            self._hear(Said(""))
        key = positions.child(str(record.latest), len(record.turn.slots))
        request = request_for(tool.name, {tool.name: tool}, "", valid, key)
        request["charged"] = True
        if step.by_code:
            request["by_code"] = True
        self._time = step.time or self._time
        if isinstance(valid, Refusal):
            request["args"] = encode(_as_given(step))
        self._add(kinds.TOOL_REQUEST, key, agent, request)
        return record.calls[-1]

    def _end(self, tool: Tool, slot: CallSlot, step: Called, write_key: str | None) -> None:
        """Give the call the outcome that the log has for it."""
        if slot.request["writes"] and step.outcome != "failed":
            args = encode(step.write.args) if step.write else slot.args.data
            marks = repeats.marks_for(self._record, tool, Kept(args, slot.args.form))
            intent = payloads.Intent(
                tool=slot.name,
                args=args,
                idempotency_key=slot.key,
                write_key=write_key or "",
                approved_by=step.write.approved_by if step.write else None,
                approvers=list(step.write.approvers) if step.write else [],
                idempotent=False,
                subjects=list(marks.subjects),
                turns=list(marks.turns),
            )
            self._add(kinds.INTENT, slot.key, slot.agent, intent)
            if step.outcome == "unknown" and not step.is_waiting:
                self._unanswered.append(slot)
        if step.outcome == "ok":
            result = slot.finished("ok", Kept(_stored(step.result)))
        else:
            result = slot.finished("error" if step.outcome == "failed" else "in_doubt")
        if step.open_until:
            result = accepted(result)
            self._ending_later.append((step, slot))
        self._add(kinds.TOOL_RESULT, slot.key, slot.agent, result)

    def _end_late_writes(self) -> None:
        """An accepted write counts as such until the time at which word of its end came."""
        for step, slot in [each for each in self._ending_later if each[0].open_until <= self._time]:
            self._ending_later.remove((step, slot))
            word = payloads.Settled(tool=slot.name, idempotency_key=slot.key, attention=None)
            word["outcome"] = "not_done" if step.has_failed_since else "ok"
            self._add(kinds.SETTLED, slot.key, slot.agent, word)

    async def _judge(
        self, number: int, step: Called, slot: CallSlot, valid: Valid | Refusal
    ) -> tuple[BacktestCall, str | None]:
        """What the gate would have made of a write, and the key that a repeat would have."""
        call = BacktestCall(
            self._conversation.id,
            number,
            slot.name,
            decode(slot.args.data),
            "allow",
            recorded="failed" if step.has_failed_since else step.outcome,
            time=step.time,
            where=self._conversation.at(step.line),
        )
        if isinstance(valid, Refusal):
            return replace(call, action="invalid", reason=valid.error), None
        context = views.context(self._record, self._deps, slot.agent, slot.name)
        key = repeats.write_key(valid.tool, lambda: context, valid.args)
        if isinstance(key, Refusal):
            return _denied(call, key.error, failed=True), None
        marks = repeats.marks_for(self._record, valid.tool, valid.kept)
        if step.rejection is not None:
            self._bench.drawings.reject(call, marks.subjects, step.rejection)
        proposed = Proposed(self._record, slot, valid.tool, valid.args, lambda: context, key, marks)
        return await self._put_to_the_rules(call, step, proposed), key

    async def _put_to_the_rules(
        self, call: BacktestCall, step: Called, made: Proposed
    ) -> BacktestCall:
        bench, record, slot, tool = self._bench, self._record, made.slot, made.tool
        context = made.context()
        verdict, failed = await facts.ask_policy(tool, context, made.args, bench.threads)
        if verdict.action == "deny":
            return _denied(call, verdict.reason, failed)
        # A recorded model cannot be told of an earlier message's write, so it is taken to insist.
        if repeats.answering_write(record, tool, slot.request, made.equal_write(), is_new=False):
            return _denied(call, "this was already done for this request", failed=False)
        if bench.judge is not None and judge.applies_to(tool, slot):
            answer = await judge.answer_for(record, slot, tool, bench.judge.ask)
            self._add(kinds.ASKED, slot.key, slot.agent, answer)
        not_given = await self._sources.not_given(tool, slot.args.data, context.said)
        try:
            drawn = await allowances.draws(tool, context, made.args, bench.threads)
        except UsageError as error:
            return _denied(call, str(error), failed=True)
        found = facts.gather(made, verdict, Outside(not_given, drawn=drawn))
        found.call = copy(slot)  # as it is now, without the outcome that the log gives it
        found.circumstances = step.circumstances or found.circumstances
        found.precedents = [*found.precedents, *self._may_have_happened(made)]
        counts_writes = repeats.asks_about_repeats(tool)
        entered = Entered(found, drawn, made.marks.subjects, counts_writes, step.open_until)
        bench.drawings.add(call, entered)
        return judged(call, found)

    def _may_have_happened(self, made: Proposed) -> Iterator[Precedent]:
        """The conversation's writes to this subject for which the log has no result."""
        if repeats.asks_about_repeats(made.tool):
            for other in self._unanswered:
                if not set(made.marks.subjects).isdisjoint(other.subjects):
                    yield repeats.of_call(self._record, other, "in_doubt")


def _denied(call: BacktestCall, reason: str, failed: bool) -> BacktestCall:
    return replace(call, action="deny", reason=reason, failed=failed)


def _stored(result: object) -> Json:
    try:
        return encode(result)
    except BadValue:  # too large for a journal, so no policy would have seen it
        return None


def _validated(tool: Tool, step: Called) -> Valid | Refusal:
    if step.kept is None:
        return facts.validate(tool.name, {tool.name: tool}, step.arguments)
    try:  # they were validated when the run made the call, and a second time could change them
        return Valid(tool, arguments.restore(tool, step.kept), step.kept)
    except BadValue as error:
        return Refusal("invalid", str(error))


def _as_given(step: Called) -> Arguments:
    given = step.arguments
    try:
        given = decode(encode(parse_arguments(given) if isinstance(given, str) else given))
    except (ValueError, BadValue):
        return {}
    return given if isinstance(given, Mapping) else {}
