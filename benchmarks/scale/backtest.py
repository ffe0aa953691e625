"""Time and memory of `quarterdeck backtest` on 10,000 conversations, in each format of log.

    TAU_AIRLINE=path/to/tau-airline python -m benchmarks.scale.backtest --save

The airline example's 100 conversations are repeated under new ids. Each format runs in a process
of its own, and writes the JSON and the page. "before" is the commit BEFORE, on the format "chat".
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks import stored
from benchmarks.markdown import table
from benchmarks.scale.log_formats import DAY, FORMATS, ID, SECOND, Row

ROOT = Path(__file__).parents[2]
BEFORE = "f8c6a46"
_TITLES = {
    "before": f"Chat Completions, at `{BEFORE}`",
    "chat": "Chat Completions",
    "pydantic-ai": "Pydantic AI",
    "tau2": "τ²-bench",
    "requests": "A row for each request",
    "otlp": "OpenTelemetry",
    "langfuse": "Langfuse",
    "langsmith": "LangSmith",
}


def write_log(chats: list[Row], form: str, size: int, path: Path) -> None:
    """Conversations are two days apart, so that none repeats another's write."""
    texts = ["\n".join(map(json.dumps, FORMATS[form](chat))) for chat in chats]
    head, gap, tail = (
        ('{"tasks": [], "simulations": [', ",", "]}") if form == "tau2" else ("", "\n", "")
    )
    with path.open("w") as file:
        file.write(head)
        for number in range(size):
            second = 10**9 + number * 2 * 86_400
            day = datetime.fromtimestamp(second, UTC).date().isoformat()
            text = texts[number % len(texts)].replace(ID, str(number))
            file.write(gap * bool(number) + text.replace(DAY, day).replace(SECOND, str(second)))
        file.write(tail)


def measure(chats: list[Row], form: str, size: int, folder: Path) -> dict[str, Any]:
    checkout = ROOT
    if form == "before":
        checkout = folder
        archive = subprocess.check_output(["git", "archive", BEFORE, "src", "examples"], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "src"], check=True)
    log = folder / "log.json"
    report = folder / "report.json"
    write_log(chats, "chat" if form == "before" else form, size, log)
    tools = f"{checkout / 'examples' / 'airline' / 'airline.py'}:tools"
    words = ["backtest", tools, "--from", str(log), "--json", "--html", str(folder / "page.html")]
    with report.open("w") as out:
        process = subprocess.Popen(
            [sys.executable, "-m", "quarterdeck", *words],
            stdout=out,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": str(checkout / "src")},
        )
        _, status, usage = os.wait4(process.pid, 0)
    found = {} if status else json.loads(report.read_text())
    if found.get("conversations") != size:
        sys.exit(f"The backtest of {size} conversations as {form} failed.")
    return {
        "log_mb": round(log.stat().st_size / 1e6),
        "seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "memory_mb": round(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)),
        "writes": found["writes"],
        "counts": found["counts"],
        "problems": found["problem_count"],
    }


def blocks() -> dict[str, str]:
    figures = stored.load("backtest")
    rows = [
        (
            _TITLES[form],
            f"{each['log_mb']:,} MB",
            f"{each['writes']:,}",
            f"{each['seconds']} s",
            f"{each['seconds'] / figures['before']['seconds']:.2f}",
            f"{each['memory_mb']} MB",
        )
        for form in _TITLES
        if (each := figures.get(form))
    ]
    headings = ("Format", "Log", "Writes", "CPU time", "Times the first", "Peak memory")
    return {"backtest": table(headings, rows)}


def headlines() -> list[tuple[str, str, str]]:
    return []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"some of {', '.join(_TITLES)}")
    parser.add_argument("--size", type=int, default=10_000, help="conversations")
    parser.add_argument("--save", action="store_true", help="store the result for the manual")
    options = parser.parse_args()
    if options.save and options.size != parser.get_default("size"):
        parser.error("the manual's figures are for the default size")
    source = Path(os.environ["TAU_AIRLINE"], "conversations.jsonl")
    chats = [json.loads(line) for line in source.read_bytes().splitlines()]
    # Formats can be measured a few at a time, and the others keep their figures.
    is_partial = options.save and options.formats and (stored.FOLDER / "backtest.json").exists()
    figures = stored.load("backtest") if is_partial else {}
    for form in options.formats or _TITLES:
        with tempfile.TemporaryDirectory() as folder:
            figures[form] = measure(chats, form, options.size, Path(folder))
        print(form, figures[form], flush=True)
    if options.save:
        stored.save("backtest", figures)


if __name__ == "__main__":
    main()
