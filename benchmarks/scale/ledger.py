"""Compare the cost of a write and of a page of the ledger in a small store and a large one.

    python -m benchmarks.scale.ledger --sizes 10000 1000000

The writes are synthetic and spread over 30 days. All have one subject, and count against one
allowance. One in 100 is of a rare tool, one in 20 was approved, and each of 100 customers has the
same share. Work is SQLite's virtual machine steps, or the pages that Postgres touches. A time is
the median of 41 calls, made on each store in turn. Exits 1 if any work in the large store is over
twice that in the small one.
"""

import argparse
import asyncio
import contextlib
import sqlite3
import statistics
import sys
import tempfile
import time
import uuid
from decimal import Decimal
from functools import partial

import psycopg

from quarterdeck.core.callers import wanted_fields
from quarterdeck.core.store import Appended, WriteQuery
from quarterdeck.stores import open_store
from quarterdeck.stores.rows import mark_keys, wanted_tags
from quarterdeck.stores.upgrades import FIRST_WRITE_COLUMNS
from quarterdeck.tools.allowances import Claim
from tests import services
from tests.stores.samples import for_caller, intent, result

_SPAN, _CALLS, _CUSTOMERS = 30 * 86400, 41, 100
_CALLER = {"shop": "north", "id": 7}


def fill_statements(writes, schema):
    start, [shop, customer] = time.time() - _SPAN, wanted_fields(_CALLER)
    [approver] = wanted_tags(WriteQuery(approved_by="maria"))
    [hot] = mark_keys(["hot"], [])
    key = "md5(n::text)" if schema else "lower(hex(randomblob(16)))"
    tag = f"INSERT INTO {schema}write_tags SELECT {{}}, time, id FROM {schema}writes".format
    return [
        f"""WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {writes})
        INSERT INTO {schema}writes ({", ".join(FIRST_WRITE_COLUMNS)})
        SELECT CASE n WHEN {writes // 4} THEN 'earlier' ELSE {key} END,
            {start} + n * {_SPAN / writes},
            CASE WHEN n % 100 = 1 THEN 'rare' ELSE 'refund' END, 'ok', NULL,
            CASE WHEN n % 20 = 0 THEN '["maria"]' ELSE '[]' END, 'team', 'run-' || n, '0.1', '',
            '{{"shop":"north","id":' || (n % {_CUSTOMERS}) || '}}', '{{"amount":1}}', '"paid"'
        FROM s""",
        tag(f"'{shop}'"),
        tag(f"CASE id % {_CUSTOMERS} WHEN 7 THEN '{customer}' ELSE 'c' || (id % {_CUSTOMERS}) END"),
        tag(f"'{approver}'") + " WHERE id % 20 = 0",
        f"INSERT INTO {schema}write_marks SELECT '{hot}', time, id FROM {schema}writes",
        f"INSERT INTO {schema}reservations SELECT key, 'all', time, '1', true FROM {schema}writes",
        f"INSERT INTO {schema}allowances VALUES ('all', '{writes}', 0)",
    ]


async def operations(store):
    lease = await for_caller(store, "r", _CALLER)

    async def reserve():
        claim = Claim("all", Decimal("0.01"), Decimal(10**9), per=_SPAN / 2)
        assert isinstance(await store.intend(lease, [intent(str(uuid.uuid4()))], [claim]), Appended)

    async def precedents():
        assert len((await store.precedents("r", ["hot"], ["t"], ["hot"], 0)).writes) == 50

    async def write_in_turn():
        key = str(uuid.uuid4())
        assert await store.take_turn(lease, ["t"], 60) is None
        assert not (await store.precedents("other", ["hot"], ["t"], ["hot"], time.time())).writes
        opening = intent(key, subjects=["hot"], turns=["t"])
        assert isinstance(await store.intend(lease, [opening._replace(key=key)], []), Appended)
        await store.append(lease, [result()._replace(key=key)], durable=False)
        await store.end_turn(lease, ["t"])

    def page(**filters):
        async def read():
            assert len(await store.writes(WriteQuery(limit=50, **filters))) == 50

        return read

    await store.used(
        [Claim("all", Decimal(0), Decimal(0), per=_SPAN / 2)]
    )  # as live use would have
    return {
        "the newest page": page(newest_first=True),
        "a later page": page(after="earlier"),
        "by date": page(since=time.time() - _SPAN / 2),
        "by a rare tool": page(tool="rare"),
        "by approver": page(approved_by="maria"),
        "by customer": page(fields=wanted_fields({"id": 7})),
        "by shop and customer": page(fields=wanted_fields(_CALLER)),
        "a reservation": reserve,
        "a hot subject's writes": precedents,
        "a write in its turn": write_in_turn,
    }


@contextlib.asynccontextmanager
async def on_sqlite(writes, _server):
    async def work_of(operation):
        steps = []
        store._file._db.set_progress_handler(partial(steps.append, None), 10)
        await operation()
        store._file._db.set_progress_handler(None, 0)
        return len(steps) * 10

    with tempfile.TemporaryDirectory() as folder:
        store = open_store(f"sqlite:///{folder}/runs.db")
        await store.open()
        with contextlib.closing(sqlite3.connect(f"{folder}/runs.db")) as connection:
            connection.execute("PRAGMA cache_size = -500000")
            for statement in fill_statements(writes, ""):
                connection.execute(statement)
                connection.commit()
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        yield await operations(store), work_of
        await store.close()


@contextlib.asynccontextmanager
async def on_postgres(writes, server):
    async def work_of(operation):
        connection.execute("SELECT pg_stat_statements_reset()")
        await operation()
        pages = "SELECT sum(shared_blks_hit + shared_blks_read) FROM pg_stat_statements"
        return int(connection.execute(f"{pages} WHERE query LIKE '%quarterdeck%'").fetchone()[0])

    store = open_store(url := server.new_database())
    await store.open()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE EXTENSION pg_stat_statements")
        connection.execute("SET session_replication_role = replica")  # the total is set at once
        for statement in [*fill_statements(writes, "quarterdeck."), "VACUUM ANALYZE"]:
            connection.execute(statement)
        yield await operations(store), work_of
    await store.close()


async def compare(kind, sizes, calls=_CALLS):
    """For each operation, its work and its milliseconds at each size."""
    async with contextlib.AsyncExitStack() as stack:
        server, filled = None, on_sqlite
        if kind == "postgres":
            settings = {"shared_preload_libraries": "pg_stat_statements", "shared_buffers": "512MB"}
            server, filled = stack.enter_context(services.Postgres(**settings)), on_postgres
        stores = [await stack.enter_async_context(filled(size, server)) for size in sizes]
        found = {}
        for name in stores[0][0]:
            seconds = [[] for _ in stores]
            for _ in range(calls):
                for (its, _), taken in zip(stores, seconds, strict=True):
                    started = time.perf_counter()
                    await its[name]()
                    taken.append(time.perf_counter() - started)
            work = [
                statistics.median([await of(its[name]) for _ in range(3)]) for its, of in stores
            ]
            found[name] = work, [statistics.median(taken) * 1000 for taken in seconds]
        return found


def growing(found):
    return [name for name, (work, _) in found.items() if work[-1] > 2 * work[0]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 1_000_000])
    parser.add_argument("--stores", nargs="+", default=["sqlite", "postgres"])
    options, faults = parser.parse_args(), []
    for kind in options.stores:
        found = asyncio.run(compare(kind, options.sizes))
        for name, (work, ms) in found.items():
            print(
                f"{kind:10}{name:24}{work[0]:9,}{work[1]:9,}{ms[0]:8.2f}{ms[1]:8.2f} ms", flush=True
            )
        faults += [f"{kind}: {name}" for name in growing(found)]
    sys.exit(f"Grows with the ledger: {'; '.join(faults)}" if faults else 0)


if __name__ == "__main__":
    main()
