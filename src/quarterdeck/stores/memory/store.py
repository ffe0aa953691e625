"""The memory store."""

from __future__ import annotations

import heapq
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import dropwhile, islice
from typing import TypeVar

from quarterdeck.core.errors import LeaseLost
from quarterdeck.core.events import Entry, Event, event_of
from quarterdeck.core.results import Pending, Status, decode_item, encode_item
from quarterdeck.core.store import (
    Appended,
    Closing,
    Freeze,
    Lease,
    LedgerEntry,
    Overdrawn,
    RunInfo,
    RunQuery,
    WriteQuery,
    already_decided,
    as_appended,
    busy,
    extended,
    lease_lost,
    no_item,
    no_run,
    wake_time,
)
from quarterdeck.stores.archive import Removal
from quarterdeck.stores.derived import with_caller
from quarterdeck.stores.freezes import SEVERAL_TOOLS, has_expired, in_force
from quarterdeck.stores.ledger import Reservation, Settlement, WriteRow, settlements, writes_of
from quarterdeck.stores.memory.ledger import Ledger
from quarterdeck.stores.overviews import Activity, OpenItem, activity_of
from quarterdeck.stores.rows import (
    ItemRow,
    caller_fields,
    cost_text,
    endorsed,
    folded,
    removed,
    tombstone,
)
from quarterdeck.tools.allowances import Claim
from quarterdeck.values.codec import dumps, loads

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
        self._ledger = Ledger()
        self._freezes: list[Freeze] = []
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
        if run.holder and run.lease_until is None:
            run = replace(run, lease_until=time.time() + seconds)
        self._runs[run.run_id] = _Run(with_caller(run, first), 1, [first])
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
            try:
                run = self._fenced(lease)
                run.info = replace(run.info, lease_until=time.time() + seconds)
            except LeaseLost:
                lost.append(lease)
        return lost

    async def cancel_requests(self, holder: str) -> Sequence[str]:
        return [run_id for run_id in self._cancelling if self._runs[run_id].info.holder == holder]

    async def append(self, lease: Lease, entries: Sequence[Entry], durable: bool) -> Appended:
        return self.append_now(lease, entries)

    def append_now(self, lease: Lease, entries: Sequence[Entry]) -> Appended:
        run = self._fenced(lease)
        run.entries += entries
        if lease.run_id in self._ledger.by_run:
            self._settle(lease.run_id, entries)
        return as_appended((len(run.entries), run.info.cancel_requested))

    async def release(self, lease: Lease, entries: Sequence[Entry], closing: Closing) -> Appended:
        last_seq, cancelling = self.append_now(lease, entries)
        run = self._runs[lease.run_id]
        for item in closing.opened:
            self._items[item.id] = _Item(item.run_id, item.expires_at, dumps(encode_item(item)))
        for item_id in closing.withdrawn:
            if self._items[item_id].state == "open":
                self._items[item_id].state = "withdrawn"
        if lease.run_id in self._ledger.by_run:
            self._ledger.settle(lease.run_id, Settlement.on_release(lease))
        keeps_totals = closing.total_tokens is None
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
            total_tokens=run.info.total_tokens if keeps_totals else closing.total_tokens or 0,
            total_cost=run.info.total_cost if keeps_totals else closing.total_cost,
            frozen=run.info.frozen if closing.status is Status.PAUSED else "",
        )
        return Appended(last_seq, cancelling)

    async def annotate(self, run_id: str, entry: Entry) -> None:
        self._add(self._get(run_id), [entry])

    async def decide(self, item_id: str, entry: Entry) -> None:
        item = self._item(item_id).read()
        await self.endorse(item, item, entry, closes=True)

    async def endorse(self, seen: Pending, now: Pending, entry: Entry, closes: bool) -> bool:
        item = self._item(seen.id)
        stored, run = item.read(), self._runs[item.run_id]
        if item.state != "open" or has_expired(stored, self._freezes):
            raise already_decided(seen.id, item.state)
        if (text := endorsed(stored, seen, now)) is None:
            return False
        item.text, item.state = text, "decided" if closes else "open"
        self._add(run, [entry])
        if closes and run.info.status in (Status.PAUSED, Status.RUNNING):
            run.info = replace(run.info, wake_at=time.time())
        return True

    async def request_cancel(self, run_id: str, entry: Entry) -> None:
        run = self._get(run_id)
        if not run.info.status.final:
            run.entries.append(entry)
            run.info = replace(run.info, cancel_requested=True, wake_at=time.time())
            self._cancelling.add(run_id)

    async def run(self, run_id: str) -> RunInfo:
        return self._get(run_id).info

    async def runs(self, query: RunQuery) -> Sequence[RunInfo]:
        return list(islice(self._matching(query), query.limit))

    async def count_runs(self, query: RunQuery) -> int:
        return sum(1 for _ in self._matching(replace(query, after=None)))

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

    async def events(
        self, run_id: str, after: int = 0, limit: int | None = None
    ) -> Sequence[Event]:
        entries = self._get(run_id).entries[after : None if limit is None else after + limit]
        return [event_of(run_id, seq, entry) for seq, entry in enumerate(entries, after + 1)]

    async def item(self, item_id: str) -> Pending:
        return extended(self._item(item_id).read(), self._freezes)

    async def pending(
        self, run_id: str | None = None, after: str | None = None, limit: int = 100
    ) -> Sequence[Pending]:
        found = (
            extended(item.read(), self._freezes)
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
        await self.add_writes(writes_of(self._runs[run.run_id].info, entries))
        return True

    async def tombstones(self, after: str, limit: int) -> Sequence[str]:
        return sorted(each for each in self._tombstones if each > after)[:limit]

    async def add_tombstones(self, tombstones: Sequence[str]) -> None:
        self._tombstones.update(tombstones)

    async def intend(
        self, lease: Lease, entries: Sequence[Entry], claims: Sequence[Claim]
    ) -> Appended | Freeze | Overdrawn:
        run = self._fenced(lease)
        row = WriteRow.of(run.info, entries[-1])
        if freeze := self._wait_if_frozen(run, row.tool):
            return freeze
        if claims and (overdrawn := Overdrawn.of(claims, self._ledger.used(claims))):
            return overdrawn
        self._add(run, entries)
        self._ledger.enter(row, claims)
        return Appended(len(run.entries), run.info.cancel_requested)

    async def retry(self, lease: Lease, position: str, tool: str) -> Freeze | None:
        if not (freeze := self._wait_if_frozen(self._fenced(lease), tool)):
            self._ledger.settle(lease.run_id, [Settlement.retried(position)])
        return freeze

    async def used(self, claims: Sequence[Claim]) -> Sequence[Decimal]:
        return self._ledger.used(claims)

    async def freeze(self, tool: str | None, by: str, reason: str) -> None:
        if (tool, by, reason, None) not in [
            (f.tool, f.by, f.reason, f.until) for f in self._freezes
        ]:
            self._freezes.append(Freeze(tool, by, reason, time.time()))

    async def unfreeze(self, tool: str | None, by: str, reason: str) -> None:
        for at, freeze in enumerate(self._freezes):
            if freeze.until is None and freeze.tool == tool:
                self._freezes[at] = replace(
                    freeze, until=time.time(), lifted_by=by, lifted_reason=reason
                )
        self._wake_thawed()

    async def freezes(self) -> Sequence[Freeze]:
        return list(self._freezes)

    async def writes(self, query: WriteQuery) -> Sequence[LedgerEntry]:
        return [row.read() for row in await self.write_rows(query)]

    async def write_rows(self, query: WriteQuery) -> Sequence[WriteRow]:
        return list(islice(self._ledger.matching(query), query.limit))

    async def reservations(self, after: Reservation | None, limit: int) -> Sequence[Reservation]:
        later = (each for each in self._ledger.reservations() if not after or each[:2] > after[:2])
        return heapq.nsmallest(limit, later)

    async def add_writes(self, rows: Sequence[WriteRow]) -> None:
        for row in rows:
            self._ledger.add(row)

    async def add_reservations(self, reservations: Sequence[Reservation]) -> None:
        for reservation in reservations:
            self._ledger.reserve(reservation)

    async def add_freezes(self, freezes: Sequence[Freeze]) -> None:
        known = {(f.since, f.tool, f.by): f for f in (*freezes, *self._freezes)}
        self._freezes = sorted(known.values(), key=lambda freeze: freeze.since)
        self._wake_thawed()

    async def erase_writes(self, keys: Sequence[str]) -> int:
        erased = 0
        for row in (self._ledger.rows[key] for key in keys):
            run = self._runs.get(row.run_id or "")
            if run is None or run.info.caller != row.caller_hash:
                self._ledger.erase(row)
                erased += 1
        return erased

    async def open_items(self, team: str) -> Sequence[OpenItem]:
        found = (
            OpenItem(item_id, item.text, info.caller_json, info.preview, item.expires_at)
            for item_id, item in self._items.items()
            if item.state == "open" and (info := self._runs[item.run_id].info).team == team
        )
        return [item for item in found if item.is_live(self._freezes)]

    async def activity(self, team: str, since: float, step: float) -> Sequence[Activity]:
        runs = (
            (
                (run.created_at - since) // step, 1, run.total_tokens, cost_text(run.total_cost),
                run.total_tokens > 0 and run.total_cost is None,
            )
            for run in self._matching(RunQuery(team))
            if run.created_at >= since
        )  # fmt: skip
        writes = (
            ((row.time - since) // step, 1, row.approvers != "[]")
            for row in self._ledger.matching(WriteQuery(since))
            if row.team == team and row.outcome != "not_done"
        )
        return activity_of(since, step, runs, writes)

    def _add(self, run: _Run, entries: Sequence[Entry]) -> None:
        run.entries += entries
        self._settle(run.info.run_id, entries)

    def _settle(self, run_id: str, entries: Sequence[Entry]) -> None:
        written = self._ledger.by_run.get(run_id, ())
        for entry in entries:
            if entry.key in written:
                self._ledger.settle(run_id, settlements([entry]))

    def _wait_if_frozen(self, run: _Run, tool: str) -> Freeze | None:
        if freeze := in_force(self._freezes, tool):
            frozen = tool if run.info.frozen in ("", tool) else SEVERAL_TOOLS
            run.info = replace(run.info, frozen=frozen)
        return freeze

    def _wake_thawed(self) -> None:
        for run in self._runs.values():
            if run.info.frozen and not in_force(self._freezes, run.info.frozen):
                run.info = replace(run.info, frozen="", wake_at=time.time())

    def _matching(self, query: RunQuery) -> Iterator[RunInfo]:
        search = (query.search or "").casefold()
        return (
            info
            for info in (run.info for run in _after(reversed(self._runs.items()), query.after))
            if query.team in (None, info.team)
            and query.status in (None, info.status)
            and query.origin in (None, info.origin)
            and query.caller in (None, info.caller)
            and _has_fields(info, query.fields)
            and (not search or search in folded(info))
        )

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
            and _has_fields(info, which.fields)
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

    def _fenced(self, lease: Lease) -> _Run:
        run = self._runs.get(lease.run_id)
        if run is None or run.token != lease.token or not run.info.holder:
            raise lease_lost(lease.run_id)
        return run


def _has_fields(run: RunInfo, fields: Sequence[str]) -> bool:
    return not fields or set(fields).issubset(caller_fields(run.caller_json))


def _after(pairs: Iterable[tuple[str, T]], last: str | None) -> Iterable[T]:
    if last is not None:
        pairs = islice(dropwhile(lambda pair: pair[0] != last, pairs), 1, None)
    return (value for _, value in pairs)
