"""Starting, resuming and continuing runs: from a request to a result."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from quarterdeck.core.errors import (
    Conflict,
    TeamChanged,
    UsageError,
)
from quarterdeck.core.events import event_of
from quarterdeck.core.limits import Limits, chosen, limits_over
from quarterdeck.core.results import Pending, Result, Status
from quarterdeck.core.store import RunInfo, Store
from quarterdeck.core.text import one_line
from quarterdeck.journal import attachments, kinds, payloads, views
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import CallSlot
from quarterdeck.kernel import deploys, inputs, roster, waiting
from quarterdeck.kernel.budget import Budget
from quarterdeck.kernel.cost_guard import Usual, UsualSpend
from quarterdeck.kernel.custody import Custody, as_it_was, end_cancelled, queued
from quarterdeck.kernel.ending import close_calls, taken_back
from quarterdeck.kernel.execution import Execution
from quarterdeck.kernel.expiry import allow_for_freezes
from quarterdeck.kernel.model_calls import check_price
from quarterdeck.kernel.roster import Team
from quarterdeck.kernel.services import Services
from quarterdeck.kernel.shapes import Shape, repeats_schemas
from quarterdeck.kernel.writer import Journal, Listener, author_of, tell
from quarterdeck.values.codec import Json, decode, encode, fingerprint, to_text


@dataclass(slots=True)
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
    while_waiting: bool = False
    history: object = None


@dataclass(frozen=True, slots=True)
class _Known:
    team: Team  # held, so that its id is not reused
    shape: Shape
    writers: tuple[str, ...]
    thinkers: tuple[Team, ...]  # the first to use each model


class Host:
    def __init__(
        self, store: Store, services: Services, limits: Limits, lease: float,
        observers: Sequence[Listener],
    ) -> None:  # fmt: skip
        self.store, self.services, self.limits = store, services, limits
        self.custody = Custody(store, lease, observers)
        self.leases = self.custody.leases
        self._teams: dict[int, _Known] = {}
        self._usual = UsualSpend(store)

    async def start(self, request: RunRequest, input: Any, caller: Any, origin: str) -> Result:
        team, run_id, known = request.team, request.run_id, self._know(request.team)
        limits = self.limits_for({}, request.limits)
        message = _message(known, input, limits, request.key)
        message["caller"] = encode(caller, "caller")
        identity = [team.name, message["caller"], message["input"]]
        if "files" in message:
            identity.append([each["digest"] for each in message["files"]])
        if request.history is not None and (history := inputs.imported(request.history)):
            message["history"] = history
            identity.append(history)
        if known.thinkers and not request.queue:
            await self._prepare_models(known, limits)
        author, now = author_of((team.name,), team.name, known.writers), time.time()
        first = author.entry(kinds.MESSAGE, "", message)
        info = RunInfo(
            run_id,
            team.name,
            Status.QUEUED if request.queue else Status.RUNNING,
            identity=fingerprint(identity),
            caller="" if caller is None else fingerprint(message["caller"]),
            origin=origin,
            preview=one_line(to_text(message["input"]), 200),
            created_at=now,
            updated_at=now,
            holder=None if request.queue else self.leases.holder,
            lease_until=None if request.queue else now + self.leases.seconds,
            wake_at=now if request.queue else None,
        )
        with contextlib.nullcontext() if request.queue else self.leases.claim(run_id):
            if lease := await self.store.create(info, first, self.leases.seconds):
                record = Record(run_id)
                record.apply(first.kind, "", author.path, message)
                journal = Journal(
                    self.store, lease, record, self.custody.listeners(request.on_event)
                )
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
        return await self.resume(replace(request, leaves=[*request.leaves, Status.BLOCKED]))

    async def resume(self, request: RunRequest) -> Result:
        team, run_id = request.team, request.run_id
        self._know(team)
        await self.leases.let_end(run_id)
        info = await self.store.run(run_id)
        _check_same_team(info, team)
        # Taking the lease would mark the run as changed, and so as newly in need of a person.
        is_left = info.status.stopped and info.status in request.leaves
        if info.status.final or (is_left and not info.cancel_requested):
            return await self.result(run_id, team)
        with self.leases.claim(run_id):
            done: set[int] = set()
            while True:
                result, record = await self._resume_one(request, done)
                others = (t for t in waiting.resumable(record) if t.number not in done)
                if result.status is not Status.PAUSED or not any(
                    record.set_aside and waiting.can_advance(record, turn) for turn in others
                ):
                    return result

    async def _resume_one(self, request: RunRequest, done: set[int]) -> tuple[Result, Record]:
        """Go on with one message that is not `done`, if any can go on."""
        team, known, custody = request.team, self._know(request.team), self.custody
        journal, before = await custody.take(request.run_id, custody.listeners(request.on_event))
        record = journal.record
        if before.cancel_requested and not record.status.final:
            return await end_cancelled(journal), record
        async with custody.undone_on_error(journal, before):
            limits = self.limits_for(record.limits, request.limits)
            turns = [turn for turn in waiting.resumable(record) if turn.number not in done]
            ready = [turn for turn in turns if waiting.can_advance(record, turn)]
            # Only the row knows of a decision that came just as the last holder read the journal.
            is_due = before.status is not Status.PAUSED or (before.wake_at or inf) <= time.time()
            if is_due or (request.limits and limits != self.limits_for(record.limits, None)):
                ready = ready or turns
            for turn in (ready or turns)[:1]:
                deploys.check_shape(record, turn, known.shape)
            idle = not ready or record.status.final or record.status in request.leaves
            if not idle and not request.queue:
                await self._prepare_models(known, limits)
        done.update(turn.number for turn in (turns if idle else ready[:1]))
        if idle:
            await journal.release(as_it_was(before, record))
            result = views.result(record, roster.returns_adapter(team))
            return await custody.settled(journal, result), record
        journal.resume(ready[0], encode(chosen(limits)))
        return await self._go_on(request, journal, limits, before), record

    async def follow_up(self, request: RunRequest, input: Any) -> Result:
        known = self._know(request.team)
        _check_same_team(await self.store.run(request.run_id), request.team)
        await self.leases.let_end(request.run_id)
        with self.leases.claim(request.run_id):
            custody = self.custody
            journal, before = await custody.take(
                request.run_id, custody.listeners(request.on_event)
            )
            record = journal.record
            async with custody.undone_on_error(journal, before):
                waiting.check_may_follow(record, before.status, request.while_waiting)
                if any(turn.message.get("key") == request.key for turn in record.turns):
                    raise Conflict(f"Run '{request.run_id}' already has a message with this key.")
                limits = self.limits_for(record.limits, request.limits)
                message = self.next_message(record, request.team, input, limits, request.key)
                if not request.queue:
                    await self._prepare_models(known, limits)
            if record.turn.status is not Status.PAUSED:
                close_calls(journal, record.turn, "the run stopped")
            journal.add(
                kinds.MESSAGE, "", author_of((record.team,), record.owner, known.writers), message
            )
            if not before.frozen:
                waiting.note_thaw(record)
            return await self._go_on(request, journal, limits, before)

    async def withdraw(self, item: Pending, by: str) -> None:
        if item.kind not in ("approval", "confirmation"):
            raise UsageError(f"'{item.id}' is of kind {item.kind}, which cannot be withdrawn.")
        await self.leases.let_end(item.run_id)
        with self.leases.claim(item.run_id):
            journal, before = await self.custody.take(item.run_id, self.custody.listeners())
            record = journal.record
            async with self.custody.undone_on_error(journal, before):
                waiting.withdraw(journal, record.at(item.key, CallSlot), journal.author((by,)))
            closing = replace(as_it_was(before, record), withdrawn=taken_back(record))
            is_paused = closing.status is Status.PAUSED
            await journal.release(replace(closing, wake_at=time.time()) if is_paused else closing)

    async def prepare(self, team: Team) -> None:
        await self._prepare_models(self._know(team), self.limits)

    async def rehearse(self, team: Team, run_id: str) -> None:
        await deploys.rehearse(self.store, self.services, team, self._know(team).shape, run_id)

    async def result(self, run_id: str, team: Team | None) -> Result:
        record = Record.load(run_id, await self.store.events(run_id))
        await allow_for_freezes(record, self.store)
        status = record.status
        if status is Status.RUNNING and (await self.store.run(run_id)).status is Status.QUEUED:
            status = Status.QUEUED
        return views.result(record, roster.returns_adapter(team), status)

    async def _go_on(
        self, request: RunRequest, journal: Journal, limits: Limits, before: RunInfo
    ) -> Result:
        if not request.queue:
            return await self._drive(request, journal, limits, before)
        await journal.release(queued())
        return views.result(journal.record, None, Status.QUEUED)

    async def _drive(
        self, request: RunRequest, journal: Journal, limits: Limits, before: RunInfo
    ) -> Result:
        record, guard = journal.record, limits.cost_guard
        usual = Usual() if guard is None else await self._usual.of(record, guard)
        budget = Budget(limits, record.turn.spend, usual)
        ex = Execution(request.team, journal, budget, self.services, request.on_event)
        result = await self.custody.drive(ex, before)
        if result.status is Status.BUDGET_EXHAUSTED:
            self._usual.forget()
        return result

    def next_message(
        self, record: Record, team: Team, input: Any, limits: Limits, key: str
    ) -> payloads.Message:
        known = self._know(team)
        message = _message(known, input, limits, key, record.files)
        if "schemas" in message and repeats_schemas(record, known.shape):
            del message["schemas"]
        return message

    def limits_for(self, stored: Json, given: Limits | None) -> Limits:
        """The runtime's limits, under those that the run was started with, under the new ones."""
        limits = limits_over(Limits(**decode(stored)), self.limits) if stored else self.limits
        return limits_over(given, limits)

    def _know(self, team: Team) -> _Known:
        known = self._teams.get(id(team))
        if known is None:
            roster.check_team(team)
            if len(self._teams) >= 256:
                self._teams.clear()
            by_model: dict[int, Team] = {}
            for each in roster.walk(team):
                if getattr(each, "thinks", False):
                    by_model.setdefault(id(getattr(each, "model", None)), each)
            thinkers = tuple(by_model.values())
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


def _message(
    known: _Known, input: Any, limits: Limits, key: str, stored: Collection[str] = ()
) -> payloads.Message:
    input, files = inputs.split(input)
    message: payloads.Message = {
        "format": kinds.JOURNAL_FORMAT,
        "team": known.team.name,
        "input": encode(input, "input"),
        "limits": encode(chosen(limits)) if limits.model_fields_set else {},
        "writers": list(known.writers),
        "shape": known.shape.digests,
    }
    if known.shape.schemas:
        message["schemas"] = known.shape.schemas
    if files:
        message["files"] = attachments.stored(files, stored)
    if key:
        message["key"] = key
    if (form := roster.form_of_input(known.team, input)) is not None:
        message["form"] = form
    return message


def _check_same_team(info: RunInfo, team: Team) -> None:
    if info.team != team.name:
        raise TeamChanged(
            f"Run '{info.run_id}' belongs to the team '{info.team}', not '{team.name}'. "
            "Give the team that started it."
        )
