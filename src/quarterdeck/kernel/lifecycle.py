"""What an application asks of a run: to start, resume, follow up, withdraw from or cancel it."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from quarterdeck.core.errors import Conflict, RunBusy, TeamChanged, UsageError, describe
from quarterdeck.core.limits import Limits, chosen
from quarterdeck.core.results import Pending, Result, Status
from quarterdeck.core.store import Lease, RunInfo
from quarterdeck.journal import attachments, kinds, payloads, views
from quarterdeck.journal.record import Record
from quarterdeck.journal.row import can_advance, preview_of, resumable
from quarterdeck.journal.slots import CallSlot
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel import inputs, roster, waiting
from quarterdeck.kernel.budget import Budget, Usual
from quarterdeck.kernel.ending import close_calls
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.homes import Home, check_home, home_of
from quarterdeck.kernel.model_calls import check_price
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.run import lead_team
from quarterdeck.kernel.session import Session, Sessions
from quarterdeck.kernel.shapes import Shape, check_shape
from quarterdeck.kernel.signals import Aborted, Halted
from quarterdeck.kernel.writer import Author, Journal, Listener
from quarterdeck.values.codec import encode, fingerprint

_MOST_TEAMS = 256


@dataclass(slots=True)
class RunRequest:
    """What the caller asked for."""

    team: Team
    run_id: str
    limits: Limits | None = None
    on_event: Listener | None = None
    queue: bool = False  # store the message, for someone else to run
    leaves: Collection[Status] = ()  # the statuses of a stopped run that a resume leaves alone
    key: str = ""
    while_waiting: bool = False
    history: object = None


@dataclass(frozen=True, slots=True)
class Profile:
    """What is worked out once about a team that has been checked."""

    team: Team
    shape: Shape
    writers: tuple[str, ...]
    thinkers: tuple[Team, ...]  # the first to use each model
    home: Home

    @classmethod
    def of(cls, team: Team) -> Profile:
        roster.check_team(team)
        by_model: dict[int, Team] = {}
        for each in roster.walk(team):
            if getattr(each, "thinks", False):
                by_model.setdefault(id(getattr(each, "model", None)), each)
        thinkers = tuple(by_model.values())
        return cls(team, Shape.of(team), roster.writers(team), thinkers, home_of(team))

    def message(
        self, input: Any, limits: Limits, key: str, record: Record | None = None
    ) -> payloads.Message:
        """A `message` event's data: the first of a run, or the next in this record."""
        input, files = inputs.split(input)
        message: payloads.Message = {
            "format": kinds.JOURNAL_FORMAT,
            "team": self.team.name,
            "input": encode(input, "input", is_new=True),
            "limits": encode(chosen(limits)) if limits.model_fields_set else {},
            "writers": list(self.writers),
            "shape": self.shape.digests,
        }
        last = record.turns[-1] if record else None
        is_known = last and last.schemas and last.message["shape"] == self.shape.digests
        if self.shape.schemas and not is_known:
            message["schemas"] = self.shape.schemas
        if self.home and record is None:
            message["home"] = self.home
        if files:
            message["files"] = attachments.stored(files, record.files if record else ())
        if key:
            message["key"] = key
        if (form := roster.form_of_input(self.team, input)) is not None:
            message["form"] = form
        return message


def caller_hash(caller: Any) -> str:
    return "" if caller is None else fingerprint(encode(caller, "caller"))


def first_row(run_id: str, message: payloads.Message, origin: str = "") -> RunInfo:
    """The row of a run that begins with this message."""
    identity = [message["team"], message["caller"], message["input"]]
    if "files" in message:
        identity.append([each["digest"] for each in message["files"]])
    if "history" in message:
        identity.append(message["history"])
    now = time.time()
    return RunInfo(
        run_id,
        message["team"],
        Status.RUNNING,
        identity=fingerprint(identity),
        caller="" if message["caller"] is None else fingerprint(message["caller"]),
        origin=origin,
        preview=preview_of(message["input"]),
        created_at=now,
        updated_at=now,
    )


class Lifecycle:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._store = sessions.store
        self._profiles: dict[int, Profile] = {}  # each holds its team, so that no id is reused

    async def start(self, request: RunRequest, input: Any, caller: Any, origin: str) -> Result:
        team, run_id = request.team, request.run_id
        limits = self._sessions.limits_for({}, request.limits)
        message = self._profile(team).message(input, limits, request.key)
        message["caller"] = encode(caller, "caller")
        if request.history is not None and (history := inputs.imported(request.history)):
            message["history"] = history
        if not request.queue:
            await self.prepare(team, limits)
        row = first_row(run_id, message, origin)
        async with self._sessions.create(row, message, request.on_event, request.queue) as session:
            if session is not None:
                return await self._go_on(request, session, limits)
        existing = await self._store.run(run_id)
        if existing.identity != row.identity or existing.origin != origin:
            raise Conflict(
                f"The run id '{run_id}' was already used with another team, caller or input. "
                "Choose a new id, or continue that run with follow_up."
            )
        await self._sessions.own_runs.check(team, existing)
        if request.queue:
            return await self.result(run_id, team)
        # A ticket that is delivered again is not a person's decision to lift an escalation.
        return await self.resume(replace(request, leaves=[*request.leaves, Status.BLOCKED]))

    async def resume(self, request: RunRequest) -> Result:
        """Go on with each message that can, one after another."""
        self._profile(request.team)
        await self._sessions.leases.let_end(request.run_id)
        row = await self._row_of(request)
        is_left = row.status.stopped and row.status in request.leaves
        if row.status.final or (is_left and not row.cancel_requested):
            return await self.result(request.run_id, request.team)
        tried: set[int] = set()
        async with self._sessions.hold(request.run_id, request.on_event) as session:
            while turn := self._next_turn(request, session, tried):
                limits = session.limits_for(request.limits)
                if not request.queue:
                    await self.prepare(request.team, limits)
                session.resume(turn, limits, joins=bool(tried))
                tried.add(turn.number)
                result = await self._go_on(request, session, limits)
                record = session.record
                others = (each for each in resumable(record) if each.number not in tried)
                has_more = any(can_advance(record, each) for each in others)
                if result.status is not Status.PAUSED or not has_more:
                    return result
                try:
                    await session.take()
                except RunBusy:  # another process goes on with the rest
                    return result
        return views.result(session.record, roster.returns_adapter(request.team))

    def _next_turn(self, request: RunRequest, session: Session, tried: set[int]) -> Turn | None:
        record, before = session.record, session.before
        if record.status.final:
            return None
        turns = [turn for turn in resumable(record) if turn.number not in tried]
        ready = [turn for turn in turns if can_advance(record, turn)]
        is_due = before.status is not Status.PAUSED or (before.wake_at or math.inf) <= time.time()
        has_new_limits = session.limits_for(request.limits) != session.limits_for(None)
        if not ready and not tried and (is_due or has_new_limits):
            ready = turns
        for turn in (ready or turns)[:1]:
            check_shape(record.run_id, turn, self._profile(request.team).shape)
        return ready[0] if ready and record.status not in request.leaves else None

    async def follow_up(self, request: RunRequest, input: Any) -> Result:
        profile = self._profile(request.team)
        await self._row_of(request)
        async with self._sessions.hold(request.run_id, request.on_event) as session:
            record = session.record
            session.refuse_if_cancelled()
            waiting.check_may_follow(record, session.before.status, request.while_waiting)
            if request.key in record.message_keys:
                raise Conflict(f"Run '{request.run_id}' already has a message with this key.")
            limits = session.limits_for(request.limits)
            message = profile.message(input, limits, request.key, record)
            if not request.queue:
                await self.prepare(request.team, limits)
            if record.turn.status is not Status.PAUSED:
                close_calls(session.journal, record.turn, "the run stopped")
            session.add_message(message)
            return await self._go_on(request, session, limits)

    async def withdraw(self, item: Pending, by: str) -> None:
        if item.kind not in ("approval", "confirmation"):
            raise UsageError(f"'{item.id}' is of kind {item.kind}, which cannot be withdrawn.")
        async with self._sessions.hold(item.run_id) as session:
            journal = session.journal
            waiting.withdraw(journal, session.record.at(item.key, CallSlot), journal.author((by,)))

    async def cancel(self, run_id: str, by: str) -> None:
        leases = self._sessions.leases
        row = await self._store.run(run_id)
        if row.status.final:
            return
        entry = Author((by,), row.team, ()).entry(kinds.CANCEL, "", payloads.Cancel(by=by))
        await self._store.request_cancel(run_id, entry)
        if ex := leases.running.get(run_id):
            ex.loop.call_soon_threadsafe(ex.cancel)
            if ex.owns_current_task():  # the run's own code must not wait for it
                return
            await leases.released(ex)
            if not (await self._store.run(run_id)).cancel_requested:
                return
        # Taking the run ends it. If another process holds it, that one will see the request.
        with contextlib.suppress(RunBusy):
            async with self._sessions.hold(run_id):
                pass

    async def result(self, run_id: str, team: Team | None) -> Result:
        record = await self._sessions.read(run_id)
        status = record.status
        if status is Status.RUNNING and (await self._store.run(run_id)).status is Status.QUEUED:
            status = Status.QUEUED
        return views.result(record, roster.returns_adapter(team), status)

    async def prepare(self, team: Team, limits: Limits) -> None:
        """Find a missing model, key or price before the run starts, and load outside its time."""
        services = self._sessions.services
        for each in self._profile(team).thinkers:
            chain = services.chain(getattr(each, "model", None), each.name)
            for model in chain:
                check_price(model, limits.max_cost)
            await services.prepare(chain[0])

    async def rehearse(self, team: Team, run_id: str) -> None:
        """Replay a run up to its first new effect, and store nothing. Raises `TeamChanged`."""
        shape = self._profile(team).shape
        events = await self._store.events(run_id)
        record = Record.load(run_id, events)
        check_home(run_id, record.turns[0].message.get("home", {}), team)
        for turn in () if record.status.final else record.open_turns():
            if turn.status is not Status.COMPLETED:
                check_shape(run_id, turn, shape)
                await self._replay(team, Record.load(run_id, events), turn.number)

    async def _replay(self, team: Team, record: Record, number: int) -> None:
        had_failed = record.turns[number].status.stopped
        no_lease = Lease(record.run_id, -1)  # the store would refuse it
        journal = Journal(self._store, no_lease, record, ())
        journal.resume(record.turns[number], {})
        budget = Budget(Limits(deadline=None), record.turn.spend, Usual())
        ex = Execution(team, journal, budget, self._sessions.services, None)
        ex.halt(Halted.interrupted())
        try:
            outcome, to_raise = await ex.play(lead_team)
        except Aborted as aborted:
            raise aborted.error from None
        if to_raise is not None:
            raise to_raise
        if isinstance(outcome, Exception) and not had_failed:
            raise TeamChanged(
                f"Replaying run '{record.run_id}' with this code fails: {describe(outcome)}"
            )

    async def _go_on(self, request: RunRequest, session: Session, limits: Limits) -> Result:
        if not request.queue:
            return await session.drive(request.team, limits, lead_team)
        queued = views.result(session.record, None, Status.QUEUED)
        await session.release()
        return queued

    async def _row_of(self, request: RunRequest) -> RunInfo:
        row = await self._store.run(request.run_id)
        if row.team != request.team.name:
            raise TeamChanged(
                f"Run '{row.run_id}' belongs to the team '{row.team}', not '{request.team.name}'. "
                "Give the team that started it."
            )
        await self._sessions.own_runs.check(request.team, row)
        return row

    def _profile(self, team: Team) -> Profile:
        if (profile := self._profiles.get(id(team))) is None:
            if len(self._profiles) >= _MOST_TEAMS:
                self._profiles.clear()
            profile = Profile.of(team)
            self._sessions.services.check_store_for(team)
            self._profiles[id(team)] = profile
        return profile
