"""A run's entries in the ledger: an intent opens one, and later events settle it.

Live runs, imports and upgrades all go through `_TRANSITIONS`, so they cannot disagree.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple, cast

from quarterdeck.core.events import Entry, Event, entry_of
from quarterdeck.core.results import Pending
from quarterdeck.core.store import Change, Lease, Rejection, RunInfo, WriteOutcome, WriteRow
from quarterdeck.journal import kinds, payloads
from quarterdeck.journal.record import Record
from quarterdeck.journal.upgrade import Upgrade
from quarterdeck.journal.words import next_check
from quarterdeck.values.codec import Json, dumps, loads

_OPEN: tuple[WriteOutcome, ...] = ("running", "in_doubt")
_UNCONFIRMED: tuple[WriteOutcome, ...] = (*_OPEN, "not_done")


class _Transition(NamedTuple):
    """An event whose data `says` one of these, or anything if there are none, gives a write this
    outcome in the place of one that it `replaces`.
    """

    says: tuple[payloads.Outcome | payloads.Action, ...]
    outcome: WriteOutcome
    replaces: tuple[WriteOutcome, ...]


# For each kind of event, the field that speaks, and its transitions. The first that fits is taken.
_TRANSITIONS: dict[str, tuple[str, Sequence[_Transition]]] = {
    kinds.TOOL_RESULT.name: (
        "outcome",
        [
            _Transition(("ok", "unreadable"), "ok", replaces=_OPEN),
            _Transition(("in_doubt",), "in_doubt", replaces=_UNCONFIRMED),
            _Transition((), "not_done", replaces=_OPEN),
        ],
    ),
    kinds.INTENT_WITHDRAWN.name: ("tool", [_Transition((), "not_done", replaces=_OPEN)]),
    kinds.PENDING.name: ("kind", [_Transition(("in_doubt",), "in_doubt", replaces=_UNCONFIRMED)]),
    # Only in journal format 1 is a late result ever a success. Now that is `settled` instead.
    kinds.LATE_RESULT.name: (
        "outcome",
        [_Transition(("ok", "unreadable"), "ok", replaces=_UNCONFIRMED)],
    ),
    kinds.DECISION.name: (
        "action",
        [
            _Transition(("happened",), "ok", replaces=_UNCONFIRMED),
            # No one can know that of a try that is running.
            _Transition(("not_happened",), "not_done", replaces=("in_doubt",)),
        ],
    ),
}


class Settlement(NamedTuple):
    """A new outcome for the latest write at a position, if it `replaces` the present one.

    `change` is a line for its changes, if there is more to say than that its tool returned.
    """

    position: str | None  # None for all of the run's writes
    time: float | None
    outcome: WriteOutcome
    replaces: Sequence[WriteOutcome]
    result: str | None = None
    change: str = ""
    may_have: bool = False
    check_at: float | None = None

    @classmethod
    def retried(cls, position: str) -> Settlement:
        return cls(position, None, "running", _UNCONFIRMED)

    @classmethod
    def on_release(cls, lease: Lease) -> list[Settlement]:
        """A retry that fails leaves no event if its write already has an item in doubt."""
        now = time.time()
        return [cls(None, now, "in_doubt", ("running",), check_at=now)] if lease.token > 1 else []


def may_settle(entries: Iterable[Entry]) -> bool:
    """Quicker than `settlements`, since it reads no data."""
    return not _TRANSITIONS.keys().isdisjoint(map(attrgetter("kind"), entries))


def settlements(entries: Iterable[Entry]) -> list[Settlement]:
    """What these new events do to the run's writes."""
    found = (
        _settlement(entry.kind, entry.key, entry.time, loads(entry.data))
        for entry in entries
        if entry.kind in _TRANSITIONS
    )
    return [each for each in found if each is not None]


def opened_by(run: RunInfo, intent: Entry) -> WriteRow:
    """The write that a new intent opens."""
    return _opened(run, intent.key, intent.time, loads(intent.data))


def tried_again(row: WriteRow, before: WriteRow) -> WriteRow:
    """The write of a new intent, whose key the ledger already has."""
    return row._replace(
        time=before.time, retried_at=row.time, changes=before.changes, attention=before.attention
    )


def rejections_by(item: Pending, entry: Entry) -> list[Rejection]:
    """What this event about an item leaves for later calls to the item's subjects."""
    decides_approval = item.kind == "approval" and entry.kind == kinds.DECISION.name
    if not decides_approval or loads(entry.data).get("action") != "reject":
        return []
    return [Rejection(subject, entry.time, item.role, item.approvals) for subject in item.subjects]


def rejections_in(record: Record, events: Sequence[Event]) -> list[Rejection]:
    """Those of a whole journal."""
    return [
        rejection
        for event, decision in kinds.DECISION.among(events)
        if (item := record.items.get(decision["item"]))
        for rejection in rejections_by(item.pending, entry_of(event))
    ]


def writes_of(run: RunInfo, events: Sequence[Event]) -> list[WriteRow]:
    """The writes of a whole journal, of any format."""
    upgrade = Upgrade()
    rows: dict[str, WriteRow] = {}
    latest: dict[str, str] = {}  # the key of the latest write at each position
    resumed_at = 0.0
    for event in events:
        data = upgrade.data_of(event)
        if event.kind == kinds.RESUMED.name:
            resumed_at = event.time
        elif event.kind == kinds.INTENT.name:
            row = _opened(run, event.key, event.time, cast(payloads.Intent, data))
            rows[row.key] = tried_again(row, rows[row.key]) if row.key in rows else row
            latest[event.key] = row.key
        elif event.kind in _TRANSITIONS and event.key in latest:
            row = rows[latest[event.key]]
            by = _settlement(event.kind, event.key, event.time, data)
            if by is not None and row.outcome in by.replaces:
                # The retry of an idempotent write leaves no event, other than its result.
                if event.kind == kinds.TOOL_RESULT.name and resumed_at > row.tried_at:
                    row = row._replace(retried_at=event.time)
                rows[row.key] = row._replace(
                    outcome=by.outcome,
                    settled_at=by.time,
                    result=by.result or row.result,
                    changes=row.changes + by.change,
                    may_have=by.may_have,
                    check_at=by.check_at or row.check_at,
                )
        elif (settled := kinds.SETTLED.of(event)) is not None:
            key = settled["idempotency_key"]
            rows[key] = _amended(rows[key], settled, event.time)
    return list(rows.values())


def _amended(row: WriteRow, settled: payloads.Settled, at: float) -> WriteRow:
    """The journal lacks the time of the next check, so the row is due for one."""
    row = row._replace(attention=settled["attention"], check_at=at)
    if "change" in settled:
        row = row._replace(changes=row.changes + Change(**settled["change"]).as_line())
    if "result" in settled:
        row = row._replace(result=dumps(settled["result"]))
    if "outcome" in settled:
        may_have = "may_have" in settled
        row = row._replace(outcome=settled["outcome"], may_have=may_have, settled_at=at)
    return row


def merged(ours: WriteRow, theirs: WriteRow) -> WriteRow:
    """One write from two copies: the later word on it, and erased if either is."""
    is_later = theirs.outcome == "ok" or (theirs.settled_at or 0) > (ours.settled_at or 0)
    row = theirs if is_later and ours.outcome != "ok" else ours
    if (lead := len(theirs.read_changes()) - len(ours.read_changes())) != 0:
        row = theirs if lead > 0 else ours
    elif ours.changes and (theirs.settled_at or 0) > (ours.settled_at or 0):
        row = theirs  # the same words, and they have been weighed since
    marked = theirs if ours.subjects == ours.turns == "[]" else ours
    row = row._replace(subjects=marked.subjects, turns=marked.turns)
    return row.erased() if None in (ours.run_id, theirs.run_id) else row


def _opened(run: RunInfo, position: str, at: float, intent: payloads.Intent) -> WriteRow:
    return WriteRow(
        key=intent["idempotency_key"],
        time=at,
        tool=intent["tool"],
        outcome="running",
        settled_at=None,
        approvers=dumps(intent["approvers"]),
        team=run.team,
        run_id=run.run_id,
        position=position,
        caller_hash=run.caller,
        caller=run.caller_json or None,
        args=dumps(intent["args"]),
        result=None,
        subjects=dumps(intent.get("subjects", [])),
        turns=dumps(intent.get("turns", [])),
        confirmed_by=intent.get("confirmed_by"),
        version=intent.get("version", ""),
        model=intent.get("model", ""),
        prompts=intent.get("prompts", ""),
    )


def _settlement(kind: str, position: str, at: float, data: Json) -> Settlement | None:
    field, transitions = _TRANSITIONS[kind]
    for says, outcome, replaces in transitions:
        if not says or data.get(field) in says:
            result = dumps(data.get("result")) if outcome == "ok" else None
            outcome = "accepted" if "accepted" in data else outcome
            change = _change(kind, at, data, outcome)
            may_have = change is not None and change.may_have
            is_watched = may_have or outcome in ("accepted", "in_doubt")
            return Settlement(
                position=position,
                time=at,
                outcome=outcome,
                replaces=replaces,
                result=result,
                change=change.as_line() if change else "",
                may_have=may_have,
                check_at=next_check(at, at) if is_watched else None,
            )
    return None


def _change(kind: str, at: float, data: Json, outcome: WriteOutcome) -> Change | None:
    if kind == kinds.DECISION.name:
        return Change(outcome=outcome, source="person", by=data["by"], time=at, at=at)
    if "reconciled" in data:
        return Change(
            outcome=outcome,
            source="reconcile",
            by="reconcile",
            time=at,
            at=at,
            reason=data.get("error", ""),
            may_have=outcome == "not_done",
        )
    if outcome == "accepted" and "relayed" not in data:
        return Change(outcome=outcome, source="tool", by=data["tool"], time=at, at=at)
    return None
