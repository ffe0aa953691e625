"""The SQLite store's turns, and what a write learns in its turn. Each is part of a transaction."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from quarterdeck.core.store import (
    MOST_PRECEDENTS,
    RECENT,
    Lease,
    Precedents,
    Rejection,
    WriteRow,
    lease_lost,
)
from quarterdeck.stores.rows import WRITE_COLUMNS_OF_W, foremost, mark_keys, read_rejection

_LEASE_IS_LIVE = "runs.run_id = turns.run_id AND runs.token = turns.token AND lease_until > :now"
_RIVAL = f"""
    SELECT holder FROM turns CROSS JOIN runs WHERE mark = :mark AND until > :now
    AND turns.run_id != :run_id AND {_LEASE_IS_LIVE}"""
_EVICT = """
    DELETE FROM turns WHERE mark = ? AND (SELECT holder FROM runs
        WHERE runs.run_id = turns.run_id AND runs.token = turns.token) = ?"""
_IS_MINE = "FROM turns WHERE mark = ? AND run_id = ? AND token = ?"
_LATEST_WITH_MARK = f"""
    SELECT {WRITE_COLUMNS_OF_W} FROM write_marks m CROSS JOIN writes w
    WHERE m.mark = ? AND m.time >= ? AND w.id = m.write AND w.run_id IS NOT ?
    ORDER BY m.time DESC, m.write DESC LIMIT {MOST_PRECEDENTS}"""


def take(
    db: Connection, lease: Lease, marks: Sequence[str], seconds: float, evict: str | None
) -> str | None:
    held = "SELECT 1 FROM runs WHERE run_id = ? AND token = ? AND holder IS NOT NULL"
    if db.execute(held, lease).fetchone() is None:
        raise lease_lost(lease.run_id)
    if evict is not None:
        db.executemany(_EVICT, [(mark, evict) for mark in marks])
    now = time.time()
    for mark in marks:
        values = {"mark": mark, "now": now, "run_id": lease.run_id}
        if rival := db.execute(_RIVAL, values).fetchone():
            return str(rival[0])
    rows = [(mark, *lease, now, now + seconds) for mark in marks]
    db.executemany("INSERT OR REPLACE INTO turns VALUES (?, ?, ?, ?, ?)", rows)
    return None


def lost(db: Connection, lease: Lease, marks: Sequence[str]) -> list[str]:
    """Those of the marks that are not this lease's, whether or not their time is up."""
    query = f"SELECT 1 {_IS_MINE}"
    return [mark for mark in marks if db.execute(query, (mark, *lease)).fetchone() is None]


def end(db: Connection, lease: Lease, marks: Sequence[str]) -> None:
    db.executemany(f"DELETE {_IS_MINE}", [(mark, *lease) for mark in marks])


def precedents(
    db: Connection,
    run_id: str,
    subjects: Sequence[str],
    turns: Sequence[str],
    rejected: Sequence[str],
    since: float,
) -> Precedents:
    writes: list[WriteRow] = []
    for mark in mark_keys(subjects, turns):
        writes += map(WriteRow._make, db.execute(_LATEST_WITH_MARK, (mark, since, run_id)))
    rejections: list[Rejection] = []
    query = "SELECT * FROM rejections WHERE subject = ? AND time > ?"
    for subject in dict.fromkeys(rejected):
        rejections += map(read_rejection, db.execute(query, (subject, time.time() - RECENT)))
    return Precedents(foremost(writes), rejections)


def add_rejections(db: Connection, rejections: Iterable[Rejection]) -> None:
    query = "INSERT OR IGNORE INTO rejections VALUES (?, ?, coalesce(?, ''), ?)"
    db.executemany(query, rejections)
    sweep(db)


def sweep(db: Connection) -> None:
    """Clear away old rejections, and the turns of dead processes whose runs no one took up."""
    now = time.time()
    db.execute("DELETE FROM rejections WHERE time <= ?", (now - RECENT,))
    db.execute(
        "DELETE FROM turns WHERE until <= :now"
        f" AND NOT EXISTS (SELECT 1 FROM runs WHERE {_LEASE_IS_LIVE})",
        {"now": now},
    )
