"""The server's own SQLite file: hashes of tokens and sessions, and the webhooks delivered."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from quarterdeck.core.errors import StoreError

_APPLICATION_ID = 0x51445356  # "QDSV"
_MIGRATIONS = (
    (
        """CREATE TABLE tokens (name TEXT PRIMARY KEY, hash TEXT NOT NULL UNIQUE,
            roles TEXT NOT NULL, caller TEXT NOT NULL, created_at REAL NOT NULL)""",
        """CREATE TABLE passes (hash TEXT PRIMARY KEY, kind TEXT NOT NULL, csrf TEXT NOT NULL,
            name TEXT NOT NULL REFERENCES tokens ON DELETE CASCADE, expires_at REAL NOT NULL)""",
        "CREATE TABLE delivered (id TEXT, team TEXT, PRIMARY KEY (team, id))",
        f"PRAGMA application_id = {_APPLICATION_ID}",
    ),
    (
        "ALTER TABLE tokens ADD approver_roles TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE tokens ADD person TEXT NOT NULL DEFAULT ''",
        "UPDATE tokens SET person = name",
    ),
)


class ServerFile:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self._lock = threading.Lock()
        with self._explained():
            if self.path is not None and not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.touch(mode=0o600)
            self._db = sqlite3.connect(
                self.path or ":memory:", isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    def execute(self, sql: str, *values: object) -> list[Any]:
        """Run one statement as its own transaction, and return its rows."""
        with self._lock, self._explained():
            return self._db.execute(sql, values).fetchall()

    def close(self) -> None:
        self._db.close()

    def _prepare(self) -> None:
        db = self._db
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("BEGIN IMMEDIATE")
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise StoreError(f"{self.path} is not a token file. Give the tokens their own file.")
        if version > len(_MIGRATIONS):
            raise StoreError(f"{self.path} has format {version}. Upgrade Quarterdeck to use it.")
        for reached, statements in enumerate(_MIGRATIONS[version:], version + 1):
            for statement in (*statements, f"PRAGMA user_version = {reached}"):
                db.execute(statement)
        db.execute("COMMIT")
        db.execute("PRAGMA journal_mode = WAL")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"Cannot use the token file {self.path}: {error}. "
                "Check the path, and that you may write to it."
            ) from error
