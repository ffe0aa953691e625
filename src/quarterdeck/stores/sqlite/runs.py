"""Adding and finding rows of the SQLite store's runs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from sqlite3 import Connection

from quarterdeck.core.events import Entry
from quarterdeck.core.results import Status
from quarterdeck.core.store import Removal, RunInfo, RunQuery
from quarterdeck.core.text import printable
from quarterdeck.stores.rows import COLUMNS, NAMES, caller_fields, removed, run_values, tombstone
from quarterdeck.stores.selects import with_fields
from quarterdeck.stores.sqlite.appends import SEQ_MASK, insert_events

INSERT_TOMBSTONE = "INSERT OR IGNORE INTO tombstones VALUES (?)"
_INSERT_RUN = f"INSERT OR IGNORE INTO runs ({COLUMNS}) VALUES ({', '.join('?' * len(NAMES))})"
_ANY_STATUS = f"status IN {tuple(status.value for status in Status)}"
_SEARCHED = "run_id || char(10) || preview || char(10) || caller_json"


def add_run(db: Connection, run: RunInfo, entries: Sequence[Entry], seconds: float) -> int:
    """The new run's row number, or 0 if its id is taken."""
    values = run_values(run)
    values["lease_until"] = time.time() + seconds if run.holder else None
    cursor = db.execute(_INSERT_RUN, list(values.values()))
    if not cursor.rowcount:
        return 0
    if db.execute("SELECT 1 FROM tombstones WHERE hash = ?", (tombstone(run.run_id),)).fetchone():
        raise removed(run.run_id)
    number = cursor.lastrowid or 0
    insert_events(db, number << 32, entries)
    add_fields(db, number, run)
    return number


def add_fields(db: Connection, number: int, run: RunInfo) -> None:
    for field in caller_fields(run.caller_json):
        db.execute("INSERT INTO run_fields VALUES (?, ?)", (field, number))


def remove_run(db: Connection, number: int, run_id: str, caller_json: str) -> None:
    db.execute("DELETE FROM runs WHERE id = ?", (number,))
    span = (number << 32, number << 32 | SEQ_MASK)
    db.execute("DELETE FROM events WHERE id BETWEEN ? AND ?", span)
    db.execute("DELETE FROM items WHERE run_id = ?", (run_id,))
    for field in caller_fields(caller_json):
        db.execute("DELETE FROM run_fields WHERE field = ? AND run = ?", (field, number))
    db.execute(INSERT_TOMBSTONE, (tombstone(run_id),))


def matching(query: RunQuery) -> tuple[str, *tuple[object, ...]]:
    """The FROM and WHERE clauses, and their values."""
    # Most runs are completed: walking back from the newest beats sorting them all.
    walk = query.status is Status.COMPLETED and query.team is None
    # An index by team would slow every new run. The one by status and team serves as well.
    only_team = query.status is None and not (query.origin or query.caller or query.fields)
    filters = {
        f"{_ANY_STATUS} AND team = ?" if only_team else "team = ?": query.team,
        "+status = ?" if walk or query.fields else "status = ?": query.status,
        "origin = ? AND origin != ''" if query.origin else "origin = ?": query.origin,
        "caller = ? AND caller != ''" if query.caller else "caller = ?": query.caller,
        f"instr(casefold({_SEARCHED}), ?)": query.search and query.search.casefold(),
        "id < (SELECT id FROM runs WHERE run_id = ?)": query.after,
    }
    used = {test: printable(str(value)) for test, value in filters.items() if value is not None}
    where = " AND ".join([*used, *_with_fields(query.fields)]) or "true"
    return f"FROM runs WHERE {where}", *used.values()


def removable(columns: str, which: Removal) -> tuple[str, *tuple[object, ...]]:
    filters = {"team = ?": which.team, "caller = ? AND caller != ''": which.caller}
    used = {test: printable(value) for test, value in filters.items() if value is not None}
    tests = [
        f"+status IN ({', '.join('?' * len(which.statuses))})",  # in id order, not by this index
        "updated_at <= ? AND wake_at IS NULL",
        "NOT EXISTS (SELECT 1 FROM items WHERE items.run_id = runs.run_id AND state = 'open')",
        *used,
        *_with_fields(which.fields),
    ]
    values = (*map(str, which.statuses), time.time() - which.age, *used.values())
    return f"SELECT {columns} FROM runs WHERE {' AND '.join(tests)}", *values


def _with_fields(fields: Sequence[str]) -> list[str]:
    return [test.replace("quarterdeck.", "") for test in with_fields(fields)]
