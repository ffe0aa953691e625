"""What a token can do with a gateway's tools, whichever protocol it comes by."""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from quarterdeck.core.errors import AlreadyDecided, Conflict, NotFound, RunBusy, UsageError
from quarterdeck.core.results import Pending
from quarterdeck.core.store import CallRef, RunInfo, WriteQuery
from quarterdeck.gate import facts
from quarterdeck.guard.guard import Guard
from quarterdeck.guard.guarded import GATEWAY, Guarded
from quarterdeck.guard.line import new_call_id
from quarterdeck.guard.outcome import Outcome, outcome_of
from quarterdeck.guard.served import ServedRun
from quarterdeck.journal import kinds
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot
from quarterdeck.kernel.lifecycle import caller_hash
from quarterdeck.runtime import Runtime
from quarterdeck.serve.scheduler import Scheduler
from quarterdeck.serve.tokens import Token
from quarterdeck.tools import arguments
from quarterdeck.tools.context import Arguments, Context
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import fingerprint, loads, plain
from quarterdeck.values.kept import Kept

JOINS_FOR = 30 * 60.0
"""For how many seconds after its end an identical write is taken for a retry."""

# A call that came with an idempotency key has an id that says so, since a task brings nothing else.
_KEYED = "k"


@dataclass(frozen=True, slots=True)
class Request:
    """A call that has no id of its own. `caller` and `conversation` are as the client named them.

    `key` is the idempotency key of the write that the client makes it for, if there is one.
    """

    token: Token
    tool: Tool
    args: Arguments
    caller: Any = None
    conversation: str | None = None
    key: str | None = None
    can_confirm: bool = False


@dataclass(frozen=True, slots=True)
class Standing:
    """How a call stands. It has no `slot` if its run stopped before it was let in.

    It `is_joined` if the request that asks was not the one that made it.
    """

    ref: CallRef
    slot: CallSlot | None
    outcome: Outcome
    is_joined: bool = False

    @property
    def can_be_joined(self) -> bool:
        """Whether it is a write, or a read that had to wait."""
        slot = self.slot
        return slot is None or slot.request["writes"] or bool(slot.latest_items)

    @property
    def confirmation(self) -> Pending | None:
        """The question that it waits to have its user answer."""
        item = self.outcome.pending
        return item if item is not None and item.kind == "confirmation" else None


class Gateway:
    """Tools behind a guard. Its `scheduler` runs each call that people have since allowed.

    All that it knows is in the store, so any number of gateways on one store act as one.
    """

    def __init__(
        self, tools: Sequence[Tool], runtime: Runtime, max_running: int, max_queued: int
    ) -> None:
        self.team = Guarded(GATEWAY, tools)
        self.runtime = runtime
        self.scheduler = Scheduler(self.team, runtime, max_running, max_queued, None, self._go_on)
        self._store = runtime.store

    def guard(self, token: Token, run_id: str, caller: Any) -> Guard:
        """The guard of one of the token's conversations."""
        run = self._run(run_id, caller_for(token, caller), token.name)
        return Guard(run, self.runtime._block)

    async def call(self, request: Request) -> Standing:
        """Make a call, or join the identical write that it may be a retry of."""
        caller = caller_for(request.token, request.caller)
        run_id = request.conversation or f"c{secrets.token_hex(10)}"
        run = self._run_for(request, run_id, caller)
        ours = CallRef(run_id, _KEYED + new_call_id() if request.key else new_call_id())
        if request.conversation is not None:
            await run.open()
        mark = self._mark(request, caller)
        if mark is not None and request.tool.writes:
            ref = await self._store.join(mark, ours, time.time())
            return await self._make(request, ref, caller, is_joined=ref != ours)
        # A read is joined only if it had to wait, so that no other pays for a commit.
        if mark is not None and (waited := await self._store.joined(mark, time.time())):
            return await self._make(request, waited, caller, is_joined=True)
        make = run.call_in_turn if request.conversation else run.call_alone
        outcome = await make(request.tool.name, request.args, ours.call_id)
        if mark is not None and outcome.status == "pending":
            await self._store.join(mark, ours, time.time())
        return Standing(ours, run.made, outcome)

    async def answer(self, request: Request, item_id: str, is_yes: bool | None) -> Standing:
        """Give the user's answer to this call's confirmation, and go on. None leaves it open."""
        caller = caller_for(request.token, request.caller)
        try:
            item = await self._store.item(item_id)
            record = await self._record(request.token, item.run_id, caller)
        except NotFound:
            raise NotFound("There is no such confirmation that this token can answer.") from None
        slot = record.slot(item.key)
        is_confirmation = item.kind == "confirmation"
        if not (is_confirmation and isinstance(slot, CallSlot) and self._is_about(request, slot)):
            raise UsageError("That answer is not to this call's confirmation. Nothing was done.")
        if is_yes is not None:
            await self.decide(request.token, item, is_yes)
        ref = CallRef(item.run_id, slot.request["call_id"])
        return await self._make(request, ref, caller, is_joined=False)

    async def decide(self, token: Token, confirmation: Pending, is_yes: bool) -> None:
        """An item is decided once, so an answer that is sent again is refused."""
        decide = self.runtime.approve if is_yes else self.runtime.reject
        try:
            await decide(confirmation.id, by=token.person)
        except AlreadyDecided:
            raise AlreadyDecided(
                "This confirmation was answered already, or is no longer open. Nothing more was "
                "done. To learn the outcome, make the call again without the answer."
            ) from None

    async def look_up(self, token: Token, ref: CallRef, caller: Any) -> tuple[Standing, Record]:
        """How one of the token's calls stands. One that it may not see is `NotFound`."""
        may_be_anyones = token.caller_for(caller) is None
        whose = None if may_be_anyones else caller_for(token, caller)
        with contextlib.suppress(NotFound):
            record = await self._record(token, ref.run_id, whose)
            for slot in reversed(record.calls):
                if ref.call_id in slot.told:
                    outcome = outcome_of(record, slot, self.team.held.get(slot.name))
                    return Standing(ref, slot, outcome), record
        raise NotFound("There is no such task that this token can read.")

    async def withdraw(self, token: Token, standing: Standing) -> None:
        """Take a call back, unless it has begun."""
        run = self._run(standing.ref.run_id, None, token.name)
        if (slot := standing.slot) is not None and slot.is_waiting:
            await run.in_turn(lambda: run.withdraw(slot.key, token.person))
            self.scheduler.wake(run.run_id)

    async def note_fetched(self, standing: Standing) -> None:
        """The client has the outcome, so an identical call is less likely to be a retry."""
        slot = standing.slot
        if slot is not None and slot.result is None:
            return
        until = 0.0
        if slot is not None and _answers_a_repeat(slot):
            tool = self.team.held.get(slot.name)
            if standing.ref.call_id.startswith(_KEYED) and slot.request["writes"]:
                return  # the client itself says which calls are retries
            if tool is not None and not tool.repeatable:
                ended = await self._store.last_event(
                    standing.ref.run_id, kinds.TOOL_RESULT.name, slot.key
                )
                until = (ended.time if ended else time.time()) + JOINS_FOR
        await self._store.end_joining(standing.ref, until)

    async def _make(self, request: Request, ref: CallRef, caller: Any, is_joined: bool) -> Standing:
        run = self._run_for(request, ref.run_id, caller)
        if request.tool.writes and await self._carries_out_its_key(request):
            run.within = request.key
        try:
            outcome = await run.call_in_turn(request.tool.name, request.args, ref.call_id)
        except RunBusy:
            raise
        except Conflict:  # its run can never take it, so nothing must be sent there again
            await self._store.end_joining(ref, 0.0)
            raise
        return Standing(ref, run.made, outcome, is_joined)

    async def _carries_out_its_key(self, request: Request) -> bool:
        """Whether it is the very call that someone else is running under its key, on this store.

        Any other key is worth nothing at the gate.
        """
        if request.key is None:
            return False
        tool = request.tool
        for row in await self._store.writes(WriteQuery(keys=[request.key], outcome="running")):
            outer = plain(loads(row.args or "null"))
            run = await self._store.run(row.run_id or "")
            is_their_own = _is_served(run) and run.origin == request.token.name
            if is_their_own or not isinstance(outer, dict):
                continue
            # A toolset may put a prefix before the name, and supply some of the arguments.
            as_run = {**request.args, **outer} if row.tool.endswith(tool.name) else outer
            valid = facts.validate(tool.name, self.team.held, as_run)
            return isinstance(valid, facts.Valid) and self._has_arguments(request, valid.kept)
        return False

    def _mark(self, request: Request, caller: Any) -> str | None:
        """What identical calls are known by. None for one that is not valid, or never waits."""
        tool = request.tool
        if not tool.writes and tool.policy is None:
            return None
        valid = facts.validate(tool.name, self.team.held, request.args)
        if not isinstance(valid, facts.Valid):
            return None
        context = Context(
            run_id=request.conversation or "",
            caller=caller,
            deps=self.runtime.deps,
            agent=GATEWAY,
            tool=tool.name,
        )
        try:
            identity = arguments.identity(tool, valid.args, context)
        except Exception:  # the gate reports a key function that fails
            identity = valid.kept.data
        whose = [request.token.name, caller_hash(caller)]
        return fingerprint([*whose, tool.name, identity, request.key])

    def _is_about(self, request: Request, slot: CallSlot) -> bool:
        has_key = request.tool.key is not None  # then a call with other arguments may have joined
        is_alike = has_key or self._has_arguments(request, slot.proposed)
        return slot.name == request.tool.name and is_alike

    def _has_arguments(self, request: Request, kept: Kept) -> bool:
        valid = facts.validate(request.tool.name, self.team.held, request.args)
        return isinstance(valid, facts.Valid) and facts.is_equal(valid, kept, request.args)

    async def _record(self, token: Token, run_id: str, caller: Any) -> Record:
        """A run of the token's owner, for this caller, or with None for any."""
        row = await self._store.run(run_id)
        is_theirs = _is_served(row) and row.origin == token.name
        if not is_theirs or (caller is not None and row.caller != caller_hash(caller)):
            raise NotFound(run_id)
        return await self.runtime._sessions.read(run_id)

    async def _go_on(self, run_id: str) -> None:
        row = await self._store.run(run_id)
        if not _is_served(row):
            raise Conflict(
                f"Run '{run_id}' did not come through a gateway, so only its application goes on "
                f"with it. Give that guard a name other than '{GATEWAY}'."
            )
        run = self._run(run_id, row.caller_value, row.origin)
        await run.in_turn(run.go_on)

    def _run_for(self, request: Request, run_id: str, caller: Any) -> ServedRun:
        run = self._run(run_id, caller, request.token.name)
        run.has_own_ids = True
        run.is_alone = request.conversation is None
        run.can_confirm = request.can_confirm
        return run

    def _run(self, run_id: str, caller: Any, owner: str) -> ServedRun:
        runtime = self.runtime
        return ServedRun(runtime._sessions, runtime._open, self.team, run_id, caller, owner)


def caller_for(token: Token, named: Any) -> Any:
    """The token's own caller, or else the one that it names, or else its owner."""
    caller = token.caller_for(named)
    return token.name if caller is None else caller


def _answers_a_repeat(slot: CallSlot) -> bool:
    """A call that came to nothing, and that no approver refused, is worth another try."""
    is_in_doubt = slot.result is not None and slot.result["outcome"] == "in_doubt"
    return slot.stands or is_in_doubt or any(item.is_rejected for item in slot.approvals)


def note_on_caller(token: Token, named: Any, outcome: Outcome) -> str:
    """Code that expects a customer fails on a token's name, and only the error's type is told."""
    is_such_error = outcome.text.endswith(("TypeError", "AttributeError"))
    if outcome.ok or not is_such_error or token.caller_for(named) is not None:
        return ""
    return (
        f"The call named no caller, so it acted for '{token.name}'. If it is for a customer, name "
        'them in _meta["quarterdeck/caller"], or over plain HTTP in `caller`.'
    )


def _is_served(row: RunInfo) -> bool:
    """A guard in an application has no origin, whatever its name."""
    return row.team == GATEWAY and bool(row.origin)
