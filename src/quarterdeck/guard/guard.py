"""A guard takes the run for each message or call, and gives it up again before it returns."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, Self, TypeVar

from quarterdeck.core.errors import Conflict, NotFound, RunBusy, UsageError
from quarterdeck.core.limits import Limits, chosen
from quarterdeck.core.results import Status
from quarterdeck.core.store import RunInfo
from quarterdeck.core.text import check_name
from quarterdeck.gate import admission, gate
from quarterdeck.guard.guarded import Guarded
from quarterdeck.guard.matching import find, ids_of
from quarterdeck.guard.outcome import Outcome, outcome_of
from quarterdeck.journal import kinds, positions
from quarterdeck.journal.slots import CallSlot
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel import waiting
from quarterdeck.kernel.budget import Budget
from quarterdeck.kernel.cost_guard import Usual
from quarterdeck.kernel.custody import as_it_was, end_cancelled
from quarterdeck.kernel.driver import Work
from quarterdeck.kernel.ending import close_call
from quarterdeck.kernel.execution import Execution, Frame
from quarterdeck.kernel.host import Host, RunRequest
from quarterdeck.kernel.signals import Paused
from quarterdeck.kernel.writer import Journal
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import encode, fingerprint
from quarterdeck.values.kept import Kept

T = TypeVar("T")

_POLL = 0.02


class Guard:
    """The gate, journal and inbox for one conversation. It may be used from any task or process.

    A call that waits for a person outlasts new messages. Limits on model calls, tokens and cost
    count only the judge of `asked_for`, and `deadline` only the time inside the guard. Only
    `user_said` gives the user's words, since a framework's transcript also puts tasks and summaries
    in the user's role.
    """

    def __init__(
        self,
        host: Host,
        open_store: Callable[[], Awaitable[object]],
        block: Callable[[Coroutine[Any, Any, Any]], Any],
        tools: Iterable[Tool],
        run_id: str,
        caller: Any,
        name: str,
        limits: Limits | None,
    ) -> None:
        self.run_id, self._team = check_name(run_id, "A run id"), Guarded(name, tools)
        self.tools, self._held = self._team.tools, self._team.held
        self._host, self._open_store, self._caller, self._limits = host, open_store, caller, limits
        self._block, self._exists = block, False
        self._queue: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    async def __aenter__(self) -> Self:
        await self._look()
        return self

    async def __aexit__(self, *_: object) -> None:
        """A guard holds nothing between its calls."""

    async def user_said(self, text: str, id: str | None = None) -> None:
        """Record a message of the user's, which renews the budget. A known `id` is ignored."""
        if not isinstance(text, str):
            raise UsageError(f"What the user said must be text, not {text!r:.80}.")
        key = "" if id is None else _storable(id, "id")
        await self._in_turn(lambda: self._hear(text, key))

    async def call(
        self, tool: str, args: str | Mapping[str, Any], *, call_id: str | None = None
    ) -> Outcome:
        """Take a call through the gate. `args` may be the JSON text that the model wrote.

        A call that was made before gives its recorded outcome, or runs if it has been approved
        since. If the awaiting task is cancelled, the call still goes on to its end.
        """
        if not isinstance(tool, str) or not isinstance(args, str | Mapping):
            raise UsageError("Give the tool's name, and its arguments as a dict or as JSON text.")
        id = _storable(call_id, "call_id") if call_id else ""
        raw = args if isinstance(args, str) else dict(args)
        return await self._in_turn(lambda: self._call(tool, raw, id))

    def user_said_sync(self, text: str, id: str | None = None) -> None:
        """`user_said`, for code that is not async."""
        self._block(self.user_said(text, id))

    def call_sync(
        self, tool: str, args: str | Mapping[str, Any], *, call_id: str | None = None
    ) -> Outcome:
        """`call`, for code that is not async."""
        outcome: Outcome = self._block(self.call(tool, args, call_id=call_id))
        return outcome

    async def _in_turn(self, work: Callable[[], Awaitable[T]]) -> T:
        """Work is done in the order of its arrival, and to its end.

        Frameworks cancel their tasks freely, and that must not cut a write short.
        """
        if self._queue is None or self._queue[0] is not asyncio.get_running_loop():
            self._queue = asyncio.get_running_loop(), asyncio.Lock()

        async def queued(lock: asyncio.Lock) -> T:
            async with lock:
                return await work()

        return await asyncio.shield(self._host.services.spawn(queued(self._queue[1])))

    async def _hear(self, said: Any, key: str) -> None:
        if await self._start(said, key):
            return
        async with self._hold() as (journal, before):
            record = journal.record
            if key and any(turn.message.get("key") == key for turn in record.turns):
                await self._let_go(journal, before)
                return
            limits = self._host.limits_for(record.limits, self._limits)
            async with self._host.custody.undone_on_error(journal, before):
                message = self._host.next_message(record, self._team, said, limits, key)
            for turn in (record.turn, *list(record.set_aside.values())):
                for call in turn.unfinished():
                    _close_unless_awaited(journal, call)
            journal.add(kinds.MESSAGE, "", journal.author((record.team,)), message)
            await self._drive(journal, before, limits, _settle)

    async def _call(self, name: str, raw: admission.Raw, call_id: str) -> Outcome:
        await self._start(None, "")
        async with self._hold() as (journal, before):
            record, tool = journal.record, self._held.get(name)
            known = find(record, self._held, name, raw, call_id)
            turn = record.turns[positions.turn_of(known.key) if known else -1]
            # An id that the call does not have yet is stored, so that it always finds this call.
            alias = call_id if call_id and known and call_id not in ids_of(known) else None
            is_idle = known and not alias and (known.result or not waiting.may_go_on(record, known))
            if is_idle or record.status is Status.CANCELLED:
                await self._let_go(journal, before)
                return outcome_of(record, known, tool)
            limits = self._host.limits_for(record.limits, self._limits)
            stored = encode(chosen(limits))
            if known is None:
                key = positions.child(str(turn.number), self._next_place(turn))
                journal.resume(turn, stored)
            else:
                key = known.key
                journal.resume(turn, stored, key, alias)

            async def work(ex: Execution) -> Kept:
                frame = Frame(self._team, journal.author((record.team,)))
                if known is None:
                    id = call_id or f"g{secrets.token_hex(8)}"
                    call = admission.admit(ex, key, frame, name, self._held, raw, id)
                else:
                    call = admission.take_up(ex, known, frame, self._held, raw)
                await gate.see_through(call)
                return await _settle(ex)

            await self._drive(journal, before, limits, work)
            made = turn.slots.get(key)
            return outcome_of(record, made if isinstance(made, CallSlot) else None, tool)

    def _next_place(self, turn: Turn) -> int:
        return sum(isinstance(slot, CallSlot) for slot in turn.slots.values())

    async def _look(self) -> None:
        """See whether the run exists, and that it is this guard's."""
        await self._open_store()
        with contextlib.suppress(NotFound):
            info = await self._host.store.run(self.run_id)
            caller = "" if self._caller is None else fingerprint(encode(self._caller, "caller"))
            if (info.team, info.caller) != (self._team.name, caller):
                raise Conflict(
                    f"The run id '{self.run_id}' was already used with another team or caller. "
                    "Give each conversation an id of its own, and always the same caller."
                )
            self._exists = True

    async def _start(self, said: Any, key: str) -> bool:
        """Begin the run, unless it has been begun."""
        await (self._open_store() if self._exists else self._look())
        while not self._exists:
            # If another has begun it meanwhile, it is left as it is.
            request = RunRequest(
                self._team, self.run_id, self._limits, leaves=list(Status), key=key
            )
            try:
                await self._host.start(request, said, self._caller, "")
            except Conflict as conflict:
                await self._look()
                if not (self._exists or isinstance(conflict, RunBusy)):
                    raise  # it was pruned or erased
            else:
                self._exists = True
                return True
            await asyncio.sleep(_POLL)
        return False

    @contextlib.asynccontextmanager
    async def _hold(self) -> AsyncIterator[tuple[Journal, RunInfo]]:
        """Calls take turns, so this waits for one elsewhere, or for a dead process's lease."""
        custody = self._host.custody
        longest = max((tool.timeout for tool in self.tools), default=0)
        give_up = time.monotonic() + custody.leases.seconds + 10 * longest
        while True:
            with contextlib.ExitStack() as claim:
                try:
                    claim.enter_context(custody.leases.claim(self.run_id))
                    journal, before = await custody.take(self.run_id, custody.listeners())
                except RunBusy:
                    if time.monotonic() > give_up:
                        raise
                else:
                    if not before.cancel_requested or journal.record.status.final:
                        yield journal, before
                        return
                    await end_cancelled(journal)
            await asyncio.sleep(_POLL)

    async def _let_go(self, journal: Journal, before: RunInfo) -> None:
        await journal.release(as_it_was(before, journal.record))
        self._host.custody.recent.keep(journal)

    async def _drive(self, journal: Journal, before: RunInfo, limits: Limits, work: Work) -> None:
        budget = Budget(limits, journal.record.turn.spend, Usual())
        ex = Execution(self._team, journal, budget, self._host.services, None)
        await self._host.custody.drive(ex, before, work)


def _storable(id: str, what: str) -> str:
    """Some providers put a signature of several kilobytes in each call's id."""
    return fingerprint(id) if isinstance(id, str) and len(id) > 200 else check_name(id, what)


async def _settle(ex: Execution) -> Kept:
    if ex.record.turn.unfinished():
        raise Paused
    return Kept(None)


def _close_unless_awaited(journal: Journal, call: CallSlot) -> None:
    """An unfinished call outlasts a new message if people have it, or have said yes to it."""
    if call.key in journal.record.unsettled:
        return
    holds = [hold for hold in (call.confirmation, *call.approvals[-1:]) if hold]
    if not call.is_waiting:
        close_call(journal, call, "the user wrote again")
        return
    no = next((d for hold in holds if (d := hold.decision) and d["action"] == "reject"), None)
    if no is not None:
        why = ": ".join(filter(None, ("a person rejected this call", no.get("reason"))))
        result = call.finished("rejected", error=why)
    elif not holds:  # frozen, or cut short by a crash
        result = call.finished("not_done", error="the user wrote again first")
    elif max(hold.item.expires_at or 0 for hold in holds) <= time.time():
        result = call.finished("expired", error="the request expired")
    else:
        return
    journal.add(kinds.TOOL_RESULT, call.key, journal.author(call.path), result)
