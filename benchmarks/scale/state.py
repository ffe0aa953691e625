"""What a hop costs in `build_team` and `Graph`, in time and on disk. No model is involved.

A hop is one routing function and one worker function, each a journaled step.
"""

import asyncio
import tempfile
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

import quarterdeck as qd


class State(BaseModel):
    n: int = 0
    items: list[str] = []


def built(hops, item):
    async def supervisor(state):
        return "work" if state["n"] < hops else "FINISH"

    async def work(state):
        return {"n": state["n"] + 1} | ({"items": state["items"] + [item]} if item else {})

    return qd.build_team(supervisor, {"work": work}, max_turns=hops, allow_repeat=True)


def graph(hops, item):
    async def again(state) -> Literal["work", "END"]:
        return "work" if state.n < hops else qd.END

    async def work(state):
        return {"n": state.n + 1} | ({"items": [*state.items, item]} if item else {})

    return qd.Graph(
        State, nodes={"work": work}, start="work", edges={"work": again}, max_visits=hops
    )


async def cpu_seconds(team, store):
    async with qd.Runtime(store) as runtime:
        started = time.process_time()
        result = await runtime.run(team, {"n": 0, "items": []})
        seconds = time.process_time() - started
    assert result.status == "completed", result.reason
    return seconds


async def main():
    for make in (built, graph):
        for label, item in (("a counter", ""), ("a growing list", "item")):
            for hops in (1_000, 10_000):
                best = min([await cpu_seconds(make(hops, item), "memory://") for _ in range(3)])
                print(f"{make.__name__}, {label}, {hops:,} hops: {best / hops * 1e6:.0f} µs a hop")
        with tempfile.TemporaryDirectory() as folder:
            await cpu_seconds(make(1_000, "x" * 1024), f"sqlite:///{folder}/runs.db")
            size = sum(path.stat().st_size for path in Path(folder).iterdir())
        print(f"{make.__name__}, 1,000 hops of 1 KiB on SQLite: {size / 1e6:.2f} MB")


if __name__ == "__main__":
    asyncio.run(main())
