"""What a ticket costs to store, on the support desk with the demo's recorded model replies.

    python -m benchmarks.scale.capacity --runs 400

Each ticket is submitted and then resumed, as on a fleet. One in four waits for an approval.
"""

import argparse
import asyncio
import itertools
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import psycopg

import quarterdeck as qd
from quarterdeck.suites.support import Shop, replay, supervisor
from tests import services

_SYNCED = {"create", "acquire", "release", "intend", "change_item"}


class Counting:
    """A store that counts its commits."""

    def __init__(self, store, counts):
        self._store, self._counts = store, counts

    def __getattr__(self, name):
        def counted(*args, **options):
            if name in _SYNCED or name == "append":
                self._counts["commits"] += 1
                self._counts["synced_commits"] += name in _SYNCED or args[2]
            return getattr(self._store, name)(*args, **options)

        return counted


async def tickets(url, runs):
    counts = Counter()
    async with qd.Runtime(url) as owner:
        store = Counting(owner.store, counts)
        for number, name in zip(range(runs), itertools.cycle(replay.TICKETS)):
            (email, text), run_id = replay.TICKETS[name], f"ticket-{number}-{name}"
            runtime = qd.Runtime(store, model=replay.model, deps=Shop.sample())
            caller = {"email": email, "shop": number}  # or it would repeat another ticket's refund
            await runtime.submit(supervisor, text, caller=caller, run_id=run_id)
            while (result := await runtime.resume(supervisor, run_id)).pending:
                await runtime.approve(result.pending[0].id, by="operator")
            if result.status != "completed":
                raise SystemExit(f"{run_id} is {result.status}: {result.reason}")
            counts["model_calls"] += result.usage.model_calls
    return counts


def on_postgres(runs):
    with services.Postgres(fsync="on") as server:
        url = server.new_database()
        asyncio.run(tickets(url, 0))

        def measure():
            with psycopg.connect(url) as connection:
                rows = " + ".join(
                    f"(SELECT count(*) FROM quarterdeck.{table})"
                    for table in ("runs", "used_ids", "events", "items")
                )
                found = connection.execute(
                    f"SELECT {rows}, sum(pg_total_relation_size(relid)),"
                    " pg_current_wal_insert_lsn() - '0/0' FROM pg_stat_user_tables"
                ).fetchone()
            return Counter(dict(zip(("rows", "bytes", "wal_bytes"), map(int, found), strict=True)))

        before, cpu = measure(), time.process_time()
        counts = asyncio.run(tickets(url, runs))
        counts["client_cpu_ms"] = (time.process_time() - cpu) * 1000
        return counts + (measure() - before)


def on_sqlite(runs):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(tickets(f"sqlite:///{folder}/runs.db", runs))
        return {"bytes": Path(folder, "runs.db").stat().st_size}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    for store, measure in (("postgres", on_postgres), ("sqlite", on_sqlite)):
        each = {name: round(total / runs, 1) for name, total in measure(runs).items()}
        print(json.dumps({"store": store, "a_run": each}))


if __name__ == "__main__":
    main()
