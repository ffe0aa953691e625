"""A backtest's findings in sentences, for the terminal and the page."""

from __future__ import annotations

from collections.abc import Mapping

from quarterdeck.core.text import count
from quarterdeck.testing.backtests.calls import Action, BacktestCall
from quarterdeck.values.codec import Json

OUTCOMES: dict[Action, str] = {
    "allow": "run",
    "confirm": "confirmed first",
    "ask": "to a person",
    "deny": "denied",
    "invalid": "invalid",
}


def headline(summary: Mapping[str, Json]) -> str:
    writes = summary["writes"]
    conversations = count(summary["conversations"], "conversation")
    if not writes:
        return f"Nothing was judged: no write was found in {conversations}."
    stopped = writes - summary["counts"]["allow"]
    return (
        f"The gate would have stopped {stopped:,} of {count(writes, 'write')} in {conversations}."
    )


def load(summary: Mapping[str, Json]) -> str:
    work = summary["load"]
    text = "No write would have gone to an approver."
    if work["items"]:
        roles = (f"{each['approvals']:,} by {each['role'] or 'anyone'}" for each in work["roles"])
        text = (
            f"Approvers would have seen {count(work['items'], 'write')}, from "
            f"{work['conversations']:,} of {count(summary['conversations'], 'conversation')}. "
            f"That takes {count(work['approvals'], 'approval')}: {', '.join(roles)}."
        )
    if busiest := work["busiest_day"]:
        text += (
            f" The mean is {work['per_day']:,.1f} a day, and the most is "
            f"{busiest['approvals']:,}, on {busiest['day']}."
        )
    return f"{text} Users would have been asked to confirm {count(work['confirmations'], 'write')}."


def labels(summary: Mapping[str, Json]) -> str:
    bad = summary["labels"]["not_wanted"]
    good = summary["labels"]["wanted"]
    return f"Not wanted: {_stopped(bad)}. Wanted: {_stopped(good)}."


def verdict(call: BacktestCall | None) -> str:
    """Such as "ask (2 approvals by finance)"."""
    if call is None:
        return "not found"
    needs = ["a confirmation"] if call.confirm and call.approvals else []
    if call.role or call.approvals > 1:
        needs.append(f"{count(call.approvals, 'approval')} by {call.role or 'anyone'}")
    return call.action + (f" ({' and '.join(needs)})" if needs else "")


def _stopped(counts: Mapping[str, int]) -> str:
    total = sum(counts.values())
    refused = counts["deny"] + counts["invalid"]
    held = counts["confirm"] + counts["ask"]
    return f"{refused + held:,} of {total:,} stopped ({refused:,} refused, {held:,} held for a yes)"
