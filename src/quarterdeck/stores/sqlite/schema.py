"""The SQLite store's tables."""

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
    ("CREATE TABLE tombstones (hash TEXT PRIMARY KEY) WITHOUT ROWID",),
)
