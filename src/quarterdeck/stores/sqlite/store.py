"""A store in SQLite: a file that the processes of one machine share, or a database in memory.

An event's id is its run's row number, shifted left by 32 bits, plus its `seq`.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from asyncio import Future
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cache, lru_cache
from sqlite3 import Connection
from typing import Any

from quarterdeck.core.errors import QuarterdeckError
from quarterdeck.core.events import Entry
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import (
    Appended,
    CallRef,
    Closing,
    Custody,
    Details,
    Freeze,
    ItemRow,
    Lease,
    OutOfTurn,
    Overdrawn,
    Precedents,
    Rejection,
    Removal,
    Reservation,
    RunInfo,
    RunQuery,
    WriteRow,
    already_decided,
    busy,
    check_custody,
    lease_lost,
    no_item,
    no_run,
)
from quarterdeck.core.text import printable
from quarterdeck.journal.ledger import Settlement, may_settle, opened_by, rejections_by, settlements
from quarterdeck.journal.row import with_caller
from quarterdeck.stores.news import NewsQueue
from quarterdeck.stores.rows import (
    AMEND_WRITE,
    CHANGE_CUSTODY,
    END_JOINING,
    JOIN,
    RUN_COLUMNS,
    RUN_FIELDS,
    amend_values,
    caller_fields,
    cost_text,
    endorsed,
    has_expired,
    read_item,
    read_run,
    removed,
    run_values,
    spent_values,
    tombstone,
)
from quarterdeck.stores.sqlite import ledger, turn_taking
from quarterdeck.stores.sqlite.commits import SharedCommits
from quarterdeck.stores.sqlite.file import InMemory, Locked, SQLiteFile, Untouched
from quarterdeck.stores.sqlite.schema import MIGRATIONS, SEQ_MASK
from quarterdeck.stores.upgrades import Mending, MendingStore
from quarterdeck.tools.allowances import Claim
from quarterdeck.values.codec import loads

_ROWS_A_STATEMENT = 16
_TAIL = f"""
    SELECT token, holder, cancel_requested, wake_at, coalesce((SELECT max(id) FROM events
        WHERE id BETWEEN runs.id << 32 AND runs.id << 32 | {SEQ_MASK}), runs.id << 32)
    FROM runs WHERE run_id = ?"""
_INSERT_TOMBSTONE = "INSERT OR IGNORE INTO tombstones VALUES (?)"
_INSERT_RUN = (
    f"INSERT OR IGNORE INTO runs ({RUN_COLUMNS}, known_token) VALUES ({'?, ' * len(RUN_FIELDS)}1)"
)
_UPDATE_RUN = (
    f"UPDATE runs SET ({RUN_COLUMNS}) = (:{', :'.join(RUN_FIELDS)}) WHERE run_id = :run_id"
)
_WITHDRAW_ITEM = "UPDATE items SET state = 'withdrawn' WHERE item_id = ? AND state = 'open'"
_WAKE = "UPDATE runs SET wake_at = ? WHERE run_id = ? AND status IN ('paused', 'running')"
_ANY_STATUS = f"status IN {tuple(status.value for status in Status)}"


class SQLiteStore(MendingStore, NewsQueue):
    _NOW = "%(now)s"
    _STEP = "CAST(({0} - %(since)s) / %(step)s AS INTEGER)"
    _FOLDED = "casefold(run_id || char(10) || preview || char(10) || caller_json)"
    _FOLDED_REQUEST = "casefold(run_id || char(10) || preview)"
    _EVENTS = (
        f"SELECT events.id & {SEQ_MASK}, kind, key, who, time, data FROM events"
        " WHERE id > (SELECT id << 32 FROM runs WHERE run_id = %(run_id)s) + %(after)s"
        f" AND id <= (SELECT id << 32 | {SEQ_MASK} FROM runs WHERE run_id = %(run_id)s)"
    )
    _EVENT_ORDER = "id"
    _ITEMS_RUN = "runs.run_id = items.run_id"
    _ITEMS_OF_RUN = "run_id = %(run_id)s"
    _UNINDEXED_STATUS = "+status"

    def __init__(self, path: str | None = None, *, is_reader: bool = False) -> None:
        """Without a path, the store is in memory."""
        kind = Untouched if is_reader else SQLiteFile
        self._file = InMemory(MIGRATIONS) if path is None else kind(path, MIGRATIONS)
        self.is_private = self._file.is_private
        self._may_need_mending = not self.is_private
        self._commits = SharedCommits(self._file)
        self._quick = _QuickAppends(self._file, self._commits)

    async def open(self) -> None:
        await self._file.open()
        if isinstance(self._file, Untouched):
            self._may_need_mending = self._file.is_a_copy
        await self._mend()

    def reader(self) -> SQLiteStore:
        return self if self.is_private else SQLiteStore(str(self._file.path), is_reader=True)

    async def close(self) -> None:
        self._commits.flush()
        self._file.close()

    async def create(self, run: RunInfo, first: Entry, seconds: float) -> Lease | None:
        run = with_caller(run, first)
        lease = Lease(run.run_id, 1)
        if not run.holder:
            row = await self._commits.write(run.run_id, _add_run, run, [first], seconds)
            self._commits.forget(run.run_id)
            return lease if row else None
        adding = self._commits.submit(run.run_id, _add_run, run, [first], seconds)
        try:
            row = await adding
        except asyncio.CancelledError:
            # Too late to withdraw it. No one will learn of this lease, so it is given up here.
            with contextlib.suppress(QuarterdeckError):
                if not adding.cancelled() and adding.result():
                    await self.release(lease, (), Closing(Status.QUEUED, wake_at=time.time()))
            raise
        if not row:
            return None
        self._quick.remember(lease, row << 32 | 1)
        return lease

    async def acquire(
        self, run_id: str, holder: str, seconds: float, evict: str | None = None
    ) -> tuple[Lease, RunInfo]:
        def work(db: Connection) -> tuple[Lease, RunInfo]:
            query = f"SELECT token, {RUN_COLUMNS} FROM runs WHERE run_id = ?"
            row = db.execute(query, (printable(run_id),)).fetchone()
            if row is None:
                raise no_run(run_id)
            token = row[0] + 1
            before = read_run(row[1:])
            check_custody(before)
            now = time.time()
            if before.holder not in (None, evict) and (before.lease_until or 0) > now:
                raise busy(run_id, (before.lease_until or 0) - now)
            db.execute(
                "UPDATE runs SET status = 'running', holder = ?1, lease_until = ?2, token = ?3,"
                " known_token = ?3, wake_at = NULL WHERE run_id = ?4",
                (holder, now + seconds, token, run_id),
            )
            return Lease(run_id, token), before

        return await self._file.write(work)

    async def renew(self, leases: Sequence[Lease], seconds: float) -> Sequence[Lease]:
        def work(db: Connection) -> list[Lease]:
            query = "UPDATE runs SET lease_until = ? WHERE run_id = ? AND token = ? AND holder > ''"
            until = time.time() + seconds
            return [lease for lease in leases if not db.execute(query, (until, *lease)).rowcount]

        return await self._file.write(work)

    async def append(self, lease: Lease, entries: Sequence[Entry], durable: bool) -> Appended:
        self._quick.forget(lease)
        return await self._commits.write(lease.run_id, _append, lease, entries, durable=durable)

    def append_now(
        self, lease: Lease, entries: Sequence[Entry]
    ) -> Appended | asyncio.Future[Appended]:
        return self._quick.add(lease, entries)

    async def release(self, lease: Lease, entries: Sequence[Entry], closing: Closing) -> Appended:
        def work(db: Connection) -> Appended:
            appended, decided_at, last_id = _add_fenced(db, lease, entries)
            _put_details(db, last_id >> 32, closing.details)
            ledger.settle(db, lease.run_id, Settlement.on_release(lease))
            db.execute("DELETE FROM turns WHERE run_id = ?", (lease.run_id,))
            cancelling = appended.cancel_requested and not closing.status.final
            if closing.opened:
                _add_items(db, lease.run_id, [ItemRow.of(item) for item in closing.opened])
            for item_id in closing.withdrawn:
                db.execute(_WITHDRAW_ITEM, (item_id,))
            now = time.time()
            wake_times = [closing.wake_at]
            frozen = ""
            if closing.status is Status.PAUSED:
                wake_times.append(decided_at)
                if ledger.is_thawed(db, closing.frozen):
                    wake_times.append(now)
                else:
                    frozen = " ".join(closing.frozen)
            db.execute(
                "UPDATE runs SET status = :status, reason = :reason, tokens = :tokens,"
                " cost = :cost, updated_at = :updated_at, wake_at = :wake_at, frozen = :frozen,"
                " cancel_requested = :cancelling, holder = NULL, lease_until = NULL,"
                " total_tokens = coalesce(:total_tokens, total_tokens),"
                " unpriced_calls = iif(:total_tokens IS NULL, unpriced_calls, :unpriced_calls),"
                " total_cost = CASE WHEN :total_tokens IS NULL THEN total_cost ELSE :total_cost END"
                " WHERE run_id = :run_id",
                {
                    "status": closing.status.value,
                    "reason": closing.reason,
                    "tokens": closing.tokens,
                    "cost": cost_text(closing.cost),
                    "updated_at": now if closing.updated_at is None else closing.updated_at,
                    "wake_at": min((at for at in wake_times if at is not None), default=None),
                    "frozen": frozen,
                    "cancelling": cancelling,
                    "total_tokens": closing.total_tokens,
                    "total_cost": cost_text(closing.total_cost),
                    "unpriced_calls": closing.unpriced_calls,
                    "run_id": lease.run_id,
                },
            )
            return Appended(appended.last_seq, cancelling)

        self._quick.forget(lease)
        self._quick.writing.discard(lease)
        appended = await self._commits.write(lease.run_id, work, durable=closing.must_be_durable)
        self._commits.forget(lease.run_id)
        return appended

    async def annotate(self, run_id: str, entry: Entry) -> None:
        await self._file.write(_add_unfenced, run_id, entry, durable=True)

    async def change_item(self, seen: Pending, now: Pending, entry: Entry, closes: bool) -> bool:
        def work(db: Connection) -> bool:
            stored = _open_item(db, seen.id)
            check_custody(_run(db, stored.run_id))
            if (text := endorsed(stored, seen, now)) is None:
                return False
            db.execute("UPDATE items SET data = ? WHERE item_id = ?", (text, stored.id))
            if closes:
                _close_item(db, stored, entry)
            else:
                _add_unfenced(db, stored.run_id, entry)
            return True

        return await self._file.write(work, durable=True)

    async def amend(
        self, seen: WriteRow, now: WriteRow, entry: Entry | None, ends_doubt: str | None
    ) -> bool:
        def work(db: Connection) -> bool:
            custody = db.execute("SELECT custody FROM runs WHERE run_id = ?", (seen.run_id,))
            if entry is not None and custody.fetchone() != ("here",):
                return False
            if not db.execute(_translated(AMEND_WRITE), amend_values(seen, now)).rowcount:
                return False
            ledger.count(db, seen.key, now.outcome != "not_done")
            if entry is not None and seen.run_id is not None:
                _add_unfenced(db, seen.run_id, entry)
                if ends_doubt is not None:
                    db.execute(_WITHDRAW_ITEM, (ends_doubt,))
                    db.execute(_WAKE, (time.time(), seen.run_id))
            return True

        return await self._file.write(work, durable=True)

    async def request_cancel(self, run_id: str, entry: Entry) -> None:
        def work(db: Connection) -> None:
            check_custody(_run(db, run_id))
            flagged = db.execute(
                "UPDATE runs SET cancel_requested = 1, wake_at = ?"
                " WHERE run_id = ? AND status NOT IN ('completed', 'cancelled')",
                (time.time(), run_id),
            )
            if flagged.rowcount:
                _add_unfenced(db, run_id, entry)

        await self._file.write(work, durable=True)

    async def join(self, mark: str, call: CallRef, now: float) -> CallRef:
        values = {**call._asdict(), "mark": mark, "now": now}
        [row] = await self._file.write(_rows, _translated(JOIN), values)
        return CallRef(*row)

    async def end_joining(self, call: CallRef, at: float) -> None:
        await self._file.write(_rows, _translated(END_JOINING), {**call._asdict(), "at": at})

    async def remove(self, which: Removal, limit: int) -> int:
        await self._mend()
        where, values = self._removable(which)
        query = _translated(f"SELECT id, run_id, caller_json FROM runs WHERE {where}")

        def work(db: Connection, ids: Sequence[int]) -> int:
            gone = db.execute(f"{query} AND id IN ({', '.join(map(str, ids))})", values).fetchall()
            for row in gone:
                _remove_run(db, *row)
            return len(gone)

        # The search may be long, so it is made without the write lock and checked under it.
        if found := await self._file.read(f"{query} LIMIT :n", {**values, "n": limit}):
            return await self._file.write(work, [row[0] for row in found], durable=True)
        await self._file.write(turn_taking.sweep)
        await self._file.empty_log()
        return 0

    async def restore(
        self,
        run: RunInfo,
        entries: Sequence[Entry],
        items: Sequence[ItemRow],
        writes: Sequence[WriteRow],
        details: Details,
    ) -> bool:
        def work(db: Connection) -> bool:
            if not (number := _add_run(db, run, entries, 0)):
                return False
            _put_details(db, number, details)
            ledger.put_writes(db, writes)
            _add_items(db, run.run_id, items)
            return True

        return await self._file.write(work, durable=True)

    async def replace_copy(
        self,
        run: RunInfo,
        entries: Sequence[Entry],
        items: Sequence[ItemRow],
        writes: Sequence[WriteRow],
        details: Details,
    ) -> bool:
        def work(db: Connection) -> bool:
            is_copy = _run(db, run.run_id).custody != "here"
            last_id = db.execute(_TAIL, (run.run_id,)).fetchone()[-1]
            if not is_copy or last_id & SEQ_MASK > len(entries):
                return False
            db.execute(_UPDATE_RUN, run_values(run))
            _clear_run(db, last_id >> 32, run.run_id)
            _insert_events(db, last_id & ~SEQ_MASK, entries)
            _put_details(db, last_id >> 32, details)
            ledger.put_writes(db, writes)
            _add_items(db, run.run_id, items)
            return True

        return await self._file.write(work, durable=True)

    async def change_custody(
        self, run_ids: Sequence[str], was: Custody, now: Custody
    ) -> Sequence[str]:
        query = _translated(f"{CHANGE_CUSTODY.format(now=self._NOW)} AND run_id = %(run_id)s")

        def work(db: Connection) -> list[str]:
            values = {"was": was, "custody": now, "now": time.time()}
            return [
                each for each in run_ids if db.execute(query, {**values, "run_id": each}).rowcount
            ]

        return await self._file.write(work, durable=True)

    async def tombstones(self, after: str, limit: int) -> Sequence[str]:
        query = "SELECT hash FROM tombstones WHERE hash > ? ORDER BY hash LIMIT ?"
        return [found for (found,) in await self._file.read(query, (after, limit))]

    async def add_tombstones(self, tombstones: Sequence[str]) -> None:
        rows = [(each,) for each in tombstones]
        await self._file.write(Connection.executemany, _INSERT_TOMBSTONE, rows, durable=True)

    async def intend(
        self, lease: Lease, entries: Sequence[Entry], claims: Sequence[Claim]
    ) -> Appended | Freeze | Overdrawn | OutOfTurn:
        def work(db: Connection) -> Appended | Freeze | Overdrawn | OutOfTurn:
            row = opened_by(_held_run(db, lease), entries[-1])
            if turn_taking.lost(db, lease, loads(row.turns)):
                return OutOfTurn()
            if freeze := ledger.freeze_on(db, row.tool):
                return freeze
            if overdrawn := Overdrawn.of(claims, ledger.used(db, claims)):
                return overdrawn
            appended = _append(db, lease, entries)
            ledger.enter(db, row, claims)
            return appended

        self._quick.forget(lease)
        self._quick.writing.add(lease)
        return await self._commits.write(lease.run_id, work)

    async def take_turn(
        self, lease: Lease, marks: Sequence[str], seconds: float, evict: str | None = None
    ) -> str | None:
        taking = self._commits.submit(lease.run_id, turn_taking.take, lease, marks, seconds, evict)
        return await taking

    async def end_turn(self, lease: Lease, marks: Sequence[str]) -> None:
        # Most turns have ended with their write's result, and looking takes no commit.
        if len(await self._file.look(turn_taking.lost, lease, marks)) < len(marks):
            await self._commits.write(lease.run_id, turn_taking.end, lease, marks, durable=False)

    async def precedents(
        self,
        run_id: str,
        subjects: Sequence[str],
        turns: Sequence[str],
        rejected: Sequence[str],
        since: float,
    ) -> Precedents:
        await self._mend()
        return await self._file.look(
            turn_taking.precedents, run_id, subjects, turns, rejected, since
        )

    async def retry(self, lease: Lease, position: str, tool: str) -> Freeze | None:
        def work(db: Connection) -> Freeze | None:
            _held_run(db, lease)
            if not (freeze := ledger.freeze_on(db, tool)):
                ledger.settle(db, lease.run_id, [Settlement.retried(position)])
            return freeze

        return await self._file.write(work, durable=True)

    async def used(self, claims: Sequence[Claim]) -> Sequence[Decimal]:
        return await self._file.write(ledger.used, claims)

    async def freeze(self, tool: str | None, by: str, reason: str) -> None:
        await self._file.write(ledger.freeze, tool, by, reason, durable=True)

    async def unfreeze(self, freeze: Freeze, by: str, reason: str) -> None:
        await self._file.write(ledger.unfreeze, freeze, by, reason, durable=True)

    async def put_writes(self, rows: Sequence[WriteRow]) -> None:
        await self._file.write(ledger.put_writes, rows, durable=True)

    async def add_reservations(self, reservations: Sequence[Reservation]) -> None:
        await self._file.write(ledger.add_reservations, reservations, durable=True)

    async def add_rejections(self, rejections: Sequence[Rejection]) -> None:
        await self._file.write(turn_taking.add_rejections, rejections, durable=True)

    async def add_freezes(self, freezes: Sequence[Freeze]) -> None:
        await self._file.write(ledger.add_freezes, freezes, durable=True)

    async def erase_writes(self, keys: Sequence[str]) -> int:
        erased = await self._file.write(ledger.erase_writes, keys, durable=True)
        await self._file.empty_log()
        return erased

    async def _store_mending(self, mending: Mending) -> None:
        run = mending.run

        def work(db: Connection) -> None:
            tail = db.execute(_TAIL, (run.run_id,)).fetchone()
            if tail is None or tail[1] is not None or tail[-1] & SEQ_MASK != mending.seq:
                return
            db.execute(
                "UPDATE runs SET total_tokens = :total_tokens, total_cost = :total_cost,"
                " unpriced_calls = :unpriced_calls,"
                " frozen = :frozen, wake_at = coalesce(min(wake_at, :wake_at), wake_at, :wake_at)"
                " WHERE run_id = :run_id",
                run_values(run),
            )
            db.executemany(
                "UPDATE items SET state = :state, data = :data"
                " WHERE item_id = :item_id AND state = 'open'",
                [item._asdict() for item in mending.items],
            )
            ledger.put_writes(db, mending.writes)
            _put_details(db, tail[-1] >> 32, mending.details)
            db.execute("DELETE FROM runs_to_mend WHERE run = ?", (tail[-1] >> 32,))
            if db.execute("SELECT 1 FROM runs_to_mend").fetchone() is None:
                db.execute("DROP TRIGGER IF EXISTS no_old_intents")

        await self._file.write(work)

    async def _select(
        self, sql: str, values: Mapping[str, object], replan: bool = False
    ) -> list[Any]:
        return await self._file.read(_translated(sql), values)

    async def _change(self, sql: str, values: Mapping[str, object]) -> list[Any]:
        def work(db: Connection) -> list[Any]:
            return db.execute(_translated(sql), values).fetchall()

        return await self._file.write(work, durable=True)

    def _run_filters(self, query: RunQuery) -> dict[str, str]:
        filters = super()._run_filters(query)
        # Most runs are completed: walking back from the newest beats sorting them all.
        if query.fields or (query.status is Status.COMPLETED and query.team is None):
            filters["status"] = "+status = %(status)s"
        # An index by team would slow every new run. The one by status and team serves as well.
        if not (query.status or query.standing or query.origin or query.caller or query.fields):
            filters["team"] = f"{_ANY_STATUS} AND team = %(team)s"
        return filters


@lru_cache(maxsize=256)
def _translated(sql: str) -> str:
    """A shared statement, as SQLite reads it."""
    sql = sql.replace("quarterdeck.", "").replace("string_agg", "group_concat")
    sql = sql.replace("strpos(", "instr(")
    return re.sub(r"%\((\w+)\)s", r":\1", sql)


def _run(db: Connection, run_id: str) -> RunInfo:
    query = f"SELECT {RUN_COLUMNS} FROM runs WHERE run_id = ?"
    if (row := db.execute(query, (printable(run_id),)).fetchone()) is None:
        raise no_run(run_id)
    return read_run(row)


def _held_run(db: Connection, lease: Lease) -> RunInfo:
    query = f"SELECT {RUN_COLUMNS} FROM runs WHERE run_id = ? AND token = ? AND holder IS NOT NULL"
    if (row := db.execute(query, lease).fetchone()) is None:
        raise lease_lost(lease.run_id)
    return read_run(row)


def _add_items(db: Connection, run_id: str, items: Sequence[ItemRow]) -> None:
    db.executemany(
        "INSERT INTO items (run_id, item_id, state, expires_at, data) VALUES (?, ?, ?, ?, ?)",
        [(run_id, *item) for item in items],
    )


def _put_details(db: Connection, number: int, details: Details) -> None:
    for spent in spent_values(details):
        db.execute("INSERT OR REPLACE INTO spend VALUES (?, ?, ?, ?, ?, ?)", (number, *spent))
    for message in details.messages:
        db.execute("INSERT OR REPLACE INTO messages VALUES (?, ?, ?)", (number, *message))


def _open_item(db: Connection, item_id: str) -> Pending:
    query = "SELECT state, data FROM items WHERE item_id = ?"
    if (row := db.execute(query, (printable(item_id),)).fetchone()) is None:
        raise no_item(item_id)
    state = row[0]
    item = read_item(item_id, row[1])
    if state != "open" or has_expired(item, ledger.freezes(db)):
        raise already_decided(item_id, state)
    return item


def _close_item(db: Connection, item: Pending, entry: Entry) -> None:
    db.execute("UPDATE items SET state = 'decided' WHERE item_id = ?", (item.id,))
    db.execute(_WAKE, (time.time(), item.run_id))
    _add_unfenced(db, item.run_id, entry)
    if rejections := rejections_by(item, entry):
        turn_taking.add_rejections(db, rejections)


class _QuickAppends:
    """Appends that are not synced. It remembers where each held run's events end, which makes an
    append one statement in place of a transaction of four.
    """

    def __init__(self, file: SQLiteFile, commits: SharedCommits) -> None:
        self._file = file
        self._commits = commits
        self._last_ids: dict[Lease, int] = {}
        self.writing: set[Lease] = set()  # those that have stored an intent

    def remember(self, lease: Lease, last_id: int) -> None:
        self._last_ids[lease] = last_id

    def forget(self, lease: Lease) -> None:
        self._last_ids.pop(lease, None)

    def add(self, lease: Lease, entries: Sequence[Entry]) -> Appended | Future[Appended]:
        # A lone run's usual case is one statement. If someone else has added an event, such as a
        # cancel, its id is taken, and the full transaction finds out how the run stands.
        last_id = self._last_ids.pop(lease, None)
        if not self._commits.writes_alone(lease.run_id):
            return self._commits.join(_append, lease, entries)
        has_writes = lease.token > 1 or lease in self.writing
        settles = has_writes and may_settle(entries)
        if last_id is not None and len(entries) <= _ROWS_A_STATEMENT and not settles:
            values: list[object] = []
            for entry in entries:
                last_id += 1
                values += (last_id, *entry)
            values += (last_id >> 32, *lease)
            if self._file.insert_now(_fenced_insert(len(entries)), values):
                self._last_ids[lease] = last_id
                return Appended(last_id & SEQ_MASK, False)
        try:
            appended, _, last_id = self._file.write_now(_add_fenced, lease, entries)
        except Locked:
            return self._commits.join(_append, lease, entries)
        if not appended.cancel_requested:
            self._last_ids[lease] = last_id
        return appended


def _append(db: Connection, lease: Lease, entries: Sequence[Entry]) -> Appended:
    return _add_fenced(db, lease, entries)[0]


def _add_fenced(
    db: Connection, lease: Lease, entries: Sequence[Entry]
) -> tuple[Appended, float | None, int]:
    """Add events behind the fence. Also gives the run's `wake_at`, and its last event's id."""
    row = db.execute(_TAIL, (lease.run_id,)).fetchone()
    if row is None or row[0] != lease.token or row[1] is None:
        raise lease_lost(lease.run_id)
    _, _, cancelling, wake_at, last_id = row
    _insert_events(db, last_id, entries)
    ledger.settle(db, lease.run_id, settlements(entries))
    last_id += len(entries)
    return Appended(last_id & SEQ_MASK, bool(cancelling)), wake_at, last_id


@cache
def _fenced_insert(count: int) -> str:
    rows = ", ".join(["(?, ?, ?, ?, ?, ?)"] * count)
    return (
        f"INSERT INTO events SELECT * FROM (VALUES {rows}) WHERE EXISTS"
        " (SELECT 1 FROM runs WHERE id = ? AND run_id = ? AND token = ? AND holder IS NOT NULL)"
    )


def _add_unfenced(db: Connection, run_id: str, entry: Entry) -> None:
    row = db.execute(_TAIL, (run_id,)).fetchone()
    if row is None:
        raise no_run(run_id)
    _insert_events(db, row[-1], [entry])
    ledger.settle(db, run_id, settlements([entry]))


def _insert_events(db: Connection, last_id: int, entries: Sequence[Entry]) -> None:
    rows = [(number, *entry) for number, entry in enumerate(entries, last_id + 1)]
    db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)


def _add_run(db: Connection, run: RunInfo, entries: Sequence[Entry], seconds: float) -> int:
    """The new run's row number, or 0 if its id is taken."""
    values = run_values(run)
    values["lease_until"] = time.time() + seconds if run.holder else None
    cursor = db.execute(_INSERT_RUN, list(values.values()))
    if not cursor.rowcount:
        return 0
    if db.execute("SELECT 1 FROM tombstones WHERE hash = ?", (tombstone(run.run_id),)).fetchone():
        raise removed(run.run_id)
    number = cursor.lastrowid or 0
    _insert_events(db, number << 32, entries)
    for field in caller_fields(run.caller_json):
        db.execute("INSERT INTO run_fields VALUES (?, ?)", (field, number))
    return number


def _clear_run(db: Connection, number: int, run_id: str) -> None:
    span = (number << 32, number << 32 | SEQ_MASK)
    db.execute("DELETE FROM events WHERE id BETWEEN ? AND ?", span)
    db.execute("DELETE FROM items WHERE run_id = ?", (run_id,))
    db.execute("DELETE FROM spend WHERE run = ?", (number,))
    db.execute("DELETE FROM messages WHERE run = ?", (number,))


def _rows(db: Connection, sql: str, values: Mapping[str, object]) -> list[Any]:
    return db.execute(sql, values).fetchall()


def _remove_run(db: Connection, number: int, run_id: str, caller_json: str) -> None:
    db.execute("DELETE FROM joins WHERE run_id = ?", (run_id,))
    db.execute("DELETE FROM runs WHERE id = ?", (number,))
    _clear_run(db, number, run_id)
    for field in caller_fields(caller_json):
        db.execute("DELETE FROM run_fields WHERE field = ? AND run = ?", (field, number))
    db.execute(_INSERT_TOMBSTONE, (tombstone(run_id),))
