"""A SQLite store's write-ahead log."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

import quarterdeck as qd
from tests.stores.samples import entry, held, numbers


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
async def store(path):
    async with qd.Runtime(f"sqlite:///{path}") as runtime:
        yield runtime.store


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def test_sqlite_never_checkpoints_by_itself(store, path):
    await store.append(await held(store), [entry("x" * 70_000_000)], durable=False)
    assert path.stat().st_size < 1_000_000


async def test_a_run_that_never_syncs_does_not_grow_the_log_without_end(store, path):
    lease = await held(store)
    for _ in range(1100):
        store.append_now(lease, [entry("x" * 5000)])
    await until(lambda: path.stat().st_size > 4_000_000)
    assert len(await numbers(store)) == 1101


async def test_no_checkpoint_begins_while_the_log_could_start_again(store, path, monkeypatch):
    """That is the race of SQLite's WAL-reset bug. The log's header counts its new starts."""
    connect, restarted = sqlite3.connect, []

    def starts():
        with open(f"{path}-wal", "rb") as log:
            return log.read(24)[12:]

    def race(statement):
        if "wal_checkpoint" not in statement:
            return
        before = starts()
        with closing(connect(path, timeout=0, isolation_level=None)) as other:
            try:
                other.execute("PRAGMA wal_checkpoint")
                other.execute("INSERT INTO tombstones VALUES (hex(randomblob(16)))")
            except sqlite3.OperationalError as error:
                assert "locked" in str(error)
        restarted.append(starts() != before)

    def traced(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(race)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    await store.append(await held(store), [entry("x" * 5_000_000)], durable=True)
    await until(lambda: len(restarted) == 2)
    assert restarted == [False, False]
