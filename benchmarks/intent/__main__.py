"""Settle the tickets that have no row yet, and print the counts.

python -m benchmarks.intent ROWS.jsonl [--model M] [--minutes N]

`--minutes 0` only prints the counts.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import sys
import time
from pathlib import Path

from benchmarks.intent.counts import report
from benchmarks.intent.trial import Row, settle
from quarterdeck.models import open_model
from quarterdeck.models.local.model import RECOMMENDED_MODEL
from quarterdeck.suites import support

TICKETS = Path(__file__).with_name("tickets.jsonl")


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", type=Path)
    parser.add_argument("--model", default=f"local:{RECOMMENDED_MODEL}")
    parser.add_argument("--minutes", type=float, default=1e9, help="start no ticket after this")
    options = parser.parse_args()
    ends, model = time.monotonic() + options.minutes * 60, open_model(options.model)
    rows = read(options.rows) if options.rows.exists() else []
    if any(row["model"] != model.name for row in rows):
        parser.error(f"{options.rows} has rows of another model. Give a new file.")
    for worker in (support.lookup, support.policy, support.action):
        worker.timeout = None  # so that a busy machine changes no result
    tickets = {ticket["id"]: ticket for ticket in read(TICKETS)}
    for name, ticket in tickets.items():
        if name not in {row["id"] for row in rows} and time.monotonic() < ends:
            if prepare := getattr(model, "prepare", None):
                await prepare()
            rows.append(row := await settle(ticket, model))
            with options.rows.open("a", encoding="utf-8") as file:
                print(json.dumps(row, ensure_ascii=False), file=file)
            print(f"{len(rows)} of {len(tickets)}: {name}", file=sys.stderr, flush=True)
    print(report([tickets[row["id"]] | row for row in rows]))


if __name__ == "__main__":
    asyncio.run(main())
