"""`Run`: all that a topology or a node may touch."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from quarterdeck.core.attachments import File
from quarterdeck.core.errors import ToolFailed, UsageError
from quarterdeck.core.model import Message, ToolCall
from quarterdeck.core.replies import parse_arguments
from quarterdeck.core.results import Exchange, Report, Status
from quarterdeck.gate import gate
from quarterdeck.journal import attachments, conversation, kinds, payloads, positions, views
from quarterdeck.journal.conversation import reply_message, result_message
from quarterdeck.journal.slots import (
    CallSlot,
    EscalationSlot,
    HandoffSlot,
    NoteSlot,
    QuestionSlot,
    ReplySlot,
    StepSlot,
)
from quarterdeck.kernel import branching, claims, delegation, model_calls
from quarterdeck.kernel.ending import new_item
from quarterdeck.kernel.execution import Execution, Frame, SignOff
from quarterdeck.kernel.model_calls import Prompt, Purpose
from quarterdeck.kernel.roster import Team, restored_input
from quarterdeck.kernel.signals import Halted, Paused
from quarterdeck.kernel.waiting import Waiting, waiting_for
from quarterdeck.kernel.writer import Author
from quarterdeck.tools.context import Context
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import decode, encode
from quarterdeck.values.kept import Kept, keep, restore
from quarterdeck.values.schema import is_async

T = TypeVar("T")


class Run:
    """Performs effects for a team's code. Each is budgeted, journaled and replayed on resume.

    The code between effects runs again on every resume, so it must make the same choices from the
    same results.

    Parallel branches wait a second for each other to replay, and no longer, since one may need a
    lock that another holds. Those of `gather(in_order=True)` are each checked only in their turn.
    """

    __slots__ = ("_ex", "_files", "_history")

    def __init__(self, execution: Execution) -> None:
        self._ex = execution
        self._history = conversation.Exchanges(execution.record)
        self._files: tuple[File, ...] | None = None if execution.record.files else ()

    @property
    def context(self) -> Context:
        """The run's id, caller and deps, and what was said, read and written before this point.

        What a parallel branch has done is not in it until the branches have joined.
        """
        ex, branch = self._ex, self._ex.branch()
        here, gathered = positions.child(branch.prefix, branch.count), branch.gathered
        agent = branch.frame.author.path[-1]
        return views.context_at(
            ex.record, ex.services.deps, agent, lambda key: positions.precedes(key, here, gathered)
        )

    @property
    def history(self) -> Sequence[Exchange]:
        """The conversation before this message. A worker sees it only if it was passed on."""
        record = self._ex.record
        if not (record.turn.number or record.imported) or not self._ex.branch().frame.sees_history:
            return ()
        return self._history

    @property
    def files(self) -> tuple[File, ...]:
        """The files that came with this message."""
        if self._files is None:
            self._files = attachments.files_of(self._ex.record, self._ex.record.turn)
        return self._files

    @property
    def last_summary(self) -> tuple[str, int]:
        """This agent's summary from an earlier message, and how much of `history` it covers."""
        agent = self._ex.branch().frame.author.path[-1]
        return self._history.last_summary(agent)

    @property
    def waiting(self) -> Waiting | None:
        """If earlier calls waited when this message came: a `note` and a `withdraw` tool."""
        if not self._ex.record.turn.before.waiting:
            return None
        return waiting_for(self._ex.journal, self._ex.branch().frame.author)

    async def call(self, tool: Tool, /, **args: Any) -> Any:
        """Call a tool through the gate. Raises `ToolFailed` if it is refused or fails."""
        if not isinstance(tool, Tool):
            raise UsageError(f"{tool!r:.80} is not a tool. Add @qd.read_tool or @qd.write_tool.")
        return await self._call(tool, args, by_code=True)

    async def _call(self, tool: Tool, args: Mapping[str, Any], by_code: bool) -> Any:
        ex, name = self._ex, tool.name
        key, frame = ex.next_position()
        call_id = f"at_{key}_{ex.record.rewinds}" if ex.record.rewinds else f"at_{key}"
        data = await gate.call_tool(ex, key, frame, name, {name: tool}, args, call_id, by_code)
        await ex.store()
        if "error" not in data:
            return restore(data["result"], tool.returns, data.get("form"))
        outcome = data["outcome"]
        failure = ToolFailed(f"{name} ({outcome}): {data['error']}", tool=name, outcome=outcome)
        # A person's no is final, and so is a write that happened.
        if outcome != "rejected" and ex.record.at(key, CallSlot).write is None:
            failure.positions = [key]
        raise failure

    async def delegate(
        self,
        worker: Team,
        task: Any,
        *,
        reason: str = "",
        sign_off: SignOff | None = None,
        with_history: bool = False,
    ) -> Any:
        """Give an agent or team a task, and return its output. Raises `StepFailed` if it fails.

        `sign_off` is asked about each write that the worker proposes, in place of the nearest
        supervisor above. `with_history` lets the worker see the conversation so far.
        """
        ex = self._ex
        report = await delegation.assign(ex, self, worker, task, reason, sign_off, with_history)
        await ex.store()
        if report.status != "completed":
            message = f"'{worker.name}' failed: {report.error}"
            raise delegation.failure(message, report.status, report.positions)
        return report.output

    def assign(
        self,
        worker: Team,
        task: Any,
        *,
        reason: str = "",
        sign_off: SignOff | None = None,
        with_history: bool = False,
    ) -> Coroutine[Any, Any, Report]:
        """`delegate`, but the outcome, good or bad, comes back as a `Report`."""
        return delegation.assign(self._ex, self, worker, task, reason, sign_off, with_history)

    async def gather(self, *work: Awaitable[Any], in_order: bool = False) -> list[Any]:
        """Await coroutines as parallel branches, and return their results in order.

        If one pauses or fails, the others still run as far as they can. `in_order` starts each
        only when the one before has ended or paused.
        """
        return await branching.gather(self._ex, work, in_order)

    async def ask(self, question: str) -> str:
        """Pause the run until the user answers."""
        ex = self._ex
        key, frame = ex.next_position()
        if (slot := ex.recorded(key, QuestionSlot)) is None:
            path = frame.author.path
            item = new_item("question", ex.record.run_id, key, path, str(question))
            ex.leftovers.wait_for_person(key, lambda: item)
        if slot.item.decision is None:
            raise Paused
        return str(decode(slot.item.decision["text"]))

    async def step(self, fn: Callable[..., Any], /, *args: Any, name: str | None = None) -> Any:
        """Call `fn(*args)`, sync or async, and journal what it returns.

        A finished step does not run again, and one cut short does. The value comes back as the
        function's declared return type, or else as plain data. Raises `StepFailed` if `fn` raises.
        """
        ex = self._ex
        key, frame = ex.next_position()
        name = name or getattr(fn, "__name__", type(fn).__name__)
        slot, adapter = ex.recorded(key, StepSlot, name), ex.services.adapter_of(fn)
        data, cause = slot.result if slot else None, None
        if data is None:
            if not ex.replay.has_entered(key):
                await ex.ready()
            if not is_async(fn):
                fn, args = ex.services.threads.run, (fn, *args)
            data = {"name": name}
            try:
                value = await ex.within(key, frame, fn, *args)
                data["result"], form = keep(value, adapter, f"the result of '{name}'")
                if form is not None:
                    data["form"] = form
            except Exception as error:
                delegation.note_failure(data, cause := error)
            ex.journal.add(kinds.STEP, key, frame.author, data)
            await ex.store()
        if "error" in data:
            message = f"'{name}' failed: {data['error']}"
            raise delegation.failure(message, data["status"], [*data["causes"], key]) from cause
        return restore(data["result"], adapter, data.get("form"))

    async def now(self) -> datetime:
        """The time in UTC, the same on every replay."""
        moment: datetime = await self.step(_now, name="now")
        return moment

    def think(
        self,
        prompt: Prompt,
        messages: Sequence[Message],
        parse: Callable[[Message], T],
        purpose: Purpose = model_calls.INTERNAL,
    ) -> Coroutine[Any, Any, T]:
        """Call a model, and return what `parse` makes of its reply.

        If `parse` raises ValueError, the model is asked once to repair the reply. A second bad
        reply, or a refusal, raises `StepFailed`. `purpose` is for the built-in teams: to stream an
        answer or shorten a conversation, delegate to an `Agent`.
        """
        return model_calls.think(
            self._ex, prompt, messages, lambda data: parse(reply_message(data)), purpose
        )

    async def carry_out(self, calls: Sequence[ToolCall], held: Mapping[str, Tool]) -> list[Message]:
        """Take a model's calls through the gate, and return one result message for each.

        Reads overlap. If any call writes, all run in the order given.
        """
        if len(calls) != 1:
            return await self._carry_out_each(calls, held)
        (key, frame), made = self._ex.next_position(), calls[0]
        call = gate.call_tool(self._ex, key, frame, made.name, held, made.arguments, made.id)
        return [result_message(await call)]

    def outcome_of(self, made: ToolCall) -> str:
        """How a model's call ended, such as `ok` or `denied`. Empty if it has no result."""
        results = (call.result for call in reversed(self._ex.record.calls) if call.result)
        return next((each["outcome"] for each in results if each["call_id"] == made.id), "")

    def reply(self, made: ToolCall, text: str) -> Message:
        """Give its one result to a model's call that the topology handles itself, not a tool."""
        ex = self._ex
        key, frame = ex.next_position()
        author = frame.author
        if (slot := ex.recorded(key, CallSlot, made.name)) is None:
            args = _shown(made.arguments)
            request = payloads.ToolRequest(
                call_id=made.id, tool=made.name, args=args, writes=False, charged=False, given=""
            )
            ex.journal.add(kinds.TOOL_REQUEST, key, author, request)
            slot = ex.record.at(key, CallSlot)
        if (result := slot.result) is None:
            result = slot.finished("ok", Kept(encode(text)))
            ex.journal.add(kinds.TOOL_RESULT, key, author, result)
        return result_message(result)

    def hand_over(self, to: str, reason: str = "") -> None:
        """Put the member named `to` in charge, from here on."""
        ex = self._ex
        key, frame = ex.next_position()
        before = frame.author
        author = Author(before.path, to, before.writers)
        ex.branch().frame = Frame(frame.team, author, frame.signer, frame.sees_history)
        if ex.recorded(key, HandoffSlot, to) is None:
            data: payloads.Handoff = {"from": before.owner, "to": to, "reason": reason}
            ex.journal.add(kinds.HANDOFF, key, author, data)

    def not_done(self, subject: str, detail: str) -> None:
        """Put work that was never done among the result's `problems`."""
        key, frame = self._ex.next_position()
        if self._ex.recorded(key, NoteSlot) is None:
            data = payloads.NotDone(subject=str(subject), detail=str(detail))
            self._ex.journal.add(kinds.NOT_DONE, key, frame.author, data)

    def escalate(self, reason: str) -> None:
        """End the whole run as `blocked`. When someone resumes it, this returns."""
        ex, reason = self._ex, str(reason)
        key, frame = ex.next_position()
        slot = ex.recorded(key, EscalationSlot)
        if slot is None and ex.stop is None:
            data = payloads.Escalation(reason=reason)
            ex.journal.add(kinds.ESCALATION, key, frame.author, data)
        if slot is None or not slot.lifted:
            raise ex.halt(Halted(Status.BLOCKED, reason))

    def so_far(self, output: Any) -> None:
        """Set the output that the run gives if it stops early. Only the top team's counts."""
        if len(self._ex.branch().frame.author.path) == 1:
            self._ex.leftovers.so_far = output

    def conclude(self, reason: str) -> None:
        """Set the reason that the run gives if it completes. Only the top team's counts."""
        if len(self._ex.branch().frame.author.path) == 1:
            self._ex.leftovers.conclusion = str(reason)

    async def _carry_out_each(
        self, calls: Sequence[ToolCall], held: Mapping[str, Tool]
    ) -> list[Message]:
        writes = any(made.name in held and held[made.name].writes for made in calls)
        each = await self.gather(*(self.carry_out([made], held) for made in calls), in_order=writes)
        return [result for (result,) in each]


def execution_of(run: Run) -> Execution:
    """For the package's own teams that need more than a topology may touch."""
    return run._ex


async def pass_on(run: Run, tool: Tool, /, **args: Any) -> Any:
    """`run.call` for a worker that is only a tool. The call is a model's if a model chose it."""
    slots = run._ex.record.turn.slots.values()
    was_chosen = any(isinstance(slot, ReplySlot) and "calls" in slot.reply for slot in slots)
    return await run._call(tool, args, by_code=not was_chosen)


async def lead_team(ex: Execution) -> Kept:
    """The work of a team's run: its code from the top, for the message that is being worked on."""
    record, turn, run = ex.record, ex.record.turn, Run(ex)
    while True:
        frame = Frame(ex.team, Author((record.team,), turn.before.owner, record.writers))
        try:
            input = restored_input(ex.team, turn.message["input"], turn.message.get("form"))
            output = await delegation.lead(ex, run, str(turn.number), frame, input)
        except Paused:
            # A write that waited for another branch to settle one in doubt can now go ahead.
            if record.unsettled or not ex.leftovers.held_back:
                raise
            ex.leftovers.held_back = False
        else:
            return await claims.checked(ex, output)


def _shown(arguments: str) -> Any:
    try:
        return encode(parse_arguments(arguments))
    except ValueError:
        return arguments[:2000]


async def _now() -> datetime:
    return datetime.now(UTC)
