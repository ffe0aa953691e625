"""What a token can do with a team's runs, whichever protocol it comes by."""

from __future__ import annotations

import asyncio
import heapq
import secrets
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from quarterdeck.core.errors import Conflict, NotFound, RunBusy, UsageError
from quarterdeck.core.events import Event
from quarterdeck.core.limits import Limits
from quarterdeck.core.results import Pending, Result, Status
from quarterdeck.core.store import OpenItem, RunInfo, RunQuery, no_item
from quarterdeck.core.text import check_name
from quarterdeck.guard.guarded import Guarded
from quarterdeck.journal import attachments, kinds, words
from quarterdeck.journal.record import Record
from quarterdeck.kernel import inputs, settling
from quarterdeck.kernel.roster import Team, tools_of, walk
from quarterdeck.runtime import Runtime
from quarterdeck.serve.gateway.calls import Gateway
from quarterdeck.serve.people import People
from quarterdeck.serve.refusals import Forbidden, QueueFull
from quarterdeck.serve.scheduler import Scheduler
from quarterdeck.serve.tokens import Token
from quarterdeck.tools.tool import Tool
from quarterdeck.values.codec import dumps, encode, fingerprint, loads

GOING = (Status.QUEUED, Status.RUNNING)
_FASTEST_POLL = 0.1  # seconds
_SLOWEST_POLL = 1.0
_PATIENCE = 3.0  # seconds for which a request waits for a run that is busy
_FIRST_PAGE = 4  # events
_LONGEST_PAGE = 256
_PAGE_SIZE = 128 * 1024  # characters


@dataclass(frozen=True, slots=True)
class SampleTicket:
    """A sample. With a `run_id` it runs once, and sending it again gives that run."""

    text: str
    caller: Any = None
    run_id: str | None = None


@dataclass(frozen=True, slots=True)
class Sender:
    """A caller to choose from, and what someone writing as them needs to know."""

    caller: Any
    about: str = ""


@dataclass(frozen=True, slots=True)
class TicketBox:
    """What the demo offers in the console's ticket box.

    `note` is shown on every page. With `samples_only`, the server takes no other input.
    """

    samples: Sequence[SampleTicket] = ()
    senders: Sequence[Sender] = ()
    note: str = ""
    samples_only: bool = False

    def sample(self, input: Any, caller: Any) -> SampleTicket | None:
        return next((s for s in self.samples if (s.text, s.caller) == (input, caller)), None)


class Accepted(NamedTuple):
    run_id: str
    is_new: bool  # False if its key had been used for the same request


@dataclass(frozen=True, slots=True)
class Service:
    """Roles are for the routes to check. Which runs and items a token reaches is settled here.

    `guards` name the agents that run elsewhere. Their runs are read and decided on here, and only
    their own application goes on with them. A gateway is among them, and is that application.
    """

    team: Team
    runtime: Runtime
    people: People
    scheduler: Scheduler
    ticket_box: TicketBox
    guards: tuple[str, ...] = ()
    gateway: Gateway | None = None
    remind_after: float | None = None  # seconds

    @property
    def names(self) -> tuple[str, ...]:
        """The teams whose runs this server shows. The store may hold other teams' too."""
        return self.team.name, *self.guards

    @property
    def takes_runs(self) -> bool:
        """False for a server that was given only its guards' tools."""
        return not isinstance(self.team, Guarded)

    @property
    def tools(self) -> list[Tool]:
        """The tools that the team and its members declare, and then the gateway's."""
        teams = [each.team for each in self.schedulers]
        return [tool for team in teams for member in walk(team) for tool in tools_of(member)]

    @property
    def schedulers(self) -> list[Scheduler]:
        """The team's, and that of a gateway beside it."""
        if self.gateway is None or self.gateway.scheduler is self.scheduler:
            return [self.scheduler]
        return [self.scheduler, self.gateway.scheduler]

    def scheduler_of(self, name: str) -> Scheduler | None:
        """What advances the runs of that name. None if that is not this server's to do."""
        return next((each for each in self.schedulers if each.team.name == name), None)

    def team_of(self, name: str) -> Team | None:
        """What holds the tools for runs of that name. A team's server does not know its guards'."""
        if scheduler := self.scheduler_of(name):
            return scheduler.team
        return None if self.takes_runs else self.team

    def setback(self, info: RunInfo) -> str | None:
        """Why this server could not advance a run that it will try again."""
        scheduler = self.scheduler_of(info.team)
        return scheduler.setback(info.run_id) if scheduler else None

    @property
    def write_tools(self) -> list[str]:
        """The names of the team's tools that write."""
        return sorted({tool.name for tool in self.tools if tool.writes})

    async def reconcile_forever(self) -> None:
        """A server that has a team does not know its guards' tools, so it cannot ask for them."""
        teams = [each.team for each in self.schedulers]
        if not self.takes_runs:
            teams = [Guarded(name, self.tools) for name in self.names]
        await asyncio.gather(*(self.runtime.reconcile(team, forever=True) for team in teams))

    async def submit(
        self,
        token: Token,
        input: Any,
        *,
        caller: Any = None,
        key: str | None = None,
        history: list[Any] | None = None,
    ) -> Accepted:
        """Store a run durably and queue it. A token's `key` always names the same run."""
        if not self.takes_runs:
            raise UsageError(
                "This server has tools and no team, so it starts no run. Send the message to "
                "your guarded agent, or serve a team."
            )
        caller = token.caller_for(caller)
        if history and self.ticket_box.samples_only:
            raise UsageError("This server takes only its sample tickets, with no history.")
        run_id = self._run_id(token, input, caller, key)
        is_new = await self._info(run_id) is None

        async def store() -> None:
            try:
                await self.runtime.submit(
                    self.team,
                    input,
                    caller=caller,
                    run_id=run_id,
                    origin=token.name,
                    history=history,
                )
            except Conflict:
                raise _key_reused() from None

        if is_new:
            with self.scheduler.admitting():
                await store()
                self.scheduler.wake(run_id)
        else:
            await store()  # changes nothing, but refuses another input or caller
        return Accepted(run_id, is_new)

    async def follow_up(
        self,
        token: Token,
        run_id: str,
        input: Any,
        *,
        key: str | None = None,
        while_waiting: bool = False,
    ) -> Accepted:
        """Queue a further message. It acts for the run's caller, so only its submitter may."""
        info = await self.find(token, run_id)
        if info.origin != token.name:
            raise Forbidden("Only the token that submitted a run may continue its conversation.")
        if self.ticket_box.samples_only:
            raise UsageError("This server takes only its sample tickets, and no further messages.")
        key = "" if key is None else fingerprint(check_name(key, "An idempotency key"))
        if await self._was_sent(run_id, key, input):
            return Accepted(run_id, False)
        try:
            is_paused = info.status is Status.PAUSED
            if info.status in GOING or (is_paused and not while_waiting):
                otherwise = "send it with while_waiting, " if is_paused else ""
                raise Conflict(
                    f"Run '{run_id}' is {status_of(info)}. Wait until it has finished its last "
                    f"message, {otherwise}or cancel it."
                )
            with self.scheduler.admitting():
                await _patiently(
                    lambda: self.runtime.submit(
                        self.team,
                        input,
                        run_id=run_id,
                        follow_up=True,
                        key=key,
                        while_waiting=while_waiting,
                    )
                )
                self.scheduler.wake(run_id)
        except (Conflict, QueueFull):
            if await self._was_sent(run_id, key, input):  # its twin came at the same moment
                return Accepted(run_id, False)
            raise
        return Accepted(run_id, True)

    async def withdraw(self, token: Token, item: Pending) -> None:
        """Take back a waiting call, for the user."""
        if (await self.find(token, item.run_id)).origin != token.name:
            raise Forbidden("Only the token that submitted a run may withdraw its calls.")
        await _patiently(lambda: self.runtime.withdraw(item.id, by=token.person))

    def go_on(self, item: Pending) -> None:
        """Wake the run of an item that was just settled, unless a guard keeps it."""
        scheduler = self.scheduler_of(item.path[0])
        if scheduler and item.kind not in words.ITEM_KINDS:
            scheduler.wake(item.run_id)

    async def cancel(self, token: Token, run_id: str) -> None:
        info = await self.find(token, run_id)
        if info.origin != token.name and "approve" not in token.roles:
            raise Forbidden("Cancelling another token's run needs the role approve.")
        await self.runtime.cancel(run_id, by=token.person)
        self.scheduler.feed.nudge(run_id)

    async def resume(self, token: Token, run_id: str, limits: Limits | None) -> None:
        """Try a failed, blocked or exhausted run again."""
        info = await self.find(token, run_id)
        if (scheduler := self.scheduler_of(info.team)) is None:
            raise Conflict(
                f"Run '{run_id}' is a guard's. It goes on with its application's next call or "
                "message."
            )
        if not info.status.stopped:
            raise Conflict(
                f"Run '{run_id}' is {status_of(info)}. Only a failed, blocked or exhausted run "
                "needs resuming: a decision resumes a paused one."
            )
        await self.runtime.requeue(scheduler.team, run_id, limits=limits)
        scheduler.wake(run_id)

    async def find(self, token: Token, run_id: str) -> RunInfo:
        """A run's row. One that the token may not read is `NotFound`, like one that is not."""
        info = await self._info(run_id)
        if info is None or not self._reaches(token, info):
            raise NotFound(f"There is no run {run_id!r:.220} that this token can read.")
        return info

    async def find_item(self, token: Token, item_id: str) -> tuple[Pending, RunInfo]:
        """An item and its run's row. One that the token may not read is `NotFound` too.

        An item of the ledger's is for the staff alone. If its run is gone, the row is a stand-in.
        """
        item = await self.runtime.store.item(item_id)
        if item.kind in words.ITEM_KINDS:
            write = await settling.row_of(self.runtime.store, item.idempotency_key or "")
            stand_in = RunInfo(
                run_id=item.run_id,
                team=write.team,
                status=Status.COMPLETED,
                caller=write.caller_hash or "",
            )
            if not self._reaches(token, stand_in):
                raise no_item(item_id)
            return item, await self._info(item.run_id) or stand_in
        info = await self._info(item.run_id)
        if info is None or not self._reaches(token, info):
            raise no_item(item_id)
        return item, info

    async def runs(self, token: Token | None, query: RunQuery) -> list[RunInfo]:
        """The matching runs that a token reaches, or without one, all that this server shows."""
        pages = [await self.runtime.store.runs(each) for each in self._queries(token, query)]
        return list(heapq.merge(*pages, key=lambda run: -run.created_at))[: query.limit]

    async def count_runs(self, token: Token, query: RunQuery) -> int:
        store = self.runtime.store
        return sum([await store.count_runs(each) for each in self._queries(token, query)])

    async def open_items(self, token: Token) -> list[OpenItem]:
        """The open items that a token of the staff reaches."""
        rows = [row for name in self.names for row in await self.runtime.store.open_items(name)]
        if (bound := token.caller_hash) is None:
            return rows
        return [row for row in rows if row.caller and fingerprint(loads(row.caller)) == bound]

    async def submitters(self, token: Token, info: RunInfo) -> list[str]:
        """The people who submitted a run. Of those who have no token here, only the one asking."""
        known = self.people.tokens.people(info.origin, info.created_at)
        if token.person not in known and await self.people.owns(token, info.origin):
            known.append(token.person)
        return known

    async def record(self, run_id: str) -> Record:
        return Record.load(run_id, await self.runtime.events(run_id))

    async def result(self, info: RunInfo) -> Result:
        """How a run stands. One that is about to go on is queued, whatever its last ending."""
        result = await self.runtime.result(info.run_id)
        if result.status is Status.PAUSED or result.status.stopped:
            now = status_of(await self.runtime.store.run(info.run_id))
            if now in GOING:
                return replace(result, status=now, reason="", notice="")
            if now is not result.status:  # it moved on between the two readings
                return await self.runtime.result(info.run_id)
        return result

    async def follow(
        self, run_id: str, after: int = 0, *, stay: bool = False
    ) -> AsyncGenerator[Event | None, None]:
        """A run's events past `after`, in order and once each, until it ends or pauses.

        With `stay` it goes on for as long as it is read. It also stops when the server does.
        Live text (`seq` 0) comes only from runs in this process. None says that nothing is new.
        """
        scheduler = self.scheduler
        wait = _FASTEST_POLL
        with scheduler.feed.following(run_id) as follower:
            while not scheduler.feed.closed:
                seen = after
                at_rest = False
                while follower.events:
                    event = follower.events.popleft()
                    follower.is_behind |= event.seq > after + 1
                    if not follower.is_behind and event.seq in (0, after + 1):
                        after = event.seq or after
                        yield event
                if follower.is_behind or not scheduler.runs_here(run_id):
                    follower.is_behind = False
                    # The row first: if it is at rest, its events are all there.
                    at_rest = status_of(await self.runtime.store.run(run_id)) not in GOING
                    async with aclosing(self._stored(run_id, after)) as stored:
                        async for event in stored:
                            after = event.seq
                            yield event
                if at_rest and not stay:
                    return
                if after == seen:
                    yield None
                wait = min(wait * 1.5, _SLOWEST_POLL) if after == seen else _FASTEST_POLL
                await follower.wait(_SLOWEST_POLL if scheduler.runs_here(run_id) else wait)

    def _reaches(self, token: Token, info: RunInfo) -> bool:
        may_read = token.is_staff or info.origin == token.name
        return info.team in self.names and may_read and token.caller_hash in (None, info.caller)

    def _queries(self, token: Token | None, query: RunQuery) -> list[RunQuery]:
        """`_reaches`, for the store to apply: the query for each team."""
        if token is not None:
            origin = query.origin if token.is_staff else token.name
            query = replace(query, origin=origin, caller=token.caller_hash)
        return [replace(query, team=name) for name in self.names if query.team in (None, name)]

    async def _stored(self, run_id: str, after: int) -> AsyncGenerator[Event, None]:
        """The journal in small pages, since a reader that stalls holds its page meanwhile."""
        limit = _FIRST_PAGE
        while True:
            page, is_last = _small_page(
                await self.runtime.events(run_id, after=after, limit=limit), limit
            )
            limit = min(2 * len(page), _LONGEST_PAGE)
            while page:
                after = page[0].seq
                yield page.popleft()
            if is_last:
                return

    def _run_id(self, token: Token, input: Any, caller: Any, key: str | None) -> str:
        sample = self.ticket_box.sample(input, caller)
        if sample is None and self.ticket_box.samples_only:
            raise UsageError(
                "Only the sample tickets are recorded. Choose one of them, or start the demo "
                "without --recorded."
            )
        if sample is not None and sample.run_id:
            return sample.run_id
        if key is None:
            return f"r{secrets.token_hex(8)}"
        scope = [self.team.name, token.name, check_name(key, "An idempotency key")]
        return f"r{fingerprint(scope)[:24]}"

    async def _info(self, run_id: str) -> RunInfo | None:
        try:
            return await self.runtime.store.run(run_id)
        except NotFound:
            return None

    async def _was_sent(self, run_id: str, key: str, input: Any) -> bool:
        for turn in (await self.record(run_id)).turns if key else ():
            if turn.message.get("key") == key:
                rest, files = inputs.split(input)
                sent = [turn.message["input"], [f["digest"] for f in attachments.listed(turn)]]
                now = [encode(rest, "input"), [file.digest for file in files]]
                if fingerprint(sent) != fingerprint(now):
                    raise _key_reused()
                return True
        return False


def status_of(info: RunInfo) -> Status:
    """A paused run that has had its decision only waits for its turn."""
    is_due = info.wake_at is not None and info.wake_at <= time.time()
    return Status.QUEUED if info.status is Status.PAUSED and is_due else info.status


async def _patiently(change: Callable[[], Awaitable[object]]) -> None:
    """A run is often held only for a moment, as when the scheduler looks at it."""
    give_up = time.monotonic() + _PATIENCE
    while True:
        try:
            await change()
            return
        except RunBusy:
            if time.monotonic() > give_up:
                raise
        await asyncio.sleep(_FASTEST_POLL)


def _small_page(events: Sequence[Event], limit: int) -> tuple[deque[Event], bool]:
    """The first of these that fill a page, and whether the journal ends with them."""
    page = deque[Event]()
    size = 0
    for event in events:
        if size > _PAGE_SIZE:
            return page, False
        if message := kinds.MESSAGE.of(event):
            event = replace(event, data=attachments.without_data(message))
        page.append(event)
        size += len(dumps(event.data))
    return page, len(events) < limit


def _key_reused() -> Conflict:
    return Conflict(
        "This idempotency key was used with another input or caller, or its run has been removed. "
        "Use a new key."
    )
