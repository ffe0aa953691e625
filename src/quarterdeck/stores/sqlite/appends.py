"""Adding events to a SQLite store: a holder's behind its fence, and anyone else's beside them.

An event's id is its run's row number, shifted left by 32 bits, plus its `seq`.
"""

from __future__ import annotations

from asyncio import Future
from collections.abc import Sequence
from functools import cache
from sqlite3 import Connection

from quarterdeck.core.events import Entry
from quarterdeck.core.store import Appended, Lease, as_appended, lease_lost, no_run
from quarterdeck.stores.ledger import SETTLING, settlements
from quarterdeck.stores.sqlite import ledger
from quarterdeck.stores.sqlite.commits import SharedCommits
from quarterdeck.stores.sqlite.file import Locked, SQLiteFile

_ROWS_A_STATEMENT = 16
SEQ_MASK = 0xFFFFFFFF
_TAIL = f"""
    SELECT token, holder, cancel_requested, wake_at, coalesce((SELECT max(id) FROM events
        WHERE id BETWEEN runs.id << 32 AND runs.id << 32 | {SEQ_MASK}), runs.id << 32)
    FROM runs WHERE run_id = ?"""


class QuickAppends:
    """Appends that are not synced. It remembers where each held run's events end."""

    def __init__(self, file: SQLiteFile, commits: SharedCommits) -> None:
        self._file, self._commits = file, commits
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
            return self._commits.join(append, lease, entries)
        has_writes = lease.token > 1 or lease in self.writing
        settles = has_writes and any(entry.kind in SETTLING for entry in entries)
        if last_id is not None and len(entries) <= _ROWS_A_STATEMENT and not settles:
            values: list[object] = []
            for entry in entries:
                last_id += 1
                values += (last_id, *entry)
            values += (last_id >> 32, *lease)
            if self._file.insert_now(_fenced_insert(len(entries)), values):
                self._last_ids[lease] = last_id
                return as_appended((last_id & SEQ_MASK, False))
        try:
            appended, _, last_id = self._file.write_now(add_fenced, lease, entries)
        except Locked:
            return self._commits.join(append, lease, entries)
        if not appended.cancel_requested:
            self._last_ids[lease] = last_id
        return appended


def append(db: Connection, lease: Lease, entries: Sequence[Entry]) -> Appended:
    return add_fenced(db, lease, entries)[0]


def add_fenced(
    db: Connection, lease: Lease, entries: Sequence[Entry]
) -> tuple[Appended, float | None, int]:
    """Add events behind the fence. Also gives the run's `wake_at`, and its last event's id."""
    row = db.execute(_TAIL, (lease.run_id,)).fetchone()
    if row is None or row[0] != lease.token or row[1] is None:
        raise lease_lost(lease.run_id)
    _, _, cancelling, wake_at, last_id = row
    insert_events(db, last_id, entries)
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


def add_unfenced(db: Connection, run_id: str, entry: Entry) -> None:
    row = db.execute(_TAIL, (run_id,)).fetchone()
    if row is None:
        raise no_run(run_id)
    insert_events(db, row[-1], [entry])
    ledger.settle(db, run_id, settlements([entry]))


def insert_events(db: Connection, last_id: int, entries: Sequence[Entry]) -> None:
    rows = [(number, *entry) for number, entry in enumerate(entries, last_id + 1)]
    db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)
