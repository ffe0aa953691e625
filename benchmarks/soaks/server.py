"""Many runs at once through `quarterdeck serve`, each with an open stream, and one `kill -9`.

    python -m benchmarks.soaks.server [--runs 500] [--store URL]

The model is scripted, so this measures the server and says nothing about real models. It exits 1
if a run did not complete, a stream differs from its journal, or an order was not paid exactly once.
Memory is read from /proc, so it needs Linux.
"""

import argparse
import asyncio
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import httpx2

import quarterdeck as qd
from quarterdeck.serve import Tokens
from quarterdeck.testing import ScriptedModel, call, delegate, sign_off


@qd.read_tool
async def find_order(order_id: str) -> str:
    """Read an order."""
    return f"Order {order_id} was delivered."


def every_fifth(order_id: str) -> qd.Verdict:
    return qd.allow() if int(order_id) % 5 else qd.ask("Every fifth order needs a person")


@qd.write_tool(policy=every_fifth, idempotent=True)
async def refund(ctx: qd.Context, order_id: str) -> str:
    """Log the attempt, as a bank would that pays once for each key, and take a while to answer."""
    with open("ledger", "a") as ledger:
        ledger.write(f"{order_id} {ctx.idempotency_key}\n")
    await asyncio.sleep(0.2)
    return "Refunded."


def _on_order(reply):
    return lambda request: reply(re.search(r"\d+", request.messages[0].text)[0])


team = qd.Supervisor([qd.Agent("clerk", "Refund the order.", tools=[find_order, refund])])
model = ScriptedModel(
    {
        "supervisor": [_on_order(lambda n: delegate("clerk", n)), sign_off(True), "All done."],
        "clerk": [
            _on_order(lambda n: call("find_order", order_id=n)),
            _on_order(lambda n: call("refund", order_id=n)),
            "Refunded.",
        ],
    },
    delay=float(os.environ.get("LOAD_MODEL_SECONDS", "1")),
    keep_requests=False,
)


class Load:
    def __init__(self, options, folder):
        self.options, self.folder, self.port = options, folder, 0
        self.store = options.store or f"sqlite:///{folder}/runs.db"
        with contextlib.closing(Tokens(folder / "quarterdeck-tokens.db")) as tokens:
            self.secret = tokens.create("load", ["submit", "approve"])
        self.seconds = defaultdict(list)
        self.streams_open = 0
        self.server = None

    async def start(self):
        flags = ["--port", self.port, "--store", self.store, "--max-running", self.options.runs]
        self.server = subprocess.Popen(
            [sys.executable, "-c", "from quarterdeck.cli import main; main()", "serve",
             f"{Path(__file__).resolve()}:team", *map(str, flags)],
            cwd=self.folder, stdout=subprocess.PIPE, text=True,
            env=os.environ | {"LOAD_MODEL_SECONDS": str(self.options.model_seconds)},
        )  # fmt: skip
        announcement = await asyncio.to_thread(self.server.stdout.readline)
        self.port = int(re.search(r"127\.0\.0\.1:(\d+)", announcement)[1])

    def kill(self):
        self.server.kill()
        self.server.communicate()

    def mebibytes(self, field):
        status = Path(f"/proc/{self.server.pid}/status").read_text()
        return round(int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024)

    def client(self):
        return httpx2.AsyncClient(
            base_url=f"http://127.0.0.1:{self.port}",
            headers={"Authorization": f"Bearer {self.secret}"},
            timeout=120, trust_env=False, verify=False,
        )  # fmt: skip

    def attempts(self):
        ledger = self.folder / "ledger"
        return [line.split() for line in ledger.read_text().splitlines()] if ledger.exists() else []

    async def send(self, client, measure, method, path, **options):
        """Send a request until it is answered, and time the try that was."""
        while True:
            began = time.perf_counter()
            with contextlib.suppress(httpx2.TransportError):
                response = await client.request(method, path, **options)
                self.seconds[measure].append(time.perf_counter() - began)
                return response
            await asyncio.sleep(1)

    async def ticket(self, client, number):
        """Submit, follow and approve one run. Returns its id and the events that were seen."""
        await asyncio.sleep(number * self.options.ramp / self.options.runs)
        request = {
            "json": {"input": f"order {number}"},
            "headers": {"Idempotency-Key": f"{number}"},
        }
        submitted = await self.send(client, "submit", "POST", "/api/runs", **request)
        run_id, seen = submitted.raise_for_status().json()["run_id"], []
        while True:
            with contextlib.suppress(httpx2.TransportError):
                await self.follow(client, run_id, seen)
                return run_id, seen
            await asyncio.sleep(1)

    async def follow(self, client, run_id, seen):
        path, headers = f"/api/runs/{run_id}/events?stay=true", {"Last-Event-ID": str(len(seen))}
        async with client.stream("GET", path, headers=headers) as response:
            opened = time.time()
            self.streams_open += 1
            try:
                async for line in response.raise_for_status().aiter_lines():
                    event = json.loads(line[6:]) if line.startswith("data: ") else {"seq": 0}
                    if not event["seq"]:
                        continue
                    seen.append(event)
                    if event["time"] > opened:
                        self.seconds["event"].append(time.time() - event["time"])
                    if event["kind"] == "pending":
                        approve = f"/api/pending/{event['data']['id']}/approve"
                        await self.send(client, "approve", "POST", approve)
                    if event["kind"] == "ending" and event["data"]["status"] != "paused":
                        return
            finally:
                self.streams_open -= 1

    async def probe(self):
        async with self.client() as client:
            while True:
                await self.send(client, "list", "GET", "/api/runs")
                await asyncio.sleep(0.2)

    async def crash(self):
        """Kill the server once a tenth of the refunds have begun."""
        while len(self.attempts()) < self.options.runs / 10:
            await asyncio.sleep(0.02)
        facts = {"streams_open_at_kill": self.streams_open, "peak_mib": self.mebibytes("VmHWM")}
        self.kill()
        began = time.perf_counter()
        await self.start()
        return facts | {"restart_seconds": round(time.perf_counter() - began, 1)}

    async def measure(self):
        await self.start()
        idle, clients = self.mebibytes("VmRSS"), [self.client() for _ in range(self.options.runs)]
        began, probe = time.perf_counter(), asyncio.create_task(self.probe())
        async with asyncio.timeout(300):
            facts, *runs = await asyncio.gather(
                self.crash(), *(self.ticket(client, n) for n, client in enumerate(clients))
            )
        probe.cancel()
        facts["total_seconds"] = round(time.perf_counter() - began, 1)
        facts["peak_mib"] = max(facts["peak_mib"], self.mebibytes("VmHWM"))
        for client in clients:
            await client.aclose()
        latency = {name: _percentiles(samples) for name, samples in self.seconds.items()}
        return {"idle_mib": idle, **facts, **await self.audit(runs), "latency_ms": latency}

    async def audit(self, runs):
        async with qd.Runtime(self.store) as runtime:
            journals = [[e.to_json() for e in await runtime.events(run_id)] for run_id, _ in runs]
            stored = await runtime.runs(origin="load", limit=2 * len(runs))
        keys = defaultdict(set)
        for order_id, key in (attempts := self.attempts()):
            keys[order_id].add(key)
        return {
            "runs_stored": len(stored),
            "completed": sum(run.status == "completed" for run in stored),
            "streams_equal_to_journal": sum(
                seen == journal for (_, seen), journal in zip(runs, journals, strict=True)
            ),
            "orders_paid_once": sum(len(used) == 1 for used in keys.values()),
            "writes_retried_under_same_key": len(attempts) - sum(map(len, keys.values())),
            "events": sum(map(len, journals)),
        }


def _percentiles(seconds):
    cuts = statistics.quantiles(seconds * (1 + (len(seconds) < 2)), n=100, method="inclusive")
    return {"n": len(seconds)} | {f"p{p}": round(cuts[p - 1] * 1000, 1) for p in (50, 95, 99)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--ramp", type=float, default=3, help="seconds over which runs arrive")
    parser.add_argument("--model-seconds", type=float, default=1, help="for each of 6 calls a run")
    parser.add_argument("--store", help="an empty store; by default a temporary SQLite file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        load = Load(options, Path(folder))
        try:
            figures = asyncio.run(load.measure())
        finally:
            if load.server is not None:
                load.kill()
    print(json.dumps({"model": "scripted", "runs": options.runs, **figures}, indent=2))
    counts = ("runs_stored", "completed", "streams_equal_to_journal", "orders_paid_once")
    return int(any(figures[name] != options.runs for name in counts))


if __name__ == "__main__":
    sys.exit(main())
