"""A store in one SQLite file, shared by the processes of one machine."""

from __future__ import annotations

import time
from collections.abc import Sequence
from decimal import Decimal
from operator import attrgetter
from sqlite3 import Connection

from quarterdeck.core.codec import dumps
from quarterdeck.core.events import Entry, Event, event_of
from quarterdeck.core.results import Pending, Status, encode_item
from quarterdeck.core.store import (
    Appended,
    Closing,
    Lease,
    RunInfo,
    RunQuery,
    already_decided,
    busy,
    no_item,
    no_run,
    wake_time,
)
from quarterdeck.core.text import printable
from quarterdeck.stores.archive import Removal
from quarterdeck.stores.rows import (
    COLUMNS,
    NAMES,
    ItemRow,
    cost_text,
    read_item,
    read_run,
    removed,
    tombstone,
)
from quarterdeck.stores.sqlite.appends import (
    SEQ_MASK,
    QuickAppends,
    add_fenced,
    add_unfenced,
    insert_events,
)
from quarterdeck.stores.sqlite.file import SQLiteFile
from quarterdeck.stores.sqlite.schema import MIGRATIONS

_ROW_OF = attrgetter(*NAMES)
_COST, _LEASE_UNTIL = NAMES.index("cost"), NAMES.index("lease_until")
_INSERT_RUN = f"INSERT OR IGNORE INTO runs ({COLUMNS}) VALUES ({', '.join('?' * len(NAMES))})"
_ANY_STATUS = f"status IN {tuple(status.value for status in Status)}"
_INSERT_TOMBSTONE = "INSERT OR IGNORE INTO tombstones VALUES (?)"


class SQLiteStore:
    def __init__(self, path: str) -> None:
        self._file = SQLiteFile(path, MIGRATIONS)
        self._quick = QuickAppends(self._file)

    async def open(self) -> None:
        await self._file.open()

    async def close(self) -> None:
        self._file.close()

    async def create(self, run: RunInfo, first: Entry, seconds: float) -> Lease | None:
        row = await self._file.write(_create, run, [first], seconds, durable=not run.holder)
        if not row:
            return None
        lease = Lease(run.run_id, 1)
        if run.holder:
            self._quick.remember(lease, row << 32 | 1)
        return lease

    async def acquire(
        self, run_id: str, holder: str, seconds: float, evict: str | None = None
    ) -> tuple[Lease, RunInfo]:
        def work(db: Connection) -> tuple[Lease, RunInfo]:
            query = f"SELECT token, {COLUMNS} FROM runs WHERE run_id = ?"
            row = db.execute(query, (printable(run_id),)).fetchone()
            if row is None:
                raise no_run(run_id)
            token, before, now = row[0] + 1, read_run(row[1:]), time.time()
            if before.holder not in (None, evict) and (before.lease_until or 0) > now:
                raise busy(run_id, (before.lease_until or 0) - now)
            db.execute(
                "UPDATE runs SET status = 'running', holder = ?, lease_until = ?, token = ?,"
                " wake_at = NULL WHERE run_id = ?",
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

    async def cancel_requests(self, holder: str) -> Sequence[str]:
        query = "SELECT run_id FROM runs WHERE cancel_requested AND holder = ?"
        return [run_id for (run_id,) in await self._file.read(query, holder)]

    async def append(self, lease: Lease, entries: Sequence[Entry], durable: bool) -> Appended:
        self._quick.forget(lease)
        return (await self._file.write(add_fenced, lease, entries, durable=durable))[0]

    def append_now(self, lease: Lease, entries: Sequence[Entry]) -> Appended | None:
        return self._quick.add(lease, entries)

    async def release(self, lease: Lease, entries: Sequence[Entry], closing: Closing) -> Appended:
        def work(db: Connection) -> Appended:
            appended, decided_at, _ = add_fenced(db, lease, entries)
            cancelling = appended.cancel_requested and not closing.status.final
            for item in closing.opened:
                db.execute(
                    "INSERT INTO items VALUES (NULL, ?, ?, 'open', ?, ?)",
                    (item.id, item.run_id, item.expires_at, dumps(encode_item(item))),
                )
            for item_id in closing.withdrawn:
                query = "UPDATE items SET state = 'withdrawn' WHERE item_id = ? AND state = 'open'"
                db.execute(query, (item_id,))
            summary = (
                closing.status.value,
                closing.reason,
                closing.tokens,
                cost_text(closing.cost),
            )
            db.execute(
                "UPDATE runs SET status = ?, reason = ?, tokens = ?, cost = ?, updated_at = ?,"
                " wake_at = ?, cancel_requested = ?, holder = NULL, lease_until = NULL"
                " WHERE run_id = ?",
                (*summary, time.time(), wake_time(closing, decided_at), cancelling, lease.run_id),
            )
            return Appended(appended.last_seq, cancelling)

        self._quick.forget(lease)
        return await self._file.write(work, durable=True)

    async def annotate(self, run_id: str, entry: Entry) -> None:
        await self._file.write(add_unfenced, run_id, entry, durable=True)

    async def decide(self, item_id: str, entry: Entry) -> None:
        def work(db: Connection) -> None:
            query = "SELECT run_id, state, expires_at FROM items WHERE item_id = ?"
            row = db.execute(query, (printable(item_id),)).fetchone()
            if row is None:
                raise no_item(item_id)
            (run_id, state, expires_at), now = row, time.time()
            if state != "open" or (expires_at is not None and expires_at <= now):
                raise already_decided(item_id, state)
            db.execute("UPDATE items SET state = 'decided' WHERE item_id = ?", (item_id,))
            db.execute(
                "UPDATE runs SET wake_at = ? WHERE run_id = ? AND status IN ('paused', 'running')",
                (now, run_id),
            )
            add_unfenced(db, run_id, entry)

        await self._file.write(work, durable=True)

    async def request_cancel(self, run_id: str, entry: Entry) -> None:
        def work(db: Connection) -> None:
            flagged = db.execute(
                "UPDATE runs SET cancel_requested = 1, wake_at = ?"
                " WHERE run_id = ? AND status NOT IN ('completed', 'cancelled')",
                (time.time(), run_id),
            )
            if flagged.rowcount:
                add_unfenced(db, run_id, entry)

        await self.run(run_id)
        await self._file.write(work, durable=True)

    async def run(self, run_id: str) -> RunInfo:
        query = f"SELECT {COLUMNS} FROM runs WHERE run_id = ?"
        for row in await self._file.read(query, printable(run_id)):
            return read_run(row)
        raise no_run(run_id)

    async def runs(self, query: RunQuery) -> Sequence[RunInfo]:
        # Most runs are completed: walking back from the newest beats sorting them all.
        walk = query.status is Status.COMPLETED and query.team is None
        # An index by team would slow every new run. The one by status and team serves as well.
        only_team = query.status is None and not (query.origin or query.caller)
        filters = {
            f"{_ANY_STATUS} AND team = ?" if only_team else "team = ?": query.team,
            "+status = ?" if walk else "status = ?": query.status,
            "origin = ? AND origin != ''" if query.origin else "origin = ?": query.origin,
            "caller = ? AND caller != ''" if query.caller else "caller = ?": query.caller,
            "instr(casefold(run_id || char(10) || preview), casefold(?))": query.search,
            "id < (SELECT id FROM runs WHERE run_id = ?)": query.after,
        }
        used = {test: printable(str(value)) for test, value in filters.items() if value is not None}
        rows = await self._file.read(
            f"SELECT {COLUMNS} FROM runs WHERE {' AND '.join(used) or 1} ORDER BY id DESC LIMIT ?",
            *used.values(),
            query.limit,
        )
        return [read_run(row) for row in rows]

    async def due(self, team: str, limit: int) -> Sequence[str]:
        rows = await self._file.read(
            "SELECT run_id FROM runs WHERE team = ?1 AND wake_at <= ?2 AND holder IS NULL UNION ALL"
            " SELECT run_id FROM runs WHERE status = 'running' AND team = ?1 AND lease_until <= ?2"
            " LIMIT ?3",
            team,
            time.time(),
            limit,
        )
        return [run_id for (run_id,) in rows]

    async def recent_spend(self, team: str, limit: int) -> Sequence[tuple[int, Decimal | None]]:
        rows = await self._file.read(
            "SELECT tokens, cost FROM runs WHERE status = 'completed' AND team = ?"
            " ORDER BY id DESC LIMIT ?",
            team,
            limit,
        )
        return [(tokens, cost and Decimal(cost)) for tokens, cost in rows]

    async def events(self, run_id: str, after: int = 0) -> Sequence[Event]:
        rows = await self._file.read(
            "SELECT events.* FROM runs JOIN events"
            f" ON events.id > (runs.id << 32) + ? AND events.id <= runs.id << 32 | {SEQ_MASK}"
            " WHERE run_id = ? ORDER BY events.id",
            min(max(after, 0), SEQ_MASK),
            printable(run_id),
        )
        if not rows:
            await self.run(run_id)
        return [event_of(run_id, row[0] & SEQ_MASK, Entry._make(row[1:])) for row in rows]

    async def item(self, item_id: str) -> Pending:
        query = "SELECT item_id, data FROM items WHERE item_id = ?"
        for row in await self._file.read(query, printable(item_id)):
            return read_item(*row)
        raise no_item(item_id)

    async def pending(
        self, run_id: str | None = None, after: str | None = None, limit: int = 100
    ) -> Sequence[Pending]:
        filters = {"run_id = ?": run_id, "id > (SELECT id FROM items WHERE item_id = ?)": after}
        used = {test: printable(value) for test, value in filters.items() if value is not None}
        where = " AND ".join(["state = 'open'", *used])
        rows = await self._file.read(
            f"SELECT item_id, data FROM items WHERE {where} ORDER BY id LIMIT ?",
            *used.values(),
            limit,
        )
        return [read_item(*row) for row in rows]

    async def count(self, which: Removal) -> int:
        [(found,)] = await self._file.read(*_removable("count(*)", which))
        return int(found)

    async def remove(self, which: Removal, limit: int) -> int:
        query, *values = _removable("id, run_id", which)

        def work(db: Connection, ids: Sequence[int]) -> int:
            gone = db.execute(f"{query} AND id IN ({', '.join(map(str, ids))})", values).fetchall()
            for row, run_id in gone:
                db.execute("DELETE FROM runs WHERE id = ?", (row,))
                span = (row << 32, row << 32 | SEQ_MASK)
                db.execute("DELETE FROM events WHERE id BETWEEN ? AND ?", span)
                db.execute("DELETE FROM items WHERE run_id = ?", (run_id,))
                db.execute(_INSERT_TOMBSTONE, (tombstone(run_id),))
            return len(gone)

        # The search may be long, so it is made without the write lock and checked under it.
        if found := await self._file.read(f"{query} LIMIT ?", *values, limit):
            return await self._file.write(work, [row for row, _ in found], durable=True)
        await self._file.empty_log()
        return 0

    async def restore(
        self, run: RunInfo, entries: Sequence[Entry], items: Sequence[ItemRow]
    ) -> bool:
        def work(db: Connection) -> bool:
            if created := bool(_create(db, run, entries, 0)):
                query = "INSERT INTO items VALUES (NULL, ?2, ?1, ?3, ?4, ?5)"
                db.executemany(query, [(run.run_id, *item) for item in items])
            return created

        return await self._file.write(work, durable=True)

    async def tombstones(self, after: str, limit: int) -> Sequence[str]:
        query = "SELECT hash FROM tombstones WHERE hash > ? ORDER BY hash LIMIT ?"
        return [found for (found,) in await self._file.read(query, after, limit)]

    async def add_tombstones(self, tombstones: Sequence[str]) -> None:
        rows = [(each,) for each in tombstones]
        await self._file.write(Connection.executemany, _INSERT_TOMBSTONE, rows, durable=True)


def _create(db: Connection, run: RunInfo, entries: Sequence[Entry], seconds: float) -> int:
    """The new run's row number, or 0 if its id is taken."""
    row = list(_ROW_OF(run))
    row[_COST] = cost_text(run.cost)
    row[_LEASE_UNTIL] = time.time() + seconds if run.holder else None
    cursor = db.execute(_INSERT_RUN, row)
    if not cursor.rowcount:
        return 0
    if db.execute("SELECT 1 FROM tombstones WHERE hash = ?", (tombstone(run.run_id),)).fetchone():
        raise removed(run.run_id)
    number = cursor.lastrowid or 0
    insert_events(db, number << 32, entries)
    return number


def _removable(columns: str, which: Removal) -> tuple[str, *tuple[object, ...]]:
    filters = {"team = ?": which.team, "caller = ? AND caller != ''": which.caller}
    used = {test: printable(value) for test, value in filters.items() if value is not None}
    tests = [
        f"+status IN ({', '.join('?' * len(which.statuses))})",  # in id order, not by this index
        "updated_at <= ? AND wake_at IS NULL",
        "NOT EXISTS (SELECT 1 FROM items WHERE items.run_id = runs.run_id AND state = 'open')",
        *used,
    ]
    values = (*map(str, which.statuses), time.time() - which.age, *used.values())
    return f"SELECT {columns} FROM runs WHERE {' AND '.join(tests)}", *values
