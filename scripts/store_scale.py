"""Time a store's queries among a million synthetic runs, and show how the database plans them.

    python -m scripts.store_scale --runs 1000000

One run in 100 is paused on an approval, one in 20 was once, one in 1,000 failed, and the last
1,000 are running or queued. Each has one event. A time is the median of 15 calls, warm.
"""

import argparse
import asyncio
import re
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing

import psycopg

from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import RunQuery
from quarterdeck.stores import open_store
from quarterdeck.stores.archive import Removal
from quarterdeck.stores.rows import COLUMNS, ItemRow
from tests import services

_DAY = 86400
_USED_IDS = """INSERT INTO quarterdeck.used_ids
    SELECT left(encode(sha256(run_id::bytea), 'hex'), 32)::uuid, false FROM quarterdeck.runs"""


def fill_statements(runs, postgres):
    schema, start = "quarterdeck." * postgres, time.time() - 30 * _DAY
    numbers = f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {runs})"
    running, queued = f"n > {runs - 500}", f"n BETWEEN {runs - 999} AND {runs - 500}"
    at, text = f"{start} + n * {30 * _DAY / runs}", "'Where is my order ' || n || '?'"
    item = ItemRow.of(Pending("p", "approval", "r", "over 100")).data
    event = f"""'step', '0', '[["t"],"t",[]]', {start}, '{{}}' FROM {schema}runs"""
    return [
        f"""{numbers} INSERT INTO {schema}runs ({COLUMNS}{", folded, seq" * postgres})
        SELECT 'ticket-' || n, CASE WHEN n % 5003 = 0 THEN 'rare' ELSE 'team-' || (n % 3) END,
            CASE WHEN {running} THEN 'running' WHEN {queued} THEN 'queued'
                WHEN n % 100 = 0 THEN 'paused' WHEN n % 1000 = 1 THEN 'failed' ELSE 'completed' END,
            '', 'caller-' || (n % 200000), 'origin-' || (n % 50), {text}, {at}, {at}, '', 900, NULL,
            CASE WHEN {running} THEN 'holder' END, CASE WHEN {running} THEN 9e9 END,
            CASE WHEN {queued} THEN {at} WHEN n % 100 = 0 THEN 9e9 END, false
            {f", lower({text}), 1" * postgres} FROM s""",
        "INSERT INTO quarterdeck.events (run, seq, kind, key, who, time, data)"
        f" SELECT id, 1, {event}"
        if postgres
        else f"INSERT INTO events SELECT (id << 32) + 1, {event}",
        f"""INSERT INTO {schema}items ({"run" if postgres else "run_id"}, item_id, state, data)
        SELECT {"id" if postgres else "run_id"}, 'p' || id,
            CASE status WHEN 'paused' THEN 'open' ELSE 'decided' END, '{item}'
        FROM {schema}runs WHERE id % 20 = 0""",
    ]


def queries(store, runs):
    middle = f"ticket-{runs // 2}"

    def page(**filters):
        return lambda: store.runs(RunQuery(**filters))

    return {
        "one run": lambda: store.run(middle),
        "its events": lambda: store.events(middle),
        "newest 50 runs": page(),
        "a page from the middle": page(after=middle),
        "by a common status": page(status=Status.COMPLETED),
        "by a rare status": page(status=Status.FAILED),
        "by a rare team": page(team="rare"),
        "by team and status": page(team="team-1", status=Status.PAUSED),
        "by origin": page(origin="origin-7"),
        "by caller": page(caller="caller-7"),
        "100 pending items": store.pending,
        "one run's pending items": lambda: store.pending(middle),
        "due runs": lambda: store.due("team-1", 32),
        "cancel requests": lambda: store.cancel_requests("holder"),
        "recent spend": lambda: store.recent_spend("team-1", 100),
        "search that finds nothing": page(search="no such text"),
        "prune 500 runs": lambda: store.remove(Removal(age=20 * _DAY), 500),
    }


async def timed(query):
    seconds = []
    for _ in range(15):
        started = time.perf_counter()
        await query()
        seconds.append(time.perf_counter() - started)
    return f"{statistics.median(seconds) * 1000:8.2f} ms"


async def on_postgres(runs):
    explained = {"shared_preload_libraries": "auto_explain", "auto_explain.log_min_duration": 0}
    with services.Postgres(**explained, jit="off", shared_buffers="512MB") as server:
        store = open_store(url := server.new_database())
        await store.open()
        with psycopg.connect(url, autocommit=True) as connection:
            for statement in [*fill_statements(runs, True), _USED_IDS, "VACUUM ANALYZE"]:
                connection.execute(statement)
        with (server.folder / "log").open() as log:
            for name, query in queries(store, runs).items():
                log.read()
                median = await timed(query)
                scans = re.findall(
                    r"Seq Scan on \w+|(?<=using )\w+|(?<=Index Scan on )\w+", log.read()
                )
                print(f"postgres  {name:28}{median}  {', '.join(dict.fromkeys(scans))}", flush=True)
        await store.close()


async def on_sqlite(runs):
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(f"sqlite:///{folder}/runs.db")
        await store.open()
        with closing(sqlite3.connect(f"{folder}/runs.db")) as connection:
            connection.execute("PRAGMA cache_size = -500000")
            for statement in fill_statements(runs, False):
                connection.execute(statement)
            connection.commit()
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        own = store._file._db  # the plans are those of the store's own connection
        for name, query in queries(store, runs).items():
            seen = []
            own.set_trace_callback(seen.append)
            await query()
            own.set_trace_callback(None)
            plan = "; ".join(row[3] for row in own.execute(f"EXPLAIN QUERY PLAN {seen[0]}"))
            print(f"sqlite    {name:28}{await timed(query)}  {plan}", flush=True)
        await store.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--stores", nargs="+", default=["postgres", "sqlite"])
    options = parser.parse_args()
    for store in options.stores:
        asyncio.run({"postgres": on_postgres, "sqlite": on_sqlite}[store](options.runs))


if __name__ == "__main__":
    main()
