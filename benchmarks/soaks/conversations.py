"""Play whole conversations at random, and check them against a bank and books of their own.

    python -m benchmarks.soaks.conversations --conversations 20000 --progress soak.json

`tests/conversations` has the state machine. It is played in batches of about 80 conversations, each
with a seed of its own. With `--progress`, the counts are kept in that file after every batch, and
the same command goes on from there. Each kind of fault is printed once, with the fewest steps
that were found to show it. Save such a list to a file to play it again with `--replay`.
"""

import argparse
import ast
import json
import logging
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks import stored
from tests.conversations import books, machine, storage

_COUNTERS = ("conversations", "operations", "cases", "fault_counts")


def soak(store, seed, conversations, progress):
    report = {"store": store, "seed": seed, "batches": 0, "cpu_seconds": 0.0, "faults": {}}
    if progress and progress.exists():
        report = json.loads(progress.read_text("utf-8"))
        if (report["store"], report["seed"]) != (store, seed):
            sys.exit(f"{progress} is of another store or seed. Name a new file.")
    counters = {name: Counter(report.get(name, {})) for name in _COUNTERS}
    tally = machine.Tally(**counters, faults=report["faults"])
    with storage.open_storage(store) as opened:
        while tally.conversations.total() < conversations:
            began = time.process_time()
            machine.explore(opened, f"{seed}/{report['batches']}", tally)
            report["batches"] += 1
            report["cpu_seconds"] = round(report["cpu_seconds"] + time.process_time() - began, 1)
            report["played"] = tally.conversations.total()
            report |= {name: dict(sorted(counts.items())) for name, counts in counters.items()}
            if progress:
                partial = progress.with_suffix(".partial")
                partial.write_text(json.dumps(report), "utf-8")
                partial.replace(progress)
    return report


def replay(store, path):
    with storage.open_storage(store) as opened:
        faults = machine.replay(opened, ast.literal_eval(path.read_text("utf-8")))
    if faults:
        raise faults[0]
    print("These steps show no fault.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--conversations", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--store", choices=storage.KINDS, default="sqlite")
    parser.add_argument("--progress", type=Path, help="keep the counts here, and go on from them")
    parser.add_argument("--replay", type=Path, help="play only the steps in this file")
    parser.add_argument("--known", nargs="+", default=[], help="kinds of fault to play on past")
    parser.add_argument("--save", action="store_true", help="store the result for the manual")
    options = parser.parse_args()
    if options.save and options.known:
        parser.error("A result that overlooks faults cannot be saved. Leave out --known.")
    logging.getLogger("quarterdeck").setLevel(logging.ERROR)  # each look-up that fails warns
    books.KNOWN_FAULTS.update(options.known)
    if options.replay:
        replay(options.store, options.replay)
        return
    report = soak(options.store, options.seed, options.conversations, options.progress)
    print(json.dumps(report | {"faults": list(report["faults"])}, indent=2), flush=True)
    with storage.open_storage(options.store) as opened:
        for kind, fault in report["faults"].items():
            print(machine.explain(opened, kind, fault), end="\n\n", flush=True)
    if options.save:
        stored.save(f"conversations-{options.store}", report)
    sys.exit(bool(report["faults"]))


if __name__ == "__main__":
    main()
