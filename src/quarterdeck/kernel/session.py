"""The one way to hold a run: claim it, load its record, drive it, and give it up.

A team's run, a guard and a comparison's runner all work through a `Session`:

    async with sessions.hold(run_id) as session:
        session.resume(session.record.turn, limits)
        result = await session.drive(team, work)

However the block ends, the run is given up, and its row agrees with its journal.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from quarterdeck.core.errors import (
    BadValue,
    Conflict,
    QuarterdeckError,
    RunBusy,
    StepFailed,
    StoreError,
    describe,
)
from quarterdeck.core.events import event_of
from quarterdeck.core.limits import Limits, chosen, limits_over
from quarterdeck.core.results import Result, Status
from quarterdeck.core.store import Closing, RunInfo, Store, extended
from quarterdeck.journal import kinds, payloads, views
from quarterdeck.journal.record import Record
from quarterdeck.journal.row import closing_of
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel import claims, settling
from quarterdeck.kernel.budget import Budget, Usual, UsualSpend
from quarterdeck.kernel.ending import Ending, end
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.homes import OwnRuns
from quarterdeck.kernel.leases import Leases
from quarterdeck.kernel.model_calls import text_sink
from quarterdeck.kernel.recent import RecentRecords
from quarterdeck.kernel.roster import Team, returns_adapter
from quarterdeck.kernel.services import Services
from quarterdeck.kernel.signals import Aborted, Halted, Paused, failed_positions
from quarterdeck.kernel.writer import Author, Journal, Listener, tell
from quarterdeck.values.codec import Json, decode, encode
from quarterdeck.values.kept import Kept

Work = Callable[[Execution], Awaitable[Kept]]

_POLL = 0.02
_CANCELLED = "The run was cancelled."
_UNKNOWN_SPEND = Usual()


class Sessions:
    """What one runtime needs in order to hold runs."""

    def __init__(
        self,
        store: Store,
        services: Services,
        limits: Limits,
        lease: float,
        observers: Sequence[Listener],
    ) -> None:
        self.store = store
        self.services = services
        self.limits = limits
        self.observers = list(observers)
        self.leases = Leases(store, lease)
        self.recent = RecentRecords(store)
        self.own_runs = OwnRuns(store)
        self.usual = UsualSpend(store, self.own_runs)

    def limits_for(self, stored: Json, given: Limits | None) -> Limits:
        """The runtime's limits, under those that the run was started with, under the new ones."""
        limits = limits_over(Limits(**decode(stored)), self.limits) if stored else self.limits
        return limits_over(given, limits)

    @contextlib.asynccontextmanager
    async def hold(
        self, run_id: str, on_event: Listener | None = None, patience: float = 0.0
    ) -> AsyncIterator[Session]:
        """Take a stored run, or raise `RunBusy` if another has it for over `patience` seconds.

        If someone has asked to cancel it, that is done first, and the session then holds nothing.
        """
        await self.leases.let_end(run_id)
        give_up = time.monotonic() + patience
        session = Session(self, run_id, on_event)
        async with contextlib.AsyncExitStack() as held:
            while True:
                try:
                    with contextlib.ExitStack() as claim:
                        claim.enter_context(self.leases.claim(run_id))
                        await session.take()
                        held.push(claim.pop_all())
                    break
                except RunBusy:
                    if time.monotonic() >= give_up:
                        raise
                await asyncio.sleep(_POLL)
            async with session:
                yield session

    @contextlib.asynccontextmanager
    async def create(
        self, run: RunInfo, message: payloads.Message, on_event: Listener | None, queue: bool
    ) -> AsyncIterator[Session | None]:
        """Store a new run, and hold it unless it is queued. None if its id is taken."""
        if queue:
            run = replace(run, status=Status.QUEUED, wake_at=run.created_at)
        else:
            until = run.created_at + self.leases.seconds
            run = replace(run, holder=self.leases.holder, lease_until=until)
        session = Session(self, run.run_id, on_event)
        with contextlib.nullcontext() if queue else self.leases.claim(run.run_id):
            is_new = await session.begin(run, message)
            async with session:
                yield session if is_new else None

    async def read(self, run_id: str) -> Record:
        """A run's record, without holding the run."""
        record = Record.load(run_id, await self.store.events(run_id))
        await _allow_for_freezes(record, self.store)
        return record


class Session:
    """One task's hold on one run. `before` is the run's row as it was when it was taken."""

    journal: Journal
    before: RunInfo

    def __init__(self, sessions: Sessions, run_id: str, on_event: Listener | None) -> None:
        self.run_id = run_id
        self.is_held = False
        self._sessions = sessions
        self._on_event = on_event
        self._listeners = [*sessions.observers, on_event] if on_event else sessions.observers
        self._loaded = 0  # the record's `seq` when the run was taken

    @property
    def record(self) -> Record:
        return self.journal.record

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            await self.release()
        elif issubclass(kind, Exception | asyncio.CancelledError):
            await self._put_back()

    async def begin(self, run: RunInfo, message: payloads.Message) -> bool:
        store, leases = self._sessions.store, self._sessions.leases
        author = Author((run.team,), run.team, tuple(message["writers"]))
        first = author.entry(kinds.MESSAGE, "", message)
        if not (lease := await store.create(run, first, leases.seconds)):
            return False
        self.before = run
        self.journal = Journal(store, lease, Record(run.run_id), self._listeners)
        self.record.apply(first.kind, "", author.path, message, first.time)
        self.journal.size = len(first.data)
        if run.holder is not None:
            self.is_held = True
            leases.keep(lease)
        if self._listeners:
            tell(self._listeners, event_of(run.run_id, 1, first))
        return True

    async def take(self) -> None:
        """Lease the run and load its record. A session may do this again after each release."""
        sessions = self._sessions
        lease, self.before = await sessions.leases.acquire(self.run_id)
        self.journal = Journal(sessions.store, lease, Record(self.run_id), self._listeners)
        self.is_held = True
        try:
            await sessions.recent.load(self.journal)
            # The last holder may have died before it could weigh what was said of a write.
            if self.record.has_late_word and await settling.catch_up(sessions.store, self.run_id):
                await sessions.recent.load(self.journal)
            await _allow_for_freezes(self.record, sessions.store)
        except (Exception, asyncio.CancelledError):
            await self._put_back()
            raise
        self._loaded = self.record.seq
        if self.before.cancel_requested and not self.record.status.final:
            turn = self.record.turn
            so_far = Kept(None) if turn.status is Status.COMPLETED else turn.output
            self.is_held = False
            await end(
                self.journal, Ending(Status.CANCELLED, _CANCELLED, so_far, turn.seconds), None
            )
            await self._weigh_late_word()

    def limits_for(self, given: Limits | None) -> Limits:
        return self._sessions.limits_for(self.record.limits, given)

    def refuse_if_cancelled(self) -> None:
        if self.record.status is Status.CANCELLED:
            raise Conflict(
                f"Run '{self.run_id}' was cancelled, so it takes no further message. "
                "Start a new run, with an id of its own."
            )

    def add_message(self, message: payloads.Message) -> None:
        author = Author((self.record.team,), self.record.owner, tuple(message["writers"]))
        self.journal.add(kinds.MESSAGE, "", author, message)

    def resume(
        self,
        turn: Turn,
        limits: Limits,
        key: str = "",
        alias: str | None = None,
        joins: bool = False,
    ) -> None:
        self.journal.resume(turn, encode(chosen(limits)), key, alias, joins)

    async def drive(
        self, team: Team, limits: Limits, work: Work, is_watched: bool = True
    ) -> Result:
        """Do the work until it ends or pauses, and give the run up.

        The cost guard compares a run that `is_watched` with the team's others.
        """
        sessions, journal = self._sessions, self.journal
        usual = _UNKNOWN_SPEND
        if is_watched and limits.cost_guard is not None:
            usual = await sessions.usual.of(team, self.record, limits.cost_guard)
        budget = Budget(limits, self.record.turn.spend, usual)
        ex = Execution(team, journal, budget, sessions.services, self._on_event)
        sessions.leases.running[self.run_id] = ex
        try:
            outcome, to_raise = await ex.play(work)
        except Aborted as aborted:
            await self._abort(aborted.error, ex.worked())
            raise aborted.error from aborted.error.__cause__
        _stream_answer(ex, outcome)
        self.is_held = False
        last_word = None if ex.on_text is None else partial(_stream_last_word, ex)
        result = await end(journal, _ending(ex, outcome), returns_adapter(team), last_word)
        await self._weigh_late_word()
        if to_raise is not None:
            raise to_raise
        if result.status is Status.BUDGET_EXHAUSTED:
            sessions.usual.forget()
        if not is_watched or self.record.latest:
            sessions.recent.keep(journal)  # more is likely to come
        return views.result(self.record) if await self._cancel_if_asked() else result

    async def release(self) -> None:
        """Give the run up with no ending, if it is still held. With work begun, it is queued."""
        if not self.is_held:
            return
        self.is_held = False
        await self.journal.release(self._closing())
        self._sessions.recent.keep(self.journal)
        await self._weigh_late_word()
        await self._cancel_if_asked()

    async def _weigh_late_word(self) -> None:
        """Word that came while one of the run's writes was running has waited for this."""
        record = self.record
        has_missed_events = self.journal.last_stored[0] != record.seq
        if record.calls and (has_missed_events or record.has_late_word):
            with contextlib.suppress(QuarterdeckError):  # then the next sweep does it
                await settling.catch_up(self._sessions.store, self.run_id)

    async def _cancel_if_asked(self) -> bool:
        """A cancel that came while the lease was being given up has no one else to act on it."""
        if not self.journal.cancel_requested:
            return False
        try:
            await self.take()
        except RunBusy:
            return False
        if self.is_held:
            self.is_held = False
            await self.journal.release(self._closing())
        return True

    def _closing(self) -> Closing:
        before, record = self.before, self.record
        if record.seq == self._loaded and before.status not in (Status.RUNNING, Status.QUEUED):
            return _as_it_was(before)
        closing = closing_of(record)
        # A withdrawal is no new ending, so the run is not newly in need of a person.
        is_unchanged = closing.status is before.status and closing.status.stopped
        return replace(closing, updated_at=before.updated_at) if is_unchanged else closing

    async def _abort(self, error: QuarterdeckError, seconds: float) -> None:
        """This process cannot go on. If another could, the run is left for it."""
        if isinstance(error, StoreError):
            await self._put_back(requeue=True)
        elif self.journal.untouched or isinstance(error, RunBusy):
            await self._put_back()
        else:
            self.is_held = False
            await end(self.journal, Ending(Status.FAILED, str(error), Kept(None), seconds), None)

    async def _put_back(self, requeue: bool = False) -> None:
        """Give up the lease, and store nothing more."""
        if not self.is_held:
            return
        self.is_held = False
        before, journal = self.before, self.journal
        if requeue or not journal.untouched or before.status in (Status.RUNNING, Status.QUEUED):
            closing = Closing(Status.QUEUED, wake_at=time.time())
        else:
            closing = _as_it_was(before)
        with contextlib.suppress(QuarterdeckError):  # then the lease just runs out
            await self._sessions.store.release(journal.lease, (), closing)
        if journal.untouched and self._loaded:
            self._sessions.recent.keep(journal)


def _as_it_was(before: RunInfo) -> Closing:
    return Closing(
        status=before.status,
        reason=before.reason,
        tokens=before.tokens,
        cost=before.cost,
        wake_at=before.wake_at,
        frozen=before.frozen,
        updated_at=before.updated_at,
    )


async def _allow_for_freezes(record: Record, store: Store) -> None:
    """Move each item's expiry on by the time for which its tool has been frozen."""
    if not record.items or record.status.final:
        return
    calls = [call for turn in record.open_turns() for call in turn.unfinished()]
    items = [item for call in calls for item in (call.confirmation, *call.approvals) if item]
    if items and (freezes := await store.freezes()):
        for item in items:
            item.pending = extended(replace(item.pending, expires_at=item.first_expiry), freezes)


def _stream_answer(ex: Execution, outcome: Kept | BaseException) -> None:
    """What no model wrote to the user as text, such as a receipt or a worker's answer."""
    if ex.on_text is None or ex.stop is not None or not isinstance(outcome, Kept):
        return
    output = decode(outcome.data)
    if isinstance(output, str):
        left = ex.leftovers
        was_streamed = output == left.streamed + left.appended
        _say(ex, left.appended if was_streamed else output)


def _stream_last_word(ex: Execution, result: Result) -> None:
    """A model may speak of a write before the gate has, so a stream must not end on its words."""
    record = ex.record
    gap = "\n\n" if ex.leftovers.has_spoken else ""
    if result.status is Status.PAUSED:
        is_decided = not result.pending and any(turn.news for turn in record.set_aside.values())
        if not is_decided:  # or else nothing waits, and an earlier message is about to go on
            _say(ex, gap + result.notice)
    elif result.status is not Status.COMPLETED and gap:
        unwritten = [c for c in record.turn.calls() if c.request["writes"] and not c.write]
        if unwritten and ex.services.receipt is not False:
            _say(ex, gap + claims.receipt_for(record))


def _say(ex: Execution, text: str) -> None:
    if text:
        author = ex.journal.author((ex.record.team,))
        text_sink(ex, str(ex.record.turn.number), author, True)(text)


def _ending(ex: Execution, outcome: Kept | BaseException) -> Ending:
    left, seconds = ex.leftovers, ex.worked()
    if ex.stop is None and isinstance(outcome, Kept):
        return Ending(Status.COMPLETED, left.conclusion, outcome, seconds, left)
    ending = Ending(Status.PAUSED, "", Kept(None), seconds, left)
    with contextlib.suppress(BadValue):
        ending.output = Kept(encode(left.so_far))
    if isinstance(stop := ex.stop, Halted):
        return replace(ending, status=stop.status, reason=stop.reason, limit=stop.limit)
    if isinstance(outcome, Kept | Paused):
        return ending
    failed = replace(ending, reason=describe(outcome), retry=failed_positions(outcome))
    if isinstance(outcome, StepFailed):
        return replace(failed, status=Status(outcome.status), fault=outcome.fault)
    return replace(failed, status=Status.FAILED)
