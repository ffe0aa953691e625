"""A hop and a crowd in this checkout and in another, such as an earlier release, side by side.

    python -m benchmarks.against ../other-checkout

The two take turns in short bursts, so that whatever else the machine is doing falls on both. A
hop's figure is the CPU time of the median burst. Processes of the same code differ by a few
percent, so several pairs are run, and the one with the median ratio is given. The crowd is
1,000 runs at once on SQLite, each time in a new process, and its figures are the medians of the
time that passed and of the CPU time. The model is scripted.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# These run in each checkout, with that checkout's own benchmark.
_BURSTS = """
import asyncio, sys, time
from benchmarks import work
from benchmarks.sides import quarterdeck as side

async def main():
    async with getattr(side, sys.argv[1])(work.Setup(store=sys.argv[2])) as job:
        while sys.stdin.readline():
            began = time.process_time()
            for _ in range(20):
                await job()
            print((time.process_time() - began) / 20 / work.HOPS, flush=True)

asyncio.run(main())
"""
_CROWD = """
import asyncio, sys, time
from benchmarks import measure, work
from benchmarks.sides import quarterdeck as side

setup, began = work.Setup(hops=1, delay=0.05, store=sys.argv[1]), time.process_time()
print(asyncio.run(measure.at_once(side, "agents", setup, 1000))["seconds"])
print(time.process_time() - began)
"""


def hop_seconds(checkouts: list[Path], job: str, on_disk: bool, bursts: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        sides = [
            _start(checkout, _BURSTS, job, f"{folder}/{n}.db" if on_disk else "memory")
            for n, checkout in enumerate(checkouts)
        ]
        rounds = [[_burst(side) for side in sides] for _ in range(bursts)]
        for side in sides:
            side.communicate()
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def crowd_seconds(checkouts: list[Path], rounds: int) -> list[list[float]]:
    """The time that passed in each checkout, and then the CPU time."""
    taken = [[_crowd(checkout) for checkout in checkouts] for _ in range(rounds)]
    return [
        [statistics.median(times[clock] for times in side) for side in zip(*taken, strict=True)]
        for clock in (0, 1)
    ]


def _crowd(checkout: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        printed, _ = _start(checkout, _CROWD, f"{folder}/runs.db").communicate()
    return [float(line) for line in printed.split()]


def _start(checkout: Path, program: str, *args: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-c", program, *args],
        cwd=checkout,
        env={**os.environ, "PYTHONPATH": str(checkout / "src")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _burst(side: subprocess.Popen[str]) -> float:
    assert side.stdin and side.stdout
    print(file=side.stdin, flush=True)
    return float(side.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="another checkout")
    parser.add_argument("--bursts", type=int, default=30)
    parser.add_argument("--pairs", type=int, default=5, help="of processes, for each hop")
    parser.add_argument("--crowds", type=int, default=7, help="rounds of the crowd, or 0")
    args = parser.parse_args()
    checkouts = [args.other.resolve(), Path(__file__).resolve().parent.parent]

    def report(name: str, there: float, here: float) -> None:
        times = f"there {there * 1e6:9,.0f} µs, here {here * 1e6:9,.0f} µs"
        print(f"{name:21}{times}, {here / there - 1:+.0%}", flush=True)

    for job in ("agents", "functions", "gated_writes"):
        for store in ("memory", "sqlite"):
            on_disk = store == "sqlite"
            pairs = [hop_seconds(checkouts, job, on_disk, args.bursts) for _ in range(args.pairs)]
            pairs.sort(key=lambda pair: pair[1] / pair[0])
            report(f"{job}/{store}", *pairs[len(pairs) // 2])
    if args.crowds:
        passed, cpu = crowd_seconds(checkouts, args.crowds)
        report("crowd", *passed)
        report("crowd's CPU", *cpu)


if __name__ == "__main__":
    main()
