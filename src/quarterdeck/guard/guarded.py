"""The run of an agent that another framework drives.

It has no code to replay, so it is held for one message or call at a time, and a call that is made
again is found by its id and its arguments.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

from quarterdeck.core.errors import Conflict, NotFound, RunBusy, UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Status
from quarterdeck.core.text import check_name
from quarterdeck.gate import facts, gate, rules
from quarterdeck.gate.call import Call, admit, refused, take_up, with_edit_noted
from quarterdeck.gate.facts import Raw, Valid
from quarterdeck.guard.line import NewCall, Reads, line_for
from quarterdeck.guard.outcome import Outcome, outcome_of
from quarterdeck.journal import kinds, payloads, positions
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot, digest_of, same
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel.execution import Execution, Frame
from quarterdeck.kernel.lifecycle import Profile, caller_hash, first_row
from quarterdeck.kernel.services import Services
from quarterdeck.kernel.session import Session, Sessions, Work
from quarterdeck.kernel.signals import Paused
from quarterdeck.kernel.writer import Journal
from quarterdeck.teams.agent import by_name
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import encode
from quarterdeck.values.kept import Kept

T = TypeVar("T")

GATEWAY = "gateway"
"""What stands for a gateway's clients in the inbox and the ledger."""


class Guarded:
    """A team of a name and tools alone. Its `shape` tells its runs from those of any other."""

    agents = ()
    shape = MappingProxyType({kinds.GUARD_MARK: ""})

    def __init__(self, name: str, tools: Iterable[Tool]) -> None:
        if not isinstance(tools, Iterable):
            raise UsageError(f"tools must be a list of tools, not {tools!r:.80}.")
        self.name, self.tools = check_name(name, "A guard's name"), tuple(tools)
        self.held = by_name(self.tools, name)

    @cached_property
    def profile(self) -> Profile:
        return Profile.of(self)

    async def lead(self, run: Any, input: Any) -> None:
        """A first message needs no work."""


class GuardedRun:
    """`clock`, if given, says how long the current message has been worked on."""

    origin = ""  # whose run it is, if a gateway keeps it

    def __init__(
        self,
        sessions: Sessions,
        open_store: Callable[[], Awaitable[object]],
        team: Guarded,
        run_id: str,
        caller: Any,
        limits: Limits | None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self.run_id = check_name(run_id, "A run id")
        self.team = team
        self.tools = team.tools
        self.limits = limits
        self.record = Record(run_id)  # as of the last time that the run was held here
        self._sessions = sessions
        self._open_store = open_store
        self._caller = caller
        self._clock = clock
        self._exists = False

    async def open(self) -> None:
        """See whether the run exists, and that it is this guard's."""
        await self._open_store()
        if self._exists:
            return
        with contextlib.suppress(NotFound):
            row = await self._sessions.store.run(self.run_id)
            ours = (self.team.name, caller_hash(self._caller), self.origin)
            if (row.team, row.caller, row.origin) != ours:
                others = "token, team" if self.origin else "team"
                raise Conflict(
                    f"The run id '{self.run_id}' was already used with another {others} or caller. "
                    "Give each conversation an id of its own, and always the same caller."
                )
            self._exists = True

    async def in_turn(self, work: Callable[[], Awaitable[T]]) -> T:
        """Work is done in the order of its arrival, and to its end."""

        async def queued() -> T:
            line = line_for(self._sessions, self.run_id)
            async with line.lock:
                await line.let_reads_end()
                return await work()

        return await self._to_its_end(queued())

    async def call_in_turn(self, name: str, raw: Raw, call_id: str) -> Outcome:
        """`call`, after all that came before it. But a read runs beside other reads."""
        tool = self.team.held.get(name)
        if tool is None or tool.writes:
            return await self.in_turn(lambda: self.call(name, raw, call_id))
        return await self._to_its_end(self._read(tool, raw, call_id))

    async def hear(self, said: Any, key: str, while_waiting: bool = True) -> None:
        async with self._hold_or_begin(said, key) as (session, is_new):
            record = session.record
            limits = self._limits(session)
            if is_new:
                await self._drive(session, limits, settle)
                return
            if key in record.message_keys:
                if _was_cut_short(record):
                    session.resume(record.turn, limits)
                    await self._drive(session, limits, settle)
                return
            session.refuse_if_cancelled()
            if not while_waiting:
                _refuse_if_paused(record)
            message = self.team.profile.message(said, limits, key, record)
            for turn in record.open_turns():
                for call in turn.unfinished():
                    _close_unless_awaited(session.journal, call)
            session.add_message(message)
            await self._drive(session, limits, settle)

    async def call(self, name: str, raw: Raw, call_id: str, reads: Reads | None = None) -> Outcome:
        """Hold the run for one call. If that is new, other `reads` may join it."""
        async with self._hold_or_begin(None, "") as (session, is_new):
            record = self.record = session.record
            known = self._find(record, name, raw, call_id)
            is_idle = known and _is_old_news(known, call_id) and not _was_cut_short(record)
            if is_idle or record.status is Status.CANCELLED:
                return self._outcome(record, known, name)
            if known is not None:
                await self._go_on_with(session, known, raw, call_id or known.request["call_id"])
                return self._outcome(record, known, name)
            limits = self._limits(session)
            if not is_new:
                session.resume(record.turns[-1], limits)
            new = NewCall.of(name, raw, call_id)

            async def work(ex: Execution) -> Kept:
                if reads is None:
                    await self._make(new, ex)
                else:
                    await reads.run(ex, new, self._make(new, ex))
                return await settle(ex)

            await self._drive(session, limits, work)
            return self._outcome(record, new.slot, name)

    async def do(self, work: Work) -> None:
        """Any other work on the current message."""
        async with self._hold() as session:
            session.refuse_if_cancelled()
            limits = self._limits(session)
            session.resume(session.record.turn, limits)
            await self._drive(session, limits, work)

    def _to_its_end(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Frameworks cancel their tasks freely, and that must not cut a write short."""
        return asyncio.shield(self._sessions.services.spawn(work))

    async def _read(self, tool: Tool, raw: Raw, call_id: str) -> Outcome:
        line = line_for(self._sessions, self.run_id)
        async with line.lock:
            reads = line.reads
            if reads is not None:
                await self.open()
            if (
                reads
                and reads.has_room()
                and not self._find(reads.ex.record, tool.name, raw, call_id)
            ):
                new = NewCall.of(tool.name, raw, call_id)
                reads.add(new, self._make(new, reads.ex))
            else:
                await line.let_reads_end()
                reads = line.reads = Reads()
                holding = self._sessions.services.spawn(self.call(tool.name, raw, call_id, reads))
                if (first := await reads.held_by(holding)) is None:
                    return holding.result()
                new = first
        record = await reads.wait_for(new)
        return self._outcome(record, new.slot, tool.name)

    def _make(self, new: NewCall, ex: Execution) -> Coroutine[Any, Any, object]:
        """Let a call in at once, so that the next one finds it, and give the rest of its work."""
        key = positions.child(str(ex.record.latest), next_place(ex.record.turns[-1]))
        call = self._admit(ex, key, new)
        new.slot = ex.record.at(key, CallSlot)
        return gate.see_through(call)

    def _admit(self, ex: Execution, key: str, new: NewCall) -> Call | payloads.ToolResult:
        return admit(ex, key, self._frame(ex), new.name, self.team.held, new.raw, new.call_id)

    async def _go_on_with(
        self, session: Session, call: CallSlot, raw: Raw | None, call_id: str
    ) -> None:
        """Take a recorded call up again. With no `call_id`, no one is told its outcome."""
        limits = self._limits(session)
        turn = session.record.turns[-1 if call.result else positions.turn_of(call.key)]
        session.resume(turn, limits, call.key, alias=call_id)

        async def work(ex: Execution) -> Kept:
            await gate.see_through(take_up(ex, call, self._frame(ex), self.team.held, raw))
            return await settle(ex)

        await self._drive(session, limits, work)

    def _frame(self, ex: Execution) -> Frame:
        return Frame(self.team, ex.journal.author((ex.record.team,)))

    def _limits(self, session: Session) -> Limits:
        return session.limits_for(self.limits)

    def _outcome(self, record: Record, call: CallSlot | None, name: str) -> Outcome:
        return outcome_of(record, call, self.team.held.get(name))

    @contextlib.asynccontextmanager
    async def _hold_or_begin(self, said: Any, key: str) -> AsyncIterator[tuple[Session, bool]]:
        """Hold the run, and say whether it is new. If so, this is its first message."""
        await self.open()
        while not self._exists:
            limits = self._sessions.limits_for({}, self.limits)
            message = self.team.profile.message(said, limits, key)
            message["caller"] = encode(self._caller, "caller")
            if self.origin:
                message["served"] = True
            row = first_row(self.run_id, message, self.origin)
            try:
                async with self._sessions.create(row, message, None, queue=False) as session:
                    if session is not None:
                        self._exists = True
                        yield session, True
                        return
            except RunBusy:  # another task of this runtime is beginning it
                if self._exists:
                    raise
            await asyncio.sleep(0.01)
            await self.open()
        async with self._hold() as session:
            yield session, False

    def _hold(self) -> contextlib.AbstractAsyncContextManager[Session]:
        """Calls take turns, so this waits for one elsewhere, or for a dead process's lease."""
        longest = max((tool.timeout for tool in self.tools), default=0)
        patience = self._sessions.leases.seconds + 10 * longest
        return self._sessions.hold(self.run_id, patience=patience)

    async def _drive(self, session: Session, limits: Limits, work: Work) -> None:
        self.record = session.record
        if self._clock is not None:
            self.record.turn.seconds = self._clock()
        await session.drive(self.team, limits, work, is_watched=False)

    def _find(self, record: Record, name: str, raw: Raw, call_id: str) -> CallSlot | None:
        """The same call under this id, or else an equal one that answers any repeat."""
        held = self.team.held
        alike = [c for c in reversed(record.in_view.values()) if c.name == name and not _lapsed(c)]
        candidates = [call for call in alike if _answers_id(record, call, call_id)]
        candidates += [call for call in alike if _answers_any_id(record, call, held.get(name))]
        if not candidates:
            return None
        digest, valid = digest_of(raw), facts.validate(name, held, raw)

        def is_equal(call: CallSlot) -> bool:
            if digest and call.request["given"] == digest:
                return True
            versions = (call.proposed, call.args)
            return isinstance(valid, Valid) and any(facts.is_equal(valid, v, raw) for v in versions)

        equal = filter(is_equal, candidates)
        first = next(equal, None)
        if first is None or first.result is None or first.write is not None:
            return first
        # An old refusal must not hide the same call, made afresh, or no one would come back to it.
        return next((call for call in equal if call.result is None), first)


def next_place(turn: Turn) -> int:
    """The first place in a message's own sequence of effects that is past all those in use."""
    return 1 + max((positions.numbers(key)[1] for key in turn.slots), default=-1)


def _answers_id(record: Record, call: CallSlot, call_id: str) -> bool:
    """Some models number their calls afresh in each reply, so an id does not name a call for good.

    It does until it has been given the outcome, and then for the rest of that message. But a plain
    read is made anew after a write, which may have changed its answer.
    """
    if call_id not in call.told:
        return False
    if call.told[call_id] is None:
        return True
    is_plain_read = not call.request["writes"] and not call.latest_items
    is_stale = is_plain_read and bool(record.writes) and record.writes[-1].intent_seq > call.seq
    return call.told[call_id] == record.latest and not is_stale


def _answers_any_id(record: Record, call: CallSlot, tool: Tool | None) -> bool:
    """Whether it waits, or has an outcome that the gate would not see a repeat meet by itself."""
    if call.result is None:
        return True
    if call.is_untold:
        # The user knows of their own no, and has written since. The gate asks them to confirm.
        return not call.is_taken_back
    if record.latest not in call.told.values():
        return False
    if call.result["outcome"] == "rejected":
        return True
    if not call.stands or tool is None or tool.repeatable:
        return False
    is_edited = not same(call.args.data, call.proposed.data)
    return is_edited or call.write_number < record.turns[-1].before.writes


def _refuse_if_paused(record: Record) -> None:
    """A call from before the latest message was left behind on purpose, and does not count."""
    for call in record.turns[-1].slots.values():
        if not (isinstance(call, CallSlot) and call.is_untold):
            continue
        if call.result is not None or outcome_of(record, call, None).status == "pending":
            raise Conflict(
                f"The agent of '{record.run_id}' is paused in a call of '{call.name}', so it "
                "cannot take a message. Settle what waits and resume it, then send this again. To "
                "chat while calls wait, first make its tools with pause=False."
            )


def _lapsed(call: CallSlot) -> bool:
    """True if a later message closed this call before it ran. The model may then make it again."""
    result = call.result
    return result is not None and result["outcome"] == "not_done" and "unseen" in result


def _was_cut_short(record: Record) -> bool:
    """Nothing resumes a guard's run, so its next call or message must bring it to an ending."""
    return record.status in (Status.RUNNING, Status.QUEUED)


def _is_old_news(call: CallSlot, call_id: str) -> bool:
    """Whether making this call again would change nothing, and so needs no event."""
    call_id = call_id or call.request["call_id"]
    if call.result is not None:
        return call.told.get(call_id) is not None
    return call_id in call.told and rules.is_with_people(call, time.time())


async def settle(ex: Execution) -> Kept:
    for turn in list(ex.record.set_aside.values()):
        for call in turn.unfinished():
            if call.withdrawn:
                _close_unless_awaited(ex.journal, call)
    if ex.record.turn.unfinished():
        raise Paused
    return Kept(None)


def _close_unless_awaited(journal: Journal, call: CallSlot) -> None:
    """An unfinished call stays open if it is in doubt, people have it, or they have said yes.

    Any other gets its result now, so that its run can finish. The first repeat is told of it.
    """
    if call.key in journal.record.unsettled or call.idempotency_key in Services.writing:
        return
    result: payloads.ToolResult | None = call.found_out()
    if result is None and (refusal := rules.refusal(call, time.time())):
        result = refused(call, refusal)
    if result is None and not call.latest_items:  # it was frozen, or cut short by a crash
        result = call.finished("not_done", error="the user wrote again first")
    if result is not None:
        result = {**with_edit_noted(call, result), "unseen": True}
        journal.add(kinds.TOOL_RESULT, call.key, journal.author(call.path), result)
