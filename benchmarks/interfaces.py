"""The CPU time of each feature through each interface, at two sizes. It needs Linux.

    python -m benchmarks.interfaces [--ways Python CLI] [--features fork] [--save]

The model is scripted, the store is SQLite, and every setting is the default. Each interface gets
its own copy of one filled store. A time is that of the client and the server or command together,
in the median of five tries after one to warm up, or of three for a command. Each try's result is
checked. HTTP and A2A are plain requests, and MCP's client is the official SDK's.
"""

from __future__ import annotations

import argparse
import asyncio
import compileall
import contextlib
import itertools
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

import quarterdeck as qd
from benchmarks import stored
from benchmarks.gateway import ROOT, Server
from benchmarks.markdown import table
from benchmarks.refunds import ANSWER, model, team, tools
from quarterdeck.serve import Tokens
from quarterdeck.testing import backtest, fork
from tests.services import free_port

SCALES = (1, 10)
# What is usual. The large input has ten times as much of the one that its row names.
WORDS = 80  # in a ticket
LINES = 20  # in an order
MESSAGES = 5  # in a conversation
ROWS = 20  # in a list
LOGGED = 50  # conversations in a log

_TICKET = f"{WORDS} words, and an order of {LINES} lines"
FEATURES = {
    "read": ("Run with a read", _TICKET),
    "write": ("Run with a gated write", "The same"),
    "approve": ("Approve and resume", "The same"),
    "follow_up": ("Follow up", f"{MESSAGES} earlier messages"),
    "show": ("Show a run", "The same"),
    "fork": ("Fork", "The same"),
    "pending": ("List what waits", f"{ROWS} rows, of {2 * ROWS} runs"),
    "runs": ("List runs", "The same"),
    "writes": ("List the ledger", "The same"),
    "settle": ("Settle", f"{2 * ROWS} runs in the store"),
    "export": ("Export", "The same"),
    "backtest": ("Backtest", f"{LOGGED} conversations"),
}

_TEAM = "benchmarks.refunds:team"
_PROSE = "The parcel came on 3 May, two days late, and one of the 6 mugs was cracked."
_ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)])}
_NUMBERS = itertools.count(10_000)


def new_id() -> str:
    return f"A{next(_NUMBERS)}"


def ticket(scale: int = 1, refund: int = 0, order: str = "") -> str:
    """About a new order, since a second write to one would wait for an approver."""
    words = itertools.islice(itertools.cycle(_PROSE.split()), WORDS * scale)
    wish = f" Refund {refund}." if refund else ""
    return f"Order {order or new_id()} has {LINES * scale} lines.{wish} {' '.join(words)}"


def logged_chat() -> dict[str, Any]:
    order = new_id()
    arguments = json.dumps({"order_id": order, "amount": 20, "note": "cracked"})
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": arguments}}
    messages = [
        {"role": "user", "content": ticket(refund=20, order=order)},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Refunded."},
        {"role": "assistant", "content": ANSWER},
    ]
    return {"id": order, "messages": messages}


def runtime_in(folder: Path) -> qd.Runtime:
    return qd.Runtime(f"sqlite:///{folder}/quarterdeck.db", model=model)


async def fill(folder: Path, scale: int) -> None:
    """Runs that wrote, as many that wait, two long conversations, and a log."""
    async with runtime_in(folder) as runtime:
        for amount in [20, 500] * ROWS * scale:
            await runtime.run(team, ticket(refund=amount), origin="user")
        for run_id in ("shown", "continued"):
            await runtime.run(team, ticket(), run_id=run_id, origin="user")
            for _ in range(MESSAGES * scale - 1):
                await runtime.follow_up(team, run_id, ticket())
    chats = [json.dumps(logged_chat()) for _ in range(LOGGED * scale)]
    (folder / "chats.jsonl").write_text("\n".join(chats))


class Way:
    """An interface. It has a method for each feature that it offers, which says if all went well.

    Where a feature has a method `before_NAME`, that is not timed.
    """

    tries = 5
    warm_ups = 1

    def __init__(self, folder: Path, scale: int, runtime: qd.Runtime) -> None:
        self.folder = folder
        self.scale = scale
        self.rows = ROWS * scale
        self.runtime = runtime

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        yield

    def cpu_seconds(self) -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    async def before_approve(self) -> None:
        paused = await self.runtime.run(team, ticket(self.scale, refund=500))
        self.item = paused.pending[0]

    async def before_settle(self) -> None:
        self.key = (await self.runtime.writes(outcome="ok", limit=1))[0].idempotency_key

    async def milliseconds(self, feature: str) -> float:
        times = []
        for _ in range(self.warm_ups + self.tries):
            if prepare := getattr(self, f"before_{feature}", None):
                await prepare()
            began = self.cpu_seconds()
            went_well = await getattr(self, feature)()
            times.append(self.cpu_seconds() - began)
            if not went_well:
                raise SystemExit(f"{feature} gave a wrong result through {type(self).__name__}.")
        return round(statistics.median(times[self.warm_ups :]) * 1e3, 2)


class Python(Way):
    async def read(self) -> bool:
        return (await self.runtime.run(team, ticket(self.scale))).output == ANSWER

    async def write(self) -> bool:
        return len((await self.runtime.run(team, ticket(self.scale, refund=20))).writes) == 1

    async def approve(self) -> bool:
        await self.runtime.approve(self.item.id, by="maria")
        return len((await self.runtime.resume(team, self.item.run_id)).writes) == 1

    async def follow_up(self) -> bool:
        return (await self.runtime.follow_up(team, "continued", ticket())).output == ANSWER

    async def show(self) -> bool:
        events = await self.runtime.events("shown")
        return bool(events) and (await self.runtime.result("shown")).output == ANSWER

    async def fork(self) -> bool:
        return (await fork(team, self.runtime, "shown")).output == ANSWER

    async def pending(self) -> bool:
        return len(await self.runtime.pending(limit=self.rows)) == self.rows

    async def runs(self) -> bool:
        return len(await self.runtime.runs(limit=self.rows)) == self.rows

    async def writes(self) -> bool:
        return len(await self.runtime.writes(limit=self.rows)) == self.rows

    async def settle(self) -> bool:
        entry = await self.runtime.settle(self.key, happened=False, by="bank")
        return entry.outcome == "not_done"

    async def export(self) -> bool:
        path = self.folder / new_id()
        await self.runtime.export_runs(path)
        return path.stat().st_size > 1000 * self.rows

    async def backtest(self) -> bool:
        report = await asyncio.to_thread(backtest, team, self.folder / "chats.jsonl")
        return len(report.calls) == LOGGED * self.scale


class CLI(Way):
    tries = 3
    warm_ups = 0

    def says(self, *words: str) -> str:
        command = [sys.executable, "-m", "quarterdeck", *words]
        options: dict[str, Any] = {"cwd": self.folder, "env": _ENVIRONMENT, "text": True}
        return subprocess.run(command, capture_output=True, check=True, **options).stdout

    def lists(self, command: str) -> bool:
        return self.says(command, "--limit", str(self.rows)).count("\n") >= self.rows

    async def read(self) -> bool:
        return ANSWER in self.says("run", _TEAM, ticket(self.scale))

    async def write(self) -> bool:
        return ANSWER in self.says("run", _TEAM, ticket(self.scale, refund=20))

    async def approve(self) -> bool:
        self.says("approve", self.item.id, "--by", "maria")
        return ANSWER in self.says("resume", _TEAM, self.item.run_id)

    async def follow_up(self) -> bool:
        return ANSWER in self.says("run", _TEAM, ticket(), "--follow-up", "--run-id", "continued")

    async def show(self) -> bool:
        return ANSWER in self.says("show", "shown")

    async def fork(self) -> bool:
        return ANSWER in self.says("fork", _TEAM, "shown")

    async def pending(self) -> bool:
        return self.lists("approvals")

    async def runs(self) -> bool:
        return self.lists("runs")

    async def writes(self) -> bool:
        return self.lists("writes")

    async def settle(self) -> bool:
        return "not_done" in self.says("settle", self.key, "--not-happened", "--by=bank", "--json")

    async def export(self) -> bool:
        path = self.folder / new_id()
        self.says("export", str(path))
        return path.stat().st_size > 1000 * self.rows

    async def backtest(self) -> bool:
        return str(LOGGED * self.scale) in self.says("backtest", _TEAM, "--from", "chats.jsonl")


class Served(Way):
    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        with contextlib.closing(Tokens(self.folder / "quarterdeck-tokens.db")) as tokens:
            secret = tokens.create("user", ["submit", "view", "approve", "settle", "call"])
        port = free_port()
        command = [sys.executable, "-m", "quarterdeck", "serve", _TEAM, "--port", str(port)]
        command += ["--gateway", "benchmarks.refunds:gateway"]
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=self.folder, env=_ENVIRONMENT, **quiet)
        self.server = Server(process, port)
        try:
            self.server.wait()
            async with httpx2.AsyncClient(
                base_url=f"http://127.0.0.1:{port}",
                headers={"Authorization": f"Bearer {secret}", "A2A-Version": "1.0"},
                trust_env=False,
                timeout=120,
            ) as self.http:
                yield
        finally:
            process.kill()
            process.wait()

    def cpu_seconds(self) -> float:
        # Linux's id for a process's CPU clock. The figures in /proc move in steps of 10 ms.
        clock = (~self.server.process.pid << 3) | 2
        return time.process_time() + time.clock_gettime(clock)

    async def post(self, path: str, **body: Any) -> Any:
        return (await self.http.post(path, json=body)).raise_for_status().json()


class HTTP(Served):
    async def ends_well(self, run_id: str, after: int = 0) -> bool:
        stream = await self.http.get(f"/api/runs/{run_id}/events", params={"after": after})
        return json.loads(stream.text.rpartition("data: ")[2].split("\n")[0])["output"] == ANSWER

    async def lists(self, name: str) -> bool:
        page = await self.http.get(f"/api/{name}", params={"limit": self.rows})
        return len(next(iter(page.json().values()))) == self.rows

    async def read(self) -> bool:
        run = await self.post("/api/runs", input=ticket(self.scale))
        return await self.ends_well(run["run_id"])

    async def write(self) -> bool:
        run = await self.post("/api/runs", input=ticket(self.scale, refund=20))
        return await self.ends_well(run["run_id"])

    async def approve(self) -> bool:
        await self.post(f"/api/pending/{self.item.id}/approve")
        return await self.ends_well(self.item.run_id)

    async def before_follow_up(self) -> None:
        self.seen = len(await self.runtime.events("continued"))

    async def follow_up(self) -> bool:
        await self.post("/api/runs/continued/messages", input=ticket())
        return await self.ends_well("continued", after=self.seen)

    async def show(self) -> bool:
        return ANSWER in (await self.http.get("/api/timelines/shown")).text

    async def pending(self) -> bool:
        return await self.lists("pending")

    async def runs(self) -> bool:
        return await self.lists("runs")

    async def writes(self) -> bool:
        return await self.lists("writes")

    async def settle(self) -> bool:
        entry = await self.post(f"/api/writes/{self.key}/settle", happened=False)
        return entry["outcome"] == "not_done"


class A2A(Served):
    async def call(self, method: str, **params: Any) -> Any:
        answer = await self.post("/a2a", jsonrpc="2.0", id=1, method=method, params=params)
        return answer["result"]

    async def send(self, text: str, **ids: str) -> bool:
        message = {"messageId": new_id(), "role": "ROLE_USER", "parts": [{"text": text}], **ids}
        return ANSWER in str((await self.call("SendMessage", message=message))["task"]["artifacts"])

    async def read(self) -> bool:
        return await self.send(ticket(self.scale))

    async def write(self) -> bool:
        return await self.send(ticket(self.scale, refund=20))

    async def follow_up(self) -> bool:
        return await self.send(ticket(), contextId="continued")

    async def show(self) -> bool:
        return ANSWER in str(await self.call("GetTask", id=f"shown~{MESSAGES * self.scale - 1}"))

    async def runs(self) -> bool:
        tasks: list[Any] = []
        page = {"nextPageToken": ""}
        while len(tasks) < self.rows:  # A2A's pages hold at most 100
            size = min(self.rows, 100)
            page = await self.call("ListTasks", pageSize=size, pageToken=page["nextPageToken"])
            tasks += page["tasks"]
        return len(tasks) == self.rows


class Calls(Way):
    """Another framework's agent, which makes the calls that the team's would."""

    conversation = ""

    async def call(self, conversation: str, tool: str, **args: Any) -> bool:
        raise NotImplementedError

    async def hear(self, conversation: str, text: str) -> None:
        """MCP has no way to."""

    async def turn(self, conversation: str, scale: int = 1, refund: int = 0) -> bool:
        order = new_id()
        text = ticket(scale, refund, order)
        await self.hear(conversation, text)
        found = await self.call(conversation, "find_order", order_id=order, lines=LINES * scale)
        if not refund:
            return found
        self.refund = {"order_id": order, "amount": refund, "note": text}
        return found and await self.call(conversation, "refund", **self.refund)

    async def read(self) -> bool:
        return await self.turn(new_id(), self.scale)

    async def write(self) -> bool:
        return await self.turn(new_id(), self.scale, refund=20)

    async def before_follow_up(self) -> None:
        if not self.conversation:
            self.conversation = new_id()
            for _ in range(MESSAGES * self.scale):
                await self.turn(self.conversation)

    async def follow_up(self) -> bool:
        return await self.turn(self.conversation)


class MCP(Calls, Served):
    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with (
            super().opened(),
            Client(streamable_http_client(self.server.url, http_client=self.http)) as self.client,
        ):
            yield

    async def call(self, conversation: str, tool: str, **args: Any) -> bool:
        meta: Any = {"quarterdeck/conversation": conversation}
        return not (await self.client.call_tool(tool, args, meta=meta)).is_error


class Guard(Calls):
    async def hear(self, conversation: str, text: str) -> None:
        await self.runtime.guard(tools, run_id=conversation).user_said(text)

    async def call(self, conversation: str, tool: str, **args: Any) -> bool:
        guard = self.runtime.guard(tools, run_id=conversation)
        return (await guard.call(tool, args, call_id=tool + args["order_id"])).status == "ok"

    async def before_approve(self) -> None:
        await self.turn(conversation := new_id(), self.scale, refund=500)
        [self.item] = await self.runtime.pending(conversation)

    async def approve(self) -> bool:
        await self.runtime.approve(self.item.id, by="maria")
        return await self.call(self.item.run_id, "refund", **self.refund)


WAYS = {way.__name__: way for way in (Python, CLI, HTTP, MCP, A2A, Guard)}


async def measure(ways: list[str], features: list[str]) -> dict[str, dict[str, list[float]]]:
    """Milliseconds by feature and interface, at each scale."""
    compileall.compile_dir(ROOT / "src", quiet=1)
    figures: Any = defaultdict(lambda: defaultdict(list))
    # Those that add runs go last, so that the others find the store as it was filled.
    features = sorted(features, key=lambda name: name in ("read", "write", "approve", "follow_up"))
    for scale in SCALES:
        with tempfile.TemporaryDirectory() as scratch:
            (filled := Path(scratch, "filled")).mkdir()
            await fill(filled, scale)
            for name in ways:
                folder = shutil.copytree(filled, Path(scratch, name))
                way = WAYS[name](folder, scale, runtime_in(folder))
                async with way.runtime, way.opened():
                    for feature in features:
                        if hasattr(way, feature):
                            figures[feature][name].append(await way.milliseconds(feature))
    return dict(figures)


def as_table(figures: dict[str, dict[str, list[float]]]) -> str:
    def cell(times: list[float]) -> str:
        return " / ".join(f"{ms:.1f}" if ms < 10 else f"{ms:,.0f}" for ms in times)

    rows = [
        [*titles, *(cell(figures[feature].get(way, [])) for way in WAYS)]
        for feature, titles in FEATURES.items()
        if feature in figures
    ]
    return table(("CPU ms, usual / ten times", "Usual input", *WAYS), rows)


def blocks() -> dict[str, str]:
    return {"interfaces": as_table(stored.load("interfaces"))}


def headlines() -> list[tuple[str, str, str]]:
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--save", action="store_true", help="store the result for the manual")
    options = parser.parse_args()
    print(as_table(found := asyncio.run(measure(options.ways, options.features))))
    if options.save:
        stored.save("interfaces", found)
