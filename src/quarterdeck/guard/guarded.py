"""The run of an agent that another framework drives.

It has no code to replay, so it is held for one message or call at a time, and a call that is made
again is found by its id and its arguments.
"""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from types import MappingProxyType
from typing import Any, TypeVar

from quarterdeck.core.errors import Conflict, NotFound, RunBusy, UsageError
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Status
from quarterdeck.core.text import check_name
from quarterdeck.gate import facts, gate, rules
from quarterdeck.gate.call import admit, refused, take_up, with_edit_noted
from quarterdeck.gate.facts import Raw, Valid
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


class Guarded:
    """A team of a name and tools alone. Its `shape` tells its runs from those of any other."""

    agents = ()
    shape = MappingProxyType({kinds.GUARD_MARK: ""})

    def __init__(self, name: str, tools: Iterable[Tool]) -> None:
        if not isinstance(tools, Iterable):
            raise UsageError(f"tools must be a list of tools, not {tools!r:.80}.")
        self.name, self.tools = check_name(name, "A guard's name"), tuple(tools)
        self.held = by_name(self.tools, name)

    async def lead(self, run: Any, input: Any) -> None:
        """A first message needs no work."""


class GuardedRun:
    """`clock`, if given, says how long the current message has been worked on."""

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
        self._queue: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    async def open(self) -> None:
        """See whether the run exists, and that it is this guard's."""
        await self._open_store()
        if self._exists:
            return
        with contextlib.suppress(NotFound):
            row = await self._sessions.store.run(self.run_id)
            if (row.team, row.caller) != (self.team.name, caller_hash(self._caller)):
                raise Conflict(
                    f"The run id '{self.run_id}' was already used with another team or caller. "
                    "Give each conversation an id of its own, and always the same caller."
                )
            self._exists = True

    async def in_turn(self, work: Callable[[], Awaitable[T]]) -> T:
        """Work is done in the order of its arrival, and to its end.

        Frameworks cancel their tasks freely, and that must not cut a write short.
        """
        if self._queue is None or self._queue[0] is not asyncio.get_running_loop():
            self._queue = asyncio.get_running_loop(), asyncio.Lock()

        async def queued(lock: asyncio.Lock) -> T:
            async with lock:
                return await work()

        return await asyncio.shield(self._sessions.services.spawn(queued(self._queue[1])))

    async def hear(self, said: Any, key: str, while_waiting: bool = True) -> None:
        if await self._start(said, key):
            return
        async with self._hold() as session:
            record = session.record
            limits = session.limits_for(self.limits)
            if key in record.message_keys:
                if _was_cut_short(record):
                    session.resume(record.turn, limits)
                    await self._drive(session, limits, _settle)
                return
            session.refuse_if_cancelled()
            if not while_waiting:
                _refuse_if_paused(record)
            message = Profile.of(self.team).message(said, limits, key, record)
            for turn in record.open_turns():
                for call in turn.unfinished():
                    _close_unless_awaited(session.journal, call)
            session.add_message(message)
            await self._drive(session, limits, _settle)

    async def call(self, name: str, raw: Raw, call_id: str) -> Outcome:
        await self._start(None, "")
        async with self._hold() as session:
            record = self.record = session.record
            tool = self.team.held.get(name)
            known = self._find(record, name, raw, call_id)
            is_idle = known and _is_old_news(known, call_id) and not _was_cut_short(record)
            if is_idle or record.status is Status.CANCELLED:
                return outcome_of(record, known, tool)
            limits = session.limits_for(self.limits)
            if known is None:
                key = positions.child(str(record.latest), next_place(record.turns[-1]))
                session.resume(record.turns[-1], limits)
            else:
                key = known.key
                turn = record.turns[-1 if known.result else positions.turn_of(key)]
                session.resume(turn, limits, key, alias=call_id or known.request["call_id"])

            async def work(ex: Execution) -> Kept:
                frame = Frame(self.team, ex.journal.author((record.team,)))
                if known is None:
                    id = call_id or f"g{secrets.token_hex(8)}"
                    await gate.see_through(admit(ex, key, frame, name, self.team.held, raw, id))
                else:
                    await gate.see_through(take_up(ex, known, frame, self.team.held, raw))
                return await _settle(ex)

            await self._drive(session, limits, work)
            made = record.slot(key)
            return outcome_of(record, made if isinstance(made, CallSlot) else None, tool)

    async def do(self, work: Work) -> None:
        """Any other work on the current message."""
        async with self._hold() as session:
            session.refuse_if_cancelled()
            limits = session.limits_for(self.limits)
            session.resume(session.record.turn, limits)
            await self._drive(session, limits, work)

    async def _start(self, said: Any, key: str) -> bool:
        """Begin the run, unless it has been begun."""
        await self.open()
        while not self._exists:
            limits = self._sessions.limits_for({}, self.limits)
            message = Profile.of(self.team).message(said, limits, key)
            message["caller"] = encode(self._caller, "caller")
            row = first_row(self.run_id, message)
            try:
                async with self._sessions.create(row, message, None, queue=False) as session:
                    if session is not None:
                        self._exists = True
                        await self._drive(session, limits, _settle)
                        return True
            except RunBusy:  # another task of this runtime is beginning it
                if self._exists:
                    raise
            await asyncio.sleep(0.01)
            await self.open()
        return False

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


async def _settle(ex: Execution) -> Kept:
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
