"""One measurement, in a process of its own: `python -m benchmarks.measure JSON`."""

from __future__ import annotations

import asyncio
import importlib
import json
import resource
import statistics
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import work
from benchmarks.work import Setup

Figures = dict[str, float]


def check(entry: str, setup: Setup, outputs: list[Any]) -> None:
    """Every side must have made the same calls, and reached the same end."""
    runs, hops = len(outputs), setup.hops
    expected = Counter(supervisor=runs * (hops + 1), worker=runs * hops)
    if entry == "guarded_writes":
        expected = Counter(tool=runs * hops)
        right = all(output == work.RECORD for output in outputs)
    elif entry in ("agents", "sharing") or entry.endswith("_writes"):
        expected += Counter(worker=runs * hops, tool=runs * hops)
        right = all(output == work.FINAL_ANSWER for output in outputs)
    else:
        items = [work.item(n) for n in range(hops)] if entry.startswith("growing") else None
        right = all((state["done"], state.get("items")) == (hops, items) for state in outputs)
    if setup.server:  # the server counts the model calls
        expected = Counter(tool=expected["tool"])
    if work.calls != expected or not right:
        raise SystemExit(f"Expected {expected}, got {work.calls}, ending in {outputs[-1]!r:.200}")


async def time_a_hop(side: Any, entry: str, setup: Setup, seconds: float) -> Figures:
    """The median over runs, after two that warm up."""
    async with getattr(side, entry)(setup) as job:
        outputs, times = [await job(), await job()], []
        while sum(times) < seconds or len(times) < 5:
            started = time.perf_counter()
            outputs.append(await job())
            times.append(time.perf_counter() - started)
    check(entry, setup, outputs)
    return {"ms": statistics.median(times) / setup.hops * 1000, "runs": len(outputs)}


async def once(side: Any, entry: str, setup: Setup) -> Figures:
    """One run, for the server to see its requests."""
    async with getattr(side, entry)(setup) as job:
        check(entry, setup, [await job()])
    return {"runs": 1}


async def at_once(side: Any, entry: str, setup: Setup, runs: int) -> Figures:
    async with getattr(side, entry)(setup) as job:
        outputs = [await job()]
        started = time.perf_counter()
        outputs += await asyncio.gather(*(job() for _ in range(runs)))
        seconds = time.perf_counter() - started
    check(entry, setup, outputs)
    return {"seconds": seconds, "mib": _peak_mib()}


async def stored_size(side: Any, entry: str, setup: Setup) -> Figures:
    await once(side, entry, setup)
    path = Path(setup.store)
    return {"mb": sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) / 1e6}


async def long_run(side: Any, entry: str, setup: Setup) -> Figures:
    """Quarterdeck alone: one run that stops a call short of its end, and is then resumed."""
    import quarterdeck as qd

    team, model, hops = side.build(setup.hops), side.Scripted(setup), setup.hops
    outputs, running, resuming = [], [], []
    async with side.runtime_for(setup, model) as runtime:
        for _ in range(max(3, 3000 // hops)):
            started = time.perf_counter()
            result = await runtime.run(
                team, work.TICKET, limits=qd.Limits(max_model_calls=3 * hops)
            )
            running.append((time.perf_counter() - started) / hops)
            events = len(await runtime.events(result.run_id))
            started = time.perf_counter()
            result = await runtime.resume(
                team, result.run_id, limits=qd.Limits(max_model_calls=None)
            )
            resuming.append((time.perf_counter() - started) / events)
            outputs.append(result.output)
    check(entry, setup, outputs)
    return {"ms": statistics.median(running) * 1e3, "resume_us": statistics.median(resuming) * 1e6}


def _peak_mib() -> float:
    # On Linux, ru_maxrss carries over from the parent process.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main(
    side: str, entry: str, how: str, setup: dict[str, Any], options: dict[str, Any]
) -> Figures:
    started = time.perf_counter()
    module = importlib.import_module(f"benchmarks.sides.{side}")
    if how == "start_up":
        module.build()
        return {"seconds": time.perf_counter() - started}
    measure: Any = {f.__name__: f for f in (time_a_hop, once, at_once, stored_size, long_run)}[how]
    return asyncio.run(measure(module, entry, Setup(**setup), **options))


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
