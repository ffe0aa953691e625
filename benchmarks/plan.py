"""Which measurements are taken, and taking one."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import tokens, work
from benchmarks.server import Server

ROOT = Path(__file__).parent.parent
OURS = "quarterdeck"
LANGGRAPH = ("langgraph_supervisor", "langgraph_tools")
PEERS = (*LANGGRAPH, "agents_sdk", "pydantic_ai")
PEER_SIDES = (*PEERS, "langgraph_graph")
STORES = ("memory", "sqlite", "postgres")
LENGTHS = (100, 1000, 10_000)
_GATE_CALLS = {"gated_writes": ("sign_off", "judge")}


@dataclass(frozen=True)
class Measurement:
    """Taken `rounds` times, between the other sides' rounds, and its best figures kept.

    If it is `served`, its model is the loopback server.
    """

    workload: str
    side: str
    how: str = "time_a_hop"
    entry: str = "agents"
    store: str = "memory"
    setup: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    rounds: int = 2
    served: bool = False

    @property
    def name(self) -> str:
        return f"{self.workload}/{self.side}/{self.store}"


def plan() -> Iterator[Measurement]:
    durable = [(side, store) for side in (OURS, *LANGGRAPH) for store in ("sqlite", "postgres")]
    in_memory = [(side, "memory") for side in (OURS, *PEERS)]
    for side, store in in_memory + durable:
        yield Measurement("hop", side, store=store)
    yield Measurement("sharing", OURS, entry="sharing", store="sqlite")
    for entry in ("gated_writes", "counted_writes", "guarded_writes"):
        for store in STORES:
            yield Measurement(entry, OURS, entry=entry, store=store)
    for store in ("memory", "sqlite"):
        for side in (OURS, "langgraph_graph"):
            yield Measurement("functions", side, entry="functions", store=store)
    for side in (OURS, *PEERS):
        yield Measurement("start", side, "start_up")
    for side in (OURS, *PEERS, "bare_sdk"):
        yield Measurement("loopback", side, served=True)
    counted = {"how": "once", "served": True, "rounds": 1}
    for side in (OURS, *PEERS, "bare_sdk"):
        yield Measurement("tokens", side, **counted)
        yield Measurement("tokens of a hop", side, setup={"hops": 1}, **counted)
    yield Measurement("tokens of sharing", OURS, entry="sharing", **counted)
    yield Measurement(
        "tokens of gated_writes", OURS, entry="gated_writes", setup={"hops": 1}, **counted
    )
    crowd = {"how": "at_once", "setup": {"hops": 1, "delay": 0.05}}
    for side, store in [*in_memory, (OURS, "sqlite"), ("langgraph_tools", "sqlite")]:
        yield Measurement("1000", side, store=store, options={"runs": 1000}, rounds=1, **crowd)
    yield Measurement("10000", OURS, store="sqlite", options={"runs": 10_000}, rounds=1, **crowd)
    size = {"how": "stored_size", "store": "sqlite", "setup": {"hops": 1000}, "rounds": 1}
    for side in (OURS, "langgraph_graph"):
        yield Measurement("growth", side, entry="growing", **size)
    yield Measurement("growth by delta", "langgraph_graph", entry="growing_by_delta", **size)
    for hops in LENGTHS:
        setup = {"hops": hops}
        yield Measurement(f"length {hops}", OURS, "long_run", store="sqlite", setup=setup, rounds=1)


def take(measurement: Measurement, peers_python: Path, seconds: float) -> dict[str, float]:
    options = dict(measurement.options)
    if measurement.how == "time_a_hop":
        options["seconds"] = seconds
    hops = measurement.setup.get("hops", work.HOPS)
    with tempfile.TemporaryDirectory() as folder, Server(hops) as server:
        setup = {**measurement.setup, "store": _store(measurement.store, folder)}
        if measurement.served:
            setup["server"] = server.url
        order = {name: getattr(measurement, name) for name in ("side", "entry", "how")}
        python = peers_python if measurement.side in PEER_SIDES else sys.executable
        done = subprocess.run(
            [
                python,
                "-m",
                "benchmarks.measure",
                json.dumps(order | {"setup": setup, "options": options}),
            ],
            cwd=ROOT,
            env={**os.environ, "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"},
            capture_output=True,
            text=True,
        )
        server.shutdown()
    if done.returncode:
        raise SystemExit(f"{measurement.name} failed:\n{done.stderr[-3000:]}")
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    if measurement.served:
        runs = int(figures["runs"])
        expected = Counter(supervisor=runs * (hops + 1), worker=runs * 2 * hops)
        expected.update(_GATE_CALLS.get(measurement.entry, ()) * runs * hops)
        if server.calls != expected:
            raise SystemExit(f"{measurement.name}: expected {expected}, got {server.calls}")
    return tokens.count(server.requests) if measurement.how == "once" else figures


def _store(kind: str, folder: str) -> str:
    if kind == "postgres":
        from tests.services import postgres_url

        return postgres_url()
    return "memory" if kind == "memory" else f"{folder}/runs.db"
