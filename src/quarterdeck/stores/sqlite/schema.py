"""The SQLite store's tables."""

from __future__ import annotations

from sqlite3 import Connection

from quarterdeck.core.events import Entry
from quarterdeck.stores.rows import RUN_COLUMNS, caller_fields, cost_text, read_run
from quarterdeck.stores.sqlite.file import Migration
from quarterdeck.stores.sqlite.ledger import add_writes
from quarterdeck.stores.upgrades import upgraded

SEQ_MASK = 0xFFFFFFFF


def _fill_from_journals(db: Connection) -> None:
    select, number = f"SELECT id, {RUN_COLUMNS} FROM runs WHERE id > ? ORDER BY id LIMIT 500", 0
    while rows := db.execute(select, (number,)).fetchall():
        for number, *values in rows:
            journal = db.execute(
                "SELECT kind, key, who, time, data FROM events"
                " WHERE id BETWEEN ? AND ? ORDER BY id",
                (number << 32, number << 32 | SEQ_MASK),
            )
            run, writes = upgraded(read_run(values), [Entry._make(row) for row in journal])
            db.execute(
                "UPDATE runs SET caller_json = ?, total_tokens = ?, total_cost = ? WHERE id = ?",
                (run.caller_json, run.total_tokens, cost_text(run.total_cost), number),
            )
            for field in caller_fields(run.caller_json):
                db.execute("INSERT INTO run_fields VALUES (?, ?)", (field, number))
            add_writes(db, writes)


# The steps of each schema version. A released one is never edited.
MIGRATIONS: tuple[Migration, ...] = (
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
    ("CREATE TABLE tombstones (hash TEXT PRIMARY KEY) WITHOUT ROWID",),
    (
        "ALTER TABLE runs ADD caller_json TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE runs ADD total_tokens INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE runs ADD total_cost TEXT",
        "ALTER TABLE runs ADD frozen TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX runs_frozen ON runs (frozen) WHERE frozen != ''",
        "CREATE TABLE run_fields (field TEXT, run INTEGER, PRIMARY KEY (field, run)) WITHOUT ROWID",
        """CREATE TABLE writes (
            id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, time REAL NOT NULL,
            tool TEXT NOT NULL, outcome TEXT NOT NULL, settled_at REAL, approvers TEXT NOT NULL,
            team TEXT NOT NULL, run_id TEXT, position TEXT, caller_hash TEXT, caller TEXT,
            args TEXT, result TEXT)""",
        "CREATE INDEX writes_by_time ON writes (time)",
        "CREATE INDEX writes_by_tool ON writes (tool, time)",
        "CREATE INDEX writes_by_run ON writes (run_id, position)",
        "CREATE INDEX writes_not_ok ON writes (outcome, time) WHERE outcome != 'ok'",
        # A tag is a hash of an approver, or of a field of the caller.
        """CREATE TABLE write_tags (
            tag TEXT, time REAL, write INTEGER, PRIMARY KEY (tag, time, write)) WITHOUT ROWID""",
        "CREATE INDEX write_tags_by_write ON write_tags (write)",
        """CREATE TABLE reservations (
            key TEXT, bucket TEXT, time REAL NOT NULL, amount TEXT NOT NULL,
            counted INTEGER NOT NULL, PRIMARY KEY (key, bucket)) WITHOUT ROWID""",
        "CREATE INDEX reservations_by_time ON reservations (bucket, time)",
        """CREATE TABLE allowances (
            bucket TEXT PRIMARY KEY, total TEXT NOT NULL, since REAL NOT NULL) WITHOUT ROWID""",
        """CREATE TABLE freezes (
            id INTEGER PRIMARY KEY, tool TEXT, who TEXT NOT NULL, reason TEXT NOT NULL,
            since REAL NOT NULL, until REAL, lifted_by TEXT, lifted_reason TEXT)""",
        "CREATE INDEX freezes_in_force ON freezes (since) WHERE until IS NULL",
        _fill_from_journals,
    ),
)
