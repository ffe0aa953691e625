"""A hop in this checkout and in another, such as an earlier release, side by side.

    python -m benchmarks.against ../quarterdeck-release-1

The two take turns in short bursts, so that whatever else the machine is doing falls on both. A
figure is the CPU time of the median burst. The model is scripted.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# It runs in each checkout, with that checkout's own benchmark.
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


def hop_seconds(checkouts: list[Path], job: str, on_disk: bool, bursts: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        sides = [
            subprocess.Popen(
                [sys.executable, "-c", _BURSTS, job, f"{folder}/{n}.db" if on_disk else "memory"],
                cwd=checkout,
                env={**os.environ, "PYTHONPATH": str(checkout / "src")},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            for n, checkout in enumerate(checkouts)
        ]
        rounds = [[_burst(side) for side in sides] for _ in range(bursts)]
        for side in sides:
            side.communicate()
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _burst(side: subprocess.Popen[str]) -> float:
    assert side.stdin and side.stdout
    print(file=side.stdin, flush=True)
    return float(side.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="another checkout")
    parser.add_argument("--bursts", type=int, default=50)
    args = parser.parse_args()
    checkouts = [args.other.resolve(), Path(__file__).resolve().parent.parent]
    for job in ("agents", "functions", "gated_writes"):
        for on_disk in (False, True):
            there, here = hop_seconds(checkouts, job, on_disk, args.bursts)
            print(
                f"{job:13}{'SQLite' if on_disk else 'memory':8}there {there * 1e6:5.0f} µs, "
                f"here {here * 1e6:5.0f} µs, {here / there - 1:+.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
