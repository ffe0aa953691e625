"""What the airline example's policies say of GPT-4o's recorded writes, and the manual's figures.

TAU_AIRLINE=path/to/tau-airline python -m benchmarks.airline --save
"""

from __future__ import annotations

import argparse
import runpy
import sys
from pathlib import Path
from unittest.mock import patch

from benchmarks import stored
from benchmarks.markdown import table

EXAMPLE = Path(__file__).parents[1] / "examples" / "airline"
_HEADINGS = {
    "allow": "Allowed",
    "confirm": "To be confirmed",
    "ask": "To be approved",
    "deny": "Denied",
}


def measure() -> dict[str, dict[str, int]]:
    with patch.object(sys, "path", [str(EXAMPLE), *sys.path]):
        verdicts = runpy.run_path(str(EXAMPLE / "airline.py"))["verdicts"]()
    counts = {label: dict.fromkeys(_HEADINGS, 0) for label in ("unwanted", "wanted")}
    for (action, _, wanted), number in verdicts.items():
        counts["wanted" if wanted else "unwanted"][action] += number
    return counts


def blocks() -> dict[str, str]:
    rows = [(label.title(), *counts.values()) for label, counts in stored.load("airline").items()]
    return {"airline": table(("Writes", *_HEADINGS.values()), rows)}


def headlines() -> list[tuple[str, str, str]]:
    bad, good = (f"{c['deny']} of {sum(c.values())}" for c in stored.load("airline").values())
    measure = "Recorded airline writes that its written policy denies"
    return [
        (
            f"[{measure}](docs/measurements.md#a-backtest-of-gpt-4o)",
            f"{bad} that τ-bench did not want, and {good} that it did",
            "GPT-4o",
        )
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true", help="store the result for the manual")
    options = parser.parse_args()
    print(found := measure())
    if options.save:
        stored.save("airline", found)
