"""Take every measurement and print the tables. Interrupted, it goes on where it stopped."""

from __future__ import annotations

import argparse
import json
import platform
import subprocess
import sys
import venv
from pathlib import Path

from benchmarks import chart, table
from benchmarks.plan import ROOT, plan, take

PINS = Path(__file__).with_name("peers.txt")
PAGE = ROOT / "docs" / "measurements.md"
UNFINISHED = ROOT / ".quarterdeck" / "benchmarks.json"


def peers_python(folder: Path) -> Path:
    python, installed = folder / "bin" / "python", folder / PINS.name
    if not installed.exists() or installed.read_text() != PINS.read_text():
        print(f"Installing the peers into {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", PINS], check=True)
        installed.write_text(PINS.read_text())
    return python


def measure(python: Path, seconds: float) -> table.Figures:
    taken = json.loads(UNFINISHED.read_text()) if UNFINISHED.exists() else {}
    UNFINISHED.parent.mkdir(exist_ok=True)
    for number in range(max(each.rounds for each in plan())):
        for each in plan():
            rounds = taken.setdefault(each.name, [])
            if len(rounds) <= number < each.rounds:
                rounds.append(take(each, python, seconds))
                UNFINISHED.write_text(json.dumps(taken))
                print(each.name, rounds[-1], file=sys.stderr)
    return {
        name: {figure: min(each[figure] for each in rounds) for figure in rounds[0]}
        for name, rounds in taken.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="their venv")
    parser.add_argument("--seconds", type=float, default=1.0, help="to time each workload a round")
    parser.add_argument("--publish", action="store_true", help="rewrite the manual's figures")
    options = parser.parse_args()
    data = measure(peers_python(options.peers), options.seconds)
    pins = ", ".join(PINS.read_text().replace("==", " ").splitlines()[1:])
    parts = {
        f.__name__: f(data) for f in (table.targets, table.every_side, table.writes, table.lengths)
    }
    parts["versions"] = f"Python {platform.python_version()}, {pins}."
    print(
        "Scripted models: this is framework overhead, not model time.", *parts.values(), sep="\n\n"
    )
    if options.publish:
        page = PAGE.read_text()
        for name, text in parts.items():
            before, opening, rest = page.partition(f"<!-- {name} -->\n")
            page = f"{before}{opening}\n{text}\n\n{rest[rest.index('<!-- end -->') :]}"
        PAGE.write_text(page)
        chart.draw(data, ROOT / "docs" / "images" / "benchmarks.png")
    UNFINISHED.unlink()


main()
