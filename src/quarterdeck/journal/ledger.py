"""The ledger as a reading of journals: an intent opens a row, and later events settle it.

Live runs, imports and upgrades all go through these functions, so they cannot disagree.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from quarterdeck.core.events import Entry
from quarterdeck.core.store import Lease, RunInfo, WriteOutcome, WriteRow
from quarterdeck.values.codec import Json, dumps, loads

SETTLING = frozenset({"tool_result", "intent_withdrawn", "late_result", "pending", "decision"})
_OPEN = ("running", "in_doubt")
_UNCONFIRMED = (*_OPEN, "not_done")
_HAPPENED = ("ok", "unreadable")


def opened_by(run: RunInfo, intent: Entry) -> WriteRow:
    data = loads(intent.data)
    approvers = data.get("approvers") or [by for by in [data.get("approved_by")] if by]
    return WriteRow(
        data["idempotency_key"], intent.time, data["tool"], "running", None, dumps(approvers),
        run.team, run.run_id, intent.key, run.caller, run.caller_json or None,
        dumps(data["args"]), None,
    )  # fmt: skip


class Settlement(NamedTuple):
    """A new outcome for the latest write at a position, if it `replaces` the present one."""

    position: str | None  # None for all of the run's writes
    time: float | None
    outcome: WriteOutcome
    replaces: Sequence[str]
    result: str | None = None

    @classmethod
    def retried(cls, position: str) -> Settlement:
        return cls(position, None, "running", _UNCONFIRMED)

    @classmethod
    def on_release(cls, lease: Lease) -> list[Settlement]:
        """A retry that fails leaves no event if its write already has an item in doubt."""
        return [cls(None, time.time(), "in_doubt", ("running",))] if lease.token > 1 else []


def settlements(entries: Iterable[Entry]) -> list[Settlement]:
    found = (_settlement(entry) for entry in entries if entry.kind in SETTLING)
    return [each for each in found if each is not None]


def _settlement(entry: Entry) -> Settlement | None:
    data: Json = loads(entry.data)

    def to(outcome: WriteOutcome, replaces: Sequence[str]) -> Settlement:
        result = dumps(data.get("result")) if outcome == "ok" else None
        return Settlement(entry.key, entry.time, outcome, replaces, result)

    match entry.kind, data.get("outcome") or data.get("action") or data.get("kind"):
        case "tool_result", outcome if outcome in _HAPPENED:
            return to("ok", _OPEN)
        case (("tool_result" | "pending"), "in_doubt"):
            return to("in_doubt", _UNCONFIRMED)
        case (("tool_result" | "intent_withdrawn"), _):
            return to("not_done", _OPEN)
        # A late failure speaks for one try only, so it is left for a person to weigh.
        case "late_result", outcome if outcome in _HAPPENED:
            return to("ok", _UNCONFIRMED)
        case "decision", "happened":
            return to("ok", _UNCONFIRMED)
        case "decision", "not_happened":  # no one can know that of a try that is running
            return to("not_done", ("in_doubt",))
    return None


def writes_of(run: RunInfo, entries: Sequence[Entry]) -> list[WriteRow]:
    """The ledger's rows for a whole journal."""
    rows: dict[str, WriteRow] = {}
    latest: dict[str, str] = {}
    for entry in entries:
        if entry.kind == "intent":
            row = opened_by(run, entry)
            rows[row.key] = row._replace(time=rows.get(row.key, row).time)
            latest[entry.key] = row.key
        elif key := latest.get(entry.key):
            for settlement in settlements([entry]):
                if rows[key].outcome in settlement.replaces:
                    rows[key] = rows[key]._replace(
                        outcome=settlement.outcome,
                        settled_at=settlement.time,
                        result=settlement.result,
                    )
    return list(rows.values())
