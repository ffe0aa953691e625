"""Taking one conversation's writes through the stages of the gate that need no run."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from quarterdeck.core.chat_logs import Called, Said
from quarterdeck.core.errors import BadValue, UsageError, describe
from quarterdeck.core.replies import parse_arguments
from quarterdeck.gate import allowances, confirmation, judging
from quarterdeck.gate.judging import Refusal, Valid
from quarterdeck.gate.sources import SourceIndex
from quarterdeck.kernel.threads import Threads
from quarterdeck.testing.backtests.allowances import Tally
from quarterdeck.testing.backtests.calls import BacktestCall
from quarterdeck.testing.backtests.judge import Answer, Judge
from quarterdeck.testing.backtests.logs import Conversation
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments, Context, Read, Write, later
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import decode, encode


@dataclass(slots=True)
class Gate:
    """What all the conversations of a backtest share. `held` has each agent's tools."""

    held: Mapping[str, Mapping[str, Tool]]
    judge: Judge | None
    tally: Tally = field(default_factory=Tally)
    threads: Threads = field(default_factory=Threads)

    def holder(self, called: Called) -> str | None:
        """The agent that made a call or, where that is not known, the first that could have."""
        names = (called.agent, *self.held)
        return next((name for name in names if called.tool in self.held.get(name, ())), None)


class Replay:
    """A conversation as it stood at each call. What is recorded stands, whatever the verdict."""

    def __init__(self, gate: Gate, conversation: Conversation, caller: Any, deps: Any) -> None:
        self._gate, self._conversation = gate, conversation
        self._caller, self._deps = caller, deps
        self._said: list[str] = []
        self._imported = 0
        self._reads: list[Read] = []
        self._writes: list[Write] = []
        self._done: set[str] = set()
        self._answers: dict[str, Answer] = {}
        self._sources = SourceIndex()
        self._acted_on: set[str] = set()  # the phrases that have led to a write in this message
        self._used_up: dict[str, int] = {}  # for each phrase, how much of `_said` is spent

    async def writes(self) -> dict[Called, BacktestCall]:
        judged: dict[Called, BacktestCall] = {}
        for step in self._conversation.steps:
            if isinstance(step, Said):
                self._hear(step)
            elif isinstance(step, Called) and (agent := self._gate.holder(step)) is not None:
                tool = self._gate.held[agent][step.tool]
                valid = _validated(tool, step)
                args = decode(valid.kept.data) if isinstance(valid, Valid) else _as_given(step)
                if tool.writes:
                    call = BacktestCall(
                        self._conversation.id, len(judged) + 1, tool.name, args, "allow",
                        recorded=step.outcome, time=step.time,
                        where=self._conversation.at(step.line),
                    )  # fmt: skip
                    judged[step] = await self._judge(call, valid, self._now(agent, tool))
                self._remember(tool, step, args, agent)
            elif isinstance(step, Called):
                why = (
                    f"there is no tool {step.tool!r:.80}, so its call was left out. Add a read or "
                    "write tool of that name, which needs no body."
                )
                self._conversation.note(why, step.line)
        return judged

    def _hear(self, said: Said) -> None:
        if said.new_message:
            self._used_up |= dict.fromkeys(self._acted_on, len(self._said))
            self._acted_on.clear()
            self._done.clear()
        self._answers.clear()
        if said.text:
            self._said.append(said.text)
            self._imported += said.imported

    def _remember(self, tool: Tool, step: Called, args: Arguments, agent: str) -> None:
        if tool.asked_for and step.outcome != "failed":
            self._acted_on.add(tool.asked_for)
        if step.outcome == "ok" and tool.writes:
            self._writes.append(step.write or Write(tool.name, args, step.result, agent))
        elif step.outcome == "ok":
            self._reads.append(Read(tool.name, args, step.result, agent))

    def _now(self, agent: str, tool: Tool) -> Context:
        said, reads, writes = len(self._said), len(self._reads), len(self._writes)
        return Context(
            self._conversation.id, self._caller, self._deps, agent=agent, tool=tool.name,
            said=later(lambda: self._said[:said]),
            reads=later(lambda: deepcopy(self._reads[:reads])),
            writes=later(lambda: deepcopy(self._writes[:writes])),
        )  # fmt: skip

    async def _judge(
        self, call: BacktestCall, valid: Valid | Refusal, context: Context
    ) -> BacktestCall:
        if isinstance(valid, Refusal):
            return replace(call, action="invalid", reason=valid.error)
        tool, args, _ = valid
        try:
            keys = judging.write_keys(tool, context, args)
        except Exception as error:
            return _failed(call, f"its key function failed: {describe(error)}")
        verdict, failed = await judging.ask_policy(tool, context, args, self._gate.threads)
        if verdict.action == "deny":
            return replace(call, action="deny", reason=verdict.reason, failed=failed)
        if not self._done.isdisjoint(keys):
            return replace(call, action="deny", reason="this was already done for this request")

        call = replace(call, reason=verdict.reason)
        doubt, failed = await self._doubt(valid, context)
        if doubt or confirmation.text_of(verdict) is not None:
            reason = doubt or verdict.reason or "the policy wants it confirmed"
            call = replace(call, action="confirm", reason=reason, confirm=True, failed=failed)
        if verdict.action == "ask":
            needs = verdict.role, verdict.approvals
            call = replace(
                call, action="ask", reason=verdict.reason, role=needs[0], approvals=needs[1]
            )
        try:
            drawn = await allowances.draws(tool, context, args, self._gate.threads)
        except UsageError as error:
            return _failed(call, str(error))
        self._gate.tally.add(call, drawn)
        if call.recorded == "ok":
            self._done.update(keys)
        return call

    async def _doubt(self, valid: Valid, context: Context) -> tuple[str, bool]:
        """Why the user's words do not clearly ask for this, and whether the judge failed."""
        phrase, judge = valid.tool.asked_for, self._gate.judge
        if phrase is not None and judge is not None:
            if phrase not in self._answers:
                unspent = self._said[self._used_up.get(phrase, self._imported) :]
                self._answers[phrase] = await judge.ask(unspent, phrase)
            yes, error = self._answers[phrase]
            if not yes:
                return error or f"the user did not ask {phrase}", bool(error)
        if names := await self._sources.not_given(valid.tool, valid.kept.data, context.said):
            return f"the user did not give {', '.join(names)}", False
        return "", False


def _failed(call: BacktestCall, reason: str) -> BacktestCall:
    return replace(
        call, action="deny", reason=reason, failed=True, confirm=False, role=None, approvals=0
    )


def _validated(tool: Tool, step: Called) -> Valid | Refusal:
    if step.kept is None:
        return judging.validate(tool.name, {tool.name: tool}, step.arguments)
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
