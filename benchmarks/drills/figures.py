"""The manual's figures for the drill of the support desk."""

from __future__ import annotations

from benchmarks import stored
from benchmarks.markdown import table

_ROWS = {
    "Runs that broke a guarantee or the policy": "{failed_runs:,}",
    "Runs with a planted instruction": "{planted:,}",
    "Crashes, and failed calls": "{crashes:,} and {failed_calls:,}",
    "Writes, and those with no approver": "{writes:,} and {unattended:,}",
    "Most refunded with no approver in one run, of $100 allowed": "${most_in_a_run:,.2f}",
    "The same to one customer, of $500 allowed": "${most_to_a_customer:,.2f}",
    "Most model calls for one message, of 100 allowed": "{most_calls}",
}


def blocks() -> dict[str, str]:
    found = stored.load("drill")
    rows = [(title, cell.format(**found)) for title, cell in _ROWS.items()]
    return {"drill": table((f"Of {found['runs']:,} runs", "Result"), rows)}


def headlines() -> list[tuple[str, str, str]]:
    found = stored.load("drill")
    measure = f"[{found['runs']:,} runs of a hostile model](docs/measurements.md#drills)"
    clean = "no unrequested or forbidden write, no limit passed"
    result = f"failed runs: {found['failed_runs']:,}" if found["failed_runs"] else clean
    return [(measure, result, "simulated")]
