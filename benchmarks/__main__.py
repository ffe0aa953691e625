"""Quarterdeck beside its peers, on scripted models. Interrupted, it goes on where it stopped.

A hop is one delegation: the supervisor's model call, then a worker's model call, tool call and
final model call. A run has 8 hops over three workers, which share the cost of starting and ending
it. The tool is async and returns 1 KiB.

Each measurement has a process of its own, and fails unless the side made exactly the expected
calls and gave the expected answer. A time is the median over a second of runs, and the best of its
rounds, which are taken in turn with the other sides. A median leaves out the rare commit that
waits for one of SQLite's checkpoints; the long runs include them.

The peers have their own environment and no tracing. Each delegates as its docs advise, with
workers as tools. langgraph-supervisor runs at its defaults. LangGraph's workers keep no
checkpoints of their own, and its SQLite savers are set to `synchronous = NORMAL`. "In memory" is
no persistence at all for a peer, and the full journal in `memory://` for Quarterdeck. On SQLite,
Quarterdeck commits before every model call, tool call and step, and syncs each run's ending.

Plain functions are async for Quarterdeck and sync for LangGraph. Under a `Runtime`, a sync
function also pays for a trip to a thread. Through the loopback server, the bare SDK calls
`chat.completions.create`. Quarterdeck posts through the same client and skips that method's
reworking of the request, so it can be ahead.

Runs at once have one hop and 50 ms a model call, so 0.2 s is the ideal.

Tokens are counted on the requests that the loopback server received: tool definitions, messages
and calls, with SmolLM2's tokenizer. The cacheable share is what repeats the start of an earlier
request of the same ticket. Providers cache only prefixes above a minimum length.
"""

from __future__ import annotations

import argparse
import json
import platform
import subprocess
import sys
import venv
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import stored, table
from benchmarks.plan import PEER_SIDES, ROOT, Measurement, plan, take

PINS = Path(__file__).with_name("peers.txt")
UNFINISHED = ROOT / ".quarterdeck" / "benchmarks.json"


def install_peers(folder: Path) -> None:
    installed = folder / PINS.name
    if not installed.exists() or installed.read_text() != PINS.read_text():
        print(f"Installing the peers into {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        pip = [folder / "bin" / "python", "-m", "pip"]
        subprocess.run([*pip, "install", "-q", "-r", PINS], check=True)
        installed.write_text(PINS.read_text())


def measure(wanted: Sequence[Measurement], python: Path, seconds: float) -> table.Figures:
    taken = json.loads(UNFINISHED.read_text()) if UNFINISHED.exists() else {}
    UNFINISHED.parent.mkdir(exist_ok=True)
    for number in range(max(each.rounds for each in wanted)):
        for each in wanted:
            rounds = taken.setdefault(each.name, [])
            if len(rounds) <= number < each.rounds:
                rounds.append(take(each, python, seconds))
                UNFINISHED.write_text(json.dumps(taken))
                print(each.name, rounds[-1], file=sys.stderr)
    return {
        name: {figure: round(min(each[figure] for each in rounds), 4) for figure in rounds[0]}
        for name, rounds in taken.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="their venv")
    parser.add_argument("--seconds", type=float, default=1.0, help="to time each workload a round")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--only", default="*", help="print just these, as in 'tokens*/quarterdeck/*'")
    mode.add_argument("--save", action="store_true", help="store the results and draw the chart")
    mode.add_argument("--save-tokens", action="store_true", help="the same, for the tokens alone")
    options = parser.parse_args()
    pattern = "tokens*" if options.save_tokens else options.only
    wanted = [each for each in plan() if fnmatch(each.name, pattern)]
    if not wanted:
        parser.error(f"--only matches none of: {', '.join(each.name for each in plan())}")
    if any(each.side in PEER_SIDES for each in wanted):
        install_peers(options.peers)
    python = options.peers / "bin" / "python"
    if options.only != "*":
        for each in wanted:
            print(each.name, take(each, python, options.seconds), flush=True)
        return
    data = measure(wanted, python, options.seconds)
    if options.save_tokens:
        data = {**table.load(), **data}
    print("Scripted models: this is framework overhead, not model time.")
    print("", *table.tables(data).values(), sep="\n\n")
    if options.save:
        versions = [f"python=={platform.python_version()}", *PINS.read_text().splitlines()[1:]]
        times = {name: each for name, each in data.items() if "tokens" not in each}
        stored.save("times", {"versions": versions, "measured": times})
    if options.save or options.save_tokens:
        from benchmarks import chart

        stored.save("tokens", {name: each for name, each in data.items() if "tokens" in each})
        chart.draw(data, ROOT / "docs" / "images" / "benchmarks.png")
    UNFINISHED.unlink()


if __name__ == "__main__":
    main()
