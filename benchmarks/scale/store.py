"""Run a store's queries among a million synthetic runs, and show their work, time and plans.

    python -m benchmarks.scale.store --runs 1000000

One run in 100 is paused on an approval, one in 20 was once, one in 1,000 failed, and the last
1,000 are running or queued. Each has one event. A time is the median of 15 calls, warm.
Exits 1 if a lookup or a list is not served by an index.
"""

import argparse
import asyncio
import re
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from typing import NamedTuple

import psycopg

from quarterdeck.core.results import Pending, Status
from quarterdeck.core.store import ItemRow, Removal, RunQuery
from quarterdeck.stores import open_store
from quarterdeck.stores.rows import RUN_COLUMNS
from tests import services

_DAY = 86400
_CALLS = 15
_FULL_SCAN, _PRUNE = "search that finds nothing", "prune 500 runs"
_USED_IDS = """INSERT INTO quarterdeck.used_ids
    SELECT left(encode(sha256(run_id::bytea), 'hex'), 32)::uuid, false FROM quarterdeck.runs"""


def fill_statements(runs, postgres):
    schema, start = "quarterdeck." * postgres, time.time() - 30 * _DAY
    numbers = f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {runs})"
    running, queued = f"n > {runs - 500}", f"n BETWEEN {runs - 999} AND {runs - 500}"
    at, text = f"{start} + n * {30 * _DAY / runs}", "'Where is my order ' || n || '?'"
    item = ItemRow.of(Pending("p", "approval", "r", "over 100")).data
    event = f"""'step', '0', '[["t"],"t",[]]', {start}, '{{}}' FROM {schema}runs"""
    columns = f"{RUN_COLUMNS}, known_token" + ", folded, seq" * postgres
    return [
        f"""{numbers} INSERT INTO {schema}runs ({columns})
        SELECT 'ticket-' || n, CASE WHEN n % 5003 = 0 THEN 'rare' ELSE 'team-' || (n % 3) END,
            CASE WHEN {running} THEN 'running' WHEN {queued} THEN 'queued'
                WHEN n % 100 = 0 THEN 'paused' WHEN n % 1000 = 1 THEN 'failed' ELSE 'completed' END,
            '', 'caller-' || (n % 200000), 'origin-' || (n % 50), {text}, {at}, {at}, '', 900, NULL,
            CASE WHEN {running} THEN 'holder' END, CASE WHEN {running} THEN 9e9 END,
            CASE WHEN {queued} THEN {at} WHEN n % 100 = 0 THEN 9e9 END, false,
            '', 900, NULL, '', 'here', 0, 1{f", lower({text}), 1" * postgres} FROM s""",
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
        "paused runs": page(status=Status.PAUSED),
        "by a common team": page(team="team-1"),
        "its page from the middle": page(team="team-1", after=middle),
        "by a rare team": page(team="rare"),
        "by a team with no runs": page(team="none"),
        "by team and status": page(team="team-1", status=Status.PAUSED),
        "by origin": page(origin="origin-7"),
        "by caller": page(caller="caller-7"),
        "100 pending items": store.pending,
        "one run's pending items": lambda: store.pending(middle),
        "due runs": lambda: store.due("team-1", 32),
        "cancel requests": lambda: store.cancel_requests("holder"),
        "recent spend": lambda: store.recent_spend("team-1", 100),
        _FULL_SCAN: page(search="no such text"),
        _PRUNE: lambda: store.remove(Removal(age=20 * _DAY), 500),
    }


class Measured(NamedTuple):
    """`work` is pages touched in Postgres, and virtual machine steps in SQLite."""

    work: int
    milliseconds: float
    plan: str


async def timed(query):
    seconds = []
    for _ in range(_CALLS):
        started = time.perf_counter()
        await query()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds) * 1000


async def on_postgres(runs):
    logged = {"min_duration": 0, "analyze": "on", "buffers": "on", "timing": "off"}
    settings = {f"auto_explain.log_{name}": value for name, value in logged.items()}
    settings |= {"shared_preload_libraries": "auto_explain", "shared_buffers": "512MB"}
    found = {}
    with services.Postgres(**settings, jit="off") as server:
        store = open_store(url := server.new_database())
        await store.open()
        with psycopg.connect(url, autocommit=True) as connection:
            for statement in [*fill_statements(runs, True), _USED_IDS, "VACUUM ANALYZE"]:
                connection.execute(statement)
        with (server.folder / "log").open() as log:
            for name, query in queries(store, runs).items():
                log.read()
                median = await timed(query)
                plan = log.read().rpartition("Query Text:")[2]  # the last call's, once prepared
                pages = re.search(r"Buffers: shared(?: hit=(\d+))?(?: read=(\d+))?", plan).groups(0)
                scans = re.findall(r"Seq Scan on \w+|(?<=using )\w+|(?<=Index Scan on )\w+", plan)
                found[name] = Measured(
                    sum(map(int, pages)), median, ", ".join(dict.fromkeys(scans))
                )
        await store.close()
    return found


async def on_sqlite(runs):
    found = {}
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
            seen, steps = [], []
            own.set_trace_callback(seen.append)
            own.set_progress_handler(partial(steps.append, None), 10)
            await query()
            own.set_trace_callback(None)
            own.set_progress_handler(None, 0)
            main_query = next(sql for sql in seen if "FROM freezes" not in sql)
            plan = "; ".join(row[3] for row in own.execute(f"EXPLAIN QUERY PLAN {main_query}"))
            found[name] = Measured(len(steps) * 10, await timed(query), plan)
        await store.close()
    return found


STORES = {"postgres": on_postgres, "sqlite": on_sqlite}


def unindexed(found):
    """The lookups and lists that did over a fifth of the work of reading every run."""
    most = found[_FULL_SCAN].work / 5
    return [name for name in found if name not in (_FULL_SCAN, _PRUNE) and found[name].work > most]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    options, faults = parser.parse_args(), []
    for store in options.stores:
        found = asyncio.run(STORES[store](options.runs))
        for name, (work, milliseconds, plan) in found.items():
            print(f"{store:10}{name:28}{work:12,}{milliseconds:10.2f} ms  {plan}", flush=True)
        faults += [f"{store}: {name}" for name in unindexed(found)]
    sys.exit(f"Not served by an index: {'; '.join(faults)}" if faults else 0)


if __name__ == "__main__":
    main()
