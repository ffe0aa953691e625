"""The SQLite store's ledger, reservations and freezes. Each function is part of a transaction.

An allowance's `total` is the sum of its counted reservations that are later than its `since`.
Moving `since` to the window's start reads only the reservations in between, so the cost of a
reservation does not grow with their number.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from decimal import Decimal
from sqlite3 import Connection

from quarterdeck.core.store import Freeze, Reservation, WriteRow
from quarterdeck.journal.ledger import Settlement, tried_again
from quarterdeck.stores.rows import FREEZE_COLUMNS, WRITE_COLUMNS, tags_of
from quarterdeck.tools.allowances import EXACT, Claim, exact_sum

_ADD_WRITE = (
    f"INSERT OR IGNORE INTO writes ({WRITE_COLUMNS})"
    f" VALUES ({', '.join('?' * len(WriteRow._fields))})"
)


def used(db: Connection, claims: Sequence[Claim]) -> list[Decimal]:
    now = time.time()
    return [_used_since(db, claim.bucket, claim.window_start(now)) for claim in claims]


def enter(db: Connection, row: WriteRow, claims: Sequence[Claim]) -> None:
    """A write that is tried again keeps its time, and its reservations are made afresh."""
    if not _add_write(db, row):
        [before] = db.execute(f"SELECT {WRITE_COLUMNS} FROM writes WHERE key = ?", (row.key,))
        _replace_write(db, tried_again(row, WriteRow._make(before)))
        count(db, row.key, False)
        db.execute("DELETE FROM reservations WHERE key = ?", (row.key,))
    now = time.time()
    for claim in claims:
        _reserve(db, Reservation(row.key, claim.bucket, now, claim.amount, counted=True))


def put_writes(db: Connection, rows: Iterable[WriteRow]) -> None:
    for row in rows:
        if not _add_write(db, row):
            _replace_write(db, row)
        count(db, row.key, row.outcome != "not_done")


def add_reservations(db: Connection, reservations: Iterable[Reservation]) -> None:
    earlier = "FROM reservations WHERE key = ? AND bucket = ? AND time < ?"
    for new in reservations:
        place = (new.key, new.bucket, new.time)
        for at, amount in db.execute(
            f"SELECT time, amount {earlier} AND counted", place
        ).fetchall():
            _add_to_total(db, new.bucket, at, Decimal(amount).copy_negate())
        db.execute(f"DELETE {earlier}", place)
        _reserve(db, new)


def settle(db: Connection, run_id: str, settlements: Iterable[Settlement]) -> None:
    for position, at, outcome, replaces, result, change, may_have, check_at in settlements:
        query = "SELECT key, outcome FROM writes WHERE run_id = ?"
        if position is None:
            rows = db.execute(f"{query} AND outcome = 'running'", (run_id,))
        else:
            rows = db.execute(
                f"{query} AND position = ? ORDER BY id DESC LIMIT 1", (run_id, position)
            )
        for key, was in rows.fetchall():
            if was in replaces:
                retried_at = time.time() if outcome == "running" else None
                db.execute(
                    "UPDATE writes SET outcome = ?, settled_at = ?, result = coalesce(?, result),"
                    " retried_at = coalesce(?, retried_at), changes = changes || ?, may_have = ?,"
                    " check_at = coalesce(?, check_at) WHERE key = ?",
                    (outcome, at, result, retried_at, change, may_have, check_at, key),
                )
                if "not_done" in (was, outcome):
                    count(db, key, outcome != "not_done")


def erase_writes(db: Connection, keys: Sequence[str]) -> int:
    """Clear the customer's data from those of these writes whose runs are gone."""
    erased = 0
    for key in keys:
        found = db.execute(
            f"SELECT {WRITE_COLUMNS} FROM writes WHERE key = ? AND NOT EXISTS (SELECT 1 FROM"
            " runs WHERE runs.run_id = writes.run_id AND runs.caller = writes.caller_hash)",
            (key,),
        )
        for values in found.fetchall():
            _replace_write(db, WriteRow._make(values).erased())
            erased += 1
    return erased


def freezes(db: Connection, where: str = "true") -> list[Freeze]:
    query = f"SELECT {FREEZE_COLUMNS} FROM freezes WHERE {where} ORDER BY since, id"
    return [Freeze(*row) for row in db.execute(query)]


def freeze_on(db: Connection, tool: str) -> Freeze | None:
    return next((each for each in freezes(db, "until IS NULL") if each.covers(tool)), None)


def is_thawed(db: Connection, tools: Sequence[str]) -> bool:
    """Whether one of these tools is not frozen."""
    return any(freeze_on(db, tool) is None for tool in tools)


def add_freezes(db: Connection, new: Sequence[Freeze]) -> None:
    for freeze in new:
        db.execute(
            f"INSERT INTO freezes ({FREEZE_COLUMNS}) SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7 WHERE NOT"
            " EXISTS (SELECT 1 FROM freezes WHERE tool IS ?1 AND who = ?2 AND since = ?4)",
            astuple(freeze),
        )
        db.execute(
            "UPDATE freezes SET until = ?5, lifted_by = ?6, lifted_reason = ?7"
            " WHERE tool IS ?1 AND who = ?2 AND since = ?4 AND until IS NULL",
            astuple(freeze),
        )
    _wake_thawed(db)


def freeze(db: Connection, tool: str | None, by: str, reason: str) -> None:
    if (tool, by, reason) not in [(f.tool, f.by, f.reason) for f in freezes(db, "until IS NULL")]:
        add_freezes(db, [Freeze(tool, by, reason, time.time())])


def unfreeze(db: Connection, freeze: Freeze, by: str, reason: str) -> None:
    db.execute(
        "UPDATE freezes SET until = ?, lifted_by = ?, lifted_reason = ?"
        " WHERE until IS NULL AND tool IS ? AND who = ? AND reason = ?",
        (time.time(), by, reason, freeze.tool, freeze.by, freeze.reason),
    )
    _wake_thawed(db)


def _wake_thawed(db: Connection) -> None:
    """A run that is held is left to its release, which looks at the freezes itself."""
    now = time.time()
    for (tools,) in db.execute("SELECT DISTINCT frozen FROM runs WHERE frozen != ''").fetchall():
        if is_thawed(db, tools.split()):
            db.execute(
                "UPDATE runs SET frozen = '', wake_at = ?"
                " WHERE frozen != '' AND frozen = ? AND holder IS NULL",
                (now, tools),
            )


def _add_write(db: Connection, row: WriteRow) -> bool:
    """False if the ledger already has its key."""
    cursor = db.execute(_ADD_WRITE, row)
    if cursor.rowcount:
        tags = [(tag, row.time, cursor.lastrowid) for tag in tags_of(row)]
        db.executemany("INSERT INTO write_tags VALUES (?, ?, ?)", tags)
    return bool(cursor.rowcount)


def _replace_write(db: Connection, row: WriteRow) -> None:
    db.execute(
        "DELETE FROM write_tags WHERE write = (SELECT id FROM writes WHERE key = ?)", (row.key,)
    )
    db.execute("DELETE FROM writes WHERE key = ?", (row.key,))
    _add_write(db, row)


def _reserve(db: Connection, reservation: Reservation) -> None:
    key, bucket, at, amount, counted = reservation
    query = "INSERT OR IGNORE INTO reservations VALUES (?, ?, ?, ?, ?)"
    if db.execute(query, (key, bucket, at, str(amount), counted)).rowcount and counted:
        _add_to_total(db, bucket, at, amount)


def _used_since(db: Connection, bucket: str, start: float) -> Decimal:
    row = db.execute("SELECT total, since FROM allowances WHERE bucket = ?", (bucket,)).fetchone()
    if row is None:
        return Decimal(0)
    total = Decimal(row[0])
    since = row[1]
    between = db.execute(
        "SELECT amount FROM reservations WHERE bucket = ? AND time > ? AND time <= ? AND counted",
        (bucket, min(since, start), max(since, start)),
    )
    if moved := exact_sum(Decimal(amount) for (amount,) in between):
        total = (EXACT.subtract if since < start else EXACT.add)(total, moved)
        query = "UPDATE allowances SET total = ?, since = ? WHERE bucket = ?"
        db.execute(query, (str(total), start, bucket))
    return total


def count(db: Connection, key: str, counts: bool) -> None:
    """Have a write's reservations count against their allowances, or no longer."""
    query = "SELECT bucket, time, amount FROM reservations WHERE key = ? AND counted != ?"
    for bucket, at, text in db.execute(query, (key, counts)).fetchall():
        _add_to_total(db, bucket, at, Decimal(text) if counts else Decimal(text).copy_negate())
    db.execute("UPDATE reservations SET counted = ? WHERE key = ?", (counts, key))


def _add_to_total(db: Connection, bucket: str, at: float, amount: Decimal) -> None:
    query = "SELECT total, since FROM allowances WHERE bucket = ?"
    total, since = db.execute(query, (bucket,)).fetchone() or ("0", 0.0)
    if at > since:
        total = str(EXACT.add(Decimal(total), amount))
        db.execute("INSERT OR REPLACE INTO allowances VALUES (?, ?, ?)", (bucket, total, since))
