"""Holding a run: taking it with its journal, and giving it up rightly however the work ends."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence

from quarterdeck.core.errors import QuarterdeckError, RunBusy, StoreError
from quarterdeck.core.results import Result, Status
from quarterdeck.core.store import Closing, RunInfo, Store
from quarterdeck.journal import kinds, payloads, views
from quarterdeck.journal.record import Record
from quarterdeck.kernel.driver import Work, drive
from quarterdeck.kernel.ending import Ending, closing_of, end
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.expiry import allow_for_freezes
from quarterdeck.kernel.leases import Leases
from quarterdeck.kernel.recent import RecentRecords
from quarterdeck.kernel.signals import Aborted
from quarterdeck.kernel.writer import Author, Journal, Listener
from quarterdeck.values.kept import Kept


class Custody:
    def __init__(self, store: Store, lease: float, observers: Sequence[Listener]) -> None:
        self.store, self._observers = store, list(observers)
        self.leases = Leases(store, lease)
        self.recent = RecentRecords(store)

    def listeners(self, on_event: Listener | None = None) -> Sequence[Listener]:
        return self._observers if on_event is None else [*self._observers, on_event]

    async def take(self, run_id: str, listeners: Sequence[Listener]) -> tuple[Journal, RunInfo]:
        """A claimed run's journal, and its row as it was before."""
        lease, before = await self.leases.acquire(run_id)
        journal = Journal(self.store, lease, Record(run_id), listeners)
        journal.frozen.update(before.frozen)
        async with self.undone_on_error(journal, before):
            await self.recent.load(journal)
            await allow_for_freezes(journal.record, self.store)
        return journal, before

    @contextlib.asynccontextmanager
    async def undone_on_error(self, journal: Journal, before: RunInfo) -> AsyncIterator[None]:
        """Put a run back as it was found, if it turns out that this process cannot take it on."""
        try:
            yield
        except (Exception, asyncio.CancelledError):
            await self._put_back(journal, as_it_was(before))
            raise

    async def drive(self, ex: Execution, before: RunInfo, work: Work | None = None) -> Result:
        """Do the work, which by default is the team's, and end the run."""
        journal = ex.journal
        self.leases.running[ex.record.run_id] = ex
        try:
            result = await drive(ex, work)
        except Aborted as aborted:
            error = aborted.error
            if journal.untouched and not isinstance(error, StoreError):
                await self._put_back(journal, as_it_was(before))
            elif isinstance(error, StoreError | RunBusy):
                await self._put_back(journal, queued())
            else:
                await end(journal, Ending(Status.FAILED, str(error), Kept(None), ex.worked()), None)
            raise error from error.__cause__
        if work is not None or len(ex.record.turns) > 1:  # a guard's, or a conversation
            self.recent.keep(journal)
        return await self.settled(journal, result)

    async def settled(self, journal: Journal, result: Result) -> Result:
        """A cancel that came while the lease was being given up has no one else to act on it."""
        if journal.cancel_requested:
            with contextlib.suppress(RunBusy):
                return await self._cancel_idle(result.run_id, journal.listeners)
        return result

    async def cancel(self, run_id: str, by: str) -> None:
        info = await self.store.run(run_id)
        if info.status.final:
            return
        entry = Author((by,), info.team, ()).entry(kinds.CANCEL, "", payloads.Cancel(by=by))
        await self.store.request_cancel(run_id, entry)
        if ex := self.leases.running.get(run_id):
            ex.loop.call_soon_threadsafe(ex.cancel)
            if ex.owns_current_task():  # the run's own code must not wait for it
                return
            await self.leases.released(ex)
            if not (await self.store.run(run_id)).cancel_requested:
                return
        # If another process holds the run, that one will see the request.
        with contextlib.suppress(RunBusy), self.leases.claim(run_id):
            await self._cancel_idle(run_id, self._observers)

    async def _cancel_idle(self, run_id: str, listeners: Sequence[Listener]) -> Result:
        journal, before = await self.take(run_id, listeners)
        if before.cancel_requested and not journal.record.status.final:
            return await end_cancelled(journal)
        await journal.release(as_it_was(before, journal.record))
        return views.result(journal.record)

    async def _put_back(self, journal: Journal, closing: Closing) -> None:
        with contextlib.suppress(QuarterdeckError):  # then the lease just runs out
            await self.store.release(journal.lease, (), closing)


async def end_cancelled(journal: Journal) -> Result:
    turn = journal.record.turn
    ending = Ending(Status.CANCELLED, "The run was cancelled.", turn.output, turn.seconds)
    return await end(journal, ending, None)


def queued() -> Closing:
    return Closing(Status.QUEUED, wake_at=time.time())


def as_it_was(before: RunInfo, record: Record | None = None) -> Closing:
    """The closing that leaves a run unchanged. One whose holder died is queued."""
    if before.status not in (Status.RUNNING, Status.QUEUED):
        return Closing(
            before.status,
            before.reason,
            before.tokens,
            before.cost,
            (),
            (),
            before.wake_at,
            frozen=before.frozen,
        )
    if record is not None and (record.status.final or record.status.stopped):
        return closing_of(record)
    return queued()
