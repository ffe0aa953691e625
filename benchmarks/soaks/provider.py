"""Refunds through `quarterdeck serve`, against a payment provider with bad habits, with `kill -9`.

    python -m benchmarks.soaks.provider --refunds 2000

The provider listens on loopback, and pays each request that reaches it, whatever its key. It
delays, lists refunds late, fails them after they have succeeded, loses requests and replies, and
sends its webhooks twice, early, out of order or not at all. The model is scripted, and tries once
more when it is told "not done". Nobody resolves a doubt, and each approval is rejected. It exits 1
unless the ledger and the allowances end equal to the provider's books.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import httpx2
import uvicorn
from fastapi import FastAPI, Response

import quarterdeck as qd
from benchmarks import stored
from quarterdeck.serve import Tokens
from quarterdeck.testing import ScriptedModel, call
from quarterdeck.tools.allowances import Claim
from tests import services

_CUSTOMERS = 20
_AT_ONCE = 20
_REPLY_SECONDS = 2.0  # for which the tool waits
_LIMIT = Decimal(10**9)


def loopback(**options):
    return httpx2.AsyncClient(trust_env=False, verify=False, **options)


# The application, which the server loads.

bank = loopback(base_url=os.environ.get("SOAK_PROVIDER", ""), timeout=_REPLY_SECONDS)


def as_result(response):
    if response.status_code in (402, 404):
        raise qd.NotDone("the provider did not pay it")
    found = response.raise_for_status().json()
    return qd.Accepted(found["id"]) if found["status"] == "pending" else found["id"]


async def look_up(ctx: qd.Context):
    return as_result(await bank.get(f"/refunds/{ctx.idempotency_key}"))


@qd.write_tool(
    policy=lambda: qd.allow(),
    reconcile=None if "SOAK_NEVER_ASK" in os.environ else look_up,
    allowances=[qd.Allowance("refunds", _LIMIT, amount="amount", key=lambda ctx: ctx.caller)],
)
async def refund(ctx: qd.Context, order_id: int, amount: int):
    """Refund an order."""
    path = f"/refunds/{ctx.idempotency_key}"
    return as_result(await bank.post(path, params={"order": order_id, "amount": amount}))


def clerk(request):
    order = int(request.messages[0].text)
    told = [message.text for message in request.messages if message.role == "tool"]
    if not told or (len(told) == 1 and told[0].startswith("Not done")):
        return call("refund", order_id=order, amount=order % 97 + 1)
    return "That is all."


team = qd.Agent("clerk", "Refund the order.", tools=[refund])
model = ScriptedModel({"clerk": clerk}, keep_requests=False)


# The provider.


@dataclass
class Refund:
    key: str
    order: int
    amount: int
    status: str
    is_listed: bool = True


class Provider:
    def __init__(self, seed, send_webhook):
        self.books: list[Refund] = []
        self.habits = Counter()
        self.work = set()
        self._latest = {}
        self._rng = random.Random(seed)
        self._send_webhook = send_webhook
        self.app = FastAPI()
        self.app.post("/refunds/{key}")(self.create)
        self.app.get("/refunds/{key}")(self.find)

    def does(self, habit, chance):
        is_so = self._rng.random() < chance
        self.habits[habit] += is_so
        return is_so

    def later(self, work):
        self.work.add(task := asyncio.create_task(work))
        task.add_done_callback(self.work.discard)
        return task

    async def create(self, key: str, order: int, amount: int):
        return await asyncio.shield(self.later(self._create(key, order, amount)))

    async def _create(self, key, order, amount):
        if self.does("lost the request", 0.04):
            return Response(status_code=502)
        if self.does("declined", 0.03):
            return Response(status_code=402)
        if self.does("began after the tool gave up", 0.03):
            await asyncio.sleep(_REPLY_SECONDS + 1)
        made = self._latest[key] = Refund(key, order, amount, "pending")
        self.books.append(made)
        if self.does("listed it late", 0.1):
            made.is_listed = False
            self.later(self._list(made))
        reply = {"id": f"re_{len(self.books)}", "status": "pending"}
        if self.does("answered pending", 0.6):
            is_early = self.does("sent the webhook before the reply", 0.2)
            ending = self.later(self._end(made, 0 if is_early else self._rng.uniform(0.1, 3)))
            await asyncio.wait([ending], timeout=0.5 if is_early else 0)
        else:
            made.status = reply["status"] = "succeeded"
            self.later(self._end(made, 0))
        return Response(status_code=504) if self.does("lost the reply", 0.1) else reply

    async def _list(self, made):
        await asyncio.sleep(2)
        made.is_listed = True

    async def _end(self, made, delay):
        await asyncio.sleep(delay)
        has_failed = made.status == "pending" and self.does("failed while pending", 0.2)
        made.status = "failed" if has_failed else "succeeded"
        if not self.does("sent no webhook", 0.15):
            await self._announce(made)
        if not has_failed and self.does("failed after succeeding", 0.08):
            await asyncio.sleep(self._rng.uniform(0.1, 3))
            made.status = "failed"
            await self._announce(made)

    async def _announce(self, made):
        word = {"happened": made.status == "succeeded", "reason": made.status, "at": time.time()}

        async def send(delay):
            await asyncio.sleep(delay)
            await self._send_webhook(made.key, word)

        if self.does("sent a webhook twice", 0.3):
            self.later(send(self._rng.uniform(0, 5)))
        if self.does("held a webhook back", 0.3):
            self.later(send(self._rng.uniform(1, 5)))
        else:
            await send(0)

    async def find(self, key: str):
        if self.does("failed a look-up", 0.1):
            return Response(status_code=500)
        made = self._latest.get(key)
        if made is None or not made.is_listed:
            return Response(status_code=404)
        if made.status == "failed":
            return Response(status_code=402)
        return {"id": f"re_{made.order}", "status": made.status}


# The soak.


class Soak:
    def __init__(self, options, url, folder):
        self.options = options
        self.url = url
        self.folder = folder
        self.provider = Provider(options.seed, self.send_webhook)
        self.provider_port = services.free_port()
        self.port = services.free_port()
        self.client = loopback(base_url=f"http://127.0.0.1:{self.port}/api", timeout=120)
        with contextlib.closing(Tokens(folder / "quarterdeck-tokens.db")) as tokens:
            self.desk = tokens.create("desk", ["submit"])
            self.hook = tokens.create("provider", ["settle"])
        self.server = None
        self.submitted = 0
        self.kills = 0

    async def start_server(self):
        settings = {"SOAK_PROVIDER": f"http://127.0.0.1:{self.provider_port}"}
        if self.options.never_ask:
            settings["SOAK_NEVER_ASK"] = "1"
        root = Path(__file__).resolve().parents[2]
        settings["PYTHONPATH"] = os.pathsep.join([str(root), *sys.path])
        flags = ["--port", str(self.port), "--store", self.url]
        self.server = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "quarterdeck",
                "serve",
                "benchmarks.soaks.provider:team",
                *flags,
            ],
            cwd=self.folder,
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        announcement = await asyncio.to_thread(self.server.stdout.readline)
        if not re.search(rf":{self.port}\b", announcement):
            raise SystemExit(f"The server did not start: {announcement}")

    def kill_server(self):
        self.server.kill()
        self.server.communicate()

    async def post(self, path, token, body, **headers):
        """Send it until it is answered, as a provider does with a webhook."""
        headers["Authorization"] = f"Bearer {token}"
        while True:
            with contextlib.suppress(httpx2.TransportError):
                response = await self.client.post(path, json=body, headers=headers)
                if response.status_code not in (429, 503):
                    return response.raise_for_status()
            await asyncio.sleep(0.5)

    async def send_webhook(self, key, word):
        await self.post(f"/writes/{key}/settle", self.hook, word)

    async def submit_all(self, runtime):
        while self.submitted < self.options.refunds:
            if await runtime.count_runs(status="queued") < _AT_ONCE:
                order = self.submitted
                ticket = {"input": str(order), "caller": f"customer {order % _CUSTOMERS}"}
                await self.post("/runs", self.desk, ticket, **{"Idempotency-Key": str(order)})
                self.submitted += 1
            else:
                await asyncio.sleep(0.05)

    async def kill_now_and_then(self):
        for kill in range(1, self.options.kills + 1):
            while self.submitted < kill * self.options.refunds / (self.options.kills + 1):
                await asyncio.sleep(0.01)
            self.kill_server()
            self.kills += 1
            await self.start_server()

    async def play(self):
        config = uvicorn.Config(self.provider.app, port=self.provider_port, log_level="critical")
        provider = uvicorn.Server(config)
        serving = asyncio.create_task(provider.serve())
        await self.start_server()
        try:
            async with qd.Runtime(self.url) as runtime:
                await asyncio.gather(self.submit_all(runtime), self.kill_now_and_then())
                faults = await self.wait_for_the_end(runtime)
                entries = await runtime.writes()
                items = await runtime.pending(limit=10**6)
        finally:
            self.kill_server()
            provider.should_exit = True
            await serving
        return {
            "tickets": self.submitted,
            "kills": self.kills,
            "writes": dict(Counter(entry.outcome for entry in entries)),
            "asked": sum(any(c.source == "reconcile" for c in e.changes) for e in entries),
            "items": dict(Counter(item.kind for item in items)),
            "habits": dict(self.provider.habits),
            "faults": faults,
        }

    async def wait_for_the_end(self, runtime):
        """Once the provider is idle, only the server's own back-off is waited for."""
        last_change = time.monotonic()
        faults = None
        while faults != [] and time.monotonic() < last_change + self.options.patience:
            await asyncio.sleep(1)
            for item in await runtime.pending(limit=10**6):
                if item.kind == "approval":
                    with contextlib.suppress(qd.errors.AlreadyDecided):
                        await runtime.reject(item.id, by="ops", reason="one is enough")
            before = faults
            faults = await self.audit(runtime)
            if self.provider.work:
                faults.append("the provider is still at work")
            if faults != before or self.provider.work:
                last_change = time.monotonic()
        return faults

    async def audit(self, runtime):
        books = self.provider.books
        paid = {each.key: each for each in books if each.status == "succeeded"}
        entries = {entry.id: entry for entry in await runtime.writes()}
        items = await runtime.pending(limit=10**6)
        faults = []
        for what, counts in (
            ("order", Counter(each.order for each in books if each.status != "failed")),
            ("key", Counter(each.key for each in books)),
        ):
            faults += [f"{what} {it} was paid {n} times" for it, n in counts.items() if n > 1]
        faults += [f"{each.key} is not in the ledger" for each in books if each.key not in entries]
        reported = {item.idempotency_key for item in items if item.kind == "failed_write"}
        for key, entry in entries.items():
            if entry.outcome != ("ok" if key in paid else "not_done"):
                faults.append(f"{key} is {entry.outcome}, which the books do not say")
            elif (key in reported) != (key not in paid and await was_told_yes(runtime, entry)):
                faults.append(f"{key} is {entry.outcome}, and its failed_write item is wrong")
        faults += [f"{item.id} is still in doubt" for item in items if item.kind == "in_doubt"]
        if left := self.submitted - await runtime.count_runs(status="completed"):
            faults.append(f"{left} runs have not completed")
        owed = defaultdict(int)
        for each in await runtime.store.reservations(None, 10**6):
            owed[each.bucket] += paid[each.key].amount if each.key in paid else 0
        used = await runtime.store.used([Claim(bucket, Decimal(0), _LIMIT) for bucket in owed])
        if used != list(owed.values()) or sum(used) != sum(e.amount for e in paid.values()):
            faults.append("the allowances do not add up to what was paid")
        return faults


async def was_told_yes(runtime, entry):
    """Whether the ledger or the model had the write as done or accepted at some time."""
    position = None
    for event in await runtime.events(entry.run_id):
        if event.kind == "intent" and event.data["idempotency_key"] == entry.id:
            position = event.key
        if event.key == position and event.data.get("outcome") in ("ok", "accepted"):
            return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--refunds", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--stores", nargs="+", default=["sqlite", "postgres"])
    parser.add_argument("--patience", type=float, default=180, help="seconds with no progress")
    parser.add_argument("--never-ask", action="store_true", help="leave out reconcile=")
    parser.add_argument("--save", action="store_true", help="store the result for the manual")
    options = parser.parse_args()
    reports = {}
    for kind in options.stores:
        with tempfile.TemporaryDirectory() as folder:
            soak = Soak(options, services.store_url(kind, folder), Path(folder))
            reports[kind] = asyncio.run(soak.play())
    print(json.dumps(reports, indent=2))
    if options.save:
        stored.save("provider", reports)
    sys.exit(any(report["faults"] for report in reports.values()))


if __name__ == "__main__":
    main()
