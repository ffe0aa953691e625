"""What a gateway adds to a call of an MCP server, beside FastMCP's proxy. It needs Linux.

    python -m benchmarks.gateway [--save]

Each server is a process of its own on loopback, and the client is the official SDK's. Each round
makes one call by every way, in a shuffled order, so that all meet the same load. Our gateway checks
a token and journals on SQLite. Its write has a policy, and is to a new order each time. FastMCP
checks and stores nothing. It fails unless every call reached the server, and did so once.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server as BareServer
from mcp.server.mcpserver import MCPServer

from benchmarks import stored
from benchmarks.__main__ import install_peers
from benchmarks.markdown import table
from quarterdeck.serve import Tokens
from tests.services import free_port

ROOT = Path(__file__).resolve().parent.parent
TITLES = {
    "direct": "Direct",
    "bare": "The SDK's server and client, and nothing else",
    "defaults": "FastMCP, at its defaults",
    "shared": "FastMCP, with a shared `ProxyClient`",
    "connected": "FastMCP, with a connected `Client`",
    "ours": "Quarterdeck",
}
PEERS = ("defaults", "shared", "connected")
TARGETS = {"read": 0.5, "write": 1.0}  # the most that we may add, as a share of the best peer's

_ORDER = "Delivered. ".ljust(1024, "x")
_WARM_UP = 10  # rounds
_SHOP = """
import quarterdeck as qd
from quarterdeck.integrations.mcp import MCPToolset

def refund_policy(amount: float) -> qd.Verdict:
    return qd.allow() if amount <= 100 else qd.ask("over 100")

shop = MCPToolset({url!r}, listing="listing.json")
tools = [shop.read_tool("read"), shop.write_tool("write", policy=refund_policy, asked_for=False)]
"""


def serve_shop(port: int) -> None:
    """The server that all the others stand in front of."""
    shop = MCPServer("shop", log_level="ERROR")
    seen: Counter[str] = Counter()

    @shop.tool(structured_output=False)
    async def read(order_id: str) -> str:
        seen["read"] += 1
        return _ORDER

    @shop.tool(structured_output=False)
    async def write(order_id: str, amount: float) -> str:
        seen["write"] += 1
        return f"Refunded {order_id}."

    @shop.tool()
    async def count() -> dict[str, int]:
        return seen

    app = shop.streamable_http_app(json_response=True, stateless_http=True)
    # A connection that is closed while idle could race a call, which is not what is measured.
    uvicorn.run(app, port=port, log_level="error", timeout_keep_alive=600)


async def pass_calls_on(url: str, port: int) -> None:
    """The least that a proxy on the official SDK can do, as FastMCP and the gateway both are."""
    async with Client(url, validate_tool_results=False) as shop:
        listed = await shop.list_tools()

        async def list_tools(*_: object) -> Any:
            return listed

        async def call_tool(_: object, params: Any) -> Any:
            return await shop.call_tool(params.name, params.arguments)

        bare = BareServer(
            "bare",
            on_list_tools=list_tools,
            on_call_tool=call_tool,
            get_tool_input_schema={tool.name: tool.input_schema for tool in listed.tools}.get,
        )
        app = bare.streamable_http_app(json_response=True, stateless_http=True)
        await uvicorn.Server(uvicorn.Config(app, port=port, log_level="error")).serve()


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/mcp"

    def wait(self) -> None:
        while self.process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.port)):
                    return
            time.sleep(0.05)
        raise SystemExit(f"It did not start: {self.process.args!r}")

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def mebibytes(self, field: str) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return round(int(status.partition(f"{field}:")[2].split()[0]) / 1024)


@contextlib.contextmanager
def servers(ways: list[str], peers: Path, folder: Path) -> Iterator[dict[str, Server]]:
    path = os.pathsep.join(map(str, [ROOT / "src", ROOT]))
    environment = os.environ | {"PYTHONPATH": path, "FASTMCP_LOG_LEVEL": "ERROR"}
    started: dict[str, Server] = {}

    def start(way: str, *command: str | Path) -> Server:
        port = free_port()
        process = subprocess.Popen(
            [*command, str(port)], cwd=folder, env=environment, stdout=subprocess.DEVNULL
        )
        started[way] = Server(process, port)
        return started[way]

    try:
        shop = start("direct", sys.executable, "-m", "benchmarks.gateway", "--shop")
        shop.wait()
        (folder / "shop.py").write_text(_SHOP.format(url=shop.url))
        for way in ways:
            if way == "ours":
                start(way, sys.executable, "-m", "quarterdeck", "serve", "shop:tools", "--port")
            elif way == "bare":
                start(way, sys.executable, "-m", "benchmarks.gateway", "--bare", shop.url)
            else:
                python = peers.absolute() / "bin" / "python"
                start(way, python, "-m", "benchmarks.sides.fastmcp_proxy", way, shop.url)
        for server in started.values():
            server.wait()
        yield started
    finally:
        for server in started.values():
            server.process.kill()
            server.process.wait()


class Caller:
    def __init__(self, ways: dict[str, Server], secret: str) -> None:
        self.ways = ways
        self.made: Counter[str] = Counter()
        self._secret = secret
        self._orders = map(str, itertools.count(1000))

    @contextlib.asynccontextmanager
    async def client(self, way: str) -> AsyncIterator[Client]:
        headers = {"Authorization": f"Bearer {self._secret}"} if way == "ours" else {}
        options: dict[str, Any] = {"trust_env": False, "verify": False, "timeout": 120}
        # Connections are dropped here before any server would drop them.
        options["limits"] = httpx2.Limits(keepalive_expiry=2)
        async with (
            httpx2.AsyncClient(headers=headers, **options) as http,
            Client(streamable_http_client(self.ways[way].url, http_client=http)) as client,
        ):
            await client.list_tools()
            yield client

    async def time_a_call(self, client: Client, tool: str) -> float:
        order = next(self._orders)
        args = {"order_id": order, "amount": 19.99} if tool == "write" else {"order_id": order}
        began = time.perf_counter()
        result = await client.call_tool(tool, args)
        seconds = time.perf_counter() - began
        wanted = f"Refunded {order}." if tool == "write" else _ORDER
        if [getattr(block, "text", None) for block in result.content] != [wanted]:
            raise SystemExit(f"A {tool} gave {result!r:.300}")
        self.made[tool] += 1
        return seconds

    async def in_turns(self, tool: str, rounds: int) -> dict[str, dict[str, float]]:
        """Each way's median time for a call, and its server's mean CPU time."""
        shuffled = random.Random(1)
        times = defaultdict(list)
        async with contextlib.AsyncExitStack() as stack:
            clients = {way: await stack.enter_async_context(self.client(way)) for way in self.ways}
            for _, client in itertools.product(range(_WARM_UP), clients.values()):
                await self.time_a_call(client, tool)
            before = {way: server.cpu_seconds() for way, server in self.ways.items()}
            for _ in range(rounds):
                for way in shuffled.sample(list(clients), len(clients)):
                    times[way].append(await self.time_a_call(clients[way], tool))
        figures = {way: {"ms": round(statistics.median(times[way]) * 1e3, 2)} for way in self.ways}
        for way in self.ways.keys() - {"direct"}:  # which serves the others' calls too
            spent = self.ways[way].cpu_seconds() - before[way]
            figures[way]["cpu_ms"] = round(spent / rounds * 1e3, 2)
        return figures

    async def at_once(self, way: str, count: int) -> dict[str, float]:
        """Clients that are all connected make a read and then a write each."""
        async with contextlib.AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(self.client(way)) for _ in range(count)]

            async def work(client: Client) -> None:
                for tool in TARGETS:
                    await self.time_a_call(client, tool)

            began = time.perf_counter()
            await asyncio.gather(*map(work, clients))
            seconds = time.perf_counter() - began
        return {"seconds": round(seconds, 2), "peak_mib": self.ways[way].mebibytes("VmHWM")}

    async def measure(self, rounds: int, clients: int) -> dict[str, Any]:
        figures: dict[str, Any] = {"rounds": rounds, "clients": clients}
        figures["load"] = round(os.getloadavg()[0], 1)
        for tool in TARGETS:
            figures[tool] = await self.in_turns(tool, rounds)
        figures["idle_mib"] = {way: server.mebibytes("VmRSS") for way, server in self.ways.items()}
        figures["at_once"] = {way: await self.at_once(way, clients) for way in self.ways}
        async with self.client("direct") as client:
            seen = (await client.call_tool("count")).structured_content
        if seen != self.made:
            raise SystemExit(f"The clients made {dict(self.made)}, but the server saw {seen}.")
        return figures


def blocks() -> dict[str, str]:
    figures = stored.load("gateway")
    rows = []
    for way, title in TITLES.items():
        row = [title]
        for tool in TARGETS:
            timed = figures[tool][way]
            cpu = f" ({timed['cpu_ms']:.1f})" if "cpu_ms" in timed else ""
            row.append(f"{timed['ms']:.1f} ms{cpu}")
        crowd = figures["at_once"][way]
        memory = f"{figures['idle_mib'][way]} to {crowd['peak_mib']} MiB"
        rows.append([*row, f"{crowd['seconds']:.1f} s", "" if way == "direct" else memory])
    header = ("Way", "Read (CPU)", "Write (CPU)", f"{figures['clients']} clients", "Memory")
    verdicts = [_verdict(tool, figures[tool]) for tool in TARGETS]
    load = f"The load average was {figures['load']}. Above 1, times include waits for a core."
    return {"gateway": "\n".join([table(header, rows), "", *verdicts, load])}


def _verdict(tool: str, timed: dict[str, dict[str, float]]) -> str:
    direct = timed["direct"]["ms"]
    ours = timed["ours"]["ms"] - direct
    best = min(timed[way]["ms"] for way in PEERS) - direct
    outcome = "met" if ours / best <= TARGETS[tool] else "missed"
    return (
        f"To a {tool}, the gateway adds {ours:.1f} ms and the best peer {best:.1f} ms. That is "
        f"{ours / best:.0%}, so the target of at most {TARGETS[tool]:.0%} is {outcome}."
    )


def headlines() -> list[tuple[str, str, str]]:
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--clients", type=int, default=200)
    proxies = [way for way in TITLES if way != "direct"]
    parser.add_argument("--ways", nargs="+", choices=proxies, default=proxies)
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="their venv")
    parser.add_argument("--save", action="store_true", help="store the result for the manual")
    parser.add_argument("--shop", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--bare", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.bare:
        asyncio.run(pass_calls_on(options.bare[0], int(options.bare[1])))
        return
    if options.shop:
        serve_shop(options.shop)
        return
    if set(options.ways) & set(PEERS):
        install_peers(options.peers)
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.closing(Tokens(Path(folder, "quarterdeck-tokens.db"))) as tokens:
            secret = tokens.create("agent", ["call"])
        with servers(options.ways, options.peers, Path(folder)) as ways:
            figures = asyncio.run(Caller(ways, secret).measure(options.rounds, options.clients))
    print(json.dumps(figures, indent=1))
    if options.save:
        stored.save("gateway", figures)


if __name__ == "__main__":
    main()
