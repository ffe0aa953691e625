"""A guard's run that a gateway keeps: it has an owner, and its calls go on with no second call."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from quarterdeck.core.errors import TeamChanged
from quarterdeck.core.limits import Limits, limits_over
from quarterdeck.core.results import Status
from quarterdeck.core.text import in_words
from quarterdeck.gate import rules
from quarterdeck.gate.call import Call, admit
from quarterdeck.gate.facts import Raw
from quarterdeck.guard.guarded import Guarded, GuardedRun, settle
from quarterdeck.guard.line import NewCall
from quarterdeck.guard.outcome import Outcome, can_run_alone
from quarterdeck.journal import payloads
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot
from quarterdeck.kernel import waiting
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.session import Session, Sessions, Work

_UNCOUNTED = Limits(max_tool_calls=None)


class ServedRun(GuardedRun):
    """It serves one request. `made` is the call of its last outcome, if the gate let that in."""

    made: CallSlot | None = None
    # Whether the gateway chose the call's id, which therefore names that call and no other.
    has_own_ids = False
    is_alone = False  # whether the call is its own conversation
    can_confirm = False  # whether the client can put a question to its user
    within: str | None = None  # the key of the running write that the call carries out

    def __init__(
        self,
        sessions: Sessions,
        open_store: Callable[[], Awaitable[object]],
        team: Guarded,
        run_id: str,
        caller: Any,
        owner: str,
    ) -> None:
        super().__init__(sessions, open_store, team, run_id, caller, None)
        self.origin = owner

    async def call_alone(self, name: str, raw: Raw, call_id: str) -> Outcome:
        """A call in a run whose id is new. No other work can be in line before it."""
        return await self._to_its_end(self.call(name, raw, call_id))

    async def go_on(self) -> None:
        """Take up each call that no longer waits for people, and tell no one of its outcome."""
        tried: set[str] = set()
        while await self._go_on_with_next(tried):
            pass

    async def withdraw(self, key: str, by: str) -> None:
        """Take back the call at this position, if it still waits."""
        async with self._hold() as session:
            call = session.record.at(key, CallSlot)
            if session.is_held and call.is_waiting:
                waiting.withdraw(session.journal, call, session.journal.author((by,)))

    async def _go_on_with_next(self, tried: set[str]) -> bool:
        async with self._sessions.hold(self.run_id) as session:
            record = session.record
            if not session.is_held or not record.is_served:
                return False
            now = time.time()
            calls = [
                call
                for turn in sorted(record.open_turns(), key=lambda turn: turn.number)
                for call in turn.unfinished()
                if call.key not in tried and not rules.is_with_people(call, now)
            ]
            held = self.team.held
            if ours := [call for call in calls if can_run_alone(call, held.get(call.name))]:
                tried.add(ours[0].key)
                await self._go_on_with(session, ours[0], None, "")
                return len(calls) > 1
            if calls:
                raise TeamChanged(
                    f"Run '{self.run_id}' has a call of '{calls[0].name}', which this gateway "
                    "cannot run by itself: it lacks the tool, or an argument that the tool takes "
                    "is not stored. The call waits to be made again, or for its run to be "
                    "cancelled."
                )
            is_due = record.status is not Status.PAUSED or session.before.wake_at is not None
            # Only a new ending says when it is due next.
            if is_due and not tried and not record.status.final:
                limits = self._limits(session)
                session.resume(record.turn, limits)
                await self._drive(session, limits, settle)
            return False

    def _find(self, record: Record, name: str, raw: Raw, call_id: str) -> CallSlot | None:
        if not self.has_own_ids:
            return super()._find(record, name, raw, call_id)
        return next((call for call in reversed(record.calls) if call_id in call.told), None)

    def _admit(self, ex: Execution, key: str, new: NewCall) -> Call | payloads.ToolResult:
        held = self.team.held
        tool = held.get(new.name)
        is_judged_by_default = tool is not None and tool.judged and tool.asked_for is None
        if tool and is_judged_by_default and self.can_confirm and not ex.record.has_words:
            # With a phrase, the want of a yes goes to the user, and not to an approver.
            held = {tool.name: replace(tool, asked_for=f"for {in_words(tool.name)}")}
        frame = self._frame(ex)
        return admit(ex, key, frame, new.name, held, new.raw, new.call_id, within=self.within)

    def _limits(self, session: Session) -> Limits:
        """With no user's message to renew them, limits hold for each call."""
        limits = self._sessions.limits
        if self.is_alone or not limits.max_tool_calls or session.record.has_words:
            return limits
        return limits_over(_UNCOUNTED, limits)

    async def _drive(self, session: Session, limits: Limits, work: Work) -> None:
        if not session.record.has_words:
            session.record.turn.seconds = 0
        await super()._drive(session, limits, work)
        if self.is_alone:  # no next call will need its record
            self._sessions.recent.take(self.run_id)

    def _outcome(self, record: Record, call: CallSlot | None, name: str) -> Outcome:
        self.made = call
        return super()._outcome(record, call, name)
