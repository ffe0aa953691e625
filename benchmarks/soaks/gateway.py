"""Writes through gateways to an MCP server, with retries, disconnects and `kill -9`.

    python -m benchmarks.soaks.gateway [--calls 1000] [--kills 10]

The server is a bank that pays each request that reaches it, whatever its key. Clients of both
protocol versions hang up at random, lose answers, and try again on any gateway. There is one on
SQLite, and two on Postgres. The approver says yes to everything, even to a second refund, and
resolves each write in doubt from the bank's books. It exits 1 unless those books show each wanted
write once and no other, and the ledger agrees with them.
"""

import argparse
import asyncio
import contextlib
import json
import logging
import random
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import Context, MCPServer

import quarterdeck as qd
from benchmarks import stored
from quarterdeck.integrations.mcp.toolset import IDEMPOTENCY_KEY
from quarterdeck.serve import Tokens
from tests import services
from tests.serve import serving

_AT_ONCE = 8
_SERVERS = {"sqlite": 1, "postgres": 2}
_TOOLS = """
import quarterdeck as qd
from quarterdeck.integrations.mcp import MCPToolset

def policy(amount: int) -> qd.Verdict:
    if amount > 1000:
        return qd.deny("too much")
    return qd.allow() if amount <= 100 else qd.ask("over 100")

bank = MCPToolset({url!r}, listing="listing.json")
tools = [
    bank.write_tool("pay", name="refund", policy=policy, asked_for=False),
    bank.write_tool("pay", name="credit", policy=policy),
    bank.write_tool("pay", name="tip", policy=policy, asked_for=False, repeatable=True),
]
"""


@dataclass(frozen=True)
class Call:
    """One write that a client sets out to make. Two tips differ in their keys alone."""

    tool: str
    order: str
    amount: int
    key: str | None = None

    @property
    def is_wanted(self):
        return self.amount <= 1000


def plan(count):
    """Of each ten calls, five are allowed, two are tips, and one needs each of the other ends."""
    calls = []
    for number in range(count):
        order = str(1000 + number)
        match number % 10:
            case 0 | 1:
                calls.append(Call("tip", str(1000 + number // 2 * 2), 5, key=f"tip {number}"))
            case 2:
                calls.append(Call("credit", order, 30))
            case 3:
                calls.append(Call("refund", order, 500))
            case 4:
                calls.append(Call("refund", order, 5000))
            case _:
                calls.append(Call("refund", order, 20))
    return calls


def audit(calls, books, ledger):
    """`books` has the order and key of each payment, and `ledger` each key's outcome."""
    wanted = Counter(call.order for call in calls if call.is_wanted)
    paid = Counter(order for order, _ in books)
    faults = [
        f"order {order} was paid {paid[order]} times, and not {wanted[order]}"
        for order in sorted(wanted | paid)
        if paid[order] != wanted[order]
    ]
    done = {key for key, outcome in ledger.items() if outcome != "not_done"}
    disputed = done ^ {key for _, key in books} | {key for key in done if ledger[key] != "ok"}
    return faults + [f"the ledger has {key} as {ledger.get(key)}" for key in sorted(disputed)]


class Soak:
    def __init__(self, store, folder, servers, seed):
        self.store = store
        self.folder = Path(folder)
        self.ports = [services.free_port() for _ in range(servers)]
        self.processes = {}
        self.up = set()
        self.books = []
        self.ledger = {}
        self.faults = []
        self.counts = Counter(ended=0, kills=0, tries=0, hung_up=0, joined=0, in_doubt=0)
        self.rng = random.Random(seed)
        with contextlib.closing(Tokens(self.folder / "quarterdeck-tokens.db")) as tokens:
            self.secret = tokens.create("agent", ["call"])

    def bank(self):
        bank = MCPServer("bank", log_level="CRITICAL")

        @bank.tool()
        async def pay(order_id: str, amount: int, ctx: Context) -> str:
            self.books.append((order_id, ctx.request_context.meta[IDEMPOTENCY_KEY]))
            await asyncio.sleep(self.rng.uniform(0, 0.1))
            return f"Paid {amount} for {order_id}."

        return bank.streamable_http_app(json_response=True, stateless_http=True)

    async def start(self, port):
        words = ["serve", "shop:tools", "--port", str(port), "--store", self.store]
        self.processes[port] = serving.Process(self.folder, *words)
        await self.processes[port].printed("/mcp")
        self.up.add(port)

    def kill(self, port):
        self.up.discard(port)
        self.processes.pop(port).__exit__()

    async def kill_now_and_then(self, kills, calls):
        for kill in range(1, kills + 1):
            while self.counts["ended"] < kill * calls // (kills + 1):
                await asyncio.sleep(0.01)
            await asyncio.sleep(self.rng.uniform(0, 0.05))
            port = self.rng.choice(self.ports)
            self.kill(port)
            self.counts["kills"] += 1
            await self.start(port)

    async def try_once(self, call):
        """The call's outcome, or None if the client hung up or the gateway died."""

        async def user(*_):
            return types.ElicitResult(action="accept", content={})

        await serving.until(lambda: self.up, 120)
        url = f"http://127.0.0.1:{self.rng.choice(sorted(self.up))}"
        mode = self.rng.choice(["2026-07-28", "legacy"])
        is_impatient = self.rng.random() < 0.3
        meta = {IDEMPOTENCY_KEY: call.key} if call.key else None
        args = {"order_id": call.order, "amount": call.amount}
        result = None
        # The SDK's client has many ways to fail when its server is killed.
        with contextlib.suppress(Exception):
            async with serving.Client(url, self.secret) as http:
                transport = streamable_http_client(f"{url}/mcp", http_client=http)
                async with (
                    asyncio.timeout(60) as clock,
                    Client(transport, mode=mode, elicitation_callback=user) as client,
                ):
                    self.counts["tries"] += 1
                    if is_impatient:
                        now = asyncio.get_running_loop().time()
                        clock.reschedule(now + self.rng.uniform(0, 0.15))
                    result = await client.call_tool(call.tool, args, meta=meta)
        if result is None:
            self.counts["hung_up"] += is_impatient
            return None
        self.counts["joined"] += result.meta["quarterdeck/joined"]
        return result.meta["quarterdeck/status"]

    async def see_through(self, call):
        status = None
        for _ in range(300):
            status = await self.try_once(call)
            is_answer_lost = self.rng.random() < 0.2
            if status == ("ok" if call.is_wanted else "denied") and not is_answer_lost:
                return
            await asyncio.sleep(self.rng.uniform(0, 0.5 if status == "pending" else 0.05))
        self.faults.append(f"{call} never got its answer, but {status}")

    async def work_through(self, calls):
        for call in calls:
            await self.see_through(call)
            self.counts["ended"] += 1

    async def decide_forever(self, runtime):
        while True:
            items = await runtime.pending()
            await asyncio.sleep(0.5)  # in which a dead gateway's last request reaches the bank
            for item in items:
                with contextlib.suppress(qd.errors.AlreadyDecided):
                    if item.kind == "approval":
                        await runtime.approve(item.id, by="maria")
                    elif item.kind == "in_doubt":
                        happened = any(key == item.idempotency_key for _, key in self.books)
                        await runtime.resolve(item.id, by="maria", happened=happened)
                        self.counts["in_doubt"] += 1

    async def play(self, calls, kills):
        async with serving.hosted(self.bank()) as url, qd.Runtime(self.store) as runtime:
            (self.folder / "shop.py").write_text(_TOOLS.format(url=f"{url}/mcp"))
            left = iter(calls)
            try:
                await asyncio.gather(*map(self.start, self.ports))
                async with asyncio.TaskGroup() as group:
                    deciding = group.create_task(self.decide_forever(runtime))
                    clients = [self.work_through(left) for _ in range(_AT_ONCE)]
                    await asyncio.gather(self.kill_now_and_then(kills, len(calls)), *clients)
                    await self.wait_for_the_end(runtime)
                    deciding.cancel()
            finally:
                for port in list(self.processes):
                    self.kill(port)
            self.ledger = {entry.id: entry.outcome for entry in await runtime.writes()}
        faults = self.faults + audit(calls, self.books, self.ledger)
        return {
            "servers": len(self.ports),
            **self.counts,
            "paid": len(self.books),
            "faults": faults,
        }

    async def wait_for_the_end(self, runtime):
        """A stray second call would be paid only once it had been approved."""
        for _ in range(300):
            left = await runtime.count_runs() - await runtime.count_runs(status="completed")
            if not left:
                return
            await asyncio.sleep(0.2)
        self.faults.append(f"{left} runs have not completed")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--stores", nargs="+", choices=_SERVERS, default=list(_SERVERS))
    parser.add_argument("--save", action="store_true", help="store the result for the manual")
    options = parser.parse_args()
    logging.disable()  # each broken connection is logged at length
    reports = {}
    for kind in options.stores:
        with tempfile.TemporaryDirectory() as folder:
            soak = Soak(services.store_url(kind, folder), folder, _SERVERS[kind], options.seed)
            reports[kind] = asyncio.run(soak.play(plan(options.calls), options.kills))
        if options.save:
            stored.save(f"gateway-{kind}", reports[kind])
    print(json.dumps(reports, indent=2))
    sys.exit(any(report["faults"] for report in reports.values()))


if __name__ == "__main__":
    main()
