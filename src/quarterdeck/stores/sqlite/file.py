"""One SQLite file: opening, migrating and transactions.

A commit that is not synced takes microseconds, so it runs on the event loop, and never waits
there for a lock. Syncs and checkpoints take far longer, and run on threads.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import random
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from quarterdeck.core.errors import CorruptJournal, StoreError
from quarterdeck.private_files import create_private
from quarterdeck.stores.threads import in_background, off_loop

T = TypeVar("T")
Migration = Sequence[str | Callable[[sqlite3.Connection], None]]

_APPLICATION_ID = 0x5144434B  # "QDCK"
_LOCK_PATIENCE = 30.0
_FULL = 4 * 2**20  # bytes. The log shrinks to this each time that it starts again.
_ONE_PAGE = 8192  # bytes: more than a log of one page takes, and less than one of two
_FEW_PAGES = 1000
_COMMITS_A_LOOK = 1000
_SETTINGS = (
    "PRAGMA synchronous = NORMAL",
    "PRAGMA secure_delete = ON",
    "PRAGMA wal_autocheckpoint = 0",
    f"PRAGMA journal_size_limit = {_FULL}",
)


class Locked(Exception):
    """Another connection is writing."""


class SQLiteFile:
    is_private = False

    def __init__(self, path: str, migrations: Sequence[Migration]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._migrations = migrations
        self._db: sqlite3.Connection | None = None
        self._is_open = False
        self._in_use = threading.RLock()
        self._log = _Log(self.path)
        self._commits = 0
        with _files_lock:
            _files.add(self)

    async def open(self) -> None:
        self._is_open = True
        try:
            await self._patiently(False, lambda _: None)
        except BaseException:
            self._is_open = self._db is not None
            raise

    def close(self) -> None:
        self._is_open = False
        self._disconnect()

    async def read(
        self, sql: str, values: Mapping[str, object] | Sequence[object] = ()
    ) -> list[Any]:
        def fetch(db: sqlite3.Connection) -> list[Any]:
            return db.execute(sql, values).fetchall()

        return await self._patiently(False, fetch)

    async def look(self, work: Callable[..., T], *args: object) -> T:
        """Run `work(connection, *args)`, which only reads, without the write lock."""
        return await self._patiently(False, work, *args)

    async def write(self, work: Callable[..., T], *args: object, durable: bool = False) -> T:
        """Run `work(connection, *args)` as one transaction."""
        result = await self._patiently(True, work, *args)
        if durable:
            await self.sync()
        return result

    async def sync(self) -> None:
        """Make every commit so far survive a power cut."""
        try:
            await self._log.sync()
        except OSError as error:
            raise self._unwritable(error) from error

    def write_now(self, work: Callable[..., T], *args: object) -> T:
        """`write`, without syncing. Raises `Locked` in place of waiting."""
        return self._attempt(True, work, args)

    def insert_now(self, sql: str, values: Sequence[object]) -> bool:
        """One statement as its own transaction. False if it added nothing, for any reason."""
        try:
            with self._in_use:
                self._note_commit()
                return self._db is not None and self._db.execute(sql, values).rowcount > 0
        except sqlite3.Error:
            return False

    def pause_since(self, started: float) -> float:
        """How long to wait before trying the lock again. Raises if it has been too long."""
        waited = time.monotonic() - started
        if waited > _LOCK_PATIENCE:
            raise StoreError(
                f"Another process has kept the store {self.path} locked for "
                f"{_LOCK_PATIENCE:.0f} s. End or wake that process, then resume."
            ) from None
        return random.uniform(0, min(0.001 + waited / 4, 0.05))

    async def empty_log(self) -> None:
        """Leave no copy of deleted rows in the write-ahead log, unless a reader holds on to it."""
        for _ in range(20):
            if await off_loop(self._log.empty):
                break
            await asyncio.sleep(0.05)

    def _note_commit(self) -> None:
        self._commits += 1
        if self._commits % _COMMITS_A_LOOK == 0:
            self._log.look_at_size()

    def _connect(self) -> sqlite3.Connection:
        if not self._is_open:
            raise StoreError(f"The store {self.path} is closed. Use it inside `async with`.")
        try:
            create_private(self.path)
            db = sqlite3.connect(
                self.path, timeout=0, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"Cannot open the store {self.path}: {getattr(error, 'strerror', None) or error}. "
                "Check that its folder exists and that you may write to it."
            ) from error
        try:
            self._prepare(db)
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def _disconnect(self) -> None:
        with self._in_use:
            self._log.come_to_rest()
            if self._db is not None:
                self._db.close()
                self._db = None

    async def _patiently(self, writing: bool, work: Callable[..., T], *args: object) -> T:
        started = time.monotonic()
        while True:
            try:
                return self._attempt(writing, work, args)
            except Locked:
                await asyncio.sleep(self.pause_since(started))

    def _attempt(self, writing: bool, work: Callable[..., T], args: Sequence[object]) -> T:
        try:
            with self._in_use:
                db = self._db or self._connect()
                try:
                    if writing:
                        db.execute("BEGIN IMMEDIATE")
                    result = work(db, *args)
                    if writing:
                        db.execute("COMMIT")
                        self._note_commit()
                    return result
                finally:
                    if db.in_transaction:
                        db.rollback()
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _explain(self, error: sqlite3.Error) -> Exception:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return Locked()
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return CorruptJournal(
                f"{self.path} is damaged, or is not a Quarterdeck store ({error}). "
                "Check the path, or restore the file from a backup."
            )
        return self._unwritable(error)

    def _unwritable(self, error: Exception) -> StoreError:
        return StoreError(
            f"Cannot use the store {self.path}: {error}. What it holds is intact. "
            "Free some disk space or fix the file's permissions, then resume."
        )

    def _prepare(self, db: sqlite3.Connection) -> None:
        version = self._version(db)
        db.create_function("casefold", 1, str.casefold, deterministic=True)
        db.execute("PRAGMA journal_mode = WAL")
        for setting in _SETTINGS:
            db.execute(setting)
        if version < len(self._migrations):
            db.execute("BEGIN IMMEDIATE")
            # Read again: another process may have migrated it meanwhile.
            for steps in self._migrations[self._version(db) :]:
                for step in steps:
                    db.execute(step) if isinstance(step, str) else step(db)
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {len(self._migrations)}")
            db.execute("COMMIT")

    def _version(self, db: sqlite3.Connection) -> int:
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise StoreError(
                f"{self.path} is some other program's database. Give the store a file of its own."
            )
        if version > len(self._migrations):
            raise StoreError(
                f"{self.path} has schema version {version}, and this Quarterdeck reads up to "
                f"{len(self._migrations)}. Upgrade Quarterdeck; the file was not changed."
            )
        return int(version)


class InMemory(SQLiteFile):
    """A database that lives as long as this object. Its one connection is all there is of it, so
    that stays open through `close` and through a fork, after which each side has its own copy.
    """

    is_private = True
    _empty = b""

    def __init__(self, migrations: Sequence[Migration]) -> None:
        self.path = Path(":memory:")
        self._migrations = migrations
        self._db = None
        self._in_use = threading.RLock()
        with _files_lock:
            _files.add(self)

    async def sync(self) -> None:
        pass

    async def empty_log(self) -> None:
        pass

    def _note_commit(self) -> None:
        pass

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, db.close).atexit = False
        # Copying an empty store is many times quicker than migrating one. It goes through a
        # second connection, because a database that was deserialized cannot grow past 1 GiB.
        if InMemory._empty:
            with contextlib.closing(sqlite3.connect(":memory:")) as template:
                template.deserialize(InMemory._empty)
                template.backup(db)
        self._prepare(db)
        InMemory._empty = InMemory._empty or db.serialize()
        self._db = db
        return db

    def _disconnect(self) -> None:
        pass


class Untouched(SQLiteFile):
    """A file that is only read. One of an earlier release is upgraded in a temporary copy."""

    is_a_copy = False

    def _connect(self) -> sqlite3.Connection:
        if not self.path.is_file():
            raise StoreError(f"There is no store at {self.path}. Check its URL.")
        # The last connection to close copies the log into the file, unless it is read-only. But a
        # read-only one would leave behind the log that it had to create.
        mode = "ro" if os.path.exists(f"{self.path}-wal") else "rw"
        with contextlib.ExitStack() as opened:
            db = opened.enter_context(_connection_to(f"{self.path.as_uri()}?mode={mode}"))
            db.execute("PRAGMA query_only = ON")
            db.create_function("casefold", 1, str.casefold, deterministic=True)
            self.is_a_copy = self._version(db) < len(self._migrations)
            if self.is_a_copy:
                with contextlib.closing(db) as original:
                    db = opened.enter_context(_connection_to(""))  # SQLite deletes it on closing
                    original.backup(db)
                self._prepare(db)
            opened.pop_all()
        self._db = db
        return db

    async def sync(self) -> None:
        pass

    def _note_commit(self) -> None:
        pass


def _connection_to(address: str) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(
        sqlite3.connect(address, timeout=0, isolation_level=None, check_same_thread=False, uri=True)
    )


class _Log:
    """The slow work on a file's write-ahead log, done on threads: syncs and checkpoints.

    SQLite up to 3.51.2 (but for 3.44.6 and 3.50.7) has what sqlite.org/wal.html calls the WAL-reset
    bug. If a commit starts the log again just as a checkpoint begins on another connection, a later
    checkpoint skips that commit, and the file is corrupt. So every checkpoint here is made under a
    lock that rules that out, in any process. SQLite's automatic ones take none, and are turned off.
    RESTART and TRUNCATE will not do either: when the write lock is busy, they go on without it. The
    checkpoint on closing is safe, since only the file's last connection makes it.
    """

    def __init__(self, database: Path) -> None:
        self._database = database
        self._latest_sync: asyncio.Task[None] | None = None
        self._sync_is_waiting = False
        self._wants_checkpoint = False
        self.checkpointing = threading.Lock()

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

    def look_at_size(self) -> None:
        """A long run may never sync, and must not let the log grow without end."""
        if self._size() > _FULL:
            self._begin_checkpoint()

    def empty(self) -> bool:
        """Whether the log could be cut down to one new page."""
        with self.checkpointing, contextlib.suppress(sqlite3.Error):
            return self._start_again(keeping=0) and self._size() < _ONE_PAGE
        return False

    def come_to_rest(self) -> None:
        """Wait for a checkpoint that has begun, and drop one that has not."""
        with self.checkpointing:
            self._wants_checkpoint = False

    async def _sync_after(self, previous: asyncio.Task[None] | None) -> None:
        if previous is not None:
            await asyncio.wait([previous])
        self._sync_is_waiting = False
        if await off_loop(self._sync) > _FULL:
            self._begin_checkpoint()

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

    def _size(self) -> int:
        try:
            return os.stat(f"{self._database}-wal").st_size
        except OSError:
            return 0

    def _begin_checkpoint(self) -> None:
        if not self._wants_checkpoint:
            self._wants_checkpoint = True
            in_background(self._checkpoint)

    def _checkpoint(self) -> None:
        """One that fails loses nothing, and is tried again after the next sync."""
        with self.checkpointing, contextlib.suppress(sqlite3.Error):
            try:
                if self._wants_checkpoint:
                    self._start_again(keeping=_FULL)
            finally:
                self._wants_checkpoint = False

    def _start_again(self, keeping: int) -> bool:
        """Copy the whole log into the database, and begin a new one in a file of this size."""
        with self._connection() as guard, self._connection() as copier:

            def copy() -> float:
                """Gives the number of pages that are left."""
                is_busy, pages, copied = copier.execute("PRAGMA wal_checkpoint").fetchone()
                return math.inf if is_busy else int(pages - copied)

            # Most is copied beside the writers, while the guard reads. A reader that uses the log
            # keeps it from starting again, and one that does not keeps anything from being copied.
            guard.execute("BEGIN")
            guard.execute("PRAGMA user_version").fetchall()
            left = copy()
            guard.execute("ROLLBACK")
            # Writers wait only for the rest, and not at all if a long reader is in the way.
            if left > _FEW_PAGES:
                return False
            guard.execute("BEGIN IMMEDIATE")
            is_copied = not copy()
            guard.execute("ROLLBACK")
            if is_copied:
                # The first commit of a new log syncs its header, so make that one here.
                guard.execute(f"PRAGMA journal_size_limit = {keeping}")
                guard.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            return is_copied

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        address = f"{self._database.as_uri()}?mode=rw"
        db = sqlite3.connect(address, timeout=0.25, isolation_level=None, uri=True)
        with contextlib.closing(db):
            for setting in _SETTINGS:
                db.execute(setting)
            yield db


# A child would take its parent's locks for its own, and could then lose commits. So connections
# are closed for a fork, and each side connects again when it next needs to.
_files: weakref.WeakSet[SQLiteFile] = weakref.WeakSet()
_files_lock = threading.Lock()
_held_for_fork = contextlib.ExitStack()


def _before_fork() -> None:
    _files_lock.acquire()
    for file in _files:
        _held_for_fork.enter_context(file._in_use)
        if not file.is_private:
            file._disconnect()
            _held_for_fork.enter_context(file._log.checkpointing)


def _after_fork() -> None:
    _held_for_fork.close()
    _files_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
