"""The SQLite store's tables."""

from __future__ import annotations

import time
from sqlite3 import Connection

from quarterdeck.core.events import Entry
from quarterdeck.core.store import RECENT
from quarterdeck.stores.rows import caller_fields, cost_text, tags_of
from quarterdeck.stores.sqlite.file import Migration
from quarterdeck.stores.upgrades import (
    FIRST_RUN_COLUMNS,
    FIRST_WRITE_COLUMNS,
    OLD_PROCESS,
    WRITES_TO_MARK,
    before_the_ledger,
    default_marks,
    with_default_subjects,
)

SEQ_MASK = 0xFFFFFFFF

_REFUSE = f"SELECT RAISE(ABORT, '{OLD_PROCESS}')"


def _fill_from_journals(db: Connection) -> None:
    select = (
        f"SELECT id, {', '.join(FIRST_RUN_COLUMNS)} FROM runs WHERE id > ? ORDER BY id LIMIT 500"
    )
    insert = (
        f"INSERT OR IGNORE INTO writes ({', '.join(FIRST_WRITE_COLUMNS)})"
        f" VALUES (:{', :'.join(FIRST_WRITE_COLUMNS)})"
    )
    number = 0
    while rows := db.execute(select, (number,)).fetchall():
        for number, *values in rows:
            journal = db.execute(
                "SELECT kind, key, who, time, data FROM events"
                " WHERE id BETWEEN ? AND ? ORDER BY id",
                (number << 32, number << 32 | SEQ_MASK),
            )
            run, writes = before_the_ledger(values, [Entry._make(row) for row in journal])
            db.execute(
                "UPDATE runs SET caller_json = ?, total_tokens = ?, total_cost = ? WHERE id = ?",
                (run.caller_json, run.total_tokens, cost_text(run.total_cost), number),
            )
            for field in caller_fields(run.caller_json):
                db.execute("INSERT INTO run_fields VALUES (?, ?)", (field, number))
            for write in writes:
                if (added := db.execute(insert, write._asdict())).rowcount:
                    tags = [(tag, write.time, added.lastrowid) for tag in tags_of(write)]
                    db.executemany("INSERT INTO write_tags VALUES (?, ?, ?)", tags)


def _stop_old_intents(db: Connection) -> None:
    """A trigger on events slows every hop, so it lasts only while an old process may hold a run."""
    if db.execute("SELECT 1 FROM runs WHERE status = 'running'").fetchone():
        db.execute(
            f"""CREATE TRIGGER no_old_intents BEFORE INSERT ON events WHEN NEW.kind = 'intent'
            BEGIN {_REFUSE} FROM runs WHERE id = NEW.id >> 32 AND known_token != token; END"""
        )


def _mark_writes(db: Connection) -> None:
    query = WRITES_TO_MARK.format(writes="writes", since="?")
    for number, *values in db.execute(query, (time.time() - RECENT,)).fetchall():
        marks = default_marks(*values)
        db.execute("UPDATE writes SET subjects = ?, turns = ? WHERE id = ?", (*marks, number))


def _mark_items(db: Connection) -> None:
    query = "SELECT items.id, data, caller_json FROM items JOIN runs USING (run_id)"
    for number, *values in db.execute(f"{query} WHERE state = 'open'").fetchall():
        db.execute(
            "UPDATE items SET data = ? WHERE id = ?", (with_default_subjects(*values), number)
        )


def _find_callers_loosely(db: Connection) -> None:
    for number, caller in db.execute("SELECT id, caller_json FROM runs WHERE caller_json != ''"):
        rows = [(field, number) for field in caller_fields(caller)]
        db.executemany("INSERT OR IGNORE INTO run_fields VALUES (?, ?)", rows)
    for number, at, caller in db.execute("SELECT id, time, caller FROM writes WHERE caller != ''"):
        tags = [(field, at, number) for field in caller_fields(caller)]
        db.executemany("INSERT OR IGNORE INTO write_tags VALUES (?, ?, ?)", tags)


def _marks_of(row: str) -> list[tuple[str, str, str]]:
    """For each kind of mark of a trigger's row: its key, its time, and where the keys come from."""
    is_open = f"{row}.outcome IN ('running', 'in_doubt')"
    may_change = f"{row}.outcome IN ('running', 'in_doubt', 'accepted')"
    tried_at = f"coalesce({row}.retried_at, {row}.time)"
    return [
        (
            "'s' || value",
            f"CASE WHEN {may_change} THEN 9e999 ELSE {tried_at} END",
            f"FROM json_each({row}.subjects) WHERE ({row}.outcome != 'not_done' OR {row}.may_have)",
        ),
        ("'t' || value", "9e999", f"FROM json_each({row}.turns) WHERE {is_open}"),
    ]


_ADD_MARKS = "".join(
    f"INSERT OR IGNORE INTO write_marks SELECT {mark}, {at}, NEW.id {source};"
    for mark, at, source in _marks_of("NEW")
)
_DROP_MARKS = "".join(
    f"DELETE FROM write_marks WHERE mark IN (SELECT {mark} {source})"
    f" AND time = {at} AND write = OLD.id;"
    for mark, at, source in _marks_of("OLD")
)

_NOW = "(julianday('now') - 2440587.5) * 86400"
_ADD_NEWS = (
    "INSERT INTO news (listener, team, about, key, state, time) SELECT listener, team, {what},"
    f" {_NOW} FROM listeners WHERE team = {{team}} AND until > {_NOW};"
).format
_ITEMS_TEAM = "(SELECT team FROM runs WHERE run_id = NEW.run_id)"
_REPORT = "'item', 'w' || OLD.attention || '-' || NEW.key, 'closed'"
_NEWS = (
    """CREATE TABLE listeners (
        team TEXT, listener TEXT, until REAL NOT NULL,
        PRIMARY KEY (team, listener)) WITHOUT ROWID""",
    # An id is never used again, since another server may be about to drop it.
    """CREATE TABLE news (
        id INTEGER PRIMARY KEY AUTOINCREMENT, listener TEXT NOT NULL, team TEXT NOT NULL,
        about TEXT NOT NULL, key TEXT NOT NULL, state TEXT NOT NULL, time REAL NOT NULL)""",
    "CREATE INDEX news_by_listener ON news (listener, id)",
    f"""CREATE TRIGGER news_of_writes AFTER UPDATE OF outcome ON writes
        WHEN NEW.outcome NOT IN (OLD.outcome, 'running')
        BEGIN {_ADD_NEWS(what="'write', NEW.key, NEW.outcome", team="NEW.team")} END""",
    f"""CREATE TRIGGER news_of_reports AFTER UPDATE OF attention ON writes
        WHEN OLD.attention IS NOT NULL AND OLD.attention IS NOT NEW.attention
        BEGIN {_ADD_NEWS(what=_REPORT, team="NEW.team")} END""",
    f"""CREATE TRIGGER news_of_items AFTER UPDATE OF state ON items
        WHEN OLD.state = 'open' AND NEW.state != 'open'
        BEGIN {_ADD_NEWS(what="'item', NEW.item_id, 'closed'", team=_ITEMS_TEAM)} END""",
)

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
    (
        # Only this release and later ones set known_token to the token that they take. A process
        # of an earlier one can finish with the runs that it holds, but begins and retries no write.
        "ALTER TABLE runs ADD known_token INTEGER NOT NULL DEFAULT 0",
        f"""CREATE TRIGGER no_old_runs BEFORE INSERT ON runs WHEN NEW.known_token = 0
            BEGIN {_REFUSE}; END""",
        f"""CREATE TRIGGER no_old_holders BEFORE UPDATE OF token ON runs
            WHEN NEW.known_token != NEW.token BEGIN {_REFUSE}; END""",
        f"""CREATE TRIGGER no_old_retries BEFORE UPDATE OF outcome ON writes
            WHEN NEW.outcome = 'running'
            BEGIN {_REFUSE} FROM runs WHERE run_id = NEW.run_id AND known_token != token; END""",
        _stop_old_intents,
        # Imports forgot approvers and withdrawals, and left writes running. Unfreezes were missed.
        "CREATE TABLE runs_to_mend (run INTEGER PRIMARY KEY)",
        f"""INSERT INTO runs_to_mend SELECT id FROM runs WHERE status = 'running'
            UNION SELECT id FROM runs WHERE run_id IN
                (SELECT run_id FROM writes WHERE outcome != 'ok' AND outcome != 'not_done')
            UNION SELECT id FROM runs
            WHERE (status = 'paused' OR run_id IN (SELECT run_id FROM items WHERE state = 'open'))
                AND EXISTS (SELECT 1 FROM events
                    WHERE id BETWEEN runs.id << 32 AND runs.id << 32 | {SEQ_MASK}
                    AND kind IN ('endorsement', 'withdrawal', 'frozen'))""",
    ),
    (
        "ALTER TABLE writes ADD subjects TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE writes ADD turns TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE writes ADD retried_at REAL",
        "ALTER TABLE writes ADD confirmed_by TEXT",
        "ALTER TABLE writes ADD version TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE writes ADD model TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE writes ADD prompts TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE writes ADD changes TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE writes ADD may_have INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE writes ADD check_at REAL",
        "ALTER TABLE writes ADD attention INTEGER",
        "CREATE INDEX writes_watched ON writes (check_at) WHERE check_at IS NOT NULL",
        "CREATE INDEX writes_reported ON writes (team) WHERE attention IS NOT NULL",
        # The subjects of writes that happened, by their latest try, and all the marks of open
        # ones, at an infinite time. So a mark's precedents are the end of its range.
        """CREATE TABLE write_marks (
            mark TEXT, time REAL, write INTEGER, PRIMARY KEY (mark, time, write)) WITHOUT ROWID""",
        f"CREATE TRIGGER add_marks AFTER INSERT ON writes BEGIN {_ADD_MARKS} END",
        f"CREATE TRIGGER move_marks AFTER UPDATE ON writes BEGIN {_DROP_MARKS} {_ADD_MARKS} END",
        f"CREATE TRIGGER drop_marks AFTER DELETE ON writes BEGIN {_DROP_MARKS} END",
        """CREATE TABLE turns (
            mark TEXT PRIMARY KEY, run_id TEXT NOT NULL, token INTEGER NOT NULL,
            since REAL NOT NULL, until REAL NOT NULL) WITHOUT ROWID""",
        # This saves a commit. A turn that began after the try is some other write's.
        """CREATE TRIGGER end_turn AFTER UPDATE OF outcome ON writes
            WHEN OLD.outcome = 'running' AND NEW.outcome IN ('ok', 'accepted', 'not_done') BEGIN
                DELETE FROM turns WHERE mark IN (SELECT value FROM json_each(OLD.turns))
                AND run_id = OLD.run_id AND since <= coalesce(OLD.retried_at, OLD.time);
            END""",
        """CREATE TABLE rejections (
            subject TEXT, time REAL, role TEXT, approvals INTEGER,
            PRIMARY KEY (subject, time, role, approvals)) WITHOUT ROWID""",
        "CREATE INDEX rejections_by_time ON rejections (time)",
        "CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL, until REAL NOT NULL)",
        "CREATE INDEX notes_by_time ON notes (until)",
        _mark_writes,
        _mark_items,
        """CREATE TABLE joins (
            mark TEXT PRIMARY KEY, run_id TEXT NOT NULL, call_id TEXT NOT NULL, until REAL
        ) WITHOUT ROWID""",
        "CREATE INDEX joins_by_run ON joins (run_id)",
        "ALTER TABLE runs ADD custody TEXT NOT NULL DEFAULT 'here'",
        "ALTER TABLE runs ADD unpriced_calls INTEGER NOT NULL DEFAULT 0",
        """CREATE TABLE spend (
            run INTEGER, seq INTEGER, time REAL NOT NULL, tokens INTEGER NOT NULL,
            unpriced_calls INTEGER NOT NULL, cost TEXT NOT NULL,
            PRIMARY KEY (run, seq)) WITHOUT ROWID""",
        "CREATE INDEX spend_by_time ON spend (time)",
        "CREATE TABLE messages (run INTEGER, seq INTEGER, folded TEXT, PRIMARY KEY (run, seq))",
        "INSERT OR IGNORE INTO runs_to_mend SELECT id FROM runs",  # which fills these
        _find_callers_loosely,
        *_NEWS,
    ),
)
