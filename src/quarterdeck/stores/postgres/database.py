"""One Postgres database: connecting, migrating, and riding out an outage.

Each operation is one statement that commits by itself, so a client that freezes holds no lock.

Connections are pooled here and not by psycopg_pool, whose pool belongs to one event loop, and
reports a refused connection only as a timeout.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import random
import socket
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import psycopg
from psycopg import AsyncConnection
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus

from quarterdeck.core.errors import StoreError, UsageError
from quarterdeck.core.text import one_line
from quarterdeck.stores.threads import off_loop

Migration = Sequence[str | Callable[[AsyncConnection], Awaitable[None]]]

_DEFAULTS = {"connect_timeout": "5", "fallback_application_name": "quarterdeck"}
_MIGRATION_LOCK = 0x5144434B  # "QDCK"
# Lost connection, shutdown, deadlock, too many clients, and a primary that became a standby.
_PASSING = ("08", "57P", "40", "53300", "25006")
_DISK_FULL = "53100"


class Database:
    def __init__(
        self,
        url: str,
        migrations: Sequence[Migration],
        connections: int,
        patience: float,
        timeout: float,
    ) -> None:
        self._settings: dict[str, Any] = {**_DEFAULTS, **_parse(url), "client_encoding": "utf8"}
        host = self._settings.get("host", "localhost")
        name = self._settings.get("dbname", "")
        self.name = f"{host}:{self._settings.get('port', 5432)}/{name}"
        self.may_migrate = True
        self._migrations = migrations
        self._size = connections
        self._patience = patience
        self._timeout = timeout
        self._is_open = False
        self._gave_up_at = -math.inf
        self._idle: dict[int, list[AsyncConnection]] = {}  # by process: a fork must not share them
        self._turns: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None
        weakref.finalize(self, _hang_up, self._idle)

    async def open(self) -> None:
        if self._is_open:
            return
        try:
            async with self._turn():
                connection = await self._connection()
                try:
                    if not self._is_open:
                        await self._migrate(connection)
                    self._is_open = True
                finally:
                    self._put_back(connection)
        except psycopg.Error as error:
            raise StoreError(
                f"Cannot open the Postgres store {self.name}: {_reason(error)}. Check that the "
                "server is up, the database exists, and the role may create and use tables in it."
            ) from None

    def close(self) -> None:
        self._is_open = False
        _hang_up(self._idle)

    async def rows(self, sql: str, values: Mapping[str, object], replan: bool = False) -> list[Any]:
        """Run one statement, and again if the connection is lost, so it must be safe to repeat.

        On a repeat, which may follow a commit whose answer was lost, `%(again)s` is true.
        `replan` is for a query whose best plan depends on its values, such as how rare a team is.
        """
        failed_at: float | None = None
        while True:
            try:
                return await self._attempt(sql, {**values, "again": failed_at is not None}, replan)
            except psycopg.Error as error:
                if not _may_pass(error):
                    raise self._explain(error) from None
                _hang_up(self._idle)  # they most likely went the same way
                now = time.monotonic()
                if failed_at is None:
                    failed_at = now
                elif now - failed_at > self._patience:
                    self._gave_up_at = now
                    raise self._explain(error) from None
                elif 0 <= failed_at - self._gave_up_at < 1:  # clearing up does not wait again
                    raise self._explain(error) from None
                await asyncio.sleep(random.uniform(0, min(0.01 + now - failed_at, 0.5)))

    async def _attempt(self, sql: str, values: Mapping[str, object], replan: bool) -> list[Any]:
        async with self._turn():
            if not self._is_open:
                raise StoreError(f"The store {self.name} is closed. Use it inside `async with`.")
            connection = await self._connection()
            watchdog = asyncio.get_running_loop().call_later(self._timeout, _cut, connection)
            try:
                cursor = await connection.execute(sql, values, prepare=False if replan else None)
                return await cursor.fetchall()
            except psycopg.Error:
                await connection.close()
                raise
            finally:
                watchdog.cancel()
                self._put_back(connection)

    def _turn(self) -> asyncio.Semaphore:
        loop = asyncio.get_running_loop()
        if self._turns is None or self._turns[0] is not loop:
            self._turns = (loop, asyncio.Semaphore(self._size))
        return self._turns[1]

    async def _connection(self) -> AsyncConnection:
        if idle := self._idle.get(os.getpid()):
            return idle.pop()
        connection = await self._connect()
        watchdog = asyncio.get_running_loop().call_later(self._timeout, _cut, connection)
        try:
            # A pooler such as PgBouncer gives a process id of its own making. It may send each
            # statement to another server process, which has not seen what was prepared.
            cursor = await connection.execute("SELECT pg_backend_pid()")
            if await cursor.fetchone() != (connection.info.backend_pid,):
                connection.prepare_threshold = None
        except BaseException:
            connection.pgconn.finish()
            raise
        finally:
            watchdog.cancel()
        return connection

    async def _connect(self) -> AsyncConnection:
        """Left to itself, psycopg would look the host up in the loop's default executor."""
        *others, last = await off_loop(conninfo_attempts, self._settings)
        for address in others:
            with contextlib.suppress(psycopg.OperationalError):
                return await AsyncConnection.connect(make_conninfo("", **address), autocommit=True)
        return await AsyncConnection.connect(make_conninfo("", **last), autocommit=True)

    def _put_back(self, connection: AsyncConnection) -> None:
        if self._is_open and connection.pgconn.transaction_status == TransactionStatus.IDLE:
            self._idle.setdefault(os.getpid(), []).append(connection)
        else:
            connection.pgconn.finish()

    def _explain(self, error: psycopg.Error) -> StoreError:
        if error.sqlstate == _DISK_FULL:
            fix = "Free some disk space on the server"
        else:
            fix = "Bring the server back" if _may_pass(error) else "Fix that"
        return StoreError(
            f"Cannot use the Postgres store {self.name}: {_reason(error)}. "
            f"What it holds is intact. {fix}, then resume."
        )

    async def _migrate(self, connection: AsyncConnection) -> None:
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            raise StoreError(
                f"The database {self.name} has the encoding {encoding}, which cannot hold all "
                "text. Create one with: createdb --encoding UTF8 --template template0 NAME"
            )
        if (version := await self._version(connection)) == len(self._migrations):
            return
        if not self.may_migrate and not version:
            raise StoreError(f"The database {self.name} holds no store. Check its URL.")
        if not self.may_migrate:
            raise StoreError(
                f"{self.name} is the store of an earlier Quarterdeck, and reading it would upgrade "
                "it, so it was left as it is. Use a copy: export it with that release, and "
                "`quarterdeck import` the file into a new SQLite store."
            )
        async with connection.transaction():
            await connection.execute(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
                "SET LOCAL idle_in_transaction_session_timeout = '30s';"
                f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
            )
            # Not IF NOT EXISTS, which needs a right that the owner of a ready-made schema may lack.
            found = await connection.execute("SELECT FROM pg_namespace WHERE nspname='quarterdeck'")
            if not found.rowcount:
                await connection.execute("CREATE SCHEMA quarterdeck")
            # Read again: another process may have migrated it meanwhile.
            for steps in self._migrations[await self._version(connection) :]:
                for step in steps:
                    await (connection.execute(step) if isinstance(step, str) else step(connection))
            update = "UPDATE quarterdeck.schema_version SET version = %s"
            await connection.execute(update, [len(self._migrations)])

    async def _version(self, connection: AsyncConnection) -> int:
        found = await connection.execute(
            "SELECT FROM pg_tables WHERE schemaname = 'quarterdeck' AND tablename='schema_version'"
        )
        if not found.rowcount:
            return 0
        cursor = await connection.execute("SELECT version FROM quarterdeck.schema_version")
        version: int = (await cursor.fetchall())[0][0]
        if version > len(self._migrations):
            raise StoreError(
                f"{self.name} has schema version {version}, and this Quarterdeck reads up to "
                f"{len(self._migrations)}. Upgrade Quarterdeck; the database was not changed."
            )
        return version


def _parse(url: str) -> Mapping[str, Any]:
    """libpq's own errors quote the URL, and it reads part of an unescaped password as the host."""
    with contextlib.suppress(psycopg.Error, ValueError):
        settings = conninfo_to_dict(url)
        host, port, name = (str(settings.get(key, "")) for key in ("host", "port", "dbname"))
        if "@" not in host + name and not port.strip("0123456789,"):
            return settings
    raise UsageError(
        "Bad Postgres URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE. Percent-encode any "
        "@ / % or space in the password, or leave it out and set PGPASSWORD. Options after a ? "
        "must be those of libpq, such as sslmode."
    )


def _may_pass(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_PASSING)


def _reason(error: psycopg.Error) -> str:
    """Without the error's detail, which can quote a stored row."""
    return one_line(error.diag.message_primary or str(error).partition("\n")[0], 300).rstrip(".")


def _cut(connection: AsyncConnection) -> None:
    """Fail the statement in flight. Cancelling it would wait on the silent server again."""
    with (
        contextlib.suppress(OSError, psycopg.Error),
        socket.socket(fileno=socket.dup(connection.fileno())) as line,
    ):
        line.shutdown(socket.SHUT_RDWR)


def _hang_up(idle: dict[int, list[AsyncConnection]]) -> None:
    for connection in idle.pop(os.getpid(), ()):
        connection.pgconn.finish()
