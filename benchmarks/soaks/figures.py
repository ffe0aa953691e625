"""The manual's figures for the soaks of kills, a fleet, orders and conversations."""

from __future__ import annotations

from typing import Any

from benchmarks import stored
from benchmarks.markdown import table

_STORES = {"sqlite": "SQLite", "postgres": "Postgres"}


def blocks() -> dict[str, str]:
    kill, fleet = stored.load("kill"), stored.load("fleet")
    blows = (
        f"{fleet['workers_killed']} killed, {fleet['workers_drained']} drained, "
        f"and {fleet['postgres_crashes']} crashes of Postgres"
    )
    rows = [
        _row("kill", f"{kill['kills']:,} `kill -9` in {kill['runs']:,} runs", kill),
        _row("fleet", f"{fleet['runs']:,} runs on three Temporal workers, with {blows}", fleet),
    ]
    return {
        "soaks": table(("Soak", "What it did", "Writes in doubt", "Faults"), rows),
        "orders": _orders(),
        "conversations": _conversations(),
        "provider": _provider(),
        "gateway_soak": _gateway(),
    }


def _conversations() -> str:
    report = stored.load("conversations-sqlite")
    steps = sum(report["operations"].values())
    row = ("SQLite", f"{report['played']:,}", f"{steps:,}", len(report["faults"]))
    return table(("Store", "Conversations", "Operations", "Faults"), [row])


def _provider() -> str:
    rows = [
        (
            _STORES[kind],
            f"{report['tickets']:,}",
            report["kills"],
            f"{report['writes']['ok']:,}",
            report["items"]["failed_write"],
            report["asked"],
            report["items"].get("in_doubt", 0),
            len(report["faults"]),
        )
        for kind, report in stored.load("provider").items()
    ]
    header = ("Store", "Tickets", "Kills", "Paid", "Failed later", "Found by asking")
    return table((*header, "Left in doubt", "Faults"), rows)


def _gateway() -> str:
    columns = {
        "Gateways": "servers",
        "Calls": "ended",
        "Tries": "tries",
        "Hung up": "hung_up",
        "Kills": "kills",
        "Writes in doubt": "in_doubt",
        "Paid": "paid",
    }
    rows = []
    for kind, title in _STORES.items():
        report = stored.load(f"gateway-{kind}")
        counts = [f"{report[name]:,}" for name in columns.values()]
        rows.append((title, *counts, len(report["faults"])))
    return table(("Store", *columns, "Faults"), rows)


def _orders() -> str:
    rows = [
        (
            _STORES[kind],
            f"{report['tickets']:,}",
            report["kills"],
            report["refunds"],
            sum(report["doubts_resolved"].values()),
            len(report["faults"]),
            f"{report['overpaid']} of {report['orders']}",
            f"{report['overpaid_without_turns']} of {report['orders']}",
        )
        for kind, report in stored.load("orders").items()
    ]
    header = ("Store", "Tickets", "Kills", "Refunds", "Writes in doubt", "Faults")
    return table((*header, "Orders overpaid", "With turns off"), rows)


def _row(name: str, what: str, report: Any) -> tuple[object, ...]:
    doubts = report["doubts_resolved"]
    total = sum(doubts.values())
    in_doubt = f"{total}, of which {doubts['happened']} had happened" if total else "0"
    return name, what, in_doubt, len(report["faults"])


def headlines() -> list[tuple[str, str, str]]:
    kill = stored.load("kill")
    measure = f"[{kill['kills']:,} `kill -9` at random moments](docs/measurements.md#crashes)"
    faults = len(kill["faults"])
    result = f"faults: {faults}" if faults else "no write twice, no run lost"
    return [(measure, result, "scripted")]
