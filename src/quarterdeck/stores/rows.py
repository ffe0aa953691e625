"""Runs, items and writes as the rows of tables."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from decimal import Decimal
from operator import attrgetter
from typing import Any

from quarterdeck.core.callers import caller_hashes
from quarterdeck.core.errors import Conflict, CorruptJournal
from quarterdeck.core.results import Pending, Status, decode_item
from quarterdeck.core.store import (
    AMENDED,
    MOST_PRECEDENTS,
    Details,
    Freeze,
    ItemRow,
    Rejection,
    RunInfo,
    WriteQuery,
    WriteRow,
    extended,
)
from quarterdeck.values.codec import fingerprint, loads

RUN_FIELDS = [f.name for f in fields(RunInfo)]
RUN_COLUMNS = ", ".join(RUN_FIELDS)
WRITE_COLUMNS = ", ".join(WriteRow._fields)
WRITE_COLUMNS_OF_W = ", ".join(f"w.{name}" for name in WriteRow._fields)
FREEZE_COLUMNS = "tool, who, reason, since, until, lifted_by, lifted_reason"
APPROVER = "by "  # starts the tags that erasure keeps
# A new token fences out a holder that only seemed to have died. `now` is the store's clock.
CHANGE_CUSTODY = """
    UPDATE quarterdeck.runs SET custody = %(custody)s, token = token + 1, known_token = token + 1,
        status = CASE WHEN holder IS NULL THEN status ELSE 'queued' END,
        wake_at = CASE WHEN holder IS NULL THEN wake_at ELSE lease_until END,
        holder = NULL, lease_until = NULL
    WHERE custody = %(was)s AND (holder IS NULL OR lease_until <= {now})"""
AMEND_WRITE = f"""
    UPDATE quarterdeck.writes SET {", ".join(f"{name} = %({name})s" for name in AMENDED)}
    WHERE key = %(key)s AND outcome = %(seen_outcome)s AND changes = %(seen_changes)s
        AND coalesce(retried_at, 0) = %(seen_retry)s AND coalesce(check_at, 0) = %(seen_check)s
        AND coalesce(run_id, '') = %(run_id)s"""
# A row that stands is updated to itself, so that the one statement always returns the row.
JOIN = """
    INSERT INTO quarterdeck.joins AS j VALUES (%(mark)s, %(run_id)s, %(call_id)s, NULL)
    ON CONFLICT (mark) DO UPDATE SET
        run_id = CASE WHEN j.until <= %(now)s THEN excluded.run_id ELSE j.run_id END,
        call_id = CASE WHEN j.until <= %(now)s THEN excluded.call_id ELSE j.call_id END,
        until = CASE WHEN j.until > %(now)s THEN j.until END
    RETURNING run_id, call_id"""
END_JOINING = """
    UPDATE quarterdeck.joins SET until = %(at)s
    WHERE run_id = %(run_id)s AND call_id = %(call_id)s AND (until IS NULL OR until > %(at)s)
    RETURNING until"""
_ROW_OF = attrgetter(*RUN_FIELDS)


def cost_text(cost: Decimal | None) -> str | None:
    return None if cost is None else str(cost)


def run_values(run: RunInfo) -> dict[str, Any]:
    values = dict(zip(RUN_FIELDS, _ROW_OF(run), strict=True))
    values["status"] = run.status.value
    values["cost"] = cost_text(run.cost)
    values["total_cost"] = cost_text(run.total_cost)
    values["frozen"] = " ".join(run.frozen)
    return values


def amend_values(seen: WriteRow, now: WriteRow) -> dict[str, Any]:
    return {name: getattr(now, name) for name in AMENDED} | {
        "may_have": bool(now.may_have),
        "key": seen.key,
        "run_id": seen.run_id or "",
        "seen_outcome": seen.outcome,
        "seen_changes": seen.changes,
        "seen_retry": seen.retried_at or 0.0,
        "seen_check": seen.check_at or 0.0,
    }


def caller_fields(caller_json: str) -> tuple[str, ...]:
    return caller_hashes(loads(caller_json)) if caller_json else ()


def folded(run: RunInfo) -> str:
    """The text that a search looks in."""
    return f"{run.run_id}\n{run.preview}\n{run.caller_json}".casefold()


def spent_values(details: Details) -> list[tuple[object, ...]]:
    return [(*each[:-1], str(each.cost)) for each in details.spent]


def read_run(row: Sequence[Any], names: Sequence[str] = RUN_FIELDS) -> RunInfo:
    values = dict(zip(names, row, strict=True))
    values["status"] = Status(values["status"])
    for name in ("cost", "total_cost"):
        values[name] = Decimal(values[name]) if values.get(name) else None
    values["cancel_requested"] = bool(values["cancel_requested"])
    values["frozen"] = tuple(values.get("frozen", "").split())
    return RunInfo(**values)


def read_item(item_id: str, text: str) -> Pending:
    try:
        return decode_item(loads(text))
    except (ValueError, TypeError, KeyError) as error:
        raise CorruptJournal(
            f"The pending item '{item_id}' is corrupt. Restore the store from a backup."
        ) from error


def endorsed(stored: Pending, seen: Pending, now: Pending) -> str | None:
    """The text to store for `now`, or None if `stored` is not the item that was seen.

    A reader's `expires_at` allows for the time frozen, so it is neither compared nor stored.
    """
    was, new = (ItemRow.of(replace(each, expires_at=stored.expires_at)) for each in (seen, now))
    return new.data if was == ItemRow.of(stored) else None


def tags_of(row: WriteRow) -> list[str]:
    """What a write is found by, besides its columns: its approvers and its caller's fields."""
    approvers = map(_approver_tag, dict.fromkeys(loads(row.approvers)))
    return [*approvers, *caller_hashes(loads(row.caller or "null"))]


def wanted_tags(query: WriteQuery) -> list[str]:
    by = query.approved_by
    return [*query.fields, *([] if by is None else [_approver_tag(by)])]


def _approver_tag(name: str) -> str:
    return APPROVER + fingerprint(name)


def mark_keys(subjects: Sequence[str], turns: Sequence[str]) -> list[str]:
    """The marks as `write_marks` has them, with a letter that says which kind each is."""
    return [*(f"s{mark}" for mark in subjects), *(f"t{mark}" for mark in turns)]


def foremost(rows: Iterable[WriteRow]) -> list[WriteRow]:
    """The precedents to give, out of those that each mark has."""
    distinct = {row.key: row for row in rows}.values()

    def weight(row: WriteRow) -> tuple[bool, float]:
        return row.is_open or row.outcome == "accepted", row.tried_at

    return sorted(distinct, key=weight, reverse=True)[:MOST_PRECEDENTS]


def read_rejection(row: Sequence[Any]) -> Rejection:
    subject, at, role, approvals = row
    return Rejection(subject, at, role or None, approvals)


def tombstone(run_id: str) -> str:
    """All that stays of a removed run. It is a hash, since an id may name a customer."""
    return hashlib.sha256(run_id.encode()).hexdigest()[:32]


def removed(run_id: str) -> Conflict:
    return Conflict(
        f"The run id '{run_id}' belonged to a run that was pruned or erased. Running it afresh "
        "could repeat its writes. If that is what you want, choose a new id."
    )


def has_expired(item: Pending, freezes: Iterable[Freeze]) -> bool:
    now = time.time()
    expires_at = extended(item, freezes).expires_at
    return expires_at is not None and expires_at <= now
