"""A store in one SQLite file, shared by the processes of one machine."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import fields
from decimal import Decimal
from operator import attrgetter
from sqlite3 import Connection
from typing import Any

from quarterdeck.core.codec import dumps, loads
from quarterdeck.core.errors import CorruptJournal
from quarterdeck.core.events import Entry, Event
from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import (
    Appended,
    Closing,
    Lease,
    RunInfo,
    RunQuery,
    already_decided,
    busy,
    lease_lost,
    no_item,
    no_run,
    wake_time,
)
from quarterdeck.core.text import printable
from quarterdeck.stores.sqlite_file import Locked, SQLiteFile

# One tuple of statements a schema version. A released one is never edited.
MIGRATIONS = (
    (
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY, run_id TEXT NOT NULL UNIQUE, team TEXT NOT NULL,
            status TEXT NOT NULL, identity TEXT NOT NULL, caller TEXT NOT NULL,
            origin TEXT NOT NULL, preview TEXT NOT NULL, created_at REAL NOT NULL,
            updated_at REAL NOT NULL, reason TEXT NOT NULL, tokens INTEGER NOT NULL, cost TEXT,
            holder TEXT, lease_until REAL, wake_at REAL, cancel_requested INTEGER NOT NULL,
            token INTEGER NOT NULL DEFAULT 1)""",
        "CREATE INDEX runs_by_status ON runs (status, team)",
        "CREATE INDEX runs_by_origin ON runs (origin) WHERE origin != ''",
        "CREATE INDEX runs_by_caller ON runs (caller) WHERE caller != ''",
        "CREATE INDEX runs_waking ON runs (team, wake_at) WHERE wake_at IS NOT NULL",
        "CREATE INDEX runs_cancelling ON runs (holder) WHERE cancel_requested",
        # id is runs.id << 32 | seq: one B-tree keeps each run's events together and in order.
        """CREATE TABLE events (
            id INTEGER PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL, who TEXT NOT NULL,
            time REAL NOT NULL, data TEXT NOT NULL)""",
        """CREATE TABLE items (
            id INTEGER PRIMARY KEY, item_id TEXT NOT NULL UNIQUE, run_id TEXT NOT NULL,
            state TEXT NOT NULL, expires_at REAL, data TEXT NOT NULL)""",
        "CREATE INDEX items_by_run ON items (run_id)",
        "CREATE INDEX items_open ON items (id) WHERE state = 'open'",
    ),
)

_NAMES = [f.name for f in fields(RunInfo)]
_COLUMNS = ", ".join(_NAMES)
_ROW_OF = attrgetter(*_NAMES)
_COST, _LEASE_UNTIL = _NAMES.index("cost"), _NAMES.index("lease_until")
_INSERT_RUN = f"INSERT OR IGNORE INTO runs ({_COLUMNS}) VALUES ({', '.join('?' * len(_NAMES))})"
_SEQ_MASK = 0xFFFFFFFF
_TAIL = f"""
    SELECT token, holder, cancel_requested, wake_at, coalesce((SELECT max(id) FROM events
        WHERE id BETWEEN runs.id << 32 AND runs.id << 32 | {_SEQ_MASK}), runs.id << 32)
    FROM runs WHERE run_id = ?"""


class SQLiteStore:
    def __init__(self, path: str) -> None:
        self._file = SQLiteFile(path, MIGRATIONS)

    async def open(self) -> None:
        await self._file.open()

    async def close(self) -> None:
        self._file.close()

    async def create(self, run: RunInfo, first: Entry, seconds: float) -> Lease | None:
        def work(db: Connection) -> Lease | None:
            row = list(_ROW_OF(run))
            row[_COST] = _text(run.cost)
            row[_LEASE_UNTIL] = time.time() + seconds if run.holder else None
            cursor = db.execute(_INSERT_RUN, row)
            if not cursor.rowcount:
                return None
            _insert(db, (cursor.lastrowid or 0) << 32, [first])
            return Lease(run.run_id, 1)

        return await self._file.write(work, durable=not run.holder)

    async def acquire(
        self, run_id: str, holder: str, seconds: float, evict: str | None = None
    ) -> tuple[Lease, RunInfo]:
        def work(db: Connection) -> tuple[Lease, RunInfo]:
            query = f"SELECT token, {_COLUMNS} FROM runs WHERE run_id = ?"
            row = db.execute(query, (printable(run_id),)).fetchone()
            if row is None:
                raise no_run(run_id)
            token, before, now = row[0] + 1, _info(row[1:]), time.time()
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
        return (await self._file.write(_append, lease, entries, durable=durable))[0]

    def append_now(self, lease: Lease, entries: Sequence[Entry]) -> Appended | None:
        try:
            return self._file.write_now(_append, lease, entries)[0]
        except Locked:
            return None

    async def release(self, lease: Lease, entries: Sequence[Entry], closing: Closing) -> Appended:
        def work(db: Connection) -> Appended:
            appended, decided_at = _append(db, lease, entries)
            cancelling = appended.cancel_requested and not closing.status.final
            for item in closing.opened:
                db.execute(
                    "INSERT INTO items VALUES (NULL, ?, ?, 'open', ?, ?)",
                    (item.id, item.run_id, item.expires_at, dumps(item.stored())),
                )
            for item_id in closing.withdrawn:
                query = "UPDATE items SET state = 'withdrawn' WHERE item_id = ? AND state = 'open'"
                db.execute(query, (item_id,))
            summary = (closing.status.value, closing.reason, closing.tokens, _text(closing.cost))
            db.execute(
                "UPDATE runs SET status = ?, reason = ?, tokens = ?, cost = ?, updated_at = ?,"
                " wake_at = ?, cancel_requested = ?, holder = NULL, lease_until = NULL"
                " WHERE run_id = ?",
                (*summary, time.time(), wake_time(closing, decided_at), cancelling, lease.run_id),
            )
            return Appended(appended.last_seq, cancelling)

        return await self._file.write(work, durable=True)

    async def annotate(self, run_id: str, entry: Entry) -> None:
        await self._file.write(_annotate, run_id, entry, durable=True)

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
            _annotate(db, run_id, entry)

        await self._file.write(work, durable=True)

    async def request_cancel(self, run_id: str, entry: Entry) -> None:
        def work(db: Connection) -> None:
            flagged = db.execute(
                "UPDATE runs SET cancel_requested = 1"
                " WHERE run_id = ? AND status NOT IN ('completed', 'cancelled')",
                (run_id,),
            )
            if flagged.rowcount:
                _annotate(db, run_id, entry)

        await self.run(run_id)
        await self._file.write(work, durable=True)

    async def run(self, run_id: str) -> RunInfo:
        query = f"SELECT {_COLUMNS} FROM runs WHERE run_id = ?"
        for row in await self._file.read(query, printable(run_id)):
            return _info(row)
        raise no_run(run_id)

    async def runs(self, query: RunQuery) -> Sequence[RunInfo]:
        filters = {
            "team = ?": query.team,
            "status = ?": query.status,
            "origin = ? AND origin != ''" if query.origin else "origin = ?": query.origin,
            "instr(casefold(run_id || char(10) || preview), casefold(?))": query.search,
            "id < (SELECT id FROM runs WHERE run_id = ?)": query.after,
        }
        used = {test: printable(str(value)) for test, value in filters.items() if value is not None}
        rows = await self._file.read(
            f"SELECT {_COLUMNS} FROM runs WHERE {' AND '.join(used) or 1} ORDER BY id DESC LIMIT ?",
            *used.values(),
            query.limit,
        )
        return [_info(row) for row in rows]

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
            f" ON events.id > (runs.id << 32) + ? AND events.id <= runs.id << 32 | {_SEQ_MASK}"
            " WHERE run_id = ? ORDER BY events.id",
            min(max(after, 0), _SEQ_MASK),
            printable(run_id),
        )
        if not rows:
            await self.run(run_id)
        return [Event.of(run_id, row[0] & _SEQ_MASK, Entry._make(row[1:])) for row in rows]

    async def item(self, item_id: str) -> Pending:
        query = "SELECT item_id, data FROM items WHERE item_id = ?"
        for row in await self._file.read(query, printable(item_id)):
            return _pending(*row)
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
        return [_pending(*row) for row in rows]


def _append(
    db: Connection, lease: Lease, entries: Sequence[Entry]
) -> tuple[Appended, float | None]:
    """Add events behind the fence. Also gives the run's `wake_at`."""
    row = db.execute(_TAIL, (lease.run_id,)).fetchone()
    if row is None or row[0] != lease.token or row[1] is None:
        raise lease_lost(lease.run_id)
    _, _, cancelling, wake_at, last_id = row
    _insert(db, last_id, entries)
    return Appended((last_id & _SEQ_MASK) + len(entries), bool(cancelling)), wake_at


def _annotate(db: Connection, run_id: str, entry: Entry) -> None:
    row = db.execute(_TAIL, (run_id,)).fetchone()
    if row is None:
        raise no_run(run_id)
    _insert(db, row[-1], [entry])


def _insert(db: Connection, last_id: int, entries: Sequence[Entry]) -> None:
    rows = [(number, *entry) for number, entry in enumerate(entries, last_id + 1)]
    db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)


def _text(cost: Decimal | None) -> str | None:
    return None if cost is None else str(cost)


def _info(row: Sequence[Any]) -> RunInfo:
    values = dict(zip(_NAMES, row, strict=True))
    values["status"] = Status(values["status"])
    values["cost"] = values["cost"] and Decimal(values["cost"])
    values["cancel_requested"] = bool(values["cancel_requested"])
    return RunInfo(**values)


def _pending(item_id: str, text: str) -> Pending:
    try:
        return Pending.from_stored(loads(text))
    except (ValueError, TypeError, KeyError) as error:
        raise CorruptJournal(
            f"The pending item '{item_id}' is corrupt. Restore the store from a backup."
        ) from error
