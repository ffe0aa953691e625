"""Starting, resuming, continuing and cancelling runs: from a lease to a result."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from quarterdeck.core.codec import Json, decode, encode, fingerprint, to_text
from quarterdeck.core.errors import Conflict, QuarterdeckError, RunBusy, StoreError, TeamChanged
from quarterdeck.core.events import event_of
from quarterdeck.core.limits import Limits, chosen, limits_over
from quarterdeck.core.results import Result, Status
from quarterdeck.core.store import Closing, Lease, RunInfo, Store
from quarterdeck.core.text import one_line
from quarterdeck.core.values import Kept
from quarterdeck.journal import kinds, payloads, views
from quarterdeck.journal.record import Record
from quarterdeck.kernel import deploys, roster
from quarterdeck.kernel.budget import Budget
from quarterdeck.kernel.cost_guard import Usual, UsualSpend
from quarterdeck.kernel.driver import drive
from quarterdeck.kernel.ending import Ending, close_calls, closing_of, end
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.expiry import allow_for_freezes
from quarterdeck.kernel.leases import Leases
from quarterdeck.kernel.model_calls import check_price
from quarterdeck.kernel.recent import RecentRecords
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.services import Services
from quarterdeck.kernel.shapes import Shape, repeats_parts
from quarterdeck.kernel.signals import Aborted
from quarterdeck.kernel.writer import Author, Journal, Listener, tell


@dataclass(frozen=True, slots=True)
class RunRequest:
    """What the caller asked for. With `queue`, the message is stored for someone else to run.

    `leaves` are the statuses of a stopped run that a resume must leave as they are.
    """

    team: Team
    run_id: str
    limits: Limits | None = None
    on_event: Listener | None = None
    queue: bool = False
    leaves: Collection[Status] = ()
    key: str = ""


@dataclass(frozen=True, slots=True)
class _Known:
    team: Team  # held, so that its id is not reused
    shape: Shape
    writers: tuple[str, ...]
    thinkers: tuple[Team, ...]


class Host:
    def __init__(
        self, store: Store, services: Services, limits: Limits, lease: float,
        observers: Sequence[Listener],
    ) -> None:  # fmt: skip
        self.store, self.services, self.limits = store, services, limits
        self.observers = list(observers)
        self.leases = Leases(store, lease)
        self._teams: dict[int, _Known] = {}
        self._usual = UsualSpend(store)
        self.recent = RecentRecords(store)

    async def start(self, request: RunRequest, input: Any, caller: Any, origin: str) -> Result:
        team, run_id, known = request.team, request.run_id, self._know(request.team)
        limits = self._limits({}, request.limits)
        message = _message(known, input, limits)
        message["caller"] = encode(caller, "caller")
        if not request.queue:
            await self._prepare_models(known, limits)
        author, now = Author((team.name,), team.name, known.writers), time.time()
        first = author.entry(kinds.MESSAGE, "", message)
        info = RunInfo(
            run_id,
            team.name,
            Status.QUEUED if request.queue else Status.RUNNING,
            identity=fingerprint([team.name, message["caller"], message["input"]]),
            caller="" if caller is None else fingerprint(message["caller"]),
            origin=origin,
            preview=one_line(to_text(message["input"]), 200),
            created_at=now,
            updated_at=now,
            holder=None if request.queue else self.leases.holder,
            wake_at=now if request.queue else None,
        )
        with contextlib.nullcontext() if request.queue else self.leases.claim(run_id):
            if lease := await self.store.create(info, first, self.leases.seconds):
                record = Record(run_id)
                record.apply(first.kind, "", author.path, message)
                journal = self._journal(lease, record, request.on_event)
                if journal.listeners:
                    tell(journal.listeners, event_of(run_id, 1, first))
                if request.queue:
                    return views.result(record, None, Status.QUEUED)
                self.leases.keep(lease)
                return await self._drive(request, journal, limits, info)
        existing = await self.store.run(run_id)
        if existing.identity != info.identity or existing.origin != origin:
            raise Conflict(
                f"The run id '{run_id}' was already used with another team, caller or input. "
                "Choose a new id, or continue that run with follow_up."
            )
        if request.queue:
            return await self.result(run_id, team)
        # A ticket that is delivered again is not a person's decision to lift an escalation.
        return await self.resume(replace(request, leaves=[Status.BLOCKED]))

    async def resume(self, request: RunRequest) -> Result:
        team, run_id, known = request.team, request.run_id, self._know(request.team)
        info = await self.store.run(run_id)
        _check_same_team(info, team)
        if info.status.final:
            return await self.result(run_id, team)
        with self.leases.claim(run_id):
            journal, before = await self._take(request)
            record = journal.record
            if before.cancel_requested and not record.status.final:
                return await self._end_cancelled(journal)
            async with self._undone_on_error(journal, before):
                deploys.check_shape(record, record.turn, known.shape)
                limits = self._limits(record.limits, request.limits)
                same_limits = request.limits is None or limits == self._limits(record.limits, None)
                idle = record.status.final or (same_limits and _still_waits(before, record))
                idle = idle or record.status in request.leaves
                if not idle and not request.queue:
                    await self._prepare_models(known, limits)
            if idle:
                await journal.release(_as_it_was(before, record))
                return await self._settled(
                    journal, views.result(record, roster.returns_adapter(team))
                )
            resumed = payloads.Resumed(limits=encode(chosen(limits)), continues=record.last_stretch)
            journal.add(kinds.RESUMED, "", journal.author((record.team,)), resumed)
            if request.queue:
                await journal.release(Closing(Status.QUEUED, wake_at=time.time()))
                return views.result(record, None, Status.QUEUED)
            return await self._drive(request, journal, limits, before)

    async def follow_up(self, request: RunRequest, input: Any) -> Result:
        known = self._know(request.team)
        _check_same_team(await self.store.run(request.run_id), request.team)
        with self.leases.claim(request.run_id):
            journal, before = await self._take(request)
            record = journal.record
            async with self._undone_on_error(journal, before):
                if record.status in (Status.PAUSED, Status.QUEUED, Status.RUNNING):
                    raise Conflict(
                        f"Run '{request.run_id}' has not finished its last message "
                        f"(it is {before.status}). Resume or cancel it first."
                    )
                if any(turn.message.get("key") == request.key for turn in record.turns):
                    raise Conflict(f"Run '{request.run_id}' already has a message with this key.")
                limits = self._limits(record.limits, request.limits)
                message = _message(known, input, limits)
                if repeats_parts(record, known.shape):
                    del message["parts"]
                if request.key:
                    message["key"] = request.key
                if not request.queue:
                    await self._prepare_models(known, limits)
            close_calls(journal, "the run stopped")
            journal.add(
                kinds.MESSAGE, "", Author((record.team,), record.owner, known.writers), message
            )
            if request.queue:
                await journal.release(Closing(Status.QUEUED, wake_at=time.time()))
                return views.result(record, None, Status.QUEUED)
            return await self._drive(request, journal, limits, before)

    async def prepare(self, team: Team) -> None:
        await self._prepare_models(self._know(team), self.limits)

    async def rehearse(self, team: Team, run_id: str) -> None:
        await deploys.rehearse(self.store, self.services, team, self._know(team).shape, run_id)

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
            await self._cancel_idle(run_id, self.observers)

    async def result(self, run_id: str, team: Team | None) -> Result:
        record = Record.load(run_id, await self.store.events(run_id))
        await allow_for_freezes(record, self.store)
        status = record.status
        if status is Status.RUNNING and (await self.store.run(run_id)).status is Status.QUEUED:
            status = Status.QUEUED
        return views.result(record, roster.returns_adapter(team), status)

    async def _take(self, request: RunRequest) -> tuple[Journal, RunInfo]:
        return await self._load(request.run_id, self._listeners(request.on_event))

    async def _load(self, run_id: str, listeners: Sequence[Listener]) -> tuple[Journal, RunInfo]:
        lease, before = await self.leases.acquire(run_id)
        journal = Journal(self.store, lease, Record(run_id), listeners)
        async with self._undone_on_error(journal, before):
            journal.record = await self.recent.load(run_id)
            await allow_for_freezes(journal.record, self.store)
        return journal, before

    @contextlib.asynccontextmanager
    async def _undone_on_error(self, journal: Journal, before: RunInfo) -> AsyncIterator[None]:
        """Put a run back as it was found, if it turns out that this process cannot take it on."""
        try:
            yield
        except (Exception, asyncio.CancelledError):
            await self._put_back(journal, _as_it_was(before))
            raise

    async def _put_back(self, journal: Journal, closing: Closing) -> None:
        with contextlib.suppress(QuarterdeckError):  # then the lease just runs out
            await self.store.release(journal.lease, (), closing)

    async def _drive(
        self, request: RunRequest, journal: Journal, limits: Limits, before: RunInfo
    ) -> Result:
        record = journal.record
        guard = limits.cost_guard
        usual = Usual() if guard is None else await self._usual.of(record, guard)
        budget = Budget(limits, record.turn.spend, usual)
        ex = Execution(request.team, journal, budget, self.services, request.on_event)
        self.leases.running[record.run_id] = ex
        try:
            result = await drive(ex)
        except Aborted as aborted:
            error = aborted.error
            if journal.untouched and not isinstance(error, StoreError):
                await self._put_back(journal, _as_it_was(before))
            elif isinstance(error, StoreError | RunBusy):
                await self._put_back(journal, Closing(Status.QUEUED, wake_at=time.time()))
            else:
                await end(journal, Ending(Status.FAILED, str(error), Kept(None), ex.worked()), None)
            raise error from error.__cause__
        if result.status is Status.BUDGET_EXHAUSTED:
            self._usual.forget()
        self.recent.keep(journal)
        return await self._settled(journal, result)

    async def _settled(self, journal: Journal, result: Result) -> Result:
        """A cancel that came while the lease was being given up has no one else to act on it."""
        if journal.cancel_requested:
            with contextlib.suppress(RunBusy):
                return await self._cancel_idle(result.run_id, journal.listeners)
        return result

    async def _cancel_idle(self, run_id: str, listeners: Sequence[Listener]) -> Result:
        journal, before = await self._load(run_id, listeners)
        if before.cancel_requested and not journal.record.status.final:
            return await self._end_cancelled(journal)
        await journal.release(_as_it_was(before, journal.record))
        return views.result(journal.record)

    async def _end_cancelled(self, journal: Journal) -> Result:
        turn = journal.record.turn
        ending = Ending(Status.CANCELLED, "The run was cancelled.", turn.output, turn.seconds)
        return await end(journal, ending, None)

    def _listeners(self, on_event: Listener | None) -> Sequence[Listener]:
        return self.observers if on_event is None else [*self.observers, on_event]

    def _journal(self, lease: Lease, record: Record, on_event: Listener | None) -> Journal:
        return Journal(self.store, lease, record, self._listeners(on_event))

    def _limits(self, stored: Json, given: Limits | None) -> Limits:
        """The runtime's limits, under those that the run was started with, under the new ones."""
        limits = limits_over(Limits(**decode(stored)), self.limits) if stored else self.limits
        return limits_over(given, limits)

    def _know(self, team: Team) -> _Known:
        known = self._teams.get(id(team))
        if known is None:
            roster.check_team(team)
            if len(self._teams) >= 256:
                self._teams.clear()
            thinkers = tuple(each for each in roster.walk(team) if getattr(each, "thinks", False))
            known = _Known(team, Shape.of(team), roster.writers(team), thinkers)
            self._teams[id(team)] = known
        return known

    async def _prepare_models(self, known: _Known, limits: Limits) -> None:
        """Find a missing model, key or price before the run starts, and load outside its time."""
        for each in known.thinkers:
            chain = self.services.chain(getattr(each, "model", None), each.name)
            for model in chain:
                check_price(model, limits.max_cost)
            await self.services.prepare(chain[0])


def _message(known: _Known, input: Any, limits: Limits) -> payloads.Message:
    message: payloads.Message = {
        "format": kinds.JOURNAL_FORMAT,
        "team": known.team.name,
        "input": encode(input, "input"),
        "limits": encode(chosen(limits)),
        "writers": list(known.writers),
        "shape": known.shape.digests,
        "parts": known.shape.parts,
    }
    if (form := roster.form_of_input(known.team, input)) is not None:
        message["form"] = form
    return message


def _as_it_was(before: RunInfo, record: Record | None = None) -> Closing:
    """The closing that leaves a run unchanged. One whose holder died is queued."""
    if before.status not in (Status.RUNNING, Status.QUEUED):
        return Closing(
            before.status, before.reason, before.tokens, before.cost, (), (), before.wake_at
        )
    if record is not None and (record.status.final or record.status.stopped):
        return closing_of(record)
    return Closing(Status.QUEUED, wake_at=time.time())


def _still_waits(row: RunInfo, record: Record) -> bool:
    """Whether a paused run would only replay up to the same pause."""
    if record.status is not Status.PAUSED or record.news or not record.items:
        return False
    now = time.time()
    # Only the row knows of a decision that came just as the last holder read the journal.
    if row.status is not Status.PAUSED or (row.wake_at is not None and row.wake_at <= now):
        return False
    return all(
        item.kind != "in_doubt" and (item.expires_at is None or item.expires_at > now)
        for item in record.items.values()
    )


def _check_same_team(info: RunInfo, team: Team) -> None:
    if info.team != team.name:
        raise TeamChanged(
            f"Run '{info.run_id}' belongs to the team '{info.team}', not '{team.name}'. "
            "Give the team that started it."
        )
