"""Commits that concurrent runs share.

Most of a small transaction's cost is its commit. So while several runs are writing, the changes
that they ask for in one turn of the event loop are made together at the start of the next. No
transaction stays open while other code runs, and no one hears of a change before it is committed.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple, TypeVar

from quarterdeck.core.errors import StoreError
from quarterdeck.stores.sqlite.file import Locked, SQLiteFile

T = TypeVar("T")

_MOST_CHANGES = 256  # in one transaction, so that other processes wait only milliseconds


class _Change(NamedTuple):
    work: Callable[..., Any]
    args: Sequence[object]
    outcome: asyncio.Future[Any]


class SharedCommits:
    def __init__(self, file: SQLiteFile) -> None:
        self._file = file
        self._last_run: str | None = None
        self._group: _Group | None = None

    def writes_alone(self, run_id: str) -> bool:
        """Note that this run writes. If it also wrote last, there is likely no one to wait for."""
        last = self._last_run
        self._last_run = run_id
        return last is None or last == run_id or self._file.is_private

    def forget(self, run_id: str) -> None:
        """This run has left, so the next to write has no need to wait for it."""
        if self._last_run == run_id:
            self._last_run = None

    def submit(self, run_id: str, work: Callable[..., T], *args: object) -> asyncio.Future[T]:
        """`join`, but a run that writes alone has its own commit at once."""
        if self.writes_alone(run_id):
            change = _Change(work, args, asyncio.get_running_loop().create_future())
            if not _commit(self._file, [change]):
                return change.outcome
        return self.join(work, *args)

    def join(self, work: Callable[..., T], *args: object) -> asyncio.Future[T]:
        """Run `work(connection, *args)`, all or nothing, in the next shared commit.

        It may be rolled back and run again. Cancelling the future withdraws the change.
        """
        loop = asyncio.get_running_loop()
        group = self._group
        if group is None or group.loop is not loop or not group.changes:
            group = self._group = _Group(self._file, loop)
        group.add(change := _Change(work, args, loop.create_future()))
        return change.outcome

    async def write(
        self, run_id: str, work: Callable[..., T], *args: object, durable: bool = True
    ) -> T:
        """`submit`, for a change that must be made even if its caller is cancelled."""
        result = await asyncio.shield(self.submit(run_id, work, *args))
        if durable:
            await self._file.sync()
        return result

    def flush(self) -> None:
        """Make now what this loop's runs have asked for, unless the file is locked."""
        if (group := self._group) and group.loop is asyncio.get_running_loop():
            group.commit()


class _Group:
    """The changes that wait on one event loop. Only that loop's thread touches them."""

    def __init__(self, file: SQLiteFile, loop: asyncio.AbstractEventLoop) -> None:
        self._file = file
        self.loop = loop
        self.changes: list[_Change] = []
        self._began = time.monotonic()
        loop.call_soon(self._keep_trying)

    def add(self, change: _Change) -> None:
        self.changes.append(change)
        if len(self.changes) == _MOST_CHANGES:
            self.commit()

    def commit(self) -> None:
        """Commit the first of the changes, or keep them if the file is locked."""
        wanted = [each for each in self.changes[:_MOST_CHANGES] if not each.outcome.done()]
        try:
            self.changes[:_MOST_CHANGES] = _commit(self._file, wanted)
        except BaseException:  # Ctrl-C, which may have come before the commit or after it
            self._fail(StoreError(f"A commit to {self._file.path} was interrupted. Resume."))
            raise

    def _keep_trying(self) -> None:
        waiting = len(self.changes)
        self.commit()
        if len(self.changes) < waiting:
            self._began = time.monotonic()
        if self.changes:
            try:
                self.loop.call_later(self._file.pause_since(self._began), self._keep_trying)
            except StoreError as error:
                self._fail(error)

    def _fail(self, error: StoreError) -> None:
        while self.changes:
            if not (outcome := self.changes.pop().outcome).done():
                outcome.set_exception(StoreError(*error.args))


def _commit(file: SQLiteFile, changes: Sequence[_Change]) -> Sequence[_Change]:
    """Give each change its outcome. Returns those that have none, since the file was locked."""
    if not changes:
        return ()
    try:
        results = file.write_now(_make_all, changes)
    except Locked:
        return changes
    except Exception as error:
        if len(changes) > 1:  # All were rolled back. In halves, only those at fault fail.
            half = len(changes) // 2
            return [*_commit(file, changes[:half]), *_commit(file, changes[half:])]
        changes[0].outcome.set_exception(error)
    else:
        for change, result in zip(changes, results, strict=True):
            change.outcome.set_result(result)
    return ()


def _make_all(db: Connection, changes: Sequence[_Change]) -> list[object]:
    return [change.work(db, *change.args) for change in changes]
