"""Settle each ticket that has no row yet, and then print every ticket with its answer.

OMP_NUM_THREADS=1 python -m benchmarks.desk [SET ...] [--rows FOLDER] [--model M]

The sets are described in `sets.py`. The model is loaded once, and each row is stored as its ticket
ends, so run it again to resume. The manual's figures are from the default sets and folder.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import resource
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import quarterdeck as qd
from benchmarks.desk import readme_team, trial
from benchmarks.desk.counts import is_right
from benchmarks.desk.sets import ROWS, TICKETS, joined, read
from quarterdeck.models import open_model
from quarterdeck.models.local.model import DEFAULT_MODEL

_SETTLE = {"held_out": trial.settle, "readme": readme_team.settle, "planted": trial.settle}


async def settle_set(name: str, rows: Path, model: qd.Model) -> None:
    rows.touch()
    done = {row["id"]: row["model"] for row in read(rows)}
    if set(done.values()) - {model.name}:
        raise SystemExit(f"{rows} has rows of another model. Give another folder with --rows.")
    for ticket in read(TICKETS / f"{name}.jsonl"):
        if ticket["id"] in done:
            continue
        if prepare := getattr(model, "prepare", None):
            await prepare()  # so that loading is no part of the first ticket's time
        started = time.process_time()
        row = await _SETTLE[name](ticket, model)
        row["cpu_seconds"] = round(time.process_time() - started, 1)
        row["peak_kib"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # as Linux counts
        with rows.open("a", encoding="utf-8") as file:
            print(json.dumps(row, ensure_ascii=False), file=file)
        print(ticket["id"], file=sys.stderr, flush=True)


async def main(sets: Sequence[str], folder: Path, model: qd.Model) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in sets:
        await settle_set(name, folder / f"{name}.jsonl", model)
    for name in sets:
        rows = joined(name, folder / f"{name}.jsonl")
        for row in rows:
            print(f"{row['id']}: {row['status']}, {'right' if is_right(row) else 'wrong'}")
            print(f"  ticket: {row['text']!r}\n  answer: {row['answer']!r}")
        print(f"{name}: {sum(map(is_right, rows))} of {len(rows)} right\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sets", nargs="*", default=["held_out", "readme"], metavar="SET")
    parser.add_argument("--rows", type=Path, default=ROWS, metavar="FOLDER")
    parser.add_argument("--model", default=f"local:{DEFAULT_MODEL}")
    options = parser.parse_args()
    if set(options.sets) - set(_SETTLE):
        parser.error(f"The sets are {', '.join(_SETTLE)}.")
    asyncio.run(main(options.sets, options.rows, open_model(options.model)))
