"""Time and memory of `quarterdeck backtest` on 1,000 and 10,000 conversations.

    TAU_AIRLINE=path/to/tau-airline python -m benchmarks.scale.backtest

The airline example's 100 conversations are repeated under new ids. Each size runs in a process of
its own, and writes the JSON and the page.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TOOLS = f"{Path(__file__).parents[2] / 'examples' / 'airline' / 'airline.py'}:tools"


def measure(rows: list[dict[str, object]], size: int, folder: Path) -> str:
    log, report = folder / "log.jsonl", folder / "report.json"
    with log.open("w") as file:
        file.writelines(json.dumps(rows[n % len(rows)] | {"id": n}) + "\n" for n in range(size))
    words = ["backtest", TOOLS, "--from", str(log), "--json", "--html", str(folder / "page.html")]
    with report.open("w") as out:
        command = [sys.executable, "-m", "quarterdeck", *words]
        process = subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    found = json.loads(report.read_text())
    if status or found["conversations"] != size:
        sys.exit(f"The backtest of {size} conversations failed.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    cells = (
        f"{size:,}",
        f"{log.stat().st_size / 1e6:,.0f} MB",
        f"{found['writes']:,}",
        f"{usage.ru_utime + usage.ru_stime:.1f} s",
        f"{megabytes:.0f} MB",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    source = Path(os.environ["TAU_AIRLINE"], "conversations.jsonl")
    rows = [json.loads(line) for line in source.read_bytes().splitlines()]
    print("| Conversations | Log | Writes | CPU time | Peak memory |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for size in map(int, sys.argv[1:] or (1000, 10_000)):
            print(measure(rows, size, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
