"""Kill runs with SIGKILL at random moments, finish them, and audit the outside ledger.

    python -m benchmarks.soaks.kill --kills 1000

Each life of a run is a fork of this process, which also plays the person who decides. It ticks
at every stored event and ledger line. It is killed up to 3 ms after a tick chosen at random.
The kills are shared evenly among the stores and the topologies of `desk.py`. The person approves,
rejects, and resolves each write in doubt by looking in the ledger. Counts vary with timing.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import quarterdeck as qd
import quarterdeck.stores.postgres.store  # loaded once, not by every fork
import quarterdeck.stores.sqlite.store
from benchmarks import stored
from benchmarks.soaks import desk
from tests import services

_MOST_KILLS_A_RUN = 4


class _TickingLedger(desk.Ledger):
    def __init__(self, path, tick):
        super().__init__(path)
        self.tick = tick

    def add(self, what, run_id, **details):
        super().add(what, run_id, **details)
        self.tick(what)


async def see_through(url, team, run_id, ledger, careless):
    observers = [lambda event: ledger.tick(event.kind)]
    caller = desk.customer_of(run_id)
    ledger.tick("starting")
    async with qd.Runtime(url, model=desk.scripted(), deps=ledger, observers=observers) as runtime:
        for _ in range(10):
            result = await runtime.run(team, desk.TICKET, run_id=run_id, caller=caller)
            if not result.pending:
                return
            for item in result.pending:
                await desk.decide(runtime, ledger, item, careless)


def live(url, team, run_id, ledger_path, careless, kill_at=None, delay=0.0):
    """One life of a run. Gives its ticks, and whether SIGKILL ended it."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            ledger = _TickingLedger(
                ledger_path, lambda what: os.write(writer, f"{what}\n".encode())
            )
            asyncio.run(see_through(url, team, run_id, ledger, careless))
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(writer)
    ticks = []
    with open(reader) as lines:
        for line in lines:
            ticks.append(line.strip())
            if len(ticks) == kill_at:
                time.sleep(delay)
                os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code not in (0, -signal.SIGKILL):
        raise SystemExit(f"A process of run {run_id} raised an error.")
    return ticks, code != 0


async def _statuses(url, run_ids):
    async with qd.Runtime(url) as runtime:
        return await desk.statuses_of(runtime, run_ids)


def soak(kills, seed, urls, folder, careless=False):
    rng, ledger = random.Random(seed), desk.Ledger(folder / "ledger")
    by_cell, last_ticks, lengths = Counter(), Counter(), {}
    run_ids = {store: [] for store in urls}
    cells = list(itertools.product(urls, desk.TEAMS))
    for number in itertools.count():
        if by_cell.total() >= kills:
            break
        store, topology = cell = min(cells, key=lambda cell: (cell in lengths, by_cell[cell]))
        run_ids[store].append(run_id := f"{store}-{topology}-{number}")
        run = (urls[store], desk.TEAMS[topology], run_id, ledger.path, careless)
        left = lengths.get(cell, 0)  # the first run of each is left alone, to count its ticks
        for _ in range(min(rng.randint(1, _MOST_KILLS_A_RUN), kills - by_cell.total())):
            if left < 1:
                break
            ticks, killed = live(*run, rng.randint(1, left), rng.random() ** 2 * 0.003)
            if not killed:
                break
            by_cell[cell] += 1
            last_ticks[ticks[-1]] += 1
            left -= max(len(ticks) - 4, 0)  # a life begins with a few ticks that are not progress
        ticks, _ = live(*run)
        lengths.setdefault(cell, len(ticks))
    statuses = {}
    for store, url in urls.items():
        statuses |= asyncio.run(_statuses(url, run_ids[store]))
    resolved = Counter(line["happened"] for line in ledger.lines('"resolved"'))
    return {
        "kills": by_cell.total(),
        "runs": len(statuses),
        "kills_by_store_and_topology": {" ".join(cell): n for cell, n in by_cell.items()},
        "kills_by_last_tick": dict(last_ticks.most_common()),
        "doubts_resolved": {"happened": resolved[True], "not_happened": resolved[False]},
        "faults": desk.audit(ledger, statuses),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--stores", nargs="+", default=["sqlite", "postgres"])
    parser.add_argument("--careless", action="store_true", help="resolve doubts without looking")
    parser.add_argument("--save", action="store_true", help="store the result for the manual")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        urls = {store: services.store_url(store, folder) for store in options.stores}
        report = soak(options.kills, options.seed, urls, Path(folder), options.careless)
    print(json.dumps(report, indent=2))
    if options.save:
        stored.save("kill", report)
    sys.exit(bool(report["faults"]))


if __name__ == "__main__":
    main()
