"""The slow work on a SQLite file's write-ahead log, done on threads: syncs and checkpoints."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
import threading
from pathlib import Path

from quarterdeck.stores.threads import in_background, off_loop

APPLICATION_ID = 0x5144434B  # "QDCK"

_FULL = 4 * 2**20  # bytes

# The log shrinks to `_FULL` each time that it starts again, so a larger one needs a checkpoint.
# SQLite makes one itself, inside a commit, only if the threads have fallen far behind.
SETTINGS = (f"PRAGMA journal_size_limit = {_FULL}", "PRAGMA wal_autocheckpoint = 16000")


class Log:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._latest_sync: asyncio.Task[None] | None = None
        self._sync_is_waiting = False
        self._wants_checkpoint = False
        self._checkpointing = threading.Lock()

    async def sync(self) -> None:
        """Make every commit so far durable, in one sync with all who wait. Raises `OSError`."""
        latest = self._latest_sync
        if latest is not None and (
            latest.done() or latest.get_loop() is not asyncio.get_running_loop()
        ):
            latest = None
        # A sync that has already begun may have missed this commit.
        if latest is None or not self._sync_is_waiting:
            self._sync_is_waiting = True
            latest = self._latest_sync = asyncio.create_task(self._sync_after(latest))
        await asyncio.shield(latest)

    def come_to_rest(self) -> None:
        """Wait for a checkpoint that has begun, and drop one that has not."""
        with self._checkpointing:
            self._wants_checkpoint = False

    async def _sync_after(self, previous: asyncio.Task[None] | None) -> None:
        if previous is not None:
            await asyncio.wait([previous])
        self._sync_is_waiting = False
        if await off_loop(self._sync) > _FULL and not self._wants_checkpoint:
            self._wants_checkpoint = True
            in_background(self._checkpoint)

    def _sync(self) -> int:
        """Gives the log's size."""
        # Syncing the log is all that `synchronous = FULL` adds to a commit.
        # SQLite holds no lock on that file, so opening and closing it here is safe.
        try:
            descriptor = os.open(f"{self._database}-wal", os.O_RDWR)
        except FileNotFoundError:
            if self._database.exists():  # the last connection closed, which synced the database
                return 0
            raise
        try:
            getattr(os, "fdatasync", os.fsync)(descriptor)
            return os.fstat(descriptor).st_size
        finally:
            os.close(descriptor)

    def _checkpoint(self) -> None:
        """One that fails loses nothing, and is tried again after the next sync."""
        with self._checkpointing, contextlib.suppress(sqlite3.Error):
            if not self._wants_checkpoint:
                return
            try:
                address = f"{self._database.as_uri()}?mode=rw"
                db = sqlite3.connect(address, timeout=0.05, isolation_level=None, uri=True)
                with contextlib.closing(db):
                    for setting in ("PRAGMA synchronous = NORMAL", *SETTINGS):
                        db.execute(setting)
                    # Most is copied beside the writers. They wait only for the rest, and not at
                    # all if a long reader, such as a backup, would keep the log from restarting.
                    _, frames, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                    if (
                        frames == copied
                        and not db.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()[0]
                    ):
                        # The first commit of a new log syncs its header, so make that one here.
                        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            finally:
                self._wants_checkpoint = False
