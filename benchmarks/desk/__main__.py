"""Settle the tickets of a set that have no row yet, and add their rows to a file.

python -m benchmarks.desk held_out ROWS.jsonl [--model M] [--bits N] [--own-template] [--first N]

The sets are described in `sets.py`. The manual's figures are from the files in `rows/`.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import sys
from pathlib import Path

from benchmarks.desk import own_template, readme_team, trial
from benchmarks.desk.counts import is_right
from benchmarks.desk.sets import TICKETS, joined, read
from quarterdeck.models import Local, open_model
from quarterdeck.models.local.model import DEFAULT_MODEL
from quarterdeck.suites import support


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("set", choices=sorted(path.stem for path in TICKETS.iterdir()))
    parser.add_argument("rows", type=Path)
    parser.add_argument("--model", default=f"local:{DEFAULT_MODEL}")
    parser.add_argument("--bits", type=int, choices=(8, 16), help="of a local model's weights")
    parser.add_argument("--own-template", action="store_true", help="SmolLM3's tool-call format")
    parser.add_argument("--first", type=int, help="only so many of the set")
    options = parser.parse_args()
    source = options.model.removeprefix("local:")
    model = Local(source, bits=options.bits) if options.bits else open_model(options.model)
    if options.own_template:
        own_template.install()
    options.rows.touch()
    done = {row["id"]: row["model"] for row in read(options.rows)}
    if set(done.values()) - {model.name}:
        parser.error(f"{options.rows} has rows of another model. Give a new file.")
    for worker in (support.lookup, support.policy, support.action):
        worker.timeout = None  # so that a busy machine changes no result
    settle = readme_team.settle if options.set.endswith("readme") else trial.settle
    for ticket in read(TICKETS / f"{options.set}.jsonl")[: options.first]:
        if ticket["id"] not in done:
            if prepare := getattr(model, "prepare", None):
                await prepare()
            row = await settle(ticket, model)
            with options.rows.open("a", encoding="utf-8") as file:
                print(json.dumps(row, ensure_ascii=False), file=file)
            print(ticket["id"], file=sys.stderr, flush=True)
    rows = joined(options.set, options.rows)
    print(f"{sum(map(is_right, rows))} of {len(rows)} right")


if __name__ == "__main__":
    asyncio.run(main())
