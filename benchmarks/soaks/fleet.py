"""Run tickets on real `quarterdeck worker` processes, Temporal and Postgres.

    python -m benchmarks.soaks.fleet chaos --runs 2000
    python -m benchmarks.soaks.fleet throughput --runs 300 --delay 0.5 --concurrency 16

`chaos` kills workers and crashes Postgres along the way, then audits the outside ledger. Half of
its runs and decisions are never signalled, as if their process had died just before. One ticket
in four needs a person. Its kills seldom land inside a write, so it tests the handing on of runs,
and `kill.py` tests the writes.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import quarterdeck as qd
from benchmarks import stored
from benchmarks.soaks import desk
from quarterdeck.integrations.temporal import TemporalClient
from tests import services

TEAM = desk.supervisor
_IN_FLIGHT = 120
_STALL_SECONDS = 90


class Fleet:
    """Worker processes, which are killed on leaving the `with` block."""

    def __init__(self, url, address, folder, flags=(), **env):
        self.ledger, self.folder = desk.Ledger(folder / "ledger"), folder
        self.command = [
            sys.executable,
            "-m",
            "quarterdeck",
            "worker",
            "benchmarks.soaks.desk:supervisor",
        ]
        self.command += ["--temporal", address, *map(str, flags)]
        self.env = {
            name: v for name, v in os.environ.items() if not name.startswith("QUARTERDECK_")
        }
        self.env |= {"QUARTERDECK_STORE": url, "SOAK_LEDGER": str(self.ledger.path), **env}
        self.workers, self.started = [], 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()
            worker.wait()

    async def add(self):
        self.started += 1
        log = self.folder / f"worker-{self.started}.log"
        with log.open("w") as output:
            root = Path(__file__).parents[2]
            worker = subprocess.Popen(self.command, env=self.env, cwd=root, stderr=output)
        self.workers.append(worker)
        while "Working for" not in log.read_text():
            if worker.poll() is not None:
                self.workers.remove(worker)
                raise RuntimeError(f"A worker did not start:\n{log.read_text()}")
            await asyncio.sleep(0.05)
        return worker

    async def end(self, worker, how):
        worker.send_signal(how)
        code = await asyncio.to_thread(worker.wait)
        self.workers.remove(worker)
        return code


async def _completed(runtime):
    return len(await runtime.runs(status="completed", limit=10**6))


async def _submit(client, run_ids, progress, rng):
    for number, run_id in enumerate(run_ids):
        while number - progress["completed"] >= _IN_FLIGHT:
            await asyncio.sleep(0.1)
        submit = rng.choice([client.submit, client.runtime.submit])
        await submit(TEAM, desk.TICKET, run_id=run_id, caller=desk.customer_of(run_id))


async def _decide_forever(client, ledger, rng):
    while True:
        for item in await client.runtime.pending():
            with suppress(qd.errors.AlreadyDecided):
                await desk.decide(client.runtime, ledger, item)
            if rng.random() < 0.5:
                await client.wake(TEAM.name, item.run_id)
        await asyncio.sleep(0.2)


async def _disturb(fleet, postgres, blows, runs, progress, rng):
    for number, blow in enumerate(blows):
        while progress["completed"] < runs * number / (len(blows) + 1):
            await asyncio.sleep(0.1)
        # Wait for a write to begin, so that the blow lands on work in flight.
        size, patience = fleet.ledger.path.stat().st_size, time.monotonic() + 10
        while fleet.ledger.path.stat().st_size == size and time.monotonic() < patience:
            await asyncio.sleep(0.002)
        if blow == "postgres_crashes":
            await asyncio.to_thread(postgres.stop)
            await asyncio.to_thread(postgres.start)
        else:
            how = signal.SIGKILL if blow == "workers_killed" else signal.SIGTERM
            code = await fleet.end(rng.choice(fleet.workers), how)
            if how == signal.SIGTERM and code != 0:
                raise RuntimeError(f"A worker ended with {code} after SIGTERM.")
            await fleet.add()
        progress[blow] += 1


async def chaos(postgres, address, folder, runs, workers=3, kills=12, drains=3, crashes=2, seed=1):
    rng, url, progress = random.Random(seed), postgres.new_database(), Counter()
    blows = ["workers_killed"] * kills + ["workers_drained"] * drains
    blows += ["postgres_crashes"] * crashes
    rng.shuffle(blows)
    run_ids = [f"chaos-{n}{'-plain' if n % 4 else ''}" for n in range(runs)]
    async with qd.Runtime(url, lease=5) as runtime, TemporalClient(runtime, address) as client:
        with Fleet(url, address, folder, ["--lease", 5], SOAK_DELAY="0.01") as fleet:
            await asyncio.gather(*(fleet.add() for _ in range(workers)))
            started = moved = time.monotonic()
            async with asyncio.TaskGroup() as group:
                people = [
                    group.create_task(_submit(client, run_ids, progress, rng)),
                    group.create_task(_decide_forever(client, fleet.ledger, rng)),
                ]
                group.create_task(_disturb(fleet, postgres, blows, runs, progress, rng))
                while progress["completed"] < runs and time.monotonic() < moved + _STALL_SECONDS:
                    await asyncio.sleep(0.5)
                    if (completed := await _completed(runtime)) > progress["completed"]:
                        progress["completed"], moved = completed, time.monotonic()
                progress["completed"] = runs
                for task in people:
                    task.cancel()
        statuses = await desk.statuses_of(runtime, run_ids)
    resolved = Counter(line["happened"] for line in fleet.ledger.lines('"resolved"'))
    return {
        "runs": runs,
        **progress,
        "completed": sum(status == "completed" for status in statuses.values()),
        "seconds": round(moved - started, 1),
        "doubts_resolved": {"happened": resolved[True], "not_happened": resolved[False]},
        "faults": desk.audit(fleet.ledger, statuses),
    }


async def throughput(postgres, address, folder, runs, workers, delay, concurrency):
    """From the first submission to the last ending, for a ticket that needs no person."""
    url, turns = postgres.new_database(), asyncio.Semaphore(8)
    run_ids = [f"speed-{workers}-{number}-plain" for number in range(runs)]
    script = {"SOAK_DELAY": str(delay)}

    async def submit(run_id):
        async with turns:
            await client.submit(TEAM, desk.TICKET, run_id=run_id, caller=desk.customer_of(run_id))

    async with qd.Runtime(url) as runtime, TemporalClient(runtime, address) as client:
        with Fleet(url, address, folder, ["--concurrency", concurrency], **script) as fleet:
            await asyncio.gather(*(fleet.add() for _ in range(workers)))
            started = time.time()
            await asyncio.gather(*map(submit, run_ids))
            for run_id in run_ids:
                await client.wait(TEAM, run_id)
            await asyncio.gather(*(fleet.end(w, signal.SIGTERM) for w in list(fleet.workers)))
        seconds = max(run.updated_at for run in await runtime.runs(limit=runs)) - started
        faults = desk.audit(fleet.ledger, await desk.statuses_of(runtime, run_ids))
    speed = {"runs_a_second": round(runs / seconds, 1), "load": round(os.getloadavg()[0], 1)}
    return {"workers": workers, "runs": runs, **speed, "faults": faults}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("mode", choices=["chaos", "throughput"])
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--delay", type=float, default=0, help="seconds that a model call takes")
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--save", action="store_true", help="store the result of chaos")
    options, faults = parser.parse_args(), []
    with services.Postgres(fsync="on") as postgres, services.Temporal() as temporal:
        for workers in [3] if options.mode == "chaos" else [1, 2, 3]:
            with tempfile.TemporaryDirectory() as folder:
                given = (postgres, temporal.address, Path(folder), options.runs, workers)
                if options.mode == "chaos":
                    report = asyncio.run(chaos(*given, seed=options.seed))
                    if options.save:
                        stored.save("fleet", report)
                else:
                    report = asyncio.run(throughput(*given, options.delay, options.concurrency))
            print(json.dumps(report), flush=True)
            faults += report["faults"]
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
