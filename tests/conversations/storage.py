"""The stores that conversations are played on, and the clock that they all read.

A crash is a snapshot. It is taken at the moment of death, and put back once the dead process has
been closed, so the next process finds what `kill -9` would have left.
"""

import contextlib
import itertools
import os
import sqlite3
import tempfile
import time
from pathlib import Path
from unittest import mock

import psycopg

from tests import services

KINDS = ("sqlite", "postgres", "memory")


@contextlib.contextmanager
def open_storage(kind):
    in_ram = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=in_ram) as folder:
        storage = {"sqlite": Sqlite, "postgres": Postgres, "memory": Memory}[kind](Path(folder))
        real_time = time.time
        with (
            mock.patch("time.time", lambda: real_time() + storage.seconds_ahead),
            contextlib.closing(storage),
        ):
            yield storage


class Storage:
    """`url` names the store. Call `empty` and `restore` only while no runtime has it open."""

    outlives_its_process = True

    def __init__(self, folder):
        self.folder = folder
        self.seconds_ahead = 0

    def set_clock(self, seconds_ahead):
        self.seconds_ahead = seconds_ahead

    def close(self):
        pass


class Memory(Storage):
    outlives_its_process = False
    url = "memory://"

    def empty(self):
        """Each runtime has a store of its own."""


class Sqlite(Storage):
    def __init__(self, folder):
        super().__init__(folder)
        self._paths = (folder / f"{number}.db" for number in itertools.count())
        self._path = next(self._paths)

    @property
    def url(self):
        return f"sqlite:///{self._path}"

    def empty(self):
        self.restore(next(self._paths))

    def snapshot(self):
        path = next(self._paths)
        with (
            contextlib.closing(sqlite3.connect(self._path)) as source,
            contextlib.closing(sqlite3.connect(path)) as copy,
        ):
            source.backup(copy)
        return path

    def restore(self, snapshot):
        for old in self.folder.glob(f"{self._path.name}*"):
            old.unlink()
        self._path = snapshot


# The database's own clock judges expiry and leases. A schema that is searched before `pg_catalog`
# hides its functions behind ones that run as far ahead as `time.time` does.
_POSTGRES_CLOCKS = ("now", "clock_timestamp", "statement_timestamp", "transaction_timestamp")
_FUNCTION = """
CREATE FUNCTION clock.{name}() RETURNS timestamptz LANGUAGE sql STABLE AS
    'SELECT pg_catalog.{name}() + make_interval(secs => seconds) FROM clock.ahead'
"""


class Postgres(Storage):
    def __init__(self, folder):
        super().__init__(folder)
        self.url = services.postgres_url()
        self._db = psycopg.connect(self.url, autocommit=True)
        self._db.execute("CREATE SCHEMA clock CREATE TABLE ahead (seconds float8)")
        self._db.execute("INSERT INTO clock.ahead VALUES (0)")
        for name in _POSTGRES_CLOCKS:
            self._db.execute(_FUNCTION.format(name=name))
        database = self._db.info.dbname
        self._db.execute(f"ALTER DATABASE {database} SET search_path = clock, pg_catalog, public")
        # Foreign keys are then not checked, so tables can be put back in any order.
        self._db.execute("SET session_replication_role = replica")

    def set_clock(self, seconds_ahead):
        super().set_clock(seconds_ahead)
        self._db.execute("UPDATE clock.ahead SET seconds = %s", [seconds_ahead])

    def empty(self):
        self._db.execute("DROP SCHEMA IF EXISTS quarterdeck CASCADE")

    def snapshot(self):
        rows = {}
        with self._db.transaction(), self._db.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            cursor.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'quarterdeck'")
            for (table,) in cursor.fetchall():
                with cursor.copy(f"COPY quarterdeck.{table} TO STDOUT") as copy:
                    rows[table] = b"".join(copy)
        return rows

    def restore(self, snapshot):
        with self._db.transaction(), self._db.cursor() as cursor:
            for table, rows in snapshot.items():
                cursor.execute(f"DELETE FROM quarterdeck.{table}")
                with cursor.copy(f"COPY quarterdeck.{table} FROM STDIN") as copy:
                    copy.write(rows)

    def close(self):
        self._db.close()
