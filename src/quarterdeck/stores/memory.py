"""A store that lasts as long as its process."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import dropwhile, islice
from typing import TypeVar

from quarterdeck.core.codec import dumps, loads
from quarterdeck.core.events import Entry, Event, event_of
from quarterdeck.core.results import Pending, Status, decode_item, encode_item
from quarterdeck.core.store import (
    Appended,
    Closing,
    Lease,
    RunInfo,
    RunQuery,
    already_decided,
    as_appended,
    busy,
    lease_lost,
    no_item,
    no_run,
    wake_time,
)
from quarterdeck.stores.archive import Removal
from quarterdeck.stores.rows import ItemRow, removed, tombstone

T = TypeVar("T")


@dataclass(slots=True)
class _Run:
    info: RunInfo
    token: int
    entries: list[Entry] = field(default_factory=list)


@dataclass(slots=True)
class _Item:
    run_id: str
    expires_at: float | None
    text: str
    state: str = "open"

    def read(self) -> Pending:
        return decode_item(loads(self.text))


class MemoryStore:
    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}
        self._items: dict[str, _Item] = {}
        self._cancelling: set[str] = set()
        self._tombstones: set[str] = set()
        self._spend: defaultdict[str, deque[tuple[int, Decimal | None]]] = defaultdict(
            lambda: deque(maxlen=1000)
        )

    async def open(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def create(self, run: RunInfo, first: Entry, seconds: float) -> Lease | None:
        if run.run_id in self._runs:
            return None
        if self._tombstones and tombstone(run.run_id) in self._tombstones:
            raise removed(run.run_id)
        if run.holder:
            run = replace(run, lease_until=time.time() + seconds)
        self._runs[run.run_id] = _Run(run, 1, [first])
        return Lease(run.run_id, 1)

    async def acquire(
        self, run_id: str, holder: str, seconds: float, evict: str | None = None
    ) -> tuple[Lease, RunInfo]:
        run, now = self._get(run_id), time.time()
        before = run.info
        if before.holder not in (None, evict) and (before.lease_until or 0) > now:
            raise busy(run_id, (before.lease_until or 0) - now)
        run.token += 1
        run.info = replace(
            before, status=Status.RUNNING, holder=holder, lease_until=now + seconds, wake_at=None
        )
        return Lease(run_id, run.token), before

    async def renew(self, leases: Sequence[Lease], seconds: float) -> Sequence[Lease]:
        lost = []
        for lease in leases:
            if run := self._held(lease):
                run.info = replace(run.info, lease_until=time.time() + seconds)
            else:
                lost.append(lease)
        return lost

    async def cancel_requests(self, holder: str) -> Sequence[str]:
        return [run_id for run_id in self._cancelling if self._runs[run_id].info.holder == holder]

    async def append(self, lease: Lease, entries: Sequence[Entry], durable: bool) -> Appended:
        return self.append_now(lease, entries)

    def append_now(self, lease: Lease, entries: Sequence[Entry]) -> Appended:
        run = self._held(lease)
        if run is None:
            raise lease_lost(lease.run_id)
        run.entries += entries
        return as_appended((len(run.entries), run.info.cancel_requested))

    async def release(self, lease: Lease, entries: Sequence[Entry], closing: Closing) -> Appended:
        last_seq, cancelling = self.append_now(lease, entries)
        run = self._runs[lease.run_id]
        for item in closing.opened:
            self._items[item.id] = _Item(item.run_id, item.expires_at, dumps(encode_item(item)))
        for item_id in closing.withdrawn:
            if self._items[item_id].state == "open":
                self._items[item_id].state = "withdrawn"
        if closing.status.final:
            cancelling = False
            self._cancelling.discard(lease.run_id)
        if closing.status is Status.COMPLETED and entries:
            self._spend[run.info.team].appendleft((closing.tokens, closing.cost))
        run.info = replace(
            run.info,
            status=closing.status,
            reason=closing.reason,
            tokens=closing.tokens,
            cost=closing.cost,
            updated_at=time.time(),
            holder=None,
            lease_until=None,
            wake_at=wake_time(closing, run.info.wake_at),
            cancel_requested=cancelling,
        )
        return Appended(last_seq, cancelling)

    async def annotate(self, run_id: str, entry: Entry) -> None:
        self._get(run_id).entries.append(entry)

    async def decide(self, item_id: str, entry: Entry) -> None:
        item, now = self._item(item_id), time.time()
        if item.state != "open" or (item.expires_at is not None and item.expires_at <= now):
            raise already_decided(item_id, item.state)
        item.state = "decided"
        run = self._runs[item.run_id]
        run.entries.append(entry)
        if run.info.status in (Status.PAUSED, Status.RUNNING):
            run.info = replace(run.info, wake_at=now)

    async def request_cancel(self, run_id: str, entry: Entry) -> None:
        run = self._get(run_id)
        if not run.info.status.final:
            run.entries.append(entry)
            run.info = replace(run.info, cancel_requested=True, wake_at=time.time())
            self._cancelling.add(run_id)

    async def run(self, run_id: str) -> RunInfo:
        return self._get(run_id).info

    async def runs(self, query: RunQuery) -> Sequence[RunInfo]:
        search = (query.search or "").casefold()
        found = (
            info
            for info in (run.info for run in _after(reversed(self._runs.items()), query.after))
            if query.team in (None, info.team)
            and query.status in (None, info.status)
            and query.origin in (None, info.origin)
            and query.caller in (None, info.caller)
            and (search in info.run_id.casefold() or search in info.preview.casefold())
        )
        return list(islice(found, query.limit))

    async def due(self, team: str, limit: int) -> Sequence[str]:
        now = time.time()
        found = (
            info.run_id
            for info in (run.info for run in self._runs.values())
            if info.team == team
            and (at := info.lease_until if info.holder else info.wake_at) is not None
            and at <= now
        )
        return list(islice(found, limit))

    async def recent_spend(self, team: str, limit: int) -> Sequence[tuple[int, Decimal | None]]:
        return list(islice(self._spend[team], limit))

    async def events(self, run_id: str, after: int = 0) -> Sequence[Event]:
        entries = self._get(run_id).entries[after:]
        return [event_of(run_id, seq, entry) for seq, entry in enumerate(entries, after + 1)]

    async def item(self, item_id: str) -> Pending:
        return self._item(item_id).read()

    async def pending(
        self, run_id: str | None = None, after: str | None = None, limit: int = 100
    ) -> Sequence[Pending]:
        found = (
            item.read()
            for item in _after(self._items.items(), after)
            if item.state == "open" and run_id in (None, item.run_id)
        )
        return list(islice(found, limit))

    async def count(self, which: Removal) -> int:
        return sum(1 for _ in self._removable(which))

    async def remove(self, which: Removal, limit: int) -> int:
        gone = set(islice(self._removable(which), limit))
        for run_id in gone:
            del self._runs[run_id]
        self._items = {key: item for key, item in self._items.items() if item.run_id not in gone}
        self._cancelling -= gone
        self._tombstones.update(map(tombstone, gone))
        return len(gone)

    async def restore(
        self, run: RunInfo, entries: Sequence[Entry], items: Sequence[ItemRow]
    ) -> bool:
        if not await self.create(run, entries[0], 0):
            return False
        self._runs[run.run_id].entries += entries[1:]
        for item in items:
            self._items[item.item_id] = _Item(run.run_id, item.expires_at, item.data, item.state)
        return True

    async def tombstones(self, after: str, limit: int) -> Sequence[str]:
        return sorted(each for each in self._tombstones if each > after)[:limit]

    async def add_tombstones(self, tombstones: Sequence[str]) -> None:
        self._tombstones.update(tombstones)

    def _removable(self, which: Removal) -> Iterable[str]:
        waiting = {item.run_id for item in self._items.values() if item.state == "open"}
        before = time.time() - which.age
        return (
            info.run_id
            for info in (run.info for run in self._runs.values())
            if info.status in which.statuses
            and info.updated_at <= before
            and info.wake_at is None
            and which.team in (None, info.team)
            and which.caller in (None, info.caller)
            and info.run_id not in waiting
        )

    def _get(self, run_id: str) -> _Run:
        if run_id not in self._runs:
            raise no_run(run_id)
        return self._runs[run_id]

    def _item(self, item_id: str) -> _Item:
        if item_id not in self._items:
            raise no_item(item_id)
        return self._items[item_id]

    def _held(self, lease: Lease) -> _Run | None:
        run = self._runs.get(lease.run_id)
        return run if run and run.token == lease.token and run.info.holder else None


def _after(pairs: Iterable[tuple[str, T]], last: str | None) -> Iterable[T]:
    if last is not None:
        pairs = islice(dropwhile(lambda pair: pair[0] != last, pairs), 1, None)
    return (value for _, value in pairs)
