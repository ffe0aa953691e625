"""Writing one run's events: each is applied at once, and stored before the next effect starts."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from quarterdeck.core.errors import QuarterdeckError, traceback_of
from quarterdeck.core.events import Entry, Event, event_of, who_text
from quarterdeck.core.results import Result
from quarterdeck.core.store import Appended, Closing, Freeze, Lease, OutOfTurn, Overdrawn, Store
from quarterdeck.journal import kinds, payloads
from quarterdeck.journal.kinds import Kind, P
from quarterdeck.journal.record import Record
from quarterdeck.journal.slots import Path
from quarterdeck.journal.turns import Turn
from quarterdeck.kernel.signals import Aborted
from quarterdeck.tools.allowances import Claim
from quarterdeck.values.codec import Json, dumps

T = TypeVar("T")

Listener = Callable[[Event], object]

_log = logging.getLogger("quarterdeck")


class Author:
    """Who an event is from, who is in charge, and who may write."""

    __slots__ = ("owner", "path", "text", "writers")

    def __init__(self, path: Path, owner: str, writers: tuple[str, ...]) -> None:
        self.path, self.owner, self.writers = path, owner, writers
        self.text = who_text(path, owner, writers)

    def entry(self, kind: Kind[P], key: str, data: P) -> Entry:
        return Entry(kind.name, key, self.text, time.time(), dumps(data))


def tell(listeners: Sequence[Listener], event: Event) -> None:
    for listener in listeners:
        try:
            listener(event)
        except Exception as error:
            _log.error("An event listener failed. The run goes on.\n%s", traceback_of(error))


class Journal:
    def __init__(
        self, store: Store, lease: Lease, record: Record, listeners: Sequence[Listener]
    ) -> None:
        self.store, self.lease, self.record, self.listeners = store, lease, record, listeners
        self.cancel_requested = False
        self.untouched = True
        self.last_stored = (0, 0.0)  # the `seq` and time of the store's last event
        self.size = 0  # the characters of all the run's events' data
        self._unstored: list[Entry] = []
        self._storing: asyncio.Future[Any] | None = None
        self._broken: QuarterdeckError | None = None

    def go_on_from(self, record: Record, last: Event, size: int) -> None:
        self.record = record
        self.last_stored = (last.seq, last.time)
        self.size = size

    def author(self, path: Path) -> Author:
        return Author(path, self.record.owner, self.record.writers)

    def add(self, kind: Kind[P], key: str, author: Author, data: P) -> None:
        text = dumps(data)
        self.size += len(text)
        now = time.time()
        self._unstored.append(Entry(kind.name, key, author.text, now, text))
        self.record.apply(kind.name, key, author.path, data, now)

    def resume(
        self, turn: Turn, limits: Json, key: str = "", alias: str | None = None, joins: bool = False
    ) -> None:
        """Begin a stretch of work on a message A guard remakes the call at `key` as `alias`."""
        record = self.record
        data = payloads.Resumed(
            format=kinds.JOURNAL_FORMAT,
            limits=limits,
            continues=record.last_stretch,
            seen=record.seq,
        )
        if turn is not record.turn:
            data["turn"] = turn.number
        if alias is not None:
            data["alias"] = alias
        if joins:
            data["joins"] = True
        self.add(kinds.RESUMED, key, self.author((record.team,)), data)

    @property
    def behind(self) -> bool:
        """Whether `commit` has anything to store, wait for or raise."""
        return bool(self._unstored or self._storing or self._broken)

    async def commit(self, durable: bool = False) -> None:
        """Store what has been added. Once this has failed, it always fails."""
        while self._storing is not None:
            await asyncio.wait([self._storing])
        if self._broken is None and (self._unstored or durable):
            entries, self._unstored = self._unstored, []
            try:
                appended = None if durable else self.store.append_now(self.lease, entries)
            except QuarterdeckError as error:
                self._broken = error
            else:
                if isinstance(appended, Appended):
                    self._stored(entries, appended)
                elif appended is not None:
                    await self._share(entries, appended)
                else:
                    await self._in_turn(partial(self._append, entries, durable))
        if self._broken is not None:
            raise Aborted(self._broken)

    async def intend(
        self, key: str, author: Author, intent: payloads.Intent, claims: Sequence[Claim]
    ) -> Freeze | Overdrawn | OutOfTurn | None:
        """Store an intent durably, or say why not. The record has it only once it is stored."""
        entry = author.entry(kinds.INTENT, key, intent)
        abandoned = False

        async def send() -> Freeze | Overdrawn | OutOfTurn | None:
            earlier, self._unstored = self._unstored, []
            outcome = await self.store.intend(self.lease, [*earlier, entry], claims)
            if not isinstance(outcome, Appended):
                self._unstored[:0] = earlier
                return outcome
            if abandoned:
                withdrawn = payloads.IntentWithdrawn(tool=intent["tool"])
                self._unstored.insert(0, author.entry(kinds.INTENT_WITHDRAWN, key, withdrawn))
            else:
                self.record.apply(entry.kind, key, author.path, intent, entry.time)
            self._stored([*earlier, entry], outcome)
            return None

        try:
            return await self._in_turn(send)
        except asyncio.CancelledError:
            abandoned = True
            raise

    async def retry(self, key: str, tool: str) -> Freeze | None:
        """Tell the store that a write is tried again, or else learn of the freeze that stops it."""
        return await self._in_turn(lambda: self.store.retry(self.lease, key, tool))

    async def release(self, closing: Closing, result: Result | None = None) -> None:
        """Store what is left and give up the lease. The last event carries `result`."""
        while self._storing is not None:
            await asyncio.wait([self._storing])
        if self._broken is not None:
            raise self._broken
        entries, self._unstored = self._unstored, []
        self._stored(entries, await self.store.release(self.lease, entries, closing), result)

    async def _share(self, entries: list[Entry], commit: asyncio.Future[Appended]) -> None:
        """Wait for a commit with other runs. A cancel withdraws from it, unless it is too late."""
        self._storing = commit
        try:
            await commit
        except QuarterdeckError:
            pass
        finally:
            self._storing = None
            if not commit.done() or commit.cancelled():
                self._unstored[:0] = entries
            elif (error := commit.exception()) is None:
                self._stored(entries, commit.result())
            elif isinstance(error, QuarterdeckError):
                self._broken = error

    async def _append(self, entries: list[Entry], durable: bool) -> None:
        self._stored(entries, await self.store.append(self.lease, entries, durable))

    async def _in_turn(self, send: Callable[[], Awaitable[T]]) -> T | None:
        """One call to the store at a time. A cancel must not leave its outcome unknown."""
        ended = asyncio.Event()

        async def shielded() -> T | None:
            try:
                return await send()
            except QuarterdeckError as error:
                self._broken = error
                return None
            finally:
                self._storing = None
                ended.set()

        while self._storing is not None:
            await asyncio.wait([self._storing])
        outcome = None
        if self._broken is None:
            self._storing = task = asyncio.create_task(shielded())
            await ended.wait()  # a cancel of this wait does not reach the task
            outcome = task.result()
        if self._broken is not None:
            raise Aborted(self._broken)
        return outcome

    def _stored(
        self, entries: list[Entry], appended: Appended, result: Result | None = None
    ) -> None:
        last_seq, self.cancel_requested = appended
        self.untouched = False
        if entries:
            self.last_stored = (last_seq, entries[-1].time)
        if self.listeners:
            for seq, entry in enumerate(entries, last_seq - len(entries) + 1):
                event = event_of(self.lease.run_id, seq, entry)
                if result is not None and seq == last_seq:
                    event = replace(event, result=result)
                tell(self.listeners, event)
