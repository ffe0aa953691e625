"""The ledger of writes as CSV, for reconciling in a spreadsheet."""

from __future__ import annotations

from datetime import UTC, datetime

from quarterdeck.core.store import LedgerEntry
from quarterdeck.files.writing import csv_line
from quarterdeck.values.codec import dumps, shown

# The byte-order mark has Excel read it as UTF-8.
HEADER = "\ufeff" + csv_line(
    (
        "time",
        "tool",
        "outcome",
        "idempotency_key",
        "approvers",
        "team",
        "run_id",
        "caller",
        "args",
        "result",
        "settled_at",
    )
)


def ledger_line(entry: LedgerEntry) -> str:
    caller, args, result = (shown(part) for part in (entry.caller, entry.args, entry.result))
    return csv_line(
        (
            _moment(entry.time), entry.tool, entry.outcome, entry.idempotency_key,
            ", ".join(entry.approvers), entry.team, entry.run_id, _cell(caller), _cell(args),
            _cell(result), _moment(entry.settled_at),
        )
    )  # fmt: skip


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _cell(value: object) -> object:
    return dumps(value) if isinstance(value, dict | list) else value
